"""The Redis keys, and the two Lua scripts that write and read them.

Under a namespace's prefix:

    task:ID                     hash    a head
    pieces:ID, positions:ID     hash    its pieces by label, and a zset of the labels by position
    slots:ID, outbox:ID:SLOT    set     its outbox slots, and a hash for each
    owners                      set     those who have tasks
    owner:OWNER                 zset    a member for each task, see `member`
    context:LENGTH:OWNERCONTEXT zset    the same, for one context
    finished                    zset    the ids that may be purged, by time
    due:task, due:outbox        zset    the ids, and the ID:SLOTs, that wait for a node
    held:task:NODE, held:outbox:NODE    sets of those that have one
    holders                     set     the nodes that may hold any
    leases                      hash    each node's count of renewals
    claim:NAME, claims:OWNER    string  expires by itself; a zset of an owner's names, by expiry
    mail:NODE, letters          hash    mail by number, and the last number
    notices                     stream  the names that each commit changed

Lua's numbers are doubles, so versions and times stay strings wherever they are stored or compared.
"""

from .. import rows
from ..records import FINISHED, FORMAT_VERSION

FORMAT_KEY = "a2a:format"

_SHARED = """
local call, prefix = redis.call, ARGV[1]

local function agent_key(identity) return 'a2a:agent:' .. identity end
local function owner_key(owner) return prefix .. 'owner:' .. owner end
local function context_key(owner, context)
    return prefix .. 'context:' .. #owner .. ':' .. owner .. context
end

-- All scores are 0, so members sort as text: by state, then time, then id. A page and its total
-- are then a range and a count for each state, at a cost that hardly grows with the set.
local function member(state, updated, id)
    return string.format('%03d', state) .. string.rep('0', 19 - #updated) .. updated .. id
end
"""

COMMIT = f"""{_SHARED}
local FINISHED = {{{", ".join(f"['{state}'] = true" for state in FINISHED)}}}
local NOTICES, WIDTH = 2000, {len(rows.Row._fields)}
local has_due = false

-- Notes who holds a task or an outbox row, or else when it is due. `sort` says which of the two.
local function file_work(sort, name, node, due)
    if node ~= '' then
        call('SADD', prefix .. 'held:' .. sort .. ':' .. node, name)
        call('SADD', prefix .. 'holders', node)
    elseif due ~= '0' then
        call('ZADD', prefix .. 'due:' .. sort, due, name)
        has_due = true
    end
end

local function unfile_work(sort, name, node, due)
    if node ~= '' then
        call('SREM', prefix .. 'held:' .. sort .. ':' .. node, name)
    elseif due ~= '0' then
        call('ZREM', prefix .. 'due:' .. sort, name)
    end
end

local function stored(id)
    local found = call('HMGET', prefix .. 'task:' .. id,
        'version', 'owner', 'context', 'state', 'updated', 'node', 'due')
    return found[1] and {{version = found[1], owner = found[2], context = found[3],
        state = found[4], updated = found[5], node = found[6], due = found[7] or '0'}}
end

local function unlist(id, task)
    local entry = member(task.state, task.updated, id)
    call('ZREM', owner_key(task.owner), entry)
    call('ZREM', context_key(task.owner, task.context), entry)
    if FINISHED[task.state] then call('ZREM', prefix .. 'finished', id) end
    unfile_work('task', id, task.node, task.due)
end

local function outbox_row(id, slot)
    local name = id .. ':' .. slot
    local found = call('HMGET', prefix .. 'outbox:' .. name, 'version', 'node', 'due')
    return {{name = name, version = found[1] or '0', node = found[2] or '', due = found[3] or '0'}}
end

local function outbox_rows(id)
    local found = {{}}
    for at, slot in ipairs(call('SMEMBERS', prefix .. 'slots:' .. id)) do
        found[at] = outbox_row(id, slot)
    end
    return found
end

local function delete_outbox(row)
    unfile_work('outbox', row.name, row.node, row.due)
    call('UNLINK', prefix .. 'outbox:' .. row.name)
end

local function make_outbox_due(id, now)
    for _, row in ipairs(outbox_rows(id)) do
        if row.due == '0' then
            call('HSET', prefix .. 'outbox:' .. row.name, 'due', now)
            file_work('outbox', row.name, row.node, now)
        end
    end
end

local apply = {{}}

apply[{rows.SAVE}] = function(
    id, version, replaces, state, updated, due, owner, context, node, private, body
)
    local old = stored(id)
    if (old and old.version or '0') ~= replaces then return false end
    if old then
        unlist(id, old)
        make_outbox_due(id, updated)
    else
        call('SADD', prefix .. 'owners', owner)
    end
    call('HSET', prefix .. 'task:' .. id, 'version', version, 'owner', owner, 'context', context,
        'state', state, 'updated', updated, 'node', node, 'due', due, 'private', private,
        'task', body)
    local entry = member(state, updated, id)
    call('ZADD', owner_key(owner), 0, entry)
    call('ZADD', context_key(owner, context), 0, entry)
    if FINISHED[state] then call('ZADD', prefix .. 'finished', updated, id) end
    file_work('task', id, node, due)
    return true
end

apply[{rows.APPEND}] = function(id, version, replaces, _, now)
    if call('HGET', prefix .. 'task:' .. id, 'version') ~= replaces then return false end
    call('HSET', prefix .. 'task:' .. id, 'version', version)
    make_outbox_due(id, now)
    return true
end

apply[{rows.PIECE}] = function(id, position, _, kind, _, _, _, _, _, _, body)
    local label = string.format('%.0f', position * {2**rows.KIND_BITS} + kind)
    call('HSET', prefix .. 'pieces:' .. id, label, body)
    call('ZADD', prefix .. 'positions:' .. id, position, label)
end

apply[{rows.DROP}] = function(id, _, _, _, _, _, _, _, _, _, positions)
    for position in string.gmatch(positions, '%d+') do
        local label = call('ZRANGEBYSCORE', prefix .. 'positions:' .. id, position, position)[1]
        if label then
            call('ZREM', prefix .. 'positions:' .. id, label)
            call('HDEL', prefix .. 'pieces:' .. id, label)
        end
    end
end

apply[{rows.DELETE}] = function(id)
    local task = stored(id)
    if not task then return false end
    unlist(id, task)
    if call('EXISTS', owner_key(task.owner)) == 0 then
        call('SREM', prefix .. 'owners', task.owner)
    end
    for _, row in ipairs(outbox_rows(id)) do delete_outbox(row) end
    for _, key in ipairs({{'task:', 'pieces:', 'positions:', 'slots:'}}) do
        call('UNLINK', prefix .. key .. id)
    end
    return true
end

apply[{rows.SAVE_OUTBOX}] = function(id, version, replaces, slot, seen, due, _, _, node, _, body)
    local task, old = stored(id), outbox_row(id, slot)
    if not task or old.version ~= replaces then return old.version == version end
    if due == '0' and task.version ~= seen then due = task.updated end
    unfile_work('outbox', old.name, old.node, old.due)
    call('HSET', prefix .. 'outbox:' .. old.name,
        'version', version, 'node', node, 'due', due, 'body', body)
    call('SADD', prefix .. 'slots:' .. id, slot)
    file_work('outbox', old.name, node, due)
    return true
end
apply[{rows.FIRST_OUTBOX}] = apply[{rows.SAVE_OUTBOX}]

apply[{rows.DELETE_OUTBOX}] = function(id, _, version, slot)
    local row = outbox_row(id, slot)
    if row.version ~= version then return false end
    delete_outbox(row)
    call('SREM', prefix .. 'slots:' .. id, slot)
    return true
end

apply[{rows.CLAIM}] = function(name, _, _, milliseconds, _, _, owner, _, _, _, value)
    milliseconds = math.max(milliseconds, 1)
    if not call('SET', prefix .. 'claim:' .. name, value, 'NX', 'PX', milliseconds) then
        return false
    end
    local names, now = prefix .. 'claims:' .. owner, call('TIME')[1]
    call('ZREMRANGEBYSCORE', names, '-inf', now - 2)
    call('ZADD', names, now + math.ceil(milliseconds / 1000), name)
    if call('PTTL', names) < milliseconds then call('PEXPIRE', names, milliseconds) end
    return true
end

apply[{rows.UNCLAIM}] = function(name, _, _, _, _, _, _, _, _, _, value)
    local key = prefix .. 'claim:' .. name
    if call('GET', key) == value then call('DEL', key) end
    return true
end

apply[{rows.DELETE_CLAIMS}] = function(_, _, _, _, _, _, owner)
    for _, name in ipairs(call('ZRANGE', prefix .. 'claims:' .. owner, 0, -1)) do
        call('DEL', prefix .. 'claim:' .. name)
    end
    call('UNLINK', prefix .. 'claims:' .. owner)
    return true
end

apply[{rows.MAIL}] = function(_, _, _, _, _, _, _, _, node, _, body)
    call('HSET', prefix .. 'mail:' .. node, call('INCR', prefix .. 'letters'), body)
    -- So that the mail of a node that is gone is deleted when the node is released.
    call('SADD', prefix .. 'holders', node)
    return true
end

apply[{rows.DELETE_MAIL}] = function(_, _, _, _, _, _, _, _, node, _, numbers)
    for number in string.gmatch(numbers, '%d+') do
        call('HDEL', prefix .. 'mail:' .. node, number)
    end
    return true
end

apply[{rows.RENEW}] = function(_, _, _, _, _, _, _, _, node)
    -- The delete is only there for a full Redis, which always allows one, and then lets a script
    -- go on because it has written.
    local count = call('HGET', prefix .. 'leases', node) or 0
    call('HDEL', prefix .. 'leases', node)
    call('HSET', prefix .. 'leases', node, count + 1)
    return count ~= 0
end

apply[{rows.RELEASE}] = function(_, _, _, renewals, _, now, _, _, node)
    local count = call('HGET', prefix .. 'leases', node)
    if count and count ~= renewals and renewals ~= '{rows.ANY_COUNT}' then return false end
    call('HDEL', prefix .. 'leases', node)
    for _, sort in ipairs({{'task', 'outbox'}}) do
        local held = prefix .. 'held:' .. sort .. ':' .. node
        for _, name in ipairs(call('SMEMBERS', held)) do
            local key = prefix .. sort .. ':' .. name
            call('HSET', key, 'node', '', 'due', now)
            call('HINCRBY', key, 'version', 1)
            file_work(sort, name, '', now)
        end
        call('UNLINK', held)
    end
    call('UNLINK', prefix .. 'mail:' .. node)
    call('SREM', prefix .. 'holders', node)
    return true
end

apply[{rows.ENROLL}] = function(identity, _, _, _, _, _, _, _, _, _, namespace)
    call('SADD', agent_key(identity), namespace)
    call('SADD', 'a2a:namespaces', namespace)
    return true
end

local function is_owed(id)
    for _, row in ipairs(outbox_rows(id)) do
        if row.due ~= '0' then return true end
    end
    return false
end

apply[{rows.PURGE}] = function(_, _, _, limit, before)
    local wanted, skipped = tonumber(limit), 0
    while wanted > 0 do
        local old = call('ZRANGEBYSCORE', prefix .. 'finished', '-inf', '(' .. before,
            'LIMIT', skipped, wanted)
        if #old == 0 then return false end
        for _, id in ipairs(old) do
            if is_owed(id) then
                skipped = skipped + 1
            else
                wanted = wanted - 1
                call('ZREM', prefix .. 'finished', id)
                apply[{rows.DELETE}](id)
            end
        end
    end
    return true
end

-- A full Redis refuses a script only at its first write, and only if that write could add data.
-- So a batch that adds data is refused here, whole, while renewals and purges still pass.
for at = 3, #ARGV, WIDTH do
    if tonumber(ARGV[at]) <= {rows.MAIL} then
        call('SET', '{FORMAT_KEY}', {FORMAT_VERSION}, 'NX')
        break
    end
end

local outcomes, applied = {{}}, false
for at = 3, #ARGV, WIDTH do
    local kind = tonumber(ARGV[at])
    if kind >= {rows.SAVE} then
        applied = apply[kind](unpack(ARGV, at + 1, at + WIDTH - 1))
        outcomes[#outcomes + 1] = applied and 1 or 0
    elseif applied then
        apply[kind](unpack(ARGV, at + 1, at + WIDTH - 1))
    end
end
outcomes[#outcomes + 1] = has_due and 1 or 0

if ARGV[2] ~= '' then
    -- Each notice names the one before it, so that a reader can see a gap.
    local stream = prefix .. 'notices'
    local newest = call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
    call('XADD', stream, 'MAXLEN', '~', NOTICES, '*',
        'after', newest and newest[1] or '0', 'names', ARGV[2])
end
return outcomes
"""

READ = f"""{_SHARED}
local most = tonumber(ARGV[3])

local function singly(values)
    for at, value in ipairs(values) do values[at] = {{value}} end
    return values
end

local function in_pairs(flat)
    local found = {{}}
    for at = 1, #flat, 2 do found[#found + 1] = {{flat[at], flat[at + 1]}} end
    return found
end

local function outbox_row(id, slot)
    local key = prefix .. 'outbox:' .. id .. ':' .. slot
    return {{id, slot, unpack(call('HMGET', key, 'version', 'node', 'due', 'body'))}}
end

-- The newest `limit` of each state, in no order.
local function page(key, limit, since, updated, id, states)
    local total, times, ids = 0, {{}}, {{}}
    for _, state in ipairs({{string.byte(states, 1, -1)}}) do
        local low, high = '[' .. member(state, since, ''), '(' .. member(state, updated, id)
        total = total + call('ZLEXCOUNT', key, low, '(' .. member(state + 1, '', ''))
        for _, entry in ipairs(call('ZREVRANGEBYLEX', key, high, low, 'LIMIT', 0, limit)) do
            times[#times + 1], ids[#ids + 1] = string.sub(entry, 4, 22), string.sub(entry, 23)
        end
    end
    return {{total, times, ids}}
end

local read = {{}}

-- Measured first, since copying a large task into Lua holds up the whole server.
function read.load(kinds, after, ...)
    local size, labels, found = 0, {{}}, {{}}
    for _, id in ipairs({{...}}) do
        size, labels[id] = size + call('HSTRLEN', prefix .. 'task:' .. id, 'task'), {{}}
        local key = prefix .. 'positions:' .. id
        local later = kinds ~= '0' and call('ZRANGEBYSCORE', key, '(' .. after, '+inf')
        for _, label in ipairs(later or {{}}) do
            if bit.band(label % {2**rows.KIND_BITS}, tonumber(kinds)) ~= 0 then
                table.insert(labels[id], label)
                size = size + call('HSTRLEN', prefix .. 'pieces:' .. id, label)
            end
        end
    end
    if size > most then return size end
    for id, its_labels in pairs(labels) do
        local row = call('HMGET', prefix .. 'task:' .. id,
            'owner', 'context', 'state', 'updated', 'version', 'node', 'due', 'private', 'task')
        if row[1] then
            table.insert(row, 1, id)
            row[11], row[12] = its_labels, {{}}
            for at, label in ipairs(its_labels) do
                row[12][at] = call('HGET', prefix .. 'pieces:' .. id, label)
            end
            found[#found + 1] = row
        end
    end
    return found
end

function read.claimed(name)
    local value = call('GET', prefix .. 'claim:' .. name)
    return value and {{{{value}}}} or {{}}
end

function read.page(owner, _, ...) return {{page(owner_key(owner), ...)}} end

function read.context_page(owner, context, ...)
    return {{page(context_key(owner, context), ...)}}
end

function read.owners(text)
    local found = {{}}
    for _, owner in ipairs(call('SMEMBERS', prefix .. 'owners')) do
        if string.find(owner, text, 1, true) then found[#found + 1] = {{owner}} end
    end
    return found
end

function read.outbox(id)
    local found = call('SMEMBERS', prefix .. 'slots:' .. id)
    for at, slot in ipairs(found) do found[at] = outbox_row(id, slot) end
    return found
end

local function due(sort, now, limit)
    return call('ZRANGEBYSCORE', prefix .. 'due:' .. sort, '-inf', now, 'LIMIT', 0, limit)
end

function read.due_tasks(...) return singly(due('task', ...)) end

function read.due_outbox(...)
    local found = due('outbox', ...)
    for at, name in ipairs(found) do found[at] = outbox_row(string.match(name, '(.*):(.*)')) end
    return found
end

function read.running(node) return singly(call('SMEMBERS', prefix .. 'held:task:' .. node)) end

function read.leases()
    local found = in_pairs(call('HGETALL', prefix .. 'leases'))
    for _, node in ipairs(call('SMEMBERS', prefix .. 'holders')) do
        found[#found + 1] = {{node, 0}}
    end
    return found
end

function read.mail(node)
    local key, size = prefix .. 'mail:' .. node, 0
    for _, number in ipairs(call('HKEYS', key)) do size = size + call('HSTRLEN', key, number) end
    return size > most and size or in_pairs(call('HGETALL', key))
end

function read.namespaces_of(identity) return singly(call('SMEMBERS', agent_key(identity))) end

function read.namespaces() return singly(call('SMEMBERS', 'a2a:namespaces')) end

function read.has_tasks(space)
    return call('EXISTS', 'a2a:' .. space .. ':owners') == 1 and {{1}} or {{}}
end

return read[ARGV[2]](unpack(ARGV, 4))
"""

"""What a webhook is owed (4.3.3), worked out from its task's stored entries. No I/O."""

from collections.abc import Iterator

from ..protocol.fold import TaskFold, extends, merge_chunks
from ..protocol.lifecycle import CLOSING
from ..protocol.wire import V1, WIRES, encode
from ..stores.layout import Entry, StoredTask, enter_turn
from ..stores.records import Head
from .webhook import Progress, Webhook

# A 0.3 payload is the whole task, so one for each progress update would cost their square. Those
# payloads may add up to a few times what is new, and to this much more. The rest are left out.
_OVERDRAFT_BYTES = 256 * 1024
_PAYLOAD_BYTES_PER_NEW_BYTE = 4


def _is_closing(entry: Entry) -> bool:
    return entry.status is not None and entry.status.status.state in CLOSING


def _opens_turn(entry: Entry) -> bool:
    """Progress always has a message."""
    return entry.status is not None and not (entry.status.status.message or _is_closing(entry))


def _after_earning(overdraft: int, entry: Entry) -> int:
    return max(0, overdraft - _PAYLOAD_BYTES_PER_NEW_BYTE * len(encode(entry)))


def _can_afford(overdraft: int, progress: Progress) -> bool:
    return not overdraft or overdraft + progress.payload_bytes <= _OVERDRAFT_BYTES


def needs_whole_task(webhook: Webhook, later: list[Entry]) -> bool:
    """Whether a payload for these entries is a snapshot, for which all entries must be read."""
    progress = webhook.progress
    if progress.needs_snapshot:
        return True
    if progress.is_closing_only:
        return any(map(_is_closing, later))
    if webhook.version == V1.version:
        return any(map(_opens_turn, later))
    overdraft = progress.overdraft
    for entry in later:
        overdraft = _after_earning(overdraft, entry)
        if entry.status and (_can_afford(overdraft, progress) or not entry.status.status.message):
            return True
    return any(map(_is_closing, later))


def payloads(
    webhook: Webhook, head: Head, later: list[Entry], before: StoredTask | None
) -> Iterator[bytes]:
    """Each in turn. Asking for the next one moves the webhook's progress past the last.

    `before` is the task as of the cursor, if `needs_whole_task` said so.
    """
    progress, wire = webhook.progress, WIRES[webhook.version]
    fold, turn = (TaskFold(before.task), before.turn) if before else (None, 0)

    def snapshot() -> bytes:
        assert fold is not None
        return encode(wire.event(fold.snapshot()))

    if progress.needs_snapshot:
        yield snapshot()
        progress.needs_snapshot = False
    for entries in _runs(later):
        entry, [event] = entries[-1], merge_chunks([each.event(head) for each in entries])
        if fold:
            turn = enter_turn(fold, turn, entry)
            fold.apply(event)
        if progress.is_closing_only:
            if _is_closing(entry):
                yield snapshot()
                progress.is_closing_only = False
        elif wire is V1:
            if not entry.message:
                yield snapshot() if _opens_turn(entry) else encode(wire.event(event))
        else:
            overdraft = progress.overdraft
            for each in entries:
                overdraft = _after_earning(overdraft, each)
            if _is_closing(entry) or _opens_turn(entry):
                yield snapshot()
            elif entry.status and fold and _can_afford(overdraft, progress):
                yield (body := snapshot())
                overdraft, progress.payload_bytes = overdraft + len(body), len(body)
            progress.overdraft = overdraft
        progress.cursor = entry.number
    progress.cursor = head.version


def _runs(entries: list[Entry]) -> Iterator[list[Entry]]:
    """The entries that make one event each: chunks that wait together are joined."""
    run: list[Entry] = []
    for entry in entries:
        if run and not extends(run[-1].update, entry.update):
            yield run
            run = []
        run.append(entry)
    if run:
        yield run

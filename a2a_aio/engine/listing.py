"""Lists a caller's tasks, a page at a time (3.1.4)."""

import base64
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from ..protocol.errors import InvalidParamsError
from ..protocol.lifecycle import TaskState
from ..protocol.model import EARLIER_ARTIFACTS, Task
from ..protocol.operations import ListTasksRequest, ListTasksResponse
from ..protocol.stamps import parse_timestamp
from ..protocol.wire import encode
from ..stores.layout import StoredTask
from ..stores.records import LISTED, MESSAGES, OUTPUT, START, STATE_CODES, Query
from .call import Call, is_id
from .execution import Executions
from .limits import Limits

DEFAULT_PAGE_SIZE = 50


async def list_tasks(
    executions: Executions, request: ListTasksRequest, call: Call
) -> ListTasksResponse:
    store, limits = executions.store, executions.limits
    query = _query_for(request, call.owner, limits)
    size = query.limit - 1
    # Anonymous callers share one owner, so a context's id is what tells them apart.
    may_list = is_id(query.context_id) if query.context_id else not call.caller.is_anonymous
    if not may_list:
        return ListTasksResponse(page_size=size)
    page = await store.page(query)
    task_ids = [task_id for _, task_id in page.positions[:size]]
    kinds = OUTPUT * request.include_artifacts | MESSAGES * (request.history_length != 0)
    tasks, used, last = [], 0, len(task_ids) - 1
    records = store.load_each(task_ids, kinds, lambda more: call.memory.reserve(used + more))
    async with aclosing(records):
        async for record in records:
            running = executions.by_id.get(record.head.id)
            task = running.task.snapshot() if running else StoredTask.of(record).task
            if STATE_CODES[task.state] in query.states:
                task = task if request.include_artifacts else _without_artifacts(task)
                tasks.append(task.with_history(request.history_length))
                used += record.size
            if used > limits.max_output_bytes:
                last = task_ids.index(record.head.id)
                break
    token = _page_token(page.positions[last]) if len(page.positions) > last + 1 else ""
    return ListTasksResponse(tasks, token, size, page.total)


def _without_artifacts(task: Task) -> Task:
    """Nor the list of earlier turns' artifacts, which would take reading them all."""
    metadata = task.metadata and {k: v for k, v in task.metadata.items() if k != EARLIER_ARTIFACTS}
    return replace(task, artifacts=[], metadata=metadata or None)


def _query_for(request: ListTasksRequest, owner: str, limits: Limits) -> Query:
    size = request.page_size
    if size is None:
        size = min(DEFAULT_PAGE_SIZE, limits.max_page_size)
    if not 1 <= size <= limits.max_page_size:
        raise InvalidParamsError(f"`pageSize` must be from 1 to {limits.max_page_size}")
    since = 0
    if request.status_timestamp_after:
        try:
            since = max(0, parse_timestamp(request.status_timestamp_after) * 1000)
        except ValueError as error:
            raise InvalidParamsError("`statusTimestampAfter` is not an ISO 8601 time") from error
    state = request.status or TaskState.UNSPECIFIED
    return Query(
        owner=owner,
        # One more shows whether another page follows.
        limit=size + 1,
        context_id=request.context_id or None,
        states=LISTED if state is TaskState.UNSPECIFIED else (STATE_CODES[state],),
        since=since,
        before=_position(request.page_token) if request.page_token else START,
    )


def _page_token(position: tuple[int, str]) -> str:
    return base64.urlsafe_b64encode(encode(position)).decode().rstrip("=")


def _position(token: str) -> tuple[int, str]:
    try:
        json = base64.urlsafe_b64decode(token + "==")
        updated, task_id = msgspec.json.decode(json, type=tuple[int, str])
        if 0 <= updated <= START[0] and task_id.isprintable():
            return updated, task_id
    except ValueError:
        pass
    raise InvalidParamsError("`pageToken` is not one that this agent gave out")

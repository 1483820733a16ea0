"""The parameters of a listing as a store query, and page tokens."""

from __future__ import annotations

import base64

import msgspec

from ..protocol.errors import InvalidParamsError
from ..protocol.lifecycle import TaskState
from ..protocol.operations import ListTasksRequest
from ..protocol.stamps import parse_timestamp
from ..protocol.wire import encode
from ..stores.records import LISTED, START, STATE_CODES, Query
from .limits import Limits

DEFAULT_PAGE_SIZE = 50


def query_for(request: ListTasksRequest, owner: str, limits: Limits) -> Query:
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


def page_token(position: tuple[int, str]) -> str:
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

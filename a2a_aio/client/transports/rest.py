"""The HTTP+JSON binding of 1.0 (11)."""

import re
from operator import attrgetter
from typing import Any
from urllib.parse import quote

import msgspec
from aiohttp import ClientResponse

from ..._util.urls import under
from ...protocol.errors import UsageError
from ...protocol.operations import OPERATIONS, SUBSCRIBE
from ...protocol.rest import MEDIA_TYPE, ROUTES
from ...protocol.sse import SSE
from ...protocol.wire import V1, VERSION_HEADER, encode
from .base import Call, Endpoint
from .http import unwritable
from .http_transport import HttpTransport
from .responses import JSON, Form, error_in

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_FIELDS = {"id": "id", "taskId": "task_id"}


def _bare_result(reply: dict[str, Any]) -> Any:
    # Some servers put `error` beside the status of a failed task.
    if "status" not in reply and (error := error_in(reply)):
        raise error
    return reply


def _segment(text: Any, name: str) -> str:
    """One segment of a path, whatever the text holds."""
    if not (text and isinstance(text, str)):
        raise UsageError(f"`{name}` must be a string that is not empty")
    return text.replace(".", "%2E") if text in (".", "..") else quote(text, safe="")


def _query(params: Any, path: str) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else encode(value).decode()
        for name, value in msgspec.to_builtins(params).items()
        if f"{{{name}}}" not in path
    }


class RestTransport(HttpTransport):
    form = Form(
        {operation: msgspec.json.Decoder(operation.result).decode for operation in OPERATIONS},
        lambda result: result,
        attrgetter("event"),
        _bare_result,
    )

    async def request(self, endpoint: Endpoint, call: Call) -> ClientResponse:
        operation, params = call.operation, call.params
        method, template = ROUTES[operation]
        protocol = {
            "accept": SSE if operation.streams else f"{MEDIA_TYPE}, {JSON}",
            VERSION_HEADER.lower(): V1.version,
            **call.added,
        }
        try:
            path = _PLACEHOLDER.sub(
                lambda name: _segment(getattr(params, _FIELDS[name[1]]), name[1]), template
            )
            if endpoint.tenant:
                path = _segment(endpoint.tenant, "tenant") + path
            url, body = under(endpoint.url, path), None
            if method == "POST":
                protocol["content-type"], body = MEDIA_TYPE, encode(params)
                call.allow_for_upload(len(body))
            else:
                url = url.extend_query(_query(params, template))
        except UsageError:
            raise
        except (TypeError, ValueError, RecursionError) as error:
            raise unwritable(error) from error
        response = await self._http.request(method, url, protocol, body, call.headers)
        if operation is SUBSCRIBE and response.status == 405:
            # The specification's text says POST, and its proto says GET.
            response.release()
            return await self._http.request("GET", url, protocol, None, call.headers)
        return response

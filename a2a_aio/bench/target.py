"""The server under load, and requests for it, encoded before any clock starts."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import msgspec

from .._util.urls import http_url
from ..protocol.card import GRPC, JSONRPC, REST
from ..protocol.errors import UsageError
from ..protocol.jsonrpc import write_request
from ..protocol.model import Message
from ..protocol.operations import (
    GET,
    SEND,
    STREAM,
    SUBSCRIBE,
    Operation,
    SendMessageConfiguration,
    SendMessageRequest,
    TaskRequest,
)
from ..protocol.rest import ROUTES
from ..protocol.skills import for_skill
from ..protocol.wire import V1, VERSION_HEADER, encode, wire_for
from .connection import Connection
from .request import Request

# These need the extra `grpc`.
lazy from ..client.transports.grpc.transport import metadata_of, request_bytes
lazy from .grpc_connection import GrpcConnection

type AnyConnection = Connection | GrpcConnection


def _message(content: Any, skill: str | None, task_id: str | None = None) -> Message:
    message = Message.user(content, task_id=task_id)
    return message if skill is None else for_skill(message, skill)


class Target:
    """An endpoint, with the binding, version and headers to call it with."""

    def __init__(
        self,
        rpc_url: str,
        *,
        binding: str = JSONRPC,
        version: str = "1.0",
        headers: Mapping[str, str] | None = None,
        tenant: str | None = None,
    ) -> None:
        self._tenant = tenant
        self.url = http_url(rpc_url, "rpc_url")
        self._wire = wire_for(version)
        if binding != JSONRPC and (binding not in (REST, GRPC) or self._wire is not V1):
            raise UsageError(f"the binding must be {JSONRPC}, or {REST} or {GRPC} with A2A 1.0")
        self._binding = binding
        given = {VERSION_HEADER: self._wire.version, **(headers or {})}
        self._metadata = {name.lower(): value for name, value in given.items()}
        fields = {
            "Host": self.url.host_port_subcomponent,
            "Content-Type": "application/json",
            **given,
        }
        lines = []
        for name, value in fields.items():
            lines.append(f"{name}: {value}")
            if not lines[-1].isprintable():
                raise UsageError(f"the header {name!r} holds a control character")
        self._headers = "\r\n".join(lines).encode()

    async def connect(self) -> AnyConnection:
        if self._binding != GRPC:
            return await Connection.open(self.url)
        return await GrpcConnection.open(self.url, metadata_of(self._metadata))

    def send(
        self,
        content: Any,
        *,
        blocking: bool = True,
        skill: str | None = None,
        task_id: str | None = None,
        history_length: int | None = None,
    ) -> Request:
        configuration = None
        if not blocking or history_length is not None:
            configuration = SendMessageConfiguration(
                history_length=history_length, return_immediately=not blocking
            )
        message = _message(content, skill, task_id)
        return self._encode(SEND, SendMessageRequest(message, configuration))

    def stream(self, content: Any, *, skill: str | None = None) -> Request:
        return self._encode(STREAM, SendMessageRequest(_message(content, skill)))

    def get(self, task_id: str) -> Request:
        return self._encode(GET, TaskRequest(task_id))

    def subscribe(self, task_id: str) -> Request:
        return self._encode(SUBSCRIBE, TaskRequest(task_id))

    def _encode(self, operation: Operation, params: Any) -> Request:
        if self._tenant and self._wire is V1 and self._binding != REST:
            params = msgspec.structs.replace(params, tenant=self._tenant)
        if self._binding == GRPC:
            return Request(operation, request_bytes(operation, params), GRPC)
        if self._binding == JSONRPC:
            method, url = "POST", self.url
            body = write_request(1, self._wire.method(operation), self._wire.write(params))
        else:
            method, path = ROUTES[operation]
            if isinstance(params, TaskRequest):
                path, body = path.format(id=quote(params.id, safe="")), b""
            else:
                body = encode(params)
            if self._tenant:
                path = f"/{quote(self._tenant, safe='')}{path}"
            path = self.url.raw_path.rstrip("/") + path
            url = self.url.with_path(path, encoded=True, keep_query=True)
        line = f"{method} {url.raw_path_qs} HTTP/1.1".encode()
        accept = b"text/event-stream" if operation.streams else b"application/json"
        form = b"%b\r\n%b\r\nAccept: %b\r\nContent-Length: %d\r\n\r\n%b"
        http = form % (line, self._headers, accept, len(body), body)
        return Request(operation, http, self._binding)

"""The gRPC dialect of `tests.wire`, on the official SDK's generated code and `json_format`."""

import asyncio
from contextlib import contextmanager, nullcontext

import grpc
from a2a.types import a2a_pb2
from google.protobuf import json_format, message_factory
from google.rpc import error_details_pb2, status_pb2
from multidict import CIMultiDict

from tests.wire import Refused, Rest

SERVICE = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]
# The statuses of the specification's section 5.4. Any other error is a failed precondition.
STATUSES = {
    "TASK_NOT_FOUND": {"NOT_FOUND"},
    "CONTENT_TYPE_NOT_SUPPORTED": {"INVALID_ARGUMENT"},
    "INVALID_REQUEST": {"INVALID_ARGUMENT"},
    "INVALID_PARAMS": {"INVALID_ARGUMENT"},
    "PARSE_ERROR": {"INVALID_ARGUMENT"},
    "INTERNAL_ERROR": {"INTERNAL"},
    "INVALID_AGENT_RESPONSE": {"INTERNAL"},
    "REFUSED": {"UNAUTHENTICATED", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "UNAVAILABLE"},
}
HTTP_STATUSES = {
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}
CODES = {reason: code for reason, (_, code) in Rest.codes.items()}
CODES |= {"INVALID_AGENT_RESPONSE": -32006, "PARSE_ERROR": -32700}


def refused(failure):
    trailers = dict(failure.trailing_metadata() or ())
    code = -32603
    if details := trailers.get("grpc-status-details-bin"):
        status, info = status_pb2.Status.FromString(details), error_details_pb2.ErrorInfo()
        assert status.details[0].Unpack(info) and info.domain == "a2a-protocol.org"
        assert (status.code, status.message) == (failure.code().value[0], failure.details())
        assert failure.code().name in STATUSES.get(info.reason, {"FAILED_PRECONDITION"})
        code = CODES.get(info.reason, code)
    error = Refused({"code": code, "message": failure.details()})
    error.status, error.trailers = failure.code().name, trailers
    return error


@contextmanager
def as_refusal():
    try:
        yield
    except grpc.aio.AioRpcError as failure:
        raise refused(failure) from None


def as_json(message):
    """A listing has its empty fields too, as in the JSON bindings."""
    json = json_format.MessageToDict(message)
    if message.DESCRIPTOR.name.startswith("List"):
        empty = json_format.MessageToDict(
            type(message)(), always_print_fields_with_no_presence=True
        )
        return empty | json
    return json


class GrpcStream:
    def __init__(self, call, first, dialect):
        self.call, self._first, self._dialect = call, first, dialect

    async def next(self):
        message, self._first = self._first, None
        if message is None:
            async with asyncio.timeout(10):
                with as_refusal():
                    message = await self.call.read()
        return None if message is grpc.aio.EOF else self._dialect.event(as_json(message))

    async def take(self, count):
        return [await self.next() for _ in range(count)]

    async def rest(self):
        events = []
        while event := await self.next():
            events.append(event)
        return events

    def hang_up(self):
        self.call.cancel()


class GrpcResponse(nullcontext):
    """How a call began, in HTTP's terms, for tests of refusals and of service parameters."""

    def __init__(self, status, metadata, first, rest=None):
        super().__init__(self)
        self.status, self.headers = status, CIMultiDict(list(metadata))
        self._said, self._rest = [first], rest

    async def text(self):
        while self._rest and (message := await self._rest.read()) is not grpc.aio.EOF:
            self._said.append(message)
        return "".join(map(str, self._said))


class Channels:
    """One for each agent, at the address in its card. Close it when the test is over."""

    def __init__(self):
        self._open = {}

    async def to(self, peer):
        if peer.url not in self._open:
            async with peer.http.get(peer.url + "/.well-known/agent-card.json") as response:
                interfaces = (await response.json())["supportedInterfaces"]
            [address] = [it["url"] for it in interfaces if it["protocolBinding"] == "GRPC"]
            options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
            if peer.url not in self._open:
                self._open[peer.url] = grpc.aio.insecure_channel(address, options)
        return self._open[peer.url]

    async def begin(self, peer, operation, params):
        """The call, under way."""
        method = SERVICE.methods_by_name[peer.dialect.methods[operation]]
        request, response = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        channel = await self.to(peer)
        stub = (channel.unary_stream if method.server_streaming else channel.unary_unary)(
            f"/{SERVICE.full_name}/{method.name}", request.SerializeToString, response.FromString
        )
        metadata = [(name.lower(), value) for name, value in peer.headers.items()]
        return stub(json_format.ParseDict(params, request()), metadata=metadata)

    async def call(self, peer, operation, params):
        async with asyncio.timeout(20):
            with as_refusal():
                return as_json(await (await self.begin(peer, operation, params)))

    async def open(self, peer, operation, params):
        call = await self.begin(peer, operation, params)
        with as_refusal():
            return GrpcStream(call, await call.read(), peer.dialect)

    async def request(self, peer, operation, params):
        call = await self.begin(peer, operation, params)
        try:
            with as_refusal():
                stream = call if hasattr(call, "read") else None
                first = await (stream.read() if stream else call)
        except Refused as error:
            return GrpcResponse(
                HTTP_STATUSES.get(error.status, 400), error.trailers.items(), error.message
            )
        return GrpcResponse(200, await call.initial_metadata(), first, stream)

    async def aclose(self):
        await asyncio.gather(*(channel.close() for channel in self._open.values()))

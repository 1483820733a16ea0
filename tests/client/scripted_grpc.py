"""The scripted peer over gRPC. Its card comes over HTTP, and its methods go by their 0.3 names."""

import asyncio
from functools import partial

import grpc
import msgspec

from a2a_aio.protocol.errors import error_for
from a2a_aio.protocol.protobuf import codec, schema
from a2a_aio.protocol.protobuf.status import STATUS_TRAILER, write_status
from a2a_aio.protocol.reading import convert
from tests.client.scripted import CUT, HALF, HANG, Scripted, interface

STATUSES = {
    401: grpc.StatusCode.UNAUTHENTICATED,
    500: grpc.StatusCode.UNKNOWN,
    503: grpc.StatusCode.UNAVAILABLE,
}


class ScriptedGrpc(Scripted):
    def __init__(self):
        methods = {
            operation.name: (
                grpc.unary_stream_rpc_method_handler
                if operation.streams
                else grpc.unary_unary_rpc_method_handler
            )(partial(self._respond, operation))
            for operation in schema.METHODS
        }
        handler = grpc.method_handlers_generic_handler(schema.SERVICE, methods)
        self.server = grpc.aio.server(handlers=[handler])
        self.port = self.server.add_insecure_port("127.0.0.1:0")
        super().__init__()

    def card(self, streaming=True):
        offer = interface(f"127.0.0.1:{self.port}", binding="GRPC")
        return {"supportedInterfaces": [offer], "capabilities": {"streaming": streaming}}

    async def _respond(self, operation, body, context):
        method, name = schema.METHODS[operation], operation.name_03
        params = msgspec.to_builtins(codec.read_json(body, method.request))
        self.calls.append({"method": name, "params": params})
        replies = self.replies[name] or [{"code": -32601, "message": "no such method"}]
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        if callable(reply):
            response = reply()
            trailers = tuple((name.lower(), value) for name, value in response.headers.items())
            await context.abort(STATUSES[response.status], f"as HTTP {response.status}", trailers)
        for item in reply if isinstance(reply, list) else [reply]:
            if item is CUT:
                await asyncio.sleep(0.02)
                await context.abort(grpc.StatusCode.UNAVAILABLE, "Socket closed")
            elif item is HANG:
                try:
                    await asyncio.Event().wait()
                finally:
                    self.hung_up.set()
            elif isinstance(item, float):
                await asyncio.sleep(item)
            elif item is HALF or item in (b" ", b": hello\n\n"):
                # gRPC has no padding or comments, and never delivers a part of a message.
                continue
            elif "code" in item:
                error = error_for(item["code"], item["message"])
                code = grpc.StatusCode[error.rpc_status]
                status = write_status(code.value[0], error.message, error.reason)
                await context.abort(code, error.message, ((STATUS_TRAILER, status),))
            else:
                message = codec.write(convert(item, operation.result, True), method.response)
                if not operation.streams:
                    return message
                await context.write(message)
        return None

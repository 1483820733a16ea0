"""One gRPC connection that carries ready-made requests, as `Connection` does over HTTP."""

import asyncio
from collections.abc import Callable
from typing import Any, Self

import grpc
from yarl import URL

from ..client.transports.grpc.channels import connect, open_channel
from ..client.transports.grpc.failures import error_of
from ..protocol.errors import ProtocolError
from ..protocol.protobuf.schema import METHODS
from .answers import Refusal
from .connection import OnEvents
from .request import Request

# asyncio holds a task only weakly.
_closing: set[asyncio.Task[None]] = set()


class GrpcConnection:
    reusable = True

    def __init__(self, url: URL, metadata: Any) -> None:
        self._url = url
        self._metadata = metadata
        self._channel: Any = open_channel(url)
        self._response: asyncio.Task[bytes] | None = None

    @classmethod
    async def open(cls, url: URL, metadata: Any) -> Self:
        connection = cls(url, metadata)
        try:
            await connect(connection._channel, url)
        except BaseException:
            connection.close()
            raise
        return connection

    def exchange(
        self,
        request: Request,
        on_events: OnEvents | None = None,
        on_comment: Callable[[], None] | None = None,
    ) -> asyncio.Future[bytes]:
        """The answer's message. A stream's messages go to `on_events` instead, as they arrive."""
        self._response = asyncio.create_task(self._exchange(request, on_events))
        return self._response

    async def _exchange(self, request: Request, on_events: OnEvents | None) -> bytes:
        channel, path = self._channel, METHODS[request.operation].path
        try:
            if not request.operation.streams:
                answer: bytes = await channel.unary_unary(path)(
                    request.data, metadata=self._metadata
                )
                return answer
            assert on_events is not None
            message: bytes
            async for message in channel.unary_stream(path)(request.data, metadata=self._metadata):
                on_events([message])
        except grpc.aio.AioRpcError as failure:
            error = error_of(failure, self._url)
            raise Refusal(error) if isinstance(error, ProtocolError) else error from None
        return b""

    def close(self) -> None:
        if self._response:
            self._response.cancel()
        _closing.add(closing := asyncio.create_task(self._channel.close()))
        closing.add_done_callback(_closing.discard)

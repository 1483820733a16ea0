"""A request that is encoded before any clock starts."""

import msgspec

from ..protocol.operations import Operation


class Request(msgspec.Struct, frozen=True, gc=False):
    operation: Operation
    # All of an HTTP request, or the message of a gRPC call.
    data: bytes
    binding: str

"""The bounds on whatever a peer can grow."""

import msgspec

from ..protocol.errors import HttpRefusal, InternalError, InvalidRequestError, UsageError
from ..protocol.reading import nests_deeper

MIB = 2**20


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """Each default is well above ordinary use. `docs/limits.md` says what happens past it."""

    max_body_bytes: int = 32 * MIB
    max_bytes_in_flight: int = 128 * MIB
    upload_stall_seconds: float = 20
    max_nesting: int = 100
    max_parts: int = 1000
    max_output_bytes: int = 128 * MIB
    max_history_bytes: int = 128 * MIB
    max_memory_bytes: int = 32 * MIB
    max_run_seconds: float = 24 * 3600
    max_steps: int = 10_000
    max_step_bytes: int = 128 * MIB
    max_queued_tasks: int = 10_000
    max_running_tasks: int = 50_000
    max_running_per_caller: int = 20_000
    max_subscribers: int = 20_000
    max_page_size: int = 100
    max_push_configs: int = 10
    max_reader_lag_bytes: int = 256 * MIB
    reader_stall_seconds: float = 60
    shutdown_grace_seconds: float = 8

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            is_number = isinstance(value, int | float)
            if not (is_number and (value > 0 or (value == 0 and name == "shutdown_grace_seconds"))):
                raise UsageError(f"the limit {name} must be a positive number, not {value!r}")

    def body_too_large(self) -> HttpRefusal:
        size = self.max_body_bytes
        message = f"the request is larger than the limit of {size} bytes (max_body_bytes)"
        return HttpRefusal(413, message, code=InvalidRequestError.code)

    def check_body(self, body: bytes) -> None:
        if len(body) > self.max_body_bytes:
            raise self.body_too_large()
        self.check_nesting(body)

    def check_nesting(self, json: bytes) -> None:
        if nests_deeper(json, self.max_nesting):
            raise InvalidRequestError(
                f"the request nests deeper than the limit of {self.max_nesting} levels "
                "(max_nesting)"
            )


class Overloaded(HttpRefusal):
    """Nothing was started, and the same request may succeed a moment later."""

    def __init__(self, message: str, status: int = 503, seconds: int = 1) -> None:
        super().__init__(status, message, {"Retry-After": str(seconds)}, InternalError.code)

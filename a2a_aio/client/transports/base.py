"""What every binding does for the client: it carries one call to one endpoint."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, ClassVar, Protocol

import msgspec
from yarl import URL

from ..._util.countdown import Countdown
from ...protocol.card import JSONRPC
from ...protocol.chunks import TextDelta
from ...protocol.errors import A2AError, TransportError
from ...protocol.identity import OurServer
from ...protocol.model import Event
from ...protocol.operations import Operation
from ...protocol.sizes import SLOWEST_BYTES_A_SECOND
from ...protocol.wire import Wire

Headers = Mapping[str, str]
Arrival = Event | TextDelta


class SilenceError(TransportError, TimeoutError):
    """The agent has sent nothing for longer than a live one would."""

    @classmethod
    def after(cls, seconds: float) -> SilenceError:
        return cls(f"the agent has been silent for {seconds:.3g} s")


class Endpoint(msgspec.Struct, frozen=True):
    url: URL
    wire: Wire
    tenant: str | None = None
    binding: str = JSONRPC
    # Whether it is the gRPC port of a host that is trusted, by that host's own card.
    is_vouched_for: bool = False


class Call(msgspec.Struct, gc=False):
    """One operation, through all its tries. A transport notes here what it hears."""

    operation: Operation
    params: Any
    # The user's, which go only to trusted origins.
    headers: Headers | None = None
    # The library's own service parameters (3.2.6), such as an idempotency key.
    added: dict[str, str] = {}
    # How long a try may hear nothing, and the timer that holds the present try to that.
    silence_seconds: float | None = None
    timer: Countdown | None = None
    has_heard_heartbeat: bool = False
    # For a send: whether an earlier try may have reached the agent.
    may_have_run: bool = False
    active_extensions: frozenset[str] | None = None

    @property
    def has_met_silence(self) -> bool:
        return self.timer is not None and self.timer.has_rung

    def allow_silence(self, more_seconds: float = 0) -> None:
        """Starts the wait afresh."""
        if self.timer and self.silence_seconds:
            self.timer.seconds_left = self.silence_seconds + more_seconds

    def allow_for_upload(self, size: int) -> None:
        """An agent can say nothing until it has the whole request."""
        if size > SLOWEST_BYTES_A_SECOND:
            self.allow_silence(size / SLOWEST_BYTES_A_SECOND)


class EventSource:
    """One stream from the agent. This base class is one that has only the events it was given.

    Take what is `ready`. Then, while it `is_open`, `decode` what `receive` gives, or `finish`
    if that is nothing. The caller awaits `receive` itself, since each coroutine in between would
    cost every chunk a resume.
    """

    __slots__ = ("decode", "is_open", "is_repeat", "ready", "receive", "server")

    # What `receive` may raise besides an `A2AError`.
    failures: ClassVar[tuple[type[Exception], ...]] = ()
    receive: Callable[[], Awaitable[Any]]
    # None stands for what servers put between events, such as a ping.
    decode: Callable[[Any], Iterable[Arrival | None]]

    def __init__(self, *events: Event) -> None:
        self.ready: Iterable[Arrival | None] | None = events
        self.is_open = False
        # Whether the request had been sent before, so that the stream may begin partway.
        self.is_repeat = False
        self.server: OurServer | None = None

    def finish(self) -> Iterable[Arrival | None]:
        """Closes it, and gives any event that its end completes."""
        return ()

    def explain(self, failure: Exception) -> A2AError:
        raise NotImplementedError

    def abort(self, error: A2AError) -> None:
        """Makes `receive` raise `error`, unless the stream has ended and only waits to be read."""

    async def linger(self) -> None:
        """Gives the end of the stream a moment to follow its closing event."""

    def close(self) -> None:
        pass


class Transport(Protocol):
    async def call(self, endpoint: Endpoint, call: Call) -> Any:
        """The operation's result, or its `EventSource` once the first event has come.

        Raises the agent's `ProtocolError`, or a `TransportError`.
        """

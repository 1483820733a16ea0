"""Gets one call to the agent: at an endpoint that takes it, and again while that is safe."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack, suppress
from os import urandom
from time import monotonic, time_ns
from typing import Any

from .._util.clock import Clock
from .._util.countdown import Countdown
from .._util.current import current_step
from .._util.extras import extra
from .._util.observer import Activity, Observer, inherited_observers, observed
from .._util.urls import origin
from ..protocol.card import GRPC, JSONRPC, REST, AgentCard
from ..protocol.errors import (
    A2AError,
    InvalidAgentResponseError,
    InvalidRequestError,
    MethodNotFoundError,
    TaskNotCancelableError,
    TransportError,
    UsageError,
    VersionNotSupportedError,
)
from ..protocol.jsonrpc import METHODS
from ..protocol.lifecycle import TaskState
from ..protocol.operations import (
    CREATE_PUSH,
    EXTENDED_CARD,
    GET,
    STREAM,
    ExtendedCardRequest,
    Operation,
    SendMessageRequest,
    TaskRequest,
)
from ..protocol.reading import convert_card
from ..protocol.stamps import new_id
from ..protocol.wire import IDEMPOTENCY_HEADER, V1, fingerprint
from .endpoints import Pins, endpoints_of
from .locator import AgentLocator
from .retries import Patience, Retries
from .silence import ANSWER_SECONDS, silence_allowed
from .transports.base import Call, Endpoint, Headers, SilenceError, Transport
from .transports.http import Http
from .transports.jsonrpc import JsonRpcTransport
from .transports.rest import RestTransport

_KEY = IDEMPOTENCY_HEADER.lower()
# How servers refuse a version that they do not speak. Each means that nothing ran.
WRONG_VERSION = (MethodNotFoundError, VersionNotSupportedError, InvalidRequestError)


class _NowhereElse(Exception):
    pass


def is_gone(error: A2AError) -> bool:
    """Whether there is no agent at the endpoint, so that nothing ran."""
    if not isinstance(error, TransportError):
        return False
    return error.status in (404, 405, 410) or (error.status is None and error.did_nothing)


def _new_key() -> str:
    """It begins with the time, which keeps a store's index of keys cheap."""
    return f"{time_ns():x}{urandom(10).hex()}"


class AgentConnection:
    """Owns a client's transports. All that the client asks of its agent goes through here."""

    def __init__(
        self,
        http: Http,
        locator: AgentLocator,
        retries: Retries,
        observers: Sequence[Observer],
        clock: Clock,
    ) -> None:
        self.http = http
        self.locator = locator
        self.clock = clock
        self.active_extensions: frozenset[str] = frozenset()
        self._retries = retries
        self._observers = observers
        self._exits = AsyncExitStack()
        self._json_rpc = JsonRpcTransport(http)
        self._transports: dict[str, Transport] = {
            JSONRPC: self._json_rpc,
            REST: RestTransport(http),
        }

    def _new_grpc(self) -> Transport:
        with extra("grpc"):
            from .transports.grpc.transport import GrpcTransport
        self._transports[GRPC] = transport = GrpcTransport(self.http)
        self._exits.push_async_callback(transport.aclose)
        return transport

    async def close(self) -> None:
        self._exits.push_async_callback(self.http.close)
        await self._exits.aclose()

    def new_send(
        self,
        operation: Operation,
        request: SendMessageRequest,
        headers: Headers | None,
        may_cancel: bool = False,
    ) -> Call:
        """In a step, its key is one that a rerun will use too, and so rejoin the same task."""
        key = None
        if step := current_step.get():
            # A message that cannot be written is refused further on.
            with suppress(TypeError, ValueError, RecursionError):
                # By its name if it has one, since another process may reach it at another URL.
                agent = self.locator.found.card.name if self.locator.found else self.http.url
                key = step.stable_id(f"{agent} {fingerprint(request.message)}")
            if key and may_cancel and self.locator.honours_keys:
                step.note_delegation(key)
        return Call(operation, request, headers, {_KEY: key or _new_key()})

    def quick_call(
        self, operation: Operation, params: Any, headers: Headers | None, has_deadline: bool = False
    ) -> Call:
        """A call that an agent answers at once. A caller's own `timeout` replaces the default."""
        seconds = None if has_deadline else self.clock.real(ANSWER_SECONDS)
        return Call(operation, params, headers, silence_seconds=seconds)

    async def find(self, headers: Headers | None) -> None:
        made = 0
        while not self.locator.endpoints:
            try:
                await self.locator.find(headers)
            except TransportError as error:
                await asyncio.sleep(self._pause_to_retry(error, made))
                made += 1

    @property
    def may_stream(self) -> bool:
        """With no card to say, the only way to know is to try."""
        found = self.locator.found
        return found is None or bool(found.card.capabilities.streaming)

    async def send(self, call: Call) -> Any:
        """Makes a call from `new_send`. The agent must have been found.

        A send that may have arrived is repeated only if the agent honours its key. The repeat
        then rejoins the task, so it is worth waiting for an agent that is away, unless a restart
        would make that agent forget the key.
        """
        locator = self.locator
        if locator.honours_keys and locator.our_server:
            call.silence_seconds = silence_allowed(locator.our_server.heartbeat_seconds)
        made, patience = 0, None
        while True:
            try:
                result = await self.call_once(call)
                break
            except TransportError as error:
                if not (error.did_nothing or locator.honours_keys):
                    raise
                # The error that the caller gets speaks for every try.
                call.may_have_run = call.may_have_run or not error.did_nothing
                error.did_nothing = not call.may_have_run
                may_forget = locator.our_server is not None and locator.our_server.is_in_memory
                is_limited = self._retries.is_users_limit or may_forget
                if error.did_nothing or (is_limited and not isinstance(error, SilenceError)):
                    pause, made = self._pause_to_retry(error, made), made + 1
                else:
                    patience = patience or Patience(self.clock)
                    pause = await self._pause_to_rejoin(call, error, patience)
                await asyncio.sleep(pause)
        if call.active_extensions is not None:
            self.active_extensions = call.active_extensions
        if call.operation is STREAM:
            result.is_repeat = call.may_have_run
        return result

    async def _pause_to_rejoin(
        self, call: Call, error: TransportError, patience: Patience
    ) -> float:
        if isinstance(error, SilenceError) and await self._is_alive(call):
            # The agent lives. A proxy may hold its heartbeats back, and only JSON-RPC has
            # them in a send.
            call.silence_seconds = call.silence_seconds and call.silence_seconds * 2
            patience.note_answer()
        if call.has_heard_heartbeat:
            call.has_heard_heartbeat = False
            patience.note_answer()
        if not (self._retries.may_help(error) and patience.outlasts_absence()):
            raise error
        return patience.pause(error)

    async def _is_alive(self, call: Call) -> bool:
        """Asks for a task that does not exist. A card might come from a cache."""
        probe = Call(GET, TaskRequest(new_id()), call.headers, silence_seconds=call.silence_seconds)
        try:
            await self._call_within_silence(probe)
        except A2AError as error:
            return not isinstance(error, TransportError)
        return True

    async def call(self, call: Call) -> Any:
        """Any operation but a send. The silence that it allows is for all its tries together."""
        made, did_nothing, allowed = 0, True, call.silence_seconds
        while True:
            began = monotonic()
            try:
                return await self.call_once(call)
            except TaskNotCancelableError:
                # The try whose answer was lost may be what canceled it.
                get = Call(GET, call.params, call.headers, silence_seconds=allowed)
                task = await self.call(get) if made else None
                if task is None or task.state is not TaskState.CANCELED:
                    raise
                return task
            except SilenceError as error:
                raise SilenceError.after(allowed or 0) from error
            except TransportError as error:
                if call.operation is CREATE_PUSH and not (error.did_nothing or call.params.id):
                    raise
                did_nothing = error.did_nothing = did_nothing and error.did_nothing
                pause = self._pause_to_retry(error, made)
                if call.silence_seconds and error.status is None:
                    call.silence_seconds -= monotonic() - began + pause
                    if call.silence_seconds <= 0:
                        raise
                else:
                    call.silence_seconds = allowed
                await asyncio.sleep(pause)
            made += 1

    def _pause_to_retry(self, error: TransportError, made: int) -> float:
        # A step's failure is for good, and its agent may be in the same deploy as ours.
        in_step = current_step.get() is not None
        pause = self._retries.pause(error, made, is_patient=in_step)
        # Otherwise, an address that has never answered is more likely wrong than restarting.
        if pause is None or not (in_step or self.http.has_answered):
            raise error
        return pause

    def call_once(self, call: Call) -> Awaitable[Any]:
        if observers := self._observers or inherited_observers.get():
            return self._call_observed(observers, call)
        return self._call_within_silence(call)

    async def _call_observed(self, observers: Sequence[Observer], call: Call) -> Any:
        host = self.http.url.host_port_subcomponent or ""
        with observed(observers, Activity("call", host, call.operation.name, headers=call.added)):
            return await self._call_within_silence(call)

    async def _call_within_silence(self, call: Call) -> Any:
        """At the best endpoint or, if that is gone or refuses its version, at another."""
        locator, task, timer = self.locator, asyncio.current_task(), Countdown()
        assert task is not None
        if call.silence_seconds:
            # As `asyncio.timeout` would do it, at a fraction of the cost for each call.
            call.timer, cancels = timer, task.cancelling()
            timer.start(call.silence_seconds, task.cancel)
        try:
            best = (locator.endpoints or await locator.find(call.headers))[0]
            try:
                return await (self._transports.get(best.binding) or self._new_grpc()).call(
                    best, call
                )
            except A2AError as error:
                return await self._call_after_refusal(call, best, error)
        except asyncio.CancelledError as error:
            if timer.has_rung and task.uncancel() <= cancels:
                raise SilenceError.after(call.silence_seconds or 0) from error
            raise
        finally:
            timer.stop()

    async def _call_after_refusal(self, call: Call, best: Endpoint, refusal: A2AError) -> Any:
        locator = self.locator
        if locator.why_guessed and _is_no_agents_answer(refusal):
            raise self._give_up_guess(refusal) from refusal
        if not (is_gone(refusal) or isinstance(refusal, WRONG_VERSION)):
            raise refusal
        refusals = {best: refusal}
        with suppress(_NowhereElse):
            return await self._call_elsewhere(call, refusals, skips_untrusted=True)
        may_have_moved = is_gone(refusal) or isinstance(refusal, VersionNotSupportedError)
        if may_have_moved and await locator.look_again(call.headers):
            with suppress(_NowhereElse):
                return await self._call_elsewhere(call, refusals, skips_untrusted=False)
        raise refusal

    async def _call_elsewhere(
        self, call: Call, refusals: dict[Endpoint, A2AError], skips_untrusted: bool
    ) -> Any:
        """At the card's other interfaces. Credentials may not go to every origin that it lists."""
        locator = self.locator
        for endpoint in locator.endpoints or await locator.find(call.headers):
            if _is_ruled_out(endpoint, refusals) or (
                call.may_have_run and not locator.honours_keys
            ):
                continue
            try:
                result = await (self._transports.get(endpoint.binding) or self._new_grpc()).call(
                    endpoint, call
                )
            except A2AError as error:
                is_skipped = skips_untrusted and isinstance(error, UsageError)
                if not (is_gone(error) or isinstance(error, WRONG_VERSION) or is_skipped):
                    raise
                refusals[endpoint] = error
            else:
                locator.prefer(endpoint)
                return result
        raise _NowhereElse

    def _give_up_guess(self, error: A2AError) -> A2AError:
        problem = f"{error}; {self.locator.why_guessed}"
        self.locator.forget_guess()
        if isinstance(error, TransportError):
            return TransportError(problem, status=error.status)
        return InvalidAgentResponseError(problem)

    async def extended_card(self, headers: Headers | None, has_deadline: bool) -> AgentCard:
        call = self.quick_call(EXTENDED_CARD, ExtendedCardRequest(), headers, has_deadline)
        json = await self.call(call)
        if not isinstance(json, dict):
            raise InvalidAgentResponseError("the agent's extended card is not a JSON object")
        if self.locator.verifier:
            self.locator.verifier.verify(json)
        return convert_card(json)

    async def call_raw(self, method: str, params: Any, headers: Headers | None) -> dict[str, Any]:
        locator = self.locator
        endpoints = await locator.find(headers)
        wire = METHODS[method][1] if method in METHODS else endpoints[0].wire
        if locator.found and endpoints[0].binding != JSONRPC:
            endpoints = endpoints_of(locator.found, self.http, Pins(wire, JSONRPC))
        same = (each for each in endpoints if each.wire is wire and each.binding == JSONRPC)
        endpoint = next(same, Endpoint(endpoints[0].url, wire))
        if locator.pins.tenant:
            if wire is not V1 or not isinstance(params, dict):
                raise UsageError("`tenant` needs a 1.0 method, and its parameters as a dict")
            params = {"tenant": locator.pins.tenant} | params
        return await self._json_rpc.call_raw(endpoint, method, params, headers)


def _is_ruled_out(endpoint: Endpoint, refusals: dict[Endpoint, A2AError]) -> bool:
    """A host that takes no connection, or a URL that is not there, is so in any version."""
    for tried, error in refusals.items():
        if isinstance(error, TransportError):
            if error.status is None and origin(tried.url) == origin(endpoint.url):
                return True
            if (tried.url, tried.binding) == (endpoint.url, endpoint.binding):
                return True
    return endpoint in refusals


def _is_no_agents_answer(error: A2AError) -> bool:
    if isinstance(error, TransportError):
        return error.status in (401, 403, 404, 405, 410, 501)
    return isinstance(error, InvalidAgentResponseError)

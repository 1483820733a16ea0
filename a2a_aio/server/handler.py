"""One agent, as every transport calls it: a typed request in, and a result or a reader out."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from time import monotonic
from typing import Any

from msgspec.structs import replace

from .._util.arguments import listed
from ..admin.bystander import bystander
from ..auth import Public
from ..auth.caller import Caller
from ..engine.broadcast import Reader, Superseded
from ..engine.budget import MemoryBudget
from ..engine.call import Call
from ..engine.context import Handler
from ..engine.durable import is_durable
from ..engine.engine import Engine
from ..engine.execution import Executions
from ..engine.limits import Limits, Overloaded
from ..engine.loaders import with_loaders
from ..engine.namespace import enroll, identity_of
from ..protocol import operations
from ..protocol.card import AgentCard
from ..protocol.errors import InternalError, ProtocolError, StoreError, UsageError
from ..protocol.model import Message, wrap
from ..protocol.operations import Operation, SendMessageRequest, TaskPushNotificationConfig
from ..protocol.stamps import new_id
from ..protocol.wire import encode
from ..push.configs import InlineConfig, PushConfigs
from ..push.posting import Poster
from ..push.sender import Sender
from ..skills import skill_set_of
from ..stores import store_for
from ..stores.memory import MemoryStore
from .capabilities import CapabilityChecks, challenge
from .card import extend
from .options import Options, seconds_of
from .refusals import RefusalLog
from .skill_checks import SkillChecks

logger = logging.getLogger("a2a_aio.server")

_LONGEST_RETRY_AFTER_SECONDS = 20


class RequestHandler:
    """Owns an agent's store, its engine and its webhooks. It knows no transport."""

    def __init__(self, handler: Handler, options: Options, card: AgentCard, is_open: bool) -> None:
        self.card = held_to = card
        self.namespace = options.get("namespace") or card.name
        try:
            encode((card, self.namespace))
        except (TypeError, ValueError) as error:
            raise UsageError(f"the agent's name or card cannot be written: {error}") from error
        self._extended_card = extended = options.get("extended_card")
        if extended and not callable(extended):
            # A mistake in it fails now, and its skills may take modes that the public ones do not.
            held_to = replace(card, skills=[*card.skills, *extend(card, extended).skills])
        auth = None if isinstance(options.get("auth"), Public) else options.get("auth")
        self._skill_checks = SkillChecks(handler, held_to, auth)
        self.checks = CapabilityChecks(
            held_to, listed(options.get("versions")), options.get("tenant")
        )
        self.limits = options.get("limits") or Limits()
        self.memory = MemoryBudget(self.limits.max_bytes_in_flight)
        self.store = store_for(options.get("store"), self.namespace, options.get("clock"))
        self.store.observers = self.observers = listed(options.get("observers"))
        self._store_url = options.get("store")
        self._refusals = RefusalLog(self.namespace)
        self.running_engine: Engine | None = None
        self._handler = handler
        self._is_open = is_open
        self._concurrency = options.get("concurrency")
        self._is_namespace_chosen = bool(options.get("namespace"))
        self._retention = seconds_of("retention", options.get("retention"))
        loaders, push = options.get("context_loaders"), options.get("push")
        self._with_loaders = with_loaders(handler, loaders) if loaders else handler
        self._poster = Poster(push) if push else None

    async def start(self, prefix: str) -> None:
        if self.running_engine:
            raise UsageError(f"the agent {self.card.name!r} is running already")
        store, limits = self.store, self.limits
        async with AsyncExitStack() as stack:
            await store.open()
            stack.push_async_callback(store.close)
            await enroll(store, identity_of(self._handler, prefix), self._is_namespace_chosen)
            executions = Executions(
                store, limits, self._is_open, _durability_of(self._handler), self._concurrency
            )
            executions.has_skills = skill_set_of(self._handler) is not None
            admit = self._skill_checks.admit_to_task if self._skill_checks.has_any else None
            engine = Engine(self._with_loaders, executions, self._retention, admit)
            self._push_configs = PushConfigs(store, engine.finder, limits.max_push_configs)
            if self._poster:
                sender = Sender(store, engine.scheduler, self._poster, limits.max_bytes_in_flight)
                engine.scheduler.kinds.append(sender)
            # Before the engine, which may take up a waiting task at once.
            if start_handler := getattr(self._handler, "astart", None):
                await start_handler()
                if close_handler := getattr(self._handler, "aclose", None):
                    stack.push_async_callback(close_handler)
            await engine.start()
            stack.pop_all()
        self.running_engine = engine

    async def stop(self) -> None:
        engine = self.check_running()
        async with AsyncExitStack() as stack:
            if close_handler := getattr(self._handler, "aclose", None):
                stack.push_async_callback(close_handler)
            if self._poster:
                stack.push_async_callback(self._poster.close)
            stack.callback(setattr, self, "running_engine", None)
            stack.push_async_callback(self.store.close)
            await engine.stop()

    def engine_for_operator(self) -> AbstractAsyncContextManager[Engine]:
        if self.running_engine:
            return nullcontext(self.running_engine)
        if isinstance(self.store, MemoryStore):
            self.check_running()
        return bystander(store_for(self._store_url, self.namespace, self.store.clock), self.limits)

    def note_refusal(
        self,
        error: Exception,
        operation: Operation | None,
        params: Any,
        caller: Caller | None,
        began: float,
    ) -> None:
        """Any other error has a line of its own."""
        if isinstance(error, ProtocolError):
            skill = self._skill_checks.known_skill(params)
            self._refusals.note(error, operation, params, caller, skill, began)

    def check_running(self) -> Engine:
        if self.running_engine is None:
            raise UsageError(
                "the server is not running; call `server.setup(app)` before the app starts, "
                "or use `async with server:`"
            )
        return self.running_engine

    async def answer(self, operation: Operation, params: Any, call: Call) -> Any:
        """An extended card comes without the addresses and signatures that its transport adds."""
        engine = self.running_engine or self.check_running()
        match operation:
            case operations.SEND:
                return wrap(await engine.send(*self._admitted(params, call)))
            case operations.GET:
                return await engine.get(params, call)
            case operations.LIST:
                return await engine.list_tasks(params, call)
            case operations.CANCEL:
                return await engine.cancel(params, call)
            case operations.CREATE_PUSH:
                self._check_config(params)
                return await self._push_configs.create(params, call)
            case operations.GET_PUSH:
                return await self._push_configs.get(params, call)
            case operations.LIST_PUSH:
                return await self._push_configs.list_all(params, call)
            case operations.DELETE_PUSH:
                return await self._push_configs.delete(params, call)
        return await self._extended_card_for(call)

    async def open(self, operation: Operation, params: Any, call: Call) -> Reader:
        engine = self.check_running()
        if operation is operations.SUBSCRIBE:
            return await engine.subscribe(params, call)
        return await engine.stream(*self._admitted(params, call))

    def _admitted(
        self, request: SendMessageRequest, call: Call
    ) -> tuple[SendMessageRequest, Call, InlineConfig | None]:
        """A send as the engine takes it, with any push notification config that came in it."""
        self.checks.check_message(request.message, call)
        if self._skill_checks.has_any:
            request, call = self._skill_checks.admit(request, call)
        if request.configuration and (
            config := request.configuration.task_push_notification_config
        ):
            self._check_config(config)
            return request, call, InlineConfig(self._push_configs, config, call)
        return request, call, None

    def _check_config(self, config: TaskPushNotificationConfig) -> None:
        self.checks.check_offered(operations.CREATE_PUSH)
        assert self._poster is not None
        self._poster.check(config)

    async def _extended_card_for(self, call: Call) -> AgentCard:
        if call.caller.is_anonymous:
            raise challenge(401, "the extended card is only for callers that log in")
        source = self._extended_card
        assert source is not None
        card = extend(self.card, await source(call.caller) if callable(source) else source)
        self._skill_checks.check_card(card)
        return card

    def for_caller(self, error: Exception) -> ProtocolError:
        """The error as a caller may see it. What is not the protocol's own stays in the log."""
        if isinstance(error, ProtocolError):
            return error
        if isinstance(error, Superseded):
            return InternalError("this server no longer follows the task; subscribe again")
        if isinstance(error, StoreError):
            return self._store_is_away(error)
        reference = new_id()[-12:]
        logger.error("A request failed (reference %s)", reference, exc_info=error)
        return InternalError(f"internal error (log reference {reference})")

    def _store_is_away(self, error: StoreError) -> Overloaded:
        """The longer it has been away, the longer callers are asked to wait."""
        seconds = 1
        # If its commits are failing, the store has logged why.
        if since := self.store.failing_since:
            seconds = min(1 + 2 * int(monotonic() - since), _LONGEST_RETRY_AFTER_SECONDS)
        else:
            logger.warning("A request failed: %s", error)
        return Overloaded("the agent cannot reach its task store; try again later", 503, seconds)


def _durability_of(handler: Handler) -> Callable[[Message], bool] | None:
    if not is_durable(handler):
        return None
    skill_set = skill_set_of(handler)
    return skill_set.is_durable_for if skill_set else lambda _: True

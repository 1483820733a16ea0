"""What a handler is given."""

import hashlib
import inspect
import re
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine
from copy import deepcopy
from functools import partial
from math import inf
from typing import Any, NoReturn, overload

from .._util.annotations import signature_of
from .._util.current import current_step
from ..auth.caller import Caller, SignIn, User
from ..protocol.errors import InvalidParamsError, UsageError
from ..protocol.hints import LIGHTWEIGHT
from ..protocol.model import Message, Metadata, Part, Task
from ..protocol.wire import encode
from ..stores.layout import CONTENT, StoredTask, Turns, transcript
from ..stores.records import EVERY_STATE, Query
from .call import Call, StoredCall, is_id
from .endings import InputRequired, SignInAgain, TaskRejected
from .execution import Execution
from .memory import Memory
from .rerun_output import RerunOutput
from .step_results import codec_for, function_behind, streams
from .steps import Steps, refuse_inside_step

# A UUID, since some frameworks take nothing else as a thread's id. Version 8 is for one's own use.
_is_private_id = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{3}-a[0-9a-f-]{16}", re.I).fullmatch


class Context:
    """One call of a handler. That is one turn, unless a durable handler uses `ask`."""

    __slots__ = (
        "_call",
        "_execution",
        "_loaded",
        "_memory",
        "_request_metadata",
        "_rerun",
        "_steps",
        "_turn",
        "message",
    )

    def __init__(
        self,
        execution: Execution,
        call: Call | StoredCall,
        message: Message,
        metadata: Metadata | None,
        turn: int,
        steps: Steps | None = None,
        rerun: RerunOutput | None = None,
    ) -> None:
        self._execution = execution
        self._turn = turn
        self._steps = steps
        self._rerun = rerun
        self._call = call
        self._request_metadata = metadata
        self._loaded: dict[str, Any] | None = None
        self._memory: Memory | None = None
        self.message = message

    @property
    def text(self) -> str:
        """The text of this turn's message."""
        return self.message.text

    @property
    def files(self) -> list[Part]:
        """The message's file parts. A `url` is not fetched for you."""
        return self.message.files

    @overload
    def data(self) -> Any: ...
    @overload
    def data[T](self, kind: type[T]) -> T: ...
    def data(self, kind: Any = Any) -> Any:
        """The first data part that fits `kind`. If none does, the task is rejected, with why."""
        try:
            return self.message.data(kind)
        except InvalidParamsError as error:
            raise TaskRejected(error.message) from error

    @property
    def task_id(self) -> str:
        return self._execution.task.id

    @property
    def context_id(self) -> str:
        """The conversation's id. No other caller who logs in has it, so it is safe as a key.

        For such a caller it differs from the id on the wire, which is `message.context_id`.
        """
        call, chosen = self._call, self._execution.task.context_id or ""
        # Where strangers may call, they must not get at a private id by choosing it.
        if call.caller.is_anonymous and not (
            self._execution.shared.is_open and _is_private_id(chosen)
        ):
            return chosen
        digits = hashlib.sha256(encode((call.owner, chosen))).hexdigest()
        return f"{digits[:8]}-{digits[8:12]}-8{digits[12:15]}-a{digits[15:18]}-{digits[18:30]}"

    @property
    def caller(self) -> Caller:
        return self._call.caller

    @property
    def tenant(self) -> str:
        """The `tenant` that the request named. Unlike `caller.tenant`, no one vouches for it."""
        return self._call.tenant

    @property
    def extensions(self) -> frozenset[str]:
        """The URIs of the declared extensions that this request activated."""
        return self._call.extensions

    @property
    def metadata(self) -> Metadata:
        """The message's metadata, with the request's over it."""
        return deepcopy((self.message.metadata or {}) | (self._request_metadata or {}))

    @property
    def history(self) -> list[Message]:
        """This task's messages and questions so far, this turn's message included."""
        return self._execution.task.history[: self._steps.history_length if self._steps else None]

    @property
    def resumed(self) -> bool:
        """Whether this turn answers a question that an earlier one asked."""
        return bool(self._turn)

    @property
    def state(self) -> dict[str, Any]:
        """Kept as JSON while the task is paused, for its next turn. Callers never see it."""
        return self._execution.state

    @property
    def lightweight_context(self) -> bool:
        """Whether the caller wants a quick answer, with no context loaded for it."""
        said = (self.message.metadata or {}) | (self._request_metadata or {})
        return said.get(LIGHTWEIGHT, said.get("lightweight_context")) is True

    @property
    def loaded(self) -> dict[str, Any]:
        """What each context loader returned, by name. Empty for a lightweight call."""
        if self._loaded is None:
            self._loaded = {}
        return self._loaded

    def degrade(self, reason: str) -> None:
        """Says that this turn's answer is less than it should be, and why: `rate_limited`."""
        if not (isinstance(reason, str) and reason.isprintable() and reason):
            raise UsageError("a reason must be a line of text, such as `rate_limited`")
        self._execution.degrade(reason)
        if self._steps:
            self._steps.degrade(reason)

    def progress(self, text: str | Message) -> None:
        """Tells those who follow the task how it is going. Never waits; any thread may call it."""
        message = text if isinstance(text, Message) else Message.agent(text)
        (self._rerun or self._execution).progress(message)

    async def receive(self) -> Message:
        """The next message that the caller sends while this turn runs."""
        if self._steps:
            refuse_inside_step("receive")
        return await self._execution.receive()

    @property
    def is_cancelled(self) -> bool:
        """Whether the handler is being stopped for good, and not to be called again later."""
        return self._execution.is_closing and not self._execution.will_run_again

    @overload
    def step[T, **P](  # type: ignore[overload-overlap]
        self,
        name: str,
        function: Callable[P, AsyncIterator[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> AsyncIterator[T]: ...
    @overload
    def step[T, **P](
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step[T, **P](
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    def step(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls `function` once, and stores its result for later runs. Raises `StepError`.

        Await it or, if `function` is an async generator, loop over it.
        """
        steps = self._steps or self._refuse("step")
        if not callable(function):
            raise UsageError(
                f"the step {name!r} needs a function and its arguments, not the result of a call"
            )
        source = function_behind(function)
        run = steps.stream if streams(source) else steps.run
        return run(name, partial(function, *args, **kwargs), codec_for(name, source))

    async def ask(self, name: str, question: Any, *, timeout: float | None = None) -> Message:
        """Pauses the task with a question, and gives the caller's answer. Raises `TimeoutError`."""
        steps = self._steps or self._refuse("ask")
        return await steps.ask(name, InputRequired(question).message, timeout)

    async def wait(self, name: str, *, timeout: float | None = None) -> Any:
        """The value that `server.tasks.signal` gives under that name. Raises `TimeoutError`."""
        return await (self._steps or self._refuse("wait")).wait(name, timeout)

    async def sleep(self, name: str, seconds: float) -> None:
        """Goes on that long after it was first called, in whichever process then has room."""
        await (self._steps or self._refuse("sleep")).sleep(name, seconds)

    @staticmethod
    def _refuse(what: str) -> NoReturn:
        raise UsageError(f"ctx.{what} needs a handler that is marked @durable")

    async def referenced_tasks(self) -> list[Task]:
        """The caller's own tasks among the message's `referenceTaskIds`."""
        task_ids = list(dict.fromkeys(filter(is_id, self.message.reference_task_ids)))
        return [task async for task, _ in self._own_tasks(task_ids)]

    async def conversation(self, max_tasks: int | None = None) -> list[Message]:
        """What this caller and the agent said in this context before this turn, oldest first."""
        execution, limit = self._execution, 2**31 if max_tasks is None else max_tasks + 1
        query = Query(execution.owner, limit, execution.task.context_id, EVERY_STATE)
        page = await execution.shared.store.page(query)
        earlier = [task_id for _, task_id in page.positions if task_id != self.task_id][:max_tasks]
        messages = []
        async for task, turns in self._own_tasks(earlier[::-1]):
            messages += transcript(task, turns)
        own = transcript(execution.task.snapshot(), execution.turns)
        return messages + own[: [message is self.message for message in own].index(True)]

    def remember(self, value: Any, kind: Any = Any) -> None:
        """Adds any JSON to this caller's conversation, as the turn ends. No caller sees it.

        `kind` is for a value that only pydantic can write, and only if it is told the type.
        """
        if self._steps:
            refuse_inside_step("remember")
        self._opened_memory().remember(value, kind)

    def _opened_memory(self) -> Memory:
        if self._memory is None:
            stored = self._steps.remembered if self._steps else None
            self._memory = Memory(self._execution, self._turn, stored or Counter())
        return self._memory

    @overload
    async def recall(self, *, last: int | None = None) -> list[Any]: ...
    @overload
    async def recall[T](self, kind: type[T], *, last: int | None = None) -> list[T]: ...
    async def recall(self, kind: Any = Any, *, last: int | None = None) -> list[Any]:
        """Each value that this conversation has remembered, or the `last` ones, oldest first."""
        # Every run of a durable handler must see the same, unless a step records what it saw.
        state = self._execution.call_state if self._steps and not current_step.get() else None
        return await self._opened_memory().recall(kind, last, state.since if state else inf)

    def _user(self) -> User:
        """For a client that calls another agent on this caller's behalf."""
        if self.caller.is_anonymous:
            raise UsageError("`on_behalf_of` needs a caller who has logged in")
        return User(self._latest_sign_in, SignInAgain)

    def _latest_sign_in(self) -> SignIn | None:
        sign_in = self._execution.sign_in
        if sign_in and not sign_in.token:
            raise UsageError("`on_behalf_of` needs a caller who has logged in with a bearer token")
        return sign_in

    async def _own_tasks(self, task_ids: list[str]) -> AsyncIterator[tuple[Task, Turns]]:
        shared = self._execution.shared
        async for record in shared.store.load_each(task_ids, CONTENT):
            if record.head.owner != self._execution.owner:
                continue
            if running := shared.by_id.get(record.head.id):
                yield running.task.snapshot(), running.turns
            else:
                stored = StoredTask.of(record)
                yield stored.task, stored.turns


Handler = Callable[[Context], Awaitable[Any] | AsyncIterable[Any]]


def check_handler(handler: Any, role: str = "handler") -> None:
    """Refuses at start what would otherwise block the loop or fail on the first request."""
    target = handler
    while isinstance(target, partial):
        target = target.func
    name = getattr(target, "__qualname__", repr(target))
    if isinstance(target, type):
        raise UsageError(f"the {role} {name} is a class; give an instance of it")
    candidates = (target, inspect.unwrap(target), type(target).__call__)
    if not any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in candidates):
        raise UsageError(
            f"the {role} {name} must be an `async def` function: a plain `def` would block "
            "every other task. Call blocking code with `await asyncio.to_thread(...)`."
        )
    try:
        signature_of(handler, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise UsageError(f"the {role} {name} must take one argument, its Context") from error

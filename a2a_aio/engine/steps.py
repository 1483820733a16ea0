"""One run of a durable handler: its steps and waits, replayed from checkpoints or done anew."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from inspect import isawaitable
from math import isfinite
from time import monotonic
from types import FunctionType
from typing import Any, NoReturn

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from .._util.current import RunningStep, current_step
from ..protocol.errors import A2AError, UsageError
from ..protocol.lifecycle import TaskState
from ..protocol.model import Message
from ..protocol.reading import read
from ..protocol.wire import encode
from ..stores.checkpoints import (
    ASK,
    DEGRADED,
    SIGNAL,
    SLEEP,
    STEP,
    WAIT,
    WAITS,
    Checkpoint,
    Failure,
)
from .durable import StepError, Suspended
from .endings import ENDINGS, Ending, ending_in
from .execution import Execution, Phase
from .output import agent_message
from .rerun_output import RerunOutput
from .step_results import UNSTORABLE, ResultCodec, codec_for
from .waits import Wait, Waits

_RUNNING = Phase.RUNNING
_TIMED_OUT = Failure("timeout")
_NULL = Raw(b"null")
_LONGEST_REASON = 2000
# Far enough off to mean never, and small enough for every store's integers.
_LONGEST_SECONDS = 100 * 365 * 86_400

_decode_items = msgspec.json.Decoder(list[Raw]).decode


class Steps:
    """Owns what a run has yet to replay, and the names that it has used. `Context` calls it.

    Its execution may be closed already: a task that was cancelled while it waited is replayed up
    to that wait, and is told of the cancel there.
    """

    __slots__ = (
        "_execution",
        "_is_told",
        "_last_answer",
        "_recorded",
        "_rerun",
        "_signals",
        "_used",
        "_waits",
        "call_id",
        "cancel_replay",
    )

    def __init__(
        self,
        execution: Execution,
        call_id: str,
        checkpoints: Sequence[Checkpoint],
        rerun: RerunOutput | None,
    ) -> None:
        self.call_id = call_id
        # Set for the replay of a cancelled task, to cancel that replay in turn.
        self.cancel_replay: Callable[[], object] | None = None
        self._execution = execution
        self._rerun = rerun
        self._used: set[str] = set()
        self._is_told = False
        self._waits = Waits(execution.shared.store.clock, self._when_idle)
        self._recorded: dict[tuple[str, str], Checkpoint] = {}
        self._signals: dict[str, Checkpoint] = {}
        self._last_answer = ""
        for each in checkpoints:
            if each.kind == STEP or each.kind in WAITS:
                self._recorded[each.kind, each.name] = each
                self._last_answer = each.name if each.kind == ASK else self._last_answer
            elif each.kind == SIGNAL:
                self._signals.setdefault(each.name, each)
            elif each.kind == DEGRADED:
                execution.degrade(each.name)
        if rerun and not self._recorded:
            rerun.end_replay()

    @property
    def will_run_again(self) -> bool:
        return self._execution.will_run_again

    @property
    def history_length(self) -> int | None:
        """How much of the history the handler had seen by this point in its first run."""
        asks = (each for each in self._recorded.values() if each.kind == ASK and each.ended)
        return next((msgspec.json.decode(each.value)[0] for each in asks), None)

    def recorded_results(self) -> list[tuple[str, Raw]]:
        """For a flow, which takes them all at once and in their order, rather than by name."""
        done = [it for it in self._recorded.values() if it.kind == STEP and not it.failure]
        for each in done:
            self._begin(STEP, each.name)
            self._note_replayed()
        return [(each.name, each.value) for each in done]

    def _begin(self, kind: str, name: str) -> Checkpoint | None:
        """Claims the name, and gives what earlier runs have recorded under it."""
        if not (type(name) is str and name):
            raise UsageError(f"the name of a {kind} must be a string that is not empty")
        if name in self._used:
            raise UsageError(
                f"the name {name!r} is used twice; each step and wait of a task needs its own"
            )
        if kind != STEP:
            refuse_inside_step(kind)
        self._used.add(name)
        recorded = self._recorded.pop((kind, name), None) if self._recorded else None
        if self._rerun and recorded is None:
            self._rerun.end_replay()
        return recorded

    def _note_replayed(self) -> None:
        if self._rerun and not self._recorded:
            self._rerun.end_replay()

    async def run(
        self,
        name: str,
        step: Callable[..., Any],
        function: FunctionType | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        codec = codec_for(name, function)
        if recorded := self._begin(STEP, name):
            self._note_replayed()
            _raise_failure_of(recorded)
            return _read_back(name, codec, recorded.value)
        if not self._is_free_to_work():
            await self._wait_until_free(name)
        checkpoint = Checkpoint(STEP, name, self._now())
        self._waits.in_flight += 1
        try:
            token = current_step.set(RunningStep(self, name))
            try:
                result = step(*args, **kwargs)
                result = await result if isawaitable(result) else result
                json, result = _stored_form(codec, result)
            except Exception as error:
                await self._record_failure(checkpoint, error)
            finally:
                current_step.reset(token)
            checkpoint.value = Raw(json)
            await self._record(checkpoint)
            return result
        except asyncio.CancelledError as error:
            self._stop(error)
        finally:
            self._waits.end_step()

    async def stream(
        self,
        name: str,
        step: Callable[..., Any],
        function: FunctionType | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> AsyncGenerator[Any, None]:
        codec = codec_for(name, function)
        if recorded := self._begin(STEP, name):
            is_ending = recorded.failure is not None and bool(recorded.failure.state)
            stored = _decode_items(recorded.value)
            for each in stored[:-1] if is_ending else stored:
                yield _read_back(name, codec, each)
            self._note_replayed()
            _raise_failure_of(replace(recorded, value=stored[-1]) if is_ending else recorded)
            return
        if not self._is_free_to_work():
            await self._wait_until_free(name)
        checkpoint, running = Checkpoint(STEP, name, self._now()), RunningStep(self, name)
        items: list[str | Raw] = []
        reader, source, room = self._waits.begin_stream(), None, self._execution.step_bytes_left
        try:
            while True:
                token = current_step.set(running)
                try:
                    source = source or step(*args, **kwargs)
                    item = await anext(source)
                    if type(item) is str and codec.keeps_text and item.isascii():
                        items.append(item)
                        room -= len(item)
                    else:
                        json, item = _stored_form(codec, item)
                        items.append(Raw(json))
                        room -= len(json)
                except StopAsyncIteration:
                    break
                except Exception as error:
                    await self._record_failure(checkpoint, error, items)
                finally:
                    current_step.reset(token)
                if room < 0:
                    raise self._execution.too_many_step_bytes()
                try:
                    yield item
                except GeneratorExit:
                    # The handler has left its loop, and a later run needs only as much as it took.
                    self._add(replace(checkpoint, value=Raw(encode(items))))
                    raise
            checkpoint.value = Raw(encode(items))
            await self._record(checkpoint)
        except asyncio.CancelledError as error:
            self._stop(error)
        finally:
            self._waits.end_stream(reader)
            if source:
                await source.aclose()

    async def _record_failure(
        self, checkpoint: Checkpoint, error: Exception, items: list[str | Raw] | None = None
    ) -> NoReturn:
        """A stream's checkpoint keeps the items that came first, and then any ending's message."""
        said = []
        if ending := ending_in(error):
            checkpoint.failure = Failure("", ending.state.value)
            said = [Raw(encode(self._checked(ending.message)))]
        else:
            checkpoint.failure = Failure(_reason(error))
        if items is not None:
            checkpoint.value = Raw(encode([*items, *said]))
        elif said:
            checkpoint.value = said[0]
        await self._record(checkpoint)
        if ending:
            raise ending
        cause = error.__cause__ if isinstance(error, _Unstorable) else error
        raise StepError(checkpoint.name, checkpoint.failure.text) from cause

    def _checked(self, message: Message | None) -> Message | None:
        task, limits = self._execution.task, self._execution.shared.limits
        return message and agent_message(message, task.id, task.context_id, limits.max_nesting)

    def _add(self, checkpoint: Checkpoint) -> None:
        if self._execution.phase is _RUNNING:
            checkpoint.ended = self._now()
            self._execution.add_checkpoint(checkpoint)

    async def _record(self, checkpoint: Checkpoint) -> None:
        """Returns once it is stored. What a cancelled task does to clean up is not recorded."""
        execution = self._execution
        self._add(checkpoint)
        if execution.phase is _RUNNING:
            try:
                await execution.commit()
            except A2AError:
                raise Suspended from None
            rehearsal = execution.shared.rehearsal
            if rehearsal and checkpoint.kind == STEP and rehearsal.crashes_after(checkpoint.name):
                execution.hand_over()
        if execution.will_run_again:
            raise Suspended

    def _is_free_to_work(self) -> bool:
        execution = self._execution
        is_running = execution.phase is _RUNNING and not execution.shared.is_draining
        return is_running and monotonic() < execution.sure_until

    async def _wait_until_free(self, name: str) -> None:
        """A shutdown starts no new step, and nor does a process that may have lost the task."""
        execution = self._execution
        is_held_back = execution.shared.is_draining and current_step.get() is None
        if self._awaits_cancel or (execution.phase is _RUNNING and is_held_back):
            await self._wait(Wait(Checkpoint(STEP, name, 0), may_end=False))
        try:
            await execution.confirm_ownership()
        except asyncio.CancelledError as error:
            self._stop(error)
        if execution.will_run_again:
            raise Suspended

    @property
    def _awaits_cancel(self) -> bool:
        return self.cancel_replay is not None and not self._is_told

    async def sleep(self, name: str, seconds: float) -> None:
        rehearsal = self._execution.shared.rehearsal
        _check_seconds("seconds", seconds)
        opening = self._open(SLEEP, name, 0 if rehearsal and rehearsal.skips_sleeps else seconds)
        if not opening.ended:
            if opening.due > self._now() or self._awaits_cancel:
                await self._wait(Wait(opening))
            self._add(replace(opening))

    async def wait(self, name: str, timeout: float | None) -> Any:
        opening = self._open(WAIT, name, timeout)
        rehearsal = self._execution.shared.rehearsal
        if rehearsal and name in rehearsal.signals:
            self.signal(Checkpoint(SIGNAL, name, 0, value=Raw(encode(rehearsal.signals[name]))))
        if not opening.ended:
            is_over = name in self._signals or 0 < opening.due <= self._now()
            if not is_over or self._awaits_cancel:
                await self._wait(Wait(opening))
            signal = self._signals.get(name)
            is_in_time = signal is not None and not 0 < opening.due < signal.began
            opening = replace(opening, failure=None if is_in_time else _TIMED_OUT)
            try:
                await self._record(opening)
            except asyncio.CancelledError as error:
                self._stop(error)
        if opening.failure:
            raise TimeoutError(f"no signal {name!r} came in time")
        return msgspec.json.decode(self._signals[name].value)

    async def ask(self, name: str, question: Message | None, timeout: float | None) -> Message:
        question = self._checked(question)
        opening = self._open(ASK, name, timeout)
        if not opening.ended:
            await self._wait(Wait(opening, question, may_end=False))
        if opening.failure:
            raise TimeoutError(f"the question {name!r} got no answer in time")
        _, position = msgspec.json.decode(opening.value)
        answer: Message = self._execution.task.history[position]
        return answer

    def _open(self, kind: str, name: str, seconds: float | None) -> Checkpoint:
        """A wait's time runs from when it first began, however many runs it spans."""
        if seconds is not None:
            _check_seconds("timeout", seconds)
        if recorded := self._begin(kind, name):
            if self._rerun and kind == ASK and name == self._last_answer:
                self._rerun.pass_last_answer()
            self._note_replayed()
            return recorded
        now = self._now()
        due = 0 if seconds is None else now + round(min(max(seconds, 0), _LONGEST_SECONDS) * 1e6)
        opening = Checkpoint(kind, name, now, due=due)
        # A question is recorded only as it is put.
        if kind != ASK and self._execution.phase is _RUNNING:
            self._execution.add_checkpoint(opening)
        return opening

    async def _wait(self, wait: Wait) -> None:
        execution = self._execution
        if execution.will_run_again:
            raise Suspended
        if self._awaits_cancel:
            wait.may_end = False
        elif execution.phase is not _RUNNING and wait.opening.kind != SLEEP:
            # The task has ended, so no answer or signal can come.
            raise asyncio.CancelledError
        try:
            await self._waits.until_over(wait)
        except asyncio.CancelledError as error:
            self._stop(error)

    def _stop(self, error: asyncio.CancelledError) -> NoReturn:
        task = asyncio.current_task()
        if self._execution.will_run_again and task and task.cancelling():
            raise Suspended from None
        raise error

    def _when_idle(self, waits: list[Wait]) -> None:
        execution = self._execution
        if self.cancel_replay and not self._is_told:
            self._is_told = True
            self.cancel_replay()
        if execution.phase is not _RUNNING:
            return
        due = min((wait.opening.due for wait in waits if wait.opening.due), default=0)
        if asking := next((wait for wait in waits if wait.opening.kind == ASK), None):
            self._put_question(asking)
        elif any(wait.opening.kind == STEP for wait in waits):
            execution.hand_over()
        elif execution.shared.is_draining or not self._waits.is_short(due):
            execution.put_aside(due)

    def _put_question(self, wait: Wait) -> None:
        execution, opening = self._execution, wait.opening
        try:
            execution.add_checkpoint(
                replace(opening, value=Raw(encode([len(execution.task.history)])))
            )
            (self._rerun or execution).close(
                TaskState.INPUT_REQUIRED, wait.question, ask_until=opening.due
            )
        except Ending as ending:
            execution.close(ending.state, ending.message)

    def signal(self, checkpoint: Checkpoint) -> None:
        """The first signal of a name stands."""
        if checkpoint.name not in self._signals:
            self._execution.add_checkpoint(checkpoint)
            self._signals[checkpoint.name] = checkpoint
            self._waits.wake(WAIT, checkpoint.name)

    def degrade(self, reason: str) -> None:
        """Within a step it is recorded, since a later run will not come this way."""
        if current_step.get():
            self._add(Checkpoint(DEGRADED, reason, self._now()))

    def reconsider(self) -> None:
        self._waits.reconsider()

    def close(self) -> None:
        self._waits.close()

    def _now(self) -> int:
        return self._execution.shared.store.clock.now()


def answered(question: Checkpoint, position: int | None, now: int) -> Checkpoint:
    """The end of an `ask`, with its answer's position in the history, or None after a timeout."""
    [history_length] = msgspec.json.decode(question.value)
    value, failure = Raw(encode([history_length, position])), None if position else _TIMED_OUT
    return replace(question, ended=now, value=value, failure=failure)


def answer_position(checkpoint: Checkpoint) -> int | None:
    is_answer = checkpoint.kind == ASK and checkpoint.ended
    return msgspec.json.decode(checkpoint.value)[1] if is_answer else None


def refuse_inside_step(what: str) -> None:
    if step := current_step.get():
        raise UsageError(
            f"ctx.{what} is called inside the step {step.name!r}, which a later run would pass "
            "over; call it from the handler itself"
        )


def _check_seconds(name: str, seconds: Any) -> None:
    if not (isinstance(seconds, int | float) and isfinite(seconds)):
        raise UsageError(f"`{name}` must be a number of seconds, not {seconds!r}")


class _Unstorable(Exception):
    pass


def _stored_form(codec: ResultCodec, result: Any) -> tuple[bytes, Any]:
    """The JSON, and what it reads back as. The first run gets that too, so no run can differ."""
    try:
        if hasattr(result, "__aiter__"):
            raise TypeError("to stream, give ctx.step an async generator function itself")
        json = codec.write(result)
        return json, codec.read(json)
    except UNSTORABLE as error:
        raise _Unstorable(f"its result cannot be stored: {error}") from error


def _read_back(name: str, codec: ResultCodec, json: Raw) -> Any:
    try:
        return codec.read(json)
    except UNSTORABLE as error:
        raise StepError(name, f"its stored result is not what it now returns: {error}") from error


def _reason(error: Exception) -> str:
    text = str(error) if isinstance(error, _Unstorable) else f"{type(error).__name__}: {error}"
    return text.removesuffix(": ")[:_LONGEST_REASON].encode(errors="replace").decode()


def _raise_failure_of(checkpoint: Checkpoint) -> None:
    if (failure := checkpoint.failure) and failure.state:
        said = [] if checkpoint.value == _NULL else [read(checkpoint.value, Message)]
        raise ENDINGS[TaskState(failure.state)](*said)
    if failure:
        raise StepError(checkpoint.name, failure.text)

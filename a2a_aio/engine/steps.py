"""One run of a durable handler: its steps and waits, replayed from checkpoints or done anew."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from inspect import isawaitable
from math import isfinite
from time import monotonic
from typing import Any, NoReturn

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from .._util.current import RunningStep, current_step
from ..protocol.errors import A2AError, UsageError
from ..protocol.lifecycle import TaskState
from ..protocol.model import Message
from ..protocol.wire import encode
from ..stores.checkpoints import (
    ASK,
    DEGRADED,
    DELEGATION,
    REMEMBERED,
    SIGNAL,
    SLEEP,
    STEP,
    TIMED_OUT,
    WAIT,
    WITHIN,
    Asked,
    Checkpoint,
    Failure,
    asked,
    digest_of,
    has_begun,
)
from .cancel_replay import CancelReplay
from .durable import StepError, Suspended
from .endings import Ending, SignInAgain, ending_in, sign_in_question
from .execution import Execution, Phase
from .output import agent_message
from .replay import Replay
from .rerun_output import RerunOutput
from .step_results import ResultCodec, Unstorable, raise_failure_of, reason_for
from .step_stream import StepStream
from .waits import SETTLE_SECONDS, Wait, Waits

logger = logging.getLogger("a2a_aio.engine")

_RUNNING = Phase.RUNNING
# Far enough off to mean never, and small enough for every store's integers.
_LONGEST_SECONDS = 100 * 365 * 86_400
# A wait that ends sooner than this is not worth a rerun.
_SHORT_SECONDS = 1.0
# How much later than before a handler may cancel a step that it has cancelled in an earlier run.
_LATE_CANCEL_SECONDS = 1.0

# In the name of the question by which a step asks for a new token.
_SIGN_IN = f"{WITHIN}sign-in "

_NO_REPLAY = Replay(())
_decode_items = msgspec.json.Decoder(list[Raw]).decode


class Steps:
    """Owns the names that a run has used, and decides when its task is let go. `Context` calls it.

    With a `cancel`, its execution is closed already, and nothing is recorded.
    """

    __slots__ = (
        "_cancel",
        "_execution",
        "_other_tasks",
        "_replay",
        "_rerun",
        "_signals",
        "_streams",
        "_used",
        "_waits",
        "call_id",
        "remembered",
        "to_replay",
    )

    def __init__(
        self,
        execution: Execution,
        call_id: str,
        checkpoints: Sequence[Checkpoint],
        rerun: RerunOutput | None,
        cancel: CancelReplay | None,
    ) -> None:
        self.call_id = call_id
        self._execution = execution
        self._rerun = rerun
        self._cancel = cancel
        self._used: set[str] = set()
        self._waits = Waits(execution, self._when_idle)
        self._replay = Replay(checkpoints) if checkpoints else _NO_REPLAY
        self.to_replay = checkpoints if has_begun(checkpoints) else ()
        # The streams that have begun and not ended, and the asyncio tasks that use steps or waits.
        self._streams: set[StepStream] = set()
        self._other_tasks: set[asyncio.Task[Any]] = set()
        self._signals: dict[str, Checkpoint] = {}
        # The digests of what earlier runs have added to the conversation's memory.
        self.remembered: Counter[str] | None = None
        for each in checkpoints:
            if each.kind == REMEMBERED:
                self.remembered = self.remembered or Counter()
                self.remembered.update(msgspec.json.decode(each.value))
            elif each.kind == SIGNAL:
                self._signals.setdefault(each.name, each)
            elif each.kind == DEGRADED:
                execution.degrade(each.name)
        self._note_replayed()

    def begin(self) -> None:
        """Called in the asyncio task that is about to run the handler."""
        self._waits.handler_task = asyncio.current_task()

    @property
    def will_run_again(self) -> bool:
        return self._execution.will_run_again

    @property
    def history_length(self) -> int | None:
        return self._replay.history_length

    def recorded_results(self) -> list[Checkpoint]:
        """For a flow, which takes them all at once and in their order, rather than by name."""
        done = self._replay.claim_results()
        self._used.update(each.name for each in done)
        self._note_replayed()
        return done

    def _claim(self, kind: str, name: str) -> Checkpoint:
        """What earlier runs have recorded under that name, or else a checkpoint that begins now."""
        if not (type(name) is str and name):
            raise UsageError(f"the name of a {kind} must be a string that is not empty")
        if outer := current_step.get():
            if kind != STEP:
                refuse_inside_step(kind)
            name = outer.name + WITHIN + name
        if name in self._used:
            raise UsageError(
                f"the name {name!r} is used twice; each step and wait of a task needs its own"
            )
        self._used.add(name)
        if (task := asyncio.current_task()) and task is not self._waits.handler_task:
            self._adopt(task)
        recorded = self._replay.claim(kind, name)
        if self.to_replay and (recorded is None or self._replay.is_over):
            self.to_replay = ()
        if recorded:
            return recorded
        if self._rerun:
            self._rerun.end_replay()
        return Checkpoint(kind, name, 0, within=outer.name if outer else "")

    def _adopt(self, task: asyncio.Task[Any]) -> None:
        if task not in self._other_tasks:
            self._other_tasks.add(task)
            task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._other_tasks.discard(task)
        if self.will_run_again and not task.cancelled():
            # No one is left to await it, and asyncio would log its `Suspended` as an error.
            task.exception()

    def _note_replayed(self) -> None:
        if self._rerun and self._replay.is_over:
            self._rerun.end_replay()

    async def _replay_end_of(self, recorded: Checkpoint) -> None:
        """Lets a recorded step or wait end as it did before: in its turn, or by being cancelled."""
        self._waits.in_flight += 1
        try:
            if recorded.kind == ASK and asyncio.current_task() is not self._waits.handler_task:
                # The question was put only when the rest of the handler had come to a stop.
                await asyncio.sleep(SETTLE_SECONDS)
            if recorded.left_after:
                clock = self._execution.shared.store.clock
                await asyncio.sleep(recorded.left_after + clock.real(_LATE_CANCEL_SECONDS))
            else:
                await self._replay.in_turn(recorded)
        except asyncio.CancelledError as error:
            self._stop(error)
        finally:
            self._waits.end_step()
            self._note_replayed()

    async def run(self, name: str, call: Callable[[], Any], codec: ResultCodec) -> Any:
        checkpoint = self._claim(STEP, name)
        if self._replay.answers:
            await self._pass_sign_ins(checkpoint.name)
        if checkpoint.ended:
            await self._replay_end_of(checkpoint)
            if not checkpoint.left_after:
                raise_failure_of(checkpoint)
                return codec.read_back(checkpoint.name, checkpoint.value)
            checkpoint = replace(checkpoint, ended=0, left_after=0)
        if not self._is_free_to_work():
            await self._wait_until_free(checkpoint)
        checkpoint.began = self._now()
        self._waits.in_flight += 1
        try:
            token = current_step.set(RunningStep(self, checkpoint.name))
            try:
                result = call()
                json, result = codec.stored_form(await result if isawaitable(result) else result)
            except Exception as error:
                await self._record_failure(checkpoint, error)
            finally:
                current_step.reset(token)
            checkpoint.value = Raw(json)
            await self._record(checkpoint)
            return result
        except asyncio.CancelledError as error:
            if _is_being_cancelled():
                self._add_as_left(checkpoint)
            self._stop(error)
        except SignInAgain:
            if checkpoint.within:
                raise
        finally:
            self._waits.end_step()
        # It has stopped for want of a token, and must no longer count as in flight when it asks.
        return await self.ask_to_sign_in(checkpoint.name)

    async def stream(
        self, name: str, call: Callable[[], AsyncGenerator[Any]], codec: ResultCodec
    ) -> AsyncGenerator[Any]:
        checkpoint, given = self._claim(STEP, name), 0
        await self._pass_sign_ins(checkpoint.name)
        if not checkpoint.ended:
            if not self._is_free_to_work():
                await self._wait_until_free(checkpoint)
            checkpoint.began = self._now()
            step, room = RunningStep(self, checkpoint.name), self._execution.step_bytes_left
            self._streams.add(stream := StepStream(checkpoint, step, call, codec, room))
            try:
                while stream.finishing is None:
                    yield await self._pull(stream)
                    given += 1
                await asyncio.shield(stream.finishing)
            except StopAsyncIteration:
                return
            except SignInAgain:
                if checkpoint.within:
                    raise
                await self.ask_to_sign_in(checkpoint.name)
            except asyncio.CancelledError as error:
                self._stop(error)
            finally:
                if stream.finishing is None:
                    await self._leave(stream)
            if not checkpoint.ended:
                raise Suspended if self.will_run_again else self._execution.too_many_step_bytes()
        try:
            for each in _decode_items(checkpoint.value)[given:]:
                yield codec.read_back(checkpoint.name, each)
            await self._replay_end_of(checkpoint)
        finally:
            self._note_replayed()
        raise_failure_of(checkpoint)

    async def _pull(self, stream: StepStream) -> Any:
        """The stream's next item. Its end is recorded before it is raised."""
        self._waits.in_flight += 1
        try:
            item = await stream.next_item()
        except Exception as error:
            self._streams.discard(stream)
            stream.checkpoint.value = stream.items_as_json()
            if not isinstance(error, StopAsyncIteration):
                await self._record_failure(stream.checkpoint, error)
            await self._record(stream.checkpoint)
            raise
        finally:
            self._waits.end_step()
        if stream.room < 0:
            self._streams.discard(stream)
            raise self._execution.too_many_step_bytes()
        return item

    async def _finish(self, stream: StepStream) -> None:
        """Runs a stream to its end while its reader waits, so that no later run begins it again."""
        try:
            # The reader finds out from the checkpoint how it ended.
            with suppress(StopAsyncIteration, StepError, Ending, Suspended):
                while True:
                    await self._pull(stream)
                    await asyncio.sleep(0)
        finally:
            self._waits.end_step()
            await stream.close()

    async def _leave(self, stream: StepStream) -> None:
        """A later run needs only as many items as the handler has taken."""
        try:
            if stream in self._streams:
                self._streams.remove(stream)
                stream.checkpoint.value = stream.items_as_json()
                self._add_as_left(stream.checkpoint)
        finally:
            await stream.close()

    async def _record_failure(self, checkpoint: Checkpoint, error: Exception) -> NoReturn:
        if isinstance(ending := ending_in(error), SignInAgain):
            # The step has not failed. It runs again with the caller's next token.
            raise ending
        if ending:
            message = Raw(encode(self._checked(ending.message)))
            checkpoint.failure = Failure("", ending.state.value, message)
        else:
            checkpoint.failure = Failure(reason_for(error))
        await self._record(checkpoint)
        if ending:
            raise ending
        cause = error.__cause__ if isinstance(error, Unstorable) else error
        raise StepError(checkpoint.name, checkpoint.failure.text) from cause

    def _checked(self, message: Message | None) -> Message | None:
        task, limits = self._execution.task, self._execution.shared.limits
        return message and agent_message(message, task.id, task.context_id, limits.max_nesting)

    def _add_as_left(self, checkpoint: Checkpoint) -> None:
        """For a step that the handler itself has given up, as a timeout does."""
        if not checkpoint.ended:
            checkpoint.left_after = monotonic() - self._execution.began
            # A limit that this passes is reported by the next step.
            with suppress(Ending):
                self._add(checkpoint)

    def _add(self, checkpoint: Checkpoint) -> None:
        checkpoint.ended = self._now()
        if self._execution.phase is _RUNNING:
            self._execution.add_checkpoint(checkpoint)

    async def _record(self, checkpoint: Checkpoint) -> None:
        """Returns once it is stored. What a cancelled task does to clean up is not recorded."""
        execution = self._execution
        try:
            self._add(checkpoint)
        except Ending:
            checkpoint.ended = 0
            raise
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

    async def _wait_until_free(self, step: Checkpoint) -> None:
        """A shutdown starts no new step, and nor does a process that may have lost the task."""
        execution = self._execution
        if self._cancel:
            is_held_back = not self._cancel.lets_run(step.name)
        else:
            is_draining = execution.shared.is_draining and execution.phase is _RUNNING
            is_held_back = is_draining and not step.within
        if is_held_back:
            await self._wait(Wait(step, may_end=False))
        try:
            await execution.confirm_ownership()
        except asyncio.CancelledError as error:
            self._stop(error)
        if execution.will_run_again:
            if execution.phase is Phase.ASIDE and not execution.shared.is_draining:
                logger.warning(
                    "The step %r began in an asyncio task that the handler of task %s does not "
                    "await, after the task was put aside. It will run when the task next does.",
                    step.name,
                    execution.task.id,
                )
            raise Suspended

    @property
    def _awaits_cancel(self) -> bool:
        return self._cancel is not None and not self._cancel.is_told

    async def sleep(self, name: str, seconds: float) -> None:
        rehearsal = self._execution.shared.rehearsal
        _check_seconds("seconds", seconds)
        opening = self._open(SLEEP, name, 0 if rehearsal and rehearsal.skips_sleeps else seconds)
        if opening.ended:
            await self._replay_end_of(opening)
        else:
            await self._wait_unless_over(opening, opening.due <= self._now())
            self._add(replace(opening))

    async def wait(self, name: str, timeout: float | None) -> Any:
        opening = self._open(WAIT, name, timeout)
        rehearsal = self._execution.shared.rehearsal
        if rehearsal and name in rehearsal.signals:
            self.signal(Checkpoint(SIGNAL, name, 0, value=Raw(encode(rehearsal.signals[name]))))
        if opening.ended:
            await self._replay_end_of(opening)
        else:
            is_over = name in self._signals or 0 < opening.due <= self._now()
            await self._wait_unless_over(opening, is_over)
            signal = self._signals.get(name)
            is_in_time = signal is not None and not 0 < opening.due < signal.began
            opening = replace(opening, failure=None if is_in_time else TIMED_OUT)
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
            self._note_replayed()
            await self._wait(Wait(opening, question, may_end=False))
        await self._pass_answer(opening)
        if (position := asked(opening).answer_position) is None:
            raise TimeoutError(f"the question {name!r} got no answer in time")
        return self._execution.task.history[position]

    async def _pass_answer(self, question: Checkpoint) -> None:
        await self._replay_end_of(question)
        del self._replay.answers[question.name]
        if self._rerun and self._replay.is_past_newest_answer:
            self._rerun.pass_answer(is_last=not self._replay.answers)

    async def ask_to_sign_in(self, step: str = "") -> NoReturn:
        """Pauses the task as a question does, so that its call goes on with the next message.

        With no `step`, it was the handler's own code that made the call.
        """
        if self._execution.phase is not _RUNNING and not self.will_run_again:
            raise SignInAgain
        name = f"{step}{_SIGN_IN}{len(self._execution.turns)}"
        question = self._checked(sign_in_question(goes_on=True))
        opening = Checkpoint(ASK, name, self._now())
        await self._wait(Wait(opening, question, may_end=False, state=TaskState.AUTH_REQUIRED))
        raise Suspended

    async def _pass_sign_ins(self, step: str) -> None:
        """What the handler gave before this step then belongs to the turns that they ended."""
        for name in [name for name in self._replay.answers if name.startswith(step + _SIGN_IN)]:
            if question := self._replay.claim(ASK, name):
                await self._pass_answer(question)

    def _open(self, kind: str, name: str, seconds: float | None) -> Checkpoint:
        """A wait's time runs from when it first began, however many runs it spans."""
        if seconds is not None:
            _check_seconds("timeout", seconds)
        opening = self._claim(kind, name)
        if not opening.began:
            opening.began = self._now()
            if seconds is not None:
                opening.due = opening.began + round(min(max(seconds, 0), _LONGEST_SECONDS) * 1e6)
            # A question is recorded only as it is put.
            if kind != ASK and self._execution.phase is _RUNNING:
                self._execution.add_checkpoint(opening)
        return opening

    async def _wait_unless_over(self, opening: Checkpoint, is_over: bool) -> None:
        if is_over and not self._awaits_cancel:
            await self._replay_end_of(opening)
        else:
            self._note_replayed()
            await self._wait(Wait(opening))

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
        if self._execution.will_run_again and _is_being_cancelled():
            raise Suspended from None
        raise error

    def _when_idle(self, waits: list[Wait], has_nothing_else: bool) -> None:
        execution = self._execution
        if self._cancel:
            self._cancel.tell()
        if execution.phase is not _RUNNING:
            return
        asking = next((wait for wait in waits if wait.opening.kind == ASK), None)
        due = min((wait.opening.due for wait in waits if wait.opening.due), default=0)
        is_long = not due or due - self._now() >= _SHORT_SECONDS * 1e6
        if not (asking or execution.shared.is_draining or (is_long and has_nothing_else)):
            return
        if self._streams:
            for stream in self._streams:
                self._waits.in_flight += 1
                stream.finishing = asyncio.create_task(self._finish(stream))
                self._adopt(stream.finishing)
        elif not asking and any(wait.opening.kind == STEP for wait in waits):
            execution.hand_over()
        else:
            try:
                self._let_go(asking, due)
            except Ending as ending:
                execution.close(ending.state, ending.message)

    def _let_go(self, asking: Wait | None, due: int) -> None:
        """Puts the question, or else puts the task aside. Either stores what it has remembered."""
        execution = self._execution
        if execution.remembered:
            digests = Raw(encode(list(map(digest_of, execution.remembered))))
            execution.add_checkpoint(Checkpoint(REMEMBERED, "", self._now(), value=digests))
        if asking is None:
            execution.put_aside(due)
            return
        value = Raw(encode(Asked(len(execution.task.history))))
        execution.add_checkpoint(replace(asking.opening, value=value))
        out = self._rerun or execution
        out.close(asking.state, asking.question, ask_until=asking.opening.due)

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

    def note_delegation(self, step: str, key: str) -> None:
        if self._cancel:
            self._cancel.note_rejoining(key)
        elif self._execution.phase is _RUNNING:
            self._execution.add_checkpoint(Checkpoint(DELEGATION, key, self._now(), within=step))

    def reconsider(self) -> None:
        self._waits.reconsider()

    def close(self) -> None:
        """The handler has ended. If it was stopped, so are the steps that it did not await."""
        self._waits.close()
        if self._other_tasks and (self.will_run_again or _is_being_cancelled()):
            for task in self._other_tasks:
                if not task.cancelling():
                    task.cancel()

    def _now(self) -> int:
        return self._execution.shared.store.clock.now()


def refuse_inside_step(what: str) -> None:
    if step := current_step.get():
        raise UsageError(
            f"ctx.{what} is called inside the step {step.name!r}, which a later run would pass "
            "over; call it from the handler itself"
        )


def _is_being_cancelled() -> bool:
    """False where a `CancelledError` comes only from something that the code has awaited."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _check_seconds(name: str, seconds: Any) -> None:
    if not (isinstance(seconds, int | float) and isfinite(seconds)):
        raise UsageError(f"`{name}` must be a number of seconds, not {seconds!r}")

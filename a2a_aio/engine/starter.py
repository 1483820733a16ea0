"""Starts a handler on its execution: for a message that has just come, or from a stored call."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from .._util.current import current_owner, current_step
from ..protocol.hints import DEPTH, TIMEOUT, positive_number
from ..protocol.lifecycle import TaskState
from ..protocol.model import Message, Metadata, Role
from ..protocol.wire import encode
from ..stores.checkpoints import (
    ASK,
    CALL,
    CallState,
    Checkpoint,
    answered,
    asked,
    has_begun,
    open_waits,
)
from .call import Call, StoredCall
from .cancel_replay import CancelReplay
from .context import Context, Handler
from .driver import drive, drive_observed, replay
from .execution import Execution, Executions
from .rerun_output import RerunOutput
from .steps import Steps

logger = logging.getLogger("a2a_aio.engine")


class Starter:
    """Knows the handler. The router calls it for a message, and `WaitingTasks` for a due task."""

    def __init__(self, handler: Handler, executions: Executions) -> None:
        self._handler = handler
        self._on_paused_cancel = getattr(handler, "on_paused_cancel", None)
        self._executions = executions
        self._clock = executions.store.clock
        self._drive = drive_observed if executions.store.observers else drive

    def start_plain(
        self, execution: Execution, message: Message, call: Call, metadata: Metadata | None
    ) -> None:
        """For a handler that is not durable, and need not queue. Nothing of its call is stored."""
        ctx = Context(execution, call, message, metadata, len(execution.turns))
        timeout = positive_number(metadata, TIMEOUT) if metadata else None
        drive = partial(self._drive, execution, self._handler, ctx, _depth(metadata))
        execution.start(drive, timeout, timeout)

    def keep_call(
        self, execution: Execution, call: Call, metadata: Metadata | None, is_queued: bool
    ) -> StoredCall:
        """Has the execution store what another process would need to call the handler."""
        now = self._clock.now()
        state = CallState(now, runs=0 if is_queued else 1)
        _set_timeout(state, metadata, now)
        stored = StoredCall(
            call.caller,
            call.owner,
            call.caller_key,
            call.tenant,
            call.extensions,
            metadata,
            len(execution.task.history) - 1,
            len(execution.turns),
        )
        execution.keep_call(state, partial(_checkpoint_of, stored, now))
        return stored

    def answer_question(self, execution: Execution, metadata: Metadata | None) -> None:
        """For a turn that goes on with a call which waits in `ctx.ask`."""
        self._end_question(execution, len(execution.task.history) - 1, metadata)

    def time_out_question(self, execution: Execution) -> None:
        self._end_question(execution, None, None)

    def _end_question(
        self, execution: Execution, position: int | None, metadata: Metadata | None
    ) -> None:
        state, now = execution.call_state, self._clock.now()
        assert state is not None
        # A timeout is for one turn, since a person may take any time to answer.
        _set_timeout(state, metadata, now)
        questions = [each for each in open_waits(execution.checkpoints) if each.kind == ASK]
        execution.add_checkpoint(answered(questions[-1], position, now))

    def start(self, execution: Execution, call: StoredCall | None = None) -> None:
        """With no `call`, it is read from the task's checkpoints, and this may be a rerun."""
        checkpoints, state, rerun = execution.checkpoints, execution.call_state, None
        if state is None or execution.is_closing:
            if execution.outcome == TaskState.CANCELED.label:
                self.tell_of_cancel(execution)
            return
        if call is None:
            call = StoredCall.among(checkpoints)
            execution.refill_inbox(_messages_since(call, execution, checkpoints))
            rerun = RerunOutput(execution, call.turn) if execution.is_durable else None
        ctx = self._context(execution, call, checkpoints, rerun)
        drive = partial(self._drive, execution, self._handler, ctx, _depth(call.metadata))
        left = (state.deadline - self._clock.now()) / 1e6 if state.deadline else None
        execution.start(drive, state.timeout, left, ctx._steps)

    def _context(
        self,
        execution: Execution,
        call: StoredCall,
        checkpoints: Sequence[Checkpoint],
        rerun: RerunOutput | None,
        cancel: CancelReplay | None = None,
    ) -> Context:
        steps = None
        if execution.is_durable:
            call_id = f"{execution.task.id} {call.position}"
            steps = Steps(execution, call_id, checkpoints, rerun, cancel)
        message = execution.task.history[call.position]
        return Context(execution, call, message, call.metadata, call.turn, steps, rerun)

    def tell_of_cancel(self, execution: Execution, canceller: Call | None = None) -> None:
        """For a task that was cancelled while it had no coroutine: paused, queued or put aside."""
        checkpoints, task = execution.checkpoints, execution.task
        call = StoredCall.among(checkpoints) if checkpoints else None
        execution.sign_in = canceller.sign_in if canceller else execution.sign_in
        if call and has_begun(checkpoints) and execution.is_durable:
            execution.refill_inbox(_messages_since(call, execution, checkpoints))
            cancel = CancelReplay(checkpoints)
            ctx = self._context(execution, call, cancel.checkpoints, None, cancel)
            cancel.task = asyncio.create_task(self._replay(ctx, call), name=task.id)
            self._executions.await_stopping(cancel.task)
            return
        # An answer that is still in the queue has not reached the handler.
        is_paused = execution.is_paused or (call is not None and call.turn > 0)
        if is_paused and self._on_paused_cancel and (caller := canceller or call):
            ctx = Context(execution, caller, execution.last_sent, None, len(execution.turns))
            self._executions.await_stopping(asyncio.create_task(self._clean_up(ctx), name=task.id))

    async def _clean_up(self, ctx: Context) -> None:
        assert self._on_paused_cancel is not None
        try:
            await self._on_paused_cancel(ctx)
        except Exception:
            logger.exception("`on_paused_cancel` raised for task %s", ctx.task_id)

    async def _replay(self, ctx: Context, call: StoredCall) -> None:
        current_owner.set(call.owner)
        current_step.set(None)
        await replay(self._handler, ctx)


def _set_timeout(state: CallState, metadata: Metadata | None, now: int) -> None:
    state.timeout = positive_number(metadata, TIMEOUT) or 0
    state.deadline = now + round(state.timeout * 1e6) if state.timeout else 0


def _depth(metadata: Metadata | None) -> int:
    return int(positive_number(metadata, DEPTH) or 0) if metadata else 0


def _messages_since(
    call: StoredCall, execution: Execution, checkpoints: Sequence[Checkpoint]
) -> list[Message]:
    """Those for `ctx.receive`: all that the caller has sent since, apart from its answers."""
    answers = {asked(each).answer_position for each in checkpoints if each.kind == ASK}
    history = execution.task.history
    later = (at for at in range(call.position + 1, len(history)) if at not in answers)
    return [history[at] for at in later if history[at].role is Role.USER]


def _checkpoint_of(call: StoredCall, now: int) -> Checkpoint:
    caller = replace(call.caller, claims=_storable(call.caller.claims))
    return Checkpoint(CALL, "", now, now, Raw(encode(replace(call, caller=caller))))


def _storable(claims: Mapping[str, Any]) -> dict[str, Any]:
    """An authenticator of the user's own may put any object among them."""
    kept = {}
    for name, value in claims.items():
        try:
            kept[str(name)] = Raw(encode(value))
        except TypeError, ValueError, RecursionError:
            logger.warning("The claim %r is not JSON, so a rerun's caller will lack it", name)
    return kept

"""Starts a handler on its execution: for a message that has just come, or from a stored call."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from .._util.current import current_owner, current_step
from ..protocol.hints import DEPTH, TIMEOUT, positive_number
from ..protocol.model import Message, Metadata, Role
from ..protocol.wire import encode
from ..stores.checkpoints import ASK, CALL, CallState, Checkpoint, open_waits
from .call import Call, StoredCall
from .context import Context, Handler
from .driver import drive, drive_observed, replay
from .execution import Execution, Executions
from .rerun_output import RerunOutput
from .steps import Steps, answer_position, answered

logger = logging.getLogger("a2a_aio.engine")


class Starter:
    """Knows the handler. The router calls it for a message, and `WaitingTasks` for a due task."""

    def __init__(self, handler: Handler, executions: Executions) -> None:
        self._handler = handler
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
        state, now = execution.call_state, self._clock.now()
        assert state is not None
        # A timeout is for one turn, since a person may take any time to answer.
        _set_timeout(state, metadata, now)
        self._end_question(execution, len(execution.task.history) - 1)

    def time_out_question(self, execution: Execution) -> None:
        self._end_question(execution, None)

    def _end_question(self, execution: Execution, position: int | None) -> None:
        questions = [each for each in open_waits(execution.checkpoints) if each.kind == ASK]
        execution.add_checkpoint(answered(questions[-1], position, self._clock.now()))

    def start(self, execution: Execution, call: StoredCall | None = None) -> None:
        """With no `call`, it is read from the task's checkpoints, and this may be a rerun."""
        checkpoints, state, rerun = execution.checkpoints, execution.call_state, None
        if state is None or execution.is_closing:
            return
        if call is None:
            call = StoredCall.among(checkpoints)
            execution.refill_inbox(_messages_since(call, execution, checkpoints))
            rerun = RerunOutput(execution, call.turn) if self._executions.is_durable else None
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
    ) -> Context:
        steps = None
        if self._executions.is_durable:
            steps = Steps(execution, f"{execution.task.id} {call.position}", checkpoints, rerun)
        message = execution.task.history[call.position]
        return Context(execution, call, message, call.metadata, call.turn, steps, rerun)

    def tell_of_cancel(self, execution: Execution) -> None:
        """A task that was put aside has no coroutine to cancel, so it is replayed to its wait."""
        checkpoints = execution.checkpoints
        if not (self._executions.is_durable and open_waits(checkpoints)):
            return
        call = StoredCall.among(checkpoints)
        execution.refill_inbox(_messages_since(call, execution, checkpoints))
        ctx = self._context(execution, call, checkpoints, None)
        cleanup = asyncio.create_task(self._replay(ctx, call), name=execution.task.id)
        assert ctx._steps is not None
        ctx._steps.cancel_replay = cleanup.cancel
        self._executions.await_at_shutdown(cleanup)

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
    answers, history = set(map(answer_position, checkpoints)), execution.task.history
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
        except (TypeError, ValueError, RecursionError):
            logger.warning("The claim %r is not JSON, so a rerun's caller will lack it", name)
    return kept

"""Calls a handler, and turns what it returns, yields or raises into changes to its execution."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterable
from time import monotonic
from typing import Any

from .._util.current import current_owner, current_step, delegation_depth
from .._util.observer import Activity, inherited_observers, observed
from ..protocol.lifecycle import TaskState
from ..protocol.model import Message, Part
from ..protocol.stamps import new_id
from . import output
from .context import Context, Handler
from .durable import StepError, Suspended
from .endings import Ending, SignInAgain, ending_in
from .execution import Execution, Phase
from .rerun_output import RerunOutput

logger = logging.getLogger("a2a_aio.engine")

# How long a handler may yield without awaiting before the rest of the process gets to run.
_TIME_SLICE_SECONDS = 0.002
_RUNNING = Phase.RUNNING

# Where a handler's output goes.
Output = Execution | RerunOutput


async def drive_observed(execution: Execution, handler: Handler, ctx: Context, depth: int) -> None:
    store = execution.shared.store
    inherited_observers.set(store.observers)
    activity = Activity("run", store.namespace, "", execution.task.id)
    with observed(store.observers, activity):
        await drive(execution, handler, ctx, depth)
        activity.outcome = execution.outcome


async def drive(execution: Execution, handler: Handler, ctx: Context, depth: int) -> None:
    current_owner.set(execution.owner)
    if depth != delegation_depth.get():
        delegation_depth.set(depth)
    if current_step.get():
        current_step.set(None)
    out, steps = ctx._rerun or execution, ctx._steps
    if steps:
        steps.begin()
    try:
        try:
            result: Any = handler(ctx)
            if not inspect.isasyncgen(result):
                result = await result
            if hasattr(result, "__aiter__"):
                result = await _stream(execution, out, result)
            elif not isinstance(result, Message):
                if steps and monotonic() > execution.sure_until:
                    await execution.confirm_ownership()
                _emit(execution, out, result, is_last=True)
                result = None
            out.close(TaskState.COMPLETED, result, may_reply=True)
        except Exception as error:
            if (ending := ending_in(error)) is None:
                raise
            if steps and isinstance(ending, SignInAgain):
                await steps.ask_to_sign_in()
            out.close(ending.state, ending.message)
    except BaseException as error:
        _crash(execution, error)
        if isinstance(error, KeyboardInterrupt | GeneratorExit):
            raise
    finally:
        if steps:
            steps.close()


async def replay(handler: Handler, ctx: Context) -> None:
    """Runs the handler of a task that has been cancelled, for the sake of its clean-up."""
    assert ctx._steps is not None
    ctx._steps.begin()
    try:
        result: Any = handler(ctx)
        if not inspect.isasyncgen(result):
            result = await result
        if hasattr(result, "__aiter__"):
            async for _ in result:
                pass
    except Exception as error:
        if ending_in(error) is None:
            logger.exception("The handler of task %s raised as it was cancelled", ctx.task_id)
    finally:
        ctx._steps.close()


async def _stream(execution: Execution, out: Output, items: AsyncIterable[Any]) -> Message | None:
    """Emits each item. A message closes the turn if nothing follows, and else is progress."""
    dispatcher = execution.shared.dispatcher
    message, iteration, slice_end = None, -1, 0.0
    try:
        async for item in items:
            if iteration != (iteration := dispatcher.iteration()):
                slice_end = (now := monotonic()) + _TIME_SLICE_SECONDS
                if now > execution.sure_until:
                    await execution.confirm_ownership()
            elif monotonic() > slice_end:
                await asyncio.sleep(0)
                await execution.confirm_ownership()
            if execution.phase is not _RUNNING:
                break
            if message:
                out.progress(message)
                message = None
            if type(item) is str and item:
                out.add_text(item, False)
            elif type(item) is Message:
                message = item
            else:
                _emit(execution, out, item, is_last=False)
    except Ending:
        if message:
            out.progress(message)
        raise
    finally:
        if close := getattr(items, "aclose", None):
            await close()
    return message


def _emit(execution: Execution, out: Output, item: Any, is_last: bool) -> None:
    if isinstance(item, str):
        if item:
            # An enum member or other subclass would not be encoded as its text.
            out.add_text(str.__str__(item), is_last)
    elif type(item) is Part and isinstance(item.text, str) and item == Part(item.text):
        _emit(execution, out, item.text, is_last)
    elif output.holds_artifacts(item):
        for each in item:
            _emit(execution, out, each, is_last=False)
    elif item is not None and execution.phase is _RUNNING:
        task, limits = execution.task, execution.shared.limits
        out.add_update(output.artifact_update(item, task.id, task.context_id, limits.max_nesting))


def _crash(execution: Execution, error: BaseException) -> None:
    if execution.is_closing and _is_only_a_stop(error):
        return
    reference = new_id()[-12:]
    fields = {"task": execution.task.id, "reference": reference}
    logger.error(
        "The handler of task %s raised (reference %s)",
        *fields.values(),
        exc_info=error,
        extra=fields,
    )
    if not isinstance(error, GeneratorExit):
        where = f" in the step {error.step!r}" if isinstance(error, StepError) else ""
        execution.fail(
            f"The agent failed with an internal error{where} (log reference {reference})."
        )


def _is_only_a_stop(error: BaseException) -> bool:
    stops = (asyncio.CancelledError, Suspended)
    if isinstance(error, BaseExceptionGroup):
        return error.split(stops)[1] is None
    return isinstance(error, stops)

"""One run: wakes each node once for each artifact that it wants, until none is left to wake."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from time import monotonic
from typing import Any, Protocol

from msgspec.structs import replace

from ..engine.context import Context
from ..engine.endings import AuthRequired, SignInAgain, ending_in
from ..protocol.errors import A2AError, UsageError
from ..protocol.model import question_in
from .artifacts import Artifacts, Held, PendingQuestion, UserMessage, check_artifact_type
from .graph import Graph
from .mermaid import flowchart
from .nodes import abandon_all
from .rules import Block, guarded, guarded_question
from .step import Step
from .workspace import Listener, Workspace

# A step that never waits must not keep a server's other work waiting, nor fill memory with tasks.
_STEPS_PER_TURN = 256


class FlowError(A2AError):
    """Why a run stopped. It has the run, with what that had made."""

    def __init__(self, message: str, run: Run, node: str | None = None) -> None:
        super().__init__(message)
        self.run = run
        self.node = node


class NodeError(FlowError):
    """A node raised, or its remote task failed. That is the `__cause__`."""


class BudgetError(FlowError):
    pass


class BlockedError(FlowError):
    """A guardrail raised `Block`."""


def _put[T](loop: asyncio.AbstractEventLoop, queue: asyncio.Queue[T], item: T) -> None:
    """From any thread, since a node may announce from one."""
    loop.call_soon_threadsafe(queue.put_nowait, item)


Made = tuple[list[Held[Any]], PendingQuestion | None]


class Recording(Protocol):
    """Keeps the work of a run's steps, so that a later run can pass over it."""

    def has_done(self, step: Step) -> bool: ...

    async def record(self, step: Step, work: Callable[[], Awaitable[Made]]) -> list[Held[Any]]: ...


class Run(Workspace):
    def __init__(
        self, graph: Graph, on_announce: Listener | None = None, context: Context | None = None
    ) -> None:
        super().__init__(on_announce, context)
        self.steps = 0
        self.remote_calls = 0
        self.seconds = 0.0
        self.paused: dict[str, tuple[PendingQuestion, Step]] = {}
        self.recording: Recording | None = None
        self._graph = graph
        self._unoffered: list[Held[Any]] = []
        self._advancing = asyncio.Lock()
        self._resuming: set[Step] = set()
        self._has_failed = False

    @property
    def pending(self) -> list[PendingQuestion]:
        """The open questions, oldest first."""
        return [question for question, _ in self.paused.values()]

    def create[T](self, data: T, parents: Iterable[Held[Any] | str] = ()) -> Held[T]:
        """Adds a seed. Nodes wake for it at the next `advance` or `resume`."""
        check_artifact_type(type(data))
        held = Held(self.new_id(), data, None, tuple(self.get(each).id for each in parents))
        self.add_unoffered(held)
        return held

    def add_unoffered(self, held: Held[Any]) -> None:
        self.artifacts.add(held)
        self._unoffered.append(held)

    def mermaid(self) -> str:
        """The provenance of every artifact, as a Mermaid flowchart."""
        return flowchart(self.artifacts, self.paused.values())

    async def advance(self) -> Run:
        """Goes on until nothing is left to wake. Raises `FlowError`."""
        async with self._advancing:
            await self._advance(None)
        return self

    async def resume(self, question_id: str, answer: Any) -> Run:
        """Calls the step that asked again, with the answer, and goes on from there."""
        async with self._advancing:
            if question_id not in self.paused:
                raise UsageError(f"no question {question_id!r} is pending")
            if answer is None:
                raise UsageError("an answer must not be None")
            _, step = self.paused.pop(question_id)
            step.answers.append(answer)
            self._resuming.add(step)
            await self._advance(step)
        return self

    async def abandon(self) -> None:
        """Gives the run up, and cancels the remote tasks that wait for its answers."""
        self._has_failed = True
        if self.context and self.context._execution.will_run_again:
            # The task is only being handed over, and its next run will answer them.
            return
        steps = [*self._resuming, *(step for _, step in self.paused.values())]
        self._resuming.clear()
        self.paused.clear()
        paused = ((self._graph.nodes[step.node.name], step.state) for step in steps)
        await abandon_all(paused, self.context)

    async def _advance(self, resumed: Step | None) -> None:
        if self._has_failed:
            raise UsageError("this run has failed or was cancelled, and cannot go on")
        began = monotonic()
        # An event loop takes no infinite delay.
        time_left = min(self._graph.budget.seconds - self.seconds, 1e9)
        try:
            try:
                async with asyncio.timeout(time_left), asyncio.TaskGroup() as group:
                    if resumed:
                        group.create_task(self._take(resumed, group))
                    seeds, self._unoffered = self._unoffered, []
                    await self._offer(seeds, group)
            except ExceptionGroup as errors:
                first = errors.exceptions[0]
                raise first from first.__cause__
            except TimeoutError:
                raise self._overspent("seconds") from None
        except BaseException:
            await self.abandon()
            raise
        finally:
            self.seconds += monotonic() - began

    async def _offer(self, artifacts: list[Held[Any]], group: asyncio.TaskGroup) -> None:
        budget = self._graph.budget
        for held in artifacts:
            for node in self._graph.consumers_of(type(held.data)):
                try:
                    if not node.wants(held.data):
                        continue
                except Exception as error:
                    raise self._blame(node.name, error) from error
                if self.steps >= budget.steps:
                    raise self._overspent("steps", node.name)
                if node.is_remote and self.remote_calls >= budget.remote_calls:
                    raise self._overspent("remote_calls", node.name)
                self.steps += 1
                self.remote_calls += node.is_remote
                group.create_task(self._take(Step(self, node, held), group))
                if not self.steps % _STEPS_PER_TURN:
                    await asyncio.sleep(0)

    async def _take(self, step: Step, group: asyncio.TaskGroup) -> None:
        name, recording = step.node.name, self.recording
        try:
            if recording is None:
                made, _ = await self._work(step, group)
            elif recording.has_done(step):
                self._resuming.discard(step)
                return
            else:
                made = await recording.record(step, partial(self._work, step, group))
        except Exception as error:
            raise self._blame(name, error) from error
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and not task.cancelling():
                # Its own doing. A task group would take that for a step with no output.
                raise self._blame(name, error) from error
            raise
        for held in made:
            self.artifacts.add(held)
        await self._offer(made, group)

    async def _work(self, step: Step, group: asyncio.TaskGroup) -> Made:
        """Calls a node, and gives what has passed the guardrails."""
        name, guardrails = step.node.name, self._graph.guardrails
        if guardrails:
            announcements = asyncio.Queue[str | None]()
            step.on_announce = put = partial(_put, asyncio.get_running_loop(), announcements)
            relay = group.create_task(self._relay(name, announcements))
        question = await self._call(step)
        self._resuming.discard(step)
        if question:
            # Noted at once, so that it is abandoned with the run if a guardrail blocks.
            self.paused[question.id] = question, step
        made, step.made = list(step.made), Artifacts()
        if guardrails:
            put(None)
            await asyncio.wait([relay])
            made = [
                replace(held, data=await guarded(guardrails, name, "out", held.data))
                for held in made
            ]
            if question:
                question = await guarded_question(guardrails, question)
                self.paused[question.id] = question, step
        return made, question

    async def _relay(self, node: str, announcements: asyncio.Queue[str | None]) -> None:
        """Passes a step's announcements through the guardrails, in order, until None comes."""
        try:
            while (text := await announcements.get()) is not None:
                said = await guarded(self._graph.guardrails, node, "out", UserMessage(text))
                self.announce(said.text)
        except Exception as error:
            raise self._blame(node, error) from error

    async def _call(self, step: Step) -> PendingQuestion | None:
        name, guardrails, data = step.node.name, self._graph.guardrails, step.input.data
        if guardrails:
            data = await guarded(guardrails, name, "in", data)
            if isinstance(answer := step.answer, str):
                step.answers[-1] = (await guarded(guardrails, name, "in", UserMessage(answer))).text
            elif step.resumed:
                step.answers[-1] = await guarded(guardrails, name, "in", answer)
        try:
            result = await self._graph.nodes[name](data, step)
        except Exception as error:
            ending = ending_in(error)
            # A recorded node is a step, which asks for a new sign-in itself and then runs anew.
            is_for_step = self.recording is not None and isinstance(ending, SignInAgain)
            if is_for_step or not (ending and ending.state.is_paused):
                raise
            message = ending.message
            output, step.output = list(step.output), ()
            return PendingQuestion(
                self.new_id("q"),
                question_in(message),
                name,
                isinstance(ending, AuthRequired),
                [part for part in message.parts if part.text is None] if message else [],
                output,
            )
        for item in result if isinstance(result, list | tuple) else (result,):
            # A step may return what it has made with `create`.
            if item is not None and not isinstance(item, Held):
                step.create(item)
        return None

    def _blame(self, node: str, error: BaseException) -> FlowError:
        if isinstance(error, Block):
            return BlockedError(f"a guardrail blocked the node {node!r}: {error}", self, node)
        cause = str(error) or type(error).__name__
        return NodeError(f"the node {node!r} failed: {cause}", self, node)

    def _overspent(self, what: str, node: str | None = None) -> BudgetError:
        limit = getattr(self._graph.budget, what)
        where = f", at the node {node!r}; the nodes may be waking each other in a cycle"
        message = f"the run used up its budget of {limit:g} {what.replace('_', ' ')}"
        return BudgetError(message + where if node else message, self, node)

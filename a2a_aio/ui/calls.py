"""What the script may ask for, and the client's calls that answer it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any

import msgspec

from ..client import A2AClient, Stream, StreamEvent
from ..client.discovery import NoCardError
from ..protocol.errors import MethodNotFoundError, ParseError, UsageError
from ..protocol.lifecycle import CLOSING
from ..protocol.model import Message, Part, RemoteTaskError, Role, Task
from ..protocol.reading import parse
from .updates import TurnUpdates, Update, View, event_view, history_updates, summary_of

MAX_LISTED_TASKS = 50
# How long a subscription may give nothing before the task is looked at again. It then doubles.
_FIRST_EVENT_SECONDS = 2.0

Id = Annotated[str, msgspec.Meta(min_length=1, max_length=4096)]
Lines = AsyncGenerator[View]


class Body(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """The base of what comes from the script."""


class File(Body):
    filename: str
    media_type: str
    raw: bytes


class Call(Body):
    def run(self, client: A2AClient, token: str | None) -> Lines:
        raise NotImplementedError


class Send(Call):
    text: str = ""
    # As JSON text, so that its numbers arrive as they were typed.
    data: str | None = None
    files: Annotated[list[File], msgspec.Meta(max_length=100)] = []
    skill: Id | None = None
    task_id: Id | None = None
    context_id: Id | None = None

    def _content(self) -> list[Any]:
        content: list[Any] = [self.text] if self.text else []
        if self.data is not None:
            try:
                data = parse(self.data.encode())
            except ParseError as error:
                raise UsageError(f"the data is not JSON: {error.__cause__}") from error
            # A bare string would be sent as text.
            content.append(Part(data=data) if isinstance(data, str) else data)
        files = (
            Part(raw=it.raw, filename=it.filename, media_type=it.media_type) for it in self.files
        )
        return [*content, *files]

    async def run(self, client: A2AClient, token: str | None) -> Lines:
        content = self._content()
        options: dict[str, Any] = {"context_id": self.context_id, "auth_token": token}
        if self.task_id:
            lines = _relay(client.stream(content, task_id=self.task_id, **options))
        elif await _streams(client, token):
            lines = _relay(client.stream(content, skill=self.skill, **options))
        else:
            # A blocking send would name its task only at the end, too late to cancel or to reload.
            try:
                answer = await client.send(content, skill=self.skill, blocking=False, **options)
            except RemoteTaskError as error:
                answer = error.task
            lines = _rest_of_turn(client, token, answer)
        async with aclosing(lines):
            async for line in lines:
                yield line


class Follow(Call):
    """A task's turns so far, and the rest of its present one if the page `waits` for that."""

    task_id: Id
    waits: bool = True

    async def run(self, client: A2AClient, token: str | None) -> Lines:
        task = await client.get_task(self.task_id, auth_token=token)
        for update in history_updates(task):
            yield update
        if not self.waits:
            yield TurnUpdates().of_answer(task)
            return
        async with aclosing(_rest_of_turn(client, token, task)) as lines:
            async for line in lines:
                yield line


class Cancel(Call):
    task_id: Id

    async def run(self, client: A2AClient, token: str | None) -> Lines:
        task = await client.cancel_task(self.task_id, auth_token=token)
        yield Update(state=task.state.label, event=event_view(task))


class TaskRow(View):
    task_id: str
    context_id: str | None
    state: str
    timestamp: str | None
    summary: str


class ListTasks(Call):
    # The page's own conversations, since an anonymous caller may list only by context.
    context_ids: Annotated[list[Id], msgspec.Meta(max_length=20)] = []

    async def run(self, client: A2AClient, token: str | None) -> Lines:
        listed = 0
        try:
            for context_id in (None, *self.context_ids):
                async for task in client.list_tasks(context_id=context_id, auth_token=token):
                    yield _row(task)
                    if (listed := listed + 1) == MAX_LISTED_TASKS:
                        return
                if listed and context_id is None:
                    return
        except MethodNotFoundError as error:
            raise UsageError("this agent does not list tasks, which came with A2A 1.0") from error


CALLS: dict[str, type[Call]] = {
    "send": Send,
    "follow": Follow,
    "cancel": Cancel,
    "tasks": ListTasks,
}


def _row(task: Task) -> TaskRow:
    asked = next((message for message in task.history if message.role is Role.USER), None)
    summary = (asked and summary_of(asked.parts)) or task.id
    return TaskRow(task.id, task.context_id, task.state.label, task.status.timestamp, summary)


async def _streams(client: A2AClient, token: str | None) -> bool:
    try:
        return bool((await client.get_agent_card(auth_token=token)).capabilities.streaming)
    except NoCardError:
        # The client will find out by trying.
        return True


async def _relay(stream: Stream, first: StreamEvent | None = None) -> Lines:
    updates = TurnUpdates()
    async with stream:
        if first:
            yield updates.of_event(stream, first)
        # A task that fails is drawn like any other, with its state and its reason.
        with suppress(RemoteTaskError):
            async for event in stream:
                yield updates.of_event(stream, event)
    if answer := stream.task or stream.message:
        yield updates.of_answer(answer)


async def _rest_of_turn(client: A2AClient, token: str | None, answer: Task | Message) -> Lines:
    """If the task pauses just before the subscription begins, that waits for the next turn.

    So if it opens with a pause, or has given nothing for a while, the task is fetched again.
    """
    seconds = _FIRST_EVENT_SECONDS
    while isinstance(answer, Task) and answer.state not in CLOSING:
        yield Update(task_id=answer.id, context_id=answer.context_id, state=answer.state.label)
        async with client.subscribe(answer.id, auth_token=token) as stream:
            first = None
            with suppress(TimeoutError, RemoteTaskError):
                async with asyncio.timeout(seconds):
                    first = await anext(stream, None)
            if first and not first.state.is_paused:
                async with aclosing(_relay(stream, first)) as lines:
                    async for line in lines:
                        yield line
                return
        # An agent whose stream and store disagree must not be asked in a tight loop.
        await asyncio.sleep(seconds / 20)
        answer, seconds = await client.get_task(answer.id, auth_token=token), seconds * 2
    yield Update(event=event_view(answer))
    yield TurnUpdates().of_answer(answer)

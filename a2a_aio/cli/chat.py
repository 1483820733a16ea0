"""Hold a conversation with an agent."""

import argparse
import asyncio
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module

from ..client import Stream
from ..client.discovery import NoCardError
from ..protocol.errors import A2AError
from ..protocol.model import RemoteTaskError, Task
from . import calling, files
from .display import say_how_to_answer, show_stream
from .loop import loop_in_thread
from .terminal import note, text_stdin
from .values import not_empty

# How long Ctrl-C waits to learn the task's id, and then for the agent to cancel it.
CANCEL_SECONDS = 5
_PROMPT = "> "


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    files.add_message_flags(parser)
    files.add_out_flag(parser)
    parser.add_argument(
        "--context", type=not_empty, metavar="ID", help="carry on this conversation"
    )


class _Chat:
    """Its coroutines run on a loop of their own, which tends connections while the user types."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._metadata = files.metadata_in(args)
        self.client = calling.client(args)
        self.conversation = self.client.conversation(args.context, skill=args.skill)
        self._folder = args.out and files.Folder(args.out)
        self._stream: Stream | None = None
        self._answered: str | None = None
        self._showing: asyncio.Task[None] | None = None

    @property
    def task(self) -> Task | None:
        return self._stream.task if self._stream else None

    async def greet(self) -> None:
        name = self.client.url
        with suppress(NoCardError):
            name = (await self.client.get_agent_card()).name or name
        note(f"Chatting with {name}. Ctrl-C cancels a task, and Ctrl-D leaves.")

    async def turn(self, text: str) -> None:
        self._answered = self.conversation.task_id
        self._stream = self.conversation.stream(text, metadata=self._metadata)
        self._showing = asyncio.current_task()
        await show_stream(self._stream, self._folder)

    async def cancel(self) -> None:
        if not (showing := self._showing) or showing.done():
            return
        # The message may have arrived, though the agent has not yet named its task.
        with suppress(TimeoutError):
            async with asyncio.timeout(CANCEL_SECONDS):
                while not (self.task or self._answered or showing.done()):
                    await asyncio.wait([showing], timeout=0.02)
        showing.cancel()
        await asyncio.wait([showing])
        task = self.task
        if (task and task.state.is_final) or (self._stream and self._stream.message):
            return
        if not (task_id := task.id if task else self._answered):
            note(
                "The agent has named no task, so there is none to cancel; it may still be at work."
            )
            return
        self._stream = None
        self.conversation = self.client.conversation(self.conversation.context_id)
        try:
            task = await self.client.cancel_task(task_id, timeout=CANCEL_SECONDS)
        except A2AError as error:
            note(f"Task {task_id} was not canceled: {error}")
        else:
            note(f"The task is {task.state.label}.")

    async def close(self) -> None:
        if self._showing:
            self._showing.cancel()
        await self.client.close()


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        # Importing it gives `input` editing and history.
        import_module("readline")
    while True:
        try:
            if not sys.stdout.isatty():
                print(_PROMPT, end="", file=sys.stderr, flush=True)
            yield input(_PROMPT if sys.stdout.isatty() else "")
        except KeyboardInterrupt:
            print(file=sys.stderr)
        except UnicodeDecodeError:
            note(f"That line is not {sys.stdin.encoding} text.")
        except EOFError:
            print(file=sys.stderr)
            return


def _piped_lines() -> Iterator[str]:
    with text_stdin() as stdin:
        yield from (line.removesuffix("\n") for line in stdin)


def _converse(chat: _Chat, loop: asyncio.AbstractEventLoop, is_typed: bool) -> bool:
    """Whether every turn was answered. A script stops where a person would choose what to do."""
    start = partial(asyncio.run_coroutine_threadsafe, loop=loop)
    is_whole = True
    if is_typed:
        start(chat.greet()).result()
    for line in filter(str.strip, _typed_lines() if is_typed else _piped_lines()):
        try:
            start(chat.turn(line)).result()
        except KeyboardInterrupt:
            if is_typed:
                print(file=sys.stderr)
            start(chat.cancel()).result()
            if not is_typed:
                raise
        except A2AError as error:
            if not (is_typed or isinstance(error, RemoteTaskError)):
                raise
            note(f"a2a-aio: {error}")
            is_whole = False
    return is_whole


def run(args: argparse.Namespace) -> None:
    chat, is_typed = _Chat(args), bool(sys.stdin and sys.stdin.isatty())
    with loop_in_thread() as loop:
        try:
            is_whole = _converse(chat, loop, is_typed)
        finally:
            asyncio.run_coroutine_threadsafe(chat.close(), loop).result()
    say_how_to_answer(chat.task)
    if is_typed and (context_id := chat.conversation.context_id):
        note(f"To carry on, chat again with --context {shlex.quote(context_id)}")
    if not (is_typed or is_whole):
        raise SystemExit(1)

"""Send a message to an agent and print its answer as it streams."""

import argparse
import asyncio
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from ..protocol.errors import UsageError
from ..protocol.model import Metadata, Part
from . import calling, files
from .display import goes_on, say_how_to_answer, show_stream
from .terminal import note, read_stdin
from .values import not_empty


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    add = parser.add_argument
    add("text", nargs="?", metavar="TEXT", help="the message, or - to read it from stdin")
    add("--file", type=Path, action="append", default=[], help="attach this file; repeatable")
    add("--data", metavar="JSON", action="append", default=[], help="attach JSON, or @FILE")
    files.add_message_flags(parser)
    files.add_out_flag(parser)
    add("--task", type=not_empty, metavar="ID", help="answer this task's question")
    add("--context", type=not_empty, metavar="ID", help="carry on this conversation")


def run(args: argparse.Namespace) -> Coroutine[Any, Any, None]:
    # Before the loop runs, where Ctrl-C still breaks off a read.
    parts = [*map(files.data_part, args.data), *files.file_parts(args.file)]
    if args.text is not None:
        parts.insert(0, Part(text=read_stdin() if args.text == "-" else args.text))
    if not parts and args.skill:
        # A skill may need no input, and a message needs a part.
        parts = [files.data_part("{}")]
    if not parts:
        raise UsageError("give something to send: TEXT, --file or --data")
    return _send(parts, files.metadata_in(args), args)


async def _send(parts: list[Part], metadata: Metadata | None, args: argparse.Namespace) -> None:
    async with calling.client(args) as client:
        stream = client.stream(
            parts, skill=args.skill, task_id=args.task, context_id=args.context, metadata=metadata
        )
        try:
            await show_stream(stream, args.out and files.Folder(args.out))
        except asyncio.CancelledError:
            if task := stream.task:
                note(f"Task {goes_on(task)}.")
            raise
    say_how_to_answer(stream.task)

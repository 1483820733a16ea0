"""Send a message to an agent and print its answer as it streams."""

from __future__ import annotations

import argparse
import shlex
import sys

from ..client import A2AClient, Stream
from ..protocol.model import DEGRADATION_REASON, Message, Task
from ..protocol.wire import encode
from . import auth_flags
from .terminal import Answer, note, read_stdin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the agent's base, card or JSON-RPC URL")
    parser.add_argument("text", metavar="TEXT", help="the message, or - to read it from stdin")
    parser.add_argument("--task", metavar="ID", help="answer this task's question")
    parser.add_argument("--context", metavar="ID", help="carry on this conversation")
    parser.add_argument("--timeout", metavar="SECONDS", type=float, help="default: no deadline")
    auth_flags.add_flags(parser, auth_flags.CALLING)


async def run(args: argparse.Namespace) -> None:
    text = read_stdin() if args.text == "-" else args.text
    answer = Answer()
    async with (
        A2AClient(args.url, timeout=args.timeout, **auth_flags.client_options(args)) as client,
        client.stream(text, task_id=args.task, context_id=args.context) as stream,
    ):
        try:
            await _print_events(stream, answer)
        finally:
            answer.end_line()
    if result := stream.task or stream.message:
        _print_other_parts(result, answer)
        if reason := (result.metadata or {}).get(DEGRADATION_REASON):
            note(f"The agent says that this answer is degraded: {reason}")
    if (task := stream.task) and task.state.is_paused:
        if task.output_text and task.question:
            note(task.question)
        ids = ["--task", task.id, *(["--context", task.context_id] if task.context_id else [])]
        note(f"The task is {task.state.label}. To answer, send again with {shlex.join(ids)}")


async def _print_events(stream: Stream, answer: Answer) -> None:
    async for event in stream:
        answer.write(event.text)
        if event.progress:
            if sys.stdout.isatty():
                answer.end_line()
            note(event.progress)


def _print_other_parts(result: Task | Message, answer: Answer) -> None:
    """Data as lines of JSON. Files are only named."""
    holders = [result] if isinstance(result, Message) else [*result.output, result.status.message]
    for part in (part for holder in holders if holder for part in holder.parts):
        if part.data is not None:
            answer.write_json(encode(part.data).decode())
        elif part.is_file:
            where = part.url or f"{len(part.raw or b'')} bytes, not saved"
            note(f"File {part.filename or part.media_type or 'without a name'}: {where}")

"""Shows a turn: its answer on stdout, and all that is said about it on stderr."""

import shlex
import sys

from ..client import Stream
from ..protocol.errors import DeadlineError
from ..protocol.lifecycle import UNSUCCESSFUL
from ..protocol.model import DEGRADATION_REASON, Message, Part, RemoteTaskError, Task, parts_of
from .files import Folder
from .terminal import Answer, note, say_json


async def show_stream(stream: Stream, folder: Folder | None) -> None:
    try:
        await _show_events(stream)
    except RemoteTaskError as error:
        show_other_parts(error.task, folder)
        raise
    except DeadlineError as error:
        if task := stream.task:
            raise DeadlineError(f"{error}; task {goes_on(task)}") from error
        raise
    if result := stream.task or stream.message:
        show_other_parts(result, folder)
    if (task := stream.task) and task.output_text and task.state.is_paused and task.status.text:
        note(task.status.text)


def goes_on(task: Task) -> str:
    return f"{task.id} goes on, and `a2a-aio tasks` can watch or cancel it"


async def _show_events(stream: Stream) -> None:
    answer, is_withdrawn = Answer(), False
    try:
        async with stream:
            async for event in stream:
                if event.rewrites and not is_withdrawn:
                    # Printed text cannot be taken back, and an agent may rewrite many times.
                    is_withdrawn = True
                    answer.end_line()
                    note("The agent has withdrawn the text above. Its answer follows at the end.")
                if not is_withdrawn:
                    answer.write(event.text)
                if event.progress:
                    if sys.stdout.isatty():
                        answer.end_line()
                    note(event.progress)
    finally:
        if is_withdrawn:
            task = stream.task
            answer.write(task.output_text if task and task.state in UNSUCCESSFUL else stream.text)
        answer.end_line()


def show_other_parts(result: Task | Message, folder: Folder | None) -> None:
    """What is not text: data as lines of JSON, files, and a degraded answer's reason."""
    for part in parts_of(result):
        if part.data is not None:
            say_json(part.data)
        elif part.is_file:
            show_file(part, folder)
    if reason := (result.metadata or {}).get(DEGRADATION_REASON):
        note(f"The agent says that this answer is degraded: {reason}")


def show_file(part: Part, folder: Folder | None) -> None:
    name = part.filename or part.media_type or "without a name"
    if part.raw is None:
        # Fetching it would let an agent make this machine call any address.
        note(f"File {name}: {part.url}")
    elif folder:
        note(f"Saved {folder.save(part)} ({len(part.raw):,} bytes)")
    else:
        note(f"File {name}: {len(part.raw):,} bytes, not saved without --out FOLDER")


def say_how_to_answer(task: Task | None) -> None:
    if task and task.state.is_paused:
        ids = ["--task", task.id, *(["--context", task.context_id] if task.context_id else [])]
        note(f"The task is {task.state.label}. To answer, send again with {shlex.join(ids)}")

"""List, get, watch or cancel an agent's tasks."""

import argparse
import textwrap

from ..client import A2AClient
from ..protocol.errors import MethodNotFoundError, UsageError
from ..protocol.lifecycle import LABELS, UNSUCCESSFUL, TaskState
from ..protocol.model import Role, Task, parts_of
from . import calling, files
from .display import say_how_to_answer, show_file, show_other_parts, show_stream
from .terminal import note, one_line, say, say_json
from .values import not_empty, up_to

DEFAULT_LIMIT = 50
MAX_LIMIT = 10**9
_STATES = {label: state for state, label in LABELS.items() if state is not TaskState.UNSPECIFIED}
# The flags that each action has a use for.
_ACTIONS = {
    "list": ("context", "state", "limit", "json"),
    "get": ("json", "out"),
    "watch": ("out",),
    "cancel": ("json",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    add = parser.add_argument
    add("action", nargs="?", choices=_ACTIONS, default="list", help="default: list")
    add("id", nargs="?", metavar="ID", help="the task to get, watch or cancel")
    add("--context", type=not_empty, metavar="ID", help="list only this conversation")
    add("--state", choices=_STATES, metavar="STATE", help=f"list only: {', '.join(_STATES)}")
    add(
        "--limit",
        type=up_to(MAX_LIMIT),
        metavar="N",
        help=f"list at most N; default: {DEFAULT_LIMIT}",
    )
    add("--json", action="store_true", help="print each task as a line of A2A 1.0 JSON")
    files.add_out_flag(parser)


def _check(args: argparse.Namespace) -> None:
    if args.action == "list" and args.id:
        raise UsageError("list takes no id; to list one conversation, give --context ID")
    if args.action != "list" and not args.id:
        raise UsageError(f"name the task: a2a-aio tasks URL {args.action} ID")
    for name in (*_ACTIONS["list"], "out"):
        if getattr(args, name) and name not in _ACTIONS[args.action]:
            raise UsageError(f"--{name} does not go with {args.action}")


async def run(args: argparse.Namespace) -> None:
    _check(args)
    async with calling.client(args) as client:
        folder = args.out and files.Folder(args.out)
        if args.action == "list":
            await _list(client, args)
        elif args.action == "watch":
            await _watch(client, args.id, folder)
        elif args.action == "get":
            _show(await client.get_task(args.id), args.json, folder)
        else:
            task = await client.cancel_task(args.id)
            say_json(task) if args.json else say(_row(task))


def _row(task: Task) -> str:
    asked = next((message.text for message in task.history if message.role is Role.USER), "")
    summary = textwrap.shorten(asked[:200], 50, placeholder="...")
    cells = task.id, task.state.label, task.status.timestamp or "-", task.context_id or "-", summary
    return "{}  {:14}  {}  {}  {}".format(*map(one_line, cells)).rstrip()


async def _list(client: A2AClient, args: argparse.Namespace) -> None:
    limit, shown = args.limit or DEFAULT_LIMIT, 0
    try:
        async for task in client.list_tasks(
            context_id=args.context, status=_STATES.get(args.state)
        ):
            if shown == limit:
                note(f"There are more than {limit}; --limit shows more.")
                return
            say_json(task) if args.json else say(_row(task))
            shown += 1
    except MethodNotFoundError as error:
        raise UsageError("this agent does not list tasks, which came with A2A 1.0") from error
    if shown:
        return
    if args.context:
        note("No tasks.")
    elif "@" in args.url or any(calling.login(args).values()):
        note("No tasks. If the agent checks no tokens, it may list only by --context ID.")
    else:
        raise UsageError(
            "the agent listed no tasks, and an anonymous caller may list only one conversation: "
            "give --context ID, or a --token"
        )


async def _watch(client: A2AClient, task_id: str, folder: files.Folder | None) -> None:
    task = await client.get_task(task_id, history_length=0)
    if task.state.is_paused:
        note(f"The task is {task.state.label} ({task.question}). Waiting for its next turn.")
    stream = client.subscribe(task_id)
    await show_stream(stream, folder)
    say_how_to_answer(stream.task)


def _show(task: Task, as_json: bool, folder: files.Folder | None) -> None:
    if as_json:
        say_json(task)
        for part in parts_of(task):
            if folder and part.is_file:
                show_file(part, folder)
        return
    say(_row(task))
    if task.text:
        say(task.text.removesuffix("\n"))
    if task.status.text not in ("", task.text):
        say(f"{'Reason' if task.state in UNSUCCESSFUL else 'Status'}: {task.status.text}")
    show_other_parts(task, folder)
    say_how_to_answer(task)

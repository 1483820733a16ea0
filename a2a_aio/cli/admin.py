"""Look into a store's tasks across callers, and cancel, signal, erase or back them up."""

import argparse
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import aclosing, asynccontextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from ..admin import TaskEntry, Tasks, TimelineEvent
from ..admin.bystander import bystander
from ..admin.entries import matches
from ..auth.caller import Caller
from ..engine.limits import Limits
from ..protocol.errors import UsageError
from ..protocol.lifecycle import LABELS, TaskState
from ..protocol.model import NULL
from ..protocol.skills import SKILL_ID
from ..stores import is_in_memory, store_for
from .files import data_part
from .terminal import note, one_line, say, say_json
from .values import duration, not_empty, up_to

DEFAULT_LIMIT = 50
_STATES = [label for state, label in LABELS.items() if state is not TaskState.UNSPECIFIED]
_CALLER = ("subject", "tenant", "issuer")
# For each action: the arguments that it needs, those that it may have, and its flags.
_ACTIONS = {
    "list": ((), (), (*_CALLER, "state", "context", "since", "until", "limit")),
    "show": (("ID",), (), ()),
    "cancel": (("ID",), (), ()),
    "signal": (("ID", "NAME"), ("JSON",), ()),
    "erase": ((), ("ID",), (*_CALLER, "yes")),
    "backup": (("FILE",), (), ()),
}
_USAGES = [
    " ".join([action, *needed, *(f"[{each}]" for each in optional)])
    for action, (needed, optional, _) in _ACTIONS.items()
]


def _moment(text: str) -> datetime:
    try:
        return datetime.now(UTC) - timedelta(seconds=duration(text))
    except argparse.ArgumentTypeError, OverflowError:
        pass
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        problem = "give an age such as 2d, or a time such as 2027-01-31T09:00"
        raise argparse.ArgumentTypeError(problem) from None
    # As the command shows times.
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=_ACTIONS, metavar="ACTION", help="; ".join(_USAGES))
    add("arguments", nargs="*", metavar="ARGUMENT", type=not_empty)
    add("--store", type=not_empty, metavar="URL", help="default: $A2A_STORE, or ./a2a-tasks.db")
    add(
        "--namespace",
        "--name",
        type=not_empty,
        metavar="NAME",
        help="the agent, if the store has several",
    )
    add("--json", action="store_true", help="print lines of JSON")
    add = parser.add_argument_group("for list and erase").add_argument
    for name in _CALLER:
        add(f"--{name}", type=not_empty, help=f"only callers with this {name}")
    add("--yes", action="store_true", help="erase without asking")
    add = parser.add_argument_group("for list").add_argument
    add("--state", choices=_STATES, metavar="STATE", help=", ".join(_STATES))
    add("--context", type=not_empty, metavar="ID", help="only this conversation")
    add("--since", type=_moment, metavar="WHEN", help="changed since: an age, or a time in UTC")
    add("--until", type=_moment, metavar="WHEN", help="last changed before")
    add("--limit", type=up_to(10**9), metavar="N", help=f"default: {DEFAULT_LIMIT}")


def run(args: argparse.Namespace) -> Coroutine[Any, Any, None]:
    needed, optional, flags = _ACTIONS[args.action]
    if not len(needed) <= len(args.arguments) <= len(needed) + len(optional):
        raise UsageError(f"write it as: a2a-aio admin {_USAGES[list(_ACTIONS).index(args.action)]}")
    for _, _, others in _ACTIONS.values():
        if wrong := next((it for it in others if getattr(args, it) and it not in flags), None):
            raise UsageError(f"--{wrong} does not go with {args.action}")
    if args.action == "erase" and not (args.arguments or args.subject):
        raise UsageError("say what to erase: a task's id, or --subject NAME")
    if is_in_memory(args.store):
        raise UsageError("a memory store is inside its server's process, out of this one's reach")
    return _run(args)


async def _run(args: argparse.Namespace) -> None:
    action, arguments = args.action, args.arguments
    async with _tasks_of(args) as tasks:
        if action == "list":
            await _list(tasks, args)
        elif action == "show":
            _show(await tasks.get(*arguments), args.json)
        elif action == "cancel":
            task = await tasks.cancel(*arguments)
            _report(args, f"Canceled the task {task.id}.", {"task": task})
        elif action == "signal":
            task_id, name, *json = arguments
            value = data_part(json[0], "the value").data if json else None
            await tasks.signal(task_id, name, None if value is NULL else value)
            _report(args, f"The task {task_id} has the signal {name}.", {"signal": name})
        elif action == "erase":
            await _erase(tasks, args)
        else:
            await tasks.backup(path := Path(arguments[0]))
            _report(args, f"Wrote {path}.", {"file": str(path)})


def _report(args: argparse.Namespace, sentence: str, json: Any) -> None:
    say_json(json) if args.json else say(one_line(sentence))


@asynccontextmanager
async def _tasks_of(args: argparse.Namespace) -> AsyncIterator[Tasks]:
    # A backup is of the whole store.
    namespace = "" if args.action == "backup" else await _namespace(args.store, args.namespace)
    async with bystander(store_for(args.store, namespace), Limits()) as engine:
        yield Tasks(lambda: nullcontext(engine))


async def _namespace(url: str | None, named: str | None) -> str:
    await (store := store_for(url, "")).open(may_set_up=False)
    try:
        known = sorted(await store.namespaces())
        if named and (named in known or await store.has_tasks(named)):
            return named
        in_use = [name for name in known if await store.has_tasks(name)] or known
    finally:
        await store.close()
    if len(in_use) == 1 and not named:
        return in_use[0]
    problem = f"no agent {named!r}" if named else "several agents" if known else "no agent"
    choices = f"; give --namespace, one of {', '.join(map(repr, known))}" if known else ""
    raise UsageError(f"the store has {problem}{choices}")


def _caller_filters(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _CALLER}


def _name_of(caller: Caller) -> str:
    details = [f"{name} {it}" for name in ("tenant", "issuer") if (it := getattr(caller, name))]
    return (caller.subject or "anonymous") + (f" ({', '.join(details)})" if details else "")


def _as_json(entry: TaskEntry) -> dict[str, Any]:
    caller = {name: getattr(entry.caller, name) for name in _CALLER}
    return {"task": entry.task, "caller": caller} | (
        {"timeline": entry.timeline} if entry.timeline else {}
    )


async def _list(tasks: Tasks, args: argparse.Namespace) -> None:
    limit, shown = args.limit or DEFAULT_LIMIT, 0
    entries = tasks.list(
        state=args.state,
        context_id=args.context,
        updated_after=args.since,
        updated_before=args.until,
        **_caller_filters(args),
    )
    async with aclosing(entries):
        async for entry in entries:
            if shown == limit:
                note(f"There are more than {limit}; --limit shows more.")
                return
            shown, task = shown + 1, entry.task
            if args.json:
                say_json(_as_json(entry))
            else:
                cells = task.id, task.state.label, task.status.timestamp, _name_of(entry.caller)
                say("{}  {:14}  {}  {}".format(*(one_line(cell or "-") for cell in cells)))
    if not shown:
        note("No tasks.")


def _show(entry: TaskEntry, as_json: bool) -> None:
    if as_json:
        say_json(_as_json(entry))
        return
    task = entry.task
    first = task.history[0] if task.history else None
    rows = {
        "Task": task.id,
        "State": task.state.label,
        "Caller": _name_of(entry.caller),
        "Context": task.context_id,
        "Skill": first and (first.metadata or {}).get(SKILL_ID),
        "Message": first and first.text,
        "Output": task.output_text,
    }
    for label, value in rows.items():
        if value:
            say(f"{label:9}{_shortened(str(value))}")
    say("")
    for event in entry.timeline:
        say(_line_of(event))


def _shortened(text: str) -> str:
    return one_line(text[:200]) + "..." * (len(text) > 200)


def _line_of(event: TimelineEvent) -> str:
    time = event.time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    took = "" if event.seconds is None else f" ({event.seconds:.3f} s)"
    said = ": ".join(filter(None, [event.name + took, event.text]))
    return f"{time}  {event.kind:8}  {_shortened(said)}"


async def _erase(tasks: Tasks, args: argparse.Namespace) -> None:
    task_id = args.arguments[0] if args.arguments else None
    if task_id:
        counts = [(caller := (await tasks.get(task_id)).caller, 1)]
        if not matches(caller, args.subject, args.tenant, args.issuer):
            raise UsageError(f"that task is of {_name_of(caller)}, whom the filters leave out")
    elif not (counts := await tasks.count(**_caller_filters(args))):
        raise UsageError(f"no caller with the subject {args.subject!r} and those filters has tasks")
    what = " and ".join(f"{_tasks(count)} of {_name_of(caller)}" for caller, count in counts)
    if not args.yes:
        note(f"This erases {what}, for good. Go on? [y/N]")
        if not (sys.stdin and sys.stdin.readline().strip().lower() in ("y", "yes")):
            raise UsageError("nothing was erased; answer y, or give --yes")
    count = await tasks.erase(task_id=task_id, **_caller_filters(args))
    _report(args, f"Erased {_tasks(count)}.", {"erased": count})


def _tasks(count: int) -> str:
    return f"{count:,} task{'s' * (count != 1)}"

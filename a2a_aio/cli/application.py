"""From what `serve` is told to run, and its flags, to an aiohttp application."""

import argparse
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

from aiohttp import web

from .. import A2AServer, Public, create_app
from ..engine.limits import Limits
from ..protocol.errors import UsageError
from ..server.default_auth import set_default_auth
from ..server.http.app import agents_of
from . import auth_flags, logs
from .demo import demo

# A server with no page does not load it.
lazy from ..ui.served_agent import add_pages


def prepare(args: argparse.Namespace) -> web.Application:
    # Read only when needed, since a module with `auth` of its own may use the variables otherwise.
    auth_options = cache(partial(auth_flags.server_options, args))
    if auth_flags.first_given(args, auth_flags.SERVING):
        auth_options()
    set_default_auth(auth_options)
    app = _application(_load(args.target, args.reload) if args.target else demo, args)
    _check_auth_applies(list(_agents(app)), args, auth_options)
    if args.ui:
        add_pages(app)
    # After the import, so that the module's own logging set-up is seen.
    logs.configure(args)
    return app


def _agents(app: web.Application) -> Iterator[A2AServer]:
    yield from agents_of(app)
    for resource in app.router.resources():
        if inner := resource.get_info().get("app"):
            yield from _agents(inner)


def _check_auth_applies(
    agents: list[A2AServer], args: argparse.Namespace, auth_options: Callable[[], dict[str, Any]]
) -> None:
    """Whoever gives a key must not be left believing that it guards an agent that it does not."""
    for agent in agents:
        if agent._agent.gate.is_public and auth_flags.key_sources(args):
            raise UsageError(
                f"the agent {agent.namespace!r} has `auth=Public()`, which lets anyone in, so it "
                "cannot go with a key for tokens in a flag or a variable; remove one of the two"
            )
    if agents and (given := auth_flags.first_given(args, auth_flags.SERVING)):
        validator = auth_options()["auth"]
        if not any(agent._agent.gate.validator is validator for agent in agents):
            raise UsageError(f"{given} would do nothing: {args.target} has `auth` of its own")


def _module_at(path: str, is_watched: bool) -> tuple[str, list[str]]:
    """A module's name and the folders to import it from, given its name or its file's path."""
    here, file = Path.cwd(), Path(path.replace("\\", "/").removesuffix(".py"))
    if file.is_relative_to(here):
        file = file.relative_to(here)
    if not file.anchor:
        name = ".".join(file.parts)
        if name.startswith("."):
            raise UsageError(f"{path} must be given from the working directory down, or in full")
        if not _is_hidden_by_a_package(file):
            return name, [str(here)]
        return file.name, [str(here / file.parent), str(here)]
    if is_watched:
        raise UsageError(f"--reload watches only the working directory, and {path} is not in it")
    return file.name, [str(file.parent), str(here)]


def _is_hidden_by_a_package(file: Path) -> bool:
    """Python prefers an installed package, such as OpenAI's `agents`, to a plain folder."""
    top = file.parts[0] if len(file.parts) > 1 else ""
    if not top.isidentifier() or Path(top, "__init__.py").exists():
        return False
    found = importlib.util.find_spec(top)
    return found is not None and found.origin is not None


def _load(target: str, is_watched: bool) -> Any:
    # From the right, since a path on Windows may start with a drive, such as C:.
    path, _, attribute = target.rpartition(":")
    if not (path and all(map(str.isidentifier, attribute.split(".")))):
        raise UsageError(f"name what to serve as module:handler, such as mine:cook, not {target!r}")
    name, folders = _module_at(path, is_watched)
    sys.path[:0] = folders
    try:
        module = importlib.import_module(name)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise UsageError(f"cannot import {name}: {type(error).__name__}: {error}{where}") from error
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        raise UsageError(str(error)) from error


def _application(target: Any, args: argparse.Namespace) -> web.Application:
    names: tuple[str, ...] = (
        "name",
        "namespace",
        "store",
        "url",
        "retention",
        "concurrency",
        "cors",
    )
    names += ("grpc_address", "grpc_certificate", "grpc_key")
    options = {name: value for name in names if (value := getattr(args, name))}
    if args.grpc_port is not None:
        options["grpc_port"] = args.grpc_port
    if not isinstance(target, web.Application | A2AServer):
        if args.public and auth_flags.key_sources(args):
            raise UsageError("--public lets anyone in, so it cannot go with a key for tokens")
        if args.public:
            options["auth"] = Public()
        if args.grpc_port is not None:
            options["grpc_host"] = args.host
        if args.grace is not None:
            options["limits"] = Limits(shutdown_grace_seconds=args.grace)
        return create_app(target, **options)
    # These two may be 0.
    numbers = [name for name in ("grace", "grpc_port") if getattr(args, name) is not None]
    given = auth_flags.first_given(args, (*options, "public"))
    if given := given or next(map(auth_flags.flag, numbers), None):
        raise UsageError(f"{given} is for a handler; {args.target} has its options in code")
    if isinstance(target, web.Application):
        return target
    app = web.Application()
    target.setup(app)
    return app

"""From what `serve` is told to run, and its flags, to an aiohttp application."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from functools import reduce
from typing import Any

from aiohttp import web

from .. import A2AServer, Public, create_app
from ..protocol.errors import UsageError
from ..server.server import agents_of
from ..stores.memory import MemoryStore
from . import auth_flags
from .demo import demo


def prepare(args: argparse.Namespace) -> web.Application:
    app = _application(_load(args.target) if args.target else demo, args)
    # After the import, so that the module's own logging set-up stands.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    return app


def has_memory_store(app: web.Application) -> bool:
    return any(isinstance(agent._service._store, MemoryStore) for agent in _agents(app))


def _agents(app: web.Application) -> Iterator[A2AServer]:
    yield from agents_of(app)
    for resource in app.router.resources():
        if inner := resource.get_info().get("app"):
            yield from _agents(inner)


def _load(target: str) -> Any:
    path, _, attribute = target.partition(":")
    if not (path and attribute):
        raise UsageError(f"name what to serve as module:handler, such as mine:cook, not {target!r}")
    name = path.removesuffix(".py").removeprefix("./").replace("/", ".")
    if name.startswith("."):
        raise UsageError(f"{path} must be given from the working directory down; serve from there")
    sys.path.insert(0, os.getcwd())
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
    names = ("name", "store", "url", "retention")
    options = {name: value for name in names if (value := getattr(args, name))}
    if not isinstance(target, web.Application | A2AServer):
        options |= auth_flags.server_options(args)
        if args.public and "auth" in options:
            raise UsageError("--public lets anyone in, so it cannot go with a key for tokens")
        if args.public:
            options["auth"] = Public()
        return create_app(target, **options)
    if given := [name for name in (*options, "public", *auth_flags.SERVING) if getattr(args, name)]:
        flag = auth_flags.flag(given[0])
        raise UsageError(f"{flag} is for a handler; {args.target} has its options in code")
    if isinstance(target, web.Application):
        return target
    app = web.Application()
    target.setup(app)
    return app

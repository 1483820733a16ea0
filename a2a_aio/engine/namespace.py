"""Keeps an agent from losing sight of its tasks when it is renamed."""

import hashlib
import inspect
from functools import partial
from pathlib import Path
from typing import Any

from ..protocol.errors import UsageError
from ..protocol.wire import encode
from ..stores.base import Store
from ..stores.records import Enroll


def identity_of(handler: Any, prefix: str) -> str:
    """Stands for a handler at a prefix, whatever the agent's name."""
    while isinstance(handler, partial):
        handler = handler.func
    # Objects of one class, such as two flows, are told apart by their skills.
    skills = [getattr(each, "id", "") for each in getattr(handler, "skills", None) or ()]
    code: Any = handler if inspect.isroutine(handler) else type(handler)
    module = code.__module__
    if module == "__main__":
        # Every script has this name, and the same script has its own when it is imported.
        module = Path(getattr(inspect.getmodule(code), "__file__", module)).stem
    return hashlib.sha256(encode((module, code.__qualname__, skills, prefix))).hexdigest()[:32]


async def enroll(store: Store, identity: str, is_chosen: bool) -> None:
    """Refuses a namespace that only follows a new name, if the old one has tasks."""
    known = await store.namespaces_of(identity)
    if store.namespace in known:
        return
    if not (is_chosen or await store.has_tasks(store.namespace)):
        for earlier in sorted(known):
            if await store.has_tasks(earlier):
                raise UsageError(
                    f"this agent has tasks in the store under the name {earlier!r}, and would not "
                    f"find them as {store.namespace!r}; pass namespace={earlier!r} to keep them, "
                    f"or namespace={store.namespace!r} to start afresh (--namespace for `serve`)"
                )
    await store.write(Enroll(identity))

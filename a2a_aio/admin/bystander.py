"""An engine for a process that looks at an agent's store, and runs none of its tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

from ..engine.context import Context
from ..engine.engine import Engine
from ..engine.execution import Executions
from ..engine.leases import ROUND_SECONDS, Judge
from ..engine.limits import Limits
from ..protocol.errors import StoreError
from ..stores.base import Store
from ..stores.checkpoints import DUE_AFTER_CRASH
from ..stores.records import Release


async def _no_handler(ctx: Context) -> NoReturn:
    raise AssertionError("an engine that is not started takes up no task")


@asynccontextmanager
async def bystander(store: Store, limits: Limits) -> AsyncIterator[Engine]:
    """It opens a store that an agent has made, and neither makes nor migrates one."""
    await store.open(may_set_up=False)
    judging = asyncio.create_task(_release_the_dead(store))
    try:
        executions = Executions(store, limits, False, None, None)
        yield Engine(_no_handler, executions, None, None, is_bystander=True)
    finally:
        judging.cancel()
        await asyncio.wait([judging])
        await store.close()


async def _release_the_dead(store: Store) -> None:
    """With the agent down, no one else would end a wait for a process that has crashed."""
    judge = Judge()
    while True:
        await store.clock.sleep(ROUND_SECONDS)
        try:
            dead = judge.dead(await store.leases())
        except StoreError:
            judge, dead = Judge(), {}
        for node, renewals in dead.items():
            with suppress(StoreError):
                await store.write(Release(node, renewals, DUE_AFTER_CRASH))

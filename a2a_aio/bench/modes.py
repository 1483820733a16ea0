"""When requests are made. Each mode ends within its duration plus the timeout."""

import asyncio
from time import perf_counter

from .attempt import NOT_SENT, Attempt, Caller
from .plan import Job
from .tally import Tally

# At a fixed rate, nothing else bounds what a stalled server makes a process hold.
MAX_OPEN_AT_A_RATE = 20_000
IDLE_OPENING_AT_ONCE = 64
# Answers must get a turn while a late process catches up.
_STARTS_PER_TURN = 128
# Event loops cannot sleep for less.
_SHORTEST_SLEEP = 0.001


async def _streams(job: Job, caller: Caller, group: asyncio.TaskGroup) -> None:
    for _ in job.share(job.plan.size):
        group.create_task(Attempt(caller, caller.tally.began).run())


async def _concurrency(job: Job, caller: Caller, group: asyncio.TaskGroup) -> None:
    end = caller.tally.began + job.plan.duration

    async def call_in_turn() -> None:
        while (now := perf_counter()) < end:
            await Attempt(caller, now).run()
            # A request can fail without ever waiting.
            await asyncio.sleep(0)

    for _ in job.share(job.plan.size):
        group.create_task(call_in_turn())


async def _rate(job: Job, caller: Caller, group: asyncio.TaskGroup) -> None:
    plan, tally = job.plan, caller.tally
    numbers = job.share(plan.requests or 0)
    end = tally.began + plan.duration
    for made, number in enumerate(numbers):
        due = tally.began + number / plan.size
        if made % _STARTS_PER_TURN == 0:
            await asyncio.sleep(0)
        while (now := perf_counter()) < due:
            await asyncio.sleep(max(due - now, _SHORTEST_SLEEP))
        tally.longest_lag = max(tally.longest_lag, now - due)
        if now > end + plan.timeout:
            tally.fail(NOT_SENT, "the generator fell behind", len(numbers) - made)
            return
        if now > due + plan.timeout:
            tally.fail(NOT_SENT, "the generator fell behind")
        elif tally.counts.open >= MAX_OPEN_AT_A_RATE:
            tally.fail(NOT_SENT, f"{MAX_OPEN_AT_A_RATE:,} requests were open in one process")
        else:
            group.create_task(Attempt(caller, due).run())
    # Else the last request would end the run early, and throughput would exceed the rate.
    await asyncio.sleep(end - perf_counter())


async def _idle(job: Job, caller: Caller, group: asyncio.TaskGroup) -> None:
    numbers = job.share(job.plan.size)
    waiting = iter(numbers)
    running: dict[Attempt, asyncio.Task[None]] = {}
    end = caller.tally.began + job.plan.timeout

    async def open_one() -> None:
        begun = asyncio.Event()
        attempt = Attempt(caller, perf_counter(), begun.set)
        running[attempt] = group.create_task(attempt.run())
        running[attempt].add_done_callback(lambda _: begun.set())
        await begun.wait()

    async def open_in_turn() -> None:
        while perf_counter() < end and next(waiting, None) is not None:
            await open_one()

    await asyncio.gather(*(open_in_turn() for _ in range(IDLE_OPENING_AT_ONCE)))
    if left := len(numbers) - len(running):
        caller.tally.fail("timeout", f"not opened within {job.plan.timeout:g} s", left)
    if running:
        await asyncio.wait(running.values(), timeout=job.plan.duration)
    for attempt in running:
        attempt.release()


_MODES = {"streams": _streams, "concurrency": _concurrency, "rate": _rate, "idle": _idle}


async def make_load(job: Job, tally: Tally) -> None:
    caller = Caller(job.address.target(), job.plan, tally)
    try:
        async with asyncio.TaskGroup() as group:
            await _MODES[job.plan.mode](job, caller, group)
    finally:
        caller.close()

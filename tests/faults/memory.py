"""Prints a server's memory as it takes sends, streams and paused tasks on SQLite."""

import argparse
import asyncio
import tempfile
from functools import partial
from pathlib import Path

import psutil

from a2a_aio import InputRequired, TaskState
from a2a_aio.bench import Target, call_many, open_streams
from tests.programs import free_port, serving

# Of every four tasks, two are sends, one is a stream and one is left paused.
ROUND = 400
REPORTS = 10
# How far memory may rise after the first report, by when caches have filled.
MAX_GROWTH_MIB = 5


async def handler(ctx):
    for word in ctx.text.split():
        yield word
        await asyncio.sleep(0)
    if ctx.text.endswith("?"):
        ctx.state["asked"] = ctx.text
        raise InputRequired("Which?")


def _check(state, text, _, task):
    assert (task.state, task.text) == (state, text.replace(" ", "")), task


async def _round(target):
    text = "soup of the day " * 5
    for state, said, count in (
        (TaskState.COMPLETED, text, ROUND // 2),
        (TaskState.INPUT_REQUIRED, f"{text}?", ROUND // 4),
    ):
        requests = (target.send(said) for _ in range(count))
        await call_many(target, requests, partial(_check, state, said), concurrency=32)
    requests = (target.stream(text) for _ in range(ROUND // 4))
    async with open_streams(target, requests, opening_at_once=32) as streams:
        for stream in streams:
            _check(TaskState.COMPLETED, text, None, await stream.finished())


async def measure(folder, tasks):
    port, sizes, rounds = free_port(), [], max(1, tasks // REPORTS // ROUND)
    store = folder / "tasks.db"
    async with serving(
        port, "tests.faults.memory:handler", "--store", f"sqlite:///{store}"
    ) as node:
        target = Target(f"http://127.0.0.1:{port}/a2a")
        for report in range(1, REPORTS + 1):
            for _ in range(rounds):
                await _round(target)
            sizes.append(psutil.Process(node.pid).memory_info().rss / 2**20)
            done, stored = report * rounds * ROUND, store.stat().st_size / 2**20
            print(f"{done:8} tasks: {sizes[-1]:.1f} MiB resident, {stored:.0f} MiB stored")
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=200_000)
    with tempfile.TemporaryDirectory() as folder:
        sizes = asyncio.run(measure(Path(folder), parser.parse_args().tasks))
    if max(sizes) - sizes[0] > MAX_GROWTH_MIB:
        raise SystemExit(f"Memory grew by more than {MAX_GROWTH_MIB} MiB")


if __name__ == "__main__":
    main()

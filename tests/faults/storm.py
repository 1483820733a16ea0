"""Kills, freezes and upsets nodes and their store under load, then checks what callers were told.

The seed fixes the faults and the messages. How they interleave is up to the machine.
"""

import argparse
import asyncio
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from random import Random
from time import monotonic

import aiohttp

from a2a_aio import A2AClient, TaskState
from a2a_aio.engine.leases import LEASE_SECONDS
from tests.faults.agent import CONTEXT, STEPPED, noted, order, step_notes
from tests.faults.audit import durable_violations, lost_by_the_living, violations
from tests.faults.callers import Callers
from tests.faults.cluster import DATABASES, cluster, durable_store, webhook

# How often each node is killed. The last must mostly get over a store's faults without a restart.
WEIGHTS = (10, 10, 5, 1)
HANDLERS = ("plain", "durable")


@dataclass
class Plan:
    seed: int = 1
    kills: int = 200
    seconds_between_kills: float = 0.7
    kills_per_store_fault: int = 10
    callers_per_second: int = 25
    # None leaves the engine's own.
    lease_seconds: float | None = None
    is_durable: bool = False

    @property
    def lease(self):
        return self.lease_seconds or LEASE_SECONDS


class Faults:
    def __init__(self, plan, nodes, database, counts):
        self._plan = plan
        self._nodes = nodes
        self._database = database
        self._counts = counts
        self._random = Random(plan.seed)
        self._is_over = False
        self._seconds_stepped = 0
        # The ids of the processes that were killed or frozen, and so may have lost tasks.
        self.harmed = set()

    async def run(self):
        """Ends with everything up again."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._freeze_nodes(Random(self._random.random())))
            group.create_task(self._upset_nodes(Random(self._random.random())))
            for number in range(1, self._plan.kills + 1):
                await asyncio.sleep(self._random.uniform(0, 2 * self._plan.seconds_between_kills))
                round_, place = divmod(number, self._plan.kills_per_store_fault)
                if self._database and place == 1 and number > 1:
                    await self._upset_store(round_)
                node = await self._victim(self._random, WEIGHTS)
                self.harmed.add(node.process.pid)
                node.kill()
                self._counts["node kills"] += 1
                group.create_task(node.start())
            self._is_over = True

    async def _victim(self, random, weights):
        ranked = sorted(
            zip(self._nodes, weights, strict=True), key=lambda pair: random.expovariate(pair[1])
        )
        while len(up := [node for node, _ in ranked if node.is_up]) < 2:
            await asyncio.sleep(0.02)
        return up[0]

    async def _freeze_nodes(self, random):
        """By turns for longer than a lease, and for less."""
        while not self._is_over:
            await asyncio.sleep(random.uniform(0.1, 0.5) * self._plan.lease)
            node = await self._victim(random, WEIGHTS[::-1])
            self.harmed.add(node.process.pid)
            node.freeze()
            self._counts["node freezes"] += 1
            leases = 1.4 if self._counts["node freezes"] % 2 else random.uniform(0.05, 0.5)
            await asyncio.sleep(leases * self._plan.lease)
            node.thaw()

    async def _upset_nodes(self, random):
        """By turns, steps every node's clock and blocks one's event loop for over a lease."""
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(1)) as http:

            async def post(node, path, seconds=0):
                with suppress(aiohttp.ClientError, TimeoutError):
                    await http.post(node.url + path, params={"seconds": str(seconds)})
                    return True

            while not self._is_over:
                await asyncio.sleep(random.uniform(0.1, 0.5) * self._plan.lease)
                self._step_clock(random.uniform(15, 60))
                stepped = await asyncio.gather(*(post(n, "/step-clock") for n in self._nodes))
                self._counts["clock steps"] += any(stepped)
                node = await self._victim(random, WEIGHTS[::-1])
                seconds = random.uniform(1.2, 2) * self._plan.lease
                if await post(node, "/block-loop", seconds):
                    self._counts["blocked loops"] += 1
                    await asyncio.sleep(seconds)

    def _step_clock(self, seconds):
        self._seconds_stepped += seconds
        stepped = self._nodes[0].log.parent / STEPPED
        (draft := stepped.with_suffix(".new")).write_text(str(self._seconds_stepped))
        draft.replace(stepped)

    async def _upset_store(self, round_):
        if round_ % 2:
            await asyncio.to_thread(self._database.kill)
            await asyncio.sleep(self._random.uniform(0, 0.1) * self._plan.lease)
            await asyncio.to_thread(self._database.start)
            self._counts["store kills"] += 1
        else:
            await asyncio.to_thread(self._database.freeze)
            leases = 1.2 if round_ % 8 == 4 else self._random.uniform(0.05, 0.3)
            await asyncio.sleep(leases * self._plan.lease)
            await asyncio.to_thread(self._database.thaw)
            self._counts["store freezes"] += 1
        # So that the next node to be killed has work again.
        await asyncio.sleep(self._plan.seconds_between_kills)


def balanced_session(nodes, random):
    """Sends each request to any node, and now and then to one that is dead or frozen."""

    async def balance(request, send):
        up = [node for node in nodes if node.is_up]
        node = random.choice(up if up and random.random() < 0.9 else nodes)
        request.url = request.url.with_port(node.port)
        return await send(request)

    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), middlewares=[balance])


async def storm(kind, folder, plan):
    """Gives the counts of what was done, and a line for each violation."""
    counts, stopping = Counter(), asyncio.Event()
    settings = {"lease_seconds": plan.lease_seconds, "durable": plan.is_durable or None}
    with durable_store(kind, folder) as (store, database):
        async with (
            webhook() as (push, heard),
            cluster(folder, len(WEIGHTS), store, **settings) as nodes,
            balanced_session(nodes, Random(plan.seed)) as session,
        ):
            client = A2AClient(nodes[0].url, session=session)
            await client.get_agent_card()
            callers = Callers(client, push, plan.seed, attempts=3)
            faults = Faults(plan, nodes, database, counts)
            async with asyncio.TaskGroup() as group:
                group.create_task(callers.run(plan.callers_per_second, stopping))
                await faults.run()
                stopping.set()
                # Time for a lease to lapse, and for the longest task to end.
                deadline = monotonic() + 1.5 * plan.lease + (15 if plan.is_durable else 5)
            while True:
                tasks = await _stored_tasks(client)
                runs = noted(folder)
                found = list(violations(callers, runs, heard, tasks, plan.is_durable))
                if plan.is_durable:
                    found += durable_violations(callers, step_notes(folder), tasks)
                else:
                    found += lost_by_the_living(runs, tasks, faults.harmed)
                if not found or monotonic() > deadline:
                    break
                await asyncio.sleep(0.5)
            for node in nodes:
                await _check_serves(node)
                if "Traceback" in node.log.read_text():
                    found.append(f"{node.log} has a traceback")
    counts += callers.done
    counts["messages"] = len(callers.sent)
    counts["handler runs"] = len(runs)
    counts["steps begun"] = sum(kind == "step" for kind, _, _ in step_notes(folder))
    counts["tasks resumed"] = sum("attempt" in (it.metadata or ()) for it in tasks.values())
    counts["calls that raised"] = len(callers.errors)
    counts["streams that raised"] = sum(bad for sent in callers.sent for _, bad in sent.streams)
    counts["tasks heard of by webhook"] = len(heard)
    counts["failures heard of by webhook"] = sum(TaskState.FAILED in it for it in heard.values())
    counts.update(f"tasks {task.state.label}" for task in tasks.values())
    (folder / "errors.log").write_text("".join(f"{error!r}\n" for error in callers.errors))
    return counts, found


async def _stored_tasks(client):
    listing = client.list_tasks(context_id=CONTEXT, include_artifacts=True, page_size=100)
    return {task.id: task async for task in listing}


async def _check_serves(node):
    async with A2AClient(node.url, timeout=20) as client:
        task = await client.send(order(f"last{node.port}", chunks=1))
        assert task.state is TaskState.COMPLETED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=DATABASES, action="append", help="default: each")
    parser.add_argument("--handler", choices=HANDLERS, action="append", help="default: each")
    parser.add_argument("--kills", type=int, default=Plan.kills)
    parser.add_argument("--seed", type=int, default=Plan.seed)
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    args = parser.parse_args()
    status = 0
    for handler, kind in product(args.handler or HANDLERS, args.store or DATABASES):
        folder, began = Path(tempfile.mkdtemp(prefix="a2a-faults-")), monotonic()
        plan = Plan(args.seed, args.kills, is_durable=handler == "durable")
        counts, found = asyncio.run(storm(kind, folder, plan))
        took = monotonic() - began
        print(f"{handler} on {kind}, seed {args.seed}, {took:.0f} s: {len(found)} violations")
        print(*(f"{count:8}  {name}" for name, count in sorted(counts.items())), *found, sep="\n")
        if found or args.keep:
            print(f"The logs are in {folder}", flush=True)
        else:
            shutil.rmtree(folder)
        status |= bool(found)
    return status


if __name__ == "__main__":
    raise SystemExit(main())

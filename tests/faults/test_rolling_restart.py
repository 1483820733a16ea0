import asyncio
import re
from types import SimpleNamespace

from a2a_aio import A2AClient, TaskState
from tests.faults.agent import CONTEXT, noted, order, step_notes, text_of, without_takes
from tests.faults.audit import durable_violations, violations
from tests.faults.callers import Callers
from tests.faults.cluster import cluster, webhook
from tests.programs import ROOT, nginx


def documented_config(nodes):
    """The upstream and the location's directives, as the deployment page gives them."""
    page = (ROOT / "docs/deployment.md").read_text()
    ports = (node.port for node in nodes)
    upstream = re.search(r"^upstream .*?}", page, re.DOTALL | re.MULTILINE)[0]
    upstream = re.sub(r"127\.0\.0\.1:\d+", lambda _: f"127.0.0.1:{next(ports)}", upstream)
    return re.search(r"location / {(.*?)}", page, re.DOTALL)[1], upstream


async def test_two_nodes_behind_nginx_restart_with_no_client_error(tmp_path):
    stopping = asyncio.Event()
    async with (
        webhook() as (push, heard),
        cluster(tmp_path, 2) as nodes,
        nginx(tmp_path, *documented_config(nodes)) as url,
        A2AClient(url) as client,
    ):

        async def wait_for_work_on(node):
            async with asyncio.timeout(20):
                while sum(pid == node.process.pid for _, _, pid in noted(tmp_path)) < 15:
                    await asyncio.sleep(0.05)

        callers = Callers(client, push, seed=1, attempts=1)
        async with asyncio.TaskGroup() as group:
            group.create_task(callers.run(50, stopping))
            for node in nodes:
                await wait_for_work_on(node)
                assert await node.stop() == 0
                await node.start()
            await wait_for_work_on(nodes[-1])
            stopping.set()

        assert callers.errors == []
        listing = client.list_tasks(context_id=CONTEXT, include_artifacts=True)
        tasks = {task.id: task async for task in listing}
        # A node that stops delivers what its webhooks are owed.
        assert [await node.stop() for node in nodes] == [0, 0]
    assert list(violations(callers, noted(tmp_path), heard, tasks)) == []
    assert not [task for task in tasks.values() if task.state is TaskState.FAILED]
    assert len(noted(tmp_path)) == len(callers.sent)
    assert len({pid for _, _, pid in noted(tmp_path)}) == 4
    assert all(callers.done[kind] for kind in ("exact streams", "exact subscriptions", "answers"))


async def test_tasks_of_30_seconds_outlast_a_rolling_restart_with_the_default_grace(tmp_path):
    messages = [order(f"m{number}", chunks=600 + number) for number in range(6)]
    async with (
        cluster(tmp_path, 2, durable=True) as nodes,
        nginx(tmp_path, *documented_config(nodes)) as url,
        A2AClient(url) as client,
    ):

        async def send(message):
            return (await client.send(message)).text

        async def stream(message):
            stream, screen = client.stream(message), ""
            async for event in stream:
                screen = stream.text if event.rewrites else screen + event.text
            return screen

        calls = asyncio.gather(*map(send, messages[:3]), *map(stream, messages[3:]))
        await asyncio.sleep(8)
        for node in nodes:
            assert await node.stop() == 0
            await node.start()
        texts = await calls
    assert list(map(without_takes, texts)) == list(map(text_of, messages))
    assert len({pid for _, _, pid in noted(tmp_path)}) >= 3
    assert list(durable_violations(SimpleNamespace(sent=[]), step_notes(tmp_path), {})) == []

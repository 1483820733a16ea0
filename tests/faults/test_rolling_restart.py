import asyncio
import re

from a2a_aio import A2AClient, TaskState
from tests.faults.agent import noted
from tests.faults.audit import violations
from tests.faults.callers import CONTEXT, Callers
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

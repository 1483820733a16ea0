import asyncio

import pytest

from tests.handlers import by_user_header, echo, interview
from tests.wire import http_only, refusal


def ids(page):
    return [task.id for task in page["tasks"]]


@pytest.mark.parametrize("store", [None, "memory://"])
async def test_pages_run_from_the_newest_task_down(start, store):
    agent = (await start(echo, auth=by_user_header, store=store)).with_headers(User="u")
    made = [(await agent.send("hi")).id for _ in range(5)]
    pages = [await agent.list(pageSize=2)]
    await agent.send("made between two pages")
    while token := pages[-1]["nextPageToken"]:
        pages.append(await agent.list(pageSize=2, pageToken=token))
    assert [ids(page) for page in pages] == [made[:2:-1], made[2:0:-1], made[:1]]
    assert (pages[0]["totalSize"], pages[0]["pageSize"]) == (5, 2)


async def test_filters_and_trimming(start):
    agent = (await start(interview, auth=by_user_header)).with_headers(User="u")
    paused = await agent.send("one", contextId="c1")
    await asyncio.sleep(0.005)
    done = await agent.send("done", taskId=(await agent.send("one")).id)
    assert ids(await agent.list(contextId="c1")) == [paused.id]
    assert ids(await agent.list(status=agent.dialect.state("completed"))) == [done.id]
    assert ids(await agent.list(statusTimestampAfter=done["status"]["timestamp"])) == [done.id]
    assert "artifacts" not in (await agent.list())["tasks"][0]
    task = (await agent.list(includeArtifacts=True, historyLength=1))["tasks"][0]
    assert (task.texts, task.history) == (done.texts, ["done"])
    assert "history" not in await agent.get(done.id, historyLength=0)


async def test_anonymous_callers_list_only_by_context(start):
    agent = await start(echo)
    task = await agent.send("hi")
    assert ids(await agent.list()) == []
    assert ids(await agent.list(contextId=task["contextId"])) == [task.id]


@http_only
async def test_a_bad_filter_is_named(start):
    agent = await start(echo)
    for name, value in [
        ("pageSize", 0),
        ("pageSize", 101),
        ("pageToken", "soup"),
        ("status", "soup"),
        ("statusTimestampAfter", "soon"),
        ("historyLength", -1),
    ]:
        error = await refusal(agent.list(**{name: value}))
        assert error.code == -32602 and name in error.message

import asyncio

import pytest
from aiohttp import web
from yarl import URL

from a2a_aio import Limits, PushReceiver, Task, TaskStatusUpdateEvent, UsageError

TOKEN = {"X-A2A-Notification-Token": "s3cret"}
DONE = {"statusUpdate": {"taskId": "t1", "status": {"state": "TASK_STATE_COMPLETED"}}}


@pytest.fixture
def events():
    return []


@pytest.fixture
async def url(serve, events):
    async def note(event):
        if event.metadata:
            raise RuntimeError("the disk is full")
        events.append(event)

    app = web.Application()
    limits = Limits(max_body_bytes=3 * 2**20)
    app.router.add_post("/", PushReceiver(note, token="\ufeffs3cret\r\n", limits=limits).handle)
    return await serve(app)


@pytest.fixture
def post(url, http):
    async def post(headers=TOKEN, **body):
        async with http.post(url, headers=headers, **body) as response:
            assert "disk" not in await response.text()
            return response.status

    return post


@pytest.mark.parametrize("headers", [TOKEN, {"Authorization": "Bearer s3cret"}])
async def test_both_versions_become_typed_events(post, events, headers):
    text = "x" * 2**21
    artifact = {"artifactId": "a", "parts": [{"kind": "text", "text": text}]}
    task = {"kind": "task", "id": "t1", "status": {"state": "completed"}, "artifacts": [artifact]}
    assert [await post(headers, json=body) for body in (DONE, task)] == [204, 204]
    assert list(map(type, events)) == [TaskStatusUpdateEvent, Task]
    assert (events[0].status.state.label, events[1].text) == ("completed", text)


@pytest.mark.parametrize("token", [None, "", "s3cre", "s3cret2", "sécret"])
async def test_a_wrong_token_is_refused(post, events, token):
    headers = {} if token is None else dict.fromkeys(TOKEN, token)
    assert (await post(headers, json=DONE), events) == (401, [])


@pytest.mark.parametrize(("token", "status"), [(b"wrong", b"401"), (b"s3cret", b"413")])
async def test_a_refusal_does_not_wait_for_the_body(url, token, status):
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
    writer.write(
        b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999\r\n"
        b"X-A2A-Notification-Token: %b\r\n\r\n" % token
    )
    assert status in await asyncio.wait_for(reader.readline(), 5)
    writer.close()


async def test_a_body_of_unstated_length_is_bounded(post):
    async def spaces():
        for _ in range(4):
            yield b" " * 2**20

    assert await post(data=spaces()) == 413


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"{}", b"\xff", b'{"task":5}', b"[" * 5000], ids=range(7)
)
async def test_nonsense_is_refused_for_good(post, events, body):
    assert (await post(data=body), events) == (400, [])


async def test_a_callback_that_raises_asks_for_another_try(post, caplog):
    assert await post(json=DONE["statusUpdate"] | {"metadata": {"a": 1}}) == 503
    assert "the disk is full" in caplog.text


@pytest.mark.parametrize("token", [None, "", " ", "a\nb", "é"])
def test_a_token_is_required(token):
    with pytest.raises(UsageError, match="token"):
        PushReceiver(asyncio.sleep, token=token)

import asyncio
import inspect
import json
from functools import partial
from ipaddress import ip_address

import pytest
from aiohttp import web

from a2a_aio import InputRequired, Limits, PushNotifications, TaskState, UsageError
from a2a_aio.push.posting import is_public
from a2a_aio.stores.base import Store
from a2a_aio.stores.records import Save, SaveOutbox
from a2a_aio.testing import Clock
from tests.handlers import Held, by_user_header, echo, interview
from tests.lost_answers import lose_the_answer_to, saves
from tests.wire import V03, briefs, refusal, streamed_text, until

LOOPBACK = PushNotifications(allow_hosts=["127.0.0.1"])


@pytest.fixture
def start(start):
    return partial(start, clock=Clock(speed=10))


class Webhook:
    """Keeps what it took. `status` is its answer, given once `open` is set."""

    def __init__(self, dialect):
        self.dialect, self.status, self.tries = dialect, 200, 0
        self.events, self.headers, self.open = [], [], asyncio.Event()
        self.open.set()

    async def handle(self, request):
        self.tries += 1
        body = await request.json()
        await self.open.wait()
        if self.status == 200:
            self.events.append(self.dialect.event(body))
            self.headers.append(request.headers)
        return web.Response(status=self.status, headers={"Location": "/elsewhere"})

    @property
    def states(self):
        return [event.state for event in self.events if "status" in event]

    async def hears(self, state, times=1):
        await until(lambda: self.states.count(state) >= times)

    def config(self, **fields):
        scheme = {"schemes": ["Bearer"]} if self.dialect is V03 else {"scheme": "Bearer"}
        login = scheme | {"credentials": "s3cret"}
        return {"url": self.url, "token": "t0ken", "authentication": login} | fields

    def inline(self, **fields):
        name = "pushNotificationConfig" if self.dialect is V03 else "taskPushNotificationConfig"
        return {name: self.config(**fields)}


@pytest.fixture
def webhook(serve, dialect):
    async def start():
        hook, app = Webhook(dialect), web.Application()
        app.router.add_post("/{path:.*}", hook.handle)
        hook.url = await serve(app) + "/hook"
        return hook

    return start


class Configs:
    """The four operations, with each version's spelling evened out."""

    def __init__(self, agent, task_id):
        self.agent, self.task_id, self.is_old = agent, task_id, agent.dialect is V03

    def _flat(self, config):
        return (
            config["pushNotificationConfig"] | {"taskId": config["taskId"]}
            if self.is_old
            else config
        )

    def _ids(self, config_id=None):
        task, config = ("id", "pushNotificationConfigId") if self.is_old else ("taskId", "id")
        return {task: self.task_id} | ({config: config_id} if config_id else {})

    async def create(self, config):
        params = {"pushNotificationConfig": config} if self.is_old else config
        return self._flat(await self.agent.call("create push", params | {"taskId": self.task_id}))

    async def get(self, config_id):
        return self._flat(await self.agent.call("get push", self._ids(config_id)))

    async def all(self):
        found = await self.agent.call("list push", self._ids())
        return [self._flat(config) for config in (found if self.is_old else found["configs"])]

    async def delete(self, config_id):
        await self.agent.call("delete push", self._ids(config_id))


async def test_push_is_off_and_undeclared_unless_asked_for(start, webhook):
    agent, hook = await start(echo), await webhook()
    configs = Configs(agent, (await agent.send("hi")).id)
    for call in (
        configs.create(hook.config()),
        configs.all(),
        agent.send("hi", configuration=hook.inline()),
    ):
        assert (await refusal(call)).code == -32003


async def test_a_config_in_a_send_is_listed_and_gets_updates_in_order(start, webhook, dialect):
    async def count(ctx):
        for number in range(30):
            yield f"{number} "
            await asyncio.sleep(0.001)

    agent, hook = await start(count, push=LOOPBACK), await webhook()
    task = await agent.send("hi", wait=False, configuration=hook.inline())
    [config] = await Configs(agent, task.id).all()
    assert (config["taskId"], config["url"]) == (task.id, hook.url)
    await hook.hears("completed")
    assert hook.states == ["working", "completed"]
    text = hook.events[-1].texts[0] if dialect is V03 else streamed_text(hook.events)
    assert text == "".join(f"{number} " for number in range(30))
    assert {event.id for event in hook.events} == {task.id}
    for headers in hook.headers:
        assert headers["Authorization"] == "Bearer s3cret"
        assert headers["X-A2A-Notification-Token"] == "t0ken"


async def test_configs_are_created_replaced_read_and_deleted_by_their_owner(start, webhook):
    limits = Limits(max_push_configs=2)
    agent = await start(echo, push=LOOPBACK, auth=by_user_header, limits=limits)
    ann, hook = agent.with_headers(User="ann"), await webhook()
    task = await ann.send("hi")
    configs = Configs(ann, task.id)
    first = await configs.create(hook.config())
    assert await configs.create(hook.config()) == first == await configs.get(first["id"])
    await configs.create(hook.config(id="a/b"))
    second = await configs.create(hook.config(id="a/b", token="new"))
    assert await configs.all() == [second, first]
    assert "max_push_configs" in (await refusal(configs.create(hook.config(id="c")))).message

    bob = Configs(agent.with_headers(User="bob"), task.id)
    for call in (bob.create(hook.config()), bob.get("a/b"), bob.all(), bob.delete("a/b")):
        assert (await refusal(call)).code == -32001
    for _ in range(2):
        await configs.delete("a/b")
    assert (await refusal(configs.get("a/b"))).code == -32001
    assert await configs.all() == [first]
    assert (await refusal(ann.get(f"{task.id}/hooks"))).code == -32001
    assert (await ann.list())["totalSize"] == 1
    assert not hook.tries


def library_tasks():
    """The asyncio tasks that run our code. aiohttp keeps some of its own for idle connections."""
    return {
        task
        for task in asyncio.all_tasks()
        if getattr(inspect.getmodule(task.get_coro().cr_code), "__name__", "").startswith(
            "a2a_aio."
        )
    }


async def test_each_turn_and_a_cancel_are_heard_whichever_process_they_come_to(start, webhook):
    one, two = [await start(interview, push=LOOPBACK) for _ in range(2)]
    hook = await webhook()
    idle = library_tasks()
    hook.open.clear()
    task = await one.send("a", configuration=hook.inline())
    await until(lambda: hook.tries)
    assert library_tasks() - idle
    hook.open.set()
    await two.send("b", taskId=task.id)
    await until(
        lambda: "heard b" in json.dumps(hook.events) and hook.states[-1] == "input-required"
    )
    # A paused task holds nothing, once its webhooks have heard.
    await until(lambda: library_tasks() <= idle)
    await one.cancel(task.id)
    await hook.hears("canceled")


async def test_a_config_made_on_another_process_hears_the_rest(start, webhook, dialect):
    handler = Held()
    one, two = [await start(handler, push=LOOPBACK) for _ in range(2)]
    early, late, deleted = [await webhook() for _ in range(3)]
    task = await one.send("hi", wait=False, configuration=early.inline())
    configs = Configs(two, task.id)
    await configs.create(late.config())
    unwanted = await configs.create(deleted.config())
    await deleted.hears("working")
    await Configs(one, task.id).delete(unwanted["id"])
    handler.release.set()
    for hook in (early, late):
        await hook.hears("completed")
        assert (hook.events[-1].texts[0] if dialect is V03 else streamed_text(hook.events)) == "ab"
    assert deleted.states == ["working"]


async def test_a_slow_or_failing_webhook_delays_no_one_and_loses_nothing(start, webhook):
    handler = Held()
    agent = await start(handler, push=LOOPBACK)
    slow, failing, quick = [await webhook() for _ in range(3)]
    slow.open.clear()
    failing.status = 503
    task = await agent.send("hi", wait=False, configuration=slow.inline())
    for hook in (failing, quick):
        await Configs(agent, task.id).create(hook.config())
    await quick.hears("working")
    handler.release.set()
    await quick.hears("completed")
    await until(lambda: failing.tries >= 3)
    slow.open.set()
    failing.status = 200
    for hook in (slow, failing):
        await hook.hears("completed")
        assert hook.states == ["working", "completed"]


async def test_after_giving_up_on_updates_the_closing_state_is_still_tried(start, webhook, caplog):
    handler, hook = Held(), await webhook()
    hook.status = 500
    agent = await start(handler, push=LOOPBACK, store="memory://", clock=Clock(speed=2000))
    await agent.send("hi", wait=False, configuration=hook.inline())
    await until(lambda: "Gave up" in caplog.text)
    hook.status = 200
    handler.release.set()
    await hook.hears("completed")
    assert (briefs(hook.events), hook.events[0].texts) == (["task:completed"], ["ab"])
    assert "s3cret" not in caplog.text and hook.url not in caplog.text


async def left_owed(start, serve, webhook):
    """A webhook that was down until its agent had stopped, and is up again."""
    agent, hook = await start(echo, push=LOOPBACK), await webhook()
    hook.status = 503
    await agent.send("hi", configuration=hook.inline())
    await serve.stop(agent.url)
    hook.status = 200
    return hook


async def test_the_closing_state_is_delivered_after_a_restart(start, serve, webhook):
    hook = await left_owed(start, serve, webhook)
    await start(echo, push=LOOPBACK)
    await hook.hears("completed")
    assert (hook.events[-1].texts[0] if hook.dialect is V03 else streamed_text(hook.events)) == "hi"


async def test_a_redirect_is_not_followed(start, webhook):
    agent, hook = await start(echo, push=LOOPBACK), await webhook()
    hook.status = 307
    await agent.send("hi", configuration=hook.inline())
    expected = 2 if hook.dialect is V03 else 3
    await until(lambda: hook.tries >= expected)
    await asyncio.sleep(0.1)
    assert hook.tries == expected


async def test_loopback_is_refused_by_default_however_it_is_spelt(start, webhook, caplog):
    agent, hook = await start(echo, push=PushNotifications()), await webhook()
    for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
        config = hook.inline(url=hook.url.replace("127.0.0.1", host))
        assert "allow_hosts" in (await refusal(agent.send("hi", configuration=config))).message
    # These look like names, and are found out only by where they lead.
    for host in ("0x7f000001", "0x7f.1"):
        caplog.clear()
        await agent.send("hi", configuration=hook.inline(url=hook.url.replace("127.0.0.1", host)))
        await until(lambda: "not a public address" in caplog.text)
    assert not hook.tries


@pytest.mark.parametrize("allowed", ["localhost", "127.0.0.0/8"])
async def test_a_name_or_a_network_can_be_allowed(start, webhook, allowed):
    agent, hook = await start(echo, push=PushNotifications([allowed])), await webhook()
    await agent.send(
        "hi", configuration=hook.inline(url=hook.url.replace("127.0.0.1", "localhost"))
    )
    await hook.hears("completed")


@pytest.mark.parametrize(
    "fields", [{"url": "ftp://127.0.0.1"}, {"url": "http://"}, {"token": "a\r\nX: b"}, {"id": "\0"}]
)
async def test_a_bad_config_is_refused_and_starts_nothing(start, webhook, fields):
    handler = Held()
    agent, hook = await start(handler, push=LOOPBACK), await webhook()
    refused = await refusal(agent.send("hi", configuration=hook.inline(**fields)))
    assert (refused.code, next(iter(fields)) in refused.message) == (-32602, True)
    assert not handler.started


async def test_a_first_webhook_added_while_another_process_resumes_hears_the_end(
    start, webhook, monkeypatch
):
    async def handler(ctx):
        if not ctx.resumed:
            raise InputRequired("And?")

    one, two = [await start(handler, push=LOOPBACK) for _ in range(2)]
    hook, task = await webhook(), await one.send("hi")
    submit, held = Store.submit, []

    def hold_the_resumption(store, write, done):
        if type(write) is Save and write.head.id == task.id and not held:
            held.append((store, write, done))
        else:
            submit(store, write, done)

    monkeypatch.setattr(Store, "submit", hold_the_resumption)
    answer = asyncio.create_task(one.send("this", taskId=task.id))
    await until(lambda: held)
    await Configs(two, task.id).create(hook.config())
    submit(*held[0])
    assert (await answer).state == "completed"
    await hook.hears("completed")


def test_addresses_are_classified_without_connecting():
    private = """
        0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 169.254.169.254 172.16.0.1 192.0.0.192 192.168.0.1
        198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fe80::1 fec0::1 fc00::1
        ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1
    """
    assert [text for text in private.split() if is_public(ip_address(text))] == []
    for text in ("93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"):
        assert is_public(ip_address(text))
    with pytest.raises(UsageError, match="allow_hosts"):
        PushNotifications(["http://hooks.example"])


@pytest.mark.parametrize("dialect", ["1.0"], indirect=True)
async def test_a_takeover_whose_answer_is_lost_still_delivers(start, serve, webhook, monkeypatch):
    hook = await left_owed(start, serve, webhook)
    lose_the_answer_to(monkeypatch, lambda write: type(write) is SaveOutbox)
    await start(echo, push=LOOPBACK)
    await hook.hears("completed")


@pytest.mark.parametrize("dialect", ["1.0"], indirect=True)
async def test_a_cancel_that_fails_and_is_applied_later_is_still_heard(start, webhook, monkeypatch):
    agent, hook = await start(interview, push=LOOPBACK), await webhook()
    task = await agent.send("hi", configuration=hook.inline())
    await hook.hears("input-required")
    lose_the_answer_to(monkeypatch, saves(TaskState.CANCELED), applied_after=0.2)
    assert (await refusal(agent.cancel(task.id))).code == -32603
    await hook.hears("canceled")

"""What the log says of turns and refusals, and a handler's start hook."""

import logging

import pytest
from aiohttp import web

from a2a_aio import A2AError, A2AServer, create_app
from a2a_aio.testing import Tokens, connect
from tests.handlers import echo
from tests.skills.test_skills import office


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.DEBUG, "a2a_aio")
    fields = ("task", "caller", "skill", "outcome")
    return lambda: [
        tuple(getattr(record, name) for name in fields)
        for record in caplog.records
        if hasattr(record, "outcome") and record.duration >= 0 and record.levelname == "INFO"
    ]


async def test_each_turn_and_each_refusal_has_a_line_with_no_text_of_a_message(lines, caplog):
    tokens = Tokens()
    admin, user = tokens.mint("ann\nFORGED", scopes=["admin"]), tokens.mint("bob")
    async with connect(office(scopes=["admin"]), auth=tokens.validator) as client:
        asked = await client.send({"order": "s3cret", "cents": 500}, auth_token=admin)
        await client.send("s3cret", task_id=asked.id, auth_token=admin)
        for content, options in [
            ("s3cret", {}),
            ({"order": "s3cret", "cents": 1}, {"auth_token": user, "skill": "refund"}),
            ("s3cret", {"auth_token": user, "skill": "s3cret"}),
            ({"query": "a", "s3cret": 1}, {"auth_token": user, "skill": "search"}),
            ("s3cret", {"auth_token": user, "task_id": asked.id}),
        ]:
            with pytest.raises(A2AError):
                await client.send(content, **options)
    assert lines() == [
        (asked.id, "ann\nFORGED", "refund", "input-required"),
        (asked.id, "ann\nFORGED", "refund", "completed"),
        (None, None, None, "HTTP 401"),
        (None, "bob", "refund", "HTTP 403"),
        (None, "bob", None, "INVALID_PARAMS"),
        (None, "bob", "search", "INVALID_PARAMS"),
        (asked.id, "bob", None, "TASK_NOT_FOUND"),
    ]
    assert "s3cret" not in repr([vars(record) for record in caplog.records])
    assert "\nFORGED" not in caplog.text and user not in caplog.text


async def test_a_plain_handlers_line_has_no_skill_of_the_callers_making(lines):
    async with connect(echo) as client:
        task = await client.send("hi", skill="s3cret")
    assert lines() == [(task.id, "", None, "completed")]


async def test_a_flood_of_one_refusal_is_cut_short_and_hides_no_other(serve, http, lines):
    tokens = Tokens()
    url = await serve(echo, auth=tokens.validator)
    for _ in range(50):
        await http.post(url, json={})
    await http.post(url, data=b"{", headers={"Authorization": f"Bearer {tokens.mint()}"})
    assert [line[-1] for line in lines()] == ["HTTP 401"] * 10 + ["PARSE_ERROR"]


async def test_a_hosts_own_route_logs_its_refusals_too(lines):
    async with A2AServer(echo, auth=Tokens().validator, store="memory://") as server:
        with pytest.raises(web.HTTPUnauthorized):
            await server.handle_rpc({}, headers={})
    assert lines() == [(None, None, None, "HTTP 401")]


class Pooled:
    def __init__(self, fails=False):
        self.log, self._fails = [], fails

    async def astart(self):
        self.log.append("start")
        if self._fails:
            raise OSError("no database")

    async def __call__(self, ctx):
        self.log.append("turn")

    async def aclose(self):
        self.log.append("close")


async def test_a_handler_object_is_started_before_its_first_turn():
    async with connect(handler := Pooled()) as client:
        await client.send("go")
    assert handler.log == ["start", "turn", "close"]
    with pytest.raises(OSError, match="no database"):
        await A2AServer(Pooled(fails=True)).__aenter__()


@pytest.mark.parametrize("own_path", [None, "/", "/{anything:.*}"])
async def test_the_root_says_what_this_is_unless_the_app_has_a_page_there(serve, http, own_path):
    async def own(request):
        return web.Response(text="Ours")

    app = create_app(echo, name="<b>Chef</b>")
    if own_path:
        app.router.add_get(own_path, own)
    async with http.get(await serve(app)) as response:
        text = await response.text()
    line = "This is the A2A agent <b>Chef</b>. Its card is at /.well-known/agent-card.json\n"
    assert (response.content_type, text) == ("text/plain", "Ours" if own_path else line)

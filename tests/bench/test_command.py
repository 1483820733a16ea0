"""`a2a-aio bench` as a process, on loopback. No test asserts that anything was fast."""

import asyncio
import json
import os
import signal
import ssl
import sys
import time
from asyncio.subprocess import PIPE
from html.parser import HTMLParser
from pathlib import Path

import psutil
import pytest
import trustme
from aiohttp import web

from a2a_aio import Caller, JWTValidator, TaskFailed, create_app
from a2a_aio.auth import IssuerClient, TokenIssuer, generate_key_pair, hash_secret
from a2a_aio.cli import main
from tests.interop.sdk_agent import WORDS, sdk_agent
from tests.programs import ROOT, free_port, serving

HOSTILE = "<script>alert(1)</script>[/red]\x1b[2J$\\x$"


async def start(*args, before=""):
    program = f"import sys\n{before}\nfrom a2a_aio.cli import main\nsys.exit(main())"
    env = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "200"}
    command = (sys.executable, "-c", program, "bench", *map(str, args))
    return await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE, env=env)


async def run(*args, before=""):
    process = await start(*args, before=before)
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


async def bench(*args, before="", file="report.json"):
    code, out, err = await run(*args, "--json", file, before=before)
    assert Path(file).exists(), err
    report = json.loads(Path(file).read_text())
    assert code == bool(report["failed"]), err
    return report, out


def totals(report):
    return report["completed"], report["failed"], report["chunks"]


async def words(ctx):
    for word in ctx.text.split():
        yield word
        await asyncio.sleep(0.01)


async def forever(ctx):
    await asyncio.Event().wait()


async def test_each_binding_and_version_of_our_server():
    port = free_port()
    offers = [("JSONRPC", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "1.0")]
    async with serving(port) as server:
        load = (f"http://127.0.0.1:{port}", "--streams", 5, "--message", "é b", "--pid", server.pid)
        results = await asyncio.gather(
            bench(*load, "--processes", 2, file="1"),
            bench(*load, "--a2a-version", "0.3", file="2"),
            bench(*load, "--binding", "rest", file="3"),
        )
    for offer, (report, out) in zip(offers, results, strict=True):
        assert (report["binding"], report["version"]) == offer
        assert totals(report) == (5, 0, 20)
        (step,) = report["runs"]
        counts = {name: timing["count"] for name, timing in step["timings_ms"].items()}
        assert (counts["first_event"], counts["first_chunk"], counts["chunk_gap"]) == (5, 5, 15)
        # The demo sleeps 50 ms before each of its four words.
        assert step["timings_ms"]["total"]["p50"] > 190
        assert step["server"]["cpu_us_per_operation"] > 0
        assert step["server"]["memory_peak_bytes"] > 2**20
        assert "p99.9" in out


async def test_the_official_server():
    async def check(version, binding):
        async with sdk_agent(version, binding=binding) as url:
            load = ("--streams", 3, "--message", "count")
            report, _ = await bench(url, *load, file=version + binding)
        assert (report["binding"], report["version"]) == (binding, version)
        assert totals(report) == (3, 0, 3 * len(WORDS))

    await asyncio.gather(
        check("1.0", "JSONRPC"), check("0.3", "JSONRPC"), check("1.0", "HTTP+JSON")
    )


async def test_a_stall_is_not_hidden_at_a_fixed_rate(serve):
    calls = 0

    async def stalls_once(ctx):
        nonlocal calls
        calls += 1
        if calls == 5:
            time.sleep(0.6)
        return "done"

    report, _ = await bench(await serve(stalls_once), "--rate", 50, "--duration", 1, "--blocking")
    assert totals(report) == (50, 0, 0)
    # Thirty requests fell due during the stall. A caller that waited would have seen one.
    assert dict(report["runs"][0]["timings_ms"]["total"]["curve"])[80] > 300


async def test_the_generators_own_stall_is_timed_and_admitted(serve):
    called = asyncio.Event()

    async def reply(ctx):
        called.set()
        return "done"

    process = await start(await serve(reply), "--rate", 50, "--duration", 1, "--json", "r.json")
    await called.wait()
    (worker,) = psutil.Process(process.pid).children()
    worker.suspend()
    await asyncio.sleep(0.6)
    worker.resume()
    out, _ = await process.communicate()
    (step,) = json.loads(Path("r.json").read_text())["runs"]
    assert step["completed"] == 50
    assert dict(step["timings_ms"]["first_event"]["curve"])[80] > 300
    assert "late" in step["generator"]["bottleneck"]
    assert b"The generator was a bottleneck" in out


async def test_a_sweep_holds_each_concurrency_with_a_token(serve):
    async def by_token(request):
        headers = request.headers.get("Authorization"), request.headers.get("X-Team")
        return Caller("ann") if headers == ("Bearer s3cret", "red") else None

    url = await serve(words, auth=by_token)
    login = ("--token", "s3cret", "--header", "x-team: red")
    (report, out), (refused, _) = await asyncio.gather(
        bench(url, "--sweep", "1,3", "--duration", 0.3, *login),
        bench(url, "--streams", 2, file="refused"),
    )
    assert [step["peak_open"] for step in report["runs"]] == [1, 3]
    assert report["chunks"] == report["completed"] >= 4
    assert "s3cret" not in out + json.dumps(report)
    assert refused["runs"][0]["errors"]["HTTP 401"]["count"] == 2


@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
async def test_every_request_names_the_tenant(serve, binding):
    seen = []

    async def note_tenant(ctx):
        seen.append(ctx.tenant)
        return "done"

    flags = ("--streams", 3, "--binding", binding, "--tenant", "north inn")
    report, _ = await bench(await serve(note_tenant), *flags)
    assert totals(report) == (3, 0, 3)
    assert seen == ["north inn"] * 3


@pytest.mark.parametrize("is_in_card", [True, False])
async def test_client_credentials_over_https(aiohttp_server, monkeypatch, is_in_card):
    async def name_caller(ctx):
        assert ctx.caller.subject == "loader"
        return "done"

    private, public = generate_key_pair("ES256")
    port = free_port()
    url = f"https://127.0.0.1:{port}"
    auth, token_url = JWTValidator(public_key=public, audience="chef"), f"{url}/oauth/token"
    app = create_app(name_caller, auth=auth, token_url=token_url if is_in_card else None)
    loader = IssuerClient(id="loader", secret_hash=hash_secret("s3cret"), audiences=["chef"])
    TokenIssuer(private, issuer="inn", clients=[loader]).setup(app)
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    await aiohttp_server(app, port=port, ssl=tls)
    flags = [url, "--streams", 3, "--client-id", "loader"]
    flags += [] if is_in_card else ["--token-url", token_url]
    monkeypatch.setenv("A2A_CLIENT_SECRET", "s3cret")

    code, _, err = await run(*flags)
    assert code == 1 and "certificate" in err.lower()

    authority.cert_pem.write_to_path("authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
    report, out = await bench(*flags)
    assert totals(report) == (3, 0, 3)
    assert "eyJ" not in out + json.dumps(report)


async def test_idle_streams_beat_beyond_the_soft_file_limit(serve):
    before = "from resource import *\nsetrlimit(RLIMIT_NOFILE, (40, getrlimit(RLIMIT_NOFILE)[1]))"
    url = await serve(forever, heartbeat_interval=0.1)
    report, _ = await bench(url, "--idle", 70, "--duration", 0.6, before=before)
    (step,) = report["runs"]
    assert (totals(report), step["held"]) == ((0, 0, 0), 70)
    assert step["timings_ms"]["heartbeat_gap"]["count"] == step["heartbeats"] >= 70
    assert step["timings_ms"]["heartbeat_gap"]["p50"] > 50


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


async def test_runs_are_compared_and_server_text_stays_text(serve):
    async def fails(ctx):
        raise TaskFailed(HOSTILE)

    (_, out), _ = await asyncio.gather(
        bench(await serve(fails, name=HOSTILE), file="bad.json"),
        bench(await serve(words), "--message", "a b", "--label", "Good", file="good.json"),
    )
    assert "\x1b" not in out
    assert out.count("<script>alert(1)</script>[/red]\\x1b[2J") == 2
    compare = ["bench", "--compare", "bad.json", "good.json", "--html", "p.html"]
    assert await asyncio.to_thread(main, compare) == 0
    page = Page(Path("p.html").read_text())
    assert "svg" in page.tags and "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert all(text in page.text for text in ("Good", "task failed", "<script>alert(1)</script>"))


async def test_ctrl_c_ends_the_load(serve):
    called = asyncio.Event()

    async def waits(ctx):
        called.set()
        await forever(ctx)

    process = await start(await serve(waits), "--timeout", 20)
    await called.wait()
    (worker,) = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGINT)
    _, err = await process.communicate()
    assert (process.returncode, err, worker.is_running()) == (130, b"", False)


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        ("{closed}", "no answer from"),
        ("{empty}", "no agent card"),
        ("{closed} --json missing/r.json", "cannot write"),
        ("{closed} --pid 2147483647", "cannot measure"),
        ("{closed} --duration 5", "--duration needs"),
        ("--compare other.json --html p.html", "is not a report"),
        ("--compare other.json --html other.json", "would be overwritten"),
    ],
)
async def test_what_cannot_run_is_one_sentence(serve, capsys, args, phrase):
    Path("other.json").write_text("{}")
    urls = {"closed": f"http://127.0.0.1:{free_port()}", "empty": await serve(web.Application())}
    code = await asyncio.to_thread(main, ["bench", *args.format(**urls).split()])
    out, err = capsys.readouterr()
    assert (code, out, err.count("\n")) == (1, "", 1), err
    assert phrase in err


async def test_the_extra_is_needed_only_to_run():
    names = ("hdrh", "httptools", "jinja2", "matplotlib", "psutil", "rich")
    before = f"sys.modules.update(dict.fromkeys({names}))"
    (code, out, _), (failure, _, err) = await asyncio.gather(
        run("--help", before=before), run(f"http://127.0.0.1:{free_port()}", before=before)
    )
    assert (code, "--streams" in out) == (0, True)
    assert (failure, "a2a-aio[bench]" in err) == (1, True)


async def test_a_card_that_misstates_its_version(serve):
    async def card(request):
        offer = {"url": f"{url}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        return web.json_response({"name": "Old", "supportedInterfaces": [offer]})

    async def rpc(request):
        code = -32001 if (await request.json())["method"] == "tasks/get" else -32601
        return web.json_response({"id": 1, "error": {"code": code, "message": "no"}})

    app = web.Application()
    app.add_routes([web.get("/.well-known/agent-card.json", card), web.post("/rpc", rpc)])
    url = await serve(app)
    report, _ = await bench(url, "--streams", 1)
    assert (report["version"], report["url"]) == ("0.3", f"{url}/rpc")


async def test_a_card_cannot_send_the_token_elsewhere(serve, capsys):
    reached = []

    async def other(request):
        reached.append(request)
        return web.Response()

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", other)
    url = await serve(words, url=await serve(app))
    assert await asyncio.to_thread(main, ["bench", url, "--token", "s3cret"]) == 1
    assert ("go only to" in capsys.readouterr().err, reached) == (True, [])

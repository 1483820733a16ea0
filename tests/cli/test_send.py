import asyncio
import json

from aiohttp import web

from a2a_aio import Part, TaskFailed
from a2a_aio.cli import main


async def test_data_stays_json_and_degradation_is_said(serve, capsys):
    async def reply(ctx):
        ctx.degrade("rate_limited")
        return {"note": "a\x7f\x9bb"}

    assert await asyncio.to_thread(main, ["send", await serve(reply), "soup"]) == 0
    out, err = capsys.readouterr()
    assert out.isascii()
    assert json.loads(out) == {"note": "a\x7f\x9bb"}
    assert "degraded: rate_limited" in err


async def test_files_and_data_go_in_as_they_are(serve, run, tmp_path):
    seen = []

    async def keep(ctx):
        seen.extend(ctx.message.parts)
        return "Thanks"

    content = b"\xef\xbb\xbfa,b\r\n\xff\x00"
    (tmp_path / "é.csv").write_bytes(content)
    (tmp_path / "empty").touch()
    (tmp_path / "order.json").write_bytes(b'\xef\xbb\xbf{"n": 9007199254740993,\r\n"a": null}\r\n')
    flags = ["--file", tmp_path / "é.csv", "--file", "empty", "--data", "@order.json"]
    result = await run("send", await serve(keep), *flags, "--data", '"x"', "--", "-look")
    assert result == (0, "Thanks\n", "")
    assert seen == [
        Part(text="-look"),
        Part(data={"n": 9007199254740993, "a": None}, media_type="application/json"),
        Part(data="x", media_type="application/json"),
        Part(raw=content, filename="é.csv", media_type="text/csv"),
        Part(raw=b"", filename="empty", media_type="application/octet-stream"),
    ]


async def test_a_file_past_the_limit_is_refused(run, tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(2**30)
    code, _, err = await run("send", "nowhere", "--file", "big")
    assert (code, "limit of 128 MiB" in err) == (1, True)


async def test_remote_names_stay_in_the_folder_and_replace_nothing(serve, run, tmp_path):
    names = {
        "../up.txt": "up.txt",
        str(tmp_path / "absolute.txt"): "absolute.txt",
        "..\\..\\back.txt": "back.txt",
        "..": "file.png",
        ".profile": "profile",
        "-rf": "rf",
        "nul.txt": "_nul.txt",
        "a\x00\x1b\u202e:b": "a____b",
        "é" * 300 + ".txt": "é" * 90 + ".txt",
        "mine.txt": "mine-2.txt",
        "again/mine.txt": "mine-3.txt",
        "link": "link-2",
    }
    fetched = []

    async def note_fetch(request):
        fetched.append(request)
        return web.Response()

    elsewhere = web.Application()
    elsewhere.router.add_get("/far", note_fetch)
    far = f"{await serve(elsewhere)}/far"

    async def give(ctx):
        for name in names:
            yield Part(raw=name.encode(), filename=name, media_type="image/png")
        yield Part(url=far, filename="far.txt")

    out = tmp_path / "out"
    out.mkdir()
    (out / "mine.txt").write_text("mine")
    (out / "link").symlink_to(tmp_path / "target")
    url, before = await serve(give, store="memory://"), set(tmp_path.iterdir())
    code, _, err = await run("send", url, "go", "--out", "out")
    assert (code, far in err, fetched) == (0, True, []), err
    assert set(tmp_path.iterdir()) == before
    saved = {path.read_text(): path.name for path in out.iterdir() if not path.is_symlink()}
    assert saved == names | {"mine": "mine.txt"}


async def test_a_failed_task_keeps_its_files(serve, run, tmp_path):
    async def give(ctx):
        yield Part(raw=b"half", filename="half.txt")
        raise TaskFailed("no gas")

    assert (await run("send", await serve(give), "go", "--out", "new/out"))[0] == 1
    assert (tmp_path / "new/out/half.txt").read_text() == "half"


async def test_json_stays_json_in_a_narrow_encoding(serve, run, monkeypatch):
    async def echo(ctx):
        return ctx.data()

    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    _, out, _ = await run("send", await serve(echo), "--data", '{"a": "é🍲"}')
    assert json.loads(out) == {"a": "é🍲"}

import asyncio
import json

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

"""The survey's part on typed skills and conversation memory."""

from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel

from a2a_aio import Context, Skills
from a2a_aio.testing import connect

from .timing import timed

TURNS = 1_000
skills = Skills()


@dataclass
class Row:
    n: int
    tags: list[str]


class Model(BaseModel):
    n: int
    tags: list[str]


@skills.skill
async def dataclasses(rows: list[Row]) -> list[Row]:
    """Gives its rows back."""
    return rows


@skills.skill
async def models(rows: list[Model]) -> list[Model]:
    """Gives its rows back."""
    return rows


@skills.skill
async def chat(ctx: Context, last: int | None) -> str:
    """Remembers a kilobyte in each turn."""
    ctx.remember({"said": "soup " * 200})
    return str(len(await ctx.recall(last=last)))


async def survey(store: str) -> None:
    async with connect(skills, name="Typed", store=store) as client:
        for skill in ("dataclasses", "models"):
            for count in (1, 50_000):
                order = {"rows": [{"n": n, "tags": ["a", "é"]} for n in range(count)]}
                send = partial(client.send, order, skill=skill)
                await timed(f"a skill that takes and gives {skill}: {count:,}", send)
        turn = partial(client.conversation().send, skill="chat")
        await timed("the first turns that recall", partial(turn, {"last": 20}))
        for _ in range(TURNS):
            await turn({"last": 1})
        await timed(f"turn {TURNS:,}, which recalls the last 20", partial(turn, {"last": 20}))
        await timed(f"turn {TURNS:,}, which recalls them all", partial(turn, {"last": None}))

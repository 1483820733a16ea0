"""A lead hands work to a team, and saves the team's context loading on a simple request."""

import asyncio

from a2a_aio import Context, InputRequired
from a2a_aio.delegation import Team, Teams
from a2a_aio.testing import serve


async def recall(ctx: Context) -> str:
    await asyncio.sleep(0.3)  # Stands for a search of the agent's memory.
    return "no onions"


async def take_stock(ctx: Context) -> list[str]:
    await asyncio.sleep(0.4)  # Stands for reading files.
    return ["leeks", "potatoes"]


async def kitchen(ctx: Context) -> str:
    if ctx.lightweight_context:
        return "We are open until ten."
    if not ctx.resumed:
        raise InputRequired("For how many?")
    return f"Soup of {' and '.join(ctx.loaded['stock'])} for {ctx.text}, {ctx.loaded['memory']}."


async def main() -> None:
    loaders = {"memory": recall, "stock": take_stock}
    async with (
        serve(kitchen, context_loaders=loaders) as url,
        Teams([Team(name="kitchen", url=url)]) as teams,
    ):
        asked = await teams.delegate_to_team("kitchen", "Soup")
        full = await teams.delegate_to_team("kitchen", "four", task_id=asked.task_id)
        light = await teams.delegate_to_team("kitchen", "Open?", lightweight_context=True)
    for result in (asked, full, light):
        print(f"{result.status:9}{result.duration * 1000:5.0f} ms  {result.text}")
    print(f"The lightweight call saved {(full.duration - light.duration) * 1000:.0f} ms.")


if __name__ == "__main__":
    asyncio.run(main())

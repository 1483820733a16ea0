"""A local node asks a question, and a remote agent reviews what it then writes."""

import asyncio
from dataclasses import dataclass

from a2a_aio import Context, InputRequired
from a2a_aio.flow import Runtime, Step, agent, remote_agent
from a2a_aio.testing import serve


@dataclass
class Order:
    text: str


@dataclass
class Draft:
    text: str


@dataclass
class Answer:
    text: str


@agent(consumes=[Order], produces=[Draft])
async def write(order: Order, run: Step) -> Draft:
    if not run.resumed:
        raise InputRequired("For how many?")
    return Draft(f"{order.text} for {run.answer}.")


async def critic(ctx: Context) -> str:
    ctx.progress("Tasting")
    return f"{ctx.text} Approved."


async def main() -> None:
    async with serve(critic) as url:
        review = remote_agent("review", url, consumes=[Draft], output_type=Answer)
        async with Runtime([write, review]) as runtime:
            run = await runtime.run(Order("Leek soup"), on_announce=print)
            print(run.pending[0].text)
            await run.resume(run.pending[0].id, "four")
    print(run.all(Answer)[-1].data.text)
    print(run.mermaid())


if __name__ == "__main__":
    asyncio.run(main())

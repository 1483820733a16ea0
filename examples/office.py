"""Three typed skills in one agent: a PDF in and a model out, a search, and an approved refund."""

import asyncio
import re
from dataclasses import dataclass
from typing import Annotated

from aiohttp import web

from a2a_aio import A2AClient, A2AServer, Context, Part, Skills, TaskRejected, durable
from a2a_aio.testing import Tokens

POLICIES = ["Refunds need a manager.", "Invoices are due in 30 days.", "Refunds take a week."]


@dataclass
class Invoice:
    order: str
    cents: int


@dataclass
class Receipt:
    order: str
    cents: int
    approved_by: str


office = Skills()
# Stands for a manager's inbox. It holds the ids of the tasks that wait for them.
inbox: asyncio.Queue[str] = asyncio.Queue()


@office.skill
async def read_invoice(pdf: Annotated[bytes, "application/pdf"]) -> Invoice:
    """Finds the order and the total in an invoice."""
    # Stands for a real PDF reader.
    if not (found := re.search(rb"Order (\w+), total \$(\d+)\.(\d\d)", pdf)):
        raise TaskRejected("This PDF holds no invoice.")
    return Invoice(found[1].decode(), int(found[2] + found[3]))


@office.skill
async def search(query: str, limit: int = 5) -> list[str]:
    """Searches the shop's policies."""
    return [policy for policy in POLICIES if query.lower() in policy.lower()][:limit]


@office.skill(scopes=["refunds"])
@durable
async def refund(ctx: Context, invoice: Invoice) -> Receipt:
    """Refunds an order, once a manager has approved it."""
    await ctx.step("tell the manager", inbox.put, ctx.task_id)
    manager = await ctx.wait("approval", timeout=7 * 86_400)
    return Receipt(invoice.order, invoice.cents, manager)


async def manage(server: A2AServer) -> None:
    while True:
        await server.tasks.signal(await inbox.get(), "approval", "the day manager")


async def main() -> None:
    tokens = Tokens()
    server = A2AServer(office, name="Office", auth=tokens.validator, store="memory://")
    server.setup(app := web.Application())
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    manager = asyncio.create_task(manage(server))
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    async with A2AClient(url, auth_token=tokens.mint("clerk", scopes=["refunds"])) as client:
        pdf = Part(raw=b"%PDF-1.7 (Order A1, total $18.00)", media_type="application/pdf")
        print(invoice := (await client.send(pdf)).data(Invoice))
        print((await client.send({"query": "refund", "limit": 1})).data(list[str]))
        print((await client.send(invoice, skill="refund")).data(Receipt))
    manager.cancel()
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())

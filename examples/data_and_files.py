"""A typed order and a CSV file go in; a typed bill and another file come back."""

import asyncio
import csv
import io
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec

from a2a_aio import Context, Part, RemoteTaskError, TaskRejected
from a2a_aio.testing import connect


class Order(msgspec.Struct):
    dish: str
    guests: Annotated[int, msgspec.Meta(gt=0)]


class Bill(msgspec.Struct):
    cents: int


async def cashier(ctx: Context) -> AsyncIterator[Bill | Part]:
    """Prices an order from the price list that comes with it."""
    order = ctx.data(Order)
    if not ctx.files or ctx.files[0].raw is None:
        raise TaskRejected("Attach the price list as a CSV file.")
    rows = csv.DictReader(io.StringIO(ctx.files[0].raw.decode("utf-8-sig"), newline=""))
    prices = {row["dish"]: int(row["cents"]) for row in rows}
    if order.dish not in prices:
        raise TaskRejected(f"The price list has no {order.dish}.")
    bill = Bill(cents=prices[order.dish] * order.guests)
    yield bill
    receipt = f"{order.guests} x {order.dish}: {bill.cents} cents"
    yield Part(raw=receipt.encode(), filename="receipt.txt", media_type="text/plain")


async def main() -> None:
    prices = Part(raw=b"dish,cents\nsoup,450\n", filename="prices.csv", media_type="text/csv")
    async with connect(cashier) as client:
        reply = await client.send([Order("soup", guests=4), prices])
        print(reply.data(Bill))
        print(reply.files[0].filename, reply.files[0].raw)
        try:
            await client.send([{"dish": "soup", "guests": 0}, prices])
        except RemoteTaskError as error:
            print(f"{error.state.label}: {error.reason}")


if __name__ == "__main__":
    asyncio.run(main())

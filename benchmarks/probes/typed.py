"""The probe as one of three typed skills, which echoes an order."""

import msgspec

from a2a_aio import Context, Skills, create_app

from .hosting import serve_aiohttp


class Order(msgspec.Struct):
    text: str
    count: int


probe = Skills()


@probe.skill
async def echo(order: Order) -> Order:
    return order


@probe.skill
async def search(query: str, limit: int = 5) -> list[str]:
    return [query] * limit


@probe.skill(default=True)
async def chat(ctx: Context) -> str:
    return ctx.text


if __name__ == "__main__":
    serve_aiohttp(create_app(probe, name="Probe"))

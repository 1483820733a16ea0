"""The agent that the page is tried on. A message's text picks what its default skill does."""

import asyncio
import struct
import zlib
from dataclasses import dataclass, field
from typing import Literal

from a2a_aio import Artifact, Context, InputRequired, Message, Part, Skills, TaskFailed

MARKUP = "<img src=x onerror=alert(1)><script>alert(1)</script>"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'


def png(width, height):
    def chunk(kind, body):
        checksum = zlib.crc32(kind + body)
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    rows = zlib.compress((b"\0" + b"\x80" * width) * height)
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


@dataclass
class Address:
    street: str


@dataclass
class Order:
    dish: str
    guests: int = 1
    size: Literal["small", "large"] = "small"
    is_urgent: bool = False
    extras: list[str] = field(default_factory=list)
    address: Address | None = None
    prices: dict[str, float] | None = None


def kitchen(go_on=None):
    """`go_on` is an event that lets a slow answer finish."""
    skills = Skills()

    @skills.skill
    async def order(order: Order) -> Order:
        """Takes an order."""
        return order

    @skills.skill(default=True, examples=["Soup"])
    async def chat(ctx: Context):
        """Talks about food."""
        if ctx.resumed:
            yield f"Soup for {ctx.text}"
        elif ctx.files:
            yield list(ctx.files)
        elif ctx.text == "ask":
            raise InputRequired("For how many?")
        elif ctx.text == "fail":
            raise TaskFailed("no gas")
        elif ctx.text == "slow":
            ctx.progress("Chopping")
            yield "First half, "
            await (go_on or asyncio.Event()).wait()
            yield "second half."
        elif ctx.text == "draft":
            yield Artifact(artifact_id="answer", parts=[Part("A draft")])
            await go_on.wait()
            yield Artifact(artifact_id="answer", parts=[Part("The real thing")])
            await asyncio.Event().wait()
        elif ctx.text == "markup":
            ctx.progress(MARKUP)
            yield MARKUP
            yield Part(raw=SVG, filename="a.svg", media_type="image/svg+xml")
            yield Part(raw=MARKUP.encode(), filename="../\u202elmth.html", media_type="text/html")
            yield Part(url="http://127.0.0.1:9/a.png", filename=MARKUP, media_type="image/png")
            yield Message.agent(MARKUP)
        else:
            yield f"{ctx.caller.subject or 'You'} said: {ctx.text}"

    return skills


agent = kitchen()

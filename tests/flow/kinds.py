from dataclasses import dataclass
from datetime import date

import msgspec

from a2a_aio.flow import agent


class Order(msgspec.Struct):
    text: str


@dataclass
class Draft:
    text: str


class Answer(msgspec.Struct):
    text: str


class Count(msgspec.Struct):
    n: int
    day: date = date(2030, 1, 2)


@agent(consumes=[Order], produces=[Draft])
async def write(order, run):
    """Writes a draft."""
    run.announce("Writing")
    return Draft(order.text)


def texts(artifacts):
    return [held.data.text for held in artifacts]

"""What load to make, and where."""

from typing import Any, Literal

import msgspec

from ..protocol.model import NULL, Part
from .target import Target

Mode = Literal["streams", "concurrency", "rate", "idle"]


class Address(msgspec.Struct, frozen=True):
    """A `Target` in a form that can be handed to another process."""

    url: str
    binding: str
    version: str
    tenant: str | None
    headers: dict[str, str]

    def target(self) -> Target:
        return Target(
            self.url,
            binding=self.binding,
            version=self.version,
            headers=self.headers,
            tenant=self.tenant,
        )


class Plan(msgspec.Struct, frozen=True):
    mode: Mode
    # Streams, callers, or requests a second.
    size: float
    message: str
    duration: float
    timeout: float
    blocking: bool = False
    skill: str | None = None
    # The values of data parts, which go after the message's text.
    data: list[Any] = []

    @property
    def parts(self) -> list[Part]:
        """With data, a message that is empty is left out."""
        text = [Part(self.message)] if self.message or not self.data else []
        return text + [
            Part(data=NULL if it is None else it, media_type="application/json") for it in self.data
        ]

    @property
    def requests(self) -> int | None:
        """None where the server's speed decides."""
        if self.mode == "rate":
            return max(1, round(self.size * self.duration))
        return None if self.mode == "concurrency" else int(self.size)

    @property
    def tick(self) -> float:
        """The seconds that one point of the timeline covers."""
        return max(0.1, (self.timeout / 10 if self.mode == "streams" else self.duration) / 60)

    @property
    def title(self) -> str:
        size = f"{self.size:,.10g}"
        calls = ("send" if self.blocking else "stream") + "s" * (self.size != 1)
        return {
            "streams": f"{size} {calls} at once",
            "concurrency": f"{size} {calls} at a time for {self.duration:g} s",
            "rate": f"{size} {calls} a second for {self.duration:g} s",
            "idle": f"{size} idle {calls} for {self.duration:g} s",
        }[self.mode]


class Job(msgspec.Struct, frozen=True):
    """One process's part of a plan: every `processes`-th request or caller, from `index`."""

    address: Address
    plan: Plan
    index: int
    processes: int

    def share(self, count: float) -> range:
        return range(self.index, int(count), self.processes)

"""What load to make, and where."""

from __future__ import annotations

from typing import Literal

import msgspec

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

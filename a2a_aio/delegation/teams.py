"""The named agents that a lead agent may hand work to."""

import asyncio
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, Unpack

from .._util.extras import extra
from .._util.observer import Observer
from ..auth.caller import HandlerContext
from ..protocol.errors import UsageError
from ..protocol.hints import MAX_DEPTH
from .delegate import Delegate, DelegationOptions
from .result import DelegationResult
from .team import Team, team_from
from .tools import TeamsTool


class Teams:
    """Keeps one client for each team, so that connections and tokens are reused."""

    def __init__(
        self,
        teams: Iterable[Team | Mapping[str, Any]] = (),
        *,
        max_depth: int = MAX_DEPTH,
        observers: Iterable[Observer] = (),
    ) -> None:
        self._max_depth = max_depth
        self._observers = tuple(observers)
        self._teams: dict[str, Team] = {}
        self._delegates: dict[str, Delegate] = {}
        for number, entry in enumerate(teams, 1):
            self._add(f"entry {number}", entry)

    @classmethod
    def from_yaml(
        cls,
        path: str | os.PathLike[str],
        *,
        max_depth: int = MAX_DEPTH,
        observers: Iterable[Observer] = (),
    ) -> Self:
        with extra("yaml"):
            from .yaml_file import entries_in
        teams = cls(max_depth=max_depth, observers=observers)
        for place, entry in entries_in(path):
            teams._add(place, entry)
        return teams

    def _add(self, place: str, entry: Any) -> None:
        name = entry.get("name") if isinstance(entry, Mapping) else getattr(entry, "name", None)
        try:
            team = team_from(entry)
            if team.name in self._teams:
                raise UsageError("an earlier entry has the same name")
            client = team.connect(self._observers)
        except UsageError as error:
            named = f", team {name!r}" if name else ""
            raise UsageError(f"{place}{named}: {error}") from error
        self._teams[team.name] = team
        self._delegates[team.name] = Delegate(
            team.name, client, team.timeout, team.stream, self._max_depth
        )

    def __iter__(self) -> Iterator[Team]:
        return iter(self._teams.values())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*(each.client.close() for each in self._delegates.values()))

    async def delegate_to_team(
        self, team: str, text: Any, **options: Unpack[DelegationOptions]
    ) -> DelegationResult:
        """`text` may be any content that a client sends. Failures come back as results."""
        if delegate := self._delegates.get(team):
            return await delegate(text, **options)
        problem = f"there is no team {team!r}; the teams are: {', '.join(self._teams)}"
        return DelegationResult("error", team, 0.0, error=problem)

    def tool(
        self, name: str = "delegate_to_team", *, on_behalf_of: HandlerContext | None = None
    ) -> TeamsTool:
        """`delegate_to_team` as a tool for an LLM."""
        return TeamsTool(self, self.delegate_to_team, name, on_behalf_of)

"""Turns costs into tables of ratios and verdicts."""

from math import inf
from statistics import median

from rich import box
from rich.table import Table

from .goals import GOALS, Bound, Comparison, GrpcRace, Race, StepRace
from .rounds import Costs
from .servers import ENGINES, FLOOR, OURS, SDKS, SERVERS, Server


def ratio(costs: list[float], baseline: list[float]) -> float:
    """Taken round by round, so that a slow spell of the machine falls on both sides."""
    return median(a / b if b > 0 else inf for a, b in zip(costs, baseline, strict=True))


def race_verdict(leads: list[float], at_least: float, peers: int = len(SDKS)) -> str:
    """`leads` holds the cost over ours of each peer that ran. A goal is met only against all."""
    if any(lead < at_least for lead in leads):
        return "MISSED"
    return "met" if len(leads) == peers else "not judged"


def _verdict(figure: float, at_most: float) -> str:
    return "met" if figure <= at_most else "MISSED"


def _table(title: str, labels: list[str], figures: list[str]) -> Table:
    table = Table(*labels, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for heading in figures:
        table.add_column(heading, justify="right")
    return table


def _cost(costs: list[float]) -> str:
    cost = median(costs)
    return f"{cost:,.{1 if cost >= 2 else 2}f}"


def _races(results: dict[str, Costs], servers: list[Server]) -> Table:
    servers = [server for server in servers if server.name in SERVERS]
    sdks = [sdk for sdk in SDKS if sdk in servers and OURS in servers]
    pairs = [(OURS, FLOOR)] if OURS in servers and FLOOR in servers else []
    pairs += [(sdk, OURS) for sdk in sdks]
    headings = [server.name for server in servers] + [f"{a.name}/{b.name}" for a, b in pairs]
    table = _table("Against the official SDKs", ["workload", "unit"], [*headings, "goal", ""])
    for name, costs in results.items():
        if isinstance(race := GOALS[name], Race):
            of = {case.server: costs[case] for case in race.cases(servers)}
            leads = [ratio(of[sdk], of[OURS]) for sdk in sdks]
            table.add_row(
                name,
                race.workload.unit,
                *[_cost(of[server]) if server in of else "" for server in servers],
                *[f"{ratio(of[a], of[b]):.2f}×" if b in of else "" for a, b in pairs],
                f"≥ {race.at_least:g}×" if race.at_least else "",
                race_verdict(leads, race.at_least) if race.at_least else "",
            )
    return table


def _grpc_races(results: dict[str, Costs], servers: list[Server]) -> Table:
    headings = ["ours", "floor", "python-sdk", "python-sdk/floor", "python-sdk/ours", "goal", ""]
    table = _table("Over gRPC", ["workload", "unit"], headings)
    for name, costs in results.items():
        if isinstance(race := GOALS[name], GrpcRace):
            ours, sdk, *floor = (costs[case] for case in race.cases(servers))
            lead = ratio(sdk, ours)
            table.add_row(
                name,
                race.workload.unit,
                _cost(ours),
                _cost(floor[0]) if floor else "",
                _cost(sdk),
                f"{ratio(sdk, floor[0]):.2f}×" if floor else "",
                f"{lead:.2f}×",
                f"≥ {race.at_least:g}×",
                race_verdict([lead], race.at_least, peers=1),
            )
    return table


def _step_races(results: dict[str, Costs], servers: list[Server]) -> Table:
    names = [server.name for server in servers if server.name in ENGINES]
    headings = ["ours", *names, *[f"{name}/ours" for name in names], "goal", ""]
    table = _table("Against other durable engines", ["workload", "unit"], headings)
    for name, costs in results.items():
        if isinstance(race := GOALS[name], StepRace):
            cases = race.cases(servers)
            leads = [ratio(costs[case], costs[cases[0]]) for case in cases[1:]]
            table.add_row(
                name,
                cases[0].workload.unit,
                *[_cost(costs[case]) for case in cases],
                *[f"{lead:.2f}×" for lead in leads],
                f"≥ {race.at_least:g}×",
                race_verdict(leads, race.at_least, len(ENGINES)),
            )
    return table


def _comparisons(results: dict[str, Costs]) -> Table:
    figures = ["cost", "against", "ratio", "goal", ""]
    table = _table("Against ourselves", ["workload", "compares", "unit"], figures)
    for name, costs in results.items():
        if isinstance(goal := GOALS[name], Comparison):
            subject, baseline = costs[goal.subject], costs[goal.baseline]
            measured = ratio(subject, baseline)
            table.add_row(
                name,
                goal.description,
                goal.subject.workload.unit,
                _cost(subject),
                _cost(baseline),
                f"{measured:.2f}×",
                f"≤ {goal.at_most:.3g}×",
                _verdict(measured, goal.at_most),
            )
    return table


def _bounds(results: dict[str, Costs]) -> Table:
    table = _table("Against a bound", ["workload", "measures", "unit"], ["figure", "goal", ""])
    for name, costs in results.items():
        if isinstance(goal := GOALS[name], Bound):
            figures = costs[goal.subject]
            table.add_row(
                name,
                goal.description,
                goal.subject.workload.unit,
                _cost(figures),
                f"≤ {goal.at_most:g}",
                _verdict(median(figures), goal.at_most),
            )
    return table


def tables(results: dict[str, Costs], servers: list[Server]) -> list[Table]:
    races = [table(results, servers) for table in (_races, _grpc_races, _step_races)]
    every = *races, _comparisons(results), _bounds(results)
    return [table for table in every if table.rows]

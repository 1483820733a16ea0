import asyncio

import pytest

from a2a_aio import InputRequired, UsageError
from a2a_aio.flow import (
    Budget,
    BudgetError,
    Case,
    NodeError,
    Runtime,
    agent,
    evaluate,
)
from tests.flow.kinds import Answer, Count, Draft, Order, texts, write


async def test_each_node_wakes_once_for_each_match_and_side_by_side():
    all_awake = asyncio.Barrier(3)

    @agent(consumes=[Draft, (Draft, lambda draft: True)], produces=[Answer])
    async def praise(draft, run):
        await all_awake.wait()
        return Answer(f"good {draft.text}")

    @agent(consumes=[(Draft, lambda draft: draft.text == "stew")], produces=[Answer])
    async def doubt(draft, run):
        await all_awake.wait()
        return [Answer("hm"), None, Answer("no")]

    run = await Runtime([write, praise, doubt]).run(Order("soup"), Order("stew"))
    assert sorted(texts(run.all(Answer))) == ["good soup", "good stew", "hm", "no"]
    assert (run.steps, run.announcements, run.latest(Count)) == (5, ["Writing"] * 2, None)


async def test_provenance_is_every_ancestor_once_oldest_first():
    @agent(consumes=[Draft], produces=[Answer, Count])
    async def join(draft, run):
        if len(drafts := run.all(Draft)) == 2 and run.input is drafts[1]:
            count = run.create(Count(2), parents=drafts)
            assert run.latest(Count) is count
            return run.create(Answer("both"), parents=[count])
        return None

    run = await Runtime([write, join]).run(Order("a"), Order("b"))
    [answer] = run.all(Answer)
    made = [(held.producer, type(held.data)) for held in run.provenance(answer)]
    assert made == [(None, Order)] * 2 + [("write", Draft)] * 2 + [("join", Count)]


@agent(consumes=[Count], produces=[Count])
async def forever(count, run):
    return Count(count.n + 1)


async def test_a_cycle_stops_on_the_default_budget():
    with pytest.raises(BudgetError, match=r"1000 steps.*'forever'.*cycle") as caught:
        await Runtime([forever]).run(Count(0))
    run = caught.value.run
    assert len(run.provenance(run.latest(Count))) == 1000


async def test_time_runs_out_even_on_nodes_that_never_wait():
    with pytest.raises(BudgetError, match="seconds"):
        await Runtime([forever], budget=Budget(steps=float("inf"), seconds=0.05)).run(Count(0))


@pytest.mark.parametrize("fault", [KeyError("x"), TimeoutError(), asyncio.CancelledError(), None])
async def test_a_failure_names_its_node_and_stops_the_others(fault):
    @agent(consumes=[Order], produces=[Answer])
    async def wait(order, run):
        await asyncio.Event().wait()

    @agent(consumes=[Draft], produces=[Answer])
    async def burn(draft, run):
        run.create(Answer("half"))
        if fault:
            raise fault
        return Count(1)

    with pytest.raises(NodeError, match="'burn'") as caught:
        await Runtime([write, wait, burn]).run(Order("soup"))
    assert caught.value.__cause__ is fault or "`produces` Answer" in str(caught.value)
    assert texts(caught.value.run.all(object)) == ["soup", "soup"]


@agent(consumes=[Order], produces=[Answer])
async def ask(order, run):
    if run.answer != "enough":
        raise InputRequired(f"More {order.text}?")
    return Answer(" ".join(run.answers))


async def test_questions_resume_any_number_of_times_while_other_branches_stand():
    run = await Runtime([write, ask], budget=Budget(steps=4)).run(Order("soup"), Order("stew"))
    assert [question.text for question in run.pending] == ["More soup?", "More stew?"]
    stew = run.pending[1]
    for answer in ["yes"] * 9 + ["enough"]:
        [soup] = [question for question in run.pending if question != stew]
        await run.resume(soup.id, answer)
    assert texts(run.all(Answer)) == ["yes " * 9 + "enough"]
    assert (run.pending, texts(run.all(Draft))) == ([stew], ["soup", "stew"])
    with pytest.raises(UsageError, match="pending"):
        await run.resume(soup.id, "again")


async def test_mermaid_keeps_text_as_text():
    run = await Runtime([write, ask]).run(Order('"]\n<b>é;'))
    assert run.mermaid().splitlines() == [
        "flowchart TD",
        '    a1["Order #34;#93; #60;b#62;é#59;"]',
        '    a2["Draft #34;#93; #60;b#62;é#59;"]',
        '    a1 -->|"write"| a2',
        '    q3(["More #34;#93; #60;b#62;é#59;?"])',
        '    a1 -.->|"ask"| q3',
    ]


async def test_evaluate_gives_scores_steps_and_time_for_each_case():
    def exact(run, case):
        return run.latest(Answer).data.text == case.expected

    cases = [
        Case(Order("a"), "enough", name="right", answers=["enough"]),
        Case(Order("b"), "other", answers=["enough"]),
        Order("unanswered"),
        Count(0),
    ]
    table = await evaluate(Runtime([write, ask, forever]), cases, [exact])
    assert [(row.case, row.scores["exact"], row.steps) for row in table.rows] == [
        ("right", 1, 2),
        ("2", 0, 2),
        ("3", 0, 2),
        ("4", 0, 1000),
    ]
    assert [bool(row.error) for row in table.rows] == [False, False, True, True]
    assert all(row.seconds > 0 for row in table.rows)
    lines = [line.split() for line in str(table).splitlines()]
    assert (lines[0][:4], lines[-1]) == (["case", "exact", "steps", "seconds"], ["mean", "0.25"])


async def test_misuse_is_named_at_once():
    with pytest.raises(UsageError, match="a dataclass or a pydantic model"):
        await Runtime([write]).run("soup")
    with pytest.raises(UsageError, match="async def"):
        agent(consumes=[Order])(lambda order, run: None)
    with pytest.raises(UsageError, match="two nodes"):
        Runtime([write, write])

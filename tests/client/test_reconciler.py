"""The reconciler by itself: any stream, cut anywhere and healed on any node, equals the uncut."""

import random

import pytest

from a2a_aio import (
    Artifact,
    InvalidAgentResponseError,
    Message,
    Part,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a_aio.client.boundaries import Turn
from a2a_aio.client.delivered import MAX_TURN_BYTES
from a2a_aio.client.reconciler import Reconciler, State
from a2a_aio.protocol.chunks import TextDelta
from a2a_aio.protocol.fold import TaskFold, merge_chunks

START = Task(id="t1", status=TaskStatus(TaskState.WORKING))
DONE = TaskStatusUpdateEvent(task_id="t1", status=TaskStatus(TaskState.COMPLETED))


def update(name, *parts, append=True, last=False):
    artifact = Artifact(artifact_id=name, parts=list(parts))
    return TaskArtifactUpdateEvent(task_id="t1", artifact=artifact, append=append, last_chunk=last)


def new_reconciler(is_ours=False):
    return Reconciler(Turn(None, Message.user("hello")), is_ours, lambda _: None)


def states_after(reconciler, *steps):
    states = []
    for step in steps:
        list((step(reconciler) if callable(step) else reconciler.take(step)) or ())
        states.append(reconciler.state.name)
    return states


def test_a_cut_stream_of_another_server_is_confirmed_by_the_stored_task():
    chunk = update("a", Part("soup"))
    stored = folded([chunk, DONE])
    steps = [START, chunk, Reconciler.cut, Reconciler.resume, folded([chunk]), DONE]
    states = states_after(new_reconciler(), *steps, lambda it: it.confirm(stored))
    assert states == ["LIVE", "LIVE", "CUT", "RESUMING", "LIVE", "CONFIRMING", "OVER"]
    assert states_after(new_reconciler(is_ours=True), *steps)[-1] == "OVER"


def test_only_another_server_may_follow_a_message_with_more():
    hello = Message.agent("hello")
    assert states_after(new_reconciler(), hello, Reconciler.end) == ["REPLYING", "OVER"]
    assert states_after(new_reconciler(is_ours=True), hello) == ["OVER"]


def test_an_endless_stream_is_refused():
    reconciler, model = new_reconciler(), update("a", Part("x"))
    delta = TextDelta(model, "x" * 2**22)
    states_after(reconciler, START, model, delta)
    assert reconciler.run is model
    for _ in range(MAX_TURN_BYTES // 2**22 - 2):
        reconciler.delivered.add_delta(delta)
    with pytest.raises(InvalidAgentResponseError, match=f"limit of {MAX_TURN_BYTES} bytes"):
        reconciler.delivered.add_delta(delta)


def test_what_is_replaced_no_longer_counts_against_the_limit():
    whole = update("a", Part(raw=b"x" * 2**22), append=False)
    states = states_after(new_reconciler(), START, *[whole] * 200, DONE)
    assert states[-1] == "OVER"


def random_stream(dice, may_replace, is_repetitive):
    """Text, data and file pieces in a few artifacts, with progress between them."""
    events, opened = [], []
    kinds = dice.choice([["text"], ["data"], ["file"], ["text", "text", "data", "file"]])
    for number in range(dice.randrange(1, 40)):
        value = dice.randrange(2) if is_repetitive else number
        part = {
            "text": Part(f"<{value}>"),
            "data": Part(data={"row": value}),
            "file": Part(raw=b"%d" % value),
        }[dice.choice(kinds)]
        roll = dice.random()
        if roll < 0.1:
            status = TaskStatus(TaskState.WORKING, Message.agent(f"step {number}"))
            events.append(TaskStatusUpdateEvent(task_id="t1", status=status))
        if roll > 0.85 or not opened:
            opened.append(f"a{number}")
            events.append(update(opened[-1], part, append=False, last=dice.random() < 0.3))
        else:
            name = opened[-1] if dice.random() < 0.9 else dice.choice(opened)
            replaces = may_replace and dice.random() < 0.3
            events.append(update(name, part, append=not replaces, last=dice.random() < 0.1))
    return [*events, DONE]


def folded(events):
    fold = TaskFold(START)
    for event in events:
        fold.apply(event)
    return fold.snapshot()


def contents(task):
    return [
        (artifact.artifact_id, [piece for part in artifact.parts for piece in _pieces(part)])
        for artifact in task.artifacts
    ]


def _pieces(part):
    return [part] if part.text is None else list(part.text)


class Caller:
    """Keeps what a program would: the text on its screen, and the task built from the events."""

    def __init__(self, reconciler):
        self.reconciler, self.screen, self.events = reconciler, "", []

    def read(self, events, most=None):
        """False if it has left the loop before their end."""
        for count, event in enumerate(events, 1):
            text = self.reconciler.delivered.text
            self.screen = text if event.rewrites else self.screen + event.text
            self.events.append(event)
            if count == most:
                return False
        return True

    def updates(self):
        return [it.event for it in self.events if isinstance(it.event, TaskArtifactUpdateEvent)]


def follow_with_cuts(dice, events, is_ours):
    """Each connection opens with a snapshot that is behind or ahead, as another node's may be."""
    reconciler = new_reconciler(is_ours)
    caller, heard, arrivals = Caller(reconciler), 0, [START, *events]
    for _ in range(1000):
        for arrival in arrivals[: dice.randint(1, 12)]:
            has_stayed = caller.read(reconciler.take(arrival), dice.choice([None] * 9 + [1]))
            if not (has_stayed and reconciler.is_listening):
                break
        reconciler.cut()
        if reconciler.state is State.CONFIRMING:
            caller.read(reconciler.confirm(folded(events)))
        if reconciler.state is State.OVER:
            return caller
        reconciler.resume()
        heard = min(heard + dice.randrange(8), len(events))
        at = heard if heard == len(events) else max(heard - dice.randrange(6), 0)
        # Other servers may repeat the end of their snapshot, or send no snapshot at all.
        overlap = 0 if is_ours else dice.choice([0, 0, 1, 2])
        rest = events[max(at - overlap, 0) :]
        is_joined = not overlap and dice.random() < 0.3
        arrivals = [folded(events[:at]), *(merge_chunks(rest) if is_joined else rest)]
        if not is_ours and at < len(events) and dice.random() < 0.2:
            del arrivals[0]
    raise AssertionError("the stream never ended")


@pytest.mark.parametrize("is_ours", [True, False], ids=["ours", "another"])
@pytest.mark.parametrize("seed", range(20))
def test_a_growing_stream_gives_each_part_once_and_in_order(seed, is_ours):
    dice = random.Random(seed)
    for _ in range(25):
        events = random_stream(dice, may_replace=False, is_repetitive=dice.random() < 0.3)
        caller, uncut = follow_with_cuts(dice, events, is_ours), folded(events)
        assert contents(caller.reconciler.task) == contents(uncut)
        assert caller.screen == uncut.text
        assert contents(folded(caller.updates())) == contents(uncut)
        openings = [it.artifact.artifact_id for it in caller.updates() if not it.append]
        assert openings == [artifact.artifact_id for artifact in uncut.artifacts]
        if is_ours:
            progress = [event.progress for event in caller.events if event.progress]
            assert len(progress) == len(set(progress))


@pytest.mark.parametrize("is_ours", [True, False], ids=["ours", "another"])
@pytest.mark.parametrize("seed", range(20))
def test_a_stream_that_replaces_ends_as_the_uncut_one(seed, is_ours):
    dice, healed = random.Random(seed), 0
    for _ in range(25):
        events = random_stream(dice, may_replace=True, is_repetitive=dice.random() < 0.3)
        try:
            caller, uncut = follow_with_cuts(dice, events, is_ours), folded(events)
        except InvalidAgentResponseError:
            # Another server's first replacement, if it falls in a cut, reads as a contradiction.
            assert not is_ours
            continue
        healed += 1
        assert contents(caller.reconciler.task) == contents(uncut)
        assert caller.screen == uncut.text
        assert contents(folded(caller.updates())) == contents(uncut)
    assert healed >= 5


@pytest.mark.parametrize("seed", range(20))
def test_text_is_withdrawn_only_by_an_event_that_says_so(seed):
    dice = random.Random(seed)
    for _ in range(25):
        events, reconciler = random_stream(dice, True, dice.random() < 0.3), new_reconciler(True)
        caller = Caller(reconciler)
        for arrival in [START, *events]:
            caller.read(reconciler.take(arrival))
        assert caller.screen == folded(events).text
        if not any(event.rewrites for event in caller.events):
            assert "".join(event.text for event in caller.events) == caller.screen

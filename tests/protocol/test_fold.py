import random

import pytest

from a2a_aio import (
    Artifact,
    Message,
    Part,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a_aio.protocol.fold import TaskFold, merge_chunks

EMPTY = Task(id="t", context_id="c", status=TaskStatus(TaskState.WORKING))


def chunk(content, name="a", append=True, **marks):
    part = Part(text=content) if isinstance(content, str) else Part(data=content)
    artifact = Artifact(artifact_id=name, parts=[part])
    return TaskArtifactUpdateEvent(artifact=artifact, append=append, **marks)


def status(state, text=None):
    return TaskStatusUpdateEvent(status=TaskStatus(state, text and Message.agent(text)))


def folded(events, start=EMPTY):
    fold = TaskFold(start)
    for event in events:
        fold.apply(event)
    return fold.snapshot()


def random_events(chance):
    return [
        chunk(
            chance.choice(["a", "bc", "é", {"n": 1}]),
            chance.choice("aab"),
            chance.random() < 0.9,
            last_chunk=chance.random() < 0.15,
            metadata={"n": number} if chance.random() < 0.15 else None,
        )
        if chance.random() < 0.9
        else status(TaskState.WORKING, "Chopping")
        for number in range(chance.randrange(40))
    ]


def marks(events):
    """Each `lastChunk` and metadata, with the task as it was when that came."""
    return [
        (event.last_chunk, event.metadata, folded(events[: position + 1]))
        for position, event in enumerate(events)
        if isinstance(event, TaskArtifactUpdateEvent) and (event.last_chunk or event.metadata)
    ]


def test_appended_text_is_one_part_even_if_its_artifact_was_never_opened():
    pieces = [f"{number} " for number in range(2_000)]
    [artifact] = folded(map(chunk, pieces)).artifacts
    assert artifact.parts == [Part(text="".join(pieces))]


def test_an_update_without_append_replaces():
    assert folded([chunk("draft"), chunk("final", append=False)]).text == "final"


def test_a_snapshot_does_not_change_afterwards():
    fold = TaskFold(folded([chunk("a")]))
    fold.apply(chunk("b"))
    before = fold.snapshot()
    fold.apply(chunk("c"))
    fold.apply(chunk({"n": 1}))
    assert before.artifacts[0].parts == [Part(text="ab")]


def test_text_is_the_latest_turns_output_or_else_its_closing_message():
    first = [chunk("draft"), status(TaskState.INPUT_REQUIRED, "Good?")]
    assert (folded(first).text, folded(first).question) == ("draft", "Good?")
    second = [*first, status(TaskState.WORKING, "Chopping")]
    assert folded(second).text == ""
    assert [message.text for message in folded(second).history] == ["Good?"]
    assert folded([*second, status(TaskState.COMPLETED, "Done")]).text == "Done"
    assert folded([*second, chunk("soup", "b"), status(TaskState.COMPLETED, "Done")]).text == "soup"


@pytest.mark.parametrize("seed", range(100))
def test_merging_chunks_changes_nothing(seed):
    events = random_events(random.Random(seed))
    merged = merge_chunks(events)
    assert (folded(merged), marks(merged)) == (folded(events), marks(events))

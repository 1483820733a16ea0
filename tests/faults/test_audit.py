"""A storm that passes means something only if its audit can fail."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from a2a_aio import Artifact, Message, Part, Task, TaskState, TaskStatus
from tests.faults.agent import order, text_of
from tests.faults.audit import durable_violations, violations
from tests.faults.callers import Sent

MESSAGE = Message.user(order("m", chunks=3))
TEXT = text_of(MESSAGE.text)
RUN = ("m", "t", 1)


def task(state=TaskState.COMPLETED, text=TEXT):
    artifacts = [Artifact(artifact_id="turn-1", parts=[Part(text)])]
    return Task(id="t", status=TaskStatus(state), history=[MESSAGE], artifacts=artifacts)


DONE = task()


def audit(
    told=(DONE,),
    stored=(DONE,),
    runs=(RUN,),
    streams=((TEXT, False),),
    heard=(TaskState.COMPLETED,),
):
    callers = SimpleNamespace(sent=[Sent(MESSAGE, True, told, streams)], canceling=set())
    return "\n".join(violations(callers, runs, {"t": heard}, {it.id: it for it in stored}))


def test_a_clean_record_passes():
    assert audit() == ""


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"stored": []}, "is lost"),
        ({"stored": [task(TaskState.WORKING)]}, "left running"),
        ({"stored": [task(text=TEXT[:-1])]}, "with the text"),
        ({"stored": [replace(task(), history=[])]}, "not in the history"),
        ({"told": [task(TaskState.FAILED)]}, "was told failed"),
        ({"told": [task(TaskState.INPUT_REQUIRED)]}, "was left paused"),
        ({"told": [task(), replace(task(), id="u")]}, "two different tasks"),
        ({"runs": [RUN, RUN]}, "ran 2 times"),
        ({"streams": [(TEXT[:-1], False)]}, "and no error"),
        ({"streams": [(TEXT[1:], True)]}, "then error"),
        ({"heard": [TaskState.WORKING]}, "never heard"),
        ({"heard": [TaskState.FAILED, TaskState.COMPLETED]}, "another end"),
    ],
)
def test_each_fault_is_noticed(fault, complaint):
    assert complaint in audit(**fault)


@pytest.mark.parametrize(
    ("notes", "stored", "complaint"),
    [
        ([("step", "s", "t"), ("step", "s", "t")], [DONE], ""),
        ([("step", "s", "t")], [task(TaskState.FAILED)], "failed"),
        ([("recorded", "s/help=1", "t"), ("step", "s/help", "t")], [DONE], "ran again"),
        ([("recorded", "s/help=1", "t"), ("recorded", "s/help=2", "t")], [DONE], "two results"),
        ([], [DONE, replace(DONE, id="u")], "2 tasks began"),
        ([("recorded", "more=!", "t")], [DONE], "other text than its steps"),
    ],
)
def test_what_a_durable_handler_must_not_do_is_found(notes, stored, complaint):
    notes = [*notes, ("recorded", f"s={TEXT.replace(' ', '_')}", "t")]
    tasks = {it.id: it for it in stored}
    found = "\n".join(durable_violations(SimpleNamespace(sent=[]), notes, tasks))
    assert complaint in found and bool(found) == bool(complaint)

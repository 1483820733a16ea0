"""Whatever happens to a task, and wherever its writes fall, the store gives the same task back."""

import random

import pytest
from msgspec.structs import replace

from a2a_aio import Artifact, Message, Part, TaskArtifactUpdateEvent, TaskState, TaskStatus
from a2a_aio import TaskStatusUpdateEvent as Status
from a2a_aio.protocol.chunks import TextChunks
from a2a_aio.protocol.fold import TaskFold
from a2a_aio.protocol.model import NULL
from a2a_aio.stores.commits import MAX_COMMIT_BYTES
from a2a_aio.stores.layout import StoredTask, as_first_written, enter_turn, entries_in
from a2a_aio.stores.records import Record, Save
from a2a_aio.stores.task_log import TaskLog


class Story:
    """Makes a task of random events, and keeps each version of it as a store would have."""

    def __init__(self, seed):
        self.chance, self.pieces, self.versions = random.Random(seed), {}, []
        new = StoredTask.new("t", "ann", "c", 1)
        self.head, self.fold = new.head, TaskFold(new.task)
        self.fold.apply(Message.user("x" * self.chance.choice([1, 5_000])))
        self.fold.apply(self.update(append=False))
        self.log = TaskLog.of_new(new.head, self.fold.snapshot())
        for turn in range(self.chance.randint(1, 4)):
            if turn:
                self.resume(turn)
            self.run(turn)

    def update(self, append):
        chance = self.chance
        part = chance.choice([Part("é"), Part(data={"n": 1}), Part(data=NULL), Part(raw=b"\0")])
        return TaskArtifactUpdateEvent(
            artifact=Artifact(artifact_id=chance.choice("abc"), parts=[part]),
            append=append,
            last_chunk=chance.random() < 0.2,
        )

    def status(self, state, text=None):
        self.fold.status = TaskStatus(state, text and Message.agent(text, task_id="t"))
        self.log.add_status(Status(status=self.fold.status), 1)

    def resume(self, turn):
        self.log = TaskLog(StoredTask.of(self.record()))
        self.log.set_turn(turn)
        self.log.add_message(self.fold.status.message)
        self.fold.begin_turn()
        self.say("an answer")
        self.status(TaskState.WORKING)

    def say(self, text):
        self.log.add_message(message := Message.user(text))
        self.fold.apply(message)

    def run(self, turn):
        chance, is_only_text = self.chance, self.chance.random() < 0.5
        for number in range(chance.randrange(40)):
            kind = chance.choice(["text"] * 5 + ["progress", "message"] + ["update"] * 3)
            if kind == "progress":
                self.status(TaskState.WORKING, "Chopping")
            elif kind == "message":
                self.say("more")
            elif kind == "text" or is_only_text:
                self.log.add_text(chunks := TextChunks(f"turn-{turn}", [f"{number}", "é "]))
                self.fold.apply(chunks.joined())
            else:
                update = self.update(append=chance.random() < 0.7)
                is_known = self.fold.has_artifact(update.artifact.artifact_id)
                self.log.add_update(update, 1, replaces=is_known and not update.append)
                self.fold.apply(update)
            if chance.random() < 0.4:
                self.write()
        self.log.set_state(b'{"turn":%d}' % turn)
        self.status(TaskState.INPUT_REQUIRED, "And?")
        self.write()

    def write(self):
        while write := self.log.take("node", 1):
            assert write.replaces == self.head.version
            is_save = type(write) is Save
            self.head = write.head if is_save else replace(self.head, version=write.version)
            for position in write.drop:
                self.pieces.pop(position, None)
            for piece in write.pieces:
                assert piece.position not in self.pieces and piece.position <= self.head.version
                self.pieces[piece.position] = piece
        self.versions.append((self.record(), self.fold.snapshot()))

    def record(self):
        return Record(self.head, list(self.pieces.values())[::-1])


@pytest.mark.parametrize("seed", range(150))
def test_each_version_reads_back_as_it_was(seed):
    story = Story(seed)
    for record, task in story.versions:
        assert StoredTask.of(record).task == task
    last = StoredTask.of(story.record())
    assert last.state == b'{"turn":%d}' % last.turn


@pytest.mark.parametrize("seed", range(150))
def test_a_reader_at_any_version_comes_to_the_last_by_the_later_pieces_alone(seed):
    story = Story(seed)
    record, _ = story.chance.choice(story.versions)
    stored, since = StoredTask.of(record), record.head.version
    fold, turn = TaskFold(stored.task), stored.turn
    later = [piece for piece in story.pieces.values() if piece.position > since]
    for entry in as_first_written(entries_in(later)):
        if entry.number > since:
            turn = enter_turn(fold, turn, entry)
            fold.apply(entry.event(story.head))
    assert fold.snapshot() == story.fold.snapshot()


def test_a_replaced_artifact_stays_until_the_write_that_holds_its_replacement():
    new, pieces, seen = StoredTask.new("t", "ann", "c", 1), {}, []
    log = TaskLog.of_new(new.head, new.task)
    head = log.take("node", 1).head

    def add(name, text, size=1, replaces=True):
        artifact = Artifact(artifact_id=name, parts=[Part(text)])
        log.add_update(TaskArtifactUpdateEvent(artifact=artifact), size, replaces)

    def write():
        while taken := log.take("node", 1):
            for position in taken.drop:
                pieces.pop(position, None)
            pieces.update((piece.position, piece) for piece in taken.pieces)
            seen.append(StoredTask.of(Record(head, list(pieces.values()))).task.artifacts[0].text)

    add("draft", "1", replaces=False)
    add("draft", "2")
    write()
    add("draft", "3")
    add("large", "", MAX_COMMIT_BYTES, replaces=False)
    add("draft", "4")
    write()
    assert seen == ["2", "2", "4"] and len(pieces) == 3


def test_large_files_are_stored_as_they_are():
    noise = random.Random(0).randbytes
    parts = [
        Part(raw=noise(100_000), filename="a.pdf"),
        Part("a NUL: \0"),
        Part(raw=b""),
        Part(data={"raw": "AAAA"}),
        Part(raw=b"\0" * 50_000, metadata={"page": 2}),
    ]
    message, artifact = Message.user(parts), Artifact(artifact_id="a", parts=parts[::-1])
    new = StoredTask.new("task", "owner", "context", 1)
    task = replace(new.task, history=[message, Message.user(parts[:1])], artifacts=[artifact])
    write = TaskLog.of_new(new.head, task).take("node", 1)
    record = Record(write.head, write.pieces)
    assert StoredTask.of(record).task == task
    assert 400_000 < record.size < 402_000

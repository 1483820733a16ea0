"""Lines up the output that a server has with what the caller has had. No I/O."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ..protocol.errors import InvalidAgentResponseError
from ..protocol.fold import TaskFold
from ..protocol.lifecycle import CLOSING, UNSUCCESSFUL
from ..protocol.model import (
    Artifact,
    Task,
    TaskArtifactUpdateEvent,
    earlier_artifacts,
    is_partial,
)
from .answers import ANSWERED
from .boundaries import names_its_turns
from .growth import growth, may_repeat_end, part_by_part

Update = TaskArtifactUpdateEvent

# How far back into a snapshot the chunks that follow it may reach.
_OVERLAP_CHUNKS = 4
# After this many new snapshots in a row, another server's output waits for the end of the turn.
_MAX_DOUBTS = 3


class Healer:
    """Knows which artifacts a new connection is in step on. Only a `Reconciler` calls it.

    A chunk cannot be placed if the snapshot before it was behind, or if it may be a repeat of
    that snapshot's end. A newer snapshot usually settles either.
    """

    __slots__ = (
        "_appended",
        "_behind",
        "_doubts",
        "_has_lost_place",
        "_just_healed",
        "_replaced",
        "_streamed",
        "wants_newer_snapshot",
    )

    def __init__(self) -> None:
        self.wants_newer_snapshot = False
        # The artifacts that have come as updates, and those of them that were added to or replaced.
        self._streamed: set[str] = set()
        self._appended: set[str] = set()
        self._replaced: set[str] = set()
        # Those of which the latest snapshot had less than the caller has.
        self._behind: set[str] = set()
        # Those that no update has followed since that snapshot.
        self._just_healed: set[str] = set()
        self._has_lost_place = False
        self._doubts = 0

    @property
    def has_gaps(self) -> bool:
        """Whether only the stored task can say what the output is."""
        return self._has_lost_place or bool(self._behind)

    def lose_place(self) -> None:
        self._has_lost_place = True

    def place(self, fold: TaskFold, update: Update, is_our_server: bool) -> Sequence[Update]:
        """What of a live update is new. Our server never repeats a snapshot's chunks."""
        name, self.wants_newer_snapshot = update.artifact.artifact_id, False
        if self._has_lost_place:
            return ()
        if name in self._behind or name in self._just_healed:
            known = fold.artifact(name)
            assert known is not None
            if not update.append:
                return self._place_whole(known, update)
            may_repeat = not is_our_server and may_repeat_end(
                known, update.artifact, _OVERLAP_CHUNKS
            )
            if name in self._behind or may_repeat:
                self._doubts += 1
                self.wants_newer_snapshot = is_our_server or self._doubts <= _MAX_DOUBTS
                self._has_lost_place = True
                return ()
            self._just_healed.discard(name)
            self._doubts = 0
        if update.append:
            self._appended.add(name)
        elif name in self._streamed:
            self._replaced.add(name)
        self._streamed.add(name)
        return (update,)

    def _place_whole(self, known: Artifact, update: Update) -> Sequence[Update]:
        """For an update that sets an artifact which the caller has. It may replace nothing.

        After a snapshot that was behind, the update that opened the artifact comes again, perhaps
        joined with those that followed it.
        """
        name, more = known.artifact_id, growth(known, update.artifact)
        if more is None:
            self._replaced.add(name)
        if more is None and growth(update.artifact, known):
            self._behind.add(name)
            return ()
        self._behind.discard(name)
        if more == []:
            return ()
        self._just_healed.discard(name)
        if more is None:
            return (update,)
        rest = replace(update, artifact=replace(update.artifact, parts=more), append=True)
        return list(part_by_part(rest))

    def changes(self, fold: TaskFold, latest: Task) -> list[Update]:
        """The updates that make the output that of `latest`. What it leaves out is kept."""
        updates, earlier = [], earlier_artifacts(latest.metadata)
        for artifact in latest.artifacts:
            name = artifact.artifact_id
            known = fold.artifact(name)
            if is_partial(artifact):
                continue
            more = growth(known, artifact) if known else None
            # A turn may write an artifact just as an earlier turn did. Our server then says so.
            is_claimed = names_its_turns(latest) and name not in earlier
            if more == [] and not (is_claimed and fold.is_from_earlier_turn(name)):
                continue
            updates.append(
                Update(
                    task_id=latest.id,
                    context_id=latest.context_id,
                    artifact=replace(artifact, parts=more) if more else artifact,
                    append=bool(more),
                )
            )
        return updates

    def catch_up(self, fold: TaskFold, latest: Task, is_our_server: bool) -> Iterator[Update]:
        """The updates that were missed in a cut, one part to each."""
        stored = {artifact.artifact_id: artifact for artifact in latest.artifacts}
        changes = self.changes(fold, latest)
        behind = self._behind_in(latest, fold, changes, is_our_server)
        for update in changes:
            if _name(update) not in behind:
                is_added = update.append or not fold.has_artifact(_name(update))
                yield from part_by_part(update) if is_added else [update]
        # Only now is the caller in step. If it left before this, the next snapshot starts afresh.
        self._behind, self._has_lost_place = behind, False
        self._just_healed = (
            set() if is_our_server else {it for it in stored if fold.has_artifact(it)}
        )
        for name, artifact in stored.items():
            if name not in behind and fold.has_artifact(name) and not is_partial(artifact):
                # It may have been given a name or metadata meanwhile.
                fold.put(artifact)

    def _behind_in(
        self, latest: Task, fold: TaskFold, changes: list[Update], is_our_server: bool
    ) -> set[str]:
        """The artifacts of which the caller keeps what it has. Raises at a contradiction."""
        output = (it.artifact_id for it in fold.snapshot().output if not is_partial(it))
        behind = set(output).difference(artifact.artifact_id for artifact in latest.artifacts)
        if latest.state in ANSWERED and not behind.isdisjoint(self._streamed):
            raise _contradiction(latest)
        for update in changes:
            known = fold.artifact(name := _name(update))
            if update.append or known is None or fold.is_from_earlier_turn(name):
                continue
            is_less = growth(update.artifact, known) is not None
            # A crash may lose the last chunks, and then the failure is what the caller must hear.
            if latest.state in UNSUCCESSFUL or (is_less and latest.state not in CLOSING):
                behind.add(name)
            elif not is_our_server and name in self._appended and name not in self._replaced:
                # More likely than a replacement is a server that stores other than it streams.
                raise _contradiction(latest)
        return behind


def _name(update: Update) -> str:
    return update.artifact.artifact_id


def _contradiction(task: Task) -> InvalidAgentResponseError:
    return InvalidAgentResponseError(
        f"task {task.id} contradicts the output that its stream delivered"
    )

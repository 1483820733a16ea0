"""A webhook as the body of an outbox row. This form is part of the store format."""

import secrets

import msgspec

from ..protocol.operations import TaskPushNotificationConfig
from ..protocol.wire import encode
from ..stores.records import OutboxRow

_DELIVERIES_KEPT = 20


class Delivery(msgspec.Struct, array_like=True):
    """Posts in a row that went the same way, with the time of the last."""

    moment: int
    outcome: str
    count: int = 1


class Progress(msgspec.Struct, omit_defaults=True):
    """How far a webhook has been told of its task."""

    # The number of the task's last entry that it has had, or that came before it.
    cursor: int = 0
    # Whether it is owed the task as it stood at the cursor.
    needs_snapshot: bool = False
    # The failed tries of the payload that is next, and the seconds that they and their pauses took.
    tries: int = 0
    waited: float = 0
    # Set once a payload has been given up. Until the turn ends, only its closing status is tried.
    is_closing_only: bool = False
    # In 0.3: how many bytes of progress payloads it has had beyond what was new, and their size.
    overdraft: int = 0
    payload_bytes: int = 0
    # The latest, for the task's timeline.
    deliveries: list[Delivery] = []

    def note(self, moment: int, outcome: str) -> None:
        is_same = bool(self.deliveries) and self.deliveries[-1].outcome == outcome
        count = self.deliveries.pop().count + 1 if is_same else 1
        self.deliveries = [*self.deliveries, Delivery(moment, outcome, count)][-_DELIVERIES_KEPT:]


class Webhook(msgspec.Struct):
    config: TaskPushNotificationConfig
    # The protocol version that registered it.
    version: str
    progress: Progress

    @classmethod
    def of(cls, row: OutboxRow) -> Webhook:
        return msgspec.json.decode(row.body, type=cls)

    def row(self, slot: int, node: str | None, due: int) -> OutboxRow:
        assert self.config.task_id is not None
        return OutboxRow(self.config.task_id, slot, new_version(), node, due, encode(self))


def new_version() -> int:
    return secrets.randbits(62) + 1

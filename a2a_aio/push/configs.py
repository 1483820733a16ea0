"""The four operations on a task's push notification configs (3.1.7 to 3.1.10)."""

from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from ..engine.call import MAX_ID_LENGTH, Call, is_id
from ..engine.execution import Execution
from ..engine.finder import TaskFinder, is_running
from ..protocol.errors import InvalidParamsError, TaskNotFoundError
from ..protocol.operations import (
    Empty,
    ListPushConfigsResponse,
    PushConfigRequest,
    TaskPushNotificationConfig,
)
from ..protocol.stamps import new_id
from ..stores.base import Store
from ..stores.records import HEAD_ONLY, DeleteOutbox, Head, OutboxRow, SaveOutbox
from .webhook import Progress, Webhook


class PushConfigs:
    """Each config is one outbox row. A row's slot is what two processes contend for."""

    def __init__(self, store: Store, finder: TaskFinder, max_configs: int) -> None:
        self._store = store
        self._finder = finder
        self._max_configs = max_configs

    async def create(
        self, config: TaskPushNotificationConfig, call: Call
    ) -> TaskPushNotificationConfig:
        """Adds a config, or replaces the one with its id or, if it has no id, with its URL."""
        if not config.task_id:
            raise InvalidParamsError("`taskId` is required")
        while True:
            head = await self._head(config.task_id, call)
            rows = {row.slot: (row, Webhook.of(row)) for row in await self._store.outbox(head.id)}
            named = _named(config, head.id, [webhook.config for _, webhook in rows.values()])
            if same := next((it for it in rows.values() if it[1].config.id == named.id), None):
                old, webhook = same
                if (webhook.config, webhook.version) == (named, call.wire.version):
                    return named
                # What it is still owed stays owed.
                row = Webhook(named, call.wire.version, webhook.progress).row(
                    old.slot, old.node, old.due
                )
                write = SaveOutbox(row, old.version, webhook.progress.cursor)
            elif len(rows) < self._max_configs:
                # It is told of a turn that is running, but not of how an earlier one closed.
                progress = Progress(head.version, needs_snapshot=is_running(head))
                slot = next(slot for slot in count() if slot not in rows)
                due = self._store.clock.now() if progress.needs_snapshot else 0
                row = Webhook(named, call.wire.version, progress).row(slot, None, due)
                write = SaveOutbox(row, 0, head.version)
            else:
                raise InvalidParamsError(
                    f"a task may have {self._max_configs} push configs (max_push_configs)"
                )
            if await self._store.write(write):
                return named

    async def _head(self, task_id: str, call: Call) -> Head:
        while isinstance(found := await self._finder.find(task_id, call, HEAD_ONLY), Execution):
            if record := await self._store.load(task_id, HEAD_ONLY):
                return record.head
            await found.commit()
        return found.head

    async def get(self, request: PushConfigRequest, call: Call) -> TaskPushNotificationConfig:
        """In 0.3 the id may be left out, for the first."""
        for _, config in await self._configs(request, call):
            if request.id in (config.id, None, ""):
                return config
        raise TaskNotFoundError("the task has no such push config")

    async def list_all(self, request: PushConfigRequest, call: Call) -> ListPushConfigsResponse:
        found = await self._configs(request, call)
        configs = sorted((config for _, config in found), key=lambda config: config.id or "")
        later = [config for config in configs if (config.id or "") > (request.page_token or "")]
        page = later[: request.page_size or None]
        return ListPushConfigsResponse(page, page[-1].id or "" if len(later) > len(page) else "")

    async def delete(self, request: PushConfigRequest, call: Call) -> Empty:
        if not request.id:
            raise InvalidParamsError("the push config's `id` is required")
        while rows := [
            row for row, it in await self._configs(request, call) if it.id == request.id
        ]:
            await self._store.write(DeleteOutbox(rows[0].task_id, rows[0].slot, rows[0].version))
        return Empty()

    async def _configs(
        self, request: PushConfigRequest, call: Call
    ) -> list[tuple[OutboxRow, TaskPushNotificationConfig]]:
        await self._finder.find(request.task_id, call, HEAD_ONLY)
        rows = sorted(await self._store.outbox(request.task_id), key=lambda row: row.slot)
        return [(row, Webhook.of(row).config) for row in rows]


class InlineConfig(NamedTuple):
    """A config that came with a message, as the engine takes it."""

    configs: PushConfigs
    config: TaskPushNotificationConfig
    call: Call

    def first_row(self, task_id: str) -> OutboxRow:
        webhook = Webhook(_named(self.config, task_id, []), self.call.wire.version, Progress())
        # The write that it is committed with is what it is owed, so it is due from the start.
        return webhook.row(0, None, due=1)

    async def add_to(self, task_id: str) -> None:
        await self.configs.create(replace(self.config, task_id=task_id), self.call)


def _named(
    config: TaskPushNotificationConfig, task_id: str, others: list[TaskPushNotificationConfig]
) -> TaskPushNotificationConfig:
    same_url = (other.id for other in others if other.url == config.url)
    name = config.id or next(same_url, None) or (new_id() if others else "default")
    if not is_id(name):
        raise InvalidParamsError(
            f"a push config's `id` must be printable, and at most {MAX_ID_LENGTH} characters"
        )
    return replace(config, id=name, task_id=task_id)

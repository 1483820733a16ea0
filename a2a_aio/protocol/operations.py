"""The protocol's operations: their parameters, their results and their names on the wire."""

from typing import Annotated, Any

import msgspec

from .card import AgentCard
from .lifecycle import TaskState
from .model import Message, Metadata, Model, StreamResponse, Task

Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class AuthenticationInfo(Model, frozen=True):
    scheme: str
    credentials: str | None = None

    def __repr__(self) -> str:
        return f"AuthenticationInfo(scheme={self.scheme!r})"


class TaskPushNotificationConfig(Model, frozen=True):
    url: str
    id: str | None = None
    task_id: str | None = None
    token: str | None = None
    authentication: AuthenticationInfo | None = None
    tenant: str | None = None

    def __repr__(self) -> str:
        return f"TaskPushNotificationConfig(id={self.id!r}, task_id={self.task_id!r})"


class SendMessageConfiguration(Model, frozen=True):
    accepted_output_modes: list[str] = []
    task_push_notification_config: TaskPushNotificationConfig | None = None
    history_length: Count | None = None
    return_immediately: bool = False


class SendMessageRequest(Model, frozen=True):
    message: Message
    configuration: SendMessageConfiguration | None = None
    metadata: Metadata | None = None
    tenant: str | None = None


class TaskRequest(Model, frozen=True):
    """The parameters of get, cancel and subscribe."""

    id: str
    history_length: Count | None = None
    metadata: Metadata | None = None
    tenant: str | None = None


class ListTasksRequest(Model, frozen=True):
    context_id: str | None = None
    status: TaskState | None = None
    page_size: Count | None = None
    page_token: str | None = None
    history_length: Count | None = None
    status_timestamp_after: str | None = None
    include_artifacts: bool = False
    tenant: str | None = None


class ListTasksResponse(Model, frozen=True, omit_defaults=False):
    tasks: list[Task] = []
    next_page_token: str = ""
    page_size: int = 0
    total_size: int = 0


class PushConfigRequest(Model, frozen=True):
    """The parameters that get, list and delete push configs."""

    task_id: str
    id: str | None = None
    page_size: Count | None = None
    page_token: str | None = None
    tenant: str | None = None


class ListPushConfigsResponse(Model, frozen=True, omit_defaults=False):
    configs: list[TaskPushNotificationConfig] = []
    next_page_token: str = ""


class ExtendedCardRequest(Model, frozen=True):
    tenant: str | None = None


class Empty(Model, frozen=True):
    pass


class Operation(msgspec.Struct, frozen=True, eq=False):
    name: str
    name_03: str
    params: type[Any]
    result: type[Any]
    streams: bool = False


SEND = Operation("SendMessage", "message/send", SendMessageRequest, StreamResponse)
STREAM = Operation(
    "SendStreamingMessage", "message/stream", SendMessageRequest, StreamResponse, streams=True
)
GET = Operation("GetTask", "tasks/get", TaskRequest, Task)
LIST = Operation("ListTasks", "tasks/list", ListTasksRequest, ListTasksResponse)
CANCEL = Operation("CancelTask", "tasks/cancel", TaskRequest, Task)
SUBSCRIBE = Operation(
    "SubscribeToTask", "tasks/resubscribe", TaskRequest, StreamResponse, streams=True
)
CREATE_PUSH = Operation(
    "CreateTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/set",
    TaskPushNotificationConfig,
    TaskPushNotificationConfig,
)
GET_PUSH = Operation(
    "GetTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/get",
    PushConfigRequest,
    TaskPushNotificationConfig,
)
LIST_PUSH = Operation(
    "ListTaskPushNotificationConfigs",
    "tasks/pushNotificationConfig/list",
    PushConfigRequest,
    ListPushConfigsResponse,
)
DELETE_PUSH = Operation(
    "DeleteTaskPushNotificationConfig",
    "tasks/pushNotificationConfig/delete",
    PushConfigRequest,
    Empty,
)
EXTENDED_CARD = Operation(
    "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard", ExtendedCardRequest, AgentCard
)

PUSH_OPERATIONS = (CREATE_PUSH, GET_PUSH, LIST_PUSH, DELETE_PUSH)
OPERATIONS = (SEND, STREAM, GET, LIST, CANCEL, SUBSCRIBE, *PUSH_OPERATIONS, EXTENDED_CARD)

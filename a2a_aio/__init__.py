"""One async function becomes a durable, streaming A2A agent; one client calls any agent."""

from typing import TYPE_CHECKING

from ._util.lazy import lazy_exports
from .auth.caller import Caller
from .protocol.card import (
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentInterface,
    AgentProvider,
    AgentSkill,
)
from .protocol.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    DeadlineError,
    ExtendedAgentCardNotConfiguredError,
    ExtensionSupportRequiredError,
    InternalError,
    InvalidAgentResponseError,
    InvalidParamsError,
    InvalidRequestError,
    MethodNotFoundError,
    ParseError,
    ProtocolError,
    PushNotificationNotSupportedError,
    StoreError,
    TaskNotCancelableError,
    TaskNotFoundError,
    TransportError,
    UnsupportedOperationError,
    UsageError,
    VersionNotSupportedError,
)
from .protocol.lifecycle import TaskState
from .protocol.model import (
    Artifact,
    Event,
    Message,
    Part,
    RemoteTaskError,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from .protocol.operations import AuthenticationInfo, TaskPushNotificationConfig

if TYPE_CHECKING:
    from .admin import TaskEntry, TimelineEvent
    from .auth import (
        AuthServiceValidator,
        CardSignatureError,
        ClientCredentials,
        JWTValidator,
        Public,
        ScopeError,
        TokenError,
    )
    from .client import A2AClient, Conversation, Stream, StreamEvent
    from .engine.context import Context, Handler
    from .engine.durable import StepError, Suspended, durable
    from .engine.endings import AuthRequired, InputRequired, TaskFailed, TaskRejected
    from .engine.limits import Limits
    from .push.posting import PushNotifications
    from .push.receiver import PushReceiver
    from .server import A2AServer, create_app
    from .skills import Skills
else:
    # A client need not load the server, nor either of them PyJWT.
    __getattr__ = lazy_exports(
        __name__,
        {
            ".admin": "TaskEntry TimelineEvent",
            ".auth": "AuthServiceValidator CardSignatureError ClientCredentials"
            " JWTValidator Public ScopeError TokenError",
            ".client": "A2AClient Conversation Stream StreamEvent",
            ".engine.context": "Context Handler",
            ".engine.durable": "StepError Suspended durable",
            ".engine.endings": "AuthRequired InputRequired TaskFailed TaskRejected",
            ".engine.limits": "Limits",
            ".server": "A2AServer create_app",
            ".skills": "Skills",
            ".push.posting": "PushNotifications",
            ".push.receiver": "PushReceiver",
        },
    )

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "A2AClient",
    "A2AError",
    "A2AServer",
    "AgentCapabilities",
    "AgentCard",
    "AgentExtension",
    "AgentInterface",
    "AgentProvider",
    "AgentSkill",
    "Artifact",
    "AuthRequired",
    "AuthServiceValidator",
    "AuthenticationInfo",
    "Caller",
    "CardSignatureError",
    "ClientCredentials",
    "ContentTypeNotSupportedError",
    "Context",
    "Conversation",
    "DeadlineError",
    "Event",
    "ExtendedAgentCardNotConfiguredError",
    "ExtensionSupportRequiredError",
    "Handler",
    "InputRequired",
    "InternalError",
    "InvalidAgentResponseError",
    "InvalidParamsError",
    "InvalidRequestError",
    "JWTValidator",
    "Limits",
    "Message",
    "MethodNotFoundError",
    "ParseError",
    "Part",
    "ProtocolError",
    "Public",
    "PushNotificationNotSupportedError",
    "PushNotifications",
    "PushReceiver",
    "RemoteTaskError",
    "Role",
    "ScopeError",
    "Skills",
    "StepError",
    "StoreError",
    "Stream",
    "StreamEvent",
    "Suspended",
    "Task",
    "TaskArtifactUpdateEvent",
    "TaskEntry",
    "TaskFailed",
    "TaskNotCancelableError",
    "TaskNotFoundError",
    "TaskPushNotificationConfig",
    "TaskRejected",
    "TaskState",
    "TaskStatus",
    "TaskStatusUpdateEvent",
    "TimelineEvent",
    "TokenError",
    "TransportError",
    "UnsupportedOperationError",
    "UsageError",
    "VersionNotSupportedError",
    "create_app",
    "durable",
]

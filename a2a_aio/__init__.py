"""One async function becomes a durable, streaming A2A agent; one client calls any agent."""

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

# A client need not load the server, nor either of them PyJWT.
lazy from .admin import TaskEntry, TimelineEvent
lazy from .auth import (
    AuthServiceValidator,
    CardSignatureError,
    ClientCredentials,
    JWTValidator,
    Public,
    ScopeError,
    TokenError,
)
lazy from .client import A2AClient, Conversation, Stream, StreamEvent
lazy from .engine.context import Context, Handler
lazy from .engine.durable import StepError, Suspended, durable
lazy from .engine.endings import AuthRequired, InputRequired, TaskFailed, TaskRejected
lazy from .engine.limits import Limits
lazy from .push.posting import PushNotifications
lazy from .push.receiver import PushReceiver
lazy from .server import A2AServer, create_app
lazy from .skills import Skills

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

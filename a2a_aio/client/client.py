"""The client's public calls."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, TypedDict, Unpack

import aiohttp
from msgspec.structs import replace

from .._util.arguments import listed
from .._util.clock import Clock
from .._util.observer import Observer
from .._util.urls import shown
from ..auth import ClientCredentials, TokenValidator
from ..auth.caller import HandlerContext
from ..protocol import operations
from ..protocol.card import AgentCard
from ..protocol.errors import InvalidAgentResponseError, InvalidParamsError, UsageError
from ..protocol.lifecycle import CLOSING, PAUSED, UNSUCCESSFUL, TaskState
from ..protocol.model import Event, Message, Metadata, RemoteTaskError, Task
from ..protocol.operations import (
    ListTasksRequest,
    Operation,
    PushConfigRequest,
    SendMessageConfiguration,
    SendMessageRequest,
    TaskPushNotificationConfig,
    TaskRequest,
)
from ..protocol.reading import convert
from ..protocol.skills import for_skill
from .answers import lacks_answer, last_word, with_answer
from .boundaries import Turn, TurnBoundaries
from .cancellation import Cancellations
from .connection import AgentConnection
from .conversation import Conversation
from .deadline import Deadline
from .endpoints import pins_for
from .listing import Listing
from .locator import AgentLocator
from .opener import begin_turn
from .reconnecting import ReconnectingStream
from .retries import Retries
from .sign_ins import send_for
from .stream import Stream, UsersStream
from .transports.base import Headers
from .transports.http import Http, UsersHeaders, with_token

# A client that checks no card's signature does not load cryptography.
lazy from ..auth.signing import CardVerifier, TrustedKeys


class CallOptions(TypedDict, total=False):
    """What each call takes, in place of the client's own."""

    timeout: float | None
    headers: Headers | None
    auth_token: str | None
    on_behalf_of: HandlerContext | None


def _webhook(push: TaskPushNotificationConfig | str) -> TaskPushNotificationConfig:
    if isinstance(push, str):
        return TaskPushNotificationConfig(push)
    if not isinstance(push, TaskPushNotificationConfig):
        raise UsageError("a webhook must be a URL or a TaskPushNotificationConfig")
    return push


def message_of(content: Any, task_id: str | None, context_id: str | None) -> Message:
    if isinstance(content, Message):
        message = replace(
            content,
            task_id=task_id or content.task_id,
            context_id=context_id or content.context_id,
        )
    else:
        pieces = content if isinstance(content, (list, tuple)) else [content]
        if content is None or not pieces:
            raise UsageError("a message needs some content")
        message = Message.user(*pieces, task_id=task_id or None, context_id=context_id or None)
    return message


def _send_request(
    content: Any,
    skill: str | None,
    task_id: str | None,
    context_id: str | None,
    metadata: Metadata | None,
    history_length: int | None,
    reference_task_ids: Iterable[str],
    push: TaskPushNotificationConfig | str | None,
    blocking: bool = True,
) -> SendMessageRequest:
    message = message_of(content, task_id, context_id)
    if skill is not None:
        message = for_skill(message, skill)
    if reference_task_ids:
        ids = listed(reference_task_ids)
        message = replace(message, reference_task_ids=[*message.reference_task_ids, *ids])
    configuration = None
    if history_length is not None or push is not None or not blocking:
        configuration = SendMessageConfiguration(
            task_push_notification_config=None if push is None else _webhook(push),
            history_length=history_length,
            return_immediately=not blocking,
        )
    return SendMessageRequest(message, configuration, metadata)


class A2AClient:
    """Calls the agent at `url`, which may be its base, its card or its endpoint.

    Tokens and `headers` go only to that URL's origin and to `trusted_origins`. `credentials`
    fetch and renew tokens; `token_validator` checks each one before it is sent.
    `version` pins "1.0" or "0.3", and `binding` "JSONRPC", "HTTP+JSON" or "GRPC". `rpc_path` names
    the endpoint under `url`, so that no card is needed. `card_key` is the public key, or the keys,
    of which one must have signed the card. `extensions` are URIs to activate. `timeout` is the
    default deadline of each call, in seconds; without one a send takes as long as its task does.
    A `session` that is given stays open when the client closes.
    """

    def __init__(
        self,
        url: str,
        *,
        auth_token: str | None = None,
        credentials: ClientCredentials | None = None,
        token_validator: TokenValidator | None = None,
        headers: Headers | None = None,
        trusted_origins: Iterable[str] = (),
        session: aiohttp.ClientSession | None = None,
        version: str | None = None,
        binding: str | None = None,
        tenant: str | None = None,
        extensions: Iterable[str] = (),
        card_key: TrustedKeys | None = None,
        rpc_path: str | None = None,
        timeout: float | None = None,
        retries: int | None = None,
        observers: Iterable[Observer] = (),
        clock: Clock | None = None,
    ) -> None:
        http = Http(
            url,
            auth_token=auth_token,
            credentials=credentials,
            token_validator=token_validator,
            headers=headers,
            trusted_origins=trusted_origins,
            session=session,
            extensions=extensions,
        )
        self.url = shown(http.url)
        verifier = None
        if card_key is not None:
            verifier = CardVerifier(card_key)
        clock = clock or Clock()
        self._locator = AgentLocator(http, pins_for(version, binding, tenant), rpc_path, verifier)
        self._connection = AgentConnection(
            http, self._locator, Retries(retries, clock), tuple(observers), clock
        )
        self._timeout = timeout
        self._boundaries = TurnBoundaries()
        self._cancellations = Cancellations(self._connection)

    def __repr__(self) -> str:
        return f"A2AClient({self.url!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        try:
            await self._cancellations.close()
        finally:
            await self._connection.close()

    @property
    def active_extensions(self) -> frozenset[str]:
        """The extensions that the agent said it activated for the latest send or stream."""
        return self._connection.active_extensions

    async def get_agent_card(
        self, *, refresh: bool = False, **options: Unpack[CallOptions]
    ) -> AgentCard:
        """The agent's card, fetched once unless `refresh` is set. Calls go where it says."""
        seconds, headers = self._settings(**options)
        return await Deadline(seconds).bound(self._locator.card(headers, refresh=refresh))

    async def get_extended_agent_card(self, **options: Unpack[CallOptions]) -> AgentCard:
        """The card that the agent shows to this caller once it is authenticated."""
        seconds, headers = self._settings(**options)
        card = self._connection.extended_card(headers, has_deadline=seconds is not None)
        return await Deadline(seconds).bound(card)

    async def send(
        self,
        content: Any,
        *,
        skill: str | None = None,
        task_id: str | None = None,
        context_id: str | None = None,
        metadata: Metadata | None = None,
        blocking: bool = True,
        history_length: int | None = None,
        reference_task_ids: Iterable[str] = (),
        push: TaskPushNotificationConfig | str | None = None,
        **options: Unpack[CallOptions],
    ) -> Task | Message:
        """Sends a message and waits until its task ends or pauses, or for a direct reply.

        `content` is text, bytes, data (a dict, Struct, dataclass or pydantic model), a `Part`, a
        list of those, or a `Message`. `skill` is the id of one in the agent's card. `push` is a
        webhook for the task's updates.
        Raises `RemoteTaskError` if the task ends failed, rejected or canceled.
        """
        request = _send_request(
            content,
            skill,
            task_id,
            context_id,
            metadata,
            history_length,
            reference_task_ids,
            push,
            blocking,
        )
        seconds, headers = self._settings(**options)
        deadline = Deadline(seconds)
        if type(headers) is UsersHeaders:
            send = partial(self._send, headers=headers, deadline=deadline, blocking=blocking)
            return await send_for(headers.user, request, send)
        return await self._send(request, headers, deadline, blocking)

    async def _send(
        self,
        request: SendMessageRequest,
        headers: Headers | None,
        deadline: Deadline,
        blocking: bool,
    ) -> Task | Message:
        turn = await deadline.bound(
            begin_turn(self._connection, self._boundaries, request, headers)
        )
        call = self._connection.new_send(operations.SEND, request, headers)
        answer = (await deadline.bound(self._connection.send(call))).event
        if blocking and (stream := self._rest_of_turn(answer, turn, request, headers, deadline)):
            async for _ in stream:
                pass
            return stream.task or stream.message or self._outcome(answer, turn)
        return self._outcome(answer, turn)

    def _rest_of_turn(
        self,
        answer: Event,
        turn: Turn,
        request: SendMessageRequest,
        headers: Headers | None,
        deadline: Deadline,
    ) -> Stream | None:
        """Some servers answer a send early, whatever they are asked, or leave its output out."""
        if not isinstance(answer, Task):
            return None
        if answer.status.state in CLOSING and (
            self._locator.our_server
            or not lacks_answer(turn.pause.mark(answer) if turn.pause else answer)
        ):
            return None
        rest = self._reconnecting(request, headers, None)
        rest.carry_on_from(answer, turn, deadline)
        return Stream(rest)

    def _outcome(self, answer: Event, turn: Turn) -> Task | Message:
        if isinstance(answer, Message):
            return answer
        if not isinstance(answer, Task):
            raise InvalidAgentResponseError("the agent answered a send with no task or message")
        task = self._as_seen(answer, turn)
        if task.status.state in UNSUCCESSFUL:
            raise RemoteTaskError(task)
        return task

    def _as_seen(self, task: Task, turn: Turn | None = None) -> Task:
        """With what another server leaves unsaid: its turns, and where its answer is."""
        if self._locator.our_server:
            if task.status.state in PAUSED:
                self._boundaries.note(task)
            return task
        if not lacks_answer(task := self._boundaries.note(task)):
            return task
        turn = turn or self._boundaries.latest_turn(task.id)
        return with_answer(task, last_word(turn.replies_in(task)))

    async def _honours_keys(self, timeout: float) -> bool:
        """For delegation: whether `_send_or_cancel` may be used. It finds the agent first."""
        await Deadline(timeout).bound(self._connection.find(None))
        return self._locator.honours_keys

    async def _send_or_cancel(
        self,
        content: Any,
        task_id: str | None,
        context_id: str | None,
        metadata: Metadata,
        timeout: float,
        on_behalf_of: HandlerContext | None,
    ) -> Task | Message:
        """For delegation: a blocking send whose task is cancelled if the call is given up."""
        request = _send_request(content, None, task_id, context_id, metadata, None, (), None)
        deadline, (_, headers) = Deadline(timeout), self._settings(on_behalf_of=on_behalf_of)
        send = partial(self._send_cancelling, headers=headers, deadline=deadline)
        if type(headers) is UsersHeaders:
            return await send_for(headers.user, request, send)
        return await send(request)

    async def _send_cancelling(
        self, request: SendMessageRequest, headers: Headers | None, deadline: Deadline
    ) -> Task | Message:
        turn = await deadline.bound(
            begin_turn(self._connection, self._boundaries, request, headers)
        )
        answer = await self._cancellations.send_or_cancel(request, headers, deadline)
        if stream := self._rest_of_turn(answer, turn, request, headers, deadline):
            async with stream.cancel_if_abandoned():
                async for _ in stream:
                    pass
            return stream.task or stream.message or self._outcome(answer, turn)
        return self._outcome(answer, turn)

    def stream(
        self,
        content: Any,
        *,
        skill: str | None = None,
        task_id: str | None = None,
        context_id: str | None = None,
        metadata: Metadata | None = None,
        history_length: int | None = None,
        reference_task_ids: Iterable[str] = (),
        push: TaskPushNotificationConfig | str | None = None,
        **options: Unpack[CallOptions],
    ) -> Stream:
        """Like `send`, but gives the turn's events as they happen."""
        request = _send_request(
            content, skill, task_id, context_id, metadata, history_length, reference_task_ids, push
        )
        return self._follow(request, options)

    def subscribe(self, task_id: str, **options: Unpack[CallOptions]) -> Stream:
        """A task's present turn from its start, or the next turn of one that is paused."""
        if not (task_id and isinstance(task_id, str)):
            raise UsageError("`task_id` must be a string that is not empty")
        return self._follow(task_id, options)

    def conversation(
        self,
        context_id: str | None = None,
        *,
        task_id: str | None = None,
        skill: str | None = None,
        on_behalf_of: HandlerContext | None = None,
    ) -> Conversation:
        """An earlier one's `context_id` and `task_id` carry it on. `skill` is for each new task."""
        return Conversation(self, context_id, task_id, skill, on_behalf_of)

    async def get_task(
        self,
        task_id: str,
        *,
        history_length: int | None = None,
        **options: Unpack[CallOptions],
    ) -> Task:
        request = TaskRequest(task_id, history_length)
        return self._as_seen(await self._call(operations.GET, request, options))

    async def cancel_task(self, task_id: str, **options: Unpack[CallOptions]) -> Task:
        request = TaskRequest(task_id)
        return self._as_seen(await self._call(operations.CANCEL, request, options))

    def list_tasks(
        self,
        *,
        context_id: str | None = None,
        status: TaskState | str | None = None,
        updated_after: datetime | None = None,
        include_artifacts: bool = False,
        history_length: int | None = None,
        page_size: int | None = None,
        **options: Unpack[CallOptions],
    ) -> Listing[Task]:
        """The caller's tasks, for `async for` or `await`. `timeout` is for each page."""
        since = updated_after and updated_after.astimezone(UTC).isoformat().replace("+00:00", "Z")
        filters = {
            "context_id": context_id,
            "status": status and str(status),
            "status_timestamp_after": since,
            "include_artifacts": include_artifacts,
            "history_length": history_length,
            "page_size": page_size,
        }
        try:
            request = convert(filters, ListTasksRequest)
        except InvalidParamsError as error:
            raise UsageError(error.message) from error

        async def fetch_page(token: str | None) -> tuple[list[Task], str]:
            page = await self._call(operations.LIST, replace(request, page_token=token), options)
            return page.tasks, page.next_page_token

        return Listing(fetch_page)

    async def create_push_config(
        self, task_id: str, push: TaskPushNotificationConfig | str, **options: Unpack[CallOptions]
    ) -> TaskPushNotificationConfig:
        """Has the task's updates sent to a webhook. Gives the config as stored, with its `id`."""
        sent = replace(_webhook(push), task_id=task_id)
        stored: TaskPushNotificationConfig = await self._call(operations.CREATE_PUSH, sent, options)
        return stored

    async def get_push_config(
        self, task_id: str, config_id: str, **options: Unpack[CallOptions]
    ) -> TaskPushNotificationConfig:
        request = PushConfigRequest(task_id, config_id)
        config: TaskPushNotificationConfig = await self._call(operations.GET_PUSH, request, options)
        return config

    def list_push_configs(
        self, task_id: str, **options: Unpack[CallOptions]
    ) -> Listing[TaskPushNotificationConfig]:
        """The task's webhooks, for `async for` or `await`."""

        async def fetch_page(token: str | None) -> tuple[list[TaskPushNotificationConfig], str]:
            request = PushConfigRequest(task_id, page_token=token)
            page = await self._call(operations.LIST_PUSH, request, options)
            return page.configs, page.next_page_token

        return Listing(fetch_page)

    async def delete_push_config(
        self, task_id: str, config_id: str, **options: Unpack[CallOptions]
    ) -> None:
        if not config_id:
            # Some servers would take that to mean all of the task's configs.
            raise UsageError("`config_id` must name the config to delete")
        await self._call(operations.DELETE_PUSH, PushConfigRequest(task_id, config_id), options)

    async def send_rpc(
        self,
        method: str,
        params: Any = None,
        **options: Unpack[CallOptions],
    ) -> dict[str, Any]:
        """Any JSON-RPC call. Gives the raw response, even an error; the name picks the version."""
        seconds, headers = self._settings(**options)
        call = self._connection.call_raw(method, {} if params is None else params, headers)
        return await Deadline(seconds).bound(call)

    def _settings(
        self,
        timeout: float | None = None,
        headers: Headers | None = None,
        auth_token: str | None = None,
        on_behalf_of: HandlerContext | None = None,
    ) -> tuple[float | None, Headers | None]:
        headers = with_token(headers, auth_token)
        if on_behalf_of is not None:
            if not hasattr(on_behalf_of, "_user"):
                raise UsageError("`on_behalf_of` takes the Context of a handler")
            headers = UsersHeaders(headers, on_behalf_of._user())
        return self._timeout if timeout is None else timeout, headers

    async def _give_up(self, task_id: str, on_behalf_of: HandlerContext | None) -> None:
        """For flows: cancels a task as well as it can, and raises nothing."""
        await self._cancellations.cancel(task_id, self._settings(on_behalf_of=on_behalf_of)[1])

    async def _call(self, operation: Operation, params: Any, options: CallOptions) -> Any:
        seconds, headers = self._settings(**options)
        call = self._connection.quick_call(operation, params, headers, seconds is not None)
        return await Deadline(seconds).bound(self._connection.call(call))

    def _follow(self, begins_with: SendMessageRequest | str, options: CallOptions) -> Stream:
        seconds, headers = self._settings(**options)
        if type(headers) is UsersHeaders and not isinstance(begins_with, str):
            begin = partial(self._reconnecting, headers=headers, seconds=seconds)
            return UsersStream(begin, begins_with, headers.user)
        return Stream(self._reconnecting(begins_with, headers, seconds))

    def _reconnecting(
        self, begins_with: SendMessageRequest | str, headers: Headers | None, seconds: float | None
    ) -> ReconnectingStream:
        return ReconnectingStream(
            self._connection, self._boundaries, self._cancellations, begins_with, headers, seconds
        )

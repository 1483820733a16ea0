"""The other end of push notifications: a webhook for any aiohttp app."""

import hmac
import logging
from collections.abc import Awaitable, Callable

from aiohttp import hdrs, web

from .._util.arguments import bare_token
from ..auth.bearer import bearer_token
from ..engine.limits import Limits
from ..protocol.errors import ProtocolError, UsageError
from ..protocol.model import Event, StreamResponse
from ..protocol.operations import TaskPushNotificationConfig
from ..protocol.reading import read
from ..protocol.wire import PUSH_TOKEN_HEADER

logger = logging.getLogger("a2a_aio.receiver")


class PushReceiver:
    """Mount it with `app.router.add_post(path, receiver.handle)`.

    `on_event` gets each `Task`, `Message`, `TaskStatusUpdateEvent` or `TaskArtifactUpdateEvent`.
    The sender is answered once it returns, and told to try again if it raises, so an event may
    come twice. Of `limits`, `max_body_bytes` and `max_nesting` apply.
    """

    def __init__(
        self,
        on_event: Callable[[Event], Awaitable[object]],
        *,
        token: str,
        limits: Limits | None = None,
    ) -> None:
        if not callable(on_event):
            raise UsageError("`on_event` must be an async function")
        token = bare_token(token) if isinstance(token, str) else ""
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError(
                "`token` must be printable ASCII; make one with `secrets.token_urlsafe(32)`"
            )
        self._on_event = on_event
        self._token = token
        self._limits = limits or Limits()

    def config(self, url: str) -> TaskPushNotificationConfig:
        """What to give a client as `push=`, where `url` is this webhook as the agent sees it."""
        return TaskPushNotificationConfig(url, token=self._token)

    async def handle(self, request: web.Request) -> web.Response:
        if not self._has_token(request):
            challenge = {hdrs.WWW_AUTHENTICATE: "Bearer"}
            return web.Response(status=401, text="the token is missing or wrong", headers=challenge)
        try:
            # A clone has our limit on size, and not the app's. A middleware may have read the body.
            limit = self._limits.max_body_bytes
            if (request.content_length or 0) > limit:
                raise self._limits.body_too_large()
            reader = request if request.content.at_eof() else request.clone(client_max_size=limit)
            self._limits.check_body(body := await reader.read())
            event = read(body, StreamResponse, is_answer=True).event
        except web.RequestPayloadError, ConnectionError:
            return web.Response(status=400, text="the body is cut short, or wrongly encoded")
        except web.HTTPRequestEntityTooLarge:
            return web.Response(status=413, text=self._limits.body_too_large().message)
        except ProtocolError as error:
            return web.Response(status=error.http_status, text=error.message)
        try:
            await self._on_event(event)
        except Exception:
            logger.exception("A push notification was not handled; its sender may try again")
            return web.Response(status=503, text="the notification was not handled; try again")
        return web.Response(status=204)

    def _has_token(self, request: web.Request) -> bool:
        headers = request.headers
        offers = headers.get(PUSH_TOKEN_HEADER), bearer_token(headers.get(hdrs.AUTHORIZATION, ""))
        return any(
            offer and offer.isascii() and hmac.compare_digest(offer, self._token)
            for offer in offers
        )

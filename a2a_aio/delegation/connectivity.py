"""A route that shows whether this server can reach another agent."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from .._util.arguments import listed
from .._util.urls import http_url, origin, shown
from ..auth import ClientCredentials
from ..client import A2AClient
from ..protocol.errors import A2AError, UsageError
from ..protocol.hints import TIMEOUT
from ..protocol.model import Message
from ..protocol.operations import SEND, SendMessageRequest
from ..protocol.reading import parse
from ..protocol.wire import V03, encode
from ..server import A2AServer, agents_of

PATH = "/api/v1/a2a/test-client"


class _Question(msgspec.Struct, forbid_unknown_fields=True):
    target_base_url: str
    target_rpc_url: str | None = None
    message: str | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=600)] | None = None


class _NotAllowed(UsageError):
    pass


def _answer(http_status: int, **fields: Any) -> web.Response:
    status = "error" if "error" in fields else "success"
    body = encode({"status": status, **fields})
    return web.Response(body=body, status=http_status, content_type="application/json")


class ConnectivityCheck:
    """It calls only URLs at or under `allowed_targets`, and only with its own credentials."""

    def __init__(
        self,
        allowed_targets: Iterable[str],
        *,
        auth_token: str | None = None,
        credentials: ClientCredentials | None = None,
    ) -> None:
        self._allowed = [http_url(target, "allowed_targets") for target in listed(allowed_targets)]
        origins = [str(target.origin()) for target in self._allowed]
        self._client = partial(
            A2AClient, auth_token=auth_token, credentials=credentials, trusted_origins=origins
        )

    def setup(self, app: web.Application, *, server: A2AServer | None = None) -> None:
        """Adds the route, behind the auth of the app's agent. With no targets it adds nothing."""
        agents = [server] if server else agents_of(app)
        if len(agents) != 1:
            raise UsageError("pass `server=`, the agent whose auth guards the connectivity check")
        if self._allowed:
            app.router.add_post(PATH, partial(self._handle, agents[0]))

    async def _handle(self, agent: A2AServer, request: web.Request) -> web.Response:
        await agent.authenticate(request)
        try:
            question = msgspec.convert(parse(await request.read()), _Question, strict=False)
            base = self._checked(http_url(question.target_base_url, "target_base_url"))
            given = question.target_rpc_url
            rpc = self._checked(http_url(given, "target_rpc_url")) if given else None
        except (A2AError, ValueError, web.RequestPayloadError) as error:
            return _answer(403 if isinstance(error, _NotAllowed) else 400, error=str(error))
        seconds = question.timeout or 30
        try:
            async with asyncio.timeout(seconds):
                return _answer(
                    200, **await self._try(base, rpc, question.message or "ping", seconds)
                )
        except TimeoutError:
            return _answer(200, error=f"the target did not answer within {seconds:g} s")
        except A2AError as error:
            return _answer(200, error=str(error))

    async def _try(self, base: URL, rpc: URL | None, text: str, seconds: float) -> dict[str, Any]:
        # Every request is checked, since a card or a redirect may point anywhere.
        async with aiohttp.ClientSession(
            middlewares=[self._guard], cookie_jar=aiohttp.DummyCookieJar()
        ) as session:
            client = self._client(str(base), session=session)
            card = await client.get_agent_card()
            if rpc:
                root = rpc.with_path("/", keep_query=True)
                client = self._client(str(root), rpc_path=rpc.raw_path, session=session)
            request = SendMessageRequest(Message.user(text), metadata={TIMEOUT: seconds})
            response = await client.send_rpc(SEND.name_03, V03.write(request))
        found = {"agent_card_name": card.name, "rpc_response": response}
        if "result" not in response:
            found["error"] = f"the target answered with an error: {response.get('error')}"
        return found

    async def _guard(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        self._checked(request.url)
        return await send(request)

    def _checked(self, url: URL) -> URL:
        # The decoded path, since the target may decode `%2e%2e%2f` before it routes.
        segments = url.path.replace("\\", "/").split("/")
        if not any(segment.partition(";")[0] == ".." for segment in segments):
            for target in self._allowed:
                is_under = f"{url.path}/".startswith(f"{target.path.rstrip('/')}/")
                if origin(url) == origin(target) and is_under:
                    return url.with_user(None)
        raise _NotAllowed(f"{shown(url)} is not among the allowed targets")

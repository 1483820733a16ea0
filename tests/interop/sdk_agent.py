"""An agent on the official `a2a-sdk` server. A message's text picks what it does."""

import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import grpc
import httpx
import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from starlette.applications import Starlette

WORDS = [f"word{number} " for number in range(20)]


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        text = context.get_user_input()
        if text == "hello":
            await event_queue.enqueue_event(new_text_message("hi"))
            return
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)

        def saying(words):
            return updater.new_agent_message([new_text_part(words)])

        await updater.start_work(saying("Chopping"))
        if text == "fail":
            await updater.failed(saying("no gas"))
        elif text == "wait":
            await asyncio.Event().wait()
        elif text == "half":
            await updater.add_artifact([new_text_part("Half")])
            await asyncio.Event().wait()
        elif text == "ask":
            await updater.add_artifact([new_text_part("Noted.")])
            await updater.requires_input(saying("For how many?"))
        elif text == "ask again":
            await updater.requires_input(saying("Salt?"))
        else:
            for position, word in enumerate(WORDS if text == "count" else ["Echo: ", text]):
                await updater.add_artifact([new_text_part(word)], "answer", append=position > 0)
                await asyncio.sleep(0.01)
            await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self):
        # Ctrl-C belongs to the test run.
        yield


@asynccontextmanager
async def asgi_server(make_app):
    """Serves `make_app(url)` on loopback, and gives that URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app = make_app(url)
        config = uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=1)
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield url
        finally:
            server.should_exit = True
            await serving


@asynccontextmanager
async def sdk_agent(version="1.0", executor=None, binding="JSONRPC"):
    """Runs the agent on loopback, with a card that offers one interface, and gives its base URL."""

    grpc_server = grpc.aio.server() if binding == "GRPC" else None
    address = grpc_server and f"127.0.0.1:{grpc_server.add_insecure_port('127.0.0.1:0')}"

    def make_app(url):
        interface = AgentInterface(
            url=address or f"{url}/rpc", protocol_binding=binding, protocol_version=version
        )
        card = AgentCard(
            name="Official",
            description="An agent on the official SDK",
            version="1",
            supported_interfaces=[interface],
            capabilities=AgentCapabilities(
                streaming=True, push_notifications=True, extended_agent_card=True
            ),
        )
        extended = AgentCard()
        extended.CopyFrom(card)
        extended.name = "Official, extended"
        configs, http = InMemoryPushNotificationConfigStore(), httpx.AsyncClient(trust_env=False)
        stack.push_async_callback(http.aclose)
        handler = DefaultRequestHandler(
            executor or Executor(),
            InMemoryTaskStore(),
            card,
            push_config_store=configs,
            push_sender=BasePushNotificationSender(http, configs),
            extended_agent_card=extended,
        )
        stack.push_async_callback(handler.aclose)
        if binding == "GRPC":
            add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)
            rpc = []
        elif binding == "JSONRPC":
            rpc = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=version == "0.3")
        else:
            rpc = create_rest_routes(handler, path_prefix="/rpc")
        return Starlette(routes=[*create_agent_card_routes(card), *rpc])

    async with AsyncExitStack() as stack, asgi_server(make_app) as url:
        if grpc_server:
            await grpc_server.start()
            stack.push_async_callback(grpc_server.stop, None)
        yield url

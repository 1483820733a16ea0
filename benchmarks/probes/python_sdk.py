"""The probe on the official `a2a-sdk`: in memory, on uvicorn with uvloop and httptools."""

import os
from uuid import uuid4

import uvicorn
import uvloop
from a2a.helpers import new_data_part, new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette

from . import script
from .hosting import BACKLOG, RPC_PATH, take_listener, take_port


class Probe(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if (task := context.current_task) is None:
            task = new_task_from_user_message(context.message)
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        text = context.get_user_input()
        if script.asks_for_chunks(text):
            await updater.start_work()
            artifact_id, append = str(uuid4()), False
            async for chunk in script.chunks(text):
                await updater.add_artifact([Part(text=chunk)], artifact_id, append=append)
                append = True
        elif text.startswith("rows "):
            await updater.start_work()
            artifact_id, append = str(uuid4()), False
            async for row in script.rows(text):
                await updater.add_artifact([new_data_part(row)], artifact_id, append=append)
                append = True
        elif text.startswith("ask "):
            await updater.requires_input(updater.new_agent_message([Part(text=text)]))
            return
        elif text == "file":
            await updater.add_artifact([context.message.parts[1]])
        else:
            # No `working` update: a blocking caller would never see it, and each event costs.
            await updater.add_artifact([Part(text=script.echo(text))])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def serve_grpc(handler: DefaultRequestHandler) -> None:
    import grpc
    from a2a.server.request_handlers import GrpcHandler
    from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server

    server = grpc.aio.server()
    add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    server.add_insecure_port(f"127.0.0.1:{take_port()}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    about = {"name": "Probe", "description": "Echoes, or streams numbered chunks."}
    card = AgentCard(
        **about,
        version="1",
        capabilities=AgentCapabilities(streaming=True),
        supported_interfaces=[
            AgentInterface(url=RPC_PATH, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(**about, id="probe", tags=["benchmark"])],
    )
    # The store's faster setting: by default it copies the task on every read and write.
    handler = DefaultRequestHandler(Probe(), InMemoryTaskStore(use_copying=False), card)
    if os.environ.get("PROBE_GRPC"):
        uvloop.run(serve_grpc(handler))
    config = uvicorn.Config(
        Starlette(routes=create_jsonrpc_routes(handler, RPC_PATH)),
        loop="uvloop",
        http="httptools",
        backlog=BACKLOG,
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
    )
    uvicorn.Server(config).run(sockets=[take_listener()])

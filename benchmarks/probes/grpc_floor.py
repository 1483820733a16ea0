"""The probe on bare `grpc.aio` and protobuf: the same answers, with no validation, engine or disk.

It serves sends, gets and a sender's own stream of chunks.
"""

from typing import Any

import grpc
import uvloop
from a2a.types import a2a_pb2 as pb

from a2a_aio.protocol.stamps import new_id

from . import script
from .hosting import take_port

tasks: dict[str, pb.Task] = {}


def begin(task: pb.Task, message: pb.Message, state: int) -> None:
    task.id = message.task_id = new_id()
    task.context_id = message.context_id = new_id()
    task.status.state = state
    task.history.append(message)
    tasks[task.id] = task


async def send(body: bytes, _: Any) -> bytes:
    message, answer = pb.SendMessageRequest.FromString(body).message, pb.SendMessageResponse()
    begin(answer.task, message, pb.TASK_STATE_COMPLETED)
    answer.task.artifacts.add(artifact_id=new_id()).parts.add(
        text=script.echo(message.parts[0].text)
    )
    return answer.SerializeToString()


async def get(body: bytes, _: Any) -> bytes:
    return tasks[pb.GetTaskRequest.FromString(body).id].SerializeToString()


async def stream(body: bytes, context: Any) -> None:
    message, opening = pb.SendMessageRequest.FromString(body).message, pb.StreamResponse()
    begin(opening.task, message, pb.TASK_STATE_WORKING)
    await context.write(opening.SerializeToString())
    ids = {"task_id": opening.task.id, "context_id": opening.task.context_id}
    chunk = pb.StreamResponse(artifact_update={**ids, "artifact": {"artifact_id": new_id()}})
    update = chunk.artifact_update
    part = update.artifact.parts.add()
    async for part.text in script.chunks(message.parts[0].text):
        await context.write(chunk.SerializeToString())
        update.append = True
    closing = pb.StreamResponse(status_update={**ids, "status": {"state": pb.TASK_STATE_COMPLETED}})
    await context.write(closing.SerializeToString())


async def serve() -> None:
    methods = {
        "SendMessage": grpc.unary_unary_rpc_method_handler(send),
        "GetTask": grpc.unary_unary_rpc_method_handler(get),
        "SendStreamingMessage": grpc.unary_stream_rpc_method_handler(stream),
    }
    service = pb.DESCRIPTOR.services_by_name["A2AService"].full_name
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, methods)])
    server.add_insecure_port(f"127.0.0.1:{take_port()}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve())

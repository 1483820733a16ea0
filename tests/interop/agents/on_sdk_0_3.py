"""An agent on a2a-sdk 0.3. A message's text says where it puts its answer."""

import asyncio
import sys

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, DataPart, Part, TextPart
from a2a.utils import new_agent_text_message, new_task


def text(words):
    return [Part(TextPart(text=words))]


class Cook(AgentExecutor):
    async def execute(self, context, event_queue):
        task = context.current_task or new_task(context.message)
        if context.current_task is None:
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        match context.get_user_input():
            case "artifact":
                await updater.add_artifact(text("Hot soup"))
            case "working":
                await updater.start_work(updater.new_agent_message(text("Hot soup")))
            case "message":
                await event_queue.enqueue_event(new_agent_text_message("Hot soup"))
                return
            case "ask":
                await updater.add_artifact(text("Noted."))
                await updater.requires_input(updater.new_agent_message(text("How?")), final=True)
                return
            case "rows":
                for row in range(50):
                    parts = [Part(DataPart(data={"row": row}))]
                    await updater.add_artifact(parts, "rows", append=row > 0)
                    await asyncio.sleep(0.01)
            case _:
                await updater.failed()
                return
        await updater.complete()

    async def cancel(self, context, event_queue):
        pass


port = int(sys.argv[1])
card = AgentCard(
    name="Cook",
    description="An agent on a2a-sdk 0.3",
    url=f"http://127.0.0.1:{port}/",
    version="1",
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[],
)
app = A2AStarletteApplication(card, DefaultRequestHandler(Cook(), InMemoryTaskStore())).build()
uvicorn.run(app, port=port, log_level="error")

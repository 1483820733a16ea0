"""An agent on fasta2a, 0.6 or later. A message's text says where it puts its answer."""

import asyncio
import sys
from contextlib import asynccontextmanager

import uvicorn
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage

PARTS = [{"kind": "text", "text": "Hot soup"}]


class Cook(Worker):
    async def run_task(self, params):
        await self.storage.update_task(params["id"], state="working")
        await asyncio.sleep(0.05)
        match params["message"]["parts"][0]["text"]:
            case "artifact":
                answer = {"new_artifacts": [{"artifact_id": "soup", "parts": PARTS}]}
            case "history":
                said = {"kind": "message", "message_id": "m", "role": "agent", "parts": PARTS}
                answer = {"new_messages": [said]}
            case _:
                raise RuntimeError("no gas")
        await self.storage.update_task(params["id"], state="completed", **answer)

    async def cancel_task(self, params):
        pass

    def build_message_history(self, history):
        return history

    def build_artifacts(self, result):
        return []


@asynccontextmanager
async def lifespan(app):
    async with app.task_manager, Cook(broker=broker, storage=storage).run():
        yield


port, broker, storage = int(sys.argv[1]), InMemoryBroker(), InMemoryStorage()
app = FastA2A(storage=storage, broker=broker, url=f"http://127.0.0.1:{port}", lifespan=lifespan)
uvicorn.run(app, port=port, log_level="error")

"""The official JavaScript SDK's client, on each of its HTTP transports, on our server."""

import asyncio
import json
import subprocess

from tests.interop.js_sdk import js_command


def text_in(*holders):
    return "".join(part["text"] for holder in holders for part in holder["parts"])


async def test_every_call_with_heartbeats_firing(our_url, offer, binding, version, tmp_path):
    command = [*js_command("caller", tmp_path), our_url, binding, version]
    printed = await asyncio.to_thread(subprocess.check_output, command, timeout=60)
    got = json.loads(printed)
    assert got["used"] == [offer]
    assert text_in(got["direct"]) == "hi"
    assert text_in(*got["sent"]["artifacts"]) == text_in(*got["got"]["artifacts"]) == "Echo: soup"

    opening, *events = got["streamed"]
    chunks = [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
    updates = [event["statusUpdate"] for event in events if "statusUpdate" in event]
    assert opening["task"]["status"]["state"] == "TASK_STATE_SUBMITTED"
    assert text_in(*chunks) == "Echo: soup"
    assert any(update.get("metadata", {}).get("heartbeat") for update in updates)
    assert updates[-1]["status"]["state"] == "TASK_STATE_COMPLETED"

    assert text_in(got["asked"]["status"]["message"]) == "For how many?"
    assert got["answered"]["id"] == got["asked"]["id"]
    assert text_in(*got["answered"]["artifacts"]) == "Echo: four"
    assert got["subscribed"][-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_CANCELED"
    assert got["listed"] == ([got["sent"]["id"]] if version == "1.0" else None)
    assert got["push"] == [f"{our_url}/no-hook", ["mine"], []]
    assert got["refusals"] == ["TaskNotFoundError", "TaskNotCancelableError"]

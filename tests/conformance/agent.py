"""The agent that the official A2A test kits call. A message's id picks what it does."""

import argparse
import asyncio
import os
import secrets

from aiohttp import web

from a2a_aio import (
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentSkill,
    AuthRequired,
    Context,
    InputRequired,
    JWTValidator,
    Message,
    Part,
    PushNotifications,
    TaskRejected,
    create_app,
)

REQUIRED_EXTENSION = "urn:a2a:tck:required-extension"
# The 0.3 kit tries file and data parts only on an agent that lists those very words.
MODES = ["text/plain", "application/json", "text", "file", "data"]
FILE = {"filename": "output.txt", "media_type": "text/plain"}

# The longest prefix that fits a message's id gives the output.
OUTPUTS = {
    "tck-": "Hello from the conformance agent",
    "tck-artifact-text": "Generated text content",
    "tck-artifact-file": Part(raw=b"Generated file content", **FILE),
    "tck-artifact-file-url": Part(url="http://127.0.0.1/output.txt", **FILE),
    "tck-artifact-data": {"key": "value", "count": 42},
}


async def follow_the_script(ctx: Context):
    """Behaves as each test of the A2A kits expects."""
    name = ctx.message.message_id
    if name.startswith("tck-message-response"):
        return Message.agent("Direct message response")
    if name.startswith("tck-reject-task"):
        raise TaskRejected("Rejected, as asked.")
    if name.startswith("test-resubscribe-message-id"):
        await asyncio.sleep(2 * float(os.environ.get("TCK_STREAMING_TIMEOUT", 2)))
        return "Done waiting"
    if name.startswith("tck-") and not name.startswith("tck-input-required"):
        return OUTPUTS[max(filter(name.startswith, OUTPUTS), key=len)]
    if "authenticate" in ctx.text.lower():
        raise AuthRequired("Sign in first.")
    # The 0.3 kit goes on to continue or cancel the tasks that it starts.
    raise InputRequired("What next?")


def build(arguments=None):
    """The app and its port."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9999)
    parser.add_argument("--grpc-port", type=int)
    parser.add_argument("--versions", default="1.0,0.3", help="default: 1.0,0.3")
    for flag, meaning in {
        "--no-capabilities": "turn streaming and push notifications off",
        "--required-extension": f"refuse sends that do not activate {REQUIRED_EXTENSION}",
        "--auth": "demand a token that no one has",
        "--extended-card": "serve an extended card; implies --auth",
    }.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    flags = parser.parse_args(arguments)

    options = {}
    if flags.no_capabilities:
        options["card"] = AgentCard(capabilities=AgentCapabilities(streaming=False))
    else:
        options["push"] = PushNotifications(allow_hosts=["localhost", "127.0.0.1"])
    if flags.required_extension:
        options["extensions"] = [
            AgentExtension(REQUIRED_EXTENSION, "Callers must activate this.", required=True)
        ]
    if flags.auth or flags.extended_card:
        options["auth"] = JWTValidator(secret=secrets.token_hex(32), audience="conformance")
    if flags.extended_card:
        skill = AgentSkill("members", "Members", "For known callers only.", ["members"])
        options["extended_card"] = AgentCard(skills=[skill])
    app = create_app(
        follow_the_script,
        name="Conformance agent",
        store="memory://",
        versions=flags.versions.split(","),
        input_modes=MODES,
        grpc_port=flags.grpc_port,
        **options,
    )
    return app, flags.port


if __name__ == "__main__":
    app, port = build()
    web.run_app(app, host="127.0.0.1", port=port)

"""The official clients call the example's skills, with plain parts and no word of a skill."""

import asyncio
import base64
import json
import runpy
import subprocess

import httpx
import pytest
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import SendMessageRequest
from aiohttp import web
from google.protobuf.json_format import MessageToDict, ParseDict

from a2a_aio import A2AServer
from a2a_aio.testing import Tokens
from tests.interop.js_sdk import js_command
from tests.programs import ROOT

PDF = base64.b64encode(b"%PDF-1.7 (Order A1, total $18.00)").decode()
MESSAGES = [
    [{"raw": PDF, "mediaType": "application/pdf"}],
    [{"data": {"query": "refund", "limit": 2}}],
    [{"data": {"order": "A1", "cents": 1800}}],
]
ANSWERS = [
    {"order": "A1", "cents": 1800},
    ["Refunds need a manager.", "Refunds take a week."],
    {"order": "A1", "cents": 1800, "approved_by": "the day manager"},
]


@pytest.fixture
async def office(serve):
    example, tokens = runpy.run_path(ROOT / "examples/office.py"), Tokens()
    server = A2AServer(example["office"], name="Office", auth=tokens.validator)
    server.setup(app := web.Application())
    url, manager = await serve(app), asyncio.create_task(example["manage"](server))
    yield url, tokens.mint(scopes=["refunds"])
    manager.cancel()


async def test_the_python_client(office, binding, version):
    url, token = office
    headers, answers = {"Authorization": f"Bearer {token}"}, []
    async with httpx.AsyncClient(trust_env=False, headers=headers) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        offers = [item for item in card.supported_interfaces if item.protocol_version == version]
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(offers)
        config = ClientConfig(False, httpx_client=http, supported_protocol_bindings=[binding])
        client = ClientFactory(config).create(card)
        for parts in MESSAGES:
            message = {"messageId": "1", "role": "ROLE_USER", "parts": parts}
            async for reply in client.send_message(
                ParseDict({"message": message}, SendMessageRequest())
            ):
                answers.append(MessageToDict(reply.task.artifacts[0].parts[0])["data"])
    assert answers == ANSWERS


async def test_the_js_client(office, tmp_path):
    command = [*js_command("skills_caller", tmp_path), *office, json.dumps(MESSAGES)]
    printed = await asyncio.to_thread(subprocess.check_output, command, timeout=60)
    assert json.loads(printed) == ANSWERS

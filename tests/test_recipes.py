"""Runs each section of the recipes page alone, and calls what it made over real sockets."""

import asyncio
import json
import socket
import sys
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from threading import Thread
from types import ModuleType
from wsgiref.simple_server import make_server

import aiohttp
import django
import mcp
import pydantic_ai
import pytest
import uvicorn
from agents import set_trace_provider
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from agents.tracing.provider import DefaultTraceProvider
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.test import override_settings
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from a2a_aio import (
    A2AClient,
    A2AServer,
    Context,
    InputRequired,
    RemoteTaskError,
    Skills,
    TaskFailed,
    TaskState,
)
from tests.manual import blocks_of
from tests.programs import ROOT
from tests.test_docs import only_loopback  # noqa: F401
from tests.wire import until

PAGE = ROOT / "docs/recipes.md"
IN_THE_VAN = "Order A1 is in the van."

pytestmark = [
    pytest.mark.usefixtures("only_loopback"),
    pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL"),
]


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for name in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{name}_TRACING_V2", "false")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", False)
    # This one has no processor, so it has nowhere to upload to.
    set_trace_provider(DefaultTraceProvider())


@pytest.fixture
def load(monkeypatch):
    """`load(heading, url)` runs a section as a module, with `url` for the agent that it names."""

    def load(heading, url="http://127.0.0.1:8000"):
        lines = [*PAGE.read_text().splitlines(), "## "]
        start = lines.index(f"## {heading}")
        end = next(at for at in range(start + 1, len(lines)) if lines[at].startswith("## "))
        monkeypatch.setitem(sys.modules, "recipe", module := ModuleType("recipe"))
        for block in blocks_of(PAGE, "python"):
            if start < block.line < end:
                source = "\n" * block.line + block.text.replace("http://localhost:8000", url)
                exec(compile(source, PAGE, "exec"), vars(module))
        return module

    return load


class Gate:
    """Holds a model in mid-answer until the caller has seen the first words."""

    def __init__(self):
        self.opened, self.is_left = asyncio.Event(), False

    async def words(self):
        try:
            yield "One "
            await self.opened.wait()
            yield "two"
        finally:
            self.is_left = True

    async def check_streaming(self, client):
        shown = []
        async for event in client.stream("Count", timeout=10):
            if event.text:
                shown.append(event.text)
                self.opened.set()
        assert shown == ["One ", "two"]

    async def check_cancelling(self, client):
        async with client.stream("Count", timeout=10) as stream:
            while not (await anext(stream)).text:
                pass
        assert not self.is_left
        assert (await client.cancel_task(stream.task.id)).state is TaskState.CANCELED
        await until(lambda: self.is_left)
        return stream.task


streaming_and_cancelling = pytest.mark.parametrize(
    "check", [Gate.check_streaming, Gate.check_cancelling], ids=["streams", "cancels"]
)


@pytest.fixture
def connect(serve):
    @asynccontextmanager
    async def connect(handler):
        """On the default SQLite file, so a second server finds what the first one stored."""
        async with A2AClient(url := await serve(handler)) as client:
            yield client
        await serve.stop(url)

    return connect


@pytest.mark.parametrize(
    ("heading", "answer"),
    [
        ("LangGraph", "How can I help?"),
        ("Pydantic AI", "is in the van."),
        ("OpenAI Agents SDK", "How can I help?"),
        ("Serving a Google ADK agent", "Hello"),
    ],
)
async def test_a_recipe_answers_with_its_own_stand_in(load, connect, heading, answer):
    async with connect(load(heading).handler) as client:
        assert (await client.send("Hello")).text.count(answer) == 1


class ChatModel(BaseChatModel):
    """Asks to refund each order that the user names, and otherwise repeats the last message."""

    prompts: list = []
    gate: Gate | None = None
    _llm_type = "scripted"

    def _generate(self, *args, **kwargs):
        raise AssertionError("the recipe must stream")

    async def _astream(self, messages, *args, **kwargs):
        self.prompts.append([(message.type, message.text) for message in messages])
        asked = [call["id"] for each in messages for call in getattr(each, "tool_calls", [])]
        assert asked == [each.tool_call_id for each in messages if each.type == "tool"]
        first, *orders = messages[-1].text.split()
        if self.gate:
            async for word in self.gate.words():
                yield ChatGenerationChunk(message=AIMessageChunk(word))
        elif first == "Refund":
            calls = [{"name": "refund", "args": {"order": each}, "id": each} for each in orders]
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=calls))
        else:
            yield ChatGenerationChunk(message=AIMessageChunk(f"Heard: {messages[-1].text}"))


class TestLangGraph:
    @pytest.fixture
    async def client(self, load, connect):
        self.recipe, self.refunded = load("LangGraph"), []
        self.model = self.recipe.model = ChatModel()
        tool = self.recipe.builder.nodes["tools"].runnable.tools_by_name["refund"]
        refund = tool.func
        tool.func = lambda order: self.refunded.append(order) or refund(order)
        async with connect(self.recipe.handler) as client:
            yield client

    @streaming_and_cancelling
    async def test_a_running_model(self, client, check):
        self.model.gate = Gate()
        await check(self.model.gate, client)

    @pytest.mark.parametrize(
        ("answer", "refunded", "said"),
        [("yes", ["A1", "B2"], "Heard: Refunded B2."), ("no", [], "Heard: Declined.")],
    )
    async def test_an_interrupt_is_a_question(self, client, answer, refunded, said):
        asked = await client.send("Refund A1 B2")
        assert asked.question == "Run refund {'order': 'A1'} and refund {'order': 'B2'}?"
        assert (asked.output, self.refunded) == ([], [])
        done = await client.send(answer, task_id=asked.id)
        assert (done.state, done.text) == (TaskState.COMPLETED, said)
        assert sorted(self.refunded) == refunded

    async def test_a_cancelled_approval_never_runs_and_the_thread_goes_on(self, client):
        asked = await client.send("Refund A1")
        await client.cancel_task(asked.id)
        assert (await client.send("yes", context_id=asked.context_id)).text == "Heard: yes"
        assert self.model.prompts[-1] == [
            ("human", "Refund A1"),
            ("ai", ""),
            ("tool", "Cancelled."),
            ("human", "yes"),
        ]
        again = await client.send("Refund B2", context_id=asked.context_id)
        await client.send("yes", task_id=again.id)
        assert self.refunded == ["B2"]

    async def test_a_late_answer_does_not_approve_a_newer_call(self, client):
        old = await client.send("Refund A1")
        new = await client.send("Refund B2", context_id=old.context_id)
        with pytest.raises(RemoteTaskError, match="moved on"):
            await client.send("yes", task_id=old.id)
        assert self.refunded == []
        await client.send("yes", task_id=new.id)
        assert self.refunded == ["B2"]

    async def test_conversations_are_apart(self, client):
        await client.send("Refund A1")
        await client.send("Hello")
        assert self.model.prompts[-1] == [("human", "Hello")]


async def talk_across_restarts(connect, handler):
    """Three tasks in one conversation, each on a new server, and then one in another."""
    for text in ("Where is A1?", "Sure?", "Thanks"):
        async with connect(handler) as client:
            assert (await client.send(text, context_id="first")).text.endswith("Soon.")
    async with connect(handler) as client:
        await client.send("Hello", context_id="second")


class TestPydanticAI:
    @pytest.fixture
    def recipe(self, load):
        self.prompts = []
        return load("Pydantic AI")

    async def look_up_once(self, messages, info):
        self.prompts.append([part for message in messages for part in message.parts])
        if len(self.prompts) == 1:
            # Text before a call is where `run_stream` would have stopped.
            yield "Looking. "
            yield {1: DeltaToolCall("find_order", '{"order": "A1"}', tool_call_id="call")}
        else:
            yield "Soon."

    @streaming_and_cancelling
    async def test_a_running_model(self, recipe, connect, check):
        gate = Gate()
        recipe.agent.model = FunctionModel(stream_function=lambda *_: gate.words())
        async with connect(recipe.handler) as client:
            await check(gate, client)

    async def test_tool_calls_carry_over(self, recipe, connect):
        recipe.agent.model = FunctionModel(stream_function=self.look_up_once)
        await talk_across_restarts(connect, recipe.handler)
        *_, third, other = self.prompts
        call, result = third.pop(2), third.pop(2)
        assert (call.tool_name, call.args_as_dict()) == ("find_order", {"order": "A1"})
        assert (result.tool_call_id, result.content) == (call.tool_call_id, IN_THE_VAN)
        said = ["Where is A1?", "Looking. ", "Soon.", "Sure?", "Soon.", "Thanks"]
        assert [part.content for part in third] == said
        assert [part.content for part in other] == ["Hello"]

    async def test_a_cancelled_run_is_not_remembered(self, recipe, connect):
        gate = Gate()
        recipe.agent.model = FunctionModel(stream_function=lambda *_: gate.words())
        async with connect(recipe.handler) as client:
            task = await gate.check_cancelling(client)
            recipe.agent.model = FunctionModel(stream_function=self.look_up_once)
            await client.send("Hello", context_id=task.context_id)
        assert [part.content for part in self.prompts[0]] == ["Hello"]

    async def test_an_image_and_a_path_from_a_tool_carry_over(self, recipe, connect):
        photo = pydantic_ai.BinaryImage(b"\x89PNG\xff\xfe", media_type="image/png")
        tool = pydantic_ai.Tool(lambda order: [photo, Path("van.png")], name="find_order")
        model = FunctionModel(stream_function=self.look_up_once)
        recipe.agent = pydantic_ai.Agent(model, tools=[tool])
        await talk_across_restarts(connect, recipe.handler)
        image, path = self.prompts[-2][3].content
        assert (image.data, path) == (photo.data, "van.png")


class TestOpenAIAgents:
    @streaming_and_cancelling
    async def test_a_running_model(self, load, connect, check):
        recipe, gate = load("OpenAI Agents SDK"), Gate()

        class Gated(ScriptedModel):
            async def stream_response(self, *args, **kwargs):
                async for event in super().stream_response(*args, **kwargs):
                    if event.type != "response.output_text.delta":
                        yield event
                        continue
                    async for word in gate.words():
                        yield event.model_copy(update={"delta": word})

        recipe.agent.model = Gated([ModelStep([assistant_message("One two")])])
        async with connect(recipe.handler) as client:
            await check(gate, client)

    async def test_tool_calls_carry_over(self, load, connect):
        recipe = load("OpenAI Agents SDK")
        model = recipe.agent.model = ScriptedModel(
            [
                [function_call("find_order", {"order": "A1"}, call_id="call")],
                *([assistant_message("Soon.", item_id=f"said-{n}")] for n in range(4)),
            ]
        )
        await talk_across_restarts(connect, recipe.handler)
        *_, third, other = [call.input for call in model.calls]
        call, result = third.pop(1), third.pop(1)
        assert (call["name"], json.loads(call["arguments"])) == ("find_order", {"order": "A1"})
        assert (result["call_id"], result["output"]) == (call["call_id"], IN_THE_VAN)
        assert [item["content"] for item in third[::2]] == ["Where is A1?", "Sure?", "Thanks"]
        assert [item["content"][0]["text"] for item in third[1::2]] == ["Soon.", "Soon."]
        assert other == [{"role": "user", "content": "Hello"}]


def llm(respond):
    """An ADK model from an async generator function that takes the prompt's contents."""

    class Scripted(BaseLlm):
        def generate_content_async(self, llm_request, stream=False):
            return respond(llm_request.contents)

    return Scripted(model="scripted")


def says(content, **fields):
    return LlmResponse(content=types.ModelContent(content), **fields)


async def cook(ctx):
    if ctx.text == "Soup":
        raise InputRequired("For how many?")
    if ctx.text == "Stones":
        raise TaskFailed("The pot broke.")
    said = [message.text for message in await ctx.conversation()]
    yield f"{ctx.text} "
    yield f"after {said[:1]}{', as asked' if ctx.resumed else ''}"


class TestADK:
    @pytest.fixture
    def recipe(self, load):
        return load("Serving a Google ADK agent")

    @streaming_and_cancelling
    async def test_a_running_model(self, recipe, connect, check):
        async def respond(contents):
            yield says(types.Part(text="Hmm.", thought=True), partial=True)
            async for word in gate.words():
                yield says(word, partial=True)
            yield says("One two")

        gate, recipe.agent.model = Gate(), llm(respond)
        async with connect(recipe.handler) as client:
            await check(gate, client)

    async def test_a_conversation_is_a_session(self, recipe, connect):
        async def respond(contents):
            yield says("|".join(each.parts[0].text for each in contents))

        recipe.agent.model = llm(respond)
        async with connect(recipe.handler) as client:
            first = await client.send("a")
            assert (await client.send("b", context_id=first.context_id)).text == "a|a|b"
            assert (await client.send("c")).text == "c"

    async def test_a_models_error_fails_the_task(self, recipe, connect):
        async def respond(contents):
            yield LlmResponse(error_code="SAFETY")

        recipe.agent.model = llm(respond)
        async with connect(recipe.handler) as client:
            with pytest.raises(RemoteTaskError, match="The model stopped: SAFETY"):
                await client.send("Hello")

    async def test_an_adk_agent_calls_ours_as_a_tool(self, load, serve):
        async def respond(contents):
            if result := contents[-1].parts[0].function_response:
                yield says(result.response["result"])
            else:
                yield says(types.Part.from_function_call(name="chef", args={"request": "Stew"}))

        recipe = load("Calling from Google ADK", await serve(cook))
        runner = InMemoryRunner(LlmAgent(name="waiter", model=llm(respond), tools=recipe.tools))
        events = await runner.run_debug("I am hungry", quiet=True)
        await recipe.chef.cleanup()
        assert events[-1].content.parts[0].text.strip() == "Stew after []"


@asynccontextmanager
async def asgi_server(app_at):
    """Serves `app_at(url)` with its lifespan, in which two recipes start what they need."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(app_at(url), log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        server.capture_signals = nullcontext  # Ctrl-C must stay pytest's.
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            await serving


class TestMCP:
    @pytest.fixture
    async def url(self, load, serve):
        shop = Skills()

        @shop.skill
        async def price(dish: str, guests: int = 1) -> dict[str, int]:
            """Prices a dish."""
            return {"cents": 100 * len(dish) * guests}

        @shop.skill
        async def book(ctx: Context, guests: int) -> str:
            """Books a table."""
            if not ctx.resumed:
                raise InputRequired("At what time?")
            return f"A table for {guests} at {ctx.text}."

        recipe = load("Tools for an MCP client", await serve(shop))
        async with recipe.client, asgi_server(lambda url: recipe.app) as url:
            yield url + "/mcp"

    async def test_each_skill_is_a_tool_with_its_schema(self, url):
        async with mcp.Client(url) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            result = await client.call_tool("price", {"dish": "soup", "guests": 2})
        assert list(tools) == ["ask_agent", "price", "book"]
        assert tools["price"].description == "Prices a dish."
        assert tools["price"].input_schema["required"] == ["dish"]
        assert (result.is_error, json.loads(result.content[0].text)) == (False, {"cents": 800})

    async def test_the_general_tool_answers_a_skills_question(self, url):
        async with mcp.Client(url) as client:
            asked = (await client.call_tool("book", {"guests": 2})).content[0].text
            assert asked.startswith("At what time?") and "ask_agent" in asked
            answer = {"message": "noon", "task_id": asked.split('"')[-2]}
            booked = await client.call_tool("ask_agent", answer)
        assert booked.content[0].text == "A table for 2 at noon."

    async def test_a_plain_agent_is_one_tool(self, load, serve):
        recipe = load("Tools for an MCP client", await serve(cook))
        site = asgi_server(lambda url: recipe.app)
        async with recipe.client, site as url, mcp.Client(url + "/mcp") as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["ask_agent"]
            for dish in ("Stew", "Pie"):
                result = await client.call_tool("ask_agent", {"message": dish})
                assert result.content[0].text == f"{dish} after []"

    @pytest.mark.parametrize(("name", "named"), [("price", "dish"), ("fry", "no such tool")])
    async def test_a_wrong_call_is_an_error_for_the_model(self, url, name, named):
        async with mcp.Client(url) as client:
            result = await client.call_tool(name, {"dish": 7})
        assert result.is_error and named in result.content[0].text


@asynccontextmanager
async def django_on_wsgi():
    with make_server("127.0.0.1", 0, get_wsgi_application()) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            await asyncio.to_thread(server.shutdown)


def django_on_asgi():
    return asgi_server(lambda url: get_asgi_application())


@pytest.mark.parametrize("site", [django_on_wsgi, django_on_asgi])
async def test_a_django_view_keeps_each_visitors_conversation(load, serve, site):
    if not settings.configured:
        settings.configure(
            SECRET_KEY="for tests",
            ALLOWED_HOSTS=["127.0.0.1"],
            LOGGING_CONFIG=None,
            MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
            SESSION_ENGINE="django.contrib.sessions.backends.cache",
        )
        django.setup()

    def visitor():
        # aiohttp takes cookies from an IP address only when told to.
        return aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))

    async def ask(who, text):
        async with who.post(url + "/ask", data={"text": text}) as response:
            return await response.json() if response.ok else response.status

    recipe = load("Calling from Django", await serve(cook))
    with override_settings(ROOT_URLCONF=recipe):
        async with recipe.client, site() as url, visitor() as one, visitor() as other:
            assert await ask(one, "Soup") == {"text": "For how many?", "is_question": True}
            assert (await ask(other, "Pie"))["text"] == "Pie after []"
            assert (await ask(one, "Four"))["text"] == "Four after ['Soup'], as asked"
            assert await ask(one, "Tea") == {"text": "Tea after ['Soup']", "is_question": False}
            # A question whose task then fails must not take the visitor's later messages.
            await ask(one, "Soup")
            assert await ask(one, "Stones") == 502
            assert (await ask(one, "Jam"))["text"] == "Jam after ['Soup']"


class TestFastAPI:
    @pytest.fixture
    def site(self, load):
        def site(handler=None):
            def app_at(url):
                recipe = load("A FastAPI route", url)
                if handler:
                    recipe.agent = A2AServer(handler, url=url)
                return recipe.app

            return asgi_server(app_at)

        return site

    @pytest.mark.parametrize("version", ["1.0", "0.3"])
    async def test_a_send_and_a_get(self, site, version):
        async with site() as url, A2AClient(url, version=version) as client:
            assert (await client.get_agent_card()).name == "cook"
            task = await client.send("soup")
            assert task.text == "Chop the soup.\nSimmer the soup.\nServe the soup.\n"
            assert (await client.get_task(task.id)).text == task.text

    @streaming_and_cancelling
    async def test_a_running_handler(self, site, check):
        async def count(ctx):
            return gate.words()

        gate = Gate()
        async with site(count) as url, A2AClient(url) as client:
            await check(gate, client)

    @pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
    async def test_a_refusal_keeps_its_status(self, site, http, method):
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "soup"}]}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
        headers = {"Origin": "https://elsewhere.example", "A2A-Version": "1.0"}
        async with site() as url, http.post(url + "/a2a", json=body, headers=headers) as response:
            assert response.status == 403

"""The page in Chromium."""

import asyncio
import json
from pathlib import Path

import pytest
from aiohttp import web
from playwright.async_api import async_playwright, expect
from yarl import URL

from a2a_aio import JWTValidator
from tests.auth.tokens import SECRET, token
from tests.interop.sdk_agent import WORDS, sdk_agent
from tests.programs import find_program
from tests.ui.kitchen import MARKUP, SVG, kitchen, png

expect.set_options(timeout=15_000)


def is_violation(line):
    """Being refused a frame is the fault of the page that asked for it."""
    return "Security Policy" in line and "frame-ancestors" not in line


@pytest.fixture
async def page():
    """A test fails if the script throws, opens a dialog, or breaks the page's own policy."""
    program, faults = find_program("chromium"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        page = await browser.new_page(reduced_motion="reduce")
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda it: is_violation(it.text) and faults.append(it.text))
        yield page
        await browser.close()
    assert not faults


async def say(page, text):
    await expect(page.locator("#send")).to_have_attribute("aria-disabled", "false")
    await page.locator("#text").fill(text)
    await page.keyboard.press("Enter")


def latest(page, selector):
    return page.locator(".answer").last.locator(selector)


async def shows(page, text, state):
    await expect(latest(page, "> .text")).to_have_text(text)
    await expect(latest(page, ".state")).to_have_text(state)


async def test_a_conversation_with_our_agent(page, served):
    go_on = asyncio.Event()
    await page.goto(await served(kitchen(go_on)))
    await expect(page.get_by_role("heading", level=1)).to_have_text("Kitchen")
    await expect(page.locator("#card")).to_contain_text("No problems")

    await say(page, "draft")
    await shows(page, "A draft", "working")
    go_on.set()
    await shows(page, "The real thing", "working")
    await page.keyboard.press("Escape")
    await shows(page, "The real thing", "canceled")

    await say(page, "ask")
    await expect(latest(page, ".question")).to_have_text("For how many?")
    await say(page, "four")
    await shows(page, "Soup for four", "completed")

    await say(page, "ask")
    await shows(page, "", "input-required")
    await page.get_by_role("button", name="Cancel task").click()
    await shows(page, "", "canceled")

    await say(page, "fail")
    await expect(latest(page, ".note")).to_have_text("no gas")
    await page.locator("#events summary").last.click()
    await expect(page.locator("#events pre").last).to_contain_text("TASK_STATE_FAILED")

    await page.get_by_role("button", name="New chat").click()
    await page.get_by_role("button", name="Tasks").click()
    await expect(page.locator("#tasks li")).to_have_count(4)
    await page.locator("#tasks button", has_text="completed").click()
    await expect(page.locator(".sent")).to_have_text(["ask", "four"])
    await shows(page, "Soup for four", "completed")


async def test_a_conversation_with_the_official_sdks_agent(page, opened):
    async with sdk_agent() as url:
        await page.goto(await opened(url))
        await expect(page.locator(".problems")).to_contain_text("skills is missing")
        await say(page, "hello")
        await expect(latest(page, "> .text")).to_have_text("hi")
        await say(page, "count")
        await shows(page, "".join(WORDS), "completed")
        await expect(latest(page, ".progress")).to_have_text("Chopping")
        await say(page, "ask")
        await shows(page, "Noted.", "input-required")
        await say(page, "four")
        await shows(page, "Echo: four", "completed")
        await say(page, "half")
        await shows(page, "Half", "working")

        await page.reload()
        texts = ["hi", "".join(WORDS), "Noted.", "Echo: four", "Half"]
        await expect(page.locator(".answer > .text")).to_have_text(texts)
        await page.get_by_role("button", name="Cancel task").click()
        await shows(page, "Half", "canceled")


async def test_a_reload_forgets_the_token_and_then_carries_on(page, served):
    go_on, secret = asyncio.Event(), token("HS256")
    await page.goto(await served(kitchen(go_on), auth=JWTValidator(secret=SECRET, audience="chef")))

    async def sign_in():
        await expect(page.get_by_role("alert")).to_contain_text("needs a bearer token")
        await expect(page.get_by_label("Token")).to_be_focused()
        await page.keyboard.insert_text(secret)
        await page.keyboard.press("Enter")
        await expect(page.locator("#text")).to_be_focused()

    await say(page, "slow")
    await sign_in()
    # The message that was refused is back in its field.
    await page.keyboard.press("Enter")
    await shows(page, "First half,", "working")
    kept = await page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")
    assert "taskId" in kept and secret not in kept + page.url

    await page.reload()
    await sign_in()
    await shows(page, "First half,", "working")
    go_on.set()
    await shows(page, "First half, second half.", "completed")
    await expect(page.locator(".sent")).to_have_text(["slow"])


async def test_a_form_by_keyboard_at_phone_width(page, served):
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.emulate_media(color_scheme="dark")
    await page.goto(await served(kitchen()))
    await page.get_by_role("button", name="Card").press("Enter")
    await page.get_by_role("button", name="Takes an order").press("Enter")
    await page.keyboard.press("Enter")
    await expect(page.locator("#fields :invalid:focus")).to_have_count(1)
    for typed in ("stew", str(2**53 + 1), "l", "t", "salt\nbread", "", "{"):
        await page.keyboard.type(typed)
        await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("prices")).to_be_focused()
    await page.get_by_label("prices").fill('{"stew": 4.5}')
    await page.get_by_role("button", name="Send").press("Enter")

    assert json.loads(await latest(page, "pre").text_content()) == {
        "dish": "stew",
        "guests": 2**53 + 1,
        "size": "large",
        "is_urgent": True,
        "extras": ["salt", "bread"],
        "prices": {"stew": 4.5},
    }
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 30)")


async def test_files_go_both_ways_and_an_agents_words_stay_text(page, served):
    url, requested = await served(kitchen(), name=MARKUP, description=MARKUP), []
    page.on("request", lambda request: requested.append(request.url.removeprefix("blob:")))
    await page.goto(url)
    with open("large.bin", "wb") as large:
        large.truncate(21 * 2**20)
    await page.locator("#files").set_input_files("large.bin")
    await expect(page.get_by_role("alert")).to_contain_text("at most 100 files and 20.0 MiB")

    Path("dish.png").write_bytes(png(30, 20))
    await page.locator("#files").set_input_files("dish.png")
    await say(page, "look")
    await expect(latest(page, "img")).to_have_js_property("naturalWidth", 30)

    await say(page, "markup")
    await shows(page, MARKUP, "completed")
    await expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    names = ["a.svg", "..__lmth.html", MARKUP.replace("/", "_")]
    await expect(latest(page, "figure strong")).to_have_text(names)
    await expect(latest(page, "img, a, svg, script, iframe")).to_have_count(0)
    async with page.expect_download() as saving:
        await page.get_by_role("button", name="Save a.svg").click()
    download = await saving.value
    assert (download.suggested_filename, (await download.path()).read_bytes()) == ("a.svg", SVG)
    assert {URL(each).origin() for each in requested} == {URL(url).origin()}


async def test_a_page_on_another_port_can_neither_call_nor_frame_it(page, served, serve):
    url, other = await served(kitchen()), web.Application()

    async def blank(request):
        return web.Response(text="<title>Other</title>", content_type="text/html")

    other.router.add_get("/", blank)
    await page.goto(await serve(other))
    async with page.expect_event("requestfailed") as refusing:
        await page.set_content(f'<iframe src="{url}"></iframe>')
    assert "BLOCKED_BY_RESPONSE" in (await refusing.value).failure
    # A form needs no preflight, so only the backend's own check stands in its way.
    await page.set_content(f'<form method="post" action="{url}api/send"><button>Go</button></form>')
    async with page.expect_response(f"{url}api/send") as answering:
        await page.get_by_role("button").click()
    assert (await answering.value).status == 403


async def test_the_page_finds_its_task_again_after_a_restart(page, served, serve):
    url = URL(await served(kitchen()))
    await page.goto(str(url))
    await say(page, "slow")
    await shows(page, "First half,", "working")
    await expect(latest(page, ".progress")).to_have_text("Chopping")
    await serve.stop(str(url.origin()))
    await served(kitchen(), port=url.port)
    await shows(page, "First half,", "failed")
    await say(page, "again")
    await shows(page, "You said: again", "completed")

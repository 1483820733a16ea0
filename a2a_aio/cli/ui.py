"""Open a page in the browser on which to try an agent."""

import argparse
import webbrowser
from contextlib import aclosing
from threading import Thread

from aiohttp import web
from yarl import URL

from ..client.endpoints import pins_for
from ..server.http.header_size import allow_large_headers
from ..ui.page import Page
from ..ui.remote_agent import RemoteAgent
from . import calling
from .serve import serve_alone
from .terminal import say
from .values import up_to


def add_arguments(parser: argparse.ArgumentParser) -> None:
    calling.add_arguments(parser)
    parser.add_argument(
        "--port", type=up_to(2**16 - 1), default=0, help="the page's port; default: a free one"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")


async def run(args: argparse.Namespace) -> None:
    pins = pins_for(args.a2a_version, args.binding, args.tenant)
    agent = RemoteAgent(calling.client(args), calling.http(args), pins)

    def announce(address: URL) -> None:
        page = str(address.with_path("/").with_fragment(agent.secret))
        say(f"The page is at {page}")
        if not args.no_browser:
            # With some browsers, `open` returns only when the browser has been closed.
            Thread(target=webbrowser.open, args=(page,), daemon=True).start()

    app = web.Application()
    allow_large_headers(app)
    Page(agent).setup(app, "")
    async with aclosing(agent):
        await serve_alone(app, "127.0.0.1", args.port, announce)

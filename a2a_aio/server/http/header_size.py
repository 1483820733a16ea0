"""Makes room in a request's headers for a large bearer token.

This is the one module that touches a private part of aiohttp. Its public way, `handler_args`, can
be given only to a new app, and overrules a size that the host gives to its runner.
"""

from functools import partial

from aiohttp import web

# aiohttp's own limit is 8,190 bytes, which a token that lists its user's groups can pass.
MAX_HEADER_BYTES = 32 * 1024


def allow_large_headers(app: web.Application) -> None:
    """Changes only the default: a `max_field_size` given to the app or its runner still wins."""
    # Every runner calls this method. Plain assignment would warn in Python's development mode.
    vars(app)["_make_handler"] = partial(app._make_handler, max_field_size=MAX_HEADER_BYTES)

"""The auth that `a2a-aio serve` gives to each agent of its process that is made with none.

It applies as an agent is made, since the card and the checks of other options depend on it.
"""

from collections.abc import Callable
from typing import Any, cast

from .options import Options

_get_defaults: Callable[[], dict[str, Any]] = dict


def set_default_auth(get_defaults: Callable[[], dict[str, Any]]) -> None:
    """`get_defaults` gives `auth` and `token_url`. It is called only for an agent in need."""
    global _get_defaults
    _get_defaults = get_defaults


def with_default_auth(options: Options) -> Options:
    if options.get("auth") is not None:
        return options
    unset = {name: value for name, value in _get_defaults().items() if not options.get(name)}
    return cast(Options, {**options, **unset})

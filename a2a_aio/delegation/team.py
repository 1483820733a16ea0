"""One team's settings, and the client that they describe."""

import difflib
import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from yarl import URL

from .._util.observer import Observer
from ..auth import ClientCredentials
from ..client import A2AClient
from ..protocol.errors import UsageError
from .delegate import DEFAULT_TIMEOUT_SECONDS

_WORDS = {"yes": True, "on": True, "no": False, "off": False}
# Keys such as `ghp_16C7e42F` or `a3f9c2` are identifiers too, but nobody names a variable so.
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]{0,63}|[a-z_]{1,63}[0-9]?")


class Team(msgspec.Struct, frozen=True, kw_only=True):
    """Secrets are named by environment variable, so that a file of teams holds none."""

    name: str
    url: str
    rpc_path: str | None = None
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    stream: bool | None = None
    description: str = ""
    skills: list[str] = []
    auth_token_env: str | None = None
    client_id: str | None = None
    client_id_env: str | None = None
    client_secret_env: str | None = None
    token_url: str | None = None
    scopes: list[str] = []
    audience: str | None = None
    trusted_origins: list[str] = []

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise UsageError("`name` must not be empty")
        if not 0 < self.timeout < math.inf:
            raise UsageError("`timeout` must be a positive number of seconds")

    def connect(self, observers: Iterable[Observer]) -> A2AClient:
        return A2AClient(
            self.url,
            rpc_path=self.rpc_path,
            auth_token=self._variable("auth_token_env"),
            credentials=self._credentials(),
            trusted_origins=self.trusted_origins,
            observers=observers,
        )

    def _variable(self, key: str) -> str | None:
        name = getattr(self, key)
        if name and not os.environ.get(name, "").strip():
            # Someone may have pasted the secret itself where its variable's name belongs.
            shown = name if _VARIABLE_NAME.fullmatch(name) else "that it names"
            raise UsageError(f"`{key}`: the environment variable {shown} is not set")
        return os.environ[name].strip() if name else None

    def _credentials(self) -> ClientCredentials | None:
        client_id = self.client_id or self._variable("client_id_env")
        secret = self._variable("client_secret_env")
        if not (client_id or secret or self.token_url or self.scopes or self.audience):
            return None
        if not (client_id and secret):
            raise UsageError(
                "client credentials need `client_secret_env`, and `client_id` or `client_id_env`"
            )
        return ClientCredentials(
            client_id, secret, token_url=self.token_url, scopes=self.scopes, audience=self.audience
        )


def unknown_key(key: Any, known: tuple[str, ...]) -> UsageError:
    close = difflib.get_close_matches(str(key).lower(), known, n=1)
    hint = f"did you mean `{close[0]}`?" if close else f"the keys are {', '.join(known)}"
    return UsageError(f"there is no key `{key}`; {hint}")


def team_from(entry: Any) -> Team:
    """From settings as people write them: quoted numbers, empty values, one skill for a list."""
    if isinstance(entry, Team):
        # A Struct's constructor checks no types.
        entry = msgspec.structs.asdict(entry)
    if not isinstance(entry, Mapping):
        raise UsageError("an entry must have keys, such as `name` and `url`")
    fields: dict[str, Any] = {}
    for key, value in entry.items():
        if key not in Team.__struct_fields__:
            raise unknown_key(key, Team.__struct_fields__)
        if isinstance(value, str | URL):
            value = str(value).strip() or None
        if isinstance(value, str) and key == "stream":
            value = _WORDS.get(value.lower(), value)
        elif isinstance(value, str) and key in ("skills", "trusted_origins"):
            value = [item.strip() for item in value.split(",")]
        elif isinstance(value, str) and key == "scopes":
            value = value.split()
        if value is not None:
            fields[key] = value
    try:
        return msgspec.convert(fields, Team, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(str(error)) from error

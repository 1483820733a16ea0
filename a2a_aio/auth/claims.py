"""What a verified JWT is for, in the ways that identity providers say it."""

from collections.abc import Collection, Mapping
from typing import Any

from .errors import TokenError

# Providers sign these with the same keys as access tokens, and often for the same audience.
_OTHER_MEDIA_TYPES = ("id_token+jwt", "logout+jwt", "secevent+jwt")
_OTHER_USES = ("id", "logout", "refresh", "offline")
# OpenID Connect Back-Channel Logout, section 2.4, requires this event but not the media type.
_LOGOUT_EVENT = "http://schemas.openid.net/event/backchannel-logout"


def check_is_access_token(header: Mapping[str, Any], claims: Mapping[str, Any]) -> None:
    """Most access tokens bear no mark of their own, so those marked as others are refused."""
    # RFC 7515, section 4.1.9: the type ignores case, and may leave out "application/".
    media_type = str(header.get("typ")).lower().removeprefix("application/")
    events = claims.get("events")
    if (
        media_type in _OTHER_MEDIA_TYPES
        # Cognito names the use in `token_use`, and Keycloak in `typ`.
        or any(str(claims.get(name)).lower() in _OTHER_USES for name in ("token_use", "typ"))
        or (isinstance(events, dict) and _LOGOUT_EVENT in events)
    ):
        raise TokenError("the token is an ID, refresh or logout token; send an access token")


def check_audience(claims: Mapping[str, Any], audiences: Collection[str]) -> None:
    named = claims.get("aud")
    if named is None and claims.get("token_use") == "access":
        # Cognito's access tokens name the app client in place of an audience.
        named = claims.get("client_id")
    if not named:
        raise TokenError("the token has no `aud` claim")
    if not any(name in audiences for name in (named if isinstance(named, list) else [named])):
        raise TokenError("the token is for another audience")


def scopes_in(claims: Mapping[str, Any]) -> frozenset[str]:
    names = ["scope", "scp", "permissions"]
    # In a user's token, roles say what the user may do, not what the calling app was granted.
    if _is_entra_machine_token(claims):
        names.append("roles")
    scopes: set[str] = set()
    for name in names:
        granted = claims.get(name)
        if isinstance(granted, str | list):
            items = granted.split(" ") if isinstance(granted, str) else granted
            scopes.update(item for item in items if item and isinstance(item, str))
    return frozenset(scopes)


def _is_entra_machine_token(claims: Mapping[str, Any]) -> bool:
    """`idtyp` is optional. Without it, Microsoft's test is that the object id is the subject."""
    object_id = claims.get("oid")
    return claims.get("idtyp") == "app" or (bool(object_id) and object_id == claims.get("sub"))

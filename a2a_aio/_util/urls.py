"""URLs from users and peers: reading them, comparing them, and showing them safely."""

import re
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from yarl import URL

from .errors import UsageError

Origin = tuple[str, str | None, int | None]


_STRAY_PERCENT = re.compile("%(?![0-9a-fA-F]{2})")


def url_as_given(text: str) -> URL:
    """Keeps the escapes in a path and a query. yarl would send `%3A` as a colon.

    Some services route by the escaped form, or sign it. Raises `ValueError`.
    """
    url = URL(text)
    if "%" not in text:
        return url
    parts = urlsplit(_STRAY_PERCENT.sub("%25", text))
    path, query = (quote(each, safe="%/?:@!$&'()*+,;=") for each in (parts.path, parts.query))
    return URL.build(
        scheme=url.scheme,
        authority=url.raw_authority,
        path=path,
        query_string=query,
        fragment=url.raw_fragment,
        encoded=True,
    )


def web_url(text: str | URL) -> URL | None:
    """None unless it is a whole http or https URL."""
    try:
        url = text if isinstance(text, URL) else url_as_given(str(text).strip())
        return url if url.scheme in ("http", "https") and url.host else None
    except ValueError:
        return None


def http_url(text: str, name: str) -> URL:
    """`name` is the option that it was given as."""
    if url := web_url(text):
        return url
    raise UsageError(f"`{name}` must be an http:// or https:// URL, with a valid host and port")


def secure_url(text: str, name: str) -> URL:
    """Whoever can change this URL's answers can let anyone in."""
    url = http_url(text, name)
    if url.scheme != "https" and not is_loopback_host(url.host):
        raise UsageError(f"`{name}` must be https, unless it is on loopback")
    return url


@lru_cache(maxsize=256)
def is_loopback_host(host: str | None) -> bool:
    try:
        address = ip_address(host or "")
    except ValueError:
        return (host or "").lower().removesuffix(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=256)
def is_loopback_url(url: str) -> bool:
    try:
        return is_loopback_host(urlsplit(url).hostname)
    except ValueError:
        return False


def is_unspecified_host(host: str | None) -> bool:
    """Whether it is an address to listen on, such as 0.0.0.0, and none to call."""
    try:
        return ip_address(host or "").is_unspecified
    except ValueError:
        return False


def under(base: URL, path: str) -> URL:
    joined = f"{base.raw_path.rstrip('/')}/{path.lstrip('/')}"
    return base.with_path(joined, encoded=True, keep_query=True)


def origin(url: URL) -> Origin:
    return url.scheme, url.host, url.port


def shown(url: URL) -> str:
    """A URL for an error's message, without the parts that may be secret."""
    return str(url.with_user(None).with_query(None))

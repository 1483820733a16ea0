"""Which proxy the environment names for a URL.

aiohttp's `trust_env` would also add logins from ~/.netrc, and send loopback calls to the proxy.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from .._util.urls import is_loopback_host, web_url
from ..protocol.errors import TransportError


def proxy_for(url: URL) -> URL | None:
    if is_loopback_host(url.host):
        return None
    proxies = getproxies()
    setting = proxies.get(url.scheme)
    if not setting or _is_exempt(url, proxies.get("no", "")):
        return None
    # As in curl, a proxy with no scheme is an HTTP one.
    if proxy := web_url(setting if "://" in setting else f"http://{setting}"):
        return proxy
    raise TransportError(f"${url.scheme.upper()}_PROXY must be an http:// or https:// URL")


def _is_exempt(url: URL, no_proxy: str) -> bool:
    # The standard library matches names, but not networks such as 10.0.0.0/8.
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ip_address(url.host or "") in ip_network(entry.strip(), strict=False):
                return True
    return bool(proxy_bypass(f"{url.host_subcomponent}:{url.port}"))

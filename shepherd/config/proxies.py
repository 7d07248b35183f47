"""Which proxy the environment names for an outside service. Runners are never reached through one."""

import base64
from contextlib import suppress
from typing import NamedTuple

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
from requests.utils import get_environ_proxies
from yarl import URL

from shepherd.config.names import is_loopback


class Proxy(NamedTuple):
    url: URL
    """Without its login, so that a message can show it."""
    headers: dict[str, str]


def proxy_for(url: URL) -> Proxy | None:
    """By `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`. Raises `ValueError` if it cannot be used."""
    if is_loopback(url.host or "") or not (written := get_environ_proxies(str(url)).get(url.scheme)):
        return None
    try:
        proxy = URL(written if "://" in written else f"http://{written}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ValueError(f"{url.scheme.upper()}_PROXY is not of the form http://[USER:PASSWORD@]HOST:PORT")
    login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
    return Proxy(proxy.origin(), {"Proxy-Authorization": f"Basic {login}"} if proxy.user else {})


def proxy_advice(url: URL) -> str:
    """To end a message about a service that has failed: its silence, or its refusal, may be the proxy's."""
    with suppress(ValueError):
        if proxy := proxy_for(url):
            return (
                f" It is reached through the proxy {proxy.url}, from {url.scheme.upper()}_PROXY; "
                f"to go there directly, add {url.host} to NO_PROXY."
            )
    return ""


async def through_proxy(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
    """A client middleware. aiohttp's `trust_env` would proxy loopback too, and add logins from `.netrc`."""
    if proxy := proxy_for(request.url):
        request.update_proxy(proxy.url, None, proxy.headers)
        if not request.is_ssl():  # There is no tunnel to ask for: the proxy reads the request itself.
            request.headers.update(proxy.headers)
    return await send(request)

"""Tells callers that their jobs have ended, as Standard Webhooks specifies."""

import base64
import hmac
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import aiohttp
from yarl import URL

from shepherd import __version__
from shepherd.config.proxies import proxy_advice, through_proxy
from shepherd.config.settings import WebhookSettings
from shepherd.errors import Malformed, Unavailable
from shepherd.ledger import Ledger, Notice, NoticeKind
from shepherd.names import quoted
from shepherd.service.outbox import Sender

TO_ANSWER = 15.0
LONGEST_URL = 2048
_WAY_OUT = re.compile(r"\\|(^|/)\.\.(/|;|$)|%(2e|2f|5c)", re.IGNORECASE)
"""What some receivers would take, after decoding it once more, for a step out of the allowed path."""


def check_webhook(text: str, allow: Sequence[str]) -> str:
    """Give the URL as it will be requested."""
    with suppress(ValueError):
        url = URL(text).with_fragment(None)
        if (
            len(text) <= LONGEST_URL
            and text.isprintable()
            and any(_is_under(url, URL(start)) for start in allow)
        ):
            return str(url)
    advice = "the operator can add it" if allow else "which is empty on this node"
    raise Malformed(
        f"The webhook {quoted(text)} is not under `webhooks.allow`; {advice}.", code="webhook_not_allowed"
    )


def _is_under(url: URL, start: URL) -> bool:
    same_server = (url.scheme, url.raw_host, url.port) == (start.scheme, start.raw_host, start.port)
    plain = url.user is None and url.password is None and not _WAY_OUT.search(url.path)
    return same_server and plain and f"{url.raw_path}/".startswith(start.raw_path.rstrip("/") + "/")


def signed_headers(key: bytes, message_id: str, body: bytes, now: float) -> dict[str, str]:
    signature = hmac.digest(key, f"{message_id}.{int(now)}.".encode() + body, "sha256")
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now)),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


async def keep_sending(ledger: Ledger, settings: Callable[[], WebhookSettings]) -> None:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # The sender's lanes are the bound.
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[through_proxy],
        timeout=aiohttp.ClientTimeout(TO_ANSWER),
        headers={"Content-Type": "application/json", "User-Agent": f"Shepherd/{__version__}"},
    ) as http:
        await Sender(ledger, NoticeKind.WEBHOOK, partial(_send, http, settings)).run()


async def _send(http: aiohttp.ClientSession, settings: Callable[[], WebhookSettings], notice: Notice) -> None:
    """Messages name only the host, since the rest of a URL may be a secret."""
    now, body = settings(), notice.body.encode()
    headers = signed_headers(now.key, f"msg_{notice.key}", body, time.time())
    advice = proxy_advice(URL(notice.address))
    try:
        url = check_webhook(notice.address, now.allow)
        async with http.post(url, data=body, headers=headers, allow_redirects=False) as reply:
            if not 200 <= reply.status < 300 and reply.status != 410:
                raise Unavailable(f"The webhook at {notice.lane} answered {reply.status}.{advice}")
    except Malformed:
        raise Unavailable(f"The webhook at {notice.lane} is no longer under `webhooks.allow`.") from None
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise Unavailable(f"The webhook at {notice.lane} failed ({type(error).__name__}).{advice}") from error

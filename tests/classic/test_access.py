"""Who is admitted, by the address that a request comes from."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from shepherd.api.access import CALLER, Access
from shepherd.config.settings import Settings
from shepherd.errors import Forbidden

STARTED = Settings("node", Path("data"), (), host="0.0.0.0", classic_start=True)
FAR = "192.0.2.7"


async def admit(path, peer, settings=STARTED, **headers):
    async def handler(request): ...

    router = web.UrlDispatcher()
    for route in ("/jobs/{id}/status", "/status", "/v1/jobs", "/metrics", "/", "/healthz"):
        router.add_get(route, handler)
    transport = Mock(get_extra_info={"peername": (peer, 1)}.get)
    request = make_mocked_request("GET", path, {"Host": "localhost:5000", **headers}, transport=transport)
    request._match_info = await router.resolve(request)
    Access(router, lambda: settings).admit(request)
    return request.get(CALLER)


@pytest.mark.parametrize("path", ["/v1/jobs", "/metrics", "/"])
async def test_other_routes_answer_only_loopback_callers(path):
    await admit(path, "127.0.0.1")
    await admit(path, "127.0.0.1", Host="0.0.0.0:5000")
    await admit(path, FAR, replace(STARTED, open_to_all=True))
    with pytest.raises(Forbidden, match="loopback"):
        await admit(path, FAR, **{"X-Forwarded-For": "127.0.0.1"})


async def test_a_far_caller_has_the_classic_routes_and_only_their_jobs():
    await admit("/healthz", FAR)
    await admit("/status", FAR, Host="barn")
    assert (await admit("/jobs/a/status", FAR)).sees == "classic"
    assert (await admit("/jobs/a/status", "127.0.0.1", Origin="http://page.test")).sees == "classic"
    assert (await admit("/jobs/a/status", "127.0.0.1")).sees is None


async def test_shepherd_serve_opens_nothing():
    served = replace(STARTED, host="127.0.0.1", classic_start=False)
    with pytest.raises(Forbidden, match="another origin"):
        await admit("/status", "127.0.0.1", served, Origin="http://page.test")

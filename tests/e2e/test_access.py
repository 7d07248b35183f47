"""Who gets in: tokens and roles, and what stands in for them on loopback."""

import http.client
import signal
from unittest.mock import MagicMock
from urllib.parse import urlsplit

import pytest
import requests

from shepherd.api import make_server
from shepherd.api.access import GATEWAY, ROLES, route_name
from shepherd.config.settings import Settings
from tests.fixtures.node import Node, write_puppet
from tests.fixtures.support import until

TOKENS = {"ann": "submit", "bob": "submit", "eye": "read", "ci": "deploy", "root": "admin"}
OPEN = ("GET /healthz", "GET /readyz", "GET /openapi.json", "GET /", "GET /dashboard/{name}")
OPEN += ("GET /v2/health/live", "GET /v2/health/ready")
# Only the table's keys are used, so that a new route is tried too. Who may call it is said here, in `may`.
GUARDED = [route for route in ROLES if route[0] != "*" and route not in OPEN]
CLASSIC = [route for route in GUARDED if route.split()[1].startswith(("/start-job", "/jobs/", "/status"))]


def auth(**roles):
    return {"tokens": [{"name": name, "token": f"{name}-key", "role": role} for name, role in roles.items()]}


def start(folder, **sections):
    node = Node(folder).configure(**sections)
    write_puppet(node.models / "puppet/1", "1")
    return node.start()


def be(node, name):
    node.headers = {"Authorization": f"Bearer {name}-key"} if name else {}
    return node


def call(node, route, job="nobody", file="input", **options):
    return node.request(*route.format(id=job, name=file).split(), **options)


def outcome(reply):
    return reply.status_code, reply.json().get("code")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = start(tmp_path_factory.mktemp("guarded"), auth=auth(**TOKENS))
    yield node
    node.close()
    assert "-key" not in node.log()


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    node = start(tmp_path_factory.mktemp("local"))
    yield node
    node.close()


async def test_the_table_of_roles_holds_exactly_the_routes_that_are_served(tmp_path):
    service = MagicMock()
    service.operations.settings = lambda: Settings("barn", tmp_path, ())
    assert {route_name(route) for route in make_server(service).app.router.routes()} == set(ROLES)


@pytest.mark.parametrize(
    "sent", [None, "Bearer", "Bearer root-ke", "Bearer root-keys", "Basic root-key", "Bearer é"]
)
def test_every_route_but_the_open_ones_needs_a_token(node, sent):
    be(node, None)
    for route in (*GUARDED, "GET /nowhere", "PUT /v1/jobs"):
        reply = call(node, route, headers={"Authorization": sent})
        assert outcome(reply) == (401, None if route in (*CLASSIC, *GATEWAY) else "unauthorized"), route
        assert reply.headers["WWW-Authenticate"].startswith("Bearer")
    assert call(node, "HEAD /v1/jobs").status_code == 401
    for route in OPEN:
        assert call(node, route, file="main.js", headers={"Authorization": sent}).status_code == 200, route


def may(role, route):
    reads = route.startswith("GET")
    submits = "/jobs" in route or route in ("POST /v1/predict", "POST /start-job", "GET /v1/whoami")
    submits |= route in GATEWAY or route == "GET /v1/models"
    submits |= "/groups" in route or route in ("GET /v1/usage", "POST /v1/cancellations")
    reads &= route not in ("GET /v2/models/{name}", "GET /v1/disk")  # The first is a job.
    deploys = route in ("POST /v1/deployments", "POST /v1/rollbacks", "POST /v1/mirrors")
    return {"submit": submits, "read": reads, "deploy": submits or reads or deploys, "admin": True}[role]


@pytest.mark.parametrize("name", ["ann", "eye", "ci", "root"])
def test_a_role_opens_its_routes_and_no_others(node, name):
    for route in GUARDED:
        status = call(be(node, name), route).status_code
        let_in = (409,) if route == "POST /v1/mirrors" else (200, 202, 400, 404)
        assert status in (let_in if may(TOKENS[name], route) else (403,)), route
    caller = node.get("/v1/whoami").json()
    assert (caller["name"], caller["role"]) == (name, TOKENS[name])


def test_a_submitter_sees_and_controls_only_its_own_jobs(node):
    job = be(node, "ann").run(do="reject", data=b"private", id="anns")
    assert job["owner"] == "ann"
    own = be(node, "bob").run()["id"]
    assert [job["id"] for job in node.get("/v1/jobs").json()["jobs"]] == [own]
    for route in GUARDED:
        if "/jobs/{id}" in route:
            reply = call(node, route, "anns")
            assert outcome(reply) == ((400, None) if route in CLASSIC else (404, "unknown_job")), route
            assert reply.text.replace("anns", "nobody") == call(node, route, "nobody").text, route
    assert outcome(node.predict(do="reject", data=b"private", id="anns")) == (409, "id_in_use")

    for name in ("ann", "eye", "ci", "root"):
        assert be(node, name).get("/v1/jobs/anns/inputs/input").content == b"private"
    assert be(node, "ann").post("/v1/jobs/anns/retry").status_code == 200
    assert node.wait("anns")["owner"] == "ann"
    assert node.request("DELETE", "/v1/jobs/anns").status_code == 204
    assert be(node, "root").request("DELETE", f"/v1/jobs/{own}").status_code == 204


def test_a_deployer_reads_all_jobs_and_controls_its_own(node):
    other, own = be(node, "ann").run()["id"], be(node, "ci").run()["id"]
    for route in ("POST /v1/jobs/{id}/cancel", "POST /v1/jobs/{id}/retry", "DELETE /v1/jobs/{id}"):
        assert outcome(call(node, route, other)) == (403, "forbidden")
    assert call(node, "DELETE /v1/jobs/{id}", own).status_code == 204


@pytest.mark.parametrize("path", ["/v1/jobs?model=puppet:1", "/v1/deployments", "/nowhere"])
def test_a_stranger_is_not_asked_for_its_body(node, path):
    connection = http.client.HTTPConnection(urlsplit(node.url).netloc, timeout=30)
    connection.request("POST", path, headers={"Content-Length": "9", "Expect": "100-continue"})
    with connection.sock as line, line.makefile("rb") as reply:
        assert reply.readline().startswith(b"HTTP/1.1 401")


def test_with_tokens_any_host_name_and_origin_will_do(node):
    headers = {"Host": "models.example.org", "Origin": "https://app.example.org"}
    assert be(node, "eye").request("GET", "/v1/jobs", headers=headers).ok


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({}, None),
        *(({"Host": host}, None) for host in ("localhost", "LocalHost.:80", "[::1]:5000", "app.localhost:1")),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, None),
        ({"Sec-Fetch-Site": "none"}, None),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example.org"}, None),
        ({"Origin": "https://example.org"}, "cross_origin"),
        ({"Origin": "null"}, "cross_origin"),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, "cross_origin"),
        ({"Sec-Fetch-Site": "cross-site"}, "cross_origin"),
        ({"Sec-Fetch-Site": "same-site"}, "cross_origin"),
        (
            {"Host": "example.org", "Origin": "http://example.org", "Sec-Fetch-Site": "same-origin"},
            "foreign_host",
        ),
        *(
            ({"Host": host}, "foreign_host")
            for host in ("localhost.example.org", "127.0.0.1.example.org", "")
        ),
    ],
)
def test_without_tokens_only_local_programs_and_own_pages_get_in(local, headers, code):
    for method, path, status in (("GET", "/v1/jobs", 200), ("POST", "/v1/jobs?model=puppet:1", 202)):
        reply = local.request(method, path, headers=headers)
        assert outcome(reply) == (403 if code else status, code)
        assert "Access-Control-Allow-Origin" not in reply.headers


def test_auth_none_answers_under_any_name_but_not_another_origin(serve):
    node = serve(auth="none")
    node.headers = {"Host": "models.example.org"}
    assert node.get("/v1/jobs").ok
    assert node.request("GET", "/v1/jobs", headers={"Origin": "https://models.example.org"}).ok
    assert node.request("POST", "/v1/reload", headers={"Origin": "https://example.org"}).status_code == 403


def test_tokens_follow_a_reload_and_jobs_stay_with_the_name(serve):
    node = serve(auth=auth(ann="submit", root="admin"))
    job = be(node, "ann").submit()
    changed = auth(root="admin")
    changed["tokens"].append({"name": "ann", "token": "new-key", "role": "submit"})
    assert be(node.configure(auth=changed), "root").post("/v1/reload").ok
    assert be(node, "ann").get(f"/v1/jobs/{job}").status_code == 401
    assert be(node, "new").get(f"/v1/jobs/{job}").ok


def test_a_reload_never_opens_a_node_that_listens_beyond_loopback(serve):
    node = serve(listen="0.0.0.0:0", auth=auth(root="admin"))
    node.url = node.url.replace("0.0.0.0", "127.0.0.1")
    del node.config["auth"]
    be(node.configure(listen="127.0.0.1:0"), "root").post("/v1/reload")
    assert requests.get(f"{node.url}/v1/jobs", timeout=30).status_code in (401, 403)

    be(node.configure(auth=auth(ops="admin")), "ops").process.send_signal(signal.SIGHUP)
    until(lambda: node.get("/v1/jobs").ok)


def test_a_download_cannot_run_as_a_page(local):
    page = b"<script>fetch('/v1/reload', {method: 'POST'})</script>"
    files = {"a.html": ("a", page, "text/html"), "a.svg": ("a", page * 20_000, "image/svg+xml")}
    job = local.run(do="copy", files=files)["id"]
    for path in ("result", "logs", *(f"{role}/{name}" for role in ("inputs", "outputs") for name in files)):
        headers = local.get(f"/v1/jobs/{job}/{path}").headers
        assert headers["Content-Security-Policy"] == "sandbox; default-src 'none'"
        assert headers["X-Content-Type-Options"] == "nosniff"

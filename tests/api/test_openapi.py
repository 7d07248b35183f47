"""The OpenAPI document says what a real node does: no more and no less."""

import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from shepherd.api import access
from shepherd.api.openapi.operations import OPERATIONS
from shepherd.api.openapi.shapes import SCHEMAS
from shepherd.api.schemas import DeploymentBody, RollbackBody
from shepherd.config.settings import Role
from shepherd.jobs import ContainerReport
from tests.fixtures.node import PATIENCE, Node, write_puppet

ROUTES = [route for operations in OPERATIONS.values() for route in operations]
EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", "6"))
"""For each route and mode. Raise it to search further."""
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


schemathesis.serializer.alias("application/jsonl", "application/json")


def bearer(role):
    return {"Authorization": f"Bearer token-of-{role}"}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """It allows no webhooks and has no registry, so nothing that it is sent can make it call out."""
    node = Node(tmp_path_factory.mktemp("node"))
    for version in "123":
        write_puppet(node.models / "puppet" / version, version)
    tokens = [{"name": str(role), "token": f"token-of-{role}", "role": str(role)} for role in Role]
    node.configure(pools={"cpu": {"type": "bare"}}, auth={"tokens": tokens})
    node.headers = bearer("admin")
    try:
        node.start().run(id="done", do="echo", data=b"some bytes")
        node.run(id="failed", do="fail")
        for name in ("done", "failed"):
            node.request(
                "POST", f"/v1/groups?model=puppet:1&id={name}", data=b'{}\n{"params": {"do": "fail"}}'
            )
            node.get(f"/v1/groups/{name}", wait=PATIENCE)
        yield node
    finally:
        node.close()


@pytest.fixture(scope="module")
def document(node):
    return node.get("/openapi.json").json()


def closed(value):
    """The document allows fields that it does not name, for clients' sake. This test does not."""
    if isinstance(value, list):
        return [closed(each) for each in value]
    if isinstance(value, dict):
        inner = {key: closed(each) for key, each in value.items()}
        return {**inner, "additionalProperties": False} if "properties" in value else inner
    return value


@pytest.fixture(scope="module")
def api(node, document):
    config = schemathesis.Config.from_dict({"base-url": node.url})
    return schemathesis.openapi.from_dict(closed(document), config=config)


def operation_of(api, route):
    method, path = route.split()
    return api[path][method]


def test_it_is_valid_and_has_every_route_but_the_classic_ones(api, document):
    api.validate()
    described = [f"{method.upper()} {path}" for path, item in document["paths"].items() for method in item]
    assert set(described) == access.ROLES.keys() - access.CLASSIC.keys() - {"* /{unknown}"}
    names = [each["operationId"] for item in document["paths"].values() for each in item.values()]
    assert len(set(names)) == len(described)


def test_bodies_have_the_fields_of_their_classes():
    for name, fields in (
        ("DeploymentRequest", DeploymentBody.fields),
        ("RollbackRequest", RollbackBody.fields),
        ("Container", ContainerReport._fields),
    ):
        assert SCHEMAS[name]["properties"].keys() == set(fields)


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_exists_with_the_options_and_roles_that_are_described(node, document, route):
    method, path = route.split()
    described = document["paths"][path][method.lower()]
    options = {each["name"] for each in described["parameters"] if each["in"] == "query"}
    roles = {role for each in described["security"] for role in each["token"]}
    path = path.format(id="done", name="main.js")
    replies = {
        role: node.request(method, f"{path}?zzz=1", headers=bearer(role)) for role in (*Role, "nobody")
    }
    let_in = {role for role, reply in replies.items() if reply.status_code not in (401, 403)}
    assert let_in == (roles or replies.keys())
    if roles:  # The refusal of an unknown option lists the known ones.
        taken = re.search(r"It takes (.*)\.", replies[Role.ADMIN].json()["detail"])[1]
        assert set(taken.split(", ")) == (options or {"none"})
    else:
        assert (replies["nobody"].status_code, options) == (200, set())


def test_the_replies_of_a_working_day_match(node, api, request):
    """Random requests seldom get past a 404."""
    seen = set()

    def ask(route, status, path=None, **parts):
        case = operation_of(api, route).Case(path_parameters=path, **parts)
        reply = case.call_and_validate(headers=node.headers, checks=CHECKS, timeout=PATIENCE)
        assert reply.status_code == status, reply.text
        seen.add(route)

    def send(route, status, **query):
        ask(
            route,
            status,
            query={"model": "puppet:1", **query},
            body=b"x",
            media_type="application/octet-stream",
        )

    held = node.hold()
    request.addfinalizer(lambda: node.tell("go"))
    send("POST /v1/jobs", 202, id="queued", expires=600, after="done")
    send("POST /v1/predict", 202, wait=0)
    ask(
        "POST /v1/deployments", 202, query={"wait": 0}, body={"model": "puppet", "version": "1", "alias": "a"}
    )
    for route in ROUTES:
        if route.startswith("GET"):
            name = "input" if "inputs" in route else "main.js" if "dashboard" in route else "output"
            path = {"id": "cpu-0" if "sheep" in route else "done", "name": name}
            ask(route, 200, {key: value for key, value in path.items() if f"{{{key}}}" in route})
    ask("DELETE /v1/jobs/{id}", 409, {"id": held})
    ask("POST /v1/jobs/{id}/cancel", 200, {"id": "queued"})
    ask("GET /v1/jobs/{id}/result", 409, {"id": "queued"})
    ask("POST /v1/jobs/{id}/retry", 200, {"id": "queued"})
    ask("GET /v1/jobs/{id}/result", 206, {"id": "done"}, headers={"Range": "bytes=1-2"})
    ask("GET /v1/jobs/{id}/result", 416, {"id": "done"}, headers={"Range": "bytes=9999-"})
    node.tell("go")

    for do, status in (("echo", 200), ("nothing", 204), ("reject", 422), ("fail", 424)):
        send("POST /v1/predict", status, params=f'{{"do": "{do}"}}')
    node.tell("load-3", "raise")
    for version, weight, status in (("1", 100, 200), ("2", 10, 200), ("3", 100, 422)):
        ask("POST /v1/deployments", status, body={"model": "puppet", "version": version, "weight": weight})
    ask("POST /v1/groups", 202, query={"model": "puppet:1", "id": "open", "open": True})
    send("POST /v1/jobs", 202, group="open", name="a")
    ask("POST /v1/groups/{id}/cancel", 200, {"id": "open"})
    ask("POST /v1/groups/{id}/close", 200, {"id": "open"})
    ask("DELETE /v1/groups/{id}", 204, {"id": "open"})
    ask("POST /v1/groups/{id}/retry", 200, {"id": "failed"})
    ask("GET /v1/models", 200)
    ask("GET /v1/canaries", 200)
    ask("GET /v1/usage", 200, query={"by": "day,hour,owner"})
    ask("POST /v1/cancellations", 200, body={"owner": "deploy"})
    ask("POST /v1/prunings", 200, body={"older_than": 0, "dry_run": True})
    ask("POST /v1/rollbacks", 200, body={"model": "puppet"})
    ask("POST /v1/sheep/{id}/drain", 200, {"id": "cpu-0"})
    ask("POST /v1/sheep/{id}/resume", 200, {"id": "cpu-0"})
    ask("POST /v1/mirrors", 409)
    ask("POST /v1/reload", 200)
    assert seen == set(ROUTES)


def make_real(case):
    """Name what exists, so that the other options get past the look-up."""
    if "id" in (case.path_parameters or {}):
        case.path_parameters["id"] = "cpu-0" if "sheep" in case.path else "failed"
    for part in (case.query, case.body):
        if isinstance(part, dict):
            part.update({key: real for key, real in (("model", "puppet"), ("version", "1")) if key in part})
    if case.path == "/v1/prunings" and isinstance(case.body, dict):
        case.body["dry_run"] = True


@pytest.mark.parametrize("route", ROUTES)
def test_generated_requests_get_the_replies_that_are_described(node, api, route):
    operation = operation_of(api, route)
    # Requests of the wrong shape are slow to generate, and most routes read only a job's id.
    modes = list(GenerationMode) if operation.query or operation.body else [GenerationMode.POSITIVE]

    @settings(
        max_examples=EXAMPLES * len(modes),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.booleans())
    def exercise(case, real):
        if real:
            make_real(case)
        case.call_and_validate(headers=node.headers, checks=CHECKS, timeout=PATIENCE)

    try:
        exercise()
    finally:
        if route.endswith("/drain"):
            node.post("/v1/sheep/cpu-0/resume")

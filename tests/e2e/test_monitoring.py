"""What an operator sees of a node: its metrics and its log."""

import json
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from shepherd.service.exposition import FAMILIES
from tests.fixtures.node import Node, write_puppet
from tests.fixtures.support import ROOT, until


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    for version in "123":
        write_puppet(node.models / "puppet" / version, version)
    pools = {"cpu": {"type": "bare"}, "gpu": {"type": "bare", "gpus": ["GPU-00000000"]}}
    node.configure(
        pools=pools, models={"*": {"pools": ["cpu"]}}, logging={"level": "debug", "format": "json"}
    )
    try:
        node.start()
        node.url = node.url.removesuffix('"}')
        yield node
    finally:
        node.close()


class Scrape:
    def __init__(self, node):
        reply = node.get("/metrics")
        assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        self.families = list(text_string_to_metric_families(reply.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name, **labels):
        named = (sample for sample in self.samples if sample.name == f"shepherd_{name}")
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


def growth(node):
    before = Scrape(node)
    return lambda name, **labels: Scrape(node)(name, **labels) - before(name, **labels)


def records(node):
    return [json.loads(line) for line in node.log().splitlines()]


def test_ends_and_failures_are_counted_and_timed(node):
    grown = growth(node)
    node.run(params={"seconds": 0.3})
    for do in ("reject", "fail", "fail", "exit_once"):
        node.run(do=do)
    assert [grown("jobs_total", model="puppet", state=state) for state in ("done", "failed")] == [2, 3]
    assert [grown("job_failures_total", kind=kind) for kind in ("input", "model", "crash")] == [1, 2, 0]
    assert grown("job_reruns_total") == 1
    assert grown("job_wait_seconds_count") == grown("job_run_seconds_bucket", le="+Inf") == 5
    assert grown("job_run_seconds_bucket", le="0.25") < 5
    assert grown("job_run_seconds_sum") >= 0.3
    assert grown("sheep_seconds_total", sheep="cpu-0", state="busy") >= 0.3


def test_the_queue_and_the_sheep_are_shown_as_they_are_now(node):
    held, grown = node.hold(gate="queue"), growth(node)
    background = node.submit("2", priority=-1)
    now = Scrape(node)
    assert (now("queued_jobs", model="puppet"), now("queue_age_seconds")) == (1, 0)
    queued = [node.submit("2"), node.submit(after=held)]
    now = Scrape(node)
    assert (now("queued_jobs", model="puppet"), now("queue_age_seconds") > 0) == (3, True)
    assert now("sheep_state", sheep="cpu-0", state="busy") == now("sheep_state", sheep="cpu-0") == 1
    assert now("sheep_jobs") == now("ready") == now("ledger_up") == now("nodes", state="live") == 1

    for job in (background, *queued):
        node.post(f"/v1/jobs/{job}/cancel")
    node.tell("queue")
    node.wait(held)
    assert (grown("jobs_total", state="cancelled"), Scrape(node)("queued_jobs")) == (3, 0)


def test_swaps_are_told_apart_as_loads_and_wakes(node):
    node.run("1")
    grown = growth(node)
    for version in "2121":
        node.run(version)
    assert grown("sheep_swaps_total", sheep="cpu-0") == 4
    assert grown("load_seconds_count") == grown("sheep_loads_total") == 1
    assert grown("wake_seconds_count", model="puppet") == 3
    assert [Scrape(node)("runners", state=state) for state in ("awake", "parked")] == [1, 1]


def test_a_version_that_does_not_load_is_counted(node):
    grown = growth(node)
    node.tell("load-3", "raise")
    node.run("3")
    assert grown("load_failures_total", model="puppet") == grown("job_failures_total", kind="load") == 1


def test_a_gpu_that_the_driver_does_not_show_is_down(node):
    now = Scrape(node)
    gpu = [(sample.name, sample.value) for sample in now.samples if "gpu" in sample.labels]
    assert gpu == [("shepherd_sheep_gpu_info", 1), ("shepherd_gpu_up", 0)]


def test_alerts_and_the_manual_name_only_what_a_node_shows(node):
    node.run()
    now = Scrape(node)
    assert all(family.name.startswith("shepherd_") for family in now.families)
    shown = {sample.name for sample in now.samples} | {f"shepherd_{name}" for name in FAMILIES}
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"\bshepherd_\w+\b(?!\*)", manual)) - shown == set()
    assert [name for name in FAMILIES if f"`shepherd_{name}`" not in manual] == []

    groups = yaml.safe_load((ROOT / "config/prometheus/alerts.yaml").read_text())["groups"]
    for rule in (rule for group in groups for rule in group["rules"]):
        assert f"`{rule['alert']}`" in manual
        for name, selector in re.findall(r"(shepherd_\w+)(\{.*?\})?", rule["expr"]):
            labels = [sample.labels for sample in now.samples if sample.name == name]
            assert labels, name
            for label, values in re.findall(r'(\w+)[!=]~?=?"(.*?)"', selector):
                assert set(values.split("|")) <= {each[label] for each in labels}


def test_every_line_of_the_log_is_json_and_a_job_s_lines_carry_its_id(node):
    good, bad = node.run(do="say")["id"], node.run(do="fail_with_nul")["id"]
    until(lambda: bad in node.log())
    lines = records(node)
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    assert any("listening on" in line["message"] for line in lines)
    about = [
        (line["job"], line["level"], line["model"], line["sheep"], line["state"], line.get("kind"))
        for line in lines
        if line.get("job") in (good, bad)
    ]
    assert about == [
        (good, "debug", "puppet", "cpu-0", "done", None),
        (bad, "info", "puppet", "cpu-0", "failed", "model"),
    ]


def test_a_start_that_fails_says_why_in_json(node):
    second = subprocess.run(node.command(), capture_output=True, text=True)
    last = [json.loads(line) for line in second.stderr.splitlines()][-1]
    assert (second.returncode, last["level"], "Another node" in last["message"]) == (2, "error", True)

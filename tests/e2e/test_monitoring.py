"""What an operator sees of a node: its metrics and its log."""

import json
import re
import shutil
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from shepherd.service.metrics.exposition import FAMILIES
from tests.fixtures.node import Node, write_puppet
from tests.fixtures.support import ROOT, missing, until

RULES = ROOT / "config/prometheus/alerts.yaml"
ALERTS = [rule["alert"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]

# The alert, or None; the minutes to wait; and by a series' name and a label's value, its start and its
# rise in a minute. All other series are those of a real node, standing still.
TROUBLES = [
    (None, 60, {}),
    ("ShepherdDown", 5, {"up": (0, 0)}),
    ("ShepherdLedgerDown", 5, {"ledger_up": (0, 0), "ready": (0, 0)}),
    ("ShepherdLedgerBehind", 5, {"ledger_behind": (1, 0)}),
    ("ShepherdNotReady", 5, {"ready": (0, 0)}),
    ("ShepherdRestarting", 5, {"process_start_time_seconds": (0, 60)}),
    ("ShepherdWaitersNearLimit", 10, {"waiters": (9000, 0)}),
    ("ShepherdQueueNearLimit", 10, {"queued_jobs": (900_000, 0)}),
    ("ShepherdJobsWaitLong", 40, {"queue_age_seconds": (0, 60)}),
    ("ShepherdJobsFail", 20, {"jobs_total failed": (0, 1), "job_failures_total oom": (0, 1)}),
    (None, 20, {"jobs_total failed": (0, 1), "job_failures_total input": (0, 1)}),
    (None, 20, {"jobs_total done": (0, 99), "jobs_total failed": (0, 1), "job_failures_total oom": (0, 1)}),
    ("ShepherdRunnersCrash", 10, {"job_reruns_total": (0, 1)}),
    ("ShepherdLoadsFail", 5, {"load_failures_total": (0, 1)}),
    (
        "ShepherdPoolThrashes",
        60,
        {"sheep_seconds_total loading": (0, 20), "sheep_seconds_total stopping": (0, 9)},
    ),
    (None, 60, {"sheep_seconds_total loading": (0, 20), "sheep_seconds_total busy": (0, 40)}),
    ("ShepherdSheepLeftDrained", 730, {"sheep_state draining": (1, 0)}),
    ("ShepherdGpuLost", 10, {"gpu_up": (0, 0)}),
]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    for version in "123":
        write_puppet(node.models / "puppet" / version, version)
    pools = {"cpu": {"type": "bare"}, "gpu": {"type": "bare", "gpus": ["GPU-00000000"]}}
    node.configure(pools=pools, models={"*": {"pools": ["cpu"]}}, logging={"format": "json"})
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
    node.run_for(0.3)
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


def test_the_manual_names_all_that_a_node_shows_and_no_more(node):
    node.run()
    now = Scrape(node)
    assert all(family.name.startswith("shepherd_") for family in now.families)
    shown = {sample.name for sample in now.samples} | {f"shepherd_{name}" for name in FAMILIES}
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"\bshepherd_\w+\b(?!\*)", manual)) - shown == set()
    assert [name for name in FAMILIES if f"`shepherd_{name}`" not in manual] == []
    assert [alert for alert in ALERTS if f"`{alert}`" not in manual] == []


def promtool(*arguments, text=""):
    program = shutil.which("promtool") or missing("promtool, from Prometheus")
    done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_prometheus_finds_no_fault_with_the_metrics(node):
    node.run()
    promtool("check", "metrics", text=node.get("/metrics").text)


def test_each_alert_fires_on_its_own_trouble_and_on_no_other(node, tmp_path):
    node.run()
    rules = RULES.read_text()
    shown = [("up", {}, 1), *(sample[:3] for sample in Scrape(node).samples if sample.name in rules)]

    def series(name, labels, value, minutes, changes):
        short = name.removeprefix("shepherd_")
        keys = (short, *(f"{short} {text}" for text in labels.values()))
        start, rise = next((changes[key] for key in keys if key in changes), (value, 0))
        selector = "".join(f',{label}="{text}"' for label, text in labels.items())
        return {
            "series": f'{name}{{job="shepherd",instance="barn"{selector}}}',
            "values": f"{start:f}+{rise}x{minutes}",
        }

    def case(alert, minutes, changes):
        firing = {
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minutes}m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
        }
        inputs = [series(*sample, minutes, {"gpu_up": (1, 0), **changes}) for sample in shown]
        return {"name": str(changes), "interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}

    tests = {"rule_files": [str(RULES)], "tests": [case(*trouble) for trouble in TROUBLES]}
    (tmp_path / "tests.json").write_text(json.dumps(tests))
    promtool("test", "rules", tmp_path / "tests.json")
    assert {alert for alert, _, _ in TROUBLES} == {None, *ALERTS}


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
        (good, "info", "puppet", "cpu-0", "done", None),
        (bad, "info", "puppet", "cpu-0", "failed", "model"),
    ]


def test_a_start_that_fails_says_why_in_json(node):
    second = subprocess.run(node.command(), capture_output=True, text=True)
    last = [json.loads(line) for line in second.stderr.splitlines()][-1]
    assert (second.returncode, last["level"], "Another node" in last["message"]) == (2, "error", True)

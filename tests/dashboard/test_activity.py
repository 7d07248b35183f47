"""What the dashboard is served, by a front end whose sheep are on another node."""

import signal

from shepherd import __version__
from tests.fixtures.node import storage_section
from tests.fixtures.support import until


def test_any_node_reports_the_whole_flock_and_does_not_wait_for_a_silent_one(serve, database_url, s3):
    shared = {"database": database_url, "storage": storage_section(s3), "lease": 120}
    front, barn = serve(node="front", pools={}, **shared), serve(node="barn", **shared)
    until(front.sheep)
    barn.run_for(1.1)
    front.run(do="fail")
    held, queued = barn.hold(), front.submit("2")

    def complete():
        activity = front.get("/v1/activity", window=300).json()
        return activity if not activity["silent"] and activity["models"][0]["queued"] else None

    activity = until(complete)
    [sheep], [model] = activity["sheep"], activity["models"]
    assert (sheep["node"], sheep["id"]) == ("barn", "cpu-0")
    assert ("serving", "puppet:1", 1) in [(s["state"], s["model"], s["busy"]) for s in sheep["slices"]]
    assert (model["name"], model["queued"], model["oldest_queued"] < activity["now"]) == ("puppet", 1, True)
    assert (model["done"], model["failed"], sum(step["done"] for step in model["steps"])) == (1, 1, 1)
    assert model["latency"]["p50"] >= model["run"]["p50"] >= 1

    barn.process.send_signal(signal.SIGSTOP)
    silent = front.get("/v1/activity").json()
    assert (silent["silent"], silent["sheep"], silent["models"][0]["queued"]) == (["barn"], [], 1)
    barn.process.send_signal(signal.SIGCONT)
    barn.tell("go")
    assert [front.wait(job)["state"] for job in (held, queued)] == ["done", "done"]
    until(lambda: front.get("/v1/activity").json()["sheep"])

    refusal = front.get("/v1/activity", window=7)
    assert (refusal.status_code, "60, 300, 900, 3600" in refusal.json()["detail"]) == (400, True)
    assert front.get("/v1/whoami").json() == {
        "name": None,
        "role": "admin",
        "node": "front",
        "version": __version__,
    }

"""The node's clock, when the system's steps."""

import signal
from itertools import pairwise

import pytest

from shepherd.clock import Course
from tests.fixtures.support import until

STEPPED = """
import os, time

def stepped(real=time.time):
    return real() - 3600 * os.path.exists(os.environ["STEP_BACK"])

time.time = stepped
"""


def test_it_follows_a_step_forward_at_once():
    assert Course(1000, 0).adjusted(wall=5000, at=1) == Course(5000, 1)


def test_after_a_step_back_it_goes_on_almost_as_fast_until_the_two_meet():
    course, readings = Course(1000, 0), []
    for second in range(1, 1200):
        course = course.adjusted(wall=990 + second, at=second)
        readings.append(course.time)
    assert all(0.989 < later - earlier <= 1.001 for earlier, later in pairwise(readings))
    assert (course.time, course.rate) == (pytest.approx(990 + 1199, abs=0.06), 1)


@pytest.mark.parametrize("restarted", [False, True])
def test_an_hour_back_changes_no_interval_and_no_order(serve, tmp_path, restarted):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(STEPPED)
    environment = {"PYTHONPATH": str(tmp_path / "site"), "STEP_BACK": str(tmp_path / "back")}
    node = serve(environment=environment, scheduler={"max_wait": "1s"}, retention="8s")
    node.tell("load-3", "raise")
    broken = node.run("3")
    assert broken["error"]["kind"] == "load"
    node.hold()
    busy = [node.submit(params={"seconds": 0.5}) for _ in range(100)]
    other, expiring = node.submit("2"), node.submit("2", after=busy[-1], expires=2)

    (tmp_path / "back").touch()
    if restarted:
        node.stop(signal.SIGKILL)
        node.start()
    until(lambda: "clock has gone back" in node.log())
    node.tell("load-3", "well")
    mended = node.submit("3")
    assert node.get("/v1/jobs", limit=1).json()["jobs"][0]["id"] == mended
    assert node.wait(expiring)["error"]["kind"] == "expired"
    node.tell("go")
    for job in map(node.wait, (other, mended)):
        assert job["state"] == "done"
        assert broken["finished_at"] < job["started_at"] <= job["finished_at"]
    assert node.job(busy[-1])["state"] == "queued"
    until(lambda: node.get(f"/v1/jobs/{broken['id']}").status_code == 404)

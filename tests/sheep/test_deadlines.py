import pytest

from shepherd.sheep.work.deadlines import Deadlines, Lateness


def firsts(deadlines, timeout=10, since=100, **jobs):
    """When each verdict first comes, in seconds from `since`."""
    found = {}
    for tick in range(400):
        if verdict := deadlines.check(since + tick / 4, timeout, **jobs):
            found.setdefault(verdict, tick / 4)
    return found


def test_a_running_job_is_first_slow_and_then_timed_out():
    verdicts = firsts(Deadlines(started_at=100), sent=1, running=1, wanted=1)
    assert verdicts == {Lateness.SLOW: 0.75, Lateness.TIMED_OUT: 10.25}


def test_a_runner_is_deaf_only_when_none_of_its_batch_is_wanted():
    assert firsts(Deadlines(100, 102), sent=2, running=2, wanted=0)[Lateness.DEAF] == 7.25
    assert Lateness.DEAF not in firsts(Deadlines(100, 102), sent=2, running=2, wanted=1)


@pytest.mark.parametrize(("timeout", "stuck_at"), [(0.1, 5.5), (10, 10.5), (3600, 60.5)])
def test_a_runner_that_starts_nothing_is_stuck(timeout, stuck_at):
    assert firsts(Deadlines(), timeout, sent=1, running=0, wanted=0) == {Lateness.STUCK: stuck_at}


def test_jobs_that_are_still_being_staged_are_not_the_runners_fault():
    assert firsts(Deadlines(), sent=0, running=0, wanted=0) == {}


def test_a_node_that_was_frozen_first_reads_what_it_missed():
    deadlines = Deadlines(started_at=100)
    assert deadlines.check(200, 10, sent=1, running=1, wanted=1) is None
    assert deadlines.check(200.1, 10, sent=1, running=1, wanted=1) is Lateness.TIMED_OUT

import pytest

from shepherd.jobs import Waiting
from shepherd.scheduling import Outlook, Policy, SheepState, SheepView, Warm
from tests.scheduling.scenes import A2, NOW, A, B, C, busy, empty, idle, jobs, loading, measured


def explain(now, wanted, *rest):
    return Outlook(now, *rest).explain(wanted, wanted.priority)


POLICY = Policy(max_concurrency={"a": 1}, warm=(Warm(C, frozenset("x"), 1),))


@pytest.mark.parametrize(
    ("wanted", "flock", "reason", "detail"),
    [
        (jobs(A), [empty("x")], "loading", "x is loading a:1"),
        (jobs(A), [loading("x", A)], "loading", "x is loading a:1"),
        (jobs(A), [busy("x", A)], "busy", "x is running other jobs of a:1"),
        (
            jobs(A),
            [busy("x", A, priority=1)],
            "priority",
            "x first runs higher-priority jobs of a:1",
        ),
        (jobs(A), [busy("x", B)], "turn", "a:1 waits for its turn: x is running b:1"),
        (jobs(A, waited=61), [busy("x", B)], "turn", "x switches to a:1 after its present job of b:1"),
        (
            jobs(A),
            [busy("x", B, priority=1)],
            "priority",
            "work of a higher priority goes before a:1: x is running b:1",
        ),
        (
            jobs(A2),
            [idle("x", C), busy("y", A)],
            "concurrency",
            "a is at its max_concurrency of 1: y is running a:1",
        ),
        (
            jobs(A, priority=-1),
            [idle("x", C)],
            "warm",
            "background jobs take no sheep that min_warm holds: x holds c:1",
        ),
        (
            jobs(A),
            [SheepView("x", SheepState.DRAINING)],
            "draining",
            "every sheep that can run a:1 is drained: x",
        ),
        (jobs(A, on="z"), [idle("x", C)], "unavailable", "no sheep that can run a:1 is in the flock now"),
    ],
)
def test_queued_jobs_say_why_they_wait(wanted, flock, reason, detail):
    assert explain(NOW, wanted, [wanted], flock, {}, POLICY) == Waiting(reason, detail)


def test_jobs_that_pass_over_a_free_sheep_name_the_one_they_wait_for():
    flock = [idle("x", B), busy("y", C, parked=(A,), parking=1)]
    waiting = explain(NOW, jobs(A), [jobs(A)], flock, {A: measured(), C: measured()}, Policy())
    assert waiting == Waiting("turn", "a:1 waits for y, which should soon be done with c:1")


def test_sentence_stays_short_in_a_large_flock():
    wanted = jobs(A, on="pqrstuvw")
    waiting = explain(NOW, wanted, [wanted], [busy(name, B, turn=1) for name in "pqrstuvw"], {}, Policy())
    assert waiting.detail.endswith("r is running b:1; and 5 more")


def test_eta_counts_down_and_grows_again_while_a_job_overruns():
    wanted = jobs(A, 5)
    outlook = Outlook(NOW, [wanted], [busy("x", A)], {A: measured(run=2)}, Policy())
    assert [outlook.eta(wanted, 3, NOW + later) for later in (0, 1, 30)] == [7, 6, 28]


@pytest.mark.parametrize(
    ("latest", "in_hand_for", "eta"),
    [
        pytest.param((1, 10), 0, 10.5, id="one slow job"),
        pytest.param((10, 1), 0, 10.5, id="one slow job before the last"),
        pytest.param((10, 12), 0, 105, id="two"),
        pytest.param((1, 10), 6, 63, id="one, and the job in hand"),
        pytest.param((0.1, 0.1), 0, 10.5, id="two quick ones"),
    ],
)
def test_eta_believes_two_slow_jobs_in_a_row(latest, in_hand_for, eta):
    wanted = jobs(A, 20, waited=in_hand_for)
    outlook = Outlook(NOW, [wanted], [busy("x", A)], {A: measured(run=1)}, Policy())
    assert outlook.eta(wanted, 10, NOW, latest) == eta

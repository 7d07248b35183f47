"""Who goes next: backlogs, priorities, `max_wait` and background work."""

from shepherd.scheduling import Profile
from tests.scheduling.scenes import NOW, A, B, C, busy, empty, idle, jobs, loading, measured, moves


def test_sheep_keeps_its_version_while_that_has_work():
    assert moves([jobs(B, 500, waited=59)], [busy("x", A)]) == {}


def test_sheep_that_is_idle_for_an_instant_keeps_its_version():
    assert moves([jobs(A), jobs(B, waited=999, priority=9)], [idle("x", A)]) == {}


def test_second_sheep_joins_only_when_the_backlog_outlasts_the_load():
    flock, profiles = [busy("x", A), empty("y")], {A: measured(load=10, run=1)}
    assert moves([jobs(A, 9)], flock, profiles) == {}
    assert moves([jobs(A, 11)], flock, profiles) == {"y": A}


def test_backlog_must_be_deeper_to_evict_another_version():
    flock, profiles = [busy("x", A), idle("y", B)], {A: measured(load=10, run=1)}
    assert moves([jobs(A, 11)], flock, profiles) == {}
    assert moves([jobs(A, 50)], flock, profiles) == {"y": A}


def test_parked_runner_joins_for_a_backlog_that_would_not_pay_for_a_load():
    flock = [busy("x", A), idle("y", B, parked=(A,), parking=1)]
    assert moves([jobs(A, 5)], flock, {A: measured(load=10, run=1)}) == {"y": A}


def test_sheep_on_its_way_counts_as_having_joined():
    flock = [busy("x", A), loading("y", A), empty("z")]
    assert moves([jobs(A, 15)], flock, {A: measured(load=10, run=1)}) == {}
    assert moves([jobs(A, 1)], flock, {A: measured(load=10, run=3600)}) == {}


def test_long_jobs_get_a_sheep_each_and_no_more():
    assert moves([jobs(A, 2)], [empty("x"), empty("y"), empty("z")], {A: measured(run=3600)}) == {
        "x": A,
        "y": A,
    }


def test_version_never_measured_starts_on_one_sheep():
    assert moves([jobs(A, 1000)], [empty("x"), empty("y")]) == {"x": A}
    assert moves([jobs(A, 1000, waited=50)], [loading("x", A), empty("y")]) == {}


def test_first_job_that_runs_long_brings_a_second_sheep():
    profiles = {A: Profile(load=10)}
    assert moves([jobs(A, waited=30)], [busy("x", A, turn=2), empty("y")], profiles) == {}
    assert moves([jobs(A, waited=30)], [busy("x", A, turn=12), empty("y")], profiles) == {"y": A}


def test_jobs_stuck_behind_an_unusually_slow_one_get_another_sheep():
    flock, profiles = [busy("x", A), empty("y")], {A: measured(load=10, run=0.01)}
    assert moves([jobs(A, 3, waited=30, claimed=NOW - 1)], flock, profiles) == {}
    assert moves([jobs(A, 3, waited=30, claimed=NOW - 11)], flock, profiles) == {"y": A}


def test_only_a_deep_backlog_gets_a_second_sheep_ahead_of_a_version_with_none():
    flock, profiles = [busy("x", A), empty("y")], {A: measured(load=10, run=1)}
    assert moves([jobs(A, 15), jobs(B)], flock, profiles) == {"y": B}
    assert moves([jobs(A, 99), jobs(B)], flock, profiles) == {"y": A}


def test_version_gives_up_its_second_sheep_after_a_least_turn():
    demand = [jobs(A, 999), jobs(B), jobs(C, waited=1)]
    assert moves(demand, [busy("x", A), loading("y", A)]) == {}
    assert moves(demand, [busy("x", A), busy("y", A, turn=39)]) == {}
    assert moves(demand, [busy("x", A), busy("y", A, turn=41)]) == {"x": C}


def test_second_sheep_is_not_given_up_to_a_lower_priority():
    assert moves([jobs(A, 999, priority=1), jobs(B)], [busy("x", A), busy("y", A)]) == {}


def test_second_sheep_that_is_about_to_come_free_is_left_to_finish():
    flock, profiles = [busy("x", A), busy("y", A)], {A: measured(run=1), B: measured(load=10)}
    assert moves([jobs(A, 4), jobs(B)], flock, profiles) == {}
    assert moves([jobs(A, 40), jobs(B)], flock, profiles) == {"x": B}
    assert moves([jobs(A, 4), jobs(B, waited=11)], flock, profiles) == {"x": B}


def test_among_equals_the_most_jobs_per_second_of_switching_go_first():
    assert moves([jobs(A, 1), jobs(B, 20)], [empty("x")]) == {"x": B}
    assert moves([jobs(A), jobs(B)], [empty("x")], {A: measured(load=60), B: measured(load=5)}) == {"x": B}
    assert moves([jobs(A, waited=1), jobs(B, waited=2)], [empty("x")]) == {"x": B}


def test_higher_priority_goes_first():
    assert moves([jobs(A, 99, waited=50), jobs(B, priority=1)], [empty("x")]) == {"x": B}


def test_higher_priority_interrupts_once_the_least_turn_is_over():
    assert moves([jobs(B, priority=1)], [busy("x", A, turn=39)]) == {}
    assert moves([jobs(B, priority=1)], [busy("x", A, turn=41)]) == {"x": B}


def test_queued_jobs_count_towards_the_priority_of_their_sheep():
    assert moves([jobs(A, priority=2), jobs(B, priority=1)], [busy("x", A)]) == {}


def test_lowest_priority_is_the_one_interrupted():
    assert moves([jobs(C, priority=5)], [busy("x", A, priority=2), busy("y", B, priority=1)]) == {"y": C}


def test_overdue_version_passes_higher_priorities_once_the_least_turn_is_over():
    assert moves([jobs(B, waited=61)], [busy("x", A, turn=39, priority=9)]) == {}
    assert moves([jobs(B, waited=61)], [busy("x", A, turn=41, priority=9)]) == {"x": B}
    assert moves([jobs(A, priority=9), jobs(B, waited=61)], [empty("x")]) == {"x": B}


def test_wait_is_counted_from_the_last_turn_and_not_from_the_oldest_job():
    demand = [jobs(A, 999, waited=900), jobs(B, waited=70)]
    assert moves(demand, [busy("x", C)], {A: measured(ago=65)}) == {"x": B}
    assert moves(demand[:1], [busy("x", C)], {A: measured(ago=30)}) == {}


def test_turns_on_other_sheep_do_not_count_for_pinned_jobs():
    assert moves([jobs(A, waited=61, on="y")], [busy("x", A), busy("y", B)], {A: measured()}) == {"y": A}


def test_named_sheep_is_named_again_until_it_has_switched():
    assert moves([jobs(C, waited=61)], [busy("x", A, next=C), busy("y", B)]) == {"x": C}
    assert moves([jobs(C, waited=61)], [busy("x", A), busy("y", B, next=C)]) == {"y": C}


def test_named_sheep_resumes_when_another_comes_free_first():
    assert moves([jobs(A, 3), jobs(C, waited=61)], [busy("x", A, next=C), idle("y", B)]) == {"y": C}


def test_sheep_named_for_a_backlog_stays_named_while_that_shrinks():
    demand, profiles = [jobs(A, 15, priority=1)], {A: measured(load=10, run=1)}
    flock = [busy("x", A, priority=1), busy("y", B, next=A)]
    assert moves(demand, [flock[0], busy("y", B)], profiles) == {}
    assert moves(demand, flock, profiles) == {"y": A}
    assert moves(demand, [*flock, idle("z", C)], profiles) == {"z": A}


def test_background_work_uses_free_sheep_last():
    assert moves([jobs(A, 99, priority=-1), jobs(B)], [empty("x")]) == {"x": B}
    assert moves([jobs(A, priority=-1)], [idle("x", B)]) == {"x": A}


def test_background_work_earns_no_turn_by_waiting():
    assert moves([jobs(B, waited=9999, priority=-1)], [busy("x", A)]) == {}


def test_background_work_yields_at_once():
    assert moves([jobs(A, 99, priority=-1), jobs(B)], [busy("x", A, turn=0, priority=-1)]) == {"x": B}

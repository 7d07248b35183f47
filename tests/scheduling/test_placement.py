"""Where a version may go, and which sheep it gets."""

from shepherd.scheduling import Policy, SheepState, SheepView, Warm, least_needed
from tests.scheduling.scenes import A2, NOW, A, B, C, busy, empty, idle, jobs, loading, measured, moves


def test_jobs_go_only_to_the_sheep_that_they_list():
    assert moves([jobs(A, on="y")], [empty("x"), idle("y", B)]) == {"y": A}
    assert moves([jobs(A, on="z")], [empty("x"), empty("y")]) == {}


def test_loading_stopping_and_draining_sheep_are_never_named():
    flock = [loading("x", B), SheepView("y", SheepState.STOPPING), SheepView("z", SheepState.DRAINING)]
    assert moves([jobs(A, waited=999, priority=9)], flock) == {}


def test_version_on_a_draining_sheep_is_loaded_elsewhere():
    assert moves([jobs(A)], [SheepView("x", SheepState.DRAINING, A, held=1), empty("y")]) == {"y": A}


def test_smallest_sheep_that_fits_is_taken():
    flock = [empty("x", size=(80,)), empty("y", size=(24,)), empty("z", size=(8,))]
    assert moves([jobs(A, on="xy")], flock) == {"y": A}


def test_sheep_that_other_jobs_depend_on_is_left_to_them():
    assert moves([jobs(A, 9), jobs(B, on="x")], [empty("x"), empty("y")]) == {"y": A, "x": B}


def test_empty_sheep_then_parked_runner_then_eviction():
    flock = [idle("x", B), idle("y", C, parked=(A,), parking=1), empty("z")]
    assert moves([jobs(A)], flock) == {"z": A}
    assert moves([jobs(A)], flock[:2]) == {"y": A}
    assert moves([jobs(A)], flock[:1]) == {"x": A}


def test_version_least_likely_to_be_needed_is_evicted():
    flock = [idle("x", B), idle("y", C)]
    assert moves([jobs(A)], flock, {B: measured(visits=9), C: measured(visits=2)}) == {"y": A}
    assert moves([jobs(A)], flock, {B: measured(visits=9, ago=9000), C: measured(visits=2)}) == {"x": A}


def test_version_cheapest_to_reload_is_evicted():
    profiles = {B: measured(load=60), C: measured(load=5)}
    assert moves([jobs(A)], [idle("x", B), idle("y", C)], profiles) == {"y": A}


def test_second_copy_is_evicted_before_an_only_copy():
    profiles = {B: measured(visits=1), C: measured(visits=50)}
    assert moves([jobs(A)], [idle("x", B), idle("y", C), busy("z", C)], profiles) == {"y": A}


def test_sheep_with_room_to_park_is_taken_before_one_that_must_stop_a_runner():
    flock = [idle("x", B), idle("y", C, parking=1)]
    assert moves([jobs(A)], flock, {B: measured(), C: measured()}) == {"y": A}


def test_jobs_wait_briefly_for_their_parked_runner_instead_of_a_cold_start():
    flock = [idle("x", B), busy("y", C, parked=(A,), parking=1)]
    profiles = {A: measured(load=20), C: measured()}
    assert moves([jobs(A), jobs(C, 2)], flock, profiles) == {}
    assert moves([jobs(A), jobs(C, 25, on="y")], flock, profiles) == {"x": A}


def test_jobs_stop_waiting_for_a_sheep_that_does_not_come_free():
    flock = [idle("x", B), busy("y", C, parked=(A,), parking=1)]
    assert moves([jobs(A, waited=45)], flock, {A: measured(load=20), C: measured()}) == {"x": A}


def test_sheep_that_jobs_pass_over_is_not_lost_to_lower_priorities():
    flock = [idle("x", B), busy("y", C, parked=(A,), parking=1)]
    assert moves([jobs(A), jobs(A2, priority=-1)], flock, {A: measured(load=20), C: measured()}) == {}


def test_max_concurrency_counts_all_versions():
    demand, flock = [jobs(A, 9), jobs(A2)], [empty("x"), empty("y")]
    assert moves(demand, flock, max_concurrency={"a": 1}) == {"x": A}
    assert moves(demand, flock, max_concurrency={"a": 2}) == {"x": A, "y": A2}


def test_idle_version_at_the_limit_makes_way_for_another():
    flock = [idle("x", A), empty("y")]
    assert moves([jobs(A2)], flock, max_concurrency={"a": 1}) == {"x": A2}
    assert moves([jobs(A2, on="y")], flock, max_concurrency={"a": 1}) == {"x": None}


def test_sheep_counts_towards_the_limit_until_it_has_let_go():
    leaving = [busy("x", A, next=B), empty("y")]
    assert moves([jobs(B, waited=99, on="x"), jobs(A2)], leaving, max_concurrency={"a": 1}) == {"x": B}
    draining = [SheepView("x", SheepState.DRAINING, A, held=1), empty("y")]
    assert moves([jobs(A)], draining, max_concurrency={"a": 1}) == {}


def test_lowered_limit_unloads_idle_sheep_first():
    assert moves([], [idle("x", A), busy("y", A2)], max_concurrency={"a": 1}) == {"x": None}


def test_parked_runner_worth_least_is_stopped():
    profiles = {A: measured(load=60), B: measured(load=5), C: measured(load=5, visits=4)}
    assert least_needed(NOW, [A, B, C], [], profiles, Policy()) == B


def test_parked_runners_with_queued_jobs_or_min_warm_are_stopped_last():
    profiles = {A: measured(load=60), B: measured(load=1), C: measured(load=5)}
    policy = Policy(warm=(Warm(C, frozenset("x"), 1),))
    assert least_needed(NOW, [A, B, C], [jobs(B)], profiles, policy) == A
    assert least_needed(NOW, [B, C], [jobs(B)], profiles, policy) == C

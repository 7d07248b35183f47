"""`min_warm`."""

from shepherd.scheduling import Warm
from tests.scheduling.scenes import A2, ANYWHERE, A, B, C, busy, empty, idle, jobs, loading, measured, moves


def wishes(*targets, count=1):
    return tuple(Warm(target, frozenset(ANYWHERE), count) for target in targets)


def test_min_warm_fills_spare_sheep_up_to_its_count():
    assert moves([], [loading("x", A), empty("y"), empty("z")], warm=wishes(A, count=2)) == {"y": A}


def test_min_warm_stays_within_max_concurrency():
    assert moves([], [empty("x"), empty("y")], warm=wishes(A, count=2), max_concurrency={"a": 1}) == {"x": A}


def test_min_warm_gives_way_to_jobs():
    assert moves([jobs(B)], [empty("x")], warm=wishes(A)) == {"x": B}
    assert moves([jobs(B)], [idle("x", A)], warm=wishes(A)) == {"x": B}
    assert moves([], [busy("x", B, priority=-1)], warm=wishes(A)) == {}


def test_warm_sheep_is_evicted_last():
    assert moves([jobs(C)], [idle("x", A), idle("y", B)], {B: measured(visits=99)}, warm=wishes(A)) == {
        "y": C
    }


def test_min_warm_does_not_take_a_sheep_between_two_requests_of_a_caller():
    assert moves([jobs(C, priority=-1)], [idle("x", B, rested=1)], warm=wishes(A)) == {}
    assert moves([jobs(C, priority=-1)], [idle("x", B, rested=41)], warm=wishes(A)) == {"x": A}


def test_more_wishes_than_sheep_do_not_evict_each_other():
    assert moves([], [idle("x", B), idle("y", C)], warm=wishes(A, B, C)) == {}
    assert moves([], [idle("x", A2), empty("y")], warm=wishes(A, A2), max_concurrency={"a": 1}) == {}


def test_every_model_gets_one_warm_sheep_before_any_gets_two():
    assert moves([], [empty("x"), empty("y")], warm=wishes(A, B, count=2)) == {"x": A, "y": B}


def test_background_work_takes_no_sheep_that_min_warm_holds():
    demand = [jobs(B, priority=-1), jobs(C, priority=-1)]
    assert moves(demand, [idle("x", A)], warm=wishes(A)) == {}
    assert moves(demand, [idle("x", A), idle("y", A)], warm=wishes(A)) == {"x": B}


def reserve(target, count=1, on=ANYWHERE):
    return (Warm(target, frozenset(on), count, count),)


def test_reserved_sheep_runs_nothing_else_even_for_the_overdue():
    demand = [jobs(B, 99, waited=999, priority=1000)]
    assert moves(demand, [idle("x", A), loading("y", C)], warm=reserve(A)) == {}
    assert moves(demand, [idle("x", A), idle("y", A)], warm=reserve(A)) == {"y": B}


def test_reserve_stays_on_the_sheep_that_is_ready_while_another_loads():
    assert moves([jobs(B)], [loading("x", A), idle("y", A)], warm=reserve(A)) == {}


def test_reserve_of_another_pool_does_not_let_an_old_version_keep_this_one():
    flock = [idle("x", A2), busy("y", B, turn=1), idle("z", C)]
    assert moves([], flock, warm=reserve(A, on="xy") + reserve(C, on="z")) == {"x": A}


def test_reserve_is_taken_from_any_work_after_its_least_turn():
    demand = [jobs(B, 99, priority=1000)]
    assert moves(demand, [busy("x", B, turn=39)], warm=reserve(A)) == {}
    assert moves(demand, [busy("x", B, turn=41)], warm=reserve(A)) == {"x": A}
    assert moves(demand, [busy("x", B), empty("y")], warm=reserve(A)) == {"y": A}


def test_other_versions_of_the_model_use_its_reserve_only_if_there_is_no_other_sheep():
    assert moves([jobs(A2, on="xy")], [idle("x", A), busy("y", B)], warm=reserve(A, on="xy")) == {}
    assert moves([jobs(A2, on="x")], [idle("x", A)], warm=reserve(A, on="x")) == {"x": A2}
    assert moves([jobs(A2, on="x")], [busy("x", A2)], warm=reserve(A, on="x")) == {}
    assert moves([jobs(B, on="x")], [idle("x", A2)], warm=reserve(A, on="x")) == {"x": A}

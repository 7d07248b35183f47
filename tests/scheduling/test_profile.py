import json
from dataclasses import asdict
from functools import reduce

import pytest

from shepherd.scheduling import Profile


def used_at(times) -> Profile:
    return reduce(Profile.used, times, Profile())


def test_first_measurement_is_taken_whole_and_later_ones_are_averaged():
    assert Profile().loaded(10).woke(2).ran(1) == Profile(load=10, wake=2, run=1)
    assert Profile(load=10, wake=2, run=1).loaded(20).woke(4).ran(6) == Profile(load=15, wake=3, run=2)


def test_profile_survives_json():
    profile = Profile().loaded(3).ran(0.5).used(1.7e9)
    assert Profile(**json.loads(json.dumps(asdict(profile)))) == profile


def test_need_does_not_depend_on_how_often_use_is_reported():
    often, seldom = used_at(tenth / 10 for tenth in range(1001)), used_at(range(0, 101, 10))
    assert often.need(100) == pytest.approx(seldom.need(100), rel=0.01)


def test_many_short_visits_count_for_more_than_one_as_long_as_them_all():
    assert used_at(range(0, 600, 60)).need(600) > 5 * used_at(range(590, 600)).need(600)


def test_need_halves_in_twenty_minutes():
    assert Profile().used(0).need(1200) == 0.5


def test_clock_that_steps_back_does_no_harm():
    assert Profile().used(1e9).need(0) == 1
    assert Profile().used(1e9).used(0).ran(-5) == Profile(run=0, last_used=0, visits=1)

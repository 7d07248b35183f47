"""A timesheet keeps exact totals, and a bounded picture of the recent past."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shepherd.jobs import Target
from shepherd.scheduling import SheepState
from shepherd.sheep.timesheet import MOST_SLICES, Timesheet

ONE, TWO = Target("m", "1"), Target("m", "2")


def lived(spells):
    now = 1000.0
    sheet = Timesheet(lambda: now)
    for state, target, seconds in spells:
        sheet.enter(SheepState(state), target)
        now += seconds
    return sheet


def picture(slices):
    return [(round(each.start, 3), each.state, each.target, each.busy) for each in slices]


def test_long_spells_keep_their_edges():
    spells = [
        ("loading", ONE, 4),
        ("idle", ONE, 0),
        ("busy", ONE, 10),
        ("idle", ONE, 5),
        ("stopping", TWO, 1),
    ]
    assert picture(lived(spells).recent(60, 0.2)) == [
        (-20, "loading", ONE, 0),
        (-16, "serving", ONE, 1),
        (-6, "serving", ONE, 0),
        (-1, "stopping", TWO, 0),
    ]


def test_quick_jobs_become_a_busy_share_that_does_not_smear_into_the_pause_after_them():
    sheet = lived([("idle", ONE, 3 / 1024), ("busy", ONE, 1 / 1024)] * 2560 + [("idle", ONE, 20)])
    assert picture(sheet.recent(60, 0.2)) == [(-30, "serving", ONE, 0.25), (-20, "serving", ONE, 0)]
    assert (sheet.totals()[SheepState.BUSY], sheet.totals()[SheepState.IDLE]) == (2.5, 27.5)


def test_a_spell_that_began_before_the_window_is_cut_at_its_start():
    assert picture(lived([("busy", ONE, 5000)]).recent(60, 0.2)) == [(-60, "serving", ONE, 1)]


def test_endless_switching_takes_bounded_memory_and_gives_a_bounded_picture():
    sheet = lived([("busy", ONE, 0.25), ("loading", TWO, 0.125)] * MOST_SLICES)
    slices = sheet.recent(3600, 12)
    assert slices[0].start == -0.375 * MOST_SLICES / 2 - 0.125  # The last spell is in no kept slice yet.
    assert len(slices) <= 300


spells = st.tuples(
    st.sampled_from(SheepState), st.sampled_from([ONE, TWO]), st.integers(0, 200).map(lambda n: n / 64)
)


@settings(max_examples=50, deadline=None)
@given(st.lists(spells, max_size=40), st.sampled_from([0.2, 1, 12]))
def test_slices_have_no_gaps_and_lose_no_work(spells, resolution):
    slices = lived(spells).recent(3600, resolution)
    assert all(one.end == other.start for one, other in itertools.pairwise(slices))
    assert all(0 <= each.busy <= 1 for each in slices)
    assert sum(each.end - each.start for each in slices) == pytest.approx(sum(spell[2] for spell in spells))
    assert sum(each.worked for each in slices) == pytest.approx(sum(s[2] for s in spells if s[0] == "busy"))

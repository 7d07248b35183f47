import pytest

from shepherd.service.canary import verdict


def outcomes(failed, ran):
    return [True] * failed + [False] * (ran - failed)


@pytest.mark.parametrize(
    ("canary", "stable", "withdrawn"),
    [
        ((0, 0), (0, 0), False),
        ((19, 19), (0, 200), False),
        ((20, 20), (0, 200), True),
        ((3, 20), (0, 200), False),
        ((4, 20), (0, 200), True),
        ((4, 20), (1, 200), False),
        ((3, 20), (0, 0), False),
        ((4, 20), (0, 0), True),
        ((59, 200), (1, 10), False),
        ((60, 200), (1, 10), True),  # In floating point, 0.3 - 0.1 falls short of 0.2.
        ((200, 200), (161, 200), False),
        ((0, 200), (200, 200), False),
    ],
)
def test_a_canary_goes_after_twenty_jobs_if_it_is_twenty_points_worse(canary, stable, withdrawn):
    assert (verdict(outcomes(*canary), outcomes(*stable)) is not None) == withdrawn


def test_the_verdict_gives_the_figures():
    assert verdict(outcomes(9, 20), outcomes(1, 50)) == (
        "9 of its last 20 jobs failed, against 1 of 50 stable ones."
    )

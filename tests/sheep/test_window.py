import pytest

from shepherd.sheep.work.window import WIDEST, Window


@pytest.mark.parametrize("seconds", [None, 0.6, 3600])
def test_nothing_waits_behind_a_long_or_unknown_job(seconds):
    assert [Window(1, seconds).room(held) for held in (0, 1)] == [1, 0]
    assert [Window(8, seconds).room(held) for held in (0, 1, 8)] == [8, 0, 0]


@pytest.mark.parametrize(
    ("max_batch", "seconds", "size"),
    [(1, 0.4, 2), (1, 0.03, 5), (8, 0.02, 16), (1, 0.0, WIDEST), (1024, 0.00001, 2048)],
)
def test_quicker_jobs_get_a_wider_window_up_to_a_limit(max_batch, seconds, size):
    window = Window(max_batch, seconds)
    assert [window.room(held) for held in (0, 1, size, size + 1)] == [size, size - 1, 0, 0]


def test_a_batchs_time_is_shared_among_its_jobs():
    window = Window(8, None)
    window.measure(0.2, jobs=4)
    assert (window.seconds_per_job, window.room(0)) == (0.05, 16)


def test_a_slow_first_job_is_soon_forgotten():
    window = Window(1, None)
    window.measure(2, jobs=1)
    assert window.room(1) == 0
    for _ in range(10):
        window.measure(0.001, jobs=1)
    assert window.room(1) > 20


def test_jobs_that_turn_slow_close_the_window():
    window = Window(1, 0.001)
    window.measure(10, jobs=1)
    assert window.room(1) == 0

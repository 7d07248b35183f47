import pytest

from shepherd.errors import Malformed
from shepherd.jobs import Change, Failure, FailureKind, File, Job, Pin, Reference, State, Target
from shepherd.names import KEY, check_file_name, check_job_id, new_key, quoted

CRASH = Failure(FailureKind.CRASH, "It died.")
QUEUED = Job("key", "id", Target("embed", "1", "old"), created_at=1.0, expires_at=9.0)
RUNNING = QUEUED._replace(
    state=State.RUNNING, attempts=1, holder="boot", node="a", sheep="gpu0", revision="r", started_at=2.0
)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("embed", ("embed", None, "default")),
        ("team/a__b.c--d:V1.10", ("team/a__b.c--d", "V1.10", None)),
        ("embed@beta", ("embed", None, "beta")),
        (f"{'m' * 255}:{'v' * 128}", ("m" * 255, "v" * 128, None)),
    ],
)
def test_a_reference_names_a_version_or_an_alias(text, parts):
    assert Reference.parse(text) == parts


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Embed",
        "é",
        "a//b",
        "../a",
        "a-",
        "a\n",
        "m" * 256,
        "a:",
        "a:.1",
        "a:1\n",
        "a:" + "v" * 129,
        "a@",
        "a:1@b",
    ],
)
def test_a_malformed_reference_is_refused(text):
    with pytest.raises(Malformed):
        Reference.parse(text)


@pytest.mark.parametrize("text", ["", ".a", "_a", "a b", "a'", "a/b", "a\n", "١", "a" * 129])
def test_a_malformed_id_is_refused(text):
    with pytest.raises(Malformed, match="not a job id"):
        check_job_id(text)


@pytest.mark.parametrize(
    "name", ["", "/a", "a/", "a/../b", ".", "a\0", "\udc80", "é" * 128, "a/" * 384 + "a", "d/f", "d", "d/f/g"]
)
def test_a_name_that_cannot_be_a_file_of_its_own_is_refused(name):
    with pytest.raises(Malformed, match="cannot name a file"):
        check_file_name(name, ["d/f"])


def test_names_at_the_limits_are_accepted():
    assert check_job_id("A._-" * 32) == "A._-" * 32
    for name in ["d/f2", "d2", "..a", "ü b", "a" * 255, "a/" * 383 + "aa"]:
        assert check_file_name(name, ["d/f"]) == name


def test_quoted_text_is_short_and_on_one_line():
    assert quoted("a\nb") == r"`a\nb`"
    assert quoted("x" * 81) == f"`{'x' * 80}...`"


def test_keys_are_unique_and_sort_by_time():
    keys = [new_key(moment) for moment in (0, 0.001, 15, 16, 1.8e9, 4e9)]
    assert keys == sorted(keys)
    assert all(map(KEY.fullmatch, keys))
    assert len({new_key(1.0) for _ in range(1000)}) == 1000


def test_a_pin_allows_only_its_pool_and_sheep():
    allowing = [Pin(), Pin("gpus"), Pin("", "gpu0"), Pin("gpus", "a.lan.gpu0")]
    refusing = [Pin("cpus"), Pin("", "gpu1"), Pin("", "b.gpu0"), Pin("cpus", "gpu0")]
    assert [pin for pin in allowing + refusing if pin.allows("gpus", "a.lan", "gpu0")] == allowing
    assert [Pin("", name).allows("old", "barn", "gpu.a") for name in ("gpu.a", "barn.gpu.a", "a")] == [
        1,
        1,
        0,
    ]


def test_queued_and_running_are_the_only_states_that_are_not_final():
    assert [state for state in State if not state.final] == ["queued", "running"]


def test_a_claim_that_never_started_leaves_no_trace():
    assert RUNNING.requeued(3.0) == QUEUED


def test_an_interrupted_run_is_recorded_but_not_charged_and_the_job_no_longer_expires():
    job = RUNNING.requeued(3.0, reason="Swapped.")
    assert (job.state, job.attempts, job.expires_at) == (State.QUEUED, 0, None)
    assert job.history == [
        Change(State.QUEUED, 1.0),
        Change(State.RUNNING, 2.0, "gpu0"),
        Change(State.QUEUED, 3.0, None, "Swapped."),
    ]


def test_a_crash_is_charged_and_the_last_one_fails_the_job():
    again, last = RUNNING.crashed(CRASH, 2, 3.0), RUNNING.crashed(CRASH, 1, 3.0)
    assert (again.state, again.attempts, again.failure) == (State.QUEUED, 1, None)
    assert (last.state, last.attempts, last.failure, last.finished_at) == (State.FAILED, 1, CRASH, 3.0)


def test_a_retry_starts_afresh_and_keeps_the_history():
    failed = RUNNING.failed(CRASH, 3.0)._replace(log=File("log", 0, "", "k"))
    job = failed.retried("new", 4.0)
    assert job._replace(past=()) == QUEUED._replace(target=Target("embed", "1", "new"), expires_at=None)
    assert job.history == [*failed.history, Change(State.QUEUED, 4.0, None, "It was retried.")]


def test_history_is_bounded_and_keeps_the_latest():
    job = QUEUED
    for moment in range(200):
        job = job.failed(CRASH, moment).retried("", moment)
    assert (len(job.past), job.past[-1].at) == (100, 199)

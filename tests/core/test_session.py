"""What becomes of the jobs that a runner holds, event by event."""

import itertools
import random

import pytest

from shepherd.jobs import Failure, FailureKind, File, Job, State, Target
from shepherd.runner.protocol import Answer, Answers, Fault, Recalled
from shepherd.sheep.events import (
    Cancel,
    Capacity,
    Claimed,
    Commit,
    Count,
    Disowned,
    Ended,
    Forget,
    InputLost,
    Kill,
    MakeRoom,
    Paused,
    Phase,
    Recall,
    Release,
    Send,
    Stage,
    Staged,
    Started,
    Terms,
    Tick,
    Timed,
    WakeAt,
)
from shepherd.sheep.session import REST, WIDEST, Session

SERIAL = Capacity(queues=True)
BATCHES = Capacity(max_batch=8, queues=True)
LANES = Capacity(max_in_flight=4)
TASKS = Capacity(winds_down=True, goes_bad=False)
CRASH = Failure(FailureKind.CRASH, "It died.")
STORED = (File("input", 9, "", "key"),)


class Scene:
    """Jobs are numbered from 1, as their tickets are. Time passes only in `wait`."""

    def __init__(self, capacity, seconds_per_job=None, **terms):
        self.session = Session(capacity, seconds_per_job, itertools.count(1))
        self.now, self.wake_at = 0.0, None
        self.sent, self.ends, self.told, self.counted = [], {}, [], []
        self._numbers = itertools.count(1)
        self.tell(Terms(takes_jobs=True, **terms))

    def tell(self, event):
        for instruction in self.session.step(event, self.now, 1000 + self.now):
            match instruction:
                case WakeAt(when):
                    self.wake_at = when
                case Send(jobs):
                    self.sent += [held.ticket for held in jobs]
                case Commit(job):
                    self._end(job)
                case Release(endings):
                    for ending in filter(lambda ending: ending.job, endings):
                        self._end(ending.job)
                case Count(jobs):
                    self.counted += jobs
                case _:
                    self.told.append((type(instruction), *instruction))
        return self

    def _end(self, job):
        assert int(job.id) not in self.ends
        self.ends[int(job.id)] = job

    def claim(self, count=1, **fields):
        names = [str(next(self._numbers)) for _ in range(count)]
        common = {"state": State.RUNNING, "attempts": 1, **fields}
        return self.tell(Claimed([Job(n, n, Target("m", "1"), 0, token=n, **common) for n in names]))

    def start(self, *tickets):
        return self.tell(Started([list(tickets)]))

    def answer(self, *tickets, fault=None, seconds=0.001):
        return self.tell(
            Answers(seconds, [Answer(ticket, fault and Fault(fault, "Oh.", "")) for ticket in tickets])
        )

    def wait(self, seconds):
        end = self.now + seconds
        while self.wake_at is not None and self.wake_at <= end:
            self.now, self.wake_at = self.wake_at, None
            self.tell(Tick())
        self.now = end
        return self

    def was_told(self, kind):
        return [fields for told, *fields in self.told if told is kind]

    def fates(self):
        """By job: its failure's kind or else its state, and the attempts that it has used."""
        return {
            n: (job.failure.kind if job.failure else job.state, job.attempts) for n, job in self.ends.items()
        }

    @property
    def room(self):
        return self.session.room(0)


def flying(count, capacity=LANES, **terms):
    return Scene(capacity, **terms).claim(count).start(*range(1, count + 1))


def test_jobs_in_flight_end_in_any_order():
    scene = flying(3).answer(3).answer(1, fault="input")
    assert (scene.fates(), scene.room) == ({3: ("done", 1), 1: ("input", 1)}, WIDEST - 1)


def test_a_runner_that_does_not_queue_never_has_more_than_its_capacity():
    scene = Scene(LANES, 0.001).claim(6)
    assert scene.sent == [1, 2, 3, 4]
    assert scene.start(1, 2, 3, 4).answer(2).sent == [1, 2, 3, 4, 5]


def test_a_timeout_spares_the_other_jobs_in_flight():
    scene = Scene(LANES).claim(timeout=1).claim(timeout=9).start(1, 2).wait(1.2)
    assert (scene.was_told(Cancel), scene.fates()) == ([[1]], {1: ("timeout", 1)})
    assert scene.answer(1, fault="model").answer(2).wait(60).fates()[2] == ("done", 1)
    assert scene.was_told(Kill) == []


def test_each_job_is_timed_from_its_own_start():
    scene = flying(1, timeout=10).wait(6).claim().start(2).wait(4.2)
    assert list(scene.ends) == [1]
    assert list(scene.answer(1).wait(6).ends) == [1, 2]


def test_a_job_that_will_not_stop_lets_the_others_finish_before_the_runner_is_killed():
    scene = flying(2).tell(Disowned("1")).wait(30)
    assert (scene.was_told(Kill), scene.room) == ([], 0)
    assert scene.answer(2).wait(0.2).was_told(Kill)[0][0] is FailureKind.TIMEOUT
    assert scene.tell(Ended(CRASH)).fates() == {1: ("cancelled", 1), 2: ("done", 1)}


def test_a_job_that_stops_late_saves_its_runner():
    scene = flying(2).tell(Disowned("1")).wait(30).answer(1).wait(0.2)
    assert (scene.was_told(Kill), scene.room) == ([], WIDEST - 1)


@pytest.mark.parametrize(("count", "crowd"), [(2, 1), (3, 2), (4, 2)])
def test_after_a_crash_the_jobs_in_flight_run_again_in_halves_uncharged(count, crowd):
    ends = flying(count).tell(Ended(CRASH)).ends.values()
    assert [(job.state, job.attempts, job.crowd) for job in ends] == [("queued", 0, crowd)] * count


def test_suspects_fly_only_with_each_other():
    scene = Scene(LANES, 0.001).claim(3, crowd=2).claim(2)
    assert scene.sent == [1, 2]
    assert scene.start(1, 2).answer(1).sent == [1, 2, 3]
    assert scene.start(3).answer(2).sent == [1, 2, 3]
    assert scene.answer(3).sent == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("attempts", "fate"), [(2, ("queued", 1)), (1, ("crash", 1))])
def test_only_a_job_that_crashes_alone_is_charged(attempts, fate):
    scene = flying(1, attempts=attempts).claim().tell(Ended(CRASH))
    assert scene.fates() == {1: fate, 2: ("queued", 0)}


def test_a_job_is_not_alone_beside_one_that_was_cancelled():
    assert flying(2).tell(Disowned("1")).tell(Ended(CRASH)).fates()[2] == ("queued", 0)


def test_a_runner_that_dies_before_starting_anything_charges_its_first_job():
    scene = Scene(SERIAL, 0.001).claim(2).tell(Ended(CRASH))
    assert scene.fates() == {1: ("queued", 1), 2: ("queued", 0)}


def test_a_job_whose_answer_was_lost_in_a_crash_is_not_charged():
    scene = Scene(SERIAL, 0.001).claim(3).tell(Started([[1], [2]])).tell(Ended(CRASH))
    assert scene.fates() == {1: ("queued", 0), 2: ("queued", 1), 3: ("queued", 0)}


@pytest.mark.parametrize("trouble", [lambda scene: scene.tell(Ended(CRASH)), lambda scene: scene.wait(11)])
def test_a_batch_that_crashes_or_times_out_runs_again_singly(trouble):
    ends = trouble(flying(3, BATCHES, timeout=10)).ends.values()
    assert [(job.state, job.attempts, job.crowd) for job in ends] == [("queued", 0, 1)] * 3


def test_a_batch_that_raised_starts_afresh_job_by_job():
    scene = flying(2, BATCHES, timeout=10).wait(8).start(1).wait(8)
    assert ([job.id for (job,) in scene.was_told(Forget)], scene.ends) == (["1"], {})
    assert scene.tell(Recalled([2])).ends[2].crowd == 1


def test_a_job_that_is_given_back_in_mid_run_will_run_alone_uncharged():
    job = flying(2, BATCHES).tell(Recalled([1])).ends[1]
    assert (job.state, job.attempts, job.crowd) == ("queued", 0, 1)


@pytest.mark.parametrize(("has_parked", "fate"), [(True, ("queued", 0)), (False, ("oom", 1))])
def test_parked_runners_make_room_before_a_job_fails_for_memory(has_parked, fate):
    scene = flying(1, SERIAL, has_parked=has_parked).answer(1, fault="oom")
    assert (scene.fates()[1], len(scene.was_told(MakeRoom))) == (fate, has_parked)


def test_a_job_that_runs_out_of_memory_in_company_gets_less_company():
    job = flying(4).answer(2, fault="oom").ends[2]
    assert (job.state, job.attempts, job.crowd) == ("queued", 0, 2)


def test_a_job_cancelled_while_it_waits_at_the_runner_is_recalled_or_else_stopped():
    scene = Scene(SERIAL, 0.001).claim(2).start(1).tell(Disowned("2"))
    assert (scene.was_told(Recall), scene.was_told(Cancel)) == ([[]], [])
    assert scene.answer(1).start(2).was_told(Cancel) == [[2]]


def test_a_batch_is_not_killed_while_one_of_its_jobs_is_wanted():
    scene = flying(2, BATCHES).tell(Disowned("1")).wait(60)
    assert scene.was_told(Kill) == []
    assert scene.tell(Disowned("2")).wait(4.9).was_told(Kill) == []
    assert scene.wait(0.3).was_told(Kill)


def test_a_runner_that_winds_down_is_waited_for_and_its_verdict_stands():
    scene = flying(1, TASKS, timeout=10).wait(600)
    assert (scene.was_told(Cancel), scene.was_told(Kill), scene.ends) == ([[1]], [], {})
    assert scene.answer(1).fates() == {1: ("timeout", 1)}


def test_a_runners_own_work_is_not_timed():
    scene = flying(1, TASKS, timeout=10).tell(Timed(1, False)).wait(60).tell(Timed(1, True)).wait(9.8)
    assert scene.was_told(Cancel) == []
    assert scene.wait(0.4).was_told(Cancel) == [[1]]


def test_a_new_timeout_holds_for_running_jobs_too():
    scene = flying(1, timeout=10).wait(9).tell(Terms(True, timeout=20)).wait(10)
    assert scene.ends == {}
    assert scene.wait(1.2).ends[1].failure.message == "The job did not finish within its timeout of 20 s."


@pytest.mark.parametrize(("timeout", "allowed"), [(0.1, 5), (10, 10), (3600, 60)])
def test_a_runner_that_starts_nothing_is_killed(timeout, allowed):
    scene = Scene(SERIAL, timeout=timeout).claim()
    assert scene.wait(allowed - 0.1).was_told(Kill) == []
    assert scene.wait(0.3).was_told(Kill)[0] == [FailureKind.CRASH, "The runner hangs between jobs."]


def test_slow_staging_is_not_the_runners_fault():
    scene = Scene(SERIAL).claim(inputs=STORED).wait(600)
    assert (len(scene.was_told(Stage)), scene.was_told(Kill), scene.sent) == (1, [], [])
    assert scene.tell(Staged(1, {"input": None})).sent == [1]


@pytest.mark.parametrize(("capacity", "sent"), [(SERIAL, []), (LANES, [2])])
def test_a_job_overtakes_a_slow_input_only_where_both_can_run(capacity, sent):
    scene = Scene(capacity, 0.001).claim(inputs=STORED).claim()
    assert scene.sent == sent
    assert (scene.tell(InputLost(1, "Gone.")).fates(), scene.sent) == ({1: ("input", 1)}, [2])


def test_a_slow_input_keeps_its_place_beside_a_long_job():
    assert flying(1).claim(inputs=STORED).wait(60).ends == {}


def test_a_node_that_was_frozen_first_reads_what_it_missed():
    scene = flying(2, timeout=10)
    scene.now = 100
    assert scene.tell(Tick()).ends == {}
    assert scene.answer(1).wait(0.1).fates() == {1: ("done", 1), 2: ("timeout", 1)}


def test_a_long_job_is_seldom_looked_at_and_still_times_out_on_time():
    scene = flying(1, timeout=60.25).wait(30)
    assert scene.wait(scene.wake_at - scene.now).wake_at == pytest.approx(scene.now + REST)
    assert scene.wait(60.2 - scene.now).ends == {}
    assert scene.wait(0.2).fates() == {1: ("timeout", 1)}


def test_a_job_that_joins_a_long_one_times_out_on_time():
    scene = flying(1, timeout=60).wait(30)
    scene.wait(scene.wake_at - scene.now).claim(timeout=0.25).start(2)
    assert scene.wait(0.4).fates() == {2: ("timeout", 1)}


@pytest.mark.parametrize("frozen_at", [5, 7, 7.9, 8.5])
def test_a_freeze_that_ends_just_past_a_deadline_is_noticed(frozen_at):
    scene = flying(1, timeout=10).wait(frozen_at)
    scene.now = 10.01
    assert scene.tell(Tick()).answer(1).fates() == {1: ("done", 1)}


def test_a_second_freeze_soon_after_the_first_is_noticed_too():
    scene = flying(1, timeout=10).wait(3)
    scene.now = 6
    scene.tell(Tick()).wait(0.5)
    scene.now = 10.01
    assert scene.tell(Tick()).answer(1).fates() == {1: ("done", 1)}


@pytest.mark.parametrize("capacity", [SERIAL, BATCHES, TASKS])
def test_a_claim_that_arrives_after_a_job_has_proved_slow_is_given_back(capacity):
    scene = Scene(capacity, 0.001).claim().start(1).wait(0.7).claim()
    assert (scene.sent, scene.fates(), scene.room) == ([1], {2: ("queued", 0)}, 0)


def test_jobs_do_not_wait_behind_one_that_turns_out_slow():
    queued = Scene(SERIAL, 0.001).claim(3).start(1).wait(0.7)
    assert (queued.was_told(Recall), queued.room) == ([[]], 0)
    kept_here = Scene(LANES, 0.001).claim(6).start(1, 2, 3, 4).wait(0.7)
    assert (kept_here.fates(), kept_here.room) == ({5: ("queued", 0), 6: ("queued", 0)}, 0)


def test_a_session_that_is_closed_at_once_still_runs_one_batch():
    scene = Scene(SERIAL, 0.001).claim(3).tell(Terms(takes_jobs=False))
    assert (scene.was_told(Recall), scene.room) == ([], 0)
    assert scene.start(1).was_told(Recall) == [[]]


@pytest.mark.parametrize(
    ("capacity", "faults", "bad"),
    [
        (SERIAL, [None, "model", "model", "model"], True),
        (SERIAL, [None, "model", "model", None, "model"], False),
        (SERIAL, ["model"] * 6, False),
        (SERIAL, [None] + ["input"] * 6, False),
        (TASKS, [None] + ["model"] * 6, False),
    ],
)
def test_a_runner_has_gone_bad_if_it_used_to_succeed_and_now_only_fails(capacity, faults, bad):
    scene = Scene(capacity)
    for ticket, fault in enumerate(faults, 1):
        scene.claim().start(ticket).answer(ticket, fault=fault)
    assert scene.session.gone_bad is bad


def test_tickets_that_the_runner_was_never_given_mean_nothing():
    scene = Scene(Capacity(), 0.001).claim(2).start(2, 99).answer(2, 99).tell(Recalled([99]))
    assert scene.ends == {}


@pytest.mark.parametrize("seconds", [None, 0.6, 3600])
@pytest.mark.parametrize(("capacity", "rooms"), [(SERIAL, [1, 0]), (BATCHES, [8, 0]), (LANES, [4, 3])])
def test_nothing_waits_behind_a_long_or_unknown_job(seconds, capacity, rooms):
    scene = Scene(capacity, seconds)
    assert [scene.room, scene.claim().room] == rooms


@pytest.mark.parametrize(
    ("max_batch", "seconds", "size"),
    [(1, 0.4, 2), (1, 0.03, 5), (8, 0.02, 16), (1, 0.0, WIDEST), (1024, 0.00001, 2048)],
)
def test_quicker_jobs_get_a_wider_window_up_to_a_limit(max_batch, seconds, size):
    scene = Scene(Capacity(max_batch, queues=True), seconds)
    assert [scene.room, scene.claim().room, scene.claim(size).room] == [size, size - 1, 0]


def test_the_window_follows_the_latest_jobs():
    scene = flying(1, SERIAL).answer(1, seconds=2)
    assert scene.room == 1
    for ticket in range(2, 12):
        scene.claim().start(ticket).answer(ticket)
    assert scene.room > 20
    assert scene.claim().start(12).answer(12, seconds=10).room == 1


def test_no_more_is_claimed_while_results_pile_up():
    assert [Scene(SERIAL).session.room(uncommitted) for uncommitted in (10, 11)] == [1, 0]


def test_jobs_that_run_together_divide_the_runners_time():
    assert flying(4, BATCHES).answer(1, 2, 3, 4, seconds=0.2).session.seconds_per_job == 0.05
    scene = flying(4).wait(2)
    for ticket in range(1, 5):
        scene.answer(ticket, seconds=2)
    assert scene.session.seconds_per_job == pytest.approx(0.5)


@pytest.mark.parametrize(
    "capacity", [SERIAL, BATCHES, LANES, TASKS], ids=["serial", "batches", "lanes", "tasks"]
)
@pytest.mark.parametrize("seed", range(25))
def test_whatever_a_runner_says_each_job_ends_once_and_no_deadline_is_missed(capacity, seed):
    rng, scene, claimed = random.Random(seed), Scene(capacity, 0.001, timeout=3), 0
    for _ in range(300):
        held = scene.session.held
        ticket, other = (rng.choice([*held, claimed + 1, 0]) for _ in range(2))
        inputs = rng.choice([(), (), STORED])
        if rng.random() < 0.25:
            claimed += 1
            scene.claim(inputs=inputs, crowd=rng.choice([0, 0, 1, 2]), timeout=rng.choice([None, 1]))
        elif rng.random() < 0.2:
            scene.wait(rng.choice([0.01, 0.6, 4]))
        else:
            fault = rng.choice(
                [None, None, *(Fault(kind, "", "") for kind in ("input", "oom", "crash", "outage"))]
            )
            events = [
                *[Started([[ticket]]), Started([[ticket, other], [other]]), Staged(ticket, {})] * 2,
                *[Answers(0.001, [Answer(ticket, fault), Answer(other)]), Recalled([ticket, other])],
                *[Disowned(str(ticket)), InputLost(ticket, ""), Terms(rng.random() < 0.8, timeout=3)],
            ]
            scene.tell(rng.choice(events))
        at_runner = [each for each in held.values() if each.phase not in (Phase.STAGING, Phase.READY)]
        assert capacity.queues or len(at_runner) <= capacity.max_in_flight
        assert all(scene.now < each.timed_since + 3.11 for each in at_runner if each.phase is Phase.RUNNING)
        assert len(set(scene.sent)) == len(scene.sent) and (not held or scene.wake_at is not None)
    scene.tell(Ended(rng.choice([None, CRASH])))
    assert (sorted(scene.ends), scene.session.held) == (list(range(1, claimed + 1)), {})
    assert all(job.state is not State.RUNNING for job in scene.ends.values())


@pytest.mark.parametrize(("capacity", "count"), [(SERIAL, 1), (BATCHES, 1), (LANES, 1), (LANES, 4)])
def test_a_runner_that_is_taken_away_charges_nobody(capacity, count):
    scene = flying(count, capacity, attempts=1).claim().tell(Ended(CRASH, lost=True))
    assert scene.fates() == dict.fromkeys(range(1, count + 2), (State.QUEUED, 0))
    assert not any(job.crowd for job in scene.ends.values() if capacity.max_batch == 1)


def test_a_runner_that_is_taken_away_before_it_starts_anything_charges_nobody():
    assert Scene(SERIAL, attempts=1).claim().tell(Ended(CRASH, lost=True)).fates() == {1: (State.QUEUED, 0)}


def test_no_deadline_passes_while_the_node_is_out_of_touch_with_the_runner():
    scene = flying(1, timeout=10).claim().wait(6).tell(Paused(True)).wait(100)
    assert (scene.ends, scene.was_told(Kill), scene.room) == ({}, [], 0)
    assert scene.tell(Paused(False)).wait(3).ends == {}
    assert scene.wait(2).fates() == {1: (FailureKind.TIMEOUT, 1)}


def beside_a_group(capacity=SERIAL, items=3):
    """The first item runs, and the others have been sent ahead."""
    return Scene(capacity, 0.05).claim(items, group="g").start(1)


def test_a_single_job_passes_the_items_that_were_sent_ahead():
    scene = beside_a_group()
    assert (scene.room, scene.session.spare) == (0, 1)
    scene.claim()
    assert (len(scene.was_told(Recall)), scene.room, scene.session.spare) == (1, 0, 0)
    assert scene.tell(Recalled([2, 3])).sent == [1, 2, 3, 4, 2, 3]
    assert scene.ends == {}


def test_a_single_job_passes_the_items_that_a_runner_has_no_room_for_yet():
    assert beside_a_group(Capacity()).claim().answer(1).sent == [1, 4]


def test_a_single_job_passes_no_item_of_a_higher_priority():
    assert beside_a_group(Capacity()).claim(priority=-1).answer(1).sent == [1, 2]


def test_a_single_job_passes_no_item_until_its_inputs_are_at_hand():
    scene = beside_a_group().claim(inputs=STORED)
    assert not scene.was_told(Recall)
    assert scene.tell(Staged(4, {"input": b""})).was_told(Recall)


def test_after_nine_single_jobs_it_is_an_items_turn():
    scene = beside_a_group(Capacity(), items=2)
    for _ in range(11):
        scene.claim().answer(scene.sent[-1]).start(scene.sent[-1])
    assert scene.sent[:11] == [1, *range(3, 12), 2]


def test_items_recalled_for_a_single_job_go_back_to_the_queue_if_they_or_the_turn_have_ended():
    assert beside_a_group().claim().tell(Disowned("2")).tell(Recalled([2, 3])).sent[4:] == [3]
    scene = beside_a_group().claim().tell(Terms(takes_jobs=False)).tell(Recalled([2, 3]))
    assert (scene.sent[4:], scene.fates()) == ([], {2: ("queued", 0), 3: ("queued", 0)})


def test_slow_items_leave_a_lane_to_single_jobs_and_quick_ones_do_not():
    scene = Scene(LANES).claim(4, group="g").start(1, 2, 3)
    assert (scene.sent, scene.room, scene.session.spare) == ([1, 2, 3], 0, 1)
    assert scene.claim().start(5).answer(5).sent == [1, 2, 3, 5]
    assert scene.answer(1).claim(group="g").sent == [1, 2, 3, 5, 4, 6]

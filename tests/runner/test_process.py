"""A real runner process, spoken to over its socket."""

import json
import signal

import pytest

from shepherd.runner import protocol
from shepherd.runner.protocol import (
    Answer,
    Broken,
    Cancel,
    Emitted,
    Order,
    Recall,
    Recalled,
    Run,
    Sleep,
    Stop,
    Wake,
)
from tests.runner.rig import order, outcomes

TEXT = "text/plain; charset=utf-8"
SHOUT = "def predict(self, job): return job.text().upper()"
EVALUATE = "def predict(self, job): return eval(job.text())"
BATCHING = """
max_batch = 3
def predict_batch(self, jobs):
    return [eval(job.text()) for job in jobs]
"""
PATIENT = """
def predict(self, job):
    while not job.cancelled and not Path("go").exists():
        time.sleep(0.005)
    return "cancelled" if job.cancelled else "finished"
"""


def test_ready_follows_load_and_describes_the_model(launch):
    runner = launch("def load(self): print(Path.cwd(), self.cache); self.max_batch = 7" + BATCHING)
    ready = runner.receive()
    assert ready[:3] == (1, 7, False)
    assert 2**20 < ready.memory < 2**34
    assert runner.log().decode() == f"{runner.model.resolve()} {runner.cache}\n"


def test_a_small_job_touches_no_file(loaded):
    runner = loaded(SHOUT)
    assert runner.run(order(1, "žluť")) == [Answer(1, None, TEXT, "ŽLUŤ".encode(), False)]
    assert not runner.work.exists()


def test_a_job_brings_its_id_attempt_params_and_files(loaded):
    runner = loaded("""
        def predict(self, job):
            return [job.id, job.attempt, job.params, job.text("big"), sorted(os.listdir(job.inputs))]
    """)
    (runner.work / "9/inputs").mkdir(parents=True)
    (runner.work / "9/inputs/big").write_text("on disk")
    (answer,) = runner.run(Order(9, "mine", 2, '{"k": [1]}', False, {"big": None, "small": b"x"}))
    assert json.loads(answer.output) == ["mine", 2, {"k": [1]}, "on disk", ["big", "small"]]
    assert answer.folder


def test_a_large_result_or_one_beside_other_outputs_is_a_file(loaded):
    runner = loaded(EVALUATE)
    large, beside = runner.run(order(1, "bytes(2**20 + 1)"), order(2, "(job.outputs / 'a').write_text('hi')"))
    assert large == Answer(1, None, "application/octet-stream", None, True)
    assert (runner.work / "1/outputs/output").read_bytes() == bytes(2**20 + 1)
    assert beside == Answer(2, None, "application/json", None, True)
    files = {path.name: path.read_text() for path in (runner.work / "2/outputs").iterdir()}
    assert files == {"a": "hi", "output": "2"}


def test_all_that_a_job_prints_follows_its_mark(loaded):
    runner = loaded(EVALUATE)
    runner.run(order(1, "print('one')"), order(2, r"os.write(2, b'\xff')"), order(3, "os.system('echo kid')"))
    assert protocol.MARK.split(runner.log()) == [b"", b"1", b"one\n", b"2", b"\xff", b"3", b"kid\n"]


def test_whatever_a_model_raises_fails_one_job(loaded):
    runner = loaded(r"""
        class Mute(Exception):
            def __str__(self): raise RuntimeError
        class OutOfMemoryError(Exception): pass
        def predict(self, job):
            if job.text():
                raise eval(job.text())
            return "well"
    """)
    expected = {
        "ValueError('no')": ("model", "ValueError: no"),
        "BadInput('Send less.')": ("input", "Send less."),
        "SystemExit(0)": ("model", "SystemExit: 0"),
        "KeyboardInterrupt": ("model", "KeyboardInterrupt"),
        "MemoryError": ("oom", "MemoryError"),
        "self.OutOfMemoryError('GPU')": ("oom", "OutOfMemoryError: GPU"),
        "self.Mute": ("model", "Mute: (its message cannot be printed)"),
        r"ValueError('a\0b\udcff')": ("model", r"ValueError: a\x00b\udcff"),
        "": b"well",
    }
    answers = runner.run(*(order(ticket, text) for ticket, text in enumerate(expected)))
    assert list(outcomes(answers).values()) == list(expected.values())
    assert answers[0].fault.traceback.splitlines()[1].endswith("in predict")
    assert "model.py" in answers[0].fault.traceback.splitlines()[1]


def test_a_huge_message_keeps_its_start_and_end(loaded):
    runner = loaded("def predict(self, job): raise BadInput('start' + 'x' * 10**6 + 'end')")
    message = runner.run(order(1))[0].fault.message
    assert (message[:5], message[-3:]) == ("start", "end")
    assert len(message) <= protocol.MAX_TEXT


def test_batches_form_from_what_waits_and_leave_lone_jobs_alone(loaded):
    runner = loaded(BATCHING)
    answers = runner.run(*(order(ticket, "job.id", alone=ticket == 5) for ticket in range(1, 8)))
    assert outcomes(answers) == {ticket: f"job-{ticket}".encode() for ticket in range(1, 8)}
    assert runner.batches() == [[1, 2, 3], [4], [5], [6, 7]]


def test_a_bad_item_in_the_list_fails_its_job_with_no_rerun(loaded):
    runner = loaded(BATCHING)
    answers = runner.run(order(1, "BadInput('No.')"), order(2, "2"), order(3, "{3}"))
    assert outcomes(answers) == {
        1: ("input", "No."),
        2: b"2",
        3: ("model", "The result is not bytes, UTF-8 text, None or strict JSON: it holds a set."),
    }
    assert runner.batches() == [[1, 2, 3]]


def test_a_batch_that_raises_runs_again_singly_before_later_jobs(loaded):
    runner = loaded(BATCHING)
    answers = runner.run(order(1, "1"), order(2, "[][0]"), order(3, "3"), order(4, "4"), order(5, "5"))
    guilty = ("model", "IndexError: list index out of range")
    assert outcomes(answers) == {1: b"1", 2: guilty, 3: b"3", 4: b"4", 5: b"5"}
    assert runner.batches() == [[1, 2, 3], [1], [2], [3], [4, 5]]


def test_a_job_that_has_emitted_is_given_back_when_its_batch_raises(loaded):
    runner = loaded("""
        max_batch = 2
        def predict_batch(self, jobs):
            if len(jobs) == 1:
                return ["alone"]
            jobs[0].emit("half")
            raise ValueError("no good")
    """)
    runner.send(Run([order(1), order(2)]))
    assert [runner.receive(), runner.receive()] == [Emitted(1, b'"half"'), Recalled([1])]
    assert (outcomes([runner.answer()]), runner.batches()) == ({2: b"alone"}, [[1, 2], [2]])
    assert b"ValueError: no good" in runner.log()


def test_a_batch_that_raises_leaves_no_file_but_staged_inputs(loaded):
    runner = loaded("""
        max_batch = 2
        def predict_batch(self, jobs):
            if len(jobs) == 1:
                return [jobs[0].text()]
            for job in jobs:
                (job.outputs / "half").write_bytes((job.inputs / "input").read_bytes())
            raise ValueError
    """)
    (runner.work / "2/inputs").mkdir(parents=True)
    (runner.work / "2/inputs/input").write_text("staged")
    answers = runner.run(order(1, "sent"), order(2)._replace(inputs={"input": None}))
    assert [(answer.output, answer.folder) for answer in answers] == [(b"sent", False), (b"staged", True)]
    left = sorted(path.relative_to(runner.work).as_posix() for path in runner.work.rglob("*"))
    assert left == ["2", "2/inputs", "2/inputs/input"]


@pytest.mark.parametrize(
    ("returned", "complaint"),
    [("[1]", "returned 1 results for 2 jobs."), ("'ab'", "must return a list, not str.")],
)
def test_a_result_of_the_wrong_shape_fails_the_batch(loaded, returned, complaint):
    runner = loaded(f"max_batch = 2\ndef predict_batch(self, jobs): return {returned}")
    failure = ("model", f"`predict_batch` {complaint}")
    assert outcomes(runner.run(order(1), order(2))) == {1: failure, 2: failure}
    assert runner.batches() == [[1, 2]]


def test_waiting_jobs_are_recalled_while_the_model_works(loaded):
    runner = loaded(PATIENT)
    runner.start(order(1), order(2), order(3))
    runner.send(Recall())
    assert runner.receive().tickets == [2, 3]
    (runner.model / "go").touch()
    assert outcomes(runner.receive().answers) == {1: b"finished"}
    assert outcomes(runner.run(order(4))) == {4: b"finished"}
    assert runner.batches() == [[1], [4]]


def test_quick_jobs_are_answered_while_a_slow_one_behind_them_works(loaded):
    runner = loaded(EVALUATE)
    runner.send(Run([*(order(ticket, "0") for ticket in range(1, 100)), order(100, "time.sleep(600)")]))
    answered = []
    while len(answered) < 99:
        answered += [answer.ticket for answer in runner.receive().answers]
    assert answered == list(range(1, 100))


def test_a_fault_never_shares_a_message_with_another_batch(loaded):
    runner = loaded(EVALUATE)
    runner.send(Run([order(ticket, "1 // 0" if ticket % 10 > 7 else "0") for ticket in range(100)]))
    messages = []
    while sum(map(len, messages)) < 100:
        messages.append(runner.receive().answers)
    assert [len(answers) for answers in messages if any(answer.fault for answer in answers)] == [1] * 20


def test_a_cancel_reaches_only_the_job_that_it_names(loaded):
    runner = loaded(PATIENT)
    runner.start(order(1))
    runner.send(Cancel(1))
    assert outcomes(runner.receive().answers) == {1: b"cancelled"}
    runner.start(order(2))
    runner.send(Cancel(1))
    runner.send(Recall())
    assert runner.receive().tickets == []
    (runner.model / "go").touch()
    assert outcomes(runner.receive().answers) == {2: b"finished"}


def test_when_a_batch_raises_on_a_cancel_only_the_other_jobs_run_again(loaded):
    runner = loaded("""
        max_batch = 2
        def predict_batch(self, jobs):
            if len(jobs) == 1:
                return ["alone"]
            while not jobs[0].cancelled:
                time.sleep(0.005)
            raise InterruptedError
    """)
    runner.start(order(1), order(2))
    runner.send(Cancel(1))
    assert outcomes(runner.receive().answers) == {1: ("model", "InterruptedError")}
    assert outcomes(runner.receive().answers) == {2: b"alone"}


def test_sleep_and_wake_each_end_in_ready(launch):
    runner = launch(f"def sleep(self): print('slept')\ndef wake(self): print('woke')\n{SHOUT}")
    assert runner.receive().can_sleep
    for message, log in ((Sleep(), b"slept\n"), (Wake(), b"slept\nwoke\n")):
        runner.send(message)
        assert runner.receive().can_sleep
        assert runner.log() == log
    assert outcomes(runner.run(order(1, "up"))) == {1: b"UP"}


def test_a_wake_that_raises_is_reported(loaded):
    runner = loaded(f"def sleep(self): pass\ndef wake(self): raise OSError('no GPU')\n{SHOUT}")
    runner.send(Wake())
    assert runner.receive().message == "OSError: no GPU"


def test_a_failed_load_is_reported_and_the_runner_waits_to_be_stopped(launch):
    runner = launch(f"def load(self): sys.exit('no weights')\n{SHOUT}")
    broken = runner.receive()
    assert (type(broken), broken.message) == (Broken, "SystemExit: no weights")
    assert "in load" in broken.traceback
    runner.send(Stop())
    assert runner.process.wait(90) == 0


def test_unknown_types_and_fields_are_passed_over(loaded):
    runner = loaded(SHOUT)
    runner.socket.send(b'{"type": "shear", "sizes": [4]}\nwool')
    header, attached = protocol.encode(Run([order(1, "baa")])).split(b"\n", 1)
    header = json.loads(header) | {"colour": "black"}
    header["orders"][0]["bags"] = 3
    runner.socket.send(json.dumps(header).encode() + b"\n" + attached + b"spare")
    assert outcomes(runner.receive().answers) == {1: b"BAA"}


def test_a_crash_leaves_its_mark_and_its_stack_in_the_log(loaded):
    runner = loaded("""
        def predict(self, job):
            import resource
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.abort()
    """)
    runner.send(Run([order(1), order(2)]))
    assert runner.process.wait(90) == -signal.SIGABRT
    assert runner.batches() == [[1]]
    assert b"in predict" in runner.log()


def test_stop_ends_it(loaded):
    runner = loaded(SHOUT)
    runner.send(Stop())
    assert runner.process.wait(90) == 0


def test_a_busy_runner_dies_with_its_node(loaded):
    runner = loaded(PATIENT)
    runner.start(order(1))
    runner.pipe.close()
    assert runner.process.wait(90) == -signal.SIGKILL

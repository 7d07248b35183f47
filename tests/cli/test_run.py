import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from shepherd import examples
from shepherd.cli import main
from tests.runner.rig import write_model


@pytest.fixture
def run(tmp_path, monkeypatch):
    """In this process, which is far quicker than starting one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(expression, *arguments):
        write_model(tmp_path / "m/1", f"def predict(self, job): return {expression}")
        return CliRunner().invoke(main, ["run", "m/1", *arguments], input=b"\xff\0", catch_exceptions=False)

    return run


def test_an_example_answers_standard_input(shepherd):
    done = shepherd("run", examples.FOLDER / "language/2", stdin="Wo ist der Bahnhof?")
    assert (done.returncode, json.loads(done.stdout)["language"], done.stderr) == (0, "German", "")


def test_only_the_result_goes_to_standard_output(shepherd, tmp_path):
    body = """
        def predict(self, job):
            import ctypes
            print("Python")
            os.system("echo child")
            ctypes.CDLL(None).puts(b"C")
            return "result"
    """
    write_model(tmp_path / "m/1", body)
    done = shepherd("run", "m/1")
    assert (done.returncode, done.stdout, done.stderr) == (0, "result", "Python\nchild\nC\n")


def test_bytes_pass_through_unchanged(run):
    assert run("job.bytes()", "-").stdout_bytes == b"\xff\0"


def test_one_file_is_the_input_and_several_keep_their_names(run):
    Path("a.txt").touch()
    Path("b.txt").touch()
    expression = "[sorted(os.listdir(job.inputs)), job.params]"
    assert json.loads(run(expression, "a.txt").stdout) == [["input"], {}]
    done = run(expression, "a.txt", "b.txt", "--params", '{"k": 1}')
    assert json.loads(done.stdout) == [["a.txt", "b.txt"], {"k": 1}]


def test_inputs_are_given_as_for_submit(run):
    Path("data/deep").mkdir(parents=True)
    Path("data/deep/a").write_text("nested")
    done = run("[job.text('deep/a'), job.text('b')]", "data", "--input", "b=data/deep/a")
    assert json.loads(done.stdout) == ["nested", "nested"]


def test_a_model_is_found_by_the_name_that_init_was_given(cli):
    cli("init", "hello")
    for written in ("hello", "hello:1", "models/hello"):
        assert json.loads(cli("run", written, "-t", "a b").stdout)["words"] == 2
    cli("init", "hello:2")
    assert "models/hello/1, models/hello/2" in cli("run", "hello", code=2).stderr
    assert "no folder hello:3" in cli("run", "hello:3", code=2).stderr


def test_other_outputs_are_mentioned_or_saved(run):
    expression = "(job.outputs / 'extra').write_text('four')"
    done = run(expression)
    assert (done.stdout, done.stderr) == ("4", "The model also made extra. Save them with -o FOLDER.\n")
    assert run(expression, "-o", "saved/here").output == ""
    assert {path.name: path.read_text() for path in Path("saved/here").iterdir()} == {
        "extra": "four",
        "output": "4",
    }


def test_outputs_that_cannot_be_saved_are_a_message(run):
    done = run("1", "-o", "m/1/model.py/below")
    assert (done.exit_code, done.stderr[:34]) == (1, "Error: The outputs cannot be saved")


@pytest.mark.parametrize(
    ("expression", "message", "has_traceback"),
    [
        ("job.text()", "The job has no input `input`; it has none.", False),
        ("[][0]", "IndexError: list index out of range", True),
        ("sys.exit(0)", "SystemExit: 0", True),
    ],
)
def test_a_failed_job_exits_1_with_a_traceback_if_the_model_is_at_fault(
    run, expression, message, has_traceback
):
    done = run(expression)
    assert (done.exit_code, done.stdout, done.stderr.splitlines()[-1]) == (1, "", f"Error: {message}")
    assert ("in predict" in done.stderr) == has_traceback


def test_a_missing_package_says_where_it_belongs(run):
    assert "Install the model's packages" in run("__import__('absent')").stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing.txt"], "does not exist"),
        (["--params", "{"], "not JSON"),
        (["--params", "[]"], "must be a JSON object"),
        (["m/1/model.py", "m/1/model.py"], "Two inputs would be named"),
    ],
)
def test_wrong_usage_exits_2(run, arguments, complaint):
    done = run("1", *arguments)
    assert done.exit_code == 2
    assert complaint in done.stderr


def test_a_folder_that_is_no_model_gets_a_message_and_none_of_shepherds_frames(shepherd, tmp_path):
    (tmp_path / "model.py").write_text("x = 1")
    done = shepherd("run", tmp_path)
    message = "Error: model.py must define one subclass of shepherd.runner.Model; it defines none.\n"
    assert (done.returncode, done.stderr) == (1, message)

"""What works in `python model.py` works in a runner: children, imports and pickles."""

import json
import subprocess
import sys
import textwrap

import pytest

from shepherd.runner import try_model
from shepherd.runner.protocol import Answers, Emitted, Progress, Run
from tests.runner.rig import order

CHILDREN = """
import multiprocessing, os, signal, sys, time
from shepherd.runner import Model

def talk(job, name):
    for step in range(200):
        job.emit([name, step, "x" * (100_000 if step == 7 else 1)])
        job.progress(step / 200)
    (job.outputs / name).write_bytes((job.inputs / "input").read_bytes())

class Parent(Model):
    max_in_flight = int(os.environ.get("IN_FLIGHT", 1))

    def predict(self, job):
        context = multiprocessing.get_context(job.text())
        children = [context.Process(target=talk, args=(job, name)) for name in "ab"]
        children.append(context.Process(target=time.sleep, args=(600,)))
        for child in children:
            child.start()
        children[-1].terminate()
        for child in children:
            child.join()
        return [child.exitcode for child in children]
"""
USER = """
import multiprocessing, os, pickle, sys
from dataclasses import dataclass
from shepherd.runner import Model
{imports}

@dataclass
class Own:
    word: "str"

def shout(own):
    return own.word + WORD

class User(Model):
    def predict(self, job):
        if job.text() != "spawn":
            return shout(pickle.loads(pickle.dumps(Own("own "))))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply_async(shout, [Own("own ")]).get(60)
"""
TRAINED = """
import multiprocessing, pickle
from pathlib import Path
from shepherd.runner import Model

class Weights:
    pass

def read():
    return pickle.loads(Path("weights.pkl").read_bytes()).value

if __name__ == "__main__":
    weights = Weights()
    weights.value = 7
    Path("weights.pkl").write_bytes(pickle.dumps(weights))
AT_IMPORT = read()

class Trained(Model):
    def predict(self, job):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return [AT_IMPORT, read(), pool.apply_async(read).get(60)]
"""
VENDOR = "sys.path.insert(0, os.path.join(os.path.dirname(__file__), 'vendor'))\n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, text in files.items():
            (path := tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))
        return tmp_path / "source"

    return write


@pytest.mark.parametrize(("method", "in_flight"), [("fork", 1), ("fork", 2), ("spawn", 1), ("forkserver", 2)])
def test_what_children_emit_and_write_arrives_before_the_answer(loaded, write, method, in_flight):
    runner = loaded(write({"model.py": CHILDREN}), IN_FLIGHT=str(in_flight))
    runner.send(Run([order(1, method)]))
    messages = []
    while not isinstance(message := runner.receive(), Answers):
        messages.append(message)
    emitted = [json.loads(each.data) for each in messages if isinstance(each, Emitted)]
    for name in "ab":
        assert [step for child, step, _ in emitted if child == name] == list(range(200))
    assert sum(isinstance(each, Progress) for each in messages) == 400
    assert message.answers[0].folder
    files = {path.name: path.read_text() for path in (runner.work / "1/outputs").iterdir()}
    assert files == {"a": method, "b": method, "output": "[0, 0, -15]"}


def test_a_trial_hears_from_children_too(write):
    trial = try_model(write({"model.py": CHILDREN}), "spawn")
    assert (len(trial.emitted), trial.files["a"]) == (400, b"spawn")


@pytest.mark.parametrize(("kind", "in_flight"), [("def", 1), ("def", 2), ("async def", 1)])
def test_a_forked_child_that_leaves_predict_ends_as_a_program_does(loaded, kind, in_flight):
    runner = loaded(f"""
        max_in_flight = {in_flight}
        {kind} predict(self, job):
            if child := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            eval(job.text())
    """)
    for ticket, (ending, status) in enumerate(
        {"sys.exit(3)": 3, "sys.exit('no')": 1, "1 / 0": 1, "0": 0}.items()
    ):
        assert json.loads(runner.run(order(ticket, ending))[0].output) == status
    assert b"ZeroDivisionError" in runner.log()


def test_it_has_the_arguments_streams_and_signals_of_a_program(loaded):
    runner = loaded("""
        def predict(self, job):
            import __main__, argparse, signal
            argparse.ArgumentParser().parse_args()
            signal.signal(signal.SIGALRM, lambda *_: print("rang"))
            signal.raise_signal(signal.SIGALRM)
            sys.stdout.buffer.write(b"bytes")
            return [sys.argv, __main__.__file__, sys.stdout.fileno(), sys.stderr.name, sys.stdout.isatty()]
    """)
    path = str(runner.model.resolve() / "model.py")
    assert json.loads(runner.run(order(1))[0].output) == [[path], path, 1, "<stderr>", False]
    assert runner.logs() == {None: b"rang\nbytes"}


@pytest.mark.parametrize(
    ("imports", "files"),
    [
        ("from model.net import WORD", {"model/__init__.py": "", "model/net.py": "WORD = 'word'"}),
        ("from model.net import WORD", {"model/net.py": "WORD = 'word'"}),
        (
            "from tools import WORD",
            {"tools.py": "from model.net import WORD", "model/net.py": "WORD = 'word'"},
        ),
        (
            VENDOR + "from infer import WORD",
            {"vendor/infer.py": "from model import WORD", "vendor/model.py": "WORD = 'word'"},
        ),
        (
            "ONE = []\nimport tools\nWORD = ONE[0]",
            {"tools.py": "import model\nmodel.ONE.append('word')", "old/model.py": ""},
        ),
    ],
    ids=["package", "folder", "folder-through-helper", "vendored", "itself"],
)
def test_other_code_named_model_is_imported(loaded, write, imports, files):
    folder = write({"model.py": USER.format(imports=imports), **files})
    assert loaded(folder).run(order(1, "spawn"))[0].output == b"own word"
    assert [try_model(folder, "").output for _ in range(2)] == [b"own word"] * 2
    assert not {"model", "model.net", "tools", "infer"} & sys.modules.keys()


def test_a_clash_with_code_from_elsewhere_is_named_and_its_way_out_works(launch, write, tmp_path):
    write({"../hub/model.py": "WORD = 'word'", "../hub/infer.py": "from model import WORD"})
    imports = f"sys.path.insert(0, '{tmp_path}/hub')\nfrom infer import WORD"
    message = launch(write({"model.py": USER.format(imports=imports)})).receive().message
    assert "their names clash" in message
    assert "put `import model` in model.py" in message
    mended = USER.format(imports=imports.replace("\n", "\nimport model\n"))
    try:
        assert try_model(write({"model.py": mended}), "").output == b"own word"
    finally:
        sys.modules.pop("infer", None)


def test_a_pickle_that_python_model_py_wrote_loads(loaded, write):
    folder = write({"model.py": TRAINED})
    subprocess.run([sys.executable, "model.py"], cwd=folder, check=True)
    assert json.loads(loaded(folder).run(order(1))[0].output) == [7, 7, 7]
    main = sys.modules["__main__"]
    assert try_model(folder, "").json() == [7, 7, 7]
    assert sys.modules["__main__"] is main


def test_a_pickle_from_another_script_says_what_to_do(launch):
    runner = launch(r"""
        def load(self): __import__("pickle").loads(b"c__main__\nNet\n.")
        def predict(self, job): pass
    """)
    message = runner.receive().message
    assert "'Net'" in message
    assert "define or import it at the top of model.py" in message

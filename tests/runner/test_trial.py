"""The model API, as `try_model` shows it."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

from shepherd.runner import BadInput, try_model
from shepherd.runner.model import ModelDefinitionError
from shepherd.runner.results import BadResult
from tests.runner.rig import write_model

PREDICT = "def predict(self, job): return 1"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(expression, inputs=b"", params=None):
        folder = write_model(
            tmp_path / "m/1", f"import numpy as np\ndef predict(self, job): return {expression}"
        )
        return try_model(folder, inputs, params)

    return evaluate


@pytest.mark.parametrize(
    ("expression", "output"),
    [
        (r"b'\xff\0'", b"\xff\0"),
        ("bytearray(b'ab')", b"ab"),
        ("'žluť'", "žluť".encode()),
        ("''", b""),
        ("None", None),
        ("False", b"false"),
        ("{'č': (1, None)}", '{"č": [1, null]}'.encode()),
        ("self.np.eye(2, dtype=int)", b"[[1, 0], [0, 1]]"),
        ("{'score': self.np.float32(0.5)}", b'{"score": 0.5}'),
    ],
)
def test_the_returned_value_becomes_the_output(evaluate, expression, output):
    assert evaluate(expression).output == output


@pytest.mark.parametrize(
    "expression", ["float('nan')", "self.np.array([self.np.inf])", "{1}", "[b'x']", r"'\ud800'", "{(1,): 2}"]
)
def test_a_result_that_is_not_strict_json_is_refused(evaluate, expression):
    with pytest.raises(BadResult, match="strict JSON"):
        evaluate(expression)


def test_inputs_are_read_as_bytes_text_json_or_files(evaluate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photo").write_bytes(b"\1\2")
    inputs = {"raw": Path("photo"), "note": "\ufeffahoj", "deep/data": '{"a": 1}'}
    expression = """[
        list(job.bytes("raw")), job.text("note"), job.json("deep/data"),
        (job.inputs / "deep/data").read_text(),
        job.params, job.attempt, job.cancelled]"""
    found = evaluate(expression, inputs, {"k": (1,)}).json()
    assert found == [[1, 2], "ahoj", {"a": 1}, '{"a": 1}', {"k": [1]}, 1, False]


def test_the_only_input_needs_no_name(evaluate):
    assert evaluate("job.bytes()", {"photo.jpg": b"pixels"}).output == b"pixels"


@pytest.mark.parametrize(
    ("expression", "inputs", "message"),
    [
        ("job.bytes()", {}, "no input `input`; it has none."),
        ("job.bytes()", {"a": b"", "b": b""}, "no input `input`; it has `a`, `b`."),
        ("job.bytes('../model.py')", b"", "no input `../model.py`; it has `input`."),
        ("job.text()", b"\xff", "`input` is not utf-8 text"),
        ("job.json()", b"{", "`input` is not JSON"),
        ("job.json()", b"\xff", "`input` is not JSON"),
        pytest.param("job.json()", b"[" * 100_000, "`input` is not JSON", id="deep"),
    ],
)
def test_a_missing_or_undecodable_input_is_the_callers_fault(evaluate, expression, inputs, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        evaluate(expression, inputs)


def test_files_left_in_outputs_are_kept_and_links_are_not(tmp_path):
    body = """
        def predict(self, job):
            (job.outputs / "a").mkdir()
            (job.outputs / "a/b.txt").write_text("nested")
            (job.outputs / "output").write_text("replaced")
            (job.outputs / "link").symlink_to(__file__)
            return "returned"
    """
    assert try_model(write_model(tmp_path, body), b"").files == {"a/b.txt": b"nested", "output": b"returned"}


def test_a_batch_may_be_an_array_or_hold_an_exception(tmp_path):
    body = """
        def predict_batch(self, jobs):
            import numpy
            return numpy.ones((len(jobs), 2)) if jobs[0].text() else [BadInput("Empty.")]
    """
    assert try_model(write_model(tmp_path, body), "x").json() == [1, 1]
    with pytest.raises(BadInput, match="Empty"):
        try_model(tmp_path, "")


def test_versions_share_a_cache_that_other_models_do_not_see(tmp_path):
    body = """
        def load(self): (self.cache / Path.cwd().name).touch()
        def predict(self, job): return sorted(os.listdir(self.cache))
    """
    seen = [try_model(write_model(tmp_path / name, body), b"").json() for name in ("a/1", "a/2", "b/3")]
    assert seen == [["1"], ["1", "2"], ["3"]]


@pytest.mark.parametrize(
    ("file", "statement"),
    [
        ("words.py", "import words"),
        ("parts/words.py", "from parts import words"),
        ("words/__init__.py", "import words"),
    ],
)
def test_each_version_imports_its_own_modules(tmp_path, file, statement):
    for version in "12":
        folder = write_model(
            tmp_path / version, f"{statement}\ndef predict(self, job): return self.words.WORD"
        )
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(f"WORD = {version}")
        assert try_model(folder, b"").output == version.encode()


def test_the_calling_process_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "model", ModuleType("model"))
    before = (Path.cwd(), sys.path[:], sys.modules["model"])
    folder = write_model(tmp_path / "m/1", "def predict(self, job): raise KeyError('mine')")
    with pytest.raises(KeyError, match="mine"):
        try_model(folder, b"")
    assert (Path.cwd(), sys.path, sys.modules["model"]) == before
    assert [path.name for path in folder.iterdir()] == ["model.py"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "must define `predict` or `predict_batch`"),
        (f"{PREDICT}\ndef sleep(self): pass", "both `sleep` and `wake`"),
        (f"{PREDICT}\nmax_batch = 2", "has no `predict_batch`"),
        (f"{PREDICT}\nmax_batch = 0", "`max_batch` is 0; it must be from 1 to 1024"),
        (f"{PREDICT}\nmax_in_flight = 0", "`max_in_flight` is 0; it must be from 1 to 1024"),
        (f"{PREDICT}\ndef load(self): self.max_in_flight = '8'", "`max_in_flight` is '8'"),
        ("max_in_flight = 2\ndef predict_batch(self, jobs): pass", "`max_in_flight` and has `predict_batch`"),
        ("def predict_batch(self, jobs): yield 1", "Only `predict` may yield"),
        (f"{PREDICT}\nasync def load(self): yield", "Subject.load has a `yield`"),
    ],
)
def test_a_mistake_in_the_class_is_named(tmp_path, body, message):
    with pytest.raises(ModelDefinitionError, match=message):
        try_model(write_model(tmp_path, body), b"")


def test_there_must_be_one_model_though_it_may_have_bases(tmp_path):
    with pytest.raises(ModelDefinitionError, match=r"There is no model\.py"):
        try_model(tmp_path, b"")
    file = write_model(tmp_path, PREDICT) / "model.py"
    file.write_text(file.read_text() + "class Child(Subject):\n    def predict(self, job): return 2\n")
    assert try_model(tmp_path, b"").json() == 2
    file.write_text(file.read_text() + "class Twin(Subject): pass\n")
    with pytest.raises(ModelDefinitionError, match="it defines Child, Twin"):
        try_model(tmp_path, b"")


@pytest.mark.parametrize(
    ("body", "emitted", "output"),
    [
        ("def predict(self, job): yield from job.text().split()", ["a", "b"], b"ab"),
        ("async def predict(self, job): yield 'a'; yield 1", ["a", 1], b'["a", 1]'),
        (
            "def predict(self, job): yield (same := [1]); same.append(2); yield same",
            [[1], [1, 2]],
            b"[[1], [1, 2]]",
        ),
        ("def predict(self, job): yield from ()", [], b""),
        ("max_in_flight = 4\nasync def predict(self, job): return 'a'", [], b"a"),
        ("async def load(self): self.word = 'a'\ndef predict(self, job): return self.word", [], b"a"),
        ("async def predict_batch(self, jobs): return ['a']", [], b"a"),
        (f"def load(self): self.predict_batch = lambda jobs: ['set']\n{PREDICT}", [], b"set"),
    ],
)
def test_yielded_values_are_emitted_and_make_the_result(tmp_path, body, emitted, output):
    trial = try_model(write_model(tmp_path, body), "a b")
    assert (trial.emitted, trial.output) == (emitted, output)


async def test_an_async_model_can_be_tried_where_a_loop_runs_already(tmp_path):
    body = "async def load(self): self.word = 'a'\nasync def predict(self, job): raise BadInput(self.word)"
    with pytest.raises(BadInput, match=r"^a$"):
        try_model(write_model(tmp_path, body), "")


def test_a_yielded_value_must_be_json(tmp_path):
    with pytest.raises(ValueError, match="A yielded value must be text or strict JSON: it holds a bytes"):
        try_model(write_model(tmp_path, "def predict(self, job): yield b'x'"), "")

import os
import py_compile
import sys

from shepherd.runner import try_model

MODEL = """
import helper, package.inner
from shepherd.runner import Model
class Sum(Model):
    def predict(self, job):
        return [helper.VALUE, package.inner.VALUE]
"""


def test_an_edit_within_the_same_second_is_seen_and_no_bytecode_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = tmp_path / "sum/1"
    (folder / "package").mkdir(parents=True)
    (folder / "model.py").write_text(MODEL)
    for value in (1, 2):
        sources = [folder / "helper.py", folder / "package/inner.py"]
        for source in sources:
            source.write_text(f"VALUE = {value}")
            os.utime(source, (1e9, 1e9))
        assert try_model(folder, b"").json() == [value, value]
        if value == 1:
            assert not list(folder.rglob("__pycache__"))
            for source in sources:
                py_compile.compile(source)

"""An example that stays loaded, for tests that need more than the one job of `try_model`."""

import runpy

from shepherd.examples import FOLDER
from shepherd.runner import Job


def load(version, class_name):
    model = runpy.run_path(str(FOLDER / version / "model.py"))[class_name]()
    model.load()
    return model


def job(content):
    data = content.encode() if isinstance(content, str) else content
    return Job("test", 1, {}, {"input": data}, folder="", ticket=1, report=lambda message: None)

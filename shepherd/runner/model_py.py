"""Stands for the model's `model.py` in a new Python process that the runner has started."""

import os
from pathlib import Path

from shepherd.runner import importing

if importing.FOLDER in os.environ:
    _folder = Path(os.environ[importing.FOLDER])
    _name = importing.prepare(_folder)
    if __name__ == importing.OTHER_NAME:  # A pickle names it.
        importing.execute(_folder, __name__)
    else:  # `multiprocessing` runs it as the main module.
        __getattr__ = importing.stand_in(_name, None)

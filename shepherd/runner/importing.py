"""Imports a folder's `model.py`, so that what works in `python model.py` works here too.

Its module is `model`. Where other code in the folder has that name, it is `shepherd.runner.model_py`.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

FOLDER = "SHEPHERD_MODEL_FOLDER"
"""The variable that tells a new Python process where the model is."""
OTHER_NAME = "shepherd.runner.model_py"
_IMPORTS_MODEL = re.compile(rb"^\s*(?:from|import)\s+model\b", re.MULTILINE)


def import_as_program(folder: Path) -> ModuleType:
    os.environ[FOLDER] = str(folder)
    sys.path.insert(0, str(folder))
    sys.modules.pop("model", None)
    name = prepare(folder)

    # A pickle that `python model.py` wrote looks for its classes in `__main__`. The spec is what
    # `multiprocessing` runs first in a process that it spawns.
    main = ModuleType("__main__")
    main.__file__, main.__spec__ = str(folder / "model.py"), machinery.ModuleSpec(OTHER_NAME, None)
    vars(main)["__getattr__"] = stand_in(name, sys.modules["__main__"])
    sys.modules["__main__"] = main
    return execute(folder, name)


def prepare(folder: Path) -> str:
    """Set up imports from the folder, and give the name that its `model.py` has."""
    sys.path_hooks.insert(0, partial(_own_finder, folder))
    sys.path_importer_cache.pop(str(folder), None)
    name = OTHER_NAME if _has_namesake(folder) else "model"
    sys.meta_path.insert(0, ModelFinder(folder, name))
    return name


def execute(folder: Path, name: str) -> ModuleType:
    path = str(folder / "model.py")
    spec = machinery.ModuleSpec(name, loader := _FromSource(name, path), origin=path)
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if any((folder / "model").glob("*.py")):  # With no `__init__.py`, Python would pass over that folder.
        module.__path__ = [str(folder / "model")]
    loader.exec_module(module)
    return module


def stand_in(name: str, former: ModuleType | None) -> Callable[[str], Any]:
    """A `__getattr__` that makes `__main__` offer what the model's module has."""

    def find(attribute: str) -> Any:
        if not attribute.startswith("__"):
            for module in (sys.modules.get(name) or importlib.import_module(name), former):
                if hasattr(module, attribute):
                    return getattr(module, attribute)
        raise AttributeError(f"module '__main__' has no attribute '{attribute}'")

    return find


def explain_import(error: BaseException, text: str) -> str:
    """Advice to add to an error's message, if Python's own would be obscure."""
    if isinstance(error, AttributeError) and re.search(f"module '(__main__|{OTHER_NAME})'", text):
        return ". The script that wrote a pickle had this name: define or import it at the top of model.py."
    taken = r"from '?(partially initialized module ')?model'|module 'model' has no|'model' is not a package"
    ours = isinstance(getattr(sys.modules.get("model"), "__loader__", None), _FromSource)
    if isinstance(error, (ImportError, AttributeError)) and ours and re.search(taken, text):
        return (
            ". If `model` is meant to be other code than the version's own model.py, their names clash: "
            "put that code's folder first on `sys.path`, and then put `import model` in model.py."
        )
    return ""


class ModelFinder:
    """Where `import model` would find `model.py` itself, it gets the one module, and no second copy."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> machinery.ModuleSpec | None:
        found = machinery.PathFinder.find_spec(name) if name == "model" else None
        if found and found.origin and Path(found.origin).resolve() == (self._folder / "model.py").resolve():
            return machinery.ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        del sys.modules["model"]
        module = sys.modules.get(self._name) or execute(self._folder, self._name)
        sys.modules.setdefault("model", module)


class _FromSource(machinery.SourceFileLoader):
    """Python trusts bytecode whose source has the same size and second, so it can miss a quick edit."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def _own_finder(folder: Path, entry: str) -> machinery.FileFinder:
    path = Path(entry)
    if (
        not path.is_relative_to(folder)
        or not path.is_dir()
        or "site-packages" in path.relative_to(folder).parts
    ):
        raise ImportError
    return machinery.FileFinder(
        entry,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_FromSource, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def _has_namesake(folder: Path) -> bool:
    if _IMPORTS_MODEL.search((folder / "model.py").read_bytes()):
        return True
    for parent, subfolders, names in os.walk(folder):
        if parent != str(folder):
            if "pyvenv.cfg" in names:
                subfolders.clear()
            elif "model.py" in names or (parent.endswith("/model") and "__init__.py" in names):
                return True
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
    return False

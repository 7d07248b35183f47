"""The class that a model derives from, and how it is found in a folder."""

from __future__ import annotations

import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

from shepherd.runner.importing import import_as_program
from shepherd.runner.job import Job
from shepherd.runner.protocol import MAX_BATCH, MAX_IN_FLIGHT

METHODS = ("load", "predict", "predict_batch", "sleep", "wake")


class Model:
    """Derive one class from this in `model.py`, and define `predict` or `predict_batch`.

    Any of the methods may be `async`.
    """

    max_batch = 1
    """The most jobs that `predict_batch` gets at once."""
    max_in_flight = 1
    """The most calls of `predict` at once: tasks if it is `async`, and otherwise threads."""
    cache: Path
    """A folder for downloads. It outlasts the runner, and all versions of the model share it."""

    def load(self) -> Any:
        """Get ready. Called once, in the version's folder."""

    def predict(self, job: Job) -> Any:
        """Return the job's result: bytes, text, None, or anything that is JSON. Or yield it in pieces."""
        raise NotImplementedError

    def predict_batch(self, jobs: list[Job]) -> Any:
        """Return one result for each job. An exception in the list fails that job alone."""
        return [self.predict(job) for job in jobs]

    def sleep(self) -> Any:
        """Give the GPU's memory back. With `wake`, this lets the model be parked instead of stopped."""

    def wake(self) -> Any:
        """Take the GPU's memory again."""


class ModelDefinitionError(Exception):
    """`model.py` does not define a model that can be run."""


def defines(model: type[Model], method: str) -> bool:
    return getattr(model, method) is not getattr(Model, method)


def takes_batches(model: Model) -> bool:
    """`load` may have set the method on the instance."""
    return "predict_batch" in vars(model) or defines(type(model), "predict_batch")


def find_model(folder: Path, cache: Path) -> type[Model]:
    """Import the folder's `model.py`, and give its model's class."""
    if not (folder / "model.py").is_file():
        raise ModelDefinitionError(f"There is no model.py in {folder}. A version is a folder NAME/VERSION.")
    model_class = _only_model(import_as_program(folder))
    _check(model_class)
    model_class.cache = cache
    return model_class


def check_limits(model: Model) -> None:
    """This comes after `load`, which may set them."""
    for name, most in (("max_batch", MAX_BATCH), ("max_in_flight", MAX_IN_FLIGHT)):
        if type(value := getattr(model, name)) is not int or not 1 <= value <= most:
            raise ModelDefinitionError(f"`{name}` is {value!r}; it must be from 1 to {most}.")
    name, batches = type(model).__name__, takes_batches(model)
    if model.max_batch > 1 and not batches:
        raise ModelDefinitionError(f"{name} sets `max_batch`, but has no `predict_batch`.")
    if model.max_in_flight > 1 and batches:
        raise ModelDefinitionError(
            f"{name} sets `max_in_flight` and has `predict_batch`. Keep one: batches run one at a time."
        )


def _only_model(module: ModuleType) -> type[Model]:
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    own = {cls for cls in classes if issubclass(cls, Model) and cls.__module__ == module.__name__}
    leaves = own - {base for cls in own for base in cls.__mro__[1:]}
    if len(leaves) != 1:
        found = ", ".join(sorted(cls.__name__ for cls in leaves)) or "none"
        raise ModelDefinitionError(
            f"model.py must define one subclass of shepherd.runner.Model; it defines {found}."
        )
    return leaves.pop()


def _check(model: type[Model]) -> None:
    if not defines(model, "predict") and not defines(model, "predict_batch"):
        raise ModelDefinitionError(f"{model.__name__} must define `predict` or `predict_batch`.")
    if defines(model, "sleep") != defines(model, "wake"):
        raise ModelDefinitionError(f"{model.__name__} must define both `sleep` and `wake`, or neither.")
    for name in METHODS:
        method = getattr(model, name)
        if name != "predict" and (inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method)):
            raise ModelDefinitionError(f"{model.__name__}.{name} has a `yield`. Only `predict` may yield.")

"""Follows a model's `preprocess` to the versions that its jobs need first."""

from shepherd.catalog import Catalog
from shepherd.errors import NotFound, Unschedulable
from shepherd.jobs import Pin, Step, Target
from shepherd.service.admission import Admission

_MOST_STEPS = 10


async def preprocessing(
    target: Target, owner: str | None, catalog: Catalog, admission: Admission
) -> list[Step]:
    """The versions that run before this one, the first of them first."""
    steps: list[Step] = []
    while first := admission.settings(target).preprocess:
        if len(steps) == _MOST_STEPS:
            raise Unschedulable(
                f"The `preprocess` of {target} goes in a circle, or is more than {_MOST_STEPS} deep."
            )
        try:
            with admission.hiding_models(owner):
                target = await catalog.resolve(first)
        except NotFound as error:
            raise Unschedulable(f"The `preprocess` of {target} cannot run. {error}") from error
        admission.check_placement(target, Pin())
        steps.insert(0, Step(target, first.alias))
    return steps

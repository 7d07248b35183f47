"""Turns a request into the jobs that it stands for: its own, after any that its model needs first."""

from collections.abc import Sequence

from shepherd.catalog import Catalog
from shepherd.errors import NotFound, Unschedulable
from shepherd.jobs import Job, Options, Pin, Reference, Target
from shepherd.names import new_key
from shepherd.service.admission import Admission

_MOST_STEPS = 10

Step = tuple[Reference, Target]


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
        steps.insert(0, (first, target))
    return steps


def make_chain(job: Job, steps: Sequence[Step]) -> list[Job]:
    """The first step gets the job's inputs, and waits for what that would have waited for."""
    chain = []
    for reference, target in steps:
        key, own = new_key(), job.options
        options = Options(
            own.after, own.preprocessed, caller=own.caller, inflate=own.inflate, source=own.source
        )
        chain.append(
            job._replace(
                key=key,
                id=key,
                target=target,
                alias=reference.alias,
                options=options,
                pin=Pin(),
                timeout=None,
                fingerprint=None,
            )
        )
        job = job._replace(
            inputs=(),
            blocked_by=key,
            options=own._replace(after=key, preprocessed=True, inflate=None, source=None),
        )
    return [*chain, job]

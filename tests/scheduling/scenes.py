"""Short ways to write down one moment of a flock. It is always `NOW`."""

from shepherd.jobs import Target
from shepherd.scheduling import Demand, Policy, Profile, SheepState, SheepView, plan

NOW = 10_000.0
A, B, C = (Target(name, "1") for name in "abc")
A2 = Target("a", "2")
ANYWHERE = "xyz"
"""Sheep have one-letter names, so a string is a set of them."""


def jobs(target, queued=1, *, waited=0.0, priority=0, on=ANYWHERE, claimed=None) -> Demand:
    return Demand(target, frozenset(on), queued, priority, NOW - waited, claimed)


def empty(name, **fields) -> SheepView:
    return SheepView(name, SheepState.EMPTY, **fields)


def loading(name, target, **fields) -> SheepView:
    return SheepView(name, SheepState.LOADING, target, since=NOW, **fields)


def idle(name, target, *, rested=500.0, **fields) -> SheepView:
    return SheepView(name, SheepState.IDLE, target, NOW - 1000, took=10, idle_since=NOW - rested, **fields)


def busy(name, target, *, turn=1000.0, priority=0, **fields) -> SheepView:
    """Its load took 10 s, so its least turn is 40 s; `turn` is how long it has been at work."""
    return SheepView(name, SheepState.BUSY, target, NOW - turn, took=10, held=1, priority=priority, **fields)


def measured(*, load=10.0, run=1.0, wake=0.5, visits=1.0, ago=0.0) -> Profile:
    return Profile(load=load, wake=wake, run=run, last_used=NOW - ago, visits=visits)


def moves(demand, flock, profiles=None, **policy) -> dict[str, Target | None]:
    return {each.sheep: each.target for each in plan(NOW, demand, flock, profiles or {}, Policy(**policy))}

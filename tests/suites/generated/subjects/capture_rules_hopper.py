"""`capture_rules` for green contexts, conditions, the occupancy of clusters and tensor maps."""

from __future__ import annotations

from functools import partial

from driver import Driver
from program import Scripts
from subjects.arguments import GREEN, HOPPER, Things
from subjects.capture_rules import each_trial, script


def in_primary(cu: Driver, *, is_green: bool) -> None:
    """The calls of green contexts, while their primary one captures, or the very one they name."""
    cu.ctx = cu.primary()
    t = Things(cu)
    if is_green:
        cu.ctx = t.green.context
        cu.setup.cuCtxSetCurrent(cu.ctx)
    each_trial(t, sorted(GREEN))


MIX = Scripts(
    [
        *(partial(script, sorted(group)) for group in (HOPPER, GREEN)),
        *(partial(in_primary, is_green=is_green) for is_green in (False, True)),
    ]
)

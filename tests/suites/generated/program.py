"""What the steps of a generated program share."""

from __future__ import annotations

import copy
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from driver import Driver
from values import LEGACY, NULL, PER_THREAD, Ref, hidden

T = TypeVar("T")
OK = "CUDA_SUCCESS"


class Skip(Exception):
    """The step needs something that the program does not have yet."""


@dataclass(eq=False)
class Thing:
    """A live handle or allocation. It dies with `context`, if it has one."""

    ref: Ref
    kind: str
    context: Ref | None
    size: int = 0
    facts: dict[str, Any] = field(default_factory=dict)


class Program:
    def __init__(self, cu: Driver, seed: str) -> None:
        self.cu = cu
        self.random = random.Random(seed)
        self.things: list[Thing] = []
        self.contexts = [cu.ctx]
        self.stack = [cu.ctx]
        self.state: dict[str, Any] = defaultdict(lambda: None)

    def one(self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def mostly(self, right: T, *wrong: T) -> T:
        """`right`, or now and then one of `wrong`."""
        return self.one(*wrong) if self.chance(0.08) else right

    def below(self, limit: int) -> int:
        return self.random.randrange(max(limit, 1))

    def keep(
        self, ref: Ref, kind: str, size: int = 0, *, owned: bool = True, **facts: Any
    ) -> Thing:
        """Remembers what a call made in the current context. If the call failed, the step ends."""
        if not ref:
            raise Skip
        thing = Thing(ref, kind, self.stack[-1] if owned and self.stack else None, size, facts)
        self.things.append(thing)
        return thing

    def all(self, *kinds: str) -> list[Thing]:
        return [thing for thing in self.things if thing.kind in kinds]

    def pick(self, *kinds: str) -> Thing:
        return self.among(self.all(*kinds))

    def among(self, choices: Sequence[T]) -> T:
        if not choices:
            raise Skip
        return self.one(*choices)

    def forget_if(self, result: str, thing: Thing) -> None:
        if result == OK:
            self.things.remove(thing)

    def need_context(self) -> Ref:
        if not self.stack:
            raise Skip
        return self.stack[-1]

    def stream(self) -> Ref:
        """A created stream of any context, or a default one."""
        return self.one(NULL, LEGACY, PER_THREAD, *(thing.ref for thing in 2 * self.all("stream")))

    def settle(self) -> None:
        """Waits for all work, with calls that are not noted."""
        for context in self.contexts:
            self.cu.setup.cuCtxPushCurrent_v2(context)
            self.cu.setup.cuCtxSynchronize()
            self.cu.setup.cuCtxPopCurrent_v2(hidden)


Step = Callable[[Program], object]


@dataclass(frozen=True)
class Mix:
    """`programs` programs of `length` steps each. `after_step` keeps them free of races."""

    steps: list[Step]
    programs: int
    length: int
    after_step: Step = Program.settle

    def run(self, cu: Driver, seed: str) -> None:
        program = Program(cu, seed)
        for _ in range(self.length):
            try:
                program.one(*self.steps)(program)
            except Skip:
                pass
            self.after_step(program)


class Steps(list[Step]):
    """Collects steps: `step = Steps()`, then `@step(weight)`."""

    def __call__(self, weight: int = 1) -> Callable[[Step], Step]:
        def add(function: Step) -> Step:
            self.extend([function] * weight)
            return function

        return add


@dataclass(frozen=True)
class Scripts:
    """In place of a mix: one program for each script, with nothing left to chance."""

    scripts: Sequence[Callable[[Driver], object]]

    @property
    def programs(self) -> int:
        return len(self.scripts)

    def run(self, cu: Driver, seed: str) -> None:
        self.scripts[int(seed.rpartition(".")[2])](cu)


def code_of(cu: Driver, export: str, *args: Any) -> str:
    """Makes a call that may fail and is not noted, and gives its code without `CUDA_ERROR_`."""
    seen: list[str] = []
    view: Any = copy.copy(cu)
    view.note = lambda _, text: seen.append(text)
    view.call(export, *args)
    return seen[0].split()[0].removeprefix("CUDA_").removeprefix("ERROR_")


def about(cu: Driver, what: str) -> Driver:
    """The same driver, whose labels have `what` in place of the arguments."""
    view: Any = copy.copy(cu)
    view.note = lambda label, text: cu.note(f"{label.partition('(')[0]}({what})", text)
    found: Driver = view
    return found

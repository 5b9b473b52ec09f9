"""Each rule of the tensor map encoders from both sides, alone and with the others."""

from __future__ import annotations

import ctypes
import random
import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

from driver import Driver
from program import Scripts, about, code_of
from values import NULL, Blob, Ref

TILED, IM2COL, WIDE = (f"cuTensorMapEncode{kind}" for kind in ("Tiled", "Im2col", "Im2colWide"))
U8, U16, F32, F64 = 0, 1, 7, 8
# The bytes of each type of element. The packed ones follow, then one that does not exist.
BYTES = 1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4
TYPES, INTERLEAVES, SWIZZLES = range(len(BYTES) + 4), range(4), range(8)
LAYOUTS = (0, 0), (0, 1), (0, 3), (1, 0), (1, 2), (2, 1)  # Interleaves with a swizzle.
MAP_BYTES = 128

# A list is cut to its rank by the driver, and continued here with its last value.
RIGHT: dict[str, Any] = {
    "type": U16,
    "rank": 3,
    "address": 0,
    "sizes": [64],
    "strides": [1 << 10, 1 << 16, 1 << 22, 1 << 28],
    "box": [16, 2],
    "lower": [0],
    "upper": [0],
    "channels": 16,
    "pixels": 8,
    "steps": [1],
    "interleave": 0,
    "mode": 0,
    "swizzle": 0,
    "promotion": 0,
    "fill": 0,
}
CODES = {"sizes": "Q", "strides": "Q", "box": "I", "lower": "i", "upper": "i", "steps": "I"}
ORDERS = {
    TILED: "box steps interleave",
    IM2COL: "lower upper channels pixels steps interleave",
    WIDE: "lower upper channels pixels steps interleave mode",
}
Changes = dict[str, Any]


def place(cu: Driver) -> Ref:
    return cu.host(b"\xab" * 4096)


def arguments(export: str, at: Ref, memory: Ref, **changes: Any) -> tuple[Any, ...]:
    """`address` is an offset into `memory`, unless it is a `Ref`."""

    def value_of(name: str) -> Any:
        value = changes.get(name, RIGHT[name])
        if name == "address":
            return value if isinstance(value, Ref) else memory + value
        if name not in CODES or value is None:
            return value
        if export == WIDE and name in ("lower", "upper"):
            return value[0]
        return Blob(name, struct.pack(f"8{CODES[name]}", *(value + 8 * value[-1:])[:8]))

    names = f"type rank address sizes strides {ORDERS[export]} swizzle promotion fill"
    return at, *map(value_of, names.split())


def spelled(changes: Changes) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in changes.items())


def each(export: str, cases: list[Changes], cu: Driver) -> None:
    at, memory = place(cu), cu.alloc(4096)
    for changes in cases:
        about(cu, spelled(changes)).call(export, *arguments(export, at, memory, **changes))


def grid(**choices: Any) -> Iterator[Changes]:
    return (dict(zip(choices, values)) for values in product(*choices.values()))


def at_each_index(name: str, values: tuple[int, ...], ranks: range) -> Iterator[Changes]:
    """Also just past the rank, where the driver must not look."""
    right = (RIGHT[name] + 5 * RIGHT[name][-1:])[:6]
    for rank, value in product(ranks, values):
        for index in range(rank + 1):
            yield {"rank": rank, name: [*right[:index], value, *right[index + 1 :]]}


def address_of(value: int) -> Ref:
    return Ref(value, hex(value))


ADDRESSES = [
    *(1, 8, 16, 32, 48, 64, 4096, NULL),
    *(address_of((1 << bits) - less) for bits in (12, 47, 48, 49, 56, 57, 63) for less in (32, 0)),
]


def shared_rules(ranks: range, row: str) -> Iterator[Changes]:
    """`row` names what gives the innermost length of a copy."""

    def rows(*lengths: int) -> dict[str, Any]:
        return {row: [[length, 2] if row == "box" else length for length in lengths]}

    yield from grid(rank=range(8), interleave=INTERLEAVES, swizzle=(0, 1))
    yield from grid(type=TYPES, interleave=INTERLEAVES, swizzle=SWIZZLES)
    yield from grid(type=TYPES, fill=(0, 1, 2), interleave=(0, 1))
    yield from grid(type=TYPES[-4:], sizes=[[128]], swizzle=(0, 3, 4), **rows(32, 128))
    yield from grid(promotion=range(6))
    for name in ("type", "mode", "interleave", "swizzle", "promotion", "fill"):
        yield from grid(**{name: (-1, 256)})
    yield from at_each_index("sizes", (0, 1, 1 << 31, 1 << 32, (1 << 32) + 1, 1 << 63), ranks)
    yield from at_each_index("strides", (0, 8, 16, (1 << 40) - 16, 1 << 40, 1 << 63), ranks)
    yield from at_each_index("steps", (0, 2, 8, 9, 257), ranks)
    lengths = 0, 1, 2, 3, 4, 8, 12, 16, 17, 24, 32, 33, 48, 64, 65, 80, 128, 144, 256, 257, 272
    for interleave, swizzle in product(range(3), range(4)):
        layout = {"interleave": [interleave], "swizzle": [swizzle]}
        yield from grid(**layout, type=(U8, U16, F32, F64), **rows(*lengths))
        yield from grid(**layout, address=ADDRESSES)
        yield from grid(**layout, strides=([8], [16], [32], [48], [1024, 16], [1024, 48]))
        yield from grid(**layout, steps=([0, 1], [2, 1], [3, 1], [8, 1], [9, 1]), **rows(8, 16, 32))
        yield from grid(**layout, sizes=([1, 64], [7, 64], [8, 64], [16, 64], [1 << 32, 64]))
    yield from grid(type=range(len(BYTES)), swizzle=(0, 1), **rows(2, 4, 8, 16, 32, 64))


def tiled_rules() -> Iterator[Changes]:
    yield from shared_rules(range(1, 6), "box")
    yield from at_each_index("box", (0, 1, 8, 65, 256, 257, 1 << 16), range(1, 6))
    # Their bytes overflow 32 bits, or a step is longer than its side.
    boxes = [256], [256, 256, 256, 128, 1], [16, 256, 256, 256, 16], [256, 256, 256, 1]
    yield from grid(rank=(4, 5), box=boxes, steps=([1], [1, 1, 1, 2]))


def im2col_rules() -> Iterator[Changes]:
    yield from shared_rules(range(3, 6), "channels")
    yield from grid(pixels=(0, 1, 3, 256, 257, 1024, 1025, 1 << 16), rank=(3, 5), mode=range(3))
    yield from grid(type=[F32], channels=[256], pixels=(228, 229), mode=(0, 1))
    edges = tuple(sign * (1 << bits) - less for bits in (4, 7, 15) for sign, less in EDGES)
    for corner in ("lower", "upper"):
        for changes in at_each_index(corner, edges, range(3, 6)):
            yield changes | {"sizes": [1 << 17]}
    # The corners meet along one dimension.
    for rank, interleave, axis in product((3, 4, 5), (0, 1), range(5)):
        sizes = [4 if index == axis else 64 for index in range(5)]
        for index, (lower, upper) in product(range(rank - 2), MEETINGS):
            yield {
                "rank": rank,
                "interleave": interleave,
                "sizes": sizes,
                "lower": [*index * [0], lower, 0],
                "upper": [*index * [0], upper, 0],
            }
    for size in ((1 << 31) - 1, 1 << 31, (1 << 31) + 1, (1 << 32) - 1, 1 << 32):
        yield from grid(sizes=[[64, size, 64]], lower=([-2], [0], [2]), upper=([-2], [0], [2]))


EDGES = (1, 1), (1, 0), (-1, 0), (-1, 1)
MEETINGS = (3, 0), (4, 0), (5, 0), (0, -3), (0, -4), (0, -5), (2, -2), (6, 3), (-6, -9)


def mixed(export: str) -> Iterator[Changes]:
    """Several edges at once, for the rules that nobody has written down."""
    dice = random.Random(export)

    def some(*values: int) -> list[int]:
        return dice.choices(values, k=5)

    for _ in range(1500):
        changes: Changes = {
            "type": dice.randrange(len(BYTES)),
            "rank": dice.choice((1, 2, 3, 3, 4, 4, 5, 5) if export == TILED else (3, 4, 5)),
            "address": dice.choice((0, 0, 16, 32)),
            "sizes": some(1, 5, 16, 64, 1000, 1 << 20),
            "strides": some(0, 32, 32, 48, 4096, 4096, 1 << 39)[:4],
            "steps": some(1, 1, 1, 2, 3, 8),
            "interleave": dice.choice((0, 0, 1, 2)),
            "swizzle": dice.choice((0, 0, 1, 1, 2, 3)),
            "promotion": dice.randrange(4),
            "fill": int(dice.random() < 0.2),
        }
        row = dice.choice((2, 4, 8, 16, 16, 32, 32, 64, 256))
        if export == TILED:
            yield changes | {"box": [row, *some(1, 2, 3, 7, 16, 100, 256)[:4]]}
        else:
            corners = {name: some(-16, -2, -1, 0, 0, 0, 1, 15)[:3] for name in ("lower", "upper")}
            yield changes | corners | {"channels": row, "pixels": dice.choice((1, 7, 128, 1024))}


def largest(cu: Driver) -> None:
    """The two copies between which the driver begins to refuse, if it does."""
    at, memory = place(cu), cu.alloc(4096)
    by_area = {y * z: (y, z) for y, z in product(range(1, 257), repeat=2)}
    areas = [by_area[area] for area in sorted(by_area)]
    for kind, (interleave, swizzle), steps in product(
        (U8, F32, F64), LAYOUTS, ([1], [2, 1], [1, 2, 1], [1, 3])
    ):
        fixed = {"type": kind, "interleave": interleave, "swizzle": swizzle, "steps": steps}
        for row in (16 // BYTES[kind], 32 // BYTES[kind], 256):
            series: dict[str, list[Changes]] = {
                TILED: [{"box": [row, *area]} for area in areas],
                IM2COL: [{"channels": row, "pixels": pixels} for pixels in range(1, 1025)],
            }
            for export, sizes in series.items():
                args = partial(arguments, export, at, memory, **fixed)
                first = first_refused(cu, export, args, sizes)
                for changes in sizes[max(first - 1, 0) : first + 1]:
                    about(cu, spelled(fixed | changes)).call(export, *args(**changes))


def first_refused(cu: Driver, export: str, args: Any, sizes: list[Changes]) -> int:
    return bisect_left(
        sizes, True, key=lambda size: code_of(cu, export, *args(**size)) != "SUCCESS"
    )


MISTAKES: list[Changes] = [
    *grid(rank=(0, 2, 6)),
    *grid(address=(8, NULL, address_of(1 << 57))),
    *grid(type=(13, 16)),
    *grid(swizzle=(4, 7)),
    *({name: None} for name in ("sizes", "strides", "steps")),
    *({name: [0]} for name in ("sizes", "box", "steps")),
    *({name: 9} for name in ("interleave", "mode", "promotion", "fill")),
    *({"strides": [8]}, {"lower": [64]}, {"channels": 0}, {"pixels": 0}, {"fill": 1}),
    {"rank": 2, "interleave": 1},
]


def written(at: Ref) -> str:
    data = ctypes.string_at(at, 2 * MAP_BYTES)
    halves = data[:MAP_BYTES], data[MAP_BYTES:]
    return " ".join("untouched" if set(half) == {0xAB} else "written" for half in halves)


def places(cu: Driver) -> None:
    memory = cu.alloc(4096)
    kinds = {"pinned": cu.pinned(), "managed": cu.managed(), "pageable": cu.host()}
    for export in ORDERS:
        for offset in (0, 1, 8, 16, 32, 64):
            at = place(cu) + offset
            about(cu, f"at {offset}").call(export, *arguments(export, at, memory))
            cu.note("the map and what follows", written(at))
        for wrong in MISTAKES:
            at = place(cu)
            about(cu, spelled(wrong)).call(export, *arguments(export, at, memory, **wrong))
            cu.note("the map and what follows", written(at))
        for kind, tensor in kinds.items():
            about(cu, f"of {kind} memory").call(export, *arguments(export, place(cu), tensor))
    at, idle = place(cu), cu.thread()
    for export, rank in product(ORDERS, (0, 3)):
        args = arguments(export, at, memory, rank=rank)
        about(idle, f"no context, rank {rank}").call(export, *args)
    about(idle, "no context").cuTensorMapReplaceAddress(at, memory)
    cu.setup.cuCtxDestroy_v2(cu.ctx)
    gone = cu.context()
    idle.setup.cuCtxSetCurrent(gone)
    cu.setup.cuCtxDestroy_v2(gone)
    for export in ORDERS:
        about(idle, "destroyed context").call(export, *arguments(export, at, memory))
    about(idle, "destroyed context").cuTensorMapReplaceAddress(at, memory)


def replacing(cu: Driver) -> None:
    memory = cu.alloc(4096)
    for export, (interleave, swizzle) in product((TILED, IM2COL), LAYOUTS):
        layout = {"interleave": interleave, "swizzle": swizzle}
        for address in ADDRESSES:
            at, to = place(cu), address if isinstance(address, Ref) else memory + address
            cu.setup.call(export, *arguments(export, at, memory, **layout))
            before = ctypes.string_at(at, MAP_BYTES)
            about(cu, f"{export}, {spelled(layout)}, {to!r}").cuTensorMapReplaceAddress(at, to)
            cu.note("the map is changed", ctypes.string_at(at, MAP_BYTES) != before)
    for offset in (8, 16, 32, 64):
        moved = place(cu) + offset
        ctypes.memmove(int(moved), int(at), MAP_BYTES)
        about(cu, f"a copy at {offset}").cuTensorMapReplaceAddress(moved, memory)
    for byte in (0, 0xAB, 0xFF):
        about(cu, f"bytes of {byte}").cuTensorMapReplaceAddress(
            cu.host(bytes([byte]) * 128), memory
        )


def missing(cu: Driver) -> None:
    """The driver crashes on missing corners, and on a rank that is far too high."""
    memory = cu.alloc(4096)
    for export in (TILED, IM2COL, WIDE):
        about(cu, "no map").call(export, *arguments(export, NULL, memory))
        lists = "sizes", "strides", "box", "steps"
        each(export, [{"rank": rank, name: None} for rank in (1, 3) for name in lists], cu)


MIX = Scripts(
    [
        lambda cu: each(TILED, [*tiled_rules(), *mixed(TILED)], cu),
        lambda cu: each(IM2COL, [*im2col_rules(), *mixed(IM2COL)], cu),
        lambda cu: each(WIDE, [*im2col_rules(), *mixed(WIDE)], cu),
        largest,
        places,
        replacing,
        missing,
    ]
)

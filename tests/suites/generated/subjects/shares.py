"""Shares of a device's multiprocessors, and green contexts of them, for the scripts that need one."""

from __future__ import annotations

from ctypes import Structure, c_char, c_int, c_uint
from typing import Any, NamedTuple

from driver import Driver
from values import Ref, fields, out

MULTIPROCESSORS = 1
DEFAULT_STREAM = NON_BLOCKING = 1
IGNORE_COSCHEDULING, LARGEST_CLUSTERS = 1, 2
UNTOUCHED = 0x77


class Resource(Structure):
    _fields_ = (
        ("type", c_int),
        ("internal", c_char * 92),
        *fields("count least step", c_uint),
        ("rest", c_char * 36),
    )

    def __repr__(self) -> str:
        return "resource"

    def facts(self) -> Any:
        if self.type == UNTOUCHED:
            return "untouched"
        return [self.count, self.least, self.step] if self.type else "invalid"


def blank() -> Resource:
    return Resource(type=UNTOUCHED)


def array(*resources: Resource) -> Any:
    return (Resource * len(resources))(*resources)


def whole(cu: Driver) -> Resource:
    cu.setup.cuDeviceGetDevResource(0, resource := blank(), MULTIPROCESSORS)
    return resource


def split(cu: Driver, least: int, count: int = 1, flags: int = 0) -> list[Resource]:
    """So many parts of the device, then what is left."""
    parts, rest = (Resource * count)(), blank()
    cu.setup.cuDevSmResourceSplitByCount(parts, c_uint(count), whole(cu), rest, flags, least)
    return [*parts, rest]


def descriptor(cu: Driver, *resources: Resource) -> Any:
    return cu.setup.cuDevResourceGenerateDesc(out, array(*resources), len(resources))


class Green(NamedTuple):
    handle: Ref
    context: Ref
    stream: Ref


def green(cu: Driver, *resources: Resource) -> Green:
    handle = cu.setup.cuGreenCtxCreate(out, descriptor(cu, *resources), 0, DEFAULT_STREAM)
    context = cu.setup.cuCtxFromGreenCtx(out, handle)
    return Green(handle, context, cu.setup.cuGreenCtxStreamCreate(out, handle, NON_BLOCKING, 0))

"""Every export, with right arguments, during each kind of capture."""

from __future__ import annotations

import re
from ctypes import c_int, c_uint64
from functools import partial
from pathlib import Path
from typing import NamedTuple

from driver import Driver
from program import Scripts, code_of
from subjects.arguments import ARGUMENTS, BEFORE_CUDA_4, GREEN, HOPPER, SHARING, Things, room
from values import LEGACY, NULL, PER_THREAD, Ref, out

MODES = "global", "thread-local", "relaxed"


class Setting(NamedTuple):
    mode: str | None  # The capture's, if there is one.
    thread: str = "same"
    thread_mode: str = "global"
    is_blocking: bool = False

    def __str__(self) -> str:
        if not self.mode:
            return "with no capture"
        stream = "blocking" if self.is_blocking else "non-blocking"
        return f"{self.mode} capture of a {stream} stream, {self.thread} thread, {self.thread_mode}"


SETTINGS = [
    Setting(None),
    *(Setting(mode, thread) for mode in MODES for thread in ("same", "other")),
    Setting("global", "same", "relaxed"),
    Setting("global", "other", "thread-local"),
    Setting("relaxed", is_blocking=True),
]
OPERANDS = "captured stream", "other stream", "legacy stream"
OWN_STREAM = "the thread's captured stream"
EXPORTS = set((Path(__file__).parents[2] / "behaviour/exports.txt").read_text().split())


def trial(t: Things, other: Driver, export: str, setting: Setting, operand: str) -> None:
    cu, setup = t.cu, t.make
    caller = t.caller = cu if setting.thread == "same" else other
    made = cu.stream(int(not setting.is_blocking)), cu.stream(1)
    captured = PER_THREAD if operand == OWN_STREAM else made[0]
    t.operand = NULL if operand == OWN_STREAM else (*made, LEGACY)[OPERANDS.index(operand)]
    t.uses_stream = False
    args = ARGUMENTS[re.sub("_pt(sz|ds)$", "", export)](t)
    setup.cuCtxSynchronize()

    caller.setup.cuThreadExchangeStreamCaptureMode(c_int(MODES.index(setting.thread_mode)))
    if setting.mode:
        setup.cuStreamBeginCapture_v2(captured, MODES.index(setting.mode))
    seen = code_of(caller, export, *args)
    if export == "cuGraphicsGLRegisterBuffer" and "CAPTURE" not in seen:
        seen = "no OpenGL"  # The code for that depends on the machine.
    caller.setup.cuCtxSetCurrent(cu.ctx)
    caller.setup.cuThreadExchangeStreamCaptureMode(c_int(0))
    if setting.mode:
        graph = c_uint64()
        seen += f", end {code_of(cu, 'cuStreamEndCapture', captured, graph)}"
        if graph.value:
            seen += f", {setup.cuGraphGetNodes(Ref(graph.value, 'graph'), None, out)} nodes"
    cu.note(f"{export}({operand if t.uses_stream else ''}), {setting}", seen)

    # The call may have begun a capture of its own.
    for stream in (*made, PER_THREAD):
        code_of(cu, "cuStreamIsCapturing", stream, status := c_int())
        if status.value:
            code_of(cu, "cuStreamEndCapture", stream, room())
    for stream in made:
        setup.cuStreamDestroy_v2(stream)
    if export.startswith("cuCtxCreate") and args[0][0]:
        setup.cuCtxDestroy_v2(Ref(args[0][0], "context"))
        caller.setup.cuCtxSetCurrent(cu.ctx)
    link = args[-1][0] if export.startswith("cuLinkCreate") else t.open_link
    if link and export != "cuLinkDestroy":
        caller.setup.cuLinkDestroy(Ref(link, "link"))
    t.open_link = NULL


def script(exports: list[str], cu: Driver) -> None:
    each_trial(Things(cu), exports)


def each_trial(t: Things, exports: list[str]) -> None:
    cu, other = t.cu, t.cu.thread()
    other.setup.cuCtxSetCurrent(cu.ctx)
    for export in exports:
        for operand in OPERANDS:
            for setting in SETTINGS:
                trial(t, other, export, setting, operand)
            if not t.uses_stream:
                break
        for twin in sorted({f"{export}_ptsz", f"{export}_ptds"} & EXPORTS):
            for mode in MODES:
                trial(t, other, twin, Setting(mode, is_blocking=True), OWN_STREAM)


# Making and ending contexts is slow, and resetting one disturbs the calls after it.
APART = sorted(name for name in ARGUMENTS if name.startswith(("cuCtxCreate", "cuCtxDestroy")))
PRIMARY = sorted(name for name in ARGUMENTS if name.startswith("cuDevicePrimaryCtxRe"))
LINKS = sorted(name for name in ARGUMENTS if name.startswith("cuLink"))
# These leave attachments, launch settings and imports behind, so each has a program to itself.
ALONE = [*SHARING, *BEFORE_CUDA_4]
REST = sorted(ARGUMENTS.keys() - {*APART, *PRIMARY, *LINKS, *ALONE, *HOPPER, *GREEN})
GROUPS = [APART, PRIMARY, LINKS, *(REST[start::6] for start in range(6))]
GROUPS += [[name] for name in ALONE]
MIX = Scripts([partial(script, group) for group in GROUPS])

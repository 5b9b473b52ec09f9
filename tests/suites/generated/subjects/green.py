"""Splitting a device, and what a green context shares with the primary one.

How many parts a split gives depends on the board, so no script asks for nearly all of the device.
"""

from __future__ import annotations

import ctypes
import struct
import time
from collections.abc import Callable
from ctypes import c_size_t, c_uint
from functools import partial
from itertools import product
from typing import Any

from driver import Driver
from kernels import NOOP, STORE, Ptx
from program import OK, Scripts, about, code_of
from subjects.clusters import COOPERATIVE, NON_PORTABLE, Witness, config
from subjects.conditionals import Builder
from subjects.shares import (
    DEFAULT_STREAM,
    IGNORE_COSCHEDULING,
    LARGEST_CLUSTERS,
    MULTIPROCESSORS,
    NON_BLOCKING,
    Green,
    Resource,
    array,
    blank,
    descriptor,
    green,
    split,
    whole,
)
from values import (
    LEGACY,
    NULL,
    PER_THREAD,
    KernelNode,
    Ref,
    UpdateInfo,
    hidden,
    out,
    out_ref,
    params,
    shape,
)

BLOCKS = 2048
WHERE = Ptx(
    "where",
    """
.visible .entry where(.param .u64 ids) {
    .reg .u64 %ids;
    .reg .u32 %block, %id;
    ld.param.u64 %ids, [ids];
    mov.u32 %block, %ctaid.x;
    mov.u32 %id, %smid;
    mad.wide.u32 %ids, %block, 4, %ids;
    st.global.u32 [%ids], %id;
}""",
)


def two_greens(cu: Driver) -> tuple[Ref, Green, Green]:
    """The primary context, which is left current, and two green ones."""
    primary, (first, second, _) = cu.primary(), split(cu, 16, 2)
    return primary, green(cu, first), green(cu, second)


def resource_of(cu: Driver, export: str, owner: Any, kind: int = MULTIPROCESSORS) -> Resource:
    cu.call(export, owner, resource := blank(), kind)
    cu.note("resource", resource.facts())
    return resource


def resources(cu: Driver) -> None:
    primary, first, _ = two_greens(cu)
    owners = [
        *(("cuDeviceGetDevResource", device) for device in (0, -1, 99)),
        *(("cuCtxGetDevResource", context) for context in (cu.ctx, primary, first.context)),
        ("cuGreenCtxGetDevResource", first.handle),
    ]
    for caller, (export, owner), kind in product((cu, cu.thread()), owners, (0, 1, 2, 99)):
        resource_of(caller, export, owner, kind)
    for (export, owner), kind in product(owners, (0, 1)):
        cu.call(export, owner, None, kind)
    for export in ("cuCtxGetDevResource", "cuGreenCtxGetDevResource"):
        resource_of(cu, export, None)


def try_split(cu: Driver, what: str, of: Resource, least: int, flags: int, most: int = 1) -> None:
    parts, count, rest = array(*(blank() for _ in range(most + 1))), c_uint(most), blank()
    splitter = about(cu, f"{what}: {most} of {least}, flags {flags}")
    splitter.cuDevSmResourceSplitByCount(parts, count, of, rest, flags, least)
    cu.note("parts", [count.value, [part.facts() for part in parts], rest.facts()])


def splits(cu: Driver) -> None:
    device = whole(cu)
    sizes = *range(19), 23, 24, 25, 32, 33, 64, device.count, device.count + 1, 1 << 31
    for flags, least in product((0, 1, 2, 3, 4, 5, 7, 8), sizes):
        try_split(cu, "the device", device, least, flags)
    for flags, least, most in product(range(3), (2, 8, 16), (0, 2, 4)):
        try_split(cu, "the device", device, least, flags, most)
    for least in (0, 2, 3, 8, 16, 50, device.count, device.count + 1):
        counter, rest = about(cu, f"counting those of {least}"), blank()
        counter.cuDevSmResourceSplitByCount(None, out, device, rest, IGNORE_COSCHEDULING, least)
        cu.note("the rest is written", rest.facts() != "untouched")
    part, rest = split(cu, 32)
    for what, resource in {"a part": part, "a rest": rest, "zeros": Resource()}.items():
        try_split(cu, what, resource, 8, 0)
    try_split(cu.thread(), "with no context", device, 8, 0)
    cu.cuDevSmResourceSplitByCount(blank(), c_uint(1), device, None, 0, 8)
    cu.cuDevSmResourceSplitByCount(blank(), None, device, None, 0, 8)
    cu.cuDevSmResourceSplitByCount(blank(), c_uint(1), None, None, 0, 8)


def splits_of_greens(cu: Driver) -> None:
    cu.primary()
    for made_with in (0, IGNORE_COSCHEDULING):
        context = green(cu, split(cu, 16, 1, made_with)[0])
        own = resource_of(cu, "cuGreenCtxGetDevResource", context.handle)
        for flags, least, most in product(range(3), (0, 2, 8, 10, 16, 17), (1, 2)):
            try_split(cu, f"16 by {made_with}", own, least, flags, most)
        parts = array(blank())
        if cu.cuDevSmResourceSplitByCount(parts, c_uint(1), own, None, made_with, 8) == OK:
            resource_of(cu, "cuGreenCtxGetDevResource", green(cu, parts[0]).handle)


def descriptors(which: slice, cu: Driver) -> None:
    primary, (a, b, c, rest), again = cu.primary(), split(cu, 8, 3), split(cu, 8, 3)
    fine = split(cu, 2, 2, IGNORE_COSCHEDULING)
    of_green = resource_of(cu, "cuGreenCtxGetDevResource", green(cu, a).handle)
    lists = {
        "the device": [whole(cu)],
        "a context's": [resource_of(cu, "cuCtxGetDevResource", primary)],
        "a plain context's": [resource_of(cu, "cuCtxGetDevResource", cu.ctx)],
        "a green context's": [of_green],
        "a part": [b],
        "two parts": [a, b],
        "two apart, backwards": [c, a],
        "the rest": [rest],
        "a part and the rest": [a, rest],
        "all": [a, b, c, rest],
        "a fine part": fine[:1],
        "two fine parts": fine[:2],
        "of two equal splits": [a, again[1]],
        "of two splits": [b, fine[0]],
        "a part and the device": [a, whole(cu)],
        "a part and a green context's": [b, of_green],
        "the device twice": [whole(cu), whole(cu)],
        "a part twice": [a, a],
        "a part and zeros": [a, Resource()],
        "zeros": [Resource()],
    }
    for what, given in list(lists.items())[which]:
        maker = about(cu, what)
        described = maker.cuDevResourceGenerateDesc(hidden, array(*given), len(given))
        if described and (made := maker.cuGreenCtxCreate(hidden, described, 0, DEFAULT_STREAM)):
            resource_of(maker, "cuGreenCtxGetDevResource", made)
            maker.cuGreenCtxDestroy(made)
    cu.cuDevResourceGenerateDesc(None, a, 1)


def creation(cu: Driver) -> None:
    state = partial(cu.cuDevicePrimaryCtxGetState, 0, out, out)
    part = split(cu, 16)[0]
    state()
    made = green(cu, part)
    state()
    cu.cuCtxGetCurrent(out)
    cu.cuCtxFromGreenCtx(out, made.handle)
    cu.setup.cuDevicePrimaryCtxRetain(out, 0)
    cu.cuDevicePrimaryCtxRelease_v2(0)
    state()
    cu.cuStreamDestroy_v2(made.stream)
    cu.cuGreenCtxDestroy(made.handle)
    state()
    cu.primary()
    for device, flags in product((0, -1, 99), (0, 1, 2, 3)):
        about(cu, f"{device}, {flags}").cuGreenCtxCreate(
            hidden, descriptor(cu, part), device, flags
        )
    reused = descriptor(cu, part)
    for caller in (cu, cu, cu.thread()):
        about(caller, "one descriptor").cuGreenCtxCreate(hidden, reused, 0, DEFAULT_STREAM)
    made = green(cu, part)
    for flags, priority in product(range(4), (0, -2, -99, 5)):
        maker = about(cu, f"{flags}, {priority}")
        if stream := maker.cuGreenCtxStreamCreate(hidden, made.handle, flags, priority):
            maker.cuStreamGetFlags(stream, out)
            maker.cuStreamGetPriority(stream, out)
    wrong = about(cu, "null")
    wrong.cuGreenCtxCreate(None, reused, 0, DEFAULT_STREAM)
    wrong.cuCtxFromGreenCtx(None, made.handle)
    wrong.cuGreenCtxStreamCreate(None, made.handle, NON_BLOCKING, 0)
    wrong.cuStreamGetGreenCtx(made.stream, None)
    wrong.cuGreenCtxGetId(made.handle, None)
    wrong.cuGreenCtxRecordEvent(made.handle, None)
    wrong.cuGreenCtxWaitEvent(made.handle, None)
    event = cu.event()
    cu.cuGreenCtxDestroy(None)
    cu.cuCtxFromGreenCtx(out, None)
    cu.cuGreenCtxStreamCreate(hidden, None, NON_BLOCKING, 0)
    cu.cuGreenCtxRecordEvent(None, event)
    cu.cuGreenCtxWaitEvent(None, event)
    if bare := cu.cuGreenCtxCreate(hidden, None, 0, DEFAULT_STREAM):
        resource_of(about(cu, "with no descriptor"), "cuGreenCtxGetDevResource", bare)


def unconverted(cu: Driver) -> None:
    """A green context's handle as that of a context, before `cuCtxFromGreenCtx` and after."""
    primary = cu.primary()
    made = cu.setup.cuGreenCtxCreate(out, descriptor(cu, split(cu, 8)[0]), 0, DEFAULT_STREAM)
    stream = cu.setup.cuGreenCtxStreamCreate(out, made, NON_BLOCKING, 0)
    for _ in range(2):
        cu.cuCtxSetCurrent(made)
        cu.setup.cuCtxSetCurrent(primary)
        cu.cuCtxGetId(made, hidden)
        cu.cuCtxSynchronize_v2(made)
        resource_of(cu, "cuCtxGetDevResource", made)
        cu.cuStreamGetCtx(stream, out)
        cu.cuCtxSetCurrent(made)
        cu.setup.cuCtxSetCurrent(primary)
        cu.cuCtxFromGreenCtx(out, made)
    cu.cuCtxFromGreenCtx(out, primary)
    cu.cuGreenCtxGetId(primary, hidden)


def default_streams(cu: Driver) -> None:
    _, first, _ = two_greens(cu)
    cu.setup.cuCtxSetCurrent(first.context)
    kernel, memory = cu.kernel(NOOP), cu.alloc()
    for stream in (NULL, LEGACY, PER_THREAD, cu.stream(0), cu.stream(1)):
        cu.cuStreamGetFlags(stream, out)
        cu.launch(kernel, stream=stream)
        cu.cuLaunchKernel_ptsz(kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, None)
        cu.cuStreamSynchronize(stream)
        cu.cuStreamSynchronize_ptsz(stream)
        cu.cuStreamBeginCapture_v2(stream, 2)
        cu.cuStreamEndCapture(stream, hidden)
    cu.cuMemsetD8_v2_ptds(memory, 1, 8)
    cu.cuMemcpyDtoH_v2_ptds(cu.host(), memory, 8)


def identities(cu: Driver) -> None:
    primary, first, second = two_greens(cu)
    streams = [NULL, LEGACY, PER_THREAD, first.stream, second.stream, cu.stream()]
    cu.setup.cuCtxSetCurrent(first.context)
    streams.append(cu.stream())
    ids: list[int] = []
    for context in (first.context, primary, cu.ctx, NULL):
        cu.cuCtxSetCurrent(context)
        cu.cuCtxGetCurrent(out)
        cu.cuCtxGetDevice(out)
        cu.cuCtxGetFlags(out)
        ids += cu.cuCtxGetId(None, hidden), cu.cuGreenCtxGetId(None, hidden)
        for stream in streams:
            cu.cuStreamGetCtx(stream, out)
            cu.cuStreamGetCtx_v2(stream, out, out)
            cu.cuStreamGetGreenCtx(stream, out)
    for made in (first, second):
        ids += cu.cuCtxGetId(made.context, hidden), cu.cuGreenCtxGetId(made.handle, hidden)
        cu.cuCtxGetApiVersion(made.context, out)
        cu.cuCtxGetDevice_v2(out, made.context)
    cu.note("equal ids", [ids.index(one) for one in ids])


def sharing(cu: Driver) -> None:
    """What is made under each context, used under each other."""
    primary, first, second = two_greens(cu)
    contexts = primary, first.context, second.context, cu.ctx
    for maker in contexts[:2]:
        cu.cuCtxSetCurrent(maker)
        memory, kernel, event, stream = cu.alloc(), cu.kernel(NOOP), cu.event(), cu.stream()
        for user in contexts:
            cu.cuCtxSetCurrent(user)
            cu.cuPointerGetAttribute(out_ref, 1, memory)
            cu.launch(kernel)
            cu.launch(kernel, stream=second.stream)
            cu.cuEventRecord(event, NULL)
            cu.cuEventRecord(event, second.stream)
            cu.cuStreamWaitEvent(stream, event, 0)
            cu.cuGreenCtxRecordEvent(first.handle, event)
            cu.cuGreenCtxWaitEvent(second.handle, event)
            cu.cuCtxRecordEvent(user, event)
            cu.cuCtxSynchronize()
    foreign = cu.event()
    cu.cuGreenCtxRecordEvent(first.handle, foreign)
    cu.cuGreenCtxWaitEvent(first.handle, foreign)
    cu.setup.cuCtxSetCurrent(first.context)
    cu.cuCtxSetLimit(0, 2048)
    cu.cuCtxSetCacheConfig(1)
    cu.cuCtxSetFlags(4)
    cu.cuCtxEnablePeerAccess(primary, 0)
    cu.cuDeviceGetAttribute(out, 16, 0)
    for context in contexts[:3]:
        cu.cuCtxSetCurrent(context)
        cu.cuCtxGetLimit(out, 0)
        cu.cuCtxGetCacheConfig(out)
        cu.cuCtxGetFlags(out)
        cu.cuCtxGetStreamPriorityRange(out, out)


def occupancy(cu: Driver) -> None:
    cu.primary()
    kernel, large = Witness(cu, ""), Witness(cu, "")
    large.set(NON_PORTABLE, 1)
    for count, flags in ((8, 0), (16, LARGEST_CLUSTERS), (4, IGNORE_COSCHEDULING)):
        made, what = green(cu, split(cu, count, 1, flags)[0]), f"{count} by {flags}"
        for way, stream in (("by its stream", made.stream), ("current", NULL)):
            if not stream:
                cu.setup.cuCtxPushCurrent_v2(made.context)
                asker = about(cu, what)
                asker.cuOccupancyMaxPotentialBlockSize(out, out, kernel.function, None, 0, 0)
            for which, blocks, threads in product((kernel, large), (1, 2, 4, 8, 16), (32, 1024)):
                size = blocks, 1, 1
                given = config(size, size, threads=threads, stream=stream)
                which.ask(f"{what} {way}, {blocks} of {threads}", given, is_counted=blocks <= 2)
            for blocks in (2 * count, 2 * count + 1):
                given = config(None, (blocks, 1, 1), (COOPERATIVE, 1), threads=1024, stream=stream)
                kernel.launch(f"{what} {way}, {blocks} cooperating", given)
            # Only what the driver says will fit is run: any other might wait for ever.
            for blocks in (2, 4, 8, 16):
                size = blocks, 1, 1
                given = config(size, size, stream=stream)
                fitting = c_uint()
                code_of(cu, "cuOccupancyMaxActiveClusters", fitting, large.function, given)
                cu.setup.cuStreamBeginCapture_v2(made.stream, 2)
                captured = large.about(f"{what}, a captured cluster of {blocks}")
                given_there = config(size, size, stream=made.stream)
                captured.cuLaunchKernelEx(given_there, large.function, large.args, None)
                if graph := captured.cuStreamEndCapture(made.stream, hidden):
                    captured.cuGraphInstantiateWithFlags(hidden, graph, 0)
                if fitting.value:
                    large.launch(f"{what} {way}, a cluster of {blocks}", given)
        cu.setup.cuCtxPopCurrent_v2(None)


def graphs(cu: Driver) -> None:
    """Whose multiprocessors a graph's kernel has, by how it was made and where it is launched."""
    primary, first, second = two_greens(cu)
    kernel, ids, plain = cu.kernel(WHERE), cu.alloc(4 * BLOCKS), cu.stream(1)
    library = cu.setup.cuLibraryLoadData(out, WHERE, None, None, 0, None, None, 0)
    of_library = cu.setup.cuLibraryGetKernel(out, library, "where")

    def used(stream: Ref) -> set[int]:
        cu.setup.cuStreamSynchronize(stream)
        cu.setup.cuMemcpyDtoH_v2(data := ctypes.create_string_buffer(4 * BLOCKS), ids, 4 * BLOCKS)
        return set(struct.unpack(f"{BLOCKS}I", data.raw))

    shares = {}
    for name, made in (("first", first), ("second", second)):
        cu.setup.launch(kernel, ids, grid=BLOCKS, stream=made.stream)
        shares[name] = used(made.stream)
    cu.note(
        "sizes, and what both have",
        [*map(len, shares.values()), len(shares["first"] & shares["second"])],
    )

    def captured(stream: Ref) -> Any:
        cu.setup.cuStreamBeginCapture_v2(stream, 0)
        cu.setup.launch(kernel, ids, grid=BLOCKS, stream=stream)
        return cu.setup.cuStreamEndCapture(stream, out)

    def described(**given: Ref) -> KernelNode:
        return KernelNode(**shape(BLOCKS), kernelParams=params(ids), **given)

    def added(current: Ref, **given: Ref) -> Any:
        graph = cu.setup.cuGraphCreate(out, 0)
        cu.setup.cuCtxPushCurrent_v2(current)
        cu.setup.cuGraphAddKernelNode_v2(out, graph, None, 0, described(**given))
        cu.setup.cuCtxPopCurrent_v2(None)
        return graph

    def run(what: str, executable: Ref, stream: Ref) -> None:
        about(cu, f"{what}, in {stream!r}").cuGraphLaunch(executable, stream)
        seen = used(stream)
        cu.note("ran on", next((name for name, own in shares.items() if seen <= own), "more"))

    makers: dict[str, Callable[[], Ref]] = {
        "captured in a plain stream": partial(captured, plain),
        "captured in the first": partial(captured, first.stream),
        "captured in the second": partial(captured, second.stream),
        "added under the primary": partial(added, primary, func=kernel),
        "added under the first": partial(added, first.context, func=kernel),
        "a function for the first": partial(added, primary, func=kernel, ctx=first.context),
        "a kernel for the first": partial(added, primary, kern=of_library, ctx=first.context),
        "a kernel under the first": partial(added, first.context, kern=of_library),
    }
    names = {int(context): repr(context) for context in (primary, first.context, second.context)}
    for what, make in makers.items():
        graph, read = make(), KernelNode()
        node = cu.setup.cuGraphGetNodes(graph, out, c_size_t(1))
        about(cu, what).cuGraphKernelNodeGetParams_v2(node, read)
        cu.note("its context", names.get(read.ctx, "another"))
        for current in (primary, second.context):
            cu.setup.cuCtxPushCurrent_v2(current)
            executable = cu.setup.cuGraphInstantiateWithFlags(out, graph, 0)
            cu.setup.cuCtxPopCurrent_v2(None)
            for stream in (plain, second.stream):
                run(f"{what}, instantiated under {current!r}", executable, stream)
        setter = about(cu, what)
        setter.cuGraphExecKernelNodeSetParams_v2(executable, node, described(func=kernel))
        run(f"{what}, set under the primary", executable, plain)
    for old, new in product(list(makers)[:3], repeat=2):
        executable, info = cu.setup.cuGraphInstantiateWithFlags(out, makers[old](), 0), UpdateInfo()
        about(cu, f"{old} to {new}").cuGraphExecUpdate_v2(executable, makers[new](), info)
        cu.note("why", info.result)
        run(f"{old} to {new}", executable, plain)


def conditions(cu: Driver) -> None:
    """Whether a green context counts as its primary one, for a condition and for an update."""
    primary, first, second = two_greens(cu)
    b, source = Builder(cu), cu.alloc(b"\1" * 8)
    streams = {"plain": cu.stream(1), "first": first.stream, "second": second.stream}
    contexts = {"plain": primary, "first": first.context}
    work: dict[str, Callable[[Ref], object]] = {
        "kernel": lambda stream: cu.setup.launch(b.adder, b.cells, 1, stream=stream),
        "fill": lambda stream: cu.setup.cuMemsetD32Async(b.cells, 2, 1, stream),
        "copy": lambda stream: cu.setup.cuMemcpyDtoDAsync_v2(b.cells, source, 4, stream),
    }

    def capture(kind: str, where: str, graph: Ref) -> Any:
        cu.setup.cuStreamBeginCaptureToGraph(streams[where], graph, None, None, 0, 2)
        work[kind](streams[where])
        return cu.setup.cuStreamEndCapture(streams[where], out)

    for owner, user, kind, where in product(contexts, contexts, work, streams):
        what = f"{owner}'s handle, {user}'s node, {where}'s {kind}"
        b.context, graph = contexts[owner], b.graph()
        branch = b.add(about(cu, what), graph, b.described(b.handle(graph), ctx=contexts[user]))
        if branch.node:
            capture(kind, where, branch.bodies[0])
            if (executable := b.instantiate(what, graph)) and owner == user == where:
                b.launch(what, executable)
    for kind, old, new in product(("fill", "copy"), streams, streams):
        executable = cu.setup.cuGraphInstantiateWithFlags(out, capture(kind, old, b.graph()), 0)
        updater = about(cu, f"{old}'s {kind} to {new}'s")
        updater.cuGraphExecUpdate_v2(
            executable, capture(kind, new, b.graph()), info := UpdateInfo()
        )
        cu.note("why", info.result)


def streams_of(cu: Driver) -> tuple[dict[str, Ref], dict[str, tuple[Ref, Ref]]]:
    """Contexts, and each kind of stream with the context that is current when it is used."""
    primary, first, second = two_greens(cu)
    contexts = {"primary": primary, "first": first.context, "second": second.context}
    streams = {}
    for name, context in contexts.items():
        cu.setup.cuCtxSetCurrent(context)
        streams[f"{name}'s legacy"] = context, LEGACY
        streams[f"{name}'s blocking"] = context, cu.stream(0)
        streams[f"{name}'s non-blocking"] = context, cu.stream(1)
    return contexts, streams


def ordering(cu: Driver) -> None:
    """What waits for a stream that is stalled."""
    contexts, streams = streams_of(cu)

    def recorded(context: Ref, stream: Ref | None) -> Ref:
        cu.setup.cuCtxSetCurrent(context)
        event = cu.event(2)
        if stream:
            cu.setup.cuEventRecord(event, stream)
        else:
            cu.setup.cuCtxRecordEvent(context, event)
        return event

    def is_done(event: Ref) -> bool:
        deadline = time.monotonic() + 0.25
        while (code := code_of(cu, "cuEventQuery", event)) != "SUCCESS":
            if time.monotonic() > deadline:
                break
            time.sleep(0.005)
        return code == "SUCCESS"

    def settle() -> None:
        for context in contexts.values():
            cu.setup.cuCtxSynchronize_v2(context)

    followers = {name: pair for name, pair in streams.items() if "non-" not in name}
    wholes = {f"all of {name}": (context, None) for name, context in contexts.items()}
    for stalled, (context, stream) in list(streams.items())[:6]:
        for name, follower in (followers | wholes).items():
            cu.setup.cuCtxSetCurrent(context)
            release = cu.gate(stream)
            cu.note(f"{name} passes {stalled}", is_done(recorded(*follower)))
            release()
            settle()
    outside = streams["second's non-blocking"]
    for waiter, name in product(("primary", "first"), ("primary's", "first's")):
        cu.setup.cuCtxSetCurrent(outside[0])
        release = cu.gate(outside[1])
        cu.cuCtxWaitEvent(contexts[waiter], recorded(*outside))
        cu.note(f"{name} passes", is_done(recorded(*streams[f"{name} non-blocking"])))
        release()
        settle()


def end_late(ended: list[int], data: int) -> None:
    time.sleep(0.4)
    ended.append(data)


def waits(cu: Driver) -> None:
    """Which contexts' streams a wait for a context covers."""
    contexts, streams = streams_of(cu)
    for owner, (name, context) in product(("primary", "first"), contexts.items()):
        _, stream = streams[f"{owner}'s non-blocking"]
        ended: list[int] = []
        cu.setup.cuLaunchHostFunc(stream, cu.callback(partial(end_late, ended)), 0)
        about(cu, f"{name}, with work in {owner}").cuCtxSynchronize_v2(context)
        cu.note("it has waited", bool(ended))
        cu.setup.cuStreamSynchronize(stream)


def captures(cu: Driver) -> None:
    """Which contexts' calls a capture rules out."""
    contexts, streams = streams_of(cu)
    event = cu.event()
    cu.setup.cuEventRecord(event, NULL)
    calls: dict[str, Callable[[Ref], tuple[Any, ...]]] = {
        "cuCtxSynchronize": lambda _: (),
        "cuCtxRecordEvent": lambda context: (context, cu.event()),
        "cuCtxWaitEvent": lambda context: (context, event),
        "cuStreamQuery": lambda _: (LEGACY,),
    }
    for owner, kind, (name, context), (export, args) in product(
        ("primary", "first"), ("blocking", "non-blocking"), contexts.items(), calls.items()
    ):
        _, stream = streams[f"{owner}'s {kind}"]
        caller = about(cu, f"in {name}, capturing {owner}'s {kind}")
        cu.setup.cuCtxSetCurrent(context)
        cu.setup.cuStreamBeginCapture_v2(stream, 2)
        caller.call(export, *args(context))
        caller.cuStreamEndCapture(stream, hidden)


def after_the_end(cu: Driver) -> None:
    """What outlives a green context. cuda.h says that its streams may still be passed."""
    primary, first, _ = two_greens(cu)
    cu.setup.cuCtxPushCurrent_v2(first.context)
    memory, kernel, event, stream = cu.alloc(), cu.kernel(STORE), cu.event(), cu.stream()
    cu.setup.launch(kernel, memory, 7, stream=first.stream)
    cu.setup.cuStreamSynchronize(first.stream)
    cu.cuGreenCtxDestroy(first.handle)
    cu.cuCtxGetCurrent(out)
    cu.cuCtxPopCurrent_v2(out)
    cu.setup.cuCtxSetCurrent(primary)
    cu.note_words(memory)
    cu.launch(kernel, memory, 8)
    cu.note_words(memory)
    for left in (first.stream, stream):
        cu.cuStreamQuery(left)
        cu.cuStreamSynchronize(left)
        cu.cuStreamGetFlags(left, out)
        cu.launch(kernel, memory, 9, stream=left)
        cu.cuStreamDestroy_v2(left)
    cu.cuEventRecord(event, NULL)
    cu.cuEventDestroy_v2(event)


def wrong_ends(export: str, cu: Driver) -> None:
    _, first, _ = two_greens(cu)
    cu.setup.cuCtxSetCurrent(first.context)
    cu.call(export, 0 if "Primary" in export else first.context)
    cu.cuDevicePrimaryCtxGetState(0, out, out)
    cu.cuCtxGetCurrent(out)


MIX = Scripts(
    [
        resources,
        splits,
        splits_of_greens,
        *(partial(descriptors, which) for which in (slice(12), slice(12, 16), slice(16, None))),
        creation,
        unconverted,
        default_streams,
        identities,
        sharing,
        occupancy,
        graphs,
        conditions,
        ordering,
        waits,
        captures,
        after_the_end,
        *(
            partial(wrong_ends, export)
            for export in ("cuCtxDestroy_v2", "cuCtxDetach", "cuDevicePrimaryCtxReset_v2")
        ),
    ]
)

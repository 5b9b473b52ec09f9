"""Which clusters a launch may have, under each directive and attribute, and their occupancy.

Boards group their multiprocessors differently, so only clusters of one or two blocks are counted.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from ctypes import c_int, c_size_t
from functools import partial
from itertools import product
from math import prod

from driver import Driver
from kernels import Ptx
from program import OK, Scripts, about
from values import (
    KIB,
    NULL,
    Blob,
    KernelNode,
    LaunchConfig,
    Ref,
    UpdateInfo,
    hidden,
    ints,
    out,
    params,
)

Size = tuple[int, int, int]
# Attributes of a launch, then of a function.
COOPERATIVE, DIMENSION, POLICY, PREFERRED = 2, 4, 5, 11
MAX_SHARED, CARVEOUT, MUST_BE_SET, WIDTH, HEIGHT, DEPTH, NON_PORTABLE = range(8, 15)

SEEN = [
    *(f"%{name}.{axis}" for name in ("cluster_nctaid", "nctaid", "ntid") for axis in "xyz"),
    "%cluster_nctarank",
]
DIRECTIVES = [
    "",
    ".explicitcluster",
    ".maxclusterrank 4",
    ".maxclusterrank 12",
    ".maxclusterrank 32",
    ".explicitcluster .maxclusterrank 1",
    ".reqnctapercluster 1",
    ".reqnctapercluster 2",
    ".explicitcluster .reqnctapercluster 2, 2",
    ".reqnctapercluster 16",
    ".reqnctapercluster 32",
    ".blocksareclusters .reqntid 32 .reqnctapercluster 2",
]
SIZES: list[Size | None] = [
    None,
    *((x, 1, 1) for x in (0, 1, 2, 3, 4, 5, 8, 9, 12, 16, 32)),
    *((0, 0, 0), (2, 0, 0), (2, 1, 0), (1, 2, 1), (2, 2, 1), (2, 2, 2), (1, 1, 8), (1, 4, 4)),
]


def witness(directives: str) -> Ptx:
    """Its first thread stores the shape that it runs in."""
    places = (f"%{name}.{axis}" for name in ("ctaid", "tid") for axis in "xyz")
    leave = (f"mov.u32 n, {place}; setp.ne.u32 p, n, 0; @p ret;" for place in places)
    store = (f"mov.u32 n, {name}; st.global.u32 [at+{4 * i}], n;" for i, name in enumerate(SEEN))
    body = "\n".join((*leave, *store))
    text = f"""
.visible .entry witness(.param .u64 seen) {directives} {{
.reg .u64 at; .reg .u32 n; .reg .pred p;
ld.param.u64 at, [seen];
{body}
mov.pred p, %is_explicit_cluster; selp.u32 n, 1, 0, p; st.global.u32 [at+{4 * len(SEEN)}], n;
}}"""
    return Ptx("witness", text, "9.0", "sm_90")


def dimensions(grid: Size, threads: int) -> dict[str, int]:
    return dict(zip(("gridX", "gridY", "gridZ"), grid), blockX=threads, blockY=1, blockZ=1)


def config(
    size: Size | None,
    grid: Size,
    *more: tuple[int, ...],
    threads: int = 32,
    shared: int = 0,
    stream: Ref = NULL,
) -> LaunchConfig:
    """`more` has other attributes, each as its id and its values."""
    given = [*([(DIMENSION, *size)] if size else []), *more]
    data = b"".join(struct.pack("I4x3I52x", *(*attribute, 0, 0)[:4]) for attribute in given)
    return LaunchConfig(
        **dimensions(grid, threads),
        sharedMemBytes=shared,
        hStream=stream,
        attrs=Blob(str(given), data),
        numAttrs=len(given),
    )


def grid_for(size: Size | None) -> Size:
    x, y, z = (2 * max(n, 1) for n in size or (16, 1, 1))
    return x, y, z


def value(*words: int) -> Blob:
    return ints(*(*words, *16 * [0])[:16])


class Witness:
    def __init__(self, cu: Driver, directives: str) -> None:
        self.cu, self.what = cu, directives or "plain"
        self.function = cu.kernel(witness(directives))
        self.seen = cu.alloc(4 * len(SEEN) + 4)
        self.args = params(self.seen)

    def about(self, what: str) -> Driver:
        return about(self.cu, f"{self.what}, {what}")

    def set(self, attribute: int, to: int) -> None:
        self.what += f", {attribute}={to}"
        about(self.cu, self.what).cuFuncSetAttribute(self.function, attribute, to)

    def show(self, result: str) -> None:
        if result == OK:
            self.cu.setup.cuCtxSynchronize()
            self.cu.note_words(Ref(self.seen, "the shape"), len(SEEN) + 1)
            self.cu.setup.cuMemsetD32_v2(self.seen, 0, len(SEEN) + 1)
            self.cu.setup.cuCtxSynchronize()

    def launch(self, what: str, given: LaunchConfig) -> None:
        self.show(self.about(what).cuLaunchKernelEx(given, self.function, self.args, None))

    def ask(self, what: str, given: LaunchConfig, *, is_counted: bool = False) -> int:
        asker = self.about(what)
        asker.cuOccupancyMaxPotentialClusterSize(out, self.function, given)
        count: int = asker.cuOccupancyMaxActiveClusters(
            out if is_counted else hidden, self.function, given
        )
        self.cu.note("any fits", count > 0)
        return count

    def node(self, what: str, grid: Size) -> tuple[Ref, Ref]:
        graph = self.cu.setup.cuGraphCreate(out, 0)
        return graph, self.about(what).cuGraphAddKernelNode_v2(
            hidden, graph, None, 0, self.of(grid)
        )

    def of(self, grid: Size) -> KernelNode:
        return KernelNode(func=self.function, **dimensions(grid, 32), kernelParams=self.args)

    def show_node(self, node: Ref) -> None:
        read = (c_int * 16)()
        self.cu.setup.cuGraphKernelNodeGetAttribute(node, DIMENSION, read)
        self.cu.note("the node's cluster", read[:3])

    def run(self, what: str, graph: Ref) -> None:
        if executable := self.about(what).cuGraphInstantiateWithFlags(hidden, graph, 0):
            self.show(self.about(what).cuGraphLaunch(executable, NULL))
            self.cu.setup.cuGraphExecDestroy(executable)


def witnesses(cu: Driver) -> Iterator[Witness]:
    for directives in DIRECTIVES:
        yield (kernel := Witness(cu, directives))
        kernel.set(NON_PORTABLE, 1)
        yield kernel


def every_way(kernel: Witness, sizes: list[Size | None]) -> None:
    for attribute in range(MUST_BE_SET, NON_PORTABLE + 1):
        kernel.about(str(attribute)).cuFuncGetAttribute(out, attribute, kernel.function)
    for size in sizes:
        kernel.launch(f"{size}", config(size, grid_for(size)))
        kernel.ask(f"{size}", config(size, grid_for(size)))
        kernel.launch(f"{size}, cooperative", config(size, grid_for(size), (COOPERATIVE, 1)))
    for grid in ((1, 1, 1), (3, 2, 1), (32, 1, 1), (32, 2, 2)):
        plain = kernel.function, *grid, 32, 1, 1, 0, NULL, kernel.args
        kernel.show(kernel.about(f"grid {grid}").cuLaunchKernel(*plain, None))
        kernel.show(kernel.about(f"grid {grid}").cuLaunchCooperativeKernel(*plain))
        kernel.launch(f"pairs in {grid}", config((2, 1, 1), grid))
        kernel.ask(f"pairs in {grid}", config((2, 1, 1), grid))
        kernel.ask(f"grid {grid}", config(None, grid))
    kernel.about("blocks").cuOccupancyMaxActiveBlocksPerMultiprocessor(out, kernel.function, 32, 0)


def by_directives(cu: Driver) -> None:
    for kernel in witnesses(cu):
        every_way(kernel, SIZES)


def by_attributes(cu: Driver) -> None:
    settings = [
        *([(WIDTH, x), (HEIGHT, 1), (DEPTH, 1)] for x in (-1, 0, 1, 2, 8, 16)),
        [(WIDTH, 2)],
        [(WIDTH, 4), (HEIGHT, 2), (DEPTH, 1)],
        [(DEPTH, 8), (HEIGHT, 4), (WIDTH, 1)],
        [(HEIGHT, 2), (DEPTH, 1)],
        [(WIDTH, 2), (HEIGHT, 2), (DEPTH, 1)],
        [(NON_PORTABLE, 2), (WIDTH, 16), (HEIGHT, 1), (DEPTH, 1)],
        [(WIDTH, 2), (HEIGHT, 1), (DEPTH, 1), (WIDTH, 0), (HEIGHT, 0), (DEPTH, 0)],
        [(MUST_BE_SET, 1), (NON_PORTABLE, -1)],
    ]
    own = "", ".explicitcluster", ".maxclusterrank 4", ".reqnctapercluster 2"
    for directives, attributes in product(own, settings):
        kernel = Witness(cu, directives)
        for attribute in attributes:
            kernel.set(*attribute)
        every_way(kernel, [None, (0, 0, 0), (1, 1, 1), (2, 1, 1), (4, 1, 1)])


def in_graphs(cu: Driver) -> None:
    stream = cu.stream(1)
    sizes: list[Size | None] = [None, (0, 0, 0), (2, 0, 0), (2, 2, 1)]
    sizes += [(x, 1, 1) for x in (1, 2, 3, 8, 16, 32)]
    for kernel in witnesses(cu):
        kernel.node("one block", (1, 1, 1))
        for size in sizes:
            graph, node = kernel.node(f"{size}", (32, 2, 1))
            if node:
                if size:
                    setter = kernel.about(f"{size}")
                    setter.cuGraphKernelNodeSetAttribute(node, DIMENSION, value(*size))
                kernel.show_node(node)
                kernel.run(f"{size}", graph)
            cu.setup.cuStreamBeginCapture_v2(stream, 0)
            captured, given = (
                kernel.about(f"{size}, captured"),
                config(size, (32, 2, 1), stream=stream),
            )
            result = captured.cuLaunchKernelEx(given, kernel.function, kernel.args, None)
            if (graph := captured.cuStreamEndCapture(stream, hidden)) and result == OK:
                kernel.show_node(cu.setup.cuGraphGetNodes(graph, out, c_size_t(1)))
                kernel.run(f"{size}, captured", graph)


def updates(cu: Driver) -> None:
    """From each kernel and size to each other, by each call that changes a node."""
    own = "", ".explicitcluster", ".reqnctapercluster 2", ".reqnctapercluster 4", DIRECTIVES[-1]
    plain, explicit, *fixed = (Witness(cu, directives) for directives in own)
    forms: list[tuple[Witness, Size | None]] = [(kernel, None) for kernel in (plain, *fixed)]
    forms += [(plain, (2, 1, 1)), (plain, (4, 1, 1)), (explicit, (2, 1, 1))]

    def made(kernel: Witness, size: Size | None) -> tuple[Ref, Ref]:
        graph = cu.setup.cuGraphCreate(out, 0)
        node = cu.setup.cuGraphAddKernelNode_v2(out, graph, None, 0, kernel.of((8, 1, 1)))
        if size:
            cu.setup.cuGraphKernelNodeSetAttribute(node, DIMENSION, value(*size))
        return graph, node

    for kernel in (explicit, *fixed):
        kernel.seen, kernel.args = plain.seen, plain.args
    for (old, was), (new, size) in product(forms, repeat=2):
        what = f"{old.what} {was} to {new.what} {size}"
        change = about(cu, what)
        executable = cu.setup.cuGraphInstantiateWithFlags(out, made(old, was)[0], 0)
        info = UpdateInfo()
        change.cuGraphExecUpdate_v2(executable, made(new, size)[0], info)
        cu.note("why", info.result)
        plain.show(change.cuGraphLaunch(executable, NULL))
        graph, node = made(old, was)
        change.cuGraphKernelNodeCopyAttributes(node, made(new, size)[1])
        plain.show_node(node)
    for (old, was), new, blocks in product(forms, (plain, explicit, *fixed), (12, 6, 3)):
        what = f"{old.what} {was} to {blocks} of {new.what}"
        change, (graph, node) = about(cu, what), made(old, was)
        executable = cu.setup.cuGraphInstantiateWithFlags(out, graph, 0)
        change.cuGraphExecKernelNodeSetParams_v2(executable, node, new.of((blocks, 1, 1)))
        # The driver keeps the old kernel's clusters unchecked, and drops the blocks that are over.
        width = cu.setup.cuFuncGetAttribute(out, WIDTH, old.function) or 1
        if new in fixed or blocks % width == 0:
            plain.show(change.cuGraphLaunch(executable, NULL))
        change.cuGraphKernelNodeSetParams_v2(node, new.of((blocks, 1, 1)))
        plain.show_node(node)
        plain.run(what, graph)


def occupancy(cu: Driver) -> None:
    for directives in ("", ".maxntid 128"):
        kernel = Witness(cu, directives)
        for is_raised in (False, True):
            for blocks, threads, shared in product(
                (1, 2), (0, 1, 128, 129, 256, 512, 1024, 1025), (0, 20, 48, 49, 100, 227, 228)
            ):
                given = config((blocks, 1, 1), (2, 1, 1), threads=threads, shared=shared * KIB)
                kernel.ask(f"{blocks} of {threads} with {shared} KiB", given, is_counted=True)
            if not is_raised:
                kernel.set(MAX_SHARED, 227 * KIB)
    kernel = Witness(cu, "")
    for grid in ((0, 0, 0), (0, 1, 1), (2, 65536, 1), (1 << 31, 1, 1)):
        kernel.ask(f"grid {grid}", config((2, 1, 1), grid), is_counted=True)
    others = [(POLICY, policy) for policy in range(4)], [(COOPERATIVE, 1), (99, 0), (3, 1)]
    for more in (
        *others[0],
        *others[1],
        (DIMENSION, 1, 1, 1),
        (PREFERRED, 4, 1, 1),
        (PREFERRED, 3, 1, 1),
    ):
        given = config((2, 1, 1), (8, 1, 1), more)
        kernel.ask(f"with {more}", given, is_counted=True)
        kernel.launch(f"with {more}", given)
    for carveout in (0, 25, 100):
        kernel.set(CARVEOUT, carveout)
        kernel.ask("20 KiB", config((2, 1, 1), (2, 1, 1), shared=20 * KIB), is_counted=True)


def cooperation(cu: Driver) -> None:
    """As many clusters cooperate as the occupancy says."""
    kernel = Witness(cu, "")
    kernel.set(NON_PORTABLE, 1)
    for blocks, threads in product((1, 2, 4, 8, 16), (32, 1024)):
        size = blocks, 1, 1
        most = kernel.ask(f"{blocks} of {threads}", config(size, size, threads=threads))
        for more in (0, 1):
            grid = (most + more) * prod(size), 1, 1
            given = config(size, grid, (COOPERATIVE, 1), threads=threads)
            launcher = kernel.about(f"{more} over the most of {blocks} of {threads}")
            launcher.cuLaunchKernelEx(given, kernel.function, kernel.args, None)
            cu.setup.cuCtxSynchronize()


def precedence(cu: Driver) -> None:
    """A wrong cluster together with another mistake."""
    kernel = Witness(cu, ".explicitcluster")
    for size in (None, (2, 1, 1), (3, 1, 1), (16, 1, 1)):
        kernel.launch(f"{size}, no grid", config(size, (0, 1, 1)))
        kernel.launch(f"{size}, wide block", config(size, (16, 1, 1), threads=1025))
        kernel.launch(f"{size}, much shared", config(size, (16, 1, 1), shared=49 * KIB))
        kernel.launch(f"{size}, crowded", config(size, (1 << 14, 1, 1), (COOPERATIVE, 1)))
        given = config(size, (16, 1, 1))
        kernel.about(f"{size}, no arguments").cuLaunchKernelEx(given, kernel.function, None, None)
    kernel.launch("empty, no grid", config((2, 0, 0), (0, 1, 1)))
    kernel.set(NON_PORTABLE, 1)
    kernel.launch("17", config((17, 1, 1), (17, 1, 1)))
    kernel.launch("32, much shared", config((32, 1, 1), (32, 1, 1), shared=49 * KIB))
    counted = Witness(cu, DIRECTIVES[-1])
    for threads in (1, 2, 32, 64):
        counted.launch(f"{threads} threads", config(None, (3, 1, 1), threads=threads))
        counted.ask(f"{threads} threads", config(None, (4, 1, 1), threads=threads), is_counted=True)
    for blocks in (1 << 30, (1 << 31) - 1):
        counted.node(f"{blocks} clusters", (blocks, 1, 1))


def preferences(cu: Driver) -> None:
    """This card has no use for a preferred size, and the driver checks it all the same."""
    preferred = [*((x, 1, 1) for x in (1, 2, 3, 4, 6, 8, 16)), (0, 0, 0), (4, 0, 0), (2, 2, 1)]
    sizes: list[Size | None] = [None, (2, 1, 1), (4, 1, 1)]
    for directives in ("", ".maxclusterrank 4", ".reqnctapercluster 2"):
        kernel = Witness(cu, directives)
        for size, wish, grid in product(sizes, preferred, ((48, 2, 1), (4, 1, 1))):
            kernel.launch(f"{size} or {wish} in {grid}", config(size, grid, (PREFERRED, *wish)))


def wrong_operands(cu: Driver) -> None:
    kernel, pairs = Witness(cu, ""), partial(config, (2, 1, 1), (2, 1, 1))
    library = cu.setup.cuLibraryLoadData(out, witness(""), None, None, 0, None, None, 0)
    of_library, own_stream = cu.setup.cuLibraryGetKernel(out, library, "witness"), cu.stream()
    cu.context()
    foreign_stream, idle = cu.stream(), cu.thread()
    exports = "cuOccupancyMaxActiveClusters", "cuOccupancyMaxPotentialClusterSize"
    functions = {"function": kernel.function, "kernel": of_library}
    streams = {"no": NULL, "its": own_stream, "another": foreign_stream}
    for export, (name, function), (whose, stream) in product(
        exports, functions.items(), streams.items()
    ):
        for where, caller in (("another context", cu), ("no context", idle)):
            asker = about(caller, f"{name}, {whose} stream, {where}")
            asker.call(export, out, function, pairs(stream=stream))
    cu.setup.cuCtxPopCurrent_v2(None)
    for export in exports:
        about(cu, "no output").call(export, None, kernel.function, pairs())
        about(cu, "no function").call(export, out, None, pairs())
        about(cu, "no configuration").call(export, out, kernel.function, None)


MIX = Scripts(
    [
        by_directives,
        by_attributes,
        in_graphs,
        updates,
        occupancy,
        cooperation,
        precedence,
        preferences,
        wrong_operands,
    ]
)

"""Conditional nodes: what they run, what a body may hold, and what may be done with their graphs."""

from __future__ import annotations

import struct
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_uint, c_uint64
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from driver import Driver
from kernels import ADD, Ptx
from program import OK, Scripts, about
from subjects.arguments import KINDS, Things
from values import (
    NULL,
    Blob,
    KernelNode,
    MemsetNode,
    Ref,
    Struct,
    UpdateInfo,
    copy_3d,
    fields,
    hidden,
    out,
    params,
    shape,
)

IF, WHILE, SWITCH = FORMS = range(3)
NAMES = "IF", "WHILE", "SWITCH", "no form"
CHILD, CONDITIONAL, ASSIGN_DEFAULT, MOVE = 4, 13, 1, 1
CELLS = 6

# `count` ends a loop after so many rounds. Should that not work, its trap does.
SETTERS = Ptx(
    "setters",
    """
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry assign(.param .u64 handle, .param .u32 value) {
    .reg .u64 h; .reg .u32 v;
    ld.param.u64 h, [handle]; ld.param.u32 v, [value];
    { .param .b64 a; .param .b32 b; st.param.b64 [a], h; st.param.b32 [b], v;
      call.uni cudaGraphSetConditional, (a, b); }
}
.visible .entry count(.param .u64 handle, .param .u64 cell, .param .u32 rounds) {
    .reg .u64 h, at; .reg .u32 v, n; .reg .pred p;
    ld.param.u64 h, [handle]; ld.param.u64 at, [cell]; ld.param.u32 n, [rounds];
    ld.global.u32 v, [at]; add.u32 v, v, 1; st.global.u32 [at], v;
    setp.gt.u32 p, v, 1000; @p trap;
    rem.u32 v, v, n;
    { .param .b64 a; .param .b32 b; st.param.b64 [a], h; st.param.b32 [b], v;
      call.uni cudaGraphSetConditional, (a, b); }
}""",
    "8.3",
)


class Described(Struct):
    """A CUgraphNodeParams of a conditional node."""

    _fields_ = (
        ("type", c_int),
        ("reserved", c_int * 3),
        ("handle", c_uint64),
        *fields("form size", c_uint),
        *fields("bodies ctx", c_uint64),
        ("rest", c_uint64 * 26),
    )


class Instantiation(Struct):
    _fields_ = (*fields("flags stream culprit", c_uint64), ("result", c_int))


class Branch(NamedTuple):
    graph: Ref
    handle: Ref
    node: Ref
    bodies: list[Ref]


class Builder:
    """Makes graphs whose kernels count in cells."""

    def __init__(self, cu: Driver) -> None:
        self.cu, self.make, self.context = cu, cu.setup, cu.setup.cuCtxGetCurrent(out)
        self.cells, self.stream = cu.alloc(4 * CELLS), cu.stream(1)
        module, self.adder = cu.module(SETTERS), cu.kernel(ADD)
        self.setter, self.counter = (
            self.make.cuModuleGetFunction(out, module, name) for name in SETTERS.entries
        )

    def graph(self) -> Any:
        return self.make.cuGraphCreate(out, 0)

    def handle(self, graph: Ref, default: int | None = 1) -> Any:
        flags = 0 if default is None else ASSIGN_DEFAULT
        return self.make.cuGraphConditionalHandleCreate(
            out, graph, self.context, default or 0, flags
        )

    def described(self, handle: Ref, form: int = IF, size: int = 1, **more: Any) -> Described:
        given = {"handle": handle, "form": form, "size": size, "ctx": self.context} | more
        return Described(type=CONDITIONAL, **given)

    def add(self, cu: Driver, graph: Ref, described: Described, *after: Ref) -> Branch:
        node = cu.cuGraphAddNode_v2(hidden, graph, [*after], None, len(after), described)
        found = (c_uint64 * described.size).from_address(described.bodies) if node else ()
        bodies = [Ref(body, "body") for body in found]
        return Branch(graph, Ref(described.handle, "handle"), node, bodies)

    def branch(self, form: int = IF, size: int = 1, default: int | None = 1) -> Branch:
        """In a new graph. Its bodies are empty."""
        graph = self.graph()
        return self.add(self.make, graph, self.described(self.handle(graph, default), form, size))

    def filled(self, branch: Branch, form: int, amount: int = 1, cell: int = 0) -> Branch:
        for index, body in enumerate(branch.bodies, cell):
            if form == WHILE:
                self.kernel(body, self.counter, branch.handle, self.cells + 4 * index, 2 + amount)
            else:
                self.kernel(body, self.adder, self.cells + 4 * index, amount)
        return branch

    def kernel(self, graph: Ref, function: Ref, *args: int, after: tuple[Ref, ...] = ()) -> Any:
        node = KernelNode(func=function, **shape(), kernelParams=params(*args))
        return self.make.cuGraphAddKernelNode_v2(out, graph, [*after], len(after), node)

    def instantiate(self, what: str, graph: Ref, flags: int = 0) -> Any:
        given = Instantiation(flags=flags)
        executable = about(self.cu, what).cuGraphInstantiateWithParams(hidden, graph, given)
        culprit = given.culprit and self.make.cuGraphNodeGetType(given.culprit, out) + 1
        self.cu.note(
            "result, and the culprit's type", [given.result, culprit - 1 if culprit else None]
        )
        return executable

    def launch(self, what: str, executable: Ref, times: int = 1) -> None:
        for _ in range(times):
            about(self.cu, what).cuGraphLaunch(executable, self.stream)
        self.make.cuStreamSynchronize(self.stream)
        self.cu.note_words(Ref(self.cells, "the cells"), CELLS)
        self.make.cuMemsetD32Async(self.cells, 0, CELLS, self.stream)
        self.make.cuStreamSynchronize(self.stream)

    def run(self, what: str, graph: Ref, times: int = 1) -> None:
        if executable := self.instantiate(what, graph):
            self.launch(what, executable, times)
            self.make.cuGraphExecDestroy(executable)


SHAPES = (IF, 1), (IF, 2), (WHILE, 1), (SWITCH, 1), (SWITCH, 4)


def choices(cu: Driver) -> None:
    b, values = Builder(cu), (0, 1, 2, 3, 4, 256, 1 << 31)
    for (form, size), value in product(SHAPES, values):
        what = f"{NAMES[form]} of {size}, {value}"
        b.run(f"{what} by default", b.filled(b.branch(form, size, value), form).graph, 2)
        for default in (None, 0, 1):
            handle = b.handle(graph := b.graph(), default)
            setter = b.kernel(graph, b.setter, handle, value)
            branch = b.filled(b.add(b.make, graph, b.described(handle, form, size), setter), form)
            b.kernel(graph, b.adder, b.cells + 4 * (CELLS - 1), 1, after=(branch.node,))
            b.run(f"{what} set over {default}", graph, 2)
    for (outer, size), inner, owner in product(SHAPES, FORMS, ("root", "body")):
        first = b.branch(outer, size, int(outer != SWITCH))
        body = first.bodies[0]
        handle = b.handle(first.graph if owner == "root" else body, int(inner != SWITCH))
        what = f"{NAMES[inner]} in {NAMES[outer]} of {size}, with the {owner}'s handle"
        b.filled(b.add(about(cu, what), body, b.described(handle, inner)), inner, cell=4)
        b.run(what, b.filled(first, outer).graph, 2)
    for form, size in ((IF, 1), (IF, 2), (SWITCH, 3), (WHILE, 1)):
        b.run(f"{NAMES[form]} of {size} empty", b.branch(form, size, int(form != WHILE)).graph)


def descriptions(cu: Driver) -> None:
    b, other = Builder(cu), Things(cu).context()
    for flags, context in product((0, 1, 2, 3), (cu.ctx, other, NULL)):
        cu.cuGraphConditionalHandleCreate(hidden, Ref(b.graph(), "graph"), context, 5, flags)
    for context in (cu.ctx, NULL):
        graph = Ref(b.graph(), "graph")
        cu.thread().cuGraphConditionalHandleCreate(hidden, graph, context, 0, 0)
    for form, size in product(range(4), (0, 1, 2, 3, 300)):
        graph, what = b.graph(), f"{NAMES[form]} of {size}"
        branch = b.add(about(cu, what), graph, b.described(b.handle(graph), form, size))
        cu.note("different bodies", len(set(branch.bodies)))
        b.instantiate(what, graph)
    oddities: dict[str, dict[str, Any]] = {
        "no context": {"ctx": NULL},
        "another context": {"ctx": other},
        "bodies given": {"bodies": Blob("room", bytes(64))},
    }
    for what, more in oddities.items():
        graph = b.graph()
        b.add(about(cu, what), graph, b.described(b.handle(graph), **more))
        b.instantiate(what, graph)
    graph = b.graph()
    about(cu, "the first revision").cuGraphAddNode(
        hidden, graph, None, 0, b.described(b.handle(graph))
    )
    cu.cuGraphConditionalHandleCreate(None, Ref(b.graph(), "graph"), cu.ctx, 0, 0)
    cu.cuGraphConditionalHandleCreate(hidden, None, cu.ctx, 0, 0)
    b.add(about(cu, "no handle"), b.graph(), b.described(NULL))


def handles(cu: Driver) -> None:
    b = Builder(cu)
    for default in (None, 1):
        b.handle(graph := b.graph(), default)
        b.instantiate(f"an unused handle, default {default}", graph)
        about(cu, "an unused handle").cuGraphInstantiateWithFlags(hidden, graph, 0)
    branch = b.filled(b.branch(), IF)
    b.handle(branch.graph)
    b.run("one unused of two", branch.graph)
    branch = b.filled(b.branch(), IF)
    b.handle(branch.bodies[0])
    b.run("a body's unused handle", branch.graph)
    branch = b.filled(b.branch(), IF)
    b.filled(b.add(about(cu, "used twice"), branch.graph, b.described(branch.handle)), IF, cell=1)
    b.run("used twice", branch.graph)
    branch = b.branch()
    cu.cuGraphDestroyNode(Ref(branch.node, "node"))
    b.instantiate("its node destroyed", branch.graph)
    b.filled(b.add(about(cu, "used again"), branch.graph, b.described(branch.handle)), IF)
    b.run("used again", branch.graph)
    branch = b.branch(IF, 2)
    for what, graph in {"its parent": branch.graph, "its sibling": branch.bodies[1]}.items():
        b.add(about(cu, f"a body's, in {what}"), graph, b.described(b.handle(branch.bodies[0])))
    b.instantiate("a body's, elsewhere", branch.graph)
    for what in ("a clone", "a child", "an adopted child"):
        b.handle(graph := b.graph())
        user, outer = about(cu, f"an unused handle in {what}"), b.graph()
        if what == "a clone":
            outer = user.cuGraphClone(hidden, graph)
        else:
            user.cuGraphAddNode_v2(hidden, outer, None, None, 0, child(graph, "adopted" in what))
        if outer:
            b.instantiate(f"an unused handle in {what}", outer)
    for owner in ("parent", "child"):
        outer, what = b.graph(), f"in a child, the {owner}'s"
        node = b.make.cuGraphAddChildGraphNode(out, outer, None, 0, b.graph())
        inner = b.make.cuGraphChildGraphNodeGetGraph(node, out)
        of = outer if owner == "parent" else inner
        maker = about(cu, what)
        if handle := maker.cuGraphConditionalHandleCreate(hidden, of, cu.ctx, 1, ASSIGN_DEFAULT):
            b.filled(b.add(maker, inner, b.described(handle)), IF)
            b.run(what, outer)
            maker.cuGraphClone(hidden, outer)
    outer = b.branch()
    b.add(b.make, outer.bodies[0], b.described(b.handle(outer.bodies[0])))
    b.make.cuGraphDestroyNode(outer.node)
    b.add(b.make, outer.graph, b.described(outer.handle))
    b.instantiate("a destroyed body's handle", outer.graph)
    graph, owner_graph = b.graph(), b.graph()
    b.add(about(cu, "another graph's"), graph, b.described(b.handle(owner_graph)))
    b.instantiate("with another graph's", graph)
    b.instantiate("used in another graph", owner_graph)


def child(graph: Ref, is_adopted: bool) -> Blob:
    return Blob("a child", struct.pack("I12xQI228x", CHILD, graph, MOVE * is_adopted))


def contents(cu: Driver) -> None:
    b, t = Builder(cu), Things(cu)
    other = cu.context()
    foreign = Things(cu)
    foreign_kernel = foreign.describe("Kernel")
    cu.setup.cuCtxPopCurrent_v2(None)
    memories = {
        "device": t.to,
        "pinned": t.pinned,
        "managed": t.managed,
        "registered": t.registered(),
        "pageable": cu.host(),
        "pooled": cu.setup.cuMemAllocAsync(out, 64, NULL),
        "mapped": t.mapped(),
        "foreign": foreign.to,
        "array": t.row,
    }
    cu.setup.cuCtxSynchronize()
    fill = partial(MemsetNode, elementSize=1, width=8, height=1)
    nodes: dict[str, tuple[str, Callable[[], tuple[Any, ...]]]] = {
        kind: (kind, partial(t.describe, kind)) for kind in KINDS.split()
    }

    def offer(what: str, kind: str, *args: Any) -> None:
        nodes[what] = kind, lambda: args

    for name, memory in memories.items():
        offer(f"a copy to {name}", "Memcpy", copy_3d(memory, t.source, 8, 1, 1), cu.ctx)
        offer(f"a copy from {name}", "Memcpy", copy_3d(t.source, memory, 8, 1, 1), cu.ctx)
        if name not in ("array", "pageable"):
            offer(f"a fill of {name}", "Memset", fill(dst=memory), cu.ctx)
    offer("a copy within foreign", "Memcpy", copy_3d(foreign.to, foreign.source, 8, 1, 1), cu.ctx)
    offer("a copy within the host", "Memcpy", copy_3d(t.pinned, t.pinned + 64, 8, 1, 1), cu.ctx)
    rows = copy_3d(t.to, t.source, 8, 2, 2, srcPitch=16, dstPitch=16, srcHeight=2, dstHeight=2)
    offer("a copy of rows", "Memcpy", rows, cu.ctx)
    offer("a fill of rows", "Memset", fill(dst=t.to, height=2, pitch=16), cu.ctx)
    offer("another context's copy", "Memcpy", copy_3d(t.to, t.source, 8, 1, 1), other)
    offer("another context's fill", "Memset", fill(dst=t.to), other)
    offer("all another context's fill", "Memset", fill(dst=foreign.to), other)
    offer("another context's kernel", "Kernel", *foreign_kernel)
    for (what, (kind, describe)), way in product(nodes.items(), ("body", "child", "copied child")):
        if way != "body" and (kind == "MemFree" or (kind, way) == ("MemAlloc", "copied child")):
            continue
        branch, label = b.branch(), f"{what} in a {way}"
        graph, adder = branch.bodies[0], about(cu, label)
        if way == "child":
            node = b.make.cuGraphAddChildGraphNode(out, graph, None, 0, b.graph())
            graph = b.make.cuGraphChildGraphNodeGetGraph(node, out)
        elif way == "copied child":
            graph = b.graph()
        adder.call(f"cuGraphAdd{kind}Node", hidden, graph, None, 0, *describe())
        if way == "copied child":
            adder.cuGraphAddChildGraphNode(hidden, branch.bodies[0], None, 0, graph)
        # A body that copies from another context's memory is accepted, and then never ends.
        if kind == "MemFree" or any(word in what for word in ("foreign", "another", "array")):
            b.instantiate(label, branch.graph)
        else:
            b.run(label, branch.graph)


def neighbours(cu: Driver) -> None:
    """What may stand beside a conditional node, and the attributes and edges in and around it."""
    b, t = Builder(cu), Things(cu)
    for kind in KINDS.split()[:-1]:
        branch = b.filled(b.branch(), IF)
        adder = about(cu, f"{kind} after it")
        adder.call(
            f"cuGraphAdd{kind}Node", hidden, branch.graph, [branch.node], 1, *t.describe(kind)
        )
        b.run(f"{kind} after it", branch.graph)
    for attribute, words in ((2, (1,)), (4, (1, 1, 1)), (8, (-1,))):
        branch, what = b.branch(), f"attribute {attribute} in a body"
        node = b.kernel(branch.bodies[0], b.adder, b.cells, 1)
        about(cu, what).cuGraphKernelNodeSetAttribute(node, attribute, (c_int * 16)(*words))
        b.run(what, branch.graph)
    programmatic = Blob("programmatic", struct.pack("3B5x", 1, 0, 1))
    for what in ("into it", "out of it", "within it"):
        branch = b.branch()
        graph = branch.bodies[0] if what == "within it" else branch.graph
        first, second = (b.kernel(graph, b.adder, b.cells + 4 * cell, 1) for cell in range(2))
        ends = {"into it": (first, branch.node), "out of it": (branch.node, second)}
        source, target = ends.get(what, (first, second))
        linker = about(cu, f"a programmatic edge {what}")
        linker.cuGraphAddDependencies_v2(graph, [source], [target], programmatic, 1)
        b.run(f"a programmatic edge {what}", branch.graph)
    for flags in (1, 2, 8):
        if executable := b.instantiate(f"flags {flags}", b.filled(b.branch(), IF).graph, flags):
            b.launch(f"flags {flags}", executable)
    other = cu.context()
    foreign = Builder(cu)
    cu.setup.cuCtxPopCurrent_v2(None)
    branch = b.filled(b.branch(), IF)
    foreign.kernel(branch.graph, foreign.adder, foreign.cells, 1)
    b.run("another context's kernel beside it", branch.graph)
    for where in ("beside", "within"):
        branch, what = b.filled(b.branch(), IF), f"another context's node {where} it"
        graph = branch.graph if where == "beside" else branch.bodies[0]
        foreign.filled(
            foreign.add(about(cu, what), graph, foreign.described(foreign.handle(graph))), IF
        )
        b.instantiate(what, branch.graph)
    graph = b.filled(b.branch(), IF).graph
    cu.setup.cuCtxPushCurrent_v2(other)
    executable = b.instantiate("under another context", graph)
    cu.setup.cuCtxPopCurrent_v2(None)
    if executable:
        b.launch("made under another context", executable)


def operations(cu: Driver) -> None:
    b = Builder(cu)
    for what in ("the graph", "a body"):
        user = about(cu, what)

        def fresh(what: str = what) -> Ref:
            branch = b.filled(b.branch(), IF)
            return branch.graph if what == "the graph" else branch.bodies[0]

        cu.note_graph(Ref(fresh(), what))
        if clone := user.cuGraphClone(hidden, fresh()):
            b.run(f"a clone of {what}", clone)
        user.cuGraphAddChildGraphNode(hidden, b.graph(), None, 0, fresh())
        user.cuGraphAddNode_v2(hidden, b.graph(), None, None, 0, child(fresh(), True))
        b.run(what, fresh())
        user.cuGraphDebugDotPrint(fresh(), "/dev/null", 0)
    branch, user = b.filled(b.branch(), IF), about(cu, "a conditional node")
    first = b.instantiate("first", branch.graph)
    b.instantiate("second", branch.graph)
    user.cuGraphNodeGetType(branch.node, out)
    user.cuGraphChildGraphNodeGetGraph(branch.node, hidden)
    user.cuGraphNodeGetEnabled(first, branch.node, out)
    user.cuGraphNodeSetEnabled(first, branch.node, 0)
    user.cuGraphNodeSetParams(branch.node, b.described(branch.handle))
    user.cuGraphExecNodeSetParams(first, branch.node, b.described(branch.handle))
    user.cuGraphUpload(first, b.stream)
    inner, user = b.make.cuGraphGetNodes(branch.bodies[0], out, c_size_t(1)), about(cu, "in a body")
    changed = KernelNode(func=b.adder, **shape(), kernelParams=params(b.cells, 7))
    user.cuGraphExecKernelNodeSetParams_v2(first, inner, changed)
    b.launch("changed", first)
    for is_enabled in (0, 1):
        user.cuGraphNodeSetEnabled(first, inner, is_enabled)
        user.cuGraphNodeGetEnabled(first, inner, out)
        b.launch(f"enabled {is_enabled}", first)
    user.cuGraphAddDependencies(branch.graph, [branch.node], [inner], 1)
    user.cuGraphDestroyNode(inner)
    b.launch("its kernel destroyed", first)
    b.make.cuGraphExecDestroy(first)
    b.run("after the first has gone", branch.graph)
    branch = b.filled(b.branch(WHILE), WHILE)
    executable = b.instantiate("a loop", branch.graph)
    about(cu, "instantiated").cuGraphDestroy(branch.graph)
    b.launch("its graph destroyed", executable, 2)
    branch = b.filled(b.branch(), IF)
    executable = b.instantiate("an IF", branch.graph)
    about(cu, "instantiated").cuGraphDestroyNode(branch.node)
    b.launch("its node destroyed", executable)
    about(cu, "its node destroyed").cuGraphClone(hidden, branch.graph)
    b.instantiate("its node destroyed", branch.graph)
    for what, graph in {"a plain graph": b.graph(), "a body": b.branch().bodies[0]}.items():
        node = b.make.cuGraphAddChildGraphNode(out, graph, None, 0, b.graph())
        inner, user = (
            b.make.cuGraphChildGraphNodeGetGraph(node, out),
            about(cu, f"a child of {what}"),
        )
        user.cuGraphClone(hidden, inner)
        user.cuGraphAddNode_v2(hidden, b.graph(), None, None, 0, child(inner, True))
        executable = b.make.cuGraphInstantiateWithFlags(out, b.graph(), 0)
        user.cuGraphExecUpdate_v2(executable, inner, UpdateInfo())
    about(cu, "a body").cuGraphDestroy(b.branch().bodies[0])


def update(b: Builder, what: str, executable: Ref, graph: Ref, *, is_first: bool = False) -> None:
    updater, info = about(b.cu, what), UpdateInfo()
    if is_first:
        culprit, why = c_uint64(), c_int()
        updater.cuGraphExecUpdate(executable, graph, culprit, why)
        info.result, info.errorNode = why.value, culprit.value
    else:
        updater.cuGraphExecUpdate_v2(executable, graph, info)
    kind = b.make.cuGraphNodeGetType(info.errorNode, out) if info.errorNode else None
    b.cu.note("why, and the culprit's type", [info.result, kind])
    b.launch(what, executable)


def updates(is_first: bool, cu: Driver) -> None:
    b, t = Builder(cu), Things(cu)
    change = partial(update, b, is_first=is_first)

    def running() -> tuple[Branch, Ref]:
        branch = b.filled(b.branch(), IF)
        return branch, b.make.cuGraphInstantiateWithFlags(out, branch.graph, 0)

    for (old, was), (new, size), default in product(SHAPES, SHAPES, (0, 1)):
        executable = b.make.cuGraphInstantiateWithFlags(
            out, b.filled(b.branch(old, was), old).graph, 0
        )
        what = f"{NAMES[old]} of {was} to {NAMES[new]} of {size}, default {default}"
        change(what, executable, b.filled(b.branch(new, size, default), new, 5).graph)
    branch, executable = running()
    change("its own graph", executable, branch.graph)
    b.kernel(branch.bodies[0], b.adder, b.cells + 4, 1)
    change("a longer body", executable, branch.graph)
    change("an empty body", executable, b.branch().graph)
    for kind in ("Memset", "Host"):
        branch = b.branch()
        about(cu, kind).call(
            f"cuGraphAdd{kind}Node", hidden, branch.bodies[0], None, 0, *t.describe(kind)
        )
        change(f"a body of {kind}", executable, branch.graph)
    change("a plain graph", executable, t.node("Empty")[0])
    branch = b.filled(b.branch(), IF, 3)
    b.handle(branch.graph)
    change("one more handle", executable, branch.graph)
    change("an instantiated graph", executable, running()[0].graph)
    (old_branch, executable), branch = running(), b.filled(b.branch(), IF, 4)
    change("a new graph", executable, branch.graph)
    b.instantiate("the graph that it had", old_branch.graph)
    b.instantiate("the graph that it has", branch.graph)
    plain = b.graph()
    b.kernel(plain, b.adder, b.cells, 9)
    executable = b.make.cuGraphInstantiateWithFlags(out, plain, 0)
    change("a body as a whole graph", executable, b.filled(b.branch(), IF, 2).bodies[0])


def captures(cu: Driver) -> None:
    b, t, side, setup = Builder(cu), Things(cu), cu.stream(1), cu.setup
    stream, event = b.stream, cu.event()

    def fork(cu: Driver) -> None:
        for source, target in ((side, forked), (forked, side)):
            cu.cuEventRecord(event, source)
            cu.cuStreamWaitEvent(target, event, 0)
            cu.launch(b.adder, b.cells + 4, 1, stream=target)

    forked = cu.stream(1)
    work: dict[str, Callable[[Driver], object]] = {
        "nothing": lambda _: None,
        "a kernel": lambda cu: cu.launch(b.adder, b.cells, 2, stream=side),
        "a fill": lambda cu: cu.cuMemsetD32Async(b.cells, 3, 2, side),
        "a copy": lambda cu: cu.cuMemcpyDtoHAsync_v2(t.pinned, t.source, 8, side),
        "a copy of pageable memory": lambda cu: cu.cuMemcpyHtoDAsync_v2(t.to, cu.host(), 8, side),
        "a host function": lambda cu: cu.cuLaunchHostFunc(side, t.do_nothing, None),
        "an external record": lambda cu: cu.cuEventRecordWithFlags(event, side, 1),
        "a write": lambda cu: cu.cuStreamWriteValue32_v2(side, t.to, 1, 0),
        "an allocation": lambda cu: cu.cuMemAllocAsync(hidden, 64, side),
        "a fork": fork,
    }
    for (name, do), is_nested in product(work.items(), (False, True)):
        what = f"{name}, {'during' if is_nested else 'after'} the outer capture"
        user = about(cu, what)
        setup.cuStreamBeginCapture_v2(stream, 2)
        graph = setup.cuStreamGetCaptureInfo_v2(stream, out, out, out, None, None)[2]
        handle = b.handle(graph, None)
        setup.launch(b.setter, handle, 1, stream=stream)
        setter = setup.cuGraphGetNodes(graph, out, c_size_t(1))
        branch = b.add(user, graph, b.described(handle), setter)
        setup.cuStreamUpdateCaptureDependencies(stream, [branch.node], 1, 1)
        setup.launch(b.adder, b.cells + 8, 1, stream=stream)
        if not is_nested:
            setup.cuStreamEndCapture(stream, out)
        user.cuStreamBeginCaptureToGraph(side, branch.bodies[0], None, None, 0, 2)
        do(user)
        body = user.cuStreamEndCapture(side, hidden)
        cu.note("it gives the body", body == branch.bodies[0])
        if (not is_nested or user.cuStreamEndCapture(stream, hidden)) and body:
            b.run(what, graph)
    branch, user = b.filled(b.branch(), IF), about(cu, "during a capture")
    executable = setup.cuGraphInstantiateWithFlags(out, branch.graph, 0)
    setup.cuStreamBeginCapture_v2(stream, 2)
    user.cuGraphLaunch(executable, stream)
    user.cuStreamEndCapture(stream, hidden)
    branch, user = b.branch(), about(cu, "while its body is captured")
    setup.cuStreamBeginCaptureToGraph(side, branch.bodies[0], None, None, 0, 2)
    b.instantiate("while its body is captured", branch.graph)
    user.cuStreamBeginCaptureToGraph(forked, branch.bodies[0], None, None, 0, 2)
    for captured in (forked, side):
        user.cuStreamEndCapture(captured, hidden)


def spare_bytes(cu: Driver) -> None:
    """Where a description must have zeros, for a conditional node and for the other kinds."""
    b, t = Builder(cu), Things(cu)

    def start(kind: str) -> bytes:
        return bytes(t.describe(kind)[0])

    def word(value: int) -> bytes:
        return struct.pack("Q", value)

    members: dict[int, Callable[[Ref], bytes]] = {
        0: lambda _: start("Kernel"),
        1: lambda _: bytes(8) + word(cu.ctx) + start("Memcpy"),
        2: lambda _: start("Memset") + word(cu.ctx),
        3: lambda _: start("Host"),
        CHILD: lambda _: word(b.graph()) + word(0),
        5: lambda _: b"",
        6: lambda _: word(cu.event()),
        7: lambda _: word(cu.event()),
        10: lambda _: start("MemAlloc"),
        11: lambda _: word(t.graph_memory()),
        12: lambda _: bytes(batch),
        CONDITIONAL: lambda graph: bytes(b.described(b.handle(graph)))[16:48],
    }
    (batch,) = t.describe("BatchMemOp")
    for (kind, member), place in product(members.items(), ("nowhere", "next", "last")):
        used = member(graph := b.graph())
        data = bytearray(struct.pack("I12x240s", kind, used))
        if place != "nowhere":
            data[16 + (len(used) if place == "next" else 231)] = 1
        adder = about(cu, f"type {kind}, a byte {place}")
        adder.cuGraphAddNode_v2(hidden, graph, None, None, 0, Blob("a node", bytes(data)))


def spoilt_capture(cu: Driver) -> None:
    b, user = Builder(cu), about(cu, "a body's spoilt capture")
    branch = b.branch()
    cu.setup.cuStreamBeginCaptureToGraph(b.stream, branch.bodies[0], None, None, 0, 2)
    cu.setup.launch(b.adder, b.cells, 1, stream=b.stream)
    user.cuStreamSynchronize(b.stream)
    user.cuStreamEndCapture(b.stream, hidden)
    if user.cuGraphGetNodes(branch.graph, None, c_size_t()) == OK:
        cu.note_graph(Ref(branch.graph, "its graph"))


MIX = Scripts(
    [
        choices,
        descriptions,
        handles,
        contents,
        neighbours,
        operations,
        partial(updates, False),
        partial(updates, True),
        captures,
        spare_bytes,
        spoilt_capture,
    ]
)

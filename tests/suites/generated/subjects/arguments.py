"""Right arguments for every export that the mock implements."""

from __future__ import annotations

import ctypes
import os
import struct
import tempfile
from collections.abc import Callable
from ctypes import c_int, c_uint, c_uint64
from functools import cached_property, partial
from typing import Any

from driver import Driver
from kernels import NOOP, Ptx
from subjects import shares, tensor_maps
from subjects.clusters import config
from subjects.nodes import AllocNode, BatchNode
from subjects.owner import DESCRIPTOR, INTERPROCESS, SHAREABLE_POOL, Owner, exported, pooled
from values import (
    MIB,
    NULL,
    AccessDesc,
    AllocationProp,
    Array3DDesc,
    ArrayDesc,
    Blob,
    HostNode,
    KernelNode,
    LaunchConfig,
    Location,
    Memcpy3D,
    MemsetNode,
    PoolProps,
    Ref,
    ResourceDesc,
    TextureDesc,
    UpdateInfo,
    copy_2d,
    copy_3d,
    ints,
    out,
    pointers,
    shape,
    u64,
)

CODE = Ptx(
    "code",
    """
.global .u32 number;
.global .attribute(.managed) .u32 shared_number;
.global .texref texture;
.global .surfref surface;
.visible .entry noop() { ret; }
.visible .entry one(.param .u32 value) { ret; }""",
)
DEVICE, ACCESS = Location(type=1), AccessDesc(locationType=1, flags=3)
POOL, PHYSICAL = PoolProps(allocType=1, locationType=1), AllocationProp(type=1, locationType=1)
SHAREABLE_PHYSICAL = AllocationProp(type=1, requestedHandleTypes=DESCRIPTOR, locationType=1)
FLAT = ArrayDesc(Width=32, Height=4, Format=1, NumChannels=1)
BOX = Array3DDesc(Width=32, Height=4, Format=1, NumChannels=1, Flags=2)
ROW = ArrayDesc(Width=64, Format=1, NumChannels=1)
DEVICE_BY_VALUE = 1
LAZY_PEERS = 1
ONE_THREAD = 1, 1, 1, 1, 1, 1, 0
GRAIN = 2 * MIB


def room() -> Any:
    """For an output of any type."""
    return (c_uint64 * 64)()


class Things:
    """What calls work on. A property is made once, and a method makes a new one each time."""

    def __init__(self, cu: Driver) -> None:
        self.cu, self.make = cu, cu.setup
        self.to, self.source = cu.alloc(4096), cu.alloc(4096)
        self.pinned, self.managed = cu.pinned(), cu.managed()
        self.caller, self.open_link = cu, NULL
        self.operand, self.uses_stream = NULL, False

    @property
    def stream(self) -> Ref:
        self.uses_stream = True
        return self.operand

    @cached_property
    def module(self) -> Any:
        return self.cu.module(CODE)

    @cached_property
    def noop(self) -> Any:
        return self.function("noop")

    @cached_property
    def do_nothing(self) -> Ref:
        """A C function, since one of Python's cannot run while the interpreter ends."""
        return Ref(ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value or 0, "getpid")

    @cached_property
    def path(self) -> str:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (the driver opens it later)
        os.write(self.file.fileno(), NOOP.source)
        return f"/proc/self/fd/{self.file.fileno()}"

    @cached_property
    def row(self) -> Any:
        return self.make.cuArrayCreate_v2(out, ROW)

    @cached_property
    def bus_id(self) -> Any:
        text = room()
        self.make.cuDeviceGetPCIBusId(text, 64, 0)
        return text

    @cached_property
    def owner(self) -> Owner:
        return Owner(self.cu)

    @cached_property
    def part(self) -> shares.Resource:
        return shares.split(self.cu, 8)[0]

    @cached_property
    def green(self) -> shares.Green:
        return shares.green(self.cu, self.part)

    def new_green(self) -> Any:
        described = shares.descriptor(self.cu, self.part)
        return self.make.cuGreenCtxCreate(out, described, 0, shares.DEFAULT_STREAM)

    @cached_property
    def map(self) -> Ref:
        at = tensor_maps.place(self.cu)
        self.make.call(tensor_maps.TILED, *tensor_maps.arguments(tensor_maps.TILED, at, self.to))
        return at

    def function(self, name: str) -> Any:
        return self.make.cuModuleGetFunction(out, self.module, name)

    def prepared(self) -> Any:
        """A function with all that a launch from before CUDA 4 needs."""
        function = self.function("one")
        self.make.cuFuncSetBlockShape(function, 1, 1, 1)
        self.make.cuParamSeti(function, 0, 1)
        self.make.cuParamSetSize(function, 4)
        return function

    def library(self) -> Any:
        return self.make.cuLibraryLoadData(out, CODE, None, None, 0, None, None, 0)

    def kernel(self, name: str = "one") -> Any:
        return self.make.cuLibraryGetKernel(out, self.library(), name)

    def linker(self, *inputs: Ptx) -> Any:
        """The driver crashes on a link that changes threads, or that is one of several."""
        linker = self.open_link = self.caller.setup.cuLinkCreate_v2(0, None, None, out)
        for ptx in inputs:
            self.caller.setup.cuLinkAddData_v2(linker, 1, ptx, ptx.size, "input", 0, None, None)
        return linker

    def context(self) -> Ref:
        """Another one, which is not current."""
        context = self.cu.context()
        self.make.cuCtxPopCurrent_v2(None)
        return context

    def retained(self) -> int:
        self.make.cuDevicePrimaryCtxRetain(out, 0)
        return 0

    def event(self) -> Ref:
        """One that is recorded and done."""
        event = self.cu.event()
        self.make.cuEventRecord(event, NULL)
        return event

    def array(self) -> Any:
        return self.make.cuArray3DCreate_v2(out, BOX)

    def mipmap(self) -> Any:
        return self.make.cuMipmappedArrayCreate(out, BOX, 2)

    def resource(self) -> ResourceDesc:
        return ResourceDesc(resType=0, handle=self.array())

    def texture(self) -> Any:
        return self.make.cuTexObjectCreate(out, self.resource(), TextureDesc(), None)

    def surface(self) -> Any:
        return self.make.cuSurfObjectCreate(out, self.resource())

    def reference(self, setter: str = "", *args: Any) -> Any:
        reference = self.make.cuModuleGetTexRef(out, self.module, "texture")
        if setter:
            self.make.call(setter, reference, *args)
        return reference

    def linear_reference(self) -> Any:
        self.make.cuTexRefSetAddress_v2(room(), self.reference(), self.source, 64)
        return self.reference()

    def surface_reference(self) -> Any:
        reference = self.make.cuModuleGetSurfRef(out, self.module, "surface")
        self.make.cuSurfRefSetArray(reference, self.array(), 0)
        return reference

    def registered(self) -> Ref:
        pages = self.cu.host()
        self.make.cuMemHostRegister_v2(pages, 4096, 0)
        return pages

    def pool(self) -> Any:
        return self.make.cuMemPoolCreate(out, POOL)

    @cached_property
    def default_pool(self) -> Any:
        return self.make.cuDeviceGetDefaultMemPool(out, 0)

    def addresses(self) -> Any:
        return self.make.cuMemAddressReserve(out, GRAIN, 0, 0, 0)

    def physical(self, properties: AllocationProp = PHYSICAL) -> Any:
        return self.make.cuMemCreate(out, GRAIN, properties, 0)

    def physical_descriptor(self) -> Ref:
        return exported(self.make.cuMemExportToShareableHandle, self.physical(SHAREABLE_PHYSICAL))

    def opened(self) -> Any:
        return self.make.cuIpcOpenMemHandle_v2(out, self.owner.memory(), LAZY_PEERS)

    def in_imported_pool(self) -> tuple[Any, ...]:
        descriptor, name = self.owner.pool()
        pool = self.make.cuMemPoolImportFromShareableHandle(out, descriptor, DESCRIPTOR, 0)
        return room(), pool, name

    def mapped(self) -> Any:
        address = self.addresses()
        self.make.cuMemMap(address, GRAIN, 0, self.physical(), 0)
        self.make.cuMemSetAccess(address, GRAIN, ACCESS, 1)
        return address

    def user_object(self) -> Any:
        return self.make.cuUserObjectCreate(out, None, self.do_nothing, 2, 1)

    def held_object(self) -> tuple[Any, ...]:
        graph, held = self.graph(), self.user_object()
        self.make.cuGraphRetainUserObject(graph, held, 1, 0)
        return graph, held, 1

    def graph(self) -> Any:
        return self.make.cuGraphCreate(out, 0)

    def words(self) -> Blob:
        return Blob("a write", struct.pack("I4xQQI20x", 2, self.to, 1, 0))

    def peer_copy(self) -> Memcpy3D:
        """CUDA_MEMCPY3D_PEER has its contexts where CUDA_MEMCPY3D has reserved fields."""
        return copy_3d(self.to, self.source, 8, 1, 1, reserved0=self.cu.ctx, reserved1=self.cu.ctx)

    def describe(self, kind: str) -> tuple[Any, ...]:
        """What follows the dependencies in `cuGraphAdd{kind}Node`."""
        descriptions: dict[str, Callable[[], tuple[Any, ...]]] = {
            "Empty": tuple,
            "Kernel": lambda: (KernelNode(func=self.noop, **shape()),),
            "Memcpy": lambda: (copy_3d(self.to, self.source, 8, 1, 1), self.cu.ctx),
            "Memset": lambda: (
                MemsetNode(dst=self.to, elementSize=1, width=8, height=1),
                self.cu.ctx,
            ),
            "Host": lambda: (HostNode(fn=self.do_nothing),),
            "ChildGraph": lambda: (self.node("Empty")[0],),
            "EventRecord": lambda: (self.cu.event(),),
            "EventWait": lambda: (self.cu.event(),),
            "BatchMemOp": lambda: (BatchNode(ctx=self.cu.ctx, count=1, operations=self.words()),),
            "MemAlloc": lambda: (AllocNode(allocType=1, locationType=1, bytesize=64),),
            "MemFree": lambda: (self.graph_memory(),),
        }
        return descriptions[kind]()

    def graph_memory(self) -> Ref:
        (described,) = self.describe("MemAlloc")
        self.make.cuGraphAddMemAllocNode(out, self.graph(), None, 0, described)
        return Ref(described.dptr, "graph memory")

    def any_node(self) -> Blob:
        """A CUgraphNodeParams of a host node."""
        return Blob("a host node", struct.pack("I12xQ232x", 3, self.do_nothing))

    def node(self, kind: str) -> tuple[Any, Any]:
        """A graph, and its one node."""
        graph = self.graph()
        return graph, self.make.call(
            f"cuGraphAdd{kind}Node", out, graph, None, 0, *self.describe(kind)
        )

    def running(self, kind: str = "Memset") -> tuple[Any, Any]:
        """An executable, and its one node."""
        graph, node = self.node(kind)
        return self.make.cuGraphInstantiateWithFlags(out, graph, 0), node

    def pair(self, *, linked: bool) -> tuple[Any, ...]:
        graph, first = self.node("Empty")
        return graph, [first], [self.make.cuGraphAddEmptyNode(out, graph, [first], int(linked))]

    def in_clone(self) -> tuple[Any, ...]:
        graph, node = self.node("Empty")
        return room(), node, self.make.cuGraphClone(out, graph)


def encoding(export: str, t: Things) -> tuple[Any, ...]:
    return tensor_maps.arguments(export, t.map, t.to)


Recipe = Callable[[Things], tuple[Any, ...]]
NO_OPTIONS = 0, None, None

# Exports that take the same arguments share a line.
RECIPES: dict[str, Recipe] = {
    "cuArray3DCreate_v2": lambda t: (room(), BOX),
    "cuArray3DGetDescriptor_v2 cuArrayGetDescriptor_v2": lambda t: (room(), t.row),
    "cuArrayCreate_v2": lambda t: (room(), FLAT),
    "cuArrayDestroy": lambda t: (t.array(),),
    "cuCtxDisablePeerAccess": lambda t: (t.cu.ctx,),
    "cuCtxEnablePeerAccess": lambda t: (t.cu.ctx, 0),
    "cuCtxGetApiVersion cuCtxGetId": lambda t: (t.cu.ctx, room()),
    "cuCtxGetCacheConfig cuCtxGetCurrent cuCtxGetDevice cuCtxGetFlags cuCtxGetSharedMemConfig "
    "cuDeviceGetCount cuDriverGetVersion cuModuleGetLoadingMode cuTexRefCreate": lambda t: (
        room(),
    ),
    "cuCtxGetDevice_v2": lambda t: (room(), t.cu.ctx),
    "cuCtxGetLimit cuDeviceGet cuDeviceGetDefaultMemPool cuDeviceGetMemPool cuDeviceGetProperties "
    "cuDeviceGetUuid cuDeviceGetUuid_v2 cuDeviceTotalMem_v2 cuEventCreate cuGraphCreate "
    "cuStreamCreate": lambda t: (room(), 0),
    "cuCtxGetStreamPriorityRange cuMemGetInfo_v2": lambda t: (room(), room()),
    "cuCtxPopCurrent_v2": lambda t: (room(),),
    "cuCtxPushCurrent_v2 cuCtxSetCurrent cuCtxSynchronize_v2": lambda t: (t.cu.ctx,),
    "cuCtxRecordEvent cuCtxWaitEvent": lambda t: (t.cu.ctx, t.event()),
    "cuCtxResetPersistingL2Cache cuCtxSynchronize cuProfilerStart cuProfilerStop": lambda t: (),
    "cuCtxSetCacheConfig cuCtxSetFlags cuCtxSetSharedMemConfig cuDeviceGraphMemTrim "
    "cuInit": lambda t: (0,),
    "cuCtxSetLimit": lambda t: (0, 1024),
    "cuDeviceCanAccessPeer cuStreamCreateWithPriority": lambda t: (room(), 0, 0),
    "cuDeviceComputeCapability": lambda t: (room(), room(), 0),
    "cuDeviceGetAttribute": lambda t: (room(), 1, 0),
    "cuDeviceGetByPCIBusId": lambda t: (room(), t.bus_id),
    "cuDeviceGetGraphMemAttribute": lambda t: (0, 0, room()),
    "cuDeviceGetName cuDeviceGetPCIBusId": lambda t: (room(), 64, 0),
    "cuDeviceGetP2PAttribute": lambda t: (room(), 1, 0, 0),
    "cuDeviceGetTexture1DLinearMaxWidth": lambda t: (room(), 1, 1, 0),
    "cuDevicePrimaryCtxGetState": lambda t: (0, room(), room()),
    "cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2": lambda t: (0, 0),
    "cuDeviceSetGraphMemAttribute": lambda t: (0, 1, u64(0)),
    "cuDeviceSetMemPool": lambda t: (0, t.default_pool),
    "cuEventDestroy cuEventDestroy_v2 cuEventQuery cuEventSynchronize": lambda t: (t.event(),),
    "cuEventElapsedTime cuEventElapsedTime_v2": lambda t: (room(), t.event(), t.event()),
    "cuEventRecord": lambda t: (t.event(), t.stream),
    "cuEventRecordWithFlags": lambda t: (t.event(), t.stream, 0),
    "cuFuncGetAttribute": lambda t: (room(), 0, t.noop),
    "cuFuncGetModule cuFuncGetName cuFuncIsLoaded": lambda t: (room(), t.noop),
    "cuFuncGetParamInfo": lambda t: (t.function("one"), 0, room(), room()),
    "cuFuncLoad": lambda t: (t.noop,),
    "cuFuncSetAttribute": lambda t: (t.noop, 8, 16),
    "cuFuncSetCacheConfig cuFuncSetSharedMemConfig": lambda t: (t.noop, 0),
    "cuGetErrorName cuGetErrorString": lambda t: (1, room()),
    "cuGetProcAddress": lambda t: ("cuInit", room(), 12000, 0),
    "cuGetProcAddress_v2": lambda t: ("cuInit", room(), 12000, 0, room()),
    "cuGraphAddDependencies": lambda t: (*t.pair(linked=False), 1),
    "cuGraphAddDependencies_v2": lambda t: (*t.pair(linked=False), None, 1),
    "cuGraphAddKernelNode_v2": lambda t: (room(), t.graph(), None, 0, *t.describe("Kernel")),
    "cuGraphAddNode": lambda t: (room(), t.graph(), None, 0, t.any_node()),
    "cuGraphAddNode_v2": lambda t: (room(), t.graph(), None, None, 0, t.any_node()),
    "cuGraphChildGraphNodeGetGraph": lambda t: (t.node("ChildGraph")[1], room()),
    "cuGraphClone": lambda t: (room(), t.graph()),
    "cuGraphDebugDotPrint": lambda t: (t.graph(), os.devnull, 0),
    "cuGraphDestroy": lambda t: (t.node("Memset")[0],),
    "cuGraphDestroyNode": lambda t: (t.node("Memset")[1],),
    "cuGraphExecChildGraphNodeSetParams": lambda t: (
        *t.running("ChildGraph"),
        *t.describe("ChildGraph"),
    ),
    "cuGraphExecDestroy": lambda t: (t.running()[0],),
    "cuGraphExecGetFlags": lambda t: (t.running()[0], room()),
    "cuGraphExecKernelNodeSetParams_v2": lambda t: (*t.running("Kernel"), *t.describe("Kernel")),
    "cuGraphExecNodeSetParams": lambda t: (*t.running("Host"), t.any_node()),
    "cuGraphExecUpdate": lambda t: (t.running()[0], t.node("Memset")[0], room(), room()),
    "cuGraphExecUpdate_v2": lambda t: (t.running()[0], t.node("Memset")[0], UpdateInfo()),
    "cuGraphGetEdges": lambda t: (t.graph(), None, None, room()),
    "cuGraphGetEdges_v2": lambda t: (t.graph(), None, None, None, room()),
    "cuGraphGetNodes cuGraphGetRootNodes": lambda t: (t.graph(), None, room()),
    "cuGraphInstantiate cuGraphInstantiate_v2": lambda t: (room(), t.graph(), None, None, 0),
    "cuGraphInstantiateWithFlags": lambda t: (room(), t.graph(), 0),
    "cuGraphInstantiateWithParams": lambda t: (room(), t.graph(), room()),
    "cuGraphKernelNodeCopyAttributes": lambda t: (t.node("Kernel")[1], t.node("Kernel")[1]),
    "cuGraphKernelNodeGetAttribute cuGraphKernelNodeSetAttribute": lambda t: (
        t.node("Kernel")[1],
        8,
        room(),
    ),
    "cuGraphKernelNodeGetParams_v2": lambda t: (t.node("Kernel")[1], room()),
    "cuGraphKernelNodeSetParams_v2": lambda t: (t.node("Kernel")[1], *t.describe("Kernel")),
    "cuGraphLaunch cuGraphUpload": lambda t: (t.running()[0], t.stream),
    "cuGraphMemAllocNodeGetParams": lambda t: (t.node("MemAlloc")[1], room()),
    "cuGraphMemFreeNodeGetParams": lambda t: (t.node("MemFree")[1], room()),
    "cuGraphNodeFindInClone": Things.in_clone,
    "cuGraphNodeGetDependencies cuGraphNodeGetDependentNodes": lambda t: (
        t.node("Empty")[1],
        None,
        room(),
    ),
    "cuGraphNodeGetDependencies_v2 cuGraphNodeGetDependentNodes_v2": lambda t: (
        t.node("Empty")[1],
        None,
        None,
        room(),
    ),
    "cuGraphNodeGetEnabled": lambda t: (*t.running(), room()),
    "cuGraphNodeGetType": lambda t: (t.node("Empty")[1], room()),
    "cuGraphNodeSetEnabled": lambda t: (*t.running(), 0),
    "cuGraphNodeSetParams": lambda t: (t.node("Host")[1], t.any_node()),
    "cuGraphReleaseUserObject": Things.held_object,
    "cuGraphRemoveDependencies": lambda t: (*t.pair(linked=True), 1),
    "cuGraphRemoveDependencies_v2": lambda t: (*t.pair(linked=True), None, 1),
    "cuGraphRetainUserObject": lambda t: (t.graph(), t.user_object(), 1, 0),
    "cuGraphicsGLRegisterBuffer": lambda t: (room(), 1, 0),
    "cuKernelGetAttribute": lambda t: (room(), 0, t.kernel(), 0),
    "cuKernelGetFunction cuKernelGetLibrary cuKernelGetName": lambda t: (room(), t.kernel()),
    "cuKernelGetParamInfo": lambda t: (t.kernel(), 0, room(), room()),
    "cuKernelSetAttribute": lambda t: (8, 16, t.kernel(), 0),
    "cuKernelSetCacheConfig": lambda t: (t.kernel(), 0, 0),
    "cuLaunchCooperativeKernel": lambda t: (t.noop, *ONE_THREAD, t.stream, None),
    "cuLaunchHostFunc": lambda t: (t.stream, t.do_nothing, None),
    "cuLaunchKernel": lambda t: (t.noop, *ONE_THREAD, t.stream, None, None),
    "cuLaunchKernelEx": lambda t: (LaunchConfig(**shape(), hStream=t.stream), t.noop, None, None),
    "cuLibraryEnumerateKernels": lambda t: (room(), 2, t.library()),
    "cuLibraryGetGlobal": lambda t: (room(), room(), t.library(), "number"),
    "cuLibraryGetKernel": lambda t: (room(), t.library(), "noop"),
    "cuLibraryGetKernelCount cuLibraryGetModule": lambda t: (room(), t.library()),
    "cuLibraryGetManaged": lambda t: (room(), room(), t.library(), "shared_number"),
    "cuLibraryLoadData": lambda t: (room(), CODE, None, None, 0, None, None, 0),
    "cuLibraryLoadFromFile": lambda t: (room(), t.path, None, None, 0, None, None, 0),
    "cuLibraryUnload": lambda t: (t.library(),),
    "cuLinkAddData cuLinkAddData_v2": lambda t: (t.linker(), 1, NOOP, NOOP.size, "in", *NO_OPTIONS),
    "cuLinkAddFile cuLinkAddFile_v2": lambda t: (t.linker(), 1, t.path, *NO_OPTIONS),
    "cuLinkComplete": lambda t: (t.linker(NOOP), room(), room()),
    "cuLinkCreate cuLinkCreate_v2": lambda t: (*NO_OPTIONS, room()),
    "cuLinkDestroy": lambda t: (t.linker(),),
    "cuMemAddressFree": lambda t: (t.addresses(), GRAIN),
    "cuMemAddressReserve": lambda t: (room(), GRAIN, 0, 0, 0),
    "cuMemAdvise": lambda t: (t.managed, 64, 1, 0),
    "cuMemAdvise_v2": lambda t: (t.managed, 64, 1, DEVICE_BY_VALUE),
    "cuMemAllocAsync": lambda t: (room(), 64, t.stream),
    "cuMemAllocFromPoolAsync": lambda t: (room(), 64, t.default_pool, t.stream),
    "cuMemAllocHost_v2 cuMemAlloc_v2": lambda t: (room(), 64),
    "cuMemAllocManaged cuMemHostAlloc": lambda t: (room(), 64, 1),
    "cuMemAllocPitch_v2": lambda t: (room(), room(), 64, 2, 4),
    "cuMemCreate": lambda t: (room(), GRAIN, PHYSICAL, 0),
    "cuMemFreeAsync": lambda t: (t.make.cuMemAllocAsync(out, 64, NULL), t.stream),
    "cuMemFreeHost": lambda t: (t.cu.pinned(),),
    "cuMemFree_v2": lambda t: (t.cu.alloc(),),
    "cuMemGetAccess": lambda t: (room(), DEVICE, t.mapped()),
    "cuMemGetAddressRange_v2": lambda t: (room(), room(), t.to),
    "cuMemGetAllocationGranularity": lambda t: (room(), PHYSICAL, 0),
    "cuMemGetAllocationPropertiesFromHandle": lambda t: (room(), t.physical()),
    "cuMemGetDefaultMemPool cuMemGetMemPool": lambda t: (room(), DEVICE, 1),
    "cuMemHostGetDevicePointer_v2": lambda t: (room(), t.pinned, 0),
    "cuMemHostGetFlags": lambda t: (room(), t.pinned),
    "cuMemHostRegister cuMemHostRegister_v2": lambda t: (t.cu.host(), 4096, 0),
    "cuMemHostUnregister": lambda t: (t.registered(),),
    "cuMemMap": lambda t: (t.addresses(), GRAIN, 0, t.physical(), 0),
    "cuMemPoolCreate": lambda t: (room(), POOL),
    "cuMemPoolDestroy": lambda t: (t.pool(),),
    "cuMemPoolGetAccess": lambda t: (room(), t.default_pool, DEVICE),
    "cuMemPoolGetAttribute cuMemPoolSetAttribute": lambda t: (t.default_pool, 4, room()),
    "cuMemPoolSetAccess": lambda t: (t.default_pool, ACCESS, 1),
    "cuMemPoolTrimTo": lambda t: (t.default_pool, 0),
    "cuMemPrefetchAsync": lambda t: (t.managed, 64, 0, t.stream),
    "cuMemPrefetchAsync_v2": lambda t: (t.managed, 64, DEVICE_BY_VALUE, 0, t.stream),
    "cuMemRangeGetAttribute": lambda t: (room(), 4, 1, t.managed, 64),
    "cuMemRangeGetAttributes": lambda t: (pointers(room()), u64(4), ints(1), 1, t.managed, 64),
    "cuMemRelease": lambda t: (t.physical(),),
    "cuMemRetainAllocationHandle": lambda t: (room(), t.mapped()),
    "cuMemSetAccess": lambda t: (t.mapped(), GRAIN, ACCESS, 1),
    "cuMemSetMemPool": lambda t: (DEVICE, 1, t.default_pool),
    "cuMemUnmap": lambda t: (t.mapped(), GRAIN),
    "cuMemcpy cuMemcpyDtoD_v2": lambda t: (t.to, t.source, 8),
    "cuMemcpy2DAsync_v2": lambda t: (copy_2d(t.to, t.source, 8, 1), t.stream),
    "cuMemcpy2DUnaligned_v2 cuMemcpy2D_v2": lambda t: (copy_2d(t.to, t.source, 8, 1),),
    "cuMemcpy3DAsync_v2": lambda t: (copy_3d(t.to, t.source, 8, 1, 1), t.stream),
    "cuMemcpy3DPeer": lambda t: (t.peer_copy(),),
    "cuMemcpy3DPeerAsync": lambda t: (t.peer_copy(), t.stream),
    "cuMemcpy3D_v2": lambda t: (copy_3d(t.to, t.source, 8, 1, 1),),
    "cuMemcpyAsync cuMemcpyDtoDAsync_v2": lambda t: (t.to, t.source, 8, t.stream),
    "cuMemcpyAtoA_v2": lambda t: (t.row, 0, t.row, 32, 8),
    "cuMemcpyAtoD_v2": lambda t: (t.to, t.row, 0, 8),
    "cuMemcpyAtoHAsync_v2": lambda t: (t.pinned, t.row, 0, 8, t.stream),
    "cuMemcpyAtoH_v2": lambda t: (t.pinned, t.row, 0, 8),
    "cuMemcpyDtoA_v2": lambda t: (t.row, 0, t.source, 8),
    "cuMemcpyDtoHAsync_v2": lambda t: (t.pinned, t.source, 8, t.stream),
    "cuMemcpyDtoH_v2": lambda t: (t.pinned, t.source, 8),
    "cuMemcpyHtoAAsync_v2": lambda t: (t.row, 0, t.pinned, 8, t.stream),
    "cuMemcpyHtoA_v2": lambda t: (t.row, 0, t.pinned, 8),
    "cuMemcpyHtoDAsync_v2": lambda t: (t.to, t.pinned, 8, t.stream),
    "cuMemcpyHtoD_v2": lambda t: (t.to, t.pinned, 8),
    "cuMemcpyPeer": lambda t: (t.to, t.cu.ctx, t.source, t.cu.ctx, 8),
    "cuMemcpyPeerAsync": lambda t: (t.to, t.cu.ctx, t.source, t.cu.ctx, 8, t.stream),
    "cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async": lambda t: (t.to, 1, 8, t.stream),
    "cuMemsetD8_v2 cuMemsetD16_v2 cuMemsetD32_v2": lambda t: (t.to, 1, 8),
    "cuMemsetD2D8Async cuMemsetD2D16Async cuMemsetD2D32Async": lambda t: (
        t.to,
        64,
        1,
        8,
        2,
        t.stream,
    ),
    "cuMemsetD2D8_v2 cuMemsetD2D16_v2 cuMemsetD2D32_v2": lambda t: (t.to, 64, 1, 8, 2),
    "cuMipmappedArrayCreate": lambda t: (room(), BOX, 2),
    "cuMipmappedArrayDestroy": lambda t: (t.mipmap(),),
    "cuMipmappedArrayGetLevel": lambda t: (room(), t.mipmap(), 1),
    "cuModuleEnumerateFunctions": lambda t: (room(), 2, t.module),
    "cuModuleGetFunction": lambda t: (room(), t.cu.module(NOOP), "noop"),
    "cuModuleGetFunctionCount": lambda t: (room(), t.module),
    "cuModuleGetGlobal_v2": lambda t: (room(), room(), t.cu.module(CODE), "number"),
    "cuModuleGetSurfRef": lambda t: (room(), t.module, "surface"),
    "cuModuleGetTexRef": lambda t: (room(), t.module, "texture"),
    "cuModuleLoad": lambda t: (room(), t.path),
    "cuModuleLoadData cuModuleLoadFatBinary": lambda t: (room(), CODE),
    "cuModuleLoadDataEx": lambda t: (room(), CODE, *NO_OPTIONS),
    "cuModuleUnload": lambda t: (t.cu.module(NOOP),),
    "cuOccupancyAvailableDynamicSMemPerBlock": lambda t: (room(), t.noop, 1, 32),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": lambda t: (room(), t.noop, 32, 0),
    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags": lambda t: (room(), t.noop, 32, 0, 0),
    "cuOccupancyMaxPotentialBlockSize": lambda t: (room(), room(), t.noop, None, 0, 0),
    "cuOccupancyMaxPotentialBlockSizeWithFlags": lambda t: (room(), room(), t.noop, None, 0, 0, 0),
    "cuPointerGetAttribute": lambda t: (room(), 2, t.to),
    "cuPointerGetAttributes": lambda t: (1, ints(2), pointers(room()), t.to),
    "cuPointerSetAttribute": lambda t: (ints(1), 6, t.cu.alloc()),
    "cuStreamAddCallback": lambda t: (t.stream, t.do_nothing, None, 0),
    "cuStreamAttachMemAsync": lambda t: (t.stream, t.managed, 0, 1),
    "cuStreamBatchMemOp_v2": lambda t: (t.stream, 1, t.words(), 0),
    "cuStreamBeginCapture cuStreamQuery cuStreamSynchronize": lambda t: (t.stream,),
    "cuStreamBeginCaptureToGraph": lambda t: (t.stream, t.graph(), None, None, 0, 0),
    "cuStreamBeginCapture_v2": lambda t: (t.stream, 0),
    "cuStreamCopyAttributes": lambda t: (t.stream, t.cu.stream()),
    "cuStreamDestroy cuStreamDestroy_v2": lambda t: (t.cu.stream(),),
    "cuStreamEndCapture cuStreamGetCtx cuStreamGetDevice cuStreamGetFlags cuStreamGetId "
    "cuStreamGetPriority cuStreamIsCapturing": lambda t: (t.stream, room()),
    "cuStreamGetAttribute cuStreamSetAttribute": lambda t: (t.stream, 8, room()),
    "cuStreamGetCaptureInfo cuStreamGetCtx_v2": lambda t: (t.stream, room(), room()),
    "cuStreamGetCaptureInfo_v2": lambda t: (t.stream, room(), *4 * [None]),
    "cuStreamGetCaptureInfo_v3": lambda t: (t.stream, room(), *5 * [None]),
    "cuStreamUpdateCaptureDependencies": lambda t: (t.stream, None, 0, 0),
    "cuStreamUpdateCaptureDependencies_v2": lambda t: (t.stream, None, None, 0, 0),
    "cuStreamWaitEvent": lambda t: (t.stream, t.event(), 0),
    "cuStreamWaitValue32_v2 cuStreamWaitValue64_v2": lambda t: (t.stream, t.source, 0, 1),
    "cuStreamWriteValue32_v2 cuStreamWriteValue64_v2": lambda t: (t.stream, t.to, 1, 0),
    "cuSurfObjectCreate": lambda t: (room(), t.resource()),
    "cuSurfObjectDestroy": lambda t: (t.surface(),),
    "cuSurfObjectGetResourceDesc": lambda t: (room(), t.surface()),
    "cuSurfRefGetArray": lambda t: (room(), t.surface_reference()),
    "cuSurfRefSetArray": lambda t: (t.surface_reference(), t.array(), 0),
    "cuTexObjectCreate": lambda t: (room(), t.resource(), TextureDesc(), None),
    "cuTexObjectDestroy": lambda t: (t.texture(),),
    "cuTexObjectGetResourceDesc cuTexObjectGetResourceViewDesc "
    "cuTexObjectGetTextureDesc": lambda t: (room(), t.texture()),
    "cuTexRefDestroy": lambda t: (t.make.cuTexRefCreate(out),),
    "cuTexRefGetAddressMode": lambda t: (room(), t.reference(), 0),
    "cuTexRefGetAddress_v2": lambda t: (room(), t.linear_reference()),
    "cuTexRefGetArray": lambda t: (room(), t.reference("cuTexRefSetArray", t.array(), 1)),
    "cuTexRefGetBorderColor cuTexRefGetFilterMode cuTexRefGetFlags cuTexRefGetMaxAnisotropy "
    "cuTexRefGetMipmapFilterMode cuTexRefGetMipmapLevelBias": lambda t: (room(), t.reference()),
    "cuTexRefGetFormat cuTexRefGetMipmapLevelClamp": lambda t: (room(), room(), t.reference()),
    "cuTexRefGetMipmappedArray": lambda t: (
        room(),
        t.reference("cuTexRefSetMipmappedArray", t.mipmap(), 1),
    ),
    "cuTexRefSetAddress2D_v2 cuTexRefSetAddress2D_v3": lambda t: (
        t.reference(),
        FLAT,
        t.source,
        512,
    ),
    "cuTexRefSetAddressMode cuTexRefSetFormat": lambda t: (t.reference(), 1, 1),
    "cuTexRefSetAddress_v2": lambda t: (room(), t.reference(), t.source, 64),
    "cuTexRefSetArray": lambda t: (t.reference(), t.array(), 1),
    "cuTexRefSetBorderColor": lambda t: (t.reference(), room()),
    "cuTexRefSetFilterMode cuTexRefSetFlags cuTexRefSetMaxAnisotropy "
    "cuTexRefSetMipmapFilterMode": lambda t: (t.reference(), 0),
    "cuTexRefSetMipmapLevelBias": lambda t: (t.reference(), 0.0),
    "cuTexRefSetMipmapLevelClamp": lambda t: (t.reference(), 0.0, 1.0),
    "cuTexRefSetMipmappedArray": lambda t: (t.reference(), t.mipmap(), 1),
    "cuThreadExchangeStreamCaptureMode": lambda t: (c_int(0),),
    "cuUserObjectCreate": lambda t: (room(), None, t.do_nothing, 1, 1),
    "cuUserObjectRelease cuUserObjectRetain": lambda t: (t.user_object(), 1),
    # These make and end contexts, which takes a GPU long.
    "cuCtxCreate_v2": lambda t: (room(), 0, 0),
    "cuCtxCreate_v3": lambda t: (room(), None, 0, 0, 0),
    "cuCtxCreate_v4": lambda t: (room(), None, 0, 0),
    "cuCtxDestroy_v2": lambda t: (t.context(),),
    "cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset "
    "cuDevicePrimaryCtxReset_v2": lambda t: (t.retained(),),
    "cuDevicePrimaryCtxRetain": lambda t: (room(), 0),
}
SHARING: dict[str, Recipe] = {
    "cuIpcCloseMemHandle": lambda t: (t.opened(),),
    "cuIpcGetEventHandle": lambda t: (room(), t.cu.event(INTERPROCESS)),
    "cuIpcGetMemHandle": lambda t: (room(), t.cu.alloc(GRAIN)),
    "cuIpcOpenEventHandle": lambda t: (room(), t.owner.event()),
    "cuIpcOpenMemHandle": lambda t: (room(), t.owner.memory(), LAZY_PEERS),
    "cuIpcOpenMemHandle_v2": lambda t: (room(), t.owner.memory(), LAZY_PEERS),
    "cuMemExportToShareableHandle": lambda t: (
        room(),
        t.physical(SHAREABLE_PHYSICAL),
        DESCRIPTOR,
        0,
    ),
    "cuMemImportFromShareableHandle": lambda t: (room(), t.physical_descriptor(), DESCRIPTOR),
    "cuMemPoolExportPointer": lambda t: (room(), pooled(t.cu)[1]),
    "cuMemPoolExportToShareableHandle": lambda t: (
        room(),
        t.make.cuMemPoolCreate(out, SHAREABLE_POOL),
        DESCRIPTOR,
        0,
    ),
    "cuMemPoolImportFromShareableHandle": lambda t: (room(), t.owner.pool()[0], DESCRIPTOR, 0),
    "cuMemPoolImportPointer": Things.in_imported_pool,
}
BEFORE_CUDA_4: dict[str, Recipe] = {
    "cuCtxAttach": lambda t: (room(), 0),
    "cuCtxDetach": lambda t: (t.make.cuCtxAttach(out, 0),),
    "cuFuncSetBlockShape": lambda t: (t.noop, 1, 1, 1),
    "cuFuncSetSharedSize": lambda t: (t.noop, 16),
    "cuLaunch": lambda t: (t.prepared(),),
    "cuLaunchGrid": lambda t: (t.prepared(), 1, 1),
    "cuLaunchGridAsync": lambda t: (t.prepared(), 1, 1, t.stream),
    "cuParamSetSize": lambda t: (t.function("one"), 4),
    "cuParamSetTexRef": lambda t: (t.noop, -1, t.linear_reference()),
    "cuParamSetf": lambda t: (t.function("one"), 0, 1.0),
    "cuParamSeti": lambda t: (t.function("one"), 0, 1),
    "cuParamSetv": lambda t: (t.function("one"), 0, ints(1), 4),
}
HOPPER: dict[str, Recipe] = {
    "cuGraphConditionalHandleCreate": lambda t: (room(), t.graph(), t.cu.ctx, 0, 0),
    "cuTensorMapReplaceAddress": lambda t: (t.map, t.source),
    **dict.fromkeys(
        ("cuOccupancyMaxActiveClusters", "cuOccupancyMaxPotentialClusterSize"),
        lambda t: (room(), t.noop, config((2, 1, 1), (2, 1, 1), stream=t.stream)),
    ),
    **{export: partial(encoding, export) for export in tensor_maps.ORDERS},
}
GREEN: dict[str, Recipe] = {
    "cuCtxFromGreenCtx": lambda t: (room(), t.green.handle),
    "cuCtxGetDevResource": lambda t: (t.cu.ctx, room(), 1),
    "cuDevResourceGenerateDesc": lambda t: (room(), t.part, 1),
    "cuDevSmResourceSplitByCount": lambda t: (room(), c_uint(1), shares.whole(t.cu), None, 0, 8),
    "cuDeviceGetDevResource": lambda t: (0, room(), 1),
    "cuGreenCtxCreate": lambda t: (room(), shares.descriptor(t.cu, t.part), 0, 1),
    "cuGreenCtxDestroy": lambda t: (t.new_green(),),
    "cuGreenCtxGetDevResource": lambda t: (t.green.handle, room(), 1),
    "cuGreenCtxGetId": lambda t: (t.green.handle, room()),
    "cuGreenCtxRecordEvent": lambda t: (t.green.handle, t.event()),
    "cuGreenCtxStreamCreate": lambda t: (room(), t.green.handle, 1, 0),
    "cuGreenCtxWaitEvent": lambda t: (t.green.handle, t.event()),
    "cuStreamGetGreenCtx": lambda t: (t.stream, room()),
}


def node_recipes(kind: str) -> dict[str, Recipe]:
    recipes: dict[str, Recipe] = {
        f"cuGraphAdd{kind}Node": lambda t: (room(), t.graph(), None, 0, *t.describe(kind))
    }
    if kind not in ("Empty", "ChildGraph", "MemAlloc", "MemFree"):
        what = "Event" if kind.startswith("Event") else "Params"
        recipes |= {
            f"cuGraph{kind}NodeGet{what}": lambda t: (t.node(kind)[1], room()),
            f"cuGraph{kind}NodeSet{what}": lambda t: (t.node(kind)[1], t.describe(kind)[0]),
            f"cuGraphExec{kind}NodeSet{what}": lambda t: (*t.running(kind), *t.describe(kind)),
        }
    return recipes


KINDS = (
    "Empty Kernel Memcpy Memset Host ChildGraph EventRecord EventWait BatchMemOp MemAlloc MemFree"
)
ARGUMENTS = {export: recipe for names, recipe in RECIPES.items() for export in names.split()}
ARGUMENTS |= SHARING | BEFORE_CUDA_4 | HOPPER | GREEN
for node_kind in KINDS.split():
    ARGUMENTS |= node_recipes(node_kind)

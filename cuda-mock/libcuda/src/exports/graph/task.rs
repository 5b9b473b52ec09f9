//! C's descriptions of nodes, as tasks and back.

use std::ffi::c_void;
use std::sync::Arc;

use cuda_driver::driver::*;
use cuda_driver::{Code, Error, Result, Version};
use cuda_mock::internal::{Arguments, ConditionalTask, CopyTask, EdgeData, Fill, HostTask, Task};
use cuda_sys::CUgraphChildGraphNodeOwnership as Ownership;
use cuda_sys::*;

use crate::abi::unsupported;
use crate::convert::{array, device_at, given, require, valid};
use crate::exports::copy::Described;
use crate::exports::launch::{arguments, shape};
use crate::exports::stream::host_call;
use crate::process::mock;

/// The current context, or the one that the node has.
pub(in crate::exports) const SAME_CONTEXT: ContextHandle = ContextHandle::from_bits(0);

/// The nodes of a C array, each with its edge's data.
///
/// # Safety
///
/// Unless null, each array must have `count` elements.
pub(in crate::exports) unsafe fn dependencies(
    nodes: *const CUgraphNode,
    data: *const CUgraphEdgeData,
    count: usize,
) -> Result<Vec<(NodeHandle, EdgeData)>> {
    // SAFETY: the caller vouches for them, and edge data is eight plain bytes.
    let (nodes, data) = unsafe {
        (
            array(nodes, count)?,
            array(
                data.cast::<EdgeData>(),
                if data.is_null() { 0 } else { count },
            )?,
        )
    };
    let data = data
        .iter()
        .copied()
        .chain(std::iter::repeat(EdgeData::default()));
    Ok(nodes.iter().map(|&node| node.into()).zip(data).collect())
}

/// The three revisions have the same fields, but the first lacks a library's kernel.
macro_rules! kernel {
    ($params:expr) => {{
        let params = $params;
        let function = if params.func.is_null() {
            params.kern.cast()
        } else {
            params.func
        };

        kernel!(params, function, params.ctx.into())
    }};
    ($params:ident, $function:expr, $context:expr) => {{
        let grid = [$params.gridDimX, $params.gridDimY, $params.gridDimZ];
        let block = [$params.blockDimX, $params.blockDimY, $params.blockDimZ];
        let config = shape(grid, block, $params.sharedMemBytes);
        // Both at once count as neither, which only a kernel without parameters accepts.
        let args = match $params.kernelParams.is_null() || $params.extra.is_null() {
            true => arguments($params.kernelParams, $params.extra)?,
            false => Arguments::Pointers(std::ptr::null()),
        };
        Ok(Task::kernel($function.into(), $context, config, args))
    }};
}

/// # Safety
///
/// The arguments must be as for a launch, and outlive the task.
pub(in crate::exports) unsafe fn kernel_v1(
    params: Option<&CUDA_KERNEL_NODE_PARAMS_v1>,
) -> Result<Task<'_>> {
    let params = given(params)?;
    // SAFETY: the contract is the same.
    unsafe { kernel!(params, params.func, SAME_CONTEXT) }
}

/// # Safety
///
/// As for [`kernel_v1`].
pub(in crate::exports) unsafe fn kernel(
    params: Option<&CUDA_KERNEL_NODE_PARAMS>,
) -> Result<Task<'_>> {
    // SAFETY: the contract is the same.
    unsafe { kernel!(given(params)?) }
}

pub(in crate::exports) fn copy(
    params: Option<&CUDA_MEMCPY3D>,
    context: ContextHandle,
) -> Result<Task<'static>> {
    let Described {
        to, from, extent, ..
    } = Described::cuboid(params)?;
    let levels = given(params).map(|copy| [copy.dstLOD, copy.srcLOD])?;
    Ok(Task::Copy(CopyTask {
        to,
        from,
        extent,
        context,
        levels,
    }))
}

pub(in crate::exports) fn fill(
    params: Option<&CUDA_MEMSET_NODE_PARAMS>,
    context: ContextHandle,
) -> Result<Task<'static>> {
    let &CUDA_MEMSET_NODE_PARAMS {
        dst,
        pitch,
        value,
        elementSize,
        width: count,
        height,
    } = given(params)?;
    let spare = value
        .checked_shr(elementSize.saturating_mul(8))
        .map_or(0, |high| high << (elementSize * 8));
    let value = given(match elementSize {
        1 => Some(Pattern::U8(value as u8)),
        2 => Some(Pattern::U16(value as u16)),
        4 => Some(Pattern::U32(value)),
        _ => None,
    })?;
    Ok(Task::Fill(
        Fill {
            address: dst.into(),
            pitch,
            value,
            count,
            height,
        },
        context,
        spare,
    ))
}

pub(in crate::exports) fn host_code(function: CUhostFn, data: *mut c_void) -> Result<HostTask> {
    let as_given = [given(function)? as usize, data.expose_provenance()];
    Ok(HostTask {
        call: host_call(function, data)?,
        as_given,
    })
}

pub(in crate::exports) fn host(params: Option<&CUDA_HOST_NODE_PARAMS>) -> Result<Task<'static>> {
    let params = given(params)?;
    host_code(params.fn_, params.userData).map(Task::Host)
}

/// # Safety
///
/// The operations must be as many as it says.
pub(in crate::exports) unsafe fn batch(
    params: Option<&CUDA_BATCH_MEM_OP_NODE_PARAMS>,
) -> Result<Task<'static>> {
    let params = given(params)?;
    valid(params.flags == 0)?;
    // SAFETY: the caller vouches for them.
    let operations = unsafe { array(params.paramArray, params.count as usize)? };
    Ok(Task::Batch(Arc::from(operations), params.ctx.into()))
}

/// # Safety
///
/// The grants of access must be as many as it says.
pub(in crate::exports) unsafe fn allocation(
    params: &CUDA_MEM_ALLOC_NODE_PARAMS,
) -> Result<Task<'static>> {
    let properties = &params.poolProps;
    valid(properties.allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
    require(properties.handleTypes.0 == 0, Code::NOT_SUPPORTED)?;
    let device = device_at(&properties.location)?;
    // SAFETY: the caller vouches for them.
    for grant in unsafe { array(params.accessDescs, params.accessDescCount)? } {
        if device_at(&grant.location)? != device {
            return unsupported("access to a graph's memory by another device");
        }
    }
    Ok(Task::Allocate(device, params.bytesize, DevicePtr::NULL))
}

/// The bytes of the member that a type of node uses. The driver wants zeros after them.
fn member_bytes(kind: NodeKind) -> Option<usize> {
    // The driver of CUDA 13.0 has two members without their later fields.
    let is_short = mock().version() <= Version::new(13, 0);
    Some(match kind {
        NodeKind::EMPTY => 0,
        NodeKind::KERNEL => size_of::<CUDA_KERNEL_NODE_PARAMS_v3>(),
        NodeKind::MEMCPY => size_of::<CUDA_MEMCPY_NODE_PARAMS>(),
        NodeKind::MEMSET => size_of::<CUDA_MEMSET_NODE_PARAMS_v2>(),
        NodeKind::HOST if is_short => size_of::<CUDA_HOST_NODE_PARAMS>(),
        NodeKind::HOST => size_of::<CUDA_HOST_NODE_PARAMS_v2>(),
        NodeKind::GRAPH => size_of::<CUDA_CHILD_GRAPH_NODE_PARAMS>(),
        NodeKind::EVENT_RECORD if is_short => size_of::<CUevent>(),
        NodeKind::EVENT_RECORD => size_of::<CUDA_EVENT_RECORD_NODE_PARAMS>(),
        NodeKind::WAIT_EVENT => size_of::<CUDA_EVENT_WAIT_NODE_PARAMS>(),
        NodeKind::MEM_ALLOC => size_of::<CUDA_MEM_ALLOC_NODE_PARAMS_v2>(),
        NodeKind::MEM_FREE => size_of::<CUDA_MEM_FREE_NODE_PARAMS>(),
        NodeKind::BATCH_MEM_OP => size_of::<CUDA_BATCH_MEM_OP_NODE_PARAMS_v2>(),
        NodeKind::CONDITIONAL => size_of::<CUDA_CONDITIONAL_NODE_PARAMS>(),
        _ => return None,
    })
}

/// The description that serves every kind of node.
///
/// # Safety
///
/// It must have the member that its type selects, which must be as the functions above need it.
pub(in crate::exports) unsafe fn any(params: Option<&CUgraphNodeParams>) -> Result<Task<'_>> {
    /// A newer revision of a description, as the older one that it begins with.
    unsafe fn older<New, Old>(params: &New) -> Option<&Old> {
        // SAFETY: the caller vouches for the layout.
        unsafe { std::ptr::from_ref(params).cast::<Old>().as_ref() }
    }

    let params = given(params)?;
    valid(params.reserved0 == [0; 3] && params.reserved2 == 0)?;
    let member = &params.__bindgen_anon_1;
    if let Some(used) = member_bytes(params.type_.into()) {
        // SAFETY: C must fill all of a description, and any bytes are such integers.
        let spare = unsafe { &member.reserved1[used / size_of::<i64>()..] };
        if spare.iter().any(|&word| word != 0) {
            let cause = "the unused bytes of its description are not all zero";
            return Err(Error::from(Code::INVALID_VALUE).because(cause));
        }
    }
    // SAFETY: the caller vouches for the member, and each revision only adds fields at the end.
    unsafe {
        match params.type_.into() {
            NodeKind::EMPTY => Ok(Task::Empty),
            NodeKind::KERNEL => kernel(older(&member.kernel)),
            NodeKind::MEMCPY => {
                valid(member.memcpy.flags == 0 && member.memcpy.reserved == 0)?;
                copy(
                    Some(&member.memcpy.copyParams),
                    member.memcpy.copyCtx.into(),
                )
            }
            NodeKind::MEMSET => fill(older(&member.memset), member.memset.ctx.into()),
            NodeKind::HOST => host(older(&member.host)),
            NodeKind::GRAPH => match member.graph.ownership {
                Ownership::CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE => {
                    mock().require_known(member.graph.ownership)?;
                    Ok(Task::Adopt(member.graph.graph.into()))
                }
                _ => Ok(Task::Child(member.graph.graph.into())),
            },
            NodeKind::EVENT_RECORD => Ok(Task::Record(member.eventRecord.event.into())),
            NodeKind::WAIT_EVENT => Ok(Task::Wait(member.eventWait.event.into())),
            NodeKind::MEM_ALLOC => allocation(given(older(&member.alloc))?),
            NodeKind::MEM_FREE => Ok(Task::Free(member.free.dptr.into())),
            NodeKind::BATCH_MEM_OP => batch(older(&member.memOp)),
            NodeKind::CONDITIONAL => Ok(Task::Conditional(ConditionalTask {
                handle: member.conditional.handle,
                form: member.conditional.type_,
                size: member.conditional.size,
                context: member.conditional.ctx.into(),
                bodies: Arc::default(),
            })),
            other => unsupported(&format!("{} nodes", given(other.name())?)),
        }
    }
}

/// The answer to a question about another kind of node.
pub(in crate::exports) fn wrong_kind<T>() -> Result<T> {
    Err(Code::INVALID_VALUE.into())
}

pub(in crate::exports) fn describe_kernel(task: Task<'_>) -> Result<CUDA_KERNEL_NODE_PARAMS> {
    let Task::Kernel(kernel) = task else {
        return wrong_kind();
    };
    let mut params = CUDA_KERNEL_NODE_PARAMS::default();
    [params.gridDimX, params.gridDimY, params.gridDimZ] = kernel.config.grid.into();
    [params.blockDimX, params.blockDimY, params.blockDimZ] = kernel.config.block.into();
    (params.func, params.ctx) = (kernel.function.into(), kernel.context.into());
    params.sharedMemBytes = kernel.config.shared_bytes;
    [params.kernelParams, params.extra] = kernel.arguments();
    Ok(params)
}

/// The type, host and device fields of one side of a copy.
fn fields_of(place: Place) -> Result<(CUmemorytype, *mut c_void, CUdeviceptr, CUarray)> {
    let (none, no_array) = Default::default();
    match place {
        Place::Host(host) => Ok((CUmemorytype::CU_MEMORYTYPE_HOST, host.cast(), 0, no_array)),
        Place::Device(at) => Ok((
            CUmemorytype::CU_MEMORYTYPE_DEVICE,
            none,
            at.into(),
            no_array,
        )),
        Place::Unified(at) => Ok((
            CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            none,
            at.into(),
            no_array,
        )),
        Place::Array(array) => Ok((CUmemorytype::CU_MEMORYTYPE_ARRAY, none, 0, array.into())),
        _ => unsupported("reading this copy back from its node"),
    }
}

pub(in crate::exports) fn describe_copy(task: Task<'_>) -> Result<CUDA_MEMCPY3D> {
    let Task::Copy(CopyTask {
        to,
        from,
        extent,
        levels,
        ..
    }) = task
    else {
        return wrong_kind();
    };
    let mut copy = CUDA_MEMCPY3D::default();
    [copy.dstLOD, copy.srcLOD] = levels;
    let source_host;
    (
        copy.srcMemoryType,
        source_host,
        copy.srcDevice,
        copy.srcArray,
    ) = fields_of(from.place)?;
    copy.srcHost = source_host;
    [copy.srcXInBytes, copy.srcY, copy.srcZ] = from.origin;
    (copy.srcPitch, copy.srcHeight) = (from.pitch, from.height);
    (
        copy.dstMemoryType,
        copy.dstHost,
        copy.dstDevice,
        copy.dstArray,
    ) = fields_of(to.place)?;
    [copy.dstXInBytes, copy.dstY, copy.dstZ] = to.origin;
    (copy.dstPitch, copy.dstHeight) = (to.pitch, to.height);
    (copy.WidthInBytes, copy.Height, copy.Depth) = (extent.row_bytes, extent.height, extent.depth);
    Ok(copy)
}

pub(in crate::exports) fn describe_fill(task: Task<'_>) -> Result<CUDA_MEMSET_NODE_PARAMS> {
    let Task::Fill(fill, _, spare) = task else {
        return wrong_kind();
    };
    Ok(CUDA_MEMSET_NODE_PARAMS {
        dst: fill.address.into(),
        pitch: fill.pitch,
        value: spare
            | match fill.value {
                Pattern::U8(value) => value.into(),
                Pattern::U16(value) => value.into(),
                Pattern::U32(value) => value,
                _ => return wrong_kind(),
            },
        elementSize: fill.value.size() as u32,
        width: fill.count,
        height: fill.height,
    })
}

pub(in crate::exports) fn describe_host(task: Task<'_>) -> Result<CUDA_HOST_NODE_PARAMS> {
    let Task::Host(HostTask {
        as_given: [function, data],
        ..
    }) = task
    else {
        return wrong_kind();
    };
    Ok(CUDA_HOST_NODE_PARAMS {
        // SAFETY: it is zero, or the address of such a function.
        fn_: unsafe { std::mem::transmute::<usize, CUhostFn>(function) },
        userData: std::ptr::with_exposed_provenance_mut(data),
    })
}

/// The operations last as long as the node has them.
pub(in crate::exports) fn describe_batch(task: Task<'_>) -> Result<CUDA_BATCH_MEM_OP_NODE_PARAMS> {
    let Task::Batch(operations, context) = task else {
        return wrong_kind();
    };
    Ok(CUDA_BATCH_MEM_OP_NODE_PARAMS {
        ctx: context.into(),
        count: operations.len() as u32,
        paramArray: operations.as_ptr().cast_mut(),
        flags: 0,
    })
}

pub(in crate::exports) fn describe_allocation(
    task: Task<'_>,
) -> Result<CUDA_MEM_ALLOC_NODE_PARAMS> {
    let Task::Allocate(device, bytes, address) = task else {
        return wrong_kind();
    };
    let mut params = CUDA_MEM_ALLOC_NODE_PARAMS::default();
    params.poolProps.allocType = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    params.poolProps.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    params.poolProps.location.__bindgen_anon_1.id = device.into();
    (params.bytesize, params.dptr) = (bytes, address.into());
    Ok(params)
}

use cuda_mock::internal::Share;
use cuda_sys::CUdevResourceType as Type;

use super::prelude::*;

fn require_multiprocessors(kind: Type) -> Result<()> {
    match kind {
        Type::CU_DEV_RESOURCE_TYPE_WORKQUEUE | Type::CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG => {
            unsupported("work queues as resources")
        }
        _ => require(
            kind == Type::CU_DEV_RESOURCE_TYPE_SM,
            Code::INVALID_RESOURCE_TYPE,
        ),
    }
}

fn resource_of(share: Share) -> CUdevResource {
    let mut resource = CUdevResource {
        type_: Type::CU_DEV_RESOURCE_TYPE_SM,
        ..Default::default()
    };
    resource.__bindgen_anon_1.sm.smCount = share.count;
    let (least, step) = share.granularity();
    resource.__bindgen_anon_1.sm.minSmPartitionSize = least;
    resource.__bindgen_anon_1.sm.smCoscheduledAlignment = step;
    let bytes = bytemuck::bytes_of(&share);
    resource._internal_padding[..bytes.len()].copy_from_slice(bytes);
    resource
}

/// # Safety
///
/// Unless null, it must be readable. Before CUDA 13.1 it was aligned only to 4 bytes.
unsafe fn share_at(resource: *const CUdevResource) -> Result<Share> {
    valid(!resource.is_null())?;
    // SAFETY: the caller vouches for it.
    let resource = unsafe { resource.read_unaligned() };
    require_multiprocessors(resource.type_)?;
    let bytes = &resource._internal_padding[..size_of::<Share>()];
    Ok(bytemuck::pod_read_unaligned(bytes))
}

fn answer(resource: Out<CUdevResource>, kind: Type, share: Share) -> Result<()> {
    valid(resource.is_given())?;
    require_multiprocessors(kind)?;
    resource.set(resource_of(share))
}

fn context_of(green: GreenHandle) -> Result<ContextHandle> {
    mock().green_as_context(this_call(), green)
}

exports! {
    fn cuDeviceGetDevResource(device: DeviceHandle, resource: Out<CUdevResource>, kind: Type) {
        answer(resource, kind, mock().device_share(device)?)
    }

    fn cuCtxGetDevResource(context: ContextHandle, resource: Out<CUdevResource>, kind: Type) {
        answer(resource, kind, mock().context_share(context)?)
    }

    fn cuGreenCtxGetDevResource(green: GreenHandle, resource: Out<CUdevResource>, kind: Type) {
        cuCtxGetDevResource(context_of(green)?, resource, kind)
    }

    fn cuStreamGetDevResource(stream: StreamHandle, resource: Out<CUdevResource>, kind: Type) {
        cuCtxGetDevResource(driver().stream().context(stream)?, resource, kind)
    }

    fn cuDevSmResourceSplitByCount(
        parts: *mut CUdevResource, count: *mut u32, whole: *const CUdevResource,
        rest: Out<CUdevResource>, flags: u32, least: u32,
    ) {
        let count = given(count.as_mut())?;
        let most = if parts.is_null() { u32::MAX } else { *count };
        let (made, left) = mock().split_share(share_at(whole)?, least, flags, most)?;
        *count = made.len() as u32;
        if !parts.is_null() {
            for (index, part) in made.into_iter().enumerate() {
                parts.add(index).write_unaligned(resource_of(part));
            }
            rest.offer(left.map(resource_of).unwrap_or_default());
        }
        Ok(())
    }

    fn cuDevResourceGenerateDesc(
        descriptor: Out<CUdevResourceDesc>, resources: *mut CUdevResource, count: u32,
    ) {
        let shares = (0..count as usize).map(|index| share_at(resources.wrapping_add(index)));
        let shares = shares.collect::<Result<Vec<_>>>()?;
        descriptor.make_anywhere(|| mock().describe_shares(&shares).map(std::ptr::without_provenance_mut))
    }

    fn cuGreenCtxCreate(
        green: Out<CUgreenCtx>, descriptor: CUdevResourceDesc, device: DeviceHandle, flags: u32,
    ) {
        green.make_anywhere(|| mock().create_green(descriptor.addr(), device, flags))
    }

    fn cuGreenCtxDestroy(green: GreenHandle) {
        driver().green_context().destroy(green)
    }

    fn cuCtxFromGreenCtx(context: Out<CUcontext>, green: GreenHandle) {
        context.make_anywhere(|| driver().green_context().context(green))
    }

    fn cuGreenCtxGetId(green: GreenHandle, id: Out<u64>) {
        let green = match green.bits() {
            0 => driver().context().current()?.and_then(|context| mock().context_as_green(context)),
            _ => Some(green),
        };
        id.set(driver().context().id(context_of(green.ok_or(Code::INVALID_CONTEXT)?)?)?)
    }

    fn cuGreenCtxStreamCreate(
        stream: Out<CUstream>, green: GreenHandle, flags: StreamFlags, priority: i32,
    ) {
        stream.make_anywhere(|| mock().create_green_stream(green, flags, priority))
    }

    fn cuGreenCtxRecordEvent(green: GreenHandle, event: EventHandle) {
        mock().record_context(context_of(green)?, event)
    }

    fn cuGreenCtxWaitEvent(green: GreenHandle, event: EventHandle) {
        mock().context_wait(context_of(green)?, event)
    }

    fn cuStreamGetGreenCtx(stream: StreamHandle, green: Out<CUgreenCtx>) {
        let (_, found) = mock().contexts_of_stream(this_call(), stream)?;
        green.set(found.unwrap_or(GreenHandle::from_bits(0)))
    }
}

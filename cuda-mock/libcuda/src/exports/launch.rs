use std::ptr;

use cuda_mock::internal::{Arguments, Options};
use cuda_sys::CUlaunchAttributeID as Id;

use super::prelude::*;

const EXTRA_END: usize = 0;
const EXTRA_BUFFER: usize = 1;
const EXTRA_SIZE: usize = 2;

/// The arguments that C gives as `kernelParams` or as `extra`.
///
/// # Safety
///
/// Unless null, `extra` must be a list that ends, whose buffer outlives the result.
pub(super) unsafe fn arguments<'a>(
    pointers: *mut *mut c_void,
    mut extra: *mut *mut c_void,
) -> Result<Arguments<'a>> {
    if extra.is_null() {
        return Ok(Arguments::Pointers(pointers.cast_const().cast()));
    }
    valid(pointers.is_null())?;
    let (mut buffer, mut bytes) = (ptr::null_mut(), 0);
    // SAFETY: the caller vouches for the list, in which each key but the last has a value.
    unsafe {
        loop {
            match extra.read().addr() {
                EXTRA_END => return array(buffer, bytes).map(Arguments::Packed),
                EXTRA_BUFFER => buffer = extra.add(1).read().cast(),
                EXTRA_SIZE => bytes = *given(extra.add(1).read().cast::<usize>().as_ref())?,
                _ => valid(false)?,
            }
            extra = extra.add(2);
        }
    }
}

pub(super) fn shape(grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> LaunchConfig {
    let mut config = LaunchConfig::new(grid, block);
    config.shared_bytes = shared_bytes;
    config
}

/// Zeros stand for no size. Unlike other mistakes, a size with only some spares a capture.
fn cluster_size(size: [u32; 3]) -> Result<[u32; 3]> {
    match size.contains(&0) && size != [0; 3] {
        true => Err(cuda_driver::Error::from(Code::INVALID_CLUSTER_SIZE)
            .because(format!("a cluster of {size:?} blocks is empty"))),
        false => Ok(size),
    }
}

/// A launch's shape, and its other attributes.
///
/// # Safety
///
/// The attributes must be as many as `config` says, each with the value that its id selects.
unsafe fn extended_shape(config: &CUlaunchConfig) -> Result<(LaunchConfig, Options)> {
    let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
    let mut shape = shape(
        grid,
        [config.blockDimX, config.blockDimY, config.blockDimZ],
        config.sharedMemBytes,
    );
    let mut options = Options::default();
    // SAFETY: the caller vouches for them.
    unsafe {
        for CUlaunchAttribute { id, value, .. } in array(config.attrs, config.numAttrs as usize)? {
            mock().require_known(*id)?;
            match *id {
                Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => shape.cooperative = value.cooperative != 0,
                Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => shape.priority = Some(value.priority),
                Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                    let size = value.clusterDim;
                    shape.cluster = Some(cluster_size([size.x, size.y, size.z])?.into());
                }
                Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION => {
                    let size = value.preferredClusterDim;
                    options.preferred_cluster = cluster_size([size.x, size.y, size.z])?;
                }
                Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                    options.is_dependent = value.programmaticStreamSerializationAllowed != 0;
                }
                Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT
                | Id::CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT
                | Id::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE => {
                    unsupported(id.name().unwrap_or_default())?
                }
                Id::CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY => {
                    let cause = format!("{id:?} is an attribute of streams");
                    return Err(cuda_driver::Error::from(Code::INVALID_VALUE).because(cause));
                }
                // The rest only tune speed.
                _ => valid(id.name().is_some()).and(mock().check_hint(*id, value))?,
            }
        }
    }
    Ok((shape, options))
}

/// A wrong function or stream is reported before a shape or arguments that could not be read.
///
/// # Safety
///
/// The arguments must be those of the function.
unsafe fn launch(
    function: FunctionHandle,
    config: Result<(LaunchConfig, Options)>,
    args: Result<Arguments<'_>>,
    stream: StreamHandle,
) -> Result<()> {
    match config.and_then(|config| Ok((config, args?))) {
        // SAFETY: the caller vouches for them.
        Ok(((config, options), args)) => unsafe {
            mock().launch_with(this_call(), function, &config, args, stream, options)
        },
        Err(error) => mock().require_launchable(function, stream).and(Err(error)),
    }
}

exports! {
    fn cuLaunchKernel(
        function: FunctionHandle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: StreamHandle, pointers: *mut *mut c_void, extra: *mut *mut c_void,
    ) {
        let config = shape([gx, gy, gz], [bx, by, bz], shared);
        launch(function, Ok((config, Options::default())), arguments(pointers, extra), stream)
    }

    fn cuLaunchCooperativeKernel(
        function: FunctionHandle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: StreamHandle, pointers: *mut *mut c_void,
    ) {
        let mut config = shape([gx, gy, gz], [bx, by, bz], shared);
        config.cooperative = true;
        launch(function, Ok((config, Options::default())), arguments(pointers, ptr::null_mut()), stream)
    }

    fn cuLaunchKernelEx(
        config: Option<&CUlaunchConfig>, function: FunctionHandle, pointers: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) {
        let config = given(config)?;
        let stream = stream_of(config.hStream);
        launch(function, extended_shape(config), arguments(pointers, extra), stream)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<i32>, function: FunctionHandle, threads: i32, shared: usize,
    ) {
        let ask = || driver().launch().resident_blocks(function, threads as u32, shared);
        blocks.make(|| Ok(ask()? as i32))
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<i32>, function: FunctionHandle, threads: i32, shared: usize, flags: u32,
    ) {
        valid_in_context(flags <= 1)?;
        cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared)
    }

    fn cuOccupancyMaxPotentialBlockSize(
        blocks: Out<i32>, threads: Out<i32>, function: FunctionHandle,
        shared_for: CUoccupancyB2DSize, shared: usize, limit: i32,
    ) {
        valid_in_context(blocks.is_given() && threads.is_given())?;
        let shared_for = |threads: u32| shared_for.map_or(shared, |ask| ask(threads as i32));
        let best = mock().best_shape_with(function, &shared_for, limit as u32)?;
        blocks.set(best.0 as i32).and(threads.set(best.1 as i32))
    }

    fn cuOccupancyMaxPotentialBlockSizeWithFlags(
        blocks: Out<i32>, threads: Out<i32>, function: FunctionHandle,
        shared_for: CUoccupancyB2DSize, shared: usize, limit: i32, flags: u32,
    ) {
        valid_in_context(flags <= 1)?;
        cuOccupancyMaxPotentialBlockSize(blocks, threads, function, shared_for, shared, limit)
    }

    fn cuOccupancyMaxActiveClusters(
        clusters: Out<i32>, function: FunctionHandle, config: Option<&CUlaunchConfig>,
    ) {
        let config = given(config)?;
        let (stream, (shape, options)) = (stream_of(config.hStream), extended_shape(config)?);
        clusters.make_anywhere(|| Ok(mock().resident_clusters(function, &shape, options, stream)? as i32))
    }

    fn cuOccupancyMaxPotentialClusterSize(
        blocks: Out<i32>, function: FunctionHandle, config: Option<&CUlaunchConfig>,
    ) {
        let config = given(config)?;
        let (stream, (shape, options)) = (stream_of(config.hStream), extended_shape(config)?);
        blocks.make_anywhere(|| Ok(mock().largest_cluster(function, &shape, options, stream)? as i32))
    }

    fn cuOccupancyAvailableDynamicSMemPerBlock(
        bytes: Out<usize>, function: FunctionHandle, blocks: i32, threads: i32,
    ) {
        valid_in_context(blocks > 0 && threads > 0)?;
        bytes.set(mock().available_shared(function, blocks, threads)?)
    }
}

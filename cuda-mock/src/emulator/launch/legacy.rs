//! Launches from before CUDA 4, whose shape and arguments are set on the function beforehand.

use cuda_driver::driver::{FunctionHandle, LaunchConfig, StreamHandle};
use cuda_driver::{Dim3, Result};

use super::Arguments;
use crate::calls::Export;
use crate::emulator::check::ResourceKind;
use crate::emulator::code::function::Entry;
use crate::emulator::texture::ReferenceHandle;
use crate::emulator::work::Work;
use crate::emulator::{Emulator, State, entry, valid};

/// The most bytes of arguments.
const CAPACITY: usize = 32764;

/// What the next such launch of a function gets.
#[derive(Clone)]
pub(in crate::emulator) struct Prepared {
    block: Dim3,
    shared_bytes: u32,
    arguments: Vec<u8>,
    /// So many of those bytes are passed.
    passed: usize,
}

impl Default for Prepared {
    fn default() -> Self {
        Self {
            block: [1; 3].into(),
            shared_bytes: 0,
            arguments: Vec::new(),
            passed: 0,
        }
    }
}

impl State {
    fn prepared(&mut self, function: FunctionHandle) -> Result<(Entry, &mut Prepared)> {
        let (context, _) = self.current()?;
        let (function, found) = self.function_of(function, context)?;
        let prepared = &mut entry(&mut self.functions, function).prepared;
        Ok((found, prepared.get_or_insert_default()))
    }

    /// As on hardware, any launch replaces what was set.
    pub(in crate::emulator) fn note_launch(
        &mut self,
        function: FunctionHandle,
        config: &LaunchConfig,
        arguments: &[u8],
    ) {
        let function = self.functions.get_mut(&function);
        if let Some(prepared) = function.and_then(|function| function.prepared.as_mut()) {
            **prepared = Prepared {
                block: config.block,
                shared_bytes: config.shared_bytes,
                arguments: arguments.to_vec(),
                passed: arguments.len(),
            };
        }
    }
}

impl Emulator {
    /// `cuFuncSetBlockShape`.
    pub fn prepare_block(&self, function: FunctionHandle, block: [u32; 3]) -> Result<()> {
        self.call(export!(cuFuncSetBlockShape), |call| {
            let (entry, prepared) = call.prepared(function)?;
            entry.check_block(block.into())?;
            prepared.block = block.into();
            Ok(())
        })
    }

    /// `cuFuncSetSharedSize`.
    pub fn prepare_shared(&self, function: FunctionHandle, bytes: u32) -> Result<()> {
        self.call(export!(cuFuncSetSharedSize), |call| {
            let (entry, prepared) = call.prepared(function)?;
            valid(bytes as usize <= entry.settings.max_dynamic_shared)?;
            prepared.shared_bytes = bytes;
            Ok(())
        })
    }

    /// `cuParamSetSize`.
    pub fn prepare_size(&self, function: FunctionHandle, bytes: usize) -> Result<()> {
        self.call(export!(cuParamSetSize), |call| {
            let (_, prepared) = call.prepared(function)?;
            valid(bytes <= CAPACITY).map(|()| prepared.passed = bytes)
        })
    }

    /// `cuParamSeti`, `cuParamSetf` and `cuParamSetv`.
    ///
    /// # Safety
    ///
    /// `value` must be null, or have so many bytes.
    pub unsafe fn prepare_argument(
        &self,
        name: Export,
        function: FunctionHandle,
        offset: i32,
        (value, bytes): (*const u8, usize),
    ) -> Result<()> {
        self.call(name, |call| {
            let (_, prepared) = call.prepared(function)?;
            let offset = usize::try_from(offset).unwrap_or(usize::MAX);
            let end = offset.saturating_add(bytes);
            valid(!value.is_null() && end <= CAPACITY)?;
            prepared
                .arguments
                .resize(end.max(prepared.arguments.len()), 0);
            // SAFETY: the caller vouches for it.
            let value = unsafe { std::slice::from_raw_parts(value, bytes) };
            prepared.arguments[offset..end].copy_from_slice(value);
            Ok(())
        })
    }

    /// `cuParamSetTexRef`. A kernel sees its module's references anyway.
    pub fn prepare_texture(
        &self,
        function: FunctionHandle,
        reference: ReferenceHandle,
    ) -> Result<()> {
        self.call(export!(cuParamSetTexRef), |call| {
            call.prepared(function)?;
            call.require(ResourceKind::TextureReference, reference.0)
        })
    }

    /// `cuLaunch`, `cuLaunchGrid` and `cuLaunchGridAsync`.
    pub fn launch_prepared(
        &self,
        name: Export,
        function: FunctionHandle,
        [width, height]: [u32; 2],
        stream: StreamHandle,
    ) -> Result<()> {
        self.call(name, |call| {
            let mut prepared = call.prepared(function)?.1.clone();
            let work_queue = call.work_queue(stream)?;
            let mut config = LaunchConfig::new([width, height, 1], prepared.block);
            config.shared_bytes = prepared.shared_bytes;
            prepared.arguments.resize(prepared.passed, 0);
            let arguments = Arguments::Packed(&prepared.arguments);
            // SAFETY: packed arguments need no promise.
            let run = unsafe {
                call.plan_launch(
                    function,
                    work_queue.home,
                    &config,
                    arguments,
                    super::Purpose::Launch,
                )?
            };
            // Not `submit`: the driver neither captures nor refuses these for their stream's sake.
            let after = call.predecessors(work_queue);
            call.append(work_queue, Work::Kernel(run), after);
            call.shorten_long_queues();
            Ok(())
        })
    }
}

//! Launching kernels: a launch is checked here, and `work::kernel` runs it later.
//!
//! - `limits` refuses a launch that the card could not run, and `hint` checks its tuning attributes;
//! - `occupancy` says how many blocks a multiprocessor holds, and `cluster` has both for clusters;
//! - `legacy` is the launch API from before CUDA 4;
//! - `routine` launches the routines of cuBLAS and cuRAND as if they were kernels.
//!
//! It imports `code` and `stream`, and has no locks of its own.

mod cluster;
pub(super) mod hint;
pub(super) mod legacy;
pub(super) mod limits;
pub(super) mod occupancy;
pub(super) mod routine;

use std::ffi::c_void;

use cuda_driver::driver::{ContextHandle, FunctionHandle, LaunchConfig, Launches, StreamHandle};
use cuda_driver::{Code, DeviceAttribute, Error, Result};
use cuda_mock_ptx as ptx;

pub(super) use self::cluster::LARGEST_CLUSTER;
use crate::calls::Export;
use crate::emulator::code::function::Entry;
use crate::emulator::graph::Task;
use crate::emulator::memory::pages::Mapped;
use crate::emulator::store::Space;
use crate::emulator::stream::stream_of;
use crate::emulator::work::{KernelRun, Work};
use crate::emulator::{Emulator, State, valid};
use crate::feature::Feature;
use crate::{Checks, Finding, Kind};

/// A kernel's arguments, in each form that they are passed in.
#[derive(Clone, Copy, Debug)]
pub enum Arguments<'a> {
    /// The bytes of each.
    Slices(&'a [&'a [u8]]),
    /// C's `kernelParams`: a pointer to each, or null.
    Pointers(*const *const c_void),
    /// C's `extra`: all of them, laid out already.
    Packed(&'a [u8]),
}

/// The attributes of a launch that only C can give.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether it may start before the kernel ahead of it ends.
    pub is_dependent: bool,
    /// Zeros if it has none.
    pub preferred_cluster: [u32; 3],
}

/// What a launch is checked for. A node may get the size of its clusters later.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::emulator) enum Purpose {
    Launch,
    Node,
}

impl State {
    /// The function that a handle stands for in the context of a launch.
    pub(in crate::emulator) fn function_of(
        &mut self,
        handle: FunctionHandle,
        context: ContextHandle,
    ) -> Result<(FunctionHandle, Entry)> {
        let (partition, context) = (self.partition_of(context), self.owner_for(context));
        let function = self.function_in(handle, context)?;
        let entry = Entry {
            partition,
            ..self.function(function)?
        };
        if self.modules[&self.functions[&function].module].context != context {
            return Err(Error::from(Code::INVALID_HANDLE)
                .because("the function belongs to another context than the stream"));
        }
        Ok((function, entry))
    }

    /// Checks a launch in a context, and takes its arguments.
    ///
    /// # Safety
    ///
    /// `Arguments::Pointers` must be null, or have a valid or null pointer for each parameter.
    pub(in crate::emulator) unsafe fn plan_launch(
        &mut self,
        function: FunctionHandle,
        context: ContextHandle,
        config: &LaunchConfig,
        args: Arguments<'_>,
        purpose: Purpose,
    ) -> Result<Box<KernelRun>> {
        let (function, entry) = self.function_of(function, context)?;
        let module_handle = self.functions[&function].module;
        let module = &self.modules[&module_handle];
        let owner = module.context;
        // A block of one thread stands for the size that the kernel requires.
        let mut config = *config;
        if let (1, Some(required)) = (config.block.volume(), entry.kernel().required_block()) {
            config.block = required.into();
        }
        config.grid = entry.grid_in_blocks(config.grid);
        let config = &config;
        if config.cooperative {
            self.require_feature_on(module.device, Feature::Cooperative, Code::NOT_SUPPORTED)?;
        }
        entry.check_dimensions(config)?;
        // Most modules have none, and are spared the atomic counts.
        let variables = (!module.variables.is_empty()).then(|| module.variables.clone());
        // SAFETY: the caller vouches for them.
        let params = unsafe { self.pack(entry.kernel(), args)? };
        let cluster = entry.check_resources(config, purpose)?;
        let (given, taken) = (params.len(), entry.kernel().param_bytes());
        if given != taken {
            let reason = format!("is given {given} bytes of arguments, but takes {taken}");
            return entry.refusal(Code::LAUNCH_OUT_OF_RESOURCES, &reason);
        }
        if let Some(doubt) = entry.doubt_registers(config) {
            self.warn(doubt.at(self.origin.site("launched")));
        }
        // Each multiprocessor holds at least one block, which spares small launches the sum.
        let own = entry.multiprocessors() as u32;
        let resident_blocks = match config.grid.volume() > own.into() {
            true => entry.most_resident(config, cluster) as u32,
            false => own,
        };

        let (grid, block) = (config.grid.into(), config.block.into());
        let mut run = Box::new(KernelRun {
            launch: ptx::Launch::new(entry.code, entry.index, grid, block),
            resources: Default::default(),
            closure: None,
        });
        let launch = &mut run.launch;
        if let Some(variables) = variables {
            launch.variables = variables;
        }
        (launch.params, launch.cluster, launch.resident_blocks) =
            (params, cluster, resident_blocks);
        (launch.dynamic_shared, launch.cooperative) = (config.shared_bytes, config.cooperative);
        (launch.seed, launch.partition) = (self.config.seed, entry.partition.map(|part| part.ids));
        launch.multiprocessors = entry.profile.amount(DeviceAttribute::MULTIPROCESSOR_COUNT) as u32;
        launch.checks = match self.config.checks {
            Checks::Memory => ptx::Checks::Memory,
            Checks::All => ptx::Checks::All,
        };
        run.resources.bindings = self.bind_references(module_handle, launch);
        run.resources.confinement = self.confine(launch, owner, &run.resources.bindings);
        run.closure = match self.routines.closure(function, &launch.params) {
            None => self.closure_for(launch.entry())?,
            routine => routine,
        };
        Ok(run)
    }

    /// # Safety
    ///
    /// As for [`plan_launch`](Self::plan_launch).
    unsafe fn pack(&mut self, kernel: &ptx::Kernel, args: Arguments<'_>) -> Result<Vec<u8>> {
        let mut packed = vec![0; kernel.param_bytes()];
        if let Arguments::Packed(bytes) = args {
            packed.splice(..bytes.len().min(packed.len()), bytes.iter().copied());
            return Ok(packed);
        }
        let mut mapped = Mapped::default();
        for (index, param) in kernel.params().iter().enumerate() {
            let source = match args {
                // SAFETY: the caller vouches for whatever is mapped.
                Arguments::Pointers(pointers) if !pointers.is_null() => unsafe {
                    self.pointer_to_argument(kernel, pointers, index, &mut mapped)?
                },
                Arguments::Slices(slices @ [_, ..]) => {
                    match slices.get(index).filter(|bytes| bytes.len() >= param.size) {
                        Some(bytes) => bytes.as_ptr(),
                        None => {
                            let message = format!(
                                "argument {} of `{}` is missing, or has fewer than {} bytes",
                                index + 1,
                                kernel.name(),
                                param.size
                            );
                            return Err(self.refuse(
                                Code::INVALID_VALUE,
                                Finding::new(Kind::OutOfBounds, message).help("pass one argument of the right type for each of the kernel's parameters"),
                            ));
                        }
                    }
                }
                _ => std::ptr::null(),
            };
            if source.is_null() {
                let (number, name) = (index + 1, kernel.name());
                let cause = format!("`{name}` is given no pointer to argument {number}");
                return Err(Error::from(Code::INVALID_VALUE).because(cause));
            }
            // SAFETY: the source has the parameter's bytes, by the check above or the caller's word.
            unsafe {
                source.copy_to_nonoverlapping(
                    packed[param.offset..][..param.size].as_mut_ptr(),
                    param.size,
                )
            };
        }
        Ok(packed)
    }

    /// An entry of `kernelParams`, which C gives no length for. Where the driver would crash on
    /// the entry, or it is a null pointer after others, the array is known to be wrong.
    ///
    /// # Safety
    ///
    /// The entry, and what it points to, must be readable if they are mapped.
    unsafe fn pointer_to_argument(
        &mut self,
        kernel: &ptx::Kernel,
        pointers: *const *const c_void,
        index: usize,
        mapped: &mut Mapped,
    ) -> Result<*const u8> {
        let place = pointers.wrapping_add(index);
        let has_entry = mapped.has(place.addr(), size_of::<usize>());
        // SAFETY: the caller vouches for it.
        let entry = has_entry.then(|| unsafe { place.read_unaligned() });
        let too_short = "pass an array with one pointer for each of the kernel's parameters";
        let (mistake, help) = match entry.map(|entry| (entry, entry.addr())) {
            Some((entry, 0)) if index == 0 => return Ok(entry.cast()),
            None => ("lies outside the program's memory".into(), too_short),
            Some((_, 0)) => ("is null".into(), too_short),
            Some((_, address))
                if Space::is_device_only(address as u64)
                    && self.space.find(address as u64).is_some() =>
            {
                (
                    format!("is the device address {address:#x}"),
                    "pass the address of the variable that holds the device address",
                )
            }
            Some((entry, address)) if mapped.has(address, kernel.params()[index].size) => {
                return Ok(entry.cast());
            }
            Some((_, address)) => (
                format!("is {address:#x}, where the program has no memory"),
                too_short,
            ),
        };
        let (name, count) = (kernel.name(), kernel.params().len());
        let message = format!(
            "`{name}` takes {count} arguments, and the pointer to argument {} {mistake}",
            index + 1
        );
        Err(self.refuse(
            Code::INVALID_VALUE,
            Finding::new(Kind::OutOfBounds, message).help(help),
        ))
    }
}

impl Emulator {
    /// Fails as a launch does that has nothing wrong with it but its function or its stream.
    pub fn require_launchable(&self, function: FunctionHandle, stream: StreamHandle) -> Result<()> {
        self.call(export!(cuLaunchKernel), |call| {
            let work_queue = call.work_queue(stream)?;
            call.function_of(function, work_queue.context).map(drop)
        })
    }

    /// Every `cuLaunch`.
    ///
    /// # Safety
    ///
    /// `Arguments::Pointers` must be null, or have a valid or null pointer for each parameter.
    #[track_caller]
    pub unsafe fn launch_with(
        &self,
        name: Export,
        function: FunctionHandle,
        config: &LaunchConfig,
        args: Arguments<'_>,
        stream: StreamHandle,
        options: Options,
    ) -> Result<()> {
        self.call(name, |call| {
            let (work_queue, is_dependent) = (call.work_queue(stream)?, options.is_dependent);
            if options.preferred_cluster != [0; 3] {
                let (_, entry) = call.function_of(function, work_queue.home)?;
                entry.check_preference(config, options.preferred_cluster)?;
            }
            if call.is_capturing(work_queue)? {
                if is_dependent {
                    call.capture_overlap(work_queue);
                }
                let mut config = *config;
                let of_stream = call.streams[&stream_of(work_queue)].attributes.priority;
                config.priority.get_or_insert(of_stream);
                // SAFETY: the contract is the same.
                let task = unsafe { Task::kernel(function, work_queue.home, config, args) };
                return call.capture(work_queue, &task).map(drop);
            }
            // SAFETY: the contract is the same.
            let run = unsafe {
                call.plan_launch(function, work_queue.home, config, args, Purpose::Launch)?
            };
            call.note_launch(function, config, &run.launch.params);
            call.submit_after(work_queue, Work::Kernel(run), None, is_dependent)
                .map(drop)
        })
    }
}

// SAFETY: see `Driver for Emulator`.
unsafe impl Launches for Emulator {
    unsafe fn kernel(
        &self,
        function: FunctionHandle,
        config: &LaunchConfig,
        args: &[&[u8]],
        stream: StreamHandle,
    ) -> Result<()> {
        let name = match config {
            _ if config.cluster.is_some() || config.priority.is_some() => export!(cuLaunchKernelEx),
            _ if config.cooperative => export!(cuLaunchCooperativeKernel),
            _ => export!(cuLaunchKernel),
        };
        // SAFETY: slices need no promise.
        unsafe {
            self.launch_with(
                name,
                function,
                config,
                Arguments::Slices(args),
                stream,
                Options::default(),
            )
        }
    }

    unsafe fn resident_blocks(
        &self,
        function: FunctionHandle,
        block_threads: u32,
        shared_bytes: usize,
    ) -> Result<u32> {
        self.call(
            export!(cuOccupancyMaxActiveBlocksPerMultiprocessor),
            |call| {
                let entry = call.function_here(function)?;
                valid(block_threads.cast_signed() > 0)?;
                Ok(entry.resident_blocks(block_threads as usize, shared_bytes) as u32)
            },
        )
    }

    unsafe fn best_shape(
        &self,
        function: FunctionHandle,
        shared_bytes: usize,
        max_block_threads: u32,
    ) -> Result<(u32, u32)> {
        self.best_shape_with(function, &|_| shared_bytes, max_block_threads)
    }
}

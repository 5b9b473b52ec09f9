//! Routines of cuBLAS and cuRAND: work that is launched, captured and checked as a kernel is.
//!
//! Each has an empty kernel of its name in every context that uses it, for which a closure runs.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::sync::Arc;

use cuda_driver::driver::*;
use cuda_driver::{Code, Result};

use super::Arguments;
use crate::calls::Export;
use crate::closure::{Closure, declare};
use crate::emulator::check::{ReleaseRule, ResourceKind};
use crate::emulator::gate::CallOrigin;
use crate::emulator::graph::Task;
use crate::emulator::store::Class;
use crate::emulator::work::Work;
use crate::emulator::{Emulator, State};
use crate::routine::{self, Algorithm, Batch, Distribution, Draw, Element, Generator, Scalar};
use crate::{Faulted, Finding, Kind, Launch, Ptr};

/// The kernel's argument is a number for a captured closure, and the addresses that it starts from.
const ARGUMENT_WORDS: usize = 8;

/// What a program holds of those libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the ledger has their names")]
pub enum Held {
    BlasHandle,
    LtHandle,
    LtDescriptor,
    Generator,
}

impl Held {
    /// The driver's calls whose rules its making, its use and its release follow. Only a handle of
    /// cuBLAS starts with device memory, so all else is allowed during a capture.
    pub fn exports(self) -> [Export; 3] {
        let make = match self {
            Self::BlasHandle => export!(cuMemAlloc),
            _ => export!(cuEventCreate),
        };
        [make, export!(cuCtxGetDevice), export!(cuEventDestroy)]
    }
}

impl From<Held> for ResourceKind {
    fn from(held: Held) -> Self {
        match held {
            Held::BlasHandle => ResourceKind::BlasHandle,
            Held::LtHandle => ResourceKind::LtHandle,
            Held::LtDescriptor => ResourceKind::LtDescriptor,
            Held::Generator => ResourceKind::Generator,
        }
    }
}

#[derive(Default)]
pub(in crate::emulator) struct Tables {
    functions: BTreeMap<(ContextHandle, &'static str), FunctionHandle>,
    /// The closures of captured calls, by their function. Graphs may copy their numbers anywhere.
    captured: BTreeMap<FunctionHandle, Vec<Arc<Closure>>>,
    /// Where each handle of cuBLAS was made, and where each generator was first started.
    homes: BTreeMap<usize, Home>,
    /// Those of the `Driver`'s routines.
    generators: BTreeMap<GeneratorHandle, Generator>,
}

#[derive(Clone, Copy)]
struct Home {
    context: ContextHandle,
    device: usize,
    made: CallOrigin,
    /// A generator's word of device memory. Each draw changes it, so that the checks see its uses.
    state: Option<u64>,
}

impl Tables {
    pub(in crate::emulator) fn forget(&mut self, function: FunctionHandle) {
        if self.captured.remove(&function).is_some() {
            self.functions.retain(|_, known| *known != function);
        }
    }

    /// What runs for a captured call with this argument.
    pub(in crate::emulator) fn closure(
        &self,
        function: FunctionHandle,
        argument: &[u8],
    ) -> Option<Arc<Closure>> {
        let number = u64::from_ne_bytes(*argument.first_chunk()?).checked_sub(1)?;
        self.captured.get(&function)?.get(number as usize).cloned()
    }
}

impl State {
    fn function_for_routine(
        &mut self,
        context: ContextHandle,
        name: &'static str,
    ) -> Result<FunctionHandle> {
        if let Some(&known) = self.routines.functions.get(&(context, name)) {
            return Ok(known);
        }
        let ptx = declare([(name, &[Layout::new::<[u64; ARGUMENT_WORDS]>()][..])]);
        let code = self.compile(
            self.contexts[&context].device,
            &ptx,
            None,
            Default::default(),
        )?;
        let module = self.instantiate(code, context, None)?;
        self.ledger.set_duty(
            ResourceKind::Module,
            module.bits() as u64,
            ReleaseRule::None,
        );
        let function = self.modules[&module].functions[0];
        self.routines.functions.insert((context, name), function);
        self.routines.captured.insert(function, Vec::new());
        Ok(function)
    }

    /// A generator's state may be reached from a peer, and so is left to the checks of memory.
    fn judge_device_of(&mut self, handle: usize, devices: [usize; 2]) {
        let home = self
            .routines
            .homes
            .get(&handle)
            .filter(|home| home.state.is_none());
        if let Some(&Home { device, made, .. }) = home
            && let Some(other) = devices.into_iter().find(|&other| other != device)
        {
            let message = format!("a cuBLAS handle of device {device} was used on device {other}");
            let finding = Finding::new(Kind::WrongDevice, message);
            self.report(finding.at(self.origin.site("used")).at(made.site("made")));
        }
    }

    /// The address of a generator's state, unless that has ended with its context.
    fn state_of(&self, generator: usize) -> Option<u64> {
        let state = self.routines.homes.get(&generator)?.state?;
        self.ledger
            .is_live(ResourceKind::GeneratorState, state as usize)
            .then_some(state)
    }
}

impl Emulator {
    /// Queues a routine of a handle, or captures it. `addresses` are those that its memory starts at.
    #[track_caller]
    pub fn queue_routine(
        &self,
        name: &'static str,
        handle: usize,
        stream: StreamHandle,
        addresses: &[u64],
        body: impl Fn(&mut Launch<'_>) -> Result<(), Faulted> + Send + Sync + 'static,
    ) -> Result<()> {
        let closure = Arc::new(Closure {
            name: name.into(),
            layouts: Vec::new(),
            is_routine: true,
            run: Box::new(body),
        });
        let (mut words, config) = ([0; ARGUMENT_WORDS], LaunchConfig::new(1, 1));
        words[1..]
            .iter_mut()
            .zip(addresses)
            .for_each(|(word, &address)| *word = address);
        self.call(export!(cuLaunchKernel), |call| {
            call.origin.call = name;
            let work_queue = call.work_queue(stream)?;
            let (_, current) = call.current()?;
            call.judge_device_of(handle, [current, work_queue.device]);
            let function = call.function_for_routine(work_queue.context, name)?;
            if call.is_capturing(work_queue)? {
                let captured = call.routines.captured.entry(function).or_default();
                captured.push(closure);
                words[0] = captured.len() as u64;
                let argument = [bytemuck::bytes_of(&words)];
                // SAFETY: slices need no promise.
                let task = unsafe {
                    Task::kernel(
                        function,
                        work_queue.home,
                        config,
                        Arguments::Slices(&argument),
                    )
                };
                return call.capture(work_queue, &task).map(drop);
            }
            let argument = Arguments::Packed(bytemuck::bytes_of(&words));
            // SAFETY: packed arguments need no promise.
            let mut run = unsafe {
                call.plan_launch(
                    function,
                    work_queue.context,
                    &config,
                    argument,
                    super::Purpose::Launch,
                )?
            };
            run.closure = Some(closure);
            call.submit_after(work_queue, Work::Kernel(run), None, false)
                .map(drop)
        })
    }

    /// Waits for the context, as cuRAND does whenever it sets a generator up. The first time, that
    /// gives it a state there.
    #[track_caller]
    pub fn prepare_generator(&self, generator: usize) -> Result<()> {
        self.call(export!(cuCtxSynchronize), |call| {
            if self.config.program.is_none() {
                call.origin.call = "curandGenerateSeeds";
            }
            let (context, device) = call.current()?;
            call.synchronize(context, device)?;
            if !call.routines.homes.contains_key(&generator) {
                let state = call
                    .allocate(Class::GeneratorState, size_of::<u64>())?
                    .as_raw();
                call.ledger
                    .set_duty(ResourceKind::GeneratorState, state, ReleaseRule::None);
                let home = Home {
                    context,
                    device,
                    made: call.origin,
                    state: Some(state),
                };
                call.routines.homes.insert(generator, home);
            }
            Ok(())
        })
    }

    /// Queues a draw from a generator that has been prepared, or captures it.
    #[track_caller]
    pub fn queue_draw(
        &self,
        name: &'static str,
        generator: usize,
        stream: StreamHandle,
        to: u64,
        draw: Draw,
    ) -> Result<()> {
        let state = self.lock().state_of(generator);
        let Some(state) = state else {
            return self.early(export!(cuLaunchKernel), |call| {
                let message =
                    "a cuRAND generator was used after the end of the context that had its state";
                let finding = Finding::new(Kind::UseAfterFree, message)
                    .help("make a new generator after a reset");
                Err(call.refuse(Code::INVALID_HANDLE, finding))
            });
        };
        self.queue_routine(name, generator, stream, &[to, state], move |gpu| {
            let draws = Ptr::<u64>::from(DevicePtr::from_raw(state));
            let before = gpu.get(draws)?;
            gpu.set(draws, before.wrapping_add(1))?;
            draw.run(gpu, to)
        })
    }

    /// A new handle, which is a leak unless it is released.
    #[track_caller]
    pub fn open_held(&self, held: Held) -> Result<usize> {
        let [make, ..] = held.exports();
        self.acquire(make, |call| {
            if self.config.program.is_none() {
                call.origin.call = if held == Held::Generator {
                    "curandCreateGenerator"
                } else {
                    "cublasCreate"
                };
            }
            let is_of_device = matches!(held, Held::BlasHandle | Held::LtHandle);
            let place = is_of_device.then(|| call.current()).transpose()?;
            let owner = place
                .filter(|_| held == Held::BlasHandle)
                .map(|(context, _)| context);
            let handle = call.open(held.into(), ReleaseRule::Release, owner);
            if let Some((context, device)) = place {
                let home = Home {
                    context,
                    device,
                    made: call.origin,
                    state: None,
                };
                call.routines.homes.insert(handle, home);
            }
            Ok(handle)
        })
    }

    /// Fails with a finding unless the handle is live.
    #[track_caller]
    pub fn require_held(&self, held: Held, handle: usize) -> Result<()> {
        let [_, using, _] = held.exports();
        self.early(using, |call| call.require(held.into(), handle))
    }

    /// Releases a handle. One that has device memory waits for the context that this is in.
    #[track_caller]
    pub fn close_held(&self, held: Held, handle: usize) -> Result<()> {
        let [.., release] = held.exports();
        self.early(release, |call| {
            call.require_to_release(held.into(), handle)?;
            call.close(held.into(), handle);
            let state = call.state_of(handle);
            let home = call.routines.homes.remove(&handle);
            if let Some(home) = home.filter(|_| held == Held::BlasHandle || state.is_some()) {
                // The handle is gone whatever the wait finds.
                _ = call.synchronize(home.context, home.device);
            }
            // Another thread may have ended the context during the wait.
            if let Some(state) = state.filter(|&state| {
                call.ledger
                    .is_live(ResourceKind::GeneratorState, state as usize)
            }) {
                call.discard(ResourceKind::GeneratorState, state);
            }
            Ok(())
        })
    }
}

// SAFETY: see `Driver for Emulator`.
unsafe impl Routines for Emulator {
    fn create_blas(&self) -> Result<BlasHandle> {
        self.open_held(Held::BlasHandle).map(BlasHandle)
    }

    unsafe fn destroy_blas(&self, blas: BlasHandle) -> Result<()> {
        self.close_held(Held::BlasHandle, blas.0)
    }

    unsafe fn gemm(
        &self,
        blas: BlasHandle,
        gemm: &Gemm,
        _workspace: (DevicePtr, usize),
        stream: StreamHandle,
    ) -> Result<()> {
        self.require_held(Held::BlasHandle, blas.0)?;
        let element = match gemm.element {
            Float::F16 => Element::F16,
            Float::Bf16 => Element::Bf16,
            Float::F32 => Element::F32,
            _ => Element::F64,
        };
        let [a, b, c] = [0, 1, 2].map(|index| routine::Matrix {
            batch: Batch::Strided(
                gemm.matrices[index].address.as_raw(),
                gemm.matrices[index].stride as i64,
            ),
            element,
            leading: gemm.matrices[index].leading as usize,
            is_transposed: gemm.transposed.get(index) == Some(&true),
        });
        let ([m, n, k], [alpha, beta]) = (
            gemm.size.map(|count| count as usize),
            gemm.factors.map(Scalar::Known),
        );
        let (count, epilogue) = (gemm.count as usize, Default::default());
        let gemm = routine::Gemm {
            m,
            n,
            k,
            count,
            alpha,
            beta,
            a,
            b,
            c,
            d: c,
            epilogue,
        };
        self.queue_routine(
            "cublasGemmStridedBatchedEx",
            blas.0,
            stream,
            &gemm.addresses(),
            move |gpu| gemm.run(gpu),
        )
    }

    fn create_generator(&self, seed: u64) -> Result<GeneratorHandle> {
        let handle = GeneratorHandle(self.open_held(Held::Generator)?);
        (self.lock().routines.generators).insert(handle, Generator::new(Algorithm::Philox, seed));
        Ok(handle)
    }

    unsafe fn destroy_generator(&self, generator: GeneratorHandle) -> Result<()> {
        self.close_held(Held::Generator, generator.0)?;
        self.lock().routines.generators.remove(&generator);
        Ok(())
    }

    unsafe fn generate(
        &self,
        generator: GeneratorHandle,
        (to, count): (DevicePtr, usize),
        element: Float,
        normal: Option<[f64; 2]>,
        stream: StreamHandle,
    ) -> Result<()> {
        self.require_held(Held::Generator, generator.0)?;
        crate::emulator::valid(matches!(element, Float::F32 | Float::F64))?;
        let (name, distribution) = match normal {
            Some([mean, deviation]) => (
                "curandGenerateNormal",
                Distribution::Normal {
                    mean,
                    deviation,
                    is_log: false,
                },
            ),
            None => ("curandGenerateUniform", Distribution::Uniform),
        };
        let known = self.lock().routines.generators.get(&generator).cloned();
        let mut known = known.ok_or(Code::INVALID_HANDLE)?;
        if !known.is_started() {
            self.prepare_generator(generator.0)?;
            known.start();
        }
        let next = known.draw(distribution, element == Float::F64, count);
        let (draw, after) = next.ok_or(Code::INVALID_VALUE)?;
        self.queue_draw(name, generator.0, stream, to.as_raw(), draw)?;
        self.lock().routines.generators.insert(generator, after);
        Ok(())
    }
}

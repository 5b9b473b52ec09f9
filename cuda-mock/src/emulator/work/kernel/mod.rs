//! Running a kernel, and what its faults mean.
//!
//! - `reach` and `pageable` are the memory that a kernel sees;
//! - `closure` runs a Rust closure in a kernel's place, and `names` warns of an unused one;
//! - `describe` words a kernel's mistakes.
//!
//! It imports `store`, `texture` and `race`, and is where the emulator starts the PTX engine.
//!
//! Locks: a launch's threads take those on its printed text and its requested memory, while the
//! calling thread holds the emulator's.

mod closure;
mod describe;
mod hang;
mod names;
mod pageable;
mod reach;

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cuda_driver::{Code, Error};
use cuda_mock_ptx as ptx;

use self::hang::{BUDGETS_FOR_LONG_LOOPS, Watchdog};
pub(crate) use self::names::KernelNames;
use self::reach::DeviceView;
use super::{KernelProgress, Progress, Work, WorkQueue};
use crate::closure::Closure;
use crate::emulator::annotation::Confinement;
use crate::emulator::gate::CallOrigin;
use crate::emulator::inspect::Inspected;
use crate::emulator::race::KernelWatch;
use crate::emulator::texture::{Bindings, Images};
use crate::emulator::{State, entry};
use crate::stderr::print_line;
use crate::{Finding, Kind, Site};

/// The instructions that one block may run before other streams get their time slice.
const TIME_SLICE: u64 = 1 << 18;

const LAUNCH_NS: u64 = 2000;
const THREAD_INSTRUCTIONS_PER_NS: u64 = 1000;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// A launch that has been checked.
#[derive(Clone)]
pub(in crate::emulator) struct KernelRun {
    pub(in crate::emulator) launch: ptx::Launch,
    pub(in crate::emulator) resources: KernelResources,
    /// What runs in place of the PTX.
    pub(in crate::emulator) closure: Option<Arc<Closure>>,
}

/// The references that a launch has bound, and the memory that it is held to.
#[derive(Clone, Default)]
pub(in crate::emulator) struct KernelResources {
    pub(in crate::emulator) bindings: Bindings,
    pub(in crate::emulator) confinement: Option<Arc<Confinement>>,
}

/// A kernel between two time slices.
pub(super) struct SuspendedKernel {
    /// The mutex is never locked: it lets a kernel's threads share the state that this is part of.
    execution: Mutex<ptx::Execution>,
    watchdog: Watchdog,
    watch: KernelWatch,
    inspected: Option<Box<Inspected>>,
}

impl State {
    /// Gives the first operation of `work_queue` one time slice. Says whether it has ended.
    pub(super) fn run_kernel(
        &mut self,
        work_queue: WorkQueue,
        run: Box<KernelRun>,
        counts_to_hang: bool,
    ) -> bool {
        if let Some(closure) = &run.closure {
            self.run_closure(work_queue, &run, closure);
            return true;
        }
        let time_slice = TIME_SLICE.min(self.config.hang_budget.max(1));
        let operation = self.queues.head(work_queue.id);
        let launched = operation.label.origin;
        let (mut launch, resources) = (run.launch, run.resources);
        let mut kernel = match std::mem::take(&mut operation.progress) {
            Progress::Yielded(kernel) => *kernel,
            _ => {
                (launch.workers, launch.start_time) = (*CORES, operation.start());
                launch.horizon = (self.config.hang_budget).saturating_mul(BUDGETS_FOR_LONG_LOOPS);
                SuspendedKernel {
                    inspected: self.begin_inspection(&mut launch),
                    watchdog: Watchdog::default(),
                    watch: self.begin_kernel(work_queue, &launch),
                    execution: Mutex::new(ptx::Execution::new(launch)),
                }
            }
        };
        let execution = kernel
            .execution
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);

        let reach = DeviceView::new(self, work_queue, &resources, &mut kernel.watch.reached);
        let mut outcome = execution.advance(&reach, time_slice);
        drop(reach);
        let launch = execution.launch();
        let mut kernel_progress = KernelProgress {
            has_ended: true,
            duration: LAUNCH_NS + execution.work() / THREAD_INSTRUCTIONS_PER_NS,
            behaviour: execution.behaviour(),
        };
        let heap = entry(&mut self.contexts, work_queue.context).heap.get_mut();
        heap.unwrap_or_else(PoisonError::into_inner).forget_freed();

        let name = launch.entry().name();
        let sites = |site: &ptx::Site| [site_of(site, name), launched.site("launched")];
        let inspected = kernel.inspected.as_deref();
        let stop = inspected.and_then(|it| self.take_answers(it, launch, launched));
        if stop.is_some() {
            outcome = outcome.and(Ok(ptx::Progress::Done));
        }
        // What went wrong earlier may be the cause of a fault or a hang, and so comes first.
        if outcome != Ok(ptx::Progress::Yielded) {
            self.report_checks(execution, &resources, name, launched);
        }
        if let Some(finding) = stop {
            self.lose_device(work_queue.device, Code::LAUNCH_FAILED, finding);
        }
        match outcome {
            Ok(ptx::Progress::Done) => {}
            Ok(ptx::Progress::Yielded) => {
                let position = execution.position().unwrap_or_default();
                let reaches_host = !kernel.watch.reached.host_memory.is_empty();
                let Some(finding) =
                    kernel
                        .watchdog
                        .judge(self, execution, counts_to_hang, reaches_host)
                else {
                    kernel_progress.has_ended = false;
                    let part = execution.take_part_of_footprint();
                    self.judge_kernel(work_queue, kernel_progress, &part, &kernel.watch);
                    let run = Box::new(KernelRun {
                        launch: launch.clone(),
                        resources,
                        closure: None,
                    });
                    let operation = self.queues.head(work_queue.id);
                    (operation.work, operation.progress) =
                        (Work::Kernel(run), Progress::Yielded(Box::new(kernel)));
                    return false;
                };
                self.report_checks(execution, &resources, name, launched);
                self.lose_device(
                    work_queue.device,
                    Code::LAUNCH_TIMEOUT,
                    finding.led_by(sites(&position)),
                );
            }
            Err(fault) => self.fail_kernel(work_queue, launch, &resources, &fault, launched),
        }
        if let Some(inspected) = &kernel.inspected {
            self.end_inspection(inspected, launch, launched);
        }
        self.judge_kernel(
            work_queue,
            kernel_progress,
            &execution.take_footprint(),
            &kernel.watch,
        );
        true
    }

    fn report_mistakes(
        &mut self,
        findings: &[ptx::Finding],
        resources: &KernelResources,
        kernel: &str,
        launched: CallOrigin,
    ) {
        for found in findings {
            if let Some(finding) = self.describe(found, resources, kernel, launched) {
                self.report(finding);
            }
        }
    }

    fn report_checks(
        &mut self,
        execution: &ptx::Execution,
        resources: &KernelResources,
        kernel: &str,
        launched: CallOrigin,
    ) {
        self.report_mistakes(&execution.take_findings(), resources, kernel, launched);
        if let Some(limit) = execution.passed_limit() {
            self.warn(describe::not_fully_judged(limit, kernel).at(launched.site("launched")));
        }
    }

    fn fail_kernel(
        &mut self,
        work_queue: WorkQueue,
        launch: &ptx::Launch,
        resources: &KernelResources,
        fault: &ptx::Fault,
        launched: CallOrigin,
    ) {
        let name = launch.entry().name();
        let sites = [site_of(&fault.site, name), launched.site("launched")];
        let images = self.images(work_queue.context, &resources.bindings);
        match self.explain(&fault.kind, launch, work_queue, images) {
            (code, Some(finding)) => {
                self.lose_device(work_queue.device, code, finding.led_by(sites))
            }
            (code, None) => {
                if let ptx::FaultKind::Assert { message } = &fault.kind {
                    print_line(message);
                }
                let error = Error::from(code).because(format!("kernel `{name}`: {fault}"));
                self.devices[work_queue.device].fault = Some(error);
                self.report_trap(work_queue.device, fault.kind.to_string(), sites);
            }
        }
    }

    /// The code that hardware gives for a fault, and the finding unless the kernel meant to fail.
    fn explain(
        &self,
        fault: &ptx::FaultKind,
        launch: &ptx::Launch,
        work_queue: WorkQueue,
        images: Images<'_>,
    ) -> (Code, Option<Finding>) {
        use ptx::FaultKind as Fault;
        let plain = |kind| Some(Finding::new(kind, fault.to_string()));
        match fault {
            Fault::OutOfBounds(access) if access.space == ptx::Space::Shared => (
                match access.names_another_block() {
                    true => Code::ILLEGAL_INSTRUCTION,
                    false => Code::ILLEGAL_ADDRESS,
                },
                Some(describe::shared_overrun(access, launch)),
            ),
            Fault::OutOfBounds(access) | Fault::ReadOnly(access) => {
                let in_address_space =
                    matches!(access.space, ptx::Space::Global | ptx::Space::Const);
                let finding =
                    in_address_space.then(|| self.bad_kernel_access(work_queue.context, access));
                (
                    Code::ILLEGAL_ADDRESS,
                    finding.or_else(|| plain(Kind::OutOfBounds)),
                )
            }
            Fault::NotOwnShared(_) => {
                let help = "a load, store, atomic or arrival reaches it with .shared::cluster; \
                    a wait, `mbarrier.init`, `ldmatrix`, `stmatrix` and a copy's source never do";
                (
                    Code::ILLEGAL_INSTRUCTION,
                    plain(Kind::OutOfBounds).map(|finding| finding.help(help)),
                )
            }
            Fault::OutsideCluster { .. } => (Code::LAUNCH_FAILED, plain(Kind::OutOfBounds)),
            Fault::BarrierOverflow { .. } => (Code::LAUNCH_FAILED, plain(Kind::BarrierMisuse)),
            Fault::Misaligned(access) => {
                let finding =
                    plain(Kind::Misaligned).map(|found| self.within(found, access.address));
                (Code::MISALIGNED_ADDRESS, finding)
            }
            Fault::Assert { .. } => (Code::ASSERT, None),
            Fault::Unsupported { .. } => (Code::ILLEGAL_INSTRUCTION, plain(Kind::Unsupported)),
            Fault::IllegalInstruction { .. } => (Code::ILLEGAL_INSTRUCTION, None),
            Fault::Deadlock { .. } => (Code::LAUNCH_TIMEOUT, plain(Kind::BarrierMisuse)),
            Fault::PhaseHang { .. } | Fault::ClusterHang { .. } => {
                let help = "check the barrier's count, the bytes that each phase expects, and the parity of each wait";
                (
                    Code::LAUNCH_TIMEOUT,
                    plain(Kind::BarrierMisuse).map(|finding| finding.help(help)),
                )
            }
            Fault::OverLimit { .. } => (Code::LAUNCH_OUT_OF_RESOURCES, plain(Kind::Unsupported)),
            Fault::StackOverflow { .. } | Fault::NotMulticast { .. } => {
                (Code::ILLEGAL_ADDRESS, plain(Kind::OutOfBounds))
            }
            Fault::InvalidFree { .. } => (Code::LAUNCH_FAILED, plain(Kind::InvalidFree)),
            Fault::InvalidCondition { .. } => (Code::ILLEGAL_ADDRESS, plain(Kind::OutOfBounds)),
            Fault::InvalidCall { .. } => (Code::INVALID_PC, None),
            Fault::InvalidHandle { handle } => {
                (Code::ILLEGAL_ADDRESS, Some(images.explain(*handle)))
            }
            _ => (Code::LAUNCH_FAILED, None),
        }
    }
}

pub(in crate::emulator) fn site_of(site: &ptx::Site, kernel: &str) -> Site {
    let (file, line) = site.source.clone().unzip();
    // A closure has no threads.
    let is_ptx = site.ptx_line != 0;
    Site {
        role: "reached".into(),
        file,
        line,
        kernel: Some(kernel.into()),
        block: is_ptx.then_some(site.block),
        thread: is_ptx.then_some(site.thread),
        ptx_line: is_ptx.then_some(site.ptx_line),
        ..Site::default()
    }
}

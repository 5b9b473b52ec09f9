//! What a node is to do, and the check that makes it into work.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cuda_driver::driver::*;
use cuda_driver::sys::CUstreamBatchMemOpParams;
use cuda_driver::{Code, Result};

use super::ConditionalTask;
use super::attribute::Hints;
use super::placement::Placement;
use crate::emulator::copy::fill::Fill;
use crate::emulator::gate::CallOrigin;
use crate::emulator::launch::{Arguments, Purpose};
use crate::emulator::work::{HostCall, UserData, Work};
use crate::emulator::{State, ensure, valid};

/// What a node does, as it was described.
#[derive(Clone)]
pub enum Task<'a> {
    /// Nothing.
    Empty,
    /// A launch.
    Kernel(KernelTask<'a>),
    /// A copy.
    Copy(CopyTask),
    /// A fill in a context, and the bits of C's value that are too high to be written.
    Fill(Fill, ContextHandle, u32),
    /// Host code.
    Host(HostTask),
    /// Another graph. A node has a copy of the one that it was given.
    Child(GraphHandle),
    /// Another graph, which the node is to own. It is a `Child` from then on.
    Adopt(GraphHandle),
    /// A record of an event.
    Record(EventHandle),
    /// A wait for an event.
    Wait(EventHandle),
    /// An allocation of so many bytes. The node chooses the address.
    Allocate(DeviceHandle, usize, DevicePtr),
    /// A release.
    Free(DevicePtr),
    /// Writes of values and waits for them, in a context.
    Batch(Arc<[CUstreamBatchMemOpParams]>, ContextHandle),
    /// A choice among graphs, or a loop over one.
    Conditional(ConditionalTask),
}

/// A launch. Only [`Task::kernel`] makes one.
#[derive(Clone, Copy)]
pub struct KernelTask<'a> {
    /// A function or a library's kernel.
    pub function: FunctionHandle,
    /// Where a library's kernel runs. Null is the current context. A function heeds it only
    /// once it is placed.
    pub context: ContextHandle,
    /// Its shape and options.
    pub config: LaunchConfig,
    args: Arguments<'a>,
    /// Whether the context is that of a capturing stream or of a node.
    is_placed: bool,
    /// The address of a node's `extra` list, if its arguments came as one, and else 0.
    extra: usize,
}

/// A copy.
#[derive(Clone, Copy)]
pub struct CopyTask {
    /// The destination.
    pub to: Pitched,
    /// The source.
    pub from: Pitched,
    /// The size.
    pub extent: Extent,
    /// Where it runs.
    pub context: ContextHandle,
    /// C's levels of detail of the two sides, which are only read back.
    pub levels: [usize; 2],
}

/// Host code.
#[derive(Clone)]
pub struct HostTask {
    /// What runs.
    pub call: HostCall,
    /// The addresses of the function and its data, if it came from C.
    pub as_given: [usize; 2],
}

impl KernelTask<'_> {
    pub(super) fn lacks_arguments(&self) -> bool {
        matches!(self.args, Arguments::Pointers(pointers) if pointers.is_null())
    }

    /// A node's `kernelParams` and `extra`, of which one is null. They last until it is changed.
    pub fn arguments(&self) -> [*mut *mut std::ffi::c_void; 2] {
        match (self.args, self.extra) {
            (Arguments::Pointers(pointers), 0) => [pointers.cast_mut().cast(), null_mut()],
            (_, extra) => [null_mut(), std::ptr::with_exposed_provenance_mut(extra)],
        }
    }
}

impl<'a> Task<'a> {
    /// A launch.
    ///
    /// # Safety
    ///
    /// `Arguments::Pointers` must be null, or have a valid or null pointer for each parameter for
    /// as long as the task is used.
    pub unsafe fn kernel(
        function: FunctionHandle,
        context: ContextHandle,
        config: LaunchConfig,
        args: Arguments<'a>,
    ) -> Self {
        Self::Kernel(KernelTask {
            function,
            context,
            config,
            args,
            is_placed: false,
            extra: 0,
        })
    }

    /// The type of its node.
    pub fn kind(&self) -> NodeKind {
        match self {
            Self::Empty => NodeKind::EMPTY,
            Self::Kernel(_) => NodeKind::KERNEL,
            Self::Copy(_) => NodeKind::MEMCPY,
            Self::Fill(..) => NodeKind::MEMSET,
            Self::Host(_) => NodeKind::HOST,
            Self::Child(_) | Self::Adopt(_) => NodeKind::GRAPH,
            Self::Record(_) => NodeKind::EVENT_RECORD,
            Self::Wait(_) => NodeKind::WAIT_EVENT,
            Self::Allocate(..) => NodeKind::MEM_ALLOC,
            Self::Free(_) => NodeKind::MEM_FREE,
            Self::Batch(..) => NodeKind::BATCH_MEM_OP,
            Self::Conditional(_) => NodeKind::CONDITIONAL,
        }
    }

    /// The graphs that its node owns.
    pub(super) fn inner_graphs(&self) -> &[GraphHandle] {
        match self {
            Self::Child(child) => std::slice::from_ref(child),
            Self::Conditional(task) => &task.bodies,
            _ => &[],
        }
    }

    /// The context that it runs in, unless any will do.
    pub(super) fn context(&self) -> Option<ContextHandle> {
        match *self {
            Self::Kernel(KernelTask { context, .. })
            | Self::Copy(CopyTask { context, .. })
            | Self::Conditional(ConditionalTask { context, .. })
            | Self::Fill(_, context, _)
            | Self::Batch(_, context) => Some(context),
            _ => None,
        }
    }
}

/// A kernel node's arguments, where C can read them back.
struct StoredArguments {
    /// Atomic because C programs write to them before they set them again.
    _bytes: Box<[AtomicU64]>,
    pointers: Box<[usize]>,
    /// C's list of keys and values, and then the size that it points to.
    extra: Box<[usize; 6]>,
}

/// A task that has been checked.
#[derive(Clone)]
pub(in crate::emulator) struct Action {
    pub(super) task: Task<'static>,
    /// What a launch queues for it, in order.
    pub(super) work: Vec<Work>,
    pub(super) hints: Hints,
    /// For a copy or a fill.
    pub(super) placement: Option<Placement>,
    /// The call that asked for it.
    pub(super) origin: Arc<CallOrigin>,
    _arguments: Option<Arc<StoredArguments>>,
    /// Last, so that its reference to host code outlasts those above.
    _host_code: Option<Arc<UserData>>,
}

// SAFETY: its pointers are to its own arguments, or to host memory that the program lends to
// whichever thread runs the work.
unsafe impl Send for Action {}
// SAFETY: as above, and nothing is written through them.
unsafe impl Sync for Action {}

impl Action {
    /// A kernel with no clusters that replaces another in an executable gets the other's.
    pub(super) fn inherit_clusters(&mut self, old: &Self) {
        if let ([Work::Kernel(new)], [Work::Kernel(old)]) = (&mut *self.work, &*old.work) {
            new.launch.cluster = new.launch.cluster.or(old.launch.cluster);
        }
    }

    fn new(task: Task<'static>, work: impl IntoIterator<Item = Work>) -> Self {
        Self {
            task,
            work: work.into_iter().collect(),
            hints: Hints::default(),
            placement: None,
            origin: Arc::default(),
            _arguments: None,
            _host_code: None,
        }
    }
}

impl State {
    /// Checks a task. No graph is changed, and no address is taken yet.
    pub(super) fn plan(&mut self, task: &Task<'_>) -> Result<Action> {
        let action = self.with_blocks_allocated(|state| state.plan_task(task))?;
        Ok(self.signed(action))
    }

    fn signed(&self, action: Action) -> Action {
        Action {
            origin: Arc::new(self.origin),
            ..action
        }
    }

    fn plan_task(&mut self, task: &Task<'_>) -> Result<Action> {
        let idle = |task| Action::new(task, None);
        Ok(match *task {
            Task::Empty => idle(Task::Empty),
            Task::Kernel(kernel) => self.plan_kernel(kernel)?,
            Task::Copy(mut copy) => {
                copy.context = self.context_or_current(copy.context)?;
                let transfer = self.plan_copy(&copy.to, &copy.from, copy.extent)?;
                let transfer = transfer.ok_or(Code::INVALID_VALUE)?;
                Action {
                    placement: Some(self.placement_of_copy(&copy, &transfer)),
                    ..Action::new(Task::Copy(copy), [Work::Copy(transfer.into())])
                }
            }
            Task::Fill(fill, context, spare) => {
                let context = self.context_or_current(context)?;
                valid(fill.count > 0 && fill.height > 0)?;
                self.check_fill(&fill)?;
                self.fill_action(fill, context, spare)
            }
            Task::Host(ref host) => Action {
                _host_code: Some(self.queues.user_data(Box::new(host.call.clone()))),
                ..Action::new(Task::Host(host.clone()), [Work::Host(host.call.clone())])
            },
            Task::Child(child) => {
                self.require_copyable(child)?;
                ensure(self.graph(child)?.parent.is_none(), Code::NOT_SUPPORTED)?;
                idle(Task::Child(child))
            }
            Task::Adopt(child) => {
                self.refuse_conditionals(child)?;
                ensure(self.graph(child)?.parent.is_none(), Code::NOT_SUPPORTED)?;
                valid(!self.captures.builds(child))?;
                idle(Task::Adopt(child))
            }
            Task::Record(event) => self.node_event(event).map(|()| idle(Task::Record(event)))?,
            Task::Wait(event) => self.node_event(event).map(|()| idle(Task::Wait(event)))?,
            Task::Allocate(device, bytes, _) => {
                self.check_allocation(device, bytes)?;
                idle(Task::Allocate(device, bytes, DevicePtr::NULL))
            }
            Task::Conditional(ref task) => idle(Task::Conditional(self.plan_conditional(task)?)),
            Task::Free(address) => idle(Task::Free(address)),
            Task::Batch(ref operations, context) => {
                valid(context.bits() != 0)?;
                let context = self.context_or_current(context)?;
                let work = self.plan_batch(operations)?;
                Action::new(Task::Batch(operations.clone(), context), work)
            }
        })
    }

    /// A captured fill is taken whatever its range, which instantiation then checks.
    pub(in crate::emulator) fn plan_captured(&mut self, task: &Task<'_>) -> Result<Action> {
        match *task {
            Task::Fill(fill, context, spare) => {
                self.check_fill_layout(&fill)?;
                self.hold_fill_to_parts(&fill);
                Ok(self.signed(self.fill_action(fill, context, spare)))
            }
            Task::Kernel(kernel) => {
                let mut action = self.plan(&Task::Kernel(KernelTask {
                    is_placed: true,
                    ..kernel
                }))?;
                // Only a captured node tells of the size that its kernel requires.
                if let (Task::Kernel(kernel), [Work::Kernel(run)]) =
                    (&mut action.task, &*action.work)
                {
                    kernel.config.cluster = run.launch.cluster.map(Into::into);
                }
                Ok(action)
            }
            _ => self.plan(task),
        }
    }

    fn fill_action(&self, fill: Fill, context: ContextHandle, spare: u32) -> Action {
        Action {
            placement: Some(self.placement_of_fill(fill.address.into(), context)),
            ..Action::new(Task::Fill(fill, context, spare), [Work::Fill(fill)])
        }
    }

    fn node_event(&mut self, event: EventHandle) -> Result<()> {
        valid(event.bits() != 0)?;
        self.event(event).map(drop)
    }

    /// To a node, a green context is one of its own.
    pub(super) fn context_or_current(&mut self, context: ContextHandle) -> Result<ContextHandle> {
        match context.bits() {
            0 => Ok(self.current_home()?.0),
            _ => self.device_of(context).map(|_| context),
        }
    }

    fn plan_kernel(&mut self, kernel: KernelTask<'_>) -> Result<Action> {
        let KernelTask {
            function,
            context,
            config,
            args,
            is_placed,
            extra,
        } = kernel;
        let is_packed = extra != 0 || matches!(args, Arguments::Packed(_));
        valid(!(is_packed && config.cooperative))?;
        let context = match self.functions.get(&function) {
            Some(function) => {
                let owner = self.modules[&function.module].context;
                let current = self.stacks.top().map(|top| top.context);
                let wanted = if is_placed { Some(context) } else { current };
                wanted
                    .filter(|&home| self.owner_for(home) == owner)
                    .unwrap_or(owner)
            }
            None => self.context_or_current(context)?,
        };
        let mut alone = config;
        alone.cooperative = false;
        // SAFETY: whoever made the task vouched for them.
        let mut plan =
            |config| unsafe { self.plan_launch(function, context, config, args, Purpose::Node) };
        // A node is judged as a plain launch first.
        let run = plan(&alone).and_then(|run| {
            if config.cooperative {
                plan(&config)
            } else {
                Ok(run)
            }
        })?;
        let word = |chunk: &[u8]| {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            AtomicU64::new(u64::from_ne_bytes(word))
        };
        let bytes: Box<[_]> = run.launch.params.chunks(8).map(word).collect();
        let params = run.launch.entry().params();
        let start = bytes.as_ptr().expose_provenance();
        let mut extra = Box::new([1, start, 2, 0, 0, run.launch.params.len()]);
        extra[3] = (&raw const extra[5]).expose_provenance();
        let stored = Arc::new(StoredArguments {
            extra,
            pointers: params.iter().map(|param| start + param.offset).collect(),
            _bytes: bytes,
        });
        let args = Arguments::Pointers(match params {
            [] => std::ptr::null(),
            _ => stored.pointers.as_ptr().cast(),
        });
        let function = self.function_in(function, self.owner_for(context))?;
        let extra = if is_packed {
            stored.extra.as_ptr().expose_provenance()
        } else {
            0
        };
        let task = Task::Kernel(KernelTask {
            function,
            context,
            config,
            args,
            is_placed: true,
            extra,
        });
        Ok(Action {
            _arguments: Some(stored),
            ..Action::new(task, [Work::Kernel(run)])
        })
    }
}

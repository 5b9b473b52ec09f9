//! The emulated driver: one state under one lock.
//!
//! | Folder | Job |
//! |---|---|
//! | `gate` | The way in for every call |
//! | `context`, `stream`, `memory`, `copy` | Devices and contexts; streams and events; allocations; copies and fills |
//! | `image`, `code`, `launch` | From bytes to PTX; modules and libraries; launches |
//! | `array`, `texture` | Arrays; textures, surfaces and tensor maps |
//! | `graph`, `capture` | Graphs; stream capture |
//! | `sharing`, `graphics` | What is shared with other processes; with OpenGL |
//! | `annotation` | What a program says of its arguments and pools, and NVTX's names |
//! | `inspect` | NaNs, watches, traces, coverage and advice, when they are asked for |
//! | `store` | The address space, and the host memory behind it |
//! | `work` | Queues, and running what is in them |
//! | `check`, `race` | Findings: leaks and bad addresses; races |
//!
//! The last three rows are what the subjects above them are built on. Each folder adds its tables to
//! [`State`] and its methods to [`Emulator`], and shares with other folders only what it marks
//! `pub(in crate::emulator)`.
//!
//! Locks: `gate` takes the lock on the state for each call. The few others, such as those of a
//! running kernel, are taken inside it. It is released while a host function runs.

mod annotation;
mod array;
mod capture;
mod check;
mod code;
mod context;
mod copy;
mod gate;
mod graph;
mod graphics;
mod image;
mod inspect;
mod launch;
mod memory;
mod process;
mod race;
mod sharing;
mod store;
mod stream;
mod texture;
mod unemulated;
mod work;

/// What the C exports name.
pub(crate) mod exported {
    pub use super::Emulator;
    pub use super::annotation::{Annotator, PartRef, Permission};
    pub use super::capture::CaptureInfo;
    pub use super::check::{Ending, ProcessMemory};
    pub use super::code::library::CodeHandle;
    pub use super::context::green::Share;
    pub use super::copy::Timing;
    pub use super::copy::fill::Fill;
    pub use super::gate::origin::Backtrace;
    pub use super::graph::{
        AttributeValue, ConditionalTask, CopyTask, Edge, EdgeData, HostTask, Pairing, Task,
    };
    pub use super::launch::routine::Held;
    pub use super::launch::{Arguments, Options};
    pub use super::memory::managed::Hints;
    pub use super::memory::pointer::Description;
    pub use super::process::{is_host_function_thread, is_main_thread, thread_number};
    pub use super::store::{Guard, HostAccess, UnwatchedAccess, Views, is_device_address};
    pub use super::texture::tensor_map::{Tensor, Traversal};
    pub use super::texture::{Object, Reference, ReferenceHandle, Setting};
}

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Condvar, Mutex, Weak};

use cuda_driver::driver::*;
use cuda_driver::{Code, Error, Result, Version};

pub(crate) use self::work::KernelNames;
use crate::builder::Config;

/// The mock's implementation of `Driver`.
pub struct Emulator {
    config: Arc<Config>,
    state: Mutex<State>,
    /// Signalled when a host function ends.
    progress: Condvar,
    /// The driver's version, which every call is held against.
    version: Version,
    init_process: process::InitProcess,
}

struct State {
    config: Arc<Config>,
    gate: gate::Gate,
    /// For each card.
    lacking: Vec<gate::capability::MissingFeatures>,
    injector: gate::injection::Injector,
    /// The call that holds the lock.
    origin: gate::CallOrigin,
    findings: check::Findings,
    routines: launch::routine::Tables,
    ledger: check::Ledger,
    space: store::Space,
    queues: work::Queues,
    races: race::Races,
    stream_names: work::StreamNames,
    stacks: context::stack::Stacks,
    /// Empty until the driver is initialised.
    devices: Vec<context::device::Device>,
    contexts: BTreeMap<ContextHandle, context::Context>,
    greens: context::green::Tables,
    streams: BTreeMap<StreamHandle, stream::Stream>,
    /// What all later work of a context waits for, after `cuCtxWaitEvent`.
    barriers: BTreeMap<ContextHandle, work::OpRef>,
    /// The bytes of pageable memory that queued copies hold.
    staged: Arc<AtomicUsize>,
    events: BTreeMap<EventHandle, stream::event::Event>,
    pools: BTreeMap<PoolHandle, memory::pool::Pool>,
    physical: BTreeMap<PhysicalHandle, memory::mapping::Physical>,
    arrays: array::Tables,
    textures: texture::Tables,
    modules: BTreeMap<ModuleHandle, code::module::Module>,
    functions: BTreeMap<FunctionHandle, code::function::Function>,
    libraries: BTreeMap<LibraryHandle, code::library::Library>,
    kernels: BTreeMap<KernelHandle, code::library::Kernel>,
    kernel_names: KernelNames,
    linkers: BTreeMap<LinkerHandle, code::linker::Linker>,
    graphs: graph::Tables,
    captures: capture::Tables,
    graphics: graphics::Tables,
    sharing: sharing::Tables,
    annotations: annotation::Tables,
    inspection: inspect::Tables,
}

impl Emulator {
    /// The driver's version. This is no call of its own.
    pub fn version(&self) -> Version {
        self.version
    }

    pub(crate) fn new(config: Config) -> Arc<Self> {
        let config = Arc::new(config);
        let state = |this: &Weak<Self>| State {
            config: config.clone(),
            gate: gate::Gate::default(),
            lacking: gate::capability::MissingFeatures::of(&config),
            injector: gate::injection::Injector::default(),
            origin: gate::CallOrigin::default(),
            findings: check::Findings::default(),
            routines: Default::default(),
            ledger: check::Ledger::default(),
            space: store::Space::default(),
            queues: work::Queues::new(&config, this.clone()),
            races: race::Races::default(),
            stream_names: work::StreamNames::default(),
            stacks: context::stack::Stacks::default(),
            devices: Vec::new(),
            contexts: BTreeMap::new(),
            greens: Default::default(),
            streams: BTreeMap::new(),
            barriers: BTreeMap::new(),
            staged: Arc::default(),
            events: BTreeMap::new(),
            pools: BTreeMap::new(),
            physical: BTreeMap::new(),
            arrays: array::Tables::default(),
            textures: texture::Tables::default(),
            modules: BTreeMap::new(),
            functions: BTreeMap::new(),
            libraries: BTreeMap::new(),
            kernels: BTreeMap::new(),
            kernel_names: KernelNames::default(),
            linkers: BTreeMap::new(),
            graphs: graph::Tables::default(),
            captures: capture::Tables::default(),
            graphics: graphics::Tables::default(),
            sharing: sharing::Tables::default(),
            annotations: annotation::Tables::default(),
            inspection: inspect::Tables::new(&config),
        };
        Arc::new_cyclic(|this| Self {
            config: config.clone(),
            state: Mutex::new(state(this)),
            progress: Condvar::new(),
            version: config.driver_version(),
            init_process: process::InitProcess::default(),
        })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }
}

macro_rules! serve {
    ($($accessor:ident: $subject:ident,)*) => {
        // SAFETY: the conformance suite holds each subject to what NVIDIA's driver does.
        unsafe impl Driver for Emulator {
            $(fn $accessor(&self) -> &dyn $subject { self })*
        }
    };
}

serve! {
    device: Devices,
    context: Contexts,
    memory: Memory,
    pool: Pools,
    mapping: Mappings,
    array: Arrays,
    texture: Textures,
    copy: Copies,
    stream: Streams,
    event: Events,
    module: Modules,
    library: Libraries,
    linker: Linkers,
    launch: Launches,
    graph: Graphs,
    capture: Captures,
    ipc: Ipc,
    external: Externals,
    graphics: Graphics,
    routine: Routines,
    green_context: GreenContexts,
    tensor_map: TensorMaps,
    annotation: Annotations,
}

fn ensure(condition: bool, otherwise: Code) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(otherwise.into())
    }
}

/// Refuses with `INVALID_VALUE`, the driver's answer to most wrong arguments.
fn valid(condition: bool) -> Result<()> {
    ensure(condition, Code::INVALID_VALUE)
}

fn refuse<T>(code: Code, cause: impl Into<String>) -> Result<T> {
    Err(Error::from(code).because(cause.into()))
}

/// The entry for a key that has been checked since the lock was taken.
fn entry<K: Ord, V>(table: &mut BTreeMap<K, V>, key: K) -> &mut V {
    table.get_mut(&key).expect("the handle was checked")
}

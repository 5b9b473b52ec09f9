//! Every handle and allocation that is live, with the call that made it.

use std::collections::{BTreeMap, VecDeque};

use cuda_driver::driver::ContextHandle;
use cuda_driver::{Code, Error, Result};

use crate::emulator::State;
use crate::emulator::gate::CallOrigin;
use crate::{Finding, Kind};

/// So many releases are remembered, to say where a stale handle came from.
const REMEMBERED: usize = 1024;

/// Handles are never reused, and are no host addresses. Their kind is in bits 40 to 45.
const HANDLES: u64 = 0x8000_0000_0000;
const KIND_SHIFT: u32 = 40;
const HANDLE_STEP: u64 = 16;

macro_rules! holdings {
    ($($variant:ident: $noun:literal, $release:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(in crate::emulator) enum ResourceKind {
            $($variant,)*
        }

        impl ResourceKind {
            pub(in crate::emulator) fn noun(self) -> &'static str {
                match self {
                    $(Self::$variant => $noun,)*
                }
            }

            /// The function that releases it.
            fn release(self) -> &'static str {
                match self {
                    $(Self::$variant => $release,)*
                }
            }
        }
    };
}

holdings! {
    Context: "context", "cuCtxDestroy";
    GreenContext: "green context", "cuGreenCtxDestroy";
    PrimaryReference: "reference to the primary context", "cuDevicePrimaryCtxRelease";
    DeviceMemory: "device memory", "cuMemFree";
    PooledMemory: "pooled memory", "cuMemFreeAsync";
    PinnedMemory: "pinned memory", "cuMemFreeHost";
    RegisteredMemory: "registered memory", "cuMemHostUnregister";
    ManagedMemory: "managed memory", "cuMemFree";
    MappedMemory: "mapped memory", "cuMemUnmap";
    OpenedMemory: "imported memory", "cuIpcCloseMemHandle";
    ModuleMemory: "module memory", "cuModuleUnload";
    PhysicalMemory: "physical memory", "cuMemRelease";
    Reservation: "reserved addresses", "cuMemAddressFree";
    Pool: "memory pool", "cuMemPoolDestroy";
    Array: "array", "cuArrayDestroy";
    Mipmap: "mipmapped array", "cuMipmappedArrayDestroy";
    Texture: "texture", "cuTexObjectDestroy";
    Surface: "surface", "cuSurfObjectDestroy";
    TextureReference: "texture reference", "cuTexRefDestroy";
    SurfaceReference: "surface reference", "cuModuleUnload";
    Stream: "stream", "cuStreamDestroy";
    Event: "event", "cuEventDestroy";
    Module: "module", "cuModuleUnload";
    Function: "function", "cuModuleUnload";
    Library: "library", "cuLibraryUnload";
    Kernel: "kernel", "cuLibraryUnload";
    Linker: "linker", "cuLinkDestroy";
    Graph: "graph", "cuGraphDestroy";
    Node: "graph node", "cuGraphDestroyNode";
    Executable: "executable graph", "cuGraphExecDestroy";
    UserObject: "user object", "cuUserObjectRelease";
    GraphicsResource: "graphics resource", "cuGraphicsUnregisterResource";
    BlasHandle: "cuBLAS handle", "cublasDestroy";
    LtHandle: "cuBLASLt handle", "cublasLtDestroy";
    LtDescriptor: "cuBLASLt descriptor", "its Destroy function";
    Generator: "cuRAND generator", "curandDestroyGenerator";
    GeneratorState: "a cuRAND generator's state", "curandDestroyGenerator";
}

impl ResourceKind {
    /// The function that releases it, in the API that `call` belongs to.
    pub(in crate::emulator) fn release_after(self, call: &str) -> String {
        let Some(rest) = self
            .release()
            .strip_prefix("cu")
            .filter(|_| call.starts_with("cuda"))
        else {
            return self.release().into();
        };
        let rest = match self {
            Self::Array => "FreeArray",
            Self::Mipmap => "FreeMipmappedArray",
            Self::Texture => "DestroyTextureObject",
            Self::Surface => "DestroySurfaceObject",
            Self::GreenContext => "ExecutionCtxDestroy",
            Self::Pool => rest,
            _ => rest.trim_start_matches("Mem"),
        };
        format!("cuda{rest}")
    }

    /// What the calls that free memory by its address release.
    pub(in crate::emulator) const FREEABLE: &[Self] = &[
        Self::DeviceMemory,
        Self::PooledMemory,
        Self::PinnedMemory,
        Self::ManagedMemory,
    ];
}

/// Whether the program has to release it.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::emulator) enum ReleaseRule {
    Release,
    /// Yes, but programs commonly keep it to the end.
    Customary,
    /// Only before its context ends.
    Cached,
    /// No: it is part of something else.
    None,
}

#[derive(Clone, Copy)]
pub(in crate::emulator) struct LiveResource {
    pub(super) made: CallOrigin,
    pub(super) release_rule: ReleaseRule,
    /// The context that it dies with.
    pub(super) context: Option<ContextHandle>,
    /// Its size, if it is memory.
    pub(in crate::emulator) bytes: Option<usize>,
    pub(super) was_release_tried: bool,
}

struct Released {
    key: (ResourceKind, u64),
    made: CallOrigin,
    released: CallOrigin,
}

#[derive(Default)]
pub(in crate::emulator) struct Ledger {
    pub(super) live: BTreeMap<(ResourceKind, u64), LiveResource>,
    released: VecDeque<Released>,
    handles_made: u64,
}

impl Ledger {
    pub(in crate::emulator) fn is_live(&self, what: ResourceKind, handle: usize) -> bool {
        self.live.contains_key(&(what, handle as u64))
    }

    pub(in crate::emulator) fn made_by(
        &self,
        what: ResourceKind,
        handle: usize,
    ) -> Option<CallOrigin> {
        self.live.get(&(what, handle as u64)).map(|held| held.made)
    }

    /// Whether the program has yet to release it.
    pub(in crate::emulator) fn is_owed(&self, resource_kind: ResourceKind, key: u64) -> bool {
        let held = self.live.get(&(resource_kind, key));
        held.is_some_and(|held| held.release_rule == ReleaseRule::Release)
    }

    /// Whether this is, or once was, a handle of that kind.
    pub(in crate::emulator) fn has_issued(&self, what: ResourceKind, handle: usize) -> bool {
        let offset = (handle as u64).wrapping_sub(first_handle(what));
        offset.is_multiple_of(HANDLE_STEP) && offset / HANDLE_STEP < self.handles_made
    }

    /// The address of each piece of registered memory.
    pub(in crate::emulator) fn registered_memory(&self) -> Vec<u64> {
        let all = (ResourceKind::RegisteredMemory, 0)..=(ResourceKind::RegisteredMemory, u64::MAX);
        self.live.range(all).map(|((_, base), _)| *base).collect()
    }

    /// Changes whether the program has to release it.
    pub(in crate::emulator) fn set_duty(
        &mut self,
        what: ResourceKind,
        key: u64,
        release_rule: ReleaseRule,
    ) {
        self.live
            .entry((what, key))
            .and_modify(|holding| holding.release_rule = release_rule);
    }

    /// Notes that the program is trying to release it, before a lost context can refuse that.
    pub(in crate::emulator) fn try_release(&mut self, kinds: &[ResourceKind], key: u64) {
        for &what in kinds {
            if let Some(holding) = self.live.get_mut(&(what, key)) {
                holding.was_release_tried = true;
            }
        }
    }

    /// What dies with a context.
    pub(in crate::emulator) fn owned_by(&self, context: ContextHandle) -> Vec<(ResourceKind, u64)> {
        let owned = self
            .live
            .iter()
            .filter(|(_, holding)| holding.context == Some(context));
        owned.map(|(key, _)| *key).collect()
    }
}

fn first_handle(what: ResourceKind) -> u64 {
    // As in the driver, a green context has the handle of the context that stands for it.
    let what = match what {
        ResourceKind::GreenContext => ResourceKind::Context,
        other => other,
    };
    HANDLES | (what as u64) << KIND_SHIFT
}

impl State {
    /// A new handle, made by the present call.
    pub(in crate::emulator) fn open(
        &mut self,
        what: ResourceKind,
        release_rule: ReleaseRule,
        context: Option<ContextHandle>,
    ) -> usize {
        let handle = first_handle(what) + self.ledger.handles_made * HANDLE_STEP;
        self.ledger.handles_made += 1;
        self.ledger.live.insert(
            (what, handle),
            LiveResource {
                made: self.origin,
                release_rule,
                context,
                bytes: None,
                was_release_tried: false,
            },
        );
        handle as usize
    }

    /// Notes memory that the program has to release, known by its address or handle.
    pub(in crate::emulator) fn hold(
        &mut self,
        what: ResourceKind,
        key: u64,
        bytes: usize,
        context: Option<ContextHandle>,
    ) {
        let holding = LiveResource {
            made: self.origin,
            release_rule: ReleaseRule::Release,
            context,
            bytes: Some(bytes),
            was_release_tried: false,
        };
        self.ledger.live.insert((what, key), holding);
    }

    /// Changes who has to release a handle of no context. One that was closed is live again.
    pub(in crate::emulator) fn reassign(
        &mut self,
        what: ResourceKind,
        handle: usize,
        release_rule: ReleaseRule,
    ) {
        let holding = LiveResource {
            made: self.origin,
            release_rule,
            context: None,
            bytes: None,
            was_release_tried: false,
        };
        self.ledger
            .live
            .entry((what, handle as u64))
            .or_insert(holding)
            .release_rule = release_rule;
    }

    /// Notes a release by the present call.
    pub(in crate::emulator) fn close(&mut self, what: ResourceKind, handle: usize) {
        let key = (what, handle as u64);
        let Some(LiveResource { made, .. }) = self.ledger.live.remove(&key) else {
            return;
        };
        if self.ledger.released.len() == REMEMBERED {
            self.ledger.released.pop_front();
        }
        self.ledger.released.push_back(Released {
            key,
            made,
            released: self.origin,
        });
    }

    /// Fails unless the handle is live. A stale one is a use after free.
    pub(in crate::emulator) fn require(&mut self, what: ResourceKind, handle: usize) -> Result<()> {
        match self.ledger.is_live(what, handle) {
            true => Ok(()),
            false => Err(self.refuse_handle(what, handle)),
        }
    }

    /// The error for a use of a handle that is not live.
    #[cold]
    pub(in crate::emulator) fn refuse_handle(
        &mut self,
        what: ResourceKind,
        handle: usize,
    ) -> Error {
        if !self.ledger.has_issued(what, handle) {
            return Error::from(refusal(what))
                .because(format!("{handle:#x} is no {}", what.noun()));
        }
        let finding = self.stale_use(what, handle);
        self.refuse(self.refusal_of(what, handle), finding)
    }

    /// The finding for a use of a released handle. It lacks the user's site.
    pub(in crate::emulator) fn stale_use(&self, what: ResourceKind, handle: usize) -> Finding {
        let message = format!("{} was used after its release", with_article(what));
        self.with_history(Finding::new(Kind::UseAfterFree, message), what, handle)
    }

    /// Like [`require`](Self::require), for the call that releases it.
    pub(in crate::emulator) fn require_to_release(
        &mut self,
        what: ResourceKind,
        handle: usize,
    ) -> Result<()> {
        self.ledger.try_release(&[what], handle as u64);
        // Releasing a null handle is refused, but does no harm.
        if handle == 0 || self.ledger.is_live(what, handle) {
            return self.require(what, handle);
        }
        let message = match self.ledger.has_issued(what, handle) {
            true => format!("{} was released twice", with_article(what)),
            false => format!("{handle:#x} is no {} that can be released", what.noun()),
        };
        let finding = self.with_history(Finding::new(Kind::InvalidFree, message), what, handle);
        Err(self.refuse(self.refusal_of(what, handle), finding))
    }

    fn refusal_of(&self, resource_kind: ResourceKind, handle: usize) -> Code {
        match resource_kind {
            ResourceKind::Stream if self.greens.has_orphaned(handle) => Code::CONTEXT_IS_DESTROYED,
            _ => refusal(resource_kind),
        }
    }

    fn with_history(&self, finding: Finding, what: ResourceKind, handle: usize) -> Finding {
        match self
            .ledger
            .released
            .iter()
            .rfind(|gone| gone.key == (what, handle as u64))
        {
            Some(gone) => finding
                .at(gone.released.site("released"))
                .at(gone.made.site("made")),
            None => finding,
        }
    }
}

fn refusal(what: ResourceKind) -> Code {
    match what {
        ResourceKind::Context | ResourceKind::GreenContext => Code::INVALID_CONTEXT,
        ResourceKind::Pool
        | ResourceKind::PhysicalMemory
        | ResourceKind::Texture
        | ResourceKind::Surface => Code::INVALID_VALUE,
        ResourceKind::Graph
        | ResourceKind::Node
        | ResourceKind::Executable
        | ResourceKind::UserObject => Code::INVALID_VALUE,
        _ => Code::INVALID_HANDLE,
    }
}

pub(super) fn with_article(what: ResourceKind) -> String {
    let noun = what.noun();
    let article = match noun {
        _ if noun.ends_with(" memory") || what == ResourceKind::GeneratorState => "",
        _ if noun.starts_with(['a', 'e', 'i', 'o']) => "an ",
        _ => "a ",
    };
    format!("{article}{noun}")
}

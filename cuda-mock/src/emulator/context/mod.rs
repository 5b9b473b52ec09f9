//! Contexts, and the devices that they belong to.
//!
//! - `device` describes a card and keeps its primary context;
//! - `green` gives a context a share of the card's multiprocessors;
//! - `stack` is each thread's stack of current contexts;
//! - `limit` has the values that a context's limits can take.
//!
//! Destroying a context releases what it owns, so this folder may import every other subject.
//!
//! Locks: a context's device heap, which running kernels take while the emulator's lock is held.

pub(super) mod device;
pub(super) mod green;
pub(super) mod limit;
pub(super) mod stack;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use cuda_driver::driver::*;
use cuda_driver::sys::CUcomputemode;
use cuda_driver::{Code, DeviceAttribute, Error, Limit, Result};

use self::device::handle_of;
use crate::calls::Export;
use crate::emulator::check::{ReleaseRule, ResourceKind};
use crate::emulator::gate::Call;
use crate::emulator::process::ThreadId;
use crate::emulator::store::Heap;
use crate::emulator::{Emulator, State, ensure, entry, valid};
use crate::{Finding, Kind};

const SCHEDULING: u32 = 0x07;
const KNOWN_FLAGS: u32 = 0xFF;

/// A context that is usable. A destroyed one, or an inactive primary one, has no entry.
pub(in crate::emulator) struct Context {
    pub(in crate::emulator) device: usize,
    pub(in crate::emulator) flags: ContextFlags,
    id: u64,
    /// The calls of `cuCtxAttach` that no `cuCtxDetach` has undone.
    attachments: u64,
    pub(in crate::emulator) limits: BTreeMap<Limit, usize>,
    pub(in crate::emulator) cache_config: CacheConfig,
    /// The contexts whose memory its kernels may access.
    pub(in crate::emulator) peers: BTreeSet<ContextHandle>,
    pub(in crate::emulator) heap: Mutex<Heap>,
    pub(in crate::emulator) legacy_stream: StreamHandle,
    pub(in crate::emulator) thread_streams: BTreeMap<ThreadId, StreamHandle>,
    green: Option<green::Green>,
}

impl State {
    fn check_flags(&self, flags: ContextFlags) -> Result<()> {
        self.config.require_known(flags)?;
        valid(flags.bits() <= KNOWN_FLAGS && (flags.bits() & SCHEDULING).count_ones() <= 1)
    }

    /// Fails unless the device can have a new context.
    fn require_available(&self, device: usize) -> Result<()> {
        let mode = self.card(device).amount(DeviceAttribute::COMPUTE_MODE);
        if mode == CUcomputemode::CU_COMPUTEMODE_PROHIBITED.0 as usize {
            let cause = "the device's compute mode prohibits contexts";
            return Err(Error::from(Code::UNKNOWN).because(cause));
        }
        self.require_sound(device)
    }

    /// The current context and its device, even if that has faulted.
    fn current_alive(&mut self) -> Result<(ContextHandle, usize)> {
        let Some(top) = self.stacks.top() else {
            return Err(
                Error::from(Code::INVALID_CONTEXT).because("no context is current on this thread")
            );
        };
        if !self.contexts.contains_key(&top.context) {
            let finding =
                Finding::new(Kind::UseAfterFree, "the current context has been destroyed");
            return Err(self.refuse(Code::CONTEXT_IS_DESTROYED, finding));
        }
        Ok((top.context, top.device))
    }

    /// The current context and its device, if they can be used. For a green one it is the primary.
    pub(in crate::emulator) fn current(&mut self) -> Result<(ContextHandle, usize)> {
        let (context, device) = self.current_home()?;
        Ok((self.owner_for(context), device))
    }

    /// Like [`current`](Self::current), but a green context stands for itself.
    pub(in crate::emulator) fn current_home(&mut self) -> Result<(ContextHandle, usize)> {
        let (context, device) = self.current_alive()?;
        self.require_sound(device).map(|()| (context, device))
    }

    /// For calls that need no context, and yet fail if the current one is destroyed or has faulted.
    pub(in crate::emulator) fn require_no_fault(&mut self) -> Result<()> {
        self.stacks
            .top()
            .map_or(Ok(()), |_| self.current().map(drop))
    }

    /// The device of a context that was passed as an argument.
    pub(in crate::emulator) fn device_of(&mut self, context: ContextHandle) -> Result<usize> {
        self.require(ResourceKind::Context, context.bits())?;
        self.require_converted(context)?;
        Ok(self
            .contexts
            .get(&context)
            .ok_or(Code::INVALID_CONTEXT)?
            .device)
    }

    /// Like [`device_of`](Self::device_of), but an inactive primary context can be made current.
    fn device_to_enter(&mut self, context: ContextHandle) -> Result<usize> {
        let primary = self
            .devices
            .iter()
            .position(|device| device.primary == context);
        primary.map_or_else(|| self.device_of(context), Ok)
    }

    fn current_mut(&mut self) -> Result<&mut Context> {
        let (context, _) = self.current()?;
        Ok(entry(&mut self.contexts, context))
    }

    fn activate(&mut self, handle: ContextHandle, device: usize, flags: ContextFlags) {
        let context = Context {
            device,
            flags,
            id: self.origin.number,
            attachments: 0,
            limits: self.card(device).limits().clone(),
            cache_config: CacheConfig::PREFER_NONE,
            peers: BTreeSet::new(),
            heap: Mutex::default(),
            legacy_stream: self.open_stream(
                handle,
                device,
                StreamFlags::NONE,
                0,
                ReleaseRule::None,
            ),
            thread_streams: BTreeMap::new(),
            green: None,
        };
        self.contexts.insert(handle, context);
    }

    fn activate_primary(&mut self, device: usize) -> Result<ContextHandle> {
        let (primary, flags) = (
            self.devices[device].primary,
            self.devices[device].primary_flags,
        );
        if !self.contexts.contains_key(&primary) {
            self.require_available(device)?;
            self.activate(primary, device, flags | ContextFlags::MAP_HOST);
        }
        Ok(primary)
    }

    fn pop_if_current(&mut self, context: ContextHandle) {
        if self.stacks.top().is_some_and(|top| top.context == context) {
            self.stacks.pop(self.origin);
        }
    }

    /// Ends something that dies with its context.
    pub(in crate::emulator) fn discard(&mut self, what: ResourceKind, key: u64) {
        match what {
            ResourceKind::Stream => self.remove_stream(StreamHandle::from_bits(key as usize)),
            ResourceKind::Event => self.remove_event(EventHandle::from_bits(key as usize)),
            ResourceKind::Array => self.remove_array(ArrayHandle::from_bits(key as usize)),
            ResourceKind::Mipmap => self.remove_mipmap(MipmapHandle::from_bits(key as usize)),
            ResourceKind::Texture
            | ResourceKind::Surface
            | ResourceKind::TextureReference
            | ResourceKind::SurfaceReference => self.remove_texture(key),
            ResourceKind::Executable => {
                self.remove_executable(ExecutableHandle::from_bits(key as usize))
            }
            ResourceKind::GreenContext => self.remove_green(GreenHandle::from_bits(key as usize)),
            ResourceKind::Module => self.remove_module(ModuleHandle::from_bits(key as usize)),
            _ => drop(self.space.remove(key, self.origin)),
        }
        self.close(what, key as usize);
    }
}

impl Call<'_> {
    /// Waits until a context has no work, whatever other threads add meanwhile.
    fn finish_work_of(&mut self, context: ContextHandle) {
        while !self
            .queues
            .tails(|work_queue| work_queue.is_in(context))
            .is_empty()
        {
            self.drain_context(context);
        }
    }

    /// Ends a primary context that has neither a reference nor a green context.
    fn deactivate_if_unused(&mut self, device: usize) {
        if self.devices[device].retains.is_empty() && !self.has_green_contexts(device) {
            self.deactivate(self.devices[device].primary);
        }
    }

    /// Runs the context's work, then ends it with all that it owns.
    fn deactivate(&mut self, context: ContextHandle) {
        self.finish_work_of(context);
        self.report_orphans(context);
        for (what, key) in self.ledger.owned_by(context) {
            self.discard(what, key);
        }
        self.contexts.remove(&context);
        self.barriers.remove(&context);
        if let Some(device) = self
            .devices
            .iter_mut()
            .find(|device| device.primary == context)
        {
            device.primary_flags = ContextFlags::NONE;
        }
        for other in self.contexts.values_mut() {
            other.peers.remove(&context);
        }
        self.settle_frees();
    }

    fn destroy_context(&mut self, context: ContextHandle) {
        self.deactivate(context);
        self.close(ResourceKind::Context, context.bits());
        self.pop_if_current(context);
    }

    pub(in crate::emulator) fn synchronize(
        &mut self,
        context: ContextHandle,
        device: usize,
    ) -> Result<()> {
        self.refuse_captures_in(context)?;
        self.drain_context(context);
        self.finish_wait(device)
    }
}

impl Emulator {
    /// Fails as a call does that has nothing wrong with it but the current context.
    pub fn require_context(&self, name: Export) -> Result<()> {
        self.call(name, |call| call.current().map(drop))
    }

    /// The device of a context, or of the current one if it is null.
    pub fn context_device(&self, name: Export, context: ContextHandle) -> Result<DeviceHandle> {
        self.call(name, |call| match context.bits() {
            0 => call.current_alive().map(|(_, device)| handle_of(device)),
            _ => call.device_of(context).map(handle_of),
        })
    }

    /// Both revisions of `cuDevicePrimaryCtxSetFlags`. Only the second may change an active context.
    #[track_caller]
    pub fn set_primary_flags_with(
        &self,
        device: DeviceHandle,
        flags: ContextFlags,
        is_second: bool,
    ) -> Result<()> {
        self.call(export!(cuDevicePrimaryCtxSetFlags), |call| {
            let device = call.device(device)?;
            call.check_flags(flags)
                .and(valid(!flags.contains(ContextFlags::MAP_HOST)))?;

            let primary = call.devices[device].primary;
            if let Some(active) = call.contexts.get_mut(&primary) {
                ensure(is_second, Code::PRIMARY_CONTEXT_ACTIVE)?;
                active.flags = flags | ContextFlags::MAP_HOST;
            }
            call.devices[device].primary_flags = flags;
            Ok(())
        })
    }

    /// `cuCtxAttach`.
    pub fn attach_context(&self) -> Result<ContextHandle> {
        self.call(export!(cuCtxAttach), |call| {
            let (context, _) = call.current_home()?;
            entry(&mut call.contexts, context).attachments += 1;
            Ok(context)
        })
    }

    /// `cuCtxDetach`. The last one destroys a context, unless it is a primary one.
    pub fn detach_context(&self, context: ContextHandle) -> Result<()> {
        self.release(export!(cuCtxDetach), |call| {
            call.require_to_release(ResourceKind::Context, context.bits())?;
            let (current, device) = call.current_alive()?;
            if current != context {
                return Err(
                    Error::from(Code::INVALID_CONTEXT).because("it is not the current context")
                );
            }
            ensure(!call.is_green(context), Code::INVALID_CONTEXT)?;
            match call.contexts[&context].attachments {
                0 if call.devices[device].primary == context => {}
                0 => call.destroy_context(context),
                _ => entry(&mut call.contexts, context).attachments -= 1,
            }
            Ok(())
        })
    }

    /// `cuCtxSynchronize_v2`.
    pub fn synchronize_context(&self, context: ContextHandle) -> Result<()> {
        self.call(export!(cuCtxSynchronize), |call| {
            let device = call.device_of(context)?;
            call.synchronize(context, device)
        })
    }
}

// SAFETY: see `Driver for Emulator`.
unsafe impl Contexts for Emulator {
    fn create(&self, device: DeviceHandle, flags: ContextFlags) -> Result<ContextHandle> {
        self.acquire(export!(cuCtxCreate), |call| {
            let device = call.device(device)?;
            call.check_flags(flags)?;
            call.require_available(device)?;
            let context = ContextHandle::from_bits(call.open(
                ResourceKind::Context,
                ReleaseRule::Release,
                None,
            ));
            call.activate(context, device, flags);
            let origin = call.origin;
            call.stacks.push_created(context, device, origin);
            Ok(context)
        })
    }

    unsafe fn destroy(&self, context: ContextHandle) -> Result<()> {
        self.release(export!(cuCtxDestroy), |call| {
            valid(context.bits() != 0)?;
            call.require_to_release(ResourceKind::Context, context.bits())?;
            if call.devices.iter().any(|device| device.primary == context) {
                let finding =
                    Finding::new(Kind::InvalidFree, "a primary context cannot be destroyed");
                return Err(call.refuse(
                    Code::INVALID_CONTEXT,
                    finding.help("use cuDevicePrimaryCtxRelease"),
                ));
            }
            if call.is_green(context) {
                let finding = Finding::new(
                    Kind::InvalidFree,
                    "a green context cannot be destroyed as a plain one",
                );
                return Err(
                    call.refuse(Code::INVALID_CONTEXT, finding.help("use cuGreenCtxDestroy"))
                );
            }
            call.destroy_context(context);
            Ok(())
        })
    }

    unsafe fn push(&self, context: ContextHandle) -> Result<()> {
        self.call(export!(cuCtxPushCurrent), |call| {
            valid(context.bits() != 0)?;
            let (device, origin) = (call.device_to_enter(context)?, call.origin);
            call.stacks.push(context, device, origin);
            Ok(())
        })
    }

    fn pop(&self) -> Result<ContextHandle> {
        self.release(export!(cuCtxPopCurrent), |call| {
            let origin = call.origin;
            call.stacks.pop(origin).ok_or_else(|| {
                let finding = Finding::new(
                    Kind::ContextImbalance,
                    "a pop found this thread's context stack empty",
                );
                call.report(
                    finding
                        .at(origin.site("popped"))
                        .help("pop once for each push, on the same thread"),
                );
                Code::INVALID_CONTEXT.into()
            })
        })
    }

    fn current(&self) -> Result<Option<ContextHandle>> {
        self.call(export!(cuCtxGetCurrent), |call| {
            Ok(call.stacks.top().map(|top| top.context))
        })
    }

    // A release, because it is also how a context is restored.
    unsafe fn set_current(&self, context: Option<ContextHandle>) -> Result<()> {
        self.release(export!(cuCtxSetCurrent), |call| {
            let origin = call.origin;
            match context.filter(|context| context.bits() != 0) {
                None => drop(call.stacks.pop(origin)),
                Some(context) => {
                    let device = call.device_to_enter(context)?;
                    call.stacks.set(context, device, origin);
                }
            }
            Ok(())
        })
    }

    fn device(&self) -> Result<DeviceHandle> {
        self.call(export!(cuCtxGetDevice), |call| {
            Ok(handle_of(
                call.stacks.top().ok_or(Code::INVALID_CONTEXT)?.device,
            ))
        })
    }

    fn flags(&self) -> Result<ContextFlags> {
        self.call(export!(cuCtxGetFlags), |call| {
            let top = call.stacks.top().ok_or(Code::INVALID_CONTEXT)?;
            Ok(call
                .contexts
                .get(&call.owner_for(top.context))
                .map_or(ContextFlags::NONE, |context| context.flags))
        })
    }

    fn set_flags(&self, flags: ContextFlags) -> Result<()> {
        self.call(export!(cuCtxSetFlags), |call| {
            call.current()?;
            call.check_flags(flags)?;
            let context = call.current_mut()?;
            // Whether it maps host memory was settled when it was made.
            let settled = ContextFlags::MAP_HOST.bits();
            context.flags =
                ContextFlags::from_bits(flags.bits() & !settled | context.flags.bits() & settled);
            Ok(())
        })
    }

    unsafe fn id(&self, context: ContextHandle) -> Result<u64> {
        self.call(export!(cuCtxGetId), |call| {
            let context = if context.bits() == 0 {
                call.current_alive()?.0
            } else {
                context
            };
            call.device_of(context).map(|_| call.contexts[&context].id)
        })
    }

    fn synchronize(&self) -> Result<()> {
        self.call(export!(cuCtxSynchronize), |call| {
            let (context, device) = call.current_alive()?;
            call.synchronize(context, device)
        })
    }

    fn limit(&self, limit: Limit) -> Result<usize> {
        self.call(export!(cuCtxGetLimit), |call| call.current_limit(limit))
    }

    fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        self.call(export!(cuCtxSetLimit), |call| {
            let old = call.current_limit(limit)?;
            let value = call.round_limit(limit, old, value)?;
            call.current_mut()?.limits.insert(limit, value);
            Ok(())
        })
    }

    fn cache_config(&self) -> Result<CacheConfig> {
        self.call(export!(cuCtxGetCacheConfig), |call| {
            Ok(call.current_mut()?.cache_config)
        })
    }

    fn set_cache_config(&self, config: CacheConfig) -> Result<()> {
        self.call(export!(cuCtxSetCacheConfig), |call| {
            let context = call.current_mut()?;
            valid(CacheConfig::KNOWN.contains(&config)).map(|()| context.cache_config = config)
        })
    }

    fn priority_range(&self) -> Result<PriorityRange> {
        self.call(export!(cuCtxGetStreamPriorityRange), |call| {
            call.current()
                .map(|(_, device)| call.card(device).priorities())
        })
    }

    unsafe fn enable_peer_access(&self, peer: ContextHandle) -> Result<()> {
        self.call(export!(cuCtxEnablePeerAccess), |call| {
            let (device, owner) = (call.current()?.1, call.device_of(peer)?);
            let peer = call.owner_for(peer);
            ensure(device != owner, Code::PEER_ACCESS_UNSUPPORTED)?;
            call.require_reach(device, owner, Code::PEER_ACCESS_UNSUPPORTED)?;
            ensure(
                call.current_mut()?.peers.insert(peer),
                Code::PEER_ACCESS_ALREADY_ENABLED,
            )
        })
    }

    unsafe fn disable_peer_access(&self, peer: ContextHandle) -> Result<()> {
        self.call(export!(cuCtxDisablePeerAccess), |call| {
            // Work that was queued while it had access keeps it.
            let (context, _) = call.current()?;
            call.drain_context(context);
            call.device_of(peer)?;
            let peer = call.owner_for(peer);
            ensure(
                call.current_mut()?.peers.remove(&peer),
                Code::PEER_ACCESS_NOT_ENABLED,
            )
        })
    }

    fn retain_primary(&self, device: DeviceHandle) -> Result<ContextHandle> {
        self.acquire(export!(cuDevicePrimaryCtxRetain), |call| {
            let (device, origin) = (call.device(device)?, call.origin);
            let primary = call.activate_primary(device)?;
            call.devices[device].retains.push(origin);
            Ok(primary)
        })
    }

    unsafe fn release_primary(&self, device: DeviceHandle) -> Result<()> {
        self.release(export!(cuDevicePrimaryCtxRelease), |call| {
            let device = call.device(device)?;
            let primary = call.devices[device].primary;
            // While this waits another thread may retain it, so the count is read afterwards.
            while call.devices[device].retains.len() == 1
                && !call.has_green_contexts(device)
                && !call
                    .queues
                    .tails(|work_queue| work_queue.context == primary)
                    .is_empty()
            {
                call.drain_context(primary);
            }
            let Some(retain) = call.devices[device].retains.pop() else {
                let finding = Finding::new(
                    Kind::InvalidFree,
                    "the primary context was released more often than retained",
                );
                return Err(call.refuse(Code::INVALID_CONTEXT, finding));
            };
            let card = &mut call.devices[device];
            card.released_retains
                .retain(|other| other.location != retain.location);
            card.released_retains.push(retain);
            if card.retains.is_empty() {
                card.released_retains.clear();
            }
            call.deactivate_if_unused(device);
            Ok(())
        })
    }

    unsafe fn reset_primary(&self, device: DeviceHandle) -> Result<()> {
        self.release(export!(cuDevicePrimaryCtxReset), |call| {
            let device = call.device(device)?;
            if call.has_green_contexts(device) {
                let cause = "the device still has green contexts";
                return Err(Error::from(Code::NOT_PERMITTED).because(cause));
            }
            let primary = call.devices[device].primary;
            call.deactivate(primary);
            Ok(())
        })
    }

    fn primary_state(&self, device: DeviceHandle) -> Result<PrimaryState> {
        self.call(export!(cuDevicePrimaryCtxGetState), |call| {
            let device = &call.devices[call.device(device)?];
            Ok(PrimaryState {
                flags: device.primary_flags,
                active: call.contexts.contains_key(&device.primary),
            })
        })
    }

    fn set_primary_flags(&self, device: DeviceHandle, flags: ContextFlags) -> Result<()> {
        self.set_primary_flags_with(device, flags, true)
    }
}

//! Green contexts, and the shares of a device's multiprocessors that they are made from.
//!
//! A green context has streams of its own, none of which is ordered with its default one. Whatever
//! else is made while it is current belongs to the primary context.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cuda_driver::driver::*;
use cuda_driver::{Code, DeviceAttribute, Result, Version};

use super::device::handle_of;
use crate::calls::Export;
use crate::emulator::check::{ReleaseRule, ResourceKind};
use crate::emulator::launch::LARGEST_CLUSTER;
use crate::emulator::{Emulator, State, entry, refuse, valid};

const DEFAULT_STREAM: u32 = 1;
const IGNORE_COSCHEDULING: u32 = 1;
const LARGEST_CLUSTERS: u32 = 2;

/// No split parts the two multiprocessors of a pair.
const PAIR: u32 = 2;

/// Some of a device's multiprocessors. C's `CUdevResource` holds these numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Share {
    /// The number of the call that made the green context that it is of, or 0 for a device's.
    source: u32,
    /// Whether a split gave it, which is 1, or it is all that its source has.
    is_part: u32,
    device: u32,
    first: u32,
    /// How many it has.
    pub count: u32,
    /// The fewest in a part of it.
    least_part: u32,
    /// What the size of a part is a multiple of.
    step: u32,
    /// How many it is promised in each group that can hold a cluster, or 0 for the card's groups.
    group: u32,
    /// It tells a share from other bytes.
    seal: u32,
}

// SAFETY: it is integers with no gaps between them.
unsafe impl bytemuck::Zeroable for Share {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Share {}

const SEAL: u32 = u32::from_le_bytes(*b"part");

/// The multiprocessors of a green context.
#[derive(Clone)]
pub(in crate::emulator) struct Partition {
    pub(in crate::emulator) ids: Range<u32>,
    /// How many of them are sure to be in one group, unless it has the card's groups.
    pub(in crate::emulator) group: Option<usize>,
}

/// What a green context has beyond another context.
#[derive(Clone, Copy)]
pub(in crate::emulator) struct Green {
    handle: GreenHandle,
    share: Share,
    /// Whether a call has given it out as a context. Until then its handle is none.
    is_converted: bool,
}

#[derive(Default)]
pub(in crate::emulator) struct Tables {
    /// The handle by which other calls know each.
    contexts: BTreeMap<GreenHandle, ContextHandle>,
    /// No call releases a descriptor, so equal ones are kept once.
    descriptors: Vec<Share>,
    /// The streams that were still there when their green context ended.
    orphans: BTreeSet<usize>,
}

/// The first descriptor's handle, which is no host address.
const DESCRIPTORS: usize = 0xde5c << 32;

impl Tables {
    pub(in crate::emulator) fn has_orphaned(&self, stream: usize) -> bool {
        self.orphans.contains(&stream)
    }
}

impl Share {
    /// The fewest multiprocessors in a part of it, and what their number is a multiple of. Both are
    /// 0 for a part, which cannot be split.
    pub fn granularity(&self) -> (u32, u32) {
        match self.is_part {
            0 => (self.least_part, self.step),
            _ => (0, 0),
        }
    }

    fn check(&self) -> Result<()> {
        let is_sound = self.seal == SEAL && self.first.checked_add(self.count).is_some();
        match is_sound && self.count > 0 && self.step > 0 {
            true => Ok(()),
            false => refuse(
                Code::INVALID_RESOURCE_CONFIGURATION,
                "the resource is not one that the driver gave",
            ),
        }
    }

    /// At most `most` equal parts of at least `least` multiprocessors, and what is left.
    fn parts(mut self, least: u32, flags: u32, most: u32) -> Result<(Vec<Self>, Option<Self>)> {
        if least > self.count {
            let cause = format!("{least} multiprocessors are asked of {}", self.count);
            return refuse(Code::INVALID_RESOURCE_CONFIGURATION, cause);
        }
        if flags & IGNORE_COSCHEDULING != 0 {
            (self.least_part, self.step) = (PAIR, PAIR);
        }
        let size = least.max(self.least_part).max(1);
        let size =
            (size.checked_next_multiple_of(self.step)).map_or(size, |all| all.min(self.count));
        let parts = most.min(self.count / size);
        let group = match flags & LARGEST_CLUSTERS {
            0 => self.step,
            _ if self.group == 0 => LARGEST_CLUSTER as u32,
            _ => self.group,
        };
        let part = |index: u32, count, group| Self {
            first: self.first + index * size,
            count,
            group,
            is_part: 1,
            ..self
        };
        let rest = Some(Self {
            least_part: PAIR,
            step: PAIR,
            ..part(parts, self.count - parts * size, self.group)
        });
        let all = (0..parts).map(|index| part(index, size, group));
        Ok((all.collect(), rest.filter(|rest| rest.count > 0)))
    }
}

impl State {
    fn whole_device(&self, device: usize) -> Share {
        let profile = self.card(device);
        let (least_part, step) = match profile.architecture() {
            ..80 => (2, 2),
            80..90 => (4, 2),
            90.. => (8, 8),
        };
        Share {
            source: 0,
            is_part: 0,
            device: device as u32,
            first: 0,
            count: profile.amount(DeviceAttribute::MULTIPROCESSOR_COUNT) as u32,
            least_part,
            step,
            group: 0,
            seal: SEAL,
        }
    }

    fn green_of(&self, context: ContextHandle) -> Option<Green> {
        self.contexts.get(&context)?.green
    }

    fn share_of(&self, context: ContextHandle) -> Share {
        let whole = || self.whole_device(self.contexts[&context].device);
        self.green_of(context)
            .map_or_else(whole, |green| green.share)
    }

    /// The multiprocessors of a green context.
    pub(in crate::emulator) fn partition_of(&self, context: ContextHandle) -> Option<Partition> {
        let share = self.green_of(context)?.share;
        Some(Partition {
            ids: share.first..share.first + share.count,
            group: (share.group != 0).then_some(share.group as usize),
        })
    }

    pub(in crate::emulator) fn is_green(&self, context: ContextHandle) -> bool {
        self.green_of(context).is_some()
    }

    /// The primary context for a green one, and otherwise the context itself.
    #[inline]
    pub(in crate::emulator) fn owner_for(&self, context: ContextHandle) -> ContextHandle {
        if self.greens.contexts.is_empty() {
            return context;
        }
        let primary = |green: Green| self.devices[green.share.device as usize].primary;
        self.green_of(context).map_or(context, primary)
    }

    /// Notes that a context is given out, which a green one must be before it counts as one.
    pub(in crate::emulator) fn give_out(&mut self, context: ContextHandle) -> ContextHandle {
        if let Some(green) = self
            .contexts
            .get_mut(&context)
            .and_then(|all| all.green.as_mut())
        {
            green.is_converted = true;
        }
        context
    }

    pub(super) fn require_converted(&self, context: ContextHandle) -> Result<()> {
        match self.green_of(context) {
            Some(green) if !green.is_converted => refuse(
                Code::INVALID_CONTEXT,
                "a green context is a context only after cuCtxFromGreenCtx",
            ),
            _ => Ok(()),
        }
    }

    /// Whether a green context keeps the device's primary one active.
    pub(super) fn has_green_contexts(&self, device: usize) -> bool {
        let mut contexts = self.greens.contexts.values();
        contexts.any(|context| self.contexts[context].device == device)
    }

    fn green_context_of(&mut self, green: GreenHandle) -> Result<ContextHandle> {
        let context = ContextHandle::from_bits(green.bits());
        if self.contexts.contains_key(&context) && !self.is_green(context) {
            return refuse(Code::INVALID_CONTEXT, "the context is no green one");
        }
        self.require(ResourceKind::GreenContext, green.bits())?;
        Ok(self.greens.contexts[&green])
    }

    fn open_green(&mut self, device: usize, share: Share) -> Result<GreenHandle> {
        let primary = self.activate_primary(device)?;
        let handle = self.open(
            ResourceKind::GreenContext,
            ReleaseRule::Release,
            Some(primary),
        );
        self.reassign(ResourceKind::Context, handle, ReleaseRule::None);
        let (handle, context) = (
            GreenHandle::from_bits(handle),
            ContextHandle::from_bits(handle),
        );
        let source = (self.origin.number as u32).max(1);
        let share = Share {
            source,
            is_part: 0,
            ..share
        };
        self.activate(context, device, self.contexts[&primary].flags);
        self.greens.contexts.insert(handle, context);
        let made = entry(&mut self.contexts, context);
        made.green = Some(Green {
            handle,
            share,
            is_converted: false,
        });
        let legacy = made.legacy_stream;
        entry(&mut self.streams, legacy).make_green(primary);
        Ok(handle)
    }

    /// Ends a green context that has no work pending, and its streams.
    pub(super) fn remove_green(&mut self, green: GreenHandle) {
        let Some(context) = self.greens.contexts.remove(&green) else {
            return;
        };
        self.report_orphans(context);
        for (kind, key) in self.ledger.owned_by(context) {
            if self.ledger.is_owed(kind, key) {
                self.greens.orphans.insert(key as usize);
            }
            self.discard(kind, key);
        }
        self.contexts.remove(&context);
        self.barriers.remove(&context);
        self.close(ResourceKind::Context, context.bits());
    }
}

impl Emulator {
    /// `cuDeviceGetDevResource`.
    pub fn device_share(&self, device: DeviceHandle) -> Result<Share> {
        self.call(export!(cuDeviceGetDevResource), |call| {
            Ok(call.whole_device(call.device(device)?))
        })
    }

    /// `cuCtxGetDevResource`.
    pub fn context_share(&self, context: ContextHandle) -> Result<Share> {
        self.call(export!(cuCtxGetDevResource), |call| {
            call.device_of(context).map(|_| call.share_of(context))
        })
    }

    /// `cuDevSmResourceSplitByCount`: at most `most` parts, and what is left.
    pub fn split_share(
        &self,
        whole: Share,
        least: u32,
        flags: u32,
        most: u32,
    ) -> Result<(Vec<Share>, Option<Share>)> {
        self.call(export!(cuDevSmResourceSplitByCount), |call| {
            let both = IGNORE_COSCHEDULING | LARGEST_CLUSTERS;
            valid(flags & both != both && most > 0)?;
            whole.check()?;
            if whole.is_part != 0 {
                let cause = "a part can be split again only as the resource of a green context";
                return refuse(Code::INVALID_RESOURCE_CONFIGURATION, cause);
            }
            let device = call.device(handle_of(whole.device as usize))?;
            valid(whole.count <= call.whole_device(device).count)?;
            whole.parts(least, flags, most)
        })
    }

    /// `cuDevResourceGenerateDesc`.
    pub fn describe_shares(&self, shares: &[Share]) -> Result<usize> {
        self.call(export!(cuDevResourceGenerateDesc), |call| {
            let (&(mut all), others) = shares.split_first().ok_or(Code::INVALID_VALUE)?;
            shares.iter().try_for_each(Share::check)?;
            let is_akin = |other: &Share| (other.device, other.source) == (all.device, all.source);
            if !others.iter().all(is_akin) {
                let cause = "the resources are not all of one device or of one green context";
                return refuse(Code::INVALID_RESOURCE_CONFIGURATION, cause);
            }
            // Like the driver, this counts twice what two of them share.
            for other in others {
                all.first = all.first.min(other.first);
                all.count = all.count.saturating_add(other.count);
                all.least_part = all.least_part.min(other.least_part);
                all.step = all.step.min(other.step);
                all.group = all.group.min(other.group);
            }
            let device = call.device(handle_of(all.device as usize))?;
            let most = call.whole_device(device).count;
            all.count = all.count.min(most);
            all.first = all.first.min(most - all.count);
            all.check()?;
            let known = &mut call.greens.descriptors;
            let index = known.iter().position(|share| *share == all);
            let index = index.unwrap_or_else(|| {
                known.push(all);
                known.len() - 1
            });
            Ok(DESCRIPTORS + index)
        })
    }

    /// `cuGreenCtxCreate`.
    pub fn create_green(
        &self,
        descriptor: usize,
        device: DeviceHandle,
        flags: u32,
    ) -> Result<GreenHandle> {
        self.acquire(export!(cuGreenCtxCreate), |call| {
            let device = call.device(device)?;
            let may_lack_stream = self.version >= Version::new(13, 1);
            if flags != DEFAULT_STREAM && !(flags == 0 && may_lack_stream) {
                let cause = "the flags must be CU_GREEN_CTX_DEFAULT_STREAM";
                return refuse(Code::INVALID_VALUE, cause);
            }
            if descriptor == 0 {
                let whole = call.whole_device(device);
                return call.open_green(device, whole);
            }
            let known = &call.greens.descriptors;
            match known.get(descriptor.wrapping_sub(DESCRIPTORS)).copied() {
                Some(share) if share.device as usize == device => call.open_green(device, share),
                Some(_) => refuse(Code::INVALID_VALUE, "the resources are another device's"),
                None => refuse(
                    Code::INVALID_VALUE,
                    format!("{descriptor:#x} is no descriptor"),
                ),
            }
        })
    }

    /// `cuGreenCtxStreamCreate`.
    pub fn create_green_stream(
        &self,
        green: GreenHandle,
        flags: StreamFlags,
        priority: i32,
    ) -> Result<StreamHandle> {
        self.acquire(export!(cuGreenCtxStreamCreate), |call| {
            let context = call.green_context_of(green)?;
            if flags != StreamFlags::NON_BLOCKING {
                let cause = "the flags must be CU_STREAM_NON_BLOCKING";
                return refuse(Code::INVALID_VALUE, cause);
            }
            let device = call.contexts[&context].device;
            call.require_sound(device)?;
            Ok(call.open_stream(context, device, flags, priority, ReleaseRule::Release))
        })
    }

    /// The context that owns what a stream uses, and the green one that it runs in, if any.
    pub fn contexts_of_stream(
        &self,
        name: Export,
        stream: StreamHandle,
    ) -> Result<(ContextHandle, Option<GreenHandle>)> {
        self.call(name, |call| {
            let work_queue = call.work_queue(stream)?;
            call.is_capturing(work_queue)?;
            let green = call.green_of(work_queue.home).map(|green| green.handle);
            Ok((work_queue.context, green))
        })
    }

    /// The context by which other calls know a green one. This is no call of its own.
    pub fn green_as_context(&self, name: Export, green: GreenHandle) -> Result<ContextHandle> {
        let found = {
            let mut state = self.lock();
            let found = state.greens.contexts.get(&green).copied();
            found.map(|context| state.give_out(context))
        };
        found.map_or_else(|| self.call(name, |call| call.green_context_of(green)), Ok)
    }

    /// The green context that a context stands for, if it does.
    pub fn context_as_green(&self, context: ContextHandle) -> Option<GreenHandle> {
        self.lock().green_of(context).map(|green| green.handle)
    }
}

// SAFETY: see `Driver for Emulator`.
unsafe impl GreenContexts for Emulator {
    fn create(
        &self,
        device: DeviceHandle,
        multiprocessors: u32,
        index: u32,
    ) -> Result<(GreenHandle, u32)> {
        self.acquire(export!(cuGreenCtxCreate), |call| {
            let device = call.device(device)?;
            let whole = call.whole_device(device);
            let (parts, _) = whole.parts(multiprocessors, 0, u32::MAX)?;
            let Some(&part) = parts.get(index as usize) else {
                let count = parts.len();
                let cause = format!(
                    "the device has only {count} groups of {multiprocessors} multiprocessors"
                );
                return refuse(Code::INVALID_VALUE, cause);
            };
            Ok((call.open_green(device, part)?, part.count))
        })
    }

    unsafe fn context(&self, green: GreenHandle) -> Result<ContextHandle> {
        self.call(export!(cuCtxFromGreenCtx), |call| {
            let context = call.green_context_of(green)?;
            Ok(call.give_out(context))
        })
    }

    unsafe fn destroy(&self, green: GreenHandle) -> Result<()> {
        self.release(export!(cuGreenCtxDestroy), |call| {
            call.require_to_release(ResourceKind::GreenContext, green.bits())?;
            let context = call.greens.contexts[&green];
            let device = call.contexts[&context].device;
            call.finish_work_of(context);
            call.discard(ResourceKind::GreenContext, green.bits() as u64);
            call.deactivate_if_unused(device);
            Ok(())
        })
    }
}

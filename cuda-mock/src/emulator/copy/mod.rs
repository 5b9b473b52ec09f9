//! Copies and fills.
//!
//! - `range` checks the addresses that they are given;
//! - `transfer` is a copy between its call and its run;
//! - `fill` is the same for a fill.
//!
//! They are queued through `stream`, and reach their bytes through `store`. This folder has no locks
//! of its own.

pub(super) mod fill;
pub(super) mod range;
pub(super) mod transfer;

use std::ops::Range;
use std::sync::atomic::Ordering;

use cuda_driver::Result;
use cuda_driver::driver::*;

use self::fill::Fill;
use self::transfer::Transfer;
use crate::calls::Export;
use crate::emulator::gate::Call;
use crate::emulator::graph::{CopyTask, Task};
use crate::emulator::work::{OpRef, OpRefs, Work, WorkQueue};
use crate::emulator::{Emulator, State};

/// Queued copies hold so much pageable memory at most. Beyond a few MiB, hardware blocks too.
const MOST_STAGED: usize = 64 << 20;

/// Which form of a copy or fill was called.
#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// The synchronous one, on this default stream.
    Blocking(StreamHandle),
    /// The asynchronous one.
    Queued(StreamHandle),
}

impl Timing {
    const LEGACY: Self = Self::Blocking(StreamHandle::LEGACY);

    pub(in crate::emulator) fn stream(self) -> StreamHandle {
        let (Self::Blocking(stream) | Self::Queued(stream)) = self;
        stream
    }
}

/// When the call that queues a copy or fill returns.
#[derive(Clone, Copy)]
enum Return {
    AtOnce,
    /// When it has run. On hardware the bytes may still be on their way, so the host learns nothing.
    WhenRead,
    Done,
}

impl State {
    /// Whether this form of a call waits for work on memory that does or does not need it.
    pub(in crate::emulator) fn blocks(
        &self,
        timing: Timing,
        work_queue: WorkQueue,
        needs_wait: bool,
    ) -> bool {
        let always = || {
            self.contexts[&work_queue.context]
                .flags
                .contains(ContextFlags::SYNC_MEMOPS)
        };
        matches!(timing, Timing::Blocking(_)) && (needs_wait || always())
    }

    /// A copy on the legacy stream, or a synchronous one, is also ordered with the legacy stream of
    /// each context that owns device memory of it. A pool's memory counts as that of the `named` one.
    fn peers_of(
        &self,
        transfer: &Transfer,
        work_queue: WorkQueue,
        named: [ContextHandle; 2],
    ) -> Vec<WorkQueue> {
        let owner = |(row, named): (Option<Range<u64>>, ContextHandle)| {
            let found = self.space.find(row?.start)?;
            let owner = found.context.unwrap_or(named);
            let is_other = owner != work_queue.context && self.contexts.contains_key(&owner);
            (is_other && !found.class.is_host_visible()).then(|| self.default_work_queue(owner))
        };
        let sides = [transfer.written().next(), transfer.read().next()];
        sides.into_iter().zip(named).filter_map(owner).collect()
    }
}

impl Call<'_> {
    pub(in crate::emulator) fn submit_and_wait_if(
        &mut self,
        waits: bool,
        work_queue: WorkQueue,
        work: Work,
    ) -> Result<()> {
        let returns = if waits { Return::Done } else { Return::AtOnce };
        self.submit_beside(&[], &[], returns, work_queue, work)
    }

    /// The work also takes its place in the order of these other streams, and the host waits for `earlier`.
    fn submit_beside(
        &mut self,
        others: &[WorkQueue],
        earlier: &[OpRef],
        returns: Return,
        work_queue: WorkQueue,
        work: Work,
    ) -> Result<()> {
        self.refuse_in_capture(work_queue)?;
        let mut after = self.predecessors(work_queue);
        for &other in others {
            after.extend(self.predecessors(other));
        }
        let op_ref = self.append(work_queue, work, after);
        for &other in others {
            self.append(other, Work::Marker, OpRefs::from_iter([op_ref.clone()]));
        }
        self.shorten_long_queues();
        if !earlier.is_empty() {
            self.wait_for(earlier);
        }
        match returns {
            Return::AtOnce if earlier.is_empty() => return Ok(()),
            Return::AtOnce => {}
            Return::WhenRead => self.run_until_done(&[op_ref]),
            Return::Done => self.wait_for(&[op_ref]),
        }
        self.require_sound(work_queue.device)
    }

    /// # Safety
    ///
    /// Pageable memory must be valid for the call.
    unsafe fn submit_copy(
        &mut self,
        mut transfer: Transfer,
        work_queue: WorkQueue,
        timing: Timing,
        named: [ContextHandle; 2],
    ) -> Result<()> {
        let is_blocking = matches!(timing, Timing::Blocking(_));
        let peers = match is_blocking || self.is_legacy(work_queue) {
            true => self.peers_of(&transfer, work_queue, named),
            false => Vec::new(),
        };
        let (to, from) = (transfer.to.target(), transfer.from.target());
        let is_staged = transfer.from.is_pageable();
        let waits = transfer.to.is_pageable()
            || to.is_on_host && from.is_on_host
            || self.blocks(
                timing,
                work_queue,
                to.needs_wait || from.needs_wait && !is_staged,
            );
        let (mut returns, mut earlier) = (Return::AtOnce, OpRefs::new());
        if waits {
            returns = Return::Done;
        } else if is_staged {
            // A per-thread stream's copy comes after the legacy stream's work, but its call does not.
            let mut is_next = is_blocking;
            if is_blocking {
                earlier = self.frontier(work_queue);
                earlier.extend(peers.iter().flat_map(|&peer| self.frontier(peer)));
                let is_awaited = |op_ref: &OpRef| earlier.iter().any(|other| other.is(op_ref));
                let after = self.predecessors(work_queue);
                is_next = (after.iter()).all(|op_ref| op_ref.is_done() || is_awaited(op_ref));
            }
            if is_next || self.staged.load(Ordering::Relaxed) + transfer.bytes() > MOST_STAGED {
                returns = Return::WhenRead;
            } else {
                // SAFETY: the caller vouches for it.
                unsafe { transfer.stage(&self.staged) };
            }
        }
        self.submit_beside(
            &peers,
            &earlier,
            returns,
            work_queue,
            Work::Copy(transfer.into()),
        )
    }
}

impl Emulator {
    /// Every `cuMemcpy`.
    ///
    /// # Safety
    ///
    /// Host memory that the driver does not know must be valid for the call.
    #[track_caller]
    pub unsafe fn copy_with(
        &self,
        name: Export,
        to: &Pitched,
        from: &Pitched,
        extent: Extent,
        timing: Timing,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            self.copy_between(
                name,
                [ContextHandle::from_bits(0); 2],
                to,
                from,
                extent,
                timing,
            )
        }
    }

    /// [`copy_with`](Self::copy_with) for a call that names the contexts of its target and its source.
    ///
    /// # Safety
    ///
    /// As for that.
    #[track_caller]
    pub unsafe fn copy_between(
        &self,
        name: Export,
        named: [ContextHandle; 2],
        to: &Pitched,
        from: &Pitched,
        extent: Extent,
        timing: Timing,
    ) -> Result<()> {
        self.call(name, |call| {
            let work_queue = match is_between_peers(name) || matches!(timing, Timing::Blocking(_)) {
                true => call.uncaptured_work_queue(timing.stream())?,
                false => call.work_queue(timing.stream())?,
            };
            // Unlike other work on a created stream, a copy minds the current context too.
            call.require_no_fault()?;
            if call.is_capturing(work_queue)? {
                let copy = CopyTask {
                    to: *to,
                    from: *from,
                    extent,
                    context: work_queue.home,
                    levels: [0; 2],
                };
                return call.capture_unless_empty(work_queue, &Task::Copy(copy));
            }
            let Some(transfer) = call.plan_copy(to, from, extent)? else {
                return Ok(());
            };
            // SAFETY: the caller vouches for it.
            unsafe { call.submit_copy(transfer, work_queue, timing, named) }
        })
    }

    /// [`copy_with`](Self::copy_with) for one row.
    ///
    /// # Safety
    ///
    /// As for that.
    #[track_caller]
    pub unsafe fn copy_linear(
        &self,
        name: Export,
        to: Place,
        from: Place,
        bytes: usize,
        timing: Timing,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.copy_with(name, &row(to), &row(from), one_row(bytes), timing) }
    }

    /// Both forms of `cuMemcpyPeer`.
    #[track_caller]
    pub fn copy_peer(
        &self,
        name: Export,
        to: (DevicePtr, ContextHandle),
        from: (DevicePtr, ContextHandle),
        bytes: usize,
        timing: Timing,
    ) -> Result<()> {
        let named = [to.1, from.1];
        self.require_peers(name, named)?;
        let [to, from] = [to.0, from.0].map(|address| row(Place::Device(address)));
        // SAFETY: no host memory is involved.
        unsafe { self.copy_between(name, named, &to, &from, one_row(bytes), timing) }
    }

    /// Fails unless each is a context, or null.
    #[track_caller]
    pub fn require_peers(&self, name: Export, contexts: [ContextHandle; 2]) -> Result<()> {
        self.call(name, |call| {
            contexts
                .into_iter()
                .filter(|context| context.bits() != 0)
                .try_for_each(|context| call.device_of(context).map(drop))
        })
    }
}

fn row(place: Place) -> Pitched {
    Pitched {
        place,
        pitch: 0,
        height: 0,
        origin: [0; 3],
    }
}

fn one_row(row_bytes: usize) -> Extent {
    Extent {
        row_bytes,
        height: 1,
        depth: 1,
    }
}

/// Whether it names the contexts of its sides. A capture refuses such a copy.
fn is_between_peers(copy: Export) -> bool {
    [export!(cuMemcpyPeerAsync), export!(cuMemcpy3DPeerAsync)]
        .into_iter()
        .any(|peer| copy.is_revision_of(peer))
}

fn by_width(value: Pattern, names: [Export; 3]) -> Export {
    names[value.size().ilog2() as usize]
}

// SAFETY: see `Driver for Emulator`.
unsafe impl Copies for Emulator {
    unsafe fn upload(&self, to: DevicePtr, from: &[u8]) -> Result<()> {
        let source = Place::Host(from.as_ptr().cast_mut());
        // SAFETY: the host memory is a slice, and is only read.
        unsafe {
            self.copy_linear(
                export!(cuMemcpyHtoD),
                Place::Device(to),
                source,
                from.len(),
                Timing::LEGACY,
            )
        }
    }

    unsafe fn download(&self, to: &mut [u8], from: DevicePtr) -> Result<()> {
        // SAFETY: the host memory is a slice.
        unsafe {
            self.copy_linear(
                export!(cuMemcpyDtoH),
                Place::Host(to.as_mut_ptr()),
                Place::Device(from),
                to.len(),
                Timing::LEGACY,
            )
        }
    }

    unsafe fn copy(&self, to: DevicePtr, from: DevicePtr, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for host memory.
        unsafe {
            self.copy_linear(
                export!(cuMemcpy),
                Place::Unified(to),
                Place::Unified(from),
                bytes,
                Timing::LEGACY,
            )
        }
    }

    unsafe fn upload_async(
        &self,
        to: DevicePtr,
        from: *const u8,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result<()> {
        let (to, from) = (Place::Device(to), Place::Host(from.cast_mut()));
        // SAFETY: the caller vouches for host memory.
        unsafe {
            self.copy_linear(
                export!(cuMemcpyHtoDAsync),
                to,
                from,
                bytes,
                Timing::Queued(stream),
            )
        }
    }

    unsafe fn download_async(
        &self,
        to: *mut u8,
        from: DevicePtr,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result<()> {
        // SAFETY: the caller vouches for host memory.
        unsafe {
            self.copy_linear(
                export!(cuMemcpyDtoHAsync),
                Place::Host(to),
                Place::Device(from),
                bytes,
                Timing::Queued(stream),
            )
        }
    }

    unsafe fn copy_async(
        &self,
        to: DevicePtr,
        from: DevicePtr,
        bytes: usize,
        stream: StreamHandle,
    ) -> Result<()> {
        // SAFETY: the caller vouches for host memory.
        unsafe {
            self.copy_linear(
                export!(cuMemcpyAsync),
                Place::Unified(to),
                Place::Unified(from),
                bytes,
                Timing::Queued(stream),
            )
        }
    }

    unsafe fn copy_peer_async(
        &self,
        to: (DevicePtr, ContextHandle),
        from: (DevicePtr, ContextHandle),
        bytes: usize,
        stream: StreamHandle,
    ) -> Result<()> {
        self.copy_peer(
            export!(cuMemcpyPeerAsync),
            to,
            from,
            bytes,
            Timing::Queued(stream),
        )
    }

    unsafe fn copy_box(&self, to: &Pitched, from: &Pitched, extent: Extent) -> Result<()> {
        // SAFETY: the caller vouches for host memory.
        unsafe { self.copy_with(export!(cuMemcpy3D), to, from, extent, Timing::LEGACY) }
    }

    unsafe fn copy_box_async(
        &self,
        to: &Pitched,
        from: &Pitched,
        extent: Extent,
        stream: StreamHandle,
    ) -> Result<()> {
        // SAFETY: the caller vouches for host memory.
        unsafe {
            self.copy_with(
                export!(cuMemcpy3DAsync),
                to,
                from,
                extent,
                Timing::Queued(stream),
            )
        }
    }

    unsafe fn fill(&self, to: DevicePtr, value: Pattern, count: usize) -> Result<()> {
        let name = by_width(
            value,
            [
                export!(cuMemsetD8),
                export!(cuMemsetD16),
                export!(cuMemsetD32),
            ],
        );
        self.fill_with(name, Fill::linear(to, value, count), Timing::LEGACY)
    }

    unsafe fn fill_async(
        &self,
        to: DevicePtr,
        value: Pattern,
        count: usize,
        stream: StreamHandle,
    ) -> Result<()> {
        let name = by_width(
            value,
            [
                export!(cuMemsetD8Async),
                export!(cuMemsetD16Async),
                export!(cuMemsetD32Async),
            ],
        );
        self.fill_with(name, Fill::linear(to, value, count), Timing::Queued(stream))
    }

    unsafe fn fill_rows_async(
        &self,
        address: DevicePtr,
        pitch: usize,
        value: Pattern,
        count: usize,
        height: usize,
        stream: StreamHandle,
    ) -> Result<()> {
        let name = by_width(
            value,
            [
                export!(cuMemsetD2D8Async),
                export!(cuMemsetD2D16Async),
                export!(cuMemsetD2D32Async),
            ],
        );
        self.fill_with(
            name,
            Fill {
                address,
                pitch,
                value,
                count,
                height,
            },
            Timing::Queued(stream),
        )
    }
}

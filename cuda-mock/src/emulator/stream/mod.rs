//! Streams, and what orders them.
//!
//! - `event` records and waits for events;
//! - `value` writes and waits for values in memory, and `batch` does several at once;
//! - `attribute` keeps a stream's attributes.
//!
//! A stream hands its work to `work`, or to `capture` while it is being captured.
//!
//! This folder has no locks of its own.

pub(super) mod attribute;
pub(super) mod batch;
pub(super) mod event;
pub(super) mod value;

use std::sync::{Arc, Mutex};

use cuda_driver::driver::*;
use cuda_driver::{Code, Error, Result};

use self::attribute::Attributes;
use crate::calls::Export;
use crate::emulator::check::{ReleaseRule, ResourceKind};
use crate::emulator::gate::Call;
use crate::emulator::graph::HostTask;
use crate::emulator::process::ThreadId;
use crate::emulator::work::{HostCall, OpRef, OpRefs, Work, WorkQueue};
use crate::emulator::{Emulator, State, entry, valid};

pub(in crate::emulator) struct Stream {
    pub(in crate::emulator) work_queue: WorkQueue,
    flags: StreamFlags,
    pub(in crate::emulator) attributes: Attributes,
    /// Its last operation.
    tail: Option<OpRef>,
    /// The number of the last call that made it wait for an event.
    pub(in crate::emulator) last_wait: u64,
    /// The work queues on which the graphs that are launched on it run.
    pub(in crate::emulator) branches: Vec<WorkQueue>,
}

impl Stream {
    /// Turns a new context's legacy stream into a green context's default one.
    pub(in crate::emulator) fn make_green(&mut self, primary: ContextHandle) {
        self.flags = StreamFlags::NON_BLOCKING;
        (self.work_queue.context, self.work_queue.is_blocking) = (primary, false);
    }
}

pub(in crate::emulator) fn stream_of(work_queue: WorkQueue) -> StreamHandle {
    StreamHandle::from_bits(work_queue.id)
}

fn is_default(stream: StreamHandle) -> bool {
    stream <= StreamHandle::PER_THREAD
}

impl State {
    pub(in crate::emulator) fn open_stream(
        &mut self,
        context: ContextHandle,
        device: usize,
        flags: StreamFlags,
        priority: i32,
        release_rule: ReleaseRule,
    ) -> StreamHandle {
        let id = self.open(ResourceKind::Stream, release_rule, Some(context));
        // A context's first stream is its legacy one, and is opened before the context exists.
        let stream = match self.contexts.contains_key(&context) {
            true => {
                let legacy = self.default_work_queue(context).stream;
                self.stream_names
                    .beside(legacy, release_rule != ReleaseRule::None)
            }
            false => self.stream_names.legacy(),
        };
        let owner = self.owner_for(context);
        let flags = if owner == context {
            flags
        } else {
            StreamFlags::NON_BLOCKING
        };
        let work_queue = WorkQueue {
            stream,
            id,
            context: owner,
            home: context,
            device,
            is_blocking: !flags.contains(StreamFlags::NON_BLOCKING),
        };
        self.streams.insert(
            stream_of(work_queue),
            Stream {
                work_queue,
                flags,
                attributes: Attributes::with_priority(priority),
                tail: None,
                last_wait: 0,
                branches: Vec::new(),
            },
        );
        stream_of(work_queue)
    }

    /// Where a stream's work runs, if it can be used. The default streams are the current context's.
    #[inline(always)]
    pub(in crate::emulator) fn work_queue(&mut self, stream: StreamHandle) -> Result<WorkQueue> {
        let stream = match stream {
            StreamHandle::PER_THREAD => self.thread_stream()?,
            _ if is_default(stream) => self
                .current_home()
                .map(|(context, _)| self.contexts[&context].legacy_stream)?,
            _ => stream,
        };
        let work_queue = match self.streams.get(&stream) {
            Some(stream) => stream.work_queue,
            None => return Err(self.refuse_handle(ResourceKind::Stream, stream.bits())),
        };
        self.require_sound(work_queue.device).map(|()| work_queue)
    }

    fn thread_stream(&mut self) -> Result<StreamHandle> {
        let (context, device) = self.current_home()?;
        if self.is_green(context) {
            let cause = "a green context has no per-thread stream";
            return Err(Error::from(Code::INVALID_HANDLE).because(cause));
        }
        if let Some(&stream) = self.contexts[&context]
            .thread_streams
            .get(&ThreadId::current())
        {
            return Ok(stream);
        }
        let stream = self.open_stream(context, device, StreamFlags::NONE, 0, ReleaseRule::None);
        entry(&mut self.contexts, context)
            .thread_streams
            .insert(ThreadId::current(), stream);
        Ok(stream)
    }

    fn legacy_stream(&self, work_queue: WorkQueue) -> StreamHandle {
        self.contexts[&work_queue.home].legacy_stream
    }

    pub(in crate::emulator) fn default_work_queue(&self, context: ContextHandle) -> WorkQueue {
        self.streams[&self.contexts[&context].legacy_stream].work_queue
    }

    /// A green context's default stream is like any other.
    pub(in crate::emulator) fn is_legacy(&self, work_queue: WorkQueue) -> bool {
        work_queue.stream.is_legacy() && work_queue.home == work_queue.context
    }

    pub(in crate::emulator) fn remove_stream(&mut self, stream: StreamHandle) {
        self.leave_capture(stream);
        self.streams.remove(&stream);
    }

    /// What the stream's next operation waits for.
    #[inline(always)]
    pub(in crate::emulator) fn predecessors(&self, work_queue: WorkQueue) -> OpRefs {
        let mut op_refs = self.frontier(work_queue);
        if work_queue.is_blocking && !self.is_legacy(work_queue) {
            op_refs.extend(self.streams[&self.legacy_stream(work_queue)].tail.clone());
        }
        if let Some(barrier) = self.barriers.get(&work_queue.context) {
            op_refs.push(barrier.clone());
        }
        if work_queue.home != work_queue.context {
            op_refs.extend(self.barriers.get(&work_queue.home).cloned());
        }
        op_refs
    }

    /// What must be done for the stream to be idle. The legacy one includes every blocking stream.
    #[inline(always)]
    pub(in crate::emulator) fn frontier(&self, work_queue: WorkQueue) -> OpRefs {
        let mut op_refs = OpRefs::new();
        if let Some(tail) = &self.streams[&stream_of(work_queue)].tail {
            op_refs.push(tail.clone());
        }
        if self.is_legacy(work_queue) {
            op_refs.extend(self.queues.tails(|other| {
                other.home == work_queue.home && other.is_blocking && other.id != work_queue.id
            }));
        }
        op_refs
    }

    /// Makes work a stream's last. `after` includes its [predecessors](Self::predecessors).
    #[inline(always)]
    pub(in crate::emulator) fn append(
        &mut self,
        work_queue: WorkQueue,
        work: Work,
        after: OpRefs,
    ) -> OpRef {
        let op_ref = self.enqueue(work_queue, work, after, None);
        entry(&mut self.streams, stream_of(work_queue)).tail = Some(op_ref.clone());
        op_ref
    }

    /// What a wait does once its work is done.
    pub(in crate::emulator) fn finish_wait(&mut self, device: usize) -> Result<()> {
        self.trim_pools();
        self.require_sound(device)
    }

    fn stream_field<T>(
        &mut self,
        stream: StreamHandle,
        field: impl FnOnce(&Stream) -> T,
    ) -> Result<T> {
        let work_queue = self.work_queue(stream)?;
        self.is_capturing(work_queue)
            .map(|_| field(&self.streams[&stream_of(work_queue)]))
    }
}

impl Call<'_> {
    /// Queues work on a stream. Other threads may release any handle meanwhile.
    pub(in crate::emulator) fn submit(
        &mut self,
        work_queue: WorkQueue,
        work: Work,
    ) -> Result<OpRef> {
        self.submit_after(work_queue, work, None, false)
    }

    /// Like [`submit`](Self::submit), for work that also waits for something on another stream, or
    /// that lets a dependent launch overlap the kernel ahead of it.
    pub(in crate::emulator) fn submit_after(
        &mut self,
        work_queue: WorkQueue,
        work: Work,
        other: Option<OpRef>,
        may_overlap: bool,
    ) -> Result<OpRef> {
        let state = &mut **self;
        state.refuse_in_capture(work_queue)?;
        let may_overlap = may_overlap && state.streams[&stream_of(work_queue)].tail.is_some();
        let mut after = state.predecessors(work_queue);
        if let Some(other) = other {
            after.push(other);
        }
        let op_ref = state.append(work_queue, work, after);
        if may_overlap {
            state.queues.allow_overlap(work_queue.id, 1);
        }
        self.shorten_long_queues();
        Ok(op_ref)
    }

    pub(in crate::emulator) fn submit_host(
        &mut self,
        work_queue: WorkQueue,
        function: HostCall,
    ) -> Result<()> {
        let op_ref = self.submit(work_queue, Work::Host(function))?;
        self.probe_host_function(work_queue, &op_ref);
        Ok(())
    }
}

impl Emulator {
    /// Queues host code that is told the stream's status, and so also runs behind a fault.
    #[track_caller]
    pub fn add_callback(
        &self,
        name: Export,
        stream: StreamHandle,
        function: HostCall,
    ) -> Result<()> {
        // A clone, so that a refused function is not dropped while the state is locked.
        self.call(name, |call| {
            let work_queue = call.work_queue(stream)?;
            call.submit_host(work_queue, function.clone())
        })
    }

    /// Fails as a call does that has nothing wrong with it but its stream.
    pub fn require_stream(&self, name: Export, stream: StreamHandle) -> Result<()> {
        self.call(name, |call| {
            let work_queue = call.work_queue(stream)?;
            call.is_capturing(work_queue).map(drop)
        })
    }

    /// `cuStreamGetDevice`.
    pub fn stream_device(&self, stream: StreamHandle) -> Result<DeviceHandle> {
        self.call(export!(cuStreamGetDevice), |call| {
            Ok(crate::emulator::context::device::handle_of(
                call.uncaptured_work_queue(stream)?.device,
            ))
        })
    }
}

// SAFETY: see `Driver for Emulator`.
unsafe impl Streams for Emulator {
    fn create(&self, flags: StreamFlags, priority: i32) -> Result<StreamHandle> {
        self.acquire(export!(cuStreamCreateWithPriority), |call| {
            valid(StreamFlags::NON_BLOCKING.contains(flags))?;
            let (context, device) = call.current_home()?;
            Ok(call.open_stream(context, device, flags, priority, ReleaseRule::Release))
        })
    }

    unsafe fn destroy(&self, stream: StreamHandle) -> Result<()> {
        if is_default(stream) {
            return self.early(export!(cuStreamDestroy), |_| {
                Err(Code::INVALID_HANDLE.into())
            });
        }
        self.release(export!(cuStreamDestroy), |call| {
            call.require_to_release(ResourceKind::Stream, stream.bits())?;
            call.work_queue(stream)?;
            call.remove_stream(stream);
            call.close(ResourceKind::Stream, stream.bits());
            Ok(())
        })
    }

    unsafe fn synchronize(&self, stream: StreamHandle) -> Result<()> {
        self.call(export!(cuStreamSynchronize), |call| {
            let work_queue = call.work_queue(stream)?;
            call.refuse_wait_in_capture(work_queue)?;
            let frontier = call.frontier(work_queue);
            call.wait_for(&frontier);
            call.finish_wait(work_queue.device)
        })
    }

    unsafe fn is_done(&self, stream: StreamHandle) -> Result<bool> {
        self.poll(export!(cuStreamQuery), |call| {
            let work_queue = call.work_queue(stream)?;
            call.refuse_wait_in_capture(work_queue)?;
            let frontier = call.frontier(work_queue);
            let is_done = call.poll_for(&frontier);
            call.require_sound(work_queue.device).map(|()| is_done)
        })
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.call(export!(cuStreamWaitEvent), |call| {
            let work_queue = call.work_queue(stream)?;
            if call.capture_wait(work_queue, event)? {
                return Ok(());
            }
            let record = call.event(event)?.record;
            entry(&mut call.streams, stream_of(work_queue)).last_wait = call.origin.number;
            call.submit_after(work_queue, Work::Marker, record, true)
                .map(drop)
        })
    }

    unsafe fn flags(&self, stream: StreamHandle) -> Result<StreamFlags> {
        self.call(export!(cuStreamGetFlags), |call| {
            let work_queue = call.uncaptured_work_queue(stream)?;
            Ok(call.streams[&stream_of(work_queue)].flags)
        })
    }

    unsafe fn priority(&self, stream: StreamHandle) -> Result<i32> {
        self.call(export!(cuStreamGetPriority), |call| {
            let asked = call.stream_field(stream, |stream| stream.attributes.priority)?;
            Ok(call.card_of_stream(stream)?.clamp_priority(asked))
        })
    }

    unsafe fn context(&self, stream: StreamHandle) -> Result<ContextHandle> {
        self.call(export!(cuStreamGetCtx), |call| {
            let work_queue = call.work_queue(stream)?;
            call.is_capturing(work_queue)?;
            Ok(call.give_out(work_queue.home))
        })
    }

    unsafe fn id(&self, stream: StreamHandle) -> Result<u64> {
        self.call(export!(cuStreamGetId), |call| {
            Ok(call.uncaptured_work_queue(stream)?.id as u64)
        })
    }

    unsafe fn call_host(&self, stream: StreamHandle, function: HostFunction) -> Result<()> {
        let slot = Mutex::new(Some(function));
        let run_once = move |status| {
            let function = slot.lock().ok().and_then(|mut slot| slot.take());
            if let (Some(function), Code::SUCCESS) = (function, status) {
                function();
            }
        };
        self.queue_host(
            stream,
            HostTask {
                call: Arc::new(run_once),
                as_given: [0; 2],
            },
        )
    }

    unsafe fn write_value(&self, stream: StreamHandle, at: DevicePtr, value: Word) -> Result<()> {
        let name = self.export_for_width(
            value,
            [export!(cuStreamWriteValue32), export!(cuStreamWriteValue64)],
        )?;
        self.queue_write(name, stream, at, value)
    }

    unsafe fn wait_value(
        &self,
        stream: StreamHandle,
        at: DevicePtr,
        comparison: Comparison,
        value: Word,
    ) -> Result<()> {
        let name = self.export_for_width(
            value,
            [export!(cuStreamWaitValue32), export!(cuStreamWaitValue64)],
        )?;
        self.queue_wait(name, stream, at, comparison, value)
    }
}

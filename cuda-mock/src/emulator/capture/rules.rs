//! What is refused during a capture. A refusal invalidates the captures that it protects.

use cuda_driver::driver::{CaptureMode, ContextHandle, EventHandle, StreamHandle};
use cuda_driver::{Code, Error, Result};

use super::CaptureId;
use crate::emulator::process::ThreadId;
use crate::emulator::work::WorkQueue;
use crate::emulator::{State, entry};

impl State {
    /// Invalidates a capture because the present call fails, and hands its error on.
    pub(super) fn invalidate_for(&mut self, capture: CaptureId, error: Error) -> Error {
        entry(&mut self.captures.captures, capture)
            .spoiled_by
            .get_or_insert(self.origin.call);
        error
    }

    fn spoil_all(&mut self, captures: Vec<CaptureId>, code: Code) -> Result<()> {
        let refuse = |_, capture| Err(self.invalidate_for(capture, code.into()));
        captures.into_iter().fold(Ok(()), refuse)
    }

    fn captures_on(&self, wanted: impl Fn(&WorkQueue) -> bool) -> Vec<CaptureId> {
        let members = self
            .captures
            .members
            .values()
            .filter(|member| wanted(&member.work_queue));
        members.map(|member| member.capture).collect()
    }

    /// The captures that work on this stream would wait for, because it is the legacy one.
    pub(super) fn captures_behind(&self, work_queue: WorkQueue) -> Vec<CaptureId> {
        self.captures_on(|other| {
            other.is_blocking && other.home == work_queue.home && self.is_legacy(work_queue)
        })
    }

    /// Fails for the legacy stream while one that it is ordered with is capturing.
    pub(in crate::emulator) fn refuse_implicit_wait(
        &mut self,
        work_queue: WorkQueue,
    ) -> Result<()> {
        self.spoil_all(
            self.captures_behind(work_queue),
            Code::STREAM_CAPTURE_IMPLICIT,
        )
    }

    /// Like [`work_queue`](Self::work_queue), for a call that a capturing stream refuses.
    pub(in crate::emulator) fn uncaptured_work_queue(
        &mut self,
        stream: StreamHandle,
    ) -> Result<WorkQueue> {
        let work_queue = self.work_queue(stream)?;
        self.refuse_in_capture(work_queue).map(|()| work_queue)
    }

    /// Whether the stream's work is to be captured. Fails if it can be neither captured nor run.
    pub(in crate::emulator) fn is_capturing(&mut self, work_queue: WorkQueue) -> Result<bool> {
        if self.captures.members.is_empty() {
            return Ok(false);
        }
        self.refuse_implicit_wait(work_queue)?;
        match self.captures.members.get(&work_queue.id) {
            Some(member) => self.captures.captures[&member.capture]
                .require_valid()
                .map(|()| true),
            None => Ok(false),
        }
    }

    /// For what a stream cannot capture.
    pub(in crate::emulator) fn refuse_in_capture(&mut self, work_queue: WorkQueue) -> Result<()> {
        if self.captures.members.is_empty() {
            return Ok(());
        }
        self.refuse_implicit_wait(work_queue)?;
        self.spoil_all(
            self.captures_on(|other| other.id == work_queue.id),
            Code::STREAM_CAPTURE_UNSUPPORTED,
        )
    }

    /// For a wait for a stream, or a query of it.
    pub(in crate::emulator) fn refuse_wait_in_capture(
        &mut self,
        work_queue: WorkQueue,
    ) -> Result<()> {
        self.refuse_in_capture(work_queue)?;
        self.refuse_by_mode()
    }

    /// For what involves all of a context's streams. Those of its green contexts do not count.
    pub(in crate::emulator) fn refuse_captures_in(&mut self, context: ContextHandle) -> Result<()> {
        self.spoil_all(
            self.captures_on(|work_queue| work_queue.home == context),
            Code::STREAM_CAPTURE_UNSUPPORTED,
        )
    }

    /// For what needs an event to stand for real work.
    pub(in crate::emulator) fn refuse_captured_event(&mut self, event: EventHandle) -> Result<()> {
        self.require_real_record(event)
            .map_err(|error| match self.captures.records[&event].0 {
                capture if self.captures.is_active(capture) => self.invalidate_for(capture, error),
                _ => error,
            })
    }

    /// Like [`refuse_captured_event`](Self::refuse_captured_event), but the capture goes on.
    pub(in crate::emulator) fn require_real_record(&self, event: EventHandle) -> Result<()> {
        match self.captures.records.get(&event) {
            None => Ok(()),
            Some((id, _)) if self.captures.is_active(*id) => Err(Code::CAPTURED_EVENT.into()),
            Some(_) => Err(Error::from(Code::INVALID_VALUE)
                .because("the event was last recorded in a capture")),
        }
    }

    /// For a call that a replay would miss.
    pub(in crate::emulator) fn refuse_by_mode(&mut self) -> Result<()> {
        if self.captures.captures.is_empty() {
            return Ok(());
        }
        let thread = ThreadId::current();
        let mode = self
            .captures
            .modes
            .get(&thread)
            .copied()
            .unwrap_or(CaptureMode::GLOBAL);
        let forbidding = self.captures.captures.iter().filter(|(_, capture)| {
            let modes = [mode, capture.mode];
            match capture.thread == thread {
                true => !modes.contains(&CaptureMode::RELAXED),
                false => modes == [CaptureMode::GLOBAL; 2],
            }
        });
        self.spoil_all(
            forbidding.map(|(id, _)| *id).collect(),
            Code::STREAM_CAPTURE_UNSUPPORTED,
        )
    }
}

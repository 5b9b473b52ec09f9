//! What a capturing stream makes of its work and its events.

use cuda_driver::driver::{DevicePtr, EventHandle, StreamHandle};
use cuda_driver::{Code, Result};

use super::Frontier;

use crate::calls::Export;
use crate::emulator::graph::{EdgeData, HostTask, PROGRAMMATIC, Task};
use crate::emulator::work::WorkQueue;
use crate::emulator::{Emulator, State, ensure, entry, valid};

impl State {
    /// Adds a node for a stream that [is capturing](Self::is_capturing). Returns the address that
    /// it allocates.
    pub(in crate::emulator) fn capture(
        &mut self,
        work_queue: WorkQueue,
        task: &Task<'_>,
    ) -> Result<DevicePtr> {
        // The node names the stream's context.
        self.give_out(work_queue.home);
        let member = &self.captures.members[&work_queue.id];
        let (id, after) = (member.capture, Vec::from_iter(member.frontier.iter()));
        let graph = self.captures.captures[&id].graph;
        let (node, address) = match self.plan_captured(task) {
            Ok(action) => self.add_node(graph, &after, action)?,
            // Of wrong arguments, only a kernel's invalidate the capture.
            Err(error) if matches!(task, Task::Kernel(_)) => {
                return Err(self.invalidate_for(id, error));
            }
            Err(error) => return Err(error),
        };
        self.note_captured(id);
        let loose_ends = &mut entry(&mut self.captures.captures, id).loose_ends;
        for (earlier, _) in &after {
            loose_ends.remove(earlier);
        }
        loose_ends.insert(node);
        entry(&mut self.captures.members, work_queue.id).frontier = Frontier {
            nodes: vec![node],
            data: vec![EdgeData::default()],
        };
        Ok(address)
    }

    /// Lets the kernel that a stream captures next start before those ahead of it end.
    pub(in crate::emulator) fn capture_overlap(&mut self, work_queue: WorkQueue) {
        let Frontier { nodes, data } =
            &mut entry(&mut self.captures.members, work_queue.id).frontier;
        for (&node, data) in nodes.iter().zip(data) {
            if self.graphs.is_kernel(node) {
                *data = PROGRAMMATIC;
            }
        }
    }

    /// Like [`capture`](Self::capture), for a copy or a fill.
    pub(in crate::emulator) fn capture_unless_empty(
        &mut self,
        work_queue: WorkQueue,
        task: &Task<'_>,
    ) -> Result<()> {
        let is_empty = match task {
            Task::Copy(copy) => {
                [copy.extent.row_bytes, copy.extent.height, copy.extent.depth].contains(&0)
            }
            Task::Fill(fill, ..) => fill.count == 0 || fill.height == 0,
            _ => false,
        };
        match is_empty {
            true => Ok(()),
            false => self.capture(work_queue, task).map(drop),
        }
    }

    /// Takes the record of an event if the stream is capturing, and says whether it is.
    pub(in crate::emulator) fn capture_record(
        &mut self,
        work_queue: WorkQueue,
        event: EventHandle,
    ) -> Result<bool> {
        let is_capturing = self.is_capturing(work_queue)?;
        match self.captures.members.get(&work_queue.id) {
            Some(member) => {
                _ = self
                    .captures
                    .records
                    .insert(event, (member.capture, member.frontier.clone()))
            }
            None => self.captures.forget_record(event),
        }
        Ok(is_capturing)
    }

    /// Takes a wait for an event if either is part of a capture, and says whether one is.
    pub(in crate::emulator) fn capture_wait(
        &mut self,
        work_queue: WorkQueue,
        event: EventHandle,
    ) -> Result<bool> {
        let is_recorded = self.event(event)?.record.is_some();
        self.is_capturing(work_queue)?;
        let own = self
            .captures
            .members
            .get(&work_queue.id)
            .map(|member| member.capture);
        let Some((theirs, frontier)) = self.captures.records.get(&event).cloned() else {
            return match own {
                Some(own) if is_recorded => {
                    Err(self.invalidate_for(own, Code::STREAM_CAPTURE_ISOLATION.into()))
                }
                _ => Ok(own.is_some()),
            };
        };
        valid(self.captures.is_active(theirs))?;
        if let Some(own) = own.filter(|&own| own != theirs) {
            let error = self.invalidate_for(own, Code::STREAM_CAPTURE_MERGE.into());
            return Err(self.invalidate_for(theirs, error));
        }
        if self.is_legacy(work_queue) {
            return Err(self.invalidate_for(theirs, Code::STREAM_CAPTURE_IMPLICIT.into()));
        }
        self.captures.join(theirs, work_queue, frontier.iter());
        Ok(true)
    }
}

impl Emulator {
    /// `cuLaunchHostFunc`.
    #[track_caller]
    pub fn queue_host(&self, stream: StreamHandle, host: HostTask) -> Result<()> {
        // Clones, so that a refused function is not dropped while the state is locked.
        self.call(export!(cuLaunchHostFunc), |call| {
            let work_queue = call.work_queue(stream)?;
            match call.is_capturing(work_queue)? {
                true => call
                    .capture(work_queue, &Task::Host(host.clone()))
                    .map(drop),
                false => call.submit_host(work_queue, host.call.clone()),
            }
        })
    }

    /// A record of an event or a wait for one that is to be a node, as the external flag asks.
    pub fn capture_external(
        &self,
        name: Export,
        stream: StreamHandle,
        task: &Task<'_>,
    ) -> Result<()> {
        self.call(name, |call| {
            let work_queue = call.work_queue(stream)?;
            let is_capturing = call.is_capturing(work_queue)?;
            if let Task::Wait(event) = task
                && let Some((theirs, _)) = call.captures.records.get(event)
            {
                valid(call.captures.is_active(*theirs))?;
            }
            ensure(is_capturing, Code::ILLEGAL_STATE)?;
            call.capture(work_queue, task).map(drop)
        })
    }
}

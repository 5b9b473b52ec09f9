//! Stream capture: its beginning and end here, what it records in `record`, and what it forbids in
//! `rules`.
//!
//! It builds nodes through `graph`, and has no locks of its own.

mod record;
mod rules;

use std::collections::{BTreeMap, BTreeSet};

use cuda_driver::driver::*;
use cuda_driver::{Code, Error, Result};

use super::check::ReleaseRule;
use super::graph::EdgeData;
use super::process::ThreadId;
use super::work::WorkQueue;
use super::{Emulator, State, ensure, entry, valid};

/// A capture is known by the number of the call that began it.
type CaptureId = u64;

/// What a stream's next node comes after. The two lists are apart, since C reads them in place.
#[derive(Clone, Default)]
struct Frontier {
    nodes: Vec<NodeHandle>,
    data: Vec<EdgeData>,
}

impl Frontier {
    fn iter(&self) -> impl Iterator<Item = (NodeHandle, EdgeData)> {
        self.nodes.iter().copied().zip(self.data.iter().copied())
    }

    fn extend(&mut self, more: impl IntoIterator<Item = (NodeHandle, EdgeData)>) {
        for (node, data) in more {
            if !self.nodes.contains(&node) {
                self.nodes.push(node);
                self.data.push(data);
            }
        }
    }
}

struct Capture {
    graph: GraphHandle,
    /// Whether the capture made the graph, which then ends if the capture fails.
    owns_graph: bool,
    /// The id of the stream that began it.
    origin: usize,
    thread: ThreadId,
    mode: CaptureMode,
    /// The call that invalidated it.
    spoiled_by: Option<&'static str>,
    /// The captured nodes that nothing comes after yet.
    loose_ends: BTreeSet<NodeHandle>,
}

/// A stream that is part of a capture.
struct Member {
    capture: CaptureId,
    work_queue: WorkQueue,
    frontier: Frontier,
}

#[derive(Default)]
pub(super) struct Tables {
    captures: BTreeMap<CaptureId, Capture>,
    /// By the stream's id.
    members: BTreeMap<usize, Member>,
    /// The events whose latest record was captured, even if that capture has ended.
    records: BTreeMap<EventHandle, (CaptureId, Frontier)>,
    /// The threads whose mode is not the global one.
    modes: BTreeMap<ThreadId, CaptureMode>,
}

/// A stream's part in a capture.
#[derive(Clone, Copy, Debug)]
pub struct CaptureInfo {
    /// Whether it has one.
    pub status: CaptureStatus,
    /// A number that no other capture has.
    pub id: u64,
    /// The nodes that its next one comes after, until the next call on the stream.
    pub nodes: *const [NodeHandle],
    /// The data of each such edge, for as long.
    pub data: *const [EdgeData],
}

impl Capture {
    fn require_valid(&self) -> Result<()> {
        self.spoiled_by.map_or(Ok(()), |call| {
            let cause = format!("{call} failed during the capture");
            Err(Error::from(Code::STREAM_CAPTURE_INVALIDATED).because(cause))
        })
    }
}

impl Tables {
    /// Whether a capture is adding to this graph.
    pub(super) fn builds(&self, graph: GraphHandle) -> bool {
        self.captures.values().any(|capture| capture.graph == graph)
    }

    /// Whether a capture has neither ended nor been invalidated.
    fn is_active(&self, capture: CaptureId) -> bool {
        self.captures
            .get(&capture)
            .is_some_and(|capture| capture.spoiled_by.is_none())
    }

    pub(super) fn is_under_way(&self, capture: CaptureId) -> bool {
        self.captures.contains_key(&capture)
    }

    /// The latest of this thread's captures that are under way.
    #[inline]
    pub(super) fn begun_by_this_thread(&self) -> Option<CaptureId> {
        let mut all = self.captures.iter();
        let own = all.rfind(|(_, capture)| capture.thread == ThreadId::current());
        own.map(|(&id, _)| id)
    }

    pub(super) fn forget_record(&mut self, event: EventHandle) {
        self.records.remove(&event);
    }

    fn join(
        &mut self,
        capture: CaptureId,
        work_queue: WorkQueue,
        after: impl IntoIterator<Item = (NodeHandle, EdgeData)>,
    ) {
        let member = Member {
            capture,
            work_queue,
            frontier: Frontier::default(),
        };
        self.members
            .entry(work_queue.id)
            .or_insert(member)
            .frontier
            .extend(after);
    }
}

impl State {
    /// Ends a capture, and its own graph too if the outcome is a failure.
    fn finish_capture(&mut self, id: CaptureId, outcome: Result<()>) -> Result<GraphHandle> {
        let capture = self
            .captures
            .captures
            .remove(&id)
            .ok_or(Code::ILLEGAL_STATE)?;
        self.captures
            .members
            .retain(|_, member| member.capture != id);
        if outcome.is_err() && capture.owns_graph {
            self.remove_graph(capture.graph);
        }
        outcome.map(|()| capture.graph)
    }

    /// For a stream that is ending. A capture does not outlive the stream that began it.
    pub(super) fn leave_capture(&mut self, stream: StreamHandle) {
        if let Some(Member { capture, .. }) = self.captures.members.remove(&stream.bits())
            && self.captures.captures[&capture].origin == stream.bits()
        {
            let _ = self.finish_capture(capture, Err(Code::STREAM_CAPTURE_INVALIDATED.into()));
        }
    }

    /// Nodes may repeat here, and no edge can have data.
    fn check_frontier(
        &mut self,
        graph: GraphHandle,
        after: &[(NodeHandle, EdgeData)],
    ) -> Result<()> {
        self.require_nodes(graph, &[])?;
        after.iter().try_for_each(|&(node, data)| {
            self.require_nodes(graph, &[node])?;
            valid(data == EdgeData::default())
        })
    }

    fn end_capture(&mut self, work_queue: WorkQueue) -> Result<GraphHandle> {
        self.refuse_implicit_wait(work_queue)?;
        let member = self
            .captures
            .members
            .get(&work_queue.id)
            .ok_or(Code::ILLEGAL_STATE)?;
        let (id, capture) = (member.capture, &self.captures.captures[&member.capture]);
        if capture.origin != work_queue.id {
            return Err(self.invalidate_for(id, Code::STREAM_CAPTURE_UNMATCHED.into()));
        }
        let may_end = capture.mode == CaptureMode::RELAXED || capture.thread == ThreadId::current();
        let is_joined = capture
            .loose_ends
            .iter()
            .all(|node| member.frontier.nodes.contains(node));
        let outcome = capture
            .require_valid()
            .and(ensure(is_joined, Code::STREAM_CAPTURE_UNJOINED))
            .and(ensure(may_end, Code::STREAM_CAPTURE_WRONG_THREAD));
        self.finish_capture(id, outcome)
    }
}

impl Emulator {
    /// Every `cuStreamBeginCapture`: into a new graph, or after some nodes of a given one.
    #[track_caller]
    pub fn begin_capture(
        &self,
        stream: StreamHandle,
        mode: CaptureMode,
        graph: Option<GraphHandle>,
        after: &[(NodeHandle, EdgeData)],
    ) -> Result<()> {
        self.acquire(export!(cuStreamBeginCapture), |call| {
            let work_queue = call.work_queue(stream)?;
            valid(CaptureMode::KNOWN.contains(&mode))?;
            if let Some(graph) = graph {
                call.check_frontier(graph, after)?;
            }
            call.refuse_implicit_wait(work_queue)?;
            ensure(
                !call.is_legacy(work_queue),
                Code::STREAM_CAPTURE_UNSUPPORTED,
            )?;
            ensure(
                !call.captures.members.contains_key(&work_queue.id)
                    && !graph.is_some_and(|graph| call.captures.builds(graph)),
                Code::ILLEGAL_STATE,
            )?;

            let capture = Capture {
                graph: graph.unwrap_or_else(|| call.open_graph(ReleaseRule::Release)),
                owns_graph: graph.is_none(),
                origin: work_queue.id,
                thread: ThreadId::current(),
                mode,
                spoiled_by: None,
                loose_ends: BTreeSet::new(),
            };
            let id = call.origin.number;
            call.captures.captures.insert(id, capture);
            call.captures.join(id, work_queue, after.iter().copied());
            Ok(())
        })
    }

    /// Every `cuStreamGetCaptureInfo`.
    #[track_caller]
    pub fn capture_info(&self, stream: StreamHandle) -> Result<CaptureInfo> {
        self.call(export!(cuStreamGetCaptureInfo), |call| {
            let work_queue = call.work_queue(stream)?;
            ensure(
                call.captures_behind(work_queue).is_empty(),
                Code::STREAM_CAPTURE_IMPLICIT,
            )?;
            let Some(member) = call.captures.members.get(&work_queue.id) else {
                return Ok(CaptureInfo {
                    status: CaptureStatus::None,
                    id: 0,
                    nodes: &[],
                    data: &[],
                });
            };
            let capture = &call.captures.captures[&member.capture];
            Ok(CaptureInfo {
                status: match capture.spoiled_by {
                    None => CaptureStatus::Active(capture.graph),
                    Some(_) => CaptureStatus::Invalidated,
                },
                id: member.capture,
                nodes: member.frontier.nodes.as_slice(),
                data: member.frontier.data.as_slice(),
            })
        })
    }

    /// `cuStreamUpdateCaptureDependencies`, whose one flag replaces them.
    pub fn update_frontier(
        &self,
        stream: StreamHandle,
        after: &[(NodeHandle, EdgeData)],
        flags: u32,
    ) -> Result<()> {
        self.call(export!(cuStreamUpdateCaptureDependencies), |call| {
            let work_queue = call.work_queue(stream)?;
            ensure(call.is_capturing(work_queue)?, Code::ILLEGAL_STATE)?;
            valid(flags <= 1)?;
            let id = call.captures.members[&work_queue.id].capture;
            let graph = call.captures.captures[&id].graph;
            call.check_frontier(graph, after)?;
            let tables = &mut call.captures;
            if flags == 1 {
                for node in
                    std::mem::take(&mut entry(&mut tables.members, work_queue.id).frontier).nodes
                {
                    entry(&mut tables.captures, id).loose_ends.remove(&node);
                }
            }
            tables.join(id, work_queue, after.iter().copied());
            Ok(())
        })
    }
}

// SAFETY: see `Driver for Emulator`.
unsafe impl Captures for Emulator {
    unsafe fn begin(&self, stream: StreamHandle, mode: CaptureMode) -> Result<()> {
        self.begin_capture(stream, mode, None, &[])
    }

    // A release, because it is also how a capture is given up.
    unsafe fn end(&self, stream: StreamHandle) -> Result<GraphHandle> {
        self.release(export!(cuStreamEndCapture), |call| {
            let work_queue = call.work_queue(stream)?;
            call.end_capture(work_queue)
        })
    }

    unsafe fn status(&self, stream: StreamHandle) -> Result<CaptureStatus> {
        Ok(self.capture_info(stream)?.status)
    }

    // A release, because it is also how the mode is restored.
    fn exchange_mode(&self, mode: CaptureMode) -> Result<CaptureMode> {
        self.release(export!(cuThreadExchangeStreamCaptureMode), |call| {
            let before = match mode {
                CaptureMode::GLOBAL => call.captures.modes.remove(&ThreadId::current()),
                _ => call.captures.modes.insert(ThreadId::current(), mode),
            };
            Ok(before.unwrap_or(CaptureMode::GLOBAL))
        })
    }
}

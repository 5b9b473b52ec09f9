//! Follows one block, under [`Checks::All`](crate::Checks), as its [`Observer`].
//!
//! It logs the block's accesses, judges races among its threads, follows undefined values, and
//! checks the use of barriers. `grid` hands the log on to the [`GridChecker`].

mod access;
mod arrays;
mod asynchrony;
mod barriers;
mod confinement;
mod copies;
mod flow;
mod local;
mod matrix;
mod narrow;
mod outside;
mod pieces;
mod proxy;
mod signals;
mod taint;
mod undefined;

use crate::Launch;
use crate::check::{
    Case, GridChecker, Log, NONE, Note, Notes, Order, Problem, Record, Segment, Signals, Subject,
    Within, Written,
};
use crate::exec::Party;
use crate::exec::asynchrony::{Transfer, split_shared};
use crate::exec::ops::warpgroup::Tiles;
use crate::exec::{
    Block, Environment, Geometry, MemoryOp, Notice, Observer, Piece, PieceAddress, RegisterFile,
    WARP, window,
};
use crate::ir::{Inst, Strength};
use std::any::Any;
use std::sync::Arc;

/// A block's accesses of global memory are judged this many records at a time.
const SEGMENT: usize = 1024;
/// Between two barriers, so many of the latest accesses of shared memory are kept as they are.
const WINDOW: usize = 2048;

pub(crate) struct BlockChecker {
    /// Absent only in a spare block, between two launches.
    grid: Option<Arc<GridChecker>>,
    order: Order,
    /// Accesses of global memory. It may start with those of blocks that ran here before.
    log: Log,
    is_first_segment: bool,
    /// Accesses of shared memory since the last barrier of the whole block.
    shared_log: Log,
    /// How many of those have been judged.
    shared_judged: usize,
    shared_is_changed: bool,
    shared_written: Written,
    /// The generic address of the first byte of shared memory.
    shared_base: u64,
    /// What has been released to this block alone.
    signals: Signals,
    outside: outside::Outside,
    arrivals: Vec<barriers::Arrivals>,
    copies: copies::Copies,
    asynchrony: asynchrony::Asynchrony,
    taints: taint::Taints,
    local: local::Gaps,
    unfenced: proxy::Unfenced,
    /// The registers in which operations are rehearsed.
    stand_ins: Option<RegisterFile>,
    within: Within,
    notes: Notes,
}

impl BlockChecker {
    pub(crate) fn new(
        block: &Block,
        grid: Arc<GridChecker>,
        cluster: Option<asynchrony::SharedCluster>,
    ) -> Box<BlockChecker> {
        let shared_bytes = block.pack_shared_bytes();
        Box::new(BlockChecker {
            grid: Some(grid),
            order: Order::default(),
            log: Log::default(),
            is_first_segment: true,
            shared_log: Log::default(),
            shared_judged: 0,
            shared_is_changed: false,
            shared_written: Written::new(shared_bytes),
            shared_base: window::SHARED + block.first_shared(),
            signals: Signals::default(),
            outside: Default::default(),
            arrivals: Vec::new(),
            copies: Default::default(),
            asynchrony: asynchrony::Asynchrony::new(cluster),
            taints: Default::default(),
            local: Default::default(),
            unfenced: Default::default(),
            stand_ins: None,
            within: Within::default(),
            notes: Notes::default(),
        })
    }

    /// The first address of its shared memory, without the block's rank.
    fn shared_start(&self) -> usize {
        split_shared(self.shared_base).1
    }

    #[inline(always)]
    fn start(&mut self, block: u64, reserved: usize) {
        self.order.start(block);
        self.is_first_segment = true;
        self.shared_written.reset(reserved);
        self.signals.clear();
        self.outside = Default::default();
        self.arrivals.clear();
        self.copies.clear();
        self.taints.clear();
        self.local.clear();
        self.unfenced.clear();
    }

    /// The accesses of global memory that a block has logged, if it is checked.
    pub(crate) fn log_of(block: &mut Block) -> Option<&mut Log> {
        BlockChecker::of(block).map(|checker| &mut checker.log)
    }

    pub(crate) fn report_to(block: &mut Block, grid: Option<&Arc<GridChecker>>) {
        if let Some(checker) = BlockChecker::of(block) {
            checker.grid = grid.cloned();
        }
    }

    fn grid(&self) -> &Arc<GridChecker> {
        self.grid.as_ref().expect("a block that runs has a launch")
    }

    fn of(block: &mut Block) -> Option<&mut BlockChecker> {
        let observer: &mut dyn Any = block.observer.as_deref_mut()?;
        observer.downcast_mut()
    }

    /// A load can race only with a store, so it matters only near one or if it meets unwritten bytes.
    #[inline(always)]
    fn decide_on_quiet_loads(&self, block: &mut Block) {
        block.skips_quiet_loads = !self.shared_is_changed
            && !self.asynchrony.has_shadow
            && !self.copies.are_in_flight()
            && self.shared_written.is_in_prefix(block.pack_shared_bytes());
    }

    fn party(&self, block: &Block, lane: usize) -> Party {
        Party {
            block: self.order.block,
            lane: lane as u16,
            code_address: block.code_address(),
        }
    }

    /// What an access counts for towards a hang. Threads are judged singly if they know different
    /// things, or no formula gives their addresses, or they expect company there.
    #[inline(always)]
    fn extra_cost(&self, block: &Block, record: &Record) -> u64 {
        let is_global = record.region != self.shared_base;
        let is_strong = record.kind().strength != Strength::Plain;
        let per_warp = match (record.offsets != NONE, is_global) {
            _ if !self.order.is_common() => 16,
            (true, true) if record.kind().is_plain_load() => 4,
            (true, true) => 16,
            (false, true) if is_strong && record.steps != [0; 3] => 16,
            (true, false) => 2,
            (false, _) => 1,
        };
        6 + u64::from(block.active_count) * per_warp / WARP as u64
    }

    /// Notes a mistake that belongs to its instruction.
    #[cold]
    fn blame(&mut self, problem: Problem, party: Party, other: Option<Party>, count: u32) {
        self.notes.add(Note {
            subject: Subject::Instruction(party.code_address),
            problem,
            party,
            other,
            count: count.into(),
        });
    }

    #[inline(always)]
    fn judge_shared(&mut self, geometry: &Geometry, launch: &Launch) {
        let (log, first_new) = (&self.shared_log, self.shared_judged);
        if self.shared_is_changed {
            let case = Case {
                log,
                first_new,
                is_across_members: false,
                geometry,
                launch,
            };
            self.within
                .judge(case, 0..log.records.len(), &mut self.notes);
        }
    }

    /// Judges and forgets the accesses of shared memory, at a barrier or the block's end.
    #[inline(always)]
    fn close_shared(&mut self, geometry: &Geometry, launch: &Launch) {
        self.judge_shared(geometry, launch);
        self.shared_log.clear();
        (self.shared_judged, self.shared_is_changed) = (0, false);
    }

    /// Judges the latest accesses of global memory, and makes them ready for the grid checker.
    #[inline(always)]
    fn close_segment(&mut self, is_last: bool, geometry: &Geometry, launch: &Launch) {
        let (log, open) = (&self.log, self.log.open_segment());
        let (case, mut start) = (
            Case {
                log,
                first_new: 0,
                is_across_members: false,
                geometry,
                launch,
            },
            open.start,
        );
        for interval in log.records[open.clone()].chunk_by(|a, b| a.floor == b.floor) {
            self.within
                .judge(case, start..start + interval.len(), &mut self.notes);
            start += interval.len();
        }
        let records = &log.records[open.clone()];
        let floors = [records.first(), records.last()].map(|record| record.map(|it| it.floor));
        if launch.packing.members > 1 && floors[0] != floors[1] {
            let case = Case {
                is_across_members: true,
                ..case
            };
            self.within.judge(case, open.clone(), &mut self.notes);
        }
        let is_judged = is_last && launch.entry().may_signal;
        let milestones = self.outside.close_segment(is_judged);
        if !open.is_empty() || !self.notes.is_empty() {
            self.log.segments.push(Segment {
                end: open.end,
                is_first: std::mem::take(&mut self.is_first_segment),
                notes: std::mem::take(&mut self.notes),
                milestones,
            });
        }
    }

    /// Keeps the logs from growing with the time that a block runs.
    #[inline(always)]
    fn trim(&mut self, geometry: &Geometry, launch: &Launch) {
        if self.log.open_segment().len() >= SEGMENT
            || self.shared_log.records.len() >= 2 * self.shared_judged.max(WINDOW)
        {
            self.trim_now(geometry, launch);
        }
    }

    #[cold]
    fn trim_now(&mut self, geometry: &Geometry, launch: &Launch) {
        if self.log.open_segment().len() >= SEGMENT {
            return self.close_segment(false, geometry, launch);
        }
        self.judge_shared(geometry, launch);
        let old = std::mem::take(&mut self.shared_log);
        let (earlier, latest) = old.records.split_at(old.records.len() - WINDOW);
        for record in old.thinned(earlier, geometry).chain(latest) {
            self.shared_log.adopt(record, &old);
        }
        self.shared_judged = self.shared_log.records.len();
        self.shared_log.thinned_end = self.shared_judged - WINDOW;
    }
}

impl Observer for BlockChecker {
    fn instruction(&mut self, block: &mut Block, inst: &Inst, env: &mut Environment<'_>) {
        self.follow(block, inst, env);
        block.is_traced = self.taints.are_about();
    }

    fn access(
        &mut self,
        block: &mut Block,
        inst: &Inst,
        memory_op: MemoryOp,
        env: &mut Environment<'_>,
    ) {
        if block.is_narrow(inst) {
            self.check_narrow(block, inst, memory_op, env);
            self.trim(&block.geometry, env.launch);
        } else {
            block.check_access(self, inst, memory_op, env);
        }
        self.decide_on_quiet_loads(block);
    }

    fn piece(
        &mut self,
        block: &mut Block,
        address: PieceAddress,
        piece: Piece<'_>,
        lane: usize,
        env: &mut Environment<'_>,
    ) {
        match address {
            PieceAddress::Memory(space, address) => {
                self.on_piece(block, space, address, piece, lane, env)
            }
            PieceAddress::Image(address) => self.on_image(block, address, piece, lane, env),
        }
        self.decide_on_quiet_loads(block);
    }

    fn transfer(&mut self, block: &mut Block, transfer: &Transfer, env: &mut Environment<'_>) {
        self.on_transfer(block, transfer, env);
    }

    fn tiles(&mut self, block: &mut Block, tiles: &[Tiles], env: &mut Environment<'_>) {
        self.on_tiles(block, tiles, env);
    }

    fn notice(&mut self, block: &mut Block, notice: Notice<'_>) {
        match notice {
            Notice::Start(number) => {
                self.start_asynchrony(block, number);
                self.start(number, block.reserved_shared);
                block.has_unwritten_local = false;
            }
            Notice::Entry(threads) => self.on_entry(block, threads),
            Notice::Allocation(start, end) => self.on_allocation(block, start, end),
            Notice::Overrun {
                inst,
                memory_op,
                launch,
            } => self.on_overrun(block, inst, memory_op, launch),
            Notice::SliceEnd { is_last, launch } => {
                if is_last {
                    self.close_shared(&block.geometry, launch);
                }
                if std::mem::take(&mut self.taints.has_overflowed) {
                    self.grid().note_dropped_taints();
                }
                self.close_segment(is_last, &block.geometry, launch);
                block.extra_cost += std::mem::take(&mut self.within.examined) / 4;
            }
            Notice::BlockBarrier(launch) => self.on_block_barrier(block, launch),
            Notice::Arrival {
                number,
                threads,
                expected,
                waits,
            } => self.on_arrival(block, number, threads, expected, waits),
            Notice::Release {
                number,
                has_count,
                launch,
            } => self.on_release(block, number, has_count, launch),
            Notice::WholeWarps => {
                return self.meet_warps(block.inst().semantics.role, block.active_warps);
            }
            Notice::Meeting(members) => self.on_meeting(block, members),
            Notice::Gathering(ready) => self.on_gathering(block, ready),
            Notice::AbsentLane { inst, lane, source } => {
                self.on_absent_lane(block, inst, lane, source)
            }
            Notice::Fence(inst) => self.on_fence(block, inst),
            Notice::DependencyWait => self.on_dependency_wait(),
            Notice::Trigger => self.on_trigger(),
            Notice::CopyCommit => self.on_commit(block),
            Notice::CopyWait { spared, launch } => self.on_copy_wait(block, spared, launch),
            Notice::Passing {
                threads,
                from,
                to,
                size,
            } => self.on_passing(block, threads, from, to, size),
            Notice::Async(notice) => self.on_async(block, notice),
            Notice::Free(base) => self.log.freed.push((self.log.segments.len(), base)),
        }
        self.decide_on_quiet_loads(block);
    }

    fn storage(&self) -> usize {
        self.taints.bytes() + self.local.bytes()
    }
}

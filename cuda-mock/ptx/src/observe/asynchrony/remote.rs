//! Accesses of another block's shared memory, which must be there from before them until after.

use super::Agent;
use super::shadow::Access;
use crate::Region;
use crate::check::{Clock, Event, Problem, Written};
use crate::exec::asynchrony::split_shared;
use crate::exec::{Block, Environment, Mask, MemoryOp, Party, Piece};
use crate::ir::{Detail, Inst, Role, Strength};
use crate::observe::BlockChecker;
use crate::observe::taint::{Cause, Origin, Taint};
use rustc_hash::FxHashMap;

/// One block of the cluster.
#[derive(Default)]
pub(super) struct Member {
    /// Its number in the grid.
    pub number: u64,
    /// Which bytes of its shared memory hold a value, while it does not run.
    pub written: Option<Written>,
    /// Its threads that have arrived at the cluster's barrier in this phase.
    pub arrived: Option<Mask>,
    /// How many phases of that any of its threads has seen end.
    pub phases_seen: u32,
    exit: Option<Party>,
    /// The last access from each thread of another block, or from each series.
    visitors: FxHashMap<(u64, usize), Visitor>,
}

struct Visitor {
    event: Event,
    lane: usize,
    agent: Option<Agent>,
    /// The phase of the cluster's barrier in which its thread next arrives, if that waits for it.
    phase: Option<u32>,
}

impl Member {
    pub(super) fn new(number: u64) -> Member {
        Member {
            number,
            ..Member::default()
        }
    }
}

impl BlockChecker {
    /// Notes that a thread reaches into the block of another rank. With an agent, what `is_copy`
    /// has ended only when that has.
    pub(super) fn reach(
        &mut self,
        block: &Block,
        rank: usize,
        (event, lane): (Event, usize),
        agent: Option<Agent>,
        is_copy: bool,
    ) {
        let cluster = self.asynchrony.cluster();
        let cluster = &mut *cluster.borrow_mut();
        let own = &cluster.members[block.cluster.rank];
        let (has_met, has_arrived) = (
            own.phases_seen > 0,
            own.arrived.is_some_and(|threads| threads.contains(lane)),
        );
        let phase = (!is_copy).then_some(cluster.barrier.count + u32::from(has_arrived));
        let Some(target) = cluster
            .members
            .get_mut(rank)
            .filter(|_| rank != block.cluster.rank)
        else {
            return;
        };
        let key = agent
            .filter(|_| is_copy)
            .map_or((event.block, lane), |agent| (agent.series, 0));
        target.visitors.insert(
            key,
            Visitor {
                event,
                lane,
                agent,
                phase,
            },
        );
        let has_heard = || {
            let mut past = Clock::default();
            self.order.add_past(lane, &mut past);
            !past.of_block(target.number).is_empty()
        };
        if target.exit.is_some() || !has_met && !has_heard() {
            let problem = Problem::AbsentBlock {
                rank: rank as u32,
                has_started: has_met || has_heard(),
            };
            self.blame(problem, event.party(lane), target.exit, 1);
        }
    }

    pub(super) fn on_exit(&mut self, block: &Block) {
        let cluster = self.asynchrony.cluster();
        let mut cluster = cluster.borrow_mut();
        let (rank, mut past) = (block.cluster.rank, Clock::default());
        let member = &mut cluster.members[rank];
        member.exit = Some(self.party(block, block.active.first_lane()));
        // Its memory lasts until its last thread has gone.
        (0..block.geometry.warps)
            .for_each(|warp| self.order.add_pasts(warp, u32::MAX, u32::MAX, &mut past));
        for Visitor {
            event,
            lane,
            agent,
            phase,
        } in member.visitors.values()
        {
            let has_ended = agent.is_some_and(|agent| past.knows_block(agent.series, agent.time))
                || phase.is_some_and(|phase| {
                    phase < member.phases_seen || past.knows(event.block, *lane, event.time)
                })
                || event.kind.memory_op == MemoryOp::Read
                    && past.knows_load(event.block, *lane, event.time);
            if !has_ended {
                let problem = Problem::AbsentBlock {
                    rank: rank as u32,
                    has_started: true,
                };
                self.blame(problem, event.party(*lane), member.exit, 1);
            }
        }
    }

    /// Lets `action` work on the written bytes of the block at a shared address, from that one's offset.
    pub(super) fn with_written<T>(
        &mut self,
        block: &Block,
        address: u64,
        action: impl FnOnce(&Written, usize) -> T,
    ) -> Option<T> {
        let (rank, address) = split_shared(address);
        let offset = address.checked_sub(self.shared_start())?;
        if rank == block.cluster.rank {
            return Some(action(&self.shared_written, offset));
        }
        let cluster = self.asynchrony.cluster();
        let cluster = cluster.borrow();
        Some(action(cluster.members.get(rank)?.written.as_ref()?, offset))
    }

    /// Takes the active threads' accesses, if they are all in this region of another block.
    #[inline(never)]
    pub(in crate::observe) fn access_remote(
        &mut self,
        block: &mut Block,
        inst: &Inst,
        memory_op: MemoryOp,
        region: &Region,
        env: &Environment<'_>,
    ) -> bool {
        let (size, base) = (usize::from(inst.addressing.size), region.base as u32);
        let offset =
            |lane: usize| (block.generic_address(inst, lane) as u32).wrapping_sub(base) as usize;
        let is_inside = |lane: usize| {
            block.is_remote(block.generic_address(inst, lane)) && offset(lane) + size <= region.len
        };
        if !block.active.lanes().all(is_inside) {
            return false;
        }
        let (first, is_arrival) = (
            block.active.first_lane(),
            inst.semantics.role == Role::Arrival,
        );
        let mut access = Access {
            is_remote: true,
            ..Access::plain(self.event(block, inst, memory_op, first))
        };
        if is_arrival {
            access.event.kind.strength = Strength::Device;
        }
        let stored = |lane: usize, index: usize| match inst.detail {
            Detail::Whole => block.stored()[lane * size + index],
            _ => block.lane(inst.sources[1], lane).to_le_bytes()[index],
        };
        self.visit(access, first, env.launch, |visit, _| {
            for lane in block.active.lanes() {
                let is_idle = || {
                    // SAFETY: the bytes lie in the region, which no other core can reach.
                    let old =
                        unsafe { std::slice::from_raw_parts(region.host.add(offset(lane)), size) };
                    // An earlier thread of this instruction has stored there by now.
                    let earlier = block.active.lanes().take_while(|&other| other < lane);
                    let last = earlier
                        .filter(|&other| offset(other) == offset(lane))
                        .last();
                    (0..size).all(|index| {
                        stored(lane, index) == last.map_or(old[index], |other| stored(other, index))
                    })
                };
                visit.lane = lane;
                visit.enter(
                    split_shared(block.generic_address(inst, lane)),
                    size,
                    is_idle,
                );
            }
        });
        for lane in block.active.lanes() {
            let address = block.generic_address(inst, lane);
            let agent = is_arrival.then(|| self.count_on(address));
            self.reach(
                block,
                split_shared(address).0,
                (access.event, lane),
                agent,
                false,
            );
            self.check_remote_written(block, inst, memory_op, lane, env);
        }
        if inst.addressing.communicates {
            self.signal(block, inst, memory_op);
        }
        block.extra_cost += u64::from(block.active_count);
        true
    }

    /// One thread's piece of a matrix in this region of another block.
    #[inline(never)]
    pub(in crate::observe) fn remote_piece(
        &mut self,
        block: &mut Block,
        region: &Region,
        address: u64,
        piece: Piece<'_>,
        lane: usize,
        env: &mut Environment<'_>,
    ) {
        let (memory_op, size, value) = piece.parts();
        let is_write = memory_op == MemoryOp::Write;
        let Some(start) = region.offset_of(address, size) else {
            return;
        };
        let access = Access {
            is_remote: true,
            ..Access::plain(self.event(block, block.inst(), memory_op, lane))
        };
        // SAFETY: the bytes lie in the region, which no other core can reach.
        let old = unsafe { std::slice::from_raw_parts(region.host.add(start), size) };
        let place = split_shared(address);
        self.visit(access, lane, env.launch, |visit, _| {
            visit.enter(place, size, || is_write && value == old)
        });
        self.reach(block, place.0, (access.event, lane), None, false);
        let gaps = self.with_written(block, address, |written, offset| {
            if is_write {
                written.set(offset..offset + size);
            }
            !written.window(offset) & !(!0 << size)
        });
        if !is_write && block.inst().semantics.role == Role::Matrix {
            self.load_marks(block, (region, start), size, gaps.unwrap_or(0), lane, env);
        }
    }

    fn check_remote_written(
        &mut self,
        block: &mut Block,
        inst: &Inst,
        memory_op: MemoryOp,
        lane: usize,
        env: &Environment<'_>,
    ) {
        let (address, size) = (
            block.generic_address(inst, lane),
            usize::from(inst.addressing.size),
        );
        let stored = self
            .taints
            .of(block, inst.sources[1])
            .and_then(|lanes| lanes.get(lane));
        let is_undefined = |index: &usize| {
            let byte = stored.and_then(|taint| taint.byte(*index));
            memory_op == MemoryOp::Write
                && byte.is_some_and(|byte| byte.bits == 0xFF || byte.is_derived)
        };
        let gaps = self.with_written(block, address, |written, offset| {
            let gaps = !written.window(offset) & !(!0 << size);
            if memory_op != MemoryOp::Read {
                written.set(offset..offset + size);
            }
            for index in (0..size.min(8)).filter(is_undefined) {
                written.clear(offset + index..offset + index + 1);
            }
            gaps
        });
        let reads = memory_op != MemoryOp::Write && inst.semantics.role != Role::Exchange;
        let Some(gaps) = gaps.filter(|&gaps| reads && gaps != 0) else {
            return;
        };
        let cause = Cause::Unwritten(crate::exec::window::SHARED, split_shared(address).1);
        let taint = Taint::of_bytes(
            gaps as u8,
            Origin {
                party: self.party(block, lane),
                cause,
            },
        );
        if memory_op == MemoryOp::Update {
            self.used(block, lane, &taint, crate::Usage::Atomic, env);
        } else if matches!(inst.detail, Detail::Whole) {
            // Its parts then run singly, and each is judged.
            block.is_traced = true;
        } else if !inst.discards {
            self.taints.set(block, inst.result.slot, lane, taint);
        }
    }
}

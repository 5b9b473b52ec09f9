//! What `mbarrier` objects and a cluster's barrier order. A thread that sees a phase end learns what
//! was brought up to that one, and nothing of the next.

use super::{Agent, Series};
use crate::check::Clock;
use crate::exec::asynchrony::split_shared;
use crate::exec::{Block, Mask, WARP, bits};
use crate::ir::Inst;
use crate::observe::BlockChecker;

#[derive(Default)]
pub(super) struct Phases {
    brought: Clock,
    ended: Clock,
    /// How many have ended.
    pub count: u32,
    /// The copies that have counted their bytes on it.
    copies: u32,
}

impl Phases {
    pub(super) fn restart(&mut self) {
        (self.brought, self.ended) = Default::default();
    }

    pub(super) fn end(&mut self) {
        (self.ended, self.count) = (self.brought.clone(), self.count.saturating_add(1));
    }
}

impl BlockChecker {
    pub(super) fn with_phases<T>(
        &mut self,
        barrier: u64,
        action: impl FnOnce(&mut Phases) -> T,
    ) -> T {
        let cluster = self.asynchrony.cluster();
        let mut cluster = cluster.borrow_mut();
        action(cluster.mbarriers.entry(split_shared(barrier)).or_default())
    }

    /// What some lanes of a warp bring to a barrier. Time must have moved on if they release.
    fn brought(&self, block: &Block, warp: usize, lanes: u32, releases: bool) -> Clock {
        let mut clock = Clock::default();
        if releases {
            self.order
                .add_pasts(warp, lanes, block.live.0[warp], &mut clock);
        }
        (self.order).each_knowledge(warp, lanes, |known| _ = clock.join(&known.released[0]));
        clock
    }

    /// The active threads are about to change the barriers at their addresses.
    pub(in crate::observe) fn on_mbarrier(&mut self, block: &Block, inst: &Inst) {
        if inst.semantics.listens {
            return;
        }
        self.order.tick();
        for warp in bits(block.active_warps) {
            let mut rest = block.active.0[warp];
            while let Some(lane) = bits(rest).next().map(|lane| warp * WARP + lane) {
                let lanes = rest & block.alike_in_warp(inst.sources[0], lane);
                let clock = self.brought(block, warp, lanes, inst.semantics.releases);
                self.with_phases(block.generic_address(inst, lane), |phases| {
                    phases.brought.join(&clock)
                });
                rest &= !lanes;
            }
        }
    }

    /// A thread starts something that completes in the current phase of a barrier.
    pub(super) fn count_on(&mut self, barrier: u64) -> Agent {
        let (rank, address) = split_shared(barrier);
        let owner = self
            .asynchrony
            .cluster()
            .borrow()
            .members
            .get(rank)
            .map_or(0, |member| member.number);
        self.with_phases(barrier, |phases| {
            phases.copies = phases.copies.saturating_add(1);
            let agent = Agent::new(owner, Series::Barrier(address), phases.copies);
            agent.complete(&mut phases.brought);
            agent
        })
    }

    /// The end of a copy releases what its thread did before it.
    pub(super) fn release_through(&mut self, block: &Block, barrier: u64, lane: usize) {
        self.order.tick();
        let clock = self.brought(block, lane / WARP, 1 << (lane % WARP), true);
        self.with_phases(barrier, |phases| phases.brought.join(&clock));
    }

    pub(super) fn on_phase_seen(&mut self, barrier: u64, warp: usize, lanes: u32) {
        let ended = self.with_phases(barrier, |phases| phases.ended.clone());
        self.order.observe(warp, lanes, &ended, true);
    }

    pub(super) fn on_cluster_arrival(&mut self, block: &Block, releases: bool) {
        self.order.tick();
        let cluster = self.asynchrony.cluster();
        let cluster = &mut *cluster.borrow_mut();
        for warp in bits(block.active_warps) {
            cluster.barrier.brought.join(&self.brought(
                block,
                warp,
                block.active.0[warp],
                releases,
            ));
        }
        let member = &mut cluster.members[block.cluster.rank];
        member.arrived = Some(member.arrived.unwrap_or(Mask::NONE).or(&block.active));
    }

    pub(super) fn on_cluster_phase_end(&mut self) {
        let cluster = self.asynchrony.cluster();
        let cluster = &mut *cluster.borrow_mut();
        cluster.barrier.end();
        cluster
            .members
            .iter_mut()
            .for_each(|member| member.arrived = None);
    }

    pub(super) fn on_cluster_phase_seen(&mut self, block: &Block, threads: &Mask) {
        let cluster = self.asynchrony.cluster();
        let cluster = &mut *cluster.borrow_mut();
        cluster.members[block.cluster.rank].phases_seen = cluster.barrier.count;
        for warp in bits(block.active_warps).filter(|&warp| threads.0[warp] != 0) {
            self.order
                .observe(warp, threads.0[warp], &cluster.barrier.ended, true);
        }
    }
}

//! Clusters. The first block holds the others, and they take turns on one core.
//!
//! As on hardware, the top byte of a shared address is the rank of its block.

use super::AsyncNotice;
use super::phase::Awaited;
use crate::exec::{Block, Environment, Flow, Mask, Notice, Outcome, window};
use crate::ir::Inst;
use crate::{Access, FaultKind, Launch, Region};
use std::cell::RefCell;
use std::rc::Rc;

const RANK_SHIFT: u32 = 24;
const OFFSET: u64 = (1 << RANK_SHIFT) - 1;

/// The same place as the shared or generic `address`, in the block of this rank.
pub(crate) fn in_block(address: u64, rank: u64) -> u64 {
    address & !(0xFF << RANK_SHIFT) | rank.min(0xFF) << RANK_SHIFT
}

/// The rank that a shared or generic address is in, and the address there.
#[inline(always)]
pub(crate) fn split_shared(address: u64) -> (usize, usize) {
    (
        (address as u32 >> RANK_SHIFT) as usize,
        (address & OFFSET) as usize,
    )
}

/// What the others need to know of a block.
struct Member {
    shared: *mut u8,
    live: Mask,
    /// The threads that have arrived at the cluster's barrier in this phase.
    arrived: Mask,
    /// Those that had in the last, and have not waited for it.
    released: Mask,
}

/// A block's part in its cluster. That is empty, unless the kernel reaches for other blocks.
#[derive(Default)]
pub(crate) struct Membership {
    pub rank: usize,
    members: Option<Rc<RefCell<Vec<Member>>>>,
    has_exited: bool,
    /// For the first block, the others.
    pub peers: Vec<Block>,
    /// The pass over all blocks that the end of a round has cut short.
    pass: Option<Pass>,
}

#[derive(Clone, Copy, Default)]
struct Pass {
    rank: usize,
    is_busy: bool,
    is_polling: bool,
    has_changed: bool,
}

impl Block {
    /// So many passes in which threads do nothing but wait for phases are a hang.
    const MOST_IDLE_PASSES: u32 = 1 << 12;

    /// Makes a new block the first of a cluster.
    pub(crate) fn form_cluster(&mut self, launch: &Launch) {
        let members = Rc::new(RefCell::new(Vec::new()));
        let peers = (1..launch.packing.cluster.iter().product()).map(|_: u32| *Block::new(launch));
        self.cluster.peers = peers.collect();
        for rank in 0..=self.cluster.peers.len() {
            let block = self.of_rank(rank);
            (block.cluster.rank, block.cluster.members) = (rank, Some(members.clone()));
            members.borrow_mut().push(Member {
                shared: block.shared.as_mut_ptr().cast(),
                live: Mask::NONE,
                arrived: Mask::NONE,
                released: Mask::NONE,
            });
        }
    }

    fn of_rank(&mut self, rank: usize) -> &mut Block {
        match rank {
            0 => self,
            _ => &mut self.cluster.peers[rank - 1],
        }
    }

    /// The first block of its cluster that has not ended.
    pub(crate) fn foremost(&mut self) -> &mut Block {
        let rank =
            (0..=self.cluster.peers.len()).find(|&rank| !self.of_rank(rank).cluster.has_exited);
        self.of_rank(rank.unwrap_or(0))
    }

    /// Comes after the first block's own start.
    #[inline(never)]
    pub(in crate::exec) fn start_cluster(&mut self, env: &mut Environment<'_>) {
        let (first, [width, height, _]) = (self.index, env.launch.packing.cluster);
        for (peer, rank) in self.cluster.peers.iter_mut().zip(1..) {
            let offset = [rank % width, rank / width % height, rank / width / height];
            peer.start(std::array::from_fn(|axis| first[axis] + offset[axis]), env);
        }
        for rank in 0..=self.cluster.peers.len() {
            let block = self.of_rank(rank);
            let live = block.live;
            block.cluster.has_exited = false;
            block.with_members(|all| {
                (all[rank].live, all[rank].arrived, all[rank].released) =
                    (live, Mask::NONE, Mask::NONE)
            });
        }
    }

    #[inline(always)]
    pub(crate) fn is_in_cluster(&self) -> bool {
        self.cluster.members.is_some()
    }

    fn with_members<T>(&self, action: impl FnOnce(&mut [Member]) -> T) -> Option<T> {
        let members = self.cluster.members.as_ref()?;
        Some(action(&mut members.borrow_mut()))
    }

    /// What its own shared addresses hold beyond those of the first block.
    #[inline(always)]
    pub(crate) fn shared_origin(&self) -> u64 {
        (self.cluster.rank as u64) << RANK_SHIFT
    }

    /// Given the region of its own shared memory, that of the block which `address` names.
    #[inline(always)]
    pub(in crate::exec) fn shared_region(&self, own: Region, address: u64) -> Region {
        match self.is_in_cluster() && split_shared(address).0 != self.cluster.rank {
            true => (self.remote_region(own, address))
                .filter(|_| self.reaches_cluster())
                .unwrap_or(own),
            false => own,
        }
    }

    #[inline(never)]
    fn remote_region(&self, own: Region, address: u64) -> Option<Region> {
        let rank = split_shared(address).0;
        let host = self.with_members(|all| Some(all.get(rank)?.shared))??;
        Some(Region::new(
            in_block(own.base, rank as u64),
            own.len,
            host,
            true,
        ))
    }

    /// Whether the current instruction may be given an address in another block.
    fn reaches_cluster(&self) -> bool {
        !self.inst().semantics.is_for_own_block
    }

    /// The fault of an access that no block's shared memory holds, or none that it can reach.
    #[cold]
    pub(in crate::exec) fn shared_fault(&self, own: Region, access: Access) -> FaultKind {
        let is_own = !self.is_in_cluster() || split_shared(access.address).0 == self.cluster.rank;
        let is_held = |region: Region| region.contains(access.address);
        if !is_own && self.reaches_cluster() {
            FaultKind::OutsideCluster {
                access,
                blocks: self.with_members(|all| all.len() as u32).unwrap_or(1),
                bytes: (self.shared_bytes - self.reserved_shared) as u32,
            }
        } else if !is_own && self.remote_region(own, access.address).is_some_and(is_held) {
            FaultKind::NotOwnShared(access)
        } else {
            let address = access.address.wrapping_sub(self.shared_origin()) as u32;
            FaultKind::OutOfBounds(Access {
                address: address.into(),
                ..access
            })
        }
    }

    /// Whether a generic address is in the shared memory of another block.
    #[inline(always)]
    pub(crate) fn is_remote(&self, address: u64) -> bool {
        window::resolve(address).0 == crate::Space::Shared
            && split_shared(address).0 != self.cluster.rank
    }

    /// Whether a host address is in the shared memory of any block of its cluster.
    #[inline(never)]
    pub(in crate::exec) fn is_cluster_memory(&self, place: *const u8) -> bool {
        let holds = |of: &Member| place.addr().wrapping_sub(of.shared.addr()) < self.shared_bytes;
        self.with_members(|all| all.iter().any(holds)) == Some(true)
    }

    /// `barrier.cluster.arrive`.
    pub(crate) fn arrive_in_cluster(&mut self, releases: bool) -> Flow {
        let (rank, active) = (self.cluster.rank, self.active);
        let again = self.with_members(|all| {
            let again = all[rank].arrived.or(&all[rank].released).and(&active);
            all[rank].arrived = all[rank].arrived.or(&active);
            again.lanes().next()
        });
        if let Some(lane) = again.flatten() {
            let cause = "a second `barrier.cluster.arrive` with no wait between".into();
            return self.fail(lane, FaultKind::IllegalInstruction { cause });
        }
        self.waiting.has_changed = true;
        self.notify(Notice::Async(AsyncNotice::ClusterArrival { releases }));
        self.settle_cluster_barrier();
        Ok(())
    }

    /// Ends the phase if all threads that have not exited have arrived.
    fn settle_cluster_barrier(&mut self) {
        let (rank, live) = (self.cluster.rank, self.live);
        let has_ended = self.with_members(|all| {
            all[rank].live = live;
            let has_ended = all.iter().all(|of| of.live.without(&of.arrived).is_empty())
                && all.iter().any(|of| !of.arrived.is_empty());
            for member in all.iter_mut().filter(|_| has_ended) {
                member.released = std::mem::replace(&mut member.arrived, Mask::NONE);
            }
            has_ended
        });
        if has_ended == Some(true) {
            self.waiting.has_changed = true;
            self.notify(Notice::Async(AsyncNotice::ClusterPhaseEnd));
        }
    }

    /// One try of `barrier.cluster.wait`, whose result is whether the thread may go on.
    pub(crate) fn try_cluster_wait(&mut self, inst: &Inst) {
        self.settle_cluster_barrier();
        let (rank, active) = (self.cluster.rank, self.active);
        let (passing, missing) = self
            .with_members(|all| {
                let passing = all[rank].released.and(&active);
                all[rank].released = all[rank].released.without(&active);
                (
                    passing,
                    all.iter()
                        .map(|of| of.live.without(&of.arrived).count())
                        .sum(),
                )
            })
            .unwrap_or((active, 0));
        if !passing.is_empty() {
            self.notify(Notice::Async(AsyncNotice::ClusterPhaseSeen(&passing)));
        }
        if passing != active {
            self.give_way(
                active.without(&passing).first_lane(),
                Awaited::Cluster { missing },
            );
        }
        self.set_predicate(&inst.result, &passing);
    }

    /// Runs a time slice of the block, and of the others in its cluster.
    #[inline(always)]
    pub(crate) fn run_slice(&mut self, slice: u64, env: &mut Environment<'_>) -> Outcome {
        if self.is_in_cluster() {
            return self.run_cluster(slice, env);
        }
        loop {
            if let Some(outcome) = self.run(slice, env) {
                return outcome;
            }
            let has_changed = self.waiting.end_pass(self.dispatches);
            if let Some(hang) = self.hang(has_changed, env.launch) {
                return hang;
            }
        }
    }

    #[inline(never)]
    fn run_cluster(&mut self, slice: u64, env: &mut Environment<'_>) -> Outcome {
        let count = self.cluster.peers.len() + 1;
        let mut pass = self.cluster.pass.take().unwrap_or_else(|| {
            (0..count)
                .for_each(|rank| self.of_rank(rank).notify(Notice::Async(AsyncNotice::Pause)));
            Pass::default()
        });
        let outcome = loop {
            if pass.rank < count {
                match self.of_rank(pass.rank).take_turn(&mut pass, slice, env) {
                    None => pass.rank += 1,
                    Some(Outcome::Refused) => {
                        self.cluster.pass = Some(pass);
                        return Outcome::Refused;
                    }
                    Some(failure) => break failure,
                }
                continue;
            }
            let ended = std::mem::take(&mut pass);
            let has_changed = ended.has_changed || ended.is_polling;
            match self.hang(has_changed, env.launch) {
                Some(hang) => break hang,
                None if self.foremost().cluster.has_exited => break Outcome::Finished,
                None if ended.is_busy => break Outcome::Busy,
                None if ended.is_polling => break Outcome::Polling,
                None => {}
            }
        };
        for peer in &mut self.cluster.peers {
            self.dispatches +=
                peer.dispatches - std::mem::replace(&mut peer.slice_start, peer.dispatches);
            self.work += std::mem::take(&mut peer.work);
            self.extra_cost += std::mem::take(&mut peer.extra_cost);
        }
        self.waiting.start = self.dispatches;
        self.notify(Notice::Async(AsyncNotice::Resume));
        outcome
    }

    /// Runs one block of a cluster until it waits. The outcome is that of the cluster's slice.
    fn take_turn(
        &mut self,
        pass: &mut Pass,
        slice: u64,
        env: &mut Environment<'_>,
    ) -> Option<Outcome> {
        if self.cluster.has_exited {
            return None;
        }
        self.notify(Notice::Async(AsyncNotice::Resume));
        let outcome = self.run(slice, env);
        match outcome {
            Some(Outcome::Refused) => return outcome,
            Some(Outcome::Finished) => {
                (self.cluster.has_exited, self.live, pass.has_changed) = (true, Mask::NONE, true);
                self.notify(Notice::Async(AsyncNotice::Exit));
            }
            Some(Outcome::Busy) => pass.is_busy = true,
            Some(Outcome::Polling) => pass.is_polling = true,
            _ => {}
        }
        self.settle_cluster_barrier();
        pass.has_changed |= self.waiting.end_pass(self.dispatches);
        let failure = outcome.filter(|outcome| matches!(outcome, Outcome::Failed(_)));
        self.notify(Notice::SliceEnd {
            is_last: self.cluster.has_exited || failure.is_some(),
            launch: env.launch,
        });
        self.notify(Notice::Async(AsyncNotice::Pause));
        failure
    }

    /// Comes after each pass over the cluster, and fails if its threads wait in vain.
    fn hang(&mut self, has_changed: bool, launch: &Launch) -> Option<Outcome> {
        self.waiting.idle_passes = if has_changed {
            0
        } else {
            self.waiting.idle_passes + 1
        };
        if self.waiting.idle_passes < Block::MOST_IDLE_PASSES {
            return None;
        }
        let blocks = [&*self].into_iter().chain(self.cluster.peers.iter());
        let waits = blocks
            .filter(|block| !block.cluster.has_exited)
            .filter_map(|block| Some((block, block.waiting.worst?)));
        let (block, wait) = waits.min_by_key(|(_, wait)| wait.awaited.innocence())?;
        Some(Outcome::Failed(Box::new(block.hang_fault(wait, launch))))
    }
}

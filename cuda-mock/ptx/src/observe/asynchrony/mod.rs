//! Checks what runs beside a block's threads: bulk copies, `wgmma`, and the rest of its cluster.
//!
//! Each of those is done by an [`Agent`], which has a time of its own in threads' clocks. A thread
//! learns that time where it waits. Since no barrier of the block orders such accesses, they are
//! held against all others as they come, in a `shadow` of shared memory.

mod groups;
mod phases;
mod remote;
mod shadow;
mod transfers;
mod warpgroup;

use super::BlockChecker;
use crate::check::{Clock, Log, Signals, Who, Written};
use crate::exec::asynchrony::AsyncNotice;
use crate::exec::{Block, WARP, bits};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

/// One of a series of operations that complete in order.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Agent {
    /// What stands for the series in a clock, as the number of a block would.
    series: u64,
    time: u32,
}

#[derive(Clone, Copy)]
enum Series {
    /// The copies that the `mbarrier` at this shared address counts.
    Barrier(usize),
    /// The bulk groups of this thread.
    Bulk(usize),
    /// The products of this warpgroup.
    Products(usize),
}

impl Agent {
    fn new(block: u64, series: Series, time: u32) -> Agent {
        let (kind, index) = match series {
            Series::Barrier(address) => (1, address / 8),
            Series::Bulk(lane) => (2, lane),
            Series::Products(warpgroup) => (3, warpgroup),
        };
        // No grid has so many blocks, and a clock's key still fits.
        let series = kind << 51 | (block & ((1 << 34) - 1)) << 17 | index as u64 & ((1 << 17) - 1);
        Agent { series, time }
    }

    /// Adds it, and all before it in its series, to a clock.
    fn complete(self, clock: &mut Clock) {
        clock.learn(self.series, Who::Block, self.time.saturating_add(1));
    }
}

/// What the checkers of a cluster's blocks share. A block that is in none has its own.
#[derive(Default)]
pub(crate) struct Cluster {
    members: Vec<remote::Member>,
    shadow: shadow::Shadow,
    /// By rank and shared address.
    mbarriers: FxHashMap<(usize, usize), phases::Phases>,
    barrier: phases::Phases,
    /// What has been released through each address of shared memory.
    pub signals: Signals,
    /// The accesses of global memory, while no block runs. All write in one log, to keep their order.
    log: Option<Log>,
}

pub(crate) type SharedCluster = Rc<RefCell<Cluster>>;

#[derive(Default)]
pub(super) struct Asynchrony {
    cluster: Option<SharedCluster>,
    /// Whether the kernel does anything that needs the shadow.
    pub has_shadow: bool,
    is_paused: bool,
    /// By thread.
    bulk_groups: FxHashMap<usize, groups::Groups>,
    warpgroups: warpgroup::Warpgroups,
}

impl Asynchrony {
    /// A kernel that needs the shadow has a `cluster` from the start.
    pub(super) fn new(cluster: Option<SharedCluster>) -> Asynchrony {
        Asynchrony {
            has_shadow: cluster.is_some(),
            cluster,
            ..Asynchrony::default()
        }
    }

    pub(super) fn cluster(&mut self) -> SharedCluster {
        self.cluster.get_or_insert_default().clone()
    }
}

impl BlockChecker {
    /// The first block of a cluster starts before the others.
    #[inline(always)]
    pub(super) fn start_asynchrony(&mut self, block: &Block, number: u64) {
        if self.asynchrony.cluster.is_some() {
            self.join_cluster(block.cluster.rank, number);
        }
    }

    #[inline(never)]
    fn join_cluster(&mut self, rank: usize, number: u64) {
        let cluster = self.asynchrony.cluster();
        let cluster = &mut *cluster.borrow_mut();
        if rank == 0 {
            cluster.shadow.clear();
            cluster.mbarriers.clear();
            (cluster.barrier, cluster.signals) = Default::default();
        }
        if cluster.members.len() <= rank {
            cluster.members.resize_with(rank + 1, Default::default);
        }
        let member = std::mem::replace(&mut cluster.members[rank], remote::Member::new(number));
        if let Some(written) = member.written {
            self.shared_written = written;
        }
        self.asynchrony.is_paused = false;
        self.asynchrony.bulk_groups.clear();
        self.asynchrony.warpgroups = Default::default();
    }

    #[inline(never)]
    pub(super) fn on_async(&mut self, block: &mut Block, notice: AsyncNotice<'_>) {
        match notice {
            AsyncNotice::Pause => self.set_paused(block.cluster.rank, true),
            AsyncNotice::Resume => self.set_paused(block.cluster.rank, false),
            AsyncNotice::Exit => self.on_exit(block),
            AsyncNotice::BarrierInit(barrier) => self.with_phases(barrier, phases::Phases::restart),
            AsyncNotice::PhaseEnd(barrier) => self.with_phases(barrier, phases::Phases::end),
            AsyncNotice::PhaseSeen {
                barrier,
                warp,
                lanes,
            } => self.on_phase_seen(barrier, warp, lanes),
            AsyncNotice::ClusterArrival { releases } => self.on_cluster_arrival(block, releases),
            AsyncNotice::ClusterPhaseEnd => self.on_cluster_phase_end(),
            AsyncNotice::ClusterPhaseSeen(threads) => self.on_cluster_phase_seen(block, threads),
            AsyncNotice::BulkCommit => {
                for lane in block.active.lanes() {
                    self.asynchrony
                        .bulk_groups
                        .entry(lane)
                        .or_default()
                        .commit();
                }
            }
            AsyncNotice::BulkWait(spared) => {
                for lane in block.active.lanes() {
                    let groups = self.asynchrony.bulk_groups.get_mut(&lane);
                    if let Some(done) = groups.and_then(|groups| groups.wait(spared)) {
                        self.order
                            .observe(lane / WARP, 1 << (lane % WARP), &done, true);
                    }
                }
            }
            AsyncNotice::MatrixFence => {
                bits(block.active_warps).for_each(|warp| self.asynchrony.warpgroups.fence(warp))
            }
            AsyncNotice::MatrixCommit => {
                bits(block.active_warps).for_each(|warp| self.asynchrony.warpgroups.commit(warp))
            }
            AsyncNotice::MatrixWait(spared) => self.on_matrix_wait(block, spared),
            AsyncNotice::Accumulator(inst) => self.on_accumulator(block, inst),
        }
    }

    /// Leaves with the cluster what its other blocks need, or takes that back.
    fn set_paused(&mut self, rank: usize, is_paused: bool) {
        let cluster = self.asynchrony.cluster();
        let cluster = &mut *cluster.borrow_mut();
        if std::mem::replace(&mut self.asynchrony.is_paused, is_paused) == is_paused {
            return;
        }
        let written = &mut cluster.members[rank].written;
        if is_paused {
            *written = Some(std::mem::replace(&mut self.shared_written, Written::new(0)));
            cluster
                .log
                .get_or_insert_with(|| std::mem::take(&mut self.log));
        } else {
            self.shared_written = written.take().unwrap_or_else(|| Written::new(0));
            self.log = cluster.log.take().unwrap_or_default();
        }
    }
}

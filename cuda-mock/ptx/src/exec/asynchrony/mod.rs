//! What runs beside a block's threads: the other blocks of its cluster, and bulk copies. Threads
//! wait for both at barriers that have phases.
//!
//! A copy is made at once, which is one of the orders that hardware allows. The observer is told
//! how it completes, and judges by that.

mod cluster;
mod phase;
mod transfer;

pub(crate) use cluster::{Membership, in_block, split_shared};
pub(crate) use phase::{Mbarrier, Waiting};
pub(crate) use transfer::{Move, Reduction, Transfer};

use super::Mask;
use crate::ir::Inst;

/// What the observer is told of them. An `mbarrier` is named by its shared or generic address.
#[derive(Clone, Copy)]
pub(crate) enum AsyncNotice<'a> {
    /// Another block of the cluster is about to run.
    Pause,
    Resume,
    /// All of the block's threads have exited.
    Exit,
    BarrierInit(u64),
    PhaseEnd(u64),
    /// These lanes of a warp have found that a phase has ended.
    PhaseSeen {
        barrier: u64,
        warp: usize,
        lanes: u32,
    },
    ClusterArrival {
        releases: bool,
    },
    ClusterPhaseEnd,
    ClusterPhaseSeen(&'a Mask),
    BulkCommit,
    /// The active threads wait for all but the last so many groups.
    BulkWait(u32),
    MatrixFence,
    MatrixCommit,
    MatrixWait(u32),
    /// The instruction is about to touch a register of `wgmma`'s sums.
    Accumulator(&'a Inst),
}

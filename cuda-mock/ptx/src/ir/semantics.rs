//! What the checks need to know of an operation.

use super::{Array, Function};
use crate::{Roots, Space};

/// What an operation is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Other,
    Load,
    Store,
    Atomic,
    /// An atomic whose effect does not depend on the old value.
    Exchange,
    /// An operation on an `mbarrier`, whose result need not tell of other threads.
    Arrival,
    Fence,
    /// One that lets bulk copies see earlier stores.
    ProxyFence,
    /// It copies memory to memory.
    Copy,
    /// The same, and has done so only when the thread has waited for it.
    AsyncCopy,
    Stage,
    Unstage,
    /// A texture fetch, whose results are computed from what it reads.
    Fetch,
    SurfaceAccess,
    /// A warp moves or multiplies matrices, so that no thread's operands are its own.
    Matrix,
    /// A barrier that all of the block's threads must reach at the same instruction.
    BlockBarrier,
    /// One for which that holds within each warp.
    AlignedBarrier,
    Shuffle,
    Vote,
    WarpBarrier,
}

/// The threads that an access expects to meet at its address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Strength {
    #[default]
    Plain,
    Volatile,
    /// A volatile store after a fence, or a volatile load that waits for one.
    Flag,
    /// A volatile load that a loop with no stores repeats. It waits for any volatile store.
    Poll,
    /// Atomic within its block.
    Block,
    /// Only in events. An operation has `Device`, and [`Semantics::has_cluster_scope`].
    Cluster,
    Device,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Semantics {
    pub role: Role,
    pub strength: Strength,
    pub acquires: bool,
    pub releases: bool,
    /// An atomic that compares before it stores, or a load that may be the guess for one. Such a
    /// pair is no race, since the atomic catches a wrong guess.
    pub is_tentative: bool,
    /// Whether its thread can learn from it what others have done.
    pub listens: bool,
    /// An atomic that listens and then acquires, as in taking a lock.
    pub takes_over: bool,
    /// Whether its scope is the system's, which has the host and other devices.
    pub is_system: bool,
    /// Whether anything in the kernel listens, or releases to what may listen outside it.
    pub is_heard: bool,
    /// For a matrix instruction, whether it writes no memory.
    pub only_reads: bool,
    /// Whether threads that are here change no shared memory before the next barrier of the block.
    pub is_quiet: bool,
    /// A plain load of one element of a vector. Compilers make vectors wider than they need.
    pub is_element: bool,
    /// A load of what nothing changes during the launch.
    pub is_unchanging: bool,
    /// The swap, or the guess before it, of an atomic that is narrower than its word.
    pub is_narrow: bool,
    /// Whether a bulk copy that can follow it reads global memory, and shared memory.
    pub feeds_bulk_copies: [bool; 2],
    pub has_cluster_scope: bool,
    /// Whether its shared address must be in its own block.
    pub is_for_own_block: bool,
    /// Whether it belongs to a `mov` or a `selp`.
    pub is_move: bool,
    /// Whether it takes a sum to `wgmma`, or from it.
    pub accumulates: bool,
    /// A bit for each source that may hold such a sum, and then one for the result.
    pub sums: u8,
    /// What its address is computed from.
    pub array: Option<Array>,
    /// The same for an address of global memory.
    pub roots: Roots,
}

impl Semantics {
    pub(crate) fn releases_to_grid(self) -> bool {
        self.strength == Strength::Device && self.releases
    }
}

impl Function {
    /// Whether it may set a flag for another launch or the host.
    pub(crate) fn may_signal(&self) -> bool {
        self.ops.iter().any(|op| {
            let sets_flag = matches!(op.semantics.role, Role::Store | Role::Exchange)
                && op.semantics.strength != Strength::Plain
                && matches!(op.addressing.space, None | Some(Space::Global));
            sets_flag || op.semantics.releases_to_grid()
        })
    }
}

impl From<Role> for Semantics {
    fn from(role: Role) -> Semantics {
        Semantics {
            role,
            ..Semantics::default()
        }
    }
}

//! How the checks follow a block.

use super::asynchrony::{AsyncNotice, Transfer};
use super::ops::warpgroup::Tiles;
use super::{Block, Environment, Group, Mask};
use crate::ir::{Inst, Slot};
use crate::{Launch, Space};
use std::any::Any;

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MemoryOp {
    #[default]
    Read,
    Write,
    /// An atomic, or a store with memory-order semantics.
    Update,
}

/// What one thread is about to do to at most 64 bytes.
#[derive(Clone, Copy)]
pub(crate) enum Piece<'a> {
    Read(usize),
    Write(&'a [u8]),
}

impl<'a> Piece<'a> {
    /// Its operation, its size, and the bytes that it writes.
    #[inline]
    pub(crate) fn parts(self) -> (MemoryOp, usize, &'a [u8]) {
        match self {
            Piece::Read(size) => (MemoryOp::Read, size, &[]),
            Piece::Write(value) => (MemoryOp::Write, value.len(), value),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum PieceAddress {
    /// In a state space, or generic.
    Memory(Option<Space>, u64),
    /// In a texture's or a surface's image.
    Image(u64),
}

/// Something other than an access that the active threads do.
#[derive(Clone, Copy)]
pub(crate) enum Notice<'a> {
    /// The block starts, with this number in its grid.
    Start(u64),
    /// These threads enter the selected frame.
    Entry(&'a Mask),
    /// `alloca` gives them the local addresses from the first up to the second.
    Allocation(u32, u32),
    /// The access that was just announced may leave its array.
    Overrun {
        inst: &'a Inst,
        memory_op: MemoryOp,
        launch: &'a Launch,
    },
    /// Its time slice ends.
    SliceEnd {
        is_last: bool,
        launch: &'a Launch,
    },
    /// All threads that have not exited pass a barrier.
    BlockBarrier(&'a Launch),
    /// Threads arrive at a barrier for `expected` threads, or for all if that is 0.
    Arrival {
        number: u8,
        threads: &'a Mask,
        expected: u32,
        waits: bool,
    },
    /// A barrier is complete, and its threads are about to be woken.
    Release {
        number: u8,
        has_count: bool,
        launch: &'a Launch,
    },
    /// They are whole warps, and meet in a warp operation.
    WholeWarps,
    /// They meet in a warp operation whose member masks are in this slot, and need no others for it.
    Meeting(Slot),
    /// These threads, which wait at warp operations, are about to complete them.
    Gathering(&'a Mask),
    /// A thread's shuffle has read a lane of its warp that took no part.
    AbsentLane {
        inst: &'a Inst,
        lane: usize,
        source: u32,
    },
    Fence(&'a Inst),
    /// `griddepcontrol.wait`.
    DependencyWait,
    /// `griddepcontrol.launch_dependents`.
    Trigger,
    /// `cp.async.commit_group`.
    CopyCommit,
    /// They wait for all their copies, or for all but the last `spared` groups.
    CopyWait {
        spared: Option<u32>,
        launch: &'a Launch,
    },
    /// Threads pass `size` bytes from one local address to another, in a call or a return.
    Passing {
        threads: &'a Mask,
        from: u32,
        to: u32,
        size: u32,
    },
    Async(AsyncNotice<'a>),
    /// The heap's block at this address is freed. The address will not come again.
    Free(u64),
}

/// Is told of what a block is about to do. What is out of bounds is left for the instruction to
/// fail on.
pub(crate) trait Observer: Any {
    /// Comes before each instruction, while the observer keeps [`Block::is_traced`] set.
    fn instruction(&mut self, block: &mut Block, inst: &Inst, env: &mut Environment<'_>);

    /// The active threads access the first source plus the immediate.
    fn access(
        &mut self,
        block: &mut Block,
        inst: &Inst,
        memory_op: MemoryOp,
        env: &mut Environment<'_>,
    );

    /// One thread's part in an instruction that has no single address.
    fn piece(
        &mut self,
        block: &mut Block,
        address: PieceAddress,
        piece: Piece<'_>,
        lane: usize,
        env: &mut Environment<'_>,
    );

    /// A thread's bulk copy has been read, and is about to be written.
    fn transfer(&mut self, block: &mut Block, transfer: &Transfer, env: &mut Environment<'_>);

    /// Warpgroups are about to multiply these tiles.
    fn tiles(&mut self, block: &mut Block, tiles: &[Tiles], env: &mut Environment<'_>);

    fn notice(&mut self, block: &mut Block, notice: Notice<'_>);

    /// Roughly the bytes that it holds for the block's registers and local memory.
    fn storage(&self) -> usize;
}

impl Block {
    /// Runs `action` if the block is observed. Meanwhile it is not.
    #[inline(always)]
    pub(super) fn observed(&mut self, action: impl FnOnce(&mut dyn Observer, &mut Block)) {
        if let Some(mut observer) = self.observer.take() {
            action(&mut *observer, self);
            // There is nothing to drop, which the compiler cannot know.
            std::mem::forget(self.observer.replace(observer));
        }
    }

    #[inline(always)]
    pub(crate) fn notify(&mut self, notice: Notice<'_>) {
        self.observed(|observer, block| observer.notice(block, notice));
    }

    /// Whether it is a plain load after which no thread changes shared memory before a barrier.
    #[inline(always)]
    pub(crate) fn is_quiet_load(&self, inst: &Inst, memory_op: MemoryOp) -> bool {
        let is_quiet = |group: &Group| {
            let inst = &self.frames[group.frame].code.insts[group.pc as usize];
            inst.semantics.is_quiet
        };
        memory_op == MemoryOp::Read
            && inst.semantics.is_quiet
            && !inst.addressing.communicates
            && self.groups.iter().all(is_quiet)
    }

    #[inline(always)]
    pub(crate) fn observe_access(
        &mut self,
        inst: &Inst,
        memory_op: MemoryOp,
        env: &mut Environment<'_>,
    ) {
        if self.observer.is_none() {
            return;
        }
        let is_skipped = match inst.addressing.space {
            Some(Space::Local | Space::Param) => !self.is_traced && !self.has_unwritten_local,
            Some(Space::Shared) if inst.is_spare() => true,
            Some(Space::Shared) => self.skips_quiet_loads && self.is_quiet_load(inst, memory_op),
            _ => false,
        };
        if !is_skipped {
            self.observed(|observer, block| observer.access(block, inst, memory_op, env));
        }
        if let Some(array) = inst.semantics.array
            && self.may_leave(array, inst, env.launch)
        {
            self.notify(Notice::Overrun {
                inst,
                memory_op,
                launch: env.launch,
            });
        }
    }

    #[inline]
    pub(crate) fn observe_piece(
        &mut self,
        address: PieceAddress,
        piece: Piece<'_>,
        lane: usize,
        env: &mut Environment<'_>,
    ) {
        self.observed(|observer, block| observer.piece(block, address, piece, lane, env));
    }
}

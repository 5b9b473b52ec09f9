//! Accesses that leave their shared or local array, and land in other memory of the same kind.
//!
//! A store is a mistake at once. A load gives an undefined value, since compilers widen loads and
//! kernels load what they then mask off.

use super::BlockChecker;
use super::taint::{Cause, Origin, Taint};
use crate::check::{Note, Problem, Subject, Usage};
use crate::exec::{Block, MemoryOp, Party, window};
use crate::ir::{Array, Detail, Inst};
use crate::{Launch, Space};

/// How an access stands to its array.
#[derive(Clone, Copy)]
pub(super) struct Overrun {
    array: Array,
    size: u32,
    /// Of the first byte that is outside.
    offset: i32,
}

impl Overrun {
    pub(super) fn note(self, party: Party, load: Option<(Party, Usage)>, launch: &Launch) -> Note {
        let (space, name) = match self.array {
            Array::Symbol(symbol) => (Space::Shared, launch.module.shared_names.get(&symbol)),
            _ => (Space::Local, None),
        };
        let access = load.map_or(party, |(load, _)| load);
        Note {
            subject: Subject::Instruction(access.code_address),
            problem: Problem::Overrun {
                space,
                variable: name.cloned(),
                size: self.size,
                offset: self.offset,
                usage: load.map(|(_, usage)| usage),
            },
            party,
            other: load.map(|(load, _)| load),
            count: 1,
        }
    }
}

impl Block {
    /// How `size` bytes at a generic address leave the current instruction's array, with a bit for
    /// each that does. What is outside all memory is left for the instruction to fail on.
    pub(super) fn overrun(
        &self,
        address: u64,
        size: usize,
        launch: &Launch,
    ) -> Option<(Overrun, u64)> {
        let array = self.inst().semantics.array?;
        let (space, bounds) = self.bounds_of(array, launch)?;
        let (actual, start) = window::resolve(address);
        let all = match space {
            Space::Local => window::LOCAL_START..self.stack_top(),
            _ => {
                let first = self.first_shared() as u32;
                first..first + self.shared_bytes as u32
            }
        };
        if actual != space || start < all.start.into() || start + size as u64 > all.end.into() {
            return None;
        }
        let is_outside = |index: &u32| !bounds.contains(&(start as u32 + index));
        let mut outside = (0..size as u32).filter(is_outside).peekable();
        let overrun = Overrun {
            array: self.resolve(array).array?,
            size: bounds.len() as u32,
            offset: (start as u32 + outside.peek()?).wrapping_sub(bounds.start) as i32,
        };
        Some((overrun, outside.fold(0, |all, index| all | 1 << index)))
    }
}

impl BlockChecker {
    #[cold]
    pub(super) fn on_overrun(
        &mut self,
        block: &mut Block,
        inst: &Inst,
        memory_op: MemoryOp,
        launch: &Launch,
    ) {
        block.extra_cost += u64::from(block.active_count);
        for lane in block.active.lanes() {
            let (address, size) = (block.generic_address(inst, lane), inst.addressing.size);
            let Some((overrun, bytes)) = block.overrun(address, size.into(), launch) else {
                continue;
            };
            let party = self.party(block, lane);
            if memory_op != MemoryOp::Read {
                self.notes.add(overrun.note(party, None, launch));
            } else if matches!(inst.detail, Detail::Whole) {
                // Its parts then run singly, and each is judged.
                block.is_traced = true;
            } else if !inst.discards {
                let cause = Cause::Outside(overrun);
                let taint = Taint::of_bytes(bytes as u8, Origin { party, cause });
                self.taints.set(block, inst.result.slot, lane, taint);
            }
        }
    }
}

//! Bulk copies, and stores that count their bytes on an `mbarrier` as those do.

use crate::exec::asynchrony::{Reduction, Transfer};
use crate::exec::{Block, POISON, window};
use crate::ir::{Class, Ordered, Reg, Role};
use crate::isa::atomic::combination;
use crate::isa::memory::SCOPES;
use crate::isa::operand::Fit;
use crate::isa::{FLOATS, Lowered, Lowering, WIDES, WORDS};
use crate::types::Type;
use crate::{Access, FaultKind, Space};

pub(in crate::isa) const REDUCTIONS: &[&str] =
    &["and", "or", "xor", "add", "inc", "dec", "min", "max"];
const MULTICASTS: &[&str] = &["multicast::cluster", "multicast::cluster::16b"];
const COUNTS_BYTES: &str = "mbarrier::complete_tx::bytes";

/// The types that a bulk copy can combine with global memory in this way.
pub(in crate::isa) fn reducible(operation: &str) -> &'static [Type] {
    use Type::*;
    match operation {
        "and" | "or" | "xor" => &[B32, B64],
        "inc" | "dec" => &[U32],
        "add" => &[U32, S32, U64, F16, BF16, F32, F64],
        _ => &[U32, S32, U64, S64, F16, BF16],
    }
}

/// Whether a block can have another do this to its shared memory.
fn reduces_remotely(operation: &str, ty: Type) -> bool {
    let is_word = ty.bits() == 32 && !ty.is_float();
    is_word && reducible(operation).contains(&ty) || (operation, ty) == ("add", Type::U64)
}

/// Unlike an atomic, a copy keeps subnormal sums unless it is told to flush them.
pub(in crate::isa) fn reduction(operation: &str, ty: Type, flushes: bool) -> Reduction {
    let operation = match (operation, ty) {
        ("add", Type::F32) if !flushes => "add.noftz",
        _ => operation,
    };
    Reduction {
        combine: combination(operation, ty),
        size: ty.bytes() as usize,
    }
}

/// Where the operands that say how a copy completes are staged.
#[derive(Clone, Copy)]
pub(in crate::isa) struct Completion {
    barrier: Option<usize>,
    ranks: Option<usize>,
}

impl Completion {
    /// A thread's transfer with no moves yet, and the ranks of a multicast.
    pub(in crate::isa) fn begin(self, block: &Block, lane: usize) -> (Transfer, Option<u64>) {
        let [barrier, ranks] = [self.barrier, self.ranks].map(|row| Some(block.staged(row?, lane)));
        (
            Transfer {
                lane,
                barrier,
                ..Transfer::default()
            },
            ranks,
        )
    }
}

impl Lowering<'_, '_> {
    /// Operand `index`, an address in `space`, as a generic one.
    pub(in crate::isa) fn generic_address(
        &mut self,
        index: usize,
        space: Option<Space>,
    ) -> Lowered<Reg> {
        let address = self.address(index, space)?;
        let (base, value) = (
            address.space.map_or(0, window::base),
            self.effective(address),
        );
        if base == 0 {
            return Ok(value);
        }
        let narrow = self.extend(
            value,
            if self.builder.class(value) == Class::Wide {
                Type::U64
            } else {
                Type::U32
            },
            Class::Word,
        );
        let wide = self.extend(narrow, Type::U32, Class::Wide);
        Ok(self.offset(wide, base))
    }

    /// Takes the operands from `next` on, which are a barrier if the copy goes `to` shared memory,
    /// whatever `between` takes, the ranks of a multicast and a cache policy.
    pub(in crate::isa) fn completion(
        &mut self,
        to: Option<Space>,
        mut next: usize,
        operands: &mut Vec<Reg>,
        between: impl FnOnce(&mut Self, usize, &mut Vec<Reg>) -> Lowered<usize>,
    ) -> Lowered<Completion> {
        let signals = to == Some(Space::Shared);
        self.require(&[if signals { COUNTS_BYTES } else { "bulk_group" }])?;
        let barrier = signals.then_some(operands.len());
        if signals {
            operands.push(self.generic_address(next, to)?);
            next += 1;
        }
        next += between(self, next, operands)?;
        let may_multicast = signals && !self.statement.modifiers.contains(&"shared::cta");
        let ranks = (may_multicast && self.one_of(MULTICASTS).is_some()).then_some(operands.len());
        if ranks.is_some() {
            self.reach_cluster();
            operands.push(self.source(next, Type::B16)?);
            next += 1;
        }
        self.cache_hints(next)?;
        Ok(Completion { barrier, ranks })
    }

    /// Marks the last operation as a copy that reads `from`.
    pub(in crate::isa) fn finish_copy(&mut self, from: Option<Space>, reduces_global: bool) {
        self.builder.function.is_asynchronous = true;
        self.amend(|op| {
            op.semantics.role = Role::Copy;
            op.semantics.feeds_bulk_copies =
                [Space::Global, Space::Shared].map(|space| from == Some(space));
            if reduces_global {
                op.ordered = Ordered::Always;
            }
        });
    }
}

/// `cp.async.bulk` and `cp.reduce.async.bulk`.
pub(in crate::isa) fn copy(l: &mut Lowering<'_, '_>) -> Lowered {
    let operation = match l.statement.modifiers.contains(&"reduce") {
        true => Some(l.require(REDUCTIONS)?),
        false => None,
    };
    let (to, from) = (l.space(), l.space());
    match (to, from) {
        (Some(Space::Shared), Some(Space::Global)) if operation.is_none() => {}
        (Some(Space::Global | Space::Shared), Some(Space::Shared)) => {}
        _ => return l.invalid("it copies to or from `.shared`"),
    }
    let reduction = match operation {
        Some(operation) => {
            let ty = l.ty(&[reducible(operation)])?;
            match (operation, ty) {
                ("add", Type::F16 | Type::BF16) => _ = l.require(&["noftz"])?,
                ("add", Type::F32) => _ = l.flag("noftz"),
                _ => {}
            }
            if to == Some(Space::Shared) && !reduces_remotely(operation, ty) {
                return l.invalid("shared memory has no such reduction");
            }
            Some(reduction(operation, ty, false))
        }
        None => None,
    };
    if l.one_of(&["weak", "relaxed"]) == Some("relaxed") {
        l.require(SCOPES)?;
        if operation.is_none() {
            l.ty(&[&[Type::B128]])?;
        }
    }
    let mut operands = vec![
        l.generic_address(0, to)?,
        l.generic_address(1, from)?,
        l.source(2, Type::U32)?,
    ];
    let has_margins = from == Some(Space::Global) && l.flag("ignore_oob");
    if has_margins {
        operands.extend([l.source(3, Type::U32)?, l.source(4, Type::U32)?]);
    }
    let completion = l.completion(to, operands.len(), &mut operands, |_, _, _| Ok(0))?;
    let is_ordered = reduction.is_some() && to == Some(Space::Global);
    l.stage(&operands);
    l.custom(None, &[], move |block, _, env| {
        if is_ordered {
            env.take_turn()?;
        }
        for lane in block.active.lanes() {
            let [to, from, size] = [0, 1, 2].map(|row| block.staged(row, lane));
            if !size.is_multiple_of(Transfer::PIECE as u64) {
                let cause = format!(
                    "a bulk copy of {size} bytes, which is no multiple of {}",
                    Transfer::PIECE
                );
                return block.fail(lane, FaultKind::IllegalInstruction { cause });
            }
            if block.is_remote(from) {
                let access = Access {
                    space: Space::Shared,
                    address: from as u32 as u64,
                    size: size as u32,
                    write: false,
                };
                return block.fail(lane, FaultKind::NotOwnShared(access));
            }
            let (mut transfer, ranks) = completion.begin(block, lane);
            transfer.reduction = reduction.clone();
            let margin = |row| {
                if has_margins {
                    block.staged(row, lane)
                } else {
                    0
                }
            };
            let read = margin(3)..size.saturating_sub(margin(4));
            // One side is shared memory, which a longer copy has left by then.
            for offset in (0..size.min(crate::exec::MAX_SHARED)).step_by(Transfer::PIECE) {
                let piece = |at, size| (from.wrapping_add(at), to.wrapping_add(at), size);
                let bytes = offset..offset + Transfer::PIECE as u64;
                if read.start <= bytes.start && bytes.end <= read.end {
                    block.fetch(&mut transfer, piece(offset, Transfer::PIECE as u8), env)?;
                    continue;
                }
                for at in bytes {
                    match read.contains(&at) {
                        true => block.fetch(&mut transfer, piece(at, 1), env)?,
                        false => transfer.give(to.wrapping_add(at), &[POISON as u8]),
                    }
                }
            }
            block.deliver(&mut transfer, ranks, env)?;
        }
        Ok(())
    });
    l.finish_copy(from, is_ordered);
    Ok(())
}

/// `st.async` and `red.async`.
pub(in crate::isa) fn store(l: &mut Lowering<'_, '_>) -> Lowered {
    let operation = match l.opcode() {
        "red" => {
            l.require(&["relaxed"])
                .and_then(|_| l.require(&["cluster"]))?;
            Some(l.require(REDUCTIONS)?)
        }
        _ => l.one_of(&["weak", "cluster"]).and(None),
    };
    let space = l.flag("shared::cluster").then_some(Space::Shared);
    l.require(&[COUNTS_BYTES])?;
    let count = if operation.is_some() {
        1
    } else {
        l.vector_length()
    };
    let ty = l.ty(&[WORDS, WIDES, FLOATS, &[Type::B32, Type::B64]])?;
    let reduces =
        |operation| reduces_remotely(operation, ty) || (operation, ty) == ("add", Type::S64);
    if !operation.is_none_or(reduces) {
        return l.invalid("shared memory has no such reduction");
    }
    let size = ty.bytes() as usize;
    if count * size > Transfer::PIECE {
        return l.invalid("it cannot move more than 128 bits");
    }
    let mut operands = vec![l.generic_address(0, space)?, l.generic_address(2, space)?];
    for value in l.elements(1, count)? {
        operands.push(l.read(value, ty, Fit::Exact)?);
    }
    let reduction = operation.map(|operation| reduction(operation, ty, false));
    l.reach_cluster();
    l.stage(&operands);
    l.custom(None, &[], move |block, _, env| {
        for lane in block.active.lanes() {
            let (mut transfer, _) = Completion {
                barrier: Some(1),
                ranks: None,
            }
            .begin(block, lane);
            let values = (0..count).flat_map(|index| {
                block
                    .staged(2 + index, lane)
                    .to_le_bytes()
                    .into_iter()
                    .take(size)
            });
            transfer.give(block.staged(0, lane), &Vec::from_iter(values));
            transfer.reduction = reduction.clone();
            block.deliver(&mut transfer, None, env)?;
        }
        Ok(())
    });
    l.finish_copy(None, false);
    Ok(())
}

/// `cp.async.bulk.prefetch`, which only steers a cache.
pub(in crate::isa) fn prefetch(l: &mut Lowering<'_, '_>) -> Lowered {
    l.require(&["L2"])?;
    let space = l.space();
    l.address(0, space)?;
    l.source(1, Type::U32)?;
    l.cache_hints(2)
}

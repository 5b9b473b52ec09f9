//! Copies through a tensor map.

use crate::exec::asynchrony::Reduction;
use crate::exec::ops::tensor_walk::TensorCopy;
use crate::ir::Reg;
use crate::isa::bulk::{REDUCTIONS, reducible, reduction};
use crate::isa::operand::Fit;
use crate::isa::{Lowered, Lowering};
use crate::syntax::Operand;
use crate::types::Type;
use crate::{FaultKind, Space, TensorElement};

impl Lowering<'_, '_> {
    fn tensor_rank(&mut self) -> Lowered<usize> {
        Ok(usize::from(
            self.require(&["1d", "2d", "3d", "4d", "5d"])?.as_bytes()[0] - b'0',
        ))
    }

    /// Takes the mode, and says whether it is im2col.
    fn is_im2col(&mut self, name: &str, rank: usize) -> Lowered<bool> {
        match self.one_of(&["tile", name]) == Some(name) {
            true if rank < 3 => self.invalid("im2col needs at least three dimensions"),
            is_im2col => Ok(is_im2col),
        }
    }

    /// The generic address of the map in `[map, {x, y}]`, and the coordinates.
    fn tensor(&mut self, index: usize, rank: usize) -> Lowered<Vec<Reg>> {
        let Operand::Address(inner) = self.operand(index)? else {
            return self.invalid("expected a tensor map and coordinates in brackets");
        };
        let (map, coordinates) = match &inner[..] {
            [map @ Operand::Register(..), Operand::Vector(coordinates)]
                if coordinates.len() == rank =>
            {
                (map, coordinates)
            }
            _ => {
                return self.invalid(format!(
                    "expected a register that points to a tensor map, and {rank} coordinates"
                ));
            }
        };
        let mut operands = vec![self.read(map, Type::U64, Fit::Exact)?];
        for coordinate in coordinates {
            operands.push(self.read(coordinate, Type::S32, Fit::Exact)?);
        }
        Ok(operands)
    }

    fn im2col_offsets(&mut self, index: usize, rank: usize) -> Lowered<Vec<Reg>> {
        let offsets = self.elements(index, rank - 2)?.iter();
        offsets
            .map(|offset| self.read(offset, Type::B16, Fit::Exact))
            .collect()
    }
}

fn reduction_of(operation: &str, element: TensorElement) -> Result<Reduction, String> {
    use TensorElement::*;
    let ty = match (operation, element) {
        ("and" | "or" | "xor", U32 | S32) => Type::B32,
        ("and" | "or" | "xor", U64) => Type::B64,
        _ => element.ty(),
    };
    let flushes = matches!(element, F32Flushing | TF32Flushing);
    match reducible(operation).contains(&ty) {
        true => Ok(reduction(operation, ty, flushes)),
        false => Err(format!(
            "a tensor of {element:?} has no reduction `.{operation}`"
        )),
    }
}

/// `cp.async.bulk.tensor` and `cp.reduce.async.bulk.tensor`.
pub(in crate::isa) fn copy(l: &mut Lowering<'_, '_>) -> Lowered {
    let operation = match l.statement.modifiers.contains(&"reduce") {
        true => Some(l.require(REDUCTIONS)?.to_owned()),
        false => None,
    };
    let (rank, to, from) = (l.tensor_rank()?, l.space(), l.space());
    let loads = match (to, from) {
        (Some(Space::Shared), Some(Space::Global)) if operation.is_none() => true,
        (Some(Space::Global), Some(Space::Shared)) => false,
        _ => return l.invalid("it copies between `.global` and `.shared`"),
    };
    let is_im2col = l.is_im2col(if loads { "im2col" } else { "im2col_no_offs" }, rank)?;
    let mut operands = l.tensor(loads.into(), rank)?;
    operands.push(l.generic_address((!loads).into(), Some(Space::Shared))?);
    let offsets = if is_im2col && loads { rank - 2 } else { 0 };
    let completion = l.completion(to, 2, &mut operands, |l, next, operands| {
        if offsets > 0 {
            operands.extend(l.im2col_offsets(next, rank)?);
        }
        Ok(offsets.min(1))
    })?;
    let is_ordered = operation.is_some();
    l.stage(&operands);
    l.custom(None, &[], move |block, _, env| {
        if is_ordered {
            env.take_turn()?;
        }
        for lane in block.active.lanes() {
            let ((mut transfer, ranks), address) =
                (completion.begin(block, lane), block.staged(0, lane));
            let offset = |axis: usize| {
                if axis < offsets {
                    block.staged(rank + 3 + axis, lane) as u16
                } else {
                    0
                }
            };
            let copy = TensorCopy {
                loads,
                tile: block.staged(rank + 1, lane),
                coordinates: (1..=rank)
                    .map(|row| (block.staged(row, lane) as i32).into())
                    .collect(),
                offsets: is_im2col.then(|| [0, 1, 2].map(|axis| offset(axis).into())),
            };
            let map = block.tensor_map(address, lane, env)?;
            transfer.map = Some(address);
            let reduction = operation
                .as_ref()
                .map(|operation| reduction_of(operation, map.element));
            transfer.reduction = match reduction.transpose() {
                Ok(reduction) => reduction,
                Err(cause) => return block.fail(lane, FaultKind::IllegalInstruction { cause }),
            };
            block.fetch_tile(&mut transfer, &map, &copy, env)?;
            block.deliver(&mut transfer, ranks, env)?;
        }
        Ok(())
    });
    l.finish_copy(from, is_ordered);
    Ok(())
}

/// `cp.async.bulk.prefetch.tensor`, which only steers a cache.
pub(in crate::isa) fn prefetch(l: &mut Lowering<'_, '_>) -> Lowered {
    l.require(&["L2"]).and_then(|_| l.require(&["global"]))?;
    let rank = l.tensor_rank()?;
    let is_im2col = l.is_im2col("im2col", rank)?;
    l.tensor(0, rank)?;
    if is_im2col {
        l.im2col_offsets(1, rank)?;
    }
    l.cache_hints(1 + usize::from(is_im2col))
}

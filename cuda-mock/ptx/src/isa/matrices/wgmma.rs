//! `wgmma`.

use crate::exec::Notice;
use crate::exec::asynchrony::AsyncNotice;
use crate::exec::ops::fragment::Element;
use crate::exec::ops::warpgroup::{Factor, GATHER, WarpgroupProduct};
use crate::ir::{Effect, Op, Role};
use crate::isa::matrix::S32;
use crate::isa::operand::Fit;
use crate::isa::{Lowered, Lowering};
use crate::syntax::Operand;
use crate::types::Type;

/// `wgmma.fence`, `wgmma.commit_group` and `wgmma.wait_group`.
pub(in crate::isa) fn order(l: &mut Lowering<'_, '_>) -> Lowered {
    l.whole_warp()?;
    let operation = l.require(&["fence", "commit_group", "wait_group"])?;
    let is_fence = operation == "fence";
    let spared = match operation {
        "wait_group" => Some(u32::try_from(l.literal(0)?).unwrap_or(u32::MAX)),
        _ => None,
    };
    l.custom(None, &[], move |block, _, _| {
        block.notify(Notice::Async(match spared {
            Some(spared) => AsyncNotice::MatrixWait(spared),
            None if is_fence => AsyncNotice::MatrixFence,
            None => AsyncNotice::MatrixCommit,
        }));
        Ok(())
    });
    Ok(())
}

impl Lowering<'_, '_> {
    /// Whether the next operand, which must be one of two constants, is the second.
    fn choice(&mut self, next: &mut usize, choices: [i64; 2]) -> Lowered<bool> {
        let value = self.literal(std::mem::replace(next, *next + 1))? as i64;
        match choices.contains(&value) {
            true => Ok(value == choices[1]),
            false => self.invalid(format!("expected {} or {}", choices[0], choices[1])),
        }
    }
}

/// `wgmma.mma_async`.
pub(in crate::isa) fn multiply(l: &mut Lowering<'_, '_>) -> Lowered {
    l.whole_warp()?;
    let (is_sparse, [m, columns, k]) = (l.flag("sp"), l.shape()?);
    let [sum, a, b] = [
        l.matrix_element()?,
        l.matrix_element()?,
        l.matrix_element()?,
    ];
    let (bits, is_float) = (a.bits() as usize, sum != S32);
    if !crate::isa::matrix::types_fit(a, b, sum) || matches!(bits, 4 | 64) {
        return l.invalid("these types cannot be multiplied");
    }
    let grain = if is_float || columns <= 32 { 8 } else { 16 };
    let has_columns = (8..=256).contains(&columns) && columns.is_multiple_of(grain);
    if m != 64
        || !has_columns
        || k * bits != 256 << usize::from(is_sparse)
        || is_sparse && bits == 1
    {
        return l.invalid("there is no such shape for this type");
    }
    let saturates = bits == 8 && !is_float && l.flag("satfinite");
    if bits == 1 {
        l.require(&["and"]).and_then(|_| l.require(&["popc"]))?;
    }
    let has_a_in_registers = matches!(l.operand(1)?, Operand::Vector(_));
    let factor = |element: Element| Factor {
        element,
        is_negated: false,
        is_transposed: false,
    };
    let mut product = WarpgroupProduct {
        factors: [factor(a), factor(b)],
        sum,
        columns,
        has_a_in_registers,
        saturates,
        selector: None,
    };
    let words = |l: &mut Lowering<'_, '_>, index: usize, count: usize| {
        let operands = l.elements(index, count)?.iter();
        operands
            .map(|operand| l.read(operand, Type::B32, Fit::Exact))
            .collect::<Lowered<Vec<_>>>()
    };
    let mut next = if is_sparse { 6 } else { 4 };
    if matches!(l.operand(next - 1)?, Operand::Number(_)) {
        l.choice(&mut (next - 1), [0, 1])?;
    }
    let (count, adds) = (product.sum_registers(), l.source(next - 1, Type::Pred)?);
    let (mut sources, [yes, no]) = (words(l, 0, count)?, [1, 0].map(|bits| l.word(bits)));
    sources.extend([l.select(adds, yes, no), l.source(2, Type::B64)?]);
    match has_a_in_registers {
        true => sources.extend(words(l, 1, 4)?),
        false => sources.push(l.source(1, Type::B64)?),
    }
    if is_sparse {
        sources.push(l.source(3, Type::B32)?);
        product.selector = Some(usize::from(
            l.choice(&mut 4, [0, if bits == 8 { 0 } else { 1 }])? && bits != 8,
        ));
    }
    for factor in product.factors.iter_mut().filter(|_| is_float) {
        factor.is_negated = l.choice(&mut next, [1, -1])?;
    }
    for factor in product
        .factors
        .iter_mut()
        .skip(has_a_in_registers.into())
        .filter(|_| bits == 16)
    {
        factor.is_transposed = l.choice(&mut next, [0, 1])?;
    }

    l.perform(Op {
        semantics: Role::WarpBarrier.into(),
        ..Op::new(GATHER, Effect::Waits, &[])
    });
    let first = l.builder.function.ops.len();
    if let Some(listing) = &mut l.builder.function.listing {
        listing.product = Some(product.clone());
    }
    l.stage(&sources);
    l.custom(None, &[], move |block, _, env| product.run(block, env));
    l.amend(|op| op.semantics.feeds_bulk_copies = [false, true]);
    l.assign_staged(count, Type::B32)?;
    // The rest of its operands may not be sums that are in flight.
    for (index, op) in l.builder.function.ops[first..].iter_mut().enumerate() {
        op.semantics.accumulates = index < count || op.semantics.role == Role::Unstage;
    }
    l.builder.function.is_asynchronous = true;
    Ok(())
}

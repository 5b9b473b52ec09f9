//! The addresses of a cluster's blocks, and its barrier.

use crate::exec::asynchrony::{in_block, split_shared};
use crate::exec::ops::control::BRANCH;
use crate::ir::{Class, Effect, Op, Reg, Role, Semantics};
use crate::isa::{Lowered, Lowering};
use crate::types::Type;

const ADDRESSES: &[&[Type]] = &[&[Type::U32, Type::U64]];

impl Lowering<'_, '_> {
    /// Has the blocks of a cluster run together.
    pub(in crate::isa) fn reach_cluster(&mut self) {
        let function = &mut self.builder.function;
        (function.uses_cluster, function.is_asynchronous) = (true, true);
    }

    /// The address that is the second operand, and its type.
    fn cluster_address(&mut self) -> Lowered<(Reg, Type)> {
        self.flag("shared::cluster");
        self.reach_cluster();
        let ty = self.ty(ADDRESSES)?;
        Ok((self.source(1, ty)?, ty))
    }
}

pub(in crate::isa) fn mapa(l: &mut Lowering<'_, '_>) -> Lowered {
    let ((address, ty), rank) = (l.cluster_address()?, l.source(2, Type::U32)?);
    let mapped = l.scalar(ty.class(), &[address, rank], |[address, rank, ..]| {
        in_block(address, rank)
    });
    l.assign(ty, mapped)
}

pub(in crate::isa) fn getctarank(l: &mut Lowering<'_, '_>) -> Lowered {
    let (address, _) = l.cluster_address()?;
    let rank = l.scalar(Class::Word, &[address], |[address, ..]| {
        split_shared(address).0 as u64
    });
    l.assign(Type::U32, rank)
}

/// `barrier.cluster`.
pub(in crate::isa) fn barrier(l: &mut Lowering<'_, '_>) -> Lowered {
    let waits = l.require(&["arrive", "wait"])? == "wait";
    l.flag("aligned");
    l.reach_cluster();
    l.branch_around();
    let semantics = Semantics {
        listens: true,
        ..Role::Arrival.into()
    };
    if !waits {
        let releases = l.one_of(&["release", "relaxed"]) != Some("relaxed");
        l.custom(None, &[], move |block, _, _| {
            block.arrive_in_cluster(releases)
        });
        l.amend(|op| op.semantics = semantics);
        return Ok(());
    }
    l.flag("acquire");
    let again = l.builder.new_label();
    l.builder.function.labels[again as usize] = l.builder.function.ops.len() as u32;
    let has_passed = l.custom(Some(Class::Pred), &[], |block, inst, _| {
        block.try_cluster_wait(inst);
        Ok(())
    });
    l.amend(|op| op.semantics = semantics);
    l.builder.push(Op {
        invert: true,
        immediate: again.into(),
        ..Op::new(BRANCH, Effect::Branch, &[has_passed])
    });
    Ok(())
}

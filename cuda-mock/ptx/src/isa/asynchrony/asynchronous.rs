//! Asynchronous copies.
//!
//! A copy completes at once, which is one of the orders that the hardware allows.

use crate::exec::asynchrony::AsyncNotice;
use crate::exec::{Notice, Shape};
use crate::isa::operand::Fit;
use crate::isa::{Lowered, Lowering};

use crate::Space;
use crate::syntax::Operand;
use crate::types::Type;

/// `cp.async`.
pub(in crate::isa) fn copy(l: &mut Lowering<'_, '_>) -> Lowered {
    let sizes: &[u64] = if l.require(&["ca", "cg"])? == "ca" {
        &[4, 8, 16]
    } else {
        &[16]
    };
    let (to_space, from_space) = (l.space(), l.space());
    if (to_space, from_space) != (Some(Space::Shared), Some(Space::Global)) {
        return l.invalid("it copies from `.global` to `.shared`");
    }
    let (to, from, size) = (
        l.address(0, to_space)?,
        l.address(1, from_space)?,
        l.literal(2)?,
    );
    if !sizes.contains(&size) {
        return l.invalid(format!("it cannot copy {size} bytes"));
    }
    let has_policy = l.statement.modifiers.contains(&"L2::cache_hint");
    let (all, none) = (l.word(size as u32), l.word(0));
    let read = match l.operand_count() > 3 + usize::from(has_policy) {
        false => all,
        true => match l.operand(3)? {
            ignore @ (Operand::Not(_)
            | Operand::Register(crate::syntax::Register { ty: Type::Pred, .. }, _)) => {
                let ignore = l.read(ignore, Type::Pred, Fit::Exact)?;
                l.select(ignore, none, all)
            }
            count => l.read(count, Type::U32, Fit::Exact)?,
        },
    };
    l.cache_hints(l.operand_count().max(4) - 1)?;
    let sources = [l.effective(to), l.effective(from), read];
    l.custom(None, &sources, move |block, inst, env| {
        let read = block.value(inst.sources[2]);
        if read.shape == Shape::Uniform && read.affine.base as u32 >= size as u32 {
            let to = inst.whole(inst.sources[0], to_space, size as u8);
            let from = inst.whole(inst.sources[1], from_space, size as u8);
            let is_done = match size {
                4 => block.copy_whole::<4>(&to, &from, env),
                8 => block.copy_whole::<8>(&to, &from, env),
                _ => block.copy_whole::<16>(&to, &from, env),
            };
            if is_done {
                return Ok(());
            }
        }
        for lane in block.active.lanes() {
            let [to, from, read] = [0, 1, 2].map(|index| block.lane(inst.sources[index], lane));
            let mut bytes = [0; 16];
            block.read_bytes(
                from_space,
                from,
                size as u8,
                &mut bytes[..read.min(size) as usize],
                lane,
                env,
            )?;
            block.write_bytes(to_space, to, &bytes[..size as usize], lane, env)?;
        }
        Ok(())
    });
    Ok(())
}

/// The instructions that group copies and wait for them.
pub(in crate::isa) fn group(l: &mut Lowering<'_, '_>) -> Lowered {
    let has = |name| l.statement.modifiers.contains(&name);
    let (is_bulk, commits, mut spared) = (has("bulk"), has("commit_group"), None);
    if has("wait_group") {
        l.one_of(&["read", "sync_restrict::proxy::async"]);
        spared = Some(u32::try_from(l.literal(0)?).unwrap_or(u32::MAX));
    }
    l.custom(None, &[], move |block, _, env| {
        block.notify(match (is_bulk, commits) {
            (true, true) => Notice::Async(AsyncNotice::BulkCommit),
            (true, false) => Notice::Async(AsyncNotice::BulkWait(spared.unwrap_or(0))),
            (false, true) => Notice::CopyCommit,
            (false, false) => Notice::CopyWait {
                spared,
                launch: env.launch,
            },
        });
        Ok(())
    });
    Ok(())
}

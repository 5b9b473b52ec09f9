//! Barriers in shared memory.

use crate::exec::asynchrony::{AsyncNotice, Mbarrier};
use crate::exec::ops::integer::{High, ShrU32};
use crate::exec::{MemoryOp, Notice};
use crate::ir::{Addressing, Class, Reg, Role, Semantics, Strength};
use crate::isa::operand::Fit;
use crate::isa::{Lowered, Lowering};
use crate::syntax::Operand;
use crate::types::Type;
use crate::{FaultKind, Space};

const LAYOUTS: &[&str] = &["layout::v0", "layout::v1"];

impl Lowering<'_, '_> {
    /// The barrier at operand `index`.
    fn mbarrier(&mut self, index: usize) -> Lowered<(Option<Space>, Reg)> {
        let space = self.space();
        if !matches!(space, None | Some(Space::Shared)) {
            return self.invalid("a barrier is in shared memory");
        }
        self.ty(&[&[Type::B64]])?;
        let address = self.address(index, space)?;
        Ok((address.space, self.effective(address)))
    }

    /// Marks the last operation as an atomic on a barrier.
    fn finish_arrival(&mut self, space: Option<Space>, waits: bool) {
        let has = |name| self.statement.modifiers.contains(&name);
        let semantics = Semantics {
            role: Role::Arrival,
            strength: Strength::Block,
            releases: !waits && !has("relaxed"),
            listens: waits,
            is_for_own_block: waits || has("shared") || has("shared::cta"),
            ..Semantics::default()
        };
        let addressing = Addressing {
            space,
            size: 8,
            align: 8,
            communicates: true,
        };
        self.amend(|op| (op.addressing, op.semantics) = (addressing, semantics));
    }
}

/// Lets each thread in turn change the barrier at operand `index`, and gives its old state.
/// `change` says why if a count is out of range.
fn update(
    l: &mut Lowering<'_, '_>,
    index: usize,
    argument: Reg,
    change: impl Fn(Mbarrier, u64) -> Result<Mbarrier, String> + Send + Sync + 'static,
) -> Lowered<Reg> {
    let ((space, address), ends_copies) = (l.mbarrier(index)?, l.opcode() == "cp");
    let state = l.custom(
        Some(Class::Wide),
        &[address, argument],
        move |block, inst, env| {
            if ends_copies {
                block.notify(Notice::CopyWait {
                    spared: None,
                    launch: env.launch,
                });
            }
            block.observe_access(inst, MemoryOp::Update, env);
            let mut arrive = |block: &mut crate::exec::Block, lane: usize| {
                let [address, argument] =
                    [0, 1].map(|source| block.lane(inst.sources[source], lane));
                let old = block
                    .change_mbarrier((space, address), lane, env, |old| change(old, argument))?;
                Ok(old.pack())
            };
            match inst.discards {
                true => block
                    .active
                    .lanes()
                    .try_for_each(|lane| arrive(block, lane).map(drop)),
                false => block.set_each(&inst.result, &mut arrive),
            }
        },
    );
    l.finish_arrival(space, false);
    Ok(state)
}

/// `cp.async.mbarrier.arrive`. The copies are done, so the arrival happens now; without
/// `.noinc` it is one that the barrier was just told to expect.
pub(in crate::isa) fn arrive_after_copies(l: &mut Lowering<'_, '_>) -> Lowered {
    let count = u32::from(l.flag("noinc"));
    let count = l.word(count);
    let arrive = |old: Mbarrier, count| Ok(old.arriving(count, 0)?.settled());
    update(l, 0, count, arrive).map(drop)
}

pub(in crate::isa) fn mbarrier(l: &mut Lowering<'_, '_>) -> Lowered {
    let operations = [
        "init",
        "inval",
        "expect_tx",
        "complete_tx",
        "arrive",
        "arrive_drop",
        "test_wait",
        "try_wait",
        "pending_count",
    ];
    let operation = l.require(&operations)?;
    l.one_of(&["release", "acquire", "relaxed"]);
    l.one_of(&["cta", "cluster"]);
    if l.statement.modifiers.contains(&"shared::cluster") {
        let gives_nothing =
            operation.starts_with("arrive") && matches!(l.operand(0)?, Operand::Sink);
        if !gives_nothing && !operation.ends_with("_tx") {
            return l.invalid(
                "a barrier in another block takes only arrivals with no result, and bytes",
            );
        }
    }
    match operation {
        "arrive" | "arrive_drop" => arrive(l, operation == "arrive_drop"),
        "test_wait" | "try_wait" => test(l, operation == "try_wait"),
        "init" => init(l),
        // It counts as an arrival, since `cuda::pipeline` orders it after other lanes' only by a vote.
        "inval" => {
            let nothing = l.word(0);
            update(l, 0, nothing, |_, _| Ok(Mbarrier::default())).map(drop)
        }
        "pending_count" => {
            l.flag("layout::v0");
            let state = l.ty(&[&[Type::B64]]).and_then(|ty| l.source(1, ty))?;
            let count = l.scalar(Class::Word, &[state], |[state, ..]| {
                Mbarrier::unpack(state).pending
            });
            l.assign(Type::U32, count)
        }
        _ => {
            let (bytes, expects) = (l.source(1, Type::U32)?, operation == "expect_tx");
            let sign = if expects { 1 } else { -1 };
            let change = move |old: Mbarrier, bytes: u64| old.expecting(sign * bytes as i64);
            update(l, 0, bytes, change).map(drop)
        }
    }
}

/// To set one up is a plain store.
fn init(l: &mut Lowering<'_, '_>) -> Lowered {
    let layout = u64::from(l.one_of(LAYOUTS) == Some("layout::v1"));
    let count = l.source(1, Type::U32)?;
    let (space, address) = l.mbarrier(0)?;
    l.custom(None, &[address, count], move |block, inst, env| {
        block.active.lanes().try_for_each(|lane| {
            let [address, count] = [0, 1].map(|source| block.lane(inst.sources[source], lane));
            if !(1..=Mbarrier::MOST).contains(&count) {
                let cause = format!("a count of {count} does not fit an mbarrier");
                return block.fail(lane, FaultKind::BarrierOverflow { cause });
            }
            let state = Mbarrier {
                expected: count,
                pending: count,
                layout,
                ..Mbarrier::default()
            };
            block.notify(Notice::Async(AsyncNotice::BarrierInit(address)));
            block.write_bytes(space, address, &state.pack().to_le_bytes(), lane, env)
        })
    });
    l.amend(|op| op.semantics.is_for_own_block = true);
    Ok(())
}

fn arrive(l: &mut Lowering<'_, '_>, drops: bool) -> Lowered {
    let expects = l.flag("expect_tx");
    l.flag("noComplete");
    let argument = if l.operand_count() > 2 {
        if !expects && l.literal(2).is_ok_and(|count| count == 0) {
            return l.invalid("the count must be positive");
        }
        l.source(2, Type::U32)?
    } else {
        l.word(1)
    };
    let change = move |old: Mbarrier, argument: u64| {
        let (count, bytes) = if expects {
            (1, argument)
        } else {
            (argument, 0)
        };
        (old.arriving(count, if drops { count } else { 0 })?).expecting(bytes as i64)
    };
    let state = update(l, 1, argument, change)?;
    l.assign(Type::B64, state)
}

fn test(l: &mut Lowering<'_, '_>, may_sleep: bool) -> Lowered {
    // Nothing reports to a barrier on an H100, so the two kinds of phase are one.
    let has_report = l.one_of(&["phase_type::primary", "phase_type::conditional"])
        == Some("phase_type::primary");
    let first = 1 + usize::from(has_report && !matches!(l.operand(1)?, Operand::Address(_)));
    let parity = match l.flag("parity") {
        true if l.literal(first + 1).is_ok_and(|parity| parity > 1) => {
            return l.invalid("a parity is 0 or 1");
        }
        true => l.source(first + 1, Type::U32)?,
        false => {
            let state = l.source(first + 1, Type::B64)?;
            let sources = [l.each::<High>(&[state]), l.word(31)];
            l.each::<ShrU32>(&sources)
        }
    };
    if may_sleep && l.operand_count() > first + 2 {
        l.source(first + 2, Type::U32)?;
    }
    let (space, address) = l.mbarrier(first)?;
    let has_passed = l.custom(Some(Class::Pred), &[address, parity], |block, inst, env| {
        block.observe_access(inst, MemoryOp::Update, env);
        block.try_mbarrier_wait(inst, env)
    });
    l.finish_arrival(space, true);
    if !has_report {
        return l.assign(Type::Pred, has_passed);
    }
    let ((passed, reported), value) = (l.pair(0)?, (first == 2).then_some(l.operand(1)?));
    for (target, ty) in [(reported, Type::Pred), (value, Type::B8)] {
        if let Some(target) = target {
            let nothing = l.immediate(ty.class(), 0);
            l.assign_to(target, ty, Fit::Exact, nothing)?;
        }
    }
    l.assign_to(passed, Type::Pred, Fit::Exact, has_passed)
}

/// `mbarrier.check_layout`.
pub(in crate::isa) fn check_layout(l: &mut Lowering<'_, '_>) -> Lowered {
    let (layout, nothing) = (u64::from(l.require(LAYOUTS)? == "layout::v1"), l.word(0));
    // It must not race with arrivals, so it counts as one that changes nothing and orders nothing.
    let state = update(l, 1, nothing, |old, _| Ok(old))?;
    l.amend(|op| op.semantics.releases = false);
    let found = l.scalar(Class::Pred, &[state], move |[state, ..]| {
        u64::from(Mbarrier::unpack(state).layout == layout)
    });
    l.assign(Type::Pred, found)
}

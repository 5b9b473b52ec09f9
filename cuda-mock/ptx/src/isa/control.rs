//! Branches, calls, barriers and the stack.

use super::operand::Fit;
use super::{Lowered, Lowering};
use crate::exec::Notice;
use crate::exec::ops::control::*;
use crate::exec::{Affine, Shape};
use crate::ir::{Class, Constant, Effect, Op, Signature, Span};
use crate::syntax::{Arity, Name, Number, Operand, Register};
use crate::types::Type;

/// The longest that `nanosleep` sleeps.
const MILLISECOND: u64 = 1_000_000;

pub(super) fn bra(l: &mut Lowering<'_, '_>) -> Lowered {
    l.flag("uni");
    let Operand::Unknown(name) = *l.operand(0)? else {
        return l.invalid("expected a label");
    };
    let immediate = l.builder.label(name, l.position).into();
    l.builder.push(match l.guard {
        Some((guard, invert)) => Op {
            invert,
            immediate,
            ..Op::new(BRANCH, Effect::Branch, &[guard])
        },
        None => Op {
            immediate,
            ..Op::new(JUMP, Effect::Jump, &[])
        },
    });
    Ok(())
}

pub(super) fn brx(l: &mut Lowering<'_, '_>) -> Lowered {
    l.flag("uni");
    l.branch_around();
    let index = l.source(0, Type::U32)?;
    let Operand::Name(Name::Table(table), 0) = *l.operand(1)? else {
        return l.invalid("expected a `.branchtargets` label");
    };
    l.builder.switch_targets += l.builder.function.tables[table as usize].len();
    l.perform(Op {
        immediate: table.into(),
        ..Op::new(SWITCH, Effect::Switch, &[index])
    });
    Ok(())
}

/// `ret`, `exit`, `trap` and `brkpt`.
pub(super) fn leave(l: &mut Lowering<'_, '_>) -> Lowered {
    l.branch_around();
    match l.opcode() {
        "ret" => {
            l.flag("uni");
            l.builder.leave();
        }
        "exit" => l.perform(Op::new(EXIT, Effect::Leaves, &[])),
        _ => l.perform(Op::new(TRAP, Effect::Leaves, &[])),
    }
    Ok(())
}

/// Where the values of a call are in the frame, and the registers among them.
fn passed<'a>(
    l: &mut Lowering<'_, 'a>,
    operands: &[Operand<'a>],
) -> Lowered<Vec<(Span, Option<Register>)>> {
    let pass = |operand: &Operand<'a>| {
        let register = match *operand {
            Operand::Name(Name::Frame(span), 0) => return Ok((span, None)),
            Operand::Register(register, "") => register,
            Operand::Sink => l.builder.declare(Type::B64, 1),
            Operand::Number(Number::Single(_)) => Register {
                first: l.read(operand, Type::F32, Fit::Exact)?,
                ty: Type::F32,
                elements: 1,
            },
            _ => Register {
                first: l.read(operand, Type::B64, Fit::Exact)?,
                ty: Type::B64,
                elements: 1,
            },
        };
        Ok((
            l.builder
                .reserve(register.ty.bytes().into(), 8, l.position)?,
            Some(register),
        ))
    };
    operands.iter().map(pass).collect()
}

pub(super) fn call(l: &mut Lowering<'_, '_>) -> Lowered {
    l.flag("uni");
    l.branch_around();
    let (frame_end, mut next) = (l.builder.frame_end, 0);
    let list = |l: &mut Lowering<'_, '_>, next: &mut usize| match l.statement.operands.get(*next) {
        Some((Operand::List(operands), _)) => {
            l.operand(*next)?;
            *next += 1;
            passed(l, operands)
        }
        _ => Ok(Vec::new()),
    };
    let results = list(l, &mut next)?;
    let callee = l.operand(next)?;
    let address = l.read(callee, Type::U64, Fit::Exact)?;
    next += 1;
    let arguments = list(l, &mut next)?;
    match *callee {
        Operand::Name(Name::Function(_, arity), _)
            if arity
                == (Arity {
                    results: results.len(),
                    arguments: arguments.len(),
                }) => {}
        Operand::Name(Name::Function(_, Arity { results, arguments }), _) => {
            return l.invalid(format!(
                "the function takes {arguments} arguments and has {results} results"
            ));
        }
        _ if matches!(l.operand(next)?, Operand::Name(..)) => {
            l.builder.function.calls_indirectly = true
        }
        _ => return l.invalid("an indirect call needs a prototype or a list of targets"),
    }
    let is_constant = |(_, register): &(Span, Option<Register>)| {
        register.is_some_and(|r| l.builder.origin(r.first) != crate::ir::RegisterKind::Declared)
    };
    if results.iter().any(is_constant) {
        return l.invalid("a result must go to a register or a parameter");
    }

    let transfer = |l: &mut Lowering<'_, '_>, values: &[(Span, Option<Register>)], stores| {
        values.iter().for_each(|&(span, register)| {
            register
                .into_iter()
                .for_each(|r| l.builder.transfer(span, r, stores))
        });
    };
    let spans = |values: &[(Span, _)]| values.iter().map(|value| value.0).collect();
    transfer(l, &arguments, true);
    l.perform(Op {
        opcode: crate::ir::Opcode::Call,
        immediate: l.builder.function.calls.len() as u64,
        ..Op::new(CALL, Effect::Waits, &[address])
    });
    l.builder.function.calls.push(Signature {
        arguments: spans(&arguments),
        results: spans(&results),
    });
    transfer(l, &results, false);
    l.builder.frame_end = frame_end;
    Ok(())
}

/// `bar` and `barrier`.
pub(super) fn barrier(l: &mut Lowering<'_, '_>) -> Lowered {
    l.flag("cta");
    let _same_for_every_thread = l.opcode() == "barrier" && l.flag("aligned");
    l.branch_around();
    let kind = l.require(&["sync", "arrive", "red"])?;
    let first = usize::from(kind == "red");
    let number = l.source(first, Type::U32)?;
    let has_count = kind == "arrive" || l.operand_count() > 1 + 2 * first;
    let count = if has_count {
        l.source(first + 1, Type::U32)?
    } else {
        l.word(0)
    };
    if l.known(number).is_some_and(|number| number > 15)
        || l.known(count).is_some_and(|count| count % 32 != 0)
    {
        return l.invalid("there are 16 barriers, and they count threads in multiples of 32");
    }
    let named = l.known(number).map_or(0, |number| number as u32 + 1);
    l.builder.function.barriers = l.builder.function.barriers.max(named);
    let vote = match kind {
        "red" => l.source(first + 1 + usize::from(has_count), Type::Pred)?,
        _ => l.builder.constant(Class::Pred, Constant::Immediate(0)),
    };
    let handler = match kind {
        "arrive" => ARRIVE,
        "sync" if !has_count && l.known(number).is_some() => SYNC_BLOCK,
        _ => SYNC,
    };
    l.perform(Op::new(handler, Effect::Waits, &[number, count, vote]));
    if kind != "red" {
        return Ok(());
    }
    let (reduce, ty): (fn(u32, u32) -> u32, _) = match l.require(&["popc", "and", "or"])? {
        "popc" => (|ayes, _| ayes, Type::U32),
        "and" => (|ayes, all| (ayes == all).into(), Type::Pred),
        _ => (|ayes, _| (ayes > 0).into(), Type::Pred),
    };
    l.ty(&[&[ty]])?;
    let result = l.custom(Some(ty.class()), &[], move |block, inst, _| {
        block.set_each(&inst.result, &mut |block, lane| {
            let (ayes, all) = block.tally(lane);
            Ok(reduce(ayes, all).into())
        })
    });
    l.assign(ty, result)
}

pub(super) fn nanosleep(l: &mut Lowering<'_, '_>) -> Lowered {
    let ty = l.ty(&[&[Type::U32]])?;
    let time = l.source(0, ty)?;
    l.custom(None, &[time], |block, inst, _| {
        block.idle_time += block
            .lane(inst.sources[0], block.active.first_lane())
            .min(MILLISECOND);
        block.polled = true;
        Ok(())
    });
    Ok(())
}

/// Launches run one after the other, so this matters only to the checks.
pub(super) fn griddepcontrol(l: &mut Lowering<'_, '_>) -> Lowered {
    let waits = l.flag("wait");
    if !waits {
        l.require(&["launch_dependents"])?;
    }
    l.custom(None, &[], move |block, _, _| {
        block.notify(if waits {
            Notice::DependencyWait
        } else {
            Notice::Trigger
        });
        Ok(())
    });
    Ok(())
}

/// `pmevent` and `setmaxnreg`, neither of which can change a result here.
pub(super) fn hint(l: &mut Lowering<'_, '_>) -> Lowered {
    if l.opcode() == "pmevent" {
        l.flag("mask");
        return l.literal(0).map(drop);
    }
    [&["inc", "dec"][..], &["sync"], &["aligned"], &["u32"]]
        .into_iter()
        .try_for_each(|names| l.require(names).map(drop))?;
    match l.literal(0)? {
        count @ 24..=256 if count.is_multiple_of(8) => Ok(()),
        _ => l.invalid("the count must be a multiple of 8, from 24 to 256"),
    }
}

/// `alloca`, `stacksave` and `stackrestore`. Threads in a frame share its size, so they all get
/// the most that any asks for.
pub(super) fn stack(l: &mut Lowering<'_, '_>) -> Lowered {
    let ty = l.ty(&[&[Type::U32, Type::U64]])?;
    if l.opcode() == "stackrestore" {
        let top = l.source(0, ty)?;
        l.custom(None, &[top], |block, inst, env| {
            let highest = block
                .active
                .lanes()
                .map(|lane| block.lane(inst.sources[0], lane))
                .max();
            block.release_local(highest.unwrap_or(0), env.launch);
            Ok(())
        });
        return Ok(());
    }
    let allocates = l.opcode() == "alloca";
    let size = if allocates {
        l.source(1, ty)?
    } else {
        l.word(0)
    };
    let align = if allocates && l.operand_count() > 2 {
        l.literal(2)?
    } else {
        8
    };
    if !align.is_power_of_two() || align > 1 << 23 {
        return l.invalid(format!("{align} is not a valid alignment"));
    }
    let address = l.custom(Some(Class::Wide), &[size], move |block, inst, _| {
        let size = block
            .active
            .lanes()
            .map(|lane| block.lane(inst.sources[0], lane))
            .max();
        let address = block.allocate_local(size.unwrap_or(0), align)?;
        block.set::<u64>(&inst.result, Shape::Uniform, Affine::uniform(address));
        Ok(())
    });
    let address = l.extend(address, Type::U64, ty.class());
    l.assign(ty, address)
}

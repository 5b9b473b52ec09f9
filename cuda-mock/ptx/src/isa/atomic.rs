//! Atomics.

use super::float::{Finish, extreme_of, numberwise};
use super::memory::{Elements, SCOPES};
use super::operand::{Address, Fit};
use super::{FLOATS, HALVES, Lowered, Lowering, UNTYPED, WIDES, WORDS};
use crate::Space;
use crate::exec::Handler;
use crate::exec::Home;
use crate::exec::MemoryOp;
use crate::exec::ops::atomic::Atomic;
use crate::exec::ops::float::propagated;
use crate::ir::{Addressing, Class, Detail, Op, Opcode, Ordered};
use crate::softfloat::{Exact, Rounding};
use crate::types::Type;
use std::sync::Arc;

/// What an atomic makes of the old value, its operands, and the [`Home`] of its memory.
/// An integer sum needs no description.
pub(super) fn combination(operation: &str, ty: Type) -> Detail {
    fn scalar(function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Detail {
        Detail::Scalar(Arc::new(function))
    }
    let (is_max, plain) = (operation == "max", Finish::default());
    match (operation, ty) {
        ("add", Type::F64) => scalar(|[old, b, _, home]| {
            let (old, b) = (f64::from_bits(old), f64::from_bits(b));
            // Global memory has an adder of its own, which leaves a NaN as it is.
            let nan = [b, old]
                .into_iter()
                .find(|value| value.is_nan() && home == Home::Global as u64);
            nan.unwrap_or(propagated(old + b, [old, b])).to_bits()
        }),
        ("add" | "add.noftz", Type::F32) => {
            let may_flush = operation == "add";
            scalar(move |[old, b, _, home]| {
                let flush = |bits| match may_flush && home == Home::Global as u64 {
                    true => crate::softfloat::F32.flush(bits),
                    false => bits,
                };
                let [old, b] = [old, b].map(|bits| f32::from_bits(flush(bits) as u32));
                flush(crate::exec::ops::float::canonical(old + b).to_bits().into())
            })
        }
        ("add", _) if ty.is_float() => {
            let sum = numberwise(ty, plain, |layout, [old, b, _]| {
                let nearest = Rounding::NearestEven;
                layout.round(
                    Exact::from(layout.value(old)).plus(layout.value(b), nearest),
                    nearest,
                )
            });
            // NVIDIA's compiler adds a pair in another block's memory as one integer.
            let is_pair = ty.bits() == 32;
            scalar(move |operands @ [old, b, _, home]| {
                match is_pair && home == Home::RemoteShared as u64 {
                    true => (old + b) & 0xFFFF_FFFF,
                    false => sum(operands),
                }
            })
        }
        (_, _) if ty.is_float() => scalar(numberwise(ty, plain, move |layout, [old, b, _]| {
            extreme_of(layout, [old, b], is_max, false)
        })),
        ("and", _) => scalar(|[old, b, ..]| old & b),
        ("or", _) => scalar(|[old, b, ..]| old | b),
        ("xor", _) => scalar(|[old, b, ..]| old ^ b),
        ("exch", _) => scalar(|[_, b, ..]| b),
        ("cas", _) => scalar(move |[old, b, c, _]| {
            if ty.integer(old) == ty.integer(b) {
                c
            } else {
                old
            }
        }),
        ("inc", _) => scalar(|[old, b, ..]| if old >= b { 0 } else { old + 1 }),
        ("dec", _) => scalar(|[old, b, ..]| if old == 0 || old > b { b } else { old - 1 }),
        ("min" | "max", _) => scalar(move |[old, b, ..]| {
            if (ty.integer(old) > ty.integer(b)) == is_max {
                old
            } else {
                b
            }
        }),
        _ => Detail::None,
    }
}

/// `atom`, `red` and `multimem.red`.
pub(super) fn atom(l: &mut Lowering<'_, '_>) -> Lowered {
    let returns = l.opcode() == "atom";
    l.one_of(if returns {
        &["relaxed", "release", "acquire", "acq_rel"]
    } else {
        &["relaxed", "release"]
    });
    l.one_of(SCOPES);
    let operations = [
        "and", "or", "xor", "add", "inc", "dec", "min", "max", "cas", "exch",
    ];
    let (space, operation, count) = (
        l.space(),
        l.require(&operations[..if returns { 10 } else { 8 }])?,
        l.vector_length(),
    );
    let ty = l.ty(match operation {
        "and" | "or" | "xor" => &[&[Type::B32, Type::B64]],
        "exch" => &[&[Type::B32, Type::B64, Type::B128]],
        "cas" => &[UNTYPED, &[Type::B128]],
        "inc" | "dec" => &[&[Type::U32]],
        "add" if count > 1 => &[HALVES, &[Type::F32]],
        "add" => &[WORDS, FLOATS, HALVES, &[Type::U64]],
        _ if count > 1 => &[HALVES],
        _ => &[WORDS, WIDES],
    })?;
    if HALVES.contains(&ty) && l.opcode() != "multimem" {
        l.require(&["noftz"])?;
    }
    let operation = match ty == Type::F32 && l.flag("noftz") {
        true => "add.noftz",
        false => operation,
    };
    if !matches!(space, None | Some(Space::Global | Space::Shared)) {
        return l.invalid("atomics work only on global and shared memory");
    }
    let first = usize::from(returns);
    l.cache_hints(first + 2 + usize::from(operation == "cas"))?;
    let address = l.address(first, space)?;
    if ty == Type::B128 {
        return exchange_128(l, address, operation == "cas");
    }
    let elements = Elements::new(l, address, ty, count, true)?;
    let handler = match (operation == "add" && !ty.is_float(), elements.size) {
        (true, 4) => Handler::of::<Atomic<u32, true>>(),
        (true, _) => Handler::of::<Atomic<u64, true>>(),
        (false, 2) => Handler::of::<Atomic<u16, false>>(),
        (false, 4) => Handler::of::<Atomic<u32, false>>(),
        (false, _) => Handler::of::<Atomic<u64, false>>(),
    };
    let commutes = !ty.is_float() && !matches!(operation, "cas" | "exch" | "inc" | "dec");
    let mut results = Vec::new();
    for (index, operand) in l.elements(first + 1, count)?.iter().enumerate() {
        let b = l.read(operand, ty, Fit::Exact)?;
        let c = if operation == "cas" {
            l.source(first + 2, ty)?
        } else {
            b
        };
        let mut op = Op {
            detail: combination(operation, ty),
            ..elements.op(index, handler, &[b, c])
        };
        if operation == "cas" {
            op.opcode = Opcode::CompareAndSwap;
        }
        if commutes && op.ordered == Ordered::Always {
            op.ordered = Ordered::IfResultUsed;
        }
        results.push(l.compute(ty.class(), op));
    }
    if returns {
        for (target, result) in l.elements(0, count)?.iter().zip(results) {
            l.assign_to(target, ty, Fit::Exact, result)?;
        }
    }
    Ok(())
}

/// `atom.cas.b128` and `atom.exch.b128`. Only one block at a time has the turn, which makes
/// them atomic within the launch.
fn exchange_128(l: &mut Lowering<'_, '_>, address: Address, compares: bool) -> Lowered {
    let mut values = Vec::new();
    for index in [2, 2 + usize::from(compares)] {
        let operand = l.operand(index)?;
        values.extend(l.halves(operand)?);
    }
    l.stage(&values);
    let (space, address) = (address.space, l.effective(address));
    l.custom(None, &[address], move |block, inst, env| {
        env.take_turn()?;
        block.observe_access(inst, MemoryOp::Update, env);
        block.polled = true;
        for lane in block.active.lanes() {
            let [expected, new] = [0, 2].map(|row| {
                u128::from(block.staged(row + 1, lane)) << 64 | u128::from(block.staged(row, lane))
            });
            let (address, mut old) = (block.lane(inst.sources[0], lane), [0; 16]);
            block.read_bytes(space, address, 16, &mut old, lane, env)?;
            let old = u128::from_le_bytes(old);
            if !compares || old == expected {
                block.write_bytes(space, address, &new.to_le_bytes(), lane, env)?;
            }
            block.set_staged(0, lane, old as u64);
            block.set_staged(1, lane, (old >> 64) as u64);
        }
        Ok(())
    });
    l.amend(|op| {
        (op.ordered, op.semantics.listens) = (Ordered::Always, true);
        op.addressing = Addressing {
            space,
            size: 16,
            align: 16,
            communicates: true,
        };
    });
    let target = l.operand(0)?;
    for (row, half) in l.halves(target)?.into_iter().enumerate() {
        let value = l.unstage(row, Class::Wide);
        l.write(half, value);
    }
    Ok(())
}

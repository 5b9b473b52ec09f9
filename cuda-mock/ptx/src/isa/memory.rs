//! Loads, stores and fences.

use super::builder::{load, store};
use crate::exec::Notice;

use super::operand::{Address, Fit};
use super::{BYTES, FLOATS, INTEGERS, Lowered, Lowering, UNTYPED};
use crate::Space;
use crate::exec::Handler;
use crate::ir::{Addressing, Constant, Effect, Op, Ordered, Reg};

use crate::syntax::{Name, Operand};
use crate::types::Type;
use std::sync::atomic;

const TYPES: &[&[Type]] = &[UNTYPED, INTEGERS, FLOATS, BYTES, &[Type::B8, Type::B128]];
pub(super) const SCOPES: &[&str] = &["cta", "cluster", "gpu", "sys"];

impl Lowering<'_, '_> {
    /// Takes the modifiers that only steer caches. `policy` is the operand that a hint adds.
    pub(super) fn cache_hints(&mut self, policy: usize) -> Lowered {
        if self.flag("L2::cache_hint") {
            self.source(policy, Type::B64)?;
        }
        let is_hint = |modifier: &str| {
            let Some(("L1" | "L2", hint)) = modifier.split_once("::") else {
                return false;
            };
            matches!(
                hint,
                "evict_normal"
                    | "evict_unchanged"
                    | "evict_first"
                    | "evict_last"
                    | "no_allocate"
                    | "64B"
                    | "128B"
                    | "256B"
            )
        };
        while self
            .take(|modifier| is_hint(modifier).then_some(()))
            .is_some()
        {}
        Ok(())
    }

    /// Takes the memory-order modifiers, and says whether the access is meant for other threads.
    fn communicates(&mut self, semantics: &str) -> Lowered<bool> {
        self.flag("mmio");
        match self.one_of(&["weak", "volatile", "relaxed", semantics]) {
            None | Some("weak") => Ok(false),
            Some("volatile") => Ok(true),
            Some(_) => self.require(SCOPES).map(|_| true),
        }
    }
}

/// The elements of one load, store or atomic.
pub(super) struct Elements {
    address: Address,
    pub size: u32,
    count: u32,
    communicates: bool,
}

impl Elements {
    pub(super) fn new(
        l: &Lowering<'_, '_>,
        address: Address,
        ty: Type,
        count: usize,
        communicates: bool,
    ) -> Lowered<Elements> {
        let (size, total) = (ty.bytes().min(8), ty.bytes() * count as u32);
        if total > 16 {
            return l.invalid("it cannot move more than 128 bits");
        }
        Ok(Elements {
            address,
            size,
            count: total / size,
            communicates,
        })
    }

    pub(super) fn op(&self, index: usize, handler: Handler, values: &[Reg]) -> Op {
        let Elements {
            address:
                Address {
                    base,
                    offset,
                    space,
                },
            size,
            count,
            communicates,
        } = *self;
        let align = if index == 0 { size * count } else { size };
        let others_can_see = communicates && matches!(space, None | Some(Space::Global));
        let mut op = Op {
            immediate: offset.wrapping_add(index as u64 * u64::from(size)),
            addressing: Addressing {
                space,
                size: size as u8,
                align: align as u8,
                communicates,
            },
            ordered: if others_can_see {
                Ordered::Always
            } else {
                Ordered::Never
            },
            ..Op::new(handler, Effect::Impure, &[base])
        };
        op.sources[1..]
            .iter_mut()
            .zip(values)
            .for_each(|(source, value)| *source = Some(*value));
        op
    }
}

/// Where a load of a kernel's argument by its name starts, if it stays within that argument.
fn argument_offset(l: &mut Lowering<'_, '_>, bytes: u32) -> Lowered<Option<u32>> {
    Ok(match l.operand(1)? {
        Operand::Address(inner) => match inner[..] {
            [Operand::Name(Name::Argument(span), offset)]
                if offset.saturating_add(bytes.into()) <= span.size.into() =>
            {
                Some(span.offset + offset as u32)
            }
            _ => None,
        },
        _ => None,
    })
}

/// `ld` and `ldu`.
pub(super) fn ld(l: &mut Lowering<'_, '_>) -> Lowered {
    let communicates =
        l.communicates("acquire")? | (l.one_of(&["ca", "cg", "cs", "lu", "cv"]) == Some("cv"));
    let (space, count, ty) = (l.space(), l.vector_length(), l.ty(TYPES)?);
    let _read_only = space == Some(Space::Global) && l.flag("nc");
    l.flag("proxy::readonly");
    l.cache_hints(2)?;
    let address = l.address(1, space)?;
    let mut elements = Elements::new(l, address, ty, count, communicates)?;
    let argument = argument_offset(l, elements.size * elements.count)?;
    let targets = l.elements(0, count)?;
    let overwrites_address =
        |target: &Operand<'_>| matches!(target, Operand::Register(r, _) if r.first == address.base);
    if count > 1 && targets.iter().any(overwrites_address) {
        elements.address.base = l.snapshot(address.base);
    }
    let element = |l: &mut Lowering<'_, '_>, index: usize| match argument {
        Some(offset) => {
            let constant = Constant::Argument {
                offset: offset + index as u32 * elements.size,
                size: elements.size as u8,
            };
            l.builder.constant(ty.class(), constant)
        }
        None => l.compute(ty.class(), elements.op(index, load(elements.size), &[])),
    };
    for (index, target) in targets.iter().enumerate() {
        if ty == Type::B128 {
            for (index, half) in l.halves(target)?.into_iter().enumerate() {
                let value = element(l, index);
                l.write(half, value);
            }
            continue;
        }
        // A load fills its word with zeros already.
        let register = l.target(target, ty, Fit::OrLarger)?;
        let widens = ty.bits() < 32 && !ty.is_signed();
        let value = element(l, index);
        match register {
            Some(register) if widens => {
                let value = l.extend(value, Type::U32, register.ty.class());
                l.write(register.first, value);
            }
            _ => l.assign_to(target, ty, Fit::OrLarger, value)?,
        }
    }
    Ok(())
}

pub(super) fn st(l: &mut Lowering<'_, '_>) -> Lowered {
    let communicates = l.communicates("release")?;
    l.one_of(&["wb", "cg", "cs", "wt"]);
    let (space, count, ty) = (l.space(), l.vector_length(), l.ty(TYPES)?);
    l.cache_hints(2)?;
    let address = l.address(0, space)?;
    if space == Some(Space::Const) {
        return l.invalid("constant memory cannot be written");
    }
    let elements = Elements::new(l, address, ty, count, communicates)?;
    for (index, operand) in l.elements(1, count)?.iter().enumerate() {
        if ty == Type::B128 {
            for (index, half) in l.halves(operand)?.into_iter().enumerate() {
                l.perform(elements.op(index, store(8), &[half]));
            }
        } else if !matches!(operand, Operand::Sink) {
            let value = l.read(operand, ty, Fit::OrLarger)?;
            l.perform(elements.op(index, store(elements.size), &[value]));
        }
    }
    Ok(())
}

/// `membar` and `fence`.
pub(super) fn fence(l: &mut Lowering<'_, '_>) -> Lowered {
    let mut space = None;
    if l.one_of(&["proxy", "alias", "mbarrier_init"]).is_some() {
        space = l.space();
        // There is only one way to memory here, so every proxy is in step.
        l.modifiers_left = 0;
        l.operands_seen = l.operand_count();
    } else if l.opcode() == "membar" {
        l.require(&["cta", "gl", "sys"])?;
    } else {
        l.one_of(&["sc", "acq_rel", "acquire", "release"]);
        l.one_of(&[
            "sync_restrict::shared::cta",
            "sync_restrict::shared::cluster",
        ]);
        l.require(SCOPES)?;
    }
    l.custom(None, &[], |block, inst, _| {
        block.notify(Notice::Fence(inst));
        atomic::fence(atomic::Ordering::SeqCst);
        Ok(())
    });
    l.amend(|op| op.addressing.space = space);
    Ok(())
}

/// `prefetch`, `prefetchu`, `applypriority` and `discard`, which only steer caches.
pub(super) fn cache_control(l: &mut Lowering<'_, '_>) -> Lowered {
    let space = l.space();
    if l.one_of(&["L1", "L2", "tensormap", "L1::32B"]) == Some("L1::32B") {
        l.require(&["valid_addr"])?;
    }
    l.cache_hints(1)?;
    l.address(0, space)?;
    if !l.opcode().starts_with("prefetch") {
        l.literal(1)?;
    }
    Ok(())
}

/// `createpolicy`. Nothing looks inside a cache policy.
pub(super) fn createpolicy(l: &mut Lowering<'_, '_>) -> Lowered {
    l.require(&["range", "fractional", "cvt"])?;
    l.space();
    l.flag("L2");
    l.cache_hints(1)?;
    let ty = l.ty(&[&[Type::B64]])?;
    l.operands_seen = l.operand_count().min(4);
    let policy = l.immediate(ty.class(), 0);
    l.assign(ty, policy)
}

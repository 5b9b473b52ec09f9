//! Moves between registers, and between address spaces.

use super::operand::Fit;
use super::{FLOATS, INTEGERS, Lowered, Lowering, UNTYPED};
use crate::Space;
use crate::exec::ops::integer::*;
use crate::exec::window;
use crate::ir::{Class, Reg, RegisterKind};
use crate::syntax::Operand;
use crate::types::{Kind, Type};

impl<'a> Lowering<'_, 'a> {
    /// Takes `.v2`, `.v4` or `.v8`.
    pub(super) fn vector_length(&mut self) -> usize {
        self.one_of(&["v2", "v4", "v8"])
            .map_or(1, |name| usize::from(name.as_bytes()[1] - b'0'))
    }

    /// The halves of a 128-bit register.
    pub(super) fn halves(&mut self, operand: &Operand<'a>) -> Lowered<[Reg; 2]> {
        match self.target(operand, Type::B128, Fit::Exact)? {
            Some(register) => Ok([register.first, Reg(register.first.0 + 1)]),
            None => Ok([Type::B64; 2].map(|ty| self.builder.declare(ty, 1).first)),
        }
    }

    /// Joins values of `ty` into one of up to 64 bits, with the first lowest.
    fn join(&mut self, parts: &[Reg], ty: Type) -> Reg {
        let (lower, upper) = parts.split_at(parts.len() / 2);
        if lower.is_empty() {
            return self.extend(parts[0], ty, ty.class());
        }
        let bits = lower.len() as u32 * ty.bits();
        let (lower, upper, shift) = (self.join(lower, ty), self.join(upper, ty), self.word(bits));
        if bits == 32 {
            return self.each::<Join>(&[lower, upper]);
        }
        let upper = self.each::<Shl32>(&[upper, shift]);
        self.each::<Or32>(&[lower, upper])
    }

    /// The value of `ty` that starts at bit `start` of `whole`.
    fn part(&mut self, whole: Reg, start: u32, ty: Type) -> Reg {
        let word = match self.builder.class(whole) {
            Class::Wide if ty.is_wide() => return whole,
            Class::Wide if start < 32 => self.each::<Low>(&[whole]),
            Class::Wide => self.each::<High>(&[whole]),
            _ => whole,
        };
        let shift = self.word(start % 32);
        if start.is_multiple_of(32) {
            word
        } else {
            self.each::<ShrU32>(&[word, shift])
        }
    }
}

/// The type of each of `count` parts of `ty`.
fn part_type(l: &Lowering<'_, '_>, ty: Type, count: usize) -> Lowered<Type> {
    match Type::untyped(ty.bits() / count.max(1) as u32) {
        Some(part) if ty.kind() == Kind::Bits && matches!(count, 2 | 4) => Ok(part),
        _ => l.invalid(format!(
            "a `.{}` does not split into {count} parts",
            ty.name()
        )),
    }
}

pub(super) fn mov(l: &mut Lowering<'_, '_>) -> Lowered {
    let (count, ty) = (
        l.vector_length(),
        l.ty(&[UNTYPED, INTEGERS, FLOATS, &[Type::Pred, Type::B128]])?,
    );
    if count > 1 {
        return move_vector(l, count, ty);
    }
    // The value, as one register or as the halves of 128 bits.
    let words = match l.operand(1)? {
        Operand::Vector(parts) if parts.len() != 1 => {
            let part = part_type(l, ty, parts.len())?;
            let parts = parts
                .iter()
                .map(|operand| l.read(operand, part, Fit::Exact))
                .collect::<Lowered<Vec<_>>>()?;
            let (lower, upper) = parts.split_at(if ty == Type::B128 { parts.len() / 2 } else { 0 });
            if lower.is_empty() {
                [l.join(upper, part); 2]
            } else {
                [l.join(lower, part), l.join(upper, part)]
            }
        }
        operand if ty == Type::B128 => l.halves(operand)?,
        operand => [l.read(operand, ty, Fit::Exact)?; 2],
    };
    match l.operand(0)? {
        Operand::Vector(targets) if targets.len() != 1 => {
            let part = part_type(l, ty, targets.len())?;
            // The first part may be the value itself, and so is assigned last.
            for (index, target) in targets.iter().enumerate().rev() {
                let start = index as u32 * part.bits();
                let value = l.part(words[start as usize / 64], start % 64, part);
                l.assign_to(target, part, Fit::Exact, value)?;
            }
            Ok(())
        }
        target if ty == Type::B128 => {
            let [lower, upper] = l.halves(target)?;
            l.write(upper, words[1]);
            l.write(lower, words[0]);
            Ok(())
        }
        target => l.assign_to(target, ty, Fit::Exact, words[0]),
    }
}

fn move_vector(l: &mut Lowering<'_, '_>, count: usize, ty: Type) -> Lowered {
    let mut values = Vec::new();
    match *l.operand(1)? {
        Operand::Unknown(name) if count == 4 => {
            for axis in ["x", "y", "z", "w"] {
                values.push(l.special(&format!("{name}.{axis}"), ty)?);
            }
        }
        _ => {
            for element in l.elements(1, count)? {
                let value = l.read(element, ty, Fit::Exact)?;
                values.push(l.snapshot(value));
            }
        }
    }
    l.elements(0, count)?
        .iter()
        .zip(values)
        .try_for_each(|(target, value)| l.assign_to(target, ty, Fit::Exact, value))
}

fn required_space(l: &mut Lowering<'_, '_>) -> Lowered<Space> {
    l.space()
        .map_or_else(|| l.invalid("it needs a state space"), Ok)
}

pub(super) fn cvta(l: &mut Lowering<'_, '_>) -> Lowered {
    if l.flag("u32") {
        return l.invalid("a generic address has 64 bits under `.address_size 64`");
    }
    let (from_generic, space, ty) = (l.flag("to"), required_space(l)?, l.ty(&[&[Type::U64]])?);
    let [mut address] = l.sources(ty)?;
    let base = window::base(space);
    if base != 0 {
        // As on the hardware, only the low half counts within a window.
        let low_half = l.like(address, u32::MAX.into());
        address = l.each::<And64>(&[address, low_half]);
        address = l.offset(address, if from_generic { 0 } else { base });
    }
    if space == Space::Const && !from_generic && l.builder.origin(address) == RegisterKind::Declared
    {
        address = l.widen_constant(address);
    }
    l.assign(ty, address)
}

pub(super) fn isspacep(l: &mut Lowering<'_, '_>) -> Lowered {
    let reaches_cluster = l.statement.modifiers.contains(&"shared::cluster");
    let ty = match l.operand(1)? {
        Operand::Register(register, _) if register.ty.bits() == 32 => Type::U32,
        _ => Type::U64,
    };
    let (space, address) = (required_space(l)?, l.source(1, ty)?);
    let result = l.custom(Some(Class::Pred), &[address], move |block, inst, env| {
        let constants: Vec<_> = env
            .launch
            .module
            .variables
            .iter()
            .zip(&*env.launch.variables)
            .filter(|(v, _)| v.is_const && matches!(space, Space::Const | Space::Global))
            .collect();
        block.set_each(&inst.result, &mut |block, lane| {
            let address = block.lane(inst.sources[0], lane);
            let is_const = || {
                constants
                    .iter()
                    .any(|&(variable, &base)| address.wrapping_sub(base) < variable.size as u64)
            };
            Ok(u64::from(match (space, window::resolve(address).0) {
                (Space::Const, _) => is_const(),
                (Space::Global, Space::Global) => !is_const(),
                // A kernel's arguments lie within the global window.
                (Space::Global, Space::Param) => true,
                (Space::Shared, Space::Shared) => reaches_cluster || !block.is_remote(address),
                (asked, actual) => asked == actual,
            }))
        })
    });
    l.assign(Type::Pred, result)
}

//! Checks instructions, and turns each into operations with at most one result.
//!
//! A lowering reads its operands as registers, computes in temporaries, and assigns its results
//! last. Only assignments and impure operations carry the instruction's guard.

mod address;
mod arithmetic;
mod asynchrony;
mod atomic;
mod builder;
mod control;
mod emit;
mod images;
mod matrices;
mod memory;
mod minimum;
mod movement;
mod multimem;
mod old;
mod operand;
mod semantics;
mod special;
mod table;
mod warp;

pub(crate) use builder::Builder;

use crate::FaultKind;
use crate::ParseError;
use crate::error::{Parsed, Position};
use crate::exec::ops::control::BRANCH;
use crate::ir::{Effect, Op, Reg};
use crate::syntax::Statement;
use crate::types::Type;
use arithmetic::{bits, compare, convert, float, function, integer, video};
use asynchrony::{asynchronous, bulk, cluster, mbarrier, tensor_copy, tensormap};
use images::{query, surface, texture};
use matrices::{matrix, rows, wgmma};

/// The newest architecture whose instructions are all known here.
const NEWEST_TARGET: u32 = 90;
/// The newest version whose forms are all known here.
const NEWEST_VERSION: (u32, u32) = (9, 0);

enum Refusal {
    /// No version or target allows it.
    Invalid(ParseError),
    /// It is invalid, unless a newer version or target has added it.
    Unknown(ParseError),
    /// It may well be valid, but cannot be run.
    Unsupported,
}

impl From<ParseError> for Refusal {
    fn from(error: ParseError) -> Refusal {
        Refusal::Invalid(error)
    }
}

type Lowered<T = ()> = Result<T, Refusal>;

/// One instruction on its way into a function.
struct Lowering<'s, 'a> {
    builder: &'s mut Builder<'a>,
    statement: &'s Statement<'a>,
    role: crate::ir::Role,
    /// A bit for each modifier that has not been taken.
    modifiers_left: u32,
    operands_seen: usize,
    /// Where the operand in hand is.
    position: Position,
    guard: Option<(Reg, bool)>,
    /// The label that threads which fail the guard jump to.
    skip: Option<u32>,
}

/// Adds an instruction to a function.
pub(crate) fn instruction<'a>(builder: &mut Builder<'a>, statement: &Statement<'a>) -> Parsed<()> {
    let spelled_out = old::spelled_out(statement, builder.header);
    let statement = spelled_out.as_ref().unwrap_or(statement);
    let Statement {
        position,
        opcode,
        ref modifiers,
        ..
    } = *statement;
    let Some(entry) = table::find(opcode, modifiers) else {
        return Err(position.error(format!("`{opcode}` is not a PTX instruction")));
    };
    if modifiers.len() >= u32::BITS as usize {
        return Err(position.error("too many modifiers"));
    }
    let modifiers_left = (1 << modifiers.len()) - 1;
    let mut lowering = Lowering {
        builder,
        statement,
        role: entry.role,
        modifiers_left,
        operands_seen: 0,
        position,
        guard: None,
        skip: None,
    };
    lowering.check_age(entry.since)?;
    let first = lowering.builder.function.ops.len();
    if let Some(guard) = &statement.guard {
        lowering.guard = Some(lowering.guard_of(guard)?);
    }
    let (start, guard) = (lowering.builder.function.ops.len(), lowering.guard);
    let header = lowering.builder.header;
    let is_newer = header.sm > NEWEST_TARGET || header.version > NEWEST_VERSION;
    match entry.lower.map_or(Err(Refusal::Unsupported), |lower| {
        lowering.run(entry.name, lower)
    }) {
        Ok(()) => {}
        Err(Refusal::Invalid(error)) => return Err(error),
        Err(Refusal::Unknown(error)) if !is_newer => return Err(error),
        Err(_) => {
            lowering.builder.function.ops.truncate(start);
            lowering.guard = guard;
            let instruction = lowering.name();
            lowering.custom(None, &[], move |block, _, _| {
                block.fail(
                    block.active.first_lane(),
                    FaultKind::Unsupported {
                        instruction: instruction.clone(),
                    },
                )
            });
        }
    }
    let skip = lowering.skip;
    if matches!(opcode, "mov" | "selp") {
        (builder.function.ops[start..].iter_mut()).for_each(|op| op.semantics.is_move = true);
    }
    if let Some(label) = skip {
        builder.function.labels[label as usize] = builder.function.ops.len() as u32;
    }
    if builder.function.listing.is_some() {
        crate::inspect::Listing::add(&mut builder.function, statement, first);
    }
    Ok(())
}

impl<'a> Lowering<'_, 'a> {
    fn run(&mut self, name: &str, lower: table::Lower) -> Lowered {
        name.split('.').skip(1).for_each(|part| _ = self.flag(part));
        lower(self)?;
        self.position = self.statement.position;
        if let Some(modifier) = self.take(Some) {
            return self.invalid(format!("`.{modifier}` is not allowed here"));
        }
        if let Some((_, position)) = self.statement.operands.get(self.operands_seen) {
            self.position = *position;
            return self.invalid("too many operands");
        }
        Ok(())
    }

    fn opcode(&self) -> &'a str {
        self.statement.opcode
    }

    /// The opcode with its modifiers.
    fn name(&self) -> String {
        self.statement
            .modifiers
            .iter()
            .fold(self.opcode().to_owned(), |name, modifier| {
                name + "." + modifier
            })
    }

    #[cold]
    fn error(&self, cause: impl std::fmt::Display) -> ParseError {
        self.position
            .error(format!("in `{}`: {cause}", self.name()))
    }

    fn invalid<T>(&self, cause: impl std::fmt::Display) -> Lowered<T> {
        Err(Refusal::Unknown(self.error(cause)))
    }

    /// Refuses a name that nothing declares. Only `mov` could read a new special register.
    fn undeclared<T>(&self, name: &str) -> Lowered<T> {
        let error = self.error(format!("`{name}` is not declared"));
        let may_be_special = self.opcode() == "mov" && name.starts_with('%') && name.contains('_');
        Err(if may_be_special {
            Refusal::Unknown(error)
        } else {
            Refusal::Invalid(error)
        })
    }

    /// Takes the first remaining modifier that `read` understands.
    fn take<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        for index in crate::exec::bits(self.modifiers_left) {
            if let Some(meaning) = read(self.statement.modifiers[index]) {
                self.modifiers_left &= !(1 << index);
                return Some(meaning);
            }
        }
        None
    }

    fn flag(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take(|modifier| names.contains(&modifier).then_some(modifier))
    }

    fn require(&mut self, names: &[&str]) -> Lowered<&'a str> {
        match self.one_of(names) {
            Some(name) => Ok(name),
            None => self.invalid(format!("it needs `.{}`", names.join("` or `."))),
        }
    }

    /// Takes the next type, which must be in one of the `allowed` groups.
    fn ty(&mut self, allowed: &[&[Type]]) -> Lowered<Type> {
        match self.take(Type::named) {
            Some(ty) if allowed.iter().any(|group| group.contains(&ty)) => Ok(ty),
            Some(ty) => self.invalid(format!("it does not take the type `.{}`", ty.name())),
            None => self.invalid("a type is missing"),
        }
    }

    /// Whether the instruction's last type is a float.
    fn is_float(&self) -> bool {
        self.statement
            .modifiers
            .iter()
            .rev()
            .find_map(|modifier| Type::named(modifier))
            .is_some_and(Type::is_float)
    }

    /// Turns the guard into a branch, for an instruction at which threads can wait or leave.
    fn branch_around(&mut self) {
        if let Some((guard, negated)) = self.guard.take() {
            let label = *self.skip.insert(self.builder.new_label());
            self.builder.push(Op {
                invert: !negated,
                immediate: label.into(),
                ..Op::new(BRANCH, Effect::Branch, &[guard])
            });
        }
    }
}

const UNTYPED: &[Type] = &[Type::B16, Type::B32, Type::B64];
const SIGNED: &[Type] = &[Type::S16, Type::S32, Type::S64];
const INTEGERS: &[Type] = &[
    Type::U16,
    Type::U32,
    Type::U64,
    Type::S16,
    Type::S32,
    Type::S64,
];
const WORDS: &[Type] = &[Type::U32, Type::S32];
const WIDES: &[Type] = &[Type::U64, Type::S64];
const BYTES: &[Type] = &[Type::U8, Type::S8];
const FLOATS: &[Type] = &[Type::F32, Type::F64];
const HALVES: &[Type] = &[Type::F16, Type::F16x2, Type::BF16, Type::BF16x2];

//! A function's instructions as they were written. Lowering keeps no trace of them.

use super::idioms::{Idiom, Idioms};
use super::value::{Format, Source, Value};
use crate::Space;
use crate::exec::ops::warpgroup::WarpgroupProduct;
use crate::ir::{Function, Location, Reg};
use crate::module::SymbolId;
use crate::syntax::{self, Name, Operand, Register};
use crate::types::Type;
use std::ops::Range;

pub(crate) struct Listing {
    pub(super) name: String,
    pub(super) statements: Vec<Statement>,
    /// That of the `wgmma` which is being lowered.
    pub product: Option<WarpgroupProduct>,
    idioms: Idioms,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// It works out floats, each from the same place in its operands.
    Arithmetic,
    /// Its results are made of its operands' bits.
    Move,
    Select,
    Shuffle,
    Product,
    Load,
    Store,
    /// An atomic, which is a sum of floats if `adds`.
    Atomic {
        adds: bool,
    },
    /// `cp.async`.
    Copy,
    /// A bulk copy to global memory.
    BulkStore,
    /// A jump, a return or a trap. Under a guard it has two ways.
    Jump,
    /// `brx`, with so many ways.
    Switch(usize),
    Call,
    Other,
}

/// Which threads of a warp give addresses, and what lies there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// Each has its own values.
    Own,
    /// So many give a row of a matrix each.
    Rows(usize),
    /// All give the start of one matrix.
    Matrix,
}

#[derive(Clone, Copy)]
pub(super) enum Base {
    Register(Reg),
    Symbol(SymbolId),
    Frame,
    Zero,
}

#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub base: Base,
    pub offset: u64,
    /// `None` for a generic address.
    pub space: Option<Space>,
}

pub(super) struct Statement {
    /// The opcode with its modifiers.
    pub name: String,
    pub location: Location,
    pub ops: Range<usize>,
    pub action: Action,
    pub guard: Option<(Reg, bool)>,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub pointers: Vec<Pointer>,
    pub shape: Shape,
    /// The bytes of each element at a pointer, and of all of one thread's.
    pub element_bytes: u64,
    pub bytes: u64,
    pub idiom: Option<Idiom>,
    pub product: Option<Box<WarpgroupProduct>>,
}

impl Statement {
    pub(super) fn opcode(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    pub(super) fn has(&self, modifier: &str) -> bool {
        self.name.split('.').any(|part| part == modifier)
    }

    fn reads(&self, register: Reg) -> bool {
        let is_base = |it: &Pointer| matches!(it.base, Base::Register(base) if base == register);
        self.inputs.iter().any(|it| it.register() == Some(register))
            || self.pointers.iter().any(is_base)
    }

    /// How many ways lead on from it, if there is a choice.
    pub(super) fn ways(&self) -> usize {
        match self.action {
            Action::Jump if self.guard.is_some() => 2,
            Action::Switch(ways) => ways,
            _ => 0,
        }
    }

    /// Whether it stands for nothing that the source says: compilers put these where it suits them.
    pub(super) fn is_plumbing(&self) -> bool {
        matches!(self.opcode(), "mov" | "cvta")
            || matches!(self.opcode(), "bra" | "ret") && self.guard.is_none()
            || self.name.contains(".param")
    }
}

impl Listing {
    pub(crate) fn new(name: &str) -> Box<Listing> {
        Box::new(Listing {
            name: name.into(),
            statements: Vec::new(),
            product: None,
            idioms: Idioms::default(),
        })
    }

    /// Whether this is an atomic that adds 1 to a word, and whose result nothing reads.
    pub(super) fn only_counts(&self, statement: &Statement) -> bool {
        let is_read = |register| self.statements.iter().any(|it| it.reads(register));
        statement.action == Action::Atomic { adds: false }
            && statement.has("add")
            && statement.bytes == 4
            && statement
                .inputs
                .iter()
                .any(|it| it.source == Source::Literal(1))
            && !statement
                .outputs
                .iter()
                .filter_map(Value::register)
                .any(is_read)
    }

    /// Lists the instruction that has just become the function's operations from `first` on.
    #[cold]
    pub(crate) fn add(function: &mut Function, written: &syntax::Statement<'_>, first: usize) {
        let Some(op) = function.ops.get(first) else {
            return;
        };
        let mut statement = describe(written, function, first..function.ops.len(), op.location);
        if let Some(listing) = &mut function.listing {
            statement.product = listing.product.take().map(Box::new);
            statement.idiom = listing.idioms.follow(&statement, &listing.statements);
            listing.statements.push(statement);
        }
    }
}

fn describe(
    written: &syntax::Statement<'_>,
    function: &Function,
    ops: Range<usize>,
    location: Location,
) -> Statement {
    let (opcode, modifiers) = (written.opcode, &written.modifiers);
    let has = |name| modifiers.contains(&name);
    let types = Vec::from_iter(modifiers.iter().filter_map(|name| Type::named(name)));
    let last = types.last().copied().unwrap_or(Type::B32);
    let action = action(written, function, &types);
    let count = |prefix| {
        let number = |name: &&str| name.strip_prefix(prefix)?.parse::<usize>().ok();
        modifiers.iter().find_map(number).unwrap_or(1)
    };
    let shape = match opcode {
        "ldmatrix" | "stmatrix" => Shape::Rows(8 * count('x').clamp(1, 4)),
        "wmma" => Shape::Matrix,
        _ => Shape::Own,
    };
    let mut statement = Statement {
        name: (modifiers.iter()).fold(opcode.to_owned(), |name, part| name + "." + part),
        location,
        ops,
        action,
        guard: match &written.guard {
            Some(Operand::Not(inner)) => register_of(inner).map(|guard| (guard, true)),
            guard => guard.as_ref().and_then(register_of).map(|it| (it, false)),
        },
        inputs: Vec::new(),
        outputs: Vec::new(),
        pointers: Vec::new(),
        shape,
        element_bytes: last.bytes().min(8).into(),
        bytes: match (shape, action, written.operands.get(2)) {
            (Shape::Rows(_), ..) => 16,
            (_, Action::Copy, Some((Operand::Number(size), _))) => {
                size.integer().unwrap_or(16).min(16)
            }
            _ => u64::from(last.bytes()) * count('v').min(8) as u64,
        },
        idiom: None,
        product: None,
    };

    let fragments = modifiers.iter().filter_map(|it| Format::of_fragment(it));
    let fragments = Vec::from_iter(fragments);
    let mut spaces = modifiers.iter().filter_map(|name| space(name));
    for (index, (operand, _)) in written.operands.iter().enumerate() {
        if let Operand::Address(inner) = operand {
            statement.pointers.extend(pointer(inner, spaces.next()));
            continue;
        }
        let ty = match (opcode, index) {
            ("cvt" | "set" | "tex" | "tld4", 0) | ("slct", 0..=2) => types.first().copied(),
            _ => None,
        };
        let ty = ty.unwrap_or(last);
        let format = match (action, &fragments[..]) {
            // `wmma` leaves out the type of halves.
            (Action::Product, &[d, c]) => [d, Format::of(Type::F16x2), c][index.div_ceil(2).min(2)],
            (Action::Product, all) => all.get(index).copied().unwrap_or(Format::Bits(32)),
            (_, &[only]) if shape == Shape::Matrix => only,
            _ if matches!(shape, Shape::Rows(_)) => Format::Bits(32),
            _ => Format::of(ty),
        };
        let mut values = Vec::new();
        collect(operand, (ty, format), index, &mut values);
        let is_written = |value: &Value| {
            let ops = &function.ops[statement.ops.clone()];
            index == 0
                && (ops.iter()).any(|op| op.result.is_some() && op.result == value.register())
        };
        let is_result = values.iter().any(is_written);
        if is_result {
            statement.outputs.extend(&values);
        }
        if !is_result || opcode == "wgmma" && has("mma_async") {
            statement.inputs.extend(values);
        }
    }
    statement
}

fn action(written: &syntax::Statement<'_>, function: &Function, types: &[Type]) -> Action {
    let has = |name| written.modifiers.contains(&name);
    let gives_floats = types.first().is_some_and(|ty| ty.is_float());
    match written.opcode {
        "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rcp" | "sqrt" | "rsqrt" | "sin"
        | "cos" | "lg2" | "ex2" | "tanh" | "min" | "max" | "abs" | "neg" | "copysign" | "cvt"
            if gives_floats =>
        {
            Action::Arithmetic
        }
        "cvt" if types.iter().any(|ty| ty.is_float()) => Action::Other,
        "mov" | "cvt" | "and" | "or" | "xor" | "lop3" | "prmt" | "shl" | "shr" | "shf" | "bfe"
        | "bfi" | "slct" => Action::Move,
        "selp" => Action::Select,
        "shfl" | "movmatrix" => Action::Shuffle,
        "mma" => Action::Product,
        "wmma" | "wgmma" if has("mma") || has("mma_async") => Action::Product,
        "wmma" if has("load") => Action::Load,
        "ld" | "ldu" | "ldmatrix" => Action::Load,
        "st" | "stmatrix" | "wmma" | "sust" => Action::Store,
        "atom" | "red" => Action::Atomic {
            adds: gives_floats && has("add"),
        },
        "cp" if has("bulk") => match written.modifiers.iter().find_map(|name| space(name)) {
            Some(Space::Global) if !has("prefetch") => Action::BulkStore,
            _ => Action::Other,
        },
        "cp" if has("ca") || has("cg") => Action::Copy,
        "bra" | "ret" | "exit" | "trap" => Action::Jump,
        "brx" => match written.operands.get(1) {
            Some((Operand::Name(Name::Table(table), _), _)) => {
                Action::Switch(function.tables[*table as usize].len())
            }
            _ => Action::Other,
        },
        "call" => Action::Call,
        _ => Action::Other,
    }
}

fn space(modifier: &str) -> Option<Space> {
    match modifier.split("::").next()? {
        "global" => Some(Space::Global),
        "shared" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "const" => Some(Space::Const),
        "param" => Some(Space::Param),
        _ => None,
    }
}

fn register_of(operand: &Operand<'_>) -> Option<Reg> {
    match operand {
        Operand::Register(register, _) => Some(register.first),
        _ => None,
    }
}

/// A texture's or a tensor's coordinates are no pointer.
fn pointer(inner: &[Operand<'_>], space: Option<Space>) -> Option<Pointer> {
    let (base, offset, space) = match *inner {
        [Operand::Register(register, _)] => (Base::Register(register.first), 0, space),
        [Operand::Offset(register, offset)] => (Base::Register(register.first), offset, space),
        [Operand::Number(number)] => (Base::Zero, number.integer()?, space),
        [Operand::Name(Name::Variable(symbol, own), offset)] => {
            (Base::Symbol(symbol), offset, Some(own))
        }
        [Operand::Name(Name::Frame(span), offset)] => {
            let offset = offset.wrapping_add(span.offset.into());
            (Base::Frame, offset, Some(Space::Local))
        }
        _ => return None,
    };
    Some(Pointer {
        base,
        offset,
        space,
    })
}

fn collect(operand: &Operand<'_>, of: (Type, Format), index: usize, values: &mut Vec<Value>) {
    let (ty, format) = of;
    let mut add = |source, format| {
        values.push(Value {
            source,
            format,
            operand: index,
        })
    };
    match operand {
        Operand::Register(Register { first, ty, .. }, _) => {
            let own = Format::of(*ty);
            let format = match format {
                _ if *ty == Type::Pred => own,
                Format::Floats(..) if format.bits() <= ty.bits() => format,
                Format::Bits(_) | Format::Unsigned(_) if ty.is_float() => own,
                Format::Floats(..) | Format::Predicate => own,
                _ => format.resized(own.bits()),
            };
            add(Source::Register(*first), format);
            if *ty == Type::B128 {
                add(Source::Register(Reg(first.0 + 1)), format);
            }
        }
        Operand::Number(number) => match number.bits(ty) {
            Some(bits) if ty != Type::B128 => add(Source::Literal(bits), Format::of(ty)),
            _ => add(
                Source::Literal(number.integer().unwrap_or(0)),
                Format::Signed(64),
            ),
        },
        Operand::Not(inner) | Operand::Negated(inner) => collect(inner, of, index, values),
        Operand::Pair(pair) => pair.iter().for_each(|it| collect(it, of, index, values)),
        Operand::Vector(all) | Operand::List(all) => {
            all.iter().for_each(|it| collect(it, of, index, values))
        }
        _ => {}
    }
}

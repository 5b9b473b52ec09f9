//! The executor's own part of the generic address space.

use crate::module::{Definition, SymbolId};
use crate::{Launch, Module, Space};

pub(crate) const FIRST: u64 = 1 << 56;
const SIZE: u64 = 1 << 32;
pub(crate) const SHARED: u64 = FIRST;
pub(crate) const LOCAL: u64 = FIRST + SIZE;
pub(crate) const PARAM: u64 = FIRST + 2 * SIZE;
pub(crate) const WORKSPACE: u64 = FIRST + 3 * SIZE;
const FUNCTIONS: u64 = FIRST + 4 * SIZE;
/// The first shared address, as on an H100.
pub(crate) const SHARED_START: u32 = 1024;
/// The first local address, which leaves null invalid.
pub(crate) const LOCAL_START: u32 = 4096;

/// The space of a generic address, and the address within that space.
#[inline(always)]
pub(crate) fn resolve(address: u64) -> (Space, u64) {
    match address - address % SIZE {
        SHARED => (Space::Shared, address % SIZE),
        LOCAL => (Space::Local, address % SIZE),
        PARAM => (Space::Param, address % SIZE),
        _ => (Space::Global, address),
    }
}

/// What turns an address in `space` into a generic one.
pub(crate) fn base(space: Space) -> u64 {
    match space {
        Space::Shared => SHARED,
        Space::Local => LOCAL,
        Space::Param => PARAM,
        _ => 0,
    }
}

pub(crate) fn function(symbol: SymbolId) -> u64 {
    FUNCTIONS + u64::from(symbol) * 16
}

pub(crate) fn callee(address: u64, module: &Module) -> Definition {
    let offset = address.wrapping_sub(FUNCTIONS);
    match module
        .symbols
        .get((offset / 16) as usize)
        .filter(|_| offset.is_multiple_of(16))
    {
        Some(&Definition::Alias(symbol)) => module.symbols[symbol as usize],
        definition => definition.copied().unwrap_or(Definition::Missing),
    }
}

/// A symbol's address in its own space, or its handle.
pub(crate) fn symbol(symbol: SymbolId, shared_origin: u64, launch: &Launch) -> u64 {
    let kernel = launch.entry();
    let first = shared_origin + u64::from(SHARED_START);
    match launch.module.symbols[symbol as usize] {
        Definition::Missing => 0,
        Definition::Variable(index) => launch.variables[index],
        Definition::Shared { .. } => {
            match kernel.shared.binary_search_by_key(&symbol, |entry| entry.0) {
                Ok(index) => first + u64::from(kernel.shared[index].1),
                Err(_) => shared_origin,
            }
        }
        Definition::DynamicShared { .. } => first + kernel.shared_bytes as u64,
        Definition::Function(_) | Definition::Alias(_) | Definition::Builtin(_) => function(symbol),
        Definition::Texture(index) => launch.texture_references.get(index).copied().unwrap_or(0),
        Definition::Surface(index) => launch.surface_references.get(index).copied().unwrap_or(0),
    }
}

/// The whole address of the `.const` byte whose address ends in these 32 bits. Any other
/// address stays as it is.
pub(crate) fn whole_constant(address: u64, launch: &Launch) -> u64 {
    if address >> 32 != 0 {
        return address;
    }
    let variables = launch.module.variables.iter().zip(&*launch.variables);
    let distance = |base: u64| i64::from(address.wrapping_sub(base) as i32);
    // A pointer may lie a little outside its variable until an offset is added.
    let nearest = variables
        .filter(|(variable, _)| variable.is_const)
        .min_by_key(|&(variable, &base)| {
            (-distance(base)).max(distance(base) - variable.size as i64)
        });
    nearest.map_or(address, |(_, &base)| {
        base.wrapping_add_signed(distance(base))
    })
}

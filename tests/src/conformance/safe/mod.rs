//! Cases that are about the safe API.

mod adoption;
mod buffer;
mod callback;
mod change;
mod code;
mod event;
mod fault;
mod flag;
mod green;
mod hazards;
mod image;
mod launch;
mod module;
mod order;
mod replay;
mod reuse;
mod scratch;
mod sharing;
mod tensor_map;

use super::Case;

pub(super) const MODULES: &[&[Case]] = &[
    adoption::CASES,
    buffer::CASES,
    callback::CASES,
    change::CASES,
    code::CASES,
    event::CASES,
    fault::CASES,
    flag::CASES,
    green::CASES,
    hazards::CASES,
    image::CASES,
    launch::CASES,
    module::CASES,
    order::CASES,
    replay::CASES,
    reuse::CASES,
    scratch::CASES,
    sharing::CASES,
    tensor_map::CASES,
];

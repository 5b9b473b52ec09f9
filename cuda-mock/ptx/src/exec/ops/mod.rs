//! What operations do to a block.
//!
//! Common operations are types, from which [`Handler::of`] makes vectorised code. Rare ones are
//! closures that `lower` writes, and that [`SCALAR`] and [`CUSTOM`] call.

pub(crate) mod atomic;
pub(crate) mod compare;
pub(crate) mod control;
pub(crate) mod cube;
pub(crate) mod float;
mod formula;
pub(crate) mod fragment;
pub(crate) mod integer;
pub(crate) mod lanewise;
pub(crate) mod memory;
mod printf;
mod rows;
pub(crate) mod sample;
mod system;
pub(crate) mod tensor;
pub(crate) mod tensor_copy;
pub(crate) mod tensor_walk;
pub(crate) mod texel;
mod tiles;
pub(crate) mod vector;
pub(crate) mod warp;
pub(crate) mod warpgroup;

pub(crate) use system::call_builtin;
pub(crate) use tiles::Operands;

use crate::exec::{
    Affine, Block, Environment, Flow, Handler, Lane, Operation, Row, Shape, WARP, bits,
};
use crate::ir::{Class, Detail, Inst, ScalarFn};

/// Calls a [`Detail::Custom`].
pub(crate) const CUSTOM: Handler = Handler::plain(|block, inst, env| match &inst.detail {
    Detail::Custom(run) => run(block, inst, env),
    _ => Ok(()),
});

/// Copies a source that is no predicate to the staging row that the immediate names.
pub(crate) const STAGE: Handler = Handler::of::<Stage>();
/// The reverse.
pub(crate) const UNSTAGE: Handler = Handler::of::<Unstage>();

struct Stage;

impl Operation for Stage {
    #[inline(always)]
    fn run<const AVX2: bool>(block: &mut Block, inst: &Inst, _: &mut Environment<'_>) -> Flow {
        #[inline(always)]
        fn stage<T: Lane>(block: &mut Block, inst: &Inst) {
            let (rows, warps) = (block.rows::<T>(inst.sources[0], 0), block.active_warps);
            let staged = block
                .staged_row(inst.immediate as usize)
                .as_chunks_mut::<WARP>()
                .0;
            for warp in bits(warps) {
                let (row, staged) = (rows.row(warp), &mut staged[warp]);
                for lane in 0..WARP {
                    staged[lane] = row[lane].bits();
                }
            }
        }
        match block.value(inst.sources[0]).class {
            Class::Wide => stage::<u64>(block, inst),
            _ => stage::<u32>(block, inst),
        }
        Ok(())
    }
}

struct Unstage;

impl Operation for Unstage {
    #[inline(always)]
    fn run<const AVX2: bool>(block: &mut Block, inst: &Inst, _: &mut Environment<'_>) -> Flow {
        if block.value(inst.result.slot).class != Class::Word {
            block.unstage(inst.immediate as usize, &inst.result);
            return Ok(());
        }
        let (output, warps) = (block.output::<u32>(&inst.result), block.active_warps);
        let staged = block
            .staged_row(inst.immediate as usize)
            .as_chunks::<WARP>()
            .0;
        for warp in bits(warps) {
            let (staged, mut row) = (&staged[warp], [0; WARP]);
            for lane in 0..WARP {
                row[lane] = staged[lane] as u32;
            }
            output.put(warp, 0, row);
        }
        block.charge_lane_by_lane();
        block.commit(&inst.result, output);
        Ok(())
    }
}

/// Calls a [`Detail::Scalar`] for each active lane. No operand is a predicate, and the immediate
/// counts the sources.
pub(crate) const SCALAR: Handler = Handler::plain(|block, inst, _| {
    match &inst.detail {
        Detail::Scalar(function) if block.value(inst.result.slot).class == Class::Wide => {
            scalar::<u64>(block, inst, &**function);
        }
        Detail::Scalar(function) => scalar::<u32>(block, inst, &**function),
        _ => {}
    }
    Ok(())
});

fn scalar<T: Lane>(block: &mut Block, inst: &Inst, function: &ScalarFn) {
    let sources = &inst.sources[..inst.immediate as usize];
    if sources
        .iter()
        .all(|&slot| block.value(slot).shape == Shape::Uniform)
    {
        let result = function(std::array::from_fn(|i| {
            sources.get(i).map_or(0, |&slot| block.lane(slot, 0))
        }));
        return block.set::<T>(&inst.result, Shape::Uniform, Affine::uniform(result));
    }
    block.charge_lane_by_lane();
    let (mut words, mut wides) = ([None; 4], [None; 4]);
    for (position, &slot) in sources.iter().enumerate() {
        match block.value(slot).class {
            Class::Wide => wides[position] = Some(block.rows::<u64>(slot, position)),
            _ => words[position] = Some(block.rows::<u32>(slot, position)),
        }
    }
    let output = block.output::<T>(&inst.result);
    let mut inputs: [Row<u64>; 4] = [[0; WARP]; 4];
    for warp in bits(block.active_warps) {
        for (position, input) in inputs.iter_mut().enumerate() {
            if let Some(rows) = wides[position] {
                *input = rows.row(warp);
            } else if let Some(rows) = words[position] {
                input
                    .iter_mut()
                    .zip(rows.row(warp))
                    .for_each(|(to, from)| *to = from.into());
            }
        }
        for lane in bits(block.active.0[warp]) {
            let [a, b, c, d] = &inputs;
            output.put(
                warp,
                lane,
                [T::from_bits(function([a[lane], b[lane], c[lane], d[lane]]))],
            );
        }
    }
    block.commit(&inst.result, output);
}

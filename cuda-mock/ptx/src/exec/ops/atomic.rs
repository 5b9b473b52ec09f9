//! Atomics. Those on global memory are the host's own, so that other cores can join in.

use super::memory::Element;
use crate::Space;
use crate::exec::Home;
use crate::exec::MemoryOp;
use crate::exec::{
    Affine, Block, Environment, Flow, Lane, Operation, Places, Rows, Scattered, Shape, WARP, bits,
};
use crate::ir::{Detail, Inst, ScalarFn};
use std::marker::PhantomData;

/// An atomic: a sum if `ADDS`, else what a [`Detail::Scalar`] makes of the old value, the second
/// and third source, and whether the memory is shared.
pub(crate) struct Atomic<E, const ADDS: bool>(PhantomData<E>);

impl<E: Element, const ADDS: bool> Atomic<E, ADDS> {
    /// What a warp's atomics count for towards a hang, since they run a thread at a time.
    const COST: u64 = 2;

    /// The old value, if all threads do the same to one place and that changes nothing, as while
    /// they wait for a lock.
    #[inline(always)]
    fn unchanged(block: &Block, inst: &Inst, places: Places, combine: &ScalarFn) -> Option<u64> {
        let [address, b, c] = [0, 1, 2].map(|index| block.value(inst.sources[index]));
        if inst.discards
            || [address, b, c]
                .iter()
                .any(|value| value.shape != Shape::Uniform)
        {
            return None;
        }
        let lane = block.active.first_lane();
        let place: *mut E = places.at(lane / WARP, lane);
        // SAFETY: the place was checked, and is aligned.
        let old = place
            .is_aligned()
            .then(|| unsafe { E::update(place, |old| old) })?
            .widen()
            .bits();
        let [b, c] = [b, c].map(|value| E::Lane::from_bits(value.affine.base).bits());
        let new = match ADDS {
            true => old.wrapping_add(b),
            false => combine([old, b, c, block.home_of(place.cast()) as u64]),
        };
        (E::narrow(new).widen().bits() == old).then_some(old)
    }

    /// Sums in the block's own memory, whose old values nobody wants.
    #[inline(always)]
    fn tally<A: Lane>(block: &Block, places: Scattered<A>, values: Rows<E::Lane>) {
        for warp in bits(block.full_warps) {
            for lane in 0..WARP {
                let place = places.at::<E>(warp, lane);
                let add = |old: E| {
                    E::narrow(
                        old.widen()
                            .bits()
                            .wrapping_add(values.get(warp, lane).bits()),
                    )
                };
                // SAFETY: the lane is active, so its place was checked.
                unsafe { place.write_unaligned(add(place.read_unaligned())) };
            }
        }
    }
}

impl<E: Element, const ADDS: bool> Operation for Atomic<E, ADDS> {
    #[inline(always)]
    fn run<const AVX2: bool>(block: &mut Block, inst: &Inst, env: &mut Environment<'_>) -> Flow {
        let combine: &ScalarFn = match &inst.detail {
            Detail::Scalar(combine) => &**combine,
            _ => &|[old, ..]| old,
        };
        if inst.ordered {
            env.take_turn()?;
        }
        block.observe_access(inst, MemoryOp::Update, env);
        let places = block.scattered_places(inst, true, env)?;
        block.polled |= !inst.discards;
        if let Some(old) = Self::unchanged(block, inst, places, combine) {
            block.set::<E::Lane>(&inst.result, Shape::Uniform, Affine::uniform(old));
            return Ok(());
        }
        let b = block.rows::<E::Lane>(inst.sources[1], 1);
        let c = if ADDS {
            b
        } else {
            block.rows::<E::Lane>(inst.sources[2], 2)
        };
        let mut warps = block.active_warps;
        if ADDS && inst.discards && inst.addressing.space == Some(Space::Shared) {
            match places {
                Places::Words(places) => Self::tally(block, places, b),
                Places::Wides(places) => Self::tally(block, places, b),
            }
            warps &= !block.full_warps;
        }
        block.extra_cost += u64::from(warps.count_ones()) * Self::COST;
        let output = if inst.discards {
            None
        } else {
            Some(block.output::<E::Lane>(&inst.result))
        };
        for warp in bits(warps) {
            for lane in bits(block.active.0[warp]) {
                let place: *mut E = places.at(warp, lane);
                let (b, c, home) = (
                    b.get(warp, lane).bits(),
                    c.get(warp, lane).bits(),
                    block.home_of(place.cast()),
                );
                let update = |old: u64| {
                    if ADDS {
                        old.wrapping_add(b)
                    } else {
                        combine([old, b, c, home as u64])
                    }
                };
                // SAFETY: the place was checked, and the atomic path is taken only if it is aligned.
                let old = unsafe {
                    if home != Home::Global || !place.is_aligned() {
                        let old = place.read_unaligned();
                        place.write_unaligned(E::narrow(update(old.widen().bits())));
                        old
                    } else {
                        E::update(place, update)
                    }
                };
                if let Some(output) = &output {
                    output.put(warp, lane, [old.widen()]);
                }
            }
        }
        if let Some(output) = output {
            block.commit(&inst.result, output);
        }
        Ok(())
    }
}

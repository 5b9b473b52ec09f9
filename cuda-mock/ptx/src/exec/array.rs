//! Whether an access keeps to the array that its address comes from.

use super::{Affine, Block, Lane, Shape, WARP, bits, multiversion, select};
use crate::ir::{Array, Class, Inst, Pointer, Span};
use crate::module::Definition;
use crate::{Launch, Space};
use std::ops::Range;

impl Block {
    /// What a pointer of the selected frame means outside it.
    #[inline(always)]
    pub(crate) fn resolve(&self, array: Array) -> Pointer {
        let frame = &self.frames[self.frame];
        let array = Some(match array {
            Array::Argument(number) => {
                return (frame.pointers.get(usize::from(number)).copied()).unwrap_or_default();
            }
            Array::Local(span) => Array::Local(Span {
                offset: frame.base + span.offset,
                ..span
            }),
            symbol => symbol,
        });
        Pointer {
            array,
            is_rounded: false,
        }
    }

    /// Tells a frame of the arguments that a call of the selected one gives it.
    pub(super) fn pass_pointers(&mut self, call: usize, callee: usize) {
        let mut pointers = std::mem::take(&mut self.frames[callee].pointers);
        pointers.clear();
        pointers.extend(
            self.frames[self.frame].code.pointers[call]
                .iter()
                .map(|own| {
                    let mut pointer = own
                        .array
                        .map(|array| self.resolve(array))
                        .unwrap_or_default();
                    pointer.is_rounded |= own.is_rounded;
                    pointer
                }),
        );
        self.frames[callee].pointers = pointers;
    }

    /// The array's space, and its addresses there. A variable of global memory is an allocation,
    /// and has none.
    #[inline(always)]
    pub(crate) fn bounds_of(&self, array: Array, launch: &Launch) -> Option<(Space, Range<u32>)> {
        let (space, start, size) = match self.resolve(array).array? {
            Array::Argument(_) => return None,
            Array::Local(span) => (Space::Local, span.offset, span.size),
            Array::Symbol(symbol) => {
                let size = match launch.module.symbols[symbol as usize] {
                    Definition::Shared { size, .. } => size,
                    Definition::DynamicShared { .. } => launch.dynamic_shared,
                    _ => return None,
                };
                (Space::Shared, self.address_of(symbol, launch) as u32, size)
            }
        };
        Some((space, start..start + size))
    }

    /// Whether the first source plus the immediate may be outside the array in some active thread.
    /// An address within a window differs from a generic one only above its low 32 bits.
    #[inline(always)]
    pub(super) fn may_leave(&mut self, array: Array, inst: &Inst, launch: &Launch) -> bool {
        let Some((_, bounds)) = self.bounds_of(array, launch) else {
            return false;
        };
        let Some(last) = (bounds.len() as u32).checked_sub(inst.addressing.size.into()) else {
            return true;
        };
        let lowest = bounds.start.wrapping_sub(inst.immediate as u32);
        let value = self.value(inst.sources[0]);
        if value.shape == Shape::Uniform {
            return (value.affine.base as u32).wrapping_sub(lowest) > last;
        }
        if value.shape == Shape::Affine {
            let offset = (value.affine).plus(&Affine::uniform(lowest.wrapping_neg().into()));
            let range = self.geometry.word_range(&offset, false);
            if range.is_some_and(|(_, high)| high <= last.into()) {
                return false;
            }
        }
        last < match value.class {
            Class::Wide => self.furthest::<u64>(inst, lowest),
            _ => self.furthest::<u32>(inst, lowest),
        }
    }

    multiversion! {
        /// The greatest distance of an active thread's first source from `lowest`.
        fn furthest<T: Lane>(block, inst: &Inst, lowest: u32) -> u32 {
            let (rows, mut furthest) = (block.rows::<T>(inst.sources[0], 0), [0u32; WARP]);
            for warp in bits(block.active_warps) {
                let (addresses, mut row) = (rows.row(warp), [0; WARP]);
                for lane in 0..WARP {
                    row[lane] = (addresses[lane].bits() as u32).wrapping_sub(lowest);
                }
                if block.active.0[warp] != u32::MAX {
                    row = select(block.active.0[warp], &row, &[0; _]);
                }
                for lane in 0..WARP {
                    furthest[lane] = furthest[lane].max(row[lane]);
                }
            }
            let mut most = 0;
            for distance in furthest {
                most = most.max(distance);
            }
            most
        }
    }
}

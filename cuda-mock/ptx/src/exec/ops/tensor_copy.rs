//! Copies between a tensor in global memory and a tile in shared memory.

use super::tensor_walk::{PIECE, Rows, TensorCopy};
use crate::exec::asynchrony::Transfer;
use crate::exec::{Block, Environment, Flow};
use crate::ir::Addressing;
use crate::{FaultKind, TensorElement, TensorMap};

/// What stands for an element outside the tensor, in each 16 bits, if that is to be a NaN.
const NAN_FILL: u16 = 0x7FF7;

/// Where the byte of a tile at `address` really lies. A swizzle's `span` is 16 if there is none.
#[inline(always)]
pub(crate) fn swizzled(address: u64, span: u64) -> u64 {
    address ^ (address >> 7 & (span / PIECE - 1)) << 4
}

/// To the nearest even number with ten digits after the first.
fn to_tf32(bits: u32) -> u32 {
    match f32::from_bits(bits).is_nan() {
        true => 0x7FFF_E000,
        false => (bits + 0xFFF + (bits >> 13 & 1)) & !0x1FFF,
    }
}

/// A store writes all of a piece that is partly in the tensor. What passes the end of an allocation
/// is left out, since it falls in the slack before the next.
fn stored_bytes(address: u64, inside: u64, env: &mut Environment<'_>) -> u64 {
    match inside < PIECE {
        true => (env.region(address)).map_or(inside, |region| {
            (region.base + region.len as u64)
                .saturating_sub(address)
                .clamp(inside, PIECE)
        }),
        false => PIECE,
    }
}

impl Block {
    pub(crate) fn tensor_map(
        &mut self,
        address: u64,
        lane: usize,
        env: &mut Environment<'_>,
    ) -> Flow<TensorMap> {
        let how = Addressing {
            space: None,
            size: 128,
            align: 64,
            communicates: false,
        };
        let place = self.place(how, address, false, lane, env)?;
        // SAFETY: `place` checked that these bytes can be read.
        let bytes = unsafe { place.cast::<[u8; 128]>().read() };
        match TensorMap::from_bytes(&bytes) {
            Some(map) => Ok(map),
            None => {
                let cause = format!("the 128 bytes at {address:#x} are no tensor map");
                self.fail(lane, FaultKind::IllegalInstruction { cause })
            }
        }
    }

    /// Adds the moves of a copy to `transfer`.
    pub(crate) fn fetch_tile(
        &mut self,
        transfer: &mut Transfer,
        map: &TensorMap,
        copy: &TensorCopy,
        env: &mut Environment<'_>,
    ) -> Flow {
        let Rows {
            starts,
            width,
            pitch,
        } = match copy.rows(map) {
            Ok(rows) => rows,
            Err(cause) => return self.fail(transfer.lane, FaultKind::IllegalInstruction { cause }),
        };
        let how = Addressing {
            space: None,
            size: 1,
            align: 128,
            communicates: false,
        };
        self.place(how, copy.tile, false, transfer.lane, env)?;
        let (size, span) = (map.unit() as i64, map.span());
        let length = map.sizes[0] as i64 * size;
        let fill = [if map.fills_nan { NAN_FILL } else { 0 }.to_le_bytes(); Transfer::PIECE / 2];
        for (row, start) in starts
            .into_iter()
            .zip((copy.tile..).step_by(pitch as usize))
        {
            let is_inside =
                (1..map.rank).all(|axis| (0..map.sizes[axis] as i64).contains(&row[axis]));
            let distances = row[1..]
                .iter()
                .zip(map.strides)
                .map(|(&index, stride)| stride.wrapping_mul(index as u64));
            let line = distances.fold(map.address, u64::wrapping_add);
            for offset in (0..width).step_by(Transfer::PIECE) {
                let column = row[0] * size + offset as i64;
                let inside = if is_inside && column >= 0 {
                    (length - column).clamp(0, PIECE as i64) as u64
                } else {
                    0
                };
                let (global, shared) = (
                    line.wrapping_add(column as u64),
                    swizzled(start + offset, span),
                );
                if inside > 0 {
                    let (from, to, inside) = if copy.loads {
                        (global, shared, inside)
                    } else {
                        (shared, global, stored_bytes(global, inside, env))
                    };
                    self.fetch(transfer, (from, to, inside as u8), env)?;
                    if copy.loads
                        && matches!(
                            map.element,
                            TensorElement::TF32 | TensorElement::TF32Flushing
                        )
                    {
                        let start = transfer.data.len() - inside as usize;
                        for word in transfer.data[start..].as_chunks_mut().0 {
                            *word = to_tf32(u32::from_le_bytes(*word)).to_le_bytes();
                        }
                    }
                }
                if copy.loads && inside < PIECE {
                    transfer.give(shared + inside, &fill.as_flattened()[inside as usize..]);
                }
            }
        }
        Ok(())
    }
}

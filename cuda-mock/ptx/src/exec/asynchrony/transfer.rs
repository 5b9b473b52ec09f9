//! One bulk copy, tensor copy or asynchronous store, as the pieces that it moves.

use crate::exec::{Block, Environment, Flow};
use crate::ir::{Addressing, Detail};

/// Up to 16 bytes, between generic addresses.
#[derive(Clone, Copy)]
pub(crate) struct Move {
    /// `None` for bytes that are given.
    pub from: Option<u64>,
    pub to: u64,
    pub size: u8,
}

/// How elements of `size` bytes are combined with those that are there, as by an atomic.
#[derive(Clone)]
pub(crate) struct Reduction {
    pub combine: Detail,
    pub size: usize,
}

#[derive(Default)]
pub(crate) struct Transfer {
    /// The thread that starts it.
    pub lane: usize,
    pub moves: Vec<Move>,
    /// The bytes of all the moves in turn.
    pub data: Vec<u8>,
    pub reduction: Option<Reduction>,
    /// The generic address of the `mbarrier` that counts its bytes. With none, it is in a bulk group.
    pub barrier: Option<u64>,
    /// That of its tensor map.
    pub map: Option<u64>,
}

impl Transfer {
    pub(crate) const PIECE: usize = 16;

    /// Adds bytes that come from no memory.
    pub(crate) fn give(&mut self, to: u64, bytes: &[u8]) {
        self.moves.push(Move {
            from: None,
            to,
            size: bytes.len() as u8,
        });
        self.data.extend_from_slice(bytes);
    }

    /// Each move with its bytes.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (Move, &[u8])> {
        self.moves.iter().scan(&self.data[..], |rest, &piece| {
            Some((piece, rest.split_off(..usize::from(piece.size))?))
        })
    }

    /// Sends it to the same places in the block of another rank.
    fn redirect(&mut self, rank: u64) {
        let places = self.moves.iter_mut().map(|piece| &mut piece.to);
        (places.chain(&mut self.barrier)).for_each(|place| *place = super::in_block(*place, rank));
    }
}

fn addressing(size: u8) -> Addressing {
    let align = if size.is_power_of_two() { size } else { 1 };
    Addressing {
        space: None,
        size,
        align,
        communicates: false,
    }
}

impl Block {
    /// Adds a move to a transfer, and reads its bytes.
    #[inline]
    pub(crate) fn fetch(
        &mut self,
        transfer: &mut Transfer,
        (from, to, size): (u64, u64, u8),
        env: &mut Environment<'_>,
    ) -> Flow {
        let place = self.place(addressing(size), from, false, transfer.lane, env)?;
        let mut bytes = [0; Transfer::PIECE];
        let bytes = &mut bytes[..size.into()];
        // SAFETY: `place` checked that these bytes can be read.
        unsafe { place.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        transfer.moves.push(Move {
            from: Some(from),
            to,
            size,
        });
        transfer.data.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes a transfer's bytes, in each of the blocks that have a bit in `ranks` if that is given.
    pub(crate) fn deliver(
        &mut self,
        transfer: &mut Transfer,
        ranks: Option<u64>,
        env: &mut Environment<'_>,
    ) -> Flow {
        let Some(ranks) = ranks else {
            return self.deliver_once(transfer, env);
        };
        crate::exec::bits(u32::from(ranks as u16)).try_for_each(|rank| {
            transfer.redirect(rank as u64);
            self.deliver_once(transfer, env)
        })
    }

    fn deliver_once(&mut self, transfer: &Transfer, env: &mut Environment<'_>) -> Flow {
        let lane = transfer.lane;
        let places = (transfer.moves.iter())
            .map(|piece| self.place(addressing(piece.size), piece.to, true, lane, env));
        let places: Vec<*mut u8> = places.collect::<Flow<_>>()?;
        self.observed(|observer, block| observer.transfer(block, transfer, env));
        self.extra_cost += places.len() as u64;
        for (place, (_, bytes)) in places.into_iter().zip(transfer.pieces()) {
            let Some(Reduction { combine, size }) = &transfer.reduction else {
                // SAFETY: the place was checked for these bytes.
                unsafe { place.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
                continue;
            };
            for (index, element) in bytes.chunks_exact(*size).enumerate() {
                let (place, mut old, mut value) =
                    (place.wrapping_add(index * size), [0; 8], [0; 8]);
                value[..*size].copy_from_slice(element);
                // SAFETY: the element is among the bytes that were checked.
                unsafe { place.copy_to_nonoverlapping(old.as_mut_ptr(), *size) };
                let [old, value] = [old, value].map(u64::from_le_bytes);
                let new = match combine {
                    Detail::Scalar(combine) => combine([old, value, 0, 0]),
                    _ => old.wrapping_add(value),
                };
                // SAFETY: as above.
                unsafe { place.copy_from_nonoverlapping(new.to_le_bytes().as_ptr(), *size) };
            }
        }
        if let Some(barrier) = transfer.barrier {
            let bytes = transfer.data.len() as i64;
            self.change_mbarrier((None, barrier), lane, env, |old| old.expecting(-bytes))?;
        }
        Ok(())
    }
}

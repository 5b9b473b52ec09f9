//! `mbarrier` objects, and threads that wait for a phase to end.
//!
//! A try that fails gives all other threads a turn. When none of them changes anything, the wait
//! is a hang, and the barrier says what is missing.

use super::{AsyncNotice, split_shared};
use crate::exec::{Block, CodeAddress, Environment, Flow, Mask, Notice, Party, WARP, bits};
use crate::ir::{Addressing, Inst};
use crate::{Fault, FaultKind, Launch, Space};

/// An `mbarrier` object, which kernels cannot look inside.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Mbarrier {
    pub phase: u64,
    pub expected: u64,
    pub pending: u64,
    /// Bytes still to come, modulo the field's size.
    pub transactions: u64,
    /// 1 for `.layout::v1`, which an H100 only remembers.
    pub layout: u64,
}

impl Mbarrier {
    const BITS: u32 = 21;
    const FIELD: u64 = (1 << Mbarrier::BITS) - 1;
    pub(crate) const MOST: u64 = Mbarrier::FIELD / 2;

    pub(crate) fn unpack(bits: u64) -> Mbarrier {
        let field = |index: u32| bits >> (Mbarrier::BITS * index) & Mbarrier::FIELD;
        Mbarrier {
            phase: bits >> 63,
            layout: bits >> 62 & 1,
            expected: field(2) & Mbarrier::MOST,
            pending: field(1),
            transactions: field(0),
        }
    }

    pub(crate) fn pack(self) -> u64 {
        [
            self.layout << 20 | self.expected,
            self.pending,
            self.transactions,
        ]
        .into_iter()
        .fold(self.phase, |all, field| {
            all << Mbarrier::BITS | field & Mbarrier::FIELD
        })
    }

    /// Starts the next phase if this one is complete.
    pub(crate) fn settled(self) -> Mbarrier {
        match self.pending == 0 && self.missing_bytes() == 0 {
            true => Mbarrier {
                phase: self.phase ^ 1,
                pending: self.expected,
                ..self
            },
            false => self,
        }
    }

    /// What it is once it expects so many more bytes. Those that have come count as fewer.
    pub(crate) fn expecting(self, bytes: i64) -> Result<Mbarrier, String> {
        let missing = i64::from(self.missing_bytes()) + bytes;
        if missing.unsigned_abs() > Mbarrier::MOST {
            return Err(format!(
                "an mbarrier would have {missing} bytes to come, but counts up to {}",
                Mbarrier::MOST
            ));
        }
        let transactions = missing as u64;
        Ok(Mbarrier {
            transactions,
            ..self
        }
        .settled())
    }

    /// What it is after so many arrivals, of which later phases have `dropped` fewer.
    pub(crate) fn arriving(self, count: u64, dropped: u64) -> Result<Mbarrier, String> {
        match (
            self.pending.checked_sub(count),
            self.expected.checked_sub(dropped),
        ) {
            (Some(pending), Some(expected)) => Ok(Mbarrier {
                pending,
                expected,
                ..self
            }),
            _ => Err(format!(
                "an arrival at an mbarrier that expects only {} more",
                self.pending
            )),
        }
    }

    fn missing_bytes(self) -> i32 {
        (self.transactions as i32) << (32 - Mbarrier::BITS) >> (32 - Mbarrier::BITS)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Awaited {
    Mbarrier(u64, Mbarrier),
    Cluster { missing: u32 },
}

impl Awaited {
    /// One stuck barrier holds up others. That with the lowest figure is most likely the cause.
    pub(super) fn innocence(&self) -> u8 {
        match self {
            Awaited::Mbarrier(_, state) if state.missing_bytes() != 0 => {
                u8::from(state.pending != 0)
            }
            Awaited::Mbarrier(_, state) => 2 + u8::from(state.pending == state.expected),
            Awaited::Cluster { .. } => 4,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct FailedTry {
    pub awaited: Awaited,
    lane: usize,
    code_address: CodeAddress,
}

/// What a block's threads have done in a pass, in which each gets one turn.
#[derive(Default)]
pub(crate) struct Waiting {
    /// The tries that have failed.
    pub(in crate::exec) tries: u64,
    /// Whether other threads have polled memory.
    pub(in crate::exec) has_polled: bool,
    /// Whether a barrier has changed.
    pub(super) has_changed: bool,
    pub(super) worst: Option<FailedTry>,
    /// The block's dispatches before the pass.
    pub(super) start: u64,
    pub(super) idle_passes: u32,
}

impl Waiting {
    /// A loop that only waits is shorter than this, even with a clock and a sleep in it.
    const LONGEST_LOOP: u64 = 128;

    /// Says whether the pass may have got anywhere.
    pub(super) fn end_pass(&mut self, dispatches: u64) -> bool {
        let spent = dispatches - std::mem::replace(&mut self.start, dispatches);
        let has_worked = spent > std::mem::take(&mut self.tries) * Waiting::LONGEST_LOOP;
        std::mem::take(&mut self.has_changed) || has_worked
    }
}

impl Block {
    /// The nanoseconds that a try takes once the block is idle, so that timed waits run out.
    const TRY_TIME: u64 = 1 << 20;

    /// A thread's try has failed. The active threads yield at their next branch.
    pub(super) fn give_way(&mut self, lane: usize, awaited: Awaited) {
        let (code_address, waiting) = (self.code_address(), &mut self.waiting);
        let is_worse = |worst: FailedTry| awaited.innocence() < worst.awaited.innocence();
        if waiting.tries == 0 || waiting.worst.is_none_or(is_worse) {
            waiting.worst = Some(FailedTry {
                awaited,
                lane,
                code_address,
            });
        }
        waiting.tries += 1;
        self.idle_time += u64::from(waiting.idle_passes > 1) * Block::TRY_TIME;
        self.back_edges = Block::YIELD_AFTER;
    }

    pub(super) fn hang_fault(&self, failed: FailedTry, launch: &Launch) -> Fault {
        let party = Party {
            block: self.number(launch),
            lane: failed.lane as u16,
            code_address: failed.code_address,
        };
        let kind = match failed.awaited {
            Awaited::Cluster { missing } => FaultKind::ClusterHang { missing },
            Awaited::Mbarrier(address, state) => FaultKind::PhaseHang {
                address: split_shared(address).1 as u32,
                parity: state.phase as u32,
                arrivals: [state.pending as u32, state.expected as u32],
                bytes: state.missing_bytes(),
            },
        };
        Fault {
            kind,
            site: party.site(launch),
        }
    }

    fn mbarrier(
        &mut self,
        space: Option<Space>,
        address: u64,
        lane: usize,
        env: &mut Environment<'_>,
    ) -> Flow<*mut u64> {
        let how = Addressing {
            space,
            size: 8,
            align: 8,
            communicates: true,
        };
        Ok(self.place(how, address, true, lane, env)?.cast())
    }

    /// Replaces a barrier with what `change` makes of it, and returns the old one.
    pub(crate) fn change_mbarrier(
        &mut self,
        (space, address): (Option<Space>, u64),
        lane: usize,
        env: &mut Environment<'_>,
        change: impl FnOnce(Mbarrier) -> Result<Mbarrier, String>,
    ) -> Flow<Mbarrier> {
        let place = self.mbarrier(space, address, lane, env)?;
        // SAFETY: the place was checked.
        let old = Mbarrier::unpack(unsafe { place.read_unaligned() });
        let new = match change(old) {
            Ok(new) => new,
            Err(cause) => return self.fail(lane, FaultKind::BarrierOverflow { cause }),
        };
        // SAFETY: as above.
        unsafe { place.write_unaligned(new.pack()) };
        self.waiting.has_changed = true;
        if new.phase != old.phase {
            self.notify(Notice::Async(AsyncNotice::PhaseEnd(address)));
        }
        Ok(old)
    }

    /// The result is whether the barrier at the first source is past the parity in the second.
    pub(crate) fn try_mbarrier_wait(&mut self, inst: &Inst, env: &mut Environment<'_>) -> Flow {
        let (mut passing, mut failed) = (Mask::NONE, None);
        for warp in bits(self.active_warps) {
            let mut rest = self.active.0[warp];
            while let Some(lane) = bits(rest).next().map(|lane| warp * WARP + lane) {
                let lanes = rest
                    & self.alike_in_warp(inst.sources[0], lane)
                    & self.alike_in_warp(inst.sources[1], lane);
                let [barrier, parity] = [0, 1].map(|source| self.lane(inst.sources[source], lane));
                let place = self.mbarrier(inst.addressing.space, barrier, lane, env)?;
                // SAFETY: the place was checked.
                let state = Mbarrier::unpack(unsafe { place.read_unaligned() });
                if state.phase == parity & 1 {
                    failed.get_or_insert((lane, Awaited::Mbarrier(barrier, state)));
                } else {
                    passing.0[warp] |= lanes;
                    self.notify(Notice::Async(AsyncNotice::PhaseSeen {
                        barrier,
                        warp,
                        lanes,
                    }));
                }
                rest &= !lanes;
            }
        }
        if let Some((lane, awaited)) = failed {
            self.give_way(lane, awaited);
        }
        self.set_predicate(&inst.result, &passing);
        Ok(())
    }
}

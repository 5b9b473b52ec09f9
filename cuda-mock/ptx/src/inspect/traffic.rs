//! What a warp's access costs in global and in shared memory, by rules that agree with the
//! counters of a card of compute capability 9.0.

use crate::exec::WARP;

const SECTOR: u64 = 32;
const BANKS: u64 = 32;
const WORD: u64 = 4;

/// Accesses of one memory. The unit is a sector of global memory, or a wavefront of shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// One for each warp that makes an access.
    pub requests: u64,
    /// The units that they took.
    pub actual: u64,
    /// Those that they would take if they were coalesced, or free of conflicts.
    pub ideal: u64,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Traffic) {
        self.requests += other.requests;
        self.actual += other.actual;
        self.ideal += other.ideal;
    }
}

/// The address of each thread of a warp that takes part. It is a multiple of the access's size.
pub(super) type Request = [Option<u64>; WARP];

/// What becomes of threads that have the same address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sharing {
    /// They are served together.
    Together,
    /// The same, and neighbours that load the same wide value count as one thread.
    Paired,
    /// They take turns, as in an atomic. No layout avoids that, so it is part of the ideal.
    InTurn,
}

/// Calls `visit` with each address in rising order, and the turns that its threads take.
#[inline(always)]
fn each_address(addresses: &[Option<u64>], sharing: Sharing, mut visit: impl FnMut(u64, u64)) {
    let (mut sorted, mut count) = ([0; WARP], 0);
    for &address in addresses.iter().flatten() {
        sorted[count] = address;
        count += 1;
    }
    sorted[..count].sort_unstable();
    for same in sorted[..count].chunk_by(u64::eq) {
        match sharing {
            Sharing::InTurn => visit(same[0], same.len() as u64),
            _ => visit(same[0], 1),
        }
    }
}

/// A request takes each 32-byte sector that any thread touches, once for each turn at the busiest
/// address in it.
pub(super) fn sectors(request: &Request, bytes: u64, sharing: Sharing) -> Traffic {
    let (mut actual, mut most_turns) = (0, 0);
    let (mut sector, mut counted) = (None, 0);
    each_address(request, sharing, |address, turns| {
        if sector != Some(address / SECTOR) {
            (sector, counted) = (Some(address / SECTOR), 0);
        }
        actual += turns.saturating_sub(counted);
        counted = counted.max(turns);
        most_turns = most_turns.max(turns);
    });
    let threads = request.iter().flatten().count() as u64;
    Traffic {
        requests: actual.min(1),
        actual,
        ideal: actual.min((threads * bytes).div_ceil(SECTOR).max(most_turns)),
    }
}

/// A wavefront serves one word of each bank, and 128 bytes in all. So accesses of 8 bytes go by
/// half-warps, and those of 16 by quarter-warps. A load serves twice as many threads at once if
/// each has the address of the one beside it, or each has that of the next but one.
pub(super) fn wavefronts(request: &Request, bytes: u64, sharing: Sharing) -> Traffic {
    let pairs_with = |distance: usize| {
        (0..WARP).all(|lane| match (request[lane], request[lane ^ distance]) {
            (Some(own), Some(other)) => own == other,
            _ => true,
        })
    };
    let is_paired = sharing == Sharing::Paired && bytes > WORD && (pairs_with(1) || pairs_with(2));
    let words = bytes.div_ceil(WORD).max(1);
    let threads = ((BANKS / words).max(1) as usize) << usize::from(is_paired);
    // An aligned access's other words conflict just where its first does.
    let first_words = request.map(|address| Some(address? / WORD));
    let mut traffic = Traffic::default();
    for group in first_words.chunks(threads) {
        let (mut banks, mut most_turns) = ([0; BANKS as usize], 0);
        each_address(group, sharing, |word, turns| {
            banks[(word % BANKS) as usize] += turns;
            most_turns = most_turns.max(turns);
        });
        traffic.actual += banks.into_iter().max().unwrap_or(0);
        traffic.ideal += most_turns;
    }
    traffic.requests = traffic.ideal.min(1);
    traffic
}

//! The last accesses of each word of a cluster's shared memory.
//!
//! It reports only the races in which one party is asynchronous or in another block. Those among a
//! block's threads are left to its log.

use super::Agent;
use crate::Launch;
use crate::check::{AccessKind, Event, Group, Note, Order, Problem, Record, locate};
use crate::exec::{Block, MemoryOp, WARP, window};
use crate::ir::{Role, Strength};
use crate::observe::BlockChecker;

const WORD: usize = 4;
/// The bytes that bulk copies and `wgmma` take at once.
const PIECE: usize = 16;
/// With more accesses than this, it forgets them all.
const MOST_ACCESSES: usize = 1 << 20;

/// What one instruction does, in any thread.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Access {
    pub event: Event,
    pub kind: AccessKind,
    /// Who does it, if not the thread.
    pub agent: Option<Agent>,
    pub is_remote: bool,
}

impl Access {
    pub(super) fn plain(event: Event) -> Access {
        Access {
            event,
            kind: event.kind.access_kind(),
            agent: None,
            is_remote: false,
        }
    }

    fn is_unusual(&self) -> bool {
        self.is_remote || self.agent.is_some()
    }

    /// Whether thread `other`'s part in it has ended before `lane`'s next instruction.
    fn precedes(&self, other: usize, order: &Order, lane: usize) -> bool {
        match self.agent {
            Some(agent) => order.knows_block(lane, agent.series, agent.time),
            None => order.precedes(&self.event, other, lane, false),
        }
    }
}

/// One thread's part in an access.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    access: u32,
    lane: u16,
    /// A bit for each byte of the word; none in a stamp that stands for nothing.
    bytes: u16,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    store: Stamp,
    /// Of the loads and atomics since, the oldest that nothing later stands in for, and the newest.
    others: [Stamp; 2],
}

/// A piece has one cell while all its words have the same past.
enum Piece {
    Whole(Cell),
    Words(Box<[Cell; PIECE / WORD]>),
}

impl Default for Piece {
    fn default() -> Piece {
        Piece::Whole(Cell::default())
    }
}

#[derive(Default)]
pub(super) struct Shadow {
    accesses: Vec<Access>,
    /// By rank and address.
    pieces: Vec<Vec<Piece>>,
}

/// An access that is being entered.
pub(super) struct Visit<'a> {
    shadow: &'a mut Shadow,
    order: &'a Order,
    access: Access,
    /// The thread, and how many warps from its own on must know of an earlier access.
    pub lane: usize,
    pub warps: usize,
    /// The last stamp that was asked about in each place of a cell, and whether it came before.
    answers: [Option<(u32, u16, usize, bool)>; 3],
    /// The first rival, the thread that met it and the address.
    race: Option<(Stamp, usize, usize)>,
    count: u64,
}

impl Shadow {
    pub(super) fn clear(&mut self) {
        self.accesses.clear();
        self.pieces.iter_mut().for_each(Vec::clear);
    }

    /// A block's pieces, which reach at least to the address `end`.
    #[inline(always)]
    fn up_to(&mut self, rank: usize, end: usize) -> &mut Vec<Piece> {
        if self.pieces.len() <= rank {
            self.pieces.resize_with(rank + 1, Vec::new);
        }
        let pieces = &mut self.pieces[rank];
        if pieces.len() * PIECE < end {
            pieces.resize_with(end.div_ceil(PIECE), Piece::default);
        }
        pieces
    }

    /// Says too whether it has had to forget.
    pub(super) fn visit<'a>(
        &'a mut self,
        access: Access,
        order: &'a Order,
        lane: usize,
    ) -> (Visit<'a>, bool) {
        let is_full = self.accesses.len() >= MOST_ACCESSES;
        if is_full {
            self.clear();
        }
        if self.accesses.last() != Some(&access) {
            self.accesses.push(access);
        }
        let visit = Visit {
            shadow: self,
            order,
            access,
            lane,
            warps: 1,
            answers: [None; 3],
            race: None,
            count: 0,
        };
        (visit, is_full)
    }
}

impl Visit<'_> {
    /// Enters `size` bytes at a shared address. `is_idle` says whether a store leaves them as they are.
    #[inline]
    pub(super) fn enter(
        &mut self,
        (rank, address): (usize, usize),
        size: usize,
        is_idle: impl Fn() -> bool,
    ) {
        let (mut rival, end) = (None, address + size);
        let mut pieces = std::mem::take(self.shadow.up_to(rank, end));
        for (cells, piece) in pieces[address / PIECE..end.div_ceil(PIECE)]
            .iter_mut()
            .zip(address / PIECE..)
        {
            let below = |at: usize| !(!0u32 << at.saturating_sub(piece * PIECE).min(PIECE));
            let bytes = below(end) & !below(address);
            match cells {
                Piece::Whole(cell) if bytes == 0xFFFF => {
                    rival = rival.or(self.update(cell, 0xF, &is_idle))
                }
                Piece::Whole(cell) => *cells = Piece::Words(Box::new([*cell; PIECE / WORD])),
                Piece::Words(_) => {}
            }
            if let Piece::Words(words) = cells {
                for (cell, shift) in words.iter_mut().zip((0..).step_by(WORD)) {
                    if let own @ 1.. = (bytes >> shift & 0xF) as u16 {
                        rival = rival.or(self.update(cell, own, &is_idle));
                    }
                }
                if bytes == 0xFFFF && self.access.event.kind.memory_op == MemoryOp::Write {
                    *cells = Piece::Whole(words[0]);
                }
            }
        }
        self.shadow.pieces[rank] = pieces;
        if let Some(rival) = rival {
            self.race.get_or_insert((rival, self.lane, address));
            self.count += 1;
        }
    }

    /// Enters some bytes of a word, and gives an access that they race with.
    #[inline(always)]
    fn update(&mut self, cell: &mut Cell, bytes: u16, is_idle: impl Fn() -> bool) -> Option<Stamp> {
        let new = Stamp {
            access: self.shadow.accesses.len() as u32 - 1,
            lane: self.lane as u16,
            bytes,
        };
        let stores = self.access.event.kind.memory_op == MemoryOp::Write;
        let mut rival =
            (self.races(0, cell.store, new) && !(stores && is_idle())).then_some(cell.store);
        for (place, old) in (1..).zip(cell.others) {
            rival = rival.or(self.races(place, old, new).then_some(old));
        }
        if stores {
            cell.store = new;
            cell.others.iter_mut().for_each(|old| old.bytes &= !bytes);
        } else {
            let oldest = cell.others[0];
            let stands_in =
                oldest.bytes & !bytes == 0 && (oldest.bytes == 0 || self.follows(1, oldest));
            cell.others[usize::from(!stands_in)] = new;
        }
        rival
    }

    #[inline(always)]
    fn races(&mut self, place: usize, old: Stamp, new: Stamp) -> bool {
        if old.bytes & new.bytes == 0 || (old.access, old.lane) == (new.access, new.lane) {
            return false;
        }
        let earlier = &self.shadow.accesses[old.access as usize];
        (earlier.is_unusual() || self.access.is_unusual())
            && !earlier.event.tolerates(&self.access.event)
            && !self.follows(place, old)
    }

    #[inline(always)]
    fn follows(&mut self, place: usize, old: Stamp) -> bool {
        match self.answers[place] {
            Some((access, other, lane, answer))
                if (access, other, lane) == (old.access, old.lane, self.lane) =>
            {
                answer
            }
            _ => {
                let (earlier, other) =
                    (&self.shadow.accesses[old.access as usize], old.lane.into());
                let answer = (0..self.warps)
                    .all(|warp| earlier.precedes(other, self.order, self.lane + warp * WARP));
                self.answers[place] = Some((old.access, old.lane, self.lane, answer));
                answer
            }
        }
    }

    pub(super) fn finish(self, launch: &Launch) -> Option<Note> {
        let (rival, lane, address) = self.race?;
        let (own, earlier) = (self.access, self.shadow.accesses[rival.access as usize]);
        let (subject, memory) = locate(window::SHARED, address, launch);
        let within = match earlier.event.block == own.event.block {
            true => Group::Block,
            false => Group::Cluster,
        };
        Some(Note {
            subject,
            problem: Problem::Race {
                memory,
                kinds: [own.kind, earlier.kind],
                within,
            },
            party: own.event.party(lane),
            other: Some(earlier.event.party(rival.lane.into())),
            count: self.count,
        })
    }
}

impl BlockChecker {
    /// Lets `enter` hold an access against the shadow.
    pub(super) fn visit(
        &mut self,
        access: Access,
        lane: usize,
        launch: &Launch,
        enter: impl FnOnce(&mut Visit<'_>, &BlockChecker),
    ) {
        let cluster = self.asynchrony.cluster();
        let mut cluster = cluster.borrow_mut();
        let (mut visit, has_forgotten) = cluster.shadow.visit(access, &self.order, lane);
        enter(&mut visit, self);
        if let Some(note) = visit.finish(launch) {
            self.notes.add(note);
        }
        if has_forgotten {
            self.grid().note_forgotten_accesses();
        }
    }

    /// The same for one thread's piece of its own shared memory.
    #[inline(never)]
    pub(in crate::observe) fn shadow_piece(
        &mut self,
        block: &Block,
        record: &Record,
        value: &[u8],
        launch: &Launch,
    ) {
        let place = (
            block.cluster.rank,
            self.shared_start() + record.low as usize,
        );
        self.visit(
            Access::plain(record.event),
            record.lanes[0].into(),
            launch,
            |visit, _| {
                visit.enter(place, record.size.into(), || {
                    block.shared_memory()[record.hull()] == *value
                })
            },
        );
    }

    /// The same for threads' accesses of their own shared memory, which have been logged.
    #[inline(never)]
    pub(in crate::observe) fn shadow_own(
        &mut self,
        block: &Block,
        record: &Record,
        launch: &Launch,
    ) {
        let mut access = Access::plain(record.event);
        if block.inst().semantics.role == Role::Arrival {
            access.event.kind.strength = Strength::Device;
        }
        let (start, size) = (self.shared_start(), usize::from(record.size));
        let stores = record.kind().memory_op == MemoryOp::Write;
        self.visit(access, 0, launch, |visit, checker| {
            let (log, mut last) = (&checker.shared_log, [None; 2]);
            log.each(record, &block.geometry, |lane, rank, offset| {
                // Of a warp that reads one place two threads are enough, as one may be the next writer.
                let place = Some((lane / WARP, offset));
                let is_repeated = last == [place; 2];
                last = [last[1], place];
                if stores || !is_repeated {
                    let is_idle = || {
                        block.shared_memory().get(offset..offset + size)
                            == Some(log.value(record, rank))
                    };
                    visit.lane = lane;
                    visit.enter((block.cluster.rank, start + offset), size, is_idle);
                }
            });
        });
    }
}

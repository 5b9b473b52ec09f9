//! Bulk copies, tensor copies and asynchronous stores.
//!
//! In shared memory they last until they are waited for. In global memory they count as their
//! thread's own accesses.

use super::shadow::Access;
use super::{Agent, Series};
use crate::Space;
use crate::check::{AccessKind, Event, Kind, Record, Written, lines};
use crate::exec::asynchrony::{Move, Transfer, split_shared};
use crate::exec::{Block, Environment, MemoryOp, window};
use crate::ir::Strength;
use crate::observe::BlockChecker;

fn is_shared(address: u64) -> bool {
    window::resolve(address).0 == Space::Shared
}

/// Marks bytes as written, but for those that have a bit in `gaps`.
fn fill(written: &Written, offset: usize, size: usize, gaps: u64) {
    if !written.is_in_prefix(offset + size) {
        lines(offset..offset + size, |line, bits| {
            written.set_line(line, bits)
        });
    }
    crate::exec::bits(gaps as u32)
        .for_each(|index| written.clear(offset + index..offset + index + 1));
}

impl BlockChecker {
    pub(in crate::observe) fn on_transfer(
        &mut self,
        block: &mut Block,
        transfer: &Transfer,
        env: &mut Environment<'_>,
    ) {
        let (lane, is_store) = (
            transfer.lane,
            transfer.moves.iter().all(|piece| piece.from.is_none()) && transfer.map.is_none(),
        );
        let event = |memory_op, strength| Event {
            kind: Kind {
                memory_op,
                strength,
                ..Kind::default()
            },
            ..self.event(block, block.inst(), MemoryOp::Read, lane)
        };
        let reading = event(MemoryOp::Read, Strength::Plain);
        let writing = match transfer.reduction {
            Some(_) => event(MemoryOp::Update, Strength::Device),
            None => event(MemoryOp::Write, Strength::Plain),
        };
        let counting = event(MemoryOp::Update, Strength::Device);
        let agent = match transfer.barrier {
            Some(barrier) => self.count_on(barrier),
            None => {
                let groups = self.asynchrony.bulk_groups.entry(lane).or_default();
                groups.started = groups.started.saturating_add(1);
                let agent = Agent::new(self.order.block, Series::Bulk(lane), groups.started);
                agent.complete(&mut groups.latest);
                agent
            }
        };
        let access = |event, kind| Access {
            event,
            kind,
            agent: Some(agent),
            is_remote: false,
        };

        self.visit(
            access(reading, AccessKind::BulkRead),
            lane,
            env.launch,
            |visit, _| {
                for (from, size) in transfer
                    .moves
                    .iter()
                    .filter_map(|piece| Some((piece.from?, piece.size)))
                {
                    if is_shared(from) {
                        visit.enter(split_shared(from), size.into(), || false);
                    }
                }
            },
        );
        let (kind, own) = (
            if is_store {
                AccessKind::AsyncWrite
            } else {
                AccessKind::BulkWrite
            },
            self.shared_base,
        );
        self.visit(access(writing, kind), lane, env.launch, |visit, _| {
            for (piece, bytes) in transfer.pieces().filter(|(piece, _)| is_shared(piece.to)) {
                let offset = piece.to.wrapping_sub(own) as usize;
                let is_idle = || {
                    block
                        .shared_memory()
                        .get(offset..offset.wrapping_add(bytes.len()))
                        == Some(bytes)
                };
                visit.enter(split_shared(piece.to), bytes.len(), is_idle);
            }
        });
        if let Some(barrier) = transfer.barrier.filter(|&barrier| is_shared(barrier)) {
            let place = split_shared(barrier);
            if place.1 < crate::exec::MAX_SHARED as usize {
                self.visit(access(counting, kind), lane, env.launch, |visit, _| {
                    visit.enter(place, 8, || false)
                });
            }
            self.reach(block, place.0, (writing, lane), Some(agent), true);
        }

        if let Some(map) = transfer.map {
            self.log_global((reading, lane), map, &[0; 128], env);
        }
        for (piece, bytes) in transfer.pieces() {
            let gaps = piece.from.map_or(0, |from| {
                self.read_source(block, (reading, lane), from, bytes, env)
            });
            self.write_target(block, (writing, lane), (piece, gaps), bytes, env);
        }
        for side in [|piece: &Move| piece.from, |piece: &Move| Some(piece.to)] {
            let addresses = transfer
                .moves
                .iter()
                .filter_map(side)
                .filter(|&address| is_shared(address));
            self.check_array(
                block,
                lane,
                addresses.map(|address| split_shared(address).1),
                env.launch,
            );
        }
        if let Some(barrier) = transfer.barrier {
            self.release_through(block, barrier, lane);
        }
        self.trim(&block.geometry, env.launch);
    }

    /// Gives the region, and the offset there.
    fn log_global(
        &mut self,
        (event, lane): (Event, usize),
        address: u64,
        bytes: &[u8],
        env: &mut Environment<'_>,
    ) -> Option<(crate::Region, usize)> {
        let region = env
            .region(address)
            .filter(|region| region.base < window::FIRST)?;
        let start = (address - region.base) as usize;
        let mut record = Record::single(event, region.base, lane, start..start + bytes.len());
        let value = if event.kind.memory_op == MemoryOp::Write {
            bytes
        } else {
            &[]
        };
        // SAFETY: the executor has checked these bytes. Raw reads, since other cores may be storing there.
        let old = |at: usize| unsafe { region.host.add(at).read() };
        record.is_idle = value.iter().zip(start..).all(|(&new, at)| new == old(at));
        self.confine_single(&record, None, env);
        self.log.push_single(record, value, &self.order);
        Some((region, start))
    }

    /// Gives a bit for each byte that is unwritten.
    fn read_source(
        &mut self,
        block: &Block,
        reader: (Event, usize),
        from: u64,
        bytes: &[u8],
        env: &mut Environment<'_>,
    ) -> u64 {
        let (party, all) = (reader.0.party(reader.1), !(!0 << bytes.len()));
        let gaps = |written: &Written, offset| !written.window(offset) & all;
        if is_shared(from) {
            let offset = from.wrapping_sub(self.shared_base) as usize;
            self.check_proxy(party, (self.shared_base, offset), true, env.launch);
            if let Some(taint) = (0..bytes.len()).find_map(|index| {
                self.taints
                    .shared
                    .get(&(offset.wrapping_add(index)))
                    .copied()
            }) && self
                .shared_written
                .first_gap(offset..offset + bytes.len())
                .is_some()
            {
                self.used(block, reader.1, &taint, crate::Usage::Result, env);
            }
            return self.with_written(block, from, gaps).unwrap_or(0);
        }
        let Some((region, start)) = self.log_global(reader, from, bytes, env) else {
            return 0;
        };
        self.check_proxy(party, (region.base, start), true, env.launch);
        region.written().map_or(0, |written| gaps(written, start))
    }

    fn write_target(
        &mut self,
        block: &Block,
        writer: (Event, usize),
        (piece, gaps): (Move, u64),
        bytes: &[u8],
        env: &mut Environment<'_>,
    ) {
        let party = writer.0.party(writer.1);
        // What a reduction makes of unwritten bytes is unwritten.
        let reduces = writer.0.kind.memory_op == MemoryOp::Update;
        let mark = |written: &Written, offset: usize| {
            let old = if reduces {
                !written.window(offset) & !(!0 << bytes.len())
            } else {
                0
            };
            fill(written, offset, bytes.len(), gaps | old)
        };
        if is_shared(piece.to) {
            let offset = piece.to.wrapping_sub(self.shared_base) as usize;
            self.check_proxy(party, (self.shared_base, offset), false, env.launch);
            self.with_written(block, piece.to, mark);
        } else if let Some((region, start)) = self.log_global(writer, piece.to, bytes, env) {
            self.check_proxy(party, (region.base, start), false, env.launch);
            region.written().inspect(|written| mark(written, start));
        }
    }
}

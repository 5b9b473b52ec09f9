//! Accesses that instructions make a thread and a piece at a time: copies, matrices and images.

use super::BlockChecker;
use super::taint::{Cause, Origin, Taint};
use crate::check::{LINE, Record, lines};
use crate::exec::MemoryOp;
use crate::exec::{Block, Environment, Piece, WARP, window};
use crate::ir::Role;
use crate::{Region, Space};

impl BlockChecker {
    /// An access at an address. What is out of bounds is left for the instruction to fail on.
    #[inline]
    pub(super) fn on_piece(
        &mut self,
        block: &mut Block,
        space: Option<Space>,
        address: u64,
        piece: Piece<'_>,
        lane: usize,
        env: &mut Environment<'_>,
    ) {
        let address = match space {
            Some(Space::Param) => return,
            Some(Space::Local) => window::LOCAL + u64::from(address as u32),
            Some(Space::Shared) => window::SHARED + u64::from(address as u32),
            _ => address,
        };
        match (window::resolve(address), piece) {
            // That is where `printf` finds its arguments.
            ((Space::Local, offset), Piece::Read(size)) => {
                return self.use_local(block, lane, offset, size, env);
            }
            ((Space::Local, offset), Piece::Write(bytes)) => {
                for (address, part) in (offset..).step_by(8).zip(bytes.chunks(8)) {
                    self.local.write(block, lane, address, part.len());
                }
                return;
            }
            ((Space::Shared, _), Piece::Write(bytes)) if block.inst().addressing.size == 0 => {
                if let Some((overrun, _)) = block.overrun(address, bytes.len(), env.launch) {
                    let party = self.party(block, lane);
                    self.notes.add(overrun.note(party, None, env.launch));
                }
            }
            _ => {}
        }
        // An instruction with an address of its own has been seen as a whole.
        if block.inst().addressing.size == 0
            && let Some(region) = block.region(None, address, env)
        {
            if region.base < window::FIRST || region.base == self.shared_base {
                self.piece_in_region(block, &region, address, piece, lane, env);
            } else if block.is_remote(region.base) {
                self.remote_piece(block, &region, address, piece, lane, env);
            }
        }
    }

    /// An access at this address of an image.
    pub(super) fn on_image(
        &mut self,
        block: &mut Block,
        address: u64,
        piece: Piece<'_>,
        lane: usize,
        env: &mut Environment<'_>,
    ) {
        if let Some(region) = env.image_region(address) {
            self.piece_in_region(block, &region, address, piece, lane, env);
        }
    }

    fn piece_in_region(
        &mut self,
        block: &mut Block,
        region: &Region,
        address: u64,
        piece: Piece<'_>,
        lane: usize,
        env: &mut Environment<'_>,
    ) {
        let (memory_op, size, value) = piece.parts();
        let Some(start) = region.offset_of(address, size).filter(|_| size != 0) else {
            return;
        };
        let displacement = block.displacement(region, lane / WARP);
        let (start, address) = (start + displacement, address + displacement as u64);
        let (role, bytes) = (block.inst().semantics.role, start..start + size);
        let mut record = Record::single(
            self.event(block, block.inst(), memory_op, lane),
            region.base,
            lane,
            bytes.clone(),
        );
        let value = if record.kind().memory_op == MemoryOp::Write {
            value
        } else {
            &[]
        };
        let is_shared = region.base == self.shared_base;
        if memory_op != MemoryOp::Read
            && role == Role::Matrix
            && block.inst().semantics.feeds_bulk_copies[usize::from(is_shared)]
        {
            self.note_unfenced(block, &record);
        }
        if is_shared {
            if role == Role::AsyncCopy {
                self.copies
                    .start(&record, &self.shared_log, &block.geometry);
            } else if self.copies.are_in_flight() {
                self.check_copies(&record, block, env);
            }
            self.shared_is_changed |= memory_op != MemoryOp::Read;
            if self.asynchrony.has_shadow {
                self.shadow_piece(block, &record, value, env.launch);
            }
            self.shared_log.push_single(record, value, &self.order);
        } else {
            // SAFETY: the bytes lie in the region, which is readable.
            let old = |at: usize| unsafe { region.host.add(at).read() };
            record.is_idle = value.iter().zip(start..).all(|(&new, at)| new == old(at));
            // A texture has no pointer, and is only read.
            match role {
                Role::Fetch => {}
                Role::SurfaceAccess if memory_op == MemoryOp::Read => {}
                _ => self.confine_single(&record, Some(block.inst()), env),
            }
            self.log.push_single(record, value, &self.order);
        }
        self.trim(&block.geometry, env.launch);

        let all = u64::MAX >> (LINE - size);
        if memory_op == MemoryOp::Read {
            let written = if is_shared {
                Some(&self.shared_written)
            } else {
                region.written()
            };
            let gaps = written.map_or(0, |written| !written.window(start) & all);
            if role == Role::Matrix {
                return self.load_marks(block, (region, start), size, gaps, lane, env);
            }
            return self.read_piece(block, role, (gaps, all), address, region, lane);
        }
        if is_shared {
            lines(bytes, |line, bits| {
                self.shared_written.set_own_line(line, bits)
            });
        } else if let Some(written) = region.written() {
            lines(bytes, |line, bits| written.set_line(line, bits));
        }
        match role {
            Role::AsyncCopy => {
                let gaps = std::mem::take(&mut self.taints.copied_gaps);
                for index in crate::exec::bits(gaps as u32) {
                    self.unwrite(region, region.base, start + index, None);
                }
            }
            Role::Matrix => self.store_marks(block, region, start, lane, env),
            _ => {}
        }
    }

    /// `gaps` has a bit for each byte of a piece that has not been written, and `all` for each.
    fn read_piece(
        &mut self,
        block: &mut Block,
        role: Role,
        (gaps, all): (u64, u64),
        address: u64,
        region: &Region,
        lane: usize,
    ) {
        let lanes = match role {
            Role::AsyncCopy => return self.taints.copied_gaps = gaps,
            Role::Fetch | Role::SurfaceAccess => 1 << (lane % WARP),
            _ => return,
        };
        (self.taints.staged.is_spent, block.is_traced) = (true, true);
        // Which result a byte goes to is not known here, so only reading nothing else counts.
        if gaps != all {
            self.taints.staged.clean.0[lane / WARP] |= lanes;
            return;
        }
        let origin = Origin {
            party: self.party(block, lane),
            cause: Cause::Unwritten(region.base, (address - region.base) as usize),
        };
        let taint = Taint {
            bits: u64::MAX,
            is_derived: role == Role::Fetch,
            origin,
        };
        self.taints.staged.add(lane / WARP, lanes, taint);
    }
}

//! Loads, stores and atomics, just before they run.

use super::BlockChecker;
use crate::check::{Event, Kind, Log, NONE, Record, Written};
use crate::exec::MemoryOp;
use crate::exec::ops::memory::Element;
use crate::exec::{
    Affine, Block, Environment, Geometry, Lane, Mask, Shape, WARP, bits, multiversion, window,
};
use crate::ir::{Class, Detail, Inst, Role, Strength};
use crate::{Region, Space};

impl Block {
    multiversion! {
        pub(super) fn check_access(block, checker: &mut BlockChecker, inst: &Inst, memory_op: MemoryOp, env: &mut Environment<'_>) {
            if !checker.access_in_one_region(block, inst, memory_op, env) {
                checker.access_by_region(block, inst, memory_op, env);
            }
            checker.trim(&block.geometry, env.launch);
        }
    }

    /// One thread's address, in the instruction's own space.
    #[inline(always)]
    fn address(&self, inst: &Inst, lane: usize) -> u64 {
        let value = self.value(inst.sources[0]);
        let address = match (lane, value.shape, value.class) {
            (0, Shape::Uniform | Shape::Affine, Class::Wide) => value.affine.base,
            (0, Shape::Uniform | Shape::Affine, Class::Word) => value.affine.base as u32 as u64,
            _ => self.lane(inst.sources[0], lane),
        };
        let address = address.wrapping_add(inst.immediate);
        match inst.addressing.space {
            Some(Space::Shared | Space::Local | Space::Param) => address as u32 as u64,
            _ => address,
        }
    }

    pub(super) fn generic_address(&self, inst: &Inst, lane: usize) -> u64 {
        let window = inst.addressing.space.map_or(0, window::base);
        self.address(inst, lane).wrapping_add(window)
    }

    /// The first active thread, and the one after the last.
    #[inline(always)]
    fn active_span(&self) -> [usize; 2] {
        let first = self.active_warps.trailing_zeros() as usize % WARP;
        let last = (self.active_warps | 1).ilog2() as usize;
        [
            first * WARP + self.active.0[first].trailing_zeros() as usize,
            (last + 1) * WARP - self.active.0[last].leading_zeros() as usize,
        ]
    }

    /// Gives a record the formula of its offsets, if there is one and they lie in the region.
    #[inline(always)]
    fn fit_formula(&self, inst: &Inst, region: &Region, record: &mut Record) -> Option<()> {
        let value = self.value(inst.sources[0]);
        if value.shape == Shape::Lanes {
            return None;
        }
        let mut address = value.affine.plus(&Affine::uniform(inst.immediate));
        if inst.addressing.space == Some(Space::Shared) {
            address = address.widened(false);
        }
        address.base = address.base.wrapping_sub(region.base);
        let (mut low, mut high) = self.geometry.range(&address)?;
        let steps = address.steps.map(|step| step as u32);
        // Larger steps might make a line only by wrapping.
        if self.full_warps != self.geometry.all_warps
            && address.steps.iter().all(|&step| step as i32 as u64 == step)
            && steps[0].cast_signed().unsigned_abs() < 1 << 20
            && self.geometry.is_line(steps)
        {
            let at = |lane: u16| address.at(self.geometry.indices[usize::from(lane)]) as i64;
            let (first, last) = (at(record.lanes[0]), at(record.lanes[1] - 1));
            (low, high) = (first.min(last), first.max(last));
        }
        high += i64::from(record.size);
        let (first, last) = (
            usize::from(record.lanes[0]),
            usize::from(record.lanes[1]) - 1,
        );
        let displaced = |offset: i64, lane| {
            (offset as u32).wrapping_add(self.displacement(region, lane / WARP) as u32)
        };
        (record.low, record.high) = (displaced(low, first), displaced(high, last));
        (record.base, record.steps) = (address.base as u32, steps);
        record.steps[2] = steps[2].wrapping_add(region.stride);
        (low >= 0 && high <= region.len as i64).then_some(())
    }

    /// Lists the active threads' offsets, if they all lie in the region.
    #[inline(always)]
    fn list_offsets<T: Lane>(
        &mut self,
        inst: &Inst,
        region: &Region,
        record: &mut Record,
        offsets: &mut Vec<u32>,
    ) -> Option<()> {
        let rows = self.rows::<T>(inst.sources[0], 0);
        let (start, origin) = (offsets.len(), region.base.wrapping_sub(inst.immediate));
        let (mut beyond, is_wide) = (0, size_of::<T>() == 8);
        offsets.reserve(self.active_count as usize);
        for warp in bits(self.active_warps) {
            if self.active.0[warp] != u32::MAX {
                for lane in bits(self.active.0[warp]) {
                    let offset = rows.get(warp, lane).bits().wrapping_sub(origin);
                    beyond |= offset >> 32;
                    offsets.push(offset as u32);
                }
                continue;
            }
            let (row, mut lanes) = (rows.row(warp), [0; WARP]);
            for lane in 0..WARP {
                lanes[lane] = (row[lane].bits() as u32).wrapping_sub(origin as u32);
            }
            if is_wide {
                beyond |= row
                    .iter()
                    .fold(0, |any, at| any | at.bits().wrapping_sub(origin))
                    >> 32;
            }
            offsets.extend_from_slice(&lanes);
        }
        let (mut low, mut high) = (u32::MAX, 0);
        for &offset in &offsets[start..] {
            (low, high) = (low.min(offset), high.max(offset));
        }
        let wraps = inst.addressing.space == Some(Space::Shared);
        let end = high as usize + usize::from(record.size);
        if end > region.len || beyond != 0 && !wraps {
            offsets.truncate(start);
            return None;
        }
        (record.low, record.high, record.offsets) = (low, end as u32, start as u32);
        if region.stride != 0 {
            let (mut rest, mut displacement) = (&mut offsets[start..], 0);
            record.low += self.displacement(region, usize::from(record.lanes[0]) / WARP) as u32;
            for warp in bits(self.active_warps) {
                let own;
                (own, rest) = rest.split_at_mut(self.active.0[warp].count_ones() as usize);
                displacement = self.displacement(region, warp) as u32;
                own.iter_mut().for_each(|offset| *offset += displacement);
            }
            record.high += displacement;
        }
        Some(())
    }

    /// Keeps what the active threads are about to store in several parts.
    #[inline(always)]
    fn list_stored(&self, record: &mut Record, values: &mut Vec<u8>) {
        let size = usize::from(record.size);
        record.values = values.len() as u32;
        for warp in bits(self.active_warps) {
            let row = &self.stored()[warp * WARP * size..][..WARP * size];
            match self.active.0[warp] {
                u32::MAX => values.extend_from_slice(row),
                lanes => bits(lanes)
                    .for_each(|lane| values.extend_from_slice(&row[lane * size..][..size])),
            }
        }
    }

    /// Keeps what the active threads are about to store.
    #[inline(always)]
    fn list_values<E: Element>(&mut self, inst: &Inst, record: &mut Record, values: &mut Vec<u8>) {
        let value = self.value(inst.sources[1]);
        record.values = values.len() as u32;
        record.has_one_value = value.shape == Shape::Uniform;
        if record.has_one_value {
            return values.extend_from_slice(&value.affine.base.to_le_bytes()[..size_of::<E>()]);
        }
        let rows = self.rows::<E::Lane>(inst.sources[1], 1);
        values.reserve(self.active_count as usize * size_of::<E>());
        for warp in bits(self.active_warps) {
            if self.active.0[warp] == u32::MAX {
                let (row, mut elements) = (rows.row(warp), [E::default(); WARP]);
                (0..WARP).for_each(|lane| elements[lane] = E::narrow(row[lane].bits()));
                // SAFETY: elements are integers, which have no padding.
                let bytes = unsafe {
                    std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(&elements))
                };
                values.extend_from_slice(bytes);
            } else {
                for lane in bits(self.active.0[warp]) {
                    let bytes = rows.get(warp, lane).bits().to_le_bytes();
                    values.extend_from_slice(&bytes[..size_of::<E>()]);
                }
            }
        }
    }
}

impl BlockChecker {
    /// Takes the accesses if one region holds them all.
    #[inline(always)]
    fn access_in_one_region(
        &mut self,
        block: &mut Block,
        inst: &Inst,
        memory_op: MemoryOp,
        env: &mut Environment<'_>,
    ) -> bool {
        let (how, [first, end]) = (inst.addressing, block.active_span());
        let Some(region) = block.region(how.space, block.address(inst, first), env) else {
            return false;
        };
        let base = region.base + how.space.map_or(0, window::base);
        let is_shared = base == self.shared_base;
        if base >= window::FIRST && !is_shared {
            if block.is_remote(base) {
                return self.access_remote(block, inst, memory_op, &region, env);
            }
            if inst.addressing.communicates {
                self.signal(block, inst, memory_op);
            }
            return true;
        }
        let event = self.event(block, inst, memory_op, first);
        let mut record = Record::single(event, base, first, 0..how.size.into());
        record.lanes[1] = end as u16;
        let log = if is_shared {
            &mut self.shared_log
        } else {
            &mut self.log
        };
        if block.fit_formula(inst, &region, &mut record).is_none() {
            let offsets = &mut log.offsets;
            let listed = match block.value(inst.sources[0]).class {
                Class::Wide => block.list_offsets::<u64>(inst, &region, &mut record, offsets),
                _ => block.list_offsets::<u32>(inst, &region, &mut record, offsets),
            };
            if listed.is_none() {
                return false;
            }
        }
        if block.active_count as usize != end - first {
            record.mask = log.masks.len() as u32;
            (log.masks).extend_from_slice(&block.active.0[first / WARP..end.div_ceil(WARP)]);
        }
        if event.kind.memory_op == MemoryOp::Write {
            match how.size {
                _ if matches!(inst.detail, Detail::Whole) => {
                    block.list_stored(&mut record, &mut log.values)
                }
                1 => block.list_values::<u8>(inst, &mut record, &mut log.values),
                2 => block.list_values::<u16>(inst, &mut record, &mut log.values),
                4 => block.list_values::<u32>(inst, &mut record, &mut log.values),
                _ => block.list_values::<u64>(inst, &mut record, &mut log.values),
            }
            record.is_idle = !is_shared && changes_nothing(log, &record, &region, &block.geometry);
        }
        if is_shared && self.asynchrony.has_shadow {
            self.shadow_own(block, &record, env.launch);
        }
        if how.communicates {
            self.signal(block, inst, memory_op);
        }
        let mut is_kept = true;
        if is_shared {
            self.shared_is_changed |= memory_op != MemoryOp::Read;
            is_kept = self.shared_is_changed || !block.is_quiet_load(inst, memory_op);
            if is_kept {
                self.shared_log.push(record, &self.order);
            }
            if inst.semantics.role == Role::AsyncCopy {
                self.copies
                    .start(&record, &self.shared_log, &block.geometry);
            } else if self.copies.are_in_flight() {
                self.check_copies(&record, block, env);
            }
        } else {
            if how.communicates || memory_op != MemoryOp::Read && self.order.has_fences() {
                record.is_system = inst.semantics.is_system;
                self.reach_outside(block, inst, memory_op);
            }
            self.confine(block, inst, &record, env);
            self.log.push(record, &self.order);
        }
        if inst.semantics.feeds_bulk_copies[usize::from(is_shared)]
            && memory_op != MemoryOp::Read
            && inst.semantics.role != Role::Arrival
        {
            self.note_unfenced(block, &record);
        }
        self.check_written(block, inst, memory_op, &record, &region, env);
        block.extra_cost += self.extra_cost(block, &record);
        if !is_kept {
            self.shared_log.discard(&record);
        }
        true
    }

    /// Takes the accesses of each region in turn.
    #[cold]
    fn access_by_region(
        &mut self,
        block: &mut Block,
        inst: &Inst,
        memory_op: MemoryOp,
        env: &mut Environment<'_>,
    ) {
        let is_local = |lane| window::resolve(block.generic_address(inst, lane)).0 == Space::Local;
        let is_uniform = block.value(inst.sources[0]).shape == Shape::Uniform;
        let is_all_local = inst.addressing.space == Some(Space::Local) || is_uniform && is_local(0);
        if block.is_traced || !is_all_local {
            self.split_by_region(block, inst, memory_op, env);
        }
        if block.has_unwritten_local {
            self.check_local(block, inst, memory_op);
            block.has_unwritten_local = self.local.are_open();
        }
    }

    fn split_by_region(
        &mut self,
        block: &mut Block,
        inst: &Inst,
        memory_op: MemoryOp,
        env: &mut Environment<'_>,
    ) {
        let (active, mut groups) = (block.active, Vec::<(u64, Mask)>::new());
        for lane in active.lanes() {
            let (space, offset) = window::resolve(block.generic_address(inst, lane));
            if space == Space::Local {
                self.access_local(block, inst, memory_op, lane, offset);
            } else if let Some(region) =
                block.region(inst.addressing.space, block.address(inst, lane), env)
            {
                let known = groups.iter().rposition(|(base, _)| *base == region.base);
                let index = known.unwrap_or_else(|| {
                    groups.push((region.base, Mask::NONE));
                    groups.len() - 1
                });
                groups[index].1.insert(lane);
            }
        }
        for (_, threads) in &groups {
            block.activate(threads);
            self.access_in_one_region(block, inst, memory_op, env);
        }
        block.activate(&active);
    }

    /// The event of the current instruction, as thread `lane` runs it.
    #[inline(always)]
    pub(super) fn event(
        &self,
        block: &Block,
        inst: &Inst,
        mut memory_op: MemoryOp,
        lane: usize,
    ) -> Event {
        let (semantics, mut strength) = (inst.semantics, inst.semantics.strength);
        match (memory_op, strength) {
            (MemoryOp::Write, Strength::Block | Strength::Device) => memory_op = MemoryOp::Update,
            (MemoryOp::Write, Strength::Volatile) if self.has_fenced(lane) => {
                strength = Strength::Flag
            }
            _ => {}
        }
        if semantics.has_cluster_scope {
            strength = Strength::Cluster;
        }
        Event {
            block: self.order.block,
            code_address: block.code_address(),
            time: self.order.now,
            kind: Kind {
                memory_op,
                strength,
                listens: semantics.listens,
                is_tentative: semantics.is_tentative,
            },
        }
    }

    /// Looks at which of a record's bytes have been written, and marks those that it writes.
    #[inline(always)]
    pub(super) fn check_written(
        &mut self,
        block: &mut Block,
        inst: &Inst,
        memory_op: MemoryOp,
        record: &Record,
        region: &Region,
        env: &Environment<'_>,
    ) {
        let is_shared = record.region == self.shared_base;
        let (log, written) = match region.written() {
            _ if is_shared => (&self.shared_log, Some(&self.shared_written)),
            written => (&self.log, written),
        };
        if let Some(written) = written.filter(|written| !written.is_in_prefix(record.hull().end)) {
            let reads = memory_op != MemoryOp::Write && inst.semantics.role != Role::Exchange;
            let has_gaps = reads && has_gaps(log, record, written, &block.geometry);
            if has_gaps && matches!(inst.detail, Detail::Whole) {
                block.is_traced = true;
            } else if has_gaps {
                self.read_unwritten(block, inst, memory_op, record, region, env);
            }
            if memory_op != MemoryOp::Read && (has_gaps || !reads) {
                self.mark_written(record, region, &block.geometry);
            }
        }
        if memory_op == MemoryOp::Write && block.is_traced {
            self.store_taints(block, inst, record, region, env);
        }
    }

    #[inline(always)]
    fn mark_written(&mut self, record: &Record, region: &Region, geometry: &Geometry) {
        if record.region == self.shared_base {
            let written = &mut self.shared_written;
            (self.shared_log).lines(record, geometry, |line, bits| {
                written.set_own_line(line, bits)
            });
            if written.is_in_prefix(record.hull().start) {
                written.settle_own();
            }
        } else if let Some(written) = region.written() {
            self.log
                .lines(record, geometry, |line, bits| written.set_line(line, bits));
        }
    }
}

#[inline(always)]
fn has_gaps(log: &Log, record: &Record, written: &Written, geometry: &Geometry) -> bool {
    const SHORT: usize = 4096;
    if record.hull().len() <= SHORT && written.first_gap(record.hull()).is_none() {
        return false;
    }
    let mut gaps = 0;
    log.lines(record, geometry, |line, bits| {
        gaps |= bits & !written.line(line)
    });
    gaps != 0
}

/// Whether memory holds what a store is about to put there.
#[inline(always)]
fn changes_nothing(log: &Log, record: &Record, region: &Region, geometry: &Geometry) -> bool {
    #[inline(always)]
    fn holds(region: &Region, offset: usize, bytes: &[u8]) -> bool {
        let mut differences = 0;
        for (index, byte) in bytes.iter().enumerate() {
            // SAFETY: a record's accesses lie in its region, which is readable. Raw reads, since
            // other cores may be storing there.
            differences |= unsafe { region.host.add(offset + index).read() } ^ byte;
        }
        differences == 0
    }
    let first = match record.offsets {
        NONE => record.offset_of(geometry.indices[usize::from(record.lanes[0])]),
        start => log.offsets[start as usize],
    };
    let (size, mut is_same) = (
        usize::from(record.size),
        holds(region, first as usize, log.value(record, 0)),
    );
    if is_same {
        log.runs(
            record,
            geometry,
            #[inline(always)]
            |run| {
                if run.step as usize == size && !record.has_one_value {
                    let values = &log.values[record.values as usize + run.rank * size..];
                    is_same =
                        is_same && holds(region, run.offset as usize, &values[..run.count * size]);
                    return;
                }
                for index in 0..run.count {
                    let offset = run.offset.wrapping_add(run.step.wrapping_mul(index as u32));
                    is_same = is_same
                        && holds(region, offset as usize, log.value(record, run.rank + index));
                }
            },
        );
    }
    is_same
}

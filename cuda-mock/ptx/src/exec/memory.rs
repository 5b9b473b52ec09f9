//! From addresses to host memory. Every access that a kernel makes is checked here.

use super::{
    Affine, Block, Environment, Flow, Lane, Piece, PieceAddress, Rows, Shape, WARP, bits,
    multiversion, select, window,
};
use crate::ir::{Addressing, Class, Inst};
use crate::{Access, FaultKind, Region, Space};

/// Pieces by their warp and generic address. All others are zeros.
pub(crate) type StandInMemory = rustc_hash::FxHashMap<(usize, u64), [u8; 16]>;

fn generic(space: Option<Space>, address: u64) -> u64 {
    match space {
        Some(space) if is_narrow(Some(space)) => window::base(space) + u64::from(address as u32),
        _ => address,
    }
}

/// Checked host addresses, valid in the active lanes.
#[derive(Clone, Copy)]
pub(crate) struct Scattered<A> {
    addresses: Rows<A>,
    /// What makes them host addresses, whose provenance is exposed.
    offset: u64,
    /// The region's stride, and 1024 over the warps of a block, which spares a division.
    stride: u32,
    members_per_warp: u32,
}

impl<A: Lane> Scattered<A> {
    /// Whether a warp's addresses are `step` apart.
    #[inline(always)]
    pub(crate) fn are_even(&self, warp: usize, step: usize) -> bool {
        let expected = |lane: usize| {
            A::from_bits(
                self.addresses
                    .get(warp, 0)
                    .bits()
                    .wrapping_add((lane * step) as u64),
            )
        };
        if self.addresses.get(warp, WARP - 1) != expected(WARP - 1) {
            return false;
        }
        let (row, mut differences) = (self.addresses.row(warp), A::default());
        for (lane, address) in row.iter().enumerate() {
            differences = A::from_bits(differences.bits() | address.bits() ^ expected(lane).bits());
        }
        differences.bits() == 0
    }

    #[inline(always)]
    pub(crate) fn at<E>(&self, warp: usize, lane: usize) -> *mut E {
        std::ptr::with_exposed_provenance_mut(
            self.offset
                .wrapping_add(u64::from(
                    ((warp as u32 * self.members_per_warp) >> 10) * self.stride,
                ))
                .wrapping_add(self.addresses.get(warp, lane).bits()) as usize,
        )
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Places {
    Words(Scattered<u32>),
    Wides(Scattered<u64>),
}

impl Places {
    #[inline(always)]
    pub(crate) fn at<E>(&self, warp: usize, lane: usize) -> *mut E {
        match self {
            Places::Words(places) => places.at(warp, lane),
            Places::Wides(places) => places.at(warp, lane),
        }
    }
}

/// Where an atomic is carried out, which decides how it adds floats.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Home {
    Global,
    OwnShared,
    RemoteShared,
}

/// Whether addresses in this space have 32 bits, and ignore the rest.
#[inline(always)]
fn is_narrow(space: Option<Space>) -> bool {
    matches!(space, Some(Space::Shared | Space::Local | Space::Param))
}

impl Block {
    /// The shared address of the first byte of its own shared memory.
    #[inline(always)]
    pub(crate) fn first_shared(&self) -> u64 {
        self.shared_origin() + u64::from(window::SHARED_START) - self.reserved_shared as u64
    }

    /// Its own shared memory, in addresses that start at `window`.
    #[inline(always)]
    fn own_region(&mut self, window: u64) -> Region {
        let mut region = Region::new(
            window + self.first_shared(),
            self.shared_bytes,
            self.shared.as_mut_ptr().cast(),
            true,
        );
        region.stride = self.packing.shared_stride;
        region
    }

    /// The memory around `address`, in the addresses that the instruction uses. Local memory
    /// is not contiguous, and so has no region.
    #[inline(always)]
    pub(crate) fn region(
        &mut self,
        space: Option<Space>,
        address: u64,
        env: &mut Environment<'_>,
    ) -> Option<Region> {
        let (space, window) = match space {
            Some(space) => (space, 0),
            None => (
                window::resolve(address).0,
                address - window::resolve(address).1,
            ),
        };
        match space {
            Space::Shared => {
                let own = self.own_region(window);
                Some(self.shared_region(own, address))
            }
            Space::Param => {
                let params = &env.launch.params;
                Some(Region::new(
                    window,
                    params.len(),
                    params.as_ptr().cast_mut(),
                    false,
                ))
            }
            Space::Local => None,
            _ => env.region(address),
        }
    }

    /// How far from a region's host bytes a warp finds its own.
    #[inline(always)]
    pub(crate) fn displacement(&self, region: &Region, warp: usize) -> usize {
        region.stride as usize * usize::from(self.geometry.planes[warp])
    }

    /// The kind of memory that a host address is in.
    #[inline(always)]
    pub(crate) fn home_of(&self, place: *const u8) -> Home {
        if self.shared.as_ptr_range().contains(&place.cast()) {
            Home::OwnShared
        } else if self.is_in_cluster() && self.is_cluster_memory(place) {
            Home::RemoteShared
        } else {
            Home::Global
        }
    }

    /// The host address of one thread's access.
    pub(crate) fn place(
        &mut self,
        how: Addressing,
        address: u64,
        write: bool,
        lane: usize,
        env: &mut Environment<'_>,
    ) -> Flow<*mut u8> {
        let (space, address) = match how.space {
            None => window::resolve(address),
            Some(space) if is_narrow(how.space) => (space, address as u32 as u64),
            Some(Space::Const) => (Space::Const, window::whole_constant(address, env.launch)),
            Some(space) => (space, address),
        };
        let (size, access) = (
            u64::from(how.size),
            Access {
                space,
                address,
                size: how.size.into(),
                write,
            },
        );
        if address & (u64::from(how.align) - 1) != 0 {
            return self.fail(
                lane,
                FaultKind::Misaligned(Access {
                    size: how.align.into(),
                    ..access
                }),
            );
        }
        if space == Space::Local {
            let (start, top) = (u64::from(window::LOCAL_START), u64::from(self.stack_top()));
            // More than 8 bytes are not contiguous.
            if address >= start && address + size <= top && address % 8 + size <= 8 {
                let word = (address - start) as usize / 8 * self.width() + lane;
                return Ok(self
                    .local
                    .as_mut_ptr()
                    .wrapping_add(word)
                    .cast::<u8>()
                    .wrapping_add(address as usize % 8));
            }
        } else if let Some(region) = self.region(Some(space), address, env)
            && region.contains(address)
            && region.contains(address.wrapping_add(size - 1))
        {
            if write && !region.writable {
                return self.fail(lane, FaultKind::ReadOnly(access));
            }
            let offset = (address - region.base) as usize + self.displacement(&region, lane / WARP);
            return Ok(region.host.wrapping_add(offset));
        } else if space == Space::Shared {
            let own = self.own_region(0);
            return self.fail(lane, self.shared_fault(own, access));
        }
        self.fail(lane, FaultKind::OutOfBounds(access))
    }

    /// The place that every thread reads, if there is one and it is valid. As in the methods
    /// below, the address is the first source plus the immediate.
    #[inline(always)]
    pub(crate) fn uniform_place(
        &mut self,
        inst: &Inst,
        env: &mut Environment<'_>,
    ) -> Option<*const u8> {
        let (how, value) = (inst.addressing, self.value(inst.sources[0]));
        if value.shape != Shape::Uniform {
            return None;
        }
        let address = value.affine.base.wrapping_add(inst.immediate);
        let address = if is_narrow(how.space) {
            address as u32 as u64
        } else {
            address
        };
        let region = self.region(how.space, address, env)?;
        let fits = region.contains(address)
            && region.contains(address.wrapping_add(u64::from(how.size) - 1));
        let place = region
            .host
            .wrapping_add(address.wrapping_sub(region.base) as usize);
        (fits && region.stride == 0 && address & (u64::from(how.align) - 1) == 0)
            .then_some(place.cast_const())
    }

    /// The host addresses of all the block's threads, active or not, if one range check shows
    /// them to be valid. Their provenance is exposed.
    #[inline(always)]
    pub(crate) fn affine_places(
        &mut self,
        inst: &Inst,
        write: bool,
        env: &mut Environment<'_>,
    ) -> Option<Affine> {
        let (how, value) = (inst.addressing, self.value(inst.sources[0]));
        if value.shape == Shape::Lanes {
            return None;
        }
        let mut address = value.affine.plus(&Affine::uniform(inst.immediate));
        if is_narrow(how.space) {
            address = address.widened(false);
        }
        if address.any_bits() & (u64::from(how.align) - 1) != 0 {
            return None;
        }
        let (low, high) = self.geometry.range(&address)?;
        let (low, last) = (
            low as u64,
            (high as u64).wrapping_add(u64::from(how.size) - 1),
        );
        let Some(region) = self.region(how.space, low, env) else {
            // The lanes of one local address lie side by side.
            let first = if low == high as u64 && how.size <= 8 {
                self.local_row(how, low)
            } else {
                None
            }?;
            return Some(self.geometry.by_lane(first, 8));
        };
        let fits = region.contains(low)
            && region.contains(last)
            && low <= last
            && (region.writable || !write);
        address.base = address
            .base
            .wrapping_sub(region.base)
            .wrapping_add(region.host.expose_provenance() as u64);
        address.steps[2] = address.steps[2].wrapping_add(region.stride.into());
        if fits { Some(address) } else { None }
    }

    /// The host address of the first thread's bytes at an aligned local address.
    fn local_row(&mut self, how: Addressing, address: u64) -> Option<u64> {
        let (space, offset) = how
            .space
            .map_or(window::resolve(address), |space| (space, address));
        let end = u64::from(self.stack_top()).checked_sub(how.size.into())?;
        let offset = offset
            .checked_sub(window::LOCAL_START.into())
            .filter(|_| space == Space::Local && offset <= end)?;
        let start = self.local.as_mut_ptr().expose_provenance() as u64;
        Some(start + offset / 8 * 8 * self.width() as u64 + offset % 8)
    }

    multiversion! {
        /// Checks the accesses of the active threads.
        pub(crate) fn scattered_places(block, inst: &Inst, write: bool, env: &mut Environment<'_>) -> Flow<Places> {
            match block.places_in_one_region(inst, write, env) {
                Some(places) => Ok(places),
                None => block.places_one_by_one(inst, write, env),
            }
        }
    }

    multiversion! {
        /// The places of a [whole](Inst::whole) access, unless it must be made in its parts.
        pub(crate) fn whole_places(block, whole: &Inst, write: bool, env: &mut Environment<'_>) -> Option<Places> {
            if block.is_traced {
                return None;
            }
            block.places_in_one_region(whole, write, env)
        }
    }

    /// The places of the active threads, if they are all valid and in one region.
    #[inline(always)]
    fn places_in_one_region(
        &mut self,
        inst: &Inst,
        write: bool,
        env: &mut Environment<'_>,
    ) -> Option<Places> {
        let (how, slot) = (inst.addressing, inst.sources[0]);
        let warp = self.active_warps.trailing_zeros() as usize;
        let first = self.lane(
            slot,
            warp * WARP + self.active.0[warp].trailing_zeros() as usize,
        );
        let region = self.region(how.space, first.wrapping_add(inst.immediate), env)?;
        let last = (region.len as u64)
            .checked_sub(how.size.into())
            .filter(|_| region.writable || !write)?;
        let (lowest, stride) = (region.base.wrapping_sub(inst.immediate), region.stride);
        let offset = (region.host.expose_provenance() as u64).wrapping_sub(lowest);
        let members_per_warp = match stride {
            0 => 0,
            _ => (1024 * WARP as u32).div_ceil(self.packing.threads),
        };
        if self.value(slot).class == Class::Wide {
            let addresses = self.rows::<u64>(slot, 0);
            let places = Scattered {
                addresses,
                offset,
                stride,
                members_per_warp,
            };
            return self
                .all_within(addresses, inst, lowest, last)
                .then_some(Places::Wides(places));
        }
        // The check has 32 bits. With an immediate beyond the region's base, `lowest` is negative.
        let end = (lowest as i64).checked_add(last as i64)?;
        if !(0..1 << 31).contains(&end) {
            return None;
        }
        // An address that wraps to reach the region is left for the slow way.
        let (lowest, last) = (
            (lowest as i64).max(0) as u64,
            (end - (lowest as i64).max(0)) as u64,
        );
        let addresses = self.rows::<u32>(slot, 0);
        let places = Scattered {
            addresses,
            offset,
            stride,
            members_per_warp,
        };
        self.all_within(addresses, inst, lowest, last)
            .then_some(Places::Words(places))
    }

    /// Whether every active address is aligned, and in `lowest..=lowest + last`.
    #[inline(always)]
    fn all_within<T: Lane>(&self, rows: Rows<T>, inst: &Inst, lowest: u64, last: u64) -> bool {
        // An address outside the range sets the top bit of one of these differences.
        let check = |address: T| {
            let offset = address.bits().wrapping_sub(lowest);
            let outside = (offset | last.wrapping_sub(offset)) & 1 << (size_of::<T>() * 8 - 1);
            T::from_bits(
                outside
                    | address.bits().wrapping_add(inst.immediate)
                        & (u64::from(inst.addressing.align) - 1),
            )
        };
        let (mut wrong_lanes, mut wrong) = ([T::default(); 8], 0);
        for warp in bits(self.active_warps) {
            let active = self.active.0[warp];
            if active.count_ones() <= 4 {
                wrong |=
                    bits(active).fold(0, |wrong, lane| wrong | check(rows.get(warp, lane)).bits());
                continue;
            }
            let mut row = rows.row(warp);
            if active != u32::MAX {
                row = select(
                    active,
                    &row,
                    &[rows.get(warp, active.trailing_zeros() as usize); WARP],
                );
            }
            for eight in row.as_chunks::<8>().0 {
                for lane in 0..8 {
                    wrong_lanes[lane] =
                        T::from_bits(wrong_lanes[lane].bits() | check(eight[lane]).bits());
                }
            }
        }
        wrong_lanes
            .iter()
            .fold(wrong, |any, lane| any | lane.bits())
            == 0
    }

    #[inline(never)]
    fn places_one_by_one(
        &mut self,
        inst: &Inst,
        write: bool,
        env: &mut Environment<'_>,
    ) -> Flow<Places> {
        self.pointers.resize(self.width(), 0);
        for warp in bits(self.active_warps) {
            for lane in bits(self.active.0[warp]).map(|lane| warp * WARP + lane) {
                let address = self
                    .lane(inst.sources[0], lane)
                    .wrapping_add(inst.immediate);
                self.pointers[lane] = self
                    .place(inst.addressing, address, write, lane, env)?
                    .expose_provenance() as u64;
            }
        }
        self.charge_lane_by_lane();
        Ok(Places::Wides(Scattered {
            addresses: Rows::over(&self.pointers),
            offset: 0,
            stride: 0,
            members_per_warp: 0,
        }))
    }

    /// Reads one thread's bytes, from an address aligned to `align`.
    pub(crate) fn read_bytes(
        &mut self,
        space: Option<Space>,
        address: u64,
        align: u8,
        bytes: &mut [u8],
        lane: usize,
        env: &mut Environment<'_>,
    ) -> Flow {
        if let Some(memory) = &self.stand_in_memory {
            let piece = memory
                .get(&(lane / WARP, generic(space, address)))
                .unwrap_or(&[0; 16]);
            bytes.copy_from_slice(&piece[..bytes.len()]);
            return Ok(());
        }
        self.observe_piece(
            PieceAddress::Memory(space, address),
            Piece::Read(bytes.len()),
            lane,
            env,
        );
        for (offset, piece) in (0..).step_by(8).zip(bytes.chunks_mut(8)) {
            let how = Addressing {
                space,
                size: piece.len() as u8,
                align: if offset == 0 { align } else { 1 },
                communicates: false,
            };
            let place = self.place(how, address.wrapping_add(offset), false, lane, env)?;
            // SAFETY: `place` checked that these bytes can be read.
            unsafe { place.copy_to_nonoverlapping(piece.as_mut_ptr(), piece.len()) };
        }
        Ok(())
    }

    /// Reads one thread's aligned integer of up to 8 bytes.
    pub(crate) fn read(
        &mut self,
        space: Option<Space>,
        address: u64,
        size: u8,
        lane: usize,
        env: &mut Environment<'_>,
    ) -> Flow<u64> {
        let mut bytes = [0; 8];
        self.read_bytes(space, address, size, &mut bytes[..size.into()], lane, env)?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Writes one thread's bytes, to an address aligned to their number.
    pub(crate) fn write_bytes(
        &mut self,
        space: Option<Space>,
        address: u64,
        bytes: &[u8],
        lane: usize,
        env: &mut Environment<'_>,
    ) -> Flow {
        if let Some(memory) = &mut self.stand_in_memory {
            memory
                .entry((lane / WARP, generic(space, address)))
                .or_default()[..bytes.len()]
                .copy_from_slice(bytes);
            return Ok(());
        }
        self.observe_piece(
            PieceAddress::Memory(space, address),
            Piece::Write(bytes),
            lane,
            env,
        );
        for (offset, piece) in (0..).step_by(8).zip(bytes.chunks(8)) {
            let align = if offset == 0 { bytes.len() as u8 } else { 1 };
            let how = Addressing {
                space,
                size: piece.len() as u8,
                align,
                communicates: false,
            };
            let place = self.place(how, address.wrapping_add(offset), true, lane, env)?;
            // SAFETY: `place` checked that these bytes can be written.
            unsafe { place.copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
        }
        Ok(())
    }
}

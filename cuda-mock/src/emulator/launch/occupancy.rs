//! How many blocks a multiprocessor holds.

use cuda_driver::driver::{CacheConfig, FunctionHandle};
use cuda_driver::{DeviceAttribute as Attribute, Result};

use crate::emulator::code::function::{Entry, Settings};
use crate::emulator::code::registers::Count;
use crate::emulator::{Emulator, State, valid};

pub(in crate::emulator) const WARP: usize = 32;

/// The shares of the cache that can be shared memory, below all that a multiprocessor has.
fn splits_kib(architecture: u32) -> &'static [usize] {
    match architecture {
        ..70 => &[],
        75 => &[32],
        _ => &[0, 8, 16, 32, 64, 100, 132, 164, 196],
    }
}

impl Entry {
    /// What the occupancy calls say.
    pub(in crate::emulator) fn resident_blocks(
        &self,
        threads: usize,
        dynamic_shared: usize,
    ) -> usize {
        self.resident_blocks_by(Count::Likely, threads, dynamic_shared)
    }

    pub(super) fn resident_blocks_by(
        &self,
        count: Count,
        threads: usize,
        dynamic_shared: usize,
    ) -> usize {
        let amount = |attribute| self.profile.amount(attribute);
        if threads > amount(Attribute::MAX_THREADS_PER_BLOCK)
            || dynamic_shared > self.shared_for_occupancy()
        {
            return 0;
        }
        let shared = self.kernel().shared_bytes()
            + dynamic_shared
            + amount(Attribute::RESERVED_SHARED_MEMORY_PER_BLOCK);
        let shared = shared.max(1).next_multiple_of(self.shared_step());
        let by_shared = self.shared_capacity(shared) / shared;
        let by_threads =
            amount(Attribute::MAX_THREADS_PER_MULTIPROCESSOR) / threads.next_multiple_of(WARP);
        let by_registers = self
            .warps_by_registers(Attribute::MAX_REGISTERS_PER_MULTIPROCESSOR, count)
            / threads.div_ceil(WARP);
        self.block_slots()
            .min(by_shared)
            .min(by_threads)
            .min(by_registers)
    }

    /// From compute capability 9.0 on, a block with many barriers takes the place of several.
    fn block_slots(&self) -> usize {
        let slots = self
            .profile
            .amount(Attribute::MAX_BLOCKS_PER_MULTIPROCESSOR);
        let barriers_per_slot = match self.profile.architecture() {
            ..90 => return slots,
            101 | 110 | 120.. => 1,
            _ => 2,
        };
        slots * barriers_per_slot / barriers_per_slot.max(self.code.barriers(self.index) as usize)
    }

    /// A block's shared memory is rounded up to this.
    fn shared_step(&self) -> usize {
        match self.profile.architecture() {
            ..80 => 256,
            _ => 128,
        }
    }

    /// A multiprocessor's shared memory: the least split that gives the carveout, and one block's needs.
    fn shared_capacity(&self, block_needs: usize) -> usize {
        let most = self
            .profile
            .amount(Attribute::MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
        let preferred = match (
            usize::try_from(self.settings.carveout),
            self.settings.cache_config,
        ) {
            (Ok(percent), _) => most * percent / 100,
            (_, CacheConfig::PREFER_L1) => 0,
            (_, CacheConfig::PREFER_EQUAL) => most / 2,
            _ => most,
        };
        let splits = splits_kib(self.profile.architecture())
            .iter()
            .map(|kib| kib << 10);
        splits
            .filter(|&split| split >= preferred.max(block_needs))
            .fold(most, usize::min)
    }

    /// A limit below the default one restricts launches, but is not counted here.
    fn shared_for_occupancy(&self) -> usize {
        self.settings
            .max_dynamic_shared
            .max(Settings::new(self.kernel(), &self.profile).max_dynamic_shared)
    }

    pub(in crate::emulator) fn multiprocessors(&self) -> usize {
        let all = || self.profile.amount(Attribute::MULTIPROCESSOR_COUNT);
        self.partition
            .as_ref()
            .map_or_else(all, |part| part.ids.len())
    }

    /// Of the block sizes that keep the most threads resident, the largest.
    fn best_shape(&self, shared_for: &dyn Fn(u32) -> usize, max_threads: u32) -> (u32, u32) {
        let most = if max_threads == 0 {
            self.max_threads(Count::Likely)
        } else {
            self.max_threads(Count::Likely).min(max_threads as usize)
        };
        let sizes = (1..=most.div_ceil(WARP)).map(|warps| most.min(warps * WARP));
        let shapes = sizes.map(|threads| {
            (
                self.resident_blocks(threads, shared_for(threads as u32)),
                threads,
            )
        });
        match shapes.max_by_key(|&(blocks, threads)| blocks * threads) {
            Some((blocks @ 1.., threads)) => {
                ((blocks * self.multiprocessors()) as u32, threads as u32)
            }
            _ => (0, 0),
        }
    }
}

impl State {
    /// A function, or a library's kernel as it is in the current context.
    pub(in crate::emulator) fn function_here(&mut self, handle: FunctionHandle) -> Result<Entry> {
        let (context, _) = self.current()?;
        let function = self.function_in(handle, context)?;
        let mut entry = self.function(function)?;
        let (home, _) = self.current_home()?;
        entry.partition = self.partition_of(home);
        if entry.settings.cache_config == CacheConfig::PREFER_NONE {
            entry.settings.cache_config = self.contexts[&context].cache_config;
        }
        Ok(entry)
    }
}

impl Emulator {
    /// `cuOccupancyMaxPotentialBlockSize`. `shared_for` is called with no lock held.
    #[track_caller]
    pub fn best_shape_with(
        &self,
        function: FunctionHandle,
        shared_for: &dyn Fn(u32) -> usize,
        max_threads: u32,
    ) -> Result<(u32, u32)> {
        let mut entry = self.call(export!(cuOccupancyMaxPotentialBlockSize), |call| {
            let entry = call.function_here(function)?;
            valid(i32::try_from(max_threads).is_ok()).map(|()| entry)
        })?;
        // Here the driver takes any carveout above 0 for all of it.
        if entry.settings.carveout > 0 {
            entry.settings.carveout = 100;
        }
        Ok(entry.best_shape(shared_for, max_threads))
    }

    /// `cuOccupancyAvailableDynamicSMemPerBlock`.
    pub fn available_shared(
        &self,
        function: FunctionHandle,
        blocks: i32,
        threads: i32,
    ) -> Result<usize> {
        self.call(export!(cuOccupancyAvailableDynamicSMemPerBlock), |call| {
            let entry = call.function_here(function)?;
            valid(
                blocks > 0
                    && threads > 0
                    && entry.resident_blocks(threads as usize, 0) >= blocks as usize,
            )?;
            if blocks == 1 {
                return Ok(entry.settings.max_dynamic_shared);
            }
            let share = entry.shared_capacity(
                entry
                    .profile
                    .amount(Attribute::RESERVED_SHARED_MEMORY_PER_BLOCK),
            ) / blocks as usize;
            let free =
                (share - share % entry.shared_step()).saturating_sub(entry.kernel().shared_bytes());
            Ok(free.min(entry.settings.max_dynamic_shared))
        })
    }
}

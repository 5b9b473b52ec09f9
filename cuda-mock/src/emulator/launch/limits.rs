//! What a launch must stay within. Each refusal names the limit that was passed.

use cuda_driver::driver::LaunchConfig;
use cuda_driver::{Code, DeviceAttribute as Attribute, Dim3, Error, Result};

use super::Purpose;
use crate::emulator::code::function::Entry;
use crate::emulator::code::registers::{ALWAYS_FITS, Count};
use crate::{Finding, Kind};

const GRID_LIMITS: [Attribute; 3] = [
    Attribute::MAX_GRID_DIM_X,
    Attribute::MAX_GRID_DIM_Y,
    Attribute::MAX_GRID_DIM_Z,
];
const BLOCK_LIMITS: [Attribute; 3] = [
    Attribute::MAX_BLOCK_DIM_X,
    Attribute::MAX_BLOCK_DIM_Y,
    Attribute::MAX_BLOCK_DIM_Z,
];

pub(super) fn format_size(size: impl Into<[u32; 3]>) -> String {
    let [x, y, z] = size.into();
    format!("({x}, {y}, {z})")
}

impl Entry {
    #[cold]
    pub(in crate::emulator) fn refusal<T>(&self, code: Code, reason: &str) -> Result<T> {
        let name = self.kernel().name();
        Err(Error::from(code).because(format!("`{name}` {reason}")))
    }

    fn check_extent(&self, what: &str, size: Dim3, limits: [Attribute; 3]) -> Result<()> {
        let axes = <[u32; 3]>::from(size).into_iter().zip(limits);
        for ((length, limit), axis) in axes.zip(['x', 'y', 'z']) {
            let most = self.profile.amount(limit);
            if !(1..=most).contains(&(length as usize)) {
                let size = format_size(size);
                let reason = format!("has a {what} of {size}, whose {axis} must be 1 to {most}");
                return self.refusal(Code::INVALID_VALUE, &reason);
            }
        }
        Ok(())
    }

    fn check_threads(&self, block: Dim3, most: usize, whose: &str) -> Result<()> {
        match block.volume() {
            threads if threads > most as u64 => self.refusal(
                Code::INVALID_VALUE,
                &format!("has {threads} threads in a block, over {whose} limit of {most}"),
            ),
            _ => Ok(()),
        }
    }

    pub(in crate::emulator) fn check_dimensions(&self, config: &LaunchConfig) -> Result<()> {
        self.check_grid(config.grid)?;
        self.check_block(config.block)
    }

    pub(super) fn check_grid(&self, grid: Dim3) -> Result<()> {
        self.check_extent("grid", grid, GRID_LIMITS)
    }

    pub(in crate::emulator) fn check_block(&self, block: Dim3) -> Result<()> {
        self.check_extent("block", block, BLOCK_LIMITS)?;
        let most = self.profile.amount(Attribute::MAX_THREADS_PER_BLOCK);
        self.check_threads(block, most, "the device's")
    }

    /// Returns the size of a cluster, if there are clusters.
    pub(in crate::emulator) fn check_resources(
        &self,
        config: &LaunchConfig,
        purpose: Purpose,
    ) -> Result<Option<[u32; 3]>> {
        self.check_threads(config.block, self.declared_threads(), "the kernel's own")?;
        let required = self.kernel().required_block();
        if let Some(required) = required.filter(|&block| config.block != block.into()) {
            let (block, required) = (format_size(config.block), format_size(required));
            let reason = format!("has a block of {block}, but requires {required}");
            return self.refusal(Code::INVALID_VALUE, &reason);
        }
        let cluster = self.check_cluster(config)?;
        if purpose == Purpose::Launch {
            self.require_cluster(cluster)?;
        }
        if config.cooperative {
            self.check_residency(config, cluster)?;
        }
        self.check_shared(config.shared_bytes as usize)?;
        self.check_registers(config.block.volume())?;
        if purpose == Purpose::Launch {
            self.require_room(cluster)?;
        }
        Ok(cluster)
    }

    /// The most blocks that the whole device could hold at once.
    pub(in crate::emulator) fn most_resident(
        &self,
        config: &LaunchConfig,
        cluster: Option<[u32; 3]>,
    ) -> usize {
        let (threads, shared) = (config.block.volume() as usize, config.shared_bytes as usize);
        let each = self.resident_blocks_by(Count::Least, threads, shared);
        match cluster {
            Some(size) => self.resident_clusters(each, size) * Dim3::from(size).volume() as usize,
            None => each * self.multiprocessors(),
        }
    }

    fn check_residency(&self, config: &LaunchConfig, cluster: Option<[u32; 3]>) -> Result<()> {
        let most = self.most_resident(config, cluster);
        match config.grid.volume() {
            blocks if blocks > most as u64 => self.refusal(
                Code::COOPERATIVE_LAUNCH_TOO_LARGE,
                &format!("has {blocks} cooperating blocks, over the {most} that fit at once"),
            ),
            _ => Ok(()),
        }
    }

    fn check_registers(&self, threads: u64) -> Result<()> {
        let most = self.max_threads(Count::Least);
        if threads <= most as u64 {
            return Ok(());
        }
        let registers = self.registers(Count::Least);
        let reason = format!(
            "has {threads} threads in a block, but takes at least {registers} registers for each, \
            which leaves room for {most}; use smaller blocks, or `__launch_bounds__`"
        );
        self.refusal(Code::LAUNCH_OUT_OF_RESOURCES, &reason)
    }

    /// The warning for a launch that is taken here, but whose registers may not fit on hardware.
    pub(super) fn doubt_registers(&self, config: &LaunchConfig) -> Option<Finding> {
        let (threads, shared) = (config.block.volume(), config.shared_bytes as usize);
        let resident = || self.resident_blocks(threads as usize, shared) * self.multiprocessors();
        let (what, help) =
            if threads > ALWAYS_FITS && threads > self.max_threads(Count::Generous) as u64 {
                (
                    format!("a block of {threads} threads"),
                    "use smaller blocks, or `__launch_bounds__`",
                )
            } else if config.cooperative && config.grid.volume() > resident() as u64 {
                (
                    format!("{} cooperating blocks", config.grid.volume()),
                    "take the grid's size from the occupancy calls",
                )
            } else {
                return None;
            };
        let (name, registers) = (self.kernel().name(), self.registers(Count::Likely));
        let message = format!(
            "a GPU may refuse {what} of `{name}`, which takes about {registers} registers for each thread"
        );
        let note = "that is an estimate from the PTX; a cubin has the true count";
        Some(Finding::new(Kind::Refused, message).note(note).help(help))
    }

    fn check_shared(&self, bytes: usize) -> Result<()> {
        let limit = self.settings.max_dynamic_shared;
        if bytes <= limit {
            return Ok(());
        }
        let most = self.most_dynamic_shared();
        let remedy = match bytes <= most {
            true => "raise the kernel's MAX_DYNAMIC_SHARED_SIZE_BYTES".into(),
            false => format!("on this device it can be raised only to {most}"),
        };
        let reason = format!(
            "asks for {bytes} bytes of dynamic shared memory, over its limit of {limit}; {remedy}"
        );
        self.refusal(Code::INVALID_VALUE, &reason)
    }
}

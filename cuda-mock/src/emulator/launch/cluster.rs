//! The sizes that a cluster can have, and how many clusters the device holds at once.

use cuda_driver::driver::{FunctionHandle, LaunchConfig, StreamHandle};
use cuda_driver::{Code, DeviceAttribute as Attribute, Dim3, Result};

use super::Options;
use super::limits::format_size;
use crate::calls::Export;
use crate::emulator::code::function::Entry;
use crate::emulator::{Emulator, valid};

const PORTABLE_CLUSTER: u64 = 8;
pub(in crate::emulator) const LARGEST_CLUSTER: u64 = 16;

/// A multiprocessor holds fewer blocks of clusters than others.
const CLUSTER_BLOCKS_PER_MULTIPROCESSOR: usize = 8;

/// A cluster runs within one group of multiprocessors (GPC), which has at most so many pairs.
const PAIRS_PER_GROUP: usize = 9;

fn given(size: [u32; 3]) -> Option<[u32; 3]> {
    (size != [0; 3]).then_some(size)
}

impl Entry {
    fn require_clusters(&self) -> Result<()> {
        match self.profile.amount(Attribute::CLUSTER_LAUNCH) {
            0 => self.refusal(Code::INVALID_VALUE, "has clusters, which the device lacks"),
            _ => Ok(()),
        }
    }

    /// The most blocks in a cluster, whatever the card could hold, and whose limit that is.
    fn cluster_limit(&self) -> (u64, &'static str) {
        let portable = match self.settings.allows_large_clusters {
            true => u64::MAX,
            false => PORTABLE_CLUSTER,
        };
        match self.kernel().most_cluster_blocks().map(u64::from) {
            Some(own) if own < portable => (own, " that the kernel declares"),
            _ => (portable, " without NON_PORTABLE_CLUSTER_SIZE_ALLOWED"),
        }
    }

    fn refuse_cluster<T>(&self, cluster: [u32; 3], fault: &str) -> Result<T> {
        let reason = format!("has a cluster of {}, {fault}", format_size(cluster));
        self.refusal(Code::INVALID_CLUSTER_SIZE, &reason)
    }

    /// The size that the launch asks for or the kernel requires, whatever the grid.
    fn cluster_of(&self, config: &LaunchConfig) -> Result<Option<[u32; 3]>> {
        let required = given(self.settings.cluster);
        let asked = config.cluster.and_then(|size| given(size.into()));
        let Some(cluster) = asked.or(required) else {
            return Ok(None);
        };
        self.require_clusters()?;
        let (most, whose) = self.cluster_limit();
        // An attribute may have set only some of the axes.
        let allows = |size: [u32; 3]| size.iter().zip(cluster).all(|(&n, m)| n == 0 || n == m);
        let fault = match (required, Dim3::from(cluster).volume()) {
            (Some(size), _) if !allows(size) => format!("but requires {}", format_size(size)),
            (_, 0) => "which is empty".into(),
            (_, blocks) if blocks > most => format!("over the limit of {most} blocks{whose}"),
            _ => return Ok(Some(cluster)),
        };
        self.refuse_cluster(cluster, &fault)
    }

    /// Returns the size of a cluster, if there are clusters.
    pub(super) fn check_cluster(&self, config: &LaunchConfig) -> Result<Option<[u32; 3]>> {
        let Some(cluster) = self.cluster_of(config)? else {
            return Ok(None);
        };
        let mut axes = <[u32; 3]>::from(config.grid).into_iter().zip(cluster);
        if axes.all(|(grid, size)| grid.is_multiple_of(size)) {
            return Ok(Some(cluster));
        }
        let grid = format_size(config.grid);
        self.refuse_cluster(
            cluster,
            &format!("which does not divide its grid of {grid}"),
        )
    }

    /// A preferred size must be whole clusters and divide the grid, also where it has no effect.
    pub(super) fn check_preference(&self, config: &LaunchConfig, wish: [u32; 3]) -> Result<()> {
        if given(wish).is_none() {
            return Ok(());
        }
        let grid = <[u32; 3]>::from(self.grid_in_blocks(config.grid));
        let fits = |cluster: [u32; 3]| {
            (0..3).all(|axis| {
                wish[axis].is_multiple_of(cluster[axis]) && grid[axis].is_multiple_of(wish[axis])
            })
        };
        if self.cluster_of(config)?.is_some_and(fits) {
            return Ok(());
        }
        let reason = format!(
            "prefers clusters of {}, which must be a multiple of its clusters and divide its grid",
            format_size(wish)
        );
        self.refusal(Code::INVALID_CLUSTER_SIZE, &reason)
    }

    /// The grid in blocks, for a kernel whose launches count clusters.
    pub(super) fn grid_in_blocks(&self, grid: Dim3) -> Dim3 {
        let kernel = self.kernel();
        match kernel
            .required_cluster()
            .filter(|_| kernel.counts_clusters())
        {
            Some([x, y, z]) => [(grid.x, x), (grid.y, y), (grid.z, z)]
                .map(|(clusters, blocks)| clusters.saturating_mul(blocks))
                .into(),
            None => grid,
        }
    }

    /// Fails if the kernel needs clusters and has none. A node may do without.
    pub(super) fn require_cluster(&self, cluster: Option<[u32; 3]>) -> Result<()> {
        match cluster.is_none() && self.kernel().needs_clusters() {
            true => {
                let reason = "needs a size for its clusters, and is given none";
                self.refusal(Code::INVALID_CLUSTER_SIZE, reason)
            }
            false => Ok(()),
        }
    }

    /// Fails if no group of multiprocessors holds a cluster. A node meets this at instantiation.
    pub(in crate::emulator) fn require_room(&self, cluster: Option<[u32; 3]>) -> Result<()> {
        let Some(cluster) = cluster else {
            return Ok(());
        };
        let most = LARGEST_CLUSTER.min(self.groups().max().unwrap_or(0) as u64);
        match Dim3::from(cluster).volume() > most {
            true => self.refuse_cluster(cluster, &format!("over the {most} blocks that fit")),
            false => Ok(()),
        }
    }

    /// The multiprocessors in each group.
    ///
    /// Each board has groups of its own sizes. Those here are as even as can be, except in a green
    /// context, which has no larger ones than its split promises.
    fn groups(&self) -> impl Iterator<Item = usize> {
        let all = self.multiprocessors();
        let promised = self.partition.as_ref().and_then(|part| part.group);
        let pairs = all.div_ceil(2);
        let count = promised.map_or(pairs.div_ceil(PAIRS_PER_GROUP), |size| all.div_ceil(size));
        (0..count).map(move |group| match promised {
            Some(size) => size.min(all - group * size),
            None => 2 * ((pairs + group) / count),
        })
    }

    /// The clusters that fit at once, if each multiprocessor could hold `each` blocks.
    pub(super) fn resident_clusters(&self, each: usize, cluster: [u32; 3]) -> usize {
        let each = each.min(CLUSTER_BLOCKS_PER_MULTIPROCESSOR);
        let blocks = Dim3::from(cluster).volume() as usize;
        // No two blocks of a cluster share a multiprocessor.
        let groups = self.groups().filter(|&size| size >= blocks);
        groups.map(|size| size * each / blocks).sum()
    }

    /// The blocks of a launch that one multiprocessor holds.
    fn blocks_of(&self, config: &LaunchConfig) -> usize {
        self.resident_blocks(config.block.volume() as usize, config.shared_bytes as usize)
    }
}

impl Emulator {
    fn ask_of_clusters(
        &self,
        name: Export,
        (function, config, options, stream): (FunctionHandle, &LaunchConfig, Options, StreamHandle),
        ask: impl FnOnce(&Entry, Option<[u32; 3]>) -> usize,
    ) -> Result<usize> {
        self.call(name, |call| {
            let work_queue = call.work_queue(stream)?;
            valid(function.bits() != 0)?;
            let (_, entry) = call.function_of(function, work_queue.home)?;
            entry.require_clusters()?;
            valid(config.block.volume() > 0)?;
            entry.check_preference(config, options.preferred_cluster)?;
            let mut config = *config;
            config.grid = entry.grid_in_blocks(config.grid);
            entry.check_grid(config.grid)?;
            let cluster = entry.check_cluster(&config)?;
            entry.require_cluster(cluster)?;
            Ok(ask(&entry, cluster))
        })
    }

    /// `cuOccupancyMaxActiveClusters`.
    pub fn resident_clusters(
        &self,
        function: FunctionHandle,
        config: &LaunchConfig,
        options: Options,
        stream: StreamHandle,
    ) -> Result<usize> {
        let name = export!(cuOccupancyMaxActiveClusters);
        self.ask_of_clusters(
            name,
            (function, config, options, stream),
            |entry, cluster| {
                cluster.map_or(0, |size| {
                    entry.resident_clusters(entry.blocks_of(config), size)
                })
            },
        )
    }

    /// `cuOccupancyMaxPotentialClusterSize`, whose answer heeds no size that the kernel declares.
    pub fn largest_cluster(
        &self,
        function: FunctionHandle,
        config: &LaunchConfig,
        options: Options,
        stream: StreamHandle,
    ) -> Result<usize> {
        let name = export!(cuOccupancyMaxPotentialClusterSize);
        self.ask_of_clusters(name, (function, config, options, stream), |entry, _| {
            let fits = |&blocks: &u64| {
                entry.resident_clusters(entry.blocks_of(config), [blocks as u32, 1, 1]) > 0
            };
            let most = match entry.settings.allows_large_clusters {
                true => LARGEST_CLUSTER,
                false => PORTABLE_CLUSTER,
            };
            (1..=most).rfind(fits).unwrap_or(0) as usize
        })
    }
}

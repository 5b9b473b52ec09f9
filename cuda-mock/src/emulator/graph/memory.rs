//! The memory that nodes allocate. Its address is fixed when the node is added, and each launch
//! makes an allocation there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cuda_driver::driver::{DeviceHandle, DevicePtr, GraphHandle, PoolHandle};
use cuda_driver::sys::CUgraphMem_attribute as Attribute;
use cuda_driver::{Code, Error, Result};

use super::task::Task;
use crate::emulator::check::ResourceKind;
use crate::emulator::copy::range::RangeOwner;
use crate::emulator::gate::CallOrigin;
use crate::emulator::memory::reserve::Requester;
use crate::emulator::store::{ALIGNMENT, Allocation, Backing, Charge, Class};
use crate::emulator::{Emulator, State, ensure, entry, valid};

#[derive(Default)]
pub(super) struct Blocks {
    by_address: BTreeMap<u64, Block>,
    count_as_allocated: bool,
    gauges: BTreeMap<usize, Gauges>,
}

struct Block {
    bytes: usize,
    device: usize,
    graph: GraphHandle,
    /// The graphs with a node that frees it.
    freed_in: BTreeSet<GraphHandle>,
    /// Its queued allocations whose release has not run. They all share the same bytes.
    lives: usize,
}

impl Blocks {
    fn find(&self, address: u64) -> Option<&Block> {
        let (base, block) = self.by_address.range(..=address).next_back()?;
        (address - base < block.bytes as u64).then_some(block)
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        self.find(address).is_some()
    }

    /// Whether an address is in a block that one graph both allocates and frees.
    pub(super) fn is_scratch(&self, address: u64) -> bool {
        self.find(address)
            .is_some_and(|block| block.freed_in.contains(&block.graph))
    }
}

#[derive(Default)]
struct Gauges {
    /// What the blocks take that have not been freed.
    live: u64,
    reserved: u64,
    charge: Option<Arc<Charge>>,
    /// The highest use and the highest reserve, which are reset apart.
    high: [u64; 2],
}

impl State {
    pub(super) fn check_allocation(&mut self, device: DeviceHandle, bytes: usize) -> Result<()> {
        let device = self.device(device).or(Err(Code::INVALID_VALUE))?;
        self.require_pools(device)?;
        valid(bytes > 0)?;
        ensure(bytes <= self.total_bytes(device), Code::OUT_OF_MEMORY)
    }

    /// A body takes such a node, and is refused at instantiation.
    fn refuse_memory_in_child(&mut self, graph: GraphHandle) -> Result<()> {
        let graph = self.graph(graph)?;
        ensure(graph.parent.is_none() || graph.is_body, Code::NOT_SUPPORTED)
    }

    pub(super) fn reserve_block(
        &mut self,
        graph: GraphHandle,
        device: DeviceHandle,
        bytes: usize,
    ) -> Result<DevicePtr> {
        self.refuse_memory_in_child(graph)?;
        let device = self.device(device)?;
        let base = self
            .space
            .take_addresses(bytes, ALIGNMENT)
            .ok_or(Code::OUT_OF_MEMORY)?;
        let block = Block {
            bytes,
            device,
            graph,
            freed_in: BTreeSet::new(),
            lives: 0,
        };
        self.graphs.memory.by_address.insert(base, block);
        Ok(base.into())
    }

    /// Notes that a graph frees a block. Either the one that allocates it does, or others do.
    pub(super) fn claim_free(&mut self, graph: GraphHandle, address: DevicePtr) -> Result<()> {
        self.refuse_memory_in_child(graph)?;
        // As in the driver, even a refusal marks the graph.
        self.graph(graph)?.has_memory_nodes = true;
        let Some(block) = self.graphs.memory.by_address.get_mut(&address.as_raw()) else {
            let cause = "a graph can free only what a graph allocates";
            return Err(Error::from(Code::INVALID_VALUE).because(cause));
        };
        let is_free_to_claim = match graph == block.graph {
            true => block.freed_in.is_empty(),
            false => !block.freed_in.contains(&block.graph),
        };
        valid(is_free_to_claim && block.freed_in.insert(graph))
    }

    /// Runs a check of nodes, which may name memory that only a launch will allocate.
    pub(super) fn with_blocks_allocated<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        self.graphs.memory.count_as_allocated = true;
        let answer = check(self);
        self.graphs.memory.count_as_allocated = false;
        answer
    }

    /// What a node's range lies in, if that is memory that another node allocates.
    pub(in crate::emulator) fn planned_target(
        &self,
        address: u64,
        bytes: usize,
    ) -> Option<RangeOwner> {
        let blocks = &self.graphs.memory;
        let (base, block) = blocks.by_address.range(..=address).next_back()?;
        let fits = (address - base).checked_add(bytes as u64)? <= block.bytes as u64;
        (blocks.count_as_allocated && fits).then_some(RangeOwner {
            is_on_host: false,
            needs_wait: false,
        })
    }

    /// Puts a launch's allocations and releases on the books, all or none.
    pub(super) fn book_memory(&mut self, tasks: &[&Task<'_>], frees_first: bool) -> Result<()> {
        let mut made = BTreeMap::new();
        for task in tasks {
            match **task {
                Task::Allocate(_, _, address) => {
                    let address = address.as_raw();
                    if self.space.find_usable(address).is_some() && !frees_first {
                        let cause = "what the graph's last launch allocated has not been freed";
                        return Err(Error::from(Code::INVALID_VALUE).because(cause));
                    }
                    made.insert(address, self.allocation_for(address)?);
                }
                Task::Free(address) if !made.contains_key(&address.as_raw()) => {
                    self.require_to_free(address.into(), |_| true)?;
                }
                _ => {}
            }
        }
        for (device, peak) in self.peaks_of(tasks) {
            self.grow_graph_reserve(device, peak)?;
        }
        for (address, allocation) in made {
            let (bytes, device) = (allocation.bytes, allocation.device);
            if self.space.find_usable(address).is_none() {
                self.graphs.memory.gauges.entry(device).or_default().live += bytes as u64;
            }
            let block = entry(&mut self.graphs.memory.by_address, address);
            block.lives = match self.space.find(address) {
                Some(last) => block.lives + usize::from(last.doomed_by.is_some()),
                None => 1,
            };
            self.space.insert(allocation);
            self.watch_allocation(address);
            self.hold(ResourceKind::PooledMemory, address, bytes, None);
        }
        for task in tasks {
            if let Task::Free(address) = task {
                self.mark_freed(address.as_raw());
            }
        }
        Ok(())
    }

    /// It takes over the bytes of the last launch's, which queued work may still use.
    fn allocation_for(&self, address: u64) -> Result<Allocation> {
        let &Block { bytes, device, .. } = &self.graphs.memory.by_address[&address];
        let last = self.space.find(address);
        let backing = match last {
            Some(last) => last.backing.clone(),
            None => Arc::new(Backing::new(bytes).ok_or(Code::OUT_OF_MEMORY)?),
        };
        let class = Class::Pooled(PoolHandle::from_bits(0));
        Ok(self.allocation(address, bytes, class, backing, device))
    }

    /// The most that each device's blocks take at once during a launch. A freed block is reused.
    fn peaks_of(&self, tasks: &[&Task<'_>]) -> BTreeMap<usize, u64> {
        let (blocks, mut levels) = (&self.graphs.memory, BTreeMap::new());
        for task in tasks {
            let (Task::Allocate(_, _, address) | Task::Free(address)) = **task else {
                continue;
            };
            let &Block { bytes, device, .. } = &blocks.by_address[&address.as_raw()];
            let live = blocks.gauges.get(&device).map_or(0, |gauges| gauges.live);
            let (now, peak) = levels.entry(device).or_insert((live, live));
            match task {
                Task::Free(_) => *now = now.saturating_sub(bytes as u64),
                _ if self.space.find_usable(address.into()).is_some() => {}
                _ => *now += bytes as u64,
            }
            *peak = *now.max(peak);
        }
        let peaks = levels.into_iter().map(|(device, (_, peak))| (device, peak));
        peaks.collect()
    }

    fn grow_graph_reserve(&mut self, device: usize, needed: u64) -> Result<()> {
        let had = self
            .graphs
            .memory
            .gauges
            .entry(device)
            .or_default()
            .reserved;
        if needed > had {
            self.charge(device, (needed - had) as usize, Requester::Graph)?;
        }
        let most = had + self.free_bytes(device) as u64;
        let bytes = needed
            .next_multiple_of(self.reserve_step())
            .clamp(had, most);
        let gauges = self.set_graph_reserve(device, bytes);
        gauges.high = gauges.high.map(|high| high.max(bytes));
        Ok(())
    }

    fn set_graph_reserve(&mut self, device: usize, bytes: u64) -> &mut Gauges {
        let charge = Some(self.charge_anyway(device, bytes as usize));
        let gauges = self.graphs.memory.gauges.entry(device).or_default();
        (gauges.reserved, gauges.charge) = (bytes, charge);
        gauges
    }

    /// Gives back what no block needs, be it allocated or waiting for its free to run.
    pub(in crate::emulator) fn trim_graph_reserve(&mut self, device: usize) {
        let had = self
            .graphs
            .memory
            .gauges
            .entry(device)
            .or_default()
            .reserved;
        if had > 0 {
            self.set_graph_reserve(device, self.graph_bytes(device).min(had));
        }
    }

    /// Counts a block as freed.
    pub(in crate::emulator) fn return_to_graphs(&mut self, address: u64) {
        let blocks = &mut self.graphs.memory;
        let block = &blocks.by_address[&address];
        entry(&mut blocks.gauges, block.device).live -= block.bytes as u64;
    }

    /// Runs a queued release, of any memory.
    pub(in crate::emulator) fn run_free(&mut self, address: u64, origin: CallOrigin) {
        match self.graphs.memory.by_address.get_mut(&address) {
            Some(block) if block.lives > 1 => {
                block.lives -= 1;
                self.space
                    .find(address)
                    .inspect(|next| next.backing.forget_contents());
            }
            _ => {
                self.check_importers(address, origin);
                self.space.remove(address, origin);
            }
        }
    }

    /// What the device must set aside for the blocks that are allocated now.
    fn graph_bytes(&self, device: usize) -> u64 {
        let blocks = self.graphs.memory.by_address.iter();
        let live = blocks
            .filter(|&(&base, block)| block.device == device && self.space.find(base).is_some());
        live.map(|(_, block)| block.bytes as u64)
            .sum::<u64>()
            .next_multiple_of(self.reserve_step())
    }

    fn gauges(&mut self, device: DeviceHandle) -> Result<&mut Gauges> {
        let device = self.device(device)?;
        Ok(self.graphs.memory.gauges.entry(device).or_default())
    }
}

impl Emulator {
    /// `cuDeviceGetGraphMemAttribute`.
    pub fn graph_memory(&self, device: DeviceHandle, attribute: Attribute) -> Result<u64> {
        self.call(export!(cuDeviceGetGraphMemAttribute), |call| {
            let gauges = call.gauges(device)?;
            match attribute {
                Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT
                | Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => Ok(gauges.reserved),
                Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => Ok(gauges.high[0]),
                Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => Ok(gauges.high[1]),
                _ => Err(Code::INVALID_VALUE.into()),
            }
        })
    }

    /// `cuDeviceSetGraphMemAttribute`.
    pub fn set_graph_memory(
        &self,
        device: DeviceHandle,
        attribute: Attribute,
        value: Option<u64>,
    ) -> Result<()> {
        self.call(export!(cuDeviceSetGraphMemAttribute), |call| {
            let gauges = call.gauges(device)?;
            match (attribute, value) {
                (Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, Some(0)) => {
                    gauges.high[0] = gauges.reserved
                }
                (Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH, Some(0)) => {
                    gauges.high[1] = gauges.reserved
                }
                _ => valid(false)?,
            }
            Ok(())
        })
    }
}

//! Fences, and the atomics and flags through which they pair up.

use super::BlockChecker;
use crate::Space;
use crate::check::{Behaviour, Signals};
use crate::exec::MemoryOp;
use crate::exec::{Block, Shape, WARP, bits, window};
use crate::ir::{Inst, Role, Strength};

impl BlockChecker {
    pub(super) fn on_fence(&mut self, block: &Block, inst: &Inst) {
        let semantics = inst.semantics;
        if semantics.role == Role::ProxyFence {
            self.on_proxy_fence(block, inst);
        } else if semantics.role == Role::Fence && semantics.is_heard {
            let reaches_grid = semantics.strength == Strength::Device;
            self.order.tick();
            if semantics.acquires {
                self.outside.acquire(semantics, self.log.records.len());
                self.order.acquire(&block.active, reaches_grid);
            }
            if semantics.releases {
                self.grid().note(Behaviour::of_release(semantics));
                (block.active.lanes()).for_each(|lane| self.order.release(lane, reaches_grid));
            }
        }
    }

    #[inline]
    pub(super) fn has_fenced(&self, lane: usize) -> bool {
        !self.order.knowledge(lane).released[0].is_empty()
    }

    /// Lets the active threads add to what their addresses carry, and learn that.
    #[inline(never)]
    pub(super) fn signal(&mut self, block: &Block, inst: &Inst, memory_op: MemoryOp) {
        let semantics = inst.semantics;
        if !semantics.is_heard {
            return;
        }
        if semantics.role == Role::Arrival {
            return self.on_mbarrier(block, inst);
        }
        if semantics.takes_over && inst.ordered {
            self.grid().note(Behaviour::ACQUIRED);
        }
        // An access that may reach global memory has waited for its turn.
        let grid = self.grid().clone();
        let mut of_grid = inst.ordered.then(|| grid.signals());
        let cluster = block.is_in_cluster().then(|| self.asynchrony.cluster());
        let mut cluster = cluster.as_ref().map(|cluster| cluster.borrow_mut());
        let is_silent = self.signals.is_empty()
            && of_grid.as_ref().is_none_or(|all| all.is_empty())
            && cluster
                .as_ref()
                .is_none_or(|cluster| cluster.signals.is_empty());
        if is_silent && !semantics.releases && !self.order.has_fences() {
            return;
        }
        if semantics.releases {
            self.order.tick();
        }
        for warp in bits(block.active_warps) {
            let (mut rest, address_of) = (block.active.0[warp], |lane| {
                block.generic_address(inst, warp * WARP + lane)
            });
            while let Some(address) = bits(rest).next().map(address_of) {
                let neighbours = bits(rest).take_while(|&lane| address_of(lane) == address);
                let lanes = match block.value(inst.sources[0]).shape {
                    Shape::Uniform => rest,
                    _ => neighbours.fold(0, |lanes, lane| lanes | 1 << lane),
                };
                rest &= !lanes;
                let mut of_grid = match window::resolve(address).0 {
                    Space::Shared => cluster.as_mut().map(|cluster| &mut cluster.signals),
                    _ => of_grid.as_deref_mut(),
                };
                if memory_op != MemoryOp::Read {
                    let far = of_grid
                        .as_deref_mut()
                        .filter(|_| semantics.strength != Strength::Block);
                    self.publish(
                        address,
                        far,
                        (warp, lanes, block.live.0[warp]),
                        semantics.releases,
                    );
                }
                if semantics.listens {
                    let far = of_grid.and_then(|signals| signals.get(&address));
                    for clock in far.into_iter().chain(self.signals.get(&address)) {
                        self.order.observe(warp, lanes, clock, semantics.acquires);
                    }
                }
            }
        }
    }

    /// Some lanes of a warp add what they have released to an address, for the grid if it can see that.
    fn publish(
        &mut self,
        address: u64,
        mut of_grid: Option<&mut Signals>,
        (warp, lanes, live): (usize, u32, u32),
        releases: bool,
    ) {
        if releases {
            let clock = of_grid
                .unwrap_or(&mut self.signals)
                .entry(address)
                .or_default();
            self.order.add_pasts(warp, lanes, live, clock);
            return self
                .order
                .each_knowledge(warp, lanes, |known| _ = clock.join(&known.released[0]));
        }
        self.order.each_knowledge(warp, lanes, |known| {
            let [near, far] = &known.released;
            if let Some(signals) = of_grid.as_mut().filter(|_| !far.is_empty()) {
                signals.entry(address).or_default().join(far);
            }
            if !near.is_empty() && (of_grid.is_none() || !near.is(far)) {
                self.signals.entry(address).or_default().join(near);
            }
        });
    }
}

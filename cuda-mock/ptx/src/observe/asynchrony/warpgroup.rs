//! `wgmma`, whose tiles and sums are in use until its group has been waited for.

use super::groups::Groups;
use super::shadow::Access;
use super::{Agent, Series};
use crate::Launch;
use crate::check::{AccessKind, Note, Problem, Record, Subject, Who};
use crate::exec::ops::warpgroup::{Tiles, WARPS};
use crate::exec::{
    Block, CodeAddress, Environment, MAX_WARPS, MemoryOp, Party, WARP, bits, window,
};
use crate::ir::{Inst, Slot};
use crate::module::Definition;
use crate::observe::BlockChecker;
use rustc_hash::FxHashMap;

const PIECE: usize = 16;
const RESULT: usize = 4;

#[derive(Default)]
struct Warp {
    groups: Groups,
    last_product: CodeAddress,
    /// Whether it has run a fence, since it last waited.
    has_fenced: Option<bool>,
    /// Whether it has used a sum since its last fence.
    has_used_sums: bool,
}

#[derive(Default)]
pub(super) struct Warpgroups {
    warps: Vec<Warp>,
    /// By frame and slot: for each warp, the number of the product whose sum the register holds.
    sums: FxHashMap<(usize, Slot), [u32; MAX_WARPS]>,
}

impl Warpgroups {
    fn warp(&mut self, warp: usize) -> &mut Warp {
        if self.warps.len() <= warp {
            self.warps.resize_with(warp + 1, Warp::default);
        }
        &mut self.warps[warp]
    }

    pub(super) fn fence(&mut self, warp: usize) {
        let warp = self.warp(warp);
        (warp.has_fenced, warp.has_used_sums) = (Some(true), false);
    }

    pub(super) fn commit(&mut self, warp: usize) {
        self.warp(warp).groups.commit();
    }
}

impl BlockChecker {
    pub(super) fn on_matrix_wait(&mut self, block: &Block, spared: u32) {
        for warp in bits(block.active_warps) {
            let state = self.asynchrony.warpgroups.warp(warp);
            state.has_fenced = state.has_fenced.map(|_| false);
            if let Some(done) = state.groups.wait(spared) {
                self.order.observe(warp, block.active.0[warp], &done, true);
            }
        }
    }

    pub(super) fn on_accumulator(&mut self, block: &Block, inst: &Inst) {
        let (semantics, mut threads) = (inst.semantics, block.active);
        if let Some((guard, negated, _)) = inst.guard {
            threads = threads.and(&block.predicate(guard).inverted_if(negated));
        }
        let all = &mut self.asynchrony.warpgroups;
        let mut held = [0; MAX_WARPS];
        for source in bits(semantics.sums.into()).filter(|&source| source != RESULT) {
            if let Some(products) = all.sums.get(&(block.frame, inst.sources[source])) {
                held = std::array::from_fn(|warp| held[warp].max(products[warp]));
            }
        }
        let (is_use, mut early) = (!semantics.is_move && !semantics.accumulates, None);
        for warp in bits(block.active_warps).filter(|&warp| threads.0[warp] != 0) {
            let state = all.warp(warp);
            if is_use && held[warp] > state.groups.done {
                early.get_or_insert((
                    warp * WARP + threads.0[warp].trailing_zeros() as usize,
                    state.last_product,
                ));
            }
            state.has_used_sums |= is_use;
            let product = if semantics.accumulates {
                state.groups.started
            } else if is_use {
                0
            } else {
                held[warp]
            };
            if semantics.sums >> RESULT != 0 {
                all.sums.entry((block.frame, inst.result.slot)).or_default()[warp] = product;
            }
        }
        if let Some((lane, code_address)) = early {
            let party = self.party(block, lane);
            self.notes.add(Note {
                subject: Subject::Instruction(code_address),
                problem: Problem::SumInFlight,
                party,
                other: Some(Party {
                    code_address,
                    ..party
                }),
                count: threads.count().into(),
            });
        }
    }

    /// Some warpgroups are about to read their tiles.
    pub(in crate::observe) fn on_tiles(
        &mut self,
        block: &mut Block,
        all: &[Tiles],
        env: &mut Environment<'_>,
    ) {
        let (start, mut gaps) = (self.shared_start(), Vec::new());
        self.order.tick();
        self.shared_written.settle_own();
        for Tiles { first_warp, pieces } in all {
            let (first, agent) = (first_warp * WARP, self.start_product(block, *first_warp));
            let event = self.event(block, block.inst(), MemoryOp::Read, first);
            let access = Access {
                event,
                kind: AccessKind::MatrixRead,
                agent: Some(agent),
                is_remote: false,
            };
            self.visit(access, first, env.launch, |visit, _| {
                for (index, &piece) in pieces[0].iter().enumerate() {
                    visit.lane = first + index * WARPS / pieces[0].len() * WARP;
                    visit.enter((block.cluster.rank, piece as usize), PIECE, || false);
                }
            });
            self.visit(access, first, env.launch, |visit, _| {
                visit.warps = WARPS;
                (pieces[1].iter()).for_each(|&piece| {
                    visit.enter((block.cluster.rank, piece as usize), PIECE, || false)
                });
            });
            for tile in pieces {
                self.check_array(
                    block,
                    first,
                    tile.iter().map(|&piece| piece as usize),
                    env.launch,
                );
            }
            for offset in pieces.iter().flatten().map(|&piece| piece as usize - start) {
                self.check_proxy(
                    event.party(first),
                    (self.shared_base, offset),
                    true,
                    env.launch,
                );
                if self.copies.holds(offset..offset + PIECE) {
                    self.check_copies(
                        &Record::single(event, self.shared_base, first, offset..offset + PIECE),
                        block,
                        env,
                    );
                }
                if !self.shared_written.is_in_prefix(offset + PIECE) {
                    let unwritten = !self.shared_written.window(offset) as u16;
                    gaps.extend(bits(unwritten.into()).map(|index| offset + index));
                }
            }
        }
        if !gaps.is_empty() {
            self.multiply_gaps(block, &gaps, env);
        }
    }

    fn start_product(&mut self, block: &Block, first_warp: usize) -> Agent {
        let (number, now, warps) = (
            self.order.block,
            self.order.now,
            first_warp..first_warp + WARPS,
        );
        let groups = &mut self.asynchrony.warpgroups.warp(first_warp).groups;
        let (started, mut latest) = (groups.started.saturating_add(1), groups.latest.clone());
        let agent = Agent::new(number, Series::Products(first_warp / WARPS), started);
        agent.complete(&mut latest);
        // One thread may then free a stage for all four warps, which have loaded their registers from it.
        warps
            .clone()
            .for_each(|warp| latest.learn(number, Who::WarpLoads(warp), now));
        for warp in warps {
            let state = self.asynchrony.warpgroups.warp(warp);
            (state.groups.started, state.groups.latest) = (started, latest.clone());
            state.last_product = block.code_address();
            // Compilers move arithmetic past a fence, so one since the last wait is enough.
            if state
                .has_fenced
                .is_none_or(|has_fenced| !has_fenced && state.has_used_sums)
            {
                self.blame(
                    Problem::NoMatrixFence,
                    self.party(block, warp * WARP),
                    None,
                    WARP as u32,
                );
            }
        }
        agent
    }

    /// Notes a tile whose pieces, at these shared addresses, leave the variable that it starts in.
    pub(super) fn check_array(
        &mut self,
        block: &Block,
        lane: usize,
        mut pieces: impl Iterator<Item = usize>,
        launch: &Launch,
    ) {
        let Some(first) = pieces.next() else { return };
        let array = |&(symbol, start): &(u32, u32)| {
            let Definition::Shared { size, .. } = launch.module.symbols[symbol as usize] else {
                return None;
            };
            let start = (window::SHARED_START + start) as usize;
            Some((symbol, start..start + size as usize)).filter(|(_, bytes)| bytes.contains(&first))
        };
        let Some((symbol, bytes)) = launch.entry().shared.iter().find_map(array) else {
            return;
        };
        if let Some(outside) = pieces.find(|piece| !bytes.contains(piece)) {
            let problem = Problem::TileOverrun {
                variable: launch
                    .module
                    .shared_names
                    .get(&symbol)
                    .cloned()
                    .unwrap_or_default(),
                size: bytes.len() as u32,
                offset: outside.wrapping_sub(bytes.start) as i32,
            };
            self.blame(problem, self.party(block, lane), None, 1);
        }
    }
}

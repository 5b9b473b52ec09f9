//! `wgmma`: four warps multiply tiles of shared memory, and add them to sums in their registers.
//!
//! The sums are worked out at once. That they count only after the wait is for the checks to judge.

use super::fragment::{Element, Fragment, Role};
use super::tensor::{ABSENT, KEPT_DIGITS, spread};
use super::tensor_copy::swizzled;
use super::tiles::{ColumnTerms, Operands, Precision, add_floats, add_integers, map};
use crate::exec::{
    Block, Environment, Flow, Handler, Mask, Row, Stop, WARP, Wait, multiversion, window,
};
use crate::softfloat;
use crate::{Access, FaultKind, Space};

pub(crate) const WARPS: usize = 4;
/// The digits that sums of 8-bit floats keep below the leading one.
const TINY_DIGITS: i32 = 13;

/// Lets threads go on once their whole warpgroup is at this instruction.
pub(crate) const GATHER: Handler = Handler::plain(|block, _, _| {
    let (frame, pc, mut present) = (block.frame, block.pc, block.active);
    let waits_here = |group: &crate::exec::Group| {
        (group.frame, group.pc, group.wait) == (frame, pc, Wait::Warpgroup)
    };
    if let Some(index) = block.groups.iter().position(waits_here) {
        present = present.or(&block.groups.swap_remove(index).threads);
    }
    let mut whole = Mask::NONE;
    for (whole, present) in whole.0.chunks_mut(WARPS).zip(present.0.chunks(WARPS)) {
        if present == [u32::MAX; WARPS] {
            whole.fill(u32::MAX);
        }
    }
    if whole == block.active && whole == present {
        return Ok(());
    }
    for (threads, pc, wait) in [
        (whole, pc + 1, Wait::Ready),
        (present.without(&whole), pc, Wait::Warpgroup),
    ] {
        if !threads.is_empty() {
            block.park(&threads, frame, pc, wait);
        }
    }
    Err(Stop::Parked)
});

/// `A` or `B`.
#[derive(Clone, Copy)]
pub(crate) struct Factor {
    pub element: Element,
    pub is_negated: bool,
    /// Whether its tile runs along M or N rather than K.
    pub is_transposed: bool,
}

/// The staging rows hold the sums, then whether to add to those, `B`'s descriptor, `A`'s
/// descriptor or four registers, and any metadata. The new sums replace the old.
#[derive(Clone)]
pub(crate) struct WarpgroupProduct {
    pub factors: [Factor; 2],
    pub sum: Element,
    pub columns: usize,
    pub has_a_in_registers: bool,
    pub saturates: bool,
    /// For a sparse `A`: which threads of each four say where its elements are.
    pub selector: Option<usize>,
}

/// The shared addresses of the pieces of 16 bytes that one warpgroup reads. They go by eight rows,
/// then along K, then through the eight pieces of that core matrix.
pub(crate) struct Tiles {
    pub first_warp: usize,
    /// Those of `A`, of which each warp takes a quarter in turn, and those of `B`.
    pub pieces: [Vec<u32>; 2],
}

fn pieces(descriptor: u64, rows: usize, depth: usize, is_transposed: bool) -> Vec<u32> {
    let [start, leading, stride] = [0, 16, 32].map(|shift| (descriptor >> shift & 0x3FFF) << 4);
    let (span, phase) = (
        [16, 128, 64, 32][(descriptor >> 62) as usize],
        (descriptor >> 49 & 7) << 7,
    );
    let mut all = Vec::with_capacity(rows * depth);
    for (across, along) in
        (0..rows as u64 / 8).flat_map(|across| (0..depth as u64).map(move |along| (across, along)))
    {
        let within = |index: u64| index * 16 / span * leading + index * 16 % span;
        let core = match is_transposed && span > 16 {
            true => within(across) + along * stride,
            false => within(along) + across * stride,
        };
        let piece = |row: u64| {
            swizzled((start + core + row * span).wrapping_sub(phase), span).wrapping_add(phase)
                as u32
        };
        all.extend((0..8).map(piece));
    }
    all
}

impl WarpgroupProduct {
    pub(crate) fn sum_registers(&self) -> usize {
        self.columns * self.sum.bits() as usize / 64
    }

    /// The pieces along K in a row of `B`.
    fn depth(&self) -> usize {
        if self.selector.is_some() { 4 } else { 2 }
    }

    /// What the staged descriptors of one warpgroup point at.
    pub(crate) fn tiles(&self, block: &Block, first_warp: usize) -> Tiles {
        let ([a, b], row, lane) = (self.factors, self.sum_registers() + 1, first_warp * WARP);
        let of_a = match self.has_a_in_registers {
            true => Vec::new(),
            false => pieces(block.staged(row + 1, lane), 64, 2, a.is_transposed),
        };
        let pieces = [
            of_a,
            pieces(
                block.staged(row, lane),
                self.columns,
                self.depth(),
                b.is_transposed,
            ),
        ];
        Tiles { first_warp, pieces }
    }

    pub(crate) fn run(&self, block: &mut Block, env: &mut Environment<'_>) -> Flow {
        let (active, mut all) = (block.active_warps, Vec::new());
        for first_warp in (0..block.geometry.warps)
            .step_by(WARPS)
            .filter(|warp| active >> warp & 1 != 0)
        {
            let lane = first_warp * WARP;
            let tiles = self.tiles(block, first_warp);
            let start = window::SHARED_START - block.reserved_shared as u32;
            let is_outside = |&&piece: &&u32| {
                piece < start || (piece - start) as usize + 16 > block.shared_bytes
            };
            if let Some(&piece) = tiles.pieces.iter().flatten().find(is_outside) {
                let access = Access {
                    space: Space::Shared,
                    address: piece.into(),
                    size: 16,
                    write: false,
                };
                return block.fail(lane, FaultKind::OutOfBounds(access));
            }
            all.push(tiles);
        }
        block.observed(|observer, block| observer.tiles(block, &all, env));
        for tiles in &all {
            block.multiply_warpgroup(self, tiles);
            block.extra_cost += 8 * self.columns as u64;
        }
        Ok(())
    }

    /// The registers of a warp's dense `A`, given those of the half that is stored. Eight more
    /// have the lowest bit of each stored element.
    fn densely(
        &self,
        block: &Block,
        warp: usize,
        selector: usize,
        stored: &[Row<u32>],
    ) -> Vec<Row<u32>> {
        let element = self.factors[0].element;
        let (bits, count) = (element.bits() as usize, 32 / element.bits() as usize);
        let fragment = Fragment::new(Role::A, element, 16, 8 * count);
        let holder = |row: usize, column: usize| {
            (
                column / count / 4 * 2 + row / 8,
                row % 8 * 4 + column / count % 4,
                column % count * bits,
            )
        };
        let elements = (0..16 * fragment.columns).map(|index| {
            let (register, lane, shift) =
                holder(index / fragment.columns, index % fragment.columns);
            u64::from(stored[register][lane] >> shift & u32::MAX >> (32 - bits))
        });
        let metadata_row = self.sum_registers() + if self.has_a_in_registers { 6 } else { 3 };
        let metadata = |lane| block.staged(metadata_row, warp * WARP + lane);
        let mut dense = vec![[0; WARP]; 16];
        for (index, value) in spread(&fragment, &Vec::from_iter(elements), selector, metadata)
            .into_iter()
            .enumerate()
        {
            let (register, lane, shift) = holder(
                index / (2 * fragment.columns),
                index % (2 * fragment.columns),
            );
            dense[register][lane] |= (value as u32) << shift;
            dense[8 + register][lane] |= u32::from(value != ABSENT) << shift;
        }
        dense
    }
}

impl Factor {
    #[inline(always)]
    fn signed(self, register: &Row<u32>) -> Row<u32> {
        let signs =
            (u32::MAX / (u32::MAX >> (32 - self.element.bits()))) << (self.element.bits() - 1);
        map(register, |word| {
            word ^ if self.is_negated { signs } else { 0 }
        })
    }

    /// A core matrix, as the register that `ldmatrix` would make of it.
    #[inline(always)]
    fn load(self, block: &Block, pieces: &[u32]) -> Row<u32> {
        let (start, mut halves) = (
            window::SHARED_START as usize - block.reserved_shared,
            [[0; 8]; 8],
        );
        for (row, &piece) in halves.iter_mut().zip(pieces) {
            let bytes = &block.shared_memory()[piece as usize - start..][..16];
            for (half, bytes) in row.iter_mut().zip(bytes.as_chunks().0) {
                *half = u16::from_le_bytes(*bytes);
            }
        }
        let mut register = [0; WARP];
        let join = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
        for (lane, word) in register.iter_mut().enumerate() {
            let (row, k) = (lane / 4, lane % 4 * 2);
            *word = match self.is_transposed {
                true => join(halves[k][row], halves[k + 1][row]),
                false => join(halves[row][k], halves[row][k + 1]),
            };
        }
        register
    }
}

#[inline(always)]
fn staged(block: &mut Block, row: usize, warp: usize) -> &mut Row<u64> {
    &mut block.staged_row(row).as_chunks_mut().0[warp]
}

impl Block {
    multiversion! {
        fn multiply_warpgroup(block, product: &WarpgroupProduct, tiles: &Tiles) {
            let ([a, b], depth, sums) = (product.factors, product.depth(), product.sum_registers());
            let mut operands = block.operands.take().unwrap_or_default();
            let Operands { rows, columns, registers } = &mut *operands;
            for (index, rows) in rows.chunks_mut(2).enumerate() {
                let warp = tiles.first_warp + index;
                registers.clear();
                for register in 0..4 {
                    registers.push(match product.has_a_in_registers {
                        true => map(staged(block, sums + 2 + register, warp), |word| word as u32),
                        false => a.load(block, &tiles.pieces[0][((2 * index + register % 2) * 2 + register / 2) * 8..][..8]),
                    });
                }
                if let Some(selector) = product.selector {
                    *registers = product.densely(block, warp, selector, registers);
                }
                rows.iter_mut().for_each(|terms| terms.clear());
                for (index, register) in registers.iter().take(8).enumerate() {
                    rows[index % 2].extend(a.element, &a.signed(register));
                    if let (Some(stored), Element::Float(_)) = (registers.get(8 + index), a.element) {
                        rows[index % 2].omit(a.element, stored);
                    }
                }
            }
            let is_packed = product.sum.bits() == 16;
            for (tile, pieces) in tiles.pieces[1].chunks(8 * depth).enumerate() {
                columns.iter_mut().for_each(ColumnTerms::clear);
                for pieces in pieces.chunks(8) {
                    ColumnTerms::extend(columns, b.element, &b.signed(&b.load(block, pieces)));
                }
                for place in 0..4 * WARPS {
                    let (warp, index) = (tiles.first_warp + place / 4, 4 * tile + place % 4);
                    let (row, shift) = if is_packed { (index / 2, index % 2 * 16) } else { (index, 0) };
                    let adds = staged(block, sums, warp)[0] != 0;
                    let register = staged(block, row, warp);
                    let old = map(register, |word| if adds { word as u32 >> shift } else { 0 });
                    let (of_a, of_b) = (&rows[place / 2], &columns[place % 2]);
                    let new = match product.sum {
                        Element::Float(layout) => {
                            let step = depth * 128 / b.element.bits() as usize;
                            let digits = if matches!(b.element, Element::Float(softfloat::E4M3 | softfloat::E5M2)) { TINY_DIGITS } else { KEPT_DIGITS };
                            add_floats(of_a, of_b, old, Precision { step, digits, layouts: [layout; 2] })
                        }
                        _ => add_integers(of_a, of_b, old, product.saturates),
                    };
                    let kept = if is_packed { 0xFFFF_0000 >> shift } else { 0 };
                    for (word, new) in register.iter_mut().zip(new) {
                        *word = *word & kept | u64::from(new << shift);
                    }
                }
            }
            block.operands = Some(operands);
        }
    }
}

//! Matrix products, with the arithmetic of an H100's tensor cores.

use super::float::{canonical, from_half, propagated};
use super::fragment::{Element, Fragment};
use super::tiles::{ColumnTerms, Operands, Precision, add_floats, add_integers, map};
use crate::exec::{Block, Row, WARP, bits, multiversion};
use crate::softfloat::{self, Exact, Layout, Rounding};

/// The digits that a tensor core keeps below the leading one of its largest term.
pub(super) const KEPT_DIGITS: i32 = 25;
/// The exponent of a zero, which never leads.
const NO_EXPONENT: i32 = -10_000;

/// `D = A * B + C`, on the staging rows: `A`, `B`, `C` and any metadata go in, and `D` comes out.
pub(crate) struct Product {
    pub a: Fragment,
    pub b: Fragment,
    pub c: Fragment,
    pub d: Fragment,
    /// How many float products are added at once.
    pub step: usize,
    pub rounding: Rounding,
    pub saturates: bool,
    /// For single bits: whether they are combined by `xor` rather than `and`.
    pub counts_differences: bool,
    /// For a sparse `A`: which threads of each four say where its elements are.
    pub selector: Option<usize>,
}

/// Stands for an element that a sparse `A` does not store. It reads as zero, but makes no NaN of an
/// infinity, since the product is never formed.
pub(super) const ABSENT: u64 = 1 << 63;

/// Columns of a result that are worked out side by side.
const COLUMNS: usize = 8;

/// Floats, and the exponents that their format gives them.
#[derive(Clone, Copy, Default)]
struct Terms {
    values: [f64; COLUMNS],
    exponents: [i32; COLUMNS],
}

impl Terms {
    /// The 8-bit formats count as halves, which is how they run.
    #[inline(always)]
    fn new(layout: Layout, bits: [u64; COLUMNS]) -> Terms {
        let lowest = if layout.bits() == 8 || layout == softfloat::F16 {
            -14
        } else {
            -126
        };
        let singles = match layout {
            softfloat::F32 => bits.map(|bits| f32::from_bits(bits as u32)),
            softfloat::TF32 => bits.map(|bits| f32::from_bits(bits as u32 >> 13 << 13)),
            softfloat::BF16 => bits.map(|bits| f32::from_bits((bits as u32) << 16)),
            softfloat::F16 => bits.map(|bits| from_half(bits as u32)),
            _ => bits.map(|bits| layout.value(bits) as f32),
        };
        let exponent = |value: f32| {
            if value == 0.0 {
                NO_EXPONENT
            } else {
                ((value.abs().to_bits() >> 23) as i32 - 127).max(lowest)
            }
        };
        Terms {
            values: singles.map(f64::from),
            exponents: singles.map(exponent),
        }
    }
}

/// Adds products to `c` in one step: of a row of `A`, and columns of `B`, at each of `places`.
/// Each term is cut off at the same digit, and the sum is truncated to single precision or
/// rounded to half precision.
#[inline(always)]
fn fused_sum(
    a: &[Terms],
    b: &[Terms],
    places: impl Iterator<Item = usize> + Clone,
    c: Terms,
    result: Layout,
) -> [u64; COLUMNS] {
    let mut leading = c.exponents.map(|exponent| exponent.max(-133));
    for k in places.clone() {
        let exponent = a[k / COLUMNS].exponents[k % COLUMNS];
        for (leading, other) in leading.iter_mut().zip(b[k].exponents) {
            *leading = (*leading).max(exponent + other);
        }
    }
    let scales =
        leading.map(|leading| f64::from_bits(((1023 + KEPT_DIGITS - leading) as u64) << 52));
    let mut sums: [f64; COLUMNS] =
        std::array::from_fn(|column| (c.values[column] * scales[column]).trunc());
    for k in places {
        let (value, b) = (a[k / COLUMNS].values[k % COLUMNS], &b[k].values);
        for column in 0..COLUMNS {
            sums[column] += (value * b[column] * scales[column]).trunc();
        }
    }
    let exact: [f64; COLUMNS] = std::array::from_fn(|column| sums[column] / scales[column]);
    let rounded = if result == softfloat::F32 {
        exact.map(truncated)
    } else {
        exact.map(|sum| result.nearest(sum))
    };
    rounded.map(|bits| if bits == result.sign() { 0 } else { bits })
}

/// Rounds towards zero, but overflows to infinity.
#[inline(always)]
pub(super) fn truncated(value: f64) -> u64 {
    let nearest = value as f32;
    let too_large =
        f64::from(nearest).abs() > value.abs() && value.abs() < 2.0 * (1u128 << 127) as f64;
    (canonical(nearest).to_bits() - u32::from(too_large)).into()
}

impl Block {
    multiversion! {
        /// A dense product in tiles of 16 rows.
        fn multiply_tiles(block, product: &Product) {
            let Product { a, b, c, d, .. } = product;
            let (depth, across) = (a.columns / (4 * a.per_register()), d.columns / 8);
            let mut operands = block.operands.take().unwrap_or_default();
            let Operands { rows, columns, registers } = &mut *operands;
            registers.resize(a.registers + b.registers + c.registers, [0; WARP]);
            for warp in bits(block.active_warps) {
                for (index, register) in registers.iter_mut().enumerate() {
                    *register = map(&block.staged_row(index).as_chunks().0[warp], |word| word as u32);
                }
                let (of_b, of_c) = registers[a.registers..].split_at(b.registers);
                for tile in 0..a.rows / 16 * across {
                    for half in (0..2).filter(|_| tile % across == 0) {
                        rows[half].clear();
                        for k in 0..depth {
                            rows[half].extend(a.element, &registers[(tile / across * depth + k) * 2 + half]);
                        }
                    }
                    columns.iter_mut().for_each(ColumnTerms::clear);
                    for register in &of_b[tile % across * depth..][..depth] {
                        ColumnTerms::extend(columns, b.element, register);
                    }
                    for index in 4 * tile..4 * tile + 4 {
                        let (of_a, of_b) = (&rows[index / 2 % 2], &columns[index % 2]);
                        let old: Row<u32> = match c.per_register() {
                            1 => of_c[index],
                            _ => map(&of_c[index / 2], |word| word >> (index % 2 * 16)),
                        };
                        let sums = match (c.element, d.element) {
                            (Element::Float(from), Element::Float(to)) => {
                                let how = Precision { step: product.step, digits: KEPT_DIGITS, layouts: [from, to] };
                                add_floats(of_a, of_b, old, how)
                            }
                            _ => add_integers(of_a, of_b, old, product.saturates),
                        };
                        let staged = &mut block.staged_row(index / d.per_register()).as_chunks_mut::<WARP>().0[warp];
                        match index % d.per_register() {
                            0 => *staged = map(&sums, u64::from),
                            _ => (0..WARP).for_each(|lane| staged[lane] |= u64::from(sums[lane]) << 16),
                        }
                    }
                }
            }
            block.operands = Some(operands);
        }
    }

    multiversion! {
        fn multiply_floats(_block, product: &Product, layouts: [Layout; 4], a: &[u64], b: &[u64], sums: &mut [u64]) {
            product.floats(layouts, a, b, sums);
        }
    }
}

impl Product {
    pub(crate) fn run(&self, block: &mut Block) {
        let is_usual = match self.a.element {
            Element::Float(_) => matches!(self.a.element.bits(), 16 | 32),
            Element::Integer { bits, .. } => bits > 1,
        };
        let is_tiled = self.a.quad_pairs.is_none() && self.a.rows.is_multiple_of(16);
        if is_usual && is_tiled && self.selector.is_none() {
            return block.multiply_tiles(self);
        }
        let (mut a, mut b, mut sums) = (Vec::new(), Vec::new(), Vec::new());
        for warp in bits(block.active_warps) {
            self.a.gather(block, 0, warp, &mut a);
            self.b.gather(block, self.a.registers, warp, &mut b);
            self.c
                .gather(block, self.a.registers + self.b.registers, warp, &mut sums);
            if let Some(selector) = self.selector {
                let row = self.a.registers + self.b.registers + self.c.registers;
                a = spread(&self.a, &a, selector, |lane| {
                    block.staged(row, warp * WARP + lane)
                });
            }
            match (
                self.a.element,
                self.b.element,
                self.c.element,
                self.d.element,
            ) {
                (Element::Float(softfloat::F64), ..) => self.doubles(&a, &b, &mut sums),
                (.., Element::Float(c), Element::Float(d)) if self.d.quad_pairs.is_some() => {
                    self.quad_pairs(&a, &b, &mut sums, c, d)
                }
                (Element::Float(x), Element::Float(y), Element::Float(c), Element::Float(d)) => {
                    block.multiply_floats(self, [x, y, c, d], &a, &b, &mut sums)
                }
                _ => self.integers(&a, &b, &mut sums),
            }
            self.d.scatter(block, warp, &sums);
        }
    }

    /// Replaces each sum with what `dot` makes of its rows of `A` and `B`.
    #[inline]
    fn each_sum<T>(
        &self,
        a: &[T],
        b: &[T],
        sums: &mut [u64],
        dot: impl Fn(&[T], &[T], u64) -> u64,
    ) {
        let depth = self.b.columns;
        for (row, (a, sums)) in a
            .chunks(depth)
            .zip(sums.chunks_mut(self.d.columns))
            .enumerate()
        {
            let own_matrix = if self.d.quad_pairs.is_some() {
                row / 8 * 8
            } else {
                0
            };
            for (b, sum) in b[own_matrix * depth..].chunks(depth).zip(sums) {
                *sum = dot(a, b, *sum);
            }
        }
    }

    /// This shape has no hardware any more, and runs as ordinary multiply-adds.
    fn quad_pairs(&self, a: &[u64], b: &[u64], sums: &mut [u64], from: Layout, to: Layout) {
        self.each_sum(a, b, sums, |a, b, c| {
            let [p, q, r, s] =
                [0, 1, 2, 3].map(|k| from_half(a[k] as u32) * from_half(b[k] as u32));
            let c = from.value(c) as f32;
            to.nearest(
                if to == softfloat::F16 {
                    c + (p + q) + (r + s)
                } else {
                    p + q + r + s + c
                }
                .into(),
            )
        });
    }

    #[inline(always)]
    fn floats(
        &self,
        [a_layout, b_layout, from, to]: [Layout; 4],
        a: &[u64],
        b: &[u64],
        sums: &mut [u64],
    ) {
        let (depth, is_tiny) = (self.b.columns, a_layout.bits() == 8);
        let mut rows = Vec::with_capacity(a.len());
        for part in a.chunks(depth.min(COLUMNS)) {
            rows.push(Terms::new(
                a_layout,
                std::array::from_fn(|index| part[index & (part.len() - 1)]),
            ));
        }
        // The 8-bit formats take two steps from zero: the first two of each four that `A` stores,
        // then the rest.
        let run = if self.selector.is_some() { 4 } else { 2 };
        let mut places: Vec<usize> = (0..depth).collect();
        places.sort_by_key(|k| is_tiny && k % (2 * run) >= run);
        let step = if is_tiny { depth / 2 } else { self.step };
        let mut columns = vec![Terms::default(); depth];
        for (group, b) in b.chunks(depth * COLUMNS).enumerate() {
            for (k, terms) in columns.iter_mut().enumerate() {
                *terms = Terms::new(
                    b_layout,
                    std::array::from_fn(|column| b[column * depth + k]),
                );
            }
            for ((terms, a), sums) in rows
                .chunks(depth.div_ceil(COLUMNS))
                .zip(a.chunks(depth))
                .zip(sums.chunks_mut(self.d.columns))
            {
                let c = &mut sums.as_chunks_mut::<COLUMNS>().0[group];
                let (mut sum, mut layout) = (if is_tiny { [0; COLUMNS] } else { *c }, from);
                for places in places.chunks(step) {
                    let places = places.iter().copied().filter(|&k| a[k] != ABSENT);
                    (sum, layout) = (
                        fused_sum(terms, &columns, places, Terms::new(layout, sum), to),
                        to,
                    );
                }
                let plus_c = |column: usize| {
                    to.round(
                        Exact::from(to.value(sum[column]))
                            .plus(from.value(c[column]), self.rounding),
                        self.rounding,
                    )
                };
                *c = if is_tiny {
                    std::array::from_fn(plus_c)
                } else {
                    sum
                };
            }
        }
    }

    fn doubles(&self, a: &[u64], b: &[u64], sums: &mut [u64]) {
        self.each_sum(a, b, sums, |a, b, c| {
            a.iter().zip(b).fold(c, |sum, (&a, &b)| {
                let [a, b, c] = [a, b, sum].map(f64::from_bits);
                match Exact::product(a, b).plus(c, self.rounding) {
                    Exact::Nan => propagated(f64::NAN, [b, c, a]).to_bits(),
                    exact => softfloat::F64.round(exact, self.rounding),
                }
            })
        });
    }

    fn integers(&self, a: &[u64], b: &[u64], sums: &mut [u64]) {
        let values = |matrix: &[u64], element| {
            let spare = if let Element::Integer { bits, signed: true } = element {
                32 - bits
            } else {
                0
            };
            matrix
                .iter()
                .map(|&bits| (bits as i32) << spare >> spare)
                .collect::<Vec<_>>()
        };
        self.each_sum(
            &values(a, self.a.element),
            &values(b, self.b.element),
            sums,
            |a, b, c| {
                let terms = a.iter().zip(b).map(|(a, b)| {
                    if self.counts_differences {
                        a ^ b
                    } else {
                        a * b
                    }
                });
                let (sum, c) = (terms.sum::<i32>(), c as i32);
                (if self.saturates {
                    c.saturating_add(sum)
                } else {
                    c.wrapping_add(sum)
                }) as u32 as u64
            },
        );
    }
}

/// Puts the stored half of a sparse `A` in place. Its metadata has two bits for each stored
/// unit (of 16 bits, or of 8 for narrower types), to say which of four units it is.
pub(super) fn spread(
    a: &Fragment,
    stored: &[u64],
    selector: usize,
    metadata: impl Fn(usize) -> u64,
) -> Vec<u64> {
    let (element_bits, columns) = (a.element.bits() as usize, a.columns);
    let unit_bits = if element_bits >= 16 { 16 } else { 8 };
    let threads = columns * element_bits / unit_bits / 8;
    let mut dense = vec![ABSENT; 2 * stored.len()];
    for (index, &element) in stored.iter().enumerate() {
        let (row, bit) = (index / columns, index % columns * element_bits);
        let unit = bit / unit_bits;
        let (thread, pair) = match unit_bits {
            16 => (unit / 8, row / 8 * 8 + unit % 8),
            _ => (unit / 16 * 2 + row / 8, unit % 16),
        };
        let metadata = metadata(row % 8 * 4 + (selector * threads + thread) % 4);
        let place = unit / 2 * 4 + (metadata >> (2 * pair) & 3) as usize;
        dense[row * 2 * columns + (place * unit_bits + bit % unit_bits) / element_bits] = element;
    }
    dense
}

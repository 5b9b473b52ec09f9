//! What a tensor core does for one register of sums, on rows of lanes.
//!
//! A thread's sum belongs to row `lane / 4` of a tile of 8 by 8, and to one of the two columns
//! from `lane % 4 * 2` on. Factors are spread over the lanes that need them, so no sum has to move.

use super::float::{from_half, to_half};
use super::fragment::Element;
use super::tensor::{KEPT_DIGITS, truncated};
use crate::exec::{Row, WARP};
use crate::softfloat::{self, Layout};

const HALF: usize = WARP / 2;
/// With factors between these powers of two, and a sum between their squares, single precision
/// holds every term exactly.
const SAFE: std::ops::Range<i32> = -40..40;
const NO_EXPONENT: i32 = -10_000;
/// The exponent of an element that a sparse `A` does not store.
const NOT_STORED: i32 = 2 * NO_EXPONENT;

/// The factors of one term of a sum, in each lane.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Factors<const N: usize> {
    values: [f32; N],
    /// The exponents that their format gives them. Integers keep their values here.
    exponents: [i32; N],
}

/// Those of all the terms. For `B`, both halves of a warp have the same.
#[derive(Default)]
pub(super) struct Terms<const N: usize> {
    factors: Vec<Factors<N>>,
    /// How many of those are in use.
    count: usize,
    is_extreme: bool,
}

/// Room to work in, which a block keeps.
#[derive(Default)]
pub(crate) struct Operands {
    /// For each eight rows of `A`.
    pub(super) rows: [RowTerms; 8],
    pub(super) columns: [ColumnTerms; 2],
    pub(super) registers: Vec<Row<u32>>,
}

pub(super) type RowTerms = Terms<WARP>;
pub(super) type ColumnTerms = Terms<HALF>;

impl<const N: usize> Terms<N> {
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        (self.count, self.is_extreme) = (0, false);
    }

    /// Room for the four terms that each four lanes hold of one element.
    #[inline(always)]
    fn grow(&mut self) -> &mut [Factors<N>] {
        self.count += 4;
        if self.factors.len() < self.count {
            self.factors.resize(
                self.count,
                Factors {
                    values: [0.0; N],
                    exponents: [0; N],
                },
            );
        }
        &mut self.factors[self.count - 4..self.count]
    }

    #[inline(always)]
    fn all(&self) -> &[Factors<N>] {
        &self.factors[..self.count]
    }
}

impl RowTerms {
    /// Adds the terms of a register of `A`.
    #[inline(always)]
    pub(super) fn extend(&mut self, element: Element, register: &Row<u32>) {
        for index in 0..32 / element.bits() {
            let all = decode(element, register, index, &mut self.is_extreme);
            for (term, factors) in self.grow().iter_mut().enumerate() {
                for row in 0..8 {
                    factors.values.as_chunks_mut().0[row] = [all.values[4 * row + term % 4]; 4];
                    factors.exponents.as_chunks_mut().0[row] =
                        [all.exponents[4 * row + term % 4]; 4];
                }
            }
        }
    }

    /// Leaves out those of the last register's floats that have no bits in `stored`.
    pub(super) fn omit(&mut self, element: Element, stored: &Row<u32>) {
        let last = self.count - 128 / element.bits() as usize..self.count;
        for (term, factors) in self.factors[last].iter_mut().enumerate() {
            let shift = term as u32 / 4 * element.bits();
            for (row, exponents) in factors.exponents.as_chunks_mut().0.iter_mut().enumerate() {
                if stored[4 * row + term % 4] >> shift & 1 == 0 {
                    *exponents = [NOT_STORED; 4];
                }
            }
        }
    }
}

impl ColumnTerms {
    /// Adds the terms of a register of `B`, for the even columns and the odd ones.
    #[inline(always)]
    pub(super) fn extend(columns: &mut [Self; 2], element: Element, register: &Row<u32>) {
        for index in 0..32 / element.bits() {
            let all = decode(element, register, index, &mut columns[0].is_extreme);
            columns[1].is_extreme = columns[0].is_extreme;
            for (parity, terms) in columns.iter_mut().enumerate() {
                for (term, factors) in terms.grow().iter_mut().enumerate() {
                    let holders = [0, 8, 16, 24].map(|lane| lane + (4 * parity + term) % 8);
                    factors
                        .values
                        .as_chunks_mut()
                        .0
                        .fill(holders.map(|lane| all.values[lane]));
                    factors
                        .exponents
                        .as_chunks_mut()
                        .0
                        .fill(holders.map(|lane| all.exponents[lane]));
                }
            }
        }
    }
}

#[inline(always)]
pub(super) fn map<T: Copy, U: Copy + Default>(row: &Row<T>, function: impl Fn(T) -> U) -> Row<U> {
    let mut result = [U::default(); WARP];
    for lane in 0..WARP {
        result[lane] = function(row[lane]);
    }
    result
}

/// Folds the factors of all terms into each lane's total. The loop over the lanes is the one that
/// vectorises, so a few terms are unrolled inside it. Every step has a multiple of four.
#[inline(always)]
fn fold_terms(
    (a, b): (&[Factors<WARP>], &[Factors<HALF>]),
    totals: &mut Row<i32>,
    fold: impl Fn(i32, &Factors<WARP>, &Factors<HALF>, [usize; 2]) -> i32,
) {
    for (a, b) in a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0) {
        for first in [0, HALF] {
            for column in 0..HALF {
                let lanes = [first + column, column];
                let total = fold(
                    fold(totals[lanes[0]], &a[0], &b[0], lanes),
                    &a[1],
                    &b[1],
                    lanes,
                );
                totals[lanes[0]] = fold(fold(total, &a[2], &b[2], lanes), &a[3], &b[3], lanes);
            }
        }
    }
}

/// Element number `index` of each lane's register.
#[inline(always)]
fn decode(
    element: Element,
    register: &Row<u32>,
    index: u32,
    is_extreme: &mut bool,
) -> Factors<WARP> {
    let words = &map(register, |word| word >> (index * element.bits()));
    let layout = match element {
        Element::Float(layout) => layout,
        Element::Integer { bits, signed } => {
            let exponents = match signed {
                true => map(words, |word| (word as i32) << (32 - bits) >> (32 - bits)),
                false => map(words, |word| (word & ((1 << bits) - 1)) as i32),
            };
            return Factors {
                values: [0.0; WARP],
                exponents,
            };
        }
    };
    let (values, lowest) = match layout {
        softfloat::F16 => (map(words, from_half), -14),
        softfloat::BF16 => (map(words, |word| f32::from_bits(word << 16)), -126),
        softfloat::TF32 => (map(words, |word| f32::from_bits(word >> 13 << 13)), -126),
        softfloat::E5M2 => (map(words, |word| from_half(word << 8)), -14),
        _ => (map(words, from_e4m3), -6),
    };
    let exponents = map(&values, |value| exponent(value, lowest));
    *is_extreme |= are_extreme(&exponents, 1);
    Factors { values, exponents }
}

#[inline(always)]
fn from_e4m3(bits: u32) -> f32 {
    match bits & 0x7F {
        0x7F => f32::NAN,
        magnitude => from_half(bits << 8 & 0x8000 | magnitude << 7) * 256.0,
    }
}

/// The exponent that a value's format gives it, where that has none below `lowest`.
#[inline(always)]
fn exponent(value: f32, lowest: i32) -> i32 {
    match value.abs().to_bits() {
        0 => NO_EXPONENT,
        magnitude => ((magnitude >> 23) as i32 - 127).max(lowest),
    }
}

#[inline(always)]
fn are_extreme(exponents: &Row<i32>, factors: i32) -> bool {
    let mut any = 0;
    for &own in exponents {
        any |= i32::from(
            (own != NO_EXPONENT) & ((own < factors * SAFE.start) | (own >= factors * SAFE.end)),
        );
    }
    any != 0
}

/// How floats are summed.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    /// How many products are added at once. At most 16 may have all of [`KEPT_DIGITS`].
    pub step: usize,
    /// The digits that are kept below the leading one of the largest term.
    pub digits: i32,
    /// The formats of the old sum and the new.
    pub layouts: [Layout; 2],
}

/// Adds products to the floats in the low bits of `sums`. The results are zero above their own.
#[inline(always)]
pub(super) fn add_floats(
    a: &RowTerms,
    b: &ColumnTerms,
    mut sums: Row<u32>,
    how: Precision,
) -> Row<u32> {
    let ([mut from, to], mut start) = (how.layouts, 0);
    while start < a.count {
        let terms = start..start + how.step;
        let (of_a, of_b) = (&a.factors[terms.clone()], &b.factors[terms]);
        let (values, lowest) = match from {
            softfloat::F16 => (map(&sums, from_half), -14),
            _ => (map(&sums, f32::from_bits), -126),
        };
        let exponents = map(&values, |value| exponent(value, lowest));
        let old = Factors { values, exponents };
        sums = match a.is_extreme || b.is_extreme || are_extreme(&exponents, 2) {
            true => step_in_doubles(of_a, of_b, &old, how.digits, to),
            false => step(of_a, of_b, &old, how.digits, to),
        };
        if to == softfloat::F32 && how.digits < KEPT_DIGITS {
            let is_nan = |bits: u32| f32::from_bits(bits).is_nan();
            sums = map(&sums, |bits| {
                if is_nan(bits) {
                    bits
                } else {
                    bits & !0 << (23 - how.digits)
                }
            });
        }
        let negative_zero = to.sign() as u32;
        sums = map(&sums, |bits| if bits == negative_zero { 0 } else { bits });
        (from, start) = (to, start + how.step);
    }
    sums
}

/// Each term is cut off at the same digit, and the sum is truncated to single precision or rounded
/// to half precision.
#[inline(always)]
fn step(
    a: &[Factors<WARP>],
    b: &[Factors<HALF>],
    old: &Factors<WARP>,
    digits: i32,
    to: Layout,
) -> Row<u32> {
    let mut leading = map(&old.exponents, |exponent| exponent.max(2 * SAFE.start));
    fold_terms(
        (a, b),
        &mut leading,
        #[inline(always)]
        |leading, a, b, [lane, column]| leading.max(a.exponents[lane] + b.exponents[column]),
    );
    let power_of_two = |exponent: i32| f32::from_bits(((127 + exponent) as u32) << 23);
    let scales = map(&leading, |leading| power_of_two(digits - leading));
    // SAFETY: each term is finite, and below 4 times the leading power of two.
    let cut = |term: f32, lane: usize| unsafe { (term * scales[lane]).to_int_unchecked::<i32>() };
    let mut products = [0i32; WARP];
    fold_terms(
        (a, b),
        &mut products,
        #[inline(always)]
        |sum, a, b, [lane, column]| sum + cut(a.values[lane] * b.values[column], lane),
    );
    let (mut results, mut inexact) = ([0; WARP], [0; WARP]);
    for lane in 0..WARP {
        // The sum may need all 32 bits.
        let own = cut(old.values[lane], lane);
        let (is_negative, sum) = (
            products[lane] < -own,
            products[lane].wrapping_add(own) as u32,
        );
        let size = if is_negative { sum.wrapping_neg() } else { sum };
        // Without the first digit that does not fit, rounding to the nearest truncates.
        let single = (size & !(size >> 24)) as f32;
        let dropped = ((single.to_bits() >> 23) as i32 - 150).max(0);
        inexact[lane] = u32::from(size & !(!0 << dropped) != 0);
        results[lane] = (single * power_of_two(leading[lane] - digits)).to_bits()
            | u32::from(is_negative) << 31;
    }
    if to == softfloat::F16 {
        for lane in 0..WARP {
            results[lane] = to_half(f32::from_bits(results[lane] | inexact[lane]));
        }
    }
    results
}

/// The same for numbers of any size.
#[cold]
fn step_in_doubles(
    a: &[Factors<WARP>],
    b: &[Factors<HALF>],
    old: &Factors<WARP>,
    digits: i32,
    to: Layout,
) -> Row<u32> {
    std::array::from_fn(|lane| {
        let pairs = || (a.iter().zip(b)).filter(|(a, _)| a.exponents[lane] != NOT_STORED);
        let exponents = pairs().map(|(a, b)| a.exponents[lane] + b.exponents[lane % HALF]);
        let leading = exponents.fold(old.exponents[lane].max(-133), i32::max);
        let scale = f64::from_bits(((1023 + digits - leading) as u64) << 52);
        let products =
            pairs().map(|(a, b)| f64::from(a.values[lane]) * f64::from(b.values[lane % HALF]));
        let terms = products.chain([old.values[lane].into()]);
        let sum = terms.map(|term| (term * scale).trunc()).sum::<f64>() / scale;
        (if to == softfloat::F32 {
            truncated(sum)
        } else {
            to.nearest(sum)
        }) as u32
    })
}

#[inline(always)]
pub(super) fn add_integers(
    a: &RowTerms,
    b: &ColumnTerms,
    mut sums: Row<u32>,
    saturates: bool,
) -> Row<u32> {
    let mut products = [0; WARP];
    fold_terms(
        (a.all(), b.all()),
        &mut products,
        #[inline(always)]
        |sum, a, b, [lane, column]| sum + a.exponents[lane] * b.exponents[column],
    );
    for lane in 0..WARP {
        let (old, products) = (sums[lane] as i32, products[lane]);
        sums[lane] = if saturates {
            old.saturating_add(products)
        } else {
            old.wrapping_add(products)
        } as u32;
    }
    sums
}

//! Which rows of a tensor a copy takes, and which copies the hardware refuses.

use crate::exec::MAX_SHARED;
use crate::exec::asynchrony::Transfer;
use crate::{Im2col, TensorMap};
use std::ops::Range;

pub(super) const PIECE: u64 = Transfer::PIECE as u64;

/// One thread's operands.
pub(crate) struct TensorCopy {
    pub loads: bool,
    /// A generic address.
    pub tile: u64,
    pub coordinates: Vec<i64>,
    /// For an im2col copy.
    pub offsets: Option<[i64; 3]>,
}

/// The rows of a tile, each of which is contiguous in the tensor.
pub(super) struct Rows {
    /// The coordinates at which each starts.
    pub starts: Vec<[i64; 5]>,
    /// The bytes in each, and those from one to the next in shared memory.
    pub width: u64,
    pub pitch: u64,
}

impl TensorMap {
    /// The bytes of one index along the innermost dimension. An interleaved tensor has a slice of
    /// channels there, and goes on with the pixels, then the slices, then the images.
    pub(super) fn unit(&self) -> u64 {
        match self.interleave {
            0 => self.element.bytes().into(),
            interleave => 8 << interleave,
        }
    }

    /// The bytes that its swizzle spans, which are 16 if it has none.
    pub(super) fn span(&self) -> u64 {
        PIECE << self.swizzle
    }

    /// The dimension that holds the channels. A copy takes one row of those.
    fn channel_axis(&self) -> usize {
        if self.interleave == 0 {
            0
        } else {
            self.rank - 2
        }
    }

    /// The dimensions that an im2col copy walks, before that of the images.
    fn spatial_axes(&self) -> Range<usize> {
        let first = usize::from(self.interleave == 0);
        first..first + self.rank - 2
    }
}

impl TensorCopy {
    pub(super) fn rows(&self, map: &TensorMap) -> Result<Rows, String> {
        let mut first = [0; 5];
        first[..self.coordinates.len()].copy_from_slice(&self.coordinates);
        self.check(map)?;
        let (starts, elements) = match (map.im2col, self.offsets) {
            (None, None) => (tiled_rows(map, first)?, map.box_sizes[0]),
            (Some(walk), Some(offsets)) => {
                self.check_walk(map, walk)?;
                (
                    im2col_rows(map, walk, first, wrapped(offsets, map.rank)),
                    walk.channels.into(),
                )
            }
            _ => {
                return Err(
                    "a tiled copy needs a tiled map, and an im2col copy an im2col map".into(),
                );
            }
        };
        if map.interleave != 0 {
            let width = map.unit();
            return Ok(Rows {
                starts,
                width,
                pitch: width,
            });
        }
        let (width, span) = (u64::from(elements) * map.unit(), map.span());
        if !width.is_multiple_of(PIECE) {
            return Err(format!(
                "a map with rows of {width} bytes, which is no multiple of {PIECE}"
            ));
        }
        if map.swizzle != 0 && width > span {
            return Err(format!(
                "a map with rows of {width} bytes, over the {span} that its swizzle spans"
            ));
        }
        let (pitch, rows) = (width.max(span), starts.len() as u64);
        if rows * pitch > MAX_SHARED {
            return Err(format!(
                "{rows} rows of {pitch} bytes, which no shared memory holds"
            ));
        }
        Ok(Rows {
            starts,
            width,
            pitch,
        })
    }

    fn check(&self, map: &TensorMap) -> Result<(), String> {
        let at = &self.coordinates;
        if map.rank != at.len() {
            return Err(format!(
                "a copy in {} dimensions through a map of {}",
                at.len(),
                map.rank
            ));
        }
        if !self.loads && at.iter().any(|&index| index < 0) {
            return Err(format!(
                "a tensor store from the negative coordinates {at:?}"
            ));
        }
        if at[0] * map.unit() as i64 % PIECE as i64 != 0 {
            return Err(format!(
                "a tensor copy whose rows start at element {}, which is at no multiple of {PIECE} bytes",
                at[0]
            ));
        }
        if let Some(size) = map.sizes[..map.rank].iter().find(|&&size| size > 1 << 31) {
            return Err(format!(
                "a copy through a map with a dimension of {size}, which is over 2^31"
            ));
        }
        if map.fills_nan && !map.element.ty().is_float() {
            return Err(format!(
                "a map that fills with NaN, which {:?} lacks",
                map.element
            ));
        }
        Ok(())
    }

    fn check_walk(&self, map: &TensorMap, walk: Im2col) -> Result<(), String> {
        for (index, axis) in map.spatial_axes().enumerate() {
            let (at, bounds) = (self.coordinates[axis], walk.bounds(index, map.sizes[axis]));
            if !bounds.contains(&at) {
                return Err(format!(
                    "an im2col copy from index {at} of dimension {axis}, outside the map's corners, which allow {bounds:?}"
                ));
            }
            if !self.loads && (bounds.start < 0 || bounds.end > map.sizes[axis] as i64) {
                return Err(format!(
                    "an im2col store through a map whose corners leave the tensor along dimension {axis}"
                ));
            }
        }
        Ok(())
    }
}

impl Im2col {
    /// The indices that it walks along one of its spatial dimensions, which has this size.
    fn bounds(&self, index: usize, size: u64) -> Range<i64> {
        self.lower_corner[index].into()..size as i64 + i64::from(self.upper_corner[index])
    }
}

fn tiled_rows(map: &TensorMap, first: [i64; 5]) -> Result<Vec<[i64; 5]>, String> {
    let count = |axis: usize| match axis == map.channel_axis() {
        true => 1,
        false => u64::from(map.box_sizes[axis].div_ceil(map.steps[axis])),
    };
    let rows: u64 = (0..map.rank).map(count).product();
    if rows > MAX_SHARED / PIECE {
        return Err(format!(
            "a box of {rows} rows, which no shared memory holds"
        ));
    }
    let row = |mut number: u64| {
        let mut at = first;
        for (axis, index) in at.iter_mut().enumerate().take(map.rank) {
            *index += (number % count(axis)) as i64 * i64::from(map.steps[axis]);
            number /= count(axis);
        }
        at
    };
    Ok((0..rows).map(row).collect())
}

/// What is left of an im2col copy's offsets, which share 16 bits. Of three, each carries into the next.
fn wrapped(offsets: [i64; 3], rank: usize) -> [i64; 3] {
    let [w, h, d] = offsets;
    match rank {
        4 => [w & 0xFF, h & 0xFF, 0],
        5 => [0, 5, 10].map(|shift| (w + (h << 5) + (d << 10)) >> shift & 31),
        _ => offsets,
    }
}

/// The pixels from `at` on, along each spatial dimension of the bounding box and then through the images.
fn im2col_rows(
    map: &TensorMap,
    walk: Im2col,
    mut at: [i64; 5],
    offsets: [i64; 3],
) -> Vec<[i64; 5]> {
    let mut next = || {
        let (mut row, mut carries) = (at, true);
        for (index, axis) in map.spatial_axes().enumerate() {
            row[axis] += offsets[index];
            if carries {
                let bounds = walk.bounds(index, map.sizes[axis]);
                at[axis] += i64::from(map.steps[axis]);
                carries = at[axis] >= bounds.end;
                if carries {
                    at[axis] = bounds.start;
                }
            }
        }
        at[map.rank - 1] += i64::from(carries) * i64::from(map.steps[map.rank - 1]);
        row
    };
    (0..walk.pixels).map(|_| next()).collect()
}

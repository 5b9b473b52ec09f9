use std::ops::RangeInclusive;

use cuda_driver::Error;
use cuda_mock::internal::{Tensor, Traversal};

use super::prelude::*;

fn refuse<T>(cause: String) -> Result<T> {
    Err(Error::from(Code::INVALID_VALUE).because(cause))
}

/// Whatever `cuda.h` says, the driver takes a map at any alignment.
fn place(map: *mut CUtensorMap) -> Result<*mut [u64; 16]> {
    match map.is_null() {
        true => refuse("tensorMap is null".into()),
        false => Ok(map.cast()),
    }
}

/// A list that must be there even if it is empty.
///
/// # Safety
///
/// As for [`array`].
unsafe fn list<'a, T>(name: &str, start: *const T, len: usize) -> Result<&'a [T]> {
    match start.is_null() {
        true => refuse(format!("{name} is null")),
        // SAFETY: the contract is the same.
        false => unsafe { array(start, len) },
    }
}

/// A rank that says how long the lists are.
fn rank_in(rank: u32, ranks: RangeInclusive<u32>) -> Result<usize> {
    let (least, most) = (ranks.start(), ranks.end());
    match ranks.contains(&rank) {
        true => Ok(rank as usize),
        false => refuse(format!(
            "tensorRank is {rank}, but must be {least} to {most}"
        )),
    }
}

/// Whether a list is there, and starts with something other than zero.
///
/// # Safety
///
/// Unless null, it must have an element.
unsafe fn is_filled<T: Default + PartialEq>(list: *const T) -> bool {
    // SAFETY: the caller vouches for it.
    !list.is_null() && unsafe { list.read_unaligned() } != T::default()
}

/// A refusal clears the map, unless the driver has found an argument missing before that.
///
/// # Safety
///
/// Unless null, `map` must be valid to write.
unsafe fn encode(
    map: *mut CUtensorMap,
    is_complete: bool,
    read: Result<(Tensor<'_>, Traversal<'_>)>,
) -> Result<()> {
    let words = mock().encode_tensor_map(this_call(), place(map).and(read));
    let written = match &words {
        Ok(words) => Some(*words),
        Err(error) => (is_complete && error.code() == Some(Code::INVALID_VALUE)).then_some([0; 16]),
    };
    if let (Ok(place), Some(written)) = (place(map), written) {
        // SAFETY: the caller vouches for it.
        unsafe { place.write_unaligned(written) };
    }
    words.map(drop)
}

exports! {
    fn cuTensorMapEncodeTiled(
        map: *mut CUtensorMap, format: CUtensorMapDataType, rank: u32, address: *mut c_void,
        sizes: *const u64, strides: *const u64, tile: *const u32, steps: *const u32,
        interleave: CUtensorMapInterleave, swizzle: CUtensorMapSwizzle,
        promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill,
    ) {
        let read = rank_in(rank, 1..=5).and_then(|rank| {
            let tensor = Tensor {
                address: address.addr() as u64,
                sizes: list("globalDim", sizes, rank)?,
                strides: list("globalStrides", strides, rank - 1)?,
                steps: list("elementStrides", steps, rank)?,
                format, interleave, swizzle, promotion, fill,
            };
            Ok((tensor, Traversal::Tiled(list("boxDim", tile, rank)?)))
        });
        let is_complete =
            rank != 0 && !strides.is_null() && is_filled(sizes) && is_filled(steps) && is_filled(tile);
        encode(map, is_complete, read)
    }

    fn cuTensorMapEncodeIm2col(
        map: *mut CUtensorMap, format: CUtensorMapDataType, rank: u32, address: *mut c_void,
        sizes: *const u64, strides: *const u64, lower: *const i32, upper: *const i32,
        channels: u32, pixels: u32, steps: *const u32, interleave: CUtensorMapInterleave,
        swizzle: CUtensorMapSwizzle, promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill,
    ) {
        let read = rank_in(rank, 3..=5).and_then(|rank| {
            let tensor = Tensor {
                address: address.addr() as u64,
                sizes: list("globalDim", sizes, rank)?,
                strides: list("globalStrides", strides, rank - 1)?,
                steps: list("elementStrides", steps, rank)?,
                format, interleave, swizzle, promotion, fill,
            };
            let lower = list("pixelBoxLowerCorner", lower, rank - 2)?;
            let upper = list("pixelBoxUpperCorner", upper, rank - 2)?;
            Ok((tensor, Traversal::Im2col { lower, upper, channels, pixels }))
        });
        let is_complete = ![rank, channels, pixels].contains(&0)
            && !strides.is_null() && is_filled(sizes) && is_filled(steps);
        encode(map, is_complete, read)
    }

    // The driver encodes it on any card with tensor maps, by the rules for corners along one axis.
    fn cuTensorMapEncodeIm2colWide(
        map: *mut CUtensorMap, format: CUtensorMapDataType, rank: u32, address: *mut c_void,
        sizes: *const u64, strides: *const u64, lower: i32, upper: i32, channels: u32,
        pixels: u32, steps: *const u32, interleave: CUtensorMapInterleave,
        mode: CUtensorMapIm2ColWideMode, swizzle: CUtensorMapSwizzle,
        promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill,
    ) {
        if mode.name().is_none() {
            return encode(map, true, refuse(format!("{mode:?} is no mode")));
        }
        let (lower, upper) = ([lower, 0, 0], [upper, 0, 0]);
        cuTensorMapEncodeIm2col(
            map, format, rank, address, sizes, strides, lower.as_ptr(), upper.as_ptr(), channels,
            pixels, steps, interleave, swizzle, promotion, fill,
        )
    }

    fn cuTensorMapReplaceAddress(map: *mut CUtensorMap, address: *mut c_void) {
        let old = place(map).map(|map| map.read_unaligned());
        let words = mock().move_tensor_map(old, address.addr() as u64)?;
        place(map).map(|map| map.write_unaligned(words))
    }
}

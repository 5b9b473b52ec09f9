//! Encoding tensor maps. The rules are the driver's, which depart from those in `cuda.h`.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use cuda_driver::driver::{DevicePtr, Swizzle, TensorAxis, TensorFormat, TensorMaps};
use cuda_driver::sys::{
    CUtensorMapDataType, CUtensorMapFloatOOBfill as Fill, CUtensorMapInterleave as Interleave,
    CUtensorMapL2promotion as Promotion, CUtensorMapSwizzle,
};
use cuda_driver::{Code, DeviceAttribute, Error, Result};
use cuda_mock_ptx::{Im2col, TensorElement, TensorMap};

use crate::calls::Export;
use crate::emulator::{Emulator, State};

/// The arguments that every way of encoding takes. Lists start at the innermost dimension.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "they are C's parameters")]
pub struct Tensor<'a> {
    pub address: u64,
    pub format: CUtensorMapDataType,
    pub sizes: &'a [u64],
    /// One fewer than the sizes.
    pub strides: &'a [u64],
    pub steps: &'a [u32],
    pub interleave: Interleave,
    pub swizzle: CUtensorMapSwizzle,
    pub promotion: Promotion,
    pub fill: Fill,
}

/// What one copy takes of a tensor.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "they are C's parameters")]
pub enum Traversal<'a> {
    Tiled(&'a [u32]),
    Im2col {
        lower: &'a [i32],
        upper: &'a [i32],
        channels: u32,
        pixels: u32,
    },
}

/// What an address is a multiple of, and what it stays under.
const ALIGNMENT: u64 = 16;
const ADDRESSES: u64 = 1 << 57;

fn refuse<T>(cause: String) -> Result<T> {
    Err(Error::from(Code::INVALID_VALUE).because(cause))
}

fn within<T: PartialOrd + Debug>(name: &str, value: T, range: RangeInclusive<T>) -> Result<T> {
    let (least, most) = (range.start(), range.end());
    match range.contains(&value) {
        true => Ok(value),
        false => refuse(format!(
            "{name} is {value:?}, but must be {least:?} to {most:?}"
        )),
    }
}

/// The list, padded with zeros, if each of its values is in the range.
fn each_within<T: PartialOrd + Debug + Copy + Default, const N: usize>(
    name: &str,
    values: &[T],
    range: RangeInclusive<T>,
) -> Result<[T; N]> {
    let mut all = [T::default(); N];
    for (index, (kept, &value)) in all.iter_mut().zip(values).enumerate() {
        *kept = within(&format!("{name}[{index}]"), value, range.clone())?;
    }
    Ok(all)
}

/// What the address and the strides must be multiples of.
fn alignment(map: &TensorMap) -> u64 {
    match Interleave(map.interleave.into()) {
        Interleave::CU_TENSOR_MAP_INTERLEAVE_32B => 32,
        _ => ALIGNMENT,
    }
}

fn check_address(address: u64, step: u64) -> Result<()> {
    let fault = match address {
        ADDRESSES.. => "has more than 57 bits".into(),
        _ if !address.is_multiple_of(step) => format!("is no multiple of {step}"),
        _ => return Ok(()),
    };
    refuse(format!("globalAddress is {address:#x}, which {fault}"))
}

/// Checks the innermost length of what a copy takes.
fn check_row(map: &TensorMap, name: &str, elements: u32) -> Result<()> {
    let (bytes, span) = (elements * map.element.bytes(), 16 << map.swizzle);
    let fault = match () {
        () if map.interleave == 0 && map.swizzle != 0 && bytes > span => {
            format!("over the {span} that the swizzle spans")
        }
        () if !bytes.is_multiple_of(16) => "which is no multiple of 16".into(),
        () => return Ok(()),
    };
    refuse(format!("{name} gives rows of {bytes} bytes, {fault}"))
}

/// One copy must fit a multiprocessor's shared memory. The driver rounds each side down.
fn check_volume(map: TensorMap, room: u64) -> Result<TensorMap> {
    let sides = (0..map.rank).map(|axis| u64::from(map.box_sizes[axis] / map.steps[axis]));
    let elements = match map.im2col {
        Some(walk) => u64::from(walk.channels) * u64::from(walk.pixels),
        None => sides.product(),
    };
    match elements * u64::from(map.element.bytes()) {
        bytes if bytes > room => refuse(format!(
            "one copy takes {bytes} bytes, over the {room} of a multiprocessor's shared memory"
        )),
        _ => Ok(map),
    }
}

impl Tensor<'_> {
    fn is_for_blackwell(&self) -> bool {
        let is_packed =
            self.format.name().is_some() && TensorElement::from_number(self.format.0).is_none();
        let has_atoms = self.swizzle.name().is_some()
            && self.swizzle.0 > CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B.0;
        is_packed || has_atoms
    }

    fn to_map(self) -> Result<TensorMap> {
        use TensorElement::{S32, S64, U8, U16, U32, U64};
        let Some(element) = TensorElement::from_number(self.format.0) else {
            return refuse(format!("{:?} is no type of element", self.format));
        };
        let map = TensorMap {
            address: self.address,
            element,
            rank: within("tensorRank", self.sizes.len(), 1..=5)?,
            sizes: each_within("globalDim", self.sizes, 1..=1 << 32)?,
            strides: each_within("globalStrides", self.strides, 0..=(1 << 40) - 1)?,
            steps: each_within("elementStrides", self.steps, 1..=8)?,
            interleave: within("interleave", self.interleave.0, 0..=2)? as u8,
            swizzle: within("swizzle", self.swizzle.0, 0..=3)? as u8,
            fills_nan: within("oobFill", self.fill.0, 0..=1)? != 0,
            ..TensorMap::default()
        };
        within("l2Promotion", self.promotion.0, 0..=3)?;
        let step = alignment(&map);
        check_address(map.address, step)?;
        if let Some(index) = map.strides.iter().position(|s| !s.is_multiple_of(step)) {
            let stride = map.strides[index];
            return refuse(format!(
                "globalStrides[{index}] is {stride} bytes, which is no multiple of {step}"
            ));
        }
        if map.interleave != 0 {
            within("an interleaved tensor's tensorRank", map.rank, 3..=5)?;
        }
        if map.fills_nan && matches!(element, U8 | U16 | U32 | S32 | U64 | S64) {
            return refuse(format!("oobFill asks for NaN, which {element:?} lacks"));
        }
        Ok(map)
    }
}

fn tiled(mut map: TensorMap, sizes: &[u32]) -> Result<TensorMap> {
    map.box_sizes = each_within("boxDim", sizes, 1..=256)?;
    check_row(&map, "boxDim[0]", map.box_sizes[0]).map(|()| map)
}

fn im2col(map: TensorMap, corners: [&[i32]; 2], channels: u32, pixels: u32) -> Result<TensorMap> {
    // The spatial dimensions share 16 bits.
    let bits = 16 / (within("an im2col map's tensorRank", map.rank, 3..=5)? - 2);
    let offsets = -(1 << (bits - 1))..=(1 << (bits - 1)) - 1;
    let lower: [_; 3] = each_within("pixelBoxLowerCorner", corners[0], offsets.clone())?;
    let upper: [_; 3] = each_within("pixelBoxUpperCorner", corners[1], offsets)?;
    // An interleaved tensor has its channels after the spatial dimensions, and not before.
    let first = usize::from(map.interleave == 0);
    // The driver adds in 32 bits.
    let end = |axis: usize| (map.sizes[first + axis] as i32).wrapping_add(upper[axis]);
    if let Some(axis) = (0..map.rank - 2).find(|&axis| end(axis) <= lower[axis]) {
        let dimension = first + axis;
        return refuse(format!(
            "the corners leave no pixel along dimension {dimension}"
        ));
    }
    let channels = within("channelsPerPixel", channels, 1..=256)?;
    check_row(&map, "channelsPerPixel", channels)?;
    let im2col = Some(Im2col {
        lower_corner: lower.map(|offset| offset as i16),
        upper_corner: upper.map(|offset| offset as i16),
        channels: channels as u16,
        pixels: within("pixelsPerColumn", pixels, 1..=1024)? as u16,
    });
    Ok(TensorMap { im2col, ..map })
}

fn words_of(map: &TensorMap) -> [u64; 16] {
    let bytes = map.to_bytes();
    std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index]))
}

impl State {
    /// The refusal of what came with compute capability 10.0, whose copies the mock does not run.
    fn refuse_later_map(&mut self) -> Error {
        let what = "packed elements and swizzles with atoms";
        match self.current_card().architecture() {
            100.. => self.unsupported(what),
            _ => Error::from(Code::INVALID_VALUE)
                .because(format!("{what} need compute capability 10.0")),
        }
    }
}

impl Emulator {
    /// Encodes a map of any kind. Arguments that could not be read are refused in their turn.
    #[track_caller]
    pub fn encode_tensor_map(
        &self,
        name: Export,
        arguments: Result<(Tensor<'_>, Traversal<'_>)>,
    ) -> Result<[u64; 16]> {
        self.call(name, |call| {
            call.current()?;
            let (tensor, traversal) = arguments?;
            let card = call.current_card();
            let room = card.amount(DeviceAttribute::MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
            let map = match traversal {
                _ if tensor.is_for_blackwell() => Err(call.refuse_later_map()),
                Traversal::Tiled(sizes) => tiled(tensor.to_map()?, sizes),
                Traversal::Im2col {
                    lower,
                    upper,
                    channels,
                    pixels,
                } => im2col(tensor.to_map()?, [lower, upper], channels, pixels),
            };
            check_volume(map?, room as u64).map(|map| words_of(&map))
        })
    }

    /// `cuTensorMapReplaceAddress`, which looks at nothing but the address.
    pub fn move_tensor_map(&self, words: Result<[u64; 16]>, address: u64) -> Result<[u64; 16]> {
        self.call(export!(cuTensorMapReplaceAddress), |call| {
            call.current()?;
            let words = words?;
            if address == 0 {
                return refuse("globalAddress is null".into());
            }
            check_address(address, ALIGNMENT)?;
            let parts = words.map(u64::to_ne_bytes);
            let bytes = std::array::from_fn(|index| parts.as_flattened()[index]);
            let map = TensorMap::from_bytes(&bytes);
            Ok(map.map_or(words, |map| words_of(&TensorMap { address, ..map })))
        })
    }
}

// SAFETY: see `Driver for Emulator`.
unsafe impl TensorMaps for Emulator {
    fn encode_tiled(
        &self,
        address: DevicePtr,
        format: TensorFormat,
        axes: &[TensorAxis],
        swizzle: Swizzle,
    ) -> Result<[u64; 16]> {
        let tensor = Tensor {
            address: address.into(),
            format: format.into(),
            sizes: &Vec::from_iter(axes.iter().map(|axis| axis.size)),
            strides: &Vec::from_iter(axes.iter().skip(1).map(|axis| axis.stride_bytes)),
            steps: &vec![1; axes.len()],
            interleave: Interleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle: swizzle.into(),
            promotion: Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            fill: Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        };
        let tile = Vec::from_iter(axes.iter().map(|axis| axis.tile));
        let arguments = Ok((tensor, Traversal::Tiled(&tile)));
        self.encode_tensor_map(export!(cuTensorMapEncodeTiled), arguments)
    }
}

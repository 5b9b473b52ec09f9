//! Tensor maps, and the 128 bytes that stand for one. Those are not the hardware's bytes, which
//! programs may only copy, or change with `tensormap.replace`.

use crate::types::Type;

/// What a tensor holds, in the order of `CUtensorMapDataType`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum TensorElement {
    #[default]
    U8,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    F32,
    F64,
    BF16,
    F32Flushing,
    TF32,
    TF32Flushing,
}

impl TensorElement {
    /// The element with this `CUtensorMapDataType`.
    pub fn from_number(number: u32) -> Option<TensorElement> {
        use TensorElement::*;
        let all = [
            U8,
            U16,
            U32,
            S32,
            U64,
            S64,
            F16,
            F32,
            F64,
            BF16,
            F32Flushing,
            TF32,
            TF32Flushing,
        ];
        all.get(number as usize).copied()
    }

    /// Its size.
    pub fn bytes(self) -> u32 {
        self.ty().bytes()
    }

    pub(crate) fn ty(self) -> Type {
        match self {
            TensorElement::U8 => Type::U8,
            TensorElement::U16 => Type::U16,
            TensorElement::U32 => Type::U32,
            TensorElement::S32 => Type::S32,
            TensorElement::U64 => Type::U64,
            TensorElement::S64 => Type::S64,
            TensorElement::F16 => Type::F16,
            TensorElement::BF16 => Type::BF16,
            TensorElement::F64 => Type::F64,
            _ => Type::F32,
        }
    }
}

/// What the tensor copies of a kernel need to know of a tensor in global memory. Dimensions go
/// from the innermost out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TensorMap {
    /// The address of the first element.
    pub address: u64,
    /// The type of the elements.
    pub element: TensorElement,
    /// How many dimensions there are, from 1 to 5.
    pub rank: usize,
    /// The elements along each dimension, up to 2<sup>32</sup>.
    pub sizes: [u64; 5],
    /// The bytes from one index to the next, for each dimension but the first.
    pub strides: [u64; 4],
    /// The size of the box that one tiled copy moves, up to 256.
    pub box_sizes: [u32; 5],
    /// A copy takes every so many indices, up to 8.
    pub steps: [u32; 5],
    /// A `CUtensorMapInterleave`.
    pub interleave: u8,
    /// A `CUtensorMapSwizzle`, up to that of 128 bytes.
    pub swizzle: u8,
    /// Whether what lies outside the tensor is read as NaN rather than zero.
    pub fills_nan: bool,
    /// For a map of `cuTensorMapEncodeIm2col`, which has no box.
    pub im2col: Option<Im2col>,
}

/// The pixels that an im2col copy walks over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Im2col {
    /// The first index of each spatial dimension, from the innermost out.
    pub lower_corner: [i16; 3],
    /// How far the last index lies past the tensor's.
    pub upper_corner: [i16; 3],
    /// The channels that are copied of each pixel.
    pub channels: u16,
    /// The pixels in one copy.
    pub pixels: u16,
}

/// A number in the bytes: its offset and size. Counts are kept less one, so zeros are a valid map.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Field(usize, usize);

impl Field {
    pub(crate) const ADDRESS: Field = Field(0, 8);
    pub(crate) const STRIDE: Field = Field(8, 8);
    pub(crate) const SIZE: Field = Field(40, 4);
    pub(crate) const BOX_SIZE: Field = Field(60, 1);
    pub(crate) const STEP: Field = Field(65, 1);
    pub(crate) const RANK: Field = Field(70, 1);
    pub(crate) const ELEMENT: Field = Field(71, 1);
    pub(crate) const INTERLEAVE: Field = Field(72, 1);
    pub(crate) const SWIZZLE: Field = Field(73, 1);
    pub(crate) const FILL: Field = Field(74, 1);
    /// Whether the tensor is of the large class, which only steers a cache. Encoding leaves it small.
    pub(crate) const IS_LARGE: Field = Field(92, 1);
    const IS_IM2COL: Field = Field(75, 1);
    const CORNER: Field = Field(76, 2);
    const COLUMN: Field = Field(88, 2);

    /// The same field for another dimension.
    pub(crate) fn of(self, dimension: usize) -> Field {
        Field(self.0 + dimension * self.1, self.1)
    }

    pub(crate) fn bytes(self) -> std::ops::Range<usize> {
        self.0..self.0 + self.1
    }
}

impl TensorMap {
    /// The bytes of a `CUtensorMap`.
    pub fn to_bytes(&self) -> [u8; 128] {
        let mut bytes = [0; 128];
        let mut put = |field: Field, value: u64| {
            bytes[field.bytes()].copy_from_slice(&value.to_le_bytes()[..field.1]);
        };
        put(Field::ADDRESS, self.address);
        put(Field::RANK, self.rank.saturating_sub(1) as u64);
        put(Field::ELEMENT, self.element as u64);
        put(Field::INTERLEAVE, self.interleave.into());
        put(Field::SWIZZLE, self.swizzle.into());
        put(Field::FILL, self.fills_nan.into());
        for index in 0..5 {
            put(Field::SIZE.of(index), self.sizes[index].saturating_sub(1));
            put(
                Field::BOX_SIZE.of(index),
                self.box_sizes[index].saturating_sub(1).into(),
            );
            put(
                Field::STEP.of(index),
                self.steps[index].saturating_sub(1).into(),
            );
        }
        for (index, stride) in self.strides.into_iter().enumerate() {
            put(Field::STRIDE.of(index), stride);
        }
        if let Some(walk) = self.im2col {
            put(Field::IS_IM2COL, 1);
            for (index, corner) in walk
                .lower_corner
                .into_iter()
                .chain(walk.upper_corner)
                .enumerate()
            {
                put(Field::CORNER.of(index), corner as u64);
            }
            put(Field::COLUMN, walk.channels.into());
            put(Field::COLUMN.of(1), walk.pixels.into());
        }
        bytes
    }

    /// The map that these bytes stand for, if they are one.
    pub fn from_bytes(bytes: &[u8; 128]) -> Option<TensorMap> {
        use std::array::from_fn;
        let get = |field: Field| {
            (bytes[field.bytes()].iter()).rfold(0, |all, &byte| all << 8 | u64::from(byte))
        };
        let map = TensorMap {
            address: get(Field::ADDRESS),
            element: TensorElement::from_number(get(Field::ELEMENT) as u32)?,
            rank: get(Field::RANK) as usize + 1,
            sizes: from_fn(|index| get(Field::SIZE.of(index)) + 1),
            strides: from_fn(|index| get(Field::STRIDE.of(index))),
            box_sizes: from_fn(|index| get(Field::BOX_SIZE.of(index)) as u32 + 1),
            steps: from_fn(|index| get(Field::STEP.of(index)) as u32 + 1),
            interleave: get(Field::INTERLEAVE) as u8,
            swizzle: get(Field::SWIZZLE) as u8,
            fills_nan: get(Field::FILL) != 0,
            im2col: (get(Field::IS_IM2COL) != 0).then(|| Im2col {
                lower_corner: from_fn(|index| get(Field::CORNER.of(index)) as i16),
                upper_corner: from_fn(|index| get(Field::CORNER.of(3 + index)) as i16),
                channels: get(Field::COLUMN) as u16,
                pixels: get(Field::COLUMN.of(1)) as u16,
            }),
        };
        let is_valid = map.rank <= 5
            && map.interleave <= 2
            && map.swizzle <= 3
            && map.steps.iter().all(|&step| step <= 8);
        (is_valid && (map.im2col.is_none() && map.interleave == 0 || map.rank >= 3)).then_some(map)
    }
}

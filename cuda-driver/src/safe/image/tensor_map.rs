use std::fmt;

use crate::driver::{Swizzle, TensorAxis, TensorFormat};
use crate::safe::code::args::object_arg;
use crate::safe::memory::allocation::Allocation;
use crate::{Error, Pod, Result, View};

/// What a [`TensorMap`] can describe: `u8` to `u64`, `i32`, `i64`, `f32`, `f64`, and `f16` and
/// `bf16` with the `half` feature.
pub trait TensorElement: Pod + crate::safe::code::args::Sealed {
    #[doc(hidden)]
    const FORMAT: TensorFormat;
}

macro_rules! elements {
    ($($type:ty: $format:ident),*) => {$(
        impl TensorElement for $type {
            const FORMAT: TensorFormat = TensorFormat::$format;
        }
    )*};
}

elements! {
    u8: UINT8, u16: UINT16, u32: UINT32, u64: UINT64, i32: INT32, i64: INT64, f32: FLOAT32, f64: FLOAT64
}
#[cfg(feature = "half")]
elements! { half::f16: FLOAT16, half::bf16: BFLOAT16 }

/// The shape of a tensor, and of the tiles that it is copied in. The innermost dimension comes
/// first, and all numbers count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorLayout<const N: usize> {
    size: [usize; N],
    strides: [usize; N],
    tile: [u32; N],
    swizzle: Swizzle,
}

impl<const N: usize> TensorLayout<N> {
    /// A tensor of one to five dimensions with no gaps.
    ///
    /// Each side of a tile is 1 to 256, and its rows are a multiple of 16 bytes. All of it must fit
    /// in a multiprocessor's shared memory.
    pub fn new(size: [usize; N], tile: [u32; N]) -> Self {
        const { assert!(1 <= N && N <= 5, "a tensor has one to five dimensions") };
        let stride = |axis| {
            size[..axis]
                .iter()
                .fold(1, |stride: usize, &n| stride.saturating_mul(n))
        };
        let (strides, swizzle) = (std::array::from_fn(stride), Swizzle::NONE);
        Self {
            size,
            strides,
            tile,
            swizzle,
        }
    }

    /// The same with other strides. The first must be 1, and the rest multiples of 16 bytes.
    #[must_use]
    pub fn with_strides(self, strides: [usize; N]) -> Self {
        Self { strides, ..self }
    }

    /// The same, with tiles shuffled in shared memory.
    #[must_use]
    pub fn with_swizzle(self, swizzle: Swizzle) -> Self {
        Self { swizzle, ..self }
    }

    fn last_index(&self) -> Option<usize> {
        (0..N).try_fold(0, |index: usize, axis| {
            index.checked_add(
                self.size[axis]
                    .checked_sub(1)?
                    .checked_mul(self.strides[axis])?,
            )
        })
    }
}

/// A descriptor for bulk tensor copies, which a kernel takes as a `__grid_constant__ CUtensorMap`.
///
/// It keeps its buffer alive. A kernel that stores through it takes it as `&mut`.
///
/// ```
/// use cuda_driver::{Swizzle, TensorLayout};
///
/// let stream = cuda_mock::Mock::new().cuda().device(0)?.context()?.stream()?;
/// let matrix = stream.zeros::<f32>(256 * 128)?;
/// // 128 rows of 256, in tiles of 8 rows of 32.
/// let layout = TensorLayout::new([256, 128], [32, 8]);
/// let map = matrix.view().tensor_map(&layout.with_swizzle(Swizzle::SPAN_128B))?;
/// // A tile's row must fit in the swizzle's span.
/// assert!(matrix.view().tensor_map(&layout.with_swizzle(Swizzle::SPAN_64B)).is_err());
/// # Ok::<(), cuda_driver::Error>(())
/// ```
pub struct TensorMap {
    allocation: Allocation,
    words: [u64; 16],
}

object_arg!(TensorMap, 128, |this| this.words, mut);

impl<T: TensorElement> View<'_, T> {
    /// Describes these elements as a tensor. Needs CUDA 12.0 and compute capability 9.0.
    #[doc(alias = "cuTensorMapEncodeTiled")]
    #[track_caller]
    pub fn tensor_map<const N: usize>(&self, layout: &TensorLayout<N>) -> Result<TensorMap> {
        if layout.strides[0] != 1 {
            return Err(Error::invalid("a tensor's innermost stride must be 1"));
        }
        if layout.last_index().is_none_or(|last| last >= self.len()) {
            return Err(Error::invalid(format!(
                "{layout:?} is empty or does not lie within {} elements",
                self.len()
            )));
        }
        let axes: [_; N] = std::array::from_fn(|axis| {
            let stride_bytes = layout.strides[axis].saturating_mul(size_of::<T>());
            TensorAxis::new(
                layout.size[axis] as u64,
                stride_bytes as u64,
                layout.tile[axis],
            )
        });
        let core = self.allocation.context().core();
        let _bound = core.bind()?;
        let words = core.driver().tensor_map().encode_tiled(
            self.address(),
            T::FORMAT,
            &axes,
            layout.swizzle,
        );
        Ok(TensorMap {
            allocation: self.allocation.clone(),
            words: core.note(words)?,
        })
    }
}

impl TensorMap {
    /// The descriptor's 128 bytes.
    pub fn to_words(&self) -> [u64; 16] {
        self.words
    }
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TensorMap")
            .field(&self.allocation.address)
            .finish()
    }
}

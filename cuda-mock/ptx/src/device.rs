//! What a kernel can reach outside its block.

use crate::{Surface, Texture, Written};
use std::ops::Range;

/// One allocation of global memory, and the host bytes behind it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Region {
    /// The address that kernels use for its first byte.
    pub base: u64,
    /// Its exact length in bytes.
    pub len: usize,
    /// Its first byte on the host. Atomics are atomic towards other host threads only if this
    /// is aligned like `base`, to 8 bytes.
    pub host: *mut u8,
    /// Whether kernels may write to it.
    pub writable: bool,
    written: *const Written,
    /// For shared memory, how far each block of a pack has its bytes from those of the one before.
    pub(crate) stride: u32,
}

impl Region {
    /// The `len` bytes at `host`, which kernels know as `base`.
    pub fn new(base: u64, len: usize, host: *mut u8, writable: bool) -> Region {
        Region {
            base,
            len,
            host,
            writable,
            written: std::ptr::null(),
            stride: 0,
        }
    }

    /// Has kernels keep `written` up to date, and makes their use of unwritten bytes a finding.
    /// That is done for regions of up to 1 GiB.
    pub fn tracked_by(self, written: &Written) -> Region {
        Region { written, ..self }
    }

    /// Whether it is known that nothing has written the byte at this address.
    pub fn is_unwritten(&self, address: u64) -> bool {
        let offset = address.wrapping_sub(self.base) as usize;
        let written = self.written().filter(|_| self.contains(address));
        written.inspect(|written| written.settle());
        written.is_some_and(|written| written.first_gap(offset..offset + 1).is_some())
    }

    #[inline(always)]
    pub(crate) fn written(&self) -> Option<&Written> {
        // SAFETY: the executor keeps a region only while its device vouches for this.
        unsafe { self.written.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < self.len as u64
    }

    /// Where `size` bytes at this address start in it, if it holds them all.
    #[inline(always)]
    pub(crate) fn offset_of(&self, address: u64, size: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.base) as usize;
        (self.contains(address) && size <= self.len - offset).then_some(offset)
    }
}

/// The kernel's arguments that an address is computed from.
///
/// An argument is known here by its *word*: its offset among the arguments, over 8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roots(pub(crate) u32);

impl Roots {
    /// It may come from anything, such as a pointer in memory.
    pub const UNKNOWN: Roots = Roots(0);

    /// Later words are not followed.
    pub const WORDS: usize = 30;

    /// It also depends on narrower arguments, or on numbers that were loaded.
    pub(crate) const NUMBERS: u32 = 1 << 30;

    /// Whether it depends on this word.
    pub fn has(self, word: usize) -> bool {
        word < Self::WORDS && self.0 >> word & 1 != 0
    }

    /// Whether nothing but one word, constants and the thread's place decide it.
    pub fn is_single(self) -> bool {
        self.0.is_power_of_two() && self.0 != Self::NUMBERS
    }
}

/// What an access of global memory is about to do, and how it came by its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Intent {
    pub is_write: bool,
    pub is_atomic: bool,
    pub roots: Roots,
}

/// The memory and services of a device.
///
/// Methods are called from several threads. `print`, `malloc` and `free` are called one at a
/// time, in an order that does not depend on the number of cores.
///
/// Addresses from 2<sup>56</sup> up belong to the executor and are never asked for.
///
/// # Safety
///
/// The host memory of every [`Region`], [`Texture`] and [`Surface`] returned must be valid for
/// reads (and for writes, if writable or a surface) until the
/// [`advance`](crate::Execution::advance) that asked for it returns. That holds for memory given
/// to [`free`](Device::free) too. No Rust reference to that memory may be in use meanwhile.
/// What a region is [tracked by](Region::tracked_by) must live as long.
pub unsafe trait Device: Sync {
    /// The allocation that holds this global address, exact to the byte.
    fn region(&self, address: u64) -> Option<Region>;

    /// The same for an [address of an image](crate::Image::address), which loads and stores need
    /// not be able to reach. Only the checks ask.
    fn image_region(&self, address: u64) -> Option<Region> {
        self.region(address)
    }

    /// Addresses around this one that the launch may use so, or `None` if it may not use this one.
    /// That is a finding, and the access goes on. Only a [confined](crate::Launch::is_confined)
    /// launch asks.
    fn permitted(&self, _address: u64, _intent: Intent) -> Option<Range<u64>> {
        Some(0..u64::MAX)
    }

    /// Takes the formatted output of one thread's `printf`.
    fn print(&self, _text: &[u8]) {}

    /// Serves a kernel's `malloc`: an address that is a multiple of `align`, a power of two, or 0
    /// if the heap is full.
    fn malloc(&self, _size: u64, _align: u64) -> u64 {
        0
    }

    /// Serves a kernel's `free` of a non-null address. `false` fails the launch with
    /// [`InvalidFree`](crate::FaultKind::InvalidFree).
    fn free(&self, _address: u64) -> bool {
        false
    }

    /// Serves a kernel's `cudaGraphSetConditional`. `false` fails the launch with
    /// [`InvalidCondition`](crate::FaultKind::InvalidCondition).
    fn set_condition(&self, _handle: u64, _value: u32) -> bool {
        false
    }

    /// The texture object with this handle.
    fn texture(&self, _handle: u64) -> Option<Texture> {
        None
    }

    /// The surface object with this handle.
    fn surface(&self, _handle: u64) -> Option<Surface> {
        None
    }
}

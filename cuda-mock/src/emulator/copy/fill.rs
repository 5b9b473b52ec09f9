//! Fills.

use std::ops::Range;

use cuda_driver::Result;
use cuda_driver::driver::{DevicePtr, Pattern};

use super::Timing;
use crate::Finding;
use crate::calls::Export;
use crate::emulator::graph::Task;
use crate::emulator::work::Work;
use crate::emulator::{Emulator, State, valid};

/// `count` values in each of `height` rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    /// Where the first row starts.
    pub address: DevicePtr,
    /// The bytes from one row to the next.
    pub pitch: usize,
    /// What is written.
    pub value: Pattern,
    /// The values in a row.
    pub count: usize,
    /// The rows.
    pub height: usize,
}

impl Fill {
    /// One row.
    pub fn linear(address: DevicePtr, value: Pattern, count: usize) -> Self {
        Self {
            address,
            pitch: 0,
            value,
            count,
            height: 1,
        }
    }

    pub(in crate::emulator) fn bytes(&self) -> usize {
        self.row_bytes() * self.height
    }

    pub(in crate::emulator) fn rows(&self) -> impl Iterator<Item = Range<u64>> + Clone {
        let starts = (0..self.height).map(|row| self.address.offset(row * self.pitch).as_raw());
        starts.map(|start| start..start + self.row_bytes() as u64)
    }

    fn row_bytes(&self) -> usize {
        self.count.saturating_mul(self.value.size())
    }
}

/// The bytes from its first to its last.
fn extent(fill: &Fill) -> usize {
    let gaps = fill.pitch.saturating_mul(fill.height.saturating_sub(1));
    gaps.saturating_add(fill.row_bytes())
}

impl State {
    pub(in crate::emulator) fn check_fill_layout(&mut self, fill: &Fill) -> Result<()> {
        let size = fill.value.size();
        self.require_aligned(fill.address.into(), size)?;
        valid(fill.height == 1 || fill.pitch >= fill.row_bytes() && fill.pitch.is_multiple_of(size))
    }

    /// Says whether a synchronous call has to wait for it.
    pub(in crate::emulator) fn check_fill(&mut self, fill: &Fill) -> Result<bool> {
        self.check_fill_layout(fill)?;
        let owner = self.require_allocated(fill.address.into(), extent(fill), true)?;
        self.hold_fill_to_parts(fill);
        Ok(owner.needs_wait)
    }

    /// A pool may fill all its memory at once.
    pub(in crate::emulator) fn hold_fill_to_parts(&mut self, fill: &Fill) {
        let (start, bytes) = (fill.address.into(), extent(fill));
        if !self.is_whole_pool(start, bytes) {
            self.hold_to_parts(start..start.saturating_add(bytes as u64), true);
        }
    }

    /// Returns the bytes written.
    pub(in crate::emulator) fn run_fill(&self, fill: &Fill) -> Result<usize, Finding> {
        for row in 0..fill.height {
            let (mut address, mut left) = (
                fill.address.offset(row * fill.pitch).as_raw(),
                fill.row_bytes(),
            );
            while left > 0 {
                let (host, bytes) = self.span(address, left, true)?;
                // SAFETY: the span is that long. It holds whole, aligned values, since the address
                // was checked and spans end at multiples of four.
                unsafe {
                    match fill.value {
                        Pattern::U16(value) => repeat(host, bytes, value),
                        Pattern::U32(value) => repeat(host, bytes, value),
                        Pattern::U8(value) => host.write_bytes(value, bytes),
                        _ => unreachable!(
                            "the mock is released with the driver, and knows every width"
                        ),
                    }
                }
                self.mark_written(address, bytes, None);
                (address, left) = (address + bytes as u64, left - bytes);
            }
        }
        Ok(fill.row_bytes() * fill.height)
    }
}

/// # Safety
///
/// `host` must be aligned for `T`, and valid for `bytes` bytes.
unsafe fn repeat<T: Copy>(host: *mut u8, bytes: usize, value: T) {
    // SAFETY: the caller vouches for it.
    unsafe { std::slice::from_raw_parts_mut(host.cast(), bytes / size_of::<T>()) }.fill(value);
}

impl Emulator {
    /// Every `cuMemset`.
    #[track_caller]
    pub fn fill_with(&self, name: Export, fill: Fill, timing: Timing) -> Result<()> {
        self.call(name, |call| {
            let work_queue = match timing {
                Timing::Blocking(stream) => call.uncaptured_work_queue(stream)?,
                Timing::Queued(stream) => call.work_queue(stream)?,
            };
            if call.is_capturing(work_queue)? {
                return call
                    .capture_unless_empty(work_queue, &Task::Fill(fill, work_queue.home, 0));
            }
            if fill.count == 0 || fill.height == 0 {
                return Ok(());
            }
            let needs_wait = call.check_fill(&fill)?;
            let waits = call.blocks(timing, work_queue, needs_wait);
            call.submit_and_wait_if(waits, work_queue, Work::Fill(fill))
        })
    }
}

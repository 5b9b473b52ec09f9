//! Runs one block: its registers, its memory and its divergent threads.
//!
//! It knows nothing of the checks, which follow it as an [`Observer`], or of other blocks, but for
//! waiting for their [`Turns`]. It takes no lock.

mod array;
pub(crate) mod asynchrony;
mod barrier;
mod block;
mod call;
mod dispatch;
mod environment;
mod geometry;
mod lanes;
mod mask;
mod memory;
mod observer;
pub(crate) mod ops;
mod packing;
mod progress;
mod registers;
mod schedule;
mod site;
mod turns;
pub(crate) mod window;

pub(crate) use block::{Block, Follower, Outcome, POISON};
pub(crate) use call::first_storage;
pub(crate) use dispatch::{Flow, GUARDED, Handler, Operation, Run, Stop, has_avx2, multiversion};
pub(crate) use environment::{Environment, Workspace};
pub(crate) use geometry::{Affine, Geometry, Runs};
pub(crate) use lanes::{Lane, Output, Row, Rows, select};
pub(crate) use mask::{Mask, bits, pack};
pub(crate) use memory::{Home, Places, Scattered, StandInMemory};
pub(crate) use observer::{MemoryOp, Notice, Observer, Piece, PieceAddress};
pub(crate) use packing::Packing;
pub(crate) use registers::{RegisterFile, Shape, Value};
pub(crate) use schedule::{Group, Wait};
pub(crate) use site::{CodeAddress, Party};
pub(crate) use turns::{Turns, wait_until};

pub(crate) const WARP: usize = 32;
pub(crate) const MAX_THREADS: usize = 1024;
pub(crate) const MAX_WARPS: usize = MAX_THREADS / WARP;
/// More than any device has.
pub(crate) const MAX_SHARED: u64 = 1 << 20;

//! The CUDA driver emulated on the CPU, with a bug checker and a test kit.
//!
//! A [`Mock`] answers as NVIDIA's driver does and runs real PTX. It keeps the mistakes that it sees
//! on the side, as [`Finding`]s. Write code against [`cuda_driver::Cuda`], and test it in one line:
//!
//! ```
//! use cuda_driver::{Cuda, Result};
//! use cuda_mock::Mock;
//!
//! fn round_trip(cuda: &Cuda) -> Result<()> {
//!     let stream = cuda.device(0)?.context()?.stream()?;
//!     let buffer = stream.upload(&[1, 2, 3])?;
//!     assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
//!     Ok(())
//! }
//!
//! // Once.
//! cuda_mock::check(round_trip);
//! // Under many schedules.
//! Mock::builder().seeds(20).check(round_trip).assert_clean();
//! // Again and again, with each driver call failing in turn.
//! Mock::builder().sweep(round_trip).assert_clean();
//! ```
//!
//! Work is really deferred: it runs when the host waits or polls, in an order that the
//! [seed](Builder::seed) picks among the legal ones.

// First, for its macro.
#[macro_use]
mod calls;

mod builder;
mod closure;
mod contain;
mod emulator;
mod fault;
mod feature;
mod finding;
pub mod inspect;
mod journal;
mod kit;
mod mock;
mod profile;
mod report;
mod routine;
mod sarif;
mod stderr;
mod stored;
#[cfg(feature = "proptest")]
pub mod strategy;
mod suppressions;
mod timeline;
mod vars;

pub use builder::{Builder, Checks};
pub use closure::{Faulted, Launch, Params, Ptr};
pub use fault::{CallKind, Fault};
pub use finding::{Finding, Kind, Site};
pub use inspect::watch;
pub use kit::{Outcome, check, check_async};
pub use mock::Mock;
pub use profile::Profile;
pub use report::Report;
pub use suppressions::Suppressions;
pub use timeline::Timeline;
pub use vars::ConfigError;

/// What the mock's `libcuda.so.1` needs beyond `Driver`. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::builder::{Program, ThisCall};
    pub use crate::calls::{Export, InCapture, Versioned, Waits};
    pub use crate::emulator::exported::*;
    pub use crate::finding::{Frame, Plain};
    pub use crate::inspect::Inspection;
    pub use crate::journal::*;
    pub use crate::routine::*;
    pub use crate::suppressions::read_suppressions;
    pub use crate::vars::{
        FINDINGS_DIR, judge_names, setting_names, text, value_of, variable_names,
    };
    pub use cuda_mock_ptx::{Options as JitOptions, spawn_without_signals};
}

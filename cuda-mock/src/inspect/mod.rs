//! Tools that look inside kernels: what to ask them, and what they answer.
//!
//! | To | Ask with | Read |
//! |---|---|---|
//! | Find where a NaN is made | [`Builder::stop_at_nan`] | [`Report::findings`] |
//! | See who writes an element | [`watch`], [`Builder::watch`] | [`Report::watches`] |
//! | Follow one thread | [`Builder::trace_thread`] | [`Report::traces`] |
//! | See which lines ran | [`Builder::coverage`] | The LCOV file, [`Report::line`] |
//! | Find slow accesses and branches | [`Builder::advice`] | [`Report::advice`] |
//!
//! A [`Report`] prints the answers too. Kernels need `-lineinfo` for their source lines.

// The emulator's folder of this name does the work. This one is plain data, and locks only the LCOV file.

mod advice;
mod element;
mod history;
mod lcov;
mod lines;
mod page;
mod thread;
mod trace;

use std::cell::RefCell;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use bytemuck::Pod;
use cuda_driver::View;
use cuda_mock_ptx::Reach;
use serde::{Deserialize, Serialize};

pub use advice::{Advice, Slowness};
pub use element::Element;
pub(crate) use element::{Number, Place};
pub use history::{History, Write};
pub(crate) use lines::Counts;
pub use lines::{Line, Traffic};
pub use thread::{Index, Thread};
pub use trace::{Step, Trace};

use crate::emulator::Emulator;
use crate::finding::{Plain, Sources, demangled, names_of};
use crate::stderr::print_line;
use crate::{Builder, Mock, Report};

/// So many histories or traces of one name are kept: in a process the latest, and no more
/// processes add theirs once there are so many.
pub(crate) const MOST_ALIKE: usize = 8;

/// The tools that are on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tools {
    pub(crate) non_finite: Option<Reach>,
    pub(crate) watched: Vec<Element>,
    pub(crate) traced: Option<Thread>,
    pub(crate) coverage: Option<PathBuf>,
    pub(crate) advises: bool,
}

impl Tools {
    pub(crate) fn count_lines(&self) -> bool {
        self.coverage.is_some() || self.advises
    }

    /// Whether modules must keep their instructions as they were written.
    pub(crate) fn need_listings(&self) -> bool {
        self.non_finite.is_some() || self.traced.is_some() || self.count_lines()
    }

    pub(crate) fn are_on(&self) -> bool {
        self.need_listings() || !self.watched.is_empty()
    }
}

impl Builder {
    /// Stops at the first NaN or infinity that a kernel makes from finite values, and that reaches
    /// global memory. The [finding](crate::Kind::NonFinite) has the line that made it, the thread
    /// and the operands. The launch fails as if it had trapped, unless the finding is suppressed.
    ///
    /// One that vanishes again, as in `1 / (1 + expf(100))`, is no mistake. Nor is a constant such as
    /// `-INFINITY`, unless a NaN is made from it.
    ///
    /// ```
    /// use cuda_mock::{Kind, Mock};
    ///
    /// const INVERT: &str = ".version 7.0 .target sm_52 .address_size 64
    ///     .visible .entry invert(.param .u64 value) {
    ///         .reg .u64 %at; .reg .f32 %x;
    ///         ld.param.u64 %at, [value]; ld.f32 %x, [%at]; rcp.rn.f32 %x, %x; st.f32 [%at], %x;
    ///     }";
    /// let report = Mock::builder().stop_at_nan().check(|cuda| {
    ///     let context = cuda.device(0)?.context()?;
    ///     let (stream, kernel) = (context.stream()?, context.load_ptx(INVERT)?.function("invert")?);
    ///     let mut value = stream.zeros::<f32>(1)?;
    ///     // SAFETY: one thread changes the one element.
    ///     unsafe { stream.launch(&kernel, cuda_driver::Grid::new(1, 1), (&mut value,))? };
    ///     stream.download(&value)
    /// });
    /// assert_eq!(report.count(Kind::NonFinite), 1);
    /// assert_eq!(report.findings()[0].message(), "`rcp.rn.f32` made inf from 0.0");
    /// ```
    pub fn stop_at_nan(mut self) -> Self {
        self.config.tools.non_finite = Some(Reach::Stored);
        self
    }

    /// Like [`stop_at_nan`](Self::stop_at_nan), even if the value never reaches memory. That finds
    /// one which `fmaxf` or a comparison swallows, and also the harmless ones of right kernels.
    pub fn stop_at_any_nan(mut self) -> Self {
        self.config.tools.non_finite = Some(Reach::Made);
        self
    }

    /// Notes each write of an element, for [`Report::watches`]. It may be called for several.
    /// Where the buffer is at hand, [`watch`] is simpler.
    pub fn watch(mut self, element: Element) -> Self {
        self.config.tools.watched.push(element);
        self
    }

    /// Follows one thread through one launch, for [`Report::traces`].
    ///
    /// ```
    /// use cuda_mock::{Mock, inspect::Thread};
    ///
    /// let builder = Mock::builder().trace_thread(Thread::of("softmax").block(2).thread((5, 1)));
    /// ```
    pub fn trace_thread(mut self, thread: Thread) -> Self {
        self.config.tools.traced = Some(thread);
        self
    }

    /// Adds the lines and branches that kernels run to an LCOV file, at the end of each check.
    ///
    /// Any number of tests and processes may share the file at once. The counts of a source file
    /// start again when it has changed. Remove the file to start all of them again.
    pub fn coverage(mut self, lcov_file: impl Into<PathBuf>) -> Self {
        let path = lcov_file.into();
        self.config.tools.coverage = Some(std::path::absolute(&path).unwrap_or(path));
        self
    }

    /// Counts uncoalesced accesses, bank conflicts and divergent branches, for [`Report::advice`].
    pub fn advice(mut self) -> Self {
        self.config.tools.advises = true;
        self
    }
}

thread_local! {
    static IN_USE: RefCell<Weak<Emulator>> = const { RefCell::new(Weak::new()) };
}

/// Notes each write of `buffer[index]` from now on, for [`Report::watches`]. That includes work
/// which is queued and has yet to run.
///
/// Call it inside a check, or on a thread that has called [`Mock::cuda`]. Elsewhere use
/// [`Mock::watch`]. On a GPU it only says that it cannot watch.
///
/// ```
/// let report = cuda_mock::Mock::builder().check(|cuda| {
///     let stream = cuda.device(0)?.context()?.stream()?;
///     let mut buffer = stream.allocate::<f32>(100)?;
///     cuda_mock::watch(&buffer, 17);
///     stream.fill(&mut buffer, 1.5)
/// });
/// assert_eq!(report.watches()[0].writes()[0].value(), "1.5");
/// ```
///
/// # Panics
///
/// If the index is out of range, or an element has more than 8 bytes. Cast such a view first.
#[track_caller]
pub fn watch<'a, T: Pod>(buffer: impl Into<View<'a, T>>, index: usize) {
    match IN_USE.with_borrow(Weak::upgrade) {
        Some(emulator) => Mock(emulator).watch(buffer, index),
        None => print_line("cuda-mock: this thread has no mock, so nothing is watched"),
    }
}

impl Mock {
    /// Like [`watch`], on any thread.
    #[track_caller]
    pub fn watch<'a, T: Pod>(&self, buffer: impl Into<View<'a, T>>, index: usize) {
        let (view, size) = (buffer.into(), size_of::<T>());
        let length = view.len();
        assert!(index < length, "cannot watch element {index} of {length}");
        assert!(
            (1..=8).contains(&size),
            "cannot watch an element of {size} bytes: the most is 8"
        );
        let caller = std::panic::Location::caller();
        let name = format!("{}:{}[{index}]", caller.file(), caller.line());
        let address = view.address().as_raw() + (index * size) as u64;
        self.0.watch_address(name, address, Number::of::<T>());
    }

    /// Makes it the one that [`watch`] means on this thread.
    pub(crate) fn put_in_use(&self) {
        let _ = IN_USE.try_with(|in_use| in_use.replace(Arc::downgrade(&self.0)));
    }
}

/// A symbol's name without its signature.
pub(crate) fn short_name(symbol: &str) -> String {
    names_of(symbol).last().unwrap_or_default().into()
}

/// Whether a kernel or a variable goes by a name, which may leave out its namespaces and its
/// template's arguments.
pub(crate) fn is_named(symbol: &str, wanted: &str) -> bool {
    let fits = |name: &str| {
        (name.strip_suffix(wanted)).is_some_and(|outer| outer.is_empty() || outer.ends_with("::"))
    };
    names_of(symbol).any(|name| fits(&name) || name.split('<').next().is_some_and(fits))
}

/// All that the tools have found, but for findings. Any release may change it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[doc(hidden)]
pub struct Inspection {
    pub(crate) watches: Vec<History>,
    pub(crate) traces: Vec<Trace>,
    /// What was asked for and not met, and why.
    pub(crate) misses: Vec<(String, String)>,
    pub(crate) counts: Counts,
    pub(crate) has_coverage: bool,
    pub(crate) has_advice: bool,
}

impl Inspection {
    /// Adds that of another process. One that `is_repeat` of the same code adds no history or trace
    /// of what has one.
    pub fn add(&mut self, mut other: Self, is_repeat: bool) {
        let room = if is_repeat { 1 } else { MOST_ALIKE };
        other
            .watches
            .retain(|new| self.answers_to(&new.name) < room);
        other.traces.retain(|new| self.answers_to(&new.name) < room);
        self.watches.extend(other.watches);
        self.traces.extend(other.traces);
        other
            .misses
            .retain(|new| self.misses.iter().all(|known| known.0 != new.0));
        let mut misses = std::mem::take(&mut self.misses);
        misses.extend(other.misses);
        misses.retain(|(name, _)| self.answers_to(name) == 0);
        self.misses = misses;
        self.counts.add(&other.counts);
        self.has_coverage |= other.has_coverage;
        self.has_advice |= other.has_advice;
    }

    pub(crate) fn answers_to(&self, name: &str) -> usize {
        let watches = self.watches.iter().map(|history| &history.name);
        let names = watches.chain(self.traces.iter().map(|trace| &trace.name));
        names.filter(|known| *known == name).count()
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Its paragraphs of text.
    pub(crate) fn paragraphs(&self, sources: &Sources) -> Vec<String> {
        let mut all = self.stories(sources);
        if self.has_advice {
            all.extend(advice::paragraphs(&self.counts, sources));
        }
        all
    }

    /// Those that the annotated source does not tell.
    fn stories(&self, sources: &Sources) -> Vec<String> {
        let mut all = Vec::from_iter(self.watches.iter().map(History::to_string));
        all.extend(
            self.traces
                .iter()
                .map(|trace| trace.quoting(sources).to_string()),
        );
        let note = |(name, why): &(String, String)| {
            format!("note: `{}` matched nothing: {}", Plain(name), Plain(why))
        };
        all.extend(self.misses.iter().map(note));
        let mut unlined = self.counts.unlined.keys();
        if let Some(first) = unlined.next().filter(|_| self.has_coverage) {
            let others = match unlined.count() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            all.push(format!(
                "note: coverage leaves out `{}`{others}, for want of line information: compile with -lineinfo",
                Plain(&demangled(first))
            ));
        }
        all
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paragraphs = self.paragraphs(&Sources::default());
        paragraphs
            .iter()
            .try_for_each(|text| write!(f, "{text}\n\n"))
    }
}

impl Report {
    /// Who wrote each element that was [watched](watch). Of several runs, the first to meet it counts.
    pub fn watches(&self) -> &[History] {
        &self.inspection.watches
    }

    /// What the [traced](Builder::trace_thread) thread did, in each process that had it.
    pub fn traces(&self) -> &[Trace] {
        &self.inspection.traces
    }

    /// The counts of a source line that has code, under [`Builder::coverage`] or [`Builder::advice`].
    /// The file may be given by the end of its path.
    pub fn line(&self, file: &str, number: u32) -> Option<&Line> {
        let mut lines = self.lines();
        lines.find_map(|(path, at, line)| (at == number && is_path(path, file)).then_some(line))
    }

    /// Each such line with its file and its number, in order.
    pub fn lines(&self) -> impl Iterator<Item = (&str, u32, &Line)> {
        self.inspection
            .counts
            .files
            .iter()
            .flat_map(|(path, file)| {
                (file.lines.iter()).map(move |(number, line)| (&**path, *number, line))
            })
    }

    /// The lines that waste most under [`Builder::advice`], worst first.
    pub fn advice(&self) -> Vec<Advice> {
        match self.inspection.has_advice {
            true => advice::of(&self.inspection.counts),
            false => Vec::new(),
        }
    }

    /// As a web page with its findings, and its counts beside the source.
    /// [`Timeline::to_html`](crate::Timeline::to_html) draws the streams too.
    pub fn to_html(&self) -> String {
        crate::Timeline::from_iter([]).to_html(self)
    }

    #[doc(hidden)]
    pub fn with_inspection(mut self, inspection: Inspection) -> Self {
        *self.inspection = inspection;
        self
    }
}

/// Whether a path ends with these whole components.
pub(crate) fn is_path(path: &str, end: &str) -> bool {
    std::path::Path::new(path).ends_with(end.trim_start_matches("./"))
}

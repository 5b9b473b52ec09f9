//! Sums the counts of each module's launches, and saves them as coverage.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use cuda_mock_ptx as ptx;

use crate::emulator::State;
use crate::finding::Plain;
use crate::inspect::Counts;
use crate::stderr::print_line;

/// Finding an instruction's line takes time, so a module's counts wait until there are so many modules.
const MOST_PENDING: usize = 64;

pub(super) struct Lines {
    /// By the module's address.
    pending: HashMap<usize, (Arc<ptx::Module>, ptx::Tally)>,
    pub(super) total: Counts,
    unsaved: Counts,
    lcov_file: Option<PathBuf>,
}

impl Lines {
    pub(super) fn new(lcov_file: Option<PathBuf>) -> Self {
        Self {
            pending: HashMap::new(),
            total: Counts::default(),
            unsaved: Counts::default(),
            lcov_file,
        }
    }

    pub(super) fn add(&mut self, module: &Arc<ptx::Module>, tally: ptx::Tally) {
        if self.pending.len() > MOST_PENDING {
            self.settle();
        }
        let entry = self.pending.entry(Arc::as_ptr(module).addr());
        let (_, sum) = entry.or_insert_with(|| (module.clone(), ptx::Tally::default()));
        sum.add(tally);
    }

    fn settle(&mut self) {
        for (module, tally) in std::mem::take(&mut self.pending).into_values() {
            let counts = Counts::of(&module, &tally);
            self.total.add(&counts);
            self.unsaved.add(&counts);
        }
    }

    /// Brings the total up to date, and adds what is new to the LCOV file.
    pub(super) fn save(&mut self) -> Result<(), String> {
        self.settle();
        match (&self.lcov_file, std::mem::take(&mut self.unsaved)) {
            (Some(file), new) if new != Counts::default() => new.save(file),
            _ => Ok(()),
        }
    }
}

/// For a mock that is never asked for a report.
impl Drop for Lines {
    fn drop(&mut self) {
        if let Err(why) = self.save() {
            print_line(format_args!("cuda-mock: {}", Plain(&why)));
        }
    }
}

impl State {
    /// Makes a module's lines count as not run, until they do.
    pub(in crate::emulator) fn count_lines_of(&mut self, module: &Arc<ptx::Module>) {
        if self.config.tools.count_lines() {
            self.inspection.lines.add(module, ptx::Tally::default());
        }
    }
}

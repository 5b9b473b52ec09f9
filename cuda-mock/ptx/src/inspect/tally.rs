//! Counts for each instruction, and their sums by source line.

use super::follow::Moment;
use super::statement::{Action, Shape, Statement};
use super::traffic::{self, Request, Sharing, Traffic};
use crate::exec::{Block, WARP, bits};
use crate::{Launch, Module, Space};
use rustc_hash::{FxHashMap, FxHasher};
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

#[derive(Clone, Debug, Default)]
struct Counts {
    threads: u64,
    /// The threads that went each way.
    ways: Vec<u64>,
    /// The warps that came to a branch, and those that went several ways.
    warps: u64,
    divergent: u64,
    divergent_launches: u64,
    global: Traffic,
    shared: Traffic,
    /// How it uses shared memory, which takes a search of the function to tell.
    sharing: Option<Sharing>,
}

/// The counts of launches of one module's kernels.
#[derive(Clone, Debug, Default)]
pub struct Tally(FxHashMap<(usize, usize), Counts>);

/// What happened on one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LineCounts {
    /// How often a thread ran it.
    pub runs: u64,
    /// For each of its branches, how often a thread went each way. To jump is the first.
    pub branches: Vec<Vec<u64>>,
    /// How often a warp came to one of them.
    pub warps: u64,
    /// How often the warp's threads then went several ways.
    pub divergent: u64,
    /// The launches in which that happened.
    pub divergent_launches: u64,
    /// Its sectors.
    pub global: Traffic,
    /// Its wavefronts.
    pub shared: Traffic,
}

/// A kernel, or a device function that is not inlined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionCounts<'a> {
    /// Its name in the PTX.
    pub name: &'a str,
    /// Where it starts, if the PTX says so and that is not in a library.
    pub source: Option<(&'a str, u32)>,
    /// How often a thread entered it.
    pub calls: u64,
    /// Its lines, with those that were inlined into it, but for those of libraries. If it has no line
    /// information, they are lines of the PTX, with no file.
    pub lines: BTreeMap<(Option<&'a str>, u32), LineCounts>,
}

fn add_ways(sums: &mut Vec<u64>, more: &[u64]) {
    sums.resize(sums.len().max(more.len()), 0);
    (sums.iter_mut().zip(more)).for_each(|(sum, more)| *sum += more);
}

impl Tally {
    /// Adds the counts of another launch.
    pub fn add(&mut self, other: Tally) {
        for (statement, more) in other.0 {
            let counts = self.0.entry(statement).or_default();
            counts.threads += more.threads;
            add_ways(&mut counts.ways, &more.ways);
            counts.warps += more.warps;
            counts.divergent += more.divergent;
            counts.divergent_launches += more.divergent_launches;
            counts.global += more.global;
            counts.shared += more.shared;
        }
    }

    pub(super) fn count(&mut self, block: &Block, at: &Moment<'_>, traffic: bool, launch: &Launch) {
        let counts = self.0.entry((at.function, at.cue.statement)).or_default();
        counts.threads += u64::from(at.threads.count());
        if at.statement.ways() > 0 {
            counts.branch(block, at);
        }
        if traffic {
            counts.access(block, at, launch);
        }
    }
}

impl Counts {
    fn branch(&mut self, block: &Block, at: &Moment<'_>) {
        self.ways.resize(at.statement.ways(), 0);
        let way = |lane: usize| match (at.statement.action, at.passing.contains(lane)) {
            (Action::Jump, passes) => Some(usize::from(!passes)),
            (_, true) if !at.statement.inputs.is_empty() => {
                Some(at.value(block, 0, lane)? as usize)
            }
            _ => None,
        };
        for warp in bits(block.active_warps) {
            let (mut first, mut diverges) = (None, false);
            for way in bits(at.threads.0[warp]).map(|lane| way(warp * WARP + lane)) {
                if let Some(threads) = way.and_then(|way| self.ways.get_mut(way)) {
                    *threads += 1;
                }
                diverges |= *first.get_or_insert(way) != way;
            }
            self.warps += u64::from(first.is_some());
            self.divergent += u64::from(diverges);
            self.divergent_launches |= u64::from(diverges);
        }
    }

    fn access(&mut self, block: &Block, at: &Moment<'_>, launch: &Launch) {
        let Statement {
            action,
            shape,
            bytes,
            ..
        } = *at.statement;
        let givers = match (action, shape) {
            // How hardware spreads a `wmma` fragment over threads is not documented.
            (_, Shape::Matrix) => return,
            (_, Shape::Rows(rows)) => u32::MAX >> (WARP - rows),
            (Action::Load | Action::Store | Action::Atomic { .. } | Action::Copy, _) => u32::MAX,
            _ => return,
        };
        let sharing = match (action, shape) {
            (Action::Load, Shape::Own) => Sharing::Paired,
            (Action::Atomic { .. }, _) => Sharing::InTurn,
            _ => Sharing::Together,
        };
        for pointer in 0..at.statement.pointers.len() {
            for warp in bits(block.active_warps) {
                let [mut global, mut shared]: [Request; 2] = [[None; WARP]; 2];
                for lane in bits(at.passing.0[warp] & givers) {
                    match at.address(block, pointer, warp * WARP + lane, launch) {
                        Some((Space::Global, address)) => global[lane] = Some(address),
                        Some((Space::Shared, address)) => shared[lane] = Some(address),
                        _ => {}
                    }
                }
                if global.iter().any(Option::is_some) {
                    self.global += traffic::sectors(&global, bytes, sharing);
                }
                if shared.iter().any(Option::is_some) {
                    self.add_wavefronts(&shared, sharing, at, launch);
                }
            }
        }
    }

    fn add_wavefronts(
        &mut self,
        request: &Request,
        usual: Sharing,
        at: &Moment<'_>,
        launch: &Launch,
    ) {
        let sharing = *self.sharing.get_or_insert_with(|| {
            match &launch.module.functions[at.function].listing {
                // The hardware counts the threads at each address, and adds that.
                Some(listing) if listing.only_counts(at.statement) => Sharing::Together,
                _ => usual,
            }
        });
        let mut traffic = traffic::wavefronts(request, at.statement.bytes, sharing);
        if at.statement.has("cas") {
            traffic.actual *= 2;
            traffic.ideal *= 2;
        }
        self.shared += traffic;
    }
}

/// How surely a line has run when this instruction of it has. Compilers work out values early, on
/// the chance that they will be needed, but not what has an effect.
fn weight(statement: &Statement) -> u8 {
    let has_effect = statement.outputs.is_empty()
        || !statement.pointers.is_empty()
        || matches!(statement.action, Action::Call | Action::Shuffle);
    match statement.is_plumbing() {
        true => 0,
        false => 1 + u8::from(has_effect),
    }
}

/// One copy of a line in a function, which has one for each place that the line is inlined at.
#[derive(Default)]
struct Instance {
    /// The greatest weight among its instructions, and the most threads that ran one of that weight.
    runs: (u8, u64),
    branches: usize,
}

impl Module {
    /// Each function of a [listed](Self::link_listed) module with its counts, run or not.
    pub fn counts<'a>(&'a self, tally: &Tally) -> Vec<FunctionCounts<'a>> {
        let own_files = Vec::from_iter(self.lines.iter().map(|lines| lines.own_files()));
        let (none, mut all) = (Counts::default(), Vec::new());
        for (index, function) in self.functions.iter().enumerate() {
            let Some(listing) = &function.listing else {
                continue;
            };
            let (source, files) = (&self.lines[function.source], &own_files[function.source]);
            let counts = |statement| tally.0.get(&(index, statement)).unwrap_or(&none);
            let has_lines = listing.statements.iter().any(|it| it.location.line != 0);
            let mut found = FunctionCounts {
                name: &listing.name,
                source: None,
                calls: counts(0).threads,
                lines: BTreeMap::new(),
            };
            let mut instances = FxHashMap::<_, Instance>::default();
            for (number, statement) in listing.statements.iter().enumerate() {
                let chain = Vec::from_iter(source.chain(statement.location));
                let (counts, mut callers, mut innermost) =
                    (counts(number), FxHasher::default(), None);
                for (depth, location) in chain.iter().enumerate().rev() {
                    (location.file, location.line).hash(&mut callers);
                    let line = match files.get(&location.file) {
                        _ if !has_lines => (None, location.ptx_line),
                        Some(&file) if location.line != 0 => (Some(file), location.line),
                        _ => continue,
                    };
                    if depth + 1 == chain.len() && found.source.is_none() {
                        found.source = line.0.map(|file| (file, line.1));
                    }
                    let instance = instances.entry((line, callers.finish())).or_default();
                    instance.runs = instance.runs.max((weight(statement), counts.threads));
                    innermost = Some(line);
                    if depth == 0 && statement.ways() > 0 {
                        let sums = found.lines.entry(line).or_default();
                        instance.branches += 1;
                        let branches = &mut sums.branches;
                        branches.resize(branches.len().max(instance.branches), Vec::new());
                        add_ways(
                            &mut branches[instance.branches - 1],
                            &vec![0; statement.ways()],
                        );
                        add_ways(&mut branches[instance.branches - 1], &counts.ways);
                        sums.warps += counts.warps;
                        sums.divergent += counts.divergent;
                        sums.divergent_launches =
                            sums.divergent_launches.max(counts.divergent_launches);
                    }
                }
                if let Some(line) = innermost {
                    let sums = found.lines.entry(line).or_default();
                    sums.global += counts.global;
                    sums.shared += counts.shared;
                }
            }
            for ((line, _), instance) in instances {
                found.lines.entry(line).or_default().runs += instance.runs.1;
            }
            all.push(found);
        }
        all
    }
}

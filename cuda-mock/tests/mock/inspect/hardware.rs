//! The counts behind advice, against those of a GPU. `record_counters.py` writes the recording.

use std::collections::BTreeMap;

use cuda_driver::Grid;
use cuda_mock::inspect::Line;
use cuda_mock::{Checks, Mock};

use crate::stream;

type Counters = BTreeMap<&'static str, u64>;

/// One launch of the recording.
#[derive(Default)]
struct Recorded {
    /// The kernel's name, and for those of `patterns.cu` each thread's index.
    heading: &'static str,
    hardware: Counters,
    /// Nsight Compute works these out from the addresses.
    lines: BTreeMap<u32, Counters>,
}

fn recording() -> Vec<Recorded> {
    let mut all = Vec::<Recorded>::new();
    for heading in include_str!("counters.txt").lines().skip(1) {
        let Some(row) = heading.strip_prefix("  ") else {
            all.push(Recorded {
                heading,
                ..Recorded::default()
            });
            continue;
        };
        let (place, counters) = row.split_once(' ').unwrap();
        let pairs = counters.split(' ').map(|it| it.split_once('=').unwrap());
        let counters = Counters::from_iter(pairs.map(|(name, it)| (name, it.parse().unwrap())));
        let launch = all.last_mut().unwrap();
        match place {
            "launch" => launch.hardware = counters,
            number => _ = launch.lines.insert(number.parse().unwrap(), counters),
        }
    }
    all
}

fn on_the_mock(heading: &str) -> BTreeMap<u32, Line> {
    let mut words = heading.split(' ');
    let kernel = words.next().unwrap();
    let mut input = Vec::from_iter(words.map(|index| index.parse().unwrap_or(-1)));
    let (ptx, warps) = match input.len() {
        0 => (include_str!("counters.ptx"), 32),
        _ => (include_str!("patterns.ptx"), 1),
    };
    input.resize(1024 * warps as usize, 0);
    // Threads with the same index race, on purpose.
    let report = Mock::builder()
        .checks(Checks::Memory)
        .advice()
        .check(|cuda| {
            let stream = stream(cuda)?;
            let kernel = stream.context().load_ptx(ptx)?.function(kernel)?;
            let (input, mut output) = (stream.upload(&input)?, stream.zeros::<i32>(1 << 15)?);
            // SAFETY: the kernels keep to their buffers.
            unsafe { stream.launch(&kernel, Grid::new(1, (32, warps)), (&input, &mut output)) }
        });
    assert!(report.is_clean(), "{heading}: {report}");
    BTreeMap::from_iter(
        report
            .lines()
            .map(|(_, number, line)| (number, line.clone())),
    )
}

impl Recorded {
    fn of_line(&self, number: u32, name: &str) -> Option<u64> {
        self.lines.get(&number)?.get(name).copied()
    }

    /// The total must be the hardware's. Nsight Compute's lines do not add up to that for some wide
    /// loads and global atomics. Where they do, each must agree too, and the result is true.
    fn compare(&self, memory: &str, unit: &str, ours: impl Iterator<Item = (u32, u64)>) -> bool {
        let ours = BTreeMap::from_iter(ours.filter(|&(_, count)| count > 0));
        let of_memory = self.hardware.iter().filter(|it| it.0.starts_with(memory));
        let total: u64 = of_memory.map(|it| it.1).sum();
        assert_eq!(
            ours.values().sum::<u64>(),
            total,
            "{unit} of {}",
            self.heading
        );
        let theirs = (self.lines.keys()).filter_map(|&it| Some((it, self.of_line(it, unit)?)));
        let theirs = BTreeMap::from_iter(theirs);
        let adds_up = theirs.values().sum::<u64>() == total;
        if adds_up {
            assert_eq!(ours, theirs, "{unit} of {}", self.heading);
        }
        adds_up
    }
}

/// Nsight Compute's ideal for that one leaves out the threads that repeat an address.
fn is_uncached_copy(heading: &str, number: u32) -> bool {
    let line = include_str!("patterns.cu").lines().nth(number as usize - 1);
    heading.starts_with("copies") && line.unwrap().contains(r#"COPY("cg""#)
}

#[test]
fn sectors_wavefronts_and_divergent_branches_are_a_gpus() {
    let recording = recording();
    let (mut by_sectors, mut by_wavefronts, mut branches) = (0, 0, 0);
    for launch in &recording {
        let (heading, lines) = (launch.heading, on_the_mock(launch.heading));
        let each = |count: fn(&Line) -> u64| lines.iter().map(move |(&at, it)| (at, count(it)));
        // The next test has the sectors of `branches`.
        if heading != "branches"
            && launch.compare("global", "sectors", each(|line| line.global.actual))
        {
            by_sectors += 1;
            let ideals = each(|line| line.global.ideal);
            for (number, ideal) in ideals.filter(|&(at, _)| !is_uncached_copy(heading, at)) {
                let theirs = launch.of_line(number, "ideal_sectors").unwrap_or(0);
                assert_eq!(ideal, theirs, "line {number} of {heading}");
            }
        }
        // The hardware's counters of loads and stores leave out what `cp.async` writes.
        if !heading.starts_with("copies") {
            let ours = each(|line| line.shared.actual);
            by_wavefronts += usize::from(launch.compare("shared", "wavefronts", ours));
        }
        for &number in launch.lines.keys() {
            if let Some(theirs) = launch.of_line(number, "divergent") {
                assert_eq!(
                    lines[&number].divergent_warps, theirs,
                    "line {number} of {heading}"
                );
                branches += 1;
            }
        }
    }
    // So that a comparison cannot drop out unseen.
    assert_eq!(
        [recording.len(), by_sectors, by_wavefronts, branches],
        [311, 238, 263, 569]
    );
}

/// A known difference. `ptxas` chooses where a warp's threads meet again, and here they never do.
#[test]
fn a_gpu_makes_the_store_after_a_divergent_loop_once_for_each_way() {
    let recording = recording();
    let launch = recording
        .iter()
        .find(|it| it.heading == "branches")
        .unwrap();
    let accesses = on_the_mock("branches")
        .into_iter()
        .filter(|(_, line)| line.global.actual > 0);
    let both =
        accesses.map(|(at, line)| (line.global.actual, launch.of_line(at, "sectors").unwrap()));
    assert_eq!(Vec::from_iter(both), [(192, 192), (384, 384), (128, 256)]);
}

//! The repository's own files and generated kernels, as seeds.

#![allow(dead_code, reason = "the generators serve the executor's tests too")]

use std::fs;
use std::path::Path;

#[path = "../../../cuda-mock/ptx/tests/executor/hardware/forms.rs"]
mod forms;
#[path = "../../../cuda-mock/ptx/tests/executor/hardware/patterns.rs"]
mod patterns;
#[path = "../../../cuda-mock/ptx/tests/executor/hardware/programs.rs"]
mod programs;
#[path = "../../../cuda-mock/ptx/tests/executor/hardware/sequences.rs"]
mod sequences;
#[path = "../../../cuda-mock/ptx/tests/executor/hardware/values.rs"]
mod values;

const HEADER: &str = ".version 8.8\n.target sm_90\n.address_size 64\n";
const LONGEST: usize = 16 << 10;

/// What the generators make.
struct Case {
    name: String,
    ptx: Vec<u8>,
    grid: [u32; 3],
    block: [u32; 3],
    sources: Vec<String>,
    image: Option<String>,
    tensor_map: Option<cuda_mock_ptx::TensorMap>,
    output: std::ops::Range<usize>,
    result_sizes: Vec<usize>,
}

pub(crate) fn random(seed: u64) -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || random.u64(..))
}

/// The short files under a folder of the repository that have one of these extensions, in order.
pub(crate) fn files(folder: impl AsRef<Path>, extensions: &[&str]) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(folder);
    let entries = fs::read_dir(folder).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    let mut found = Vec::new();
    for path in paths {
        if path.is_dir() {
            found.extend(files(&path, extensions));
        } else if (extensions.iter()).any(|wanted| path.extension() == Some(wanted.as_ref())) {
            found.push(fs::read(path).unwrap());
        }
    }
    found.retain(|file| file.len() <= LONGEST);
    found
}

/// Compiled kernels, one for each form of each instruction, and written and random programs.
pub(crate) fn kernels() -> Vec<Vec<u8>> {
    let generated = (forms::cases().into_iter())
        .chain(programs::programs())
        .chain(programs::files())
        .chain((0..40).map(sequences::case));
    let compiled = ["tests/suites", "cuda-driver/examples"].map(|folder| files(folder, &["ptx"]));
    let all = (compiled.into_iter().flatten()).chain(generated.map(|case| case.ptx));
    all.collect()
}

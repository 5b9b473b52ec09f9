//! Generated kernels, compared bit for bit with what an H100 gave.
//!
//! `recordings.txt` has a digest of each case's output there, or `refused`, or `faults` and a code. To record again:
//!
//! ```text
//! RECORDING=/some/folder PTXAS=/path/to/ptxas-13.5 cargo test -p cuda-mock-ptx write_cases -- --ignored
//! python3 record.py /some/folder       # on the GPU; writes outputs.zip and recordings.txt
//! ```
//!
//! With `ONLY_NEW=1` the first step leaves out the cases that have a recording. Add the new lines
//! to the old, and sort them.
//!
//! Run them with `--release` too: the optimiser has its own ideas about NaNs.
//!
//! With `RECORDING` set, the tests prefer that folder's recordings and show which values differ.

mod close;
mod clusters;
mod forms;
mod image;
mod minimums;
mod patterns;
mod products;
mod programs;
mod sequences;
mod tensor_copies;
mod values;

use crate::device::{Memory, run};
use cuda_mock_ptx::{FaultKind, Launch, Module, TensorMap};
use proptest::prelude::*;
use serde_json::json;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, fs};

const HEADER: &str = ".version 8.8\n.target sm_90\n.address_size 64\n";
const HOPPER_HEADER: &str = ".version 8.8\n.target sm_90a\n.address_size 64\n";
const NEWEST_HEADER: &str = ".version 9.5\n.target sm_90a\n.address_size 64\n";

/// A kernel named `test`, which takes its output, an image's handle or a tensor map's address, and
/// its sources.
struct Case {
    name: String,
    ptx: Vec<u8>,
    grid: [u32; 3],
    block: [u32; 3],
    /// The type of each source.
    sources: Vec<String>,
    image: Option<String>,
    /// Its address is an offset in the output.
    tensor_map: Option<TensorMap>,
    /// The bytes of the output that count. They start as zeros.
    output: std::ops::Range<usize>,
    /// The bytes of each result; all threads' first results come before any second one.
    result_sizes: Vec<usize>,
}

fn source(ty: &str, position: usize) -> Arc<[u8]> {
    type Sources = HashMap<(String, usize), Arc<[u8]>>;
    static MADE: LazyLock<Mutex<Sources>> = LazyLock::new(Mutex::default);
    MADE.lock()
        .unwrap()
        .entry((ty.into(), position))
        .or_insert_with(|| values::source(ty, position).into())
        .clone()
}

fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |all, &byte| all << 8 | u64::from(byte))
}

/// FNV-1a.
fn digest(bytes: &[u8]) -> String {
    let hash = bytes.iter().fold(0xCBF2_9CE4_8422_2325u64, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3)
    });
    format!("{:08x}", hash >> 32 ^ hash & 0xFFFF_FFFF)
}

/// What the driver returns after a fault.
fn code(fault: &FaultKind) -> &'static str {
    match fault {
        FaultKind::OutOfBounds(access) if access.names_another_block() => "715",
        FaultKind::OutOfBounds(_) | FaultKind::NotMulticast { .. } => "700",
        FaultKind::IllegalInstruction { .. } | FaultKind::NotOwnShared(_) => "715",
        FaultKind::Misaligned(_) => "716",
        FaultKind::Trap | FaultKind::OutsideCluster { .. } | FaultKind::BarrierOverflow { .. } => {
            "719"
        }
        _ => "no code",
    }
}

impl Case {
    /// What names it in the recordings.
    fn key(&self) -> String {
        digest(self.name.trim_start_matches(['~', '!']).as_bytes())
    }

    fn run(&self, module: &Arc<Module>, portable: bool) -> Result<Vec<u8>, FaultKind> {
        let memory = Memory::default();
        let output = memory.upload(&vec![0; self.output.end]);
        let sources = self
            .sources
            .iter()
            .enumerate()
            .map(|(position, ty)| memory.upload(&source(ty, position)));
        let mut launch = Launch::new(module.clone(), 0, self.grid, self.block);
        let resource = match self.tensor_map {
            Some(map) => {
                let address = output + map.address;
                memory.upload(&TensorMap { address, ..map }.to_bytes())
            }
            None => self.image.as_deref().map_or(0, image::handles),
        };
        launch.params = [output, resource]
            .into_iter()
            .chain(sources)
            .flat_map(u64::to_le_bytes)
            .collect();
        (launch.variables, launch.portable) = (memory.load(module, |_| None), portable);
        match &self.image {
            Some(description) => run(&image::WithImage::new(&memory, description), launch),
            None => run(&memory, launch),
        }
        .map_err(|fault| fault.kind)?;
        Ok(memory.download(output).split_off(self.output.start))
    }

    fn check(&self, recorded: &str) -> Result<(), String> {
        let module = match Module::parse(&self.ptx) {
            Err(_) if recorded == "refused" => return Ok(()),
            Ok(_) if recorded == "refused" => return Err("the H100's driver refuses this".into()),
            parsed => Arc::new(parsed.map_err(|error| error.to_string())?),
        };
        let output = match (self.run(&module, false), recorded.strip_prefix("faults ")) {
            (Err(fault), Some(recorded)) if code(&fault) == recorded => return Ok(()),
            (Err(fault), Some(code)) => return Err(format!("{fault}, but {code} on the H100")),
            (Ok(_), Some(code)) => return Err(format!("this faults with {code} on the H100")),
            (output, None) if self.name.starts_with('!') => {
                return output.err().map(drop).ok_or("this must fault".into());
            }
            (output, None) => output.map_err(|fault| fault.to_string())?,
        };
        if self.name.starts_with('~') {
            close::check(self, &output, recorded)
        } else if digest(&output) == recorded {
            Ok(())
        } else {
            Err(self.differences(&output))
        }
    }

    /// The first values that differ, if the whole recording is at hand.
    fn differences(&self, output: &[u8]) -> String {
        let Some(archive) =
            folder().and_then(|folder| fs::File::open(folder.join("outputs.zip")).ok())
        else {
            return "the output differs".into();
        };
        let mut wanted = Vec::new();
        zip::ZipArchive::new(archive)
            .unwrap()
            .by_name(&self.key())
            .unwrap()
            .read_to_end(&mut wanted)
            .unwrap();
        let (threads, mut start) = (output.len() / self.result_sizes.iter().sum::<usize>(), 0);
        let mut lines = Vec::new();
        for (result, size) in self.result_sizes.iter().enumerate() {
            for thread in 0..threads {
                let [got, wanted] =
                    [output, &wanted].map(|bytes| number(&bytes[start + thread * size..][..*size]));
                if got != wanted {
                    let sources = self.sources.iter().enumerate().take(4).map(|(at, ty)| {
                        number(&source(ty, at)[thread % values::THREADS * 8..][..8])
                    });
                    lines.push(format!("\n    result {result} of thread {thread}, from {:x?}: {got:x}, not {wanted:x}", sources.collect::<Vec<_>>()));
                }
            }
            start += threads * size;
        }
        format!(
            "{} differ{}",
            lines.len(),
            lines
                .iter()
                .step_by(lines.len().div_ceil(4).max(1))
                .cloned()
                .collect::<String>()
        )
    }
}

/// NVIDIA's compiler crashes on three seeds, and its optimiser changes the results of five.
fn recorded_sequences() -> Vec<Case> {
    let case = |seed| {
        let case = sequences::case(seed);
        let note = if [80, 354, 404, 507, 563].contains(&seed) {
            ", unoptimised"
        } else {
            ""
        };
        Case {
            name: case.name.clone() + note,
            ..case
        }
    };
    (0..600)
        .filter(|seed| ![86, 179, 367].contains(seed))
        .map(case)
        .collect()
}

fn folder() -> Option<PathBuf> {
    env::var_os("RECORDING").map(PathBuf::from)
}

/// What the H100 made of each case, by its key.
fn recordings() -> HashMap<String, String> {
    let fresh = folder().map(|folder| fs::read_to_string(folder.join("recordings.txt")).unwrap());
    (include_str!("recordings.txt").lines())
        .chain(fresh.iter().flat_map(|text| text.lines()))
        .filter_map(|line| line.split_once(' '))
        .map(|(key, result)| (key.into(), result.into()))
        .collect()
}

fn check_all(cases: Vec<Case>) {
    let (recordings, mut failures) = (recordings(), String::new());
    for case in &cases {
        let recorded = recordings
            .get(&*case.key())
            .ok_or("it has no recording".to_owned());
        if let Err(failure) = recorded.and_then(|recorded| case.check(recorded)) {
            writeln!(failures, "{}: {failure}", case.name).unwrap();
        }
    }
    assert!(!cases.is_empty() && failures.is_empty(), "\n{failures}");
}

#[test]
fn instruction_forms() {
    check_all(forms::cases());
}

#[test]
fn warpgroup_products() {
    check_all(products::cases());
}

#[test]
fn copies_through_tensor_maps() {
    check_all(tensor_copies::cases());
}

#[test]
fn forms_in_clusters() {
    check_all(clusters::cases());
}

#[test]
fn forms_since_ptx_9_0() {
    check_all(clusters::newer());
}

#[test]
fn random_sequences() {
    check_all(recorded_sequences());
}

#[test]
fn whole_programs() {
    check_all(programs::programs());
}

#[test]
fn files_as_people_save_them() {
    check_all(programs::files());
}

fn paths_agree(case: &Case) -> Result<(), TestCaseError> {
    if let Ok(module) = Module::parse(&case.ptx).map(Arc::new) {
        prop_assert!(
            case.run(&module, false) == case.run(&module, true),
            "{}",
            case.name
        );
    }
    Ok(())
}

static FORMS: LazyLock<Vec<Case>> = LazyLock::new(forms::cases);

/// The text of some of the cases.
pub(crate) fn samples() -> impl Iterator<Item = String> {
    let forms = FORMS.iter().step_by(20).map(|case| case.ptx.clone());
    forms
        .chain(programs::programs().into_iter().map(|case| case.ptx))
        .map(|text| String::from_utf8(text).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn avx2_and_portable_agree(seed: u64, form: prop::sample::Index) {
        paths_agree(&sequences::case(seed))?;
        paths_agree(form.get(&FORMS))?;
    }
}

/// A cubin runs on a driver that is too old for its PTX.
fn assemble(case: &Case) -> Vec<u8> {
    let [source, cubin] = ["case.ptx", "case.cubin"].map(|name| folder().unwrap().join(name));
    fs::write(&source, &case.ptx).unwrap();
    let mut ptxas = Command::new(env::var_os("PTXAS").expect("PTXAS names ptxas 13.5"));
    let status = ptxas
        .args(["-arch=sm_90a", "-o"])
        .args([&cubin, &source])
        .status();
    assert!(status.unwrap().success(), "{}", case.name);
    fs::read(cubin).unwrap()
}

#[test]
#[ignore = "writes the cases for record.py"]
fn write_cases() {
    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    let groups = [
        forms::cases(),
        products::cases(),
        tensor_copies::cases(),
        clusters::cases(),
        clusters::newer(),
        recorded_sequences(),
        programs::programs(),
        programs::files(),
    ];
    let (mut cases, mut sources) = (BTreeMap::new(), BTreeMap::new());
    let recorded: HashSet<_> = (include_str!("recordings.txt").lines())
        .filter(|_| env::var_os("ONLY_NEW").is_some())
        .filter_map(|line| Some(line.split_once(' ')?.0))
        .collect();
    let is_wanted = |case: &&Case| !recorded.contains(&*case.key());
    for case in groups.iter().flatten().filter(is_wanted) {
        let key = |(position, ty): (usize, &String)| {
            sources
                .entry(format!("{ty} {position}"))
                .or_insert_with(|| hex(&source(ty, position)));
            format!("{ty} {position}")
        };
        let keys: Vec<_> = case.sources.iter().enumerate().map(key).collect();
        let levels = case
            .image
            .iter()
            .flat_map(|text| image::Description::parse(text).levels());
        let entry = json!({
            "name": case.name, "ptx": case.ptx.iter().copied().map(char::from).collect::<String>(),
            "cubin": case.ptx.starts_with(NEWEST_HEADER.as_bytes()).then(|| hex(&assemble(case))), "grid": case.grid, "block": case.block, "sources": keys, "output": [case.output.start, case.output.end],
            "result_sizes": case.result_sizes, "tensor_map": case.tensor_map.as_ref().map(tensor_copies::arguments), "image": case.image, "levels": levels.map(|(extent, bytes)| json!([extent, hex(&bytes)])).collect::<Vec<_>>(),
        });
        assert!(
            cases.insert(case.key(), entry).is_none(),
            "another case has the key of {}",
            case.name
        );
    }
    let path = folder()
        .expect("RECORDING names a folder")
        .join("cases.json");
    fs::write(
        path,
        json!({"cases": cases, "sources": sources}).to_string(),
    )
    .unwrap();
}

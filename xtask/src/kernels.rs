//! `cargo xtask kernels`.

use std::process::Command;

use anyhow::Result;

use crate::{cargo, execute, output_of, python, root};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write nothing: fail if any committed PTX differs, then run the tests that need a toolkit
    #[arg(long)]
    check: bool,
}

const TOOLKIT: [&str; 2] = [
    "nvidia-cuda-nvrtc==13.0.88",
    "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*",
];
/// The oldest on PyPI, whose PTX the most drivers load.
const OLD_TOOLKIT: [&str; 2] = [
    "nvidia-cuda-nvrtc-cu11==11.7.99",
    "nvidia-cuda-runtime-cu11==11.7.99",
];
/// Their build scripts write their PTX, and fail if it is stale.
const WITH_BUILD_SCRIPTS: [&str; 3] = ["cuda-tests", "cuda-tour", "cuda-transformer"];

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut build = Command::new(python::with("nvrtc", &TOOLKIT)?);
    build.arg("xtask/build_ptx.py").current_dir(root());
    if !args.check {
        return execute(&mut build).and_then(|()| run_build_scripts());
    }
    let toolkit = output_of(build.arg("--check"))?;
    let tests =
        "--example parallel_for --test nvrtc_loaded_before --test block --test safe --test script";
    // Only the tests get the variable: cudarc is rebuilt whenever cargo sees it change.
    let runner = format!(
        "target.'cfg(unix)'.runner = ['env', 'CUDA_PATH={}']",
        toolkit.trim_end()
    );
    // With `--workspace`, the features are those that `cargo test --workspace` has built already.
    execute(
        cargo()
            .args(["test", "--workspace", "--config", &runner])
            .args(tests.split(' '))
            .args(["--", "--ignored"]),
    )
}

fn run_build_scripts() -> Result<()> {
    let mut ask = Command::new(python::with("nvrtc11", &OLD_TOOLKIT)?);
    let toolkit = output_of(ask.args(["-c", "import nvidia.cuda_nvrtc as n; print(*n.__path__)"]))?;
    let mut check = cargo();
    check
        .arg("check")
        .args(WITH_BUILD_SCRIPTS.map(|name| format!("--package={name}")));
    execute(check.envs([
        ("CUDA_DRIVER_BUILD", "nvrtc"),
        ("CUDA_PATH", toolkit.trim_end()),
    ]))
}

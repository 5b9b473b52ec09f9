//! Where toolkits are, and their libraries and headers.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The variables that name a toolkit's folder.
pub const VARIABLES: [&str; 4] = [
    "CUDA_PATH",
    "CUDA_HOME",
    "CUDA_ROOT",
    "CUDA_TOOLKIT_ROOT_DIR",
];

/// A library's bare name, for the system's search path, and then each installed copy.
pub fn candidates(name: &str) -> impl Iterator<Item = PathBuf> {
    [name.into()].into_iter().chain(copies(name))
}

/// The library of this name in each toolkit that has it.
pub fn copies(name: &str) -> impl Iterator<Item = PathBuf> {
    let toolkits = chosen().chain(installed()).chain(activated());
    toolkits.filter_map(move |toolkit| library_in(&toolkit, name))
}

/// The library of this name in a toolkit.
pub fn library_in(toolkit: &Path, name: &str) -> Option<PathBuf> {
    let folders = ["lib64", "lib", "bin", "bin/x64", "bin/x86_64"].into_iter();
    folders
        .map(|folder| toolkit.join(folder).join(name))
        .find(|path| path.exists())
}

/// The toolkits that variables name.
pub fn chosen() -> impl Iterator<Item = PathBuf> {
    VARIABLES.into_iter().filter_map(folder_in)
}

/// The toolkits that are where NVIDIA's installers put them, the default one first.
pub fn installed() -> impl Iterator<Item = PathBuf> {
    let on_windows = env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CUDA_PATH_V"))
        .map(|(_, folder)| PathBuf::from(folder));
    let mut beside = Vec::from_iter(on_windows.chain(children("/usr/local".as_ref(), "cuda-")));
    beside.sort_by(|a, b| b.cmp(a));
    ["/usr/local/cuda".into()].into_iter().chain(beside)
}

/// The toolkits of the active Python or conda environment.
pub fn activated() -> impl Iterator<Item = PathBuf> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter();
    (environments.filter_map(folder_in)).flat_map(|folder| in_environment(&folder))
}

/// An environment itself, where conda installs, and then its wheels.
pub fn in_environment(environment: &Path) -> Vec<PathBuf> {
    let pythons = children(&environment.join("lib"), "python").into_iter();
    let packages = (pythons.chain([environment.join("Lib")])).map(|lib| lib.join("site-packages"));
    let wheels = packages.flat_map(|packages| in_packages(&packages));
    [environment.into()].into_iter().chain(wheels).collect()
}

/// NVIDIA's wheels among Python's packages: `cu13`, and before that a folder for each part.
pub fn in_packages(packages: &Path) -> Vec<PathBuf> {
    children(&packages.join("nvidia"), "")
}

/// The folders of the headers that were installed with a library.
pub fn headers_beside(library: &Path) -> Vec<PathBuf> {
    // Links lead into `targets/`, which has the headers. A merged tree of links has them itself.
    let files = [Some(library.into()), library.canonicalize().ok()];
    let roots =
        (files.iter().flatten()).flat_map(|file: &PathBuf| file.ancestors().skip(2).take(2));
    let has = |root: &Path, header: &str| root.join("include").join(header).is_file();
    let found = roots.filter(|root| root.is_absolute()).find_map(|root| {
        if has(root, "cuda_fp16.h") {
            return Some(vec![root.join("include"), root.join("include/cccl")]);
        }
        let parts = ["cuda_runtime", "cuda_nvcc", "cuda_cccl", "curand"];
        has(&root.with_file_name(parts[0]), "cuda_fp16.h")
            .then(|| Vec::from(parts.map(|part| root.with_file_name(part).join("include"))))
    });
    let folders = found.into_iter().flatten();
    folders.filter(|folder| folder.is_dir()).collect()
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(variable)?).ok()
}

/// What is in a folder with a name that starts so, in order.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths = Vec::from_iter(named.map(|entry| entry.path()));
    paths.sort();
    paths
}

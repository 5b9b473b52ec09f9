//! The tables from which a kernel starts a Sobol generator.
//!
//! They are NVIDIA's data, and the functions that hand them out need no GPU. So those are called in
//! NVIDIA's own library, if it is installed.

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::path::Path;
use std::sync::OnceLock;
use std::{env, mem};

use cuda_toolkits::folders::copies;

use super::{Answer, Status, enter, unsupported};
use crate::held::library_functions;

const FILE: &str = "libcurand.so.10";

/// The loader's handle, unless the file is missing or is the mock's own.
fn open(path: &Path) -> Option<usize> {
    // By its own name, `cuda-mock run` would load ours. This name must never go to another file.
    let descriptor = File::open(path).ok()?.into_raw_fd();
    let name = CString::new(format!("/proc/self/fd/{descriptor}")).ok()?;
    // SAFETY: the file is a cuRAND, which the program asked for, and it is never unloaded.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY);
        let is_nvidias = !handle.is_null()
            && libc::dlsym(handle, c"cuda_mock_rand_unsupported".as_ptr()).is_null();
        // The program must not find our failure there.
        libc::dlerror();
        is_nvidias.then(|| handle.expose_provenance())
    }
}

fn nvidias_library() -> Option<usize> {
    static HANDLE: OnceLock<Option<usize>> = OnceLock::new();
    *HANDLE.get_or_init(|| {
        let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        // An empty entry would stand for the working directory.
        let folders = env::split_paths(&search_path).filter(|folder| folder != Path::new(""));
        let searched = folders.map(|folder| folder.join(FILE));
        let system = [
            "/usr/lib64",
            &format!("/usr/lib/{}-linux-gnu", env::consts::ARCH),
        ]
        .map(|folder| Path::new(folder).join(FILE));
        (searched.chain(copies(FILE)).chain(system)).find_map(|path| open(&path))
    })
}

/// # Safety
///
/// The function takes a place for a pointer, and then perhaps a set. `to` is valid to write.
unsafe fn forward(name: &CStr, to: *mut *mut c_void, set: u32) -> Answer {
    type Function = unsafe extern "C" fn(*mut *mut c_void, u32) -> u32;
    // SAFETY: the handle is the loader's, and the caller vouches for the function's type.
    let function = nvidias_library().and_then(|handle| unsafe {
        let found = libc::dlsym(std::ptr::with_exposed_provenance_mut(handle), name.as_ptr());
        mem::transmute::<*mut c_void, Option<Function>>(found)
    });
    let Some(function) = function else {
        let name = name.to_string_lossy();
        return unsupported(&format!(
            "{name} without NVIDIA's {FILE} on LD_LIBRARY_PATH"
        ));
    };
    // SAFETY: the caller vouches for it.
    match unsafe { function(to, set) } {
        0 => Ok(()),
        // These functions have no other error.
        _ => Err(Status::OutOfRange),
    }
}

library_functions! { "cuda_mock_rand_":
    fn curandGetDirectionVectors32(to: *mut *mut c_void, set: u32) {
        forward(c"curandGetDirectionVectors32", to, set)
    }

    fn curandGetDirectionVectors64(to: *mut *mut c_void, set: u32) {
        forward(c"curandGetDirectionVectors64", to, set)
    }

    fn curandGetScrambleConstants32(to: *mut *mut c_void) {
        forward(c"curandGetScrambleConstants32", to, 0)
    }

    fn curandGetScrambleConstants64(to: *mut *mut c_void) {
        forward(c"curandGetScrambleConstants64", to, 0)
    }
}

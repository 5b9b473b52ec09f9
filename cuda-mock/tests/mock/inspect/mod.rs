//! The tools that look inside kernels. `cargo xtask kernels` compiles the `.cu` files.

mod advice;
mod coverage;
mod hardware;
mod non_finite;
mod trace;
mod watch;

use cuda_driver::{Cuda, Grid, Result};
use cuda_mock::{Builder, Report};

use crate::stream;

const PTX: &str = include_str!("kernels.ptx");

/// The line of `kernels.cu` that ends with this comment.
fn line_of(comment: &str) -> u32 {
    let mut lines = include_str!("kernels.cu").lines();
    let found = lines.position(|line| line.ends_with(&format!("// {comment}")));
    1 + found.unwrap() as u32
}

fn at(comment: &str) -> Option<(&'static str, u32)> {
    Some(("kernels.cu", line_of(comment)))
}

/// Runs blocks of 32 threads, one thread for each input, on an output of zeros.
fn launch(cuda: &Cuda, ptx: &str, kernel: &str, input: &[f32]) -> Result<Vec<f32>> {
    let stream = stream(cuda)?;
    let kernel = stream.context().load_ptx(ptx)?.function(kernel)?;
    let grid = Grid::new(input.len().div_ceil(32) as u32, input.len().min(32) as u32);
    let (input, mut output) = (stream.upload(input)?, stream.zeros::<f32>(256)?);
    // SAFETY: the kernels keep to their buffers.
    unsafe { stream.launch(&kernel, grid, (&input, &mut output))? };
    stream.download(&output)
}

fn run(builder: Builder, kernel: &str, input: &[f32]) -> Report {
    builder.check(|cuda| launch(cuda, PTX, kernel, input))
}

/// A kernel `k` like those of `kernels.cu`, whose arguments are in `%in` and `%out`.
fn ptx_with(body: &str) -> String {
    format!(
        ".version 8.0 .target sm_90a .address_size 64 .entry k(.param .u64 in, .param .u64 out) {{
            .reg .u64 %in, %out, %a; .reg .b32 %r<9>; .reg .b16 %h<3>; .reg .f64 %d; .reg .pred %p;
            .shared .align 128 .b8 tile[4096];
            ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; {body}
        }}"
    )
}

//! How findings read, but for races and unwritten reads. `cargo insta review` takes a change.

use cuda_driver::driver::Driver;
use cuda_driver::{Cuda, Grid, Result};
use cuda_mock::{Kind, Mock, Report};
use insta::assert_snapshot;

use crate::{STORE, kernel, only, stream};

/// The findings, without the numbers of lines in Rust.
fn text(report: &Report) -> String {
    let findings = report.findings().iter().map(|found| format!("{found:#}"));
    let text = Vec::from_iter(findings).join("\n\n");
    let is_digit = |c: char| c.is_ascii_digit();
    let lines = text.lines().map(str::trim_start).map(|line| {
        let parts = line.split(".rs:").enumerate();
        let parts = parts.map(|(index, part)| {
            if index == 0 {
                part
            } else {
                part.trim_start_matches(is_digit)
            }
        });
        let line = Vec::from_iter(parts).join(".rs:LL");
        match line.chars().next() {
            Some('0'..='9') => format!("LL{}", line.trim_start_matches(is_digit)),
            Some('-') => format!("  {line}"),
            Some('|' | '=') => format!("   {line}"),
            _ => line,
        }
    });
    Vec::from_iter(lines).join("\n")
}

fn raw(code: impl FnOnce(&dyn Driver) -> Result<()>) -> String {
    let mock = Mock::new();
    let context = mock.cuda().device(0).unwrap().context().unwrap();
    let _current = context.enter().unwrap();
    text(&mock.check(|cuda| code(cuda.driver())))
}

/// Runs `body` on a buffer of 16 bytes, from this offset.
fn launch(body: &str, offset: usize) -> Report {
    Mock::builder().hang_budget(1000).check(|cuda| {
        let stream = stream(cuda)?;
        let buffer = stream.zeros::<u32>(4)?;
        let (k, args) = (
            kernel(&stream, body)?,
            (buffer.address().offset(offset), 1u32),
        );
        // SAFETY: the mock stops a kernel before a wrong access.
        unsafe { stream.launch(&k, Grid::new(1, 1), args)? };
        stream.synchronize()
    })
}

/// Runs a million threads of `data/scale.cu`, whose PTX says that it is in `file`.
fn scale(file: &str) -> Report {
    let ptx = format!(
        ".version 7.0\n.target sm_75\n.address_size 64\n.file 1 \"{file}\"
        .visible .entry scale(.param .u64 data) {{
            .reg .u64 %p, %o; .reg .u32 %b, %n, %t;
            .loc 1 2 5
            ld.param.u64 %p, [data];
            mov.u32 %b, %ctaid.x; mov.u32 %n, %ntid.x; mov.u32 %t, %tid.x;
            mad.lo.u32 %t, %b, %n, %t; mad.wide.u32 %p, %t, 4, %p;
            st.global.f32 [%p], 0f40000000;
        }}"
    );
    Mock::new().check(|cuda| {
        let stream = stream(cuda)?;
        let scale = stream.context().load_ptx(&ptx)?.function("scale")?;
        let mut data = stream.zeros::<f32>(1000)?;
        // SAFETY: the mock stops a kernel before a wrong access.
        unsafe { stream.launch(&scale, Grid::linear(1_000_000), (&mut data,)) }
    })
}

#[test]
fn context_imbalance() {
    assert_snapshot!(
        raw(|driver| {
            let context = driver.context().current()?.unwrap();
            // SAFETY: it outlives the check.
            unsafe { driver.context().push(context) }
        })
        .replace("the main thread", "thread `wording::context_imbalance`")
    );
}

#[test]
fn leak() {
    assert_snapshot!(raw(|driver| {
        for _ in 0..3 {
            driver.memory().allocate(100)?;
        }
        Ok(())
    }));
}

#[test]
fn leak_on_an_error_path() {
    let report = Mock::builder().sweep(|cuda: &Cuda| {
        let (_current, driver) = (cuda.device(0)?.context()?.enter()?, cuda.driver());
        let address = driver.memory().allocate(4)?;
        // SAFETY: it has four bytes, and is freed once.
        unsafe {
            driver.copy().upload(address, &[0; 4])?;
            driver.memory().free(address)
        }
    });
    let text = text(&report);
    let number = text.split(['(', ')']).rev().nth(1).unwrap();
    let [call, variable] = [format!("({number})"), format!("={number}")];
    assert_snapshot!(text.replace(&call, "(N)").replace(&variable, "=N"));
}

#[test]
fn invalid_free() {
    // SAFETY: the mock checks every address.
    assert_snapshot!(raw(|driver| unsafe {
        let address = driver.memory().allocate(100)?;
        driver.memory().free(address)?;
        driver.memory().free(address)
    }));
}

#[test]
fn use_after_free() {
    // SAFETY: the mock checks every address.
    assert_snapshot!(raw(|driver| unsafe {
        let address = driver.memory().allocate(100)?;
        driver.memory().free(address)?;
        driver.copy().upload(address, &[0; 8])
    }));
}

#[test]
fn out_of_bounds() {
    assert_snapshot!(text(&scale("tests/mock/data/scale.cu")));
}

#[test]
fn misaligned() {
    assert_snapshot!(text(&launch(STORE, 2)));
}

#[test]
fn hang() {
    assert_snapshot!(text(&launch("again: bra again;", 0)));
}

#[test]
fn unsupported() {
    let mock = Mock::builder().profile(cuda_mock::Profile::named("rtx5090").unwrap());
    assert_snapshot!(text(&mock.check(|cuda| {
        let ptx = ".version 8.7\n.target sm_120\n.address_size 64
            .entry k() { .shared .b64 tile; st.bulk.shared::cta [tile], 8, 0; }";
        let stream = stream(cuda)?;
        let k = stream.context().load_ptx(ptx)?.function("k")?;
        // SAFETY: it touches no memory.
        unsafe { stream.launch(&k, Grid::new(1, 128), ()) }
    })));
}

#[test]
fn a_path_stays_text_in_every_format() {
    let path = "/src/a b\u{1b}[2J\u{7}{0}<i>.cu";
    let report = scale(path);
    assert_eq!(
        only(&report, Kind::OutOfBounds).sites()[0].location(),
        Some((path, 2))
    );
    let (text, sarif) = (report.to_string(), report.to_sarif("/src"));
    assert!(
        text.contains(r"/src/a b\u{1b}[2J\u{7}{0}<i>.cu:2"),
        "{text}"
    );
    assert!(
        sarif.contains(r#""uri": "a%20b%1B%5B2J%07%7B0%7D%3Ci%3E.cu""#),
        "{sarif}"
    );
    assert!(
        sarif.contains(r"\\[2J") && sarif.contains("{{0}}"),
        "{sarif}"
    );
    assert!(!(text + &sarif).contains(['\u{1b}', '\u{7}']));
}

#[test]
fn arguments_and_parts() {
    let report = Mock::new().check(|cuda| {
        let stream = stream(cuda)?;
        let (k, grid) = (kernel(&stream, STORE)?, Grid::new(1, 1));
        let (mut buffer, mut pool) = (stream.zeros::<u8>(16)?, stream.zeros::<u32>(16)?);
        let part = pool.declare_part(0..4)?;
        let _twice = pool.declare_part(2..6)?;
        // SAFETY: the buffers hold every access.
        unsafe {
            stream.launch(&k, grid, (buffer.slice_mut(4..6)?, 1u32))?;
            stream.launch(&k, grid, (&buffer, 1.5f32))?;
            stream.launch(&k, grid, (pool.slice_mut(4..)?, 1u32))?;
            part.release();
            stream.launch(&k, grid, (pool.slice_mut(0..4)?, 1u32))?;
        }
        stream.synchronize()
    });
    assert_snapshot!(text(&report));
}

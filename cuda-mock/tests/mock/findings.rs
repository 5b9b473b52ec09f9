use cuda_driver::driver::*;
use cuda_driver::{Code, Cuda, Grid, Result};
use cuda_mock::{Kind, Mock, Report};

use crate::{BODY_LINE, STORE, kernel, only, stream};

const DEVICE: DeviceHandle = DeviceHandle::from_raw(0);
const EMPTY: &str = ".version 7.0 .target sm_75 .address_size 64";

/// The text of the lines that a finding's sites point at, in this file.
fn lines(report: &Report, kind: Kind) -> Vec<&'static str> {
    let locations = only(report, kind)
        .sites()
        .iter()
        .filter_map(|site| site.location());
    let here = locations.filter(|(file, _)| *file == file!());
    here.map(|(_, line)| {
        include_str!("findings.rs")
            .lines()
            .nth(line as usize - 1)
            .unwrap()
    })
    .collect()
}

/// Checks code under a context that outlives the check.
fn check_in_context(code: impl FnOnce(&Cuda, &dyn Driver) -> Result<()>) -> Report {
    let mock = Mock::new();
    let _current = mock
        .cuda()
        .device(0)
        .unwrap()
        .context()
        .unwrap()
        .enter()
        .unwrap();
    mock.check(|cuda| code(cuda, cuda.driver()))
}

#[test]
fn a_leak_of_any_kind_names_the_line_that_made_it() {
    type Make = fn(&Cuda, &dyn Driver) -> Result<()>;
    static mut OWN: [u8; 64] = [0; 64];
    // SAFETY: the images are text, and the registered memory is static and otherwise unused.
    let leaks: &[(&str, Make)] = unsafe {
        &[
            (".allocate(", |_, d| d.memory().allocate(1).map(drop)),
            (".allocate_pinned(", |_, d| {
                d.memory().allocate_pinned(1, HostFlags::NONE).map(drop)
            }),
            (".allocate_managed(", |_, d| {
                d.memory()
                    .allocate_managed(1, AttachFlags::GLOBAL)
                    .map(drop)
            }),
            (".register(", |_, d| {
                d.memory()
                    .register((&raw mut OWN).cast(), 64, HostFlags::NONE)
            }),
            (".allocate(", |_, d| {
                d.pool().allocate(1, StreamHandle::LEGACY).map(drop)
            }),
            (".create(", |_, d| d.pool().create(DEVICE).map(drop)),
            (".create(", |_, d| {
                d.mapping().create(DEVICE, 2 << 20).map(drop)
            }),
            (".reserve(", |_, d| {
                d.mapping().reserve(2 << 20, 0, DevicePtr::NULL).map(drop)
            }),
            (".create(", |_, d| {
                d.stream().create(StreamFlags::NONE, 0).map(drop)
            }),
            (".create(", |_, d| {
                d.event().create(EventFlags::NONE).map(drop)
            }),
            (".load(", |_, d| d.module().load(EMPTY.as_bytes()).map(drop)),
            (".load(", |_, d| {
                d.library().load(EMPTY.as_bytes()).map(drop)
            }),
            (".create(", |_, d| d.linker().create().map(drop)),
            (".retain_primary(", |_, d| {
                d.context().retain_primary(DEVICE).map(drop)
            }),
            (".create(", |_, d| {
                d.context().create(DEVICE, ContextFlags::NONE)?;
                d.context().pop().map(drop)
            }),
        ]
    };
    for (call, make) in leaks {
        let report = check_in_context(make);
        assert!(lines(&report, Kind::Leak)[0].contains(call), "{report}");
    }
}

#[test]
fn a_forgotten_value_of_the_safe_api_names_the_users_line() {
    let mock = Mock::new();
    let stream = stream(&mock.cuda()).unwrap();
    let context = stream.context();
    let forgotten = |call: &str, make: &dyn Fn() -> Result<()>| {
        assert!(
            lines(&mock.check(|_| make()), Kind::Leak)[0].contains(call),
            "{call}"
        );
    };
    forgotten(".zeros", &|| stream.zeros::<u8>(1).map(std::mem::forget));
    forgotten(".upload", &|| stream.upload(&[1]).map(std::mem::forget));
    forgotten(".pinned", &|| context.pinned::<u8>(1).map(std::mem::forget));
    forgotten(".managed", &|| {
        context.managed::<u8>(1).map(std::mem::forget)
    });
    forgotten(".stream", &|| context.stream().map(std::mem::forget));
    forgotten(".event", &|| context.event().map(std::mem::forget));
    forgotten(".load_ptx", &|| {
        context.load_ptx(EMPTY).map(std::mem::forget)
    });
}

#[test]
fn one_line_that_leaks_in_a_loop_is_one_finding() {
    let report = check_in_context(|_, driver| {
        (0..100).try_for_each(|_| driver.memory().allocate(10).map(drop))
    });
    assert_eq!(only(&report, Kind::Leak).count(), 100);
    assert_eq!(
        only(&report, Kind::Leak).message(),
        "1000 bytes of device memory were never released"
    );
}

#[test]
fn a_stack_that_differs_in_any_way_is_an_imbalance() {
    let other = |cuda: &Cuda| cuda.device(0)?.create_context();
    let replaced = check_in_context(|cuda, driver| {
        let other = Box::leak(Box::new(other(cuda)?));
        // SAFETY: it lives for good.
        unsafe { driver.context().set_current(Some(other.handle())) }
    });
    assert_eq!(replaced.count(Kind::ContextImbalance), 1, "{replaced}");
    let popped = check_in_context(|_, driver| driver.context().pop().map(drop));
    assert!(lines(&popped, Kind::ContextImbalance)[0].contains(".pop()"));
}

#[test]
fn a_double_free_names_all_three_calls() {
    // SAFETY: the mock checks every address.
    let report = check_in_context(|_, driver| unsafe {
        let address = driver.memory().allocate(8)?;
        driver.memory().free(address)?;
        let second = driver.memory().free(address);
        second.or(Ok(()))
    });
    let lines = lines(&report, Kind::InvalidFree);
    assert!(
        lines[0].contains("second")
            && lines[1].contains(".free(")
            && lines[2].contains(".allocate(")
    );
}

#[test]
fn a_stale_handle_is_refused_and_reported() {
    // SAFETY: the mock checks every handle.
    let report = check_in_context(|_, driver| unsafe {
        let stream = driver.stream().create(StreamFlags::NONE, 0)?;
        driver.stream().destroy(stream)?;
        let stale = driver.stream().synchronize(stream);
        assert_eq!(stale.unwrap_err().code(), Some(Code::INVALID_HANDLE));
        Ok(())
    });
    assert!(lines(&report, Kind::UseAfterFree)[1].contains(".destroy("));
}

/// Launches `body` on a pointer that `aim` makes of a buffer of 16 bytes.
fn launch(
    body: &str,
    aim: impl FnOnce(cuda_driver::Buffer<u32>) -> (DevicePtr, Option<cuda_driver::Buffer<u32>>),
) -> Report {
    Mock::builder().hang_budget(10_000).build().check(|cuda| {
        let stream = stream(cuda)?;
        let (kernel, (pointer, _kept)) = (kernel(&stream, body)?, aim(stream.zeros(4)?));
        // SAFETY: the mock stops a kernel before a wrong access.
        unsafe { stream.launch(&kernel, Grid::new(2, 32), (pointer, 1u32))? };
        stream.synchronize()
    })
}

#[test]
fn a_kernel_is_checked_to_the_byte() {
    launch(STORE, |buffer| (buffer.address().offset(12), Some(buffer))).assert_clean();
    let report = launch(STORE, |buffer| (buffer.address().offset(16), Some(buffer)));
    let finding = only(&report, Kind::OutOfBounds);
    assert_eq!(
        finding.message(),
        "4-byte write at offset 16 of 16 bytes of pooled memory"
    );
    assert!(finding.to_string().contains(&format!(
        "kernel `k`, thread (0, 0, 0) of block (0, 0, 0), PTX line {BODY_LINE}"
    )));
    let lines = lines(&report, Kind::OutOfBounds);
    assert!(lines[0].contains(".launch(") && lines[1].contains(".zeros("));
    assert!(
        report
            .failure()
            .unwrap()
            .contains("CUDA_ERROR_ILLEGAL_ADDRESS")
    );
}

#[test]
fn a_kernel_on_freed_or_odd_or_host_addresses_is_reported() {
    only(
        &launch(STORE, |buffer| (buffer.address(), None)),
        Kind::UseAfterFree,
    );
    only(
        &launch(STORE, |buffer| (buffer.address().offset(1), Some(buffer))),
        Kind::Misaligned,
    );
    let on_host = Box::new(0u32);
    only(
        &launch(STORE, |_| (DevicePtr::from_host(&raw const *on_host), None)),
        Kind::OutOfBounds,
    );
    assert_eq!(*on_host, 0);
}

#[test]
fn an_instruction_that_the_mock_lacks_is_named_with_its_line() {
    let with_sampler = "tex.1d.v4.u32.s32 {%w, %w, %w, %w}, [%p, %p, {%v}];";
    let report = launch(with_sampler, |_| (DevicePtr::NULL, None));
    let error = report.failure().unwrap();
    assert!(
        error.contains("`tex.1d.v4.u32.s32` is not supported")
            && error.contains(&format!("line {BODY_LINE}")),
        "{error}"
    );
}

#[test]
fn an_endless_kernel_is_a_hang() {
    let body = "again: ld.volatile.global.u32 %w, [%p]; setp.ne.u32 %q, %w, %v; @%q bra again;";
    only(
        &launch(body, |buffer| (buffer.address(), Some(buffer))),
        Kind::Hang,
    );
}

#[test]
fn a_report_is_json_of_schema_one() {
    let report = check_in_context(|_, driver| driver.memory().allocate(1).map(drop));
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(
        (&json["schema"], &json["findings"][0]["kind"]),
        (&1.into(), &"leak".into())
    );
    assert_eq!(serde_json::from_value::<Report>(json).unwrap(), report);
}

#[test]
fn a_leaked_primary_context_names_every_line_that_may_have_made_it() {
    let report = Mock::new().check(|cuda| {
        let contexts = cuda.driver().context();
        contexts.retain_primary(DEVICE)?; // This one is kept.
        contexts.retain_primary(DEVICE)?;
        // SAFETY: it was retained.
        unsafe { contexts.release_primary(DEVICE) }
    });
    let lines = lines(&report, Kind::Leak);
    assert!(lines.len() == 2 && lines[0].contains("is kept"), "{report}");
}

#[test]
fn a_large_pinned_block_stays_stale_after_another_is_made() {
    let report = check_in_context(|_, driver| {
        let memory = driver.memory();
        let first = memory.allocate_pinned(65 << 20, HostFlags::NONE)?;
        // SAFETY: the mock refuses the second free.
        unsafe {
            memory.free_pinned(first)?;
            let second = memory.allocate_pinned(65 << 20, HostFlags::NONE)?;
            assert!(memory.free_pinned(first).is_err());
            memory.free_pinned(second)
        }
    });
    only(&report, Kind::InvalidFree);
}

#[test]
fn a_default_pool_is_not_the_programs_to_destroy() {
    let report = check_in_context(|_, driver| {
        let pool = driver.pool().default_pool(0.into())?;
        // SAFETY: the mock checks every handle.
        let refused = unsafe { driver.pool().destroy(pool) };
        assert_eq!(refused.unwrap_err().code(), Some(Code::INVALID_VALUE));
        Ok(())
    });
    only(&report, Kind::InvalidFree);
}

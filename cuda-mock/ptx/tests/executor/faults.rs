//! Kernels that do wrong.

use crate::kernel::{Kernel, text};
use cuda_mock_ptx::{Access, FaultKind, Launch, Module, Site, Space};

fn access(space: Space, address: u64, size: u32, write: bool) -> Access {
    Access {
        space,
        address,
        size,
        write,
    }
}

#[test]
fn an_overrun_names_its_first_thread_and_source_line() {
    let body = "mad.lo.u32 %r0, %b, 100, %t; mad.wide.u32 %d0, %r0, 4, %out;\n.loc 1 42 7\nst.global.u32 [%d0], 1;";
    let kernel = Kernel::new(".file 1 \"fill.cu\"", body, 3, 100);
    let fault = kernel.fault();
    assert_eq!(
        fault.kind,
        FaultKind::OutOfBounds(access(Space::Global, kernel.out + 1024, 4, true))
    );
    assert_eq!(
        fault.site,
        Site {
            block: [2, 0, 0],
            thread: [56, 0, 0],
            ptx_line: 4,
            source: Some(("fill.cu".into(), 42))
        }
    );
    let expected = "out-of-bounds 4-byte write of global memory at 0xa00000000400, in thread (56, 0, 0) of block (2, 0, 0), at fill.cu:42 (PTX line 4)";
    assert_eq!(fault.to_string(), expected);
}

#[test]
fn every_way_to_address_memory_is_checked_to_the_byte() {
    let outside = ".shared .align 8 .b8 s[62]; .global .align 8 .b8 g[62];";
    let bases = [
        ("global", "mov.u64 %d0, g;"),
        ("shared", "mov.u64 %d0, s;"),
        ("local", "mov.u64 %d0, l;"),
    ];
    // Each gives offsets from 0 to 60: the same in all threads, by formula, or lane by lane.
    let offsets = [
        "mov.u32 %r0, 15;",
        "shr.u32 %r0, %t, 0;",
        "xor.b32 %r0, %t, 5; and.b32 %r0, %r0, 15;",
    ];
    for ((space, base), (offset, threads)) in bases
        .iter()
        .flat_map(|base| offsets.iter().zip([32, 16, 64]).map(move |o| (base, o)))
    {
        for (convert, name) in [
            (String::new(), format!(".{space}")),
            (format!("cvta.{space}.u64 %d0, %d0;"), String::new()),
        ] {
            let run = |instruction: &str| {
                let body = format!(
                    ".local .align 8 .b8 l[62]; {base} {convert} {offset} mad.wide.u32 %d0, %r0, 4, %d0; {instruction};"
                );
                Kernel::new(outside, &body.replace(".S", &name), 1, threads)
                    .run()
                    .map(drop)
                    .map_err(|fault| fault.kind)
            };
            assert_eq!(
                run("st.S.u16 [%d0], 1; ld.S.u8 %r1, [%d0+1]"),
                Ok(()),
                "{space}{name} {offset}"
            );
            for outside in [
                "st.S.u32 [%d0], 1",
                "ld.S.u8 %r1, [%d0+2]",
                "ld.S.u32 %r1, [%d0+-64]",
            ] {
                assert!(
                    matches!(run(outside), Err(FaultKind::OutOfBounds(_))),
                    "{space}{name} {offset} {outside}"
                );
            }
            assert!(
                matches!(run("ld.S.u16 %r1, [%d0+1]"), Err(FaultKind::Misaligned(_))),
                "{space}{name} {offset}"
            );
        }
    }
}

#[test]
fn threads_that_do_not_run_an_access_cannot_fault() {
    let body =
        "setp.lt.u32 %p, %t, 256; mad.wide.u32 %d0, %t, 4, %out; @%p st.global.u32 [%d0], %t;";
    assert_eq!(
        Kernel::new("", body, 1, 1000).run().unwrap(),
        (0..256).collect::<Vec<_>>()
    );
}

#[test]
fn a_vector_is_aligned_to_its_whole_size() {
    let kernel = Kernel::new("", "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%out+8];", 1, 1);
    assert_eq!(
        kernel.fault().kind,
        FaultKind::Misaligned(access(Space::Global, kernel.out + 8, 16, false))
    );
}

#[test]
fn constants_and_arguments_are_read_only() {
    let constant = Kernel::new(
        ".const .u32 c;",
        "cvta.const.u64 %d0, c; st.u32 [%d0], 1;",
        1,
        1,
    );
    assert!(matches!(constant.fault().kind, FaultKind::ReadOnly(_)));
    let argument = Kernel::new(
        "",
        "cvta.param.u64 %d0, out; atom.add.u32 %r0, [%d0], 1;",
        1,
        1,
    );
    assert_eq!(
        argument.fault().kind,
        FaultKind::ReadOnly(access(Space::Param, 0, 4, true))
    );
}

#[test]
fn an_unsupported_instruction_fails_only_the_threads_that_reach_it() {
    let kernel = |threads| {
        let source = text("", "setp.eq.u32 %p, %t, 40;\n@%p st.bulk [%d0], 8, 0;")
            .replace("sm_90", "sm_100");
        Kernel::of(Module::parse(source.as_bytes()).unwrap(), 1, threads)
    };
    assert!(kernel(40).run().is_ok());
    let fault = kernel(41).fault();
    assert_eq!(
        fault.kind,
        FaultKind::Unsupported {
            instruction: "st.bulk".into()
        }
    );
    assert_eq!((fault.site.thread, fault.site.ptx_line), ([40, 0, 0], 3));
}

#[test]
fn deadlocks_are_reported_at_once() {
    let two_barriers = Kernel::new("", "shr.u32 %r0, %t, 5;\nbar.sync %r0;", 1, 64).fault();
    assert!(matches!(
        two_barriers.kind,
        FaultKind::Deadlock {
            waiting: 64,
            barrier: Some(0),
            ..
        }
    ));
    assert_eq!(two_barriers.site.ptx_line, 3);
    let body = "setp.lt.u32 %p, %t, 4; @%p shfl.sync.idx.b32 %r0, %t, 0, 31, -1; bar.sync 0;";
    assert!(matches!(
        Kernel::new("", body, 1, 32).fault().kind,
        FaultKind::Deadlock {
            waiting: 32,
            barrier: None,
            ..
        }
    ));
}

#[test]
fn bad_control_flow_is_a_fault() {
    let kind = |outside, body| Kernel::new(outside, body, 1, 2).fault().kind;
    assert_eq!(kind("", "trap;"), FaultKind::Trap);
    for overflow in [
        kind(".func f() { call f; }", "call f;"),
        kind("", "alloca.u64 %d0, -8;"),
    ] {
        assert!(matches!(overflow, FaultKind::StackOverflow { .. }));
    }
    assert_eq!(
        kind(
            "",
            "p: .callprototype _ (); mov.u64 %d0, 16; call %d0, (), p;"
        ),
        FaultKind::InvalidCall { address: 16 }
    );
    assert!(matches!(
        kind("", "t: .branchtargets a; brx.idx %t, t; a: ret;"),
        FaultKind::IllegalInstruction { .. }
    ));
    assert!(matches!(
        kind("", "mov.u32 %r0, 16; add.u32 %r0, %r0, %b; bar.sync %r0;"),
        FaultKind::IllegalInstruction { .. }
    ));
    assert_eq!(
        kind("", "mov.u64 %d0, 9; txq.width.b32 %r0, [%d0];"),
        FaultKind::InvalidHandle { handle: 9 }
    );
}

#[test]
fn a_launch_that_does_not_fit_is_refused() {
    let changes: [fn(&mut Launch); 7] = [
        |launch| launch.kernel = 1,
        |launch| launch.block = [32, 33, 1],
        |launch| launch.grid = [1, 0, 1],
        |launch| launch.grid = [u32::MAX; 3],
        |launch| launch.params.truncate(7),
        |launch| launch.variables = [].into(),
        |launch| launch.dynamic_shared = u32::MAX,
    ];
    for change in changes {
        let mut kernel = Kernel::new(".global .u32 g;", "", 1, 1);
        change(&mut kernel.launch);
        assert!(matches!(
            kernel.fault().kind,
            FaultKind::InvalidLaunch { .. }
        ));
    }
}

#[test]
fn a_factor_of_wmma_needs_only_the_alignment_of_a_word() {
    let load = |offset: u32| {
        let body = format!(
            ".reg .b32 %f<8>; wmma.load.a.sync.aligned.row.m16n16k16.global.f16 {{%f0, %f1, %f2, %f3, %f4, %f5, %f6, %f7}}, [%out+{offset}], 16;"
        );
        Kernel::new("", &body, 1, 32).run()
    };
    assert!(load(4).is_ok());
    assert!(matches!(
        load(2).unwrap_err().kind,
        FaultKind::Misaligned(_)
    ));
}

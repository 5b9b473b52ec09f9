use cuda_driver::Grid;
use cuda_mock::Mock;
use cuda_mock::inspect::Slowness;

use super::{launch, line_of, ptx_with, run};
use crate::stream;

const SOURCE: &str = include_str!("counters.cu");

#[test]
fn ten_kernels_have_the_counts_that_nvidia_works_out() {
    let names = SOURCE
        .lines()
        .filter_map(|line| line.strip_prefix("KERNEL(")?.strip_suffix(") {"));
    assert_eq!(names.clone().count(), 10);
    let report = Mock::builder().advice().check(|cuda| {
        let stream = stream(cuda)?;
        let module = stream.context().load_ptx(include_str!("counters.ptx"))?;
        names.clone().try_for_each(|name| {
            let (input, mut output) =
                (stream.zeros::<f32>(1 << 15)?, stream.zeros::<f32>(1 << 15)?);
            let (kernel, grid) = (module.function(name)?, Grid::new(1, (32, 32)));
            // SAFETY: they keep to their buffers.
            unsafe { stream.launch(&kernel, grid, (&input, &mut output)) }
        })
    });
    assert!(report.is_clean(), "{report}");

    let (advice, mut expected) = (report.advice(), Vec::new());
    for (number, text) in (1..).zip(SOURCE.lines()) {
        let comment = text.split_once(" // ").map_or("", |(_, comment)| comment);
        let [unit, actual, ideal] = Vec::from_iter(comment.split(' '))[..] else {
            continue;
        };
        let [actual, ideal] = [actual, ideal].map(|each| 32 * each.parse::<u64>().unwrap());
        let line = report.line("counters.cu", number).unwrap();
        let (kind, counts) = match unit {
            "sectors" => (
                Slowness::Uncoalesced,
                [line.global.actual, line.global.ideal, line.global.requests],
            ),
            "wavefronts" => (
                Slowness::BankConflict,
                [line.shared.actual, line.shared.ideal, line.shared.requests],
            ),
            _ => (
                Slowness::Divergence,
                [line.divergent_warps, line.warps_at_branches, 32],
            ),
        };
        assert_eq!(counts, [actual, ideal, 32], "{text}");
        let is_advised = |it: &&cuda_mock::inspect::Advice| {
            (it.kind(), it.location()) == (kind, Some(("counters.cu", number)))
        };
        let is_slow = actual > ideal || kind == Slowness::Divergence && actual > 0;
        assert_eq!(advice.iter().any(|it| is_advised(&it)), is_slow, "{text}");
        expected.push(number);
    }
    assert_eq!(expected.len(), 33);
    assert_eq!(
        advice[0].message(),
        "32.0 wavefronts for each of 32 requests, where 1.0 would do"
    );
}

#[test]
fn a_test_of_bounds_gets_no_advice() {
    let report = run(Mock::builder().advice().seeds(3), "triple", &[1.0; 64]);
    assert_eq!(
        report
            .line("kernels.cu", line_of("bounds"))
            .unwrap()
            .divergent_warps,
        3
    );
    assert_eq!(report.advice(), []);
}

#[test]
fn guards_generic_addresses_copies_and_matrices_count() {
    let ptx = ptx_with(
        "mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r1, %r0, 128, %r1; mad.wide.u32 %out, %r0, 32, %out;
        .loc 1 1 0
        setp.lt.u32 %p, %r0, 4; @%p st.u32 [%out], 0;
        .loc 1 2 0
        cp.async.cg.shared.global [%r1], [%out], 16;
        .loc 1 3 0
        cp.async.wait_all; bar.sync 0; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];",
    ) + r#".file 1 "k.cu""#;
    let report = Mock::builder()
        .advice()
        .check(|cuda| launch(cuda, &ptx, "k", &[0.0; 32]));
    let counts = report
        .lines()
        .map(|(.., line)| [line.global, line.shared].map(|it| (it.actual, it.ideal)));
    assert_eq!(
        Vec::from_iter(counts),
        [[(4, 1), (0, 0)], [(32, 16), (32, 4)], [(0, 0), (16, 2)]]
    );
}

#[test]
fn atomics_get_advice_for_their_layout_and_not_for_their_turns() {
    let ptx = ptx_with(
        "mov.u32 %r0, %tid.x; mov.u32 %r1, tile; mad.lo.u32 %r1, %r0, 128, %r1; st.shared.u32 [%r1], 0; bar.sync 0;
        .loc 1 1 0
        red.global.add.u32 [%out], %r0;
        .loc 1 2 0
        red.shared.max.u32 [tile], %r0; bar.sync 0;
        .loc 1 3 0
        red.shared.add.u32 [%r1], 1;",
    ) + r#".file 1 "k.cu""#;
    let report = Mock::builder()
        .advice()
        .check(|cuda| launch(cuda, &ptx, "k", &[0.0; 32]));
    let counts = report
        .lines()
        .map(|(.., line)| line.global.actual + line.shared.actual);
    assert_eq!(Vec::from_iter(counts), [32; 3]);
    let advice = report.advice();
    assert_eq!(
        Vec::from_iter(advice.iter().map(|it| it.location())),
        [Some(("k.cu", 3))]
    );
}

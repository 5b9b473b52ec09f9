//! Each test plants one mistake, and requires the mock to find its line. `--nocapture` shows the report.

use cuda_driver::{Args, Grid, Result, Stream};
use cuda_mock::inspect::{Element, Thread};
use cuda_mock::{Builder, Kind, Mock, Report};
use cuda_transformer::kernels::mistakes;
use cuda_transformer::{Block, Model, Pool, reference};

use crate::{code_at, load, tokens};

const ADDS: &str = "out[i] = a[i] + b[i];";

fn check(mock: Builder, body: impl Fn(&Stream, &mut Block) -> Result<()>) -> Report {
    mock.check(|cuda| {
        let (stream, mut block) = load(cuda, &Model::sample())?;
        body(&stream, &mut block)?;
        stream.synchronize()
    })
}

/// Runs the whole block, with one of its kernels replaced.
fn run_with(mock: Builder, replace: fn(&mut Block, mistakes::Kernels)) -> Report {
    check(mock, |stream, block| {
        replace(block, mistakes::Kernels::load(stream.context())?);
        block.run(stream, &tokens(3)).map(drop)
    })
}

/// Every finding is of this kind, and the first leads with the first line and has the others.
#[track_caller]
fn assert_found(report: &Report, kind: Kind, lines: &[&str]) {
    println!("{report}");
    let kinds = Vec::from_iter(report.findings().iter().map(|finding| finding.kind()));
    assert!(
        !kinds.is_empty() && kinds.iter().all(|&found| found == kind),
        "{report}"
    );
    let sites = report.findings()[0].sites().iter();
    let found = Vec::from_iter(sites.filter_map(|site| site.location()).map(code_at));
    assert!(found[0].contains(lines[0]), "{report}");
    for line in lines {
        assert!(
            found.iter().any(|code| code.contains(line)),
            "no `{line}` in {report}"
        );
    }
}

#[test]
fn an_overrun_of_a_view() {
    let report = check(Mock::builder(), |stream, block| {
        let (batch, mut out) = (stream.zeros(80)?, stream.zeros(80)?);
        let first = (out.slice_mut(..40)?, &batch, &batch, 41);
        // SAFETY: wrong on purpose, but inside the buffers.
        unsafe { stream.launch(&block.rows.add, Grid::linear(41), first) }
    });
    assert_found(&report, Kind::OutOfBounds, &[ADDS, "stream.launch"]);
}

#[test]
fn a_write_through_a_shared_borrow() {
    let report = run_with(Mock::builder(), |block, wrong| {
        block.rows.add = wrong.add_in_place
    });
    assert_found(
        &report,
        Kind::ForbiddenAccess,
        &["const_cast", "&self.rows.add"],
    );
}

#[test]
fn an_integer_for_a_float() {
    let report = check(Mock::builder(), |stream, block| {
        let (row, mut out) = (stream.upload(&tokens(1))?, stream.zeros::<f32>(40)?);
        // As a tuple, this does not compile.
        let args = Args::from((&mut out, &row, &row, 40u32, 1));
        // SAFETY: all three buffers are one row.
        unsafe { stream.launch(&block.rows.layer_norm, Grid::new(1, 32), args) }
    });
    assert_found(&report, Kind::WrongArgument, &["&block.rows.layer_norm"]);
}

#[test]
fn an_overrun_of_a_tensor() {
    let report = run_with(Mock::builder(), |block, wrong| {
        block.rows.add = wrong.add_one_too_many
    });
    assert_found(&report, Kind::OutOfBounds, &[ADDS, "&self.rows.add"]);
}

#[test]
fn an_overrun_in_the_pool_through_a_bare_address() {
    let report = check(Mock::builder(), |stream, block| {
        let (pool, zeros) = (Pool::new(stream, 2, 64)?, stream.zeros::<f32>(64)?);
        let short = pool.take(40)?;
        let args = Args::from((short.view().address(), &zeros, &zeros, 41u32));
        // SAFETY: wrong on purpose, but inside the pool.
        unsafe { stream.launch(&block.rows.add, Grid::linear(41), args) }
    });
    assert_found(&report, Kind::OutOfBounds, &[ADDS, "let short = pool.take"]);
}

#[test]
fn a_use_of_a_tensor_that_was_given_back() {
    let report = check(Mock::builder(), |stream, block| {
        let (pool, zeros) = (Pool::new(stream, 2, 64)?, stream.zeros::<f32>(64)?);
        let stale = pool.take(40)?.view().address();
        let args = Args::from((stale, &zeros, &zeros, 40u32));
        // SAFETY: wrong on purpose, but inside the pool.
        unsafe { stream.launch(&block.rows.add, Grid::linear(40), args) }
    });
    assert_found(
        &report,
        Kind::UseAfterFree,
        &[ADDS, "let stale = pool.take"],
    );
}

#[test]
fn a_sum_onto_what_an_earlier_tensor_left() {
    let report = run_with(Mock::builder(), |block, wrong| {
        block.attention.mix = wrong.mix
    });
    assert_found(
        &report,
        Kind::UninitializedRead,
        &["+= shares[other]", "&attention.mix"],
    );
}

#[test]
fn a_failing_check_leaves_a_page_with_the_line() {
    let folder = tempfile::tempdir().unwrap();
    let report = run_with(Mock::builder().html_dir(folder.path()), |block, wrong| {
        block.rows.add = wrong.add_one_too_many
    });
    assert!(!report.is_clean());
    let page = folder.path().read_dir().unwrap().next().unwrap().unwrap();
    let page = std::fs::read_to_string(page.path()).unwrap();
    for text in ["out-of-bounds", "mistakes.cu", "layer_norm"] {
        assert!(page.contains(text), "no `{text}` in {page}");
    }
}

#[test]
#[should_panic = "element 0 is"]
fn a_wrong_reduction_shows_only_as_a_mismatch() {
    let (mock, model, input) = (Mock::new(), Model::sample(), tokens(3));
    let (stream, mut block) = load(&mock.cuda(), &model).unwrap();
    block.rows.layer_norm = mistakes::Kernels::load(stream.context())
        .unwrap()
        .layer_norm;
    let output = block.run(&stream, &input).unwrap();
    reference::assert_close(&output, &reference::forward(&model, &input));
}

#[test]
fn a_nan_from_a_token_of_padding() {
    let padded = [tokens(2), vec![0.0; 40]].concat();
    let run = |epsilon| {
        Mock::builder().stop_at_nan().check(|cuda| {
            let (stream, block) = load(
                cuda,
                &Model {
                    epsilon,
                    ..Model::sample()
                },
            )?;
            block.run(&stream, &padded)
        })
    };
    run(1e-5).assert_clean();
    let report = run(0.0);
    assert_found(
        &report,
        Kind::NonFinite,
        &["float scale = rsqrtf", "out[i] ="],
    );
    assert!(report.to_string().contains("block (2, 0, 0)"), "{report}");
}

#[test]
fn a_wrong_reduction() {
    let (model, input) = (Model::sample(), tokens(3));
    let normed = reference::layer_norm(&model, &input, &model.weights.first_gain)[0];
    let mock = || {
        let mock = Mock::builder().watch(Element::of_argument::<f32>("layer_norm", 1, 0));
        mock.trace_thread(Thread::of("layer_norm"))
    };
    let right = run_with(mock(), |_, _| {});
    let wrong = run_with(mock(), |block, wrong| {
        block.rows.layer_norm = wrong.layer_norm
    });
    println!("{wrong}");
    assert!(wrong.is_clean());

    // The watch shows that the first launch is wrong already.
    let first_write = |report: &Report| {
        let mut writes = report.watches()[0].writes().iter();
        let write = writes
            .find(|write| write.site().kernel().is_some())
            .unwrap();
        assert!(code_at(write.site().location().unwrap()).starts_with("out[i] ="));
        write.value().parse::<f32>().unwrap()
    };
    assert!((first_write(&right) - normed).abs() < 1e-5, "{right}");
    assert!((first_write(&wrong) - normed).abs() > 1e-3, "{wrong}");

    // The trace shows where: the sum that leaves the shuffles is not the row's.
    let sum = |report: &Report| {
        let steps = report.traces()[0].steps().iter();
        let before_the_mean = steps.take_while(|step| !step.instruction().starts_with("div"));
        let last = before_the_mean
            .filter(|step| step.instruction() == "add.f32")
            .last()
            .unwrap();
        let (file, line) = last.location().unwrap();
        assert!(
            code_at((file, line)).contains("__shfl_xor_sync"),
            "{report}"
        );
        (
            last.results()[0].parse::<f32>().unwrap(),
            file.ends_with("mistakes.cu"),
        )
    };
    let whole: f32 = input[..40].iter().sum();
    let skipped: f32 = input[16..32].iter().sum();
    assert_ne!(skipped, 0.0);
    assert_eq!(
        (sum(&right), sum(&wrong)),
        ((whole, false), (whole - skipped, true))
    );
}

//! The block is right, wherever and however it runs.

mod mistakes;

use cuda_driver::nvrtc::{Compiler, Source};
use cuda_driver::{Buffer, Code, Comparison, Cuda, Error, Ownership, Queue, Result, Stream};
use cuda_mock::{CallKind, Mock, Profile};
use cuda_transformer::reference::{self, assert_close};
use cuda_transformer::{Block, Model, noise};

fn load(cuda: &Cuda, model: &Model) -> Result<(Stream, Block)> {
    let stream = cuda.device(0)?.context()?.stream()?;
    let block = Block::new(&stream, model)?;
    Ok((stream, block))
}

fn tokens(count: u32) -> Vec<f32> {
    noise(count, count * Model::sample().width)
}

fn compare(cuda: &Cuda, count: u32) -> Result<()> {
    let (model, input) = (Model::sample(), tokens(count));
    let (stream, block) = load(cuda, &model)?;
    assert_close(
        &block.run(&stream, &input)?,
        &reference::forward(&model, &input),
    );
    Ok(())
}

#[test]
fn it_agrees_with_the_reference() {
    for count in [0, 1, 35] {
        Mock::builder()
            .stop_at_nan()
            .check(|cuda| compare(cuda, count))
            .assert_clean();
    }
}

#[test]
fn a_graph_of_it_follows_its_input() {
    cuda_mock::check(|cuda| {
        let model = Model::sample();
        let (stream, block) = load(cuda, &model)?;
        let (mut input, mut output) = (stream.allocate(80)?, stream.allocate(80)?);
        let graph = (stream.context())
            .capture(|capture| block.forward(capture, output.view_mut(), input.view()))?;
        let graph = graph.instantiate()?;
        for values in [noise(1, 80), noise(2, 80)] {
            stream.write(&mut input, &values)?;
            stream.replay(&graph)?;
            assert_close(
                &stream.download(&output)?,
                &reference::forward(&model, &values),
            );
        }
        Ok::<_, Error>(())
    });
}

#[test]
fn a_graph_of_two_layers_has_its_own_memory_and_waits_for_a_flag() {
    cuda_mock::check(|cuda| {
        let (model, values) = (Model::sample(), tokens(2));
        let (stream, block) = load(cuda, &model)?;
        let (input, mut output) = (stream.upload(&values)?, stream.allocate(80)?);
        let go = stream.context().flag(0u32)?;
        let graph = stream.context().capture(|capture| {
            capture.wait_for_value(&go, Comparison::GEQ, 1)?;
            let mut between = capture.allocate(80)?;
            block.forward(capture, between.view_mut(), input.view())?;
            block.forward(capture, output.view_mut(), between.view())
        })?;
        let graph = graph.instantiate()?;
        stream.replay(&graph)?;
        go.store(1);
        let twice = reference::forward(&model, &reference::forward(&model, &values));
        assert_close(&stream.download(&output)?, &twice);
        Ok::<_, Error>(())
    });
}

#[test]
fn one_node_of_a_graph_picks_its_request() {
    cuda_mock::check(|cuda| {
        let (model, requests) = (Model::sample(), [noise(1, 80), noise(2, 80)]);
        let (stream, block) = load(cuda, &model)?;
        let (first, second) = (stream.upload(&requests[0])?, stream.upload(&requests[1])?);
        let (mut input, mut output) = (stream.allocate(80)?, stream.allocate(80)?);
        let mut graph = stream.context().graph()?;
        let fetch = graph.copy(&mut input, &first)?;
        graph.embed(
            &(stream.context())
                .capture(|capture| block.forward(capture, output.view_mut(), input.view()))?,
        )?;
        let mut executable = graph.instantiate()?;
        executable
            .node_mut(&graph, fetch)?
            .copy(&mut input, &second)?;
        stream.replay(&executable)?;
        assert_close(
            &stream.download(&output)?,
            &reference::forward(&model, &requests[1]),
        );
        Ok::<_, Error>(())
    });
}

#[test]
fn two_streams_share_its_pool_in_any_order() {
    let (model, input) = (Model::sample(), tokens(2));
    let report = Mock::builder().seeds(3).check_async(async |cuda| {
        let (stream, block) = load(cuda, &model)?;
        let (streams, other) = (stream.context().stream_pool(2), stream.upload(&tokens(1))?);
        let mut unawaited = stream.allocate(other.len())?;
        block.forward(&stream, unawaited.view_mut(), other.view())?;
        assert_close(
            &block.serve(&streams, &input).await?,
            &reference::forward(&model, &input),
        );
        Ok::<_, Error>(())
    });
    report.assert_clean();
}

#[test]
#[ignore = "needs NVRTC: cargo xtask kernels --check"]
fn an_activation_can_be_compiled_at_run_time() {
    let code = "#include <cuda_fp16.h>
        #include <linear.cu>
        struct HalfGelu {
            __device__ float operator()(float x) const { return __float2half(Gelu()(x)); }
        };";
    let source = Source::new("half_gelu.cu", code)
        .with_header("linear.cu", include_str!("../../kernels/linear.cu"))
        .with_name("linear<HalfGelu>");
    cuda_mock::check(|cuda| {
        let (stream, mut block) = load(cuda, &Model::sample())?;
        let exact = block.run(&stream, &tokens(3))?;
        let compiled = Compiler::load(cuda)?.compile(&source, stream.context().device())?;
        block.linear.linear_gelu = compiled
            .load(stream.context())?
            .kernel("linear<HalfGelu>")?;
        let rounded = block.run(&stream, &tokens(3))?;
        assert_ne!(rounded, exact);
        assert!(rounded.iter().zip(exact).all(|(a, b)| (a - b).abs() < 1e-2));
        Ok::<_, Error>(())
    });
}

#[test]
fn its_output_can_be_given_to_other_code() {
    cuda_mock::check(|cuda| {
        let (model, values) = (Model::sample(), tokens(2));
        let (stream, block) = load(cuda, &model)?;
        let (input, mut output) = (stream.upload(&values)?, stream.allocate(values.len())?);
        block.forward(&stream, output.view_mut(), input.view())?;
        let address = output.into_raw()?;
        // SAFETY: `into_raw` waited for the work on these elements, and gave them up.
        let adopted: Buffer<f32> = unsafe {
            Buffer::from_raw(stream.context(), address, values.len(), Ownership::Adopted)?
        };
        let got = stream.context().stream()?.download(&adopted)?;
        assert_close(&got, &reference::forward(&model, &values));
        Ok::<_, Error>(())
    });
}

#[test]
fn it_runs_on_each_card_of_a_mixed_machine() {
    let (model, input) = (Model::sample(), tokens(1));
    let report = Mock::builder()
        .cards(["t4", "h100"].map(|name| Profile::named(name).unwrap()))
        .check(|cuda| {
            for ordinal in 0..2 {
                let stream = cuda.device(ordinal)?.context()?.stream()?;
                let output = Block::new(&stream, &model)?.run(&stream, &input)?;
                assert_close(&output, &reference::forward(&model, &input));
            }
            Ok::<_, Error>(())
        });
    report.assert_clean();
}

#[test]
fn a_failed_launch_gives_its_tensors_back() {
    let (mock, model, input) = (Mock::new(), Model::sample(), tokens(1));
    let report = mock.check(|cuda| {
        let (stream, block) = load(cuda, &model)?;
        // More often than the pool has slots.
        for _ in 0..5 {
            mock.fail_next(CallKind::LAUNCH);
            assert_eq!(
                block.run(&stream, &input).unwrap_err().code(),
                Some(Code::LAUNCH_OUT_OF_RESOURCES)
            );
        }
        assert_close(
            &block.run(&stream, &input)?,
            &reference::forward(&model, &input),
        );
        Ok::<_, Error>(())
    });
    report.assert_clean();
}

#[test]
fn wrong_sizes_are_refused() {
    cuda_mock::check(|cuda| {
        let (stream, block) = load(cuda, &Model::sample())?;
        for (error, cause) in [
            (block.run(&stream, &[0.0; 41]).err(), "whole number"),
            (block.run(&stream, &tokens(65)).err(), "too long"),
            (
                load(
                    cuda,
                    &Model {
                        heads: 0,
                        ..Model::sample()
                    },
                )
                .err(),
                "divide",
            ),
            (
                load(
                    cuda,
                    &Model {
                        hidden: 8,
                        ..Model::sample()
                    },
                )
                .err(),
                "wrong size",
            ),
        ] {
            assert!(
                error.is_some_and(|error| error.to_string().contains(cause)),
                "{cause}"
            );
        }
        Ok::<_, Error>(())
    });
}

#[test]
fn every_line_runs_and_the_products_waste_no_access() {
    let lcov = tempfile::NamedTempFile::new().unwrap();
    let report = Mock::builder()
        .coverage(lcov.path())
        .advice()
        .check(|cuda| compare(cuda, 5));
    println!("{report}");
    assert!(report.is_clean(), "{report}");
    let missed = Vec::from_iter(report.lines().filter(|(.., line)| line.runs == 0));
    assert!(missed.is_empty(), "{missed:?}");
    let lcov = std::fs::read_to_string(lcov).unwrap();
    for file in ["attention.cu", "common.cuh", "linear.cu", "rows.cu"] {
        assert!(lcov.contains(&format!("{file}\n")), "{lcov}");
    }

    let advised = Vec::from_iter(
        report
            .advice()
            .iter()
            .filter_map(|advice| Some(code_at(advice.location()?))),
    );
    assert!(
        advised.iter().any(|code| code.contains("heads.key(other)")),
        "{report}"
    );
    let lines = report
        .lines()
        .filter(|(file, ..)| file.ends_with("linear.cu"));
    let (actual, ideal) = lines.fold((0, 0), |sums, (.., line)| {
        (sums.0 + line.shared.actual, sums.1 + line.shared.ideal)
    });
    assert!(ideal > 0 && actual == ideal, "{report}");
}

/// The text of a line that a report names.
fn code_at((file, line): (&str, u32)) -> String {
    // Rust's paths are from the workspace's root, and the kernels' are whole.
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../..")
        .join(file);
    let source = std::fs::read_to_string(path).unwrap();
    source.lines().nth(line as usize - 1).unwrap().trim().into()
}

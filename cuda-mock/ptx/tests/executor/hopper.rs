//! What recordings cannot show of Hopper's instructions: why a launch fails, and that it ends.

use crate::kernel::{Kernel, text};
use cuda_mock_ptx::{FaultKind, Module, TensorElement, TensorMap};

/// `%s` is the address of 4096 shared bytes, and `%mine` that of the thread's own 16. `%full` and
/// `%empty` are those of two barriers, `%first` holds in thread 0, and `%peer` is the other rank of two.
pub(crate) fn kernel(body: &str, blocks: u32, threads: u32) -> Kernel {
    let outside = ".shared .align 1024 .b8 tile[4096]; .shared .align 1024 .b8 beyond[1024]; .shared .align 8 .b64 gates[2];";
    let start = ".reg .b32 %s, %mine, %full, %empty, %peer, %v, %w, %c<4>; .reg .b64 %own, %a, %e; .reg .pred %q, %first;
        mov.u32 %s, tile; mad.lo.u32 %mine, %t, 16, %s; mad.wide.u32 %own, %t, 4, %out; setp.eq.u32 %first, %t, 0;
        mov.u32 %full, gates; add.u32 %empty, %full, 8; mov.u32 %peer, %cluster_ctarank; xor.b32 %peer, %peer, 1;";
    let source = text(outside, &format!("{start}\n{body}")).replace("sm_90", "sm_90a");
    let mut kernel = Kernel::of(Module::parse(source.as_bytes()).unwrap(), blocks, threads);
    kernel.launch.cluster = (blocks > 1).then_some([2, 1, 1]);
    kernel
}

pub(crate) fn wait(barrier: &str, parity: u32) -> String {
    format!(
        "{{ again: mbarrier.try_wait.parity.shared.b64 %q, [{barrier}], {parity}; @!%q bra again; }}"
    )
}

/// The words that a copy through a map of `tensor`, at these coordinates, puts in shared memory.
fn loaded(
    tensor: &[u32],
    map: TensorMap,
    form: &str,
    coordinates: &str,
    words: u32,
) -> Result<Vec<u32>, FaultKind> {
    let body = format!(
        "add.u64 %a, %out, {};
        @%first mbarrier.init.shared.b64 [%full], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%full], {};
        @%first cp.async.bulk.tensor.{form}.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%a, {coordinates}], [%full];
        {} mad.lo.u32 %w, %t, 4, %s; ld.shared.u32 %v, [%w]; st.global.u32 [%own], %v;",
        2 * crate::device::SPACING,
        4 * words,
        wait("%full", 0),
    );
    let kernel = kernel(&body, 1, words);
    let address = kernel.memory.upload(&Vec::from_iter(
        tensor.iter().flat_map(|word| word.to_le_bytes()),
    ));
    kernel
        .memory
        .upload(&TensorMap { address, ..map }.to_bytes());
    Ok(kernel.run().map_err(|fault| fault.kind)?[..words as usize].into())
}

fn words(sizes: &[u64]) -> TensorMap {
    let size = |index: usize| sizes.get(index).copied().unwrap_or(1);
    TensorMap {
        element: TensorElement::U32,
        rank: sizes.len(),
        sizes: std::array::from_fn(size),
        strides: std::array::from_fn(|index| 4 * (0..=index).map(size).product::<u64>()),
        box_sizes: [4, 2, 1, 1, 1],
        steps: [1; 5],
        ..TensorMap::default()
    }
}

#[test]
fn a_copy_that_its_map_does_not_allow_says_why() {
    let cause = |map, form, coordinates| {
        loaded(&[0; 16], map, form, coordinates, 8)
            .unwrap_err()
            .to_string()
    };
    assert!(cause(words(&[8, 2]), "2d", "{1, 0}").contains("no multiple of 16 bytes"));
    assert!(cause(words(&[8, 2]), "1d", "{0}").contains("1 dimensions through a map of 2"));
    let huge = TensorMap {
        box_sizes: [256; 5],
        ..words(&[8, 2, 1])
    };
    assert!(cause(huge, "3d", "{0, 0, 0}").ends_with("1024 bytes, which no shared memory holds"));
    assert!(cause(words(&[8, 3]), "2d", "{0, 1}").starts_with("out-of-bounds"));
    assert!(
        cause(
            TensorMap {
                swizzle: 9,
                ..words(&[8, 2])
            },
            "2d",
            "{0, 0}"
        )
        .contains("no tensor map")
    );
}

#[test]
fn a_store_fills_its_last_piece_but_stays_in_the_allocation() {
    let stored = |bytes: usize| {
        let body = format!(
            "add.u64 %a, %out, {}; st.shared.v4.u32 [%s], {{1, 2, 3, 4}}; fence.proxy.async;
            cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%a, {{0}}], [%s];
            cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
            2 * crate::device::SPACING
        );
        let kernel = kernel(&body, 1, 1);
        let address = kernel.memory.upload(&vec![9; bytes]);
        kernel.memory.upload(
            &TensorMap {
                address,
                ..words(&[1])
            }
            .to_bytes(),
        );
        kernel.run().unwrap();
        Vec::from_iter(kernel.memory.download(address).into_iter().step_by(4))
    };
    assert_eq!(stored(20), [1, 2, 3, 4, 9]);
    assert_eq!(stored(8), [1, 2]);
}

#[test]
fn a_wrong_address_in_a_cluster_says_where_it_points() {
    let fault = |access: &str| {
        let body = format!(
            "setp.eq.u32 %p, %peer, 0; barrier.cluster.arrive; barrier.cluster.wait; {access}
            barrier.cluster.arrive; barrier.cluster.wait;"
        );
        kernel(&body, 2, 1).fault().kind.to_string()
    };
    let remote = "mapa.shared::cluster.u32 %w, %s, %peer; st.shared.u32 [%w], 1;";
    assert!(fault(remote).contains("which is in another block"));
    let absent = "mapa.shared::cluster.u32 %w, %s, 5; st.shared::cluster.u32 [%w], 1;";
    assert!(fault(absent).ends_with("in rank 5, but the cluster has 2 blocks"));
    let past = "mapa.shared::cluster.u32 %w, %s, 1; @!%p st.shared::cluster.u32 [%w+8192], 1;";
    assert!(fault(past).contains("byte 8192 of the 4112 that rank 1 has"));
    let before = "sub.u32 %w, %s, 2048; @%p st.shared::cluster.u32 [%w], 1;";
    assert!(fault(before).contains("byte -2048 of the 4112 that rank 1 has"));
    // The address is given as the block counts it, whatever its rank.
    assert!(fault("@%p st.shared.u32 [%s+8192], 1;").ends_with("shared memory at 0x2400"));
}

#[test]
fn a_wait_in_vain_is_a_hang_that_says_what_is_missing() {
    let hang = |count: u32, bytes: u32, parity: u32| {
        let body = format!(
            "@%first mbarrier.init.shared.b64 [%full], {count}; bar.sync 0;
            @%first mbarrier.arrive.expect_tx.shared.b64 _, [%full], {bytes};
            @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%out], 512, [%full]; {}",
            wait("%full", parity)
        );
        kernel(&body, 1, 64).fault().kind.to_string()
    };
    assert!(hang(1, 1024, 0).ends_with("since 512 of the bytes that it expects are missing"));
    assert!(hang(1, 256, 0).ends_with("since 256 more bytes have come than it expects"));
    assert!(hang(3, 512, 0).ends_with("since 2 of its 3 arrivals are missing"));
    assert!(hang(1, 512, 1).starts_with("hang: phase 1 "));

    let half = "setp.eq.u32 %p, %peer, 0; @%p barrier.cluster.arrive; barrier.cluster.wait;";
    assert!(matches!(
        kernel(half, 2, 64).fault().kind,
        FaultKind::ClusterHang { missing: 64, .. }
    ));
}

#[test]
fn a_block_that_waits_for_a_slow_one_is_no_hang() {
    let body = "setp.eq.u32 %p, %peer, 0; mov.u32 %v, 0; @%p bra done;
        slow: add.u32 %v, %v, 1; setp.lt.u32 %q, %v, 300000; @%q bra slow;
        done: barrier.cluster.arrive; barrier.cluster.wait; red.global.add.u32 [%out], 1;";
    assert_eq!(kernel(body, 2, 32).run().unwrap()[0], 64);
}

#[test]
fn what_ptxas_refuses_is_refused() {
    let counted = "mbarrier::complete_tx::bytes";
    for (form, right, wrong) in [
        (
            format!("red.async.relaxed.cluster.{counted}.min.@ [%d0], 1, [%d1]"),
            "s32",
            "u64",
        ),
        (
            format!(
                "cp.reduce.async.bulk.shared::cluster.shared::cta.{counted}.add.@ [%r0], [%r1], 16, [%r2]"
            ),
            "u64",
            "f32",
        ),
        (
            format!(
                "cp.async.bulk.tensor.1d.shared::cluster.global.{counted} [%r0], [@, {{0}}], [%r2]"
            ),
            "%d0",
            "%d0+128",
        ),
        (
            format!(
                "cp.async.bulk.shared::@.global.{counted}.multicast::cluster [%r0], [%d0], 16, [%r2], 3"
            ),
            "cluster",
            "cta",
        ),
        (
            "mbarrier.arrive.shared::cluster.b64 @, [%r0]".into(),
            "_",
            "%d0",
        ),
        (
            "mbarrier.try_wait.parity.shared::@.b64 %p, [%r0], 0".into(),
            "cta",
            "cluster",
        ),
        (
            "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r0, %r1}, %d0, %d1, 1, @, 1, 0, 0"
                .into(),
            "-1",
            "2",
        ),
    ] {
        let loads = |part: &str| {
            let source =
                text("", &format!("{};", form.replace('@', part))).replace("sm_90", "sm_90a");
            Module::parse(source.as_bytes()).is_ok()
        };
        assert_eq!([right, wrong].map(loads), [true, false], "{form}");
    }
}

#[test]
fn another_blocks_memory_is_shared_only_in_the_cluster() {
    let body = "cvta.shared.u64 %a, tile; mapa.u64 %e, %a, %peer; mov.u32 %v, 0;
        isspacep.shared %p, %a; @%p add.u32 %v, %v, 100; isspacep.shared %p, %e; @%p add.u32 %v, %v, 10;
        isspacep.shared::cluster %p, %e; @%p add.u32 %v, %v, 1; st.global.u32 [%out], %v;";
    assert_eq!(kernel(body, 2, 1).run().unwrap()[0], 101);
}

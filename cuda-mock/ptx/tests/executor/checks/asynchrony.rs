//! Mistakes with bulk copies, `wgmma` and clusters, each beside its cure.

use super::{each_part_prevents_in, findings, name};
use crate::hopper::{kernel, wait};

const INIT: &str =
    "@%first mbarrier.init.shared.b64 [%full], 1; @%first mbarrier.init.shared.b64 [%empty], 128;";
const EXPECT: &str = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [%full], 1024;";
const LOAD: &str = "@%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%out], 1024, [%full];";
const STORE: &str = "@%first cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 1024;";
const FILL: &str = "st.shared.v4.u32 [%mine], {%t, %t, %t, %t};";
const SYNC: &str = "barrier.cluster.arrive; barrier.cluster.wait;";
const FENCE: &str = "wgmma.fence.sync.aligned;";
const COMMIT: &str = "wgmma.commit_group.sync.aligned;";
const WAIT: &str = "wgmma.wait_group.sync.aligned 0;";
/// A product of the first 256 bytes of the tile.
const PRODUCT: &str = "cvt.u64.u32 %a, %s; shr.u64 %a, %a, 4; or.b64 %a, %a, 0x80000;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%c0, %c1, %c2, %c3}, {%t, %t, %t, %t}, %a, 0, 1, 1, 0;";
const USE: &str = "add.f32 %v, %c0, %c3; st.global.u32 [%own], %v;";

#[track_caller]
fn in_a_block(expected: &str, body: &str) {
    each_part_prevents_in(expected, body, |body| kernel(body, 1, 128));
}

#[track_caller]
fn in_a_cluster(expected: &str, body: &str) {
    let body = format!("mapa.shared::cluster.u32 %w, %mine, %peer; {body}");
    each_part_prevents_in(expected, &body, |body| kernel(body, 4, 128));
}

fn found(body: &str, blocks: u32) -> Vec<String> {
    Vec::from_iter(
        findings(&kernel(body, blocks, 128))
            .iter()
            .map(|finding| name(&finding.problem)),
    )
}

#[test]
fn a_tile_is_there_only_after_the_wait_for_its_phase() {
    let (even, odd, read) = (
        wait("%full", 0),
        wait("%full", 1),
        "ld.shared.u32 %v, [%s+64];",
    );
    in_a_block(
        "race",
        &format!("{INIT} <<bar.sync 0;>> {EXPECT} {LOAD} {even} {read}"),
    );
    in_a_block(
        "race",
        &format!("{INIT} bar.sync 0; {EXPECT} {LOAD} bar.sync 0; <<{even}>> {read}"),
    );
    in_a_block(
        "race",
        &format!(
            "{INIT} bar.sync 0; {odd} bar.sync 0; {EXPECT} {LOAD} bar.sync 0; <<{even}>> {FENCE} {PRODUCT}"
        ),
    );
}

#[test]
fn a_copy_that_its_phase_does_not_expect_is_still_in_flight() {
    let second = LOAD.replace("[%s]", "[%s+1024]");
    let body = format!(
        "{INIT} bar.sync 0; <<@%first mbarrier.expect_tx.shared.b64 [%full], 1024;>> {EXPECT} {LOAD} {second} {}
        ld.shared.u32 %v, [%s+1024];",
        wait("%full", 0)
    );
    in_a_block("race", &body);
}

#[test]
fn a_stage_is_refilled_only_once_its_readers_are_done() {
    let start = format!("{INIT} bar.sync 0; {EXPECT} {LOAD} {}", wait("%full", 0));
    let (free, freed) = ("mbarrier.arrive.shared.b64 _, [%empty];", wait("%empty", 0));
    in_a_block(
        "race",
        &format!(
            "{start} ld.shared.u32 %v, [%s]; mad.lo.u32 %w, %t, 4, %s; ld.shared.u32 %v, [%w]; {free} <<{freed}>> {EXPECT} {LOAD}"
        ),
    );
    in_a_block(
        "race",
        &format!(
            "{start} {FENCE} {PRODUCT} <<{COMMIT}>> <<{WAIT}>> {free} {freed} {EXPECT} {LOAD}"
        ),
    );
    in_a_block(
        "race",
        &format!("{start} {FENCE} {PRODUCT} {COMMIT} <<{WAIT}>> bar.sync 0; {FILL}"),
    );
}

#[test]
fn a_store_reads_its_tile_until_its_group_is_waited_for() {
    let waits =
        "<<cp.async.bulk.commit_group;>> <<cp.async.bulk.wait_group.read 0;>> <<bar.sync 0;>>";
    let refill = "st.shared.u32 [%mine], 1000;";
    in_a_block(
        "race",
        &format!("{FILL} fence.proxy.async; <<bar.sync 0;>> {STORE} {waits} {refill}"),
    );
    let spared = "cp.async.bulk.commit_group; <<cp.async.bulk.commit_group;>> cp.async.bulk.wait_group 1; bar.sync 0;";
    in_a_block(
        "race",
        &format!("{FILL} fence.proxy.async; bar.sync 0; {STORE} {spared} {refill}"),
    );
}

#[test]
fn wgmma_needs_its_fences_and_its_wait() {
    let (ready, done) = (
        format!("{FILL} fence.proxy.async; bar.sync 0;"),
        format!("{COMMIT} {WAIT} {USE}"),
    );
    in_a_block(
        "NoProxyFence",
        &format!("{FILL} <<fence.proxy.async;>> bar.sync 0; {FENCE} {PRODUCT} {done}"),
    );
    in_a_block(
        "race",
        &format!("{FILL} fence.proxy.async; <<bar.sync 0;>> {FENCE} {PRODUCT} {done}"),
    );
    in_a_block(
        "NoMatrixFence",
        &format!("{ready} <<{FENCE}>> {PRODUCT} {done} <<{FENCE}>> {PRODUCT} {COMMIT} {WAIT}"),
    );
    in_a_block(
        "SumInFlight",
        &format!("{ready} {FENCE} {PRODUCT} <<{COMMIT}>> <<{WAIT}>> {USE}"),
    );
    let spared = format!("{COMMIT} <<{COMMIT}>> wgmma.wait_group.sync.aligned 1;");
    in_a_block(
        "SumInFlight",
        &format!("{ready} {FENCE} {PRODUCT} mov.b32 %w, %c2; {spared} st.global.u32 [%own], %w;"),
    );
    in_a_block(
        "unwritten",
        &format!("<<{ready}>> {FENCE} {PRODUCT} {done}"),
    );
}

#[test]
fn a_tile_keeps_to_its_variable() {
    let ready =
        format!("{FILL} mov.u32 %w, beyond; st.shared.u32 [%w], 0; fence.proxy.async; bar.sync 0;");
    let far = PRODUCT.replace("0x80000", "0x1000000");
    assert_eq!(found(&format!("{ready} {FENCE} {far}"), 1), ["TileOverrun"]);
    let late = LOAD.replace("[%s]", "[%s+3584]");
    assert!(found(&format!("{INIT} {ready} {EXPECT} {late}"), 1).contains(&"TileOverrun".into()));
}

#[test]
fn another_block_is_there_only_between_two_barriers() {
    let (read, write) = (
        "ld.shared::cluster.u32 %v, [%w];",
        "st.shared::cluster.u32 [%w], %t;",
    );
    in_a_cluster("AbsentBlock", &format!("<<{SYNC}>> {write} {SYNC}"));
    in_a_cluster("AbsentBlock", &format!("{FILL} {SYNC} {read} <<{SYNC}>>"));
    in_a_cluster(
        "AbsentBlock",
        &format!("{FILL} {SYNC} barrier.cluster.arrive; {read} barrier.cluster.wait; <<{SYNC}>>"),
    );
}

#[test]
fn blocks_of_a_cluster_race_on_shared_and_on_global_memory() {
    let read = "ld.shared::cluster.u32 %v, [%w];";
    in_a_cluster(
        "race in Cluster",
        &format!("{SYNC} {FILL} <<{SYNC}>> {read} <<{SYNC}>> st.shared.u32 [%mine], 1000; {SYNC}"),
    );
    let relaxed =
        "<<fence.acq_rel.cluster;>> barrier.cluster.arrive.relaxed; barrier.cluster.wait;";
    in_a_cluster(
        "race in Cluster",
        &format!("{FILL} {relaxed} {read} {SYNC}"),
    );
    in_a_cluster(
        "unwritten",
        &format!("<<{FILL}>> {SYNC} {read} setp.eq.u32 %p, %v, 1000; @%p trap; {SYNC}"),
    );
    let global = format!(
        "mad.wide.u32 %d0, %b, 4, %out; @%first st.global.u32 [%d0], 1; <<{SYNC}>>
        xor.b32 %v, %b, 1; mad.wide.u32 %d0, %v, 4, %out; ld.global.u32 %v, [%d0];"
    );
    in_a_cluster("race in Grid", &global);
}

#[test]
fn what_is_sent_to_another_block_is_there_after_its_wait() {
    let start = format!(
        "{INIT} fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
    );
    let body = format!(
        "{start} mapa.shared::cluster.u32 %v, %full, %peer; @%first mbarrier.arrive.expect_tx.shared.b64 _, [%full], 512;
        st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%w], %t, [%v]; {SYNC} <<{}>> ld.shared.u32 %v, [%mine];",
        wait("%full", 0)
    );
    in_a_cluster("race", &body);
    let multicast = LOAD
        .replace("bytes", "bytes.multicast::cluster")
        .replace("[%full]", "[%full], 3");
    let body = format!(
        "{INIT} {SYNC} {EXPECT} setp.eq.u32 %p, %peer, 0; @%p bra sent; {multicast} sent: <<{}>> {SYNC}",
        wait("%full", 0)
    );
    in_a_cluster("AbsentBlock", &body);
}

#[test]
fn an_atomic_of_a_clusters_scope_is_atomic_only_there() {
    let add = "red.relaxed.cluster.global.add.u32 [%out], 1;";
    assert_eq!(found(add, 2), [""; 0]);
    assert_eq!(found(add, 4), ["race in Grid"]);
}

#[test]
fn a_word_that_a_whole_warp_reads_is_not_refilled_by_its_first_lane() {
    let even = wait("%full", 0);
    let body = format!(
        "{INIT} bar.sync 0; {EXPECT} {LOAD} {even} ld.shared.u32 %v, [%s]; <<bar.warp.sync -1;>> {EXPECT} {LOAD}"
    );
    each_part_prevents_in("race", &body, |body| kernel(body, 1, 32));
}

#[test]
fn a_barrier_may_be_ended_after_a_vote() {
    let body = format!(
        "{INIT} bar.sync 0; mbarrier.arrive.shared.b64 _, [%empty]; {} vote.sync.all.pred %p, %q, -1;
        @%first mbarrier.inval.shared.b64 [%empty];",
        wait("%empty", 0)
    );
    assert_eq!(found(&body, 1), [""; 0]);
}

#[test]
fn a_store_to_another_block_is_judged_as_any_other() {
    let flag = "mapa.shared::cluster.u32 %w, %s, 0; mov.u32 %v, %t; <<mov.u32 %v, 1;>> st.shared::cluster.u32 [%w], %v;";
    in_a_cluster("race", &format!("{SYNC} {flag} {SYNC}"));
    let passed = format!(
        "<<{FILL}>> ld.shared.u32 %v, [%mine+4]; {SYNC} st.shared::cluster.u32 [%w], %v; {SYNC}
        ld.shared.u32 %v, [%mine]; setp.eq.u32 %p, %v, 1000; @%p trap;"
    );
    in_a_cluster("unwritten", &passed);
}

#[test]
fn a_matrix_in_another_block_is_checked_like_other_accesses() {
    let start = format!(
        "cvta.shared.u64 %a, tile; mapa.u64 %a, %a, %peer; .reg .b32 %m<8>; setp.lt.u32 %p, %t, 32; {SYNC}"
    );
    let store =
        "@%p wmma.store.d.sync.aligned.row.m16n16k16.f32 [%a], {%t, %t, %t, %t, %t, %t, %t, %t};";
    let read = "ld.shared.u32 %v, [%s+64]; setp.eq.u32 %q, %v, 77; @%q trap;";
    in_a_cluster(
        "race",
        &format!("{start} {FILL} {SYNC} {store} <<{SYNC}>> {read} {SYNC}"),
    );
    in_a_cluster(
        "unwritten",
        &format!("{start} <<{store}>> {SYNC} {read} {SYNC}"),
    );
    let load =
        "wmma.load.c.sync.aligned.row.m16n16k16.f32 {%m0, %m1, %m2, %m3, %m4, %m5, %m6, %m7}, [%a];
        setp.eq.u32 %q, %m0, 777; @%q trap;";
    in_a_cluster(
        "unwritten",
        &format!("{start} <<{FILL}>> {SYNC} {load} {SYNC}"),
    );
}

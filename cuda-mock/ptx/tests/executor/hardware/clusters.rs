//! Makes a kernel of each form in `clusters.txt` and `newer.txt`, and of each shape of cluster.

use super::{Case, HEADER, HOPPER_HEADER, NEWEST_HEADER, forms, patterns};

const START: &str = ".reg .b32 %peer, %remote, %second, %remote_second, %full, %remote_full, %tries, %rank;
    .reg .b64 %generic, %remote_generic, %generic_full, %state; .reg .pred %p, %first; .reg .b16 %ranks;
    .shared .align 16 .b8 other[4096]; .shared .align 8 .b64 barrier;
    mov.u32 %rank, %cluster_ctarank; xor.b32 %peer, %rank, 1; mov.u32 %t, %tid.x; setp.eq.u32 %first, %t, 0;
    mov.u32 %second, other; mad.lo.u32 %second, %t, 16, %second; mov.u32 %full, barrier;
    mapa.shared::cluster.u32 %remote, %shared, %peer; mapa.shared::cluster.u32 %remote_full, %full, %peer;
    mapa.shared::cluster.u32 %remote_second, %second, %peer;
    cvt.u64.u32 %generic, %shared; cvta.shared.u64 %generic, %generic; mapa.u64 %remote_generic, %generic, %peer;
    cvta.shared.u64 %generic_full, barrier; mapa.u64 %generic_full, %generic_full, %peer;
    st.shared.v4.b32 [%shared], {%thread, 1, 2, 3}; st.shared.v4.b32 [%second], {4, 5, 6, %thread};
    @%first mbarrier.init.shared.b64 [%full], 256; fence.mbarrier_init.release.cluster; MEET;";

/// The words that stand for several instructions.
const SHORTHANDS: [(&str, &str); 4] = [
    ("MEET", "fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait"),
    ("EXPECT", "mbarrier.arrive.expect_tx.shared.b64 _, [%full],"),
    (
        "AWAIT",
        "{ mov.u32 %tries, 0; again: add.u32 %tries, %tries, 1; setp.gt.u32 %p, %tries, 2000; @%p trap; nanosleep.u32 2000;
        mbarrier.test_wait.parity.acquire.cluster.shared.b64 %p, [%full], 0; @!%p bra again; } mov.u32 %tries, 0",
    ),
    ("COUNTED", "mbarrier::complete_tx::bytes"),
];

fn in_clusters(form: &str, header: &str) -> Case {
    let (mark, form) = form.split_at(form.starts_with('!').into());
    let blocks = if form.contains("%ranks") { 4 } else { 2 };
    let text = (SHORTHANDS.iter())
        .fold(format!("{START} {form}; MEET"), |text, (word, meaning)| {
            text.replace(word, meaning)
        });
    let case = forms::case(&text.replace(" @", "\n@"));
    let ptx = String::from_utf8(case.ptx).unwrap();
    let directive = format!(") .reqnctapercluster {blocks} {{");
    Case {
        name: format!("{mark}in clusters of {blocks}, 1, 1: {form}"),
        ptx: ptx
            .replace(HEADER, header)
            .replacen(") {", &directive, 1)
            .into(),
        ..case
    }
}

/// Each block writes its special registers, and what it reads from each rank of its cluster.
fn shape(cluster: [u32; 3]) -> Case {
    let [x, y, z] = cluster;
    let axes = [
        "%clusterid",
        "%nclusterid",
        "%cluster_ctaid",
        "%cluster_nctaid",
    ]
    .into_iter()
    .flat_map(|name| ["x", "y", "z"].map(|axis| format!("{name}.{axis}")));
    let registers = axes.chain(["%cluster_ctarank".into(), "%cluster_nctarank".into()]);
    let stores = (registers.enumerate()).map(|(index, name)| {
        format!(
            "mov.u32 %v, {name}; st.global.u32 [%out+{}], %v;\n",
            4 * index
        )
    });
    let reads = (0..x * y * z).map(|rank| {
        format!(
            "mapa.shared::cluster.u32 %v, %s, {rank}; ld.shared::cluster.u32 %v, [%v]; st.global.u32 [%out+{}], %v;\n",
            64 + 4 * rank
        )
    });
    let ptx = format!(
        "{HEADER}.visible .entry test(.param .u64 output, .param .u64 image) .reqnctapercluster {x}, {y}, {z} {{
        .reg .b32 %v, %s, %block; .reg .b64 %out; .reg .pred %p; .shared .u32 own;
        mov.u32 %block, %ctaid.z; mov.u32 %v, %ctaid.y; mad.lo.u32 %block, %block, {}, %v;
        mov.u32 %v, %ctaid.x; mad.lo.u32 %block, %block, {}, %v; mov.u32 %s, own; st.shared.u32 [%s], %block;
        ld.param.u64 %out, [output]; mad.wide.u32 %out, %block, 128, %out;
        mov.pred %p, %is_explicit_cluster; @%p st.global.u32 [%out+60], 1;
        barrier.cluster.arrive; barrier.cluster.wait; {} barrier.cluster.arrive; barrier.cluster.wait; }}",
        2 * y,
        3 * x,
        String::from_iter(stores.chain(reads)),
    );
    Case {
        name: format!("clusters of {x}, {y}, {z}"),
        ptx: ptx.into(),
        grid: [3 * x, 2 * y, 2 * z],
        block: [1; 3],
        sources: Vec::new(),
        image: None,
        tensor_map: None,
        output: 0..(12 * x * y * z * 128) as usize,
        result_sizes: vec![4],
    }
}

pub(super) fn cases() -> Vec<Case> {
    let shapes = [
        [1, 1, 1],
        [3, 1, 1],
        [1, 2, 1],
        [1, 1, 5],
        [2, 3, 1],
        [2, 2, 2],
        [3, 1, 3],
        [16, 1, 1],
        [2, 4, 2],
    ];
    let forms = patterns::expanded(include_str!("clusters.txt"));
    let forms = forms.iter().map(|form| in_clusters(form, HOPPER_HEADER));
    forms.chain(shapes.map(shape)).collect()
}

pub(super) fn newer() -> Vec<Case> {
    let forms = patterns::expanded(include_str!("newer.txt"));
    let case = |form: &String| Case {
        name: format!("PTX 9.5: {form}"),
        ..in_clusters(form, NEWEST_HEADER)
    };
    forms.iter().map(case).collect()
}

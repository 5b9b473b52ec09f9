//! Makes a kernel of each copy in `tensor_copies.txt`.
//!
//! The output buffer holds the tensor, then the bytes that a load counted on its barrier, then the
//! tile. Each 16 bits of the source are their own index, unless the case asks for `values`.

use super::patterns::{self, Options};
use super::{Case, HOPPER_HEADER, NEWEST_HEADER};
use cuda_mock_ptx::{Im2col, TensorElement, TensorMap};
use serde_json::{Value, json};
use std::array::from_fn;

/// The bytes before the tensor, and those up to its end.
const MARGIN: usize = 512;
const TENSOR: usize = 24 << 10;
/// Where a changed map is kept.
const NEW_MAP: usize = TENSOR;
const COUNT: usize = NEW_MAP + 128;
const TILE: usize = 8 << 10;
const COUNTS_BYTES: &str = "mbarrier::complete_tx::bytes";

/// Each `CUtensorMapDataType`, and the source of its values.
const ELEMENTS: [(&str, &str); 13] = [
    ("u8", "b32"),
    ("u16", "u16x2"),
    ("u32", "u32"),
    ("s32", "s32"),
    ("u64", "u64"),
    ("s64", "s64"),
    ("f16", "f16x2"),
    ("f32", "f32"),
    ("f64", "f64"),
    ("bf16", "bf16x2"),
    ("f32_ftz", "f32"),
    ("tf32", "f32"),
    ("tf32_ftz", "f32"),
];

fn map(options: Options) -> TensorMap {
    let number = ELEMENTS.iter().position(|(name, _)| options.has(name));
    let element = TensorElement::from_number(number.unwrap() as u32).unwrap();
    let sizes: [u64; 5] = from_fn(|axis| options.nth("sizes", axis, 1) as u64);
    let row = (sizes[0] * u64::from(element.bytes())).next_multiple_of(16);
    let dense = |axis: usize| row * sizes[1..=axis].iter().product::<u64>();
    let mode = |name, least: i64| (options.number(name, least) / least).ilog2() as u8;
    TensorMap {
        address: MARGIN as u64,
        element,
        rank: options.list("sizes").len(),
        sizes,
        strides: from_fn(|axis| options.nth("strides", axis, dense(axis) as i64) as u64),
        box_sizes: from_fn(|axis| options.nth("box", axis, 1) as u32),
        steps: from_fn(|axis| options.nth("steps", axis, 1) as u32),
        interleave: mode("interleave", 8),
        swizzle: mode("swizzle", 16),
        fills_nan: options.has("nan"),
        im2col: options.text("column").map(|_| Im2col {
            lower_corner: from_fn(|axis| options.nth("lower", axis, 0) as i16),
            upper_corner: from_fn(|axis| options.nth("upper", axis, 0) as i16),
            channels: options.nth("column", 0, 0) as u16,
            pixels: options.nth("column", 1, 0) as u16,
        }),
    }
}

/// What `record.py` encodes the map from.
pub(super) fn arguments(map: &TensorMap) -> Value {
    let mut all = json!({
        "offset": map.address, "element": map.element as u8, "rank": map.rank, "sizes": map.sizes, "strides": map.strides,
        "steps": map.steps, "interleave": map.interleave, "swizzle": map.swizzle, "fill": u8::from(map.fills_nan),
    });
    match map.im2col {
        Some(walk) => {
            (all["lower"], all["upper"]) = (json!(walk.lower_corner), json!(walk.upper_corner));
            (all["channels"], all["pixels"]) = (walk.channels.into(), walk.pixels.into());
        }
        None => all["box"] = json!(map.box_sizes),
    }
    all
}

/// Runs `body` for each word `%i` of so many bytes.
fn each_word(bytes: usize, body: &str) -> String {
    format!(
        "{{ mov.u32 %i, %t; again: {body} add.u32 %i, %i, 256; setp.lt.u32 %p, %i, {}; @%p bra again; }}\n",
        bytes / 4
    )
}

/// Points `%map` at a copy of the map in which `tensormap.replace` has changed the fields.
fn replaced(fields: &str, in_shared: bool) -> String {
    let (space, place) = if in_shared {
        ("shared::cta", "%w")
    } else {
        ("global", "%new")
    };
    let replace = |field: &str| {
        let Some((name, value)) = field.split_once(':') else {
            return format!("@%first tensormap.replace.tile.{field}.{space}.b1024 [{place}];");
        };
        let (bits, value) = match name.split('.').next().unwrap() {
            "global_address" => (64, "%at"),
            "global_stride" => (64, value),
            _ => (32, value),
        };
        format!("@%first tensormap.replace.tile.{name}.{space}.b1024.b{bits} [{place}], {value};")
    };
    let moved = fields
        .split('+')
        .find_map(|field| Some(field.strip_prefix("global_address")?.split_once(':')?.1));
    let publish = match in_shared {
        true => "setp.lt.u32 %p, %t, 32;
            @%p tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%new], [%w], 128;",
        false => "fence.proxy.tensormap::generic.release.gpu;",
    };
    let copy = (0..128).step_by(8).map(|at| {
        format!(
            "@%first ld.global.b64 %at, [%map+{at}]; @%first st.{space}.b64 [{place}+{at}], %at;"
        )
    });
    format!(
        "mov.u32 %w, own_map; add.u64 %new, %out, {NEW_MAP}; {} add.u64 %at, %out, {}; {} bar.sync 0;
        {publish} bar.sync 0; fence.proxy.tensormap::generic.acquire.gpu [%new], 128; mov.u64 %map, %new;\n",
        String::from_iter(copy),
        moved.unwrap_or("0"),
        String::from_iter(fields.split('+').map(replace)),
    )
}

fn case(name: &str) -> Case {
    let (options, operation) = (Options(name), name.split(' ').next().unwrap());
    let (map, loads) = (map(options), matches!(operation, "load" | "prefetch"));
    let fill = |source: usize, is_source: bool| match (options.has("values"), is_source) {
        (true, _) => {
            let (words, stride) = if map.element.bytes() == 8 {
                (2048, 4)
            } else {
                (1024, 8)
            };
            let skipped = if source == 0 { MARGIN / 4 } else { 0 };
            format!(
                "sub.u32 %w, %i, {skipped}; and.b32 %w, %w, {}; ld.param.u64 %at, [source{source}];
                mad.wide.u32 %at, %w, {stride}, %at; ld.global.b32 %v, [%at];",
                words - 1
            )
        }
        (_, true) => "mad.lo.u32 %v, %i, 0x20002, 0x20001;".into(),
        (_, false) => "mov.b32 %v, 0xEEEEEEEE;".into(),
    };
    let mut body = each_word(
        TENSOR,
        &(fill(0, loads) + "mad.wide.u32 %at, %i, 4, %out; st.global.b32 [%at], %v;"),
    );
    body += &each_word(
        TILE,
        &(fill(1, !loads) + "mad.lo.u32 %w, %i, 4, %s; st.shared.b32 [%w], %v;"),
    );
    if let Some(fields) = options.text("replace") {
        body += &replaced(fields, options.has("in_shared"));
    }

    if options.has("query") {
        body += &format!(
            "tensormap.query.alloc_class_large.global.b1024 %p, [%map]; @%p st.global.b32 [%out+{}], 1;",
            COUNT + 4
        );
    }

    let mut at = options.list("at");
    at.resize(if at.is_empty() { map.rank } else { at.len() }, 0);
    let coordinates = Vec::from_iter(at.iter().map(i64::to_string)).join(", ");
    let (rank, tensor) = (at.len(), format!("[%map, {{{coordinates}}}]"));
    let usual = match map.im2col {
        Some(_) if loads => "im2col",
        Some(_) => "im2col_no_offs",
        None => "tile",
    };
    let mode = options.text("mode").unwrap_or(usual);
    let (mut extra, mut hint) = (String::new(), "");
    if mode == "im2col" {
        let offsets = (0..rank.max(3) - 2).map(|axis| {
            body += &format!("mov.b16 %h{axis}, {};", options.nth("offsets", axis, 0));
            format!("%h{axis}")
        });
        extra = format!(", {{{}}}", Vec::from_iter(offsets).join(", "));
    }
    if options.has("hint") {
        body += "createpolicy.fractional.L2::evict_first.b64 %policy;";
        (extra, hint) = (extra + ", %policy", ".L2::cache_hint");
    }
    body += &format!(
        "@%first mbarrier.init.shared.b64 [%full], 1; fence.proxy.async; bar.sync 0;
        add.u32 %w, %s, {}; @!%first bra copied;\n",
        options.number("tile", 0)
    );
    if operation == "prefetch" {
        body += &format!(
            "cp.async.bulk.prefetch.tensor.{rank}d.L2.global.{mode}{hint} {tensor}{extra};"
        );
    }
    let space = options.text("space").unwrap_or("cluster");
    body += &match operation {
        // To count the bytes, it expects too many, sleeps past the copy, and makes up for the rest.
        "load" | "prefetch" => format!(
            "mov.u32 %v, {}; mbarrier.arrive.expect_tx.shared.b64 _, [%full], %v;
            cp.async.bulk.tensor.{rank}d.shared::{space}.global.{mode}.{COUNTS_BYTES}{hint} [%w], {tensor}, [%full]{extra};
            mov.u32 %i, 0; sleep: nanosleep.u32 20000; add.u32 %i, %i, 1; setp.lt.u32 %p, %i, 30; @%p bra sleep;
            count: mbarrier.complete_tx.shared.b64 [%full], 16; sub.u32 %v, %v, 16;
            mbarrier.test_wait.parity.shared.b64 %p, [%full], 0; setp.ge.and.s32 %p, %v, 0, !%p; @%p bra count;
            st.global.b32 [%out+{COUNT}], %v;",
            TILE + 16
        ),
        _ => {
            let (reduce, operation) = match operation {
                "store" => ("", String::new()),
                _ => (".reduce", format!(".{operation}")),
            };
            format!(
                "cp{reduce}.async.bulk.tensor.{rank}d.global.shared::cta{operation}.{mode}.bulk_group{hint} {tensor}, [%w]{extra};
                cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
            )
        }
    };
    body += "\ncopied: bar.sync 0;\n";
    if loads {
        let keep = format!(
            "mad.lo.u32 %w, %i, 4, %s; ld.shared.b32 %v, [%w]; mad.wide.u32 %at, %i, 4, %out; st.global.b32 [%at+{}], %v;",
            COUNT + 16
        );
        body += &each_word(TILE, &keep);
    } else if options.text("replace").is_some() {
        // The bytes of a map are not the driver's.
        body += &format!(
            "setp.lt.u32 %p, %t, 32; mad.wide.u32 %at, %t, 4, %out; @%p st.global.b32 [%at+{NEW_MAP}], 0;"
        );
    }
    let header = if options.has("query") {
        NEWEST_HEADER
    } else {
        HOPPER_HEADER
    };
    let ptx = format!(
        "{header}.visible .entry test(.param .u64 output, .param .u64 map, .param .u64 source0, .param .u64 source1) {{
        .reg .b32 %t, %i, %v, %w, %s, %full; .reg .b64 %at, %out, %map, %new, %policy; .reg .pred %p, %first; .reg .b16 %h<3>;
        .shared .align 1024 .b8 tile[{TILE}]; .shared .align 128 .b8 own_map[128]; .shared .align 8 .b64 barrier;
        mov.u32 %t, %tid.x; mov.u32 %s, tile; mov.u32 %full, barrier; setp.eq.u32 %first, %t, 0;
        ld.param.u64 %out, [output]; ld.param.u64 %map, [map];\n{body}}}\n"
    );
    Case {
        name: format!("tensor {name}"),
        ptx: ptx.into(),
        grid: [1; 3],
        block: [256, 1, 1],
        sources: vec![ELEMENTS[map.element as usize].1.into(); 2],
        image: None,
        tensor_map: Some(map),
        output: if loads {
            COUNT..(COUNT + 16 + TILE).max(options.number("allocation", 0) as usize)
        } else {
            0..COUNT
        },
        result_sizes: vec![4],
    }
}

pub(super) fn cases() -> Vec<Case> {
    let names = patterns::expanded(include_str!("tensor_copies.txt"));
    names.iter().map(|name| case(name)).collect()
}

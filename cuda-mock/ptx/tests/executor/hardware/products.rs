//! Makes a kernel of each `wgmma` in `products.txt`.

use super::patterns::{self, Options};
use super::{Case, HOPPER_HEADER};

/// Where the tile of `B` starts, and where it ends. That of `A` comes before it.
const TILES: [u32; 2] = [10 << 10, 46 << 10];
/// Sums past so many registers are folded into them, to keep the recording's outputs small.
const KEPT: usize = 16;

fn bits(ty: &str) -> i64 {
    match ty {
        "b1" => 1,
        "s8" | "u8" | "e4m3" | "e5m2" => 8,
        "f16" | "bf16" => 16,
        _ => 32,
    }
}

/// The source of the words that hold this type: tame values, and then any.
fn sources(ty: &str) -> [String; 2] {
    let word = match (ty, bits(ty)) {
        ("b1" | "s8" | "u8" | "s32", _) => "b32".into(),
        (_, 32) => ty.into(),
        (_, bits) => format!("{ty}x{}", 32 / bits),
    };
    [format!("tame:{word}"), word]
}

/// Sets `%v` to a word of operand 0, 1 or 2 (the sums), which `%i` picks.
fn draw(options: Options, operand: usize, ty: &str) -> String {
    let data = options.text(["a", "b", "c"][operand]).unwrap_or("tame");
    let [tame, any] = [2 * operand, 2 * operand + 1];
    let (one_in, mask) = match (data, ty) {
        ("zero", _) => return "mov.b32 %v, 0;".into(),
        ("negative_zero", _) => {
            let signs = (u32::MAX / (u32::MAX >> (32 - bits(ty)))) << (bits(ty) - 1);
            return format!("mov.b32 %v, {signs};");
        }
        ("any", _) => (1, u32::MAX),
        ("some", _) => (16, u32::MAX),
        ("tiny", "f16") => (1, 0x87FF_87FF),
        ("tiny", "bf16") => (1, 0x80FF_80FF),
        ("tiny", "e4m3") => (1, 0x8F8F_8F8F),
        ("tiny", "e5m2") => (1, 0x8787_8787),
        ("tiny", _) => (1, 0x80FF_FFFF),
        _ => (0, u32::MAX),
    };
    let is_any = match one_in {
        0 => "setp.ne.u32 %p, %v, %v;".into(),
        _ => format!("and.b32 %v, %v, {}; setp.eq.u32 %p, %v, 0;", one_in - 1),
    };
    format!(
        "mul.lo.u32 %v, %i, 0x9E3779B1; shr.u32 %w, %v, 15; xor.b32 %v, %v, %w; mul.lo.u32 %v, %v, 0x85EBCA6B;
        shr.u32 %w, %v, 22; shr.u32 %v, %v, 16; {is_any} selp.b64 %at, %source{any}, %source{tame}, %p;
        mad.wide.u32 %at, %w, 8, %at; ld.global.b32 %v, [%at]; and.b32 %v, %v, {mask};"
    )
}

/// A descriptor of `rows` rows of `bytes` each, which lie close together unless the options differ.
fn descriptor(options: Options, name: &str, rows: i64, bytes: i64, is_transposed: bool) -> u64 {
    let option = |what: &str, default| options.number(&format!("{name}.{what}"), default);
    let span = option("swizzle", 16);
    let (leading, stride) = match (span, is_transposed) {
        (16, _) => (128, 8 * bytes),
        (_, false) => (8 * span * rows / 8, 8 * span),
        (_, true) => (span * bytes / 2, 8 * span),
    };
    let mode = [16, 128, 64, 32].iter().position(|&of| of == span).unwrap();
    (option("start", 0) >> 4
        | option("leading", leading) >> 4 << 16
        | option("stride", stride) >> 4 << 32
        | option("base", 0) << 49
        | (mode as i64) << 62) as u64
}

fn case(name: &str) -> Case {
    let options = Options(name);
    let types = name.split(' ').next().unwrap();
    let [sum, a, b] = std::array::from_fn(|index| types.split('.').nth(index).unwrap());
    let (is_sparse, in_registers) = (options.has("sparse"), options.has("registers"));
    let (columns, depth) = (options.number("n", 16), 32 << u8::from(is_sparse));
    let threads = options.number("threads", 128);
    let count = (columns * bits(sum) / 64) as usize;
    let transposes = ["a", "b"].map(|name| options.number(&format!("{name}.transpose"), 0));

    let mut body = String::new();
    for (operand, ty, start, bytes) in [(0, a, 0, 64 * 32), (1, b, TILES[0], columns * depth)] {
        let is_spread = name.contains([" a.", " b."][operand]);
        let end = if is_spread {
            TILES[operand]
        } else {
            start + bytes as u32
        };
        let word = draw(options, operand, ty);
        body += &format!(
            "add.u32 %i, %t, {}; fill{operand}: {word} mad.lo.u32 %w, %i, 4, %s; st.shared.b32 [%w], %v;
            add.u32 %i, %i, {threads}; setp.lt.u32 %p, %i, {}; @%p bra fill{operand};\n",
            start / 4,
            end / 4
        );
    }
    for (register, operand, ty, count) in [("a", 0, a, 4), ("d", 2, sum, count)] {
        let word = draw(options, operand, ty);
        for index in 0..count {
            body += &match index {
                ..KEPT => format!(
                    "mad.lo.u32 %i, %t, {KEPT}, {index}; {word} mov.b32 %{register}{index}, %v;\n"
                ),
                _ => format!("mov.b32 %d{index}, %d{};\n", index % (KEPT - 1)),
            };
        }
    }

    let sums = Vec::from_iter((0..count).map(|index| format!("%d{index}"))).join(", ");
    let of_a = if in_registers {
        "{%a0, %a1, %a2, %a3}"
    } else {
        "%of_a"
    };
    let mut operands = format!("{{{sums}}}, {of_a}, %of_b");
    if is_sparse {
        operands += &format!(", %metadata, {}", options.number("selector", 0));
    }
    operands += &format!(", {}", options.text("adds").unwrap_or("1"));
    if sum != "s32" {
        let scale = |index| options.nth("scales", index, 1);
        operands += &format!(", {}, {}", scale(0), scale(1));
    }
    for transpose in transposes.iter().skip(in_registers.into()) {
        if bits(a) == 16 || *transpose != 0 {
            operands += &format!(", {transpose}");
        }
    }
    let product = format!(
        "wgmma.mma_async{}.sync.aligned.m64n{columns}k{}.{types} {operands};\n",
        if is_sparse { ".sp" } else { "" },
        options.number("k", depth * 8 / bits(a)),
    );
    body += &format!(
        "cvt.u64.u32 %at, %s; shr.u64 %at, %at, 4; add.u64 %of_a, %at, {}; add.u64 %of_b, %at, {};
        ld.param.u64 %at, [source6]; mad.wide.u32 %at, %t, 8, %at; ld.global.b32 %metadata, [%at];
        setp.lt.u32 %yes, %t, 1024; setp.ge.u32 %no, %t, 1024; fence.proxy.async; bar.sync 0;
        wgmma.fence.sync.aligned; {} wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        ld.param.u64 %at, [output]; mad.wide.u32 %at, %t, 4, %at;\n",
        descriptor(options, "a", 64, 32, transposes[0] != 0),
        descriptor(options, "b", columns, depth, transposes[1] != 0) + u64::from(TILES[0] >> 4),
        product.repeat(options.number("times", 1) as usize),
    );
    for index in (0..count).rev() {
        body += &match index.checked_sub(KEPT) {
            Some(earlier) => format!("mad.lo.u32 %d{earlier}, %d{index}, 31, %d{earlier};\n"),
            None => format!(
                "st.global.b32 [%at+{}], %d{index};\n",
                index as i64 * threads * 4
            ),
        };
    }

    let each_source =
        |text: &str| String::from_iter((0..6).map(|n| text.replace('#', &n.to_string())));
    let ptx = format!(
        "{HOPPER_HEADER}.visible .entry test(.param .u64 output, .param .u64 image{}, .param .u64 source6) {{
        .reg .b32 %t, %i, %v, %w, %s, %metadata, %a<4>, %d<{count}>; .reg .pred %p, %yes, %no;
        .reg .b64 %at, %of_a, %of_b, %source<6>; .shared .align 1024 .b8 tiles[{}];
        mov.u32 %t, %tid.x; mov.u32 %s, tiles; {}\n{body}}}\n",
        each_source(", .param .u64 source#"),
        TILES[1],
        each_source("ld.param.u64 %source#, [source#];"),
    );
    let usual = if a == "tf32" {
        "one_of_two"
    } else {
        "two_of_four"
    };
    let metadata = options.text("metadata").unwrap_or(usual).into();
    Case {
        name: format!("wgmma {name}"),
        ptx: ptx.into(),
        grid: [1; 3],
        block: [threads as u32, 1, 1],
        sources: [a, b, sum]
            .into_iter()
            .flat_map(sources)
            .chain([metadata])
            .collect(),
        image: None,
        tensor_map: None,
        output: 0..count.min(KEPT) * threads as usize * 4,
        result_sizes: vec![4; count.min(KEPT)],
    }
}

pub(super) fn cases() -> Vec<Case> {
    let names = patterns::expanded(include_str!("products.txt"));
    names.iter().map(|name| case(name)).collect()
}

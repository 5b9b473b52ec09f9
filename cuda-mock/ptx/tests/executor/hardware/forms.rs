//! Makes a kernel of each form in `forms.txt`.

use super::values::{THREADS, bits};
use super::{Case, HEADER, patterns};
use std::fmt::Write;

/// Bytes of global memory that each thread may use as it likes, at the start of the output.
const SCRATCH: usize = 32;

fn register_type(ty: &str) -> String {
    match ty.trim_start_matches("tame:") {
        own @ ("pred" | "f32" | "f64" | "u32" | "s32" | "u64" | "s64") => own.into(),
        _ => format!("b{}", bits(ty)),
    }
}

/// The form with registers in place of its operands, and the types of its results and sources.
fn instantiate(form: &str) -> (String, [Vec<String>; 2]) {
    let (mut text, mut operands, mut rest) = (String::new(), [Vec::new(), Vec::new()], form);
    while let Some(at) = rest.find(['=', '$']) {
        let (is_source, after) = (rest[at..].starts_with('$'), &rest[at + 1..]);
        let end = after
            .find(|c: char| !c.is_alphanumeric() && !"_:*".contains(c))
            .unwrap_or(after.len());
        let (ty, count) = after[..end].split_once('*').unwrap_or((&after[..end], "1"));
        let list = &mut operands[usize::from(is_source)];
        let name = |_| {
            list.push(ty.to_owned());
            format!(
                "%{}{}",
                if is_source { "in" } else { "out" },
                list.len() - 1
            )
        };
        text += &rest[..at];
        text += &(0..count.parse().unwrap())
            .map(name)
            .collect::<Vec<_>>()
            .join(", ");
        rest = &after[end..];
    }
    (text + rest, operands)
}

pub(super) fn case(name: &str) -> Case {
    let (form, image) = name
        .split_once(" @ ")
        .map_or((name, None), |(form, image)| (form, Some(image.to_owned())));
    let (instructions, [results, sources]) = instantiate(form.trim_start_matches('~'));
    let parameters: String = (0..sources.len())
        .map(|index| format!(", .param .u64 source{index}"))
        .collect();
    let header = match name.ends_with("independent") {
        true => HEADER.replace("sm_90", "sm_90, texmode_independent"),
        false => HEADER.into(),
    };
    let mut ptx = format!(
        "{header}.visible .entry test(.param .u64 output, .param .u64 image{parameters}) {{
        .reg .b32 %thread, %t, %u, %shared, %local;
        .reg .b64 %at, %output, %global, %warp, %image;
        .reg .b128 %q, %r;
        .shared .align 16 .b8 block[4096];
        .local .align 16 .b8 own[16];
        ld.param.u64 %output, [output];
        ld.param.u64 %image, [image];
        mov.u32 %t, %tid.x;
        mov.u32 %u, %ctaid.x;
        mad.lo.u32 %thread, %u, 256, %t;
        mov.u32 %shared, block;
        mad.lo.u32 %shared, %t, 16, %shared;
        mov.u32 %local, own;
        mad.wide.u32 %global, %thread, {SCRATCH}, %output;
        and.b32 %t, %thread, -32;
        mad.wide.u32 %warp, %t, {SCRATCH}, %output;\n"
    );
    for (index, ty) in sources.iter().enumerate() {
        writeln!(ptx, ".reg .{} %in{index};", register_type(ty)).unwrap();
        writeln!(
            ptx,
            "ld.param.u64 %at, [source{index}]; mad.wide.u32 %at, %thread, 8, %at;"
        )
        .unwrap();
        match bits(ty) {
            1 => writeln!(
                ptx,
                "ld.global.b32 %t, [%at]; setp.ne.b32 %in{index}, %t, 0;"
            ),
            bits => writeln!(ptx, "ld.global.b{bits} %in{index}, [%at];"),
        }
        .unwrap();
    }
    results
        .iter()
        .enumerate()
        .for_each(|(index, ty)| writeln!(ptx, ".reg .{} %out{index};", register_type(ty)).unwrap());
    writeln!(ptx, "{instructions};").unwrap();
    let start = if form.contains("%global") {
        THREADS * SCRATCH
    } else {
        0
    };
    let mut end = start;
    for (index, ty) in results.iter().enumerate() {
        let size = bits(ty).div_ceil(8);
        writeln!(ptx, "mad.wide.u32 %at, %thread, {size}, %output;").unwrap();
        match bits(ty) {
            1 => writeln!(
                ptx,
                "selp.b32 %t, 1, 0, %out{index}; st.global.b8 [%at+{end}], %t;"
            ),
            bits => writeln!(ptx, "st.global.b{bits} [%at+{end}], %out{index};"),
        }
        .unwrap();
        end += THREADS * size as usize;
    }
    let ptx = (ptx + "}\n").into_bytes();
    let result_sizes = results
        .iter()
        .map(|ty| bits(ty).div_ceil(8) as usize)
        .collect();
    Case {
        name: name.into(),
        ptx,
        grid: [4, 1, 1],
        block: [256, 1, 1],
        sources,
        image,
        tensor_map: None,
        output: start..end,
        result_sizes,
    }
}

pub(super) fn cases() -> Vec<Case> {
    expanded(include_str!("forms.txt"))
}

/// The forms of a file of patterns.
pub(super) fn expanded(patterns: &str) -> Vec<Case> {
    Vec::from_iter(patterns::expanded(patterns).iter().map(|form| case(form)))
}

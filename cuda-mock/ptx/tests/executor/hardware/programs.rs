//! Whole programs, and whole files as people save them.

use super::{Case, HEADER};

fn program(name: &str, text: &str) -> Case {
    let (outside, body) = text.split_once("// ....\n").unwrap_or(("", text));
    let ptx = format!(
        "{HEADER}{outside}.visible .entry test(.param .u64 output, .param .u64 image, .param .u64 data) {{
        .reg .b32 %a, %b, %v, %t, %lane, %s; .reg .b64 %x, %y, %in, %out; .reg .pred %p, %q;
        .shared .align 128 .b8 block[2048];
        mov.u32 %v, 0; mov.u32 %t, %tid.x; mov.u32 %lane, %laneid; mov.u32 %s, block;
        ld.param.u64 %in, [data]; ld.param.u64 %out, [output];
        mov.u32 %a, %ctaid.x; mad.lo.u32 %a, %a, 128, %t; mad.wide.u32 %out, %a, 4, %out;\n{body}
        st.global.u32 [%out], %v;\n}}\n"
    );
    let (name, sources) = (format!("program: {name}"), vec!["b64".into()]);
    Case {
        name,
        ptx: ptx.into(),
        grid: [2, 1, 1],
        block: [128, 1, 1],
        sources,
        image: None,
        tensor_map: None,
        output: 0..1024,
        result_sizes: vec![4],
    }
}

pub(super) fn programs() -> Vec<Case> {
    let text = include_str!("programs.ptx").replace("\r\n", "\n");
    text.split("// ---- ")
        .skip(1)
        .map(|part| part.split_once('\n').unwrap())
        .map(|(name, text)| program(name, text))
        .collect()
}

pub(super) fn files() -> Vec<Case> {
    let plain = || program("", "add.u32 %v, %t, 1; // note\n");
    let text = String::from_utf8(plain().ptx).unwrap();
    let changed = |old: &str, new: &str| text.replace(old, new).into_bytes();
    let around = |before: &[u8], after: &[u8]| [before, text.as_bytes(), after].concat();
    let item = |item: &str| changed(".visible", &format!("{item}\n.visible"));
    let statement = |statement: &str| changed("// note", statement);
    let files = [
        ("plain", around(b"", b"")),
        ("CRLF", changed("\n", "\r\n")),
        ("CR alone", changed("\n", "\r")),
        ("tabs", changed(" ", "\t")),
        ("form feeds", changed("\n", "\n\x0C")),
        ("a vertical tab", changed("\n", "\n\x0B")),
        ("no final newline", text.trim_end().into()),
        ("a final comment without a newline", around(b"", b"// end")),
        ("trailing NULs", around(b"", b"\0\0\0")),
        ("junk after a NUL", around(b"", b"\0\xFF junk")),
        ("a final Ctrl-Z", around(b"", b"\x1A")),
        ("leading blank lines", around(b"\n \n\t", b"")),
        ("a leading block comment", around(b"/* a\nb */ ", b"")),
        ("a byte-order mark", around(b"\xEF\xBB\xBF", b"")),
        (
            "UTF-16",
            "\u{FEFF}"
                .encode_utf16()
                .chain(text.encode_utf16())
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        ("a UTF-8 comment", statement("// caf\u{E9}")),
        (
            "a UTF-8 comment first",
            around("// caf\u{E9}\n".as_bytes(), b""),
        ),
        ("a UTF-8 block comment", statement("/* \u{4E2D} */")),
        ("a Latin-1 comment", around(b"", b"// caf\xE9\n")),
        ("a UTF-8 path", item(".file 1 \"/home/ren\u{E9}/k.cu\"")),
        (
            "a Windows path",
            item(".file 1 \"C:\\\\Users\\\\k.cu\", 1700000000, 120"),
        ),
        ("a no-break space", changed("%t, 1", "%t,\u{A0}1")),
        ("a control character in a comment", statement("// \x01\x7F")),
        ("an unclosed comment", around(b"", b"/* end")),
        ("a line marker", item("#line 5 \"k.ptx\"")),
        ("a short line marker", item("# 5 \"k.ptx\"")),
        ("a macro", item("#define N 5")),
        ("no address size", changed(".address_size 64", "")),
        (
            "32-bit addresses",
            changed(".address_size 64", ".address_size 32"),
        ),
        ("no target", changed(".target sm_90", "")),
        (
            "an unknown version",
            changed(".version 8.8", ".version 7.9"),
        ),
        ("two copies", around(text.as_bytes(), b"")),
        ("a second header", around(b"", HEADER.as_bytes())),
        ("a semicolon after a function", around(b"", b";")),
        ("an empty statement", statement(";")),
        ("spaces between modifiers", changed("add.u32", "add .u32")),
        ("capitals", changed("add.u32", "ADD.U32")),
        ("a negative offset", statement("ld.global.u32 %a, [%in-0];")),
        ("a register declared twice", statement(".reg .b32 %a;")),
        (
            "a register past its family",
            statement(".reg .b32 %r<2>; mov.u32 %r2, 1;"),
        ),
        (
            "a family that ends in a digit",
            statement(".reg .b32 %r1<2>; mov.u32 %r11, 1;"),
        ),
        (
            "a special register as a source",
            statement("add.u32 %v, %tid.x, 1;"),
        ),
        (
            "a variable used before its declaration",
            [
                changed("// note", "ld.global.u32 %a, [late];"),
                b".global .u32 late;".into(),
            ]
            .concat(),
        ),
        ("an indexed array", statement("ld.shared.u32 %a, block[4];")),
        (
            "an array's element as an address",
            statement("mov.u32 %a, block[4]; sub.u32 %v, %a, %s;"),
        ),
        (
            "a scalar with an index",
            statement("ld.param.u64 %x, data[0];"),
        ),
        (
            "a sampler that is not used",
            changed(
                "sm_90\n.address_size 64",
                "sm_90, texmode_independent\n.address_size 64 .global .samplerref s;",
            ),
        ),
        ("too much constant memory", item(".const .b8 large[65537];")),
        ("an unused extern", item(".extern .func absent();")),
        (
            "a declared function that is never defined",
            item(".func absent();"),
        ),
    ];
    files
        .into_iter()
        .map(|(name, ptx)| Case {
            name: format!("file: {name}"),
            ptx,
            ..plain()
        })
        .collect()
}

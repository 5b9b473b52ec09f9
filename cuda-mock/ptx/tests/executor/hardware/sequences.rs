//! Random programs: arithmetic on thread indices and data, guards, branches, loops, calls,
//! memory and exchanges between threads. None has a data race or an undefined result.

use super::{Case, HEADER};
use crate::corpus::random;
use std::fmt::Write;

const REGISTERS: u64 = 6;
const BLOCKS: [[u32; 3]; 12] = [
    [256, 1, 1],
    [64, 1, 1],
    [100, 1, 1],
    [16, 16, 1],
    [8, 4, 4],
    [7, 5, 3],
    [32, 2, 2],
    [1, 33, 1],
    [24, 4, 1],
    [4, 8, 2],
    [1, 1, 1],
    [48, 2, 1],
];
const CONSTANTS: [i64; 20] = [
    0,
    1,
    -1,
    2,
    3,
    4,
    5,
    8,
    16,
    31,
    32,
    63,
    100,
    255,
    -64,
    256,
    0x7FFF_FFF0,
    -0x8000_0000,
    0x4000_0000,
    65535,
];

/// `R`, `D` and `P` are a register of 32 bits, 64 bits or a predicate; `r` and `d` may be constants.
const INSTRUCTIONS: &[&str] = &[
    "mov.u32 R, r",
    "mov.u32 R, %tid.x",
    "mov.u32 R, %tid.y",
    "mov.u32 R, %tid.z",
    "mov.u32 R, %ctaid.x",
    "mov.u32 R, %laneid",
    "mov.u32 R, %thread",
    "mov.b64 D, d",
    "add.s32 R, R, r",
    "sub.s32 R, r, R",
    "mul.lo.s32 R, R, r",
    "mad.lo.s32 R, R, r, r",
    "mul.hi.u32 R, R, r",
    "and.b32 R, R, r",
    "or.b32 R, R, r",
    "xor.b32 R, R, r",
    "not.b32 R, R",
    "neg.s32 R, R",
    "shl.b32 R, R, r",
    "shr.u32 R, R, r",
    "shr.s32 R, R, r",
    "min.s32 R, R, r",
    "max.u32 R, R, r",
    "rem.u32 R, R, 7",
    "div.s32 R, R, -3",
    "bfe.u32 R, R, 2, 5",
    "popc.b32 R, R",
    "cvt.s32.s8 R, R",
    "cvt.s32.s16 R, R",
    "cvt.u32.u16 R, R",
    "selp.b32 R, r, r, P",
    "mul.wide.s32 D, R, r",
    "mul.wide.u32 D, R, r",
    "cvt.s64.s32 D, R",
    "cvt.u64.u32 D, R",
    "cvt.u32.u64 R, D",
    "add.s64 D, D, d",
    "sub.s64 D, d, D",
    "mul.lo.s64 D, D, d",
    "and.b64 D, D, d",
    "or.b64 D, D, d",
    "shl.b64 D, D, r",
    "shr.s64 D, D, r",
    "selp.b64 D, d, d, P",
    "mov.b64 D, {R, R}",
    "setp.lt.s32 P, R, r",
    "setp.ge.u32 P, R, r",
    "setp.eq.s32 P, R, r",
    "setp.gt.s32 P, R, r",
    "setp.le.u64 P, D, d",
    "setp.gt.s64 P, D, d",
    "setp.ne.and.s32 P, R, r, P",
    "or.pred P, P, P",
    "not.pred P, P",
    "cvt.rn.f32.s32 %f, R",
    "fma.rn.f32 %f, %f, 0f3F19999A, %g",
    "add.rz.f32 %g, %f, 0f3FA00001",
    "cvt.rzi.s32.f32 R, %f",
    "ld.global.u32 R, [%source]",
    "ld.global.u64 D, [%source]",
    "ld.global.s8 R, [%source+1]",
    "st.shared.u32 [%own], R",
    "ld.shared.u32 R, [%own]",
    "red.shared.add.u32 [%own], r",
    "st.u32 [%generic], R",
    "ld.u32 R, [%generic]",
    "st.local.u64 [stack+8], D",
    "ld.local.v2.u32 {%t, R}, [stack+8]",
];

/// What needs a few instructions, and so has no guard.
const STEPS: &[&str] = &[
    "and.b32 %t, R, 12; add.u32 %t, %t, %stack; st.local.u32 [%t], R",
    "and.b32 %t, R, 14; add.u32 %t, %t, %stack; ld.local.u16 R, [%t]",
    "and.b32 %t, R, 1023; mad.wide.u32 %at, %t, 8, %data; ld.global.u32 R, [%at]",
    "{ .param .b32 a, b; st.param.b32 [a], R; call (b), walk, (a); ld.param.b32 R, [b]; } mov.u32 %t, 0",
    "add.cc.u32 R, R, R; addc.u32 R, R, r",
];

/// What every thread of the block must reach.
const TOGETHER: &[&str] = &[
    "bar.sync 0; rem.u32 %t, R, %threads; mad.lo.u32 %t, %t, 4, %words; ld.shared.u32 R, [%t]; bar.sync 0",
    "bar.red.popc.u32 R, 0, P",
    "vote.sync.ballot.b32 R, P, %members",
    "redux.sync.add.u32 R, R, %members",
    "shfl.sync.idx.b32 R, R, 0, 31, %members",
    "shfl.sync.up.b32 R|P, R, 3, 0, %members",
];

struct Writer<I> {
    random: I,
    ptx: String,
    labels: u32,
}

impl<I: Iterator<Item = u64>> Writer<I> {
    fn below(&mut self, limit: u64) -> u64 {
        self.random.next().unwrap() % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    fn line(&mut self, template: &str) {
        for piece in template.split_inclusive(|c: char| !c.is_alphanumeric() && !".%_".contains(c))
        {
            let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            let operand = match word {
                "r" | "d" if self.below(3) != 0 => self.pick(&CONSTANTS).to_string(),
                "R" | "r" | "D" | "d" | "P" => {
                    format!("%{}{}", word.to_lowercase(), self.below(REGISTERS))
                }
                _ => word.into(),
            };
            self.ptx += &(operand + &piece[word.len()..]);
        }
        self.ptx += ";\n";
    }

    fn statements(&mut self, count: u64, depth: u32) {
        for _ in 0..count {
            let (label, length) = (self.labels, 1 + self.below(6));
            self.labels += 1;
            let template = match self.below(24) {
                0 | 1 if depth < 3 => {
                    self.line(&format!("@ P bra else{label}"));
                    self.statements(length, depth + 1);
                    writeln!(self.ptx, "bra end{label};\nelse{label}:").unwrap();
                    self.statements(length / 2, depth + 1);
                    writeln!(self.ptx, "end{label}:").unwrap();
                    continue;
                }
                2 if depth < 3 => {
                    self.line(&format!("and.b32 %n{depth}, R, 3"));
                    writeln!(self.ptx, "loop{label}:").unwrap();
                    self.statements(length, depth + 1);
                    self.line(&format!("@ P bra end{label}"));
                    self.statements(length / 3, depth + 1);
                    writeln!(self.ptx, "sub.s32 %n{depth}, %n{depth}, 1; setp.ge.s32 %q, %n{depth}, 0; @%q bra loop{label};\nend{label}:").unwrap();
                    continue;
                }
                3 if depth == 0 => self.pick(TOGETHER).into(),
                4 => self.pick(STEPS).into(),
                5..=7 => format!("{} P {}", self.pick(&["@", "@!"]), self.pick(INSTRUCTIONS)),
                _ => self.pick(INSTRUCTIONS).into(),
            };
            self.line(&template);
            // Without this, most results would be overwritten unseen.
            if self.below(3) == 0 {
                self.line("mad.lo.u32 %digest, %digest, 33, R");
            }
        }
    }
}

pub(super) fn case(seed: u64) -> Case {
    let mut writer = Writer {
        random: random(seed),
        ptx: HEADER.to_owned() + include_str!("sequence_start.ptx"),
        labels: 0,
    };
    let block = writer.pick(&BLOCKS);
    for index in 0..REGISTERS {
        let first = writer.pick(&[
            "%thread", "%tid.x", "%tid.y", "%ctaid.x", "%ntid.x", "%digest",
        ]);
        writeln!(
            writer.ptx,
            "mov.u32 %r{index}, {first}; cvt.u64.u32 %d{index}, %r{index};"
        )
        .unwrap();
        writer.line(&format!("setp.lt.u32 %p{index}, %r{index}, {}", 1 << index));
    }
    writer.statements(40, 0);
    for index in 0..REGISTERS {
        let fold = |value: &str| format!("mad.lo.u32 %digest, %digest, 33, {value};");
        let values = [
            fold(&format!("%r{index}")),
            fold("%t"),
            fold("%u"),
            format!("@%p{index} {}", fold("1")),
        ]
        .concat();
        writeln!(writer.ptx, "mov.b64 {{%t, %u}}, %d{index}; {values}").unwrap();
    }
    let ptx = (writer.ptx + "st.global.u32 [%output], %digest;\n}\n").into_bytes();
    let output = 0..3 * 4 * block.iter().product::<u32>() as usize;
    Case {
        name: format!("sequence {seed}"),
        ptx,
        grid: [3, 1, 1],
        block,
        sources: vec!["b64".into()],
        image: None,
        tensor_map: None,
        output,
        result_sizes: vec![4],
    }
}

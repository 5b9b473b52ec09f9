//! The oldest `.version` and `.target` that have each form of an instruction, from PTX 6.0 and
//! `sm_30` on. Those of the instruction as a whole are in its row of the table.

use super::Lowering;
use crate::Header;
use crate::error::Parsed;
use crate::syntax::{Operand, Statement};
use crate::types::Type;
use std::collections::HashMap;
use std::sync::LazyLock;

/// A PTX version and a compute capability, each times ten.
pub(super) type Minimum = (u32, u32);

pub(super) const ANY: u32 = 0;

/// Opcodes, the modifiers that they have (in this order, among others), and what they then need.
/// `|` separates alternatives. Every row that fits an instruction applies to it.
#[rustfmt::skip]
const RULES: &[(&str, &str, Minimum)] = &[
    ("add|sub|mul|fma|neg|abs|set|setp", "f16|f16x2", (ANY, 53)),
    ("add|sub|mul|set|setp|ex2|tanh|atom|red", "bf16|bf16x2", (78, 90)),
    ("fma|neg|abs|min|max|cvt", "bf16|bf16x2", (70, 80)),
    ("add|min|max", "u16x2|s16x2", (80, 90)),
    ("abs", "f16|f16x2", (65, ANY)),
    ("set", "u16|s16|u32|s32 f16|f16x2", (65, ANY)),
    ("min|max", "f16|f16x2|NaN", (70, 80)),
    ("min|max", "xorsign", (72, 86)),
    ("min|max", "relu", (80, 90)),
    ("fma|cvt", "relu", (70, 80)),
    ("fma", "oob", (81, 90)),
    ("ex2", "f16|f16x2", (70, 75)),
    ("sin|cos", "2pi", (95, ANY)),
    ("lop3", "and|or", (82, 70)),

    ("cvt", "f16x2|tf32", (70, 80)),
    ("cvt", "rn|rz tf32", (78, 90)),
    ("cvt", "satfinite f16|bf16|f16x2|bf16x2|tf32 f32", (81, 70)),
    ("cvt", "f32 bf16", (71, ANY)),
    ("cvt", "ftz f32 bf16", (78, 90)),
    ("cvt", "bf16 f16|bf16|f64|u8|s8|u16|s16|u32|s32|u64|s64", (78, 90)),
    ("cvt", "f16|f64|u8|s8|u16|s16|u32|s32|u64|s64 bf16", (78, 90)),
    ("cvt", "e4m3x2|e5m2x2", (78, 89)),
    ("cvt", "pack", (65, 72)),
    ("cvt", "pack u4|s4|u2|s2", (ANY, 75)),
    ("cvta|isspacep", "param|param::entry", (77, 70)),

    ("ld", "nc", (ANY, 32)),
    ("ld|st|atom|red", "weak|relaxed|acquire|release|acq_rel", (ANY, 70)),
    ("ld|st", "mmio", (82, 70)),
    ("mov|ld|ldu|st", "b128", (83, 70)),
    ("ld|st|atom", "sys b128", (84, ANY)),
    ("ld|st|atom|red|fence|barrier|mbarrier", "cluster", (78, 90)),
    ("ld|st|atom|red|cvta|isspacep|mbarrier", "shared::cta", (78, ANY)),
    ("ld|st|atom|red|cvta|isspacep|mbarrier", "shared::cluster", (78, 90)),
    ("ld|st|cvta|isspacep", "param::entry|param::func", (83, ANY)),
    ("ld|st", "L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate", (74, 70)),
    ("ld|cp", "L2::64B|L2::128B", (74, 75)),
    ("ld|st|atom|red|cp", "L2::256B|L2::cache_hint", (74, 80)),
    ("prefetch", "L2::evict_last|L2::evict_normal", (74, 80)),
    ("prefetch", "tensormap", (80, 90)),
    ("atom|red", "and|or|xor|min|max b64|u64|s64", (ANY, 32)),
    ("atom|red", "cta|gpu|sys|f64", (ANY, 60)),
    ("atom|red", "f16x2", (62, 60)),
    ("atom|red", "f16|b16", (63, 70)),
    ("atom|red", "v2|v4|v8", (81, 90)),
    ("atom", "b128", (83, 90)),
    ("multimem", "cp", (91, ANY)),
    ("multimem", "acc::f32", (82, ANY)),
    ("membar|fence", "proxy", (75, 60)),
    ("fence", "async|mbarrier_init", (80, 90)),
    ("fence", "tensormap::generic", (83, 90)),
    ("fence", "sync_restrict::shared::cta|sync_restrict::shared::cluster", (86, 90)),
    ("fence", "sync_restrict::read", (95, 90)),
    ("fence", "proxy alias acquire|release", (94, 90)),
    ("ld|st", "volatile local", (91, ANY)),
    ("ld|st", "mmio acquire|release", (93, ANY)),
    ("tensormap", "alloc_small|alloc_large|alloc_same", (95, 90)),
    ("fence", "sync_restrict::shared::cluster::read", (94, 90)),
    ("atom|red|cp|multimem", "noftz f32", (94, 90)),
    ("ld", "proxy::readonly", (94, 90)),
    ("prefetch", "valid_addr", (94, 90)),
    ("ldmatrix", "s4", (94, 90)),
    ("st", "bulk", (86, 100)),

    ("cp", "bulk", (80, 90)),
    ("cp", "ignore_oob", (92, 90)),
    ("cp|multimem", "bulk weak|relaxed", (93, 90)),
    ("cp", "multicast::cluster::16b", (94, 90)),
    ("cp", "sync_restrict::proxy::async", (95, 90)),
    ("mbarrier", "layout::v0|layout::v1|phase_type::primary|phase_type::conditional", (93, 90)),
    ("mbarrier", "parity", (71, ANY)),
    ("mbarrier", "try_wait", (78, 90)),
    ("mbarrier", "expect_tx|complete_tx", (80, 90)),
    ("mbarrier", "acquire|release|cta|cluster", (80, ANY)),
    ("mbarrier", "arrive|arrive_drop|test_wait|try_wait relaxed", (86, 90)),
    ("bar|barrier", "cta", (78, ANY)),
    ("barrier", "cluster relaxed|acquire|release", (80, ANY)),

    ("wmma", "m32n8k16|m8n32k16", (61, ANY)),
    ("wmma", "aligned", (63, ANY)),
    ("wmma", "s8|u8|s32", (63, 72)),
    ("wmma", "m8n8k32|m8n8k128", (63, 75)),
    ("wmma|mma", "bf16|tf32|f64", (70, 80)),
    ("wmma", "m16n16k8", (70, 80)),
    ("wmma|mma", "and", (71, 80)),
    ("mma", "m16n8k8|m8n8k16|m8n8k32", (65, 75)),
    ("mma", "m8n8k128", (70, 75)),
    ("mma", "m16n8k16|m16n8k32|m16n8k64|m16n8k128|m16n8k256", (70, 80)),
    ("mma", "m16n8k4|m16n8k8|m16n8k16 f64", (78, 90)),
    ("mma", "sp", (71, 80)),
    ("mma", "sp::ordered_metadata", (85, 80)),
    ("mma", "e4m3|e5m2", (84, 89)),
    ("mma", "m16n8k16|f16 e4m3|e5m2", (87, ANY)),

    ("tex", "f16|f16x2", (ANY, 53)),
    ("sured", "min|max u64|s64|b64", (81, 50)),
];

/// Special registers, by how their names start.
const REGISTERS: &[(&str, Minimum)] = &[
    ("%cluster", (78, 90)),
    ("%ncluster", (78, 90)),
    ("%is_explicit_cluster", (78, 90)),
    ("%aggr_smem_size", (81, 90)),
    ("%reserved_smem_offset", (76, 80)),
    ("%current_graph_exec", (80, 50)),
];

type Rule = (&'static str, Minimum);

static BY_OPCODE: LazyLock<HashMap<&str, Vec<Rule>>> = LazyLock::new(|| {
    let mut rules: HashMap<_, Vec<_>> = HashMap::new();
    for &(opcodes, pattern, minimum) in RULES {
        for opcode in opcodes.split('|') {
            rules.entry(opcode).or_default().push((pattern, minimum));
        }
    }
    rules
});

fn fits(pattern: &str, modifiers: &[&str]) -> bool {
    let mut modifiers = modifiers.iter();
    pattern
        .split_terminator(' ')
        .all(|choices| modifiers.any(|modifier| choices.split('|').any(|c| c == *modifier)))
}

/// What the modifiers alone do not tell.
fn of_operands(statement: &Statement<'_>, sm: u32) -> Option<Minimum> {
    let has = |pattern| fits(pattern, &statement.modifiers);
    let operand = |index: usize| statement.operands.get(index).map(|(operand, _)| operand);
    match (statement.opcode, operand(0)?, operand(1)?) {
        ("mov", _, Operand::Unknown(name)) if name.ends_with("_64") && name.starts_with("%pm") => {
            Some((ANY, 50))
        }
        ("mov" | "cvt", _, Operand::Unknown(name)) => REGISTERS
            .iter()
            .find(|(start, _)| name.starts_with(start))
            .map(|&(_, minimum)| minimum),
        ("cvt", ..) if sm == 89 && has("e4m3x2|e5m2x2") => Some((81, ANY)),
        ("tex" | "tld4", Operand::Pair(_), _) => Some((71, 60)),
        ("cp", ..) if has("bulk shared::cta global") => Some((86, ANY)),
        ("cp", ..) => matches!(operand(3)?, Operand::Register(r, _) if r.ty == Type::Pred)
            .then_some((75, ANY)),
        ("mbarrier", ..) if has("arrive|arrive_drop") && !has("noComplete") => {
            operand(2).and(Some((78, 90)))
        }
        _ => None,
    }
}

/// The targets that an instruction is tied to, unless this is one of them. Later ones may lack it.
fn missed_targets(opcode: &str, Header { sm, suffix, .. }: Header) -> Option<&'static str> {
    let (has_it, targets) = match opcode {
        "wgmma" => (sm == 90, "`sm_90a`"),
        "tcgen05" => (
            (100..120).contains(&sm),
            "`sm_100a`, `sm_100f` or their like up to `sm_110f`",
        ),
        "setmaxnreg" => (true, "`sm_90a`, or a later one with the suffix `a` or `f`"),
        _ => return None,
    };
    (!has_it || suffix.is_none()).then_some(targets)
}

impl Lowering<'_, '_> {
    /// Refuses an instruction that is newer than its file's `.version` or `.target`.
    pub(super) fn check_age(&self, since: Minimum) -> Parsed<()> {
        let (header, statement) = (self.builder.header, self.statement);
        let ((major, minor), sm) = (header.version, header.sm);
        let version = major.min(99) * 10 + minor.min(9);
        let rules = BY_OPCODE.get(statement.opcode).into_iter().flatten();
        let needs = rules
            .filter(|(_, needs)| needs.0 > version || needs.1 > sm)
            .filter(|(pattern, _)| fits(pattern, &statement.modifiers))
            .map(|&(_, needs)| needs)
            .chain(of_operands(statement, sm))
            .fold(since, |a, b| (a.0.max(b.0), a.1.max(b.1)));
        if needs.1 > sm {
            Err(self.error(format!("it needs `.target sm_{}` or later", needs.1)))
        } else if needs.0 > version {
            let (major, minor) = (needs.0 / 10, needs.0 % 10);
            Err(self.error(format!("it needs `.version {major}.{minor}` or later")))
        } else if let Some(targets) = missed_targets(statement.opcode, header) {
            Err(self.error(format!("it needs the target {targets}")))
        } else {
            Ok(())
        }
    }
}

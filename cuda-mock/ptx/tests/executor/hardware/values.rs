//! Edge and random values for the sources of a form.

use crate::corpus::random;

/// Threads that run each form. The first `EDGES * EDGES` get every pair of edge values.
pub(super) const THREADS: usize = 1024;
const EDGES: usize = 24;

/// The bits of a type as a form names it.
pub(super) fn bits(ty: &str) -> u32 {
    match ty.trim_start_matches("tame:") {
        "pred" => 1,
        "u8" | "s8" | "b16" | "u16" | "s16" | "f16" | "bf16" | "e4m3x2" | "e5m2x2" => 16,
        "b64" | "u64" | "s64" | "f64" => 64,
        _ => 32,
    }
}

/// The widths of the exponent and the fraction.
fn fields(ty: &str) -> Option<(u32, u32)> {
    match ty {
        "e4m3" => Some((4, 3)),
        "e5m2" => Some((5, 2)),
        "f16" => Some((5, 10)),
        "bf16" => Some((8, 7)),
        "f32" | "tf32" => Some((8, 23)),
        "f64" => Some((11, 52)),
        _ => None,
    }
}

fn float((exponent, fraction): (u32, u32), edge: Option<usize>, tame: bool, random: u64) -> u64 {
    let (least, sign) = (1u64 << fraction, 1u64 << (exponent + fraction));
    let (infinity, bias) = (sign - least, (1 << (exponent - 1)) - 1);
    let (one, power) = (bias * least, |power: u64| {
        (bias + power).min(2 * bias) * least
    });
    let sizes = [
        0,
        1,
        least - 1,
        least,
        one,
        one - 1,
        infinity - 1,
        infinity,
        one + least / 2,
        power(31),
        infinity + least / 2 + 1,
    ];
    match edge {
        Some(22) => return one - least,
        Some(23) => return infinity + 1,
        Some(edge) if !tame => return sizes[edge / 2] | (sign * (edge as u64 % 2)),
        _ => {}
    }
    let [kind, spread, zeros, negative] = [0, 8, 16, 24]
        .map(|shift| random.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32 >> shift & 0xFF);
    let field = match kind % 8 {
        _ if tame => bias - 6 + spread % 10,
        0..=2 => bias - 3 + spread % 12,
        3 => bias + spread % 66,
        4 => spread % 3,
        // Around the ends of the narrower formats' ranges.
        5 => bias.saturating_sub(spread % 27),
        6 => bias.saturating_sub(120 + spread % 32),
        _ => random >> 52,
    };
    // Few digits make ties.
    let dropped = if zeros % 2 == 0 {
        0
    } else {
        zeros / 2 % u64::from(fraction)
    };
    (sign * (negative % 2))
        | (field % (1 << exponent) * least)
        | ((random % least) >> dropped << dropped)
}

fn integer(bits: u32, edge: Option<usize>, random: u64) -> u64 {
    let (top, all) = (1u64 << (bits - 1), u64::MAX >> (64 - bits));
    let edges = [
        0,
        1,
        2,
        3,
        7,
        all,
        all - 1,
        all - 6,
        top,
        top - 1,
        top + 1,
        top / 2,
        0x7F,
        0x80,
        0xFF,
        0x100,
        0x7FFF,
        0x8000,
        0xFFFF,
        0x80_0000,
        0x100_0001,
        0xFFFF_FFFF,
        all / 3,
        0xFF7F_80FF_8000_0000 >> (64 - bits),
    ];
    let shift = random.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 57;
    all & edge.map_or(
        if shift < 64 {
            (random as i64 >> shift) as u64
        } else {
            random
        },
        |edge| edges[edge],
    )
}

fn value(name: &str, edge: Option<usize>, thread: usize, random: u64) -> u64 {
    let ty = name.trim_start_matches("tame:");
    let tame = ty != name;
    if let Some((part, count)) = ty.split_once('x').filter(|_| ty != "index") {
        let (count, prefix): (u32, _) = (count.parse().unwrap(), if tame { "tame:" } else { "" });
        let parts = (0..count).zip(self::random(random)).map(|(index, random)| {
            value(
                &format!("{prefix}{part}"),
                edge.filter(|_| index == 0),
                thread,
                random,
            ) << (index * bits(ty) / count)
        });
        return parts.fold(0, |all, part| all | part);
    }
    let nibbles = |codes: &[u64]| {
        (0..8).fold(0, |all, index| {
            all << 4 | codes[(random >> (8 * index)) as u8 as usize % codes.len()]
        })
    };
    let real = |low: f32, span: f32| {
        let steps = if thread.is_multiple_of(2) {
            96
        } else {
            100_003
        };
        u64::from((low + span * (random % steps) as f32 / steps as f32).to_bits())
    };
    match ty {
        "pred" => u64::from(
            [
                random.is_multiple_of(2),
                true,
                false,
                random.is_multiple_of(32),
            ][thread / 32 % 4],
        ),
        "count" if random.is_multiple_of(8) => integer(32, None, random >> 3),
        "count" => random % 71,
        "two_of_four" => nibbles(&[4, 8, 9, 12, 13, 14]),
        "any_two_of_four" => nibbles(&[1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 14]),
        "one_of_two" => nibbles(&[4, 14]),
        "place" => real(-2.0, 12.0),
        "unit" => real(-1.5, 4.0),
        "index" => (random % 16).wrapping_sub(3),
        _ => match fields(ty) {
            Some(fields) => float(fields, edge.filter(|_| !tame), tame, random),
            None => integer(bits(ty), edge, random),
        },
    }
}

/// What each thread gets as the source at `position`, in 8 bytes.
pub(super) fn source(ty: &str, position: usize) -> Vec<u8> {
    let each = |(thread, random): (usize, u64)| {
        let edge = match position {
            0 => thread / EDGES,
            1 => thread % EDGES,
            _ => (random >> 40) as usize % EDGES,
        };
        value(ty, (thread < EDGES * EDGES).then_some(edge), thread, random).to_le_bytes()
    };
    random(position as u64 + 1)
        .take(THREADS)
        .enumerate()
        .flat_map(each)
        .collect()
}

/// `count` texel channels in `format`, none of them huge or NaN.
pub(super) fn channels(format: &str, size: usize, count: usize) -> Vec<u8> {
    let each = |random| {
        fields(format)
            .map_or(random, |fields| float(fields, None, true, random))
            .to_le_bytes()[..size]
            .to_vec()
    };
    random(count as u64).take(count).flat_map(each).collect()
}

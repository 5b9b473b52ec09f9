//! `ldmatrix`, `stmatrix` and `movmatrix`, which move 8 by 8 matrices of halves.

use crate::Space;
use crate::exec::{WARP, bits};
use crate::ir::Class;
use crate::isa::operand::Fit;
use crate::isa::{Lowered, Lowering};
use crate::types::Type;

/// The thread that holds an element of an 8 by 8 matrix of halves, and where in its register.
fn holder(row: usize, column: usize, transposed: bool) -> (usize, usize) {
    let (row, column) = if transposed {
        (column, row)
    } else {
        (row, column)
    };
    (row * 4 + column / 2, column % 2 * 16)
}

/// `ldmatrix` and `stmatrix`. Each thread gives the address of one row. A row of 4-bit integers
/// is widened to bytes.
pub(in crate::isa) fn transfer(l: &mut Lowering<'_, '_>) -> Lowered {
    l.whole_warp()?;
    let (stores, transposed, space) = (l.opcode() == "stmatrix", l.flag("trans"), l.space());
    let count = usize::from(l.require(&["x1", "x2", "x4"])?.as_bytes()[1] - b'0');
    let widens = !stores && !transposed && l.flag("m8n16");
    for modifier in if widens {
        ["s8", "s4"]
    } else {
        ["m8n8", "b16"]
    } {
        l.require(&[modifier])?;
    }
    if !matches!(space, None | Some(Space::Shared)) {
        return l.invalid("the matrix is in shared memory");
    }
    let address = l.address(usize::from(!stores), space)?;
    if stores {
        let values = l
            .elements(1, count)?
            .iter()
            .map(|value| l.read(value, Type::B32, Fit::Exact))
            .collect::<Lowered<Vec<_>>>()?;
        l.stage(&values);
    }
    let (space, address) = (address.space, l.effective(address));
    l.custom(None, &[address], move |block, inst, env| {
        let whole = inst.whole(inst.sources[0], space, 16);
        if !stores && !widens && block.load_matrices(&whole, count, transposed, env) {
            return Ok(());
        }
        for (first, matrix) in bits(block.active_warps)
            .flat_map(|warp| (0..count).map(move |matrix| (warp * WARP, matrix)))
        {
            let mut words = [0; WARP];
            if stores {
                words.copy_from_slice(&block.staged_row(matrix)[first..first + WARP]);
            }
            for row in 0..8 {
                let lane = first + matrix * 8 + row;
                let (address, mut halves) = (block.lane(inst.sources[0], lane), [[0; 2]; 8]);
                let holders: [_; 8] = std::array::from_fn(|column| holder(row, column, transposed));
                if stores {
                    halves = holders
                        .map(|(holder, shift)| ((words[holder] >> shift) as u16).to_le_bytes());
                    block.write_bytes(space, address, halves.as_flattened(), lane, env)?;
                } else {
                    if widens {
                        let mut packed = [0; 8];
                        block.read_bytes(space, address, 8, &mut packed, lane, env)?;
                        halves =
                            packed.map(|two| [two << 4, two].map(|top| (top as i8 >> 4) as u8));
                    } else {
                        block.read_bytes(
                            space,
                            address,
                            16,
                            halves.as_flattened_mut(),
                            lane,
                            env,
                        )?;
                    }
                    for ((holder, shift), half) in holders.into_iter().zip(halves) {
                        words[holder] |= u64::from(u16::from_le_bytes(half)) << shift;
                    }
                }
            }
            block.staged_row(matrix)[first..first + WARP].copy_from_slice(&words);
        }
        Ok(())
    });
    if stores {
        Ok(())
    } else {
        l.assign_staged(count, Type::B32)
    }
}

pub(in crate::isa) fn movmatrix(l: &mut Lowering<'_, '_>) -> Lowered {
    l.whole_warp()?;
    ["m8n8", "trans", "b16"]
        .into_iter()
        .try_for_each(|name| l.require(&[name]).map(drop))?;
    let sources = l.sources::<1>(Type::B32)?;
    let result = l.custom(Some(Class::Word), &sources, |block, inst, _| {
        block.set_each(&inst.result, &mut |block, lane| {
            let half = |index| {
                let (holder, shift) = holder(lane % WARP / 4, lane % 4 * 2 + index, true);
                block.lane(inst.sources[0], lane - lane % WARP + holder) >> shift & 0xFFFF
            };
            Ok(half(1) << 16 | half(0))
        })
    });
    l.assign(Type::B32, result)
}

//! `tensormap`, by which a kernel changes a tensor map or asks about it.

use crate::TensorElement;
use crate::exec::{WARP, bits};
use crate::ir::{Class, Reg};
use crate::isa::{Lowered, Lowering};
use crate::tensor_map::Field;
use crate::types::Type;

/// `tensormap.replace`.
pub(in crate::isa) fn replace(l: &mut Lowering<'_, '_>) -> Lowered {
    /// The elements in the order that PTX numbers them.
    const ELEMENTS: [TensorElement; 13] = {
        use TensorElement::*;
        [
            U8,
            U16,
            U32,
            S32,
            U64,
            S64,
            F16,
            F32,
            F32Flushing,
            F64,
            BF16,
            TF32,
            TF32Flushing,
        ]
    };
    l.require(&["tile"]).and_then(|_| l.require(&["b1024"]))?;
    let (space, class) = (
        l.space(),
        l.one_of(&["alloc_small", "alloc_large", "alloc_same"]),
    );
    let address = l.generic_address(0, space)?;
    let usual = l
        .statement
        .modifiers
        .contains(&"global_address")
        .then_some("alloc_small");
    if let Some(class @ ("alloc_small" | "alloc_large")) = class.or(usual) {
        let is_large = l.word((class == "alloc_large").into());
        set(l, address, Field::IS_LARGE, is_large, |value| value);
        if usual.is_none() {
            return Ok(());
        }
    }
    // Each field, its dimensions, what is taken off its value, and the highest constant if it is one.
    let Some((field, dimensions, bias, highest)) = l.take(|name| {
        Some(match name {
            "global_address" => (Field::ADDRESS, 0, 0, None),
            "rank" => (Field::RANK, 0, 0, None),
            "box_dim" => (Field::BOX_SIZE, 5, 1, None),
            "global_dim" => (Field::SIZE, 5, 1, None),
            "global_stride" => (Field::STRIDE, 5, 0, None),
            "element_stride" => (Field::STEP, 5, 1, None),
            "elemtype" => (Field::ELEMENT, 0, 0, Some(ELEMENTS.len() as u64 - 1)),
            "interleave_layout" => (Field::INTERLEAVE, 0, 0, Some(2)),
            "swizzle_mode" => (Field::SWIZZLE, 0, 0, Some(3)),
            "fill_mode" => (Field::FILL, 0, 0, Some(1)),
            _ => return None,
        })
    }) else {
        return l.invalid("it needs a field of the map");
    };
    let ty = l.ty(&[&[if field.bytes().len() == 8 {
        Type::B64
    } else {
        Type::B32
    }]])?;
    let dimension = if dimensions > 0 { l.literal(1)? } else { 0 };
    if dimension >= dimensions.max(1) {
        return l.invalid("a map has five dimensions");
    }
    let value = match highest {
        None => l.source(1 + usize::from(dimensions > 0), ty)?,
        Some(highest) => match l.literal(1)? {
            number if number > highest => {
                return l.invalid(format!("the highest value is {highest}"));
            }
            number if field == Field::ELEMENT => l.word(ELEMENTS[number as usize] as u32),
            number => l.word(number as u32),
        },
    };
    if (field, dimension) == (Field::STRIDE, 4) {
        return replace_fifth_stride(l, address, value);
    }
    // The bits that a real map has room for.
    let kept = match field {
        Field::STRIDE => (1 << 40) - 16,
        Field::STEP | Field::RANK => 7,
        _ => u64::MAX,
    };
    let stored = move |value: u64| value.wrapping_sub(bias) & kept;
    set(l, address, field.of(dimension as usize), value, stored);
    Ok(())
}

/// Sets a field of the map at `address` to what `stored` makes of the value.
fn set(
    l: &mut Lowering<'_, '_>,
    address: Reg,
    field: Field,
    value: Reg,
    stored: impl Fn(u64) -> u64 + Send + Sync + 'static,
) {
    let bytes = field.bytes();
    l.custom(None, &[address, value], move |block, inst, env| {
        block.active.lanes().try_for_each(|lane| {
            let [map, value] = [0, 1].map(|source| block.lane(inst.sources[source], lane));
            let (address, value) = (
                map.wrapping_add(bytes.start as u64),
                stored(value).to_le_bytes(),
            );
            block.write_bytes(None, address, &value[..bytes.len()], lane, env)
        })
    });
}

/// The outermost dimension has no stride. Where it would be, a map has the top four bits of the others.
fn replace_fifth_stride(l: &mut Lowering<'_, '_>, address: Reg, value: Reg) -> Lowered {
    l.custom(None, &[address, value], |block, inst, env| {
        for (lane, axis) in
            (block.active.lanes()).flat_map(|lane| (0..4).map(move |axis| (lane, axis)))
        {
            let [map, value] = [0, 1].map(|source| block.lane(inst.sources[source], lane));
            let (top, mut byte) = (
                map.wrapping_add(Field::STRIDE.of(axis).bytes().start as u64 + 4),
                [0],
            );
            block.read_bytes(None, top, 1, &mut byte, lane, env)?;
            byte[0] = byte[0] & 0xF | ((value >> (4 + 4 * axis)) as u8) << 4;
            block.write_bytes(None, top, &byte, lane, env)?;
        }
        Ok(())
    });
    Ok(())
}

/// `tensormap.cp_fenceproxy`, in which a warp copies a map to global memory.
pub(in crate::isa) fn publish(l: &mut Lowering<'_, '_>) -> Lowered {
    l.whole_warp()?;
    l.require(&["tensormap::generic"])
        .and_then(|_| l.require(&["release"]))?;
    l.require(crate::isa::memory::SCOPES)?;
    let (to, from) = (l.space(), l.space());
    let sources = [l.generic_address(0, to)?, l.generic_address(1, from)?];
    if l.literal(2)? != 128 {
        return l.invalid("it copies 128 bytes");
    }
    l.custom(None, &sources, |block, inst, env| {
        for warp in bits(block.active_warps) {
            let lane = warp * WARP + block.active.0[warp].trailing_zeros() as usize;
            let [to, from] = [0, 1].map(|source| block.lane(inst.sources[source], lane));
            for offset in (0..128).step_by(16) {
                let mut piece = [0; 16];
                block.read_bytes(None, from.wrapping_add(offset), 16, &mut piece, lane, env)?;
                block.write_bytes(None, to.wrapping_add(offset), &piece, lane, env)?;
            }
        }
        Ok(())
    });
    Ok(())
}

/// `tensormap.query`.
pub(in crate::isa) fn query(l: &mut Lowering<'_, '_>) -> Lowered {
    l.require(&["alloc_class_large"])
        .and_then(|_| l.require(&["b1024"]))?;
    let space = l.space();
    let map = l.generic_address(1, space)?;
    let address = l.offset(map, Field::IS_LARGE.bytes().start as u64);
    let is_large = l.custom(Some(Class::Pred), &[address], |block, inst, env| {
        block.set_each(&inst.result, &mut |block, lane| {
            let (address, mut byte) = (block.lane(inst.sources[0], lane), [0]);
            block.read_bytes(None, address, 1, &mut byte, lane, env)?;
            Ok(u64::from(byte[0] != 0))
        })
    });
    l.assign(Type::Pred, is_large)
}

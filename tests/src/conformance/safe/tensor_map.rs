//! Tensor maps.

use cuda_driver::{Code, Cuda, Grid, Result, Swizzle, TensorLayout};

use crate::conformance::{assert_code, assert_says, cases, stream};

cases![
    a_kernel_copies_a_tile_through_a_tensor_map,
    a_layout_that_the_copy_engine_lacks_is_refused,
];

/// Stores a tile of ones at (4, 1).
const STORE_TILE: &str = "
.version 8.0
.target sm_90
.address_size 64
.visible .entry store_tile(.param .align 64 .b8 map[128])
{
    .shared .align 128 .u32 tile[8];
    .reg .u64 %map;
    st.shared.v4.u32 [tile], {1, 1, 1, 1};
    st.shared.v4.u32 [tile + 16], {1, 1, 1, 1};
    fence.proxy.async;
    mov.u64 %map, map;
    cvta.param.u64 %map, %map;
    cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {4, 1}], [tile];
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;
    ret;
}";

fn a_kernel_copies_a_tile_through_a_tensor_map(cuda: &Cuda) -> Result<()> {
    let stream = stream(cuda)?;
    let (matrix, layout) = (stream.zeros::<u32>(32)?, TensorLayout::new([8, 4], [4, 2]));
    assert_says(
        matrix.slice(1..)?.tensor_map(&layout),
        "does not lie within 31",
    );
    let mut map = matrix.view().tensor_map(&layout)?;
    let kernel = stream
        .context()
        .load_ptx(STORE_TILE)?
        .function("store_tile")?;
    // SAFETY: the tile lies within the matrix.
    unsafe { stream.launch(&kernel, Grid::new(1, 1), (&mut map,))? };
    let expected = (0..32).map(|index| u32::from((1..3).contains(&(index / 8)) && index % 8 >= 4));
    assert_eq!(stream.download(&matrix)?, Vec::from_iter(expected));
    Ok(())
}

fn a_layout_that_the_copy_engine_lacks_is_refused(cuda: &Cuda) -> Result<()> {
    let matrix = stream(cuda)?.zeros::<u32>(4096)?;
    let layout = |tile| TensorLayout::new([64, 8], tile);
    let map = |layout| matrix.view().tensor_map(&layout);
    map(layout([32, 256]).with_swizzle(Swizzle::SPAN_128B))?;
    for wrong in [
        layout([0, 1]),
        layout([3, 1]),
        layout([4, 257]),
        layout([256, 256]),
        layout([4, 1]).with_strides([1, 65]),
        layout([32, 1]).with_swizzle(Swizzle::SPAN_64B),
    ] {
        assert_code(map(wrong), Code::INVALID_VALUE);
    }
    let misaligned = matrix.slice(1..)?.tensor_map(&layout([4, 1]));
    assert_code(misaligned, Code::INVALID_VALUE);
    Ok(())
}

//! The block on a device.

use cuda_driver::{Buffer, ByValue, Error, Grid, Queue, Result, Stream, StreamPool, View, ViewMut};

use crate::kernels::attention::Heads;
use crate::kernels::{attention, linear, rows};
use crate::{Model, Pool, Tensor, Weights};

const WARP: u32 = 32;
/// As in `linear.cu`.
const TILE: u32 = 16;

/// A model's kernels and weights, and the memory that it works in.
pub struct Block {
    /// The kernels of `rows.cu`. A test can replace one with another of its type.
    pub rows: rows::Kernels,
    /// Those of `attention.cu`.
    pub attention: attention::Kernels,
    /// Those of `linear.cu`.
    pub linear: linear::Kernels,
    weights: Weights<Buffer<f32>>,
    pool: Pool,
    width: u32,
    heads: u32,
    epsilon: f32,
}

impl Block {
    /// The most tokens in a sequence.
    pub const MOST_TOKENS: u32 = 64;

    /// Loads the kernels and the weights.
    pub fn new(stream: &Stream, model: &Model) -> Result<Self> {
        let Model {
            width,
            heads,
            hidden,
            epsilon,
            ref weights,
        } = *model;
        let widest =
            (width.saturating_mul(3).max(hidden)).max(heads.saturating_mul(Self::MOST_TOKENS));
        // Then no index in a kernel overflows.
        require(widest < 1 << 16, "the model is too wide")?;
        require(width > 0 && hidden > 0, "the model is empty")?;
        require(
            width.is_multiple_of(heads),
            "the heads must divide the width",
        )?;
        let upload = |values: &[f32], len: u32| {
            require(values.len() == len as usize, "a weight has the wrong size")?;
            stream.upload(values)
        };
        Ok(Self {
            rows: rows::Kernels::load(stream.context())?,
            attention: attention::Kernels::load(stream.context())?,
            linear: linear::Kernels::load(stream.context())?,
            weights: Weights {
                first_gain: upload(&weights.first_gain, width)?,
                qkv: upload(&weights.qkv, width * 3 * width)?,
                join: upload(&weights.join, width * width)?,
                second_gain: upload(&weights.second_gain, width)?,
                up: upload(&weights.up, width * hidden)?,
                down: upload(&weights.down, hidden * width)?,
            },
            pool: Pool::new(stream, 4, (Self::MOST_TOKENS * widest) as usize)?,
            width,
            heads,
            epsilon,
        })
    }

    /// Passes a sequence through the block, and waits for the result.
    pub fn run(&self, stream: &Stream, tokens: &[f32]) -> Result<Vec<f32>> {
        let (input, mut output) = (stream.upload(tokens)?, stream.allocate(tokens.len())?);
        self.forward(stream, output.view_mut(), input.view())?;
        stream.download(&output)
    }

    /// The same for one of many tasks, which waits for a free stream and then for the device.
    pub async fn serve(&self, streams: &StreamPool, tokens: &[f32]) -> Result<Vec<f32>> {
        let stream = &*streams.take_async().await?;
        let (input, mut output) = (stream.upload(tokens)?, stream.allocate(tokens.len())?);
        self.forward(stream, output.view_mut(), input.view())?;
        stream.await?;
        stream.download(&output)
    }

    /// Queues the block's eleven launches on a stream, or records them in a capture.
    pub fn forward(
        &self,
        queue: &impl Queue,
        output: ViewMut<f32>,
        input: View<f32>,
    ) -> Result<()> {
        let (tokens, weights) = (input.len() / self.width as usize, &self.weights);
        require(
            tokens * self.width as usize == input.len(),
            "the input is no whole number of tokens",
        )?;
        require(
            tokens <= Self::MOST_TOKENS as usize,
            "the sequence is too long",
        )?;
        require(
            output.len() == input.len(),
            "the output has another size than the input",
        )?;
        let (tokens, len) = (tokens as u32, input.len() as u32);

        let mut x = self.layer_norm(queue, input, &weights.first_gain)?;
        x = self.linear(queue, x, &weights.qkv, self.width, false)?;
        x = self.attend(queue, x, tokens)?;
        x = self.linear(queue, x, &weights.join, self.width, false)?;
        let mut middle = self.pool.take(len)?;
        self.add(queue, middle.view_mut(), input, x)?;

        let hidden = weights.up.len() as u32 / self.width;
        let mut x = self.layer_norm(queue, middle.view(), &weights.second_gain)?;
        x = self.linear(queue, x, &weights.up, self.width, true)?;
        x = self.linear(queue, x, &weights.down, hidden, false)?;
        self.add(queue, output, middle.view(), x)
    }

    fn layer_norm(
        &self,
        queue: &impl Queue,
        x: View<f32>,
        gain: &Buffer<f32>,
    ) -> Result<Tensor<'_>> {
        let mut out = self.pool.take(x.len() as u32)?;
        let grid = Grid::new(x.len() as u32 / self.width, WARP);
        let args = (out.view_mut(), x, gain, self.width, self.epsilon);
        // SAFETY: each block has a row of `x` and of `out`, and `gain` is as long as a row.
        unsafe { queue.launch(&self.rows.layer_norm, grid, args)? };
        Ok(out)
    }

    fn linear(
        &self,
        queue: &impl Queue,
        x: Tensor,
        weights: &Buffer<f32>,
        inputs: u32,
        has_gelu: bool,
    ) -> Result<Tensor<'_>> {
        let (rows, outputs) = (
            x.view().len() as u32 / inputs,
            weights.len() as u32 / inputs,
        );
        let mut out = self.pool.take(rows * outputs)?;
        let kernel = if has_gelu {
            &self.linear.linear_gelu
        } else {
            &self.linear.linear
        };
        let args = (out.view_mut(), x.view(), weights, rows, inputs, outputs);
        // SAFETY: the sizes are those of the three matrices.
        unsafe { queue.launch(kernel, Grid::covering((outputs, rows), (TILE, TILE)), args)? };
        Ok(out)
    }

    fn attend(&self, queue: &impl Queue, qkv: Tensor, tokens: u32) -> Result<Tensor<'_>> {
        let (count, size) = (self.heads, self.width / self.heads);
        let heads = ByValue(Heads {
            tokens,
            count,
            size,
        });
        let mut out = self.pool.take(tokens * self.width)?;
        let mut shares = self.pool.take(count * tokens * tokens)?;
        let (attention, qkv) = (&self.attention, qkv.view());
        // SAFETY: `qkv` has three rows for each token, and the other two have the sizes above.
        unsafe {
            let grid = Grid::covering((tokens, tokens, count), WARP);
            queue.launch(&attention.score, grid, (shares.view_mut(), qkv, heads))?;
            let grid = Grid::new(count * tokens, WARP);
            queue.launch(&self.rows.softmax, grid, (shares.view_mut(), tokens))?;
            let grid = Grid::covering((self.width, tokens), WARP);
            let args = (out.view_mut(), shares.view(), qkv, heads);
            queue.launch(&attention.mix, grid, args)?;
        }
        Ok(out)
    }

    fn add(&self, queue: &impl Queue, out: ViewMut<f32>, a: View<f32>, b: Tensor) -> Result<()> {
        let len = out.len() as u32;
        // SAFETY: all three are as long as the block's input.
        unsafe { queue.launch(&self.rows.add, Grid::linear(len), (out, a, b.view(), len)) }
    }
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Error::invalid(otherwise))
}

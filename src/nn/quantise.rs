//! Rows to 8 bits, each with its own scale.
//!
//! Transformers carry a few channels far larger than the rest, which would take the whole range.
//! So weights and inputs are both first turned by one Hadamard rotation. That spreads an outlier
//! over many channels, leaves every dot product as it was, and needs no calibration data.

use rten_simd::{
    Isa, SimdOp,
    ops::{BitOps, NumOps},
};

use super::Matrix;

/// The byte that stands for zero.
pub const ZERO: u8 = 128;
/// Channels are mixed with those a multiple of this away, which takes no vector shuffles.
const LANES: usize = 16;
/// Added to a small float, this leaves it rounded in the low byte.
const ROUNDER: f32 = (3 << 22) as f32;

/// Bytes within `limit` of [`ZERO`], and a scale for each row.
pub struct Quantise<'a> {
    pub x: &'a Matrix,
    pub limit: u8,
}

impl SimdOp for Quantise<'_> {
    type Output = (Vec<u8>, Vec<f32>);

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Self::Output {
        let Self { x, limit } = self;
        let (mut bytes, mut scales) = (vec![0; x.values().len()], Vec::with_capacity(x.height()));
        let mut rotated = vec![0.0; x.width()];
        for (row, bytes) in x.rows().zip(bytes.chunks_exact_mut(x.width())) {
            rotated.copy_from_slice(row);
            let gain = rotate(isa, &mut rotated);
            let mut peak = 0;
            for x in &rotated {
                peak = x.abs().to_bits().max(peak);
            }
            let steps = f32::from(limit) / f32::from_bits(peak).max(1e-20);
            for (byte, x) in bytes.iter_mut().zip(&rotated) {
                *byte = (x * steps + ROUNDER).to_bits() as u8 ^ ZERO;
            }
            scales.push((steps * gain).recip());
        }
        (bytes, scales)
    }
}

/// Walsh-Hadamard butterflies, as wide as divide the row. Returns how much longer they made it.
#[inline(always)]
fn rotate(isa: impl Isa, row: &mut [f32]) -> f32 {
    let (ops, mut half) = (isa.f32(), LANES);
    while row.len().is_multiple_of(2 * half) {
        for block in row.chunks_exact_mut(2 * half) {
            let (low, high) = block.split_at_mut(half);
            for (low, high) in low.chunks_exact_mut(ops.len()).zip(high.chunks_exact_mut(ops.len())) {
                let (a, b) = (ops.load(low), ops.load(high));
                ops.store(ops.add(a, b), low);
                ops.store(ops.sub(a, b), high);
            }
        }
        half *= 2;
    }
    ((half / LANES) as f32).sqrt()
}

/// Turns the integer sums of a product, held as the bits of `y`, back into floats.
pub struct Dequantise<'a> {
    pub y: &'a mut Matrix,
    pub row_scales: &'a [f32],
    pub column_scales: &'a [f32],
    pub bias: &'a [f32],
}

impl SimdOp for Dequantise<'_> {
    type Output = ();

    /// The compiler vectorises this for whichever instructions `dispatch` finds.
    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        for (row, row_scale) in self.y.rows_mut().zip(self.row_scales) {
            for ((y, column_scale), bias) in row.iter_mut().zip(self.column_scales).zip(self.bias) {
                *y = y.to_bits().cast_signed() as f32 * (row_scale * column_scale) + bias;
            }
        }
    }
}

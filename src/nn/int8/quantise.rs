//! Rows to 8 bits, each with its own scale.
//!
//! Transformers carry a few channels far larger than the rest, which would take the whole range.
//! So weights and inputs are both first turned by one Hadamard rotation. That spreads an outlier
//! over many channels, and leaves every dot product as it was.

use rten_simd::{
    Isa, SimdOp,
    ops::{BitOps, NumOps},
};

use super::kernel::{DEPTH, Group};

/// Channels are mixed in runs of this many, and then from run to run.
const LANES: usize = 16;
const LIMIT: f32 = 127.0;
/// Added to a small float, this leaves it rounded in the low byte.
const ROUNDER: f32 = (3 << 22) as f32;

/// A row for each plane of each row of the input. The planes of a row add up to it.
pub struct Quantised {
    groups: Vec<Group>,
    /// Each row's scale, and the sum of its bytes.
    totals: Vec<(f32, i32)>,
}

pub struct Row<'a> {
    pub groups: &'a [Group],
    pub scale: f32,
    pub sum: i32,
}

impl Quantised {
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        let rows = self.groups.chunks_exact(self.groups.len() / self.totals.len());
        rows.zip(&self.totals).map(|(groups, &(scale, sum))| Row { groups, scale, sum })
    }
}

pub struct Quantise<'a> {
    pub values: &'a [f32],
    /// What each channel is first multiplied by.
    pub factors: &'a [f32],
    pub planes: usize,
}

impl SimdOp for Quantise<'_> {
    type Output = Quantised;

    /// The compiler vectorises these loops for whichever instructions `dispatch` finds.
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Quantised {
        let width = self.factors.len();
        let (depth, rows) = (width.div_ceil(DEPTH), self.values.len() / width * self.planes);
        let (mut groups, mut totals) = (vec![[0; DEPTH]; rows * depth], Vec::with_capacity(rows));
        let mut rest = vec![0.0; width];
        for (row, planes) in self.values.chunks_exact(width).zip(groups.chunks_exact_mut(depth * self.planes)) {
            for ((scaled, x), factor) in rest.iter_mut().zip(row).zip(self.factors) {
                *scaled = x * factor;
            }
            let gain = Rotate(&mut rest).eval(isa);
            for plane in planes.chunks_exact_mut(depth) {
                let (mut peak, mut sum) = (0, 0);
                for x in &rest {
                    peak = x.abs().to_bits().max(peak);
                }
                let steps = LIMIT / f32::from_bits(peak).max(1e-20);
                let step = steps.recip();
                for (byte, x) in plane.as_flattened_mut().iter_mut().zip(&mut rest) {
                    let rounded = *x * steps + ROUNDER;
                    *byte = rounded.to_bits() as i8;
                    *x -= (rounded - ROUNDER) * step;
                    sum += i32::from(*byte);
                }
                totals.push((step / gain, sum));
            }
        }
        Quantised { groups, totals }
    }
}

/// Walsh-Hadamard butterflies, as wide as divide the row. Doing it twice gives the row back, but
/// for its length: the output is how much longer each pass makes it.
pub struct Rotate<'a>(pub &'a mut [f32]);

impl SimdOp for Rotate<'_> {
    type Output = f32;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> f32 {
        if !self.0.len().is_multiple_of(LANES) {
            return 1.0;
        }
        for run in self.0.as_chunks_mut().0 {
            *run = butterflies::<8>(butterflies::<4>(butterflies::<2>(butterflies::<1>(*run))));
        }
        let (ops, mut half) = (isa.f32(), LANES);
        while self.0.len().is_multiple_of(2 * half) {
            for block in self.0.chunks_exact_mut(2 * half) {
                let (low, high) = block.split_at_mut(half);
                for (low, high) in low.chunks_exact_mut(ops.len()).zip(high.chunks_exact_mut(ops.len())) {
                    let (a, b) = (ops.load(low), ops.load(high));
                    ops.store(ops.add(a, b), low);
                    ops.store(ops.sub(a, b), high);
                }
            }
            half *= 2;
        }
        (half as f32).sqrt()
    }
}

#[inline(always)]
fn butterflies<const HALF: usize>(run: [f32; LANES]) -> [f32; LANES] {
    let mut mixed = [0.0; LANES];
    for at in 0..LANES {
        mixed[at] = run[at ^ HALF] + run[at] * if at & HALF == 0 { 1.0 } else { -1.0 };
    }
    mixed
}

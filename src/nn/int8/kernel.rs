//! The inner loops of the int8 product: one plain, and two for x86, chosen at run time.
//!
//! They are ours because rten-gemm's saturate on AVX2 unless weights give up a bit, and hide the
//! packed weights, which also serve as the embedding table.

use super::{Int8Weights, quantise::Quantised};
use crate::nn::matrix::Columns;

/// The outputs, the rows and the inputs that one step multiplies.
pub const PANEL: usize = 32;
pub const TILE: usize = 8;
pub const DEPTH: usize = 4;
/// Weights are kept this much too high, since VNNI takes one unsigned operand.
const OFFSET: u8 = 128;

pub type Group = [i8; DEPTH];
type Sums = [i32; PANEL];

/// The next [`DEPTH`] weights of each output in a panel.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Line([[u8; DEPTH]; PANEL]);

impl Line {
    pub fn set(&mut self, output: usize, group: Group) {
        self.0[output] = group.map(|weight| weight.cast_unsigned() ^ OFFSET);
    }

    pub fn get(&self, output: usize) -> Group {
        self.0[output].map(|byte| (byte ^ OFFSET).cast_signed())
    }
}

/// Only [`Kernel::available`] makes one, so holding it shows that the CPU can run it.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(Instructions);

#[derive(Clone, Copy, Debug)]
enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Vnni,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Plain,
}

impl Kernel {
    /// The fastest comes first.
    pub fn available() -> impl Iterator<Item = Self> {
        let all = [
            #[cfg(target_arch = "x86_64")]
            (Instructions::Vnni, is_x86_feature_detected!("avx512vnni")),
            #[cfg(target_arch = "x86_64")]
            (Instructions::Avx2, is_x86_feature_detected!("avx2")),
            (Instructions::Plain, true),
        ];
        all.into_iter().filter_map(|(instructions, present)| present.then_some(Self(instructions)))
    }

    pub fn best() -> Self {
        Self::available().next().expect("the plain kernel runs anywhere")
    }

    pub fn multiply(self, weights: &Int8Weights, x: &[Quantised], y: &mut Columns) {
        match self.0 {
            // SAFETY: `available` found these instructions.
            #[cfg(target_arch = "x86_64")]
            Instructions::Vnni => unsafe { x86::with_vnni(weights, x, y) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { x86::with_avx2(weights, x, y) },
            Instructions::Plain => by_tiles(weights, x, y, 0, |panel, x, sums, _| plain(panel, x, sums)),
        }
    }
}

/// Calls `tile` on each panel and piece of `x`, with the share of the next panel that it should
/// prefetch, and scales its sums into `y`. The sums may have been made with weights `offset` too high.
#[inline(always)]
fn by_tiles(
    weights: &Int8Weights,
    x: &[Quantised],
    y: &mut Columns,
    offset: i32,
    tile: impl Fn(&[Line], &[Group], &mut [Sums], (usize, usize)),
) {
    let mut sums = [[0; PANEL]; TILE];
    for first in y.range.clone().step_by(PANEL) {
        let scales = &weights.scales[first..y.range.end.min(first + PANEL)];
        for (index, (piece, rows)) in x.iter().zip(y.rows.chunks_mut(TILE / weights.planes)).enumerate() {
            tile(weights.panel(first), piece.groups(), &mut sums[..piece.rows().len()], (index, x.len()));
            for (at, (plane, sums)) in piece.rows().zip(&sums).enumerate() {
                let (row, excess) = (&mut rows[at / weights.planes][first - y.range.start..], offset * plane.sum);
                for ((y, sum), scale) in row.iter_mut().zip(sums).zip(scales) {
                    *y += (sum - excess) as f32 * (plane.scale * scale);
                }
            }
        }
    }
}

fn plain(panel: &[Line], x: &[Group], sums: &mut [Sums]) {
    for (sums, row) in sums.iter_mut().zip(x.chunks_exact(panel.len())) {
        *sums = [0; PANEL];
        for (line, group) in panel.iter().zip(row) {
            for (output, sum) in sums.iter_mut().enumerate() {
                *sum += line.get(output).iter().zip(group).map(|(&w, &x)| i32::from(w) * i32::from(x)).sum::<i32>();
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{arch::x86_64::*, array::from_fn};

    use bytemuck::cast;

    use super::*;
    use crate::nn::for_count;

    #[target_feature(enable = "avx512vnni")]
    pub fn with_vnni(weights: &Int8Weights, x: &[Quantised], y: &mut Columns) {
        by_tiles(weights, x, y, OFFSET.into(), |panel, x, sums, share| {
            for_count!(sums.len(), vnni(panel, x, sums, share), 1 2 3 4 5 6 7 8);
        });
    }

    #[target_feature(enable = "avx512vnni")]
    #[inline]
    fn vnni<const ROWS: usize>(panel: &[Line], x: &[Group], sums: &mut [Sums], (share, shares): (usize, usize)) {
        let rows: [&[Group]; ROWS] = from_fn(|row| &x[row * panel.len()..][..panel.len()]);
        let mut totals = [[_mm512_setzero_si512(); 2]; ROWS];
        let stride = size_of::<Line>() / shares;
        let ahead = panel.as_ptr_range().end.cast::<i8>().wrapping_add(share * stride * panel.len());
        for at in 0..panel.len() {
            _mm_prefetch::<_MM_HINT_T1>(ahead.wrapping_add(at * stride));
            let weights: [__m512i; 2] = cast(panel[at].0);
            for row in 0..ROWS {
                let group = _mm512_set1_epi32(cast(rows[row][at]));
                totals[row] = [0, 1].map(|half| _mm512_dpbusd_epi32(totals[row][half], weights[half], group));
            }
        }
        sums.iter_mut().zip(totals).for_each(|(sums, totals)| *sums = cast(totals));
    }

    #[target_feature(enable = "avx2")]
    pub fn with_avx2(weights: &Int8Weights, x: &[Quantised], y: &mut Columns) {
        by_tiles(weights, x, y, 0, |panel, x, sums, _| {
            for quarter in 0..4 {
                for_count!(sums.len(), avx2(panel, x, sums, quarter), 1 2 3 4 5 6 7 8);
            }
        });
    }

    /// Each weight gives its sign to the input, so that a pair of products cannot overflow 16 bits.
    #[target_feature(enable = "avx2")]
    #[inline]
    fn avx2<const ROWS: usize>(panel: &[Line], x: &[Group], sums: &mut [Sums], quarter: usize) {
        let rows: [&[Group]; ROWS] = from_fn(|row| &x[row * panel.len()..][..panel.len()]);
        let mut totals = [_mm256_setzero_si256(); ROWS];
        for at in 0..panel.len() {
            let bytes: __m256i = cast(panel[at].0.as_chunks::<8>().0[quarter]);
            let weights = _mm256_xor_si256(bytes, _mm256_set1_epi8(OFFSET.cast_signed()));
            let sizes = _mm256_abs_epi8(weights);
            for row in 0..ROWS {
                let signed = _mm256_sign_epi8(_mm256_set1_epi32(cast(rows[row][at])), weights);
                let products = _mm256_madd_epi16(_mm256_maddubs_epi16(sizes, signed), _mm256_set1_epi16(1));
                totals[row] = _mm256_add_epi32(totals[row], products);
            }
        }
        sums.iter_mut().zip(totals).for_each(|(sums, totals)| sums.as_chunks_mut::<8>().0[quarter] = cast(totals));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::Matrix;

    #[test]
    fn every_kernel_of_this_cpu_gives_the_same_bits() {
        let mut rng = fastrand::Rng::with_seed(4);
        for round in 0..40 {
            let (inputs, planes) = (rng.usize(1..300), rng.usize(1..=2));
            // The largest products, all of one sign, are the ones that could saturate.
            let mut fill = |rows: usize| {
                let value = |_| if round % 8 == 0 { -1.0 } else { rng.f32() - 0.5 };
                Matrix::new(inputs, (0..rows * inputs).map(value).collect())
            };
            let (weights, x) = (Int8Weights::new(&fill(1 + 2 * round), planes, None), fill(1 + round % 19));
            let product = |kernel: Kernel| {
                let mut y = Matrix::zeros(x.height(), weights.scales.len());
                y.fill_columns(PANEL, |columns| kernel.multiply(&weights, &weights.quantise(&x), columns));
                y
            };
            for kernel in Kernel::available() {
                assert_eq!(product(kernel), product(Kernel(Instructions::Plain)), "{kernel:?}");
            }
        }
    }
}

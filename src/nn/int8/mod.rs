//! Matrix products in 8 bits. The sums are exact, so every CPU gets the same ones.

mod kernel;
mod quantise;

use rten_simd::SimdOp;

use self::{
    kernel::{DEPTH, Kernel, Line, PANEL, TILE},
    quantise::{Quantise, Quantised, Rotate},
};
use super::{Matrix, matrix::Columns};

/// Weights in panels of [`PANEL`] outputs, each laid out in the order that the kernel reads it.
pub struct Int8Weights {
    /// What each input is multiplied by, and its weights were divided by.
    factors: Vec<f32>,
    lines: Vec<Line>,
    scales: Vec<f32>,
    /// How many bytes stand for each input value: one, or two for nearly 16 bits.
    planes: usize,
}

/// Each column's share of the sum of squares, with a floor for one that happens to be quiet.
fn powers(x: &Matrix) -> Vec<f32> {
    let mut sums = vec![1e-20; x.width()];
    x.rows().for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x));
    let mean = sums.iter().sum::<f32>() / x.width() as f32;
    sums.into_iter().map(|sum| sum / mean + 0.01).collect()
}

impl Int8Weights {
    pub const PANEL: usize = PANEL;

    /// `weight` has a row for each output. An input that is far larger than the rest magnifies the
    /// rounding of its weights, so given `typical` inputs, some of its size is moved to them.
    pub fn new(weight: &Matrix, planes: usize, typical: Option<&Matrix>) -> Self {
        let (inputs, depth) = (weight.width(), weight.width().div_ceil(DEPTH));
        let balance = |x| powers(weight).into_iter().zip(powers(x)).map(|(w, x)| (w / x).sqrt().sqrt()).collect();
        let factors: Vec<f32> = typical.map_or_else(|| vec![1.0; inputs], balance);
        let inverses: Vec<f32> = factors.iter().map(|factor| factor.recip()).collect();
        let mut lines = vec![Line::default(); weight.height().div_ceil(PANEL) * depth];
        let mut scales = Vec::with_capacity(weight.height());
        for (panel, values) in lines.chunks_exact_mut(depth).zip(weight.values().chunks(PANEL * inputs)) {
            for (output, row) in (Quantise { values, factors: &inverses, planes: 1 }).dispatch().rows().enumerate() {
                panel.iter_mut().zip(row.groups).for_each(|(line, &group)| line.set(output, group));
                scales.push(row.scale);
            }
        }
        Self { factors, lines, scales, planes }
    }

    fn panel(&self, output: usize) -> &[Line] {
        let depth = self.factors.len().div_ceil(DEPTH);
        &self.lines[output / PANEL * depth..][..depth]
    }

    /// One output's weights, as nearly as they were kept.
    pub fn row(&self, output: usize) -> Vec<f32> {
        let bytes = self.panel(output).iter().flat_map(|line| line.get(output % PANEL));
        let mut row: Vec<f32> =
            bytes.take(self.factors.len()).map(|byte| f32::from(byte) * self.scales[output]).collect();
        let gain = Rotate(&mut row).dispatch();
        row.iter_mut().zip(&self.factors).for_each(|(x, factor)| *x *= factor / gain);
        row
    }

    /// The input of a product, as a piece for each tile of rows.
    pub fn quantise(&self, x: &Matrix) -> Vec<Quantised> {
        let (factors, planes) = (&self.factors[..], self.planes);
        assert_eq!(x.width(), factors.len());
        super::spread(x.values().chunks(TILE / planes * x.width()), |values| {
            Quantise { values, factors, planes }.dispatch()
        })
    }

    /// Adds the product to some columns, which start at a panel.
    pub fn multiply(&self, x: &[Quantised], y: &mut Columns) {
        Kernel::best().multiply(self, x, y);
    }
}

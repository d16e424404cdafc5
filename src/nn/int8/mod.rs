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
    inputs: usize,
    lines: Vec<Line>,
    scales: Vec<f32>,
    /// How many bytes stand for each input value: one, or two for nearly 16 bits.
    planes: usize,
}

impl Int8Weights {
    pub const PANEL: usize = PANEL;

    /// `weight` has a row for each output.
    pub fn new(weight: &Matrix, planes: usize) -> Self {
        let (inputs, depth) = (weight.width(), weight.width().div_ceil(DEPTH));
        let mut lines = vec![Line::default(); weight.height().div_ceil(PANEL) * depth];
        let mut scales = Vec::with_capacity(weight.height());
        for (panel, values) in lines.chunks_exact_mut(depth).zip(weight.values().chunks(PANEL * inputs)) {
            for (output, row) in (Quantise { values, width: inputs, planes: 1 }).dispatch().rows().enumerate() {
                panel.iter_mut().zip(row.groups).for_each(|(line, &group)| line.set(output, group));
                scales.push(row.scale);
            }
        }
        Self { inputs, lines, scales, planes }
    }

    fn panel(&self, output: usize) -> &[Line] {
        let depth = self.inputs.div_ceil(DEPTH);
        &self.lines[output / PANEL * depth..][..depth]
    }

    /// One output's weights, as nearly as they were kept.
    pub fn row(&self, output: usize) -> Vec<f32> {
        let bytes = self.panel(output).iter().flat_map(|line| line.get(output % PANEL));
        let mut row: Vec<f32> = bytes.take(self.inputs).map(|byte| f32::from(byte) * self.scales[output]).collect();
        let gain = Rotate(&mut row).dispatch();
        row.iter_mut().for_each(|x| *x /= gain);
        row
    }

    /// The input of a product, as a piece for each tile of rows.
    pub fn quantise(&self, x: &Matrix) -> Vec<Quantised> {
        let (width, planes) = (x.width(), self.planes);
        assert_eq!(width, self.inputs);
        super::spread(x.values().chunks(TILE / planes * width), |values| Quantise { values, width, planes }.dispatch())
    }

    /// Adds the product to some columns, which start at a panel.
    pub fn multiply(&self, x: &[Quantised], y: &mut Columns) {
        Kernel::best().multiply(self, x, y);
    }
}

use std::ops::Range;

use rten_gemm::{GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::NdTensorView;

use super::{Matrix, linear::F32, softmax};

/// One attention layer's cache, with a row for each position and the heads side by side.
#[derive(Clone)]
pub struct KeyValues {
    keys: Matrix,
    values: Matrix,
    head_dim: usize,
}

impl KeyValues {
    pub fn new(heads: usize, head_dim: usize) -> Self {
        let empty = Matrix::zeros(0, heads * head_dim);
        Self { keys: empty.clone(), values: empty, head_dim }
    }

    pub fn positions(&self) -> usize {
        self.keys.height()
    }

    /// Appends the keys and values with which each row ends.
    pub fn append(&mut self, rows: &Matrix) {
        let width = self.keys.width();
        self.keys.extend(rows.rows().map(|row| &row[row.len() - 2 * width..][..width]));
        self.values.extend(rows.rows().map(|row| &row[row.len() - width..]));
    }

    pub fn keep(&mut self, positions: Range<usize>) {
        self.keys.keep(positions.clone());
        self.values.keep(positions);
    }

    /// Attends from the `heads` queries with which each row begins. Neighbouring heads share keys
    /// if the cache has fewer. `bias` gets a head, a row and that query's scores to adjust.
    pub fn attend(&self, queries: &Matrix, heads: usize, bias: impl Fn(usize, usize, &mut [f32])) -> Matrix {
        let (dim, rows) = (self.head_dim, queries.height());
        let columns = |head: usize| head * dim..(head + 1) * dim;
        let group = heads * dim / self.keys.width();
        let mut output = Matrix::zeros(rows, heads * dim);
        let (mut scores, mut mixed) = (Matrix::zeros(rows, self.positions()), Matrix::zeros(rows, dim));
        for head in 0..heads {
            let (keys, values) = (self.keys.columns(columns(head / group)), self.values.columns(columns(head / group)));
            multiply(&mut scores, queries.columns(columns(head)), keys.transposed(), (dim as f32).sqrt().recip());
            for (row, scores) in scores.rows_mut().enumerate() {
                bias(head, row, scores);
                softmax(scores);
            }
            multiply(&mut mixed, scores.columns(0..self.positions()), values, 1.0);
            output.rows_mut().zip(mixed.rows()).for_each(|(row, mixed)| row[columns(head)].copy_from_slice(mixed));
        }
        output
    }

    /// Attends from the newest positions, each seeing itself and what came before.
    pub fn attend_causally(&self, queries: &Matrix, heads: usize) -> Matrix {
        let past = self.positions() - queries.height();
        self.attend(queries, heads, |_, row, scores| scores[past + row + 1..].fill(f32::NEG_INFINITY))
    }
}

fn multiply(product: &mut Matrix, a: NdTensorView<f32, 2>, b: NdTensorView<f32, 2>, alpha: f32) {
    let options = GemmOptions { alpha, ..Default::default() };
    F32.with(|gemm| gemm.gemm(product.values_mut(), GemmInputA::Unpacked(a), GemmInputB::Unpacked(b), options))
        .expect("shapes match");
}

use std::ops::{AddAssign, Range};

use rten_simd::{SimdOp, SimdUnaryOp};
use rten_tensor::NdTensorView;
use rten_vecmath::{Gelu, MaxNum, Softmax};

/// Rows of equal width. A mismatch of shapes is our own bug, and panics.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    width: usize,
    values: Vec<f32>,
}

impl Matrix {
    pub fn new(width: usize, values: Vec<f32>) -> Self {
        assert!(values.len().is_multiple_of(width), "{} values do not fill rows of {width}", values.len());
        Self { width, values }
    }

    pub fn zeros(height: usize, width: usize) -> Self {
        Self::new(width, vec![0.0; height * width])
    }

    pub fn from_rows<'a>(width: usize, rows: impl IntoIterator<Item = &'a [f32]>) -> Self {
        let mut matrix = Self::zeros(0, width);
        matrix.extend(rows);
        matrix
    }

    pub fn height(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.width..][..self.width]
    }

    pub fn rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.width)
    }

    pub fn rows_mut(&mut self) -> std::slice::ChunksExactMut<'_, f32> {
        self.values.chunks_exact_mut(self.width)
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self::new(self.width, self.values[rows.start * self.width..rows.end * self.width].to_vec())
    }

    pub fn extend<'a>(&mut self, rows: impl IntoIterator<Item = &'a [f32]>) {
        let rows = rows.into_iter();
        self.values.reserve(rows.size_hint().0 * self.width);
        for row in rows {
            assert_eq!(row.len(), self.width);
            self.values.extend_from_slice(row);
        }
    }

    /// Drops the rows outside this range.
    pub fn keep(&mut self, rows: Range<usize>) {
        self.values.truncate(rows.end * self.width);
        self.values.drain(..rows.start * self.width);
    }

    /// Adds rows of zeros above and below.
    pub fn padded(mut self, (above, below): (usize, usize)) -> Self {
        self.values.splice(..0, std::iter::repeat_n(0.0, above * self.width));
        self.values.resize(self.values.len() + below * self.width, 0.0);
        self
    }

    /// The mean of each run of `size` rows.
    pub fn pooled(&self, size: usize) -> Self {
        let mut pooled = Self::zeros(self.height() / size, self.width);
        for (sum, run) in pooled.rows_mut().zip(self.values.chunks_exact(size * self.width)) {
            run.chunks_exact(self.width).for_each(|row| add(sum, row));
            sum.iter_mut().for_each(|x| *x /= size as f32);
        }
        pooled
    }

    pub fn add_to_rows(&mut self, vector: &[f32]) {
        self.rows_mut().for_each(|row| add(row, vector));
    }

    pub fn gelu(mut self) -> Self {
        Gelu {}.map_mut(&mut self.values);
        self
    }

    pub fn relu(mut self) -> Self {
        self.values.iter_mut().for_each(|x| *x = x.max(0.0));
        self
    }

    /// Some of the columns, without a copy.
    pub(super) fn columns(&self, columns: Range<usize>) -> NdTensorView<'_, f32, 2> {
        NdTensorView::from_data([self.height(), self.width], self.values.as_slice()).slice((.., columns))
    }
}

impl AddAssign<&Matrix> for Matrix {
    fn add_assign(&mut self, other: &Matrix) {
        add(&mut self.values, &other.values);
    }
}

fn add(sum: &mut [f32], term: &[f32]) {
    assert_eq!(sum.len(), term.len());
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
}

/// The first index of the largest value.
pub fn argmax(values: &[f32]) -> usize {
    let max = MaxNum::new(values).dispatch();
    values.iter().position(|&x| x == max).unwrap_or(0)
}

pub fn softmax(values: &mut [f32]) {
    Softmax::new_mut(values).dispatch();
}

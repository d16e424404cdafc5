use std::ops::{AddAssign, Range};

use anyhow::Result;
use candle_core::{D, Device, Tensor};
use rten_simd::SimdOp;
use rten_tensor::NdTensorView;
use rten_vecmath::{MaxNum, Softmax};

/// Work is cut finer than the threads, so that a thread that loses its core holds little up.
const PARTS_PER_THREAD: usize = 4;

/// The same columns of every row.
pub(super) struct Columns<'a> {
    pub range: Range<usize>,
    pub rows: Vec<&'a mut [f32]>,
}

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

    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        Self::from_rows(self.width, rows.into_iter().map(|index| self.row(index)))
    }

    pub fn extend<'a>(&mut self, rows: impl IntoIterator<Item = &'a [f32]>) {
        let rows = rows.into_iter();
        self.values.reserve(rows.size_hint().0 * self.width);
        for row in rows {
            assert_eq!(row.len(), self.width);
            self.values.extend_from_slice(row);
        }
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

    /// Lets the worker's threads write the columns, each taking a multiple of `unit` at a time.
    pub(super) fn fill_columns(&mut self, unit: usize, fill: impl Fn(&mut Columns) + Send + Sync) {
        let (width, threads) = (self.width, rayon::current_num_threads());
        let size = width.div_ceil(if threads == 1 { 1 } else { threads * PARTS_PER_THREAD }).next_multiple_of(unit);
        let part = |start| Columns { range: start..width.min(start + size), rows: Vec::with_capacity(self.height()) };
        let mut parts: Vec<Columns> = (0..width).step_by(size).map(part).collect();
        for row in self.rows_mut() {
            parts.iter_mut().zip(row.chunks_mut(size)).for_each(|(part, piece)| part.rows.push(piece));
        }
        super::spread(parts.iter_mut(), fill);
    }

    pub(super) fn view(&self) -> NdTensorView<'_, f32, 2> {
        NdTensorView::from_data([self.height(), self.width], self.values.as_slice())
    }

    /// A tensor of any rank, with its last dimension as the width.
    pub(super) fn from_tensor(tensor: &Tensor) -> Result<Self> {
        Ok(Self::new(tensor.dim(D::Minus1)?, tensor.flatten_all()?.to_vec1()?))
    }

    pub(super) fn to_tensor(&self, device: &Device) -> Result<Tensor> {
        Ok(Tensor::from_slice(&self.values, (self.height(), self.width), device)?)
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

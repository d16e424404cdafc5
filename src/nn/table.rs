//! Rows that are both looked up and scored.
//!
//! Embeddings and codes share a large mean, which would take up much of int8's range and decides
//! nothing. So it is taken out first.

use anyhow::Result;

use super::{Arithmetic, Linear, Matrix, argmax};

/// An embedding table with a tied head.
pub struct Table {
    scores: Linear,
    rows: Rows,
}

enum Rows {
    Kept(Matrix),
    /// `scores` gives them back, less this.
    Mean(Vec<f32>),
}

/// Subtracts the mean row from each, and returns it.
fn centre(rows: &mut Matrix) -> Vec<f32> {
    let mean = rows.pooled(rows.height()).values().to_vec();
    rows.add_to_rows(&mean.iter().map(|x| -x).collect::<Vec<_>>());
    mean
}

fn plus(row: Vec<f32>, mean: &[f32]) -> Vec<f32> {
    row.into_iter().zip(mean).map(|(x, mean)| x + mean).collect()
}

impl Table {
    pub fn new(
        mut rows: Matrix,
        bias: Option<Vec<f32>>,
        arithmetic: &Arithmetic,
        typical: Option<&Matrix>,
    ) -> Result<Self> {
        let mean = matches!(arithmetic, Arithmetic::Int8 { .. }).then(|| centre(&mut rows));
        Ok(Self {
            scores: Linear::fitted(&rows, bias, arithmetic, typical)?,
            rows: mean.map_or(Rows::Kept(rows), Rows::Mean),
        })
    }

    /// A table of which only the first few rows are ever scored.
    pub fn scoring_first(count: usize, rows: Matrix) -> Result<Self> {
        Ok(Self { scores: Linear::new(&rows.select(0..count), None, &Arithmetic::F32)?, rows: Rows::Kept(rows) })
    }

    pub fn row(&self, index: usize) -> Vec<f32> {
        match &self.rows {
            Rows::Kept(rows) => rows.row(index).to_vec(),
            Rows::Mean(mean) => plus(self.scores.int8_row(index).expect("only int8 tables drop their rows"), mean),
        }
    }

    /// In int8, each row of scores is off by a constant, which no softmax or argmax sees.
    pub fn score(&self, x: &Matrix) -> Matrix {
        self.scores.forward(x)
    }
}

pub struct Codebook {
    /// Each code `c` scores `x·c − ‖c‖²/2`, which is largest for the nearest.
    centred: Table,
    /// What rounding left out of `centred`. Codes lie too close together for 8 bits to tell apart.
    rest: Table,
    mean: Vec<f32>,
}

impl Codebook {
    pub fn new(mut codes: Matrix, arithmetic: &Arithmetic) -> Result<Self> {
        let (mean, arithmetic) = (centre(&mut codes), arithmetic.fine());
        let bias = codes.rows().map(|code| code.iter().map(|x| x * x).sum::<f32>() / -2.0).collect();
        let centred = Table::new(codes.clone(), Some(bias), &arithmetic, None)?;
        for (index, code) in codes.rows_mut().enumerate() {
            code.iter_mut().zip(centred.row(index)).for_each(|(x, kept)| *x -= kept);
        }
        Ok(Self { centred, rest: Table::new(codes, None, &arithmetic, None)?, mean })
    }

    pub fn nearest(&self, mut x: Matrix) -> Vec<usize> {
        x.add_to_rows(&self.mean.iter().map(|x| -x).collect::<Vec<_>>());
        let mut scores = self.centred.score(&x);
        scores += &self.rest.score(&x);
        scores.rows().map(argmax).collect()
    }

    pub fn code(&self, index: usize) -> Vec<f32> {
        plus(plus(self.centred.row(index), &self.rest.row(index)), &self.mean)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_far_from_zero_are_given_back_and_told_apart_in_int8() {
        let mut rng = fastrand::Rng::with_seed(6);
        let rows = Matrix::new(192, (0..70 * 192).map(|at| (at % 192) as f32 + rng.f32()).collect());
        let table = Table::new(rows.clone(), None, &Arithmetic::INT8, Some(&rows)).unwrap();
        let codebook = Codebook::new(rows.clone(), &Arithmetic::INT8).unwrap();
        for (index, row) in rows.rows().enumerate() {
            for kept in [table.row(index), codebook.code(index)] {
                assert!(row.iter().zip(kept).all(|(exact, kept)| (exact - kept).abs() < 0.02));
            }
        }
        assert_eq!(codebook.nearest(rows), (0..70).collect::<Vec<_>>());
    }
}

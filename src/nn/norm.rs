use anyhow::Result;
use rten_simd::SimdOp;
use rten_vecmath::{Normalize, NormalizeOptions, Sum, SumSquareSub};

use super::{Matrix, Weights};

/// LayerNorm, or RMSNorm, which has no bias and leaves the mean in.
pub struct Norm {
    weight: Vec<f32>,
    bias: Option<Vec<f32>>,
    epsilon: f32,
}

impl Norm {
    pub fn layer(weights: &Weights, width: usize) -> Result<Self> {
        Ok(Self { bias: Some(weights.vector("bias", width)?), ..Self::rms(weights, width, 1e-5)? })
    }

    pub fn rms(weights: &Weights, width: usize, epsilon: f32) -> Result<Self> {
        Ok(Self { weight: weights.vector("weight", width)?, bias: None, epsilon })
    }

    pub fn scale(&mut self, gains: &[f32]) {
        self.weight.iter_mut().zip(gains).for_each(|(weight, gain)| *weight *= gain);
    }

    pub fn apply(&self, row: &mut [f32]) {
        let len = row.len() as f32;
        let mean = if self.bias.is_some() { Sum::new(row).dispatch() / len } else { 0.0 };
        let options = NormalizeOptions {
            pre_scale_bias: mean,
            scale: (SumSquareSub::new(row, mean).dispatch() / len + self.epsilon).sqrt().recip(),
            element_scale: Some(&self.weight),
            bias: 0.0,
            element_bias: self.bias.as_deref(),
        };
        Normalize::new_mut(row, options).dispatch();
    }

    pub fn forward(&self, x: &Matrix) -> Matrix {
        let mut y = x.clone();
        y.rows_mut().for_each(|row| self.apply(row));
        y
    }
}

//! The linear layer, where nearly all the time goes: exact in f32, or quantised to int8.

use anyhow::Result;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, GemmUninitOptions, PackedBMatrix, QuantParams};
use rten_simd::SimdOp;
use rten_tensor::NdTensorView;
use rten_vecmath::ExtendInit;

use super::{
    Matrix, Weights,
    quantise::{Dequantise, Quantise, ZERO},
};
use crate::config::Precision;

thread_local! {
    pub(super) static F32: GemmExecutor = GemmExecutor::new();
    static INT8: GemmExecutor<u8, i8, i32> = GemmExecutor::new();
}

enum Packed {
    F32(PackedBMatrix<f32>),
    /// With a scale for each output.
    Int8(PackedBMatrix<i8>, Vec<f32>),
}

pub struct Linear {
    weight: Packed,
    bias: Vec<f32>,
}

impl Linear {
    /// `weight` has a row for each output.
    pub fn new(weight: &Matrix, bias: Option<Vec<f32>>, precision: Precision) -> Self {
        let bias = bias.unwrap_or_else(|| vec![0.0; weight.height()]);
        let weight = match precision {
            Precision::F32 => {
                Packed::F32(F32.with(|gemm| gemm.prepack_b(weight.columns(0..weight.width()).transposed())))
            }
            Precision::Int8 => INT8.with(|gemm| {
                // Without VNNI, x86 adds pairs of products in 16 bits, which only 7-bit weights cannot overflow.
                let (bytes, scales) =
                    Quantise { x: weight, limit: if gemm.may_saturate() { 63 } else { 127 } }.dispatch();
                let values: Vec<i8> = bytes.into_iter().map(|byte| (byte ^ ZERO).cast_signed()).collect();
                let values = NdTensorView::from_data([weight.height(), weight.width()], values.as_slice());
                Packed::Int8(gemm.prepack_b(values.transposed()), scales)
            }),
        };
        Self { weight, bias }
    }

    /// Loads `weight` and `bias`.
    pub fn load(weights: &Weights, outputs: usize, inputs: usize) -> Result<Self> {
        Ok(Self::new(&weights.linear(outputs, inputs)?, Some(weights.vector("bias", outputs)?), weights.precision))
    }

    /// Loads layers without bias that read the same input, as one whose outputs lie side by side.
    pub fn load_joined(weights: &Weights, parts: &[(&str, usize)], inputs: usize) -> Result<Self> {
        let mut joined = Matrix::zeros(0, inputs);
        for &(name, outputs) in parts {
            joined.extend(weights.at(name).linear(outputs, inputs)?.rows());
        }
        Ok(Self::new(&joined, None, weights.precision))
    }

    pub fn with_bias(self, bias: Vec<f32>) -> Self {
        assert_eq!(bias.len(), self.bias.len());
        Self { bias, ..self }
    }

    pub fn forward(&self, x: &Matrix) -> Matrix {
        match &self.weight {
            Packed::F32(weight) => {
                let mut y = Matrix::zeros(x.height(), self.bias.len());
                let (a, b) = (GemmInputA::Unpacked(x.columns(0..x.width())), GemmInputB::Packed(weight));
                F32.with(|gemm| gemm.gemm(y.values_mut(), a, b, GemmOptions::default())).expect("shapes match");
                y.add_to_rows(&self.bias);
                y
            }
            Packed::Int8(weight, scales) => self.forward_int8(x, weight, scales),
        }
    }

    fn forward_int8(&self, x: &Matrix, weight: &PackedBMatrix<i8>, weight_scales: &[f32]) -> Matrix {
        let ((bytes, scales), zeros) = (Quantise { x, limit: 127 }.dispatch(), vec![ZERO; x.height()]);
        let a = GemmInputA::Unpacked(NdTensorView::from_data([x.height(), x.width()], bytes.as_slice()));
        let options = GemmUninitOptions { a_quant: Some(QuantParams { zero_point: &zeros }), ..Default::default() };
        let (outputs, mut sums) = (self.bias.len(), Vec::with_capacity(x.height() * self.bias.len()));
        sums.extend_init(|spare| {
            let spare = &mut spare[..x.height() * outputs];
            INT8.with(|gemm| gemm.gemm_uninit(spare, a, GemmInputB::Packed(weight), options.clone()))
                .expect("shapes match")
        });
        // The floats take the place of the sums, which saves a pass over a large matrix.
        let mut y = Matrix::new(outputs, sums.into_iter().map(|sum| f32::from_bits(sum.cast_unsigned())).collect());
        Dequantise { y: &mut y, row_scales: &scales, column_scales: weight_scales, bias: &self.bias }.dispatch();
        y
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn random(height: usize, width: usize, rng: &mut Rng) -> Matrix {
        Matrix::new(width, (0..height * width).map(|_| rng.f32() * 2.0 - 1.0).collect())
    }

    /// The largest error against plain arithmetic, as a share of the largest sum there could be.
    fn error(weight: &Matrix, x: &Matrix, precision: Precision) -> f32 {
        let y = Linear::new(weight, Some(vec![0.5; weight.height()]), precision).forward(x);
        let exact = x.rows().flat_map(|x| weight.rows().map(move |w| x.iter().zip(w).map(|(x, w)| x * w).sum::<f32>()));
        exact.zip(y.values()).map(|(exact, y)| (exact + 0.5 - y).abs() / x.width() as f32).fold(0.0, f32::max)
    }

    #[test]
    fn both_precisions_match_plain_arithmetic() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..20 {
            let inputs = rng.usize(16..80) << rng.usize(..6);
            let (weight, x) = (random(rng.usize(1..70), inputs, &mut rng), random(rng.usize(1..12), inputs, &mut rng));
            assert!(error(&weight, &x, Precision::F32) < 1e-6);
            assert!(error(&weight, &x, Precision::Int8) < 4e-3);
        }
        // The largest products, all of one sign, are the ones that saturate. This width is not rotated.
        let ones = Matrix::new(240, vec![1.0; 240 * 8]);
        assert!(error(&ones, &ones, Precision::Int8) < 1e-6);
        assert!(error(&ones, &Matrix::zeros(2, 240), Precision::Int8) < 1e-6);
    }

    #[test]
    #[ignore = "needs an x86 CPU without VNNI: .ci/run uses valgrind's"]
    fn int8_is_right_without_vnni() {
        assert!(INT8.with(GemmExecutor::may_saturate), "this CPU has VNNI");
        both_precisions_match_plain_arithmetic();
    }

    #[test]
    fn an_outlying_channel_does_not_drown_the_rest() {
        let mut rng = Rng::with_seed(3);
        let (mut weight, mut x) = (random(32, 512, &mut rng), random(4, 512, &mut rng));
        x.rows_mut().for_each(|row| row[7] = 300.0);
        weight.rows_mut().for_each(|row| row[7] = 0.0);
        assert!(error(&weight, &x, Precision::Int8) < 2e-2);
    }

    #[test]
    fn a_row_is_not_changed_by_its_neighbours() {
        let mut rng = Rng::with_seed(2);
        let mut x = random(9, 200, &mut rng);
        x.values_mut()[0] = 1e4;
        for precision in [Precision::F32, Precision::Int8] {
            let layer = Linear::new(&random(50, 200, &mut rng), None, precision);
            assert_eq!(layer.forward(&x).slice(4..5), layer.forward(&x.slice(4..5)));
        }
    }
}

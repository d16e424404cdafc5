//! The linear layer, where nearly all the time goes: exact in f32, quantised to int8, or on a GPU.

use anyhow::Result;
use candle_core::Tensor;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_simd::SimdUnaryOp;
use rten_vecmath::Gelu;

use super::{Arithmetic, Matrix, Weights, int8::Int8Weights};

thread_local! {
    static F32: GemmExecutor = GemmExecutor::new();
}

enum Packed {
    F32(PackedBMatrix<f32>),
    Int8(Int8Weights),
    /// A row for each output, wherever candle keeps it.
    Candle(Tensor),
}

pub struct Linear {
    weight: Packed,
    bias: Vec<f32>,
}

impl Linear {
    /// `weight` has a row for each output. This fails only if a device has no room.
    pub fn new(weight: &Matrix, bias: Option<Vec<f32>>, arithmetic: &Arithmetic) -> Result<Self> {
        Self::fitted(weight, bias, arithmetic, None)
    }

    /// With some `typical` inputs, int8 is more exact.
    pub fn fitted(
        weight: &Matrix,
        bias: Option<Vec<f32>>,
        arithmetic: &Arithmetic,
        typical: Option<&Matrix>,
    ) -> Result<Self> {
        let bias = bias.unwrap_or_else(|| vec![0.0; weight.height()]);
        let weight = match arithmetic {
            Arithmetic::F32 => Packed::F32(F32.with(|gemm| gemm.prepack_b(weight.view().transposed()))),
            Arithmetic::Int8 { planes, .. } => Packed::Int8(Int8Weights::new(weight, *planes, typical)),
            Arithmetic::Candle(device) => Packed::Candle(weight.to_tensor(device)?),
        };
        Ok(Self { weight, bias })
    }

    /// Loads `weight` and `bias`.
    pub fn load(weights: &Weights, outputs: usize, inputs: usize) -> Result<Self> {
        Self::new(&weights.linear(outputs, inputs)?, Some(weights.vector("bias", outputs)?), &weights.arithmetic)
    }

    /// Loads layers without bias that read the same input, as one whose outputs lie side by side.
    pub fn load_joined(
        weights: &Weights,
        parts: &[(&str, usize)],
        inputs: usize,
        typical: Option<&Matrix>,
    ) -> Result<Self> {
        let mut joined = Matrix::zeros(0, inputs);
        for &(name, outputs) in parts {
            joined.extend(weights.at(name).linear(outputs, inputs)?.rows());
        }
        Self::fitted(&joined, None, &weights.arithmetic, typical)
    }

    pub fn with_bias(self, bias: Vec<f32>) -> Self {
        assert_eq!(bias.len(), self.bias.len());
        Self { bias, ..self }
    }

    /// One output's weights, as nearly as int8 kept them.
    pub(super) fn int8_row(&self, output: usize) -> Option<Vec<f32>> {
        if let Packed::Int8(weights) = &self.weight { Some(weights.row(output)) } else { None }
    }

    pub fn forward(&self, x: &Matrix) -> Matrix {
        self.forward_then(x, |_| ())
    }

    pub fn forward_gelu(&self, x: &Matrix) -> Matrix {
        self.forward_then(x, |part| Gelu {}.map_mut(part))
    }

    pub fn forward_relu(&self, x: &Matrix) -> Matrix {
        self.forward_then(x, |part| part.iter_mut().for_each(|x| *x = x.max(0.0)))
    }

    /// Each thread applies `activation` to the outputs that it has just made.
    fn forward_then(&self, x: &Matrix, activation: impl Fn(&mut [f32]) + Sync) -> Matrix {
        let mut y = Matrix::new(self.bias.len(), self.bias.repeat(x.height()));
        match &self.weight {
            Packed::Int8(weight) => {
                let x = weight.quantise(x);
                y.fill_columns(Int8Weights::PANEL, |columns| {
                    weight.multiply(&x, columns);
                    columns.rows.iter_mut().for_each(|part| activation(part));
                });
                return y;
            }
            Packed::F32(weight) => {
                let (a, b) = (GemmInputA::Unpacked(x.view()), GemmInputB::Packed(weight));
                let options = GemmOptions { beta: 1.0, ..Default::default() };
                F32.with(|gemm| gemm.gemm(y.values_mut(), a, b, options)).expect("shapes match");
            }
            Packed::Candle(weight) => {
                let product = || Matrix::from_tensor(&x.to_tensor(weight.device())?.matmul(&weight.t()?)?);
                y += &product().expect("the device works");
            }
        }
        activation(y.values_mut());
        y
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;
    use fastrand::Rng;

    use super::*;

    const INT8: Arithmetic = Arithmetic::INT8;
    const FINE: Arithmetic = Arithmetic::Int8 { planes: 2, fast: false };

    fn random(height: usize, width: usize, rng: &mut Rng) -> Matrix {
        Matrix::new(width, (0..height * width).map(|_| rng.f32() * 2.0 - 1.0).collect())
    }

    /// The largest error against plain arithmetic, as a share of the largest sum there could be.
    fn error(weight: &Matrix, x: &Matrix, arithmetic: &Arithmetic) -> f32 {
        let y = Linear::new(weight, Some(vec![0.5; weight.height()]), arithmetic).unwrap().forward(x);
        let exact = x.rows().flat_map(|x| weight.rows().map(move |w| x.iter().zip(w).map(|(x, w)| x * w).sum::<f32>()));
        exact.zip(y.values()).map(|(exact, y)| (exact + 0.5 - y).abs() / x.width() as f32).fold(0.0, f32::max)
    }

    #[test]
    fn each_arithmetic_matches_the_plain_one() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..20 {
            let inputs = rng.usize(16..80) << rng.usize(..6);
            let (weight, x) = (random(rng.usize(1..70), inputs, &mut rng), random(rng.usize(1..12), inputs, &mut rng));
            assert!(error(&weight, &x, &Arithmetic::F32) < 1e-6);
            assert!(error(&weight, &x, &Arithmetic::Candle(Device::Cpu)) < 1e-6);
            assert!(error(&weight, &x, &INT8) < 4e-3);
            assert!(error(&weight, &x, &FINE) < 3e-3);
        }
    }

    #[test]
    fn two_planes_keep_the_input_to_16_bits() {
        let (ones, x) = (Matrix::new(50, vec![1.0; 50]), random(9, 50, &mut Rng::with_seed(5)));
        assert!(error(&ones, &x, &FINE) < 5e-6 && error(&ones, &x, &INT8) > 1e-4);
    }

    #[test]
    fn an_outlying_channel_does_not_drown_the_rest() {
        let mut rng = Rng::with_seed(3);
        let (mut weight, mut x) = (random(32, 512, &mut rng), random(4, 512, &mut rng));
        x.rows_mut().for_each(|row| row[7] = 300.0);
        weight.rows_mut().for_each(|row| row[7] = 0.0);
        assert!(error(&weight, &x, &INT8) < 2e-2);
    }

    #[test]
    fn typical_inputs_keep_a_large_one_from_magnifying_rounding() {
        let mut rng = Rng::with_seed(8);
        let (weight, mut x) = (random(64, 512, &mut rng), random(8, 512, &mut rng));
        x.rows_mut().for_each(|row| row[7] *= 500.0);
        let exact = Linear::new(&weight, None, &Arithmetic::F32).unwrap().forward(&x);
        let [plain, fitted] = [None, Some(&x)].map(|typical| {
            let y = Linear::fitted(&weight, None, &FINE, typical).unwrap().forward(&x);
            y.values().iter().zip(exact.values()).map(|(y, exact)| (y - exact).abs()).sum::<f32>()
        });
        assert!(fitted < plain / 3.0, "{fitted}, against {plain}");
    }

    #[test]
    fn a_row_is_not_changed_by_its_neighbours() {
        let mut rng = Rng::with_seed(2);
        let mut x = random(19, 200, &mut rng);
        x.values_mut()[0] = 1e4;
        for arithmetic in [Arithmetic::F32, INT8, FINE] {
            let layer = Linear::new(&random(50, 200, &mut rng), None, &arithmetic).unwrap();
            assert_eq!(layer.forward(&x).select(4..5), layer.forward(&x.select(4..5)));
        }
    }
}

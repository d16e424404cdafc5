//! Times candle's Q8_0 on the matrix products of SoulX-Duplug-0.6B's encoder, and nothing else of it.

use std::time::Instant;

use candle_core::{
    Device, Module, Result, Tensor,
    quantized::{GgmlDType, QMatMul, QTensor},
};

const WIDTH: usize = 1280;
const INNER: usize = 5120;
const LAYERS: usize = 16;
const FRAMES: usize = 60;
const ROUNDS: u32 = 20;

fn main() -> Result<()> {
    let random = |rows, width| Tensor::rand(-0.05_f32, 0.05, (rows, width), &Device::Cpu);
    let mut products = Vec::new();
    for (outputs, inputs) in [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (INNER, WIDTH), (WIDTH, INNER)].repeat(LAYERS) {
        let weight = QMatMul::from_qtensor(QTensor::quantize(&random(outputs, inputs)?, GgmlDType::Q8_0)?)?;
        products.push((weight, random(FRAMES, inputs)?));
    }
    let encode = || products.iter().try_for_each(|(weight, x)| weight.forward(x).map(drop));
    encode()?;
    let start = Instant::now();
    (0..ROUNDS).try_for_each(|_| encode())?;
    println!("{{\"encoder_ms\": {:.1}}}", 1000.0 * (start.elapsed() / ROUNDS).as_secs_f64());
    Ok(())
}

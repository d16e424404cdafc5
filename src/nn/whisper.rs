//! Whisper's building blocks, which the ASR and both speech encoders are made of.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{
    Linear, Matrix, Norm, Weights,
    attention::{KeyValues, Query, Span, attend, remember, unbiased},
};

const TAPS: usize = 3;

/// The encoder's keys in a Hugging Face `config.json`.
#[derive(Clone, Copy, Deserialize)]
pub struct EncoderConfig {
    pub num_mel_bins: usize,
    pub d_model: usize,
    pub encoder_attention_heads: usize,
    pub encoder_ffn_dim: usize,
    pub encoder_layers: usize,
}

/// The two convolutions that turn 10 ms mel frames into 20 ms ones.
pub struct Stem {
    conv1: Linear,
    conv2: Linear,
}

impl Stem {
    pub fn load(weights: &Weights, bands: usize, width: usize) -> Result<Self> {
        let convolution = |name: &str, inputs: usize| -> Result<Linear> {
            let weights = weights.at(name);
            let bias = weights.vector("bias", width)?;
            Linear::new(&weights.convolution(width, inputs, TAPS)?, Some(bias), &weights.arithmetic)
        };
        Ok(Self { conv1: convolution("conv1", bands)?, conv2: convolution("conv2", width)? })
    }

    /// `mel` holds `count` spectrograms of one length. `padding` is the frames of zeros before and
    /// after each one, at each convolution.
    pub fn forward(&self, mel: &Matrix, count: usize, padding: [(usize, usize); 2]) -> Matrix {
        let convolve = |layer: &Linear, x: &Matrix, stride: usize, padding: (usize, usize)| {
            let (width, mut windows) = (x.width(), Matrix::zeros(0, TAPS * x.width()));
            for frames in x.values().chunks_exact(x.values().len() / count) {
                let padded = [&vec![0.0; padding.0 * width], frames, &vec![0.0; padding.1 * width]].concat();
                windows.extend(padded.windows(TAPS * width).step_by(stride * width));
            }
            layer.forward_gelu(&windows)
        };
        convolve(&self.conv2, &convolve(&self.conv1, mel, 1, padding[0]), 2, padding[1])
    }
}

/// Joins projections of the same input. All but the keys' have a bias.
pub fn projections(weights: &Weights, names: &[&str], width: usize) -> Result<Linear> {
    let parts: Vec<_> = names.iter().map(|&name| (name, width)).collect();
    Ok(Linear::load_joined(weights, &parts, width, None)?.with_bias(weights.biases(&parts, &["q_proj", "v_proj"])?))
}

/// A pre-norm transformer layer.
pub struct Layer {
    heads: usize,
    head_dim: usize,
    attention_norm: Norm,
    qkv: Linear,
    out: Linear,
    mlp_norm: Norm,
    fc1: Linear,
    fc2: Linear,
}

impl Layer {
    pub fn load(weights: &Weights, width: usize, heads: usize, inner: usize) -> Result<Self> {
        ensure!(heads > 0 && width.is_multiple_of(heads), "a width of {width} cannot be split into {heads} heads");
        Ok(Self {
            heads,
            head_dim: width / heads,
            attention_norm: Norm::layer(&weights.at("self_attn_layer_norm"), width)?,
            qkv: projections(&weights.at("self_attn"), &["q_proj", "k_proj", "v_proj"], width)?,
            out: Linear::load(&weights.at("self_attn.out_proj"), width, width)?,
            mlp_norm: Norm::layer(&weights.at("final_layer_norm"), width)?,
            fc1: Linear::load(&weights.at("fc1"), inner, width)?,
            fc2: Linear::load(&weights.at("fc2"), width, inner)?,
        })
    }

    /// Loads an encoder's `layers`.
    pub fn load_all(weights: &Weights, config: &EncoderConfig) -> Result<Vec<Self>> {
        let &EncoderConfig { d_model, encoder_attention_heads: heads, encoder_ffn_dim: inner, .. } = config;
        (0..config.encoder_layers).map(|n| Self::load(&weights.at("layers").at(n), d_model, heads, inner)).collect()
    }

    pub fn heads(&self) -> usize {
        self.heads
    }

    pub fn cache(&self) -> KeyValues {
        KeyValues::new(self.heads, self.head_dim)
    }

    /// Adds `x` to the caches, and returns its queries.
    pub fn remember(&self, x: &Matrix, spans: &mut [Span]) -> Matrix {
        let qkv = self.qkv.forward(&self.attention_norm.forward(x));
        remember(spans, &qkv);
        qkv
    }

    pub fn attend(&self, x: &mut Matrix, queries: &Matrix, spans: &[Span], bias: impl Fn(Query, &mut [f32]) + Sync) {
        *x += &self.out.forward(&attend(spans, queries, self.heads, bias));
    }

    pub fn feed_forward(&self, x: &mut Matrix) {
        *x += &self.fc2.forward(&self.fc1.forward_gelu(&self.mlp_norm.forward(x)));
    }

    pub fn forward(&self, x: &mut Matrix, spans: &mut [Span], bias: impl Fn(Query, &mut [f32]) + Sync) {
        let queries = self.remember(x, spans);
        self.attend(x, &queries, spans, bias);
        self.feed_forward(x);
    }
}

/// Runs an encoder over `count` windows of one length, in which each frame sees every other.
/// Only the `wanted` frames of each come out, which spares the last layer the rest.
pub fn encode(layers: &[Layer], mut x: Matrix, count: usize, wanted: Range<usize>) -> Matrix {
    let rows = x.height() / count;
    let kept = || (0..count).flat_map(|window| wanted.clone().map(move |frame| window * rows + frame));
    let Some((last, layers)) = layers.split_last() else { return x.select(kept()) };
    let mut caches = vec![last.cache(); count];
    let mut spans: Vec<Span> = caches.iter_mut().map(|cache| Span { cache, rows }).collect();
    for layer in layers {
        layer.forward(&mut x, &mut spans, unbiased);
        spans.iter_mut().for_each(|span| span.cache.keep(0..0));
    }
    let (queries, mut x) = (last.remember(&x, &mut spans).select(kept()), x.select(kept()));
    spans.iter_mut().for_each(|span| span.rows = wanted.len());
    last.attend(&mut x, &queries, &spans, unbiased);
    last.feed_forward(&mut x);
    x
}

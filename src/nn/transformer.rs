//! A causal transformer with rotary positions and gated MLPs that reads embeddings: Qwen3, Mistral,
//! and both halves of Voxtral. Its cache can be cut back.

use std::{f64::consts::TAU, ops::Range};

use anyhow::{Context, Result, ensure};
use rten_simd::SimdUnaryOp;
use rten_vecmath::Silu;
use serde::Deserialize;

use super::{
    Arithmetic, Linear, Matrix, Norm, Weights,
    attention::{KeyValues, Span, attend, causal, remember},
};

/// In a vocabulary of merged bytes, these are among the commonest.
const TYPICAL_TOKENS: Range<usize> = 300..364;
const CONDITION_WIDTH: usize = 32;

#[derive(Default)]
pub enum Family {
    /// It has a norm on each head.
    #[default]
    Qwen3,
    /// Llama too.
    Mistral,
    /// Mistral with biases, and Whisper's names for its norms.
    VoxtralEncoder,
    /// Mistral whose MLPs' inputs are scaled by what each layer makes of this row.
    VoxtralDecoder(Matrix),
}

#[derive(Deserialize)]
struct Rope {
    rope_theta: f32,
}

/// The keys of a Hugging Face `config.json` that matter.
#[derive(Deserialize)]
pub struct TransformerConfig {
    #[serde(default)]
    pub vocab_size: usize,
    pub hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    head_dim: usize,
    rms_norm_eps: f32,
    rope_theta: Option<f32>,
    rope_parameters: Option<Rope>,
    /// How many positions each one sees, itself included.
    sliding_window: Option<usize>,
    #[serde(skip)]
    family: Family,
}

impl TransformerConfig {
    pub fn of(self, family: Family) -> Self {
        Self { family, ..self }
    }

    /// A row for each token. The output head is tied to it.
    pub fn load_embeddings(&self, weights: &Weights) -> Result<Matrix> {
        weights.matrix("embed_tokens.weight", &[self.vocab_size, self.hidden_size])
    }
}

struct Layer {
    attention_norm: Norm,
    qkv: Linear,
    /// For the queries and the keys.
    head_norms: Option<[Norm; 2]>,
    out: Linear,
    mlp_norm: Norm,
    gate_up: Linear,
    down: Linear,
}

pub struct Transformer {
    config: TransformerConfig,
    layers: Vec<Layer>,
    norm: Norm,
    /// Radians per position, for each pair of a head's dimensions.
    frequencies: Vec<f32>,
}

#[derive(Clone)]
pub struct TransformerCache {
    layers: Vec<KeyValues>,
    /// The positions that a sliding window has left behind.
    dropped: usize,
}

impl TransformerCache {
    pub fn positions(&self) -> usize {
        self.dropped + self.layers[0].positions()
    }

    pub fn truncate(&mut self, positions: usize) {
        self.layers.iter_mut().for_each(|layer| layer.keep(0..positions - self.dropped));
    }

    fn keep_last(&mut self, count: usize) {
        let kept = self.layers[0].positions();
        self.layers.iter_mut().for_each(|layer| layer.keep(kept.saturating_sub(count)..kept));
        self.dropped += kept.saturating_sub(count);
    }
}

impl Layer {
    /// `typical` is some input that it might get.
    fn load(weights: &Weights, config: &TransformerConfig, typical: Option<&Matrix>) -> Result<Self> {
        let &TransformerConfig { hidden_size: width, intermediate_size: inner, head_dim, rms_norm_eps, .. } = config;
        let (queries, keys) = (config.num_attention_heads * head_dim, config.num_key_value_heads * head_dim);
        let (attention, mlp) = (weights.at("self_attn"), weights.at("mlp"));
        let (norms, biased): (_, &[&str]) = match config.family {
            Family::VoxtralEncoder => {
                (["self_attn_layer_norm", "final_layer_norm"], &["q_proj", "v_proj", "o_proj", "down_proj"])
            }
            _ => (["input_layernorm", "post_attention_layernorm"], &[]),
        };
        let linear = |weights: &Weights, parts: &[(&str, usize)], inputs, typical: Option<Matrix>| -> Result<_> {
            let joined = Linear::load_joined(weights, parts, inputs, typical.as_ref())?;
            Ok(joined.with_bias(weights.biases(parts, biased)?))
        };
        let attention_norm = Norm::rms(&weights.at(norms[0]), width, rms_norm_eps)?;
        let mut mlp_norm = Norm::rms(&weights.at(norms[1]), width, rms_norm_eps)?;
        if let Family::VoxtralDecoder(condition) = &config.family {
            mlp_norm.scale(conditioned(&weights.at("ada_rms_norm"), condition)?.values());
        }
        let projections = [("q_proj", queries), ("k_proj", keys), ("v_proj", keys)];
        let normed = typical.map(|x| mlp_norm.forward(x));
        let gate_up = linear(&mlp, &[("gate_proj", inner), ("up_proj", inner)], width, normed.clone())?;
        let head_norm = |name| Norm::rms(&attention.at(name), head_dim, rms_norm_eps);
        Ok(Self {
            head_norms: match config.family {
                Family::Qwen3 => Some([head_norm("q_norm")?, head_norm("k_norm")?]),
                _ => None,
            },
            qkv: linear(&attention, &projections, width, typical.map(|x| attention_norm.forward(x)))?,
            out: linear(&attention, &[("o_proj", width)], queries, None)?,
            down: linear(&mlp, &[("down_proj", width)], inner, normed.map(|x| gate(gate_up.forward(&x))))?,
            attention_norm,
            mlp_norm,
            gate_up,
        })
    }

    /// `turns` holds the sine and cosine for each row and pair of dimensions.
    fn forward(&self, x: &mut Matrix, spans: &mut [Span], turns: &[(f32, f32)], config: &TransformerConfig) {
        let (heads, half) = (config.num_attention_heads, config.head_dim / 2);
        let mut qkv = self.qkv.forward(&self.attention_norm.forward(x));
        for (row, turns) in qkv.rows_mut().zip(turns.chunks_exact(half)) {
            for (index, head) in row.chunks_exact_mut(2 * half).take(heads + config.num_key_value_heads).enumerate() {
                self.head_norms.iter().for_each(|norms| norms[usize::from(index >= heads)].apply(head));
                let (low, high) = head.split_at_mut(half);
                for ((low, high), (sin, cos)) in low.iter_mut().zip(high).zip(turns) {
                    (*low, *high) = (*low * cos - *high * sin, *high * cos + *low * sin);
                }
            }
        }
        remember(spans, &qkv);
        *x += &self.out.forward(&attend(spans, &qkv, heads, causal(config.sliding_window)));
        *x += &self.down.forward(&gate(self.gate_up.forward(&self.mlp_norm.forward(x))));
    }
}

/// The gain of each channel. It is the same throughout a call, so it goes into a norm's weights.
fn conditioned(weights: &Weights, condition: &Matrix) -> Result<Matrix> {
    let layer = |name, outputs, inputs| Linear::new(&weights.at(name).linear(outputs, inputs)?, None, &Arithmetic::F32);
    let width = condition.width();
    let hidden = layer("linear1", CONDITION_WIDTH, width)?.forward_gelu(condition);
    Ok(layer("linear2", width, CONDITION_WIDTH)?.with_bias(vec![1.0; width]).forward(&hidden))
}

/// The first half of each row gates the second.
fn gate(mut halves: Matrix) -> Matrix {
    let width = halves.width() / 2;
    let gated = halves.rows_mut().map(|row| {
        let (gate, up) = row.split_at_mut(width);
        Silu {}.map_mut(gate);
        gate.iter_mut().zip(up).for_each(|(gate, up)| *gate *= *up);
        &*gate
    });
    Matrix::from_rows(width, gated)
}

impl Transformer {
    pub fn load(weights: &Weights, config: TransformerConfig) -> Result<Self> {
        Self::load_reading(weights, config, None)
    }

    /// A few of `embeddings` are read as the layers load, to show int8 which channels run large.
    /// Their hidden states are returned too, for the head.
    pub fn load_fitted(weights: &Weights, config: TransformerConfig, embeddings: &Matrix) -> Result<(Self, Matrix)> {
        let mut x = embeddings.select(TYPICAL_TOKENS.map(|id| id % embeddings.height()));
        let model = Self::load_reading(weights, config, Some(&mut x))?;
        let hidden = model.norm.forward(&x);
        Ok((model, hidden))
    }

    fn load_reading(weights: &Weights, config: TransformerConfig, mut typical: Option<&mut Matrix>) -> Result<Self> {
        let TransformerConfig { num_hidden_layers: depth, hidden_size: width, head_dim, .. } = config;
        ensure!(
            depth > 0 && head_dim % 2 == 0 && config.num_attention_heads.is_multiple_of(config.num_key_value_heads),
            "a transformer needs a layer, an even `head_dim`, and heads that divide among `num_key_value_heads`"
        );
        ensure!(config.sliding_window != Some(0), "`sliding_window` must not be 0");
        let theta = config.rope_theta.or(config.rope_parameters.as_ref().map(|rope| rope.rope_theta));
        let theta = theta.context("the config has no `rope_theta`")?;
        let mut model = Self {
            layers: Vec::new(),
            norm: Norm::rms(&weights.at("norm"), width, config.rms_norm_eps)?,
            frequencies: (0..head_dim / 2).map(|n| theta.powf(-2.0 * n as f32 / head_dim as f32)).collect(),
            config,
        };
        let rows = typical.as_ref().map_or(0, |x| x.height());
        let (turns, config) = (model.turns(0..rows), &model.config);
        for n in 0..depth {
            let layer = model.layers.push_mut(Layer::load(&weights.at("layers").at(n), config, typical.as_deref())?);
            if let Some(x) = &mut typical {
                let cache = &mut KeyValues::new(config.num_key_value_heads, head_dim);
                layer.forward(x, &mut [Span { cache, rows }], &turns, config);
            }
        }
        Ok(model)
    }

    /// After some hours of a call, an f32 could not hold the angles.
    fn turns(&self, positions: impl Iterator<Item = usize>) -> Vec<(f32, f32)> {
        let turn = |at: usize, rate: f32| ((at as f64 * f64::from(rate) / TAU).fract() as f32 * TAU as f32).sin_cos();
        positions.flat_map(|at| self.frequencies.iter().map(move |&rate| turn(at, rate))).collect()
    }

    pub fn width(&self) -> usize {
        self.config.hidden_size
    }

    pub fn cache(&self) -> TransformerCache {
        let layer = KeyValues::new(self.config.num_key_value_heads, self.config.head_dim);
        TransformerCache { layers: vec![layer; self.layers.len()], dropped: 0 }
    }

    /// Reads `x`, which holds this many rows to follow each cache, and returns their hidden states.
    pub fn forward(&self, mut x: Matrix, caches: &mut [(&mut TransformerCache, usize)]) -> Matrix {
        let positions = caches.iter().flat_map(|(cache, rows)| cache.positions()..cache.positions() + rows);
        let turns = self.turns(positions);
        for (depth, layer) in self.layers.iter().enumerate() {
            let spans = caches.iter_mut().map(|(cache, rows)| Span { cache: &mut cache.layers[depth], rows: *rows });
            layer.forward(&mut x, &mut spans.collect::<Vec<_>>(), &turns, &self.config);
        }
        if let Some(window) = self.config.sliding_window {
            caches.iter_mut().for_each(|(cache, _)| cache.keep_last(window - 1));
        }
        self.norm.forward(&x)
    }
}

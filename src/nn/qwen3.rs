//! A Qwen3 decoder that reads embeddings, with a cache that can be cut back.

use std::ops::Range;

use anyhow::{Result, ensure};
use rten_simd::SimdUnaryOp;
use rten_vecmath::Silu;
use serde::Deserialize;

use super::{
    Linear, Matrix, Norm, Weights,
    attention::{KeyValues, Span, attend, causal, remember},
};

/// In a vocabulary of merged bytes, these are among the commonest.
const TYPICAL_TOKENS: Range<usize> = 300..364;

/// The keys of a Hugging Face `config.json` that matter.
#[derive(Deserialize)]
pub struct Qwen3Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    head_dim: usize,
    rms_norm_eps: f32,
    rope_theta: f32,
    /// Llama is Qwen3 without a norm on each head. Its small checkpoints test our arithmetic.
    #[serde(skip)]
    pub llama: bool,
}

impl Qwen3Config {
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

pub struct Qwen3 {
    config: Qwen3Config,
    layers: Vec<Layer>,
    norm: Norm,
    /// Radians per position, for each pair of a head's dimensions.
    frequencies: Vec<f32>,
}

pub struct Qwen3Cache(Vec<KeyValues>);

impl Qwen3Cache {
    pub fn positions(&self) -> usize {
        self.0[0].positions()
    }

    pub fn truncate(&mut self, positions: usize) {
        self.0.iter_mut().for_each(|layer| layer.keep(0..positions));
    }
}

impl Layer {
    /// `typical` is some input that it might get.
    fn load(weights: &Weights, config: &Qwen3Config, typical: &Matrix) -> Result<Self> {
        let &Qwen3Config { hidden_size: width, intermediate_size: inner, head_dim, rms_norm_eps, .. } = config;
        let (queries, keys) = (config.num_attention_heads * head_dim, config.num_key_value_heads * head_dim);
        let (attention, mlp) = (weights.at("self_attn"), weights.at("mlp"));
        let head_norm = |name| Norm::rms(&attention.at(name), head_dim, rms_norm_eps);
        let attention_norm = Norm::rms(&weights.at("input_layernorm"), width, rms_norm_eps)?;
        let projections = [("q_proj", queries), ("k_proj", keys), ("v_proj", keys)];
        let qkv = Linear::load_joined(&attention, &projections, width, Some(&attention_norm.forward(typical)))?;
        let mlp_norm = Norm::rms(&weights.at("post_attention_layernorm"), width, rms_norm_eps)?;
        let normed = mlp_norm.forward(typical);
        let gate_up = Linear::load_joined(&mlp, &[("gate_proj", inner), ("up_proj", inner)], width, Some(&normed))?;
        Ok(Self {
            head_norms: if config.llama { None } else { Some([head_norm("q_norm")?, head_norm("k_norm")?]) },
            out: Linear::load_joined(&attention, &[("o_proj", width)], queries, None)?,
            down: Linear::load_joined(&mlp, &[("down_proj", width)], inner, Some(&gate(gate_up.forward(&normed))))?,
            attention_norm,
            qkv,
            mlp_norm,
            gate_up,
        })
    }

    /// `turns` holds the sine and cosine for each row and pair of dimensions.
    fn forward(&self, x: &mut Matrix, spans: &mut [Span], turns: &[(f32, f32)], config: &Qwen3Config) {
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
        *x += &self.out.forward(&attend(spans, &qkv, heads, causal));
        *x += &self.down.forward(&gate(self.gate_up.forward(&self.mlp_norm.forward(x))));
    }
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

impl Qwen3 {
    /// A few of `embeddings` are read as the layers load, to show int8 which channels run large.
    /// Their hidden states are returned too, for the head.
    pub fn load(weights: &Weights, config: Qwen3Config, embeddings: &Matrix) -> Result<(Self, Matrix)> {
        let Qwen3Config { num_hidden_layers: depth, hidden_size: width, head_dim, .. } = config;
        ensure!(
            depth > 0 && head_dim % 2 == 0 && config.num_attention_heads.is_multiple_of(config.num_key_value_heads),
            "the decoder needs a layer, an even `head_dim`, and heads that divide among `num_key_value_heads`"
        );
        let mut model = Self {
            layers: Vec::new(),
            norm: Norm::rms(&weights.at("norm"), width, config.rms_norm_eps)?,
            frequencies: (0..head_dim / 2).map(|n| config.rope_theta.powf(-2.0 * n as f32 / head_dim as f32)).collect(),
            config,
        };
        let (mut x, rows) =
            (embeddings.select(TYPICAL_TOKENS.map(|id| id % embeddings.height())), TYPICAL_TOKENS.len());
        let (turns, config) = (model.turns(0..rows), &model.config);
        for n in 0..depth {
            let layer = model.layers.push_mut(Layer::load(&weights.at("layers").at(n), config, &x)?);
            let cache = &mut KeyValues::new(config.num_key_value_heads, head_dim);
            layer.forward(&mut x, &mut [Span { cache, rows }], &turns, config);
        }
        let hidden = model.norm.forward(&x);
        Ok((model, hidden))
    }

    fn turns(&self, positions: impl Iterator<Item = usize>) -> Vec<(f32, f32)> {
        positions.flat_map(|at| self.frequencies.iter().map(move |rate| (at as f32 * rate).sin_cos())).collect()
    }

    pub fn width(&self) -> usize {
        self.config.hidden_size
    }

    pub fn cache(&self) -> Qwen3Cache {
        Qwen3Cache(vec![KeyValues::new(self.config.num_key_value_heads, self.config.head_dim); self.layers.len()])
    }

    /// Reads `x`, which holds this many rows to follow each cache, and returns their hidden states.
    pub fn forward(&self, mut x: Matrix, caches: &mut [(&mut Qwen3Cache, usize)]) -> Matrix {
        let positions = caches.iter().flat_map(|(cache, rows)| cache.positions()..cache.positions() + rows);
        let turns = self.turns(positions);
        for (depth, layer) in self.layers.iter().enumerate() {
            let spans = caches.iter_mut().map(|(cache, rows)| Span { cache: &mut cache.0[depth], rows: *rows });
            layer.forward(&mut x, &mut spans.collect::<Vec<_>>(), &turns, &self.config);
        }
        self.norm.forward(&x)
    }
}

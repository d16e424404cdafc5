//! The built-in encoder: Whisper's layers made causal, so that each frame is computed once.
//!
//! A fixed mel floor stands in for the window's, and a bias by distance for absolute positions.
//! A few cues take the place of the released model's codes: see `models/train/encoder.py`.

use anyhow::{Result, ensure};
use rten_simd::SimdUnaryOp;
use rten_vecmath::Sigmoid;
use serde::Deserialize;

use super::encoder::{CHUNK_FRAMES, Heard, Hearing, POOLED_FRAMES};
use crate::{
    audio::{Mel, scale_log_mel},
    nn::{
        Linear, Matrix, Norm, Weights,
        attention::{KeyValues, Span},
        whisper::{EncoderConfig, Layer, Stem},
    },
};

/// The mel window's overhang, and the three earlier frames that the convolutions read.
const LOOK_BACK_SAMPLES: usize = Mel::WINDOW - Mel::HOP + 3 * Mel::HOP;

#[derive(Deserialize)]
pub struct StreamingConfig {
    #[serde(flatten)]
    pub layers: EncoderConfig,
    /// How far a layer attends, the current chunk included.
    window_frames: usize,
    mel_floor: f32,
}

pub struct StreamingEncoder {
    config: StreamingConfig,
    mel: Mel,
    stem: Stem,
    position: Vec<f32>,
    layers: Vec<Layer>,
    /// A row for each layer and head, from the farthest key behind a query to the farthest ahead.
    distance_bias: Matrix,
    norm: Norm,
    cues: Cues,
}

#[derive(Default)]
pub struct StreamingState {
    layers: Vec<KeyValues>,
    means: Vec<f32>,
}

/// Probabilities, of which the first is a voice's, read from running means of several lengths.
struct Cues {
    hidden: Linear,
    decay: Vec<f32>,
    out: Linear,
    count: usize,
}

impl Cues {
    fn load(weights: &Weights, width: usize) -> Result<Self> {
        let [units, count] = ["linear1.weight", "linear2.weight"].map(|name| weights.height(name).unwrap_or(1));
        Ok(Self {
            hidden: Linear::load(&weights.at("linear1"), units, width)?,
            decay: weights.vector("decay", units)?,
            out: Linear::load(&weights.at("linear2"), count, units)?,
            count,
        })
    }

    /// `vectors` has two rows for each call.
    fn forward(&self, vectors: &Matrix, states: &mut [&mut StreamingState]) -> Matrix {
        let mut hidden = self.hidden.forward(vectors);
        for (index, row) in hidden.rows_mut().enumerate() {
            for ((x, mean), decay) in row.iter_mut().zip(&mut states[index / 2].means).zip(&self.decay) {
                *mean = *mean * decay + *x * (1.0 - decay);
                *x = mean.max(0.0);
            }
        }
        let mut cues = self.out.forward(&hidden);
        Sigmoid {}.map_mut(cues.values_mut());
        cues
    }
}

impl StreamingEncoder {
    pub fn load(weights: &Weights, config: StreamingConfig) -> Result<Self> {
        let EncoderConfig { d_model: width, encoder_layers: depth, encoder_attention_heads: heads, .. } = config.layers;
        ensure!(config.window_frames >= CHUNK_FRAMES, "`window_frames` is shorter than a chunk");
        Ok(Self {
            stem: Stem::load(weights, config.layers.num_mel_bins, width)?,
            mel: Mel::new(config.layers.num_mel_bins),
            position: weights.vector("position", width)?,
            layers: Layer::load_all(weights, &config.layers)?,
            distance_bias: weights.matrix("distance_bias", &[depth, heads, config.window_frames + CHUNK_FRAMES - 1])?,
            norm: Norm::layer(&weights.at("layer_norm"), width)?,
            cues: Cues::load(&weights.at("cues").fine(), width)?,
            config,
        })
    }

    /// The width of what it hears.
    pub fn width(&self) -> usize {
        self.cues.count
    }

    pub fn start(&self) -> Hearing {
        let (layers, means) = (self.layers.iter().map(Layer::cache).collect(), vec![0.0; self.cues.decay.len()]);
        Hearing { samples: vec![0.0; LOOK_BACK_SAMPLES], streaming: StreamingState { layers, means } }
    }

    pub fn hear(&self, windows: &[Vec<f32>], states: &mut [&mut StreamingState]) -> Heard {
        let window = self.config.window_frames;
        let mel = windows.iter().map(|samples| self.mel.frames(samples)).collect::<Vec<_>>().concat();
        let mel = Matrix::new(self.mel.bands(), scale_log_mel(mel, self.config.mel_floor));
        let mut x = self.stem.forward(&mel, windows.len(), [(0, 0); 2]);
        x.add_to_rows(&self.position);
        for (depth, layer) in self.layers.iter().enumerate() {
            let mut spans = Vec::new();
            for cache in states.iter_mut().map(|state| &mut state.layers[depth]) {
                cache.keep((cache.positions() + CHUNK_FRAMES).saturating_sub(window)..cache.positions());
                spans.push(Span { cache, rows: CHUNK_FRAMES });
            }
            layer.forward(&mut x, &mut spans, |query, scores| {
                let bias = self.distance_bias.row(depth * layer.heads() + query.head);
                let oldest = window - scores.len() + query.from_end;
                scores.iter_mut().zip(&bias[oldest..]).for_each(|(score, bias)| *score += bias);
            });
        }
        let vectors = self.cues.forward(&self.norm.forward(&x.pooled(POOLED_FRAMES)), states);
        let voice = vectors.rows().skip(1).step_by(2).map(|cues| cues[0]).collect();
        Heard { vectors, codes: Vec::new(), voice }
    }
}

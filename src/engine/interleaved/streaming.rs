//! The built-in encoder: Whisper's layers made causal, so that each frame is computed once.
//!
//! A fixed mel floor stands in for the window's, and a bias by distance for absolute positions.

use anyhow::{Result, ensure};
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
    voice: Linear,
}

/// A cache for each layer.
pub type StreamingState = Vec<KeyValues>;

impl StreamingEncoder {
    pub fn load(weights: &Weights, config: StreamingConfig) -> Result<Self> {
        let EncoderConfig { d_model: width, encoder_layers: depth, encoder_attention_heads: heads, .. } = config.layers;
        ensure!(config.window_frames >= CHUNK_FRAMES, "`window_frames` is shorter than a chunk");
        Ok(Self {
            stem: Stem::load(weights, &config.layers)?,
            mel: Mel::new(config.layers.num_mel_bins),
            position: weights.vector("position", width)?,
            layers: Layer::load_all(weights, &config.layers)?,
            distance_bias: weights.matrix("distance_bias", &[depth, heads, config.window_frames + CHUNK_FRAMES - 1])?,
            norm: Norm::layer(&weights.at("layer_norm"), width)?,
            voice: Linear::load(&weights.at("voice"), 1, width)?,
            config,
        })
    }

    pub fn start(&self) -> Hearing {
        Hearing { samples: vec![0.0; LOOK_BACK_SAMPLES], streaming: self.layers.iter().map(Layer::cache).collect() }
    }

    pub fn hear(&self, windows: &[Vec<f32>], states: &mut [&mut StreamingState]) -> Heard {
        let window = self.config.window_frames;
        let mel = windows.iter().map(|samples| self.mel.frames(samples)).collect::<Vec<_>>().concat();
        let mel = Matrix::new(self.mel.bands(), scale_log_mel(mel, self.config.mel_floor));
        let mut x = self.stem.forward(&mel, windows.len(), (0, 0));
        x.add_to_rows(&self.position);
        for (depth, layer) in self.layers.iter().enumerate() {
            let mut spans = Vec::new();
            for cache in states.iter_mut().map(|state| &mut state[depth]) {
                cache.keep((cache.positions() + CHUNK_FRAMES).saturating_sub(window)..cache.positions());
                spans.push(Span { cache, rows: CHUNK_FRAMES });
            }
            layer.forward(&mut x, &mut spans, |query, scores| {
                let bias = self.distance_bias.row(depth * layer.heads() + query.head);
                let oldest = window - scores.len() + query.from_end;
                scores.iter_mut().zip(&bias[oldest..]).for_each(|(score, bias)| *score += bias);
            });
        }
        let vectors = self.norm.forward(&x.pooled(POOLED_FRAMES));
        let log_odds = self.voice.forward(&vectors.select((1..vectors.height()).step_by(2)));
        let voice = log_odds.values().iter().map(|log_odds| 1.0 / (1.0 + (-log_odds).exp())).collect();
        Heard { vectors, codes: Vec::new(), voice }
    }
}

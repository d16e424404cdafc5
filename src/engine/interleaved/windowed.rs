//! The released encoder, GLM-4-Voice's tokenizer. It looks both ways over the last 1.16 s, anew
//! for each chunk, and snaps two pooled frames to their nearest codes.

use std::f32::consts::TAU;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::encoder::{CHUNK_FRAMES, Heard, Hearing, POOLED_FRAMES};
use crate::{
    audio::Mel,
    nn::{
        Codebook, Matrix, Weights,
        whisper::{EncoderConfig, Layer, Stem, encode},
    },
};

/// What the window holds from before the newest 160 ms.
const HELD_SAMPLES: usize = 16_000;
/// The window is filled to a whole number of pooled frames. That changes its last mel frames.
const PADDED_SAMPLES: usize = 19_200;
const WINDOW_FRAMES: usize = 58;
/// The judged frames end 40 ms before the window does.
const FIRST_JUDGED_FRAME: usize = 48;

#[derive(Deserialize)]
pub struct WindowedConfig {
    #[serde(flatten)]
    pub layers: EncoderConfig,
    max_source_positions: usize,
    quantize_position: usize,
    quantize_vocab_size: usize,
    quantize_causal_block_size: usize,
    pooling_kernel_size: usize,
    encoder_causal_convolution: bool,
    encoder_causal_attention: bool,
}

pub struct WindowedEncoder {
    mel: Mel,
    stem: Stem,
    positions: Matrix,
    layers: Vec<Layer>,
    codebook: Codebook,
}

impl WindowedEncoder {
    pub fn load(weights: &Weights, config: &WindowedConfig) -> Result<Self> {
        ensure!(
            config.encoder_causal_convolution
                && !config.encoder_causal_attention
                && config.pooling_kernel_size == POOLED_FRAMES
                && config.quantize_causal_block_size.min(config.max_source_positions) >= WINDOW_FRAMES,
            "the speech tokenizer must have causal convolutions, pool by 4, and attend both ways over 58 frames"
        );
        let (layers, width) =
            (EncoderConfig { encoder_layers: config.quantize_position, ..config.layers }, config.layers.d_model);
        let codebook = weights.matrix("codebook.weight", &[config.quantize_vocab_size, width])?;
        Ok(Self {
            stem: Stem::load(weights, layers.num_mel_bins, layers.d_model)?,
            mel: Mel::new(layers.num_mel_bins),
            positions: weights
                .matrix("embed_positions.weight", &[config.max_source_positions, width])?
                .select(0..WINDOW_FRAMES),
            layers: Layer::load_all(weights, &layers)?,
            codebook: Codebook::new(codebook, &weights.arithmetic)?,
        })
    }

    /// The noise has one seed, so that no call depends on another.
    pub fn start(noise: f32) -> Hearing {
        let mut rng = fastrand::Rng::with_seed(42);
        let gaussian = |_| noise * (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (TAU * rng.f32()).cos();
        Hearing { samples: (0..HELD_SAMPLES).map(gaussian).collect(), streaming: Default::default() }
    }

    pub fn hear(&self, windows: &[Vec<f32>]) -> Heard {
        let mel = windows.iter().flat_map(|window| self.mel.of_recording(window, PADDED_SAMPLES));
        let stem = self.stem.forward(&Matrix::new(self.mel.bands(), mel.collect()), windows.len(), [(2, 0); 2]);
        let starts = (0..stem.height()).step_by(stem.height() / windows.len());
        let mut x = stem.select(starts.flat_map(|start| start..start + WINDOW_FRAMES));
        x += &self.positions.select((0..x.height()).map(|row| row % WINDOW_FRAMES));
        let judged = encode(&self.layers, x, windows.len(), FIRST_JUDGED_FRAME..FIRST_JUDGED_FRAME + CHUNK_FRAMES);
        let codes = self.codebook.nearest(judged.pooled(POOLED_FRAMES));
        let vectors = Matrix::new(judged.width(), codes.iter().flat_map(|&code| self.codebook.code(code)).collect());
        Heard { vectors, codes, voice: Vec::new() }
    }
}

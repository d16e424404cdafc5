//! X2-Turn's released layout. The built-in model has it too, with a few more keys in its config.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde::Deserialize;

use super::{
    CLASSES, DualHead, FRAME_MS, RELEASED_DELAY_FRAMES, RELEASED_GAP_FRAMES, Stream, delay_frames, stream::JOINED,
};
use crate::{
    audio::Mel,
    config::BUILTIN,
    engine::{EngineInfo, Format},
    hub::ModelFiles,
    nn::{Arithmetic, Family, Linear, Matrix, Table, Transformer, TransformerConfig, Weights, whisper::Stem},
};

pub const FILES: [&str; 3] = ["config.json", "tekken.json", "model.safetensors"];
const FORMAT_VERSION: u32 = 1;
/// The turn head has a row for every token, of which only the classes' are used.
const FIRST_CLASS_ID: usize = 35;
const CALLS_PER_THREAD: usize = 64;
/// A decoder wider than this is worth all the threads, and is deep enough to need int8's finer inputs.
const SMALL_WIDTH: usize = 512;

#[derive(Deserialize)]
struct Config {
    audio_config: AudioConfig,
    text_config: TextConfig,
    default_num_delay_tokens: usize,
    #[serde(default)]
    duplexd: Training,
}

#[derive(Deserialize)]
struct AudioConfig {
    num_mel_bins: usize,
    #[serde(flatten)]
    layers: TransformerConfig,
}

#[derive(Deserialize)]
struct TextConfig {
    bos_token_id: usize,
    #[serde(flatten)]
    layers: TransformerConfig,
}

/// How a model was trained. The default is as X2-Turn-4B was.
#[derive(Deserialize)]
struct Training {
    languages: Vec<String>,
    delay_frames: RangeInclusive<usize>,
    mel_floor: f32,
    gap_frames: usize,
    transcribes: bool,
}

impl Default for Training {
    fn default() -> Self {
        let languages = vec!["en".into(), "zh".into()];
        Self {
            languages,
            delay_frames: RELEASED_DELAY_FRAMES,
            mel_floor: -6.5,
            gap_frames: RELEASED_GAP_FRAMES,
            transcribes: true,
        }
    }
}

#[derive(Deserialize)]
struct Versioned {
    duplexd: Option<Format>,
}

#[derive(Deserialize)]
struct Tekken {
    config: Controls,
    audio: Padding,
    vocab: Vec<Piece>,
}

#[derive(Deserialize)]
struct Controls {
    default_num_special_tokens: usize,
}

#[derive(Deserialize)]
struct Padding {
    streaming_n_left_pad_tokens: usize,
}

#[derive(Deserialize)]
struct Piece {
    token_bytes: String,
}

impl DualHead {
    /// `model` is `builtin`, a folder or a hub id. With no `delay_ms`, the model's own applies.
    pub fn load(model: &str, delay_ms: Option<u64>, arithmetic: Arithmetic) -> Result<Self> {
        if model == BUILTIN {
            let config = serde_json::from_str(include_str!("../../../models/dual-head/config.json"))?;
            let tekken = serde_json::from_str(include_str!("../../../models/dual-head/tekken.json"))?;
            let weights = Weights::embedded(include_bytes!("../../../models/dual-head/model.safetensors"), arithmetic)?;
            return Self::new(model, config, tekken, weights, delay_ms);
        }
        let (files, [config, tekken, weights]) = (ModelFiles::new(model)?, FILES);
        files.json::<Versioned>(config)?.duplexd.iter().try_for_each(|format| format.check(FORMAT_VERSION))?;
        let (config, tekken) = (files.json(config)?, files.json(tekken)?);
        Self::new(model, config, tekken, Weights::open(&files.get(weights)?, arithmetic)?, delay_ms)
    }

    /// A model of X2-Turn-4B's size with random weights, for timing.
    pub fn released_shape(arithmetic: Arithmetic) -> Result<Self> {
        let (config, tekken) = serde_json::from_str(include_str!("released_shape.json"))?;
        Self::new("random", config, tekken, Weights::random(arithmetic), None)
    }

    fn new(name: &str, config: Config, tekken: Tekken, weights: Weights, delay_ms: Option<u64>) -> Result<Self> {
        let Config { audio_config: audio, text_config: text, duplexd: training, default_num_delay_tokens } = config;
        let delay = delay_ms.map_or(Ok(default_num_delay_tokens), |ms| delay_frames(ms, &training.delay_frames))?;
        let (heard, width, tokens) = (audio.layers.hidden_size, text.layers.hidden_size, text.layers.vocab_size);
        let (controls, silence) = (tekken.config.default_num_special_tokens, tekken.audio.streaming_n_left_pad_tokens);
        ensure!(
            text.bos_token_id.max(controls).max(FIRST_CLASS_ID + CLASSES) < tokens && (2..=1000).contains(&silence),
            "its control tokens must lie within its vocabulary, and its left padding be 2 to 1,000 frames"
        );
        let pieces = tekken.vocab.iter().map(|piece| BASE64_STANDARD.decode(&piece.token_bytes));
        let pieces: Result<_, _> = vec![Ok(Vec::new()); controls].into_iter().chain(pieces).take(tokens).collect();

        let weights = if width > SMALL_WIDTH { weights.fine() } else { weights };
        let [tower, adapter, language] = ["audio_tower", "multi_modal_projector", "language_model"]
            .map(|part| weights.at("base_model.model").at(part));
        let linear = |name, inputs| Linear::load_joined(&adapter, &[(name, width)], inputs, None);
        let embeddings = Table::new(text.layers.load_embeddings(&language)?, None, &weights.arithmetic, None)?;
        let turn_head = weights.rows("vad_lm_head.weight", [tokens, width], FIRST_CLASS_ID, CLASSES)?;
        let encoder = Transformer::load(&tower, audio.layers.of(Family::VoxtralEncoder))?;
        let decoder = Transformer::load(&language, text.layers.of(Family::VoxtralDecoder(condition(delay, width))))?;
        let mut model = Self {
            info: EngineInfo {
                model: name.into(),
                arithmetic: weights.arithmetic.clone(),
                languages: training.languages,
                calls_per_thread: (width <= SMALL_WIDTH).then_some(CALLS_PER_THREAD),
                lag_ms: delay as u64 * FRAME_MS,
                transcribes: training.transcribes,
            },
            stem: Stem::load(&tower.at("embedder"), audio.num_mel_bins, heard)?,
            mel: Mel::new(audio.num_mel_bins),
            mel_floor: training.mel_floor,
            adapter: [linear("linear_1", JOINED * heard)?, linear("linear_2", width)?],
            turn_head: Linear::new(&turn_head, None, &Arithmetic::F32)?,
            pieces: pieces.context("a token of tekken.json is not base64")?,
            gap_frames: training.gap_frames,
            // The last frame of the silence hears the first of the call, so each stream reads that one itself.
            primed: Stream::new(&encoder, &decoder, 1 + delay),
            embeddings,
            encoder,
            decoder,
        };
        model.prime(text.bos_token_id, silence - 1);
        Ok(model)
    }
}

/// The delay as cosines and then sines.
fn condition(delay: usize, width: usize) -> Matrix {
    let half = width / 2;
    let angle = |n: usize| delay as f32 * 10_000_f32.powf(-((n % half.max(1)) as f32) / half as f32);
    Matrix::new(width, (0..width).map(|n| if n < half { angle(n).cos() } else { angle(n).sin() }).collect())
}

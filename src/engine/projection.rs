//! What MicroCF's policies read: a voice activity detector, and a voice activity projection model.
//!
//! The built-in interleaved model's encoder hears each channel. Its voice cue is the detector. From
//! both channels' cues, a small transformer says who will speak in the next two seconds, as one of
//! 256 classes: a bit for each of two speakers and four spans of time.

use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use super::{
    Engine, EngineInfo, Format, Session, Step,
    interleaved::{
        BUILTIN_WEIGHTS,
        encoder::{Encoder, Hearing},
        streaming::{StreamingConfig, StreamingEncoder},
    },
    own,
};
use crate::{
    config::BUILTIN,
    hub::ModelFiles,
    nn::{Arithmetic, Family, Linear, Matrix, Transformer, TransformerCache, TransformerConfig, Weights, softmax},
    proto::{Asr, Scores},
    stages::Stage,
    turn::Observation,
};

pub const FILES: [&str; 3] = ["projection.json", "model.safetensors", "encoder.safetensors"];
const FORMAT_VERSION: u32 = 1;
const CLASSES: usize = 256;
const CALLS_PER_THREAD: usize = 64;
/// After this long, a pause is only silence.
const PAUSE_CHUNKS: usize = 25;

#[derive(Deserialize)]
struct Config {
    encoder: StreamingConfig,
    projection: TransformerConfig,
    /// The cues that stand for an agent with no channel, while it is silent and while it is said to be speaking.
    silence: Vec<f32>,
    speech: Vec<f32>,
}

pub struct Projection {
    info: EngineInfo,
    encoder: Encoder,
    silence: Vec<f32>,
    speech: Vec<f32>,
    reader: Linear,
    transformer: Transformer,
    /// The classes, and then whether each side is speaking now.
    head: Linear,
}

struct Listener {
    user: Hearing,
    agent: Hearing,
    cache: TransformerCache,
    quiet_chunks: usize,
}

impl Projection {
    /// `model` is `builtin`, a folder or a hub id.
    pub fn load(model: &str, arithmetic: Arithmetic) -> Result<Self> {
        if model == BUILTIN {
            let config = serde_json::from_str(include_str!("../../models/projection/projection.json"))?;
            let weights = include_bytes!("../../models/projection/model.safetensors");
            let encoder = Weights::embedded(BUILTIN_WEIGHTS, arithmetic)?;
            return Self::new(model, config, &Weights::embedded(weights, Arithmetic::F32)?, &encoder);
        }
        let (files, [config, weights, encoder]) = (ModelFiles::new(model)?, FILES);
        files.json::<Format>(config)?.check(FORMAT_VERSION)?;
        let weights = Weights::open(&files.get(weights)?, Arithmetic::F32)?;
        Self::new(model, files.json(config)?, &weights, &Weights::open(&files.get(encoder)?, arithmetic)?)
    }

    fn new(name: &str, config: Config, weights: &Weights, encoder_weights: &Weights) -> Result<Self> {
        let encoder = StreamingEncoder::load(&encoder_weights.at("encoder"), config.encoder)?;
        let (cues, width) = (2 * encoder.width(), config.projection.hidden_size);
        anyhow::ensure!(
            [config.silence.len(), config.speech.len()] == [cues; 2],
            "`silence` and `speech` must hold {cues} cues each"
        );
        Ok(Self {
            info: EngineInfo {
                model: name.into(),
                arithmetic: encoder_weights.arithmetic.clone(),
                languages: vec!["en".into()],
                calls_per_thread: Some(CALLS_PER_THREAD),
                lag_ms: 0,
                transcribes: false,
            },
            encoder: Encoder::Streaming(encoder.into()),
            silence: config.silence,
            speech: config.speech,
            reader: Linear::load(&weights.at("reader"), width, 2 * cues)?,
            transformer: Transformer::load(&weights.at("model"), config.projection.of(Family::Mistral))?,
            head: Linear::load(&weights.at("head"), CLASSES + 2, width)?,
        })
    }
}

impl Engine for Projection {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn open(self: Arc<Self>, _: Asr, _: &str) -> Session {
        let [user, agent] = [(); 2].map(|()| self.encoder.start(0.0));
        Box::new(Listener { user, agent, cache: self.transformer.cache(), quiet_chunks: PAUSE_CHUNKS })
    }

    fn step(&self, calls: Vec<(&mut Session, Step)>) -> Result<Vec<Vec<Observation>>> {
        let mut calls = own::<Listener>(calls);
        let channels = calls.iter_mut().flat_map(|(Listener { user, agent, .. }, step)| {
            [(user, step.audio)].into_iter().chain(step.agent_audio.map(|audio| (agent, audio)))
        });
        let heard = Stage::Encoder.time(|| self.encoder.hear(channels.collect()));
        let mut channels = heard.vectors.values().chunks_exact(self.silence.len()).zip(heard.voice);
        let (mut cues, mut voices) = (Vec::new(), Vec::new());
        for (_, step) in &calls {
            let (user, voice) = channels.next().expect("each channel was heard");
            let agent = step.agent_audio.and_then(|_| channels.next());
            let unheard = if step.agent_speaking { &self.speech } else { &self.silence };
            cues.extend(user.iter().chain(agent.map_or(&unheard[..], |(cues, _)| cues)));
            voices.push(voice);
        }
        let mut logits = Stage::Decoder.time(|| {
            let x = self.reader.forward(&Matrix::new(2 * self.silence.len(), cues));
            let mut caches: Vec<_> = calls.iter_mut().map(|(listener, _)| (&mut listener.cache, 1)).collect();
            self.head.forward(&self.transformer.forward(x, &mut caches))
        });
        let observe = |(((listener, step), voice), logits): (((&mut Listener, Step), f32), &mut [f32])| {
            listener.quiet_chunks = if voice > 0.5 { 0 } else { listener.quiet_chunks + 1 };
            let scores = scores(logits, voice, listener.quiet_chunks < PAUSE_CHUNKS);
            vec![Observation { audio_ms: step.audio_ms, scores, ..Observation::default() }]
        };
        Ok(calls.into_iter().zip(voices).zip(logits.rows_mut()).map(observe).collect())
    }
}

fn scores(logits: &mut [f32], voice: f32, spoke_lately: bool) -> Scores {
    let (classes, present) = logits.split_at_mut(CLASSES);
    softmax(classes);
    // A speaker's first two bits cover the next 0.6 s.
    let [user, agent] = [0b11, 0b11 << 4].map(|bits: usize| {
        classes.iter().zip(0..).map(|(p, class)| p * (class & bits).count_ones() as f32).sum::<f32>()
    });
    let (share, paused) = (user / (user + agent + 1e-5), if spoke_lately { 1.0 - voice } else { 0.0 });
    Scores {
        idle: 1.0 - voice - paused,
        nonidle: voice,
        incomplete: paused * share,
        complete: paused * (1.0 - share),
        backchannel: 0.0,
        end_of_turn: (1.0 - voice) * (1.0 - share),
        voice,
        share: Some(share),
        activity: Some(1.0 / (1.0 + (-present[0]).exp())),
    }
}

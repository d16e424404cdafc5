//! Whisper, decoded greedily, at the cost of the audio that it is given and not of 30 s.
//!
//! Stock checkpoints repeat themselves if their window is cut short, so the silence that fills it
//! is kept, but thinly: a few frames stand for the rest, and attention counts each many times.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokenizers::Tokenizer;

use super::{Segment, SpeechModel, schedule::WINDOW_SAMPLES};
use crate::{
    audio::{Mel, SAMPLE_RATE},
    hub::ModelFiles,
    nn::{
        Arithmetic, Linear, Matrix, Norm, Table, Weights, argmax,
        attention::{KeyValues, Query, Span, attend, causal, remember},
        whisper::{EncoderConfig, Layer, Stem, projections},
    },
};

const FRAME_SAMPLES: usize = 2 * Mel::HOP;
/// The frames of silence that follow the audio one by one, and those that stand for all the rest.
const NEAR_SILENCE: usize = 50;
const FAR_SILENCE: usize = 64;
const PEAK: f32 = 0.3;
/// More than anyone says, so this only cuts off a decoder that is repeating itself.
const TOKENS_PER_SECOND: usize = 9;
const MAX_TOKENS: usize = 112;

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    encoder: EncoderConfig,
    decoder_layers: usize,
    decoder_attention_heads: usize,
    decoder_ffn_dim: usize,
    vocab_size: usize,
    max_source_positions: usize,
    max_target_positions: usize,
}

#[derive(Deserialize)]
struct GenerationConfig {
    /// Tokens such as brackets, with which Whisper would describe noises.
    suppress_tokens: Vec<usize>,
    is_multilingual: bool,
}

struct DecoderLayer {
    layer: Layer,
    cross_norm: Norm,
    cross_query: Linear,
    cross_key_value: Linear,
    cross_out: Linear,
}

pub struct Whisper {
    mel: Mel,
    stem: Stem,
    audio_positions: Matrix,
    encoder: Vec<Layer>,
    encoder_norm: Norm,
    /// Of the tokens that it scores, only text and the end of text can win.
    embeddings: Table,
    text_positions: Matrix,
    decoder: Vec<DecoderLayer>,
    decoder_norm: Norm,
    end: u32,
    tokenizer: Tokenizer,
    multilingual: bool,
}

impl DecoderLayer {
    fn load(weights: &Weights, config: &Config) -> Result<Self> {
        let (width, cross) = (config.encoder.d_model, weights.at("encoder_attn"));
        Ok(Self {
            layer: Layer::load(weights, width, config.decoder_attention_heads, config.decoder_ffn_dim)?,
            cross_norm: Norm::layer(&weights.at("encoder_attn_layer_norm"), width)?,
            cross_query: projections(&cross, &["q_proj"], width)?,
            cross_key_value: projections(&cross, &["k_proj", "v_proj"], width)?,
            cross_out: projections(&cross, &["out_proj"], width)?,
        })
    }

    fn forward(&self, x: &mut Matrix, text: &mut KeyValues, audio: &mut KeyValues, silence: Silence) {
        let rows = x.height();
        let mut text = [Span { cache: text, rows }];
        let queries = self.layer.remember(x, &mut text);
        self.layer.attend(x, &queries, &text, causal(None));
        let queries = self.cross_query.forward(&self.cross_norm.forward(x));
        let heard = attend(&[Span { cache: audio, rows }], &queries, self.layer.heads(), silence.bias());
        *x += &self.cross_out.forward(&heard);
        self.layer.feed_forward(x);
    }
}

/// How many frames each of the last [`FAR_SILENCE`] stands for.
#[derive(Clone, Copy)]
struct Silence(f32);

impl Silence {
    fn bias(self) -> impl Fn(Query, &mut [f32]) {
        let weight = self.0.ln();
        move |_, scores| scores.iter_mut().rev().take(FAR_SILENCE).for_each(|score| *score += weight)
    }
}

impl Whisper {
    pub const FILES: [&str; 4] = ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"];

    pub fn load(files: &ModelFiles, arithmetic: Arithmetic) -> Result<Self> {
        let [config, generation, tokenizer, weights] = Self::FILES;
        let (config, generation): (Config, GenerationConfig) = (files.json(config)?, files.json(generation)?);
        let tokenizer = files.tokenizer(tokenizer)?;
        let weights = Weights::open(&files.get(weights)?, arithmetic)?;
        let (encoder, decoder, width) =
            (weights.at("model.encoder"), weights.at("model.decoder"), config.encoder.d_model);

        let end = token(&tokenizer, "endoftext")?;
        let frames = WINDOW_SAMPLES / FRAME_SAMPLES + NEAR_SILENCE + FAR_SILENCE;
        ensure!(
            tokenizer.get_vocab_size(true) <= config.vocab_size
                && config.max_source_positions >= frames
                && config.max_target_positions >= 2 * MAX_TOKENS,
            "config.json gives too few tokens or positions"
        );
        let embeddings = decoder.matrix("embed_tokens.weight", &[config.vocab_size, width])?;
        let mut suppressed = vec![f32::MIN; config.vocab_size];
        suppressed[..=end as usize].fill(0.0);
        generation.suppress_tokens.iter().filter(|&&id| id < end as usize).for_each(|&id| suppressed[id] = f32::MIN);
        Ok(Self {
            mel: Mel::new(config.encoder.num_mel_bins),
            stem: Stem::load(&encoder, config.encoder.num_mel_bins, config.encoder.d_model)?,
            audio_positions: encoder.matrix("embed_positions.weight", &[config.max_source_positions, width])?,
            encoder: Layer::load_all(&encoder, &config.encoder)?,
            encoder_norm: Norm::layer(&encoder.at("layer_norm"), width)?,
            text_positions: decoder.matrix("embed_positions.weight", &[config.max_target_positions, width])?,
            decoder: (0..config.decoder_layers)
                .map(|n| DecoderLayer::load(&decoder.at("layers").at(n), &config))
                .collect::<Result<_>>()?,
            decoder_norm: Norm::layer(&decoder.at("layer_norm"), width)?,
            embeddings: Table::new(embeddings, Some(suppressed), &weights.arithmetic, None)?,
            end,
            tokenizer,
            multilingual: generation.is_multilingual,
        })
    }

    /// The tokens that ask for a transcript in this language.
    fn prompt(&self, language: &str) -> Result<Vec<u32>> {
        ensure!(self.multilingual || language == "en", "this Whisper checkpoint knows only English");
        let task: &[&str] = if self.multilingual { &[language, "transcribe"] } else { &[] };
        [&["startoftranscript"], task, &["notimestamps"]]
            .concat()
            .iter()
            .map(|name| token(&self.tokenizer, name))
            .collect()
    }

    /// Transcribes up to [`WINDOW_SAMPLES`]. `draft` is a guess at the result: as much of it as is
    /// right costs one pass in all, not one for each token.
    fn transcribe(&self, samples: &[f32], prompt: &[u32], draft: &[u32]) -> Vec<u32> {
        let (mut audio, silence) = self.encode(samples);
        let mut text: Vec<_> = self.decoder.iter().map(|layer| layer.layer.cache()).collect();
        let limit = prompt.len() + MAX_TOKENS.min(8 + samples.len() * TOKENS_PER_SECOND / SAMPLE_RATE as usize);
        let (mut tokens, mut draft, mut read) = (prompt.to_vec(), draft, 0);
        while tokens.len() < limit && tokens.last() != Some(&self.end) {
            let unread = tokens[read..].iter().chain(draft).flat_map(|&id| self.embeddings.row(id as usize));
            let mut x = Matrix::new(self.text_positions.width(), unread.collect());
            x += &self.text_positions.select(read..read + x.height());
            for ((layer, text), audio) in self.decoder.iter().zip(&mut text).zip(&mut audio) {
                layer.forward(&mut x, text, audio, silence);
            }
            let x = self.decoder_norm.forward(&x.select(tokens.len() - 1 - read..x.height()));
            for (at, logits) in self.embeddings.score(&x).rows().enumerate() {
                let next = argmax(logits) as u32;
                tokens.push(next);
                if draft.get(at) != Some(&next) {
                    break;
                }
            }
            (draft, read) = (&[], tokens.len() - 1);
            text.iter_mut().for_each(|cache| cache.keep(0..read));
        }
        tokens.into_iter().take(limit).skip(prompt.len()).filter(|&id| id != self.end).collect()
    }

    /// The audio's keys and values for each decoder layer.
    fn encode(&self, samples: &[f32]) -> (Vec<KeyValues>, Silence) {
        let near = samples.len() / FRAME_SAMPLES + NEAR_SILENCE;
        // Whisper mishears a quiet speaker.
        let gain = PEAK / samples.iter().fold(1e-4, |peak, x| x.abs().max(peak));
        let samples = &samples.iter().map(|x| x * gain.max(1.0)).collect::<Vec<_>>();
        // The last frame is clear of the audio, and the convolutions' padding follows it.
        let mel = Matrix::new(self.mel.bands(), self.mel.of_recording(samples, (near + 2) * FRAME_SAMPLES));
        let mut x = self.stem.forward(&mel, 1, [(1, 1); 2]).select((0..near).chain([near; FAR_SILENCE]));
        let stride = (self.audio_positions.height() - near) as f32 / FAR_SILENCE as f32;
        let far = (0..FAR_SILENCE).map(|frame| near + (stride * (frame as f32 + 0.5)) as usize);
        x += &self.audio_positions.select((0..near).chain(far));
        let (silence, rows) = (Silence(stride), x.height());
        for layer in &self.encoder {
            layer.forward(&mut x, &mut [Span { cache: &mut layer.cache(), rows }], silence.bias());
        }
        let x = self.encoder_norm.forward(&x);
        let project = |layer: &DecoderLayer| {
            let mut cache = layer.layer.cache();
            remember(&mut [Span { cache: &mut cache, rows }], &layer.cross_key_value.forward(&x));
            cache
        };
        (self.decoder.iter().map(project).collect(), silence)
    }
}

impl SpeechModel for Whisper {
    fn segment(self: Arc<Self>, language: &str) -> Result<Segment> {
        let (prompt, mut tokens) = (self.prompt(language)?, Vec::new());
        Ok(Box::new(move |request| {
            tokens = self.transcribe(&request.samples, &prompt, &tokens);
            self.tokenizer.decode(&tokens, true).expect("any tokens decode, if only to replacement characters")
        }))
    }
}

fn token(tokenizer: &Tokenizer, name: &str) -> Result<u32> {
    tokenizer.token_to_id(&format!("<|{name}|>")).with_context(|| format!("Whisper has no token for `{name}`"))
}

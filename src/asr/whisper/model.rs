//! Whisper on a 10 s window, decoded greedily.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokenizers::Tokenizer;

use crate::{
    audio::{Mel, SAMPLE_RATE},
    config::Precision,
    hub::ModelFiles,
    nn::{
        KeyValues, Linear, Matrix, Norm, Weights, argmax,
        whisper::{EncoderConfig, Layer, Stem, projections},
    },
};

/// A third of the cost of Whisper's 30 s. On shorter windows, stock checkpoints repeat themselves.
pub const WINDOW_SAMPLES: usize = 10 * SAMPLE_RATE as usize;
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
    embeddings: Matrix,
    text_positions: Matrix,
    decoder: Vec<DecoderLayer>,
    decoder_norm: Norm,
    /// Scores the text tokens and then the end of text.
    head: Linear,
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

    fn forward(&self, x: &mut Matrix, text: &mut KeyValues, audio: &KeyValues) {
        let heads = self.layer.heads();
        self.layer.self_attend(x, text, |cache, queries| cache.attend_causally(queries, heads));
        let queries = self.cross_query.forward(&self.cross_norm.forward(x));
        *x += &self.cross_out.forward(&audio.attend(&queries, heads, |_, _, _| ()));
        self.layer.feed_forward(x);
    }
}

impl Whisper {
    pub const FILES: [&str; 4] = ["config.json", "generation_config.json", "tokenizer.json", "model.safetensors"];

    pub fn load(files: &ModelFiles, precision: Precision) -> Result<Self> {
        let [config, generation, tokenizer, weights] = Self::FILES;
        let (config, generation): (Config, GenerationConfig) = (files.json(config)?, files.json(generation)?);
        let tokenizer = files.tokenizer(tokenizer)?;
        let weights = Weights::open(&files.get(weights)?, precision)?;
        let (encoder, decoder, width) =
            (weights.at("model.encoder"), weights.at("model.decoder"), config.encoder.d_model);

        let end = token(&tokenizer, "endoftext")?;
        let frames = WINDOW_SAMPLES / Mel::HOP / 2;
        ensure!(
            tokenizer.get_vocab_size(true) <= config.vocab_size
                && config.max_source_positions >= frames
                && config.max_target_positions >= 2 * MAX_TOKENS,
            "config.json gives too few tokens or positions"
        );
        let embeddings = decoder.matrix("embed_tokens.weight", &[config.vocab_size, width])?;
        let mut suppressed = vec![0.0; end as usize + 1];
        generation.suppress_tokens.iter().filter(|&&id| id < end as usize).for_each(|&id| suppressed[id] = f32::MIN);
        Ok(Self {
            mel: Mel::new(config.encoder.num_mel_bins),
            stem: Stem::load(&encoder, &config.encoder)?,
            audio_positions: encoder
                .matrix("embed_positions.weight", &[config.max_source_positions, width])?
                .slice(0..frames),
            encoder: Layer::load_all(&encoder, &config.encoder)?,
            encoder_norm: Norm::layer(&encoder.at("layer_norm"), width)?,
            text_positions: decoder.matrix("embed_positions.weight", &[config.max_target_positions, width])?,
            decoder: (0..config.decoder_layers)
                .map(|n| DecoderLayer::load(&decoder.at("layers").at(n), &config))
                .collect::<Result<_>>()?,
            decoder_norm: Norm::layer(&decoder.at("layer_norm"), width)?,
            head: Linear::new(&embeddings.slice(0..suppressed.len()), Some(suppressed), precision),
            embeddings,
            end,
            tokenizer,
            multilingual: generation.is_multilingual,
        })
    }

    /// The tokens that ask for a transcript in this language.
    pub fn prompt(&self, language: &str) -> Result<Vec<u32>> {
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
    pub fn transcribe(&self, samples: &[f32], prompt: &[u32], draft: &[u32]) -> Vec<u32> {
        let audio = self.encode(samples);
        let mut text: Vec<_> = self.decoder.iter().map(|layer| layer.layer.cache()).collect();
        let limit = prompt.len() + MAX_TOKENS.min(8 + samples.len() * TOKENS_PER_SECOND / SAMPLE_RATE as usize);
        let (mut tokens, mut draft, mut read) = (prompt.to_vec(), draft, 0);
        while tokens.len() < limit && tokens.last() != Some(&self.end) {
            let unread = tokens[read..].iter().chain(draft);
            let mut x = Matrix::from_rows(self.embeddings.width(), unread.map(|&id| self.embeddings.row(id as usize)));
            x += &self.text_positions.slice(read..read + x.height());
            for ((layer, text), audio) in self.decoder.iter().zip(&mut text).zip(&audio) {
                layer.forward(&mut x, text, audio);
            }
            x.keep(tokens.len() - 1 - read..x.height());
            for (at, logits) in self.head.forward(&self.decoder_norm.forward(&x)).rows().enumerate() {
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

    pub fn text(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(anyhow::Error::from_boxed)
    }

    /// The audio's keys and values for each decoder layer.
    fn encode(&self, samples: &[f32]) -> Vec<KeyValues> {
        let mel = Matrix::new(self.mel.bands(), self.mel.of_recording(samples, WINDOW_SAMPLES));
        let mut x = self.stem.forward(mel, (1, 1));
        x += &self.audio_positions;
        self.encoder.iter().for_each(|layer| layer.forward(&mut x));
        let x = self.encoder_norm.forward(&x);
        let project = |layer: &DecoderLayer| {
            let mut cache = layer.layer.cache();
            cache.append(&layer.cross_key_value.forward(&x));
            cache
        };
        self.decoder.iter().map(project).collect()
    }
}

fn token(tokenizer: &Tokenizer, name: &str) -> Result<u32> {
    tokenizer.token_to_id(&format!("<|{name}|>")).with_context(|| format!("Whisper has no token for `{name}`"))
}

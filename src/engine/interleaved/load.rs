//! The two layouts that a model comes in: this project's, and SoulX-Duplug's as released.

use anyhow::{Result, ensure};
use serde::Deserialize;
use tokenizers::Tokenizer;

use super::{
    Interleaved, Profile, Rules, Verdicts, Vocabulary,
    encoder::{Encoder, Projector},
    streaming::{StreamingConfig, StreamingEncoder},
    windowed::{WindowedConfig, WindowedEncoder},
};
use crate::{
    asr::Cleaning,
    config::BUILTIN,
    engine::{EngineInfo, Format},
    hub::ModelFiles,
    nn::{Arithmetic, Table, Transformer, TransformerConfig, Weights},
};

pub const RELEASED_ID: &str = "Soul-AILab/SoulX-Duplug-0.6B";
pub static BUILTIN_WEIGHTS: &[u8] = include_bytes!("../../../models/interleaved/model.safetensors");
const CALLS_PER_THREAD: usize = 128;
const FORMAT_VERSION: u32 = 1;
const OWN_FILES: [&str; 3] = ["duplexd.json", "tokenizer.json", "model.safetensors"];
/// The `.pth` holds every weight. The repository's two `.safetensors` files are stale.
const RELEASED_FILES: [&str; 4] = [
    "Qwen3-0.6B-expand_vocab_v2/config.json",
    "glm-4-voice-tokenizer/config.json",
    "Qwen3-0.6B-expand_vocab_v2/tokenizer.json",
    "SoulX-Duplug/SoulX-Duplug-0.6B-Bilingual.pth",
];

#[derive(Deserialize)]
struct OwnConfig {
    languages: Vec<String>,
    encoder: StreamingConfig,
    decoder: TransformerConfig,
    context: ContextConfig,
}

#[derive(Deserialize)]
struct ContextConfig {
    max_tokens: usize,
    kept_chunks: usize,
}

/// Tells the layouts apart, with no network for a model that has been pulled.
fn is_released(files: &ModelFiles) -> Result<bool> {
    if files.local(OWN_FILES[0]).is_some() {
        return Ok(false);
    }
    let released = files.find(RELEASED_FILES[0])?.is_some();
    ensure!(
        released || files.find(OWN_FILES[0])?.is_some(),
        "it has neither {} nor {}",
        OWN_FILES[0],
        RELEASED_FILES[0]
    );
    Ok(released)
}

pub fn pull(files: &ModelFiles) -> Result<()> {
    files.fetch(if is_released(files)? { &RELEASED_FILES } else { &OWN_FILES })
}

impl Interleaved {
    /// `model` is `builtin`, a folder or a hub id.
    pub fn load(model: &str, arithmetic: Arithmetic) -> Result<Self> {
        if model == BUILTIN {
            return Self::own(
                model,
                serde_json::from_str(include_str!("../../../models/interleaved/duplexd.json"))?,
                builtin_tokenizer()?,
                &Weights::embedded(BUILTIN_WEIGHTS, arithmetic)?,
            );
        }
        let files = ModelFiles::new(model)?;
        if is_released(&files)? {
            let [decoder, encoder, tokenizer, weights] = RELEASED_FILES;
            let (decoder, encoder, tokenizer) =
                (files.json(decoder)?, files.json(encoder)?, files.tokenizer(tokenizer)?);
            return Self::released(
                model,
                decoder,
                &encoder,
                tokenizer,
                &Weights::open(&files.get(weights)?, arithmetic)?,
            );
        }
        let [config, tokenizer, weights] = OWN_FILES;
        files.json::<Format>(config)?.check(FORMAT_VERSION)?;
        Self::own(
            model,
            files.json(config)?,
            files.tokenizer(tokenizer)?,
            &Weights::open(&files.get(weights)?, arithmetic)?,
        )
    }

    /// A model of the released one's size with random weights, for timing.
    pub fn released_shape(arithmetic: Arithmetic) -> Result<Self> {
        let (decoder, encoder) = serde_json::from_str(include_str!("released_shape.json"))?;
        Self::released("random", decoder, &encoder, builtin_tokenizer()?, &Weights::random(arithmetic))
    }

    fn own(name: &str, config: OwnConfig, tokenizer: Tokenizer, weights: &Weights) -> Result<Self> {
        let ContextConfig { max_tokens, kept_chunks } = config.context;
        let encoder = StreamingEncoder::load(&weights.at("encoder"), config.encoder)?;
        let vocabulary = Vocabulary::new(tokenizer, config.decoder.vocab_size)?;
        let (llm, embeddings) = (weights.at("llm"), config.decoder.load_embeddings(&weights.at("llm"))?);
        let last_state = vocabulary.states().into_iter().fold(0, u32::max) as usize;
        Ok(Self {
            rules: Rules {
                verdicts: Verdicts::Fresh,
                cleaning: Cleaning::Standard,
                // Every chunk takes at least four tokens, so this reaches the whole context.
                revision_reach: max_tokens / 4,
                hypothesis_window: None,
                lead_in_noise: 0.0,
                max_tokens,
                kept_chunks,
                idle_chunks: 0,
            },
            info: info(name, weights, config.languages, false),
            projector: Projector::load(
                &weights.at("audio_projector").fine(),
                encoder.width(),
                config.decoder.hidden_size,
            )?,
            encoder: Encoder::Streaming(encoder.into()),
            decoder: Transformer::load_fitted(&llm, config.decoder, &embeddings)?.0,
            embeddings: Table::scoring_first(last_state + 1, embeddings)?,
            vocabulary,
        })
    }

    fn released(
        name: &str,
        decoder: TransformerConfig,
        encoder: &WindowedConfig,
        tokenizer: Tokenizer,
        weights: &Weights,
    ) -> Result<Self> {
        let vocabulary = Vocabulary::new(tokenizer, decoder.vocab_size)?;
        let weights = &weights.clone().fine();
        let llm = weights.at("llm.base_model.model.model");
        let embeddings = decoder.load_embeddings(&llm)?;
        let (decoder, hidden) = Transformer::load_fitted(&llm, decoder, &embeddings)?;
        let embeddings = Table::new(embeddings, None, &llm.arithmetic, Some(&hidden))?;
        let projector = Projector::load(&weights.at("audio_projector"), encoder.layers.d_model, decoder.width())?;
        Ok(Self {
            rules: Rules {
                verdicts: Verdicts::Once(Profile::Offline),
                cleaning: Cleaning::Standard,
                revision_reach: 1,
                hypothesis_window: None,
                lead_in_noise: 1e-4,
                // Its training sequences were cut at this length.
                max_tokens: 1500,
                kept_chunks: 20,
                idle_chunks: 200,
            },
            info: info(name, weights, vec!["en".into(), "zh".into()], true),
            encoder: Encoder::Windowed(WindowedEncoder::load(&weights.at("glm_tokenizer"), encoder)?.into()),
            projector,
            embeddings,
            decoder,
            vocabulary,
        })
    }
}

fn builtin_tokenizer() -> Result<Tokenizer> {
    Tokenizer::from_bytes(include_bytes!("../../../models/interleaved/tokenizer.json"))
        .map_err(anyhow::Error::from_boxed)
}

fn info(model: &str, weights: &Weights, languages: Vec<String>, wide: bool) -> EngineInfo {
    let calls_per_thread = (!wide).then_some(CALLS_PER_THREAD);
    let (model, arithmetic) = (model.into(), weights.arithmetic.clone());
    EngineInfo { model, arithmetic, languages, calls_per_thread, lag_ms: 0, transcribes: false }
}

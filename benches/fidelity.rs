//! How often int8, as the released model uses it, makes f32's choice on real pretrained weights.
//!
//! `cargo bench --bench fidelity -- TEXT_FILE AUDIO_FILE...`

use std::{env, fs, path::Path};

use anyhow::{Result, ensure};
use duplexd::{
    audio::{AudioFile, CHUNK_SAMPLES, Mel, SAMPLE_RATE},
    hub::ModelFiles,
    nn::{
        Arithmetic, Codebook, Family, Matrix, Table, Transformer, TransformerConfig, Weights, argmax,
        whisper::{EncoderConfig, Layer, Stem, encode},
    },
};
use serde_json::Value;

const DECODER: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const ENCODER: &str = "openai/whisper-small";
const CONTEXT: usize = 512;
const CONTEXTS: usize = 8;
/// The released encoder's window, and how many of its frames make a code.
const WINDOW_SAMPLES: usize = SAMPLE_RATE as usize * 6 / 5;
const FRAMES: usize = 60;
const POOLED: usize = 4;

fn top_tokens(text: &str, arithmetic: Arithmetic) -> Result<Vec<usize>> {
    let files = ModelFiles::new(DECODER)?;
    let mut config: Value = files.json("config.json")?;
    config["head_dim"] = 64.into();
    let config = serde_json::from_value::<TransformerConfig>(config)?.of(Family::Mistral);
    let weights = Weights::open(&files.get("model.safetensors")?, arithmetic)?.at("model");
    let embeddings = config.load_embeddings(&weights)?;
    let (decoder, hidden) = Transformer::load_fitted(&weights, config, &embeddings)?;
    let table = Table::new(embeddings, None, &weights.arithmetic, Some(&hidden))?;
    let encoded = files.tokenizer("tokenizer.json")?.encode(text, false).map_err(anyhow::Error::from_boxed)?;
    let read = |ids: &[u32]| {
        let x = Matrix::new(decoder.width(), ids.iter().flat_map(|&id| table.row(id as usize)).collect());
        table
            .score(&decoder.forward(x, &mut [(&mut decoder.cache(), ids.len())]))
            .rows()
            .map(argmax)
            .collect::<Vec<_>>()
    };
    Ok(encoded.get_ids().chunks(CONTEXT).take(CONTEXTS).flat_map(read).collect())
}

fn vectors(audio: &[f32], arithmetic: Arithmetic) -> Result<Matrix> {
    let files = ModelFiles::new(ENCODER)?;
    let config: EncoderConfig = files.json("config.json")?;
    let weights = Weights::open(&files.get("model.safetensors")?, arithmetic)?.at("model.encoder");
    let (stem, layers) =
        (Stem::load(&weights, config.num_mel_bins, config.d_model)?, Layer::load_all(&weights, &config)?);
    let positions = weights.matrix("embed_positions.weight", &[1500, config.d_model])?.select(0..FRAMES);
    let (mel, mut vectors) = (Mel::new(config.num_mel_bins), Matrix::zeros(0, config.d_model));
    for window in audio.chunks_exact(WINDOW_SAMPLES) {
        let mut x = stem.forward(&Matrix::new(mel.bands(), mel.of_recording(window, WINDOW_SAMPLES)), 1, [(1, 1); 2]);
        x += &positions;
        vectors.extend(encode(&layers, x, 1, 0..FRAMES).pooled(POOLED).rows());
    }
    Ok(vectors)
}

fn report(name: &str, choose: impl Fn(Arithmetic) -> Result<Vec<usize>>) -> Result<()> {
    let exact = choose(Arithmetic::F32)?;
    for way in [false, true].map(|fast| Arithmetic::Int8 { planes: 1, fast }.fine()) {
        let same = choose(way.clone())?.iter().zip(&exact).filter(|(found, exact)| found == exact).count();
        println!("{}, {name}: {:.2}% of {}", way.precision(), 100.0 * same as f64 / exact.len() as f64, exact.len());
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    ensure!(arguments.len() > 1, "usage: cargo bench --bench fidelity -- TEXT_FILE AUDIO_FILE...");
    let text = fs::read_to_string(&arguments[0])?;
    report("top-1 tokens", |way| top_tokens(&text, way))?;

    let mut audio = Vec::new();
    for path in &arguments[1..] {
        audio.extend(AudioFile::open(Path::new(path))?.into_samples()?.as_chunks::<CHUNK_SAMPLES>().0.as_flattened());
    }
    // The codebook is drawn from the first half of the audio, and the second half is coded.
    let (drawn, coded) = audio.split_at(audio.len() / 2);
    let codes = vectors(drawn, Arithmetic::F32)?;
    let nearest = |way| Ok(Codebook::new(codes.clone(), &way)?.nearest(vectors(coded, way)?));
    report(&format!("nearest of {} codes", codes.height()), nearest)
}

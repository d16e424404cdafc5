//! Speed and memory: of the engine's chunks, of a whole call, and of a sidecar under live load.

mod chunks;
mod cost;
mod load;
mod process;

use std::{io::Cursor, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
pub use chunks::time_released_shape;
pub use cost::measure_cost;
pub use load::Load;
pub use process::{Process, Sidecar};
use serde_json::{Map, Value};

use crate::{
    audio::{AudioFile, CHUNK_SAMPLES, SAMPLE_RATE},
    proto::{AudioFormat, CallConfig, Encoding},
    stages::Stage,
};

/// Words for a made-up client ASR, which the engine pays for as it would for real ones.
const WORDS: [&str; 12] =
    ["I", "would", "like", "to", "reserve", "a", "table", "for", "six", "people", "this", "evening"];

/// Named measurements, in the order that they are shown.
pub type Figures = Map<String, Value>;

/// Whole chunks at 16 kHz.
pub type Recording = Arc<[f32]>;

/// Reads the files, or with none, the sample that is built in.
pub fn read_recordings(files: &[PathBuf]) -> Result<Vec<Recording>> {
    let read = |file: AudioFile| {
        let samples = file.into_samples()?;
        let chunks = Recording::from(samples.as_chunks::<CHUNK_SAMPLES>().0.as_flattened());
        Some(chunks).filter(|chunks| !chunks.is_empty()).context("it is shorter than a chunk")
    };
    if files.is_empty() {
        let sample = Cursor::new(include_bytes!("../../../samples/booking.wav"));
        return Ok(vec![read(AudioFile::from_source(Box::new(sample))?)?; 30]);
    }
    files.iter().map(|file| AudioFile::open(file).and_then(read).with_context(|| file.display().to_string())).collect()
}

fn config(recorded: bool) -> CallConfig {
    let audio =
        Some(AudioFormat { encoding: Encoding::Pcm16.into(), sample_rate_hz: SAMPLE_RATE, ..AudioFormat::default() });
    CallConfig { audio, recorded, ..CallConfig::default() }
}

fn figure(name: impl Into<String>, value: f64) -> (String, Value) {
    (name.into(), ((value * 1000.0).round() / 1000.0).into())
}

/// Call the result with a count of chunks, for the milliseconds that each has spent in each stage since.
fn stage_times() -> impl FnOnce(usize) -> Value {
    let before = Stage::ALL.map(Stage::spent);
    move |chunks| {
        let spent = Stage::ALL.into_iter().zip(before).map(|(stage, before)| (stage.name(), stage.spent() - before));
        let used = spent.filter(|(_, spent)| !spent.is_zero());
        used.map(|(name, spent)| figure(name, 1000.0 * spent.as_secs_f64() / chunks as f64)).collect()
    }
}

//! A recording, and perhaps a log of its ASR, as the messages of a call.

use std::{
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::{
    sync::mpsc::{self, Sender},
    task::{JoinHandle, spawn_blocking},
};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    audio::AudioFile,
    proto::{AudioFormat, CallConfig, CallRequest, Encoding, Transcript, call_request::Input},
};

const PACKET_SAMPLES: usize = 32_768;

#[derive(Deserialize)]
struct Line {
    /// How much audio had been sent when this result came.
    audio_ms: f64,
    text: String,
    #[serde(rename = "final", default)]
    is_final: bool,
}

pub struct Player {
    audio: AudioFile,
    lines: VecDeque<Line>,
}

impl Player {
    pub fn open(file: &Path, transcripts: Option<&Path>) -> Result<Self> {
        let audio = AudioFile::open(file)?;
        let log = transcripts.map(|folder| folder.join(file.with_extension("jsonl").file_name().unwrap_or_default()));
        Ok(Self { audio, lines: log.map(read_lines).transpose()?.unwrap_or_default().into() })
    }

    /// Decodes on another thread. If the file turns out bad, the call ends there and the handle says why.
    pub fn play(self, config: CallConfig) -> (ReceiverStream<CallRequest>, JoinHandle<Result<()>>) {
        let (sender, requests) = mpsc::channel(4);
        (requests.into(), spawn_blocking(move || self.send(config, &sender)))
    }

    fn send(mut self, config: CallConfig, call: &Sender<CallRequest>) -> Result<()> {
        let send = |input: Input| call.blocking_send(input.into()).context("the call ended early");
        let rate = self.audio.sample_rate();
        let audio = Some(AudioFormat { encoding: Encoding::Float32.into(), sample_rate_hz: rate });
        send(Input::Config(CallConfig { audio, ..config }))?;
        let (mut unsent, mut sent, mut reading) = (Vec::new(), 0, Ok(true));
        loop {
            while unsent.len() < PACKET_SAMPLES && matches!(reading, Ok(true)) {
                reading = self.audio.read().map(|samples| samples.map(|samples| unsent.extend(samples)).is_some());
            }
            let due = |line: &Line| (line.audio_ms * f64::from(rate) / 1000.0).ceil() as usize;
            while let Some(Line { text, is_final, .. }) = self.lines.pop_front_if(|line| due(line) <= sent) {
                send(Input::Transcript(Transcript { text, is_final }))?;
            }
            if unsent.is_empty() {
                return reading.map(drop);
            }
            let count =
                self.lines.front().map_or(usize::MAX, |line| due(line) - sent).min(unsent.len()).min(PACKET_SAMPLES);
            send(Input::Audio(unsent.drain(..count).flat_map(f32::to_le_bytes).collect()))?;
            sent += count;
        }
    }
}

fn read_lines(path: PathBuf) -> Result<Vec<Line>> {
    let read = || -> Result<Vec<Line>> {
        let text = fs::read_to_string(&path)?;
        let lines = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter();
        let mut lines: Vec<Line> = lines.collect::<Result<_, _>>()?;
        lines.sort_by(|a, b| a.audio_ms.total_cmp(&b.audio_ms));
        Ok(lines)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

//! A recording, and perhaps a log of its ASR, as the messages of a call.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use serde::Deserialize;
use tokio::{
    sync::mpsc::{self, Sender},
    task::{JoinHandle, spawn_blocking},
};
use tokio_stream::wrappers::ReceiverStream;

use super::read_json;
use crate::{
    audio::AudioFile,
    proto::{AudioFormat, CallConfig, CallRequest, Context, Encoding, Transcript, call_request::Input},
};

const PACKET_SAMPLES: usize = 32_768;

/// A recording, and how to play it.
#[derive(Clone, Debug, Default)]
pub struct Track {
    pub file: PathBuf,
    /// The second from which the agent is speaking.
    pub agent_from_s: Option<f64>,
    /// Seconds of zeros that follow it.
    pub padding_s: f64,
}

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
    /// Each with the count of samples that go before it.
    inputs: VecDeque<(usize, Input)>,
    padding: usize,
}

impl Player {
    pub fn open(track: &Track, transcripts: Option<&Path>) -> Result<Self> {
        let audio = AudioFile::open(&track.file)?;
        let samples = |ms: f64| (ms * f64::from(audio.sample_rate()) / 1000.0).ceil() as usize;
        let log = transcripts.map(|dir| dir.join(track.file.with_extension("jsonl").file_name().unwrap_or_default()));
        let lines: Vec<Line> = log.as_deref().map(read_json).transpose()?.unwrap_or_default();
        let said = lines.into_iter().map(|Line { audio_ms, text, is_final }| {
            (samples(audio_ms), Input::Transcript(Transcript { text, is_final }))
        });
        let speaking = Input::Context(Context { agent_speaking: Some(true), ..Context::default() });
        let mut inputs: Vec<_> = said.chain(track.agent_from_s.map(|s| (samples(s * 1000.0), speaking))).collect();
        inputs.sort_by_key(|(due, _)| *due);
        Ok(Self { inputs: inputs.into(), padding: samples(track.padding_s * 1000.0), audio })
    }

    /// Decodes on another thread. If the file turns out bad, the call ends there and the handle says why.
    pub fn play(self, config: CallConfig) -> (ReceiverStream<CallRequest>, JoinHandle<Result<()>>) {
        let (sender, requests) = mpsc::channel(4);
        (requests.into(), spawn_blocking(move || self.send(config, &sender)))
    }

    fn send(mut self, config: CallConfig, call: &Sender<CallRequest>) -> Result<()> {
        let send = |input: Input| call.blocking_send(input.into()).context("the call ended early");
        let audio = Some(AudioFormat { encoding: Encoding::Float32.into(), sample_rate_hz: self.audio.sample_rate() });
        send(Input::Config(CallConfig { audio, ..config }))?;
        let (mut unsent, mut sent, mut reading) = (Vec::new(), 0, Ok(true));
        loop {
            while unsent.len() < PACKET_SAMPLES && matches!(reading, Ok(true)) {
                reading = self.audio.read().map(|samples| samples.map(|samples| unsent.extend(samples)).is_some());
                if matches!(reading, Ok(false)) {
                    unsent.resize(unsent.len() + self.padding, 0.0);
                }
            }
            while let Some((_, input)) = self.inputs.pop_front_if(|(due, _)| *due <= sent) {
                send(input)?;
            }
            if unsent.is_empty() {
                return reading.map(drop);
            }
            let count =
                self.inputs.front().map_or(usize::MAX, |(due, _)| due - sent).min(unsent.len()).min(PACKET_SAMPLES);
            send(Input::Audio(unsent.drain(..count).flat_map(f32::to_le_bytes).collect()))?;
            sent += count;
        }
    }
}

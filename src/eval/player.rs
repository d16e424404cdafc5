//! An audio file with perhaps a log of its ASR, or the recording of a call, as the messages of a call.

use std::{
    collections::VecDeque,
    io::Cursor,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;
use tokio::{
    sync::mpsc::{self, Sender},
    task::{JoinHandle, spawn_blocking},
};
use tokio_stream::wrappers::ReceiverStream;

use super::read_json;
use crate::{
    audio::AudioFile,
    proto::{
        AgentChannel, Asr, AudioFormat, CallConfig, CallRequest, Context, Encoding, Transcript, call_request::Input,
    },
    runtime::recording::{self, Recording},
};

const PACKET_SAMPLES: usize = 32_768;

/// A recording, and how to play it.
#[derive(Clone, Debug, Default)]
pub struct Track {
    pub file: PathBuf,
    /// In place of that file: the contents of one with the user, and of one with the agent.
    pub sides: Option<[Arc<[u8]>; 2]>,
    /// The second from which the agent is speaking.
    pub agent_from_s: Option<f64>,
    /// Seconds of zeros that follow it.
    pub padding_s: f64,
}

impl Track {
    pub fn of(file: &Path, agent_speaking: bool) -> Self {
        Self { file: file.into(), agent_from_s: agent_speaking.then_some(0.0), ..Self::default() }
    }
}

/// What goes with every track.
#[derive(Clone, Default)]
pub struct Accompaniment {
    /// A folder with a log of the client's ASR for each file.
    pub transcripts: Option<PathBuf>,
    /// Which of a file's channels is the agent's.
    pub agent_channel: Option<usize>,
    pub no_echo: bool,
}

#[derive(Deserialize)]
struct Line {
    /// How much audio had been sent when this result came.
    audio_ms: f64,
    text: String,
    #[serde(rename = "final", default)]
    is_final: bool,
}

pub enum Player {
    Audio(AudioPlayer),
    /// With the config that it begins with.
    Call(Recording, CallConfig),
}

impl Player {
    pub fn open(track: &Track, with: &Accompaniment) -> Result<Self> {
        if track.file.extension().is_some_and(|extension| extension == recording::EXTENSION) {
            let alone = with.transcripts.is_none() && with.agent_channel.is_none() && track.agent_from_s.is_none();
            ensure!(alone, "the recording of a call has its own transcripts and its own agent");
            let mut recording = Recording::open(&track.file)?;
            let Some(CallRequest { input: Some(Input::Config(was)) }) = recording.read()? else {
                bail!("the recording does not begin with a call's config");
            };
            return Ok(Self::Call(recording, was));
        }
        AudioPlayer::open(track, with).map(Self::Audio)
    }

    /// Reads on another thread. If the file turns out bad, the call ends there and the handle says why.
    pub fn play(self, config: CallConfig) -> (ReceiverStream<CallRequest>, JoinHandle<Result<()>>) {
        let (sender, requests) = mpsc::channel(4);
        let play = move || match self {
            Self::Audio(player) => player.send(config, &sender),
            Self::Call(recording, was) => replay(recording, was, config, &sender),
        };
        (requests.into(), spawn_blocking(play))
    }
}

fn send(call: &Sender<CallRequest>, request: impl Into<CallRequest>) -> Result<()> {
    call.blocking_send(request.into()).context("the call ended early")
}

/// The call is as it was, on the engine that `config` names, except where `config` has a setting of its own.
fn replay(mut recording: Recording, was: CallConfig, config: CallConfig, call: &Sender<CallRequest>) -> Result<()> {
    // Whether the built-in ASR runs is for the engine to say, since only one that reads text has loaded it.
    let asr = if config.asr() == Asr::Unspecified && was.asr() != Asr::Builtin { was.asr } else { config.asr };
    let (eagerness, context) = (config.context.unwrap_or_default().eagerness, was.context.unwrap_or_default());
    let context = Some(Context { eagerness: eagerness.or(context.eagerness), ..context });
    let language = if config.language.is_empty() { was.language } else { config.language };
    send(call, Input::Config(CallConfig { audio: was.audio, asr, context, language, ..config }))?;
    while let Some(mut request) = recording.read()? {
        match &mut request.input {
            Some(Input::Transcript(_)) if asr != was.asr => continue,
            Some(Input::Context(context)) if eagerness.is_some() => context.eagerness = None,
            _ => {}
        }
        send(call, request)?;
    }
    Ok(())
}

/// A file, read ahead by a packet.
struct Source {
    file: AudioFile,
    /// Of each of its sides.
    unsent: Vec<Vec<f32>>,
    reading: Result<bool>,
}

impl Source {
    fn new(file: AudioFile) -> Self {
        Self { unsent: vec![Vec::new(); file.sides()], file, reading: Ok(true) }
    }

    /// Returns how many samples of each side are ready.
    fn fill(&mut self, padding: usize) -> usize {
        while self.unsent[0].len() < PACKET_SAMPLES && matches!(self.reading, Ok(true)) {
            self.reading = self.file.read().map(|read| {
                let goes_on = read.is_some();
                let sides = read.unwrap_or_else(|| vec![vec![0.0; padding]; self.unsent.len()]);
                self.unsent.iter_mut().zip(sides).for_each(|(unsent, samples)| unsent.extend(samples));
                goes_on
            });
        }
        self.unsent[0].len()
    }
}

pub struct AudioPlayer {
    /// Between them they hold the user, and then any agent.
    sources: Vec<Source>,
    format: AudioFormat,
    /// Each with the count of samples that go before it.
    inputs: VecDeque<(usize, Input)>,
    padding: usize,
}

impl AudioPlayer {
    fn open(track: &Track, with: &Accompaniment) -> Result<Self> {
        let files: Vec<AudioFile> = match &track.sides {
            Some(sides) => {
                sides.iter().map(|bytes| AudioFile::from_source(Box::new(Cursor::new(bytes.clone())))).collect()
            }
            None => AudioFile::open(&track.file).map(|file| vec![file.with_agent(with.agent_channel)]),
        }?;
        let sample_rate_hz = files[0].sample_rate();
        ensure!(files.iter().all(|file| file.sample_rate() == sample_rate_hz), "the two sides differ in sample rate");
        let agent_channel = match (files.iter().map(AudioFile::sides).sum(), with.no_echo) {
            (1, _) => AgentChannel::Unspecified,
            (_, true) => AgentChannel::NoEcho,
            (_, false) => AgentChannel::CancelEcho,
        };
        let samples = |ms: f64| (ms * f64::from(sample_rate_hz) / 1000.0).ceil() as usize;
        let log = |dir: &Path| read_json(&dir.join(track.file.with_extension("jsonl").file_name().unwrap_or_default()));
        let lines: Vec<Line> = with.transcripts.as_deref().map(log).transpose()?.unwrap_or_default();
        let said = lines.into_iter().map(|Line { audio_ms, text, is_final }| {
            (samples(audio_ms), Input::Transcript(Transcript { text, is_final }))
        });
        let speaking = Input::Context(Context { agent_speaking: Some(true), ..Context::default() });
        let mut inputs: Vec<_> = said.chain(track.agent_from_s.map(|s| (samples(s * 1000.0), speaking))).collect();
        inputs.sort_by_key(|(due, _)| *due);
        Ok(Self {
            sources: files.into_iter().map(Source::new).collect(),
            format: AudioFormat {
                encoding: Encoding::Float32.into(),
                sample_rate_hz,
                agent_channel: agent_channel.into(),
            },
            inputs: inputs.into(),
            padding: samples(track.padding_s * 1000.0),
        })
    }

    fn send(mut self, config: CallConfig, call: &Sender<CallRequest>) -> Result<()> {
        send(call, Input::Config(CallConfig { audio: Some(self.format), ..config }))?;
        let mut sent = 0;
        loop {
            while let Some((_, input)) = self.inputs.pop_front_if(|(due, _)| *due <= sent) {
                send(call, input)?;
            }
            let ready =
                self.sources.iter_mut().map(|source| source.fill(self.padding)).fold(PACKET_SAMPLES, usize::min);
            if ready == 0 {
                return self.sources.into_iter().try_for_each(|source| source.reading.map(drop));
            }
            let count = self.inputs.front().map_or(ready, |(due, _)| ready.min(due - sent));
            let sides: Vec<_> = self.sources.iter_mut().flat_map(|source| &mut source.unsent).collect();
            let (channels, mut packet) = (sides.len(), vec![[0; 4]; count * sides.len()]);
            for (channel, side) in sides.into_iter().enumerate() {
                let places = packet[channel..].iter_mut().step_by(channels);
                places.zip(side.drain(..count)).for_each(|(place, sample)| *place = sample.to_le_bytes());
            }
            send(call, Input::Audio(packet.into_flattened()))?;
            sent += count;
        }
    }
}

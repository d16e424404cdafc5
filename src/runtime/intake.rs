//! From a call's messages to chunks that hold all that an engine is told. Every engine on the call
//! gets the same ones. It runs on the audio clock alone, so a file and a live line agree.

use std::time::Duration;

use tokio::time::Instant;

use super::{CallError, error::known};
use crate::{
    asr::ClientText,
    audio::{AgentVoice, CALL_RATES, Chunker, PacketDecoder},
    config::check_eagerness,
    proto::{AgentChannel, AudioFormat, Context, EndReason, ExpectedAnswer, Transcript},
    workers::Urgency,
};

/// Over an hour of speech.
const MAX_TEXT_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    pub agent_speaking: bool,
    pub eagerness: f32,
    pub expected_answer: ExpectedAnswer,
}

#[derive(Default)]
pub struct Chunk {
    pub audio: Vec<f32>,
    pub agent_audio: Option<Vec<f32>>,
    pub audio_ms: u64,
    /// The client's text that enters with it.
    pub results: Vec<Transcript>,
    pub setting: Setting,
    /// When it was read, if it came at the pace of speech. That decides when its work is done, and
    /// never what comes of it.
    pub live_since: Option<Instant>,
}

impl Chunk {
    pub fn urgency(&self) -> Urgency {
        if self.live_since.is_some() { Urgency::Live } else { Urgency::Background }
    }
}

/// A turn is to end between chunks.
pub struct Ending {
    pub reason: EndReason,
    pub audio_ms: u64,
    /// At the end of the stream, what there is of one more chunk.
    pub last_samples: Vec<f32>,
    /// The client's text since the last chunk.
    pub results: Vec<Transcript>,
    pub live_since: Option<Instant>,
}

pub struct Intake {
    decoder: PacketDecoder,
    user: Chunker,
    agent: Option<(Chunker, AgentVoice)>,
    /// `None` on a call that has declared no transcripts.
    text: Option<ClientText>,
    setting: Setting,
    pub live_since: Option<Instant>,
}

impl Intake {
    pub fn new(format: AudioFormat, context: Context, takes_text: bool) -> Result<Self, CallError> {
        let stereo = known::<AgentChannel>(format.agent_channel, "agent channel")? != AgentChannel::Unspecified;
        let decoder = PacketDecoder::new(known(format.encoding, "audio encoding")?, 1 + usize::from(stereo));
        let decoder =
            decoder.ok_or_else(|| CallError::Invalid("the config must declare the audio's encoding".into()))?;
        let rate = format.sample_rate_hz;
        if !CALL_RATES.contains(&rate) {
            return Err(CallError::Invalid(format!("the sample rate must be in {CALL_RATES:?} Hz, not {rate}")));
        }
        let mut intake = Self {
            decoder,
            user: Chunker::new(rate),
            agent: stereo.then(|| (Chunker::new(rate), AgentVoice::default())),
            text: takes_text.then(ClientText::default),
            setting: Setting { expected_answer: ExpectedAnswer::Any, ..Setting::default() },
            live_since: None,
        };
        intake.set_context(context)?;
        Ok(intake)
    }

    /// Returns how long the packet lasts.
    pub fn push_audio(&mut self, packet: &[u8]) -> Result<Duration, CallError> {
        let (before_ms, mut samples) = (self.user.received_ms(), self.decoder.decode(packet)?);
        if let Some((agent, _)) = &mut self.agent {
            let (users, agents): (Vec<f32>, Vec<f32>) = samples.chunks_exact(2).map(|pair| (pair[0], pair[1])).unzip();
            agent.push(&agents);
            samples = users;
        }
        self.user.push(&samples);
        Ok(Duration::from_millis(self.user.received_ms() - before_ms))
    }

    /// `turn_bytes` is how much text the open turn has had.
    pub fn push_transcript(&mut self, result: Transcript, turn_bytes: usize) -> Result<(), CallError> {
        let undeclared = || CallError::Invalid("a call that sends transcripts must declare ASR_CLIENT".into());
        let text = self.text.as_mut().ok_or_else(undeclared)?;
        if turn_bytes + text.settled_bytes() + result.text.len() > MAX_TEXT_BYTES {
            return Err(CallError::TooMuchText(MAX_TEXT_BYTES));
        }
        text.receive(result);
        Ok(())
    }

    pub fn set_context(&mut self, context: Context) -> Result<(), CallError> {
        let Setting { agent_speaking, eagerness, expected_answer } = &mut self.setting;
        *agent_speaking = context.agent_speaking.unwrap_or(*agent_speaking);
        *eagerness = check_eagerness(context.eagerness.unwrap_or(*eagerness)).map_err(CallError::Invalid)?;
        match known(context.expected_answer, "expected answer")? {
            ExpectedAnswer::Unspecified => {}
            expected => *expected_answer = expected,
        }
        Ok(())
    }

    pub fn has_chunk(&self) -> bool {
        self.user.has_chunk()
    }

    pub fn next_chunk(&mut self) -> Option<Chunk> {
        let (audio, mut setting) = (self.user.next_chunk()?, self.setting);
        let agent_audio = self.agent.as_mut().map(|(chunker, voice)| {
            let audio = chunker.next_chunk().expect("the channels are equally long");
            setting.agent_speaking = voice.hear(&audio);
            audio
        });
        let (audio_ms, results) = (self.user.consumed_ms(), self.take_text());
        Some(Chunk { audio, agent_audio, audio_ms, results, setting, live_since: self.live_since })
    }

    fn take_text(&mut self) -> Vec<Transcript> {
        self.text.as_mut().map(ClientText::take).unwrap_or_default()
    }

    pub fn ending(&mut self, reason: EndReason) -> Ending {
        let audio_ms = self.user.received_ms();
        let last_samples =
            if reason == EndReason::StreamEnd && !self.has_chunk() { self.user.finish() } else { Vec::new() };
        Ending { reason, audio_ms, last_samples, results: self.take_text(), live_since: self.live_since }
    }
}

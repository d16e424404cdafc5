//! One call's way from bytes to decisions. It runs on the audio clock alone, so the same input
//! gives the same decisions whether it comes from a file or a live line.

use std::time::Duration;

use super::{CallError, error::known};
use crate::{
    asr::{Cue, Recognizer, TurnText},
    audio::{CALL_RATES, Chunker, PacketDecoder},
    config::{Settings, check_eagerness},
    engine::{Engine, Session, Step},
    proto::{Asr, CallConfig, Context, Decision, EndReason, Event, EventKind, ExpectedAnswer, Transcript},
    turn::{Observation, Policy, Situation},
    workers::Urgency,
};

/// Over an hour of speech.
const MAX_TEXT_BYTES: usize = 64 * 1024;

struct Chunk {
    audio: Vec<f32>,
    hypothesis: Option<String>,
    text_late: bool,
}

pub struct Pipeline {
    decoder: PacketDecoder,
    chunker: Chunker,
    asr: Asr,
    pub recognizer: Box<dyn Recognizer>,
    session: Box<dyn Session>,
    policy: Policy,
    text: TurnText,
    /// The client's final text that has yet to enter.
    waiting_bytes: usize,
    agent_speaking: bool,
    eagerness: f32,
    expected_answer: ExpectedAnswer,
    /// Decides when its work is done, and never what comes of it.
    pub urgency: Urgency,
}

impl Pipeline {
    pub fn new(
        config: &CallConfig,
        settings: &Settings,
        asr: Asr,
        recognizer: Box<dyn Recognizer>,
        session: Box<dyn Session>,
    ) -> Result<Self, CallError> {
        let format = config.audio.unwrap_or_default();
        let decoder = PacketDecoder::new(known(format.encoding, "audio encoding")?);
        let decoder =
            decoder.ok_or_else(|| CallError::Invalid("the config must declare the audio's encoding".into()))?;
        let rate = format.sample_rate_hz;
        if !CALL_RATES.contains(&rate) {
            return Err(CallError::Invalid(format!("the sample rate must be in {CALL_RATES:?} Hz, not {rate}")));
        }
        let mut pipeline = Self {
            decoder,
            chunker: Chunker::new(rate),
            asr,
            recognizer,
            session,
            policy: Policy::new(settings.turn_timeout_ms),
            text: TurnText::default(),
            waiting_bytes: 0,
            agent_speaking: false,
            eagerness: settings.eagerness(),
            expected_answer: ExpectedAnswer::Any,
            urgency: Urgency::Background,
        };
        pipeline.set_context(config.context.unwrap_or_default())?;
        Ok(pipeline)
    }

    /// Returns how long the packet lasts.
    pub fn push_audio(&mut self, packet: &[u8]) -> Result<Duration, CallError> {
        let before_ms = self.chunker.received_ms();
        self.chunker.push(&self.decoder.decode(packet)?);
        Ok(Duration::from_millis(self.chunker.received_ms() - before_ms))
    }

    pub fn push_transcript(&mut self, result: Transcript) -> Result<(), CallError> {
        if self.text.settled_bytes() + self.waiting_bytes + result.text.len() > MAX_TEXT_BYTES {
            return Err(CallError::TooMuchText(MAX_TEXT_BYTES));
        }
        self.waiting_bytes += if result.is_final { result.text.len() } else { 0 };
        let received = self.recognizer.receive(result);
        received
            .then_some(())
            .ok_or_else(|| CallError::Invalid("a call that sends transcripts must declare ASR_CLIENT".into()))
    }

    pub fn set_context(&mut self, context: Context) -> Result<(), CallError> {
        self.agent_speaking = context.agent_speaking.unwrap_or(self.agent_speaking);
        self.eagerness = check_eagerness(context.eagerness.unwrap_or(self.eagerness)).map_err(CallError::Invalid)?;
        match known(context.expected_answer, "expected answer")? {
            ExpectedAnswer::Unspecified => {}
            expected => self.expected_answer = expected,
        }
        Ok(())
    }

    pub fn has_chunk(&self) -> bool {
        self.chunker.has_chunk()
    }

    /// Whether the next chunk can run with no waiting.
    pub fn can_advance(&self) -> bool {
        self.has_chunk() && !self.recognizer.is_awaited()
    }

    /// Runs the next chunk of each of these calls, in one batch.
    pub fn advance(engine: &dyn Engine, calls: &mut [&mut Self]) -> anyhow::Result<Vec<Vec<Decision>>> {
        let chunks: Vec<Chunk> = calls.iter_mut().map(|call| call.next_chunk()).collect();
        let steps = calls.iter_mut().zip(&chunks).map(|(call, chunk)| {
            let step = Step {
                audio: &chunk.audio,
                audio_ms: call.chunker.consumed_ms(),
                hypothesis: chunk.hypothesis.as_deref(),
                agent_speaking: call.agent_speaking,
                expected_answer: call.expected_answer,
                listening: call.policy.is_listening() || call.recognizer.is_pending(),
            };
            (&mut *call.session, step)
        });
        let observed = engine.step(steps.collect())?;
        Ok(calls.iter_mut().zip(chunks).zip(observed).map(|((call, chunk), seen)| call.follow(&chunk, seen)).collect())
    }

    /// Lets in the text that is due. Returns whether there was any, and whether some is late.
    fn take_text(&mut self) -> (bool, bool) {
        let recognized = self.recognizer.take();
        recognized.results.iter().for_each(|result| self.text.apply(result));
        self.waiting_bytes = 0;
        (!recognized.results.is_empty(), recognized.late)
    }

    fn next_chunk(&mut self) -> Chunk {
        let (changed, text_late) = self.take_text();
        let audio = self.chunker.next_chunk().expect("only a call with a chunk is advanced");
        Chunk { audio, hypothesis: changed.then(|| self.text.text()), text_late }
    }

    fn follow(&mut self, chunk: &Chunk, observations: Vec<Observation>) -> Vec<Decision> {
        let cue = Cue {
            voiced: observations.iter().any(Observation::voiced),
            wants_text: observations.iter().any(|observation| observation.wants_text),
            agent_speaking: self.agent_speaking,
            urgency: self.urgency,
        };
        self.recognizer.hear(&chunk.audio, cue);
        observations.into_iter().map(|seen| Decision { text_late: chunk.text_late, ..self.decide(seen) }).collect()
    }

    fn decide(&mut self, observation: Observation) -> Decision {
        if self.asr == Asr::None {
            self.text.apply(&Transcript { text: observation.words.clone(), is_final: true });
        }
        let (was_listening, text_pending) = (self.policy.is_listening(), self.recognizer.is_pending());
        let situation = Situation {
            agent_speaking: self.agent_speaking,
            eagerness: self.eagerness,
            has_text: self.asr != Asr::None,
            text_pending,
        };
        let (state, mut events) = self.policy.step(&observation, situation);
        events.iter_mut().for_each(|event| self.add_transcript(event));
        // The released model asks for words before it will call them speech.
        let undecided = !was_listening && (text_pending || observation.wants_text);
        if !self.policy.is_listening() && !undecided {
            self.recognizer.end_turn();
            if was_listening || !self.text.is_empty() {
                self.forget_turn();
            }
        }
        let Observation { audio_ms, scores, words, .. } = observation;
        Decision { audio_ms, state: state.into(), events, scores: Some(scores), words, ..Decision::default() }
    }

    fn add_transcript(&self, event: &mut Event) {
        if matches!(event.kind(), EventKind::TurnEnding | EventKind::TurnEnded | EventKind::Backchannel) {
            event.transcript = Some(self.text.text());
        }
    }

    fn forget_turn(&mut self) {
        // Our own ASR has been told that the turn is over.
        if self.asr == Asr::Client {
            self.text.next_turn()
        } else {
            self.text = TurnText::default()
        }
        self.session.end_turn();
    }

    /// Asks for the rest of the open turn's words. Await the recognizer, then call [`Self::end_turn`].
    pub fn flush(&mut self, reason: EndReason) {
        let last_samples = if reason == EndReason::StreamEnd { self.chunker.finish() } else { Vec::new() };
        self.recognizer.flush(&last_samples);
    }

    /// Ends the open turn between chunks.
    pub fn end_turn(&mut self, reason: EndReason) -> Option<Decision> {
        let mut event = self.policy.end_turn(reason)?;
        let (_, text_late) = self.take_text();
        self.add_transcript(&mut event);
        self.recognizer.end_turn();
        self.forget_turn();
        Some(Decision { text_late, ..Decision::ending(self.chunker.received_ms(), event) })
    }
}

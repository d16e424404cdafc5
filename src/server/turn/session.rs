//! One call, in the terms of the `/turn` protocol.

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, Sender};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    asr::join_words,
    audio::{CHUNK_MS, CHUNK_SAMPLES, SAMPLE_RATE},
    proto::{AudioFormat, CallConfig, CallRequest, Context, Decision, Encoding, EventKind, State, call_request::Input},
    runtime::{CallError, Decisions, Runtime},
};

const SAMPLE_BYTES: usize = 4;
/// Of the open turn's words, the most that each reply repeats.
const SHOWN_WORDS: usize = 200;

pub struct Session {
    requests: Sender<Result<CallRequest, CallError>>,
    decisions: Decisions,
    samples: usize,
    decided_ms: u64,
    state: State,
    turn_open: bool,
    /// The client has said whether its bot speaks, so it is X2-Turn's, to which no state is `blank`.
    x2: bool,
    words: Vec<String>,
}

impl Session {
    pub async fn open(runtime: &Runtime, config: CallConfig) -> Result<Self> {
        let (requests, receiver) = mpsc::channel(4);
        let audio = Some(AudioFormat {
            encoding: Encoding::Float32.into(),
            sample_rate_hz: SAMPLE_RATE,
            ..AudioFormat::default()
        });
        requests.try_send(Ok(Input::Config(CallConfig { audio, ..config }).into()))?;
        let decisions = runtime.call(ReceiverStream::new(receiver)).await?;
        Ok(Self {
            requests,
            decisions,
            samples: 0,
            decided_ms: 0,
            state: State::Idle,
            turn_open: false,
            x2: false,
            words: Vec::new(),
        })
    }

    /// Returns once the id is free.
    pub async fn close(mut self) {
        drop(self.requests);
        while self.decisions.recv().await.is_some() {}
    }

    /// With audio, waits for the decisions of every chunk that it completes, and returns the state.
    pub async fn send(&mut self, inputs: Vec<Input>, audio: Option<Vec<u8>>) -> Result<Option<Value>> {
        let samples = audio.as_ref().map(|audio| audio.len() / SAMPLE_BYTES);
        for input in inputs.into_iter().chain(audio.map(Input::Audio)) {
            self.x2 |= matches!(input, Input::Context(Context { agent_speaking: Some(_), .. }));
            // A call that has failed says why among its decisions.
            let _ = self.requests.send(Ok(input.into())).await;
        }
        let Some(samples) = samples else { return Ok(None) };
        self.samples += samples;
        let (mut decisions, mut shadows) = (Vec::new(), Vec::new());
        while self.decided_ms < (self.samples / CHUNK_SAMPLES) as u64 * CHUNK_MS || !self.decisions.is_empty() {
            let decision = self.decisions.recv().await.context("the session has ended")??;
            if decision.shadow {
                shadows.extend(decision.json_lines(true));
                continue;
            }
            self.decided_ms = if decision.scores.is_some() { decision.audio_ms } else { self.decided_ms };
            decisions.push(decision);
        }
        let mut state = self.describe(&decisions);
        if !shadows.is_empty() {
            state["shadow"] = shadows.into();
        }
        Ok(Some(state))
    }

    fn describe(&mut self, decisions: &[Decision]) -> Value {
        // Clients stop their playback on `nonidle`, so a sound counts only once it has become a turn.
        let (mut segment, mut said, mut speaking) = (Vec::new(), Vec::new(), false);
        for decision in decisions {
            let words = (!decision.words.is_empty()).then(|| decision.words.clone());
            segment.extend(words.clone());
            self.words.extend(words);
            self.state = decision.state();
            for event in &decision.events {
                speaking |= event.kind() == EventKind::TurnStarted;
                self.turn_open =
                    (self.turn_open || event.kind() == EventKind::TurnStarted) && event.kind() != EventKind::TurnEnded;
                said.extend((event.kind() == EventKind::TurnEnded).then_some(event));
            }
            if matches!(self.state, State::Idle | State::Complete) {
                self.words.clear();
            }
        }
        self.words.drain(..self.words.len().saturating_sub(SHOWN_WORDS));
        speaking |= self.turn_open && self.state == State::Nonidle;
        let class = match self.state {
            _ if speaking => "speaking",
            State::Nonidle => "noidle",
            State::Backchannel => "backchannel",
            _ => "idle",
        };
        let blank = decisions.is_empty() && !self.x2;
        let mut state = json!({
            "state": if blank { "blank" } else if speaking { "nonidle" } else { "idle" },
            "turn_class": class,
            "asr_segment": join_words(&segment),
            "asr_buffer": join_words(if blank { &[] } else { &self.words }),
            "acoustic_active": matches!(self.state, State::Nonidle | State::Backchannel),
            "decisions": decisions.iter().flat_map(|decision| decision.json_lines(true)).collect::<Value>(),
        });
        if let Some(last) = said.last() {
            let text = join_words(&said.iter().map(|event| event.transcript().into()).collect::<Vec<String>>());
            let accept = [
                ("state", "speak"),
                ("turn_class", "turn_end"),
                ("event", "accept"),
                ("text", &text),
                ("asr_buffer", &text),
                ("reason", &last.reason().name()),
            ];
            accept.into_iter().for_each(|(key, value)| state[key] = value.into());
        }
        state
    }
}

//! One engine's way from a call's chunks to decisions: the text that it is fed, and its policy.
//! It reads no clock, and leaves the running of the engine to its owner.

use std::{collections::VecDeque, sync::Arc};

use super::{
    intake::{Chunk, Ending},
    standing::Standing,
};
use crate::{
    asr::{Cue, Recognizer, TurnText},
    audio::{CHUNK_MS, CHUNK_SAMPLES},
    engine::Step,
    proto::{Decision, Event, EventKind, Transcript},
    turn::{Observation, Policy, Rules, Situation},
};

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Decide,
    /// Another engine has decided it. The built-in ASR hears it too if it is to write the whole turn again.
    Warm {
        transcribe: bool,
    },
    /// Silence, in which an engine that lags writes its last words.
    Flush,
}

/// How an engine is driven on a call.
pub struct Plan {
    pub rules: Rules,
    pub timeout_ms: u64,
    pub lag_ms: u64,
    /// The engine reads an ASR's words, and so writes none of its own.
    pub reads_text: bool,
    /// The ASR is ours, and is told when a turn ends.
    pub own_asr: bool,
}

pub struct Pipeline {
    pub recognizer: Box<dyn Recognizer>,
    policy: Policy,
    plan: Plan,
    waiting: VecDeque<(Role, Arc<Chunk>)>,
    /// The decisions of each chunk that was to be decided.
    pub answers: Vec<Vec<Decision>>,
    text: TurnText,
    /// The engine's own words, which stand in where the ASR has none.
    written: TurnText,
    /// `text`, while the engine has yet to see it.
    hypothesis: Option<String>,
    text_late: bool,
    turn_over: bool,
}

impl Pipeline {
    /// It takes the call over from where it stands, and with `warm`, first hears what led up to that.
    pub fn new(plan: Plan, recognizer: Box<dyn Recognizer>, standing: &Standing, warm: bool) -> Self {
        let recent = || standing.recent.iter().filter(|_| warm);
        let onset_ms = standing.floor.onset_ms().unwrap_or(standing.floor.now_ms());
        let again = plan.own_asr && recent().next().is_some_and(|oldest| oldest.audio_ms <= onset_ms + CHUNK_MS);
        let role = |chunk: &Chunk| Role::Warm { transcribe: again && chunk.audio_ms + CHUNK_MS > onset_ms };
        let text = if again { TurnText::default() } else { standing.text() };
        Self {
            recognizer,
            policy: Policy::new(plan.rules.clone(), plan.timeout_ms, plan.lag_ms, standing.floor),
            plan,
            waiting: recent().map(|chunk| (role(chunk), chunk.clone())).collect(),
            answers: Vec::new(),
            hypothesis: (!text.is_empty()).then(|| text.text()),
            text,
            written: TurnText::default(),
            text_late: false,
            turn_over: false,
        }
    }

    pub fn push(&mut self, chunks: impl IntoIterator<Item = Arc<Chunk>>) {
        self.waiting.extend(chunks.into_iter().map(|chunk| (Role::Decide, chunk)));
    }

    pub fn waiting(&self) -> impl DoubleEndedIterator<Item = &Chunk> {
        self.waiting.iter().map(|(_, chunk)| &**chunk)
    }

    /// Whether the next chunk can run with no waiting.
    pub fn can_advance(&self) -> bool {
        !self.waiting.is_empty() && !self.recognizer.is_awaited()
    }

    /// Lets in the text that is due.
    fn take_text(&mut self, sent: &[Transcript]) {
        let recognized = self.recognizer.take();
        sent.iter().chain(&recognized.results).for_each(|result| self.text.apply(result));
        if sent.len() + recognized.results.len() > 0 {
            self.hypothesis = Some(self.text.text());
        }
        self.text_late = recognized.late;
    }

    /// What the engine is to be given next. Its observations then go to [`Self::follow`].
    pub fn next_step(&mut self) -> Step<'_> {
        let (role, chunk) = self.waiting[0].clone();
        if role != Role::Flush {
            self.take_text(if role == Role::Decide { &chunk.results } else { &[] });
        }
        let (chunk, onset_ms) = (&self.waiting[0].1, self.policy.floor().onset_ms());
        let follows = |onset_ms| role == Role::Decide || chunk.audio_ms > onset_ms + 2 * CHUNK_MS;
        Step {
            audio: &chunk.audio,
            agent_audio: chunk.agent_audio.as_deref(),
            audio_ms: chunk.audio_ms,
            hypothesis: self.hypothesis.as_deref().filter(|_| role == Role::Decide && self.plan.reads_text),
            agent_speaking: chunk.setting.agent_speaking,
            expected_answer: chunk.setting.expected_answer,
            listening: onset_ms.is_some_and(follows) || self.recognizer.is_pending(),
            turn_over: std::mem::take(&mut self.turn_over),
        }
    }

    pub fn follow(&mut self, observations: Vec<Observation>) {
        let (role, chunk) = self.waiting.pop_front().expect("a step was taken");
        if matches!(role, Role::Decide | Role::Warm { transcribe: true }) {
            let cue = Cue {
                voiced: observations.iter().any(Observation::voiced),
                wants_text: observations.iter().any(|observation| observation.wants_text),
                agent_speaking: chunk.setting.agent_speaking,
                urgency: chunk.urgency(),
            };
            self.recognizer.hear(&chunk.audio, cue);
        }
        match role {
            Role::Warm { .. } => {}
            Role::Flush => observations.iter().for_each(|seen| self.written.add(&seen.words)),
            Role::Decide => {
                self.hypothesis = None;
                let decisions = observations.into_iter().map(|seen| self.decide(&chunk, seen)).collect();
                self.answers.push(decisions);
            }
        }
    }

    fn decide(&mut self, chunk: &Chunk, observation: Observation) -> Decision {
        if !self.plan.reads_text {
            self.written.add(&observation.words);
        }
        let is_listening = |policy: &Policy| policy.floor().onset_ms().is_some();
        let (was_listening, text_pending) = (is_listening(&self.policy), self.recognizer.is_pending());
        let (agent_speaking, eagerness) = (chunk.setting.agent_speaking, chunk.setting.eagerness);
        let situation = Situation { agent_speaking, eagerness, has_text: self.plan.reads_text, text_pending };
        let (state, mut events) = self.policy.step(&observation, situation);
        events.iter_mut().for_each(|event| self.add_transcript(event));
        // The released model asks for words before it will call them speech.
        let undecided = !was_listening && (text_pending || observation.wants_text);
        if !is_listening(&self.policy) && !undecided {
            self.recognizer.end_turn();
            if was_listening || !self.text.is_empty() || !self.written.is_empty() {
                self.forget_turn();
            }
        }
        let Observation { audio_ms, scores, words, .. } = observation;
        let (state, scores, text_late) = (state.into(), Some(scores), self.text_late);
        Decision {
            audio_ms,
            state,
            events,
            scores,
            words,
            text_late,
            agent_speaking,
            text_pending,
            ..Decision::default()
        }
    }

    fn add_transcript(&self, event: &mut Event) {
        if matches!(event.kind(), EventKind::TurnEnding | EventKind::TurnEnded | EventKind::Backchannel) {
            event.transcript = Some(if self.text.is_empty() { &self.written } else { &self.text }.text());
        }
    }

    fn forget_turn(&mut self) {
        if self.plan.own_asr {
            self.text = TurnText::default()
        } else {
            self.text.next_turn()
        }
        (self.written, self.hypothesis, self.turn_over) = (TurnText::default(), None, true);
    }

    /// Asks for the rest of the open turn's words. Run what is waiting, await the recognizer, and
    /// then call [`Self::end_turn`].
    pub fn flush(&mut self, ending: &Ending) {
        if !self.policy.floor().is_turn_open() {
            return;
        }
        self.recognizer.flush(&ending.last_samples);
        let (mut samples, lag_ms) = (ending.last_samples.clone(), self.plan.lag_ms);
        for _ in 0..if lag_ms > 0 { 2 + lag_ms.div_ceil(CHUNK_MS) } else { 0 } {
            samples.resize(CHUNK_SAMPLES, 0.0);
            let Ending { audio_ms, live_since, .. } = *ending;
            let chunk = Chunk { audio: std::mem::take(&mut samples), audio_ms, live_since, ..Chunk::default() };
            self.waiting.push_back((Role::Flush, chunk.into()));
        }
    }

    /// Ends the open turn between chunks.
    pub fn end_turn(&mut self, ending: &Ending) -> Option<Decision> {
        self.take_text(&ending.results);
        let mut event = self.policy.end_turn(ending.reason)?;
        self.add_transcript(&mut event);
        self.recognizer.end_turn();
        self.forget_turn();
        Some(Decision { text_late: self.text_late, ..Decision::ending(ending.audio_ms, event) })
    }
}

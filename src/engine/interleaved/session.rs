//! One call's passage through the model, a chunk at a time.

use std::sync::Arc;

use anyhow::Result;

use super::{Interleaved, Profile, Verdicts, context::Context, encoder::Hearing};
use crate::{
    asr::{Delta, DeltaTracker, join_words},
    engine::Step,
    nn::{Matrix, argmax, softmax},
    proto::{Asr, Scores},
    turn::Observation,
};

/// The most text that one chunk can add. Of a longer burst, the end is kept.
const MAX_TEXT_TOKENS: usize = 50;

/// All that happened in a chunk.
#[derive(Debug, Default)]
pub struct Trace {
    pub codes: Vec<usize>,
    /// From an encoder with a voice activity head.
    pub voice: Option<f32>,
    /// The logits before `<end>` was first read, which tell whether more text is coming.
    pub check: Vec<f32>,
    /// Whether the hypothesis was looked at.
    pub read_text: bool,
    pub delta: Delta,
    pub text_tokens: Vec<u32>,
    /// The logits of the state.
    pub logits: Vec<f32>,
    /// The token that went into the sequence as the state.
    pub state: u32,
    pub context_tokens: usize,
    pub observation: Observation,
}

/// What is forgotten when a turn ends.
struct Turn {
    context: Context,
    deltas: DeltaTracker,
    unread_hypothesis: Option<String>,
    state: u32,
    /// Nonidle chunks in a row that brought no words.
    misses: usize,
    /// The last verdict's end-of-turn probability, which stands until speech resumes.
    verdict: f32,
    /// There has been speech other than a backchannel.
    spoke: bool,
}

impl Turn {
    fn new(model: &Interleaved) -> Self {
        let rules = &model.rules;
        Self {
            context: Context::new(model),
            deltas: DeltaTracker::new(rules.cleaning, rules.revision_reach, rules.hypothesis_window),
            unread_hypothesis: None,
            state: model.vocabulary.idle,
            misses: 0,
            verdict: 0.0,
            spoke: false,
        }
    }
}

pub struct InterleavedSession {
    model: Arc<Interleaved>,
    asr: Asr,
    language: String,
    pub(super) hearing: Hearing,
    turn: Turn,
}

impl InterleavedSession {
    pub fn new(model: Arc<Interleaved>, asr: Asr, language: &str) -> Self {
        Self {
            asr,
            language: language.into(),
            hearing: model.encoder.start(model.rules.lead_in_noise),
            turn: Turn::new(&model),
            model,
        }
    }

    pub(super) fn context(&self) -> &Context {
        &self.turn.context
    }

    pub(super) fn context_mut(&mut self) -> &mut Context {
        &mut self.turn.context
    }

    /// Adds the chunk as far as its `<end>`, with its text if that is to be read whatever the model expects.
    pub(super) fn begin(&mut self, step: &Step, mut audio: Matrix, trace: &mut Trace) -> Result<()> {
        let model = &*self.model;
        let (rules, vocabulary) = (&model.rules, &model.vocabulary);
        if step.turn_over || (!step.listening && self.turn.context.chunks() >= rules.idle_chunks) {
            self.turn = Turn::new(model);
        } else if self.turn.context.read() >= rules.max_tokens {
            self.turn.context.keep_last(rules.kept_chunks);
        }
        let turn = &mut self.turn;
        if let Some(hypothesis) = step.hypothesis {
            turn.unread_hypothesis = Some(hypothesis.into());
        }
        for token in vocabulary.context(step, self.asr) {
            audio.add_to_rows(&model.embeddings.row(token as usize));
        }
        turn.context.push_audio(audio);
        turn.context.push_closing(vocabulary.end);
        trace.observation.audio_ms = step.audio_ms;
        trace.read_text = match rules.verdicts {
            Verdicts::Fresh => true,
            Verdicts::Once(profile) => profile == Profile::Offline && turn.state == vocabulary.nonidle,
        };
        if trace.read_text { turn.read_hypothesis(model, &self.language, trace) } else { Ok(()) }
    }

    /// Adds any text that is called for by `check`, the logits from just before `<end>`.
    pub(super) fn follow(&mut self, check: &[f32], trace: &mut Trace) -> Result<()> {
        let model = &*self.model;
        if model.rules.verdicts == Verdicts::Fresh {
            return Ok(());
        }
        let expected = Some(argmax(check) as u32).filter(|&token| token != model.vocabulary.end);
        if trace.check.is_empty() {
            (trace.check, trace.observation.wants_text) = (check.to_vec(), expected.is_some());
            if !trace.read_text {
                trace.read_text = expected.is_some();
                self.turn.read_hypothesis(model, &self.language, trace)?;
            }
        }
        // With no ASR, the model decodes the text itself.
        if let Some(token) = expected.filter(|_| self.asr == Asr::None && trace.text_tokens.len() < MAX_TEXT_TOKENS) {
            self.turn.context.push_text(&[token]);
            trace.text_tokens.push(token);
            trace.observation.words = model.vocabulary.decode(&trace.text_tokens)?;
        }
        Ok(())
    }

    /// Closes the chunk with its state.
    pub(super) fn judge(&mut self, mut trace: Trace) -> Trace {
        let (model, turn) = (&*self.model, &mut self.turn);
        trace.context_tokens = turn.context.read();
        (trace.state, trace.observation.scores) = match model.rules.verdicts {
            Verdicts::Fresh => turn.judge_afresh(model, &trace.logits, trace.voice.unwrap_or_default()),
            Verdicts::Once(profile) => turn.judge_once(model, &trace, profile),
        };
        turn.state = trace.state;
        turn.context.push_closing(trace.state);
        trace
    }
}

impl Turn {
    fn read_hypothesis(&mut self, model: &Interleaved, language: &str, trace: &mut Trace) -> Result<()> {
        let hypothesis = self.unread_hypothesis.take_if(|_| trace.read_text);
        trace.delta = self.deltas.step(hypothesis.map(|text| model.rules.cleaning.words(&text, language)));
        let encode = |words| -> Result<Vec<u32>> {
            let mut tokens = model.vocabulary.encode(words)?;
            Ok(tokens.split_off(tokens.len().saturating_sub(MAX_TEXT_TOKENS)))
        };
        let state = (model.rules.verdicts != Verdicts::Fresh).then_some(model.vocabulary.nonidle);
        for (words, age) in trace.delta.revised.iter().rev().zip(1..) {
            self.context.revise(age, encode(words)?, state);
        }
        trace.text_tokens = encode(&trace.delta.words)?;
        trace.observation.words = join_words(&trace.delta.words);
        self.context.push_text(&trace.text_tokens);
        Ok(())
    }

    fn judge_afresh(&self, model: &Interleaved, logits: &[f32], voice: f32) -> (u32, Scores) {
        let tokens = &model.vocabulary;
        let scores = scores(tokens.states().map(|state| logits[state as usize]));
        let state = match (voice > 0.5, self.state == tokens.idle) {
            (true, _) => tokens.nonidle,
            (false, true) => tokens.idle,
            (false, false) => tokens.incomplete,
        };
        // In a turn that is already open, a finished "mm-hm" is an ending like any other.
        (state, Scores { voice, end_of_turn: scores.complete + scores.backchannel * (1.0 - voice), ..scores })
    }

    fn judge_once(&mut self, model: &Interleaved, trace: &Trace, profile: Profile) -> (u32, Scores) {
        let tokens = &model.vocabulary;
        let mut logits = tokens.states().map(|state| trace.logits[state as usize]);
        let mut state = argmax(&trace.logits) as u32;
        self.misses = if state == tokens.nonidle && trace.text_tokens.is_empty() { self.misses + 1 } else { 0 };
        let max_misses = if profile == Profile::Service { 3 } else { 5 };
        let [.., incomplete, complete, _] = logits;
        if (self.state == tokens.nonidle && state == tokens.idle) || self.misses >= max_misses {
            state = if complete > incomplete { tokens.complete } else { tokens.incomplete };
        }
        if state == tokens.complete || state == tokens.incomplete {
            logits = [f32::MIN, f32::MIN, incomplete, complete, f32::MIN];
        }
        let scores = scores(logits);
        let voiced = state == tokens.nonidle || state == tokens.backchannel;
        self.spoke |= state == tokens.nonidle;
        self.verdict = match state {
            _ if voiced => 0.0,
            _ if state == tokens.complete || state == tokens.incomplete => scores.complete,
            // The model gives no verdict after a backchannel. Standing alone, it is a whole answer.
            _ if self.state == tokens.backchannel && !self.spoke => 1.0,
            _ => self.verdict,
        };
        (state, Scores { voice: voiced.into(), end_of_turn: self.verdict, ..scores })
    }
}

fn scores(mut logits: [f32; 5]) -> Scores {
    softmax(&mut logits);
    let [idle, nonidle, incomplete, complete, backchannel] = logits;
    Scores { idle, nonidle, incomplete, complete, backchannel, ..Scores::default() }
}

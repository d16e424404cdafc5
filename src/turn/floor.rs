//! Where a call stands. A policy keeps this as it decides, and it can be rebuilt from the decisions,
//! so that another engine can take over in the middle of a turn.

use crate::proto::{Decision, EndReason, Event, EventKind, State};

/// An onset is put this far before the step in which it was noticed, to cover a soft first sound.
const ONSET_MARGIN_MS: u64 = 160;

/// A turn, or what may become one.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sound {
    /// The start of the step in which it was noticed.
    pub noticed_ms: u64,
    pub voiced_ms: u64,
    /// The latest view of it was as a listener's feedback.
    pub feedback: bool,
    pub started: bool,
    pub barged_in: bool,
    pub ending: bool,
}

impl Sound {
    pub fn new(noticed_ms: u64) -> Self {
        Self { noticed_ms, voiced_ms: noticed_ms, ..Self::default() }
    }

    /// `lag_ms` is how far behind the audio the engine's voice runs.
    pub fn onset_ms(&self, lag_ms: u64) -> u64 {
        self.noticed_ms.saturating_sub(ONSET_MARGIN_MS + lag_ms)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Floor {
    pub(super) now_ms: u64,
    pub(super) sound: Option<Sound>,
}

impl Floor {
    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }

    /// The onset of the turn, or of a sound that may become one.
    pub fn onset_ms(&self) -> Option<u64> {
        self.sound.map(|sound| sound.onset_ms(0))
    }

    pub fn is_turn_open(&self) -> bool {
        self.sound.is_some_and(|sound| sound.started)
    }

    pub fn follow(&mut self, decision: &Decision) {
        let (before, state) = (std::mem::replace(&mut self.now_ms, decision.audio_ms), decision.state());
        if matches!(state, State::Idle | State::Complete) || decision.event(EventKind::Backchannel).is_some() {
            self.sound = None;
            return;
        }
        let sound = self.sound.get_or_insert(Sound::new(before));
        sound.feedback = state == State::Backchannel;
        if decision.scores.is_some_and(|scores| scores.voice > 0.5) {
            sound.voiced_ms = decision.audio_ms;
        }
        for event in &decision.events {
            match event.kind() {
                EventKind::TurnStarted => sound.started = true,
                EventKind::BargeIn => sound.barged_in = true,
                kind => sound.ending = kind == EventKind::TurnEnding,
            }
        }
    }

    /// Ends the open turn, if there is one.
    pub fn end_turn(&mut self, reason: EndReason, lag_ms: u64) -> Option<Event> {
        let offset_ms = Some(self.sound.take_if(|sound| sound.started)?.voiced_ms.saturating_sub(lag_ms));
        Some(Event { kind: EventKind::TurnEnded.into(), reason: reason.into(), offset_ms, ..Event::default() })
    }
}

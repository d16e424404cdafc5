//! The state machine from observations to events. It reads no clock and knows no engine.
//!
//! Its [`Rules`] say when a sound is a turn, an interruption or over. The order of events, and the
//! timeouts that end every turn, are the same under all of them.

use anyhow::{Context, Result, ensure};

use super::{Floor, Observation, floor::Sound, micro_cf::MicroCf, thresholds::Thresholds};
use crate::{
    config::EngineKind,
    proto::{EndReason, Event, EventKind, State},
};

const MAX_TURN_MS: u64 = 30 * 60 * 1000;

/// What the policy knows beside the observation.
#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub agent_speaking: bool,
    /// From 0 to 1.
    pub eagerness: f32,
    /// The engine reads an ASR's words.
    pub has_text: bool,
    /// Words are on their way, so the turn's transcript is not yet whole.
    pub text_pending: bool,
}

/// What rules make of a sound at one step.
#[derive(Default)]
pub(super) struct Ruling {
    /// It is a turn by now.
    pub starts: bool,
    /// It is not, and never will be.
    pub dismissed: bool,
    /// An open turn takes the floor from the agent, if the agent has it.
    pub interrupts: bool,
    pub ending: bool,
    pub ended: bool,
}

#[derive(Clone, Debug)]
pub enum Rules {
    /// For the interleaved and dual-head engines alike.
    Thresholds(Thresholds),
    MicroCf(MicroCf),
}

impl Rules {
    pub fn of(kind: EngineKind) -> Self {
        match kind {
            EngineKind::Interleaved | EngineKind::DualHead => Self::Thresholds(Thresholds::default()),
            EngineKind::Projection => Self::MicroCf(MicroCf::default()),
        }
    }

    /// By the names that a config file gives them.
    pub fn constants(&mut self) -> Vec<(&'static str, &mut f32)> {
        match self {
            Self::Thresholds(rules) => rules.constants(),
            Self::MicroCf(rules) => rules.constants(),
        }
    }

    pub fn with<'a>(mut self, values: impl IntoIterator<Item = (&'a str, f32)>) -> Result<Self> {
        for (name, value) in values {
            let mut constants = self.constants();
            let at = constants.iter().position(|(known, _)| *known == name).with_context(|| {
                let known: Vec<_> = constants.iter().map(|(name, _)| *name).collect();
                format!("its policy has no `{name}`, only {}", known.join(", "))
            })?;
            ensure!(value.is_finite(), "its policy's `{name}` must be a finite number");
            *constants[at].1 = value;
        }
        Ok(self)
    }
}

#[derive(Clone, Debug)]
pub struct Policy {
    rules: Rules,
    timeout_ms: u64,
    lag_ms: u64,
    floor: Floor,
}

impl Policy {
    /// A pause of `timeout_ms` ends a turn whatever the engine says. `lag_ms` is how far behind the
    /// audio its voice runs, which onsets and offsets allow for.
    pub fn new(rules: Rules, timeout_ms: u64, lag_ms: u64, floor: Floor) -> Self {
        Self { rules, timeout_ms, lag_ms, floor }
    }

    pub fn floor(&self) -> &Floor {
        &self.floor
    }

    /// Ends the open turn from outside.
    pub fn end_turn(&mut self, reason: EndReason) -> Option<Event> {
        self.floor.end_turn(reason, self.lag_ms)
    }

    pub fn step(&mut self, observation: &Observation, situation: Situation) -> (State, Vec<Event>) {
        let (now, voiced) = (observation.audio_ms, observation.voiced());
        let before = std::mem::replace(&mut self.floor.now_ms, now);
        // Words that come late, with no voice, belong to what is over.
        if voiced {
            self.floor.sound.get_or_insert(Sound::new(before)).voiced_ms = now;
        }
        let sound = self.floor.sound.as_mut();
        let ruling = match &mut self.rules {
            Rules::Thresholds(rules) => sound.map(|sound| rules.rule(sound, observation, situation, self.timeout_ms)),
            Rules::MicroCf(rules) => rules.rule(sound, observation, situation, now - before),
        };
        let (Some(sound), Some(ruling)) = (&mut self.floor.sound, ruling) else { return (State::Idle, Vec::new()) };
        let onset_ms = Some(sound.onset_ms(self.lag_ms));
        let from_onset = |kind: EventKind| Event { kind: kind.into(), onset_ms, ..Event::default() };
        let mut events = Vec::new();

        if !sound.started && !ruling.starts {
            let state = if sound.feedback { State::Backchannel } else { State::Nonidle };
            if ruling.dismissed && self.floor.sound.take().is_some_and(|sound| sound.feedback) {
                return (state, vec![from_onset(EventKind::Backchannel)]);
            }
            return (if observation.scores.idle < 0.5 { state } else { State::Idle }, events);
        }
        if !std::mem::replace(&mut sound.started, true) {
            events.push(from_onset(EventKind::TurnStarted));
        }
        let interrupts = ruling.interrupts || !events.is_empty();
        if situation.agent_speaking && interrupts && !std::mem::replace(&mut sound.barged_in, true) {
            events.push(from_onset(EventKind::BargeIn));
        }

        let ended = ruling.ended && !situation.text_pending;
        if ended || now - sound.voiced_ms >= self.timeout_ms || now - sound.noticed_ms >= MAX_TURN_MS {
            events.extend(self.end_turn(if ended { EndReason::Model } else { EndReason::Timeout }));
            return (State::Complete, events);
        }
        let ending = !voiced && (sound.ending || (ruling.ending && !situation.text_pending));
        if std::mem::replace(&mut sound.ending, ending) != ending {
            let kind = if ending { EventKind::TurnEnding } else { EventKind::TurnResumed };
            events.push(Event { kind: kind.into(), ..Event::default() });
        }
        (if voiced { State::Nonidle } else { State::Incomplete }, events)
    }
}

#[cfg(test)]
#[path = "policy_tests.rs"]
mod tests;

//! The state machine from observations to events. It reads no clock and knows no engine.
//!
//! A sound becomes a turn once the engine is sure that it claims the floor. One that dies away
//! unsure is judged on balance: a turn, a backchannel or nothing.

use super::Observation;
use crate::proto::{EndReason, Event, EventKind, State};

/// An onset is put this far before the step in which it was noticed, to cover a soft first sound.
const ONSET_MARGIN_MS: u64 = 160;
/// How sure the engine must be that a sound claims the floor, and that it takes it from the agent.
const SURE: f32 = 0.9;
const SURE_OVER_AGENT: f32 = 0.85;
/// Between one lot of words and the next, a claim grows only because the sound goes on, as a slow "okay" does.
const SURE_BETWEEN_WORDS: f32 = 0.97;
/// How long a sound must have been watched before it can be a turn. Over the agent, that is long
/// enough for most feedback to be over.
const WATCH_MS: u64 = 320;
const WATCH_OVER_AGENT_MS: u64 = 480;
/// The silence after which an unsure sound is judged, and the claim that it then needs over the agent.
const SETTLE_MS: u64 = 480;
const LIKELY_OVER_AGENT: f32 = 0.6;
/// The log-odds that end a turn at middling eagerness, and how far eagerness moves them.
const END_LOG_ODDS: f32 = 2.1;
const EAGERNESS_LOG_ODDS: f32 = 5.0;
/// How much less is needed for each second of silence. The longer a pause, the less likely it is
/// that a little more waiting will hear it end.
const EASING_PER_S: f32 = 1.5;
/// With no text an engine is seldom as sure, and this keeps its dead air about the same.
const EASING_WITHOUT_TEXT: f32 = 0.42;
/// `turn_ending` comes at this much lower log-odds than `turn_ended`.
const ENDING_LEAD: f32 = 1.0;
const MAX_TURN_MS: u64 = 30 * 60 * 1000;

/// What the policy knows beside the observation.
#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub agent_speaking: bool,
    /// From 0 to 1.
    pub eagerness: f32,
    /// The call has an ASR.
    pub has_text: bool,
    /// Words are on their way, so the turn's transcript is not yet whole.
    pub text_pending: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sound {
    /// The start of the step in which it was noticed.
    noticed_ms: u64,
    voiced_ms: u64,
    /// The engine's latest view of it was as a listener's feedback.
    feedback: bool,
    started: bool,
    barged_in: bool,
    ending: bool,
}

impl Sound {
    fn event(&self, kind: EventKind) -> Event {
        Event { kind: kind.into(), onset_ms: Some(self.noticed_ms.saturating_sub(ONSET_MARGIN_MS)), ..Event::default() }
    }
}

#[derive(Debug)]
pub struct Policy {
    timeout_ms: u64,
    now_ms: u64,
    sound: Option<Sound>,
}

impl Policy {
    /// A pause of `timeout_ms` ends a turn whatever the engine says.
    pub fn new(timeout_ms: u64) -> Self {
        Self { timeout_ms, now_ms: 0, sound: None }
    }

    /// Whether there is a turn, or a sound that may become one.
    pub fn is_listening(&self) -> bool {
        self.sound.is_some()
    }

    /// Ends the open turn from outside.
    pub fn end_turn(&mut self, reason: EndReason) -> Option<Event> {
        self.sound.take_if(|sound| sound.started).map(|_| Event::turn_ended(reason))
    }

    pub fn step(&mut self, observation: &Observation, situation: Situation) -> (State, Vec<Event>) {
        let (now, scores) = (observation.audio_ms, observation.scores);
        let before = std::mem::replace(&mut self.now_ms, now);
        let heard = scores.idle < 0.5;
        // Words that come late, with no voice, belong to what is over.
        if self.sound.is_none() && !(heard && observation.voiced()) {
            return (State::Idle, Vec::new());
        }
        let sound = self.sound.get_or_insert(Sound { noticed_ms: before, voiced_ms: before, ..Sound::default() });
        let voiced = observation.voiced();
        if voiced {
            sound.voiced_ms = now;
        }
        let (silence_ms, age_ms) = (now - sound.voiced_ms, now - sound.noticed_ms);
        // With the agent silent, "mm-hm" is an answer.
        let claim = 1.0 - scores.idle - if situation.agent_speaking { scores.backchannel } else { 0.0 };
        let (sure, watch_ms) = match situation.agent_speaking {
            true if situation.has_text && observation.words.is_empty() => (SURE_BETWEEN_WORDS, WATCH_OVER_AGENT_MS),
            true => (SURE_OVER_AGENT, WATCH_OVER_AGENT_MS),
            false => (SURE, WATCH_MS),
        };
        let (sure, likely) = (claim >= sure, claim >= if situation.agent_speaking { LIKELY_OVER_AGENT } else { 0.5 });
        let mut events = Vec::new();

        if !sound.started {
            if heard {
                sound.feedback = !likely && situation.agent_speaking;
            }
            let settled = (!heard || silence_ms >= SETTLE_MS) && !situation.text_pending;
            let overdue = age_ms >= self.timeout_ms;
            sound.started = (sure && age_ms >= watch_ms) || (likely && (settled || overdue));
            if !sound.started {
                let state = if sound.feedback { State::Backchannel } else { State::Nonidle };
                if settled || overdue {
                    events.extend(self.sound.take().filter(|s| s.feedback).map(|s| s.event(EventKind::Backchannel)));
                }
                return (if heard || !events.is_empty() { state } else { State::Idle }, events);
            }
            events.push(sound.event(EventKind::TurnStarted));
        }

        let interrupting = !events.is_empty() || (voiced && sure);
        if situation.agent_speaking && interrupting && !std::mem::replace(&mut sound.barged_in, true) {
            events.push(sound.event(EventKind::BargeIn));
        }

        let easing =
            EASING_PER_S * silence_ms as f32 / 1000.0 + if situation.has_text { 0.0 } else { EASING_WITHOUT_TEXT };
        let needed = END_LOG_ODDS + EAGERNESS_LOG_ODDS * (0.5 - situation.eagerness) - easing;
        let log_odds = (scores.end_of_turn / (1.0 - scores.end_of_turn)).ln();
        let reason = if !voiced && log_odds >= needed && !situation.text_pending {
            Some(EndReason::Model)
        } else {
            (silence_ms >= self.timeout_ms || age_ms >= MAX_TURN_MS).then_some(EndReason::Timeout)
        };
        if let Some(reason) = reason {
            events.extend(self.end_turn(reason));
            return (State::Complete, events);
        }
        let ending = !voiced && (sound.ending || (log_odds >= needed - ENDING_LEAD && !situation.text_pending));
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

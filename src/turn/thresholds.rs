//! The rules for engines that score the five states.
//!
//! A sound becomes a turn once the engine is sure that it claims the floor. One that dies away
//! unsure is judged on balance: a turn, a backchannel or nothing.

use super::{Observation, Situation, floor::Sound, policy::Ruling};

/// How sure the engine must be that a sound claims the floor from a silent agent, and how long it is watched first.
const SURE: f32 = 0.9;
const WATCH_MS: f32 = 320.0;
/// The silence after which an unsure sound is judged.
const SETTLE_MS: u64 = 480;
/// How far eagerness moves the log-odds that end a turn.
const EAGERNESS_LOG_ODDS: f32 = 5.0;
/// With no text an engine is seldom as sure, and this keeps its dead air about the same.
const EASING_WITHOUT_TEXT: f32 = 0.42;
/// `turn_ending` comes at this much lower log-odds than `turn_ended`.
const ENDING_LEAD: f32 = 1.0;

#[derive(Clone, Debug)]
pub struct Thresholds {
    /// What ends a turn at middling eagerness.
    end_log_odds: f32,
    /// How much less is needed for each second of silence. The longer a pause, the less likely it is
    /// that a little more waiting will hear it end.
    easing_per_s: f32,
    /// The shortest pause that can end a turn.
    min_pause_ms: f32,
    /// Long enough for most feedback to be over.
    watch_over_agent_ms: f32,
    sure_over_agent: f32,
    /// Between one lot of words and the next, a claim grows only because the sound goes on, as a slow "okay" does.
    sure_between_words: f32,
    /// The claim that an unsure sound needs once it has settled.
    likely_over_agent: f32,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            end_log_odds: 2.1,
            easing_per_s: 1.5,
            min_pause_ms: 0.0,
            watch_over_agent_ms: 480.0,
            sure_over_agent: 0.85,
            sure_between_words: 0.97,
            likely_over_agent: 0.6,
        }
    }
}

impl Thresholds {
    pub(super) fn constants(&mut self) -> Vec<(&'static str, &mut f32)> {
        vec![
            ("end_log_odds", &mut self.end_log_odds),
            ("easing_per_s", &mut self.easing_per_s),
            ("min_pause_ms", &mut self.min_pause_ms),
            ("watch_over_agent_ms", &mut self.watch_over_agent_ms),
            ("sure_over_agent", &mut self.sure_over_agent),
            ("sure_between_words", &mut self.sure_between_words),
            ("likely_over_agent", &mut self.likely_over_agent),
        ]
    }

    pub(super) fn rule(&self, sound: &mut Sound, seen: &Observation, situation: Situation, timeout_ms: u64) -> Ruling {
        let Situation { agent_speaking, has_text, .. } = situation;
        let (scores, voiced, heard) = (&seen.scores, seen.voiced(), seen.scores.idle < 0.5);
        let (silence_ms, age_ms) = (seen.audio_ms - sound.voiced_ms, seen.audio_ms - sound.noticed_ms);
        // With the agent silent, "mm-hm" is an answer.
        let claim = 1.0 - scores.idle - if agent_speaking { scores.backchannel } else { 0.0 };
        let (sure, likely, watch_ms) = match agent_speaking {
            true if has_text && seen.words.is_empty() => {
                (self.sure_between_words, self.likely_over_agent, self.watch_over_agent_ms)
            }
            true => (self.sure_over_agent, self.likely_over_agent, self.watch_over_agent_ms),
            false => (SURE, 0.5, WATCH_MS),
        };
        let (sure, likely) = (claim >= sure, claim >= likely);
        if heard {
            sound.feedback = !likely && agent_speaking;
        }
        let judged = ((!heard || silence_ms >= SETTLE_MS) && !situation.text_pending) || age_ms >= timeout_ms;

        let easing = self.easing_per_s * silence_ms as f32 / 1000.0 + if has_text { 0.0 } else { EASING_WITHOUT_TEXT };
        let needed = self.end_log_odds + EAGERNESS_LOG_ODDS * (0.5 - situation.eagerness) - easing;
        let log_odds = if voiced { f32::NEG_INFINITY } else { (scores.end_of_turn / (1.0 - scores.end_of_turn)).ln() };
        Ruling {
            starts: (sure && age_ms as f32 >= watch_ms) || (likely && judged),
            dismissed: judged,
            interrupts: voiced && sure,
            ending: log_odds >= needed - ENDING_LEAD,
            ended: log_odds >= needed && silence_ms as f32 >= self.min_pause_ms,
        }
    }
}

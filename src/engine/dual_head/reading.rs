//! From X2-Turn's classes, which mark words, to our states, which also say what a pause means.
//!
//! A word's class stands through the pause after it. So `speaking` is `nonidle` while speech goes
//! on and `incomplete` once it stops, and `turn_end` is `complete`.

use super::{CLASSES, FRAME_MS};
use crate::{proto::Scores, turn::Observation};

/// The released model is `idle` inside and between words too. Speech goes on through this many such frames.
pub const RELEASED_GAP_FRAMES: usize = 5;
/// The head does not judge silence. These add what a pause's length tells, as the interleaved model's labels do.
const END_LOG_ODDS_PER_S: f32 = 2.2;
const END_LOG_ODDS: f32 = -0.4;
/// The most that a class counts for, so that a head that is sure still lets a long pause end the turn.
const MAX_LOG_ODDS: f32 = 6.0;
/// After this long, a pause is only silence.
const PAUSE_FRAMES: usize = 50;
/// A model that never stops writing is cut into words of this length.
const MAX_WORD_BYTES: usize = 256;

pub struct Reading {
    gap_frames: usize,
    lag_ms: u64,
    /// The last frame's probability of speech.
    voice: f32,
    quiet_frames: usize,
    /// What the latest words were: `speaking`, `turn_end` or `backchannel`. The rest is a sound with no words yet.
    meaning: [f32; 3],
    word: Vec<u8>,
    words: String,
}

impl Reading {
    pub fn new(gap_frames: usize, lag_ms: u64) -> Self {
        let (word, words) = Default::default();
        Self { gap_frames, lag_ms, voice: 0.0, quiet_frames: PAUSE_FRAMES, meaning: [0.0; 3], word, words }
    }

    /// Takes a frame's classes, and the bytes of its token.
    pub fn add(&mut self, [idle, _, speaking, turn_end, backchannel, _]: [f32; CLASSES], written: &[u8]) {
        self.voice = if written.is_empty() { 1.0 - idle } else { 1.0 };
        if self.voice > 0.5 && self.quiet_frames > self.gap_frames {
            self.meaning = [0.0; 3];
        }
        self.quiet_frames = if self.voice > 0.5 { 0 } else { self.quiet_frames + 1 };
        if self.quiet_frames <= self.gap_frames + 1 {
            let (said, unsaid) = ([speaking, turn_end, backchannel], 1.0 - speaking - turn_end - backchannel);
            self.meaning = std::array::from_fn(|class| said[class] + unsaid * self.meaning[class]);
        }
        self.word.extend(written);
        // A character may span tokens.
        if (written.is_empty() && str::from_utf8(&self.word).is_ok()) || self.word.len() > MAX_WORD_BYTES {
            self.words += &String::from_utf8_lossy(&std::mem::take(&mut self.word));
        }
    }

    /// The call as of the last frame, with the words finished since the last observation.
    pub fn observe(&mut self, audio_ms: u64) -> Observation {
        let [speaking, turn_end, backchannel] = self.meaning;
        let (worded, wordless) = (speaking + turn_end, (1.0 - speaking - turn_end - backchannel).max(0.0));
        let scores = if self.quiet_frames == 0 || (self.quiet_frames <= self.gap_frames && turn_end + backchannel < 0.5)
        {
            let voice = if self.quiet_frames == 0 { self.voice } else { 1.0 };
            Scores {
                nonidle: worded + wordless / 2.0,
                backchannel: backchannel + wordless / 2.0,
                voice,
                ..Scores::default()
            }
        } else if self.quiet_frames < PAUSE_FRAMES {
            // In a turn that is already open, a finished "mm-hm" is an ending like any other.
            let odds = (turn_end + backchannel + wordless / 2.0) / (speaking + wordless / 2.0);
            let silence_s = (self.quiet_frames as u64 * FRAME_MS + self.lag_ms) as f32 / 1000.0;
            let log_odds = odds.ln().clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS) + END_LOG_ODDS + END_LOG_ODDS_PER_S * silence_s;
            let end_of_turn = 1.0 / (1.0 + (-log_odds).exp());
            let (complete, incomplete) = (worded * end_of_turn, worded * (1.0 - end_of_turn));
            Scores {
                idle: wordless,
                incomplete,
                complete,
                backchannel,
                end_of_turn,
                voice: self.voice,
                ..Scores::default()
            }
        } else {
            Scores { idle: 1.0, voice: self.voice, ..Scores::default() }
        };
        let words = std::mem::take(&mut self.words).trim().into();
        Observation { audio_ms, scores, words, wants_text: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays `i`, `n`, `s`, `e` and `b` as the first five classes, and names the likeliest state after each.
    fn states(script: &str) -> String {
        let mut reading = Reading::new(2, 0);
        let state = |letter| {
            let mut classes = [0.0; CLASSES];
            classes["inseb".find(letter).unwrap()] = 1.0;
            reading.add(classes, &[]);
            let Scores { idle, nonidle, incomplete, complete, backchannel, .. } = reading.observe(0).scores;
            let states = [idle, nonidle, incomplete, complete, backchannel];
            assert!((states.iter().sum::<f32>() - 1.0).abs() < 1e-6);
            char::from(b".NICB"[crate::nn::argmax(&states)])
        };
        script.chars().map(state).collect()
    }

    #[test]
    fn speaking_is_nonidle_through_a_gap_and_incomplete_in_a_pause() {
        assert_eq!(states("insisiiiiseeii"), ".NNNNNNIINNNCC");
        assert_eq!(states("bbiiiniiii"), "BBBBBNNN..");
    }

    #[test]
    fn a_word_is_given_whole_even_if_a_character_is_split() {
        let (mut reading, bytes) = (Reading::new(0, 0), "好".as_bytes());
        let words = [&b" ta"[..], b"ble", b"", &bytes[..1], b"", &bytes[1..], b""].map(|written| {
            reading.add([0.0, 0.0, 1.0, 0.0, 0.0, 0.0], written);
            reading.observe(0).words
        });
        assert_eq!(words, ["", "", "table", "", "", "", "好"]);
    }
}

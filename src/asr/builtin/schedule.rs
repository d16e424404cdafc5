//! When to run the ASR, and on what audio. It is too dear for every chunk, so it runs at each
//! pause, early in speech over the agent, and now and then in long speech.
//!
//! The built-in model is trained on this schedule: see `models/train/sampler.py`.

use crate::{
    asr::Cue,
    audio::{CHUNK_SAMPLES, SAMPLE_RATE},
};

/// The most audio in one request, which bounds how long it takes.
pub const WINDOW_SAMPLES: usize = 10 * SAMPLE_RATE as usize;
const EARLY_CHUNKS: usize = 2;
const PERIOD_CHUNKS: usize = 25;
/// The chunks kept from before a sound was noticed.
const LEAD_CHUNKS: usize = 3;
/// Speech that outgrows this is cut in two. The room left is for the chunk that ends it.
const FULL_CHUNKS: usize = WINDOW_SAMPLES / CHUNK_SAMPLES - 2;

/// Audio to transcribe. Unless it is final, the next request starts with the same audio.
#[derive(Debug)]
pub struct Request {
    pub samples: Vec<f32>,
    pub is_final: bool,
    /// It does not stop in the middle of speech.
    #[cfg_attr(not(feature = "sherpa"), expect(dead_code))]
    pub paused: bool,
}

struct Chunk {
    samples: Vec<f32>,
    voiced: bool,
}

#[derive(Default)]
pub struct Schedule {
    segment: Vec<Chunk>,
    /// Voiced chunks that no request has covered.
    unheard: usize,
    asked: bool,
}

impl Schedule {
    /// `busy` says that an earlier request is still out.
    pub fn hear(&mut self, samples: &[f32], cue: Cue, busy: bool) -> Vec<Request> {
        let voiced = cue.voiced || cue.wants_text;
        self.segment.push(Chunk { samples: samples.to_vec(), voiced });
        self.unheard += usize::from(voiced);
        let mut requests = Vec::new();
        while voiced && self.segment.len() > FULL_CHUNKS {
            requests.extend(self.cut());
        }
        let period = if cue.agent_speaking && !self.asked { EARLY_CHUNKS } else { PERIOD_CHUNKS };
        if !voiced || (!busy && (cue.wants_text || self.unheard >= period)) {
            requests.extend(self.flush(&[]).map(|request| Request { paused: !voiced, ..request }));
        }
        requests
    }

    /// Asks for whatever speech has not been asked for.
    pub fn flush(&mut self, last_samples: &[f32]) -> Option<Request> {
        if std::mem::take(&mut self.unheard) == 0 {
            return None;
        }
        self.asked = true;
        let samples = self.segment.iter().flat_map(|chunk| &chunk.samples).chain(last_samples).copied().collect();
        Some(Request { samples, is_final: false, paused: true })
    }

    /// Forgets the turn, keeping only silence to lead into the next.
    pub fn end_turn(&mut self) {
        let lead = self.segment.iter().rev().take(LEAD_CHUNKS).take_while(|chunk| !chunk.voiced).count();
        self.segment.drain(..self.segment.len() - lead);
        (self.unheard, self.asked) = (0, false);
    }

    /// Closes the segment after its quietest moment, in a pause if it has one.
    fn cut(&mut self) -> Option<Request> {
        let loudness = |at: &usize| {
            let Chunk { samples, voiced } = &self.segment[*at];
            (*voiced, samples[CHUNK_SAMPLES / 2..].iter().map(|x| x * x).sum::<f32>().to_bits())
        };
        let last = (FULL_CHUNKS / 2..FULL_CHUNKS).min_by_key(loudness).expect("the range is not empty");
        let closed: Vec<Chunk> = self.segment.drain(..=last).collect();
        self.unheard = self.segment.iter().filter(|chunk| chunk.voiced).count();
        let spoken = closed.iter().any(|chunk| chunk.voiced);
        spoken.then(|| Request {
            samples: closed.into_iter().flat_map(|chunk| chunk.samples).collect(),
            is_final: true,
            paused: true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays `s` as speech and `.` as a pause, each chunk filled with its own index.
    fn requests(script: &str, agent_speaking: bool) -> Vec<(usize, Request)> {
        let mut schedule = Schedule::default();
        let hear = |(at, letter): (usize, char)| {
            let cue = Cue { voiced: letter == 's', agent_speaking, ..Cue::default() };
            schedule.hear(&[at as f32; CHUNK_SAMPLES], cue, false).into_iter().map(move |request| (at, request))
        };
        script.chars().enumerate().flat_map(hear).collect()
    }

    #[test]
    fn asks_at_pauses_early_over_the_agent_and_in_long_speech() {
        let times = |script: &str, agent| requests(script, agent).iter().map(|(at, _)| *at).collect::<Vec<_>>();
        assert_eq!(times("ssss...ss..", false), [4, 9]);
        assert_eq!(times("ssss...ss..", true), [1, 4, 9]);
        assert_eq!(times(&"s".repeat(55), false), [24, 49]);
    }

    #[test]
    fn all_speech_is_transcribed_once_and_fits_the_window() {
        let mut rng = fastrand::Rng::with_seed(5);
        let run = |_| "s".repeat(rng.usize(1..90)) + &".".repeat(rng.usize(1..70));
        let script: String = (0..40).map(run).collect();
        let requests = requests(&script, false);
        assert!(requests.iter().all(|(_, request)| request.samples.len() <= WINDOW_SAMPLES));
        let kept = requests.iter().enumerate().filter(|(n, (_, request))| request.is_final || n + 1 == requests.len());
        let heard = kept.flat_map(|(_, (_, request))| request.samples.iter().step_by(CHUNK_SAMPLES));
        let heard: Vec<_> = heard.map(|&at| at as usize).filter(|&at| script.as_bytes()[at] == b's').collect();
        assert_eq!(heard, script.match_indices('s').map(|(at, _)| at).collect::<Vec<_>>());
    }
}

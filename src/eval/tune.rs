//! The search for a policy's constants. An engine is run once, and each candidate is replayed on what it observed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::{
    read_set,
    sets::{Clip, Truth},
    turnbench::{self, Conversation, Tally, Task, Times},
};
use crate::{
    proto::Decision,
    turn::{Observation, Policy, Rules, Situation},
};

/// Constants by name.
pub type Setting = Vec<(&'static str, f32)>;

/// Conversations of TurnBench, or each recording of a folder with a `labels.jsonl` as one with a single side.
pub fn read_labelled<'a>(
    folder: &Path,
    tables: &'a [PathBuf],
) -> Result<Box<dyn Iterator<Item = Result<Conversation>> + 'a>> {
    if !tables.is_empty() {
        return Ok(Box::new(turnbench::read(tables)));
    }
    let clips = read_set(folder)?;
    let recording = |clips: &[Clip]| {
        let [(mut ends, mut pauses), (mut onsets, mut others)] = [(); 2].map(|()| (Vec::new(), Vec::new()));
        for clip in clips {
            match clip.truth {
                Truth::Turn(ref speech) => {
                    ends.push(speech[speech.len() - 1][1]);
                    pauses.extend(speech.windows(2).map(|pair| [pair[0][1], pair[1][0]]));
                }
                Truth::Overlap { onset, interrupts: true } => onsets.push(onset),
                Truth::Overlap { onset, interrupts: false } => others.push([onset, f64::INFINITY]),
                _ => anyhow::bail!("tuning needs a labels.jsonl, or TurnBench's layout"),
            }
        }
        let tasks = [Task::new(ends, pauses, Vec::new()), Task::new(onsets, others, Vec::new())];
        Ok(Conversation { id: clips[0].name.clone(), sides: vec![(clips[0].track.clone(), Some(tasks))] })
    };
    Ok(Box::new(clips.chunk_by(|a, b| a.name == b.name).map(recording).collect::<Vec<_>>().into_iter()))
}

/// What an engine observed of one speaker.
pub struct Cached(Vec<(Observation, Situation)>);

impl Cached {
    /// `situation` gives what decisions do not hold.
    pub fn new(decisions: Vec<Decision>, situation: Situation) -> Self {
        let tick = |Decision { audio_ms, scores, words, agent_speaking, text_pending, .. }| {
            let observation = Observation { audio_ms, scores: scores?, words, wants_text: false };
            Some((observation, Situation { agent_speaking, text_pending, ..situation }))
        };
        Self(decisions.into_iter().filter_map(tick).collect())
    }

    pub fn hours(&self) -> f64 {
        self.0.last().map_or(0.0, |(last, _)| last.audio_ms as f64 / 3.6e6)
    }

    pub fn replay(&self, mut policy: Policy) -> Times {
        let mut times = Times::default();
        for (observation, situation) in &self.0 {
            times.add(observation.audio_ms, &policy.step(observation, *situation).1);
        }
        times
    }
}

fn steps(first: f32, step: f32, count: u8) -> Vec<f32> {
    (0..count).map(|n| ((first + step * f32::from(n)) * 1000.0).round() / 1000.0).collect()
}

/// For each task, every setting to try: 3,840 for the end of a turn, and 960 for an interruption.
pub fn grids(rules: &Rules) -> [Vec<Setting>; 2] {
    let chunks = |count| steps(160.0, 160.0, count);
    match rules {
        Rules::Thresholds(_) => [
            vec![
                ("end_log_odds", steps(0.0, 0.2, 32)),
                ("easing_per_s", steps(0.0, 0.5, 15)),
                ("min_pause_ms", chunks(8)),
            ],
            vec![
                ("watch_over_agent_ms", steps(320.0, 160.0, 5)),
                ("sure_over_agent", vec![0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99]),
                ("sure_between_words", vec![0.85, 0.93, 0.97, 0.995]),
                ("likely_over_agent", steps(0.4, 0.1, 6)),
            ],
        ],
        Rules::MicroCf(_) => [
            vec![
                ("eot_p_on", vec![0.2, 0.5, 0.7]),
                ("eot_a_on", vec![0.2, 0.5]),
                ("eot_t_on_ms", chunks(2)),
                ("eot_p_off", steps(0.25, 0.05, 16)),
                ("eot_a_off", vec![0.05, 0.15, 0.3, 0.5]),
                ("eot_t_off_ms", chunks(5)),
            ],
            vec![
                ("int_p_on", steps(0.1, 0.2, 4)),
                ("int_a_on", vec![0.2, 0.5]),
                ("int_t_on_ms", chunks(3)),
                ("t_int_ms", chunks(5)),
                ("p_int", steps(0.2, 0.1, 8)),
            ],
        ],
    }
    .map(|axes| {
        let widen = |settings: Vec<Setting>, (name, values): (&'static str, Vec<f32>)| {
            settings
                .iter()
                .flat_map(|setting| values.iter().map(|&value| [&setting[..], &[(name, value)]].concat()))
                .collect()
        };
        axes.into_iter().fold(vec![Vec::new()], widen)
    })
}

pub struct Limits {
    pub false_positive_rate: f64,
    pub median_latency_ms: f64,
}

/// The setting with the highest recall within the limits. Ties go to fewer false positives, and then to less latency.
pub fn search(
    sides: &[(&Cached, &Task)],
    task: usize,
    settings: Vec<Setting>,
    policy: impl Fn(&Setting) -> Policy + Sync,
    limits: &Limits,
) -> Result<(Setting, Tally)> {
    let score = |setting: Setting| {
        let (policy, mut tally) = (policy(&setting), Tally::default());
        sides.iter().for_each(|(cached, expected)| tally.add(expected, &cached.replay(policy.clone()).0[task]));
        let false_positives = if tally.negatives == 0 { 0.0 } else { tally.false_positive_rate() };
        ([-tally.recall(), false_positives, tally.latency_ms(0.5)], setting, tally)
    };
    let allowed = |([_, false_positives, latency_ms], ..): &([f64; 3], Setting, Tally)| {
        *false_positives <= limits.false_positive_rate && *latency_ms <= limits.median_latency_ms
    };
    let best = settings.into_par_iter().map(score).filter(allowed).reduce_with(|a, b| if b.0 < a.0 { b } else { a });
    best.map(|(_, setting, tally)| (setting, tally))
        .with_context(|| format!("no setting keeps `{}` within both limits: raise one of them", turnbench::TASKS[task]))
}

//! Two engines on the same recordings, judged with no labels.

mod page;

use std::{collections::HashSet, path::PathBuf};

pub use page::page;

use super::{
    Figure, Unit,
    report::figures,
    score::{Measure, Score},
};
use crate::{
    proto::{Decision, EventKind},
    turn::{Conduct, Disagreement, Disagreements, Note},
};

/// How much of a call is kept before and after a disagreement, and for how many.
const BEFORE_MS: u64 = 5000;
const AFTER_MS: u64 = 3000;
const MAX_SCENES: usize = 200;

/// The seconds around a disagreement.
pub struct Scene {
    file: PathBuf,
    disagreement: Disagreement,
    decisions: [Vec<Decision>; 2],
}

#[derive(Default)]
pub struct Comparison {
    /// A measure of each kind for each turn, so that intervals come from resampling turns.
    scores: [Score; 2],
    pub disagreements: Vec<(PathBuf, Disagreement)>,
    scenes: Vec<Scene>,
}

impl Comparison {
    pub fn add(&mut self, file: PathBuf, sides: [Vec<Decision>; 2]) {
        // An end at which nothing happens settles the last events.
        let end = Decision { audio_ms: u64::MAX, ..Decision::default() };
        let mut all: Vec<_> =
            (0..2).flat_map(|side| sides[side].iter().chain([&end]).map(move |one| (side, one))).collect();
        all.sort_by_key(|(_, decision)| decision.audio_ms);
        let mut pairing = Disagreements::default();
        let mut found: Vec<_> = all.into_iter().flat_map(|(side, decision)| pairing.follow(side, decision)).collect();
        found.sort_by_key(|one| one.audio_ms);
        for (side, decisions) in sides.iter().enumerate() {
            let alone: HashSet<_> =
                found.iter().filter(|one| one.side == side).map(|one| (one.audio_ms, one.kind)).collect();
            self.scores[side].measures.extend(measures(decisions, |event| alone.contains(&event)));
        }
        for &disagreement in found.iter().take(MAX_SCENES - self.scenes.len()) {
            let span = disagreement.audio_ms.saturating_sub(BEFORE_MS)..=disagreement.audio_ms + AFTER_MS;
            let around = |all: &Vec<Decision>| all.iter().filter(|one| span.contains(&one.audio_ms)).cloned().collect();
            self.scenes.push(Scene { file: file.clone(), disagreement, decisions: sides.each_ref().map(around) });
        }
        self.disagreements.extend(found.into_iter().map(|one| (file.clone(), one)));
    }

    /// Each engine's. Those of an event that it never gave are missing.
    pub fn figures(&self) -> [Vec<Figure>; 2] {
        self.scores.each_ref().map(|score| figures(&[score]))
    }
}

/// The names of the figures, in the order that they are shown.
pub const FIGURES: [&str; 8] = [
    "turns",
    "dead_air_mean_ms",
    "dead_air_median_ms",
    "resumed_rate",
    "timeout_rate",
    "ended_alone_rate",
    "barge_ins",
    "barged_in_alone_rate",
];

fn measures(decisions: &[Decision], is_alone: impl Fn((u64, EventKind)) -> bool) -> Vec<Measure> {
    let [turns, mean, median, resumed, timeouts, ended_alone, barge_ins, barged_in_alone] = FIGURES;
    let measure = |name, unit, value: f64| Measure { name, unit, value, weight: 1.0 };
    let rate = |name, happened: bool| measure(name, Unit::Rate, u8::from(happened).into());
    let (mut conduct, mut measures) = (Conduct::default(), Vec::<Measure>::new());
    for decision in decisions {
        for note in conduct.follow(decision) {
            match note {
                Note::Ended { dead_air_ms, timed_out } => measures.extend([
                    measure(turns, Unit::Count, 1.0),
                    measure(mean, Unit::MeanMs, dead_air_ms as f64),
                    measure(median, Unit::MedianMs, dead_air_ms as f64),
                    rate(resumed, false),
                    rate(timeouts, timed_out),
                    rate(ended_alone, is_alone((decision.audio_ms, EventKind::TurnEnded))),
                ]),
                Note::Resumed => {
                    measures.iter_mut().rfind(|one| one.name == resumed).expect("a turn ended").value = 1.0
                }
                Note::BargeIn => measures.extend([
                    measure(barge_ins, Unit::Count, 1.0),
                    rate(barged_in_alone, is_alone((decision.audio_ms, EventKind::BargeIn))),
                ]),
            }
        }
    }
    measures
}

//! A set's scores added up by source, with confidence intervals.

use std::{collections::BTreeMap, pin::pin};

use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{
    Clip, Replay, quantile,
    score::{Measure, STATES, Score, Unit},
};

const RESAMPLES: usize = 1000;
const CALIBRATION_BINS: usize = 5;

#[derive(Debug)]
pub struct Figure {
    pub name: &'static str,
    pub unit: Unit,
    pub value: f64,
    /// The middle 95% of the values that resampling the clips gives.
    pub interval: [f64; 2],
}

impl Figure {
    /// The one with this name, for people.
    pub fn cell(figures: &[Self], name: &str) -> String {
        let Some(&Self { unit, value, interval: [low, high], .. }) = figures.iter().find(|one| one.name == name) else {
            return "-".into();
        };
        match unit {
            Unit::Count => value.to_string(),
            Unit::Rate => format!("{:.1}% ({:.1} to {:.1})", 100.0 * value, 100.0 * low, 100.0 * high),
            Unit::MeanMs | Unit::MedianMs => format!("{value:.0} ({low:.0} to {high:.0})"),
        }
    }

    /// An object with this first field, each figure, and their `intervals`.
    pub fn to_json((key, title): (&str, &str), figures: &[Self]) -> Value {
        let (mut row, mut intervals) = (json!({ key: title }), Map::new());
        for &Self { name, unit, value, interval: [low, high] } in figures {
            let [value, low, high] = [value, low, high].map(|value| match unit {
                Unit::Rate => json!((value * 1000.0).round_ties_even() / 1000.0),
                _ => json!(value.round_ties_even() as i64),
            });
            row[name] = value;
            intervals.extend((unit != Unit::Count).then(|| (name.into(), json!([low, high]))));
        }
        row["intervals"] = intervals.into();
        row
    }
}

/// The chunks whose end-of-turn probability fell in one band.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Calibration {
    pub chunks: usize,
    pub predicted: f64,
    /// The share of them in which the turn was over.
    pub observed: f64,
}

#[derive(Default)]
pub struct Report {
    scored: Vec<(Clip, Score)>,
    /// The clips that could not be played, which no figure counts.
    pub failures: Vec<(String, anyhow::Error)>,
}

impl Report {
    pub async fn run(replay: &Replay, clips: &[Clip], eagerness: Option<f32>, progress: impl Fn(usize)) -> Self {
        let mut report = Self::default();
        let recordings = || clips.chunk_by(|a, b| a.name == b.name);
        let mut played = pin!(replay.play(recordings().map(|clips| clips[0].track.clone()).collect(), eagerness));
        for clips in recordings() {
            match played.next().await.expect("each track is played").try_collect::<Vec<_>>().await {
                Ok(decisions) => {
                    report.scored.extend(clips.iter().map(|clip| (clip.clone(), Score::new(clip, &decisions))))
                }
                Err(error) => report.failures.push((clips[0].name.clone(), error)),
            }
            progress(clips.len());
        }
        report
    }

    /// The figures of each source, and then of `all`.
    pub fn rows(&self) -> Vec<(&str, Vec<Figure>)> {
        let mut sources = BTreeMap::<&str, Vec<&Score>>::new();
        for (clip, score) in self.scored.iter().filter(|(clip, _)| clip.source != "all") {
            sources.entry(&clip.source).or_default().push(score);
        }
        let all = ("all", self.scored.iter().map(|(_, score)| score).collect());
        sources.into_iter().chain([all]).map(|(source, scores)| (source, figures(&scores))).collect()
    }

    /// How often each of [`STATES`] was called for (the rows) and each was found (the columns).
    pub fn confusion(&self) -> [[usize; 5]; 5] {
        let pairs = || self.scored.iter().flat_map(|(_, score)| &score.states);
        STATES.map(|expected| STATES.map(|found| pairs().filter(|&&pair| pair == (expected, found)).count()))
    }

    pub fn calibration(&self) -> Vec<Calibration> {
        let mut bins = [Calibration::default(); CALIBRATION_BINS];
        for &(probability, over) in self.scored.iter().flat_map(|(_, score)| &score.forecasts) {
            let bin = &mut bins[((probability * CALIBRATION_BINS as f32) as usize).min(CALIBRATION_BINS - 1)];
            bin.chunks += 1;
            bin.predicted += (f64::from(probability) - bin.predicted) / bin.chunks as f64;
            bin.observed += (f64::from(u8::from(over)) - bin.observed) / bin.chunks as f64;
        }
        bins.into_iter().filter(|bin| bin.chunks > 0).collect()
    }

    /// The names of the clips that went wrong, each with how, from the worst.
    pub fn worst(&self) -> Vec<(&str, &str)> {
        let mut faults: Vec<_> =
            self.scored.iter().filter_map(|(clip, score)| Some((clip, score.fault.as_ref()?))).collect();
        faults.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
        faults.into_iter().map(|(clip, (_, how))| (&*clip.name, &**how)).collect()
    }
}

pub(super) fn figures(scores: &[&Score]) -> Vec<Figure> {
    let mut kinds: Vec<(&str, Unit)> = Vec::new();
    for measure in scores.iter().flat_map(|score| &score.measures) {
        if !kinds.contains(&(measure.name, measure.unit)) {
            kinds.push((measure.name, measure.unit));
        }
    }
    let figure = |(name, unit)| {
        let measures: Vec<&Measure> =
            scores.iter().flat_map(|score| &score.measures).filter(|m| m.name == name).collect();
        let value = total(unit, measures.iter().copied());
        let (mut rng, clips) = (fastrand::Rng::with_seed(0), measures.len());
        let mut again: Vec<f64> =
            (0..RESAMPLES).map(|_| total(unit, (0..clips).map(|_| measures[rng.usize(..clips)]))).collect();
        let mut interval = [0.025, 0.975].map(|share| quantile(&mut again, share));
        // Resampling finds no doubt in a rate of none or all. The rule of three does.
        let doubt = (3.0 / measures.iter().map(|measure| measure.weight).sum::<f64>()).min(1.0);
        if unit == Unit::Rate && (interval == [0.0; 2] || interval == [1.0; 2]) {
            interval = [(value - doubt).max(0.0), (value + doubt).min(1.0)];
        }
        Figure { name, unit, value, interval }
    };
    kinds.into_iter().map(figure).collect()
}

fn total<'a>(unit: Unit, measures: impl Iterator<Item = &'a Measure>) -> f64 {
    let (mut values, weights): (Vec<f64>, Vec<f64>) = measures.map(|measure| (measure.value, measure.weight)).unzip();
    match unit {
        Unit::Count => values.iter().sum(),
        Unit::Rate | Unit::MeanMs => values.iter().sum::<f64>() / weights.iter().sum::<f64>().max(1.0),
        Unit::MedianMs => quantile(&mut values, 0.5),
    }
}

//! TurnBench's scoring rules.

use serde_json::{Value, json};

use crate::{
    eval::{quantile, sets::Span},
    proto::{Decision, EndReason, Event, EventKind},
};

/// By the names that `predictions.json` gives them.
pub const TASKS: [&str; 2] = ["eot", "interruption"];
/// How early and how late a prediction may be.
const EARLY_S: f64 = 0.25;
const LATE_S: f64 = 3.0;

/// What is expected of one speaker, for one task.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    positives: Vec<f64>,
    /// Where an event would be a mistake.
    negatives: Vec<Span>,
    /// Where an event counts for nothing.
    masks: Vec<Span>,
}

impl Task {
    pub fn new(mut positives: Vec<f64>, negatives: Vec<Span>, masks: Vec<Span>) -> Self {
        positives.sort_by(f64::total_cmp);
        Self { positives, negatives, masks }
    }

    pub fn positives(&self) -> &[f64] {
        &self.positives
    }

    /// Until when a prediction can claim the positive at this time.
    fn deadline(&self, time: f64) -> f64 {
        let next = self.positives.get(self.positives.partition_point(|&other| other <= time));
        next.map_or(time + LATE_S, |next| next.min(time + LATE_S))
    }
}

/// For each task, when a speaker's events came, in seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Times(pub [Vec<f64>; 2]);

impl Times {
    pub fn of(decisions: &[Decision]) -> Self {
        let mut times = Self::default();
        decisions.iter().for_each(|decision| times.add(decision.audio_ms, &decision.events));
        times
    }

    /// A turn that only the end of its recording ends is not ended.
    pub fn add(&mut self, audio_ms: u64, events: &[Event]) {
        for event in events {
            let times = match event.kind() {
                EventKind::TurnEnded if event.reason() != EndReason::StreamEnd => &mut self.0[0],
                EventKind::BargeIn => &mut self.0[1],
                _ => continue,
            };
            let seconds = audio_ms as f64 / 1000.0;
            if times.last().is_none_or(|&last| last < seconds) {
                times.push(seconds);
            }
        }
    }
}

/// One task's counts, over speakers and conversations.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub positives: usize,
    pub negatives: usize,
    false_positives: usize,
    /// Of each positive that was claimed.
    latencies_ms: Vec<f64>,
}

impl Tally {
    /// `predictions` are in order.
    pub fn add(&mut self, task: &Task, predictions: &[f64]) {
        let mut masked = vec![false; predictions.len()];
        let within = |times: &[f64], [start, end]: Span| {
            times.partition_point(|&time| time < start)..times.partition_point(|&time| time <= end.max(start))
        };
        task.masks.iter().for_each(|&mask| masked[within(predictions, mask)].fill(true));
        let kept: Vec<f64> =
            predictions.iter().zip(masked).filter(|(_, masked)| !masked).map(|(&time, _)| time).collect();
        let (mut claimed, mut stray) = (vec![false; kept.len()], vec![true; kept.len()]);
        for &time in &task.positives {
            let window = within(&kept, [time - EARLY_S, task.deadline(time)]);
            if let Some(at) = window.clone().find(|&at| !claimed[at]) {
                claimed[at] = true;
                self.latencies_ms.push((kept[at] - time) * 1000.0);
            }
            stray[window].fill(false);
        }
        let spoilt = |&&[start, end]: &&Span| stray[within(&kept, [start - EARLY_S, end])].contains(&true);
        self.false_positives += task.negatives.iter().filter(spoilt).count();
        (self.positives, self.negatives) =
            (self.positives + task.positives.len(), self.negatives + task.negatives.len());
    }

    pub fn recall(&self) -> f64 {
        self.latencies_ms.len() as f64 / self.positives as f64
    }

    pub fn false_positive_rate(&self) -> f64 {
        self.false_positives as f64 / self.negatives as f64
    }

    pub fn latency_ms(&self, share: f64) -> f64 {
        quantile(&mut self.latencies_ms.clone(), share)
    }

    /// A rate of nothing is `null`.
    pub fn to_json(&self) -> Value {
        let rate = |rate: f64| (rate * 1e4).round() / 1e4;
        json!({
            "positives": self.positives,
            "negatives": self.negatives,
            "recall": rate(self.recall()),
            "fp_rate": rate(self.false_positive_rate()),
            "latency_p10_ms": self.latency_ms(0.1).round(),
            "latency_p50_ms": self.latency_ms(0.5).round(),
            "latency_p90_ms": self.latency_ms(0.9).round(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scored(masks: Vec<Span>) -> (f64, f64, f64) {
        let mut tally = Tally::default();
        tally.add(&Task::new(vec![10.0, 12.0], vec![[5.0, 5.6], [13.0, 13.5]], masks), &[4.8, 11.9, 13.2, 20.0]);
        (tally.recall(), tally.false_positive_rate(), tally.latency_ms(0.5).round())
    }

    #[test]
    fn the_worked_example() {
        assert_eq!(scored(vec![]), (1.0, 0.5, 1550.0));
    }

    #[test]
    fn a_mask_takes_predictions_out_at_its_very_edges() {
        assert_eq!(scored(vec![[4.0, 4.8], [13.2, 14.0]]), (0.5, 0.0, 1900.0));
    }
}

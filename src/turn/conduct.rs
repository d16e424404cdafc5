//! What can be said of an engine on a call with no labels.

use crate::{
    metrics::METRICS,
    proto::{Decision, EndReason, EventKind},
};

/// A turn that begins within this of the last one's end is probably the same turn, cut off.
const RESUMED_MS: u64 = 1000;
/// Two engines agree on an event if both give it within this time.
const AGREED_MS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Note {
    /// By the engine or by the timeout, and not by the client or the line.
    Ended {
        dead_air_ms: u64,
        timed_out: bool,
    },
    /// The user went on just after the last such ending.
    Resumed,
    BargeIn,
}

impl Note {
    pub fn count(self, engine: &str, role: &str) {
        let (metrics, labels) = (&METRICS.engines, [engine, role]);
        match self {
            Self::Ended { dead_air_ms, timed_out } => {
                metrics.dead_air.with_label_values(&labels).observe(dead_air_ms as f64 / 1000.0);
                metrics.timeouts.with_label_values(&labels).inc_by(timed_out.into());
            }
            Self::Resumed => metrics.resumed.with_label_values(&labels).inc(),
            Self::BargeIn => metrics.barge_ins.with_label_values(&labels).inc(),
        }
    }
}

#[derive(Default)]
pub struct Conduct {
    ended_ms: Option<u64>,
}

fn own_ending(decision: &Decision) -> Option<Note> {
    let event = decision.event(EventKind::TurnEnded)?;
    let dead_air_ms = decision.audio_ms.saturating_sub(event.offset_ms.unwrap_or(decision.audio_ms));
    let timed_out = event.reason() == EndReason::Timeout;
    (timed_out || event.reason() == EndReason::Model).then_some(Note::Ended { dead_air_ms, timed_out })
}

impl Conduct {
    pub fn follow(&mut self, decision: &Decision) -> impl Iterator<Item = Note> + use<> {
        let started = decision.event(EventKind::TurnStarted);
        let resumed = started.and_then(|event| self.ended_ms.take().filter(|at| event.onset_ms() <= at + RESUMED_MS));
        let ended = own_ending(decision).inspect(|_| self.ended_ms = Some(decision.audio_ms));
        let barge_in = decision.event(EventKind::BargeIn).map(|_| Note::BargeIn);
        [resumed.map(|_| Note::Resumed), barge_in, ended].into_iter().flatten()
    }
}

/// A `turn_ended` or a `barge_in` that only one of two engines gave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Disagreement {
    /// 0 or 1.
    pub side: usize,
    pub kind: EventKind,
    pub audio_ms: u64,
}

/// Pairs two engines' events. Either may run ahead of the other.
#[derive(Default)]
pub struct Disagreements {
    unpaired: Vec<Disagreement>,
    heard_ms: [u64; 2],
}

impl Disagreements {
    /// Those that this decision makes certain.
    pub fn follow(&mut self, side: usize, decision: &Decision) -> Vec<Disagreement> {
        let audio_ms = decision.audio_ms;
        let ended = own_ending(decision).map(|_| EventKind::TurnEnded);
        for kind in decision.event(EventKind::BargeIn).map(|event| event.kind()).into_iter().chain(ended) {
            let pairs = |one: &Disagreement| {
                one.side != side && one.kind == kind && one.audio_ms.abs_diff(audio_ms) <= AGREED_MS
            };
            match self.unpaired.iter().position(pairs) {
                Some(at) => drop(self.unpaired.remove(at)),
                None => self.unpaired.push(Disagreement { side, kind, audio_ms }),
            }
        }
        self.heard_ms[side] = audio_ms;
        self.unpaired.extract_if(.., |one| self.heard_ms[1 - one.side] >= one.audio_ms + AGREED_MS).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Event;

    /// A decision for each half second: `s` starts a turn, `e` ends it, `t` times it out and `f` forces its end.
    fn decisions(script: &str) -> Vec<Decision> {
        let decide = |(letter, audio_ms): (char, u64)| {
            let reason = match letter {
                'e' => EndReason::Model,
                't' => EndReason::Timeout,
                _ => EndReason::Forced,
            };
            let kind = if letter == 's' { EventKind::TurnStarted } else { EventKind::TurnEnded };
            let (onset_ms, offset_ms) = (Some(audio_ms), Some(audio_ms - 300));
            let event = Event { kind: kind.into(), reason: reason.into(), onset_ms, offset_ms, transcript: None };
            Decision { audio_ms, events: Vec::from_iter((letter != '.').then_some(event)), ..Decision::default() }
        };
        script.chars().zip((500..).step_by(500)).map(decide).collect()
    }

    #[test]
    fn only_a_prompt_start_after_the_engines_own_ending_is_a_resumption() {
        let mut conduct = Conduct::default();
        let notes: Vec<_> = decisions("se.st..sfs").iter().flat_map(|decision| conduct.follow(decision)).collect();
        let ended = |timed_out| Note::Ended { dead_air_ms: 300, timed_out };
        assert_eq!(notes, [ended(false), Note::Resumed, ended(true)]);
    }

    #[test]
    fn disagreements_do_not_depend_on_which_engine_is_ahead() {
        let sides = [decisions("se..se....se...."), decisions("s..es.....s...e...")];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let (mut pairing, mut found, mut left) =
                (Disagreements::default(), vec![], sides.each_ref().map(|s| s.iter()));
            while left.iter().any(|side| side.len() > 0) {
                let side = rng.usize(..2);
                found.extend(left[side].next().into_iter().flat_map(|decision| pairing.follow(side, decision)));
            }
            let found: Vec<_> = found.iter().map(|one| (one.side, one.audio_ms)).collect();
            assert_eq!(found, [(0, 3000), (0, 6000)]);
        }
    }
}

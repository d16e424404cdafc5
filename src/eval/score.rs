//! What one clip's decisions come to, against its label.

use super::sets::{Class, Clip, Span, Truth};
use crate::proto::{Decision, EndReason, EventKind, State};

pub const STATES: [State; 5] = [State::Idle, State::Nonidle, State::Incomplete, State::Complete, State::Backchannel];
/// How exact the labels are.
const TOLERANCE_S: f64 = 0.1;
/// The dead air charged for a turn that is never ended.
const NEVER_S: f64 = 3.5;
/// How long after speech over the agent a `barge_in` still belongs to it.
const WINDOW_SLACK_S: f64 = 1.0;

/// How a measure is added up over clips.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Count,
    /// The sum of the values over the sum of the weights.
    Rate,
    MeanMs,
    MedianMs,
}

#[derive(Clone, Copy, Debug)]
pub struct Measure {
    pub name: &'static str,
    pub unit: Unit,
    pub value: f64,
    pub weight: f64,
}

#[derive(Debug, Default)]
pub struct Score {
    pub measures: Vec<Measure>,
    /// The states that the label calls for, each with the one that was found.
    pub states: Vec<(State, State)>,
    /// In pauses and at the ending: the end-of-turn probability, and whether the turn was over.
    pub forecasts: Vec<(f32, bool)>,
    /// What went wrong, and how badly, in seconds of dead air that would be as bad.
    pub fault: Option<(f64, String)>,
}

fn seconds(decision: &Decision) -> f64 {
    decision.audio_ms as f64 / 1000.0
}

/// When events of this kind came. A turn that only the end of its file ended was not ended.
fn times(decisions: &[Decision], kind: EventKind) -> Vec<f64> {
    let has = |d: &&Decision| d.events.iter().any(|e| e.kind() == kind && e.reason() != EndReason::StreamEnd);
    decisions.iter().filter(has).map(seconds).collect()
}

impl Score {
    pub fn new(Clip { truth, part, .. }: &Clip, decisions: &[Decision]) -> Self {
        let [first, end] = part.map(|at| decisions.partition_point(|decision| seconds(decision) <= at));
        let decisions = &decisions[first..end];
        let mut score = Self::default();
        let ends = times(decisions, EventKind::TurnEnded);
        match truth {
            Truth::Turn(speech) => {
                score.turn(speech, &ends);
                score.chunks(speech, decisions);
            }
            &Truth::Overlap { onset, interrupts } => score.overlap([onset, f64::INFINITY], interrupts, decisions),
            &Truth::Window { span, interrupts } => score.overlap(span, interrupts, decisions),
            &Truth::EasyTurn(class) => score.easy_turn(class, decisions),
            Truth::Pauses(pauses) => score.pauses(pauses, &ends),
            &Truth::Handover(end) => score.handover(end, &ends),
        }
        score
    }

    fn add(&mut self, name: &'static str, unit: Unit, value: f64, weight: f64) {
        self.measures.push(Measure { name, unit, value, weight });
    }

    fn rate(&mut self, name: &'static str, happened: bool) {
        self.add(name, Unit::Rate, u8::from(happened).into(), 1.0);
    }

    fn turn(&mut self, speech: &[Span], ends: &[f64]) {
        let (last, pauses) = (speech[speech.len() - 1][1], speech.len() as f64 - 1.0);
        let right = ends.iter().find(|&&at| at >= last - TOLERANCE_S);
        let cut_offs = (ends.len() - usize::from(right.is_some())) as f64;
        let wait = right.map_or(NEVER_S, |at| (at - last).clamp(0.0, NEVER_S));
        self.add("turns", Unit::Count, 1.0, 1.0);
        self.add("pauses", Unit::Count, pauses, 1.0);
        self.add("cut_off_rate", Unit::Rate, cut_offs, pauses);
        self.rate("missed_rate", right.is_none());
        self.add("dead_air_mean_ms", Unit::MeanMs, 1000.0 * wait, 1.0);
        self.add("dead_air_median_ms", Unit::MedianMs, 1000.0 * wait, 1.0);
        let wrong = ends.iter().filter(|&at| Some(at) != right).map(|at| format!("cut off at {at:.2} s"));
        let late = (wait > 1.0).then(|| right.map_or("never ended".into(), |_| format!("{wait:.2} s of dead air")));
        let faults: Vec<String> = wrong.chain(late).collect();
        self.fault = (!faults.is_empty()).then(|| (NEVER_S * cut_offs + wait, faults.join(", ")));
    }

    /// `complete` is called for from the end of speech until it is given, and `idle` after that.
    fn chunks(&mut self, speech: &[Span], decisions: &[Decision]) {
        let (first, last, mut ended) = (speech[0][0], speech[speech.len() - 1][1], false);
        for decision in decisions {
            let (Some(scores), now, found) = (decision.scores, seconds(decision), decision.state()) else { continue };
            let expected = match now {
                _ if now <= first || ended => State::Idle,
                _ if now > last => State::Complete,
                _ if speech.iter().any(|&[start, end]| start < now && now <= end) => State::Nonidle,
                _ => State::Incomplete,
            };
            ended |= found == State::Complete && now >= last - TOLERANCE_S;
            self.states.push((expected, found));
            if matches!(found, State::Incomplete | State::Complete) {
                self.forecasts.push((scores.end_of_turn, now >= last - TOLERANCE_S));
            }
        }
    }

    fn overlap(&mut self, [start, end]: Span, interrupts: bool, decisions: &[Decision]) {
        let first = times(decisions, EventKind::BargeIn).first().copied();
        let delay = first.filter(|&at| at >= start - TOLERANCE_S && at <= end + WINDOW_SLACK_S).map(|at| at - start);
        self.add("interruptions", Unit::Count, u8::from(interrupts).into(), 1.0);
        self.add("others", Unit::Count, u8::from(!interrupts).into(), 1.0);
        if interrupts {
            self.rate("recall", delay.is_some());
            delay.into_iter().for_each(|delay| self.add("delay_median_ms", Unit::MedianMs, 1000.0 * delay, 1.0));
        } else {
            self.rate("false_rate", first.is_some());
        }
        let found = over_agent(decisions);
        // The label does not say whether a sound that is no interruption is feedback or a noise.
        let other = if found == State::Idle { State::Idle } else { State::Backchannel };
        self.states.push((if interrupts { State::Nonidle } else { other }, found));
        self.fault = match (interrupts, first, delay) {
            (true, _, None) => Some((NEVER_S, "did not stop the agent".into())),
            (true, _, Some(delay)) => (delay > 1.0).then(|| (delay, format!("stopped the agent after {delay:.2} s"))),
            (false, first, _) => first.map(|at| (NEVER_S, format!("stopped the agent at {at:.2} s"))),
        };
    }

    fn easy_turn(&mut self, class: Class, decisions: &[Decision]) {
        let (expected, verdicts) = match class {
            Class::Complete => (State::Complete, verdicts(decisions)),
            Class::Incomplete => (State::Incomplete, verdicts(decisions)),
            Class::Backchannel => (State::Backchannel, vec![over_agent(decisions)]),
            Class::Wait => (State::Nonidle, vec![over_agent(decisions)]),
        };
        let last = verdicts.last().copied().unwrap_or(State::Idle);
        self.add("clips", Unit::Count, 1.0, 1.0);
        self.rate("first_verdict_accuracy", verdicts.first() == Some(&expected));
        self.rate("last_verdict_accuracy", last == expected);
        self.states.push((expected, last));
        self.fault = (last != expected).then(|| (NEVER_S, format!("judged {}", last.name())));
    }

    fn pauses(&mut self, pauses: &[Span], ends: &[f64]) {
        let cut = |&&[start, end]: &&Span| ends.iter().any(|&at| at >= start && at <= end + TOLERANCE_S);
        let cut_offs = pauses.iter().filter(cut).count() as f64;
        self.add("clips", Unit::Count, 1.0, 1.0);
        self.rate("take_over_rate", !ends.is_empty());
        self.add("pause_cut_off_rate", Unit::Rate, cut_offs, pauses.len() as f64);
        self.states.extend(
            pauses.iter().map(|p| (State::Incomplete, if cut(&p) { State::Complete } else { State::Incomplete })),
        );
        self.fault = ends.first().map(|at| (NEVER_S * (1.0 + cut_offs), format!("took over at {at:.2} s")));
    }

    fn handover(&mut self, end: f64, ends: &[f64]) {
        let delay = ends.iter().find(|&&at| at >= end - TOLERANCE_S).map(|at| (at - end).max(0.0));
        self.add("clips", Unit::Count, 1.0, 1.0);
        self.rate("response_rate", delay.is_some());
        delay.into_iter().for_each(|delay| self.add("response_mean_ms", Unit::MeanMs, 1000.0 * delay, 1.0));
        self.states.push((State::Complete, delay.map_or(State::Incomplete, |_| State::Complete)));
        self.fault = match delay {
            Some(delay) => (delay > 1.0).then(|| (delay, format!("{delay:.2} s of dead air"))),
            None => Some((NEVER_S, "never ended".into())),
        };
    }
}

/// What a sound over the agent was taken for.
fn over_agent(decisions: &[Decision]) -> State {
    let found = [(EventKind::BargeIn, State::Nonidle), (EventKind::Backchannel, State::Backchannel)];
    found.into_iter().find(|&(kind, _)| !times(decisions, kind).is_empty()).map_or(State::Idle, |(_, state)| state)
}

/// One for each pause: `complete` if the model ended the turn in it, and otherwise `incomplete`.
fn verdicts(decisions: &[Decision]) -> Vec<State> {
    let pauses = decisions.split(|decision| !matches!(decision.state(), State::Incomplete | State::Complete));
    let by_model = |decision: &Decision| decision.events.iter().any(|event| event.reason() == EndReason::Model);
    let verdict = |pause: &[Decision]| if pause.iter().any(by_model) { State::Complete } else { State::Incomplete };
    pauses.filter(|pause| !pause.is_empty()).map(verdict).collect()
}

//! What two of three annotators agree on, and the events and hard negatives that follow from it.
//!
//! Times are compared as they are and rounded as Python does, so that boundaries fall as in the official scorer.

use super::Task;
use crate::eval::sets::Span;

/// How far from an anchor's start a match is looked for, and how closely starts and ends must then agree.
const NEAR_S: f64 = 0.5;
const AGREED_S: f64 = 0.2;

pub struct Segment {
    pub span: Span,
    pub label: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Turn,
    Interruption,
    FailedInterruption,
    Backchannel,
    NonContent,
    Laughter,
    AwkwardSilence,
}

fn class(label: &str) -> Option<Class> {
    Some(match label {
        "Normal Turn" | "Regular Turn" | "Strong Floor Hold" | "Bounded Response" | "Filler" | "Overlap" => Class::Turn,
        "Floor-taking Competitive Interruption" | "Floor-taking Cooperative Interruption" => Class::Interruption,
        "Non-floor Taking Competitive Interruption" | "Non-floor Taking Cooperative Interruption" => {
            Class::FailedInterruption
        }
        "Acknowledgement Backchannel" | "Continuer Backchannel" | "Reaction Backchannel" => Class::Backchannel,
        "Non-Speech Noise" | "Channel Bleed" | "Speech, Non-Linguistic" => Class::NonContent,
        "Laughter" => Class::Laughter,
        "Awkward Silence" => Class::AwkwardSilence,
        _ => return None,
    })
}

/// One speaker's consensus.
#[derive(Debug, Default)]
struct View {
    events: Vec<(Class, Span)>,
    /// Where an annotator marked something and there is no consensus.
    excluded: Vec<Span>,
}

fn rounded(seconds: f64) -> f64 {
    format!("{seconds:.4}").parse().expect("it was a number")
}

fn overlap([a, b]: Span, [c, d]: Span) -> bool {
    a < d && c < b
}

impl View {
    fn new(annotators: &[Vec<Segment>; 3], class: impl Fn(&str) -> Option<Class>) -> Self {
        let classed = |segment: &Segment| Some((class(&segment.label)?, segment.span));
        let mut unused = annotators.each_ref().map(|all| all.iter().filter_map(classed).map(Some).collect::<Vec<_>>());
        let mut view = Self::default();
        for annotator in 0..3 {
            for at in 0..unused[annotator].len() {
                let Some((class, span)) = unused[annotator][at] else { continue };
                let nearest = |later: usize| {
                    let same = unused[later]
                        .iter()
                        .zip(0..)
                        .filter_map(|(one, at)| Some((later, at, one.filter(|one| one.0 == class)?.1)));
                    let distance = |(.., other): &(usize, usize, Span)| (other[0] - span[0]).abs();
                    same.filter(|one| distance(one) <= NEAR_S).min_by(|a, b| distance(a).total_cmp(&distance(b)))
                };
                let (anchor, others) = ((annotator, at, span), Vec::from_iter((annotator + 1..3).filter_map(nearest)));
                let groups =
                    [&others[..]].into_iter().chain(others.chunks(1)).map(|others| [&[anchor], others].concat());
                let agreed = groups.filter(|group| group.len() > 1).find_map(|group| {
                    let [start, end] = [0, 1].map(|edge| middle(group.iter().map(|(.., span)| span[edge]).collect()));
                    Some(([start?, end?], group))
                });
                if let Some((span, group)) = agreed {
                    view.events.push((class, span));
                    group.into_iter().for_each(|(annotator, at, _)| unused[annotator][at] = None);
                }
            }
        }
        let mut left: Vec<Span> = unused.iter().flatten().flatten().map(|&(_, span)| span).collect();
        left.retain(|&span| !view.events.iter().any(|&(_, event)| overlap(span, event)));
        left.sort_by(|a, b| a[0].total_cmp(&b[0]));
        for [start, end] in left {
            match view.excluded.last_mut() {
                Some([_, last]) if start <= *last => *last = last.max(end),
                _ => view.excluded.push([start, end]),
            }
        }
        view.excluded.iter_mut().for_each(|span| *span = span.map(rounded));
        view
    }

    fn spans(&self, wanted: impl Fn(Class) -> bool) -> impl Iterator<Item = Span> {
        self.events.iter().filter(move |(class, _)| wanted(*class)).map(|&(_, span)| span)
    }
}

/// The median of times that agree.
fn middle(mut times: Vec<f64>) -> Option<f64> {
    times.sort_by(f64::total_cmp);
    let (first, last) = (times[0], times[times.len() - 1]);
    (last - first <= AGREED_S).then(|| rounded(if times.len() == 3 { times[1] } else { (first + last) / 2.0 }))
}

/// For each speaker, the ends of turns and the interruptions.
pub fn tasks(speakers: &[[Vec<Segment>; 3]; 2]) -> [[Task; 2]; 2] {
    let as_turn = |label: &str| matches!(class(label)?, Class::Turn | Class::Interruption).then_some(Class::Turn);
    let (turns, labels) =
        (speakers.each_ref().map(|s| View::new(s, as_turn)), speakers.each_ref().map(|s| View::new(s, class)));
    [(0, 1), (1, 0)].map(|(own, other)| {
        let within = |view: &View, time: f64| view.spans(|_| true).any(|[start, end]| start < time && time < end);
        let next = |view: &View, time: f64| {
            view.spans(|_| true).map(|[start, _]| start).filter(|&start| start > time).fold(f64::INFINITY, f64::min)
        };
        let (mut ends, mut pauses) = (Vec::new(), Vec::new());
        for [_, end] in turns[own].spans(|_| true).filter(|&[_, end]| !within(&turns[own], end)) {
            let resumes = next(&turns[own], end);
            if resumes.is_infinite() || next(&turns[other], end) < resumes || within(&turns[other], end) {
                ends.push(end);
                continue;
            }
            let doubts = turns
                .iter()
                .chain(&labels)
                .flat_map(|view| &view.excluded)
                .filter(|&&span| overlap(span, [end, resumes]));
            let cuts_in = |class| matches!(class, Class::Interruption | Class::FailedInterruption);
            let sounds = labels[own].spans(|class| class != Class::Turn).chain(labels[other].spans(cuts_in));
            let starts = doubts.map(|span| span[0]).chain(sounds.map(|span| span[0]).filter(|&start| start > end));
            pauses.extend(Some([end, starts.fold(resumes, f64::min)]).filter(|[start, end]| start < end));
        }
        ends.sort_by(f64::total_cmp);
        pauses.sort_by(|a, b| a[0].total_cmp(&b[0]));
        ends.dedup();
        pauses.dedup();
        let (labels, is) = (&labels[own], |wanted: &'static [Class]| move |class| wanted.contains(&class));
        let interruptions = labels.spans(is(&[Class::Interruption])).map(|[start, _]| start).collect();
        let masks = labels.spans(is(&[Class::FailedInterruption])).chain(labels.excluded.iter().copied()).collect();
        [
            Task::new(ends, pauses, turns[own].excluded.clone()),
            Task::new(interruptions, labels.spans(is(&[Class::Backchannel, Class::NonContent])).collect(), masks),
        ]
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::turnbench::Tally;

    const TURN: &str = "Normal Turn";
    const CUT_IN: &str = "Floor-taking Competitive Interruption";
    const FAILED: &str = "Non-floor Taking Cooperative Interruption";
    const HUM: &str = "Continuer Backchannel";

    fn segments(all: &[(f64, f64, &str)]) -> Vec<Segment> {
        all.iter().map(|&(start, end, label)| Segment { span: [start, end], label: label.into() }).collect()
    }

    #[test]
    fn two_annotators_make_an_event_and_one_alone_an_exclusion() {
        let view = View::new(
            &[
                segments(&[(1.0, 2.0, TURN), (3.0, 4.0, TURN), (6.0, 7.0, HUM), (9.0, 9.5, "Cough")]),
                segments(&[(1.1, 2.1, "Filler"), (3.3, 4.0, TURN), (7.0, 8.0, TURN)]),
                segments(&[(1.05, 1.95, TURN), (3.1, 4.1, TURN), (6.0, 7.0, TURN)]),
            ],
            class,
        );
        assert_eq!(view.events, [(Class::Turn, [1.05, 2.0]), (Class::Turn, [3.05, 4.05])]);
        assert_eq!(view.excluded, [[6.0, 8.0]]);
    }

    #[test]
    fn a_pause_ends_early_at_a_sound_or_a_doubt_and_not_at_the_others_backchannel() {
        let first = [
            (0.0, 1.0, TURN),
            (2.0, 3.0, TURN),
            (3.5, 3.7, "Laughter"),
            (4.0, 5.0, TURN),
            (6.0, 8.0, TURN),
            (12.0, 13.0, TURN),
        ];
        let second = [(1.2, 1.5, HUM), (7.0, 10.0, CUT_IN), (12.2, 12.6, FAILED)];
        let doubted = [&second[..], &[(5.4, 5.6, HUM)]].concat();
        let [[ends, _], [their_ends, cuts_in]] =
            tasks(&[[&first; 3].map(|all| segments(all)), [&doubted[..], &second, &second].map(segments)]);
        assert_eq!(ends, Task::new(vec![8.0, 13.0], vec![[1.0, 2.0], [3.0, 3.5], [5.0, 5.4]], vec![]));
        assert_eq!(their_ends, Task::new(vec![10.0], vec![], vec![]));
        assert_eq!(cuts_in, Task::new(vec![7.0], vec![[1.2, 1.5]], vec![[12.2, 12.6], [5.4, 5.6]]));
    }

    #[test]
    fn the_gold_played_back_has_full_recall_and_no_false_positive() {
        let (mut rng, mut tally) = (fastrand::Rng::with_seed(2), Tally::default());
        for _ in 0..40 {
            let speakers = [(); 2].map(|()| {
                let label = |rng: &mut fastrand::Rng| {
                    rng.choice([TURN, TURN, TURN, CUT_IN, FAILED, HUM, "Channel Bleed"]).unwrap()
                };
                let truth: Vec<_> =
                    (0..30).map(|n| (f64::from(n) * 4.0 + rng.f64(), 0.5 + rng.f64() * 2.0, label(&mut rng))).collect();
                [(); 3].map(|()| {
                    let mark = |&(start, length, label): &(f64, f64, _)| {
                        (start + rng.f64() * 0.3, start + length + rng.f64() * 0.3, label)
                    };
                    segments(&truth.iter().map(mark).collect::<Vec<_>>())
                })
            });
            tasks(&speakers).iter().flatten().for_each(|task| tally.add(task, task.positives()));
        }
        assert!(tally.positives > 1000 && tally.negatives > 500);
        assert_eq!((tally.recall(), tally.false_positive_rate(), tally.latency_ms(0.9)), (1.0, 0.0, 0.0));
    }
}

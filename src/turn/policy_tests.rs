use super::*;
use crate::proto::{Decision, Scores};

const QUIET: Situation = Situation { agent_speaking: false, eagerness: 0.5, has_text: true, text_pending: false };
const OVER_AGENT: Situation = Situation { agent_speaking: true, ..QUIET };

/// `.` silence, `s` speech, `b` feedback, `p` a pause, `m` perhaps the end, `e` surely the end,
/// and `E` the same while text is on its way.
fn scores(letter: char) -> Scores {
    let none = Scores::default();
    let paused = |end: f32| Scores { complete: end, incomplete: 1.0 - end, end_of_turn: end, ..none };
    match letter {
        '.' => Scores { idle: 1.0, ..none },
        's' => Scores { nonidle: 1.0, voice: 1.0, ..none },
        'b' => Scores { backchannel: 1.0, voice: 1.0, ..none },
        'p' => paused(0.02),
        'm' => paused(0.75),
        _ => paused(0.99),
    }
}

fn policy(kind: EngineKind) -> Policy {
    Policy::new(Rules::of(kind), 960, 0, Floor::default())
}

/// Each event as `step:name`, with an ending named by its reason.
fn events(script: &str, situation: Situation) -> String {
    let mut policy = policy(EngineKind::Interleaved);
    let mut names = Vec::new();
    for (step, letter) in script.chars().enumerate() {
        let observation =
            Observation { audio_ms: 160 * (step as u64 + 1), scores: scores(letter), ..Default::default() };
        for event in policy.step(&observation, Situation { text_pending: letter == 'E', ..situation }).1 {
            let name = if event.kind() == EventKind::TurnEnded { event.reason().name() } else { event.kind().name() };
            names.push(format!("{step}:{name}"));
        }
    }
    names.join(" ")
}

#[test]
fn a_pause_keeps_the_turn_open_and_an_ending_closes_it() {
    assert_eq!(events(".ssppsse.", QUIET), "2:turn_started 7:model");
}

#[test]
fn a_likely_end_is_announced_and_taken_back() {
    assert_eq!(events("ssmpse", QUIET), "1:turn_started 2:turn_ending 4:turn_resumed 5:model");
}

#[test]
fn a_likely_end_is_taken_once_the_pause_has_lasted() {
    assert_eq!(events("ssmmmmm", QUIET), "1:turn_started 2:turn_ending 6:model");
    assert_eq!(events("ssmmmmm", Situation { has_text: false, ..QUIET }), "1:turn_started 2:turn_ending 4:model");
}

#[test]
fn late_words_with_no_voice_start_no_turn() {
    assert_eq!(events("sse.eeee", QUIET), "1:turn_started 2:model");
}

#[test]
fn a_long_pause_times_out() {
    assert_eq!(events("sspppppp", QUIET), "1:turn_started 7:timeout");
}

#[test]
fn the_end_waits_for_its_words_but_not_for_ever() {
    assert_eq!(events("ssEEe", QUIET), "1:turn_started 4:model");
    assert_eq!(events("ssEEEEEE", QUIET), "1:turn_started 7:timeout");
}

#[test]
fn eagerness_moves_the_end() {
    assert_eq!(events("ssm", Situation { eagerness: 1.0, ..QUIET }), "1:turn_started 2:model");
    assert_eq!(events("ssm", Situation { eagerness: 0.0, ..QUIET }), "1:turn_started");
}

#[test]
fn feedback_is_a_backchannel_over_the_agent_and_otherwise_an_answer() {
    assert_eq!(events("bb..", OVER_AGENT), "2:backchannel");
    assert_eq!(events("bbe", QUIET), "1:turn_started 2:model");
    assert_eq!(events("bbsspss", OVER_AGENT), "2:turn_started 2:barge_in");
}

#[test]
fn a_blip_is_nothing() {
    assert_eq!(events(".s...", QUIET), "");
    assert_eq!(events(".s...", OVER_AGENT), "");
}

#[test]
fn endless_speech_still_ends() {
    assert!(events(&"s".repeat(11_250), QUIET).ends_with("11249:timeout"));
}

#[test]
fn events_keep_their_grammar_whatever_the_engine_says_and_whoever_takes_over() {
    let mut rng = fastrand::Rng::with_seed(3);
    let (mut policy, mut published) = (policy(EngineKind::Interleaved), Floor::default());
    let (mut open, mut ending, mut barged, mut turns) = (false, false, false, 0);
    for step in 1..50_000 {
        let mut scores = scores(rng.choice(['.', '.', 's', 's', 'b', 'p', 'm', 'e']).unwrap());
        scores.voice = (scores.voice + rng.f32() * 1.2) / 2.0;
        (scores.share, scores.activity) = (Some(rng.f32()), Some(rng.f32()));
        if rng.u8(..40) == 0 {
            let kind = rng.choice([EngineKind::Interleaved, EngineKind::Projection]).unwrap();
            policy = Policy::new(Rules::of(kind), 960, 0, published);
        }
        let situation = Situation {
            agent_speaking: rng.bool(),
            eagerness: rng.f32(),
            has_text: rng.bool(),
            text_pending: rng.u8(..4) == 0,
        };
        let (state, events) =
            policy.step(&Observation { audio_ms: 80 * step, scores, ..Default::default() }, situation);
        for event in &events {
            assert_eq!(open, !matches!(event.kind(), EventKind::TurnStarted | EventKind::Backchannel));
            assert!(event.onset_ms.is_none_or(|onset| onset < 80 * step));
            match event.kind() {
                EventKind::TurnStarted => (open, ending, barged, turns) = (true, false, false, turns + 1),
                EventKind::BargeIn => assert!(situation.agent_speaking && !std::mem::replace(&mut barged, true)),
                EventKind::TurnEnding => assert!(!std::mem::replace(&mut ending, true)),
                EventKind::TurnResumed => assert!(std::mem::take(&mut ending)),
                EventKind::TurnEnded => open = false,
                _ => {}
            }
        }
        assert_eq!(state == State::Complete, events.iter().any(|event| event.kind() == EventKind::TurnEnded));
        assert!(!(open && state == State::Idle));
        let (audio_ms, scores) = (80 * step, Some(scores));
        published.follow(&Decision { audio_ms, state: state.into(), events, scores, ..Decision::default() });
        assert_eq!(published.is_turn_open(), open);
    }
    assert!(turns > 1000);
}

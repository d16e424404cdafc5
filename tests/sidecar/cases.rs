//! The ways in which turn detectors are known to go wrong, in voices kept out of training.

use duplexd::proto::{Asr, EventKind};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::harness::*;

const OKAY: &str = "tests/fixtures/speech/okay.wav";
const SENTENCE: &str = "I would like to reserve a table for six people tomorrow evening";

fn play(samples: impl IntoIterator<Item = i16>, options: &[&str]) -> Vec<Value> {
    let folder = tempdir().unwrap();
    run(&[options, &[&write_wav(&folder.path().join("call.wav"), 16_000, 1, samples)]].concat())
}

fn room(ms: usize) -> Vec<i16> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..16 * ms).map(|_| rng.i16(-17..=17)).collect()
}

fn field(lines: &[Value], event: &str, name: &str) -> Vec<Value> {
    lines.iter().filter(|line| line["event"] == event).map(|line| line[name].clone()).collect()
}

/// The sample is one turn, which the model ends soon after the speech does.
fn assert_one_turn(lines: &[Value], lead_ms: u64, within_ms: u64) {
    assert_eq!(firm_events(lines), ["turn_started", "turn_ended"], "{lines:?}");
    let [start, .., end] = SAMPLE_MS.map(|ms| lead_ms + ms);
    assert!(
        (start - 500..=start).contains(&field(lines, "turn_started", "onset_ms")[0].as_u64().unwrap()),
        "{lines:?}"
    );
    assert!((end..end + within_ms).contains(&field(lines, "turn_ended", "audio_ms")[0].as_u64().unwrap()), "{lines:?}");
    assert_eq!(field(lines, "turn_ended", "reason"), ["model"]);
}

#[test]
fn numbers_spellings_and_thought_hold_the_turn_and_short_answers_on_a_phone_end_it() {
    let report = eval(&["tests/fixtures/speech/turns"]);
    let [hesitant, phone] = ["hesitant", "phone"].map(|source| row(&report, source));
    assert_eq!(
        [&hesitant["pauses"], &hesitant["cut_off_rate"], &hesitant["missed_rate"]],
        [&json!(8), &json!(0.0), &json!(0.0)],
        "{}",
        report["worst"]
    );
    assert!(phone["cut_off_rate"] == 0.0 && phone["dead_air_mean_ms"].as_u64() < Some(600), "{phone}");
}

#[test]
fn feedback_leaves_the_agent_talking_and_anything_more_stops_it() {
    let report = eval(&["tests/fixtures/speech/overlap"]);
    let all = row(&report, "all");
    assert_eq!([&all["recall"], &all["false_rate"]], [1.0, 0.0], "{}", report["worst"]);
    assert_eq!(report["confusion"]["counts"][4], json!([0, 0, 0, 0, 7]), "each is a backchannel, and no mere noise");
}

#[test]
fn with_no_asr_stop_is_told_from_yes_by_its_sound() {
    let stops = |word: &str| {
        let file = format!("tests/fixtures/speech/overlap/{word}-george.opus");
        firm_events(&run(&["--asr", "none", "--agent-speaking", &file])).contains(&"barge_in")
    };
    assert_eq!(["stop", "yes"].map(stops), [true, false]);
}

#[test]
fn a_shift_or_a_long_silence_before_a_sentence_changes_no_verdict() {
    for lead_ms in [0, 30, 60, 90, 120, 150, 5000, 600_000] {
        assert_one_turn(&play([room(lead_ms), samples(SAMPLE)].concat(), &[]), lead_ms as u64, 800);
    }
}

#[test]
fn a_speaker_at_minus_50_dbfs_is_heard() {
    let [start, .., end] = SAMPLE_MS.map(|ms| 16 * ms as usize);
    let power = samples(SAMPLE)[start..end].iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / (end - start) as f64;
    let gain = 32_768.0 * 10_f64.powf(-50.0 / 20.0) / power.sqrt();
    assert_one_turn(&play(samples(SAMPLE).into_iter().map(|x| (f64::from(x) * gain) as i16), &[]), 0, 800);
}

#[test]
fn speech_straight_after_a_turn_or_a_backchannel_is_not_clipped() {
    for (options, first) in [(&[][..], "turn_ended"), (&["--agent-speaking"], "backchannel")] {
        let over_ms = field(&play(samples(OKAY), options), first, "audio_ms")[0].as_u64().unwrap();
        let call =
            [&samples(OKAY)[..16 * over_ms as usize], &samples(SAMPLE)[16 * (SAMPLE_MS[0] as usize - 50)..]].concat();
        let lines = play(call, options);
        assert!(field(&lines, "turn_started", "onset_ms").last().unwrap().as_u64() <= Some(over_ms), "{lines:?}");
        let said = field(&lines, "turn_ended", "transcript").pop().unwrap();
        assert!(said.as_str().unwrap().starts_with("I would like"), "{said}");
    }
}

#[test]
fn each_turn_of_a_call_has_all_its_words() {
    let said = field(&play(samples(SAMPLE).repeat(3), &[]), "turn_ended", "transcript");
    assert!(said.len() == 3 && said.iter().all(|said| said.as_str().unwrap().starts_with("I would like")), "{said:?}");
}

#[test]
fn a_cough_or_a_clap_after_a_turn_is_no_turn() {
    let mut rng = fastrand::Rng::with_seed(2);
    // Noise that dies away over `ms`, and is duller the more of its last value it keeps.
    let mut burst = |ms: usize, keep: f32| {
        let mut level = 0.0;
        let sample = |at| {
            level = keep * level + (1.0 - keep * keep).sqrt() * (rng.f32() - 0.5);
            (level * 24_000.0 * 0.002_f32.powf(at as f32 / (16 * ms) as f32)) as i16
        };
        (0..16 * ms).map(sample).collect::<Vec<_>>()
    };
    let call = [samples(SAMPLE), burst(120, 0.3), room(1000), burst(300, 0.85), burst(450, 0.9), room(3000)].concat();
    assert_one_turn(&play(call, &[]), 0, 800);
}

#[test]
fn an_hour_of_room_noise_is_no_turn() {
    let (mut rng, mut rumble) = (fastrand::Rng::with_seed(3), 0.0);
    let sample = |at: u32| {
        rumble = 0.97 * rumble + rng.f32() - 0.5;
        let (hum, swell) = ((at % 320) as f32 / 320.0 - 0.5, 1.2 + (at as f32 / 50_000.0).sin());
        (swell * (150.0 * rumble + 60.0 * (rng.f32() - 0.5)) + 40.0 * hum) as i16
    };
    assert_eq!(play((0..3600 * 16_000).map(sample), &[]), [] as [Value; 0]);
}

#[tokio::test]
async fn a_monologue_of_ten_minutes_is_one_turn_with_all_its_words() {
    let [start, pause, resume, end] = SAMPLE_MS.map(|ms| BYTES_PER_MS * ms as usize);
    let speech = [&pcm(SAMPLE)[start..pause], &pcm(SAMPLE)[resume..end]].concat();
    let (sentence, times) = (packets(&speech, 8192), 600_000 * BYTES_PER_MS / speech.len());
    let inputs = (0..times).flat_map(|_| [&sentence[..], &[text(&format!("{SENTENCE} and"), true)]].concat());
    let decisions = Server::without_asr().await.call(config("long", Asr::Client), inputs.collect()).await;
    let [ended] = events(&decisions, EventKind::TurnEnded)[..] else { panic!("the monologue was cut") };
    assert_eq!(ended.transcript().matches(SENTENCE).count(), times);
}

#[test]
fn text_that_is_late_revised_styled_or_absent_leaves_the_turn_whole_and_on_time() {
    let [_, pause, _, end] = SAMPLE_MS;
    let styles = [
        ["i would like to reserve a table for", "i would like to reserve a table for six people tomorrow evening"],
        ["I would like to reserve a table for.", "I would like to reserve a table, for 6 people tomorrow evening!"],
        ["I WOULD LIKE TO DESERVE A CABLE FOR", "I WOULD LIKE TO RESERVE A TABLE FOR SIX PEOPLE TOMORROW EVENING"],
        ["", ""],
    ];
    for (late_ms, [early, whole]) in [100, 350, 600].into_iter().flat_map(|ms| styles.map(|style| (ms, style))) {
        let folder = tempdir().unwrap();
        let log = [(pause, early, false), (end, whole, true)]
            .map(|(ms, text, done)| json!({"audio_ms": ms + late_ms, "text": text, "final": done}).to_string());
        std::fs::write(folder.path().join("booking.jsonl"), log.join("\n")).unwrap();
        assert_one_turn(&run(&["--transcripts", folder.path().to_str().unwrap(), SAMPLE]), 0, 1300);
    }
}

//! `duplexd eval` and `duplexd bench`.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::harness::*;

const OKAY: &str = "tests/fixtures/speech/okay.wav";
const STOP: &str = "tests/fixtures/speech/stop.wav";

/// A folder of recordings and text files.
fn set(audio: &[(&str, Vec<i16>)], texts: &[(&str, String)]) -> TempDir {
    let folder = tempdir().unwrap();
    for (name, samples) in audio {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        write_wav(&folder.path().join(name), 16_000, 1, samples.clone());
    }
    texts.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn labels(labels: &[Value]) -> [(&'static str, String); 1] {
    [("labels.jsonl", labels.iter().map(|label| format!("{label}\n")).collect())]
}

fn path(folder: &TempDir) -> &str {
    folder.path().to_str().unwrap()
}

/// The sample as far as its pause, which then goes on for a second.
fn unfinished() -> Vec<i16> {
    samples(SAMPLE)[..16 * (SAMPLE_MS[2] as usize - 200)].to_vec()
}

#[test]
fn turns_are_scored_from_the_events_of_run() {
    let [start, pause, resume, end] = SAMPLE_MS.map(|ms| ms as f64 / 1000.0);
    let ended_ms = run(&["--asr", "none", SAMPLE]).last().unwrap()["audio_ms"].as_u64().unwrap();
    let folder = set(
        &["right.wav", "early.wav"].map(|name| (name, samples(SAMPLE))),
        &labels(&[
            json!({"file": "right.wav", "source": "a", "speech": [[start, pause], [resume, end]]}),
            json!({"file": "early.wav", "source": "b", "speech": [[start, pause], [resume, end], [6.8, 7.0]]}),
        ]),
    );
    let svg = folder.path().join("curve.svg");
    let report = eval(&["--asr", "none", "--svg", svg.to_str().unwrap(), path(&folder)]);
    let figures =
        |source| ["cut_off_rate", "missed_rate", "dead_air_mean_ms"].map(|name| row(&report, source)[name].clone());
    assert_eq!(figures("a"), [json!(0.0), json!(0.0), json!(ended_ms - SAMPLE_MS[3])]);
    assert_eq!(figures("b"), [json!(0.5), json!(1.0), json!(3500)]);
    assert_eq!(row(&report, "all")["intervals"]["cut_off_rate"], json!([0.0, 0.5]));
    assert_eq!(report["worst"][0]["file"], "early.wav");
    assert!(fs::read_to_string(svg).unwrap().contains("<polyline"));

    let table =
        String::from_utf8(duplexd().args(["eval", "--asr", "none", path(&folder)]).output().unwrap().stdout).unwrap();
    assert!(["33.3% (0.0 to 50.0)", "backchannel", "never ended"].iter().all(|part| table.contains(part)), "{table}");
}

#[test]
fn turns_that_share_a_recording_are_scored_apart() {
    let turn = |at: usize| {
        let [a, b, c, d] = SAMPLE_MS.map(|ms| ms as f64 / 1000.0 + (at * samples(SAMPLE).len()) as f64 / 16_000.0);
        json!({"file": "call.wav", "speech": [[a, b], [c, d]]})
    };
    let report = eval(&[path(&set(&[("call.wav", samples(SAMPLE).repeat(3))], &labels(&[2, 0, 1].map(turn))))]);
    assert_eq!(
        ["turns", "cut_off_rate", "missed_rate"].map(|name| row(&report, "all")[name].as_f64()),
        [3.0, 0.0, 0.0].map(Some)
    );
}

#[test]
fn easy_turn_is_scored_by_first_and_last_verdict() {
    let clips =
        [("complete/1.wav", samples(SAMPLE)), ("backchannel/1.wav", samples(OKAY)), ("wait/1.wav", samples(STOP))];
    let report = eval(&[path(&set(&clips, &[]))]);
    assert_eq!(row(&report, "complete")["first_verdict_accuracy"], 0.0, "the first verdict is the pause's");
    assert_eq!(row(&report, "all")["last_verdict_accuracy"], 1.0, "{}", report["worst"]);
}

#[test]
fn full_duplex_bench_gets_its_stand_in_scores() {
    let span = |start: u64, end: u64| json!([{"timestamp": [start as f64 / 1000.0, end as f64 / 1000.0]}]).to_string();
    let folder = set(
        &[
            ("pauses/1/input.wav", unfinished()),
            ("handover/1/input.wav", samples(SAMPLE)),
            ("interruption/1/input.wav", samples(STOP)),
            ("user_backchannel/1/input.wav", samples(OKAY)),
        ],
        &[
            ("pauses/1/pause.json", span(SAMPLE_MS[1], SAMPLE_MS[2])),
            ("handover/1/turn_taking.json", span(SAMPLE_MS[3], SAMPLE_MS[3] + 100)),
            ("interruption/1/interrupt.json", span(500, 2000)),
            ("user_backchannel/1/metadata.json", json!({"timestamps": [0.5, 1.1]}).to_string()),
        ],
    );
    let all = row(&eval(&[path(&folder)]), "all");
    assert_eq!(
        ["take_over_rate", "response_rate", "recall", "false_rate"].map(|name| &all[name]),
        [0.0, 1.0, 1.0, 0.0]
    );
}

#[test]
fn a_bad_set_is_named_with_its_cause_and_a_bad_clip_is_left_out() {
    let turn = |file: &str, speech: Value| json!({"file": file, "speech": speech});
    let refusal = |lines: &[Value]| {
        let folder = set(&[("a.wav", samples(OKAY))], &labels(lines));
        let output = duplexd().args(["eval", "--json", "--asr", "none", path(&folder)]).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        (stderr(&output), json_lines(&output))
    };
    assert!(refusal(&[]).0.contains("no labels.jsonl with a label"));
    assert!(refusal(&[turn("a.wav", json!([[2, 1]]))]).0.contains("spans in order"));
    assert!(refusal(&[json!({"file": "a.wav"})]).0.contains("it needs `speech`"));
    assert!(refusal(&[turn("a.wav", json!([[0, 2]])), turn("a.wav", json!([[1, 3]]))]).0.contains("do not overlap"));
    let (error, report) = refusal(&[turn("a.wav", json!([[0.5, 1]])), turn("gone.wav", json!([[0.5, 1]]))]);
    assert!(error.contains("gone.wav") && row(&report[0], "all")["turns"] == 1, "{error}");
}

#[test]
fn bench_times_each_stage_and_runs_live_calls() {
    let arguments = ["bench", "--json", "--asr", "client", "--calls", "3", "--seconds", "1", "--deadline-ms", "60000"];
    let output = duplexd().args(arguments).arg(Path::new(SAMPLE)).output().unwrap();
    let figures = json_lines(&output).pop().unwrap_or_else(|| panic!("{}", stderr(&output)));
    assert_eq!(figures["audio_s"], (samples(SAMPLE).len() / 2560 * 160) as f64 / 1000.0);
    let stages: Vec<_> = figures["stage_ms"].as_object().unwrap().keys().collect();
    assert_eq!(stages, ["encoder", "projector", "decoder", "head"]);
    assert!(figures["live"]["calls"] == 3 && figures["live"]["idle_mb"].as_f64() > Some(1.0), "{figures}");
}

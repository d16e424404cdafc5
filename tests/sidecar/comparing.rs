//! `duplexd compare`.

use std::fs;

use serde_json::json;
use tempfile::tempdir;

use crate::harness::*;

#[test]
fn a_hasty_engine_is_seen_to_cut_in_and_the_page_keeps_words_as_text() {
    let folder = tempdir().unwrap();
    let [audio, page, missing] = ["<b>.wav", "page.html", "missing.wav"].map(|name| folder.path().join(name));
    fs::copy(SAMPLE, &audio).unwrap();
    let said = json!({"audio_ms": 1500, "text": "<script>alert(1)</script>", "final": true});
    fs::write(audio.with_extension("jsonl"), said.to_string()).unwrap();
    let timer = |ms: u32| format!("{{engine='interleaved',policy={{end_log_odds=-99,min_pause_ms={ms}}}}}");
    let engines = format!("--engines={{hasty={},patient={}}}", timer(160), timer(1120));
    let mut command = duplexd();
    command.args(["compare", "--json", "--engine=hasty", "--against=patient", &engines]).args([&audio, &missing]);
    let output = command.arg("--transcripts").arg(folder.path()).arg("--html").arg(&page).output().unwrap();
    assert!(!output.status.success() && stderr(&output).contains("missing.wav is left out"), "{output:?}");

    let report = json_lines(&output).remove(0);
    let figures = |side: usize| {
        ["turns", "dead_air_mean_ms", "resumed_rate", "ended_alone_rate"]
            .map(|name| report["rows"][side][name].as_f64().unwrap())
    };
    assert_eq!([figures(0), figures(1)], [[2.0, 160.0, 0.5, 0.5], [1.0, 1120.0, 0.0, 0.0]]);
    assert_eq!(report["rows"][0]["intervals"]["resumed_rate"], json!([0.0, 1.0]));
    let [only] = &report["disagreements"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!([&only["engine"], &only["event"]], ["hasty", "turn_ended"]);
    assert!((SAMPLE_MS[1]..SAMPLE_MS[2]).contains(&only["audio_ms"].as_u64().unwrap()));

    let page = fs::read_to_string(page).unwrap();
    assert!(
        page.contains("&lt;script&gt;alert") && page.contains("&lt;b&gt;.wav") && page.matches("<svg").count() == 1
    );
    assert!(!page.contains("<script") && !page.contains("://"));
}

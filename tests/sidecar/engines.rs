//! The dual-head and projection engines, and engines that a config names.

use std::fs;

use duplexd::proto::*;
use tempfile::tempdir;

use crate::harness::*;

const X2: &str = "tests/fixtures/x2turn";

#[test]
fn each_engine_needs_no_other_option_and_ends_the_turn_after_its_speech() {
    let empty = tempdir().unwrap();
    for engine in ["dual-head", "projection"] {
        let mut command = duplexd();
        let output =
            command.args(["run", "--json", "--engine", engine, SAMPLE]).env("HF_HUB_CACHE", empty.path()).output();
        let lines = json_lines(&output.unwrap());
        let (first, last) = (&lines[0], &lines[lines.len() - 1]);
        assert_eq!(
            [&first["event"], &last["event"], &last["reason"], &last["engine"]],
            ["turn_started", "turn_ended", "model", engine]
        );
        assert!(first["onset_ms"].as_u64().unwrap() <= SAMPLE_MS[0], "{first}");
        assert!(last["offset_ms"].as_u64().unwrap().abs_diff(SAMPLE_MS[3]) <= 240, "{last}");
        assert_eq!(last["transcript"] == "", engine == "projection", "{last}");
    }
    assert_eq!(fs::read_dir(&empty).unwrap().count(), 0, "nothing is downloaded");
}

#[test]
fn the_projection_engine_tells_most_feedback_from_an_interruption_with_the_agent_only_declared() {
    let all = row(&eval(&["--engine=projection", "tests/fixtures/speech/overlap"]), "all");
    assert!(all["recall"].as_f64().unwrap() > 0.9 && all["false_rate"].as_f64().unwrap() < 0.5, "{all}");
}

#[tokio::test]
async fn a_clients_transcript_is_carried_and_changes_no_dual_head_score() {
    let server = Server::start(&["--engine=dual-head"]).await;
    let audio = || packets(&pcm(SAMPLE), 1000);
    let own = server.call(config("a", Asr::Client), audio()).await;
    let mut inputs = audio();
    inputs.insert(1500 * BYTES_PER_MS / 1000, text("Zebra crossing.", true));
    let told = server.call(config("a", Asr::Client), inputs).await;
    assert_eq!(events(&told, EventKind::TurnEnded)[0].transcript(), "Zebra crossing.");
    assert!(!["", "Zebra crossing."].contains(&events(&own, EventKind::TurnEnded)[0].transcript()));
    assert!(own.iter().map(|decision| decision.scores).eq(told.iter().map(|decision| decision.scores)));
}

#[test]
fn the_released_dual_head_layout_loses_no_word_at_either_delay() {
    let (model, audio) = (format!("--model={X2}/checkpoint"), format!("{X2}/input.wav"));
    for delay in ["--delay-ms=480", "--delay-ms=320"] {
        let lines = run(&["--engine=dual-head", "--precision=f32", "--language=zh", "--states", delay, &model, &audio]);
        let said = |key: &str| -> String {
            let lines = lines.iter().filter(|line| key == "words" || line["event"] == "turn_ended");
            lines.filter_map(|line| line[key].as_str()).flat_map(str::split_whitespace).collect()
        };
        assert!(!said("words").is_empty() && said("transcript").starts_with(&said("words")), "{}", said("transcript"));
    }
}

#[test]
fn a_table_names_an_engine_and_sets_its_policy() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("duplexd.toml");
    fs::write(
        &path,
        "engine = 'slow'\n[engines.slow]\nengine = 'dual-head'\ndelay_ms = 400\npolicy.min_pause_ms = 9000\n",
    )
    .unwrap();
    let lines = run(&["--config", path.to_str().unwrap(), "--turn-timeout-ms=1000", SAMPLE]);
    assert_eq!(firm_events(&lines), ["turn_started", "turn_ended"]);
    assert_eq!([&lines[0]["engine"], &lines[lines.len() - 1]["reason"]], ["slow", "timeout"]);
}

#[test]
fn a_mistake_in_an_engine_is_named() {
    for (arguments, cause) in [
        (&["--engine=duel-head"][..], "\"duel-head\": it is not interleaved, dual-head or projection"),
        (&["--engine=dual-head", "--delay-ms=100"], "a multiple of 80 ms from 160 to 480, not 100"),
        (&["--engine=dual-head", "--language=zh"], "knows en"),
        (&["--engine=dual-head", "--model=models/interleaved"], "config.json is missing"),
        (&["--delay-ms=320"], "only a dual-head engine has a delay"),
        (&["--engines={a={modle='b'}}"], "unknown field `modle`"),
        (&["--engines={'a b'={}}"], "cannot name an engine"),
        (&["--engine=a", "--engines={a={}}"], "it needs a `url`"),
        (&["--engine=a", "--engines={a={url='http://127.0.0.1:1',token_env='DUPLEXD_UNSET'}}"], "DUPLEXD_UNSET"),
        (
            &["--engine=projection", "--engines={projection={policy={end_log_odds=1}}}"],
            "no `end_log_odds`, only eot_p_on",
        ),
    ] {
        let said = refusal(&[&["run", "--asr=none", SAMPLE], arguments].concat());
        assert!(said.contains(cause), "{said} should say {cause:?}");
    }
}

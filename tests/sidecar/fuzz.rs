//! Random input for the parsers that are ours. `DUPLEXD_FUZZ_ROUNDS` makes a run longer.

use std::fs;

use duplexd::{
    asr::{Cleaning, DeltaTracker},
    proto::{call_request::Input, *},
};
use fastrand::Rng;
use serde_json::json;
use tempfile::tempdir;
use tonic::Code;

use crate::{
    harness::*,
    websocket::{Socket, audio},
};

const SCRAPS: [&str; 28] = [
    "yes",
    "I'm",
    "a",
    "table",
    " ",
    " ",
    " ",
    "  ",
    "'",
    "’",
    "0",
    "7",
    "42",
    "99999999999999999999",
    "-1",
    "1e999",
    "好",
    "嗯，",
    "İ",
    "\u{301}",
    "🙂",
    "\0",
    "\r\n",
    "\"",
    "[",
    "null",
    "=",
    "<|user_idle|>",
];

const SETTINGS: &str = "version = 1\neagerness = 0.4\nturn_timeout_ms = 2000\nprecision = \"int8\"\nengine = \"a\"\n\
    [engines.a]\nengine = \"interleaved\"\npolicy.end_log_odds = 2\n";

fn seeds(share: u64) -> impl Iterator<Item = Rng> {
    (0..share * std::env::var("DUPLEXD_FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())).map(Rng::with_seed)
}

fn scraps(rng: &mut Rng) -> String {
    (0..rng.usize(..12)).map(|_| rng.choice(SCRAPS).unwrap()).collect()
}

/// Replaces a few short stretches with scraps or stray bytes.
fn mutated(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(..3) {
        let start = rng.usize(..=bytes.len().min(300));
        let new = if rng.bool() { rng.choice(SCRAPS).unwrap().into() } else { vec![rng.u8(..)] };
        bytes.splice(start..bytes.len().min(start + rng.usize(..5)), new);
    }
    bytes
}

#[tokio::test]
async fn any_order_of_messages_ends_every_turn_and_breaks_nothing() {
    let speech = pcm(SAMPLE);
    for engine in
        ["--model=builtin", "--model=tests/fixtures/soulx/checkpoint", "--engine=dual-head", "--engine=projection"]
    {
        let server = Server::start(&["--asr", "client", engine]).await;
        for mut rng in seeds(25) {
            let call = server.open(config("", Asr::Client)).await;
            call.send((0..60).map(|_| match rng.u8(..) {
                0 => Input::Config(config("", Asr::None)),
                1 => Input::Context(Context { eagerness: Some(f32::from_bits(rng.u32(..))), ..Context::default() }),
                2..40 => Input::Context(Context {
                    agent_speaking: rng.bool().then(|| rng.bool()),
                    eagerness: Some(rng.f32()),
                    expected_answer: rng.i32(0..5),
                    force_end: rng.u8(..) < 60,
                    stalled: rng.bool(),
                }),
                40..140 => text(&scraps(&mut rng), rng.u8(..) < 60),
                _ => Input::Audio(speech[2 * rng.usize(..100_000)..][..2 * rng.usize(..6000)].into()),
            }));
            let (decisions, error) = call.finish().await;
            assert!(error.as_ref().is_none_or(|error| error.code() == Code::InvalidArgument), "{error:?}");
            assert_whole(&decisions);
        }
    }
}

#[tokio::test]
async fn every_websocket_message_gets_a_reply() {
    let server = Server::start(&["--asr", "client"]).await;
    let mut socket = Socket::open(&server).await;
    let originals = [
        audio("a", &samples(SAMPLE)[16_000..19_000]),
        json!({"type": "control", "session_id": "a", "bot_speaking": true, "eagerness": 0.5, "text": "hi", "final": true}),
        json!({"type": "reset", "session_id": "a"}),
    ];
    for mut rng in seeds(500) {
        let reply = socket.ask(mutated(rng.choice(&originals).unwrap().to_string().as_bytes(), &mut rng)).await;
        assert!(["turn_state", "control.ack", "session_reset", "error"].contains(&reply["type"].as_str().unwrap()));
    }
    assert_eq!(server.metric("duplexd_calls_failed_total").await, 0.0);
}

#[test]
fn deltas_reach_back_no_further_than_they_may() {
    for mut rng in seeds(300) {
        let (cleaning, reach) = (rng.choice([Cleaning::Standard, Cleaning::Authors]).unwrap(), rng.usize(1..6));
        let (mut tracker, mut said) =
            (DeltaTracker::new(cleaning, reach, rng.bool().then(|| rng.usize(1..9))), String::new());
        for chunk in 0..20 {
            said.truncate(said.floor_char_boundary(said.len().saturating_sub(rng.usize(..12))));
            said += &scraps(&mut rng);
            let delta = tracker.step(rng.bool().then(|| cleaning.words(&said, rng.choice(["en", "zh"]).unwrap())));
            assert!(delta.revised.len() <= reach.min(chunk), "{said:?}: {delta:?}");
            assert!(delta.words.iter().all(|word| !word.is_empty() && !word.contains(['<', '|', ' '])), "{delta:?}");
        }
    }
}

#[tokio::test]
async fn a_damaged_recording_of_a_call_is_replayed_or_named() {
    let folder = tempdir().unwrap();
    let server = Server::start(&["--asr=client", "--record", folder.path().to_str().unwrap()]).await;
    let context = Input::Context(Context { agent_speaking: Some(true), eagerness: Some(0.3), ..Context::default() });
    let inputs = [vec![text("a table", true), context], packets(&[9; 100], 30), packets(&pcm(SAMPLE)[..40_000], 9000)];
    server.call(config("a", Asr::Client), inputs.concat()).await;
    let path = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let original = fs::read(&path).unwrap();
    for mut rng in seeds(60) {
        let bytes = mutated(&original, &mut rng);
        fs::write(&path, &bytes[..if rng.bool() { bytes.len() } else { rng.usize(..400) }]).unwrap();
        let output = duplexd().args(["run", "--engine=projection"]).arg(&path).output().unwrap();
        let named = output.status.code() == Some(1) && stderr(&output).starts_with("error: ");
        assert!(output.status.success() || named, "seed {}: {}", rng.get_seed(), stderr(&output));
    }
}

#[test]
fn a_damaged_file_is_used_or_named() {
    let read = |name: &str| fs::read(format!("{}/tests/fixtures/speech/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let originals = [
        ("settings.toml", SETTINGS.into()),
        ("labels.jsonl", br#"{"file": "a.wav", "source": "a", "speech": [[0.5, 0.7], [0.8, 1.0]]}"#.to_vec()),
        ("a.jsonl", br#"{"audio_ms": 900, "text": "okay", "final": true}"#.to_vec()),
        ("a.wav", read("okay.wav")),
    ];
    let recordings = ["flac", "mp3", "ogg", "opus"].map(|format| ("a.wav", read(&format!("booking.{format}"))));
    for mut rng in seeds(40) {
        let folder = tempdir().unwrap();
        originals.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        let (name, bytes) = rng.choice(originals.iter().chain(&recordings).collect::<Vec<_>>()).unwrap();
        fs::write(folder.path().join(name), mutated(bytes, &mut rng)).unwrap();
        let mut command = duplexd();
        let output = command
            .current_dir(&folder)
            .args(["eval", ".", "--config=settings.toml", "--transcripts=."])
            .output()
            .unwrap();
        let named = output.status.code() == Some(1) && stderr(&output).starts_with("error: ");
        assert!(output.status.success() || named, "seed {}, {name}: {}", rng.get_seed(), stderr(&output));
    }
}

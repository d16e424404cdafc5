//! `duplexd tune`.

use std::fs;

use duplexd::{
    config::EngineKind,
    eval::{
        tune::{Cached, grids},
        turnbench::Times,
    },
    proto::{call_request::Input, *},
    turn::{Floor, Policy, Rules, Situation},
};
use serde_json::json;
use tempfile::tempdir;

use crate::harness::*;

#[tokio::test]
async fn cached_observations_give_the_events_of_a_whole_run() {
    let speaking = |speaking| vec![Input::Context(Context { agent_speaking: Some(speaking), ..Context::default() })];
    let audio = |file| packets(&pcm(file), 4000);
    let inputs = [
        audio(SAMPLE),
        speaking(true),
        audio("tests/fixtures/speech/okay.wav"),
        audio(SAMPLE),
        speaking(false),
        audio(SAMPLE),
    ]
    .concat();
    let mut rng = fastrand::Rng::with_seed(4);
    for (kind, name) in [(EngineKind::Projection, "projection"), (EngineKind::DualHead, "dual-head")] {
        let grids = grids(&Rules::of(kind));
        assert_eq!(grids.each_ref().map(Vec::len), [3840, 960]);
        let settings: Vec<_> = (0..6)
            .map(|_| grids.iter().flat_map(|grid| rng.choice(grid).unwrap().clone()).collect::<Vec<_>>())
            .collect();
        let table = |(index, setting): (usize, &Vec<(&str, f32)>)| {
            let policy: Vec<_> = setting.iter().map(|(name, value)| format!("{name}={value}")).collect();
            format!("e{index}={{engine='{name}',policy={{{}}}}}", policy.join(","))
        };
        let tables: Vec<_> = settings.iter().enumerate().map(table).collect();
        let server = Server::start(&["--engine", name, &format!("--engines={{{}}}", tables.join(","))]).await;
        let on =
            async |engine: String| server.call(CallConfig { engine, ..config("a", Asr::None) }, inputs.clone()).await;
        let situation = Situation { agent_speaking: false, eagerness: 0.5, has_text: false, text_pending: false };
        let (cached, mut outcomes) = (Cached::new(on(name.into()).await, situation), Vec::new());
        for (index, setting) in settings.into_iter().enumerate() {
            let policy = Policy::new(Rules::of(kind).with(setting).unwrap(), 2400, 0, Floor::default());
            assert_eq!(
                *outcomes.push_mut(cached.replay(policy)),
                Times::of(&on(format!("e{index}")).await),
                "{name} {index}"
            );
        }
        assert!(outcomes.iter().any(|times| *times != outcomes[0]), "the settings matter");
    }
}

#[test]
fn the_winner_fits_the_labels_is_checked_apart_and_is_loaded_from_its_file() {
    let folder = tempdir().unwrap();
    let [start, pause, resume, end] = SAMPLE_MS.map(|ms| ms as f64 / 1000.0);
    // These callers have finished at what is the sample's pause, and are to be answered quickly.
    let label = |index| {
        fs::copy(SAMPLE, folder.path().join(format!("{index}.wav"))).unwrap();
        [[start, pause], [resume, end]]
            .map(|turn| format!("{}\n", json!({"file": format!("{index}.wav"), "speech": [turn]})))
            .concat()
    };
    fs::write(folder.path().join("labels.jsonl"), (0..3).map(label).collect::<String>()).unwrap();
    for engine in ["interleaved", "projection"] {
        let out = folder.path().join(format!("{engine}.toml"));
        let arguments = [
            "tune",
            folder.path().to_str().unwrap(),
            "--json",
            "--asr=none",
            "--engine",
            engine,
            "--out",
            out.to_str().unwrap(),
        ];
        assert!(
            refusal(&[&arguments[..], &["--max-latency-ms=0"]].concat()).contains("no setting keeps `eot` within both")
        );
        let output = duplexd().args(arguments).output().unwrap();
        let report = json_lines(&output).pop().unwrap_or_else(|| panic!("{}", stderr(&output)));
        let figures = |row: &str| ["positives", "recall"].map(|name| report[row][name].as_f64().unwrap());
        assert_eq!([figures("eot, searched"), figures("eot, held out, tuned")], [[4.0, 1.0], [2.0, 1.0]]);
        assert!(
            report["eot, held out, tuned"]["latency_p50_ms"].as_f64()
                < report["eot, held out, before"]["latency_p50_ms"].as_f64()
        );
        let lines = run(&["--config", out.to_str().unwrap(), SAMPLE]);
        assert_eq!(firm_events(&lines), ["turn_started", "turn_ended"].repeat(2));
        assert_eq!(lines[0]["engine"], engine);
        assert!(refusal(&arguments).contains("exists, and would be lost"));
    }
}

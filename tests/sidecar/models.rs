//! Loading models from folders and from a hub.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use axum::{Router, extract::Path as Route, http::StatusCode, routing::get};
use serde_json::Value;
use tempfile::{TempDir, tempdir};
use tokio::{net::TcpListener, task::spawn_blocking};

use crate::harness::*;

const RELEASED: &str = "tests/fixtures/soulx/checkpoint";
const RELEASED_AUDIO: &str = "tests/fixtures/soulx/input.wav";
const RELEASED_FILES: [&str; 4] = [
    "Qwen3-0.6B-expand_vocab_v2/config.json",
    "Qwen3-0.6B-expand_vocab_v2/tokenizer.json",
    "SoulX-Duplug/SoulX-Duplug-0.6B-Bilingual.pth",
    "glm-4-voice-tokenizer/config.json",
];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A copy of a model's files, with one value changed in the first.
fn altered(model: &str, files: &[&str], key: &str, value: u64) -> TempDir {
    let folder = tempdir().unwrap();
    for file in files {
        fs::create_dir_all(folder.path().join(file).parent().unwrap()).unwrap();
        fs::copy(in_repository(model).join(file), folder.path().join(file)).unwrap();
    }
    let mut config: Value = serde_json::from_slice(&fs::read(folder.path().join(files[0])).unwrap()).unwrap();
    config[key] = value.into();
    fs::write(folder.path().join(files[0]), config.to_string()).unwrap();
    folder
}

fn refusal_of(model: &Path) -> String {
    refusal(&["run", "--asr", "none", SAMPLE, "--model", model.to_str().unwrap()])
}

#[test]
fn the_builtin_model_also_loads_from_its_folder() {
    let options = ["--states", "--asr", "none", SAMPLE];
    assert_eq!(run(&[&["--model", "models/interleaved"], &options[..]].concat()), run(&options));
}

#[test]
fn the_other_engines_models_load_from_folders_of_a_format_that_is_known() {
    let projection = altered("models/projection", &["projection.json", "model.safetensors"], "format_version", 1);
    fs::copy(in_repository("models/interleaved/model.safetensors"), projection.path().join("encoder.safetensors"))
        .unwrap();
    for (engine, folder) in [("dual-head", "models/dual-head"), ("projection", projection.path().to_str().unwrap())] {
        let options = ["--states", "--engine", engine, SAMPLE];
        assert_eq!(run(&[&["--model", folder], &options[..]].concat()), run(&options));
    }
    let future = tempdir().unwrap();
    fs::write(future.path().join("projection.json"), r#"{"format_version": 2}"#).unwrap();
    fs::write(future.path().join("config.json"), r#"{"duplexd": {"format_version": 2}}"#).unwrap();
    for engine in ["dual-head", "projection"] {
        let said = refusal(&["run", SAMPLE, "--engine", engine, "--model", future.path().to_str().unwrap()]);
        assert!(said.contains("version 2, which needs a newer duplexd"), "{said}");
    }
}

#[test]
fn the_released_layout_runs_with_each_source_of_text() {
    for asr in ["none", "client", "whisper"] {
        let lines = run(&["--model", RELEASED, "--asr", asr, "--language", "zh", "--states", RELEASED_AUDIO]);
        let count = |name| firm_events(&lines).into_iter().filter(|event| *event == name).count();
        assert_eq!(lines.iter().filter(|line| line["state"].is_string()).count(), 114);
        assert!(count("turn_started") > 0 && count("turn_started") == count("turn_ended"), "{asr}: {lines:?}");
    }
}

#[test]
fn a_model_that_does_not_fit_is_refused_by_name() {
    let layers = "`llm.base_model.model.model.layers";
    let missing = refusal_of(altered(RELEASED, &RELEASED_FILES, "num_hidden_layers", 4).path());
    assert!(missing.contains(&format!("no tensor {layers}.3.input_layernorm.weight`")), "{missing}");
    let misshapen = refusal_of(altered(RELEASED, &RELEASED_FILES, "intermediate_size", 161).path());
    assert!(
        misshapen.contains(&format!("{layers}.0.mlp.gate_proj.weight` has shape [160, 64], not [161, 64]")),
        "{misshapen}"
    );

    let future = refusal_of(altered("models/interleaved", &["duplexd.json"], "format_version", 2).path());
    assert!(future.contains("version 2"), "{future}");
    assert!(refusal_of(tempdir().unwrap().path()).contains("neither duplexd.json nor"));
    assert!(refusal_of(Path::new("./no/such/folder")).contains("neither a folder nor a Hugging Face id"));

    let cut = altered(RELEASED, &RELEASED_FILES, "unused", 0);
    fs::File::options().write(true).open(cut.path().join(RELEASED_FILES[2])).unwrap().set_len(100_000).unwrap();
    assert!(refusal_of(cut.path()).contains("Bilingual.pth"));
}

#[tokio::test]
async fn pull_fetches_only_what_is_needed_and_then_no_hub_is() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let serve_file = move |Route(file): Route<String>| async move {
        log.lock().unwrap().push(file.clone());
        let bytes = fs::read(in_repository(RELEASED).join(&file)).map_err(|_| StatusCode::NOT_FOUND)?;
        let headers = [("etag", file.replace('/', "-")), ("x-repo-commit", "0".repeat(40))];
        Ok::<_, StatusCode>((headers, bytes))
    };
    let hub = Router::new().route("/lab/tiny/resolve/main/{*file}", get(serve_file));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (endpoint, home) = (format!("http://{}", listener.local_addr().unwrap()), tempdir().unwrap());
    tokio::spawn(axum::serve(listener, hub).into_future());
    let execute = async |arguments: &[&str]| {
        let mut command = duplexd();
        command.args(arguments).args(["--model", "lab/tiny", "--asr", "none"]);
        command.env("HF_ENDPOINT", &endpoint).env("HF_HOME", home.path());
        let output = spawn_blocking(move || command.output().unwrap()).await.unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        let mut files = std::mem::take(&mut *asked.lock().unwrap());
        files.sort();
        files.dedup();
        (files, json_lines(&output))
    };

    assert_eq!(execute(&["pull"]).await.0, RELEASED_FILES);
    let from_folder = run(&["--model", RELEASED, "--asr", "none", RELEASED_AUDIO]);
    assert_eq!(execute(&["run", "--json", RELEASED_AUDIO]).await, (Vec::new(), from_folder));
}

//! The engines' arithmetic, against their authors' code and against our trainers.

mod dual_head;
mod interleaved;
mod projection;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use duplexd::audio::AudioFile;
use serde_json::Value;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// `DUPLEXD_PARITY_DIR` names a folder like `tests/fixtures`, or like one of `soulx` and `x2turn` in it.
/// `marker` is a file that tells which.
fn fixtures(system: &str, marker: &str) -> PathBuf {
    let given = env::var_os("DUPLEXD_PARITY_DIR").map(PathBuf::from);
    assert!(given.as_ref().is_none_or(|folder| folder.is_dir()), "DUPLEXD_PARITY_DIR is no folder");
    let found = given.into_iter().flat_map(|folder| [folder.join(system), folder]).find(|it| it.join(marker).exists());
    found.unwrap_or(Path::new(ROOT).join("tests/fixtures").join(system))
}

fn sample() -> Vec<f32> {
    samples(&Path::new(ROOT).join("samples/booking.wav"))
}

fn samples(path: &Path) -> Vec<f32> {
    AudioFile::open(path).unwrap().into_samples().unwrap()
}

fn lines(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn assert_near(found: f32, expected: &Value, tolerance: f64, what: &str) {
    assert!((f64::from(found) - expected.as_f64().unwrap()).abs() <= tolerance, "{what}: {found}, not {expected}");
}

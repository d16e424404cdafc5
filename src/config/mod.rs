//! Settings. Each is a flag, a `DUPLEXD_*` variable and a key in the TOML file, in that order of
//! precedence, and all three pass through the parsers here.

mod engines;

use std::{num::NonZeroUsize, path::PathBuf, thread::available_parallelism};

use clap::{Args, ValueEnum, value_parser};

pub use self::engines::{BUILTIN, EngineKind, EngineTable, EngineTables, Local, Source, parse_split};
use crate::proto::Asr;

pub const MAX_CALLS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Device {
    Cpu,
    /// Matrix products on the first NVIDIA GPU, in a build with `--features cuda`
    Cuda,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Precision {
    Int8,
    /// Faster for the released model, but it changes some of its answers
    Int8Fast,
    F32,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum AsrKind {
    /// A built-in Whisper, downloaded on first use
    Whisper,
    /// The sherpa-onnx model that --asr-model names, in a build with `--features sherpa`
    Sherpa,
    /// Transcripts sent by the client
    Client,
    /// No text, and no download
    None,
}

impl From<AsrKind> for Asr {
    fn from(kind: AsrKind) -> Self {
        match kind {
            AsrKind::Whisper | AsrKind::Sherpa => Self::Builtin,
            AsrKind::Client => Self::Client,
            AsrKind::None => Self::None,
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Token(String);

impl Token {
    /// A secret made from a file usually ends with a line break.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let secret = text.trim();
        let usable = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
        usable.then(|| Self(secret.into())).ok_or("a token must be printable ASCII with no spaces, and not empty")
    }

    pub fn secret(&self) -> &str {
        &self.0
    }
}

/// What every command shares. A setting that a call can choose for itself is optional here, so
/// that `run --server` overrides the server's only when asked to.
#[derive(Args, Clone)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// A TOML file with a key for any setting, such as `turn_timeout_ms = 2000`
    #[arg(long, env = "DUPLEXD_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// interleaved, dual-head, projection, or an engine that the config defines [default: interleaved]
    #[arg(long, env = "DUPLEXD_ENGINE")]
    pub engine: Option<String>,

    /// Named engines, as a TOML table. In the file, each is an `[engines.NAME]`
    #[arg(long, env = "DUPLEXD_ENGINES", value_name = "TOML", value_parser = EngineTables::parse)]
    pub engines: Option<EngineTables>,

    /// For that engine: `builtin`, a folder, or a Hugging Face id such as Soul-AILab/SoulX-Duplug-0.6B
    #[arg(long, env = "DUPLEXD_MODEL", default_value = "builtin")]
    pub model: String,

    /// How far a dual-head engine listens past a word's onset before it writes it [default: the model's]
    #[arg(long, env = "DUPLEXD_DELAY_MS")]
    pub delay_ms: Option<u64>,

    /// Where the words come from, unless a call chooses [default: whisper where there is an interleaved engine, or none]
    #[arg(long, env = "DUPLEXD_ASR")]
    pub asr: Option<AsrKind>,

    /// The Whisper or sherpa-onnx model: a folder or a Hugging Face id
    #[arg(long, env = "DUPLEXD_ASR_MODEL", default_value = "openai/whisper-base")]
    pub asr_model: String,

    /// The language spoken, unless a call chooses [default: en]
    #[arg(long, env = "DUPLEXD_LANGUAGE")]
    pub language: Option<String>,

    /// From 0, which waits longest, to 1, which answers soonest and cuts off most [default: 0.5]
    #[arg(long, env = "DUPLEXD_EAGERNESS", value_parser = parse_eagerness)]
    pub eagerness: Option<f32>,

    /// A pause this long ends a turn, whatever the model says
    #[arg(long, env = "DUPLEXD_TURN_TIMEOUT_MS", default_value_t = 2400, value_parser = value_parser!(u64).range(320..=30_000))]
    pub turn_timeout_ms: u64,

    /// A live call's turn ends when no audio has come for this long
    #[arg(long, env = "DUPLEXD_STALL_MS", default_value_t = 1500, value_parser = value_parser!(u64).range(200..=600_000))]
    pub stall_ms: u64,

    /// A live call falls back to the built-in engine when its own takes this long over a chunk
    #[arg(long, env = "DUPLEXD_ENGINE_TIMEOUT_MS", default_value_t = 800, value_parser = value_parser!(u64).range(100..=30_000))]
    pub engine_timeout_ms: u64,

    /// Calls beyond this many at once are refused [default: for each thread, from 1 to 128, by the model]
    #[arg(long, env = "DUPLEXD_MAX_CALLS", value_parser = value_parser!(u32).range(1..=MAX_CALLS as i64))]
    pub max_calls: Option<u32>,

    /// Of those, how many may use the built-in ASR [default: 12 a thread]
    #[arg(long, env = "DUPLEXD_MAX_ASR_CALLS", value_parser = value_parser!(u32).range(1..=MAX_CALLS as i64))]
    pub max_asr_calls: Option<u32>,

    /// Threads for each engine, and as many again for the ASR [default: the CPUs available]
    #[arg(long, env = "DUPLEXD_THREADS")]
    pub threads: Option<NonZeroUsize>,

    /// Of matrix products [default: int8 on a CPU, f32 on a GPU]
    #[arg(long, env = "DUPLEXD_PRECISION")]
    pub precision: Option<Precision>,

    #[arg(long, env = "DUPLEXD_DEVICE", default_value = "cpu")]
    pub device: Device,

    /// The secret that a server asks of its clients, and that --server is sent. Other users of the machine can
    /// see a flag, so prefer the variable
    #[arg(long, env = "DUPLEXD_TOKEN", hide_env_values = true, value_parser = Token::parse)]
    pub token: Option<Token>,

    /// The secret that changing a server's routing needs. Without one, it cannot be changed
    #[arg(long, env = "DUPLEXD_ADMIN_TOKEN", hide_env_values = true, value_parser = Token::parse)]
    pub admin_token: Option<Token>,

    /// The PEM certificate that an https --server or engine is checked against [default: the system's]
    #[arg(long, env = "DUPLEXD_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

impl Settings {
    pub fn engine(&self) -> &str {
        self.engine.as_deref().unwrap_or("interleaved")
    }

    pub fn asr(&self) -> Asr {
        self.asr.map_or(Asr::Unspecified, Asr::from)
    }

    /// A limit on calls: the one that is given, or so many for each thread.
    pub fn limit(&self, given: Option<u32>, per_thread: usize) -> usize {
        given.map_or(MAX_CALLS.min(self.threads() * per_thread), |calls| calls as usize)
    }

    pub fn language(&self) -> &str {
        self.language.as_deref().unwrap_or("en")
    }

    pub fn eagerness(&self) -> f32 {
        self.eagerness.unwrap_or(0.5)
    }

    /// The flags that make another duplexd load the same models, and run them alike.
    pub fn model_flags(&self) -> Vec<String> {
        let flags = [
            ("engine", self.engine().into()),
            ("model", self.model.clone()),
            ("asr-model", self.asr_model.clone()),
            ("language", self.language().into()),
            ("threads", self.threads().to_string()),
            ("device", name_of(self.device)),
        ];
        let optional = [
            ("engines", self.engines.as_ref().map(EngineTables::inline)),
            ("delay-ms", self.delay_ms.map(|ms| ms.to_string())),
            ("asr", self.asr.map(name_of)),
            ("precision", self.precision.map(name_of)),
        ];
        let given = optional.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        flags.into_iter().chain(given).map(|(flag, value)| format!("--{flag}={value}")).collect()
    }

    pub fn threads(&self) -> usize {
        self.threads.or_else(|| available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }
}

/// As a flag takes it.
pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().into()
}

pub fn check_eagerness(value: f32) -> Result<f32, String> {
    if (0.0..=1.0).contains(&value) { Ok(value) } else { Err(format!("eagerness must be from 0 to 1, not {value}")) }
}

fn parse_eagerness(text: &str) -> Result<f32, String> {
    check_eagerness(text.parse().map_err(|_| "eagerness must be a number from 0 to 1")?)
}

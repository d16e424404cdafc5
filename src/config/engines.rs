//! Engines by name: the three kinds with their built-in models, and whatever the config file defines.

use std::{collections::BTreeMap, env};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::{Settings, Token};

/// The model in the binary, and the name of the fallback where no other engine is that model.
pub const BUILTIN: &str = "builtin";
const MAX_NAME_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum EngineKind {
    Interleaved,
    DualHead,
    Projection,
}

impl EngineKind {
    /// Whether it is fed an ASR's words.
    pub fn reads_text(self) -> bool {
        self == Self::Interleaved
    }
}

/// An `[engines.NAME]` table.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct EngineTable {
    /// A kind, or for another duplexd, one of its engines.
    engine: Option<String>,
    model: Option<String>,
    delay_ms: Option<u64>,
    url: Option<String>,
    /// The variable that holds the token for `url`.
    token_env: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub policy: BTreeMap<String, f64>,
}

#[derive(Clone, Default)]
pub struct EngineTables(pub BTreeMap<String, EngineTable>);

impl EngineTables {
    /// From TOML's inline form.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let tables = BTreeMap::<String, _>::deserialize(text.parse::<toml::Value>()?)?;
        for name in tables.keys() {
            let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            ensure!(
                plain && (1..=MAX_NAME_BYTES).contains(&name.len()) && ![BUILTIN, "none"].contains(&name.as_str()),
                "{name:?} cannot name an engine: use up to {MAX_NAME_BYTES} letters, digits, - and _, but not `{BUILTIN}` or `none`"
            );
        }
        Ok(Self(tables))
    }

    pub fn inline(&self) -> String {
        toml::Value::try_from(&self.0).expect("they came from TOML").to_string()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Local {
    pub kind: EngineKind,
    pub model: String,
    pub delay_ms: Option<u64>,
}

impl Local {
    pub fn fallback() -> Self {
        Self { kind: EngineKind::Interleaved, model: BUILTIN.into(), delay_ms: None }
    }
}

#[derive(Clone, PartialEq)]
pub enum Source {
    Local(Local),
    /// Another duplexd. With no `engine`, its own split chooses.
    Sidecar {
        url: String,
        token: Option<Token>,
        engine: String,
    },
    /// X2-Turn's patched vLLM.
    Vllm {
        url: String,
        token: Option<Token>,
        model: Option<String>,
        delay_ms: Option<u64>,
    },
}

impl Source {
    /// `None` for another duplexd, whose policy is its own.
    pub fn kind(&self) -> Option<EngineKind> {
        match self {
            Self::Local(local) => Some(local.kind),
            Self::Vllm { .. } => Some(EngineKind::DualHead),
            Self::Sidecar { .. } => None,
        }
    }
}

impl EngineTable {
    /// `name` stands for the kind where none is given.
    pub fn source(&self, name: &str) -> Result<Source> {
        let Self { engine, model, delay_ms, url, token_env, policy } = self.clone();
        let Some(url) = url else {
            let kind = engine.as_deref().unwrap_or(name);
            let kind = EngineKind::from_str(kind, false)
                .map_err(|_| anyhow!("it needs a `url`, or `engine` as interleaved, dual-head or projection"))?;
            ensure!(delay_ms.is_none() || kind == EngineKind::DualHead, "only a dual-head engine has a delay");
            ensure!(token_env.is_none(), "`token_env` needs a `url`");
            return Ok(Source::Local(Local { kind, model: model.unwrap_or_else(|| BUILTIN.into()), delay_ms }));
        };
        let read = |variable: String| {
            let secret = env::var(&variable).with_context(|| format!("cannot read its token from {variable}"))?;
            Token::parse(&secret).map_err(anyhow::Error::msg)
        };
        let token = token_env.map(read).transpose()?;
        if url.starts_with("ws://") || url.starts_with("wss://") {
            ensure!(engine.is_none(), "a vLLM server has a `model`, and no `engine`");
            return Ok(Source::Vllm { url, token, model, delay_ms });
        }
        ensure!(
            model.is_none() && delay_ms.is_none() && policy.is_empty(),
            "another duplexd has its own `model`, `delay_ms` and `policy`"
        );
        Ok(Source::Sidecar { url, token, engine: engine.unwrap_or_default() })
    }
}

impl Settings {
    /// The config's table of this name, or one for the kind of that name.
    pub fn table(&self, name: &str) -> Result<EngineTable> {
        let chosen = name == self.engine();
        let (model, delay_ms) =
            (Some(&self.model).filter(|model| chosen && *model != BUILTIN), self.delay_ms.filter(|_| chosen));
        let table = match self.engines.as_ref().and_then(|tables| tables.0.get(name)) {
            Some(table) => table.clone(),
            None if EngineKind::from_str(name, false).is_ok() => EngineTable::default(),
            None => bail!("it is not interleaved, dual-head or projection, and the config has no table for it"),
        };
        Ok(EngineTable { model: model.cloned().or(table.model), delay_ms: delay_ms.or(table.delay_ms), ..table })
    }
}

/// From `NAME=WEIGHT,...`.
pub fn parse_split(text: &str) -> Result<BTreeMap<String, u32>> {
    let mut split = BTreeMap::new();
    for part in text.split(',') {
        let weighed = part.split_once('=').and_then(|(name, weight)| Some((name.trim(), weight.trim().parse().ok()?)));
        let (name, weight) =
            weighed.context("a split is whole weights by name, such as interleaved=90,dual-head=10")?;
        ensure!(split.insert(name.into(), weight).is_none(), "{name:?} is in the split twice");
    }
    Ok(split)
}

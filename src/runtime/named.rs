//! One engine of a server, wherever it runs, and how a lane on it is put together.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};

use super::{
    CallError,
    batcher::{Batched, Batcher},
    lane::{Lane, Observed, Patience},
    pipeline::{Pipeline, Plan},
    places::{Duty, Places},
    remote::{Relay, Remote, Vllm},
    standing::Standing,
};
use crate::{
    asr::{NoText, Recognizer},
    config::{BUILTIN, EngineKind, Settings, Source},
    engine::{self, Engine, interleaved::RELEASED_ID},
    nn::Arithmetic,
    proto::{Asr, CallConfig, Description},
    turn::Rules,
    workers::Crew,
};

/// As many as the built-in engine could take over.
pub const REMOTE_CALLS_PER_THREAD: usize = 128;
/// How long a recorded call waits for a remote engine.
const RECORDED_WAIT: Duration = Duration::from_secs(30);

enum Backend {
    /// With a batcher for each duty.
    Local(Arc<dyn Engine>, Vec<Batcher>),
    /// With the name of one of its engines.
    Sidecar(Box<Remote>, String),
    Vllm(Vllm),
}

pub struct Named {
    pub name: Arc<str>,
    pub places: Places,
    backend: Backend,
    reads_text: bool,
    /// Another duplexd has its own.
    rules: Rules,
    turn_timeout_ms: u64,
}

/// The rules of this kind, with the constants that the config gives the engine.
pub fn rules(settings: &Settings, name: &str, kind: EngineKind) -> Result<Rules> {
    let constants = if name == BUILTIN { Default::default() } else { settings.table(name)?.policy };
    let rules = Rules::of(kind).with(constants.iter().map(|(name, &value)| (name.as_str(), value as f32)));
    rules.with_context(|| format!("cannot use the engine {name:?}"))
}

/// The language of a tag such as `en-GB`.
pub fn language(tag: &str) -> String {
    tag.split(['-', '_']).next().unwrap_or(tag).to_lowercase()
}

impl Named {
    /// `crews` has one for each duty.
    pub fn load(name: &str, source: &Source, settings: &Settings, crews: &[Crew]) -> Result<Self> {
        let kind = source.kind().unwrap_or(EngineKind::DualHead);
        let rules = rules(settings, name, kind)?;
        let (backend, per_thread) = match source.clone() {
            Source::Local(local) => {
                let engine = engine::load(&local, Arithmetic::choose(settings)?)?;
                let batchers = crews.iter().map(|&crew| Batcher::start(engine.clone(), crew)).collect::<Result<_>>()?;
                let per_thread = engine.info().calls_per_thread.unwrap_or(1);
                (Backend::Local(engine, batchers), per_thread)
            }
            Source::Sidecar { url, token, engine } => {
                let remote = Remote::new(&url, token.as_ref(), settings.tls_ca.as_deref())?;
                (Backend::Sidecar(remote.into(), engine), REMOTE_CALLS_PER_THREAD)
            }
            Source::Vllm { url, token, model, delay_ms } => {
                (Backend::Vllm(Vllm::new(&url, token.as_ref(), model, delay_ms)?), REMOTE_CALLS_PER_THREAD)
            }
        };
        Ok(Self {
            name: name.into(),
            places: Places::new(settings.limit(settings.max_calls, per_thread), "calls"),
            backend,
            reads_text: kind.reads_text(),
            rules,
            turn_timeout_ms: settings.turn_timeout_ms,
        })
    }

    /// A remote engine is taken to know any.
    pub fn check_language(&self, tag: &str) -> Result<(), CallError> {
        let Backend::Local(engine, _) = &self.backend else { return Ok(()) };
        let info = engine.info();
        if info.languages.contains(&language(tag)) {
            return Ok(());
        }
        Err(CallError::Invalid(format!(
            "the model `{}` knows {}, not {:?}; `--model {RELEASED_ID}` knows en and zh",
            info.model,
            info.languages.join(" and "),
            tag.chars().take(40).collect::<String>(),
        )))
    }

    /// Where the words come from on a call that asks for `asr`. Another duplexd sees to its own.
    ///
    /// A backend that gets the built-in ASR's words from one engine relies on them from all. So where that ASR is
    /// `at_hand`, an engine with no fit words of its own has it too.
    pub fn asr(&self, asr: Asr, at_hand: bool) -> Asr {
        match (&self.backend, asr) {
            (Backend::Sidecar(..), Asr::Builtin) => Asr::None,
            (_, Asr::Unspecified) if self.reads_text => Asr::Builtin,
            (Backend::Local(engine, _), Asr::Unspecified) if at_hand && !engine.info().transcribes => Asr::Builtin,
            (_, Asr::Unspecified) => Asr::None,
            _ => asr,
        }
    }

    /// `None` for a remote engine. Shadows may be starved, and are not asked.
    pub fn longest_step(&self) -> Option<Duration> {
        let Backend::Local(_, batchers) = &self.backend else { return None };
        Some(batchers[Duty::Decide as usize].longest_step())
    }

    pub fn describe(&self) -> Description {
        let (model, precision, languages) = match &self.backend {
            Backend::Local(engine, _) => {
                let info = engine.info();
                (info.model.clone(), info.arithmetic.precision().into(), info.languages.clone())
            }
            Backend::Vllm(server) => (server.model.clone(), String::new(), Vec::new()),
            Backend::Sidecar(..) => Default::default(),
        };
        Description { engine: self.name.to_string(), model, precision, languages, ..Description::default() }
    }

    /// A lane that takes `call` over from where it stands. `timeout` is how long a live chunk may take.
    pub fn lane(
        &self,
        duty: Duty,
        call: &CallConfig,
        standing: &Standing,
        recognizer: Option<Box<dyn Recognizer>>,
        timeout: Duration,
    ) -> Lane {
        let (name, own_asr) = (self.name.clone(), recognizer.is_some());
        let has_text = own_asr || call.asr() == Asr::Client;
        let reads_text = self.reads_text && has_text && self.check_language(&call.language).is_ok();
        let pipeline = |lag_ms, warm| {
            let plan =
                Plan { rules: self.rules.clone(), timeout_ms: self.turn_timeout_ms, lag_ms, reads_text, own_asr };
            Some(Pipeline::new(plan, recognizer.unwrap_or(Box::new(NoText)), standing, warm).into())
        };
        let remote = Patience { live: timeout, otherwise: if call.recorded { RECORDED_WAIT } else { timeout } };
        match &self.backend {
            Backend::Local(model, batchers) => {
                let asr = if reads_text { self.asr(call.asr(), own_asr) } else { Asr::None };
                let session = Some(model.clone().open(asr, &language(&call.language)));
                let observer = Batched { batcher: batchers[duty as usize].clone(), session };
                // Here, work that is not live may wait any time for a thread.
                let patience = Patience { live: timeout, otherwise: Duration::MAX };
                Lane::start(name, Observed { observer, pipeline: pipeline(model.info().lag_ms, true) }, patience)
            }
            Backend::Vllm(server) => Lane::start(
                name,
                Observed { observer: server.stream(), pipeline: pipeline(server.lag_ms(), false) },
                remote,
            ),
            Backend::Sidecar(server, engine) => {
                Lane::start(name, Relay::new(Remote::clone(server), engine, call, standing.text()), remote)
            }
        }
    }
}

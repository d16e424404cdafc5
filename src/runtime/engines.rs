//! The engines that a server has, with their threads and their room for calls.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::sync::Semaphore;

use super::{
    CallError,
    batcher::{Batched, Batcher},
    lane::{Lane, Observed, Patience},
    pipeline::{Pipeline, Plan},
    remote::{Relay, Remote, Vllm},
    standing::Standing,
};
use crate::{
    asr::{
        Cue, NoText, Recognizer,
        builtin::{self, BuiltinRecognizer, Transcriber},
    },
    audio::CHUNK_SAMPLES,
    config::{AsrKind, BUILTIN, EngineKind, Local, MAX_CALLS, Settings, Source},
    engine::{self, Engine, interleaved::RELEASED_ID},
    nn::Arithmetic,
    proto::{Asr, CallConfig, Description},
    turn::Rules,
    workers::Crew,
};

/// The default limits, at which a thread is about half busy: see `docs/results.md`.
const ASR_CALLS_PER_THREAD: usize = 12;
/// As many as the built-in engine could take over.
const REMOTE_CALLS_PER_THREAD: usize = 128;
/// Room in the workers' queues for each call: its jobs, and cancelled ones not yet skipped.
const JOBS_PER_CALL: usize = 16;
/// No batch takes nearly this long on a machine that is working.
pub const STUCK: Duration = Duration::from_secs(30);

/// What a lane is for. Shadows have threads and places of their own, so they take none from a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Decide,
    Shadow,
}

enum Backend {
    Local(Arc<dyn Engine>, Vec<Batcher>),
    Sidecar(Remote, String),
    Vllm(Vllm),
}

pub struct Named {
    pub name: Arc<str>,
    backend: Backend,
    /// For a remote duplexd, a kind and rules that are never used.
    kind: EngineKind,
    rules: Rules,
    capacity: usize,
    /// By duty.
    places: [Arc<Semaphore>; 2],
}

impl Named {
    /// A remote engine is taken to know any.
    fn check_language(&self, tag: &str) -> Result<(), CallError> {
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

    pub fn some_language(&self) -> &str {
        let Backend::Local(engine, _) = &self.backend else { return "" };
        engine.info().languages.first().map_or("", String::as_str)
    }

    /// What a call gets if neither it nor the settings choose.
    fn default_asr(&self) -> Asr {
        if self.kind == EngineKind::Interleaved { Asr::Builtin } else { Asr::None }
    }
}

/// The language of a tag such as `en-GB`.
fn language(tag: &str) -> String {
    tag.split(['-', '_']).next().unwrap_or(tag).to_lowercase()
}

pub struct Engines {
    /// The one that `--engine` names comes first.
    pub all: Vec<Arc<Named>>,
    /// The built-in interleaved engine, which may be one of `all`.
    fallback: Option<Arc<Named>>,
    /// By duty.
    transcribers: Vec<(Transcriber, Arc<Semaphore>)>,
    max_asr_calls: usize,
    settings: Settings,
}

fn source(settings: &Settings, name: &str) -> Result<Source> {
    settings.table(name).and_then(|table| table.source(name)).with_context(|| format!("cannot use the engine {name:?}"))
}

/// Whether any call may want the built-in ASR. One that falls back from a remote engine does.
fn needs_transcriber(settings: &Settings, sources: &[Source], serving: bool) -> bool {
    let wants = |source: &Source| match source {
        Source::Local(local) => local.kind == EngineKind::Interleaved,
        Source::Sidecar { .. } | Source::Vllm { .. } => serving,
    };
    settings.asr.map_or(sources.iter().any(wants), |asr| matches!(asr, AsrKind::Whisper | AsrKind::Sherpa))
}

impl Engines {
    /// Downloads what [`Self::load`] would for a server.
    pub fn pull(settings: &Settings, names: &[&str]) -> Result<()> {
        let sources = names.iter().map(|name| source(settings, name)).collect::<Result<Vec<_>>>()?;
        for source in &sources {
            if let Source::Local(local) = source {
                engine::pull(local)?;
            }
        }
        let pull = || builtin::pull(settings).with_context(|| format!("cannot pull `{}`", settings.asr_model));
        if needs_transcriber(settings, &sources, true) { pull() } else { Ok(()) }
    }

    /// A server's live calls need a fallback, and may have shadows.
    pub fn load(settings: Settings, names: &[&str], serving: bool) -> Result<Self> {
        let sources = names.iter().map(|name| source(&settings, name)).collect::<Result<Vec<_>>>()?;
        let (threads, duties) = (settings.threads(), if serving && names.len() > 1 { 2 } else { 1 });
        let crews = |names: [&'static str; 2]| {
            let crew = move |(name, gives_way)| Crew {
                name,
                workers: threads,
                width: 1,
                max_batch: 1,
                capacity: 0,
                gives_way,
            };
            names.into_iter().zip([false, true]).take(duties).map(crew)
        };
        let limit =
            |given: Option<u32>, per_thread: usize| given.map_or(MAX_CALLS.min(threads * per_thread), |n| n as usize);
        let jobs = JOBS_PER_CALL * limit(settings.max_calls, REMOTE_CALLS_PER_THREAD);
        let named = |name: &str, source: Source| -> Result<Arc<Named>> {
            let (backend, kind, per_thread) = match source {
                Source::Local(local) => {
                    let engine = engine::load(&local, Arithmetic::choose(&settings)?)?;
                    let start = |crew| Batcher::start(engine.clone(), Crew { capacity: jobs, ..crew });
                    let batchers = crews(["engine", "shadow"]).map(start).collect::<Result<_>>()?;
                    let per_thread = engine.info().calls_per_thread.unwrap_or(1);
                    (Backend::Local(engine, batchers), local.kind, per_thread)
                }
                Source::Sidecar { url, token, engine } => {
                    let remote = Remote::new(&url, token.as_ref(), settings.tls_ca.as_deref())?;
                    (Backend::Sidecar(remote, engine), EngineKind::DualHead, REMOTE_CALLS_PER_THREAD)
                }
                Source::Vllm { url, token, model, delay_ms } => {
                    let server = Vllm::new(&url, token.as_ref(), model, delay_ms)?;
                    (Backend::Vllm(server), EngineKind::DualHead, REMOTE_CALLS_PER_THREAD)
                }
            };
            let rules = if name == BUILTIN { Rules::of(kind) } else { rules(&settings, name, kind)? };
            let capacity = limit(settings.max_calls, per_thread);
            let places = [(); 2].map(|()| Arc::new(Semaphore::new(capacity)));
            Ok(Arc::new(Named { name: name.into(), backend, kind, rules, capacity, places }))
        };
        let all =
            names.iter().zip(&sources).map(|(name, source)| named(name, source.clone())).collect::<Result<Vec<_>>>()?;
        all[0].check_language(settings.language())?;
        let same =
            sources.iter().position(|source| matches!(source, Source::Local(local) if *local == Local::fallback()));
        let fallback =
            || same.map_or_else(|| named(BUILTIN, Source::Local(Local::fallback())), |at| Ok(all[at].clone()));
        let fallback = serving.then(fallback).transpose()?;

        let (mut transcribers, max_asr_calls) = (Vec::new(), limit(settings.max_asr_calls, ASR_CALLS_PER_THREAD));
        for crew in crews(["asr", "shadow-asr"]).filter(|_| needs_transcriber(&settings, &sources, serving)) {
            let crew = Crew { capacity: jobs, ..crew };
            let transcriber = match transcribers.first() {
                Some((first, _)) => Transcriber::with_crew(first, crew)?,
                None => Transcriber::start(&settings, crew)?,
            };
            transcribers.push((transcriber, Arc::new(Semaphore::new(max_asr_calls))));
        }
        Ok(Self { all, fallback, transcribers, max_asr_calls, settings })
    }

    pub async fn warm_up_asr(&self) -> Result<()> {
        let Some((transcriber, _)) = self.transcribers.first() else { return Ok(()) };
        let mut recognizer = BuiltinRecognizer::new(transcriber.clone(), &language(self.settings.language()), true)?;
        recognizer.hear(&[0.0; CHUNK_SAMPLES], Cue { voiced: true, ..Cue::default() });
        recognizer.flush(&[]);
        recognizer.ready().await
    }

    pub fn find(&self, name: &str) -> Result<&Arc<Named>, CallError> {
        self.all.iter().find(|engine| *engine.name == *name).ok_or_else(|| {
            let (name, known) = (name.chars().take(40).collect::<String>(), self.names().join(", "));
            CallError::Invalid(format!("this server has no engine {name:?}, only {known}"))
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.all.iter().map(|engine| engine.name.to_string()).collect()
    }

    pub fn max_calls(&self) -> usize {
        self.all.iter().map(|engine| engine.capacity).max().expect("there is an engine")
    }

    /// The engines in this process.
    pub fn local(&self) -> impl Iterator<Item = &Arc<Named>> {
        self.all.iter().chain(&self.fallback).filter(|engine| matches!(engine.backend, Backend::Local(..)))
    }

    /// Whether a call on this engine could go to another.
    pub fn has_other_than(&self, name: &str) -> bool {
        self.all.iter().chain(&self.fallback).any(|engine| *engine.name != *name)
    }

    /// Shadows may be starved, and are not asked.
    pub fn is_alive(&self) -> bool {
        let is_alive = |engine: &Arc<Named>| matches!(&engine.backend, Backend::Local(_, batchers) if batchers[0].longest_step() < STUCK);
        self.local().all(is_alive) && self.transcribers.first().is_none_or(|(asr, _)| asr.longest_step() < STUCK)
    }

    pub fn describe(&self) -> Description {
        let first = &self.all[0];
        let (model, precision, languages) = match &first.backend {
            Backend::Local(engine, _) => {
                let info = engine.info();
                (info.model.clone(), info.arithmetic.precision().into(), info.languages.clone())
            }
            Backend::Vllm(server) => (server.model.clone(), String::new(), Vec::new()),
            Backend::Sidecar(..) => Default::default(),
        };
        let (engine, default_asr) =
            (first.name.to_string(), self.settings.asr.map_or(first.default_asr(), Asr::from).into());
        Description {
            engine,
            model,
            precision,
            languages,
            default_asr,
            engines: self.names(),
            ..Description::default()
        }
    }

    /// A lane that takes `call` over from where it stands, if the engine has room.
    pub fn open(&self, engine: &Named, duty: Duty, call: &CallConfig, standing: &Standing) -> Result<Lane, CallError> {
        engine.check_language(&call.language)?;
        let full = |_| CallError::Full(engine.capacity, "calls");
        let place = engine.places[duty as usize].clone().try_acquire_owned().map_err(full)?;
        let asr = if call.asr() == Asr::Unspecified { engine.default_asr() } else { call.asr() };
        let mut lane = self.lane(engine, duty, call, asr, standing)?;
        lane.hold(place);
        Ok(lane)
    }

    /// It is never full. With no room in the built-in ASR, or in another language, it goes by the sound alone.
    pub fn open_fallback(&self, call: &CallConfig, standing: &Standing) -> Option<Lane> {
        let engine = self.fallback.as_ref()?;
        let lane = |asr| self.lane(engine, Duty::Decide, call, asr, standing).ok();
        lane(if call.asr() == Asr::Unspecified { Asr::Builtin } else { call.asr() }).or_else(|| lane(Asr::None))
    }

    fn lane(
        &self,
        engine: &Named,
        duty: Duty,
        call: &CallConfig,
        asr: Asr,
        standing: &Standing,
    ) -> Result<Lane, CallError> {
        // A local engine's background work may wait any time, and nothing is behind the fallback.
        let live = Duration::from_millis(self.settings.engine_timeout_ms);
        let is_fallback = self.fallback.as_ref().is_some_and(|fallback| fallback.name == engine.name);
        let local = Patience { live: if is_fallback { Duration::MAX } else { live }, otherwise: Duration::MAX };
        let (remote, name) =
            (Patience { live, otherwise: if call.recorded { STUCK } else { live } }, engine.name.clone());
        let (language, mut asr_place) = (language(&call.language), None);
        let mut pipeline = |lag_ms, warm| -> Result<_, CallError> {
            let recognizer: Box<dyn Recognizer> = if asr == Asr::Builtin {
                let (transcriber, places) = self.transcribers.get(duty as usize).ok_or(CallError::NoAsr)?;
                let full = |_| CallError::Full(self.max_asr_calls, "calls that use the built-in ASR");
                asr_place = Some(places.clone().try_acquire_owned().map_err(full)?);
                Box::new(BuiltinRecognizer::new(transcriber.clone(), &language, call.recorded)?)
            } else {
                Box::new(NoText)
            };
            let reads = engine.kind == EngineKind::Interleaved && engine.check_language(&call.language).is_ok();
            let (reads_text, own_asr) = (reads && asr != Asr::None, asr == Asr::Builtin);
            let plan = Plan {
                rules: engine.rules.clone(),
                timeout_ms: self.settings.turn_timeout_ms,
                lag_ms,
                reads_text,
                own_asr,
            };
            Ok((Some(Pipeline::new(plan, recognizer, standing, warm).into()), reads_text))
        };
        let mut lane = match &engine.backend {
            Backend::Local(model, batchers) => {
                let (pipeline, reads_text) = pipeline(model.info().lag_ms, true)?;
                let session = Some(model.clone().open(if reads_text { asr } else { Asr::None }, &language));
                let observer = Batched { batcher: batchers[duty as usize].clone(), session };
                Lane::start(name, Observed { observer, pipeline }, local)
            }
            Backend::Vllm(server) => {
                let (pipeline, _) = pipeline(server.lag_ms(), false)?;
                Lane::start(name, Observed { observer: server.stream(), pipeline }, remote)
            }
            Backend::Sidecar(server, its_engine) => {
                let CallConfig { audio, asr, recorded, .. } = *call;
                let (engine, language, routing_key) =
                    (its_engine.clone(), call.language.clone(), call.routing_key.clone());
                let config =
                    CallConfig { audio, asr, recorded, engine, language, routing_key, ..CallConfig::default() };
                Lane::start(name, Relay::new(server.clone(), config), remote)
            }
        };
        asr_place.into_iter().for_each(|place| lane.hold(place));
        Ok(lane)
    }
}

/// The rules of this kind, with the constants that the config gives the engine.
pub fn rules(settings: &Settings, name: &str, kind: EngineKind) -> Result<Rules> {
    let constants = settings.table(name)?.policy;
    let rules = Rules::of(kind).with(constants.iter().map(|(name, &value)| (name.as_str(), value as f32)));
    rules.with_context(|| format!("cannot use the engine {name:?}"))
}

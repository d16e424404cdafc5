//! The engines that a server has, the built-in ASR that they share, and the fallback behind them.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};

use super::{
    CallError,
    intake::Chunk,
    lane::{Lane, Order},
    named::{Named, REMOTE_CALLS_PER_THREAD, language},
    places::{Duty, Places},
    standing::Standing,
};
use crate::{
    asr::{
        Cue, Recognizer,
        builtin::{self, BuiltinRecognizer, Transcriber},
    },
    audio::{CHUNK_MS, CHUNK_SAMPLES},
    config::{AsrKind, BUILTIN, Local, Settings, Source},
    engine,
    proto::{Asr, CallConfig, Description},
    workers::Crew,
};

/// The default limit, at which a thread is about half busy: see `docs/results.md`.
const ASR_CALLS_PER_THREAD: usize = 12;
/// Room in the workers' queues for each call: its jobs, and cancelled ones not yet skipped.
const JOBS_PER_CALL: usize = 16;
/// No batch takes nearly this long on a machine that is working.
const STUCK: Duration = Duration::from_secs(30);

pub struct Engines {
    /// The one that `--engine` names comes first.
    all: Vec<Arc<Named>>,
    /// The built-in interleaved engine, which may be one of `all`.
    fallback: Option<Arc<Named>>,
    /// One for each duty, or none.
    transcribers: Vec<Transcriber>,
    asr_places: Places,
    timeout: Duration,
}

fn sources(settings: &Settings, names: &[&str]) -> Result<Vec<Source>> {
    let source = |name| settings.table(name)?.source(name);
    names.iter().map(|name| source(name).with_context(|| format!("cannot use the engine {name:?}"))).collect()
}

/// Whether any call may want the built-in ASR. One that falls back from a remote engine does.
fn needs_transcriber(settings: &Settings, sources: &[Source], serving: bool) -> bool {
    let wants = |source: &Source| match source {
        Source::Local(local) => local.kind.reads_text(),
        Source::Sidecar { .. } | Source::Vllm { .. } => serving,
    };
    settings.asr.map_or(sources.iter().any(wants), |asr| matches!(asr, AsrKind::Whisper | AsrKind::Sherpa))
}

/// Threads by these names, for deciders and perhaps for shadows.
fn crews(settings: &Settings, names: [&'static str; 2], shadows: bool) -> Vec<Crew> {
    let capacity = JOBS_PER_CALL * settings.limit(settings.max_calls, REMOTE_CALLS_PER_THREAD);
    let crew = Crew { name: names[0], workers: settings.threads(), width: 1, max_batch: 1, capacity, gives_way: false };
    [crew].into_iter().chain(shadows.then_some(Crew { name: names[1], gives_way: true, ..crew })).collect()
}

impl Engines {
    /// Downloads what [`Self::load`] would for a server.
    pub fn pull(settings: &Settings, names: &[&str]) -> Result<()> {
        let sources = sources(settings, names)?;
        for source in &sources {
            if let Source::Local(local) = source {
                engine::pull(local)?;
            }
        }
        let pull = || builtin::pull(settings).with_context(|| format!("cannot pull `{}`", settings.asr_model));
        if needs_transcriber(settings, &sources, true) { pull() } else { Ok(()) }
    }

    /// A server's live calls need a fallback, and may have shadows.
    pub fn load(settings: &Settings, names: &[&str], serving: bool) -> Result<Self> {
        let (sources, shadows) = (sources(settings, names)?, serving && names.len() > 1);
        let load = |name, source| Named::load(name, source, settings, &crews(settings, ["engine", "shadow"], shadows));
        let all: Vec<Arc<Named>> =
            names.iter().zip(&sources).map(|(name, source)| Ok(load(name, source)?.into())).collect::<Result<_>>()?;
        all[0].check_language(settings.language())?;
        let builtin = Source::Local(Local::fallback());
        let fallback = match sources.iter().position(|source| *source == builtin) {
            Some(at) => Some(all[at].clone()),
            None => serving.then(|| load(BUILTIN, &builtin)).transpose()?.map(Arc::new),
        };
        let transcribers = match needs_transcriber(settings, &sources, serving) {
            true => Transcriber::start(settings, &crews(settings, ["asr", "shadow-asr"], shadows))?,
            false => Vec::new(),
        };
        let asr_calls = settings.limit(settings.max_asr_calls, ASR_CALLS_PER_THREAD);
        let asr_places = Places::new(asr_calls, "calls that use the built-in ASR");
        Ok(Self { all, fallback, transcribers, asr_places, timeout: Duration::from_millis(settings.engine_timeout_ms) })
    }

    fn with_fallback(&self) -> impl Iterator<Item = &Arc<Named>> {
        self.all.iter().chain(&self.fallback)
    }

    /// Runs a chunk through each model in this process, so that the first call finds their memory in place.
    pub async fn warm_up(&self, language: &str) -> Result<()> {
        let call = CallConfig { language: language.into(), recorded: true, ..CallConfig::default() };
        for engine in self.with_fallback().filter(|engine| engine.longest_step().is_some()) {
            let mut lane = engine.lane(Duty::Decide, &call, &Standing::default(), None, Duration::MAX);
            lane.send(Order::Decide(
                Chunk { audio: vec![0.0; CHUNK_SAMPLES], audio_ms: CHUNK_MS, ..Chunk::default() }.into(),
            ));
            lane.answer().await?;
        }
        if self.transcribers.is_empty() {
            return Ok(());
        }
        let mut recognizer = self.recognizer(Duty::Decide, &call)?;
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

    fn names(&self) -> Vec<String> {
        self.all.iter().map(|engine| engine.name.to_string()).collect()
    }

    pub fn max_calls(&self) -> usize {
        self.all.iter().map(|engine| engine.places.limit).max().expect("there is an engine")
    }

    /// Whether a call on this engine could go to another.
    pub fn has_other_than(&self, name: &str) -> bool {
        self.with_fallback().any(|engine| *engine.name != *name)
    }

    pub fn is_alive(&self) -> bool {
        let steps = self.with_fallback().filter_map(|engine| engine.longest_step());
        steps.chain(self.transcribers.first().map(Transcriber::longest_step)).all(|step| step < STUCK)
    }

    /// `asr` is the server's own setting.
    pub fn describe(&self, asr: Asr) -> Description {
        let default_asr =
            if asr == Asr::Unspecified { self.all[0].asr(asr, !self.transcribers.is_empty()) } else { asr }.into();
        Description { default_asr, engines: self.names(), ..self.all[0].describe() }
    }

    fn recognizer(&self, duty: Duty, call: &CallConfig) -> Result<Box<dyn Recognizer>, CallError> {
        let transcriber = self.transcribers.get(duty as usize).ok_or(CallError::NoAsr)?;
        Ok(Box::new(BuiltinRecognizer::new(transcriber.clone(), &language(&call.language), call.recorded)?))
    }

    /// A lane that takes `call` over from where it stands, if there is room.
    pub fn open(&self, engine: &Named, duty: Duty, call: &CallConfig, standing: &Standing) -> Result<Lane, CallError> {
        engine.check_language(&call.language)?;
        let asr = engine.asr(call.asr(), duty == Duty::Decide && !self.transcribers.is_empty());
        let recognizer = (asr == Asr::Builtin).then(|| self.recognizer(duty, call)).transpose()?;
        let asr_place = recognizer.as_ref().map(|_| self.asr_places.take(duty)).transpose()?;
        let place = engine.places.take(duty)?;
        let is_fallback = self.fallback.as_ref().is_some_and(|fallback| fallback.name == engine.name);
        let mut lane =
            engine.lane(duty, call, standing, recognizer, if is_fallback { Duration::MAX } else { self.timeout });
        lane.places.extend(asr_place.into_iter().chain([place]));
        Ok(lane)
    }

    /// It takes no place and has no deadline, since late decisions and late words are better than none.
    pub fn open_fallback(&self, call: &CallConfig, standing: &Standing) -> Option<Lane> {
        let engine = self.fallback.as_ref()?;
        let recognizer =
            (engine.asr(call.asr(), true) == Asr::Builtin).then(|| self.recognizer(Duty::Decide, call).ok());
        Some(engine.lane(Duty::Decide, call, standing, recognizer.flatten(), Duration::MAX))
    }
}

//! Calls: admitting them, running them on the shared models, and publishing their decisions.

mod batcher;
mod call;
mod error;
mod feed;
mod pipeline;
mod switchboard;

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
pub use error::CallError;
pub use feed::Subscription;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::{Stream, StreamExt};

use self::{batcher::Batcher, call::Call, pipeline::Pipeline, switchboard::Switchboard};
use crate::{
    asr::{
        ClientText, NoText, Recognizer,
        whisper::{Transcriber, Whisper, WhisperRecognizer},
    },
    audio::CHUNK_MS,
    config::{AsrKind, Settings},
    engine::{self, Engine, interleaved::RELEASED_ID},
    hub::ModelFiles,
    nn::Arithmetic,
    proto::{Asr, CallConfig, CallRequest, Decision, Description, SubscribeRequest, call_request::Input},
};

const CONFIG_WAIT: Duration = Duration::from_secs(10);
/// Decisions waiting for their caller. When it is full, that call stops reading its input.
const DECISION_QUEUE: usize = 64;
/// Room in the workers' queues for each call: its jobs, and cancelled ones not yet skipped.
const JOBS_PER_CALL: usize = 16;

/// A call's decisions. An error is the last item.
pub type Decisions = mpsc::Receiver<Result<Decision, CallError>>;

pub struct Runtime {
    settings: Settings,
    engine: Arc<dyn Engine>,
    batcher: Batcher,
    whisper: Option<Transcriber>,
    switchboard: Arc<Switchboard>,
}

impl Runtime {
    /// Loads the models, downloading any that are missing, and starts their threads.
    pub fn load(settings: Settings) -> Result<Self> {
        let engine = engine::load(&settings)?;
        language(&*engine, settings.language())?;
        let (threads, jobs) = (settings.threads(), settings.max_calls as usize * JOBS_PER_CALL);
        let whisper = if settings.asr() == AsrKind::Whisper {
            let arithmetic = Arithmetic::choose(&settings)?;
            let model = ModelFiles::new(&settings.asr_model).and_then(|files| Whisper::load(&files, arithmetic));
            let model = model
                .with_context(|| format!("cannot load `{}` (`--asr none` needs no download)", settings.asr_model))?;
            Some(Transcriber::start(model, threads, jobs)?)
        } else {
            None
        };
        Ok(Self {
            batcher: Batcher::start(engine.clone(), threads, jobs)?,
            switchboard: Arc::new(Switchboard::new(settings.max_calls as usize)),
            settings,
            engine,
            whisper,
        })
    }

    /// Downloads what [`Self::load`] would.
    pub fn pull(settings: &Settings) -> Result<()> {
        engine::pull(settings).with_context(|| format!("cannot pull `{}`", settings.model))?;
        if settings.asr() == AsrKind::Whisper {
            let fetched = ModelFiles::new(&settings.asr_model).and_then(|files| files.fetch(&Whisper::FILES));
            fetched.with_context(|| format!("cannot pull `{}`", settings.asr_model))?;
        }
        Ok(())
    }

    /// Admits a call on its first message, and runs the rest in the background.
    pub async fn call<S>(&self, mut requests: S) -> Result<Decisions, CallError>
    where
        S: Stream<Item = Result<CallRequest, CallError>> + Send + Unpin + 'static,
    {
        let first = timeout(CONFIG_WAIT, requests.next()).await.map_err(|_| CallError::NoConfig(CONFIG_WAIT))?;
        let Some(CallRequest { input: Some(Input::Config(config)) }) = first.transpose()? else {
            return Err(CallError::Invalid("a call's first message must be its config".into()));
        };
        let pipeline = self.pipeline(&config)?;
        let line = self.switchboard.connect(config.call_id)?;
        let stall = (!config.recorded).then(|| Duration::from_millis(self.settings.stall_ms));
        let (sender, decisions) = mpsc::channel(DECISION_QUEUE);
        tokio::spawn(
            Call::new(pipeline, line, self.engine.info().name, self.batcher.clone(), sender, stall).run(requests),
        );
        Ok(decisions)
    }

    fn pipeline(&self, config: &CallConfig) -> Result<Pipeline, CallError> {
        let tag = if config.language.is_empty() { self.settings.language() } else { &config.language };
        let language = language(&*self.engine, tag)?;
        let asr = match error::known(config.asr, "asr")? {
            Asr::Unspecified => self.settings.asr().into(),
            chosen => chosen,
        };
        let recognizer: Box<dyn Recognizer> = match asr {
            Asr::Builtin => {
                let whisper = self.whisper.clone().ok_or(CallError::NoWhisper)?;
                Box::new(WhisperRecognizer::new(whisper, &language, config.recorded)?)
            }
            Asr::Client => Box::new(ClientText::default()),
            Asr::None | Asr::Unspecified => Box::new(NoText),
        };
        Pipeline::new(config, &self.settings, asr, recognizer, self.engine.clone().open(asr, &language))
    }

    pub fn subscribe(&self, request: SubscribeRequest) -> Result<Subscription, CallError> {
        self.switchboard.subscribe(request)
    }

    pub fn describe(&self) -> Description {
        let info = self.engine.info();
        Description {
            version: env!("CARGO_PKG_VERSION").into(),
            engine: info.name.into(),
            model: info.model.clone(),
            precision: info.arithmetic.precision().into(),
            languages: info.languages.clone(),
            default_asr: Asr::from(self.settings.asr()).into(),
            chunk_ms: CHUNK_MS as u32,
            max_calls: self.settings.max_calls,
            active_calls: self.switchboard.active_calls() as u32,
        }
    }
}

/// The language of a tag such as `en-GB`, if the engine knows it.
fn language(engine: &dyn Engine, tag: &str) -> Result<String, CallError> {
    let (info, language) = (engine.info(), tag.split(['-', '_']).next().unwrap_or(tag).to_lowercase());
    if info.languages.contains(&language) {
        return Ok(language);
    }
    Err(CallError::Invalid(format!(
        "the model `{}` knows {}, not {:?}; `--model {RELEASED_ID}` knows en and zh",
        info.model,
        info.languages.join(" and "),
        tag.chars().take(40).collect::<String>(),
    )))
}

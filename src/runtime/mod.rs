//! Calls: admitting them, running them on the shared models, and publishing their decisions.

mod batcher;
mod call;
mod error;
mod feed;
mod pace;
mod pipeline;
mod switchboard;

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
pub use error::CallError;
pub use feed::Subscription;
pub use switchboard::SUBSCRIBERS_PER_CALL;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_stream::{Stream, StreamExt};

use self::{batcher::Batcher, call::Call, pipeline::Pipeline, switchboard::Switchboard};
use crate::{
    asr::{
        ClientText, Cue, NoText, Recognizer,
        builtin::{self, BuiltinRecognizer, Transcriber},
    },
    audio::{CHUNK_MS, CHUNK_SAMPLES, SAMPLE_RATE},
    config::{MAX_CALLS, Settings},
    engine::{self, Engine, interleaved::RELEASED_ID},
    metrics::METRICS,
    proto::{
        Asr, AudioFormat, CallConfig, CallRequest, Decision, Description, Encoding, SubscribeRequest,
        call_request::Input,
    },
};

const CONFIG_WAIT: Duration = Duration::from_secs(10);
/// Decisions waiting for their caller. When it is full, that call stops reading its input.
const DECISION_QUEUE: usize = 64;
/// Room in the workers' queues for each call: its jobs, and cancelled ones not yet skipped.
const JOBS_PER_CALL: usize = 16;
/// The default limits, at which a thread is about half busy: see `docs/results.md`.
const CALLS_PER_THREAD: usize = 128;
const ASR_CALLS_PER_THREAD: usize = 12;
/// No batch takes nearly this long on a machine that is working.
const STUCK: Duration = Duration::from_secs(30);
/// How long calls that are told to end have to do it.
const STOP_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Phase {
    Serving,
    /// New calls are refused.
    Draining,
    /// Open calls are ended.
    Stopping,
    Closed,
}

/// A call's decisions. An error is the last item.
pub type Decisions = mpsc::Receiver<Result<Decision, CallError>>;

pub struct Runtime {
    settings: Settings,
    engine: Arc<dyn Engine>,
    batcher: Batcher,
    transcriber: Option<Transcriber>,
    switchboard: Arc<Switchboard>,
    phase: watch::Sender<Phase>,
}

impl Runtime {
    /// Loads the models, downloading any that are missing, and starts their threads.
    pub fn load(settings: Settings) -> Result<Self> {
        let engine = engine::load(&settings)?;
        language(&*engine, settings.language())?;
        let threads = settings.threads();
        let limit =
            |given: Option<u32>, per_thread: usize| given.map_or(MAX_CALLS.min(threads * per_thread), |n| n as usize);
        let max_calls = limit(settings.max_calls, if engine.info().wide { 1 } else { CALLS_PER_THREAD });
        let switchboard = Switchboard::new(max_calls, limit(settings.max_asr_calls, ASR_CALLS_PER_THREAD));
        let jobs = max_calls * JOBS_PER_CALL;
        Ok(Self {
            transcriber: Transcriber::start(&settings, jobs)?,
            batcher: Batcher::start(engine.clone(), threads, jobs)?,
            switchboard: switchboard.into(),
            phase: watch::Sender::new(Phase::Serving),
            settings,
            engine,
        })
    }

    /// Downloads what [`Self::load`] would.
    pub fn pull(settings: &Settings) -> Result<()> {
        engine::pull(settings).with_context(|| format!("cannot pull `{}`", settings.model))?;
        builtin::pull(settings).with_context(|| format!("cannot pull `{}`", settings.asr_model))
    }

    /// Runs a chunk through each model, so that the first call finds their memory in place.
    pub async fn warm_up(&self) -> Result<()> {
        let audio = Some(AudioFormat { encoding: Encoding::Pcm16.into(), sample_rate_hz: SAMPLE_RATE });
        let (mut pipeline, _) = self.pipeline(&CallConfig { audio, recorded: true, ..CallConfig::default() })?;
        pipeline.push_audio(&[0; 2 * CHUNK_SAMPLES])?;
        let (mut pipeline, _) = self.batcher.advance(pipeline.into()).await?;
        pipeline.recognizer.hear(&[0.0; CHUNK_SAMPLES], Cue { voiced: true, ..Cue::default() });
        pipeline.recognizer.flush(&[]);
        pipeline.recognizer.ready().await
    }

    pub fn is_alive(&self) -> bool {
        self.batcher.longest_step() < STUCK && self.transcriber.iter().all(|asr| asr.longest_step() < STUCK)
    }

    /// A full server is ready: to say otherwise would take the agent beside it out of service too.
    pub fn is_ready(&self) -> bool {
        *self.phase.borrow() == Phase::Serving && self.is_alive()
    }

    pub async fn reaches(&self, wanted: Phase) {
        let _ = self.phase.subscribe().wait_for(|&phase| phase >= wanted).await;
    }

    /// Refuses new calls, lets the open ones go on until `deadline`, and then ends them.
    pub async fn drain(&self, deadline: impl Future) {
        self.phase.send_replace(Phase::Draining);
        tokio::select! {
            () = self.switchboard.emptied() => {}
            _ = deadline => {}
        }
        self.phase.send_replace(Phase::Stopping);
        let _ = timeout(STOP_WAIT, self.switchboard.emptied()).await;
        self.phase.send_replace(Phase::Closed);
    }

    /// Admits a call on its first message, and runs the rest in the background.
    pub async fn call<S>(&self, mut requests: S) -> Result<Decisions, CallError>
    where
        S: Stream<Item = Result<CallRequest, CallError>> + Send + Unpin + 'static,
    {
        let (sender, decisions) = mpsc::channel(DECISION_QUEUE);
        let first = timeout(CONFIG_WAIT, requests.next()).await.unwrap_or(Some(Err(CallError::NoConfig(CONFIG_WAIT))));
        let call = first.transpose().and_then(|first| self.admit(first, sender)).inspect_err(|error| {
            let reason = match error {
                CallError::Full(..) => "full",
                CallError::Draining => "draining",
                _ => "invalid",
            };
            METRICS.calls_refused.with_label_values(&[reason]).inc();
        })?;
        tokio::spawn(call.run(requests, self.phase.subscribe()));
        Ok(decisions)
    }

    fn admit(
        &self,
        first: Option<CallRequest>,
        caller: mpsc::Sender<Result<Decision, CallError>>,
    ) -> Result<Call, CallError> {
        let Some(CallRequest { input: Some(Input::Config(config)) }) = first else {
            return Err(CallError::Invalid("a call's first message must be its config".into()));
        };
        if *self.phase.borrow() != Phase::Serving {
            return Err(CallError::Draining);
        }
        let (pipeline, asr) = self.pipeline(&config)?;
        let line = self.switchboard.connect(config.call_id, asr == Asr::Builtin)?;
        let stall = (!config.recorded).then(|| Duration::from_millis(self.settings.stall_ms));
        Ok(Call::new(pipeline, line, self.engine.info().name, self.batcher.clone(), caller, stall))
    }

    fn pipeline(&self, config: &CallConfig) -> Result<(Pipeline, Asr), CallError> {
        let tag = if config.language.is_empty() { self.settings.language() } else { &config.language };
        let language = language(&*self.engine, tag)?;
        let asr = match error::known(config.asr, "asr")? {
            Asr::Unspecified => self.settings.asr().into(),
            chosen => chosen,
        };
        let recognizer: Box<dyn Recognizer> = match asr {
            Asr::Builtin => {
                let transcriber = self.transcriber.clone().ok_or(CallError::NoAsr)?;
                Box::new(BuiltinRecognizer::new(transcriber, &language, config.recorded)?)
            }
            Asr::Client => Box::new(ClientText::default()),
            Asr::None | Asr::Unspecified => Box::new(NoText),
        };
        Ok((Pipeline::new(config, &self.settings, asr, recognizer, self.engine.clone().open(asr, &language))?, asr))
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
            max_calls: self.switchboard.max_calls as u32,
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

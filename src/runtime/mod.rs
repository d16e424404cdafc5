//! Calls: admitting them, running them on the shared models, and publishing their decisions.

mod batcher;
mod call;
mod echo;
mod engines;
mod error;
mod feed;
mod intake;
mod lane;
mod named;
mod pace;
mod pipeline;
mod places;
pub mod recording;
mod remote;
mod router;
mod shadow;
mod standing;
mod switchboard;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
pub use error::CallError;
pub use feed::Subscription;
pub use named::rules;
pub use remote::{Client, Remote, explain};
pub use switchboard::SUBSCRIBERS_PER_CALL;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_stream::{Stream, StreamExt};

use self::{
    call::Call,
    echo::Cancellers,
    engines::Engines,
    intake::Intake,
    lane::Lane,
    places::Duty,
    recording::Recorder,
    router::{Router, ranked},
    shadow::Shadow,
    standing::Standing,
    switchboard::Switchboard,
};
use crate::{
    audio::CHUNK_MS,
    config::Settings,
    metrics::METRICS,
    proto::{
        AgentChannel, Asr, CallConfig, CallRequest, Decision, Description, Routes, SetRoutesRequest, SubscribeRequest,
        SwitchRequest, call_request::Input,
    },
};

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
const CONFIG_WAIT: Duration = Duration::from_secs(10);
/// Decisions waiting for their caller. When it is full, that call stops reading its input.
const DECISION_QUEUE: usize = 64;
/// Shadows are shed when the server holds more than this share of its calls.
const SHADOW_LOAD: f64 = 0.75;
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

/// What a server has beyond the settings that every command shares.
#[derive(Default)]
pub struct Service {
    /// If it is empty, every call gets the engine of the settings.
    pub split: BTreeMap<String, u32>,
    pub shadow: Option<String>,
    /// The folder in which every call is recorded.
    pub record: Option<PathBuf>,
}

impl Service {
    /// The chosen engine, and then every other that the config or the routes name.
    fn engines<'a>(&'a self, settings: &'a Settings) -> Vec<&'a str> {
        let tables = settings.engines.iter().flat_map(|tables| tables.0.keys());
        let others = tables.chain(self.split.keys()).chain(&self.shadow).map(String::as_str);
        let others: BTreeSet<_> = others.filter(|&name| name != settings.engine()).collect();
        [settings.engine()].into_iter().chain(others).collect()
    }
}

/// What calls share.
struct Shared {
    engines: Engines,
    router: Router,
    switchboard: Arc<Switchboard>,
    phase: watch::Sender<Phase>,
    /// How long a live call may go without audio.
    stall: Duration,
}

impl Shared {
    fn has_room_for_shadows(&self) -> bool {
        self.switchboard.active_calls().saturating_sub(1) as f64 <= SHADOW_LOAD * self.switchboard.max_calls as f64
    }
}

pub struct Runtime {
    settings: Settings,
    shared: Arc<Shared>,
    cancellers: Cancellers,
    record: Option<PathBuf>,
}

impl Runtime {
    /// Loads the models, downloading any that are missing, and starts their threads. With no
    /// `service`, that is only the chosen engine.
    pub fn load(settings: Settings, service: Option<Service>) -> Result<Self> {
        let names = service.as_ref().map_or(vec![settings.engine()], |service| service.engines(&settings));
        let engines = Engines::load(&settings, &names, service.is_some())?;
        let (Service { mut split, shadow, record }, router) = (service.unwrap_or_default(), Router::default());
        if split.is_empty() {
            split.insert(settings.engine().into(), 1);
        }
        router.set(SetRoutesRequest { split: split.into_iter().collect(), shadow }, &engines)?;
        let (max_calls, phase) = (engines.max_calls(), watch::Sender::new(Phase::Serving));
        let (switchboard, stall) = (Switchboard::new(max_calls).into(), Duration::from_millis(settings.stall_ms));
        Ok(Self {
            shared: Shared { engines, router, switchboard, phase, stall }.into(),
            cancellers: Cancellers::start(&settings)?,
            settings,
            record,
        })
    }

    /// Downloads what a server with these settings would.
    pub fn pull(settings: &Settings) -> Result<()> {
        Engines::pull(settings, &Service::default().engines(settings))
    }

    pub async fn warm_up(&self) -> Result<()> {
        self.shared.engines.warm_up(self.settings.language()).await
    }

    pub fn is_alive(&self) -> bool {
        self.shared.engines.is_alive()
    }

    /// A full server is ready: to say otherwise would take the agent beside it out of service too.
    pub fn is_ready(&self) -> bool {
        *self.shared.phase.borrow() == Phase::Serving && self.is_alive()
    }

    pub async fn reaches(&self, wanted: Phase) {
        let _ = self.shared.phase.subscribe().wait_for(|&phase| phase >= wanted).await;
    }

    /// Refuses new calls, lets the open ones go on until `deadline`, and then ends them.
    pub async fn drain(&self, deadline: impl Future) {
        self.shared.phase.send_replace(Phase::Draining);
        tokio::select! {
            () = self.shared.switchboard.emptied() => {}
            _ = deadline => {}
        }
        self.shared.phase.send_replace(Phase::Stopping);
        let _ = timeout(STOP_WAIT, self.shared.switchboard.emptied()).await;
        self.shared.phase.send_replace(Phase::Closed);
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
        tokio::spawn(call.run(requests));
        Ok(decisions)
    }

    fn admit(
        &self,
        first: Option<CallRequest>,
        caller: mpsc::Sender<Result<Decision, CallError>>,
    ) -> Result<Call, CallError> {
        let Some(CallRequest { input: Some(Input::Config(mut config)) }) = first else {
            return Err(CallError::Invalid("a call's first message must be its config".into()));
        };
        if *self.shared.phase.borrow() != Phase::Serving {
            return Err(CallError::Draining);
        }
        if error::known::<Asr>(config.asr, "asr")? == Asr::Unspecified {
            config.set_asr(self.settings.asr());
        }
        if config.language.is_empty() {
            config.language = self.settings.language().into();
        }
        let (format, takes_text) = (config.audio.unwrap_or_default(), config.asr() == Asr::Client);
        let context = config.context.get_or_insert_default();
        context.eagerness.get_or_insert(self.settings.eagerness());
        let intake = Intake::new(format, *context, takes_text)?;
        let line = self.shared.switchboard.connect(&config.call_id)?;
        if config.routing_key.is_empty() {
            config.routing_key = line.id().into();
        }
        let (decider, shadow) = self.route(&config)?;
        Ok(Call {
            shared: self.shared.clone(),
            echo: (format.agent_channel() == AgentChannel::CancelEcho).then(|| self.cancellers.open()).transpose()?,
            recorder: self.record.as_deref().map(Recorder::start),
            standing: Standing::default(),
            conduct: Default::default(),
            fallback: false,
            caller: Some(caller),
            config,
            line,
            intake,
            decider,
            shadow,
        })
    }

    /// If the split's choice is full or lacks the language, the call gets its next.
    fn route(&self, config: &CallConfig) -> Result<(Lane, Option<Shadow>), CallError> {
        let (engines, routes) = (&self.shared.engines, self.shared.router.routes());
        let open = |name: &str, duty| engines.open(engines.find(name)?, duty, config, &Standing::default());
        let names =
            if config.engine.is_empty() { ranked(&routes.split, &config.routing_key) } else { vec![&*config.engine] };
        let decider = open(names[0], Duty::Decide)
            .or_else(|error| names[1..].iter().find_map(|name| open(name, Duty::Decide).ok()).ok_or(error))?;
        let is_callers = !config.shadow.is_empty();
        let name = if is_callers { &*engines.find(&config.shadow)?.name } else { &routes.shadow };
        if name.is_empty() || *name == *decider.engine || config.recorded {
            return Ok((decider, None));
        }
        let lane = self.shared.has_room_for_shadows().then(|| open(name, Duty::Shadow).ok()).flatten();
        METRICS.engines.shadows_shed.with_label_values(&[name]).inc_by(lane.is_none().into());
        Ok((decider, lane.map(|lane| Shadow::new(lane, is_callers))))
    }

    pub fn set_routes(&self, request: SetRoutesRequest) -> Result<Routes, CallError> {
        let routes = self.shared.router.set(request, &self.shared.engines)?;
        tracing::info!(split = ?routes.split, shadow = routes.shadow, "routes changed");
        Ok(routes)
    }

    /// Returns how many calls were told.
    pub fn switch(&self, SwitchRequest { call_id, engine }: SwitchRequest) -> Result<usize, CallError> {
        let calls = self.shared.switchboard.want_engine(&call_id, self.shared.engines.find(&engine)?)?;
        tracing::info!(engine, calls, "switching");
        Ok(calls)
    }

    pub fn subscribe(&self, request: SubscribeRequest) -> Result<Subscription, CallError> {
        self.shared.switchboard.subscribe(request)
    }

    pub fn describe(&self) -> Description {
        Description {
            version: env!("CARGO_PKG_VERSION").into(),
            chunk_ms: CHUNK_MS as u32,
            max_calls: self.shared.switchboard.max_calls as u32,
            active_calls: self.shared.switchboard.active_calls() as u32,
            routes: Some(self.shared.router.routes()),
            ..self.shared.engines.describe(self.settings.asr())
        }
    }
}

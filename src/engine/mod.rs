//! Models that watch a call and say what the user is doing.

pub mod dual_head;
pub mod interleaved;
pub mod projection;

use std::{any::Any, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{
    config::{BUILTIN, EngineKind, Local},
    hub::ModelFiles,
    nn::Arithmetic,
    proto::{Asr, ExpectedAnswer},
    turn::Observation,
};

/// One chunk of a call, with all that is known beside it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step<'a> {
    /// 160 ms at 16 kHz.
    pub audio: &'a [f32],
    /// The same of the agent, on a call that has its channel.
    pub agent_audio: Option<&'a [f32]>,
    pub audio_ms: u64,
    /// The ASR's hypothesis for the turn, if it has changed.
    pub hypothesis: Option<&'a str>,
    pub agent_speaking: bool,
    pub expected_answer: ExpectedAnswer,
    /// There is a turn, or a sound that may become one.
    pub listening: bool,
    /// A turn has ended since the last step, and the next hypothesis starts afresh.
    pub turn_over: bool,
}

#[derive(Clone, Debug)]
pub struct EngineInfo {
    pub model: String,
    pub arithmetic: Arithmetic,
    pub languages: Vec<String>,
    /// The calls that keep a thread about half busy: see `docs/results.md`. With `None`, one step
    /// is big enough to be worth all the threads.
    pub calls_per_thread: Option<usize>,
    /// How long after it is said the engine may still be writing a word.
    pub lag_ms: u64,
    /// It writes words that are fit for a backend to answer.
    pub transcribes: bool,
}

/// An engine's state for one call.
pub type Session = Box<dyn Any + Send>;

/// Weights that all calls share.
pub trait Engine: Send + Sync {
    fn info(&self) -> &EngineInfo;

    fn open(self: Arc<Self>, asr: Asr, language: &str) -> Session;

    /// Takes each of its sessions one chunk on. An engine may lag, or observe more often than
    /// once a chunk. An error is the model's fault, and is one for all of these calls.
    fn step(&self, calls: Vec<(&mut Session, Step)>) -> Result<Vec<Vec<Observation>>>;
}

/// The sessions as the type that their engine made them.
fn own<'a, 'b, S: Any>(calls: Vec<(&'a mut Session, Step<'b>)>) -> Vec<(&'a mut S, Step<'b>)> {
    calls.into_iter().map(|(session, step)| (session.downcast_mut().expect("this engine opened it"), step)).collect()
}

/// Read before the rest of a model's config, which a later version may lay out differently.
#[derive(Deserialize)]
struct Format {
    format_version: u32,
}

impl Format {
    fn check(&self, known: u32) -> Result<()> {
        let version = self.format_version;
        ensure!(version == known, "its format is version {version}, which needs a newer duplexd");
        Ok(())
    }
}

pub fn load(Local { kind, model, delay_ms }: &Local, arithmetic: Arithmetic) -> Result<Arc<dyn Engine>> {
    let load = || -> Result<Arc<dyn Engine>> {
        Ok(match kind {
            EngineKind::Interleaved => Arc::new(interleaved::Interleaved::load(model, arithmetic)?),
            EngineKind::DualHead => Arc::new(dual_head::DualHead::load(model, *delay_ms, arithmetic)?),
            EngineKind::Projection => Arc::new(projection::Projection::load(model, arithmetic)?),
        })
    };
    load().with_context(|| format!("cannot load the model `{model}`"))
}

/// Downloads what [`load`] would, without loading it.
pub fn pull(Local { kind, model, .. }: &Local) -> Result<()> {
    let pull = |files: ModelFiles| match kind {
        EngineKind::Interleaved => interleaved::pull(&files),
        EngineKind::DualHead => files.fetch(&dual_head::FILES),
        EngineKind::Projection => files.fetch(&projection::FILES),
    };
    if model == BUILTIN {
        return Ok(());
    }
    ModelFiles::new(model).and_then(pull).with_context(|| format!("cannot pull `{model}`"))
}

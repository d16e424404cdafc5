//! Models that watch a call and say what the user is doing.

pub mod interleaved;

use std::{any::Any, sync::Arc};

use anyhow::Result;

use crate::{
    config::{EngineKind, Settings},
    nn::Arithmetic,
    proto::{Asr, ExpectedAnswer},
    turn::Observation,
};

/// One chunk of a call, with all that is known beside it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step<'a> {
    /// 160 ms at 16 kHz.
    pub audio: &'a [f32],
    pub audio_ms: u64,
    /// The ASR's hypothesis for the turn, if it has changed.
    pub hypothesis: Option<&'a str>,
    pub agent_speaking: bool,
    pub expected_answer: ExpectedAnswer,
    /// There is a turn, or a sound that may become one.
    pub listening: bool,
}

#[derive(Clone, Debug)]
pub struct EngineInfo {
    pub name: &'static str,
    pub model: String,
    pub arithmetic: Arithmetic,
    pub languages: Vec<String>,
    /// One step is big enough to be worth all the threads, where a small model takes one a call.
    pub wide: bool,
}

/// Weights that all calls share.
pub trait Engine: Send + Sync {
    fn info(&self) -> &EngineInfo;

    fn open(self: Arc<Self>, asr: Asr, language: &str) -> Box<dyn Session>;

    /// Takes each of its sessions one chunk on. An engine may lag, or observe more often than
    /// once a chunk. An error is the model's fault, and ends all of these calls.
    fn step(&self, calls: Vec<(&mut dyn Session, Step)>) -> Result<Vec<Vec<Observation>>>;
}

/// An engine's state for one call.
pub trait Session: Any + Send {
    /// The turn is over, and the next hypothesis will start afresh.
    fn end_turn(&mut self);
}

pub fn load(settings: &Settings) -> Result<Arc<dyn Engine>> {
    match settings.engine {
        EngineKind::Interleaved => {
            Ok(Arc::new(interleaved::Interleaved::load(&settings.model, Arithmetic::choose(settings)?)?))
        }
    }
}

/// Downloads what [`load`] would, without loading it.
pub fn pull(settings: &Settings) -> Result<()> {
    match settings.engine {
        EngineKind::Interleaved => interleaved::pull(&settings.model),
    }
}

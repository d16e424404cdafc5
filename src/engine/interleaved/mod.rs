//! SoulX-Duplug's design (arXiv 2603.14877): a speech encoder, a projector, and a Qwen3 decoder
//! over `audio audio [text] <end> state` for each chunk, with the text taken from an ASR.
//!
//! The built-in and the released model differ in their encoder and their [`Rules`].

mod batch;
mod context;
pub(super) mod encoder;
mod load;
mod session;
pub(super) mod streaming;
mod vocabulary;
mod windowed;

use std::sync::Arc;

use anyhow::Result;
pub(super) use load::BUILTIN_WEIGHTS;
pub use load::{RELEASED_ID, pull};
pub use session::{InterleavedSession, Trace};
pub use vocabulary::Vocabulary;

use self::encoder::{Encoder, Projector};
use super::{Engine, EngineInfo, Session, Step, own};
use crate::{
    asr::Cleaning,
    nn::{Table, Transformer},
    proto::Asr,
    turn::Observation,
};

/// When the released model reads its ASR, and how long it may go without new words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Profile {
    /// The authors' server: only when the decoder expects text, and for 3 chunks.
    Service,
    /// The script behind the paper's figures: after any nonidle chunk too, and for 5.
    Offline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdicts {
    /// Every silent chunk is judged anew. The state that is fed back tells only whether a voice is
    /// or was heard, so no verdict is copied from the one before.
    Fresh,
    /// The predicted state is fed back, and a verdict comes once, as speech stops.
    Once(Profile),
}

/// How a model is driven.
#[derive(Clone, Debug)]
pub struct Rules {
    pub verdicts: Verdicts,
    pub cleaning: Cleaning,
    /// How many chunks back a revised word is repaired, by rolling the decoder back.
    pub revision_reach: usize,
    /// How many chunks a hypothesis covers, if it does not start where the turn does.
    pub hypothesis_window: Option<usize>,
    /// The level of the noise that a windowed encoder hears before the call begins.
    pub lead_in_noise: f32,
    /// Once the context has this many tokens, it is rebuilt from its last `kept_chunks`.
    pub max_tokens: usize,
    pub kept_chunks: usize,
    /// With no turn open, the context starts afresh after this many chunks.
    pub idle_chunks: usize,
}

pub struct Interleaved {
    pub rules: Rules,
    info: EngineInfo,
    encoder: Encoder,
    projector: Projector,
    decoder: Transformer,
    /// Scores the whole vocabulary, or for [`Verdicts::Fresh`], only as far as the states.
    embeddings: Table,
    vocabulary: Vocabulary,
}

impl Interleaved {
    pub fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }
}

impl Engine for Interleaved {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn open(self: Arc<Self>, asr: Asr, language: &str) -> Session {
        Box::new(InterleavedSession::new(self, asr, language))
    }

    fn step(&self, calls: Vec<(&mut Session, Step)>) -> Result<Vec<Vec<Observation>>> {
        Ok(self.trace(own(calls))?.into_iter().map(|trace| vec![trace.observation]).collect())
    }
}

//! Where a call's words come from, and how hypotheses become the text that an engine is fed.

pub mod builtin;
mod client;
mod delta;
mod transcript;
mod words;

use std::pin::Pin;

use anyhow::Result;
pub use client::ClientText;
pub use delta::{Delta, DeltaTracker};
pub use transcript::TurnText;
pub use words::{Cleaning, join_words};

use crate::{proto::Transcript, workers::Urgency};

/// What the engine made of a chunk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cue {
    pub voiced: bool,
    pub wants_text: bool,
    pub agent_speaking: bool,
    pub urgency: Urgency,
}

/// The text that enters with a chunk.
#[derive(Debug, Default)]
pub struct Recognized {
    pub results: Vec<Transcript>,
    /// Some more was due, and is not ready.
    pub late: bool,
}

/// A source of text that listens to a call. For each chunk the pipeline awaits `ready`, calls `take`, runs the
/// engine and calls `hear`. The defaults are those of one that has nothing to say.
pub trait Recognizer: Send {
    /// Whether the next chunk should wait for `ready`.
    fn is_awaited(&self) -> bool {
        false
    }

    /// Resolves when the next chunk's text has come, or on a live call, when it is overdue.
    /// This is where a failure of the source shows.
    fn ready(&mut self) -> Pin<Box<dyn Future<Output = Result<()>> + Send + '_>> {
        Box::pin(async { Ok(()) })
    }

    fn take(&mut self) -> Recognized {
        Recognized::default()
    }

    fn hear(&mut self, _chunk: &[f32], _cue: Cue) {}

    /// Whether words already spoken are still to come.
    fn is_pending(&self) -> bool {
        false
    }

    /// The turn is being cut short: all its text is due at once.
    fn flush(&mut self, _last_samples: &[f32]) {}

    /// Forgets the turn, and whatever text was still to come for it.
    fn end_turn(&mut self) {}
}

/// For a call with no ASR, or with the client's.
pub struct NoText;

impl Recognizer for NoText {}

//! What engines observe, the policy that turns it into states and events, and how those compare.

mod conduct;
mod floor;
mod micro_cf;
mod policy;
mod thresholds;

pub use conduct::{Conduct, Disagreement, Disagreements, Note};
pub use floor::Floor;
pub use policy::{Policy, Rules, Situation};

use crate::proto::Scores;

/// An engine's view of the call at one moment.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// The position in the input by which all the audio behind this had arrived.
    pub audio_ms: u64,
    pub scores: Scores,
    /// The words that the engine read or heard in this step.
    pub words: String,
    /// The engine hears words that it has not been given, and wants the ASR to run.
    pub wants_text: bool,
}

impl Observation {
    /// Whether the user is speaking, as against silent or making a noise.
    pub fn voiced(&self) -> bool {
        self.scores.voice > 0.5 && self.scores.idle < 0.5
    }
}

//! From a chunk of audio to the decoder's two audio embeddings.

use anyhow::Result;

use super::{
    Rules,
    streaming::{StreamingEncoder, StreamingState},
    windowed::WindowedEncoder,
};
use crate::nn::{Linear, Matrix, Weights};

/// Encoder frames of 20 ms are averaged in runs of this many.
pub const POOLED_FRAMES: usize = 4;
pub const CHUNK_FRAMES: usize = 2 * POOLED_FRAMES;

pub enum Encoder {
    Streaming(Box<StreamingEncoder>),
    Windowed(Box<WindowedEncoder>),
}

/// What an encoder keeps for one call.
pub struct Hearing {
    /// The samples that the next chunk needs from before it.
    pub(super) samples: Vec<f32>,
    pub(super) streaming: StreamingState,
}

pub struct Heard {
    /// Two rows.
    pub vectors: Matrix,
    /// From an encoder with a quantiser.
    pub codes: Vec<usize>,
    /// From an encoder with a voice activity head.
    pub voice: Option<f32>,
}

impl Encoder {
    pub fn start(&self, rules: &Rules) -> Hearing {
        match self {
            Self::Streaming(encoder) => encoder.start(),
            Self::Windowed(_) => WindowedEncoder::start(rules.lead_in_noise),
        }
    }

    pub fn hear(&self, hearing: &mut Hearing, chunk: &[f32]) -> Heard {
        hearing.samples.extend_from_slice(chunk);
        let heard = match self {
            Self::Streaming(encoder) => encoder.hear(&hearing.samples, &mut hearing.streaming),
            Self::Windowed(encoder) => encoder.hear(&hearing.samples),
        };
        hearing.samples.drain(..chunk.len());
        heard
    }
}

pub struct Projector([Linear; 3]);

impl Projector {
    pub fn load(weights: &Weights, inputs: usize, outputs: usize) -> Result<Self> {
        let inner = weights.height("linear1.weight")?;
        Ok(Self([
            Linear::load(&weights.at("linear1"), inner, inputs)?,
            Linear::load(&weights.at("linear2"), inner, inner)?,
            Linear::load(&weights.at("linear3"), outputs, inner)?,
        ]))
    }

    pub fn forward(&self, x: &Matrix) -> Matrix {
        let [first, second, third] = &self.0;
        third.forward(&second.forward(&first.forward(x).relu()).relu())
    }
}

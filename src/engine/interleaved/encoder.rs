//! From a chunk of audio to the decoder's two audio embeddings.

use anyhow::Result;

use super::{
    streaming::{StreamingEncoder, StreamingState},
    windowed::WindowedEncoder,
};
use crate::nn::{Linear, Matrix, Weights};

/// Encoder frames of 20 ms are averaged in runs of this many.
pub const POOLED_FRAMES: usize = 4;
pub const CHUNK_FRAMES: usize = 2 * POOLED_FRAMES;

const RELEASED_PROJECTOR_WIDTH: usize = 2048;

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

/// What a batch of calls sounded like.
pub struct Heard {
    /// Two rows for each call.
    pub vectors: Matrix,
    /// Two for each call, from an encoder with a quantiser.
    pub codes: Vec<usize>,
    /// One for each call, from an encoder with a voice activity head.
    pub voice: Vec<f32>,
}

impl Encoder {
    /// `lead_in_noise` is the level of what a windowed encoder hears before the call begins.
    pub fn start(&self, lead_in_noise: f32) -> Hearing {
        match self {
            Self::Streaming(encoder) => encoder.start(),
            Self::Windowed(_) => WindowedEncoder::start(lead_in_noise),
        }
    }

    /// Hears the next chunk of each call.
    pub fn hear(&self, calls: Vec<(&mut Hearing, &[f32])>) -> Heard {
        let (mut windows, mut states) = (Vec::new(), Vec::new());
        for (Hearing { samples, streaming }, chunk) in calls {
            let window = windows.push_mut([samples, chunk].concat());
            samples.copy_from_slice(&window[chunk.len()..]);
            states.push(streaming);
        }
        match self {
            Self::Streaming(encoder) => encoder.hear(&windows, &mut states),
            Self::Windowed(encoder) => encoder.hear(&windows),
        }
    }
}

pub struct Projector([Linear; 3]);

impl Projector {
    pub fn load(weights: &Weights, inputs: usize, outputs: usize) -> Result<Self> {
        let inner = weights.height("linear1.weight").unwrap_or(RELEASED_PROJECTOR_WIDTH);
        Ok(Self([
            Linear::load(&weights.at("linear1"), inner, inputs)?,
            Linear::load(&weights.at("linear2"), inner, inner)?,
            Linear::load(&weights.at("linear3"), outputs, inner)?,
        ]))
    }

    pub fn forward(&self, x: &Matrix) -> Matrix {
        let [first, second, third] = &self.0;
        third.forward(&second.forward_relu(&first.forward_relu(x)))
    }
}

//! X2-Turn's design (arXiv 2608.10878): a causal speech encoder, an adapter, and a decoder whose
//! input every 80 ms is an audio embedding plus its own last token. One head writes the next token.
//! The other reads the turn from the same hidden state, and is never fed back.

mod load;
mod reading;
mod stream;

use std::{ops::RangeInclusive, sync::Arc};

use anyhow::{Result, ensure};
pub use load::FILES;
pub use reading::{RELEASED_GAP_FRAMES, Reading};
pub use stream::{Frame, Stream};

use super::{Engine, EngineInfo, Session, Step, own};
use crate::{
    audio::Mel,
    nn::{Linear, Table, Transformer, whisper::Stem},
    proto::Asr,
    turn::Observation,
};

pub const FRAME_MS: u64 = 80;
/// `idle`, `noidle`, `speaking`, `turn_end`, `backchannel` and `uncertain`.
pub const CLASSES: usize = 6;
/// A frame needs this many samples from beyond its end. A call is made that much later, so that its
/// frames are complete when its chunks are.
pub const LOOK_AHEAD_SAMPLES: usize = 40;
pub const RELEASED_DELAY_FRAMES: RangeInclusive<usize> = 1..=30;

/// A delay in frames, if it is one that a model was trained for.
pub fn delay_frames(delay_ms: u64, trained: &RangeInclusive<usize>) -> Result<usize> {
    let (frames, [least, most]) = ((delay_ms / FRAME_MS) as usize, [trained.start(), trained.end()].map(|&n| n as u64));
    ensure!(
        delay_ms.is_multiple_of(FRAME_MS) && trained.contains(&frames),
        "its delay must be a multiple of {FRAME_MS} ms from {} to {}, not {delay_ms}",
        least * FRAME_MS,
        most * FRAME_MS
    );
    Ok(frames)
}

pub struct DualHead {
    info: EngineInfo,
    mel: Mel,
    mel_floor: f32,
    stem: Stem,
    encoder: Transformer,
    adapter: [Linear; 2],
    decoder: Transformer,
    /// The ASR head is tied to them.
    embeddings: Table,
    turn_head: Linear,
    /// The bytes of each token. Control tokens have none.
    pieces: Vec<Vec<u8>>,
    gap_frames: usize,
    /// A stream that has heard the silence before every call.
    primed: Stream,
}

impl DualHead {
    pub fn piece(&self, token: usize) -> &[u8] {
        self.pieces.get(token).map_or(&[], Vec::as_slice)
    }
}

impl Engine for DualHead {
    fn info(&self) -> &EngineInfo {
        &self.info
    }

    fn open(self: Arc<Self>, _: Asr, _: &str) -> Session {
        Box::new((self.stream(LOOK_AHEAD_SAMPLES), Reading::new(self.gap_frames, self.info.lag_ms)))
    }

    fn step(&self, calls: Vec<(&mut Session, Step)>) -> Result<Vec<Vec<Observation>>> {
        let mut calls = own::<(Stream, Reading)>(calls);
        let frames = self.hear(calls.iter_mut().map(|((stream, _), step)| (stream, step.audio)).collect());
        let observe = |(((_, reading), step), frames): ((&mut (_, Reading), Step), Vec<Frame>)| {
            frames.iter().for_each(|frame| reading.add(frame.classes(), self.piece(frame.token)));
            vec![reading.observe(step.audio_ms)]
        };
        Ok(calls.into_iter().zip(frames).map(observe).collect())
    }
}

//! From files and packets to 160 ms chunks at 16 kHz, and from those to mel frames.

mod chunker;
mod echo;
mod file;
mod levels;
mod likeness;
mod mel;
mod packets;

use std::ops::RangeInclusive;

pub use chunker::Chunker;
pub use echo::EchoCanceller;
pub use file::AudioFile;
pub use levels::AgentVoice;
pub use mel::{Mel, scale_log_mel};
pub use packets::{BadSample, PacketDecoder, encode_pcm16};

/// The rate that the models hear.
pub const SAMPLE_RATE: u32 = 16_000;
/// The rates that a call may declare.
pub const CALL_RATES: RangeInclusive<u32> = 8_000..=48_000;
pub const CHUNK_MS: u64 = 160;
pub const CHUNK_SAMPLES: usize = 2_560;

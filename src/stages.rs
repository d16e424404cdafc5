//! How long the process has spent in each stage of the models, over all calls and threads.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Encoder,
    Projector,
    Decoder,
    Head,
    Asr,
    Echo,
}

static NANOSECONDS: [AtomicU64; Stage::ALL.len()] = [const { AtomicU64::new(0) }; _];

impl Stage {
    pub const ALL: [Self; 6] = [Self::Encoder, Self::Projector, Self::Decoder, Self::Head, Self::Asr, Self::Echo];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        NANOSECONDS[self as usize].fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        result
    }

    pub fn spent(self) -> Duration {
        Duration::from_nanos(NANOSECONDS[self as usize].load(Relaxed))
    }
}

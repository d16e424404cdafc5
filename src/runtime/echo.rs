//! Echo is cancelled on threads of its own, once for all the engines on a call.

use anyhow::{Result, anyhow};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    CallError,
    intake::Chunk,
    places::{Duty, Places},
};
use crate::{
    audio::EchoCanceller,
    config::Settings,
    stages::Stage,
    workers::{Crew, Workers},
};

/// The default limit, at which a thread is about half busy: see `docs/results.md`.
const CALLS_PER_THREAD: usize = 64;

type Job = (Box<EchoCanceller>, Vec<Chunk>);

pub struct Cancellers {
    workers: Workers<Job>,
    places: Places,
}

impl Cancellers {
    pub fn start(settings: &Settings) -> Result<Self> {
        let (workers, capacity) = (settings.threads(), settings.limit(settings.max_calls, CALLS_PER_THREAD));
        let crew = Crew { name: "echo", workers, width: 1, max_batch: 1, capacity, gives_way: false };
        Ok(Self {
            workers: Workers::start(crew, cancel)?,
            places: Places::new(capacity, "calls whose echo is cancelled"),
        })
    }

    pub fn open(&self) -> Result<Echo, CallError> {
        Ok(Echo { workers: self.workers.clone(), canceller: None, _place: self.places.take(Duty::Decide)? })
    }
}

fn cancel(jobs: &mut [Job]) -> Vec<bool> {
    for (canceller, chunks) in &mut *jobs {
        for Chunk { audio, agent_audio, .. } in chunks {
            Stage::Echo.time(|| canceller.cancel(audio, agent_audio.as_deref().expect("the call has two channels")));
        }
    }
    vec![true; jobs.len()]
}

/// One call's canceller.
pub struct Echo {
    workers: Workers<Job>,
    /// Made with the first chunk, and away while a worker has it.
    canceller: Option<Box<EchoCanceller>>,
    _place: OwnedSemaphorePermit,
}

impl Echo {
    pub async fn cancel(&mut self, chunks: Vec<Chunk>) -> Result<Vec<Chunk>> {
        let urgency = chunks[0].urgency();
        let job = self.workers.run((self.canceller.take().unwrap_or_default(), chunks), urgency);
        let (canceller, chunks) = job.await.map_err(|_| anyhow!("the echo canceller has failed"))?;
        self.canceller = Some(canceller);
        Ok(chunks)
    }
}

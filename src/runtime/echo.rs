//! Echo is cancelled on threads of its own, once for all the engines on a call.

use anyhow::{Result, anyhow};

use super::intake::Chunk;
use crate::{
    audio::EchoCanceller,
    stages::Stage,
    workers::{Crew, Workers},
};

pub type Job = (Box<EchoCanceller>, Vec<Chunk>);

pub fn start_workers(threads: usize, max_calls: usize) -> Result<Workers<Job>> {
    let crew = Crew { name: "echo", workers: threads, width: 1, max_batch: 1, capacity: max_calls, gives_way: false };
    Workers::start(crew, |jobs: &mut [Job]| {
        for (canceller, chunks) in &mut *jobs {
            for Chunk { audio, agent_audio, .. } in chunks {
                Stage::Echo
                    .time(|| canceller.cancel(audio, agent_audio.as_deref().expect("the call has two channels")));
            }
        }
        vec![true; jobs.len()]
    })
}

pub struct Echo {
    workers: Workers<Job>,
    /// Away while a worker has it.
    canceller: Option<Box<EchoCanceller>>,
}

impl Echo {
    pub fn new(workers: Workers<Job>) -> Self {
        Self { workers, canceller: None }
    }

    pub async fn cancel(&mut self, chunks: Vec<Chunk>) -> Result<Vec<Chunk>> {
        let urgency = chunks[0].urgency();
        let job = self.workers.run((self.canceller.take().unwrap_or_default(), chunks), urgency);
        let (canceller, chunks) = job.await.map_err(|_| anyhow!("the echo canceller has failed"))?;
        self.canceller = Some(canceller);
        Ok(chunks)
    }
}

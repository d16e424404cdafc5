//! Runs the chunks of the calls that are ready through an engine together.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};

use super::{lane::Observer, pipeline::Pipeline};
use crate::{
    engine::{Engine, Session},
    workers::{Crew, Workers},
};

/// Larger batches are no cheaper for each call, and keep the first in them waiting.
const MAX_BATCH: usize = 16;
/// The most that one job does, so that a call with a backlog takes turns with the others.
const CHUNKS_PER_JOB: usize = 8;

struct Job {
    pipeline: Box<Pipeline>,
    session: Session,
    chunks: Result<usize>,
}

#[derive(Clone)]
pub struct Batcher(Workers<Job>);

impl Batcher {
    /// `crew` has a worker for each thread.
    pub fn start(engine: Arc<dyn Engine>, crew: Crew) -> Result<Self> {
        let (workers, width) =
            if engine.info().calls_per_thread.is_some() { (crew.workers, 1) } else { (1, crew.workers) };
        Ok(Self(Workers::start(Crew { workers, width, max_batch: MAX_BATCH, ..crew }, move |jobs| {
            step(&*engine, jobs)
        })?))
    }

    pub fn longest_step(&self) -> Duration {
        self.0.longest_step()
    }
}

/// A call's session of an engine in this process.
pub struct Batched {
    pub batcher: Batcher,
    /// Away while a worker has it, and lost if the engine fails.
    pub session: Option<Session>,
}

impl Observer for Batched {
    async fn advance(&mut self, pipeline: Box<Pipeline>) -> Result<Box<Pipeline>> {
        let urgency = pipeline.waiting().next_back().expect("there is a chunk to run").urgency();
        let session = self.session.take().expect("a lane ends when its engine fails");
        let job = self.batcher.0.run(Job { pipeline, session, chunks: Ok(0) }, urgency);
        let Job { pipeline, session, chunks } = job.await.map_err(|_| anyhow!("the engine has failed"))?;
        self.session = Some(session);
        chunks.map(|_| pipeline)
    }
}

fn step(engine: &dyn Engine, jobs: &mut [Job]) -> Vec<bool> {
    match engine.step(jobs.iter_mut().map(|job| (&mut job.session, job.pipeline.next_step())).collect()) {
        Ok(observed) => {
            for (job, observations) in jobs.iter_mut().zip(observed) {
                job.pipeline.follow(observations);
                job.chunks.iter_mut().for_each(|chunks| *chunks += 1);
            }
        }
        Err(error) => jobs.iter_mut().for_each(|job| job.chunks = Err(anyhow!("{error:#}"))),
    }
    jobs.iter().map(|job| !matches!(job.chunks, Ok(..CHUNKS_PER_JOB) if job.pipeline.can_advance())).collect()
}

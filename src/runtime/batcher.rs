//! Runs the chunks of the calls that are ready through an engine together.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};

use super::pipeline::Pipeline;
use crate::{
    engine::Engine,
    proto::Decision,
    workers::{Crew, Workers},
};

/// Larger batches are no cheaper for each call, and keep the first in them waiting.
const MAX_BATCH: usize = 16;
/// The most that one job does, so that a call with a backlog takes turns with the others.
const CHUNKS_PER_JOB: usize = 8;

struct Job {
    pipeline: Box<Pipeline>,
    chunks: usize,
    decisions: Result<Vec<Decision>>,
}

#[derive(Clone)]
pub struct Batcher(Workers<Job>);

impl Batcher {
    pub fn start(engine: Arc<dyn Engine>, threads: usize, capacity: usize) -> Result<Self> {
        let (workers, width) = if engine.info().wide { (1, threads) } else { (threads, 1) };
        let crew = Crew { name: "engine", workers, width, max_batch: MAX_BATCH, capacity };
        Ok(Self(Workers::start(crew, move |jobs| step(&*engine, jobs))?))
    }

    /// Runs the pipeline's next few chunks, stopping before one whose text must be waited for.
    /// After a failure the pipeline is in no state to go on, and is dropped.
    pub async fn advance(&self, pipeline: Box<Pipeline>) -> Result<(Box<Pipeline>, Vec<Decision>)> {
        let urgency = pipeline.urgency;
        let job = self.0.run(Job { pipeline, chunks: 0, decisions: Ok(Vec::new()) }, urgency);
        let Job { pipeline, decisions, .. } = job.await.map_err(|_| anyhow!("the engine has failed"))?;
        Ok((pipeline, decisions?))
    }

    pub fn longest_step(&self) -> Duration {
        self.0.longest_step()
    }
}

fn step(engine: &dyn Engine, jobs: &mut [Job]) -> Vec<bool> {
    let mut pipelines: Vec<_> = jobs.iter_mut().map(|job| &mut *job.pipeline).collect();
    match Pipeline::advance(engine, &mut pipelines) {
        Ok(decided) => {
            for (job, decided) in jobs.iter_mut().zip(decided) {
                job.chunks += 1;
                job.decisions.as_mut().expect("a job ends when it fails").extend(decided);
            }
        }
        Err(error) => jobs.iter_mut().for_each(|job| job.decisions = Err(anyhow!("{error:#}"))),
    }
    jobs.iter()
        .map(|job| job.decisions.is_err() || job.chunks == CHUNKS_PER_JOB || !job.pipeline.can_advance())
        .collect()
}

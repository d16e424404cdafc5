//! Threads that run the models, away from tokio's, fed through one bounded queue.
//!
//! A worker takes the jobs that are waiting as one batch, and never waits for more.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use tokio::sync::oneshot;

pub struct Crew {
    pub name: &'static str,
    pub workers: usize,
    /// The threads over which each worker spreads a matrix product.
    pub width: usize,
    pub max_batch: usize,
    /// The jobs that may wait.
    pub capacity: usize,
}

type Job<T> = (T, oneshot::Sender<T>);

/// A handle to the threads, which end when the last handle is dropped.
pub struct Workers<T> {
    queue: Sender<Job<T>>,
}

impl<T> Clone for Workers<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone() }
    }
}

impl<T: Send + 'static> Workers<T> {
    /// `work` takes each job of a batch one step on, and says which are finished. The others stay
    /// for the next batch.
    pub fn start(crew: Crew, work: impl Fn(&mut [T]) -> Vec<bool> + Clone + Send + 'static) -> Result<Self> {
        let Crew { name, workers, width, max_batch, capacity } = crew;
        let (queue, jobs) = crossbeam_channel::bounded(capacity);
        for worker in 0..workers {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(width);
            let pool = pool.thread_name(move |thread| format!("{name}-{worker}.{thread}"));
            let (jobs, work) = (jobs.clone(), work.clone());
            pool.build()?.spawn(move || serve(&jobs, workers, max_batch, work));
        }
        Ok(Self { queue })
    }

    /// Queues `job` without waiting. The receiver fails if the queue is full or its batch panics.
    /// Dropping it cancels a job that has not begun.
    pub fn run(&self, job: T) -> oneshot::Receiver<T> {
        let (result, receiver) = oneshot::channel();
        let _ = self.queue.try_send((job, result));
        receiver
    }
}

fn serve<T>(jobs: &Receiver<Job<T>>, workers: usize, max_batch: usize, work: impl Fn(&mut [T]) -> Vec<bool>) {
    let mut held = Vec::new();
    loop {
        if held.is_empty() {
            let Ok(first) = jobs.recv() else { return };
            held.push(first);
        }
        // The other workers are left their share.
        let share = (held.len() + jobs.len()).div_ceil(workers).max(held.len() + usize::from(jobs.len() >= workers));
        held.extend(jobs.try_iter().take(share.min(max_batch) - held.len()));
        let (mut batch, results): (Vec<T>, Vec<_>) = held.drain(..).filter(|(_, result)| !result.is_closed()).unzip();
        if batch.is_empty() {
            continue;
        }
        let Ok(finished) = catch_unwind(AssertUnwindSafe(|| work(&mut batch))) else { continue };
        for ((job, result), finished) in batch.into_iter().zip(results).zip(finished) {
            if finished { drop(result.send(job)) } else { held.push((job, result)) }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use super::*;

    const CREW: Crew = Crew { name: "test", workers: 1, width: 2, max_batch: 3, capacity: 8 };

    #[test]
    fn a_panic_fails_its_own_batch_alone() {
        let work = |batch: &mut [usize]| {
            batch[0] = rayon::current_num_threads() / batch[0];
            vec![true]
        };
        let workers = Workers::start(Crew { max_batch: 1, ..CREW }, work).unwrap();
        let (failed, next) = (workers.run(0), workers.run(1));
        assert!(failed.blocking_recv().is_err());
        assert_eq!(next.blocking_recv(), Ok(2));
    }

    #[test]
    fn waiting_jobs_join_those_that_are_unfinished() {
        let gate = Arc::new(Barrier::new(2));
        let inside = gate.clone();
        // A job is the steps it needs, and the size of each batch that it was in.
        let work = move |batch: &mut [(usize, Vec<usize>)]| {
            if batch[0] == (3, vec![]) {
                inside.wait();
                inside.wait();
            }
            let size = batch.len();
            batch.iter_mut().for_each(|(_, sizes)| sizes.push(size));
            batch.iter().map(|(steps, sizes)| sizes.len() == *steps).collect()
        };
        let workers = Workers::start(CREW, work).unwrap();
        let long = workers.run((3, vec![]));
        gate.wait();
        let short = [(); 3].map(|()| workers.run((1, vec![])));
        gate.wait();
        assert_eq!(long.blocking_recv().unwrap().1, [1, 3, 2]);
        assert_eq!(short.map(|job| job.blocking_recv().unwrap().1), [[3], [3], [2]]);
    }
}

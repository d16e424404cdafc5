//! Threads that run the models, away from tokio's, fed through one bounded queue.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use crossbeam_channel::Sender;
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// A handle to the threads, which end when the last handle is dropped.
#[derive(Clone)]
pub struct Workers {
    queue: Sender<Job>,
}

impl Workers {
    /// Starts `count` workers, each of which spreads a job's matrix products over `width` threads.
    pub fn start(name: &'static str, count: usize, width: usize, capacity: usize) -> Result<Self> {
        let (queue, jobs) = crossbeam_channel::bounded::<Job>(capacity);
        for worker in 0..count {
            // rten parallelises over the rayon pool that it is called from.
            let pool = rayon::ThreadPoolBuilder::new().num_threads(width);
            let pool = pool.thread_name(move |thread| format!("{name}-{worker}.{thread}"));
            let jobs = jobs.clone();
            pool.build()?.spawn(move || jobs.iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job)))));
        }
        Ok(Self { queue })
    }

    /// Queues `job` without waiting. The receiver fails if the queue is full or the job panics.
    /// Dropping it cancels a job that has not begun.
    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
        let (result, receiver) = oneshot::channel();
        let _ = self.queue.try_send(Box::new(move || {
            if !result.is_closed() {
                let _ = result.send(job());
            }
        }));
        receiver
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_fails_its_own_job_alone() {
        let workers = Workers::start("test", 1, 2, 4).unwrap();
        let (failed, next) = (workers.run(|| panic!("on purpose")), workers.run(rayon::current_num_threads));
        assert!(failed.blocking_recv().is_err());
        assert_eq!(next.blocking_recv(), Ok(2));
    }
}

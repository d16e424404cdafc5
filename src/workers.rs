//! Threads that run the models, away from tokio's, fed through bounded queues.
//!
//! A worker takes the jobs that are waiting as one batch, and never waits for more. Live calls go
//! first, and other work gets only a few places in a batch, so that it delays them little.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::{Receiver, Select, Sender};
use tokio::sync::{oneshot, watch};

use crate::metrics::METRICS;

#[derive(Clone, Copy)]
pub struct Crew {
    pub name: &'static str,
    pub workers: usize,
    /// The threads over which each worker spreads a matrix product.
    pub width: usize,
    pub max_batch: usize,
    /// The jobs of each urgency that may wait.
    pub capacity: usize,
    /// Its threads get a core only when no other of the process wants it.
    pub gives_way: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Urgency {
    /// Someone is waiting on the line.
    Live,
    /// A recording, or a flood.
    #[default]
    Background,
}

struct Ticket<T> {
    urgency: Urgency,
    queued: Instant,
    result: oneshot::Sender<T>,
}

type Job<T> = (T, Ticket<T>);

/// A handle to the threads, which end when the last handle is dropped.
pub struct Workers<T> {
    /// By urgency.
    queues: [Sender<Job<T>>; 2],
    /// For each worker, when it began the batch that it is on.
    busy_since: Arc<[watch::Receiver<Option<Instant>>]>,
}

impl<T> Clone for Workers<T> {
    fn clone(&self) -> Self {
        Self { queues: self.queues.clone(), busy_since: self.busy_since.clone() }
    }
}

impl<T: Send + 'static> Workers<T> {
    /// `work` takes each job of a batch one step on, and says which are finished. The others stay
    /// for the next batch.
    pub fn start(crew: Crew, work: impl Fn(&mut [T]) -> Vec<bool> + Clone + Send + 'static) -> Result<Self> {
        let [(live, live_jobs), (background, background_jobs)] =
            [(); 2].map(|()| crossbeam_channel::bounded(crew.capacity));
        let start = |worker| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(crew.width);
            let pool = pool.thread_name(move |thread| format!("{}-{worker}.{thread}", crew.name));
            let pool = if crew.gives_way { pool.start_handler(|_| give_way()) } else { pool };
            let (jobs, work, (busy, busy_since)) =
                ([live_jobs.clone(), background_jobs.clone()], work.clone(), watch::channel(None));
            pool.build()?.spawn(move || serve(&jobs, crew, &busy, work));
            Ok(busy_since)
        };
        Ok(Self { queues: [live, background], busy_since: (0..crew.workers).map(start).collect::<Result<_>>()? })
    }

    /// Queues `job` without waiting. The receiver fails if the queue is full or its batch panics.
    /// Dropping it cancels a job that has not begun.
    pub fn run(&self, job: T, urgency: Urgency) -> oneshot::Receiver<T> {
        let (result, receiver) = oneshot::channel();
        let _ = self.queues[urgency as usize].try_send((job, Ticket { urgency, queued: Instant::now(), result }));
        receiver
    }

    /// How long the batch that is taking longest has run.
    pub fn longest_step(&self) -> Duration {
        self.busy_since
            .iter()
            .filter_map(|since| *since.borrow())
            .min()
            .map(|since| since.elapsed())
            .unwrap_or_default()
    }
}

/// Only Linux keeps a priority for each thread.
fn give_way() {
    #[cfg(target_os = "linux")]
    // SAFETY: the call reads only its argument. If it is refused, the thread runs as others do.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed());
    }
}

fn serve<T>(
    [live, background]: &[Receiver<Job<T>>; 2],
    crew: Crew,
    busy_since: &watch::Sender<Option<Instant>>,
    work: impl Fn(&mut [T]) -> Vec<bool>,
) {
    let [queue_wait, step_duration, batch_size] = [&METRICS.queue_wait, &METRICS.step_duration, &METRICS.batch_size]
        .map(|all| all.with_label_values(&[crew.name]));
    let (mut held, mut either) = (Vec::<Job<T>>::new(), Select::new());
    either.recv(live);
    either.recv(background);
    while !busy_since.is_closed() {
        if held.is_empty() {
            either.ready();
        }
        let slow = held.iter().filter(|(_, ticket)| ticket.urgency == Urgency::Background).count();
        for (jobs, places) in [(live, crew.max_batch), (background, crew.max_batch.div_ceil(4) - slow)] {
            // The other workers are left their share.
            let share = (jobs.len() + if held.is_empty() { crew.workers - 1 } else { 0 }) / crew.workers;
            for (job, ticket) in jobs.try_iter().take(share.min(places).min(crew.max_batch - held.len())) {
                if ticket.urgency == Urgency::Live {
                    queue_wait.observe(ticket.queued.elapsed().as_secs_f64());
                }
                held.push((job, ticket));
            }
        }
        let (mut batch, tickets): (Vec<T>, Vec<_>) =
            held.drain(..).filter(|(_, ticket)| !ticket.result.is_closed()).unzip();
        if batch.is_empty() {
            continue;
        }
        batch_size.observe(batch.len() as f64);
        busy_since.send_replace(Some(Instant::now()));
        let finished = step_duration.observe_closure_duration(|| catch_unwind(AssertUnwindSafe(|| work(&mut batch))));
        busy_since.send_replace(None);
        for ((job, ticket), finished) in batch.into_iter().zip(tickets).zip(finished.unwrap_or_default()) {
            if finished { drop(ticket.result.send(job)) } else { held.push((job, ticket)) }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};

    use super::{Urgency::*, *};

    const CREW: Crew = Crew { name: "test", workers: 1, width: 2, max_batch: 3, capacity: 8, gives_way: false };

    #[test]
    fn a_panic_fails_its_own_batch_alone() {
        let work = |batch: &mut [usize]| {
            batch[0] = rayon::current_num_threads() / batch[0];
            vec![true]
        };
        let workers = Workers::start(Crew { max_batch: 1, ..CREW }, work).unwrap();
        let (failed, next) = (workers.run(0, Live), workers.run(1, Live));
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
        let long = workers.run((3, vec![]), Live);
        gate.wait();
        let short = [(); 3].map(|()| workers.run((1, vec![]), Live));
        gate.wait();
        assert_eq!(long.blocking_recv().unwrap().1, [1, 3, 2]);
        assert_eq!(short.map(|job| job.blocking_recv().unwrap().1), [[3], [3], [2]]);
    }

    #[test]
    fn live_jobs_overtake_the_background_and_a_long_step_shows() {
        let (gate, batches) = (Arc::new(Barrier::new(2)), Arc::new(Mutex::new(Vec::new())));
        let (inside, log) = (gate.clone(), batches.clone());
        let work = move |batch: &mut [char]| {
            if batch == ['!'] {
                inside.wait();
                inside.wait();
            }
            log.lock().unwrap().push(String::from_iter(&*batch));
            vec![true; batch.len()]
        };
        let workers = Workers::start(CREW, work).unwrap();
        let _stuck = workers.run('!', Live);
        gate.wait();
        let jobs: Vec<_> =
            "abABCD".chars().map(|c| workers.run(c, if c.is_uppercase() { Live } else { Background })).collect();
        assert!(workers.longest_step() > Duration::ZERO);
        gate.wait();
        jobs.into_iter().for_each(|job| assert!(job.blocking_recv().is_ok()));
        assert_eq!(*batches.lock().unwrap(), ["!", "ABC", "Da", "b"]);
        assert_eq!(workers.longest_step(), Duration::ZERO);
    }
}

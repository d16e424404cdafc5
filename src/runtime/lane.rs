//! One engine on one call: a task that is sent orders, and answers each in turn.
//!
//! The call never waits on an engine, so it can drop one that is slow, or run two.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::{
    sync::{
        OwnedSemaphorePermit,
        mpsc::{self, UnboundedReceiver, UnboundedSender},
    },
    task::AbortHandle,
    time::timeout,
};

use super::{
    intake::{Chunk, Ending},
    pipeline::Pipeline,
};
use crate::{
    audio::CHUNK_MS,
    proto::{Decision, Transcript},
};

/// Chunks that have piled up are decided together, so a distant engine costs one round trip for them all.
pub const CHUNKS_AT_ONCE: usize = 8;
/// A turn's last words may take this much longer than a chunk does.
const ENDING_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Order {
    Decide(Arc<Chunk>),
    /// Its answer is empty if no turn is open.
    End(Arc<Ending>),
}

impl Order {
    pub fn results(&self) -> &[Transcript] {
        match self {
            Self::Decide(chunk) => &chunk.results,
            Self::End(ending) => &ending.results,
        }
    }
}

/// What turns orders into decisions. After an error it is dropped.
pub trait Judge: Send + 'static {
    /// The decisions of each chunk.
    fn decide(&mut self, chunks: Vec<Arc<Chunk>>) -> impl Future<Output = Result<Vec<Vec<Decision>>>> + Send;

    fn end_turn(&mut self, ending: &Ending) -> impl Future<Output = Result<Option<Decision>>> + Send;
}

/// An engine whose observations our own policy decides on.
pub trait Observer: Send + 'static {
    /// Runs the pipeline's next chunk, and any after it whose text need not be waited for.
    fn advance(&mut self, pipeline: Box<Pipeline>) -> impl Future<Output = Result<Box<Pipeline>>> + Send;
}

pub struct Observed<O> {
    pub observer: O,
    /// Away while the observer has it.
    pub pipeline: Option<Box<Pipeline>>,
}

impl<O: Observer> Observed<O> {
    async fn run(&mut self, prepare: impl FnOnce(&mut Pipeline)) -> Result<&mut Pipeline> {
        let mut pipeline = self.pipeline.take().expect("a judge that fails is dropped");
        prepare(&mut pipeline);
        while pipeline.waiting().next().is_some() {
            pipeline.recognizer.ready().await?;
            pipeline = self.observer.advance(pipeline).await?;
        }
        Ok(self.pipeline.insert(pipeline))
    }
}

impl<O: Observer> Judge for Observed<O> {
    async fn decide(&mut self, chunks: Vec<Arc<Chunk>>) -> Result<Vec<Vec<Decision>>> {
        Ok(std::mem::take(&mut self.run(|pipeline| pipeline.push(chunks)).await?.answers))
    }

    async fn end_turn(&mut self, ending: &Ending) -> Result<Option<Decision>> {
        let pipeline = self.run(|pipeline| pipeline.flush(ending)).await?;
        // A failure shows as `text_late`.
        let _ = pipeline.recognizer.ready().await;
        Ok(pipeline.end_turn(ending))
    }
}

/// How long an engine may take over an order before it counts as stalled.
#[derive(Clone, Copy)]
pub struct Patience {
    pub live: Duration,
    pub otherwise: Duration,
}

/// Its queues are bounded by its owner, who watches `unanswered`.
pub struct Lane {
    pub engine: Arc<str>,
    pub unanswered: VecDeque<Order>,
    orders: UnboundedSender<Order>,
    answers: UnboundedReceiver<Result<Vec<Decision>>>,
    task: AbortHandle,
    /// Held for as long as the lane lives.
    pub places: Vec<OwnedSemaphorePermit>,
}

impl Lane {
    pub fn start(engine: Arc<str>, judge: impl Judge, patience: Patience) -> Self {
        let ((orders, inbox), (outbox, answers)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let task = tokio::spawn(async move {
            let _ = serve(judge, inbox, &outbox, patience).await.map_err(|error| outbox.send(Err(error)));
        });
        Self { engine, unanswered: VecDeque::new(), orders, answers, task: task.abort_handle(), places: Vec::new() }
    }

    pub fn send(&mut self, order: Order) {
        // A lane that has failed says why among its answers.
        let _ = self.orders.send(order.clone());
        self.unanswered.push_back(order);
    }

    /// The oldest order with its decisions. It can be cancelled, and waits for ever if there is no order.
    pub async fn answer(&mut self) -> Result<(Order, Vec<Decision>)> {
        let mut decisions = self.answers.recv().await.context("the engine has failed")??;
        decisions.iter_mut().for_each(|decision| decision.engine = self.engine.to_string());
        Ok((self.unanswered.pop_front().expect("only orders are answered"), decisions))
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    mut judge: impl Judge,
    mut inbox: UnboundedReceiver<Order>,
    outbox: &UnboundedSender<Result<Vec<Decision>>>,
    patience: Patience,
) -> Result<()> {
    let (mut orders, mut limit) = (Vec::new(), patience.live);
    while inbox.recv_many(&mut orders, CHUNKS_AT_ONCE).await > 0 {
        let mut orders = orders.drain(..).peekable();
        while let Some(order) = orders.next() {
            let answers = match order {
                Order::End(ending) => {
                    let ended = timeout(limit.saturating_add(ENDING_WAIT), judge.end_turn(&ending)).await;
                    ended.map(|decision| decision.map(|decision| vec![Vec::from_iter(decision)]))
                }
                Order::Decide(first) => {
                    let mut chunks = vec![first];
                    while let Some(Order::Decide(next)) = orders.next_if(|order| matches!(order, Order::Decide(_))) {
                        chunks.push(next);
                    }
                    limit = if chunks[0].live_since.is_some() { patience.live } else { patience.otherwise };
                    // A backlog may take as long as it lasts.
                    limit = limit.max(Duration::from_millis(CHUNK_MS) * (chunks.len() as u32 - 1));
                    timeout(limit, judge.decide(chunks)).await
                }
            };
            for decisions in answers.map_err(|_| anyhow!("the engine gave no answer for {limit:?}"))?? {
                let _ = outbox.send(Ok(decisions));
            }
        }
    }
    Ok(())
}

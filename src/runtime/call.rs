//! The task that drives one call. All waiting, and all use of the wall clock, is here.

use std::{future::pending, pin::pin, time::Duration};

use anyhow::anyhow;
use tokio::{
    sync::{
        mpsc::{Sender, error::SendTimeoutError},
        watch,
    },
    time::{Instant, sleep_until},
};
use tokio_stream::{Stream, StreamExt};

use super::{CallError, Phase, batcher::Batcher, pace::Pace, pipeline::Pipeline, switchboard::Line};
use crate::{
    metrics::METRICS,
    proto::{CallRequest, Decision, EndReason, Event, EventKind, State, call_request::Input},
    workers::Urgency,
};

/// A live caller that reads nothing for this long is cut off.
const READ_WAIT: Duration = Duration::from_secs(10);

pub struct Call {
    /// Away while a worker has it, and lost if the engine fails.
    pipeline: Option<Box<Pipeline>>,
    line: Line,
    engine: &'static str,
    batcher: Batcher,
    caller: Sender<Result<Decision, CallError>>,
    /// How long a live call may go without audio. A recorded call has no such limit.
    stall: Option<Duration>,
    turn_open: bool,
    audio_ms: u64,
}

impl Call {
    pub fn new(
        pipeline: Pipeline,
        line: Line,
        engine: &'static str,
        batcher: Batcher,
        caller: Sender<Result<Decision, CallError>>,
        stall: Option<Duration>,
    ) -> Self {
        Self { pipeline: Some(pipeline.into()), line, engine, batcher, caller, stall, turn_open: false, audio_ms: 0 }
    }

    pub async fn run(
        mut self,
        requests: impl Stream<Item = Result<CallRequest, CallError>> + Unpin,
        phase: watch::Receiver<Phase>,
    ) {
        tracing::info!(call = self.line.id(), "call started");
        let served = self.serve(requests, phase).await;
        let outcome = served.and(self.end_turn(EndReason::StreamEnd).await);
        let error = outcome.as_ref().err().map(ToString::to_string);
        METRICS.calls_failed.inc_by(error.is_some().into());
        tracing::info!(call = self.line.id(), audio_ms = self.audio_ms, error, "call ended");
        // The id is free before the caller learns that the call is over.
        let Self { line, pipeline, caller, .. } = self;
        drop((line, pipeline));
        if let Err(error) = outcome {
            let _ = caller.send(Err(error)).await;
        }
    }

    fn pipeline(&mut self) -> &mut Pipeline {
        self.pipeline.as_mut().expect("a call that loses its pipeline ends")
    }

    async fn serve(
        &mut self,
        mut requests: impl Stream<Item = Result<CallRequest, CallError>> + Unpin,
        mut phase: watch::Receiver<Phase>,
    ) -> Result<(), CallError> {
        let mut heard_at = Instant::now();
        let mut pace = Pace::new(heard_at.into_std());
        let mut stopped =
            pin!(async { phase.wait_for(|&phase| phase >= Phase::Stopping).await.is_ok() || pending().await });
        loop {
            let request = tokio::select! {
                biased;
                _ = &mut stopped => return Err(CallError::Draining),
                request = requests.next() => request,
                () = self.caller.closed() => None,
                () = sleep_until(heard_at + self.stall.unwrap_or_default()), if self.turn_open && self.stall.is_some() => {
                    self.end_turn(EndReason::Stalled).await?;
                    continue;
                }
            };
            let Some(request) = request else { return Ok(()) };
            match request?.input {
                Some(Input::Audio(packet)) => {
                    let (audio, read_at) = (self.pipeline().push_audio(&packet)?, Instant::now());
                    let live = self.stall.is_some() && pace.keeps(audio, read_at.into_std());
                    self.pipeline().urgency = if live { Urgency::Live } else { Urgency::Background };
                    self.advance(live.then_some(read_at)).await?;
                    if !packet.is_empty() {
                        heard_at = Instant::now();
                    }
                }
                Some(Input::Transcript(result)) => self.pipeline().push_transcript(result)?,
                Some(Input::Context(context)) => {
                    self.pipeline().set_context(context)?;
                    if context.force_end {
                        self.end_turn(EndReason::Forced).await?;
                    }
                }
                Some(Input::Config(_)) => return Err(CallError::Invalid("a call has only one config".into())),
                None => return Err(CallError::Invalid("a message holds no input that this server knows".into())),
            }
        }
    }

    /// `read_at` is when a live packet was read.
    async fn advance(&mut self, read_at: Option<Instant>) -> Result<(), CallError> {
        while self.pipeline().has_chunk() {
            self.pipeline().recognizer.ready().await?;
            let (pipeline, decisions) = self.batcher.advance(self.pipeline.take().expect("it was just used")).await?;
            self.pipeline = Some(pipeline);
            read_at.inspect(|at| METRICS.decision_latency.observe(at.elapsed().as_secs_f64()));
            self.publish(decisions).await?;
        }
        Ok(())
    }

    async fn end_turn(&mut self, reason: EndReason) -> Result<(), CallError> {
        if !self.turn_open {
            return Ok(());
        }
        let mut decision = None;
        if let Some(pipeline) = &mut self.pipeline {
            pipeline.flush(reason);
            // A failure shows as `text_late`.
            let _ = pipeline.recognizer.ready().await;
            decision = pipeline.end_turn(reason);
        }
        // Subscribers saw this turn start, so they see it end even if the engine is gone.
        let decision = decision.unwrap_or_else(|| Decision::ending(self.audio_ms, Event::turn_ended(reason)));
        self.publish(vec![decision]).await
    }

    /// Tells the subscribers first, so that they never wait for the caller.
    async fn publish(&mut self, mut decisions: Vec<Decision>) -> Result<(), CallError> {
        for decision in &mut decisions {
            self.turn_open |= decision.events.iter().any(|event| event.kind() == EventKind::TurnStarted);
            self.turn_open &= decision.state() != State::Complete;
            self.audio_ms = decision.audio_ms;
            decision.engine = self.engine.into();
            self.line.publish(decision);
        }
        for decision in decisions {
            let wait = if self.stall.is_some() { READ_WAIT } else { Duration::MAX };
            match self.caller.send_timeout(Ok(decision), wait).await {
                Ok(()) => {}
                Err(SendTimeoutError::Timeout(_)) => return Err(CallError::Unread(READ_WAIT)),
                Err(SendTimeoutError::Closed(_)) => return Err(CallError::Input(anyhow!("the caller has gone"))),
            }
        }
        Ok(())
    }
}

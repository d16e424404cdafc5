//! The task that drives one call. It reads the caller's messages, gives orders to the call's
//! engines, publishes the decider's answers, and replaces that engine when it must.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use anyhow::anyhow;
use tokio::{
    sync::mpsc::{Sender, error::SendTimeoutError},
    time::{Instant, sleep_until},
};
use tokio_stream::{Stream, StreamExt};

use super::{
    CallError, Phase, Shared,
    echo::Echo,
    intake::{Chunk, Intake},
    lane::{CHUNKS_AT_ONCE, Lane, Order},
    pace::Pace,
    places::Duty,
    recording::Recorder,
    shadow::Shadow,
    standing::Standing,
    switchboard::Line,
};
use crate::{
    metrics::METRICS,
    proto::{CallConfig, CallRequest, Context, Decision, EndReason, call_request::Input},
    turn::Conduct,
};

/// A live caller that reads nothing for this long is cut off.
const READ_WAIT: Duration = Duration::from_secs(10);

pub struct Call {
    pub shared: Arc<Shared>,
    /// With the server's settings filled in.
    pub config: CallConfig,
    pub line: Line,
    pub intake: Intake,
    pub echo: Option<Echo>,
    pub decider: Lane,
    pub shadow: Option<Shadow>,
    pub recorder: Option<Recorder>,
    pub standing: Standing,
    pub conduct: Conduct,
    pub fallback: bool,
    /// `None` once it has stopped reading.
    pub caller: Option<Sender<Result<Decision, CallError>>>,
}

impl Call {
    pub async fn run(mut self, requests: impl Stream<Item = Result<CallRequest, CallError>> + Unpin) {
        let recording = self.recorder.as_ref().map(|recorder| recorder.path.display().to_string());
        tracing::info!(call = self.line.id(), engine = &*self.decider.engine, recording, "call started");
        let caller = self.caller.clone().expect("it has yet to read");
        self.count_call();
        self.record(&Input::Config(self.config.clone()).into()).await;
        let served = self.serve(requests, &caller).await;
        let outcome = served.and(self.finish().await);
        let error = outcome.as_ref().err().map(ToString::to_string);
        METRICS.calls_failed.inc_by(error.is_some().into());
        tracing::info!(call = self.line.id(), audio_ms = self.standing.floor.now_ms(), error, "call ended");
        if let Some(recorder) = self.recorder.take() {
            recorder.finish().await;
        }
        // The id and the places are free before the caller learns that the call is over.
        drop(self);
        if let Err(error) = outcome {
            let _ = caller.send(Err(error)).await;
        }
    }

    async fn serve(
        &mut self,
        mut requests: impl Stream<Item = Result<CallRequest, CallError>> + Unpin,
        caller: &Sender<Result<Decision, CallError>>,
    ) -> Result<(), CallError> {
        let (mut heard_at, stall) = (Instant::now(), self.shared.stall);
        let (mut pace, mut phase) = (Pace::new(heard_at.into_std()), self.shared.phase.subscribe());
        let mut stopped =
            pin!(async { phase.wait_for(|&phase| phase >= Phase::Stopping).await.is_ok() || pending().await });
        loop {
            self.feed().await?;
            let (backlog, is_open) = (self.decider.unanswered.len(), self.standing.floor.is_turn_open());
            let request = tokio::select! {
                biased;
                _ = &mut stopped => return Err(CallError::Draining),
                answer = self.decider.answer(), if backlog > 0 => {
                    self.take(answer).await?;
                    continue;
                }
                answer = Shadow::answer(&mut self.shadow) => {
                    self.take_shadows(answer);
                    continue;
                }
                request = requests.next(), if !self.intake.has_chunk() && backlog <= CHUNKS_AT_ONCE => request,
                () = caller.closed() => None,
                () = sleep_until(heard_at + stall), if is_open && backlog == 0 && !self.config.recorded => {
                    Some(Ok(Input::Context(Context::ending(EndReason::Stalled)).into()))
                }
            };
            let Some(request) = request.transpose()? else { return Ok(()) };
            self.record(&request).await;
            match request.input {
                Some(Input::Audio(packet)) if packet.is_empty() => {}
                Some(Input::Audio(packet)) => {
                    let audio = self.intake.push_audio(&packet)?;
                    heard_at = Instant::now();
                    let live = !self.config.recorded && pace.keeps(audio, heard_at.into_std());
                    self.intake.live_since = live.then_some(heard_at);
                }
                Some(Input::Transcript(result)) => self.intake.push_transcript(result, self.turn_bytes())?,
                Some(Input::Context(context)) => {
                    self.intake.set_context(context)?;
                    if context.force_end {
                        self.end_turn(if context.stalled { EndReason::Stalled } else { EndReason::Forced });
                    }
                }
                Some(Input::Config(_)) => return Err(CallError::Invalid("a call has only one config".into())),
                None => return Err(CallError::Invalid("a message holds no input that this server knows".into())),
            }
        }
    }

    /// The client's final text that may be in the open turn.
    fn turn_bytes(&self) -> usize {
        let results = self.decider.unanswered.iter().flat_map(Order::results).filter(|result| result.is_final);
        self.standing.sent_bytes() + results.map(|result| result.text.len()).sum::<usize>()
    }

    async fn record(&mut self, request: &CallRequest) {
        if let Some(recorder) = self.recorder.take() {
            self.recorder = recorder.add(request).await;
        }
    }

    /// Passes on the chunks that are complete, while the decider has no more than a batch to do.
    async fn feed(&mut self) -> Result<(), CallError> {
        if self.decider.unanswered.len() > CHUNKS_AT_ONCE {
            return Ok(());
        }
        let mut chunks: Vec<Chunk> = std::iter::from_fn(|| self.intake.next_chunk()).take(CHUNKS_AT_ONCE).collect();
        if let Some(echo) = self.echo.as_mut().filter(|_| !chunks.is_empty()) {
            chunks = echo.cancel(chunks).await?;
        }
        chunks.into_iter().for_each(|chunk| self.order(Order::Decide(chunk.into())));
        Ok(())
    }

    fn end_turn(&mut self, reason: EndReason) {
        let ending = self.intake.ending(reason);
        self.order(Order::End(ending.into()));
    }

    fn order(&mut self, order: Order) {
        self.decider.send(order.clone());
        let Some(shadow) = &mut self.shadow else { return };
        if !shadow.is_callers && !self.shared.router.is_shadow(shadow.engine()) {
            self.shadow = None;
        } else if !self.shared.has_room_for_shadows() || !shadow.send(order) {
            self.shed_shadow();
        }
    }

    fn shed_shadow(&mut self) {
        let shadow = self.shadow.take().expect("there is one");
        METRICS.engines.shadows_shed.with_label_values(&[shadow.engine()]).inc();
    }

    fn take_shadows(&mut self, answer: anyhow::Result<Vec<Decision>>) {
        let Ok(decisions) = answer else { return self.shed_shadow() };
        let Some(caller) = self.caller.as_ref().filter(|_| self.shadow.as_ref().is_some_and(|it| it.is_callers)) else {
            return;
        };
        // Half of the caller's queue is the decider's alone.
        if caller.capacity() < decisions.len() + caller.max_capacity() / 2 {
            return self.shed_shadow();
        }
        for decision in decisions {
            let _ = caller.try_send(Ok(Decision { call_id: self.line.id().into(), ..decision }));
        }
    }

    async fn take(&mut self, answer: anyhow::Result<(Order, Vec<Decision>)>) -> Result<(), CallError> {
        let (order, decisions) = match answer {
            Ok(answer) => answer,
            Err(error) => return self.fall_back(error),
        };
        if let Order::Decide(chunk) = &order {
            chunk.live_since.inspect(|at| METRICS.decision_latency.observe(at.elapsed().as_secs_f64()));
        }
        self.standing.follow(&order, &decisions, self.shared.engines.has_other_than(&self.decider.engine));
        let published = self.publish(decisions).await;
        self.switch_if_due();
        published
    }

    /// A recorded call's decisions must not depend on the health of anything, so it fails instead.
    fn fall_back(&mut self, error: anyhow::Error) -> Result<(), CallError> {
        let may = !self.config.recorded && !self.fallback;
        let Some(lane) = may.then(|| self.shared.engines.open_fallback(&self.config, &self.standing)).flatten() else {
            self.decider.unanswered.clear();
            return Err(error.into());
        };
        tracing::warn!(
            call = self.line.id(),
            engine = &*self.decider.engine,
            error = format!("{error:#}"),
            "falling back"
        );
        METRICS.engines.fallbacks.with_label_values(&[&*self.decider.engine]).inc();
        self.hand_over(lane, true);
        Ok(())
    }

    fn switch_if_due(&mut self) {
        let Some(engine) = self.line.wanted_engine().filter(|_| self.standing.floor.onset_ms().is_none()) else {
            return;
        };
        if engine.name != self.decider.engine || self.fallback {
            match self.shared.engines.open(&engine, Duty::Decide, &self.config, &self.standing) {
                Ok(lane) => self.hand_over(lane, false),
                Err(CallError::Full(..)) => return,
                Err(error) => tracing::warn!(call = self.line.id(), engine = &*engine.name, %error, "cannot switch"),
            }
        }
        self.line.forget_wanted_engine();
    }

    fn hand_over(&mut self, mut lane: Lane, fallback: bool) {
        self.decider.unanswered.drain(..).for_each(|order| lane.send(order));
        self.shadow.take_if(|shadow| *shadow.engine() == *lane.engine);
        (self.decider, self.fallback) = (lane, fallback);
        self.count_call();
    }

    fn count_call(&self) {
        METRICS.engines.calls.with_label_values(&[&*self.decider.engine, "decider"]).inc();
    }

    /// Waits for what has been ordered, and closes any open turn.
    async fn finish(&mut self) -> Result<(), CallError> {
        let mut outcome = Ok(());
        self.end_turn(EndReason::StreamEnd);
        while !self.decider.unanswered.is_empty() {
            let answer = self.decider.answer().await;
            outcome = outcome.and(self.take(answer).await);
        }
        // Subscribers saw this turn start, so they see it end even if the engine is gone.
        if let Some(mut event) = self.standing.floor.end_turn(EndReason::StreamEnd, 0) {
            event.transcript = Some(self.standing.text().text());
            let decision = Decision::ending(self.standing.floor.now_ms(), event);
            outcome =
                outcome.and(self.publish(vec![Decision { engine: self.decider.engine.to_string(), ..decision }]).await);
        }
        outcome
    }

    /// Tells the subscribers first, so that they never wait for the caller.
    async fn publish(&mut self, mut decisions: Vec<Decision>) -> Result<(), CallError> {
        for decision in &mut decisions {
            decision.fallback |= self.fallback;
            self.line.publish(decision);
            self.conduct.follow(decision).for_each(|note| note.count(&decision.engine, "decider"));
            self.shadow.iter_mut().for_each(|shadow| shadow.compare(decision));
        }
        let Some(caller) = self.caller.take() else { return Ok(()) };
        for decision in decisions {
            match caller.send_timeout(Ok(decision), if self.config.recorded { Duration::MAX } else { READ_WAIT }).await
            {
                Ok(()) => {}
                Err(SendTimeoutError::Timeout(_)) => return Err(CallError::Unread(READ_WAIT)),
                Err(SendTimeoutError::Closed(_)) => return Err(CallError::Input(anyhow!("the caller has gone"))),
            }
        }
        self.caller = Some(caller);
        Ok(())
    }
}

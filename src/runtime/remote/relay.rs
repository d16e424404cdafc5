//! Another duplexd as an engine. Its policy decides, and its decisions are put on this call's clock.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::{Remote, explain};
use crate::{
    asr::TurnText,
    audio::SAMPLE_RATE,
    proto::{
        AgentChannel, AudioFormat, CallConfig, CallRequest, Context, Decision, Encoding, Transcript,
        call_request::Input,
    },
    runtime::{
        intake::{Chunk, Ending},
        lane::Judge,
    },
    turn::Floor,
};

pub struct Relay {
    remote: Remote,
    /// It holds no more than the lane's orders do.
    requests: UnboundedSender<CallRequest>,
    /// The requests wait here until the first answer is wanted.
    unsent: Option<UnboundedReceiverStream<CallRequest>>,
    decisions: Option<Streaming<Decision>>,
    floor: Floor,
    /// It knows which of the client's unfinished words belong to turns that the remote has not heard.
    text: TurnText,
    /// This call's clock less the remote's.
    ahead_ms: i64,
}

fn failed(status: Status) -> anyhow::Error {
    explain(status).context("the remote engine failed")
}

impl Relay {
    /// The audio that is passed on is at 16 kHz, and has had its echo taken out.
    pub fn new(remote: Remote, engine: &str, call: &CallConfig, text: TurnText) -> Self {
        let stereo = call.audio.unwrap_or_default().agent_channel() != AgentChannel::Unspecified;
        let agent_channel = if stereo { AgentChannel::NoEcho } else { AgentChannel::Unspecified }.into();
        let audio =
            Some(AudioFormat { encoding: Encoding::Float32.into(), sample_rate_hz: SAMPLE_RATE, agent_channel });
        let (requests, unsent) = mpsc::unbounded_channel();
        let relay = Self {
            remote,
            requests,
            unsent: Some(unsent.into()),
            decisions: None,
            floor: Floor::default(),
            text,
            ahead_ms: 0,
        };
        let (call_id, shadow, context) = Default::default();
        relay.send([Input::Config(CallConfig {
            audio,
            engine: engine.into(),
            call_id,
            shadow,
            context,
            ..call.clone()
        })]);
        relay
    }

    /// A call that has failed says why among its decisions.
    fn send(&self, inputs: impl IntoIterator<Item = Input>) {
        inputs.into_iter().for_each(|input| drop(self.requests.send(input.into())));
    }

    fn send_text(&mut self, results: &[Transcript]) {
        for result in results {
            let text = self.text.trim(result).into();
            self.send([Input::Transcript(Transcript { text, ..*result })]);
        }
    }

    /// The next decision, which if it is a chunk's, is made at `audio_ms`.
    async fn receive(&mut self, audio_ms: u64) -> Result<Decision> {
        if let Some(requests) = self.unsent.take() {
            self.decisions = Some(self.remote.connect().await?.call(requests).await.map_err(failed)?.into_inner());
        }
        let decisions = self.decisions.as_mut().expect("it has been called");
        let mut decision = decisions.message().await.map_err(failed)?.context("the remote engine ended the call")?;
        if decision.scores.is_some() {
            self.ahead_ms = audio_ms as i64 - decision.audio_ms as i64;
        }
        let times = decision.events.iter_mut().flat_map(|event| [&mut event.onset_ms, &mut event.offset_ms]).flatten();
        times.chain([&mut decision.audio_ms]).for_each(|ms| *ms = ms.saturating_add_signed(self.ahead_ms));
        self.floor.follow(&decision);
        Ok(decision)
    }
}

impl Judge for Relay {
    async fn decide(&mut self, chunks: Vec<Arc<Chunk>>) -> Result<Vec<Vec<Decision>>> {
        for chunk in &chunks {
            let context = Context {
                agent_speaking: Some(chunk.setting.agent_speaking),
                eagerness: Some(chunk.setting.eagerness),
                expected_answer: chunk.setting.expected_answer.into(),
                ..Context::default()
            };
            let moment = |(at, user)| [user].into_iter().chain(chunk.agent_audio.as_ref().map(|agent| &agent[at]));
            let audio = chunk.audio.iter().enumerate().flat_map(moment).flat_map(|x: &f32| x.to_le_bytes()).collect();
            self.send_text(&chunk.results);
            self.send([Input::Context(context), Input::Audio(audio)]);
        }
        let mut answers = Vec::new();
        for chunk in &chunks {
            // The remote may have ended a turn as stalled since the chunk before.
            let mut decisions = vec![self.receive(chunk.audio_ms).await?];
            if decisions[0].scores.is_none() {
                decisions.push(self.receive(chunk.audio_ms).await?);
            }
            answers.push(decisions);
        }
        Ok(answers)
    }

    async fn end_turn(&mut self, ending: &Ending) -> Result<Option<Decision>> {
        self.send_text(&ending.results);
        if !self.floor.is_turn_open() {
            return Ok(None);
        }
        self.send([Input::Context(Context::ending(ending.reason))]);
        let mut decision = self.receive(ending.audio_ms).await?;
        decision.events.iter_mut().for_each(|event| event.set_reason(ending.reason));
        Ok(Some(Decision { audio_ms: ending.audio_ms, ..decision }))
    }
}

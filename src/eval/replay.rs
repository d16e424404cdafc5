//! Plays recordings as calls, in this process or on a running sidecar.

use std::{collections::VecDeque, pin::Pin};

use anyhow::Result;
use futures_util::{Stream, StreamExt, stream};
use tokio_stream::wrappers::ReceiverStream;

use super::player::{Accompaniment, Player, Track};
use crate::{
    config::{AsrKind, Settings},
    proto::{CallConfig, Context, Decision},
    runtime::{Client, Remote, Runtime, explain},
};

/// A recording's decisions. An error is the last item.
pub type Decisions = Pin<Box<dyn Stream<Item = Result<Decision>>>>;

enum Sidecar {
    Local(Box<Runtime>),
    Remote(Client),
}

pub struct Replay {
    sidecar: Sidecar,
    settings: Settings,
    with: Accompaniment,
}

impl Replay {
    pub async fn new(mut settings: Settings, server: Option<&str>, with: Accompaniment) -> Result<Self> {
        if with.transcripts.is_some() {
            settings.asr = Some(AsrKind::Client);
        }
        let sidecar = match server {
            Some(server) => Sidecar::Remote(Remote::of(server, &settings)?.connect().await?),
            None => Sidecar::Local(Runtime::load(settings.clone(), None)?.into()),
        };
        Ok(Self { sidecar, settings, with })
    }

    /// How many tracks are played at a time.
    pub fn at_once(&self) -> usize {
        let limits = [self.settings.max_calls, self.settings.max_asr_calls].into_iter().flatten();
        limits.fold(self.settings.threads(), |most, limit| most.min(limit as usize))
    }

    /// The decisions of each track in order. Later tracks run ahead while the first is read, as
    /// far as their queues allow. `eagerness` overrides the settings'.
    pub fn play(&self, tracks: Vec<Track>, eagerness: Option<f32>) -> impl Stream<Item = Decisions> {
        stream::unfold((tracks.into_iter(), VecDeque::new()), move |(mut waiting, mut started)| async move {
            for track in waiting.by_ref().take(self.at_once() - started.len()) {
                let decisions = self.start(&track, eagerness).await;
                started.push_back(decisions.unwrap_or_else(|error| Box::pin(stream::iter([Err(error)]))));
            }
            Some((started.pop_front()?, (waiting, started)))
        })
    }

    async fn start(&self, track: &Track, eagerness: Option<f32>) -> Result<Decisions> {
        let config = CallConfig {
            asr: self.settings.asr().into(),
            language: self.settings.language.clone().unwrap_or_default(),
            context: Some(Context { eagerness: eagerness.or(self.settings.eagerness), ..Context::default() }),
            engine: self.settings.engine.clone().unwrap_or_default(),
            recorded: true,
            ..CallConfig::default()
        };
        let (requests, played) = Player::open(track, &self.with)?.play(config);
        let decisions: Decisions = match &self.sidecar {
            Sidecar::Local(runtime) => {
                Box::pin(ReceiverStream::new(runtime.call(requests.map(Ok)).await?).map(|d| Ok(d?)))
            }
            Sidecar::Remote(client) => {
                let decisions = client.clone().call(requests).await.map_err(explain)?.into_inner();
                Box::pin(decisions.map(move |decision| decision.map_err(explain)))
            }
        };
        let unreadable = stream::once(played).filter_map(async |played| played.ok()?.err().map(Err));
        Ok(Box::pin(decisions.chain(unreadable)))
    }
}

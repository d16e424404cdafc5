//! Plays recordings as calls, in this process or on a running sidecar.

use std::{collections::VecDeque, path::PathBuf, pin::Pin};

use anyhow::{Result, anyhow};
use futures_util::{Stream, StreamExt, stream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{
    player::{Player, Track},
    remote::{Client, Remote},
};
use crate::{
    config::{AsrKind, Settings},
    proto::{Asr, CallConfig, Context, Decision},
    runtime::Runtime,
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
    transcripts: Option<PathBuf>,
}

impl Replay {
    /// `transcripts` is a folder with a log of the client's ASR for each recording.
    pub async fn new(mut settings: Settings, server: Option<&str>, transcripts: Option<PathBuf>) -> Result<Self> {
        if transcripts.is_some() {
            settings.asr = Some(AsrKind::Client);
        }
        let sidecar = match server {
            Some(server) => Sidecar::Remote(Remote::new(server, &settings)?.connect().await?),
            None => Sidecar::Local(Runtime::load(settings.clone())?.into()),
        };
        Ok(Self { sidecar, settings, transcripts })
    }

    /// The decisions of each track in order. Later tracks run ahead while the first is read, as
    /// far as their queues allow. `eagerness` overrides the settings'.
    pub fn play(&self, tracks: Vec<Track>, eagerness: Option<f32>) -> impl Stream<Item = Decisions> {
        let limits = [self.settings.max_calls, self.settings.max_asr_calls].into_iter().flatten();
        let at_once = limits.fold(self.settings.threads(), |most, limit| most.min(limit as usize));
        stream::unfold((tracks.into_iter(), VecDeque::new()), move |(mut waiting, mut started)| async move {
            for track in waiting.by_ref().take(at_once - started.len()) {
                let decisions = self.start(&track, eagerness).await;
                started.push_back(decisions.unwrap_or_else(|error| Box::pin(stream::iter([Err(error)]))));
            }
            Some((started.pop_front()?, (waiting, started)))
        })
    }

    async fn start(&self, track: &Track, eagerness: Option<f32>) -> Result<Decisions> {
        let config = CallConfig {
            asr: self.settings.asr.map_or(Asr::Unspecified, Asr::from).into(),
            language: self.settings.language.clone().unwrap_or_default(),
            context: Some(Context { eagerness: eagerness.or(self.settings.eagerness), ..Context::default() }),
            recorded: true,
            ..CallConfig::default()
        };
        let (requests, played) = Player::open(track, self.transcripts.as_deref())?.play(config);
        let decisions: Decisions = match &self.sidecar {
            Sidecar::Local(runtime) => {
                Box::pin(ReceiverStream::new(runtime.call(requests.map(Ok)).await?).map(|d| Ok(d?)))
            }
            Sidecar::Remote(client) => {
                let explain = |status: Status| anyhow!("{}", status.message());
                let decisions = client.clone().call(requests).await.map_err(explain)?.into_inner();
                Box::pin(decisions.map(move |decision| decision.map_err(explain)))
            }
        };
        let unreadable = stream::once(played).filter_map(async |played| played.ok()?.err().map(Err));
        Ok(Box::pin(decisions.chain(unreadable)))
    }
}

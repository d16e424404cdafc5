//! Plays recordings as calls, here or on a running sidecar, and prints what was decided.

mod player;
mod report;

use std::{
    collections::VecDeque,
    io::{ErrorKind, stdout},
    path::{Path, PathBuf},
    pin::Pin,
    process::ExitCode,
};

use anyhow::{Context as _, Result, anyhow};
use clap::Args;
use futures_util::{Stream, StreamExt, stream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, transport::Channel};

use self::{player::Player, report::Report};
use crate::{
    config::{AsrKind, Settings},
    proto::{Asr, CallConfig, Context, Decision, duplex_client::DuplexClient},
    runtime::Runtime,
};

#[derive(Args)]
pub struct Run {
    /// WAV, FLAC, MP3 or Ogg. Channels are mixed down
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print a line of JSON for each event
    #[arg(long)]
    json: bool,

    /// Print the state of every chunk too
    #[arg(long)]
    states: bool,

    /// Treat the agent as speaking throughout
    #[arg(long)]
    agent_speaking: bool,

    /// Replay a client's ASR from DIR/<file stem>.jsonl: lines of `audio_ms`, `text` and `final`
    #[arg(long, value_name = "DIR")]
    transcripts: Option<PathBuf>,

    /// Use the sidecar at this address, such as 127.0.0.1:50051, and its models
    #[arg(long, value_name = "URL")]
    server: Option<String>,

    #[command(flatten)]
    settings: Settings,
}

enum Sidecar {
    Local(Box<Runtime>),
    Remote(DuplexClient<Channel>),
}

type Decisions = Pin<Box<dyn Stream<Item = Result<Decision>>>>;

impl Run {
    pub async fn execute(mut self) -> Result<ExitCode> {
        if self.transcripts.is_some() {
            self.settings.asr = Some(AsrKind::Client);
        }
        let sidecar = match &self.server {
            Some(server) => {
                let url = if server.contains("://") { server.clone() } else { format!("http://{server}") };
                Sidecar::Remote(DuplexClient::connect(url).await.with_context(|| format!("cannot reach {server}"))?)
            }
            None => Sidecar::Local(Runtime::load(self.settings.clone())?.into()),
        };
        let at_once = self.settings.threads().min(self.settings.max_calls as usize);
        let (mut waiting, mut started) = (self.files.iter(), VecDeque::new());
        let mut code = ExitCode::SUCCESS;
        loop {
            // Later files run ahead while the first is printed, as far as their queues allow.
            for file in waiting.by_ref().take(at_once - started.len()) {
                started.push_back((file, self.start(&sidecar, file).await));
            }
            let Some((file, decisions)) = started.pop_front() else { break };
            let Err(error) = self.print(file, decisions).await else { continue };
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
                break;
            }
            eprintln!("error: {}: {error:#}", file.display());
            code = ExitCode::FAILURE;
        }
        Ok(code)
    }

    async fn start(&self, sidecar: &Sidecar, file: &Path) -> Result<Decisions> {
        let config = CallConfig {
            asr: self.settings.asr.map_or(Asr::Unspecified, Asr::from).into(),
            language: self.settings.language.clone().unwrap_or_default(),
            context: Some(Context {
                agent_speaking: Some(self.agent_speaking),
                eagerness: self.settings.eagerness,
                ..Context::default()
            }),
            recorded: true,
            ..CallConfig::default()
        };
        let (requests, played) = Player::open(file, self.transcripts.as_deref())?.play(config);
        let decisions: Decisions = match sidecar {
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

    async fn print(&self, file: &Path, decisions: Result<Decisions>) -> Result<()> {
        let mut decisions = decisions?;
        let mut report = Report::start(stdout(), file, self.json, self.states)?;
        while let Some(decision) = decisions.next().await {
            report.add(&decision?)?;
        }
        Ok(report.finish()?)
    }
}

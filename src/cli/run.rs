//! Plays recordings as calls and prints what was decided.

use std::{
    io::{ErrorKind, stdout},
    path::{Path, PathBuf},
    pin::pin,
    process::ExitCode,
};

use anyhow::Result;
use clap::Args;
use futures_util::StreamExt;

use super::{Playback, timeline::Timeline};
use crate::eval::{Decisions, Track};

#[derive(Args)]
pub struct Run {
    /// WAV, FLAC, MP3 or Ogg. Channels are mixed down. Or a call that `serve --record` has recorded
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print a line of JSON for each event
    #[arg(long)]
    json: bool,

    /// Print the state of every chunk too
    #[arg(long)]
    states: bool,

    /// Treat the agent as speaking throughout
    #[arg(long, conflicts_with = "agent_channel")]
    agent_speaking: bool,

    #[command(flatten)]
    playback: Playback,
}

impl Run {
    pub async fn execute(self) -> Result<ExitCode> {
        let replay = self.playback.open().await?;
        let tracks = self.files.iter().map(|file| Track::of(file, self.agent_speaking));
        let mut played = pin!(replay.play(tracks.collect(), None));
        let mut code = ExitCode::SUCCESS;
        for file in &self.files {
            let Err(error) = self.print(file, played.next().await.expect("each track is played")).await else {
                continue;
            };
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
                break;
            }
            eprintln!("error: {}: {error:#}", file.display());
            code = ExitCode::FAILURE;
        }
        Ok(code)
    }

    async fn print(&self, file: &Path, mut decisions: Decisions) -> Result<()> {
        let mut next = decisions.next().await.transpose()?;
        let mut timeline = Timeline::start(stdout(), file, self.json, self.states)?;
        while let Some(decision) = next {
            timeline.add(&decision)?;
            next = decisions.next().await.transpose()?;
        }
        Ok(timeline.finish()?)
    }
}

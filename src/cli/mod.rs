//! The command line, with a file for each command.

mod bench;
mod compare;
mod config_file;
mod eval;
mod output;
mod pull;
mod route;
mod run;
mod serve;
mod timeline;
mod tune;
mod turnbench;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::{
    config::Settings,
    eval::{Accompaniment, Replay},
};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the turns in recordings
    Run(run::Run),
    /// Serve calls over gRPC
    Serve(serve::Serve),
    /// Download the models that these settings need, so that later runs need no network
    Pull(pull::Pull),
    /// Score a folder of labelled clips
    Eval(eval::Eval),
    /// Play recordings on two engines, and say how they differ
    Compare(compare::Compare),
    /// Find a policy's constants on labelled recordings
    Tune(tune::Tune),
    /// Show or change which engines a running sidecar's calls get
    Route(route::Route),
    /// Measure speed and memory on this machine
    Bench(bench::Bench),
}

/// Where recordings are played, and with what text.
#[derive(Args)]
struct Playback {
    /// Replay a client's ASR from DIR/<file stem>.jsonl: lines of `audio_ms`, `text` and `final`
    #[arg(long, value_name = "DIR")]
    transcripts: Option<PathBuf>,

    /// This channel of each file, counting from 0, is the agent's. The others are the user's
    #[arg(long, value_name = "N")]
    agent_channel: Option<usize>,

    /// The user's channel holds no echo of the agent's, so none is cancelled
    #[arg(long)]
    no_echo: bool,

    /// Use the sidecar at this address, such as 127.0.0.1:50051, and its models
    #[arg(long, value_name = "URL")]
    server: Option<String>,

    #[command(flatten)]
    settings: Settings,
}

impl Playback {
    async fn open(&self) -> Result<Replay> {
        self.open_with(self.settings.clone()).await
    }

    async fn open_with(&self, settings: Settings) -> Result<Replay> {
        let Self { agent_channel, no_echo, .. } = *self;
        let with = Accompaniment { transcripts: self.transcripts.clone(), agent_channel, no_echo };
        Replay::new(settings, self.server.as_deref(), with).await
    }
}

pub fn main() -> ExitCode {
    execute().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute() -> Result<ExitCode> {
    let Cli { command } = config_file::parse()?;
    // The models have threads of their own, and one is enough for everything else.
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = match command {
        Command::Run(run) => tokio.block_on(run.execute()),
        Command::Serve(serve) => tokio.block_on(serve.execute()).map(|()| ExitCode::SUCCESS),
        Command::Eval(eval) => tokio.block_on(eval.execute()),
        Command::Compare(compare) => tokio.block_on(compare.execute()),
        Command::Tune(tune) => tokio.block_on(tune.execute()).map(|()| ExitCode::SUCCESS),
        Command::Route(route) => tokio.block_on(route.execute()).map(|()| ExitCode::SUCCESS),
        Command::Bench(bench) => tokio.block_on(bench.execute()).map(|()| ExitCode::SUCCESS),
        Command::Pull(pull) => pull.execute().map(|()| ExitCode::SUCCESS),
    };
    tokio.shutdown_background();
    result
}

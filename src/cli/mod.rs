//! The command line, with a file for each command.

mod config_file;
mod pull;
mod run;
mod serve;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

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
        Command::Pull(pull) => pull.execute().map(|()| ExitCode::SUCCESS),
    };
    tokio.shutdown_background();
    result
}

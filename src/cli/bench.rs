//! Measures speed and memory on this machine.

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use serde_json::Value;
use tabwriter::TabWriter;

use super::output::stdout;
use crate::{
    config::Settings,
    eval::bench::{Figures, Load, Recording, Sidecar, measure_cost, read_recordings, time_released_shape},
    nn::Arithmetic,
    runtime::{Remote, Runtime},
};

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    /// SoulX-Duplug-0.6B, or with `--engine dual-head`, X2-Turn-4B
    Released,
}

#[derive(Args)]
pub struct Bench {
    /// The audio of the calls [default: a built-in sample]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print the figures as JSON
    #[arg(long)]
    json: bool,

    /// Only time the chunks of a model of this size, with random weights
    #[arg(long, conflicts_with_all = ["calls", "server"])]
    shape: Option<Shape>,

    /// With --shape: the decoder's context when timing begins, in tokens
    #[arg(long, requires = "shape", default_value_t = 300, value_parser = value_parser!(u16).range(..=4000))]
    context: u16,

    /// Try this many live calls, or with 0, none [default: find the most that hold the deadline]
    #[arg(long, value_parser = value_parser!(u16).range(..=10_000))]
    calls: Option<u16>,

    /// How long each trial of live calls lasts
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=86_400))]
    seconds: u64,

    /// What 99% of decisions must come within, from their chunk's last packet
    #[arg(long, default_value_t = 50)]
    deadline_ms: u16,

    /// Only run live calls, on the sidecar at this address [default: one that is started for each trial]
    #[arg(long, value_name = "URL")]
    server: Option<String>,

    #[command(flatten)]
    settings: Settings,
}

impl Bench {
    pub async fn execute(self) -> Result<()> {
        let (recordings, threads) = (read_recordings(&self.files)?, self.settings.threads());
        let mut figures = Figures::new();
        if let Some(Shape::Released) = self.shape {
            let arithmetic = Arithmetic::choose(&self.settings)?;
            figures.extend([("precision".into(), arithmetic.precision().into()), ("threads".into(), threads.into())]);
            figures.extend(time_released_shape(&self.settings, &recordings[0], self.context.into())?);
        } else {
            if self.server.is_none() {
                let runtime = Runtime::load(self.settings.clone(), None)?;
                figures.extend([
                    ("precision".into(), runtime.describe().precision.into()),
                    ("threads".into(), threads.into()),
                ]);
                figures.extend(measure_cost(&runtime, &recordings).await?);
            }
            if self.calls != Some(0) {
                figures.insert("live".into(), self.load(recordings).await?.into());
            }
        }
        if self.json {
            return Ok(writeln!(stdout(), "{}", Value::from(figures))?);
        }
        let mut out = TabWriter::new(stdout());
        print(&mut out, &figures, "")?;
        Ok(out.flush()?)
    }

    async fn load(&self, recordings: Vec<Recording>) -> Result<Figures> {
        let (length, deadline_ms) = (Duration::from_secs(self.seconds), self.deadline_ms.into());
        let load = Load { recordings, length, deadline_ms };
        let trial = async |calls: usize| {
            eprintln!("Trying {calls} live calls");
            if let Some(server) = &self.server {
                return load.trial(&Remote::of(server, &self.settings)?, calls, None).await;
            }
            // A fresh process, so that its memory is this trial's alone.
            let limit = self.settings.max_calls.map_or(calls, |limit| limit as usize);
            let limits = ["max-calls", "max-asr-calls"].map(|flag| format!("--{flag}={limit}"));
            let mut sidecar = Sidecar::start(&[self.settings.model_flags(), limits.into()].concat())?;
            let server = Remote::of(&sidecar.address, &self.settings)?;
            let mut figures = load.trial(&server, calls, Some(&mut sidecar.process)).await?;
            figures.insert("start_to_ready_ms".into(), (sidecar.start_to_ready.as_millis() as u64).into());
            Ok(figures)
        };
        match self.calls {
            Some(calls) => trial(calls.into()).await,
            None => Load::search(trial).await,
        }
    }
}

fn print(out: &mut impl Write, figures: &Figures, indent: &str) -> Result<()> {
    for (name, value) in figures {
        match value {
            Value::Object(parts) => {
                writeln!(out, "{name}\t")?;
                print(out, parts, "  ")?;
            }
            value => writeln!(out, "{indent}{name}\t{}", value.to_string().trim_matches('"'))?,
        }
    }
    Ok(())
}

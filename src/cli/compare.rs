//! Plays recordings on two engines, and says how they differ.

use std::{fs, io::Write, path::PathBuf, pin::pin, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use serde_json::{Value, json};
use tabwriter::TabWriter;

use super::{Playback, output::stdout};
use crate::{
    config::{BUILTIN, Settings},
    eval::{
        Figure, Track,
        compare::{Comparison, FIGURES, page},
    },
};

#[derive(Args)]
pub struct Compare {
    /// Audio files, or calls that `serve --record` has recorded
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The engine that --engine is compared with
    #[arg(long, value_name = "ENGINE", default_value = "dual-head")]
    against: String,

    /// Write a page with a timeline of each disagreement. It holds transcripts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Print the figures and the disagreements as JSON
    #[arg(long)]
    json: bool,

    /// Treat the agent as speaking throughout
    #[arg(long, conflicts_with = "agent_channel")]
    agent_speaking: bool,

    #[command(flatten)]
    playback: Playback,
}

impl Compare {
    pub async fn execute(self) -> Result<ExitCode> {
        let settings = &self.playback.settings;
        let engines = [settings.engine(), &self.against];
        ensure!(engines[0] != engines[1], "both engines are {:?}: name another with --engine or --against", engines[0]);
        let first = Settings { engine: Some(engines[0].into()), ..settings.clone() };
        let second =
            Settings { engine: Some(engines[1].into()), model: BUILTIN.into(), delay_ms: None, ..settings.clone() };
        let (first, second) = (self.playback.open_with(first).await?, self.playback.open_with(second).await?);
        let tracks: Vec<_> = self.files.iter().map(|file| Track::of(file, self.agent_speaking)).collect();
        let mut played = pin!(first.play(tracks.clone(), None).zip(second.play(tracks, None)));
        let (mut comparison, mut code) = (Comparison::default(), ExitCode::SUCCESS);
        let bar = ProgressBar::new(self.files.len() as u64);
        for file in bar.wrap_iter(self.files.iter()) {
            let (first, second) = played.next().await.expect("each track is played");
            match tokio::try_join!(first.try_collect(), second.try_collect()) {
                Ok(sides) => comparison.add(file.clone(), sides.into()),
                Err(error) => {
                    bar.suspend(|| eprintln!("error: {} is left out: {error:#}", file.display()));
                    code = ExitCode::FAILURE;
                }
            }
        }
        bar.finish_and_clear();
        if self.json {
            writeln!(stdout(), "{}", to_json(&comparison, engines))?
        } else {
            print(&comparison, engines)?
        }
        if let Some(path) = &self.html {
            fs::write(path, page(&comparison, engines)).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(code)
    }
}

fn to_json(comparison: &Comparison, engines: [&str; 2]) -> Value {
    let rows = engines.into_iter().zip(comparison.figures()).map(|(name, all)| Figure::to_json(("engine", name), &all));
    let disagreements = comparison.disagreements.iter().map(|(file, one)| {
        json!({ "file": file.to_string_lossy(), "audio_ms": one.audio_ms, "event": one.kind.name(), "engine": engines[one.side] })
    });
    json!({ "rows": rows.collect::<Value>(), "disagreements": disagreements.collect::<Value>() })
}

fn print(comparison: &Comparison, engines: [&str; 2]) -> Result<()> {
    let (mut out, figures) = (TabWriter::new(stdout()), comparison.figures());
    writeln!(out, "\t{}", engines.join("\t"))?;
    for name in FIGURES {
        writeln!(out, "{name}\t{}", figures.each_ref().map(|all| Figure::cell(all, name)).join("\t"))?;
    }
    writeln!(out, "In brackets: 95% confidence intervals. Disagreements: {}.", comparison.disagreements.len())?;
    Ok(out.flush()?)
}

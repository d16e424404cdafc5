//! Scores a folder of labelled clips.

use std::{fs, io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::ProgressBar;
use serde_json::{Value, json};
use tabwriter::TabWriter;

use super::{Playback, output::stdout};
use crate::eval::{Figure, Report, STATES, draw_curve, read_set, turnbench};

const CURVE_EAGERNESS: [f32; 7] = [0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0];

#[derive(Args)]
pub struct Eval {
    /// Clips with a labels.jsonl, or a copy of TurnBench, Easy Turn or Full-Duplex-Bench
    folder: PathBuf,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// How many of the worst clips to name
    #[arg(long, value_name = "N", default_value_t = 10)]
    worst: usize,

    /// Chart cut-offs against dead air, which plays the set at seven levels of eagerness more
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// For TurnBench: write the events as its predictions.json
    #[arg(long, value_name = "FILE")]
    predictions: Option<PathBuf>,

    #[command(flatten)]
    playback: Playback,
}

impl Eval {
    pub async fn execute(self) -> Result<ExitCode> {
        let tables = turnbench::find(&self.folder);
        if !tables.is_empty() {
            ensure!(self.svg.is_none(), "--svg needs clips with a labels.jsonl");
            super::turnbench::score(&self.playback.open().await?, &tables, self.predictions.as_deref(), self.json)
                .await?;
            return Ok(ExitCode::SUCCESS);
        }
        ensure!(self.predictions.is_none(), "--predictions needs TurnBench's Parquet files");
        let clips = read_set(&self.folder)?;
        let replay = self.playback.open().await?;
        let run = async |eagerness| {
            let bar = ProgressBar::new(clips.len() as u64);
            let report = Report::run(&replay, &clips, eagerness, |done| bar.inc(done as u64)).await;
            bar.finish_and_clear();
            report
        };
        let report = run(None).await;
        report.failures.iter().for_each(|(name, error)| eprintln!("error: {name:?} is left out: {error:#}"));
        if self.json {
            writeln!(stdout(), "{}", self.to_json(&report))?
        } else {
            self.print(&report)?
        }
        if let Some(path) = &self.svg {
            let mut reports = Vec::new();
            for eagerness in CURVE_EAGERNESS {
                reports.push((eagerness, run(Some(eagerness)).await));
            }
            fs::write(path, draw_curve(&reports)?).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(if report.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn to_json(&self, report: &Report) -> Value {
        let row = |(source, figures): (&str, Vec<Figure>)| Figure::to_json(("source", source), &figures);
        let worst =
            report.worst().into_iter().take(self.worst).map(|(file, fault)| json!({ "file": file, "fault": fault }));
        json!({
            "rows": report.rows().into_iter().map(row).collect::<Value>(),
            "confusion": { "states": STATES.map(|state| state.name()), "counts": report.confusion() },
            "calibration": report.calibration(),
            "worst": worst.collect::<Value>(),
            "left_out": report.failures.iter().map(|(name, _)| name.as_str()).collect::<Value>(),
        })
    }

    fn print(&self, report: &Report) -> Result<()> {
        let (mut out, rows) = (TabWriter::new(stdout()), report.rows());
        rows.iter().try_for_each(|(source, _)| write!(out, "\t{}", source.escape_debug()))?;
        for name in rows[rows.len() - 1].1.iter().map(|figure| figure.name) {
            write!(out, "\n{name}")?;
            for (_, figures) in &rows {
                write!(out, "\t{}", Figure::cell(figures, name))?;
            }
        }
        writeln!(out, "\nIn brackets: 95% confidence intervals.")?;
        if rows.iter().flat_map(|(_, row)| row).any(|figure| ["take_over_rate", "response_rate"].contains(&figure.name))
        {
            writeln!(out, "These stand in for Full-Duplex-Bench's scores, which need a whole dialogue system.")?;
        }

        writeln!(out, "\nlabel \\ found\t{}", STATES.map(|state| state.name()).join("\t"))?;
        for (state, counts) in STATES.iter().zip(report.confusion()) {
            writeln!(out, "{}\t{}", state.name(), counts.map(|count| count.to_string()).join("\t"))?;
        }
        for (index, bin) in report.calibration().into_iter().enumerate() {
            let heading = if index == 0 { "\nend of turn\tturn was over\tchunks\n" } else { "" };
            writeln!(out, "{heading}{:.2}\t{:.2}\t{}", bin.predicted, bin.observed, bin.chunks)?;
        }
        for (index, (name, fault)) in report.worst().into_iter().take(self.worst).enumerate() {
            writeln!(out, "{}{}\t{fault}", if index == 0 { "\nWorst clips\n" } else { "" }, name.escape_debug())?;
        }
        Ok(out.flush()?)
    }
}

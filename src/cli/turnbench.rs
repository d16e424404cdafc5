//! `eval` on TurnBench's layout, and the table that `tune` shares with it.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde_json::Value;
use tabwriter::TabWriter;

use super::output::stdout;
use crate::eval::{
    Replay,
    turnbench::{self, TASKS, Tally},
};

/// A conversation that cannot be played fails it all, since `predictions.json` must hold every one.
pub async fn score(replay: &Replay, tables: &[PathBuf], predictions: Option<&Path>, json: bool) -> Result<()> {
    let (mut tallies, mut found, bar) = (<[Tally; 2]>::default(), Vec::new(), ProgressBar::new_spinner());
    for conversation in bar.wrap_iter(turnbench::read(tables)) {
        let conversation = conversation?;
        let times = conversation.score(replay, &mut tallies).await?;
        found.push((conversation.id, times));
    }
    bar.finish_and_clear();
    let found = turnbench::predictions(found)?;
    if let Some(path) = predictions {
        fs::write(path, format!("{found}\n")).with_context(|| format!("cannot write {}", path.display()))?;
    }
    print(TASKS.iter().zip(&tallies).map(|(task, tally)| (task.to_string(), tally.to_json())).collect(), json)
}

/// `rows` is an object of objects with the same keys.
pub fn print(rows: Value, json: bool) -> Result<()> {
    if json {
        return Ok(writeln!(stdout(), "{rows}")?);
    }
    let mut out = TabWriter::new(stdout());
    for (index, (name, row)) in rows.as_object().into_iter().flatten().enumerate() {
        let cells = || row.as_object().into_iter().flatten();
        if index == 0 {
            writeln!(out, "{}", cells().map(|(key, _)| format!("\t{key}")).collect::<String>())?;
        }
        let values = cells().map(|(_, value)| value.as_f64().map_or("\t-".into(), |value| format!("\t{value}")));
        writeln!(out, "{name}{}", values.collect::<String>())?;
    }
    Ok(out.flush()?)
}

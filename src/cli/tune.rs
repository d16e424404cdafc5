//! Finds a policy's constants on labelled recordings, and writes them as a config file.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::ProgressBar;
use serde_json::Map;

use super::{Playback, config_file};
use crate::{
    config::{AsrKind, EngineKind, Settings},
    eval::{
        tune::{Cached, Limits, Setting, grids, read_labelled, search},
        turnbench::{self, Conversation, TASKS, Tally, Task},
    },
    runtime,
    turn::{Floor, Policy, Situation},
};

/// Of this many recordings, the last is kept from the search.
const HELD_OUT: usize = 3;

#[derive(Args)]
pub struct Tune {
    /// Clips with a labels.jsonl, or conversations in TurnBench's layout
    folder: PathBuf,

    /// The config file to write, which must be new
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// The share of pauses, and of sounds that do not interrupt, that may draw an event
    #[arg(long, value_name = "SHARE", default_value_t = 0.1)]
    max_false_positives: f64,

    /// The longest median latency
    #[arg(long, value_name = "MS", default_value_t = 900)]
    max_latency_ms: u32,

    /// Print the figures as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    playback: Playback,
}

impl Tune {
    pub async fn execute(self) -> Result<()> {
        ensure!(self.playback.server.is_none(), "`tune` runs its own policy, so it cannot use --server");
        ensure!((0.0..=1.0).contains(&self.max_false_positives), "--max-false-positives is a share, from 0 to 1");
        ensure!(!self.out.exists(), "{} exists, and would be lost", self.out.display());
        let (settings, tables) = (&self.playback.settings, turnbench::find(&self.folder));
        let (name, mut table) = (settings.engine(), settings.table(settings.engine())?);
        let kind =
            table.source(name)?.kind().context("another duplexd has its own policy: tune the engine that it runs")?;
        let part = |held_out: bool| -> Result<_> {
            let wanted =
                move |(index, one): &(usize, Result<_>)| one.is_err() || (index % HELD_OUT == HELD_OUT - 1) == held_out;
            Ok(ProgressBar::new_spinner()
                .wrap_iter(read_labelled(&self.folder, &tables)?.enumerate().filter(wanted).map(|(_, one)| one)))
        };
        ensure!(
            part(true)?.next().transpose()?.is_some(),
            "tuning needs at least {HELD_OUT} recordings, to check on one"
        );

        let sides = self.observe(kind, part(false)?).await?;
        let (mut rules, mut rows) = (runtime::rules(settings, name, kind)?, Map::new());
        let limits =
            Limits { false_positive_rate: self.max_false_positives, median_latency_ms: self.max_latency_ms.into() };
        let threads = rayon::ThreadPoolBuilder::new().num_threads(settings.threads()).build()?;
        for (task, grid) in grids(&rules).into_iter().enumerate() {
            let sides: Vec<_> = sides.iter().map(|(cached, tasks)| (cached, &tasks[task])).collect();
            if sides.iter().all(|(_, task)| task.positives().is_empty()) {
                continue;
            }
            let with =
                |setting: &Setting| rules.clone().with(setting.iter().copied()).expect("the grid is of these rules");
            let policy = |setting: &Setting| Policy::new(with(setting), settings.turn_timeout_ms, 0, Floor::default());
            let (count, start) = (grid.len(), Instant::now());
            let (best, tally) = threads.install(|| search(&sides, task, grid, policy, &limits))?;
            let hours: f64 = sides.iter().map(|(cached, _)| cached.hours()).sum();
            eprintln!("{}: {count} settings over {hours:.2} hours in {:.1?}", TASKS[task], start.elapsed());
            rules = with(&best);
            table
                .policy
                .extend(best.iter().map(|(name, value)| (name.to_string(), (f64::from(*value) * 1e3).round() / 1e3)));
            rows.insert(format!("{}, searched", TASKS[task]), tally.to_json());
        }
        ensure!(!rows.is_empty(), "no turn and no interruption is labelled");

        let mut tuned = settings.clone();
        tuned.engines.get_or_insert_default().0.insert(name.into(), table.clone());
        for (stage, settings) in [("before", settings), ("tuned", &tuned)] {
            let tallies = TASKS.iter().zip(self.check(settings, part(true)?).await?);
            let labelled = tallies.filter(|(_, tally)| tally.positives + tally.negatives > 0);
            rows.extend(labelled.map(|(task, tally)| (format!("{task}, held out, {stage}"), tally.to_json())));
        }
        rows.sort_keys();
        super::turnbench::print(rows.into(), self.json)?;
        write(&self.out, &config_file::of_engine(settings, self.asr(), &table)?)
    }

    fn asr(&self) -> Option<AsrKind> {
        self.playback.transcripts.as_ref().map_or(self.playback.settings.asr, |_| Some(AsrKind::Client))
    }

    /// The engine is as patient as it can be, so that there are observations for however long a candidate waits.
    async fn observe(
        &self,
        kind: EngineKind,
        conversations: impl Iterator<Item = Result<Conversation>>,
    ) -> Result<Vec<(Cached, [Task; 2])>> {
        let has_text = kind.reads_text() && self.asr() != Some(AsrKind::None);
        let eagerness = self.playback.settings.eagerness();
        let situation = Situation { agent_speaking: false, eagerness, has_text, text_pending: false };
        let (replay, mut sides) = (self.playback.open().await?, Vec::new());
        for conversation in conversations {
            let conversation = conversation?;
            for (decisions, (_, tasks)) in
                conversation.play(&replay, Some(0.0)).await?.into_iter().zip(conversation.sides)
            {
                sides.extend(tasks.map(|tasks| (Cached::new(decisions, situation), tasks)));
            }
        }
        Ok(sides)
    }

    /// Whole runs, with no cache.
    async fn check(
        &self,
        settings: &Settings,
        conversations: impl Iterator<Item = Result<Conversation>>,
    ) -> Result<[Tally; 2]> {
        let (replay, mut tallies) = (self.playback.open_with(settings.clone()).await?, <[Tally; 2]>::default());
        for conversation in conversations {
            conversation?.score(&replay, &mut tallies).await?;
        }
        Ok(tallies)
    }
}

fn write(path: &Path, config: &str) -> Result<()> {
    fs::write(path, config).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("Wrote {0}. Use it with `duplexd serve --config {0}`.", path.display());
    Ok(())
}

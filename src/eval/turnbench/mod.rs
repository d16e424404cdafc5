//! TurnBench: two-channel conversations in Parquet, each annotated three times.

mod gold;
mod score;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use gold::Segment;
use parquet::{
    file::reader::SerializedFileReader,
    record::{Field, Row, reader::RowIter},
};
pub use score::{TASKS, Tally, Task, Times};
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{Replay, Track};
use crate::proto::Decision;

/// A track with one speaker as the user, and unless its labels are withheld, what is expected of each task.
pub type Side = (Track, Option<[Task; 2]>);

pub struct Conversation {
    pub id: String,
    pub sides: Vec<Side>,
}

impl Conversation {
    /// The decisions of each side. `eagerness` overrides the settings'.
    pub async fn play(&self, replay: &Replay, eagerness: Option<f32>) -> Result<Vec<Vec<Decision>>> {
        let played = replay.play(self.sides.iter().map(|(track, _)| track.clone()).collect(), eagerness);
        let sides = played.map(TryStreamExt::try_collect).buffered(replay.at_once()).try_collect().await;
        sides.with_context(|| format!("cannot play {:?}", self.id))
    }

    /// Plays it, adds what is labelled to each task's tally, and returns each side's events.
    pub async fn score(&self, replay: &Replay, tallies: &mut [Tally; 2]) -> Result<Vec<Times>> {
        let times: Vec<Times> = self.play(replay, None).await?.iter().map(|side| Times::of(side)).collect();
        for ((_, tasks), Times(found)) in self.sides.iter().zip(&times) {
            let all = tallies.iter_mut().zip(tasks.iter().flatten()).zip(found);
            all.for_each(|((tally, task), found)| tally.add(task, found));
        }
        Ok(times)
    }
}

/// The Parquet files at or under this path, unless it has labels of our own kind.
pub fn find(path: &Path) -> Vec<PathBuf> {
    if path.join(super::sets::LABELS).exists() {
        return Vec::new();
    }
    let visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(visible).flatten();
    entries.map(|entry| entry.into_path()).filter(|path| path.extension().is_some_and(|e| e == "parquet")).collect()
}

/// One at a time, since each holds its audio.
pub fn read(files: &[PathBuf]) -> impl Iterator<Item = Result<Conversation>> {
    files.iter().flat_map(|path| {
        let open =
            || Ok(RowIter::from_file_into(Box::new(SerializedFileReader::new(File::open(path)?)?)).with_batch_size(1));
        let rows: Box<dyn Iterator<Item = Result<Row>>> = match open() {
            Ok(rows) => Box::new(rows.map(|row| Ok(row?))),
            Err(error) => Box::new([Err(error)].into_iter()),
        };
        rows.map(move |row| {
            row.and_then(|row| conversation(&row)).with_context(|| format!("cannot read {}", path.display()))
        })
    })
}

fn column<'a>(row: &'a Row, name: &str) -> &'a Field {
    row.get_column_iter().find(|(known, _)| *known == name).map_or(&Field::Null, |(_, field)| field)
}

fn conversation(row: &Row) -> Result<Conversation> {
    let Field::Str(id) = column(row, "conversation_id") else { bail!("a row has no `conversation_id`") };
    let sides = || -> Result<Vec<Side>> {
        let [first, second] = [audio(row, 1)?, audio(row, 2)?];
        let annotated = |speaker| {
            Ok::<_, anyhow::Error>([
                segments(row, speaker, 'a')?,
                segments(row, speaker, 'b')?,
                segments(row, speaker, 'c')?,
            ])
        };
        let annotations = [annotated(1)?, annotated(2)?];
        let labelled = annotations.iter().flatten().any(|segments| !segments.is_empty());
        let sides =
            [[first.clone(), second.clone()], [second, first]].into_iter().zip(gold::tasks(&annotations)).zip(1..);
        let side = |((sides, tasks), speaker): (_, u8)| {
            let track = Track { file: format!("{id}-{speaker}").into(), sides: Some(sides), ..Track::default() };
            (track, labelled.then_some(tasks))
        };
        Ok(sides.map(side).collect())
    };
    Ok(Conversation { id: id.clone(), sides: sides().with_context(|| format!("conversation {id:?}"))? })
}

fn audio(row: &Row, speaker: u8) -> Result<Arc<[u8]>> {
    let name = format!("speaker_{speaker}_audio");
    match column(row, &name) {
        Field::Group(audio) if let Field::Bytes(bytes) = column(audio, "bytes") => Ok(bytes.data().into()),
        _ => bail!("`{name}` holds no `bytes`"),
    }
}

fn seconds(row: &Row, name: &str) -> Option<f64> {
    match *column(row, name) {
        Field::Double(seconds) => Some(seconds),
        Field::Float(seconds) => Some(seconds.into()),
        _ => None,
    }
}

fn segments(row: &Row, speaker: u8, annotator: char) -> Result<Vec<Segment>> {
    let name = format!("speaker_{speaker}_annotation_{annotator}");
    let segment = |field: &Field| {
        let Field::Group(row) = field else { return None };
        let Field::Str(label) = column(row, "label") else { return None };
        let span = [seconds(row, "start_s")?, seconds(row, "end_s")?];
        span.iter().all(|time| time.is_finite()).then(|| Segment { span, label: label.clone() })
    };
    match column(row, &name) {
        Field::Null => Some(Vec::new()),
        Field::ListInternal(list) => list.elements().iter().map(segment).collect(),
        _ => None,
    }
    .with_context(|| format!("`{name}` must be a list of `start_s`, `end_s` and `label`"))
}

/// The contents of `predictions.json`.
pub fn predictions(mut conversations: Vec<(String, Vec<Times>)>) -> Result<Value> {
    conversations.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
    for pair in conversations.windows(2) {
        ensure!(pair[0].0 != pair[1].0, "conversation {:?} is in the set twice", pair[0].0);
    }
    let side = |Times([eot, interruption]): &Times| json!({ "eot": eot, "interruption": interruption });
    let entry = |(id, sides): &(String, Vec<Times>)| json!({ "conversation_id": id, "speaker_1": side(&sides[0]), "speaker_2": side(&sides[1]) });
    Ok(json!({ "schema_version": 1, "predictions": conversations.iter().map(entry).collect::<Value>() }))
}

//! Folders of labelled clips, in our own layout, Easy Turn's and Full-Duplex-Bench's.

use std::{ffi::OsStr, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use walkdir::WalkDir;

use super::{Track, read_json};

pub(super) const LABELS: &str = "labels.jsonl";
const AUDIO: [&str; 5] = ["wav", "flac", "mp3", "ogg", "opus"];
/// The silence that SoulX-Duplug's procedure adds to an Easy Turn clip.
const EASY_TURN_PADDING_S: f64 = 2.0;
/// In Full-Duplex-Bench the agent's audio is the system's own. Here it starts this long before the overlap.
const AGENT_LEAD_S: f64 = 0.5;

/// A start and an end, in seconds.
pub type Span = [f64; 2];
const WHOLE: Span = [0.0, f64::INFINITY];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Complete,
    Incomplete,
    Backchannel,
    Wait,
}

#[derive(Clone, Debug)]
pub enum Truth {
    /// One whole turn. Each gap is a pause.
    Turn(Vec<Span>),
    /// A sound over the agent.
    Overlap {
        onset: f64,
        interrupts: bool,
    },
    EasyTurn(Class),
    /// Full-Duplex-Bench: the speaker never finishes.
    Pauses(Vec<Span>),
    /// Full-Duplex-Bench: the turn ends at this time.
    Handover(f64),
    /// Full-Duplex-Bench: speech over the agent.
    Window {
        span: Span,
        interrupts: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Clip {
    /// Its path within the set.
    pub name: String,
    /// The row that it is counted in.
    pub source: String,
    pub track: Track,
    pub truth: Truth,
    /// The part of the track that is this clip's, where several turns share one.
    pub part: Span,
}

#[derive(Deserialize)]
struct Label {
    file: String,
    source: Option<String>,
    speech: Option<Vec<Span>>,
    onset: Option<f64>,
    interrupts: Option<bool>,
}

#[derive(Deserialize)]
struct Annotation {
    #[serde(alias = "timestamps")]
    timestamp: Span,
}

/// The layout is told from what the folder holds.
pub fn read_set(folder: &Path) -> Result<Vec<Clip>> {
    let mut clips = Vec::new();
    if folder.join(LABELS).exists() {
        for label in read_json::<Label>(&folder.join(LABELS))? {
            let name = label.file.clone();
            clips.push(labelled(folder, label).with_context(|| format!("{LABELS}: the label of {name:?}"))?);
        }
        share_tracks(&mut clips)?;
    } else {
        for entry in WalkDir::new(folder.canonicalize().with_context(|| format!("cannot read {}", folder.display()))?)
            .sort_by_file_name()
        {
            let entry = entry?;
            let within: Vec<_> = entry.path().iter().map(OsStr::to_string_lossy).collect();
            let name = within[within.len() - entry.depth()..].join("/");
            let is_audio = entry.path().extension().is_some_and(|e| AUDIO.iter().any(|a| e.eq_ignore_ascii_case(a)));
            if is_audio && !name.split('/').any(|part| part.starts_with('.')) {
                clips.extend(
                    duplex_bench(entry.path(), &name)?.or_else(|| easy_turn(entry.path(), entry.depth(), &name)),
                );
            }
        }
    }
    ensure!(
        !clips.is_empty(),
        "{} has no {LABELS} with a label, and no clip of Easy Turn or Full-Duplex-Bench",
        folder.display()
    );
    Ok(clips)
}

/// Puts the turns of each recording together and in order, and gives each the time until the next.
fn share_tracks(clips: &mut [Clip]) -> Result<()> {
    let speech = |clip: &Clip| match &clip.truth {
        Truth::Turn(speech) => Some([speech[0][0], speech[speech.len() - 1][1]]),
        _ => None,
    };
    clips.sort_by(|a, b| (&a.name, speech(a)).partial_cmp(&(&b.name, speech(b))).expect("JSON has no NaN"));
    for at in 1..clips.len() {
        if let [before, clip] = &mut clips[at - 1..=at]
            && before.name == clip.name
        {
            let apart = speech(before).zip(speech(clip)).filter(|([_, end], [start, _])| end <= start);
            let (_, [start, _]) = apart.with_context(|| {
                format!("{LABELS}: the labels of {:?} must be turns that do not overlap", clip.name)
            })?;
            (before.part[1], clip.part[0]) = (start, start);
        }
    }
    Ok(())
}

fn labelled(folder: &Path, label: Label) -> Result<Clip> {
    let (truth, agent_from_s) = match (label.speech, label.onset, label.interrupts) {
        (Some(speech), ..) => {
            ensure!(!speech.is_empty() && speech.as_flattened().is_sorted(), "`speech` must hold spans in order");
            (Truth::Turn(speech), None)
        }
        (None, Some(onset), Some(interrupts)) => (Truth::Overlap { onset, interrupts }, Some(0.0)),
        _ => bail!("it needs `speech`, or `onset` and `interrupts`"),
    };
    let track = Track { file: folder.join(&label.file), agent_from_s, ..Track::default() };
    Ok(Clip { name: label.file, source: label.source.unwrap_or_else(|| "all".into()), track, truth, part: WHOLE })
}

/// The class is a folder that holds the clip, from the set's own down, or starts the clip's name.
fn easy_turn(file: &Path, depth: usize, name: &str) -> Option<Clip> {
    let (source, class) = file.iter().rev().take(depth + 1).find_map(|part| {
        let word = part.to_str()?.split('_').next()?.to_lowercase();
        let class = match &*word {
            "complete" => Class::Complete,
            "incomplete" => Class::Incomplete,
            "backchannel" => Class::Backchannel,
            "wait" => Class::Wait,
            _ => return None,
        };
        Some((word, class))
    })?;
    let agent_from_s = matches!(class, Class::Backchannel | Class::Wait).then_some(0.0);
    let track = Track { file: file.into(), agent_from_s, padding_s: EASY_TURN_PADDING_S, sides: None };
    Some(Clip { name: name.into(), source, track, truth: Truth::EasyTurn(class), part: WHOLE })
}

/// A sample is `<subset>/<id>/input.wav`, beside its annotation.
fn duplex_bench(file: &Path, name: &str) -> Result<Option<Clip>> {
    let annotations = ["pause.json", "turn_taking.json", "interrupt.json", "metadata.json"];
    let found = annotations.into_iter().find(|name| file.ends_with("input.wav") && file.with_file_name(name).exists());
    let Some(annotation) = found else { return Ok(None) };
    let path = file.with_file_name(annotation);
    let entries: Vec<Annotation> = match annotation {
        "metadata.json" => read_json(&path)?,
        _ => read_json::<Vec<_>>(&path)?.into_iter().flatten().collect(),
    };
    let spans: Vec<Span> = entries.into_iter().map(|entry| entry.timestamp).collect();
    let first = spans.first().copied().with_context(|| format!("{} has no timestamp", path.display()));
    let source: String = file.iter().nth_back(2).unwrap_or_default().to_string_lossy().into();
    let (truth, agent_from_s) = match annotation {
        "pause.json" => (Truth::Pauses(spans), None),
        "turn_taking.json" => (Truth::Handover(first?[0]), None),
        _ => {
            let (span, interrupts) = (first?, annotation == "interrupt.json" || source.contains("interruption"));
            (Truth::Window { span, interrupts }, Some(span[0] - AGENT_LEAD_S))
        }
    };
    Ok(Some(Clip {
        name: name.into(),
        source,
        track: Track { file: file.into(), agent_from_s, ..Track::default() },
        truth,
        part: WHOLE,
    }))
}

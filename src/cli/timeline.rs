//! One file's decisions, as a timeline for people or as lines of JSON.

use std::{
    io::{Result, Write},
    path::Path,
};

use crate::proto::{Decision, Event, EventKind, State};

pub struct Timeline<'a, W> {
    out: W,
    file: &'a Path,
    json: bool,
    states: bool,
    previous: State,
    eventful: bool,
}

impl<'a, W: Write> Timeline<'a, W> {
    pub fn start(mut out: W, file: &'a Path, json: bool, states: bool) -> Result<Self> {
        if !json {
            writeln!(out, "{}", file.display())?;
        }
        Ok(Self { out, file, json, states, previous: State::Idle, eventful: false })
    }

    pub fn add(&mut self, decision: &Decision) -> Result<()> {
        self.eventful |= !decision.events.is_empty();
        if self.json { self.add_json(decision) } else { self.add_timeline(decision) }
    }

    pub fn finish(mut self) -> Result<()> {
        if self.json || self.eventful { Ok(()) } else { writeln!(self.out, "  no speech") }
    }

    fn add_json(&mut self, decision: &Decision) -> Result<()> {
        for mut line in decision.json_lines(self.states) {
            let fields = line.as_object_mut().expect("a line is an object");
            fields.shift_insert(0, "file".into(), self.file.to_string_lossy().into());
            writeln!(self.out, "{line}")?;
        }
        Ok(())
    }

    fn add_timeline(&mut self, decision: &Decision) -> Result<()> {
        let state = decision.state();
        let change = match (std::mem::replace(&mut self.previous, state), state, decision.scores) {
            (_, _, Some(scores)) if self.states => {
                Some(format!("  {:<12}end of turn {:.2}  {}", state.name(), scores.end_of_turn, decision.words))
            }
            (State::Nonidle, State::Incomplete, _) => Some("  pause".into()),
            (State::Incomplete, State::Nonidle, _) => Some("  speech".into()),
            _ => None,
        };
        for line in change.into_iter().chain(decision.events.iter().map(describe)) {
            writeln!(self.out, "{:>8.2} s  {}", decision.audio_ms as f64 / 1000.0, line.trim_end())?;
        }
        Ok(())
    }
}

fn describe(event: &Event) -> String {
    let mut details = Vec::new();
    details.extend(event.onset_ms.map(|onset| format!("from {:.2} s", onset as f64 / 1000.0)));
    details.extend((event.kind() == EventKind::TurnEnded).then(|| format!("({})", event.reason().name())));
    // Debug quoting keeps a transcript's control characters out of the terminal.
    details.extend((!event.transcript().is_empty()).then(|| format!("{:?}", event.transcript())));
    format!("{:<14}{}", event.kind().name(), details.join(" "))
}

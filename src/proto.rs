//! The messages of `proto/duplex/v1/duplex.proto`, which every layer shares.

#![allow(clippy::doc_overindented_list_items, clippy::large_enum_variant)]

use serde_json::{Value, json};

tonic::include_proto!("duplex.v1");

/// The encoded file descriptors, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

impl From<call_request::Input> for CallRequest {
    fn from(input: call_request::Input) -> Self {
        Self { input: Some(input) }
    }
}

impl Context {
    /// Asks for the open turn to end, as forced or as stalled.
    pub fn ending(reason: EndReason) -> Self {
        Self { force_end: true, stalled: reason == EndReason::Stalled, ..Self::default() }
    }
}

impl Decision {
    /// A turn's end that comes between chunks.
    pub fn ending(audio_ms: u64, event: Event) -> Self {
        Self { audio_ms, state: State::Complete.into(), events: vec![event], ..Self::default() }
    }

    pub fn event(&self, kind: EventKind) -> Option<&Event> {
        self.events.iter().find(|event| event.kind() == kind)
    }

    /// An object for each event, after one for the chunk if `states` asks for it.
    pub fn json_lines(&self, states: bool) -> impl Iterator<Item = Value> {
        let chunk = self.scores.filter(|_| states).map(|scores| {
            let rounded = |probability: f32| (f64::from(probability) * 1e4).round() / 1e4;
            json!({
                "audio_ms": self.audio_ms,
                "state": self.state().name(),
                "end_of_turn": rounded(scores.end_of_turn),
                "voice": rounded(scores.voice),
                "words": self.words,
            })
        });
        let events = self.events.iter().map(|event| {
            let mut line = json!({
                "audio_ms": self.audio_ms,
                "event": event.kind().name(),
                "onset_ms": event.onset_ms,
                "offset_ms": event.offset_ms,
                "reason": (event.kind() == EventKind::TurnEnded).then(|| event.reason().name()),
                "transcript": event.transcript,
            });
            line.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
            line
        });
        chunk.into_iter().chain(events).map(|mut line| {
            line["engine"] = self.engine.clone().into();
            if self.fallback {
                line["fallback"] = true.into();
            }
            line
        })
    }
}

macro_rules! named {
    ($($kind:ty => $prefix:literal),*) => {$(
        impl $kind {
            /// The name that the docs and the command line use, such as `turn_ended`.
            pub fn name(self) -> String {
                self.as_str_name().trim_start_matches($prefix).to_lowercase()
            }
        }
    )*};
}

named!(State => "STATE_", EventKind => "EVENT_KIND_", EndReason => "END_REASON_");

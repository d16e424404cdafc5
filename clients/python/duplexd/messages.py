"""What the sidecar says, as plain values. `duplex.proto` describes each field."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal

from google.protobuf import descriptor_pb2, message_factory

_FILES = descriptor_pb2.FileDescriptorSet.FromString(files("duplexd").joinpath("duplex.binpb").read_bytes()).file
WIRE: dict[str, Any] = {name.split(".")[-1]: kind for name, kind in message_factory.GetMessages(_FILES).items()}

State = Literal["idle", "nonidle", "incomplete", "complete", "backchannel"]
EventKind = Literal["turn_started", "barge_in", "backchannel", "turn_ending", "turn_resumed", "turn_ended"]
EndReason = Literal["model", "timeout", "forced", "stalled", "stream_end"]


def _name(message: Any, field: str) -> Any:
    """An enum's value without its prefix, or None if it is unspecified or newer than this client."""
    values, number = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number, getattr(message, field)
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    return values[number].name.removeprefix(prefix).lower() if number and number in values else None


@dataclass(frozen=True)
class Event:
    kind: EventKind
    audio_ms: int
    onset_ms: int | None = None
    reason: EndReason | None = None
    transcript: str = ""


@dataclass(frozen=True)
class Decision:
    call_id: str
    audio_ms: int
    state: State
    events: tuple[Event, ...] = ()
    end_of_turn: float = 0
    words: str = ""
    text_late: bool = False
    engine: str = ""
    fallback: bool = False

    @classmethod
    def read(cls, message: Any, start_ms: int = 0) -> "Decision":
        """`start_ms` is when the sidecar's clock began."""
        now = start_ms + message.audio_ms
        events = tuple(
            Event(
                kind, now, start_ms + e.onset_ms if e.HasField("onset_ms") else None, _name(e, "reason"), e.transcript
            )
            for e in message.events
            if (kind := _name(e, "kind"))
        )
        state, end_of_turn = _name(message, "state"), message.scores.end_of_turn
        return cls(
            message.call_id,
            now,
            state,
            events,
            end_of_turn,
            message.words,
            message.text_late,
            message.engine,
            message.fallback,
        )

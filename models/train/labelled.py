"""A user's recordings, labelled as `duplexd eval` reads them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .calls import Episode, Phrase, spread
from .recordings import load
from .text import spelled, words
from .transcribe import WINDOW_S, transcribe
from .utterance import RATE, Audio, Kind, find_speech

LABELS = "labels.jsonl"
LEAD_S = 1.0
TAIL_S = 2.2
MAX_TURN_S = 40
"""Of a longer turn, the end is used."""

Spans = list[tuple[float, float]]


def _labels(folder: Path) -> dict[str, list[dict[str, Any]]]:
    """Each file's labels."""
    by_file = defaultdict(list)
    for number, line in enumerate((folder / LABELS).read_text("utf-8-sig").splitlines(), 1):
        try:
            if line.strip():
                label = json.loads(line)
                times = [time for start, end in label["speech"] for time in (start, end)] if "speech" in label else []
                if times != sorted(times) or not (times or {"onset", "interrupts"} <= set(label)):
                    raise ValueError("it needs `speech` with spans in order, or `onset` and `interrupts`")
                by_file[label["file"]].append(label)
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{LABELS}, line {number}: {error!r}") from error
    if not by_file:
        raise ValueError(f"{folder / LABELS} has no label")
    return by_file


def _meaning(label: dict[str, Any], audio: Audio) -> tuple[Spans, Kind | None]:
    if "speech" in label:
        return label["speech"], "sentence"
    onset = label["onset"]
    ends = [end / RATE for _, end in find_speech(audio, noisy=True) if end / RATE > onset]
    if not ends and not label["interrupts"]:
        return [(onset, min(onset + 1, len(audio) / RATE))], None
    return [(onset, max(ends, default=onset + 0.3))], "sentence" if label["interrupts"] else "feedback"


def _episodes(folder: Path) -> Iterator[tuple[Audio, Episode]]:
    for file, labels in _labels(folder).items():
        audio = load(folder / file)
        meanings = sorted((_meaning(label, audio) for label in labels), key=lambda meaning: meaning[0])
        for (spans, kind), (following, _) in pairwise([*meanings, ([(np.inf, np.inf)], None)]):
            end = spans[-1][1]
            if end > min(len(audio) / RATE, following[0][0]):
                raise ValueError(f"{file}: the speech that ends at {end} s runs past the file or into the next turn")
            start = max(max(spans[0][0], end - MAX_TURN_S) - LEAD_S, 0)
            clip = audio[int(start * RATE) : int(min(end + TAIL_S, following[0][0]) * RATE)]
            phrases = [Phrase(max(a - start, 0), b - start, kind, b == end, []) for a, b in spans if b > start]
            if len(clip) < (phrases[0].start + 0.4) * RATE:
                raise ValueError(f"{file}: under 0.4 s of audio follows the start of speech at {spans[0][0]} s")
            yield clip, Episode(kind, phrases, len(clip) / RATE)


def read(folder: Path) -> list[tuple[Audio, Episode]]:
    """Each labelled sound with the silence around it, and Whisper's words for it."""
    episodes = list(_episodes(folder))
    spoken = [(clip, phrase) for clip, episode in episodes if episode.kind for phrase in episode.phrases]
    clips = [
        clip[int(max(p.start - 0.1, p.end - WINDOW_S + 1, 0) * RATE) : int((p.end + 0.15) * RATE)] for clip, p in spoken
    ]
    for (_, phrase), (pieces, _) in zip(spoken, transcribe(clips), strict=True):
        phrase.words = spread(words(spelled("".join(pieces))), phrase.start, phrase.end)
    return episodes

"""A recording of one speaker, with the places where it can be paused or ended."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

RATE = 16_000
HOP = RATE // 100

Audio = NDArray[np.float32]
Span = tuple[int, int]
Kind = Literal["sentence", "feedback", "answer", "filler", "digits", "spelling"]


@dataclass
class Spelt:
    word: str
    letters_s: list[float]
    """When each letter is said."""

    def moved(self, by: float, stretch: float = 1) -> "Spelt":
        return Spelt(self.word, [by + at * stretch for at in self.letters_s])


@dataclass
class Utterance:
    audio: NDArray[np.float16]
    spans: list[Span]
    """Speech, in samples. Spans that touch are words of one breath."""
    kind: Kind
    source: str
    speaker: str
    words: list[str] = field(default_factory=list)
    """The text of each span, where it is known."""
    hesitations: list[int] = field(default_factory=list)
    """The spans after which the speaker means to pause, however short a gap follows them here."""
    finished: bool = True
    """False for a recording that stops before its sentence does."""
    text: str = ""
    """All that is said, where that is known and `words` is not."""
    spelt: tuple[Spelt, ...] = ()
    """Empty until it has been aligned."""


@cache
def _silero() -> Any:
    from silero_vad import load_silero_vad

    return load_silero_vad(sequence=True)


def _runs(mask: NDArray[np.bool_]) -> list[Span]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [(int(start), int(end)) for start, end in edges.reshape(-1, 2)]


def find_speech(audio: Audio, noisy: bool) -> list[Span]:
    """Spans louder than the room, split at gaps of 70 ms. In `noisy` audio, Silero must agree."""
    frames = audio[: len(audio) // HOP * HOP].reshape(-1, HOP)
    level = 10 * np.log10(frames.var(axis=1) + 1e-10)
    floor, peak = np.percentile(level, [5, 98])
    loud = level > np.clip(floor + 10, peak - 36, peak - 18)
    if noisy:
        probabilities = np.asarray(_silero().audio_forward(audio / np.abs(audio).max() / 2)).ravel()
        speech = np.interp(np.arange(len(loud)) * HOP / 512, np.arange(len(probabilities)), probabilities) > 0.5
        loud &= np.convolve(speech, np.ones(9), "same") > 0
    spans: list[Span] = []
    for start, end in _runs(loud):
        if spans and start - spans[-1][1] < 7:
            start = spans.pop()[0]
        spans.append((start, end))
    return [(start * HOP, end * HOP) for start, end in spans if end - start >= 6]

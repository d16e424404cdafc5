"""Whole calls, put together from utterances: turns with pauses, feedback, and stray noises."""

import random
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import soxr

from . import channel
from .utterance import RATE, Audio, Kind, Span, Utterance

# How often each kind of episode comes up, and from which sources.
MIX: dict[tuple[Kind, str], float] = {
    ("sentence", "learners"): 22,
    ("sentence", "audiobooks"): 15,
    ("sentence", "piper"): 15,
    ("sentence", "kokoro"): 4,
    ("feedback", "words"): 5,
    ("feedback", "piper"): 3,
    ("feedback", "kokoro"): 3,
    ("feedback", "hum"): 2.5,
    ("answer", "words"): 9,
    ("answer", "digits"): 0.5,
    ("answer", "piper"): 2,
    ("answer", "kokoro"): 2,
    ("digits", "piper"): 1.5,
    ("spelling", "piper"): 1,
}
NOISE_SHARE = 0.1
EVENTS = {"dog bark", "baby cry", "clock tick", "person sneeze", "rooster", "fire crackling", "chainsaw"}
MAX_PHRASES = 7


@dataclass
class Phrase:
    start: float
    end: float
    final_tune: bool
    words: str | None
    """None where `sequences` is to lend it some."""


@dataclass
class Episode:
    kind: Kind | None
    """None for a noise."""
    phrases: list[Phrase]
    until: float
    """When the silence after it ends."""


@dataclass
class _Piece:
    """Speech that goes into a call unbroken."""

    utterance: Utterance
    first: int
    last: int

    @property
    def span(self) -> Span:
        return self.utterance.spans[self.first][0], self.utterance.spans[self.last][1]

    @property
    def is_last(self) -> bool:
        return self.last == len(self.utterance.spans) - 1

    def cut(self, rng: random.Random) -> tuple[Audio, int]:
        """The audio at unit level, and where its speech starts. Pauses and endings keep equal tails."""
        (start, end), spans = self.span, self.utterance.spans
        before = spans[self.first - 1][1] if self.first else 0
        after = len(self.utterance.audio) if self.is_last else spans[self.last + 1][0]
        lead = min(start - before, int(0.08 * RATE))
        tail = min(max(after - end, 160), int(rng.uniform(0.03, 0.22) * RATE))
        audio = self.utterance.audio[start - lead : end + tail].astype(np.float32)
        fade = np.linspace(0, 1, 320, dtype=np.float32)
        audio[:160] *= fade[::2]
        audio[-320:] *= fade[::-1]
        return audio / _level(self.utterance), lead


def _level(utterance: Utterance) -> float:
    return channel.rms(np.concatenate([utterance.audio[a:b] for a, b in utterance.spans], dtype=np.float32))


def _pause(rng: random.Random) -> float:
    return min(max(rng.lognormvariate(-0.6, 0.6), 0.18), 2.4)


class Caller:
    """Draws calls from a stock of utterances and of `(kind, audio)` noises."""

    def __init__(self, utterances: list[Utterance], noises: list[tuple[str, Audio]]) -> None:
        self.stock: dict[tuple[Kind, str], list[Utterance]] = defaultdict(list)
        self.by_speaker: dict[tuple[Kind, str], list[Utterance]] = defaultdict(list)
        for utterance in utterances:
            self.stock[utterance.kind, utterance.source].append(utterance)
            self.by_speaker[utterance.kind, utterance.speaker].append(utterance)
        self.mix = {key: weight for key, weight in MIX.items() if key in self.stock}
        self.events = [audio for kind, audio in noises if kind in EVENTS]
        ambience = [audio for kind, audio in noises if kind == "ambience"]
        self.backgrounds = ambience * 12 + [audio for kind, audio in noises if kind not in EVENTS]

    def _pieces(self, utterance: Utterance, rng: random.Random) -> list[_Piece]:
        """Splits at the speaker's own pauses, and now and then at a shorter break between words."""
        pieces, first = [], 0
        spans = utterance.spans
        for at, ((_, end), (start, _)) in enumerate(pairwise(spans)):
            gap_s = (start - end) / RATE
            chance = 0.9 if utterance.words else 1 if gap_s >= 0.2 else 0.25 if gap_s >= 0.11 else 0.07
            if rng.random() < chance:
                pieces.append(_Piece(utterance, first, at))
                first = at + 1
        return [*pieces, _Piece(utterance, first, len(spans) - 1)]

    def _turn(self, utterance: Utterance, rng: random.Random) -> list[_Piece]:
        def another(kind: Kind) -> list[_Piece]:
            options = self.by_speaker[kind, utterance.speaker]
            return self._pieces(rng.choice(options), rng) if options else []

        pieces = self._pieces(utterance, rng)
        if utterance.kind != "sentence":
            return pieces
        # Read and synthesised sentences end on a far clearer tune than spontaneous ones. Unless it
        # often misleads, the model trusts it over the words.
        if not utterance.finished or rng.random() < 0.22:
            pieces += another("sentence")[-2:]
        elif len(pieces) > 1 and rng.random() < 0.45:
            pieces.pop()
        pieces = pieces[-rng.randint(2, MAX_PHRASES) :]
        if rng.random() < 0.15:
            at = rng.randrange(len(pieces))
            pieces[at:at] = another("filler")
        if rng.random() < 0.08:
            pieces[:0] = another("feedback")
        return pieces

    def _speech(self, rng: random.Random) -> tuple[Audio, Episode]:
        key = rng.choices(list(self.mix), list(self.mix.values()))[0]
        utterance = rng.choice(self.stock[key])
        cuts, phrases, at = [], [], rng.uniform(0.15, 0.6)
        for piece in self._turn(utterance, rng):
            audio, lead = piece.cut(rng)
            cuts.append((int(at * RATE) - lead, audio))
            end = at + (piece.span[1] - piece.span[0]) / RATE
            words = " ".join(piece.utterance.words[piece.first : piece.last + 1]) or None
            phrases.append(Phrase(at, end, piece.is_last and piece.utterance.finished, words))
            at = end + _pause(rng) * {"filler": 1.5, "feedback": 0.6}.get(piece.utterance.kind, 1)
        until = phrases[-1].end + (rng.uniform(1.2, 2.2) if utterance.kind == "sentence" else rng.uniform(0.9, 1.6))
        mixed = np.zeros(int(until * RATE), np.float32)
        for start, audio in cuts:
            mixed[start : start + len(audio)] += audio
        if rng.random() < 0.85:
            mixed += channel.room_tone(utterance.audio.astype(np.float32), len(mixed), rng) / _level(utterance)
        return mixed, Episode(utterance.kind, phrases, until)

    def _noise(self, rng: random.Random) -> tuple[Audio, Episode]:
        sound = rng.choice(self.events if rng.random() < 0.75 else self.backgrounds)
        start = max(int(np.argmax(np.abs(sound) * channel.white(len(sound), rng))) - RATE // 5, 0)
        sound = sound[start : start + int(rng.uniform(0.3, 2) * RATE)]
        audio = np.pad(sound / channel.rms(sound) * 10 ** (rng.uniform(-15, 3) / 20), (RATE // 4, RATE * 3 // 4))
        return audio, Episode(None, [Phrase(0.25, 0.25 + len(sound) / RATE, False, "")], len(audio) / RATE)

    def call(self, seconds: float, rng: random.Random) -> tuple[Audio, list[Episode]]:
        """A call of at least this length, with its episodes in order."""
        parts: list[Audio] = []
        episodes, now = [], 0.0
        while now < seconds:
            audio, episode = self._noise(rng) if rng.random() < NOISE_SHARE else self._speech(rng)
            stretch = rng.uniform(0.87, 1.15)
            parts.append(soxr.resample(audio, RATE, round(RATE * stretch), "MQ") * 10 ** (rng.gauss(0, 2) / 20))
            phrases = [replace(p, start=now + p.start * stretch, end=now + p.end * stretch) for p in episode.phrases]
            now += len(parts[-1]) / RATE
            episodes.append(Episode(episode.kind, phrases, now))
        return channel.transmit(np.concatenate(parts), self.backgrounds, rng), episodes

"""Whole calls, put together from utterances: turns with pauses, feedback, and stray noises."""

import random
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import soxr

from . import channel
from .utterance import RATE, Audio, Kind, Span, Spelt, Utterance

# How often each kind of episode comes up, and from which sources.
MIX: dict[tuple[Kind, str], float] = {
    ("sentence", "learners"): 23,
    ("sentence", "audiobooks"): 9,
    ("sentence", "piper"): 21,
    ("sentence", "kokoro"): 2,
    ("feedback", "words"): 5,
    ("feedback", "piper"): 3,
    ("feedback", "kokoro"): 3,
    ("feedback", "hum"): 2.5,
    ("answer", "words"): 9,
    ("answer", "digits"): 0.5,
    ("answer", "piper"): 2,
    ("answer", "kokoro"): 2,
    ("digits", "piper"): 2,
    ("spelling", "piper"): 1.3,
}
NOISE_SHARE = 0.1
EVENTS = {"dog bark", "baby cry", "clock tick", "person sneeze", "rooster", "fire crackling", "chainsaw"}
MAX_PHRASES = 7
MAX_PAUSE_S = 2.4
# How much longer than usual a pause is after these.
PAUSE_AFTER = {"filler": 1.8, "feedback": 0.6, "digits": 1.3, "spelling": 1.2}


Word = tuple[float, str]
"""When it ends, and what it is."""


def spread(said: list[str], start: float, end: float) -> list[Word]:
    return [(start + (end - start) * at / len(said), word) for at, word in enumerate(said, 1)]


@dataclass
class Phrase:
    start: float
    end: float
    kind: Kind | None
    final_tune: bool
    words: list[Word]
    """Empty where they are unknown."""
    ending: float | None = None
    """A language model's probability that the sentence ends with these words."""
    spelt: tuple[Spelt, ...] = ()

    def moved(self, by: float, stretch: float) -> "Phrase":
        words = [(by + end * stretch, word) for end, word in self.words]
        spelt = tuple(word.moved(by, stretch) for word in self.spelt)
        return replace(self, start=by + self.start * stretch, end=by + self.end * stretch, words=words, spelt=spelt)


@dataclass
class Episode:
    kind: Kind | None
    """None for a noise."""
    phrases: list[Phrase]
    until: float
    """When the silence after it ends."""


@dataclass
class Piece:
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

    def words(self, start_s: float) -> list[Word]:
        """Timed for a piece that starts then."""
        timed = []
        for text, span in list(zip(self.utterance.words, self.utterance.spans, strict=False))[
            self.first : self.last + 1
        ]:
            timed += spread(text.split(), *(start_s + (at - self.span[0]) / RATE for at in span))
        return timed

    def spelt(self, start_s: float) -> tuple[Spelt, ...]:
        """The aligned words whose middles lie nearer to this piece than to another, timed like `words`."""
        spans = self.utterance.spans
        low = (spans[self.first - 1][1] + self.span[0]) / 2 / RATE if self.first else -np.inf
        high = np.inf if self.is_last else (self.span[1] + spans[self.last + 1][0]) / 2 / RATE
        inside = (word for word in self.utterance.spelt if low <= word.letters_s[len(word.word) // 2] < high)
        return tuple(word.moved(start_s - self.span[0] / RATE) for word in inside)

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


class Caller:
    """Draws calls from a stock of utterances, `(kind, audio)` noises, and the lengths of real pauses."""

    def __init__(self, utterances: list[Utterance], noises: list[tuple[str, Audio]], pauses: list[float]) -> None:
        self.pauses = pauses
        self.stock: dict[tuple[Kind, str], list[Utterance]] = defaultdict(list)
        self.by_speaker: dict[tuple[Kind, str], list[Utterance]] = defaultdict(list)
        for utterance in utterances:
            self.stock[utterance.kind, utterance.source].append(utterance)
            self.by_speaker[utterance.kind, utterance.speaker].append(utterance)
        self.mix = {key: weight for key, weight in MIX.items() if key in self.stock}
        self.events = [audio for kind, audio in noises if kind in EVENTS]
        ambience = [audio for kind, audio in noises if kind == "ambience"]
        self.backgrounds = ambience * 12 + [audio for kind, audio in noises if kind not in EVENTS]

    def pieces(self, utterance: Utterance, rng: random.Random) -> list[Piece]:
        """Splits at the speaker's own pauses, and now and then at a shorter break between words."""
        pieces, first = [], 0
        spans = utterance.spans
        for at, ((_, end), (start, _)) in enumerate(pairwise(spans)):
            gap_s = (start - end) / RATE
            chance = 1 if gap_s >= 0.2 else 0.25 if gap_s >= 0.11 else 0.07 if gap_s else 0.02
            chance = max(chance, 0.9 * (at in utterance.hesitations))
            if rng.random() < chance:
                pieces.append(Piece(utterance, first, at))
                first = at + 1
        return [*pieces, Piece(utterance, first, len(spans) - 1)]

    def _turn(self, utterance: Utterance, rng: random.Random) -> list[Piece]:
        def another(kind: Kind) -> list[Piece]:
            options = self.by_speaker[kind, utterance.speaker]
            return self.pieces(rng.choice(options), rng) if options else []

        pieces = self.pieces(utterance, rng)
        if utterance.kind in ("digits", "spelling") and rng.random() < 0.3:
            return another("sentence")[:1] + pieces
        if utterance.kind != "sentence":
            return pieces
        # Read and synthesised sentences end on a far clearer tune than spontaneous ones. Unless it
        # often misleads, the model trusts it over the words.
        if not utterance.finished or rng.random() < 0.16:
            pieces += another("sentence")[-2:]
        elif len(pieces) > 1 and rng.random() < 0.18:
            pieces.pop()
        pieces = pieces[-rng.randint(2, MAX_PHRASES) :]
        if rng.random() < 0.15:
            at = rng.choice([0, rng.randrange(len(pieces))])
            pieces[at:at] = another("filler")
        if rng.random() < 0.1:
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
            kind = piece.utterance.kind
            final_tune = piece.is_last and piece.utterance.finished
            phrases.append(Phrase(at, end, kind, final_tune, piece.words(at), spelt=piece.spelt(at)))
            at = end + min(rng.choice(self.pauses) * rng.uniform(0.8, 2) * PAUSE_AFTER.get(kind, 1), MAX_PAUSE_S)
        until = phrases[-1].end + (rng.uniform(1.2, 2.2) if utterance.kind == "sentence" else rng.uniform(0.9, 1.6))
        mixed = np.zeros(int(until * RATE), np.float32)
        for start, audio in cuts:
            mixed[start : start + len(audio)] += audio
        if rng.random() < 0.85:
            mixed += channel.room_tone(utterance.audio.astype(np.float32), len(mixed), rng) / _level(utterance)
        return mixed, Episode(utterance.kind, phrases, until)

    def _noise(self, rng: random.Random) -> tuple[Audio, Episode]:
        sound = rng.choice(self.events if rng.random() < 0.75 else self.backgrounds)
        if rng.random() < 0.2:
            sound = channel.bursts(rng)
        start = max(int(np.argmax(np.abs(sound) * channel.white(len(sound), rng))) - RATE // 5, 0)
        sound = sound[start : start + int(rng.uniform(0.3, 2) * RATE)]
        audio = np.pad(sound / channel.rms(sound) * 10 ** (rng.uniform(-15, 3) / 20), (RATE // 4, RATE * 3 // 4))
        return audio, Episode(None, [Phrase(0.25, 0.25 + len(sound) / RATE, None, False, [])], len(audio) / RATE)

    def call(self, seconds: float, rng: random.Random) -> tuple[Audio, list[Episode]]:
        """A call of at least this length, with its episodes in order."""
        parts: list[Audio] = []
        episodes, now = [], 0.0
        while now < seconds:
            audio, episode = self._noise(rng) if rng.random() < NOISE_SHARE else self._speech(rng)
            stretch = rng.uniform(0.87, 1.15)
            parts.append(soxr.resample(audio, RATE, round(RATE * stretch), "MQ") * 10 ** (rng.gauss(0, 2) / 20))
            phrases = [phrase.moved(now, stretch) for phrase in episode.phrases]
            now += len(parts[-1]) / RATE
            episodes.append(Episode(episode.kind, phrases, now))
        return channel.transmit(np.concatenate(parts), self.backgrounds, rng), episodes

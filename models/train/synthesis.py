"""Synthesised speech: hesitant sentences, short answers, listener feedback, fillers and dictation."""

import random
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from tqdm import trange

from .text import ANSWERS, FEEDBACK, dictation, words
from .utterance import RATE, Audio, Kind, Span, Utterance, find_speech
from .voices import PIPER_VOICES, Kokoro, Piper

STRESS = "ˈˌ"
# The share of words that a speaker hesitates after.
HESITATION = 0.13


def _prompt(kind: Kind, sentences: list[str], rng: random.Random) -> list[str]:
    """What to say, broken where the speaker is to pause."""
    match kind:
        case "sentence":
            text = rng.choice(sentences)
            said = (text if text[-1] in ".?!" else f"{text}.").split()
            cuts = [0, *(at for at in range(1, len(said)) if rng.random() < HESITATION), len(said)]
            return [" ".join(said[start:end]) for start, end in pairwise(cuts)]
        case "feedback":
            return [rng.choice(FEEDBACK) + rng.choice("...!?")]
        case "answer":
            return [rng.choice(ANSWERS) + rng.choice("..!?")]
        case "filler":
            return [rng.choice(["um", "uh"]) + ","]
        case "digits":
            groups = dictation(rng)
        case "spelling":
            groups = list(max(words(rng.choice(sentences)), key=len).upper().replace("'", ""))
    return [f"{group}," for group in groups[:-1]] + [f"{groups[-1]}."]


def _hesitate(phonemes: str, rng: random.Random) -> tuple[str, list[float]]:
    """A phrase that is to be broken off, and each phoneme's slowness.

    People draw out the last syllable on a level tune, or pause as at a comma, or both.
    """
    if phonemes[-1] in ".?!,":
        return phonemes, [1.0] * len(phonemes)
    drawn_out = len(phonemes) - max(map(phonemes.rfind, STRESS + " ")) - 1
    drawl = rng.choice([1, rng.uniform(1.3, 2), rng.uniform(1.8, 3.2)])
    slowness = [drawl if at < min(drawn_out, 3) else 1.0 for at in reversed(range(len(phonemes)))]
    return (f"{phonemes},", [*slowness, 1.0]) if rng.random() < 0.55 else (phonemes, slowness)


def _split(spans: list[Span], boundaries: list[int]) -> list[Span]:
    margin = RATE // 12
    split: list[Span] = []
    for start, end in spans:
        split += pairwise([start, *(at for at in boundaries if start + margin < at < end - margin), end])
    return split


def _aligned(piper: Piper, phrases: list[str], kind: Kind, rng: random.Random) -> Utterance:
    """Speech with a span for each word, or for the few that run together."""
    parts = [piper.phonemes(phrase, rng) for phrase in phrases]
    timed = [*(_hesitate(part, rng) for part in parts[:-1]), (parts[-1], [1.0] * len(parts[-1]))]
    phonemes, pace = " ".join(part for part, _ in timed), rng.uniform(0.8, 1.25)
    audio, ends = piper.say(phonemes, [pace * slowness for _, part in timed for slowness in [*part, 1]][:-1])
    spans = _split(find_speech(audio, noisy=False), [end for end, p in zip(ends, phonemes, strict=True) if p == " "])
    texts: list[list[str]] = [[] for _ in spans]
    last_spans, first = [], 0
    for phrase, (part, _) in zip(phrases, timed, strict=True):
        # espeak joins some words, so each is placed by the length that it has alone.
        edges = [0, *accumulate(len(piper.phonemes(word, rng)) + 1 for word in words(phrase))]
        for word, (start, end) in zip(words(phrase), pairwise(edges), strict=True):
            middle = ends[first + int((start + end - 1) / 2 / edges[-1] * len(part.rstrip(".?!,")))]
            nearest = min(range(len(spans)), key=lambda at: max(spans[at][0] - middle, middle - spans[at][1]))
            texts[nearest].append(word)
        first += len(part) + 1
        last_spans.append(sum(sum(span) / 2 < ends[min(first, len(ends)) - 1] for span in spans) - 1)
    said = [" ".join(text) for text in texts]
    return Utterance(audio.astype(np.float16), spans, kind, "piper", piper.name, said, last_spans[:-1])


def _whole(audio: Audio, text: str, kind: Kind, source: str, speaker: str) -> Utterance:
    spans, said = find_speech(audio, noisy=False), []
    if kind != "sentence" and spans:
        spans, said = [(spans[0][0], spans[-1][1])], [" ".join(words(text))]
    return Utterance(audio.astype(np.float16), spans, kind, source, speaker, said, finished=kind != "filler")


def synthesise(
    turns: list[str], kokoro_voices: Path, plan: dict[tuple[Kind, str], int], seed: int
) -> Iterator[Utterance]:
    """As many utterances of each kind and source as `plan` says."""
    rng = random.Random(seed)
    sentences = [turn for turn in turns if 3 <= len(turn.split()) <= 18 and all(map(words, turn.split()))]
    pipers = [Piper(f"en_US-{name}-medium") for name in PIPER_VOICES]
    kokoro, voices = Kokoro(), sorted(kokoro_voices.glob("a*.bin"))
    for (kind, source), count in plan.items():
        for _ in trange(count, desc=f"{source} {kind}", disable=None):
            phrases, piper, voice = _prompt(kind, sentences, rng), rng.choice(pipers), rng.choice(voices)
            text, slowness = " ".join(phrases), rng.uniform(*((1.2, 1.9) if kind == "filler" else (0.85, 1.25)))
            if source == "kokoro":
                audio = kokoro.say(piper.phonemes(text, rng), slowness, voice)
                utterance = _whole(audio, text, kind, source, voice.stem)
            elif kind in ("sentence", "digits", "spelling"):
                utterance = _aligned(piper, phrases, kind, rng)
            else:
                utterance = _whole(piper.say(piper.phonemes(text, rng), slowness)[0], text, kind, source, piper.name)
            if utterance.spans:
                yield utterance

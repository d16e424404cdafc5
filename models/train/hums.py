"""A listener's closed-mouth "mm-hm" and "mm", which the speech synthesisers cannot say."""

import random
from collections.abc import Iterator

import numpy as np

from . import channel
from .utterance import RATE, Audio, Utterance


def _hum(syllables: int, rng: random.Random) -> Audio:
    """Harmonics shaped by the nose, with a breath between the syllables."""
    seconds = rng.uniform(0.38, 0.7) if syllables == 2 else rng.uniform(0.22, 0.55)
    at = np.linspace(0, 1, int(seconds * RATE))
    gap, width = rng.uniform(0.35, 0.5), rng.uniform(0.05, 0.1)
    breath = np.exp(-(((at - gap) / width) ** 2)) * (syllables == 2)
    semitones = [0, rng.uniform(-2, 0.5), rise := rng.uniform(-2, 5), rise + rng.uniform(-4, 4)]
    tremor = np.interp(at, np.linspace(0, 1, 60), channel.white(60, rng)) * 0.15
    pitch = (
        85 * 2 ** rng.uniform(0, 1.5) * 2 ** ((np.interp(at, [0, gap - 0.05, gap + 0.12, 1], semitones) + tremor) / 12)
    )
    hertz = pitch * np.arange(1, 40)[:, None]
    nose = [0, 250, 500, 750, 1100, 1600, 2300, 3000, 4500, 8000]
    decibels = [level + rng.gauss(0, 4) for level in (0, 0, -16, -32, -26, -38, -32, -44, -60, -90)]
    harmonics = 10 ** (np.interp(hertz, nose, decibels) / 20) * np.sin(2 * np.pi * np.cumsum(hertz, axis=1) / RATE)
    voice = (harmonics * (hertz < RATE / 2)).sum(axis=0) * (1 - breath * rng.uniform(0.85, 1))
    air = np.convolve(channel.white(len(at), rng), np.hanning(7), "same") * (0.001 + breath * rng.uniform(0.004, 0.03))
    loudness = np.interp(at, [0, 0.06, gap, gap + 0.15, 0.8, 1], [0, 0.8, 0.7, rng.uniform(0.6, 1.3), 0.7, 0])
    return np.asarray(0.2 * (voice + air) * loudness, np.float32)


def synthesise(seed: int = 0) -> Iterator[Utterance]:
    rng, margin = random.Random(seed), RATE // 4
    for syllables, words in [(2, "mm hmm")] * 450 + [(1, "mm")] * 75 + [(1, "hmm")] * 75:
        hum = _hum(syllables, rng)
        yield Utterance(
            np.pad(hum, margin).astype(np.float16), [(margin, margin + len(hum))], "feedback", "hum", "", [words]
        )

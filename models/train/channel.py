"""What a room, a microphone and a phone line do to a call."""

import random

import numpy as np
import scipy.fft
import soxr

from .utterance import RATE, Audio


def rms(audio: Audio) -> float:
    return float(np.sqrt(np.mean(np.square(audio)))) + 1e-9


def white(samples: int, rng: random.Random) -> Audio:
    return np.random.default_rng(rng.getrandbits(32)).standard_normal(samples, np.float32)


def looped(sound: Audio, samples: int, rng: random.Random) -> Audio:
    return np.resize(np.roll(sound, rng.randrange(len(sound))), samples)


def _filtered(audio: Audio, hertz: list[float], decibels: list[float], impulse: Audio | None = None) -> Audio:
    size = scipy.fft.next_fast_len(len(audio) + RATE, real=True)
    gains = 10 ** (np.interp(scipy.fft.rfftfreq(size, 1 / RATE), hertz, decibels).astype(np.float32) / 20)
    spectrum = scipy.fft.rfft(audio, size) * gains
    if impulse is not None:
        spectrum *= scipy.fft.rfft(impulse, size)
    return np.asarray(scipy.fft.irfft(spectrum, size)[: len(audio)])


def room_tone(quiet: Audio, samples: int, rng: random.Random) -> Audio:
    """Steady noise with the spectrum and level of the calmest frames of `quiet`."""
    frames = quiet[: len(quiet) // 320 * 320].reshape(-1, 320)
    calm = frames[np.argsort(frames.var(axis=1))[: max(3, len(frames) // 10)]]
    power = np.square(np.abs(scipy.fft.rfft(calm * np.hanning(320)))).mean(axis=0) / 120
    return _filtered(white(samples, rng), list(np.arange(161) * 50.0), list(10 * np.log10(power + 1e-16)))


def bursts(rng: random.Random) -> Audio:
    """A few sharp, dying bursts of shaped noise, such as claps, knocks and coughs are."""
    parts = []
    for _ in range(rng.randint(1, 3)):
        length = int(rng.uniform(0.08, 0.45) * RATE)
        parts.append(white(length, rng) * np.logspace(0, -rng.uniform(1, 4), length, dtype=np.float32))
    bands = [0.0, 200, 500, 1000, 1700, 2700, 4500, 8000]
    return _filtered(np.concatenate(parts), bands, [rng.gauss(-3 * band, 8) for band in range(len(bands))])


def _room(rng: random.Random) -> Audio:
    decay_s = rng.uniform(0.1, 0.6)
    tail = white(int(decay_s * RATE), rng) * np.logspace(0, -3, int(decay_s * RATE), dtype=np.float32)
    impulse = tail / np.linalg.norm(tail) * 10 ** (-rng.uniform(3, 18) / 20)
    impulse[0] = 1
    return np.asarray(impulse, np.float32)


def transmit(audio: Audio, backgrounds: list[Audio], rng: random.Random) -> Audio:
    """`audio` holds speech at an RMS of 1. The result is at a level between -52 and -14 dBFS."""
    bands = [0.0, 150, 400, 900, 1800, 3000, 5000, 8000]
    audio = _filtered(audio, bands, [rng.gauss(0, 3.5) for _ in bands], _room(rng) if rng.random() < 0.3 else None)
    if rng.random() < 0.45:
        noise = looped(rng.choice(backgrounds), len(audio), rng)
        audio += noise / rms(noise) * 10 ** (-rng.uniform(8, 35) / 20)
    if rng.random() < 0.6:
        slope = rng.uniform(0, 5)
        noise = _filtered(white(len(audio), rng), bands, [rng.gauss(-slope * band, 3) for band in range(len(bands))])
        audio += noise / rms(noise) * 10 ** (-rng.uniform(15, 50) / 20)
    audio = np.clip(audio * 10 ** (rng.triangular(-52, -14, -22) / 20), -1, 1)
    if rng.random() < 0.5:
        low, high = rng.uniform(80, 320), rng.uniform(3200, 3900)
        narrow = soxr.resample(_filtered(audio, [0, low, high, 4000], [-40, 0, 0, -rng.uniform(0, 40)]), RATE, 8000)
        steps = np.round(np.log1p(255 * np.abs(narrow)) / np.log(256) * 127) / 127
        audio = np.resize(soxr.resample(np.sign(narrow) * np.expm1(steps * np.log(256)) / 255, 8000, RATE), len(audio))
    return np.asarray(np.round(audio * 32768) / 32768, np.float32)

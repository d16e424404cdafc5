"""Makes the repository's recordings with a Piper voice that training never hears.

Run from the repository's root: `python -m models.train.samples`.
"""

import random
from pathlib import Path

import numpy as np
import soundfile
import soxr

from . import channel
from .utterance import RATE, Audio, find_speech
from .voices import Piper


def main() -> None:
    piper, rng = Piper("en_GB-cori-high"), random.Random(0)

    def say(text: str) -> Audio:
        audio, _ = piper.say(piper.phonemes(text, rng), 1)
        return audio[find_speech(audio, noisy=False)[0][0] :]

    def call(*parts: Audio | float) -> Audio:
        """Speech and seconds of silence, in a quiet room."""
        audio = np.concatenate([np.zeros(int(p * RATE), np.float32) if isinstance(p, float) else p for p in parts])
        return np.asarray(audio / np.abs(audio).max() / 2 + 3e-4 * channel.white(len(audio), rng), np.float32)

    # A fragment said on its own would end on a finished tune, so the pause is cut into a whole sentence.
    start, rest = (
        piper.phonemes(text, rng) for text in ("I would like to reserve a table for", "six people tomorrow evening.")
    )
    sentence, ends = piper.say(f"{start} {rest}", 1.2)
    cut = ends[len(start)]
    # Given the start of the next sound, Whisper makes up the rest.
    sentence[cut - 1800 : cut] *= np.linspace(1, 0, 1800) ** 1.5
    booking = call(0.5, sentence[:cut], 0.8, sentence[cut:], 2.4)
    soundfile.write("samples/booking.wav", booking, RATE)

    folder = Path("tests/fixtures/speech")
    for name, text in {"okay": "Okay.", "yes": "Yes.", "stop": "Stop, that's the wrong day."}.items():
        soundfile.write(folder / f"{name}.wav", call(0.5, say(text), 1.5), RATE)
    for name, rate, channels in [("flac", 8000, 1), ("mp3", 44_100, 2), ("ogg", 22_050, 2), ("opus", 48_000, 1)]:
        audio = np.tile(soxr.resample(booking, RATE, rate)[:, None], channels)
        options = {"format": "OGG", "subtype": "OPUS"} if name == "opus" else {}
        soundfile.write(folder / f"booking.{name}", audio, rate, **options)


if __name__ == "__main__":
    main()

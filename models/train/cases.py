"""Makes the labelled sets under `tests/fixtures/speech`, in voices that training never hears.

Run from the repository's root: `python -m models.train.cases KOKORO_VOICES`.
"""

import json
import random
import sys
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from . import channel, hums
from .text import words
from .transcribe import transcribe
from .utterance import RATE, Audio, find_speech
from .voices import Kokoro, Piper

TAKES = 40
FOLDER = Path("tests/fixtures/speech")
# Words, and the seconds of each pause between them.
HESITANT: dict[str, list[str | float]] = {
    "number": ["My number is four one five,", 0.4, "two seven three,", 1.2, "nine one six four."],
    "spelling": ["It is spelled, K,", 0.6, "I,", 1.2, "N,", 0.4, "G,", 0.8, "S, road."],
    "thought": ["um,", 1.5, "I think Thursday would be better."],
    "search": ["Could you send the parcel to my", 1.0, "office instead?"],
}
ANSWERS = {"yes": "Yes.", "no": "No.", "question": "What time do you close on Sunday?"}
FEEDBACK = {"okay": "Okay.", "yes": "Yes.", "see": "I see."}
INTERRUPTIONS = {
    "stop": "Stop.",
    "no": "No.",
    "wait": "Wait.",
    "yes-but": "Yes, but I never got the letter.",
    "slower": "Slower.",
    "purple": "Purple, not orange.",
}


def _clearly(text: str, take: Callable[[], list[Audio]]) -> list[Audio]:
    """Synthesis often slurs a short sound. This is the first take whose first word Whisper gets right."""
    for _ in range(TAKES):
        parts = take()
        [(pieces, _)] = transcribe([np.pad(parts[0], RATE // 2)])
        if words("".join(pieces))[:1] == words(text)[:1]:
            return parts
    raise RuntimeError(f"no take of {text!r} was clear")


def main() -> None:
    piper, kokoro, rng = Piper("en_GB-cori-high"), Kokoro(), random.Random(0)
    # Kokoro reads only espeak's American phonemes well.
    american = Piper("en_US-john-medium")

    def speak(text: str, voice: Path) -> Audio:
        return _clearly(text, lambda: [kokoro.say(american.phonemes(text, rng), rng.uniform(0.85, 1.3), voice)])[0]

    def hesitate(script: list[Any]) -> list[Audio | float]:
        """A fragment said on its own would end on a finished tune, so pauses are cut into one whole sentence."""

        def take() -> list[Audio]:
            parts = [piper.phonemes(text, rng) for text in script[::2]]
            audio, ends = piper.say(" ".join(parts), 1.1)
            cuts = [0, *(ends[length - 1] for length in accumulate(len(part) + 1 for part in parts[:-1])), len(audio)]
            return [audio[start:end] for start, end in pairwise(cuts)]

        script[::2] = _clearly(script[0], take)
        return script

    def write(path: Path, parts: list[Audio | float], rate: int) -> list[list[float]]:
        """Returns the spans of speech."""
        audio, spans = np.zeros(RATE // 2, np.float32), []
        for part in [*parts, 2.8]:
            if isinstance(part, float):
                part = np.zeros(int(part * RATE), np.float32)
            else:
                speech = find_speech(np.pad(part, (0, RATE // 4)), noisy=False)
                part = part[speech[0][0] : speech[-1][1] + RATE // 50].copy()
                part[-320:] *= np.linspace(1, 0, 320)
                spans.append([round(at / RATE, 2) for at in (len(audio), len(audio) + len(part))])
            audio = np.concatenate([audio, part])
        audio = audio / np.abs(audio).max() / 2 + 3e-4 * channel.white(len(audio), rng)
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, soxr.resample(audio, RATE, rate), rate, format="OGG", subtype="OPUS")
        return spans

    turns: list[dict[str, Any]] = []
    overlap: list[dict[str, Any]] = []
    for name, script in HESITANT.items():
        speech = write(FOLDER / f"turns/{name}.opus", hesitate(list(script)), RATE)
        turns.append({"file": f"{name}.opus", "source": "hesitant", "speech": speech})
    # Piper slurs a word said alone.
    for voice, file in {"emma": "bf_emma.bin", "george": "bm_george.bin"}.items():
        say = partial(speak, voice=Path(sys.argv[1]) / file)
        for name, text in ANSWERS.items():
            speech = write(FOLDER / f"turns/{name}-{voice}.opus", [say(text)], 8000)
            turns.append({"file": f"{name}-{voice}.opus", "source": "phone", "speech": speech})
        for name, text in (FEEDBACK | INTERRUPTIONS).items():
            [[onset, _]] = write(FOLDER / f"overlap/{name}-{voice}.opus", [say(text)], RATE)
            overlap.append({"file": f"{name}-{voice}.opus", "onset": onset, "interrupts": name in INTERRUPTIONS})
    # Neither synthesiser can hum, so this is our own, from a seed that training does not use.
    takes = (hum.audio.astype(np.float32) for hum in hums.synthesise(seed=1))
    [[onset, _]] = write(FOLDER / "overlap/mm-hm.opus", list(_clearly("mm-hmm", lambda: [next(takes)])), RATE)
    overlap.append({"file": "mm-hm.opus", "onset": onset, "interrupts": False})
    for name, labels in {"turns": turns, "overlap": overlap}.items():
        (FOLDER / name / "labels.jsonl").write_text("".join(f"{json.dumps(label)}\n" for label in labels))


if __name__ == "__main__":
    main()

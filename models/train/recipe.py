"""What the recipes of all the built-in models start from: their arguments, the text, and the speech."""

import argparse
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path

from . import hums, recordings, synthesis, text
from .calls import Caller
from .loop import kept
from .utterance import Kind, Utterance

SAMPLE = Path(__file__).parents[2] / "samples/booking.wav"

# What one batch of synthesis holds, and how many batches are made.
VARIED: dict[tuple[Kind, str], int] = {
    ("feedback", "piper"): 90,
    ("answer", "piper"): 70,
    ("filler", "piper"): 15,
    ("digits", "piper"): 30,
    ("spelling", "piper"): 20,
    ("sentence", "kokoro"): 30,
    ("feedback", "kokoro"): 50,
    ("answer", "kokoro"): 30,
    ("filler", "kokoro"): 10,
}
SENTENCES: dict[tuple[Kind, str], int] = {("sentence", "piper"): 500}
BATCHES = [VARIED] * 5 + [SENTENCES] * 5


class Stock:
    def __init__(self, data: Path, work: Path, kokoro_voices: Path) -> None:
        self.data, self.work, self.kokoro_voices = data, work, kokoro_voices

    @cached_property
    def turns(self) -> list[str]:
        return kept(self.work / "turns", partial(text.read_turns, self.data / "text"))

    @cached_property
    def speech(self) -> dict[str, list[Utterance]]:
        sources: dict[str, Callable[[], Iterable[Utterance]]] = {
            "learners": partial(recordings.sentences, self.data / "learners"),
            "audiobooks": partial(recordings.audiobooks, self.data / "audiobooks"),
            "words": partial(recordings.single_words, self.data / "words"),
            "digits": partial(recordings.single_words, self.data / "digits"),
            "hums": hums.synthesise,
        }
        for seed, plan in enumerate(BATCHES):
            sources[f"voices-{seed}"] = partial(synthesis.synthesise, self.turns, self.kokoro_voices, plan, seed)
        return {name: kept(self.work / "speech" / name, make) for name, make in sources.items()}

    def caller_of(self, speech: Iterable[list[Utterance]]) -> Caller:
        noises = [(row["kind"], audio) for row, audio in recordings.read(self.data / "noise")]
        return Caller([one for source in speech for one in source], noises, text.read_pauses(self.data / "text"))

    @cached_property
    def caller(self) -> Caller:
        return self.caller_of(self.speech.values())


def arguments(command: str, description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=command, description=description)
    parser.add_argument("data", type=Path, help="the training data, laid out as models/README.md says")
    parser.add_argument("work", type=Path, help="where stages keep their results (some GB)")
    parser.add_argument("out", type=Path, help="the model folder to write")
    parser.add_argument("--kokoro-voices", type=Path, required=True, help="voices/ of the npm package kokoro-js")
    parser.add_argument("--expected", type=Path, help="also write the fixture of tests/parity here")
    return parser.parse_args()

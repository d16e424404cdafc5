"""Trains the built-in model. Each stage keeps its result in the work folder, so a rerun resumes."""

import argparse
import pickle
import random
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import torch
from tqdm import trange

from . import decoder, encoder, export, hums, recordings, text, voices
from .calls import Caller
from .sequences import Heard, Sampler
from .utterance import Utterance
from .vocabulary import Vocabulary

VOICE_BATCHES = 5
ENCODER_STEPS = 3000
HEARD_HOURS = 24
TEXT_STEPS = 2500
CALL_STEPS = 2400
ENCODER_WIDTH = 384

T = TypeVar("T")


class Recipe:
    def __init__(self, data: Path, work: Path, kokoro_voices: Path) -> None:
        self.data, self.work, self.kokoro_voices = data, work, kokoro_voices

    def _kept(self, name: str, make: Callable[[], Iterable[T]]) -> list[T]:
        path = self.work / f"{name}.pickle"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".partial").write_bytes(pickle.dumps(list(make())))
            path.with_suffix(".partial").replace(path)
        return list(pickle.loads(path.read_bytes()))

    @cached_property
    def turns(self) -> list[str]:
        return self._kept("turns", lambda: text.read_turns(self.data / "text"))

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(text.Script(self.turns), Vocabulary(self.turns), [text.words(turn) for turn in self.turns])

    @cached_property
    def caller(self) -> Caller:
        sources: dict[str, Callable[[], Iterable[Utterance]]] = {
            "learners": partial(recordings.sentences, self.data / "learners"),
            "audiobooks": partial(recordings.audiobooks, self.data / "audiobooks"),
            "words": partial(recordings.single_words, self.data / "words"),
            "digits": partial(recordings.single_words, self.data / "digits"),
            "hums": hums.synthesise,
        }
        for seed in range(VOICE_BATCHES):
            sources[f"voices-{seed}"] = partial(voices.synthesise, self.turns, self.kokoro_voices, seed)
        speech = [utterance for name, make in sources.items() for utterance in self._kept(f"speech/{name}", make)]
        return Caller(speech, [(row["kind"], audio) for row, audio in recordings.read(self.data / "noise")])

    @cached_property
    def encoder(self) -> encoder.Encoder:
        return encoder.train(self.caller, ENCODER_STEPS, self.work / "encoder.pt")

    def _hear_an_hour(self, hour: int) -> Iterable[Heard]:
        rng = random.Random(hour)
        for _ in trange(300, desc=f"hour {hour + 1} of {HEARD_HOURS}", disable=None):
            audio, episodes = self.caller.call(9.5, rng)
            vectors, voice = self.encoder.hear(audio)
            yield Heard(vectors.half(), (voice > 0.5).tolist(), episodes)

    @cached_property
    def calls(self) -> list[Heard]:
        hours = (self._kept(f"calls/{hour}", partial(self._hear_an_hour, hour)) for hour in range(HEARD_HOURS))
        return [call for hour in hours for call in hour]

    @cached_property
    def reader(self) -> decoder.Decoder:
        """The decoder once it has read the text, before it has heard a call."""
        torch.manual_seed(0)
        model = decoder.Decoder(self.sampler.vocabulary, ENCODER_WIDTH)
        decoder.train_on_text(model, self.sampler, TEXT_STEPS, self.work / "text.pt")
        return model

    @cached_property
    def decoder(self) -> decoder.Decoder:
        decoder.train_on_calls(self.reader, self.sampler, self.calls, CALL_STEPS, self.work / "decoder.pt")
        return self.reader


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.train", description=__doc__)
    parser.add_argument("data", type=Path, help="the training data, laid out as models/README.md says")
    parser.add_argument("work", type=Path, help="where stages keep their results (about 2 GB)")
    parser.add_argument("out", type=Path, help="the model folder to write")
    parser.add_argument("--kokoro-voices", type=Path, required=True, help="voices/ of the npm package kokoro-js")
    parser.add_argument("--expected", type=Path, help="also write the fixture of tests/parity here")
    arguments = parser.parse_args()
    recipe = Recipe(arguments.data, arguments.work, arguments.kokoro_voices)
    model = recipe.encoder, recipe.decoder, recipe.sampler.vocabulary
    export.write_model(*model, arguments.out)
    if arguments.expected:
        export.write_expected(*model, Path(__file__).parents[2] / "samples/booking.wav", arguments.expected)


if __name__ == "__main__":
    main()

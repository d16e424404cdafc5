"""Trains the built-in model. Each stage keeps its result in the work folder, so a rerun resumes."""

import argparse
import random
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path

import torch
from tqdm import trange

from . import curriculum, decoder, distil, encoder, export, hums, recordings, synthesis, teacher, text, vocabulary
from .calls import Caller
from .loop import kept
from .losses import Pupil
from .sampler import Heard, Sampler
from .script import Script
from .utterance import Kind, Utterance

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
LESSON_BATCHES = 12
LESSON_TURNS = 8000
ENCODER_STEPS = 4000
HEARD_HOURS = 12
TEXT_STEPS = 5000
CALL_STEPS = 1800
SOUND_STEPS = 250


class Recipe:
    def __init__(self, data: Path, work: Path, kokoro_voices: Path) -> None:
        self.data, self.work, self.kokoro_voices = data, work, kokoro_voices

    @cached_property
    def turns(self) -> list[str]:
        return kept(self.work / "turns", partial(text.read_turns, self.data / "text"))

    @cached_property
    def sampler(self) -> Sampler:
        lessons = []
        for batch in trange(LESSON_BATCHES, desc="lessons", disable=None):
            turns = [text.words(turn) for turn in self.turns[batch * LESSON_TURNS :][:LESSON_TURNS]]
            lessons += kept(self.work / f"lessons/{batch}", partial(teacher.teach, turns))
        script = Script(self.turns, lessons)
        return Sampler(vocabulary.borrow(self.turns), script, self.turns, lessons)

    @cached_property
    def caller(self) -> Caller:
        sources: dict[str, Callable[[], Iterable[Utterance]]] = {
            "learners": partial(recordings.sentences, self.data / "learners"),
            "audiobooks": partial(recordings.audiobooks, self.data / "audiobooks"),
            "words": partial(recordings.single_words, self.data / "words"),
            "digits": partial(recordings.single_words, self.data / "digits"),
            "hums": hums.synthesise,
        }
        for seed, plan in enumerate(BATCHES):
            sources[f"voices-{seed}"] = partial(synthesis.synthesise, self.turns, self.kokoro_voices, plan, seed)
        speech = [utterance for name, make in sources.items() for utterance in kept(self.work / "speech" / name, make)]
        noises = [(row["kind"], audio) for row, audio in recordings.read(self.data / "noise")]
        return Caller(speech, noises, text.read_pauses(self.data / "text"))

    @cached_property
    def encoder(self) -> encoder.Encoder:
        return distil.train(self.caller, ENCODER_STEPS, self.work / "encoder.pt")

    def _hear_an_hour(self, hour: int) -> Iterable[Heard]:
        rng = random.Random(hour)
        for _ in trange(300, desc=f"hour {hour + 1} of {HEARD_HOURS}", disable=None):
            yield Heard.by(self.encoder, *self.caller.call(9.5, rng))

    @cached_property
    def calls(self) -> list[Heard]:
        hours = (kept(self.work / f"calls/{hour}", partial(self._hear_an_hour, hour)) for hour in range(HEARD_HOURS))
        return [call for hour in hours for call in hour]

    def reader(self) -> Pupil:
        """The decoder once it has read the text, before it has heard a call."""
        torch.manual_seed(0)
        meanings = self.sampler.vocabulary.meanings
        pupil = Pupil(decoder.Decoder(meanings, decoder.SHAPE))
        curriculum.read(pupil, self.sampler, TEXT_STEPS, self.work / "text.pt")
        return pupil

    @cached_property
    def decoder(self) -> decoder.Decoder:
        pupil = self.reader()
        curriculum.listen(pupil, self.sampler, self.calls, CALL_STEPS, self.work / "decoder.pt")
        curriculum.trust_sound(pupil.decoder, self.sampler, self.calls, SOUND_STEPS, self.work / "sound.pt")
        return pupil.decoder


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.train", description=__doc__)
    parser.add_argument("data", type=Path, help="the training data, laid out as models/README.md says")
    parser.add_argument("work", type=Path, help="where stages keep their results (about 4 GB)")
    parser.add_argument("out", type=Path, help="the model folder to write")
    parser.add_argument("--kokoro-voices", type=Path, required=True, help="voices/ of the npm package kokoro-js")
    parser.add_argument("--expected", type=Path, help="also write the fixture of tests/parity here")
    arguments = parser.parse_args()
    recipe = Recipe(arguments.data, arguments.work, arguments.kokoro_voices)
    model = export.Model(recipe.encoder, recipe.decoder, recipe.sampler.vocabulary)
    model.write(arguments.out)
    if arguments.expected:
        sample = Path(__file__).parents[2] / "samples/booking.wav"
        export.write_expected(export.Model.read(arguments.out), sample, arguments.expected)


if __name__ == "__main__":
    main()

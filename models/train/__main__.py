"""Trains the built-in interleaved model. Each stage keeps its result in the work folder, so a rerun resumes."""

import random
from collections.abc import Iterable
from functools import cached_property, partial

import torch
from tqdm import trange

from . import curriculum, decoder, distil, encoder, export, teacher, text, vocabulary
from .loop import kept
from .losses import Pupil
from .recipe import SAMPLE, Stock, arguments
from .sampler import Heard, Sampler
from .script import Script

LESSON_BATCHES = 12
LESSON_TURNS = 8000
ENCODER_STEPS = 4000
HEARD_HOURS = 12
TEXT_STEPS = 5000
CALL_STEPS = 1800
SOUND_STEPS = 250


class Recipe(Stock):
    @cached_property
    def sampler(self) -> Sampler:
        lessons = []
        for batch in trange(LESSON_BATCHES, desc="lessons", disable=None):
            turns = [text.words(turn) for turn in self.turns[batch * LESSON_TURNS :][:LESSON_TURNS]]
            lessons += kept(self.work / f"lessons/{batch}", partial(teacher.teach, turns))
        script = Script(self.turns, lessons)
        return Sampler(vocabulary.borrow(self.turns), script, self.turns, lessons)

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
    given = arguments("python -m models.train", __doc__)
    recipe = Recipe(given.data, given.work, given.kokoro_voices)
    export.Model(recipe.encoder, recipe.decoder, recipe.sampler.vocabulary).write(given.out)
    if given.expected:
        export.write_expected(export.Model.read(given.out), SAMPLE, given.expected)


if __name__ == "__main__":
    main()

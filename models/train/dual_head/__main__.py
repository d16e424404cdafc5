"""Trains the built-in dual-head model. Each stage keeps its result in the work folder, so a rerun resumes."""

import random
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
from tqdm import trange

from ..calls import Caller
from ..export import BUILTIN, Model
from ..loop import kept
from ..recipe import SAMPLE, Stock, arguments
from . import align, export, stages
from .pieces import Pieces
from .tape import Labeller, Tape

HOURS = 24
ASR_STEPS = 2000
JOINT_STEPS = 7000


class Recipe(Stock):
    @cached_property
    def pieces(self) -> Pieces:
        return kept(self.work / "dual-head/pieces", lambda: [Pieces(self.turns)])[0]

    @cached_property
    def labeller(self) -> Labeller:
        return Labeller(self.pieces, self.turns)

    @cached_property
    def aligned_caller(self) -> Caller:
        return self.caller_of(
            align.spelt(source, kept(self.work / "aligned" / name, partial(align.align, source)))
            for name, source in self.speech.items()
        )

    def _label_an_hour(self, hour: int) -> Iterator[Tape]:
        rng = random.Random(f"dual-head {hour}")
        for _ in trange(300, desc=f"hour {hour + 1} of {HOURS}", disable=None):
            yield self.labeller.label(*self.aligned_caller.call(9.5, rng))

    def hour(self, hour: int) -> list[Tape]:
        return kept(self.work / f"dual-head/tape/{hour}", partial(self._label_an_hour, hour))


def main() -> None:
    given = arguments("python -m models.train.dual_head", __doc__)
    recipe = Recipe(given.data, given.work, given.kokoro_voices)
    tape = np.concatenate([call for hour in range(HOURS) for call in recipe.hour(hour)])
    network = stages.train(tape, Model.read(BUILTIN).encoder, ASR_STEPS, JOINT_STEPS, given.work / "dual-head")
    export.write(network, recipe.pieces, given.out)
    if given.expected:
        export.write_expected(network, SAMPLE, given.expected)


if __name__ == "__main__":
    main()

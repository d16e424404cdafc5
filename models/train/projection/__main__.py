"""Trains the built-in projection model. Each stage keeps its result in the work folder, so a rerun resumes."""

import json
import random
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from tqdm import tqdm

from ..encoder import Encoder
from ..export import BUILTIN, Model
from ..loop import kept
from ..recipe import SAMPLE, Stock, arguments
from . import dialogues, timing
from .network import CLASSES, Dialogue, Network, silence, train

EXCERPT_S = 40
BATCHES, BATCH_DIALOGUES = 6, 100
STEPS = 2500


class Recipe(Stock):
    @cached_property
    def encoder(self) -> Encoder:
        return Model.read(BUILTIN).encoder

    @cached_property
    def excerpts(self) -> list[list[timing.Stretch]]:
        return list(timing.read_excerpts(self.data / "text", EXCERPT_S, held_out=False))

    def _synthesise(self, batch: int) -> Iterator[Dialogue]:
        rng = random.Random(f"dialogues {batch}")
        for excerpt in tqdm(rng.sample(self.excerpts, BATCH_DIALOGUES), desc=f"batch {batch + 1}", disable=None):
            yield dialogues.synthesise(self.caller, self.encoder, excerpt, rng)

    def batch(self, batch: int) -> list[Dialogue]:
        return kept(self.work / f"projection/dialogues/{batch}", partial(self._synthesise, batch))


@torch.no_grad()
def write_expected(network: Network, encoder: Encoder, path: Path) -> None:
    """The trainer's answers for the sample, with the same played backward as the agent."""
    user = soundfile.read(SAMPLE, dtype="float32")[0]
    cues = torch.stack([encoder.hear(audio).sigmoid().flatten(1) for audio in (user, np.flip(user).copy())])
    future, present = network(cues[None])[0].split([CLASSES, 2], 1)
    bits = future.softmax(1) @ (torch.arange(CLASSES)[:, None] >> torch.arange(8) & 1).float()
    near = bits.unflatten(1, (2, 4))[..., :2].sum(2)
    with path.open("w") as lines:
        for share, activity in zip(near[:, 0] / (near.sum(1) + 1e-5), present[:, 0].sigmoid(), strict=True):
            print(json.dumps({"share": round(float(share), 4), "activity": round(float(activity), 4)}), file=lines)


def main() -> None:
    given = arguments("python -m models.train.projection", __doc__)
    recipe = Recipe(given.data, given.work, given.kokoro_voices)
    made = [dialogue for batch in range(BATCHES) for dialogue in recipe.batch(batch)]
    torch.manual_seed(0)
    network, empty = Network(), silence(recipe.encoder)
    train(network, made, empty, STEPS, 3e-3, given.work / "projection/projection.pt")
    network.write(given.out, empty, made)
    if given.expected:
        write_expected(network, recipe.encoder, given.expected)


if __name__ == "__main__":
    main()

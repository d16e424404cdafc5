"""The decoder is taught on text alone, and then on whole calls."""

import random
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from .loop import fit
from .losses import Pupil
from .sampler import Heard, Sampler
from .sequences import Sequence


def texts(sampler: Sampler, rng: random.Random) -> Iterator[Sequence]:
    while True:
        yield sampler.text_only(rng)


def episodes(sampler: Sampler, calls: list[Heard], rng: random.Random) -> Iterator[Sequence]:
    while True:
        call = rng.choice(calls)
        episode = sampler.worded(rng.choice(call.episodes), rng)
        unfamiliar = rng.random() < {None: 0.7, "feedback": 0.6, "answer": 0.6}.get(episode.kind, 0.25)
        yield from sampler.episode(call.confused(episode, rng) if unfamiliar else call, episode, rng)


def read(pupil: Pupil, sampler: Sampler, steps: int, checkpoint: Path) -> None:
    def losses(rng: random.Random) -> dict[str, Tensor]:
        return pupil.losses(texts(sampler, rng), 2000, 64)

    fit(pupil, losses, [{"params": pupil.parameters(), "lr": 1.5e-3}], steps, checkpoint)


def listen(pupil: Pupil, sampler: Sampler, calls: list[Heard], steps: int, checkpoint: Path) -> None:
    def losses(rng: random.Random) -> dict[str, Tensor]:
        read = {f"read {name}": term for name, term in pupil.losses(texts(sampler, rng), 700, 64).items()}
        return pupil.losses(episodes(sampler, calls, rng), 3000, 256) | read

    fit(pupil, losses, [{"params": pupil.parameters(), "lr": 6e-4}], steps, checkpoint)

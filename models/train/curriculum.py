"""The decoder is taught on text alone, then on whole calls, and last on calls that have no text."""

import random
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from .decoder import Decoder, pack
from .loop import fit
from .losses import Pupil, state_losses
from .sampler import Heard, Sampler
from .sequences import Sequence
from .vocabulary import TEXT_NONE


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


def trust_sound(decoder: Decoder, sampler: Sampler, calls: list[Heard], steps: int, checkpoint: Path) -> None:
    """Listening taught it to doubt the kind of a sound, which is all that a call with no ASR has.

    Only the token that marks such a call is trained, so no other call changes.
    """

    def unworded(rng: random.Random) -> Iterator[Sequence]:
        while True:
            call = rng.choice(calls)
            episode = rng.choice(call.episodes)
            worded = sampler.worded(episode, rng)
            yield from sampler.episode(call, worded if worded.kind == "sentence" else episode, rng, TEXT_NONE)

    def losses(rng: random.Random) -> dict[str, Tensor]:
        return state_losses(decoder(pack(unworded(rng), 2000, 256)))

    special = decoder.requires_grad_(False).llm.embed_tokens.weight.requires_grad_()
    special.register_hook(lambda gradient: gradient * (torch.arange(len(special)) == TEXT_NONE)[:, None])
    fit(decoder, losses, [{"params": [special], "lr": 2e-2, "weight_decay": 0}], steps, checkpoint)

"""Trains a model further on your own labelled calls. Run it again to resume."""

import argparse
import copy
import hashlib
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import soundfile
import torch
from torch import Tensor
from torch.nn import functional

from . import labelled
from .calls import spread
from .decoder import pack
from .export import BUILTIN, Model
from .loop import fit, kept
from .losses import state_losses
from .sampler import Heard, Transcriber
from .sequences import Sequence
from .text import ANSWERS, FEEDBACK, words


def _episodes(transcriber: Transcriber, calls: list[Heard], rng: random.Random) -> Iterator[Sequence]:
    while True:
        call = rng.choice(calls)
        yield from transcriber.episode(call, call.episodes[0], rng)


def _reminders(transcriber: Transcriber, calls: list[Heard], rng: random.Random) -> Iterator[Sequence]:
    """The ends of phrases, as short sounds with the words of feedback or of an answer, which the calls may lack."""
    while True:
        call = rng.choice(calls)
        episode = call.episodes[0]
        phrase = episode.phrases[-1]
        start = max(phrase.start, phrase.end - rng.uniform(0.25, 0.7))
        short = replace(phrase, start=start, words=spread(words(rng.choice(FEEDBACK + ANSWERS)), start, phrase.end))
        yield from transcriber.episode(call, replace(episode, kind="feedback", phrases=[short]), rng)


def adapt(model: Model, folder: Path, steps: int, work: Path) -> None:
    def hear() -> list[Heard]:
        return [Heard.by(model.encoder, clip, [episode]) for clip, episode in labelled.read(folder)]

    calls, transcriber = kept(work / "calls", hear), Transcriber(model.vocabulary)
    decoder, before = model.decoder, copy.deepcopy(model.decoder).requires_grad_(False)

    def losses(rng: random.Random) -> dict[str, Tensor]:
        reminders = pack(_reminders(transcriber, calls, rng), 400, 128)
        now, then = decoder(reminders), before(reminders)
        drift = functional.kl_div(now.logits.log_softmax(1), then.logits.softmax(1), reduction="none").sum(1)
        own = state_losses(decoder(pack(_episodes(transcriber, calls, rng), 1200, 256)))
        return own | {"drift": drift[now.weights > 0].mean()}

    fit(decoder, losses, [{"params": decoder.parameters(), "lr": 1e-4}], steps, work / f"adapt-{steps}.pt")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.train.adapt", description=__doc__)
    parser.add_argument("calls", type=Path, help="a folder of recordings with a labels.jsonl")
    parser.add_argument("out", type=Path, help="the model folder to write")
    parser.add_argument(
        "--base", type=Path, default=BUILTIN, help="the model to start from (default: the built-in one)"
    )
    parser.add_argument("--steps", type=int, default=300, help="of about a dozen turns each (default: %(default)s)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--work", type=Path, help="where progress is kept, with transcripts (default: CALLS/.adapt)")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU and a PyTorch built for CUDA")
    if arguments.out.resolve() == arguments.base.resolve():
        parser.error("OUT is the model to start from, which would be lost")
    torch.set_default_device(arguments.device)
    try:
        # Progress is kept apart for each set of labels and base, so that a change to either starts afresh.
        inputs = (arguments.calls / labelled.LABELS).read_bytes() + (arguments.base / "model.safetensors").read_bytes()
        work = (arguments.work or arguments.calls / ".adapt") / hashlib.sha256(inputs).hexdigest()[:12]
        model = Model.read(arguments.base)
        adapt(model, arguments.calls, arguments.steps, work)
        model.write(arguments.out)
    except (OSError, ValueError, soundfile.SoundFileError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {arguments.out}. Try it with `duplexd eval --model {arguments.out}` on calls that it has not heard.")


if __name__ == "__main__":
    main()

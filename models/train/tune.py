"""How finished a phrase sounds, as a linear probe tells it."""

import random
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from .calls import Caller, Phrase
from .encoder import TUNE, VECTOR_S, Cues, Encoder
from .loop import autocast
from .mel import log_mel

PHRASES = 4800
PENALTY = 1.5
"""So heavy that the probe is little more than the difference of two means. No lighter one suits other corpora."""
SPREAD = 2.0
DECAYS = [0.8, 0.97]
"""Of two running means: how the phrase ended, and how its speaker sounds."""


def probe(caller: Caller, summarise: Callable[[Tensor, list[Phrase]], Tensor]) -> tuple[Tensor, Tensor]:
    """Weights for a summary of each phrase of a spectrogram, and the mean summary, whose tune is 0."""
    rng, summaries = random.Random(0), []
    finished: list[float] = []
    with tqdm(desc="probe", total=PHRASES, disable=None) as progress, autocast(), torch.no_grad():
        while len(finished) < PHRASES:
            audio, episodes = caller.call(4, rng)
            if phrases := [phrase for episode in episodes for phrase in episode.phrases if phrase.kind == "sentence"]:
                summaries.append(summarise(log_mel(audio), phrases).float())
                finished += [float(phrase.final_tune) for phrase in phrases]
                progress.update(len(phrases))
    x, y = torch.cat(summaries), torch.tensor(finished)
    weights, bias = torch.zeros(x.shape[1], requires_grad=True), torch.zeros((), requires_grad=True)
    standard, optimiser = (x - x.mean(0)) / x.std(0), torch.optim.LBFGS([weights, bias], max_iter=40)

    def loss() -> float:
        optimiser.zero_grad()
        error = functional.binary_cross_entropy_with_logits(standard @ weights + bias, y)
        torch.autograd.backward(total := error + PENALTY * weights.square().sum())
        return total.item()

    optimiser.step(loss)
    direction = weights.detach() / x.std(0)
    return direction * SPREAD / (x @ direction).std(), x.mean(0)


def probe_encoder(encoder: Encoder, caller: Caller) -> tuple[Tensor, Tensor]:
    def summarise(mel: Tensor, phrases: list[Phrase]) -> Tensor:
        vectors = encoder.pool(encoder.frames(mel[None]))[0].float()
        ages = torch.tensor([[round(phrase.end / VECTOR_S + 0.75)] for phrase in phrases]) - torch.arange(len(vectors))
        shares = [torch.where(ages >= 0, decay**ages, 0) for decay in DECAYS]
        return torch.cat([functional.normalize(share, 1) @ vectors for share in shares], 1)

    return probe(caller, summarise)


@torch.no_grad()
def install(encoder: Encoder, direction: Tensor, mean: Tensor) -> None:
    """Makes a probe the tune cue. It carries over to other corpora better than the cue that was learnt.

    Each running mean takes two hidden units, one for each sign.
    """
    old, weights = encoder.cues, direction.view(len(DECAYS), -1)
    bias = -(weights * mean.view_as(weights)).sum(1)
    encoder.cues = new = Cues(weights.shape[1], torch.cat([old.decay, torch.tensor(DECAYS * 2)]))
    new.linear1.weight.copy_(torch.cat([old.linear1.weight, weights, -weights]))
    new.linear1.bias.copy_(torch.cat([old.linear1.bias, bias, -bias]))
    new.linear2.weight.copy_(functional.pad(old.linear2.weight, (0, 2 * len(DECAYS))))
    new.linear2.bias.copy_(old.linear2.bias)
    new.linear2.weight[TUNE] = torch.tensor([0] * len(old.decay) + [1] * len(DECAYS) + [-1] * len(DECAYS))
    new.linear2.bias[TUNE] = 0

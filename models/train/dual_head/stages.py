"""X2-Turn's two stages: the ASR head alone, and then both heads."""

import random
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..encoder import TUNE, Encoder
from ..loop import by_prefix, fit
from ..mel import LEAD_FRAMES
from ..tune import DECAYS
from .donor import Donor
from .network import DEFAULT_DELAY, Network, Outputs
from .pieces import CONTROL_TOKENS, PAD, PIECES
from .tape import CLASSES, IDLE, NOIDLE, SPEAKING, TURN_END, Tape, draw, speech_only

DELAYS = [2, *[DEFAULT_DELAY] * 7, 4, 5, 6]
RUNS, RUN_FRAMES = 5, 72
LETTER_DELAY = 4
"""In frames of 20 ms."""
WRONG_PIECES = 0.15
"""The share of the pieces fed back that are replaced, so that sentences are heard and not recited."""
ENDING_LOG_ODDS = {"tune": 0.65, "wording": 0.25, "start": 0.5}


def spectrograms(runs: dict[str, Tensor]) -> Tensor:
    return runs["mel"].flatten(1, 2).mT.float()


def _altered(mel: Tensor, rng: random.Random) -> Tensor:
    """At another level and pitch, with a few bands blurred."""
    for row in mel:
        bands = (torch.arange(len(row)) * rng.uniform(0.92, 1.08)).clamp(max=len(row) - 1)
        row[:] = row[bands.long()].lerp(row[bands.ceil().long()], bands.frac()[:, None]) + rng.gauss(0, 0.25)
        start = rng.randrange(len(row))
        blurred = row[start : start + rng.randint(1, 9)]
        blurred[:] = blurred.mean(1, keepdim=True)
    return mel


@torch.no_grad()
def _hear_tune(teacher: Encoder, mel: Tensor, voice: Tensor) -> tuple[Tensor, Tensor]:
    """What each frame adds to the teacher's tune cue, and that cue, held through each pause from where it began."""
    vectors = teacher.pool(teacher.frames(functional.pad(mel, (LEAD_FRAMES, 0), "replicate")))
    at = torch.arange(voice.shape[1])
    heard = torch.where(voice, at + 1, 0).cummax(1).values.minimum(at)
    parts = teacher.cues.linear1(vectors)[..., -2 * len(DECAYS) : -len(DECAYS)]
    return parts.float(), teacher.cues(vectors)[..., TUNE].gather(1, heard)


def _turn_losses(out: Outputs, runs: dict[str, Tensor], tune: Tensor, delay: int) -> dict[str, Tensor]:
    logits = out.turn[:, delay:]
    said = {name: runs[name][:, :-delay] for name in ("state", "wording")}
    # A voice whose words are still within the delay is `noidle`, so that the end of a pause is known at once.
    state = torch.where((said["state"] == IDLE) & runs["voice"][:, delay:], NOIDLE, said["state"]).long()
    signs = [tune[:, delay:], said["wording"].float().clamp(min=-4), torch.ones(())]
    ending = sum((x * weight for x, weight in zip(signs, ENDING_LOG_ODDS.values(), strict=True)), torch.zeros(()))
    targets = functional.one_hot(state, CLASSES).float()
    targets[..., SPEAKING] += targets[..., TURN_END] * (-ending).sigmoid()
    targets[..., TURN_END] *= ending.sigmoid()
    # The engine holds the verdict of a phrase's last frames through the pause, so those are held to it closely.
    last = (state == TURN_END) & ~runs["voice"][:, delay:]
    miss = functional.smooth_l1_loss(logits[..., TURN_END] - logits[..., SPEAKING], ending, reduction="none")
    return {
        "turn": functional.cross_entropy(logits.flatten(0, 1), targets.flatten(0, 1)),
        "verdict": 0.5 * (miss * last).sum() / last.sum().clamp(min=10),
        "tune": 0.5 * functional.mse_loss(out.tune.float(), tune),
    }


def _train(network: Network, teacher: Encoder, tape: Tape, turns: bool, steps: int, checkpoint: Path) -> None:
    """A free head would learn how these corpora end their sentences. The teacher's cue carries over to others."""
    frames = np.arange(len(tape)) if turns else speech_only(tape)
    donor = Donor(spectrograms(draw(tape, frames, 100, RUN_FRAMES, random.Random(0))))

    def losses(rng: random.Random) -> dict[str, Tensor]:
        runs, delay = draw(tape, frames, RUNS, RUN_FRAMES, rng), rng.choice(DELAYS)
        tokens = runs["token"].long()
        fed = functional.pad(tokens, (delay + 1, 0), value=PAD)[:, :RUN_FRAMES]
        wrong = (fed >= CONTROL_TOKENS) & (torch.rand(fed.shape) < WRONG_PIECES)
        fed = torch.where(wrong, CONTROL_TOKENS + torch.randint(PIECES, fed.shape), fed)
        mel = _altered(spectrograms(runs), rng)
        out, (parts, tune) = network(mel, fed, torch.tensor([float(delay)])), _hear_tune(teacher, mel, runs["voice"])
        spelt = runs["letters"].flatten(1)[:, :-LETTER_DELAY].long()
        terms = {
            "asr": functional.cross_entropy(out.asr[:, delay:].flatten(0, 1), tokens[:, :-delay].flatten()),
            "letters": 0.5 * functional.cross_entropy(out.letters[:, LETTER_DELAY:].flatten(0, 1), spelt.flatten()),
            "donor": 4 * donor.distance(out.donors, spectrograms(runs), runs["voice"]),
            # The teacher hears up to a frame ahead.
            "tune parts": 0.5 * functional.mse_loss(out.tune_parts[:, 1:].float(), parts[:, :-1]),
        }
        return terms | (_turn_losses(out, runs, tune, delay) if turns else {})

    rates = {"model.audio_tower": 4e-4, "model.multi_modal": 3e-4, "model.language_model.embed": 3e-3, "": 1e-3}
    fit(network, losses, by_prefix(network, rates), steps, checkpoint)


def train(tape: Tape, teacher: Encoder, asr_steps: int, joint_steps: int, work: Path) -> Network:
    torch.manual_seed(0)
    network = Network()
    network.borrow(spectrograms(draw(tape, speech_only(tape), 24, 40, random.Random(0))))
    _train(network, teacher, tape, False, asr_steps, work / "asr.pt")
    _train(network, teacher, tape, True, joint_steps, work / "joint.pt")
    return network

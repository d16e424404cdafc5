"""Teaches the encoder. Its teacher is whisper-tiny, hearing both ways over the seconds before each pause."""

import random
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperModel

from . import tune
from .calls import Caller, Phrase
from .encoder import CHUNK_FRAMES, FIRST_SOUND, LAYERS, TUNE, VECTOR_S, VOICE, WINDOW_FRAMES, Encoder, labels
from .loop import by_prefix, fit, kept
from .mel import CHUNK_SAMPLES, LEAD_FRAMES, log_mel
from .utterance import RATE

TEACHER = "openai/whisper-tiny"
FRAME_S = 0.02
HEARD_FRAMES = 160
LAST_FRAMES = 24
"""Of those, the ones that hold the last syllable and the start of the pause."""
PAUSE_S = 0.2
CROP_CHUNKS = 44
CROPS = 4
WINDOWS = 10


class Teacher:
    def __init__(self) -> None:
        self.whisper: Any = WhisperModel.from_pretrained(TEACHER).encoder.eval()

    @torch.no_grad()
    def states(self, windows: list[Tensor], layers: int = LAYERS + 1) -> list[Tensor]:
        """The first layer's input and then each layer's output, for audio brought to an ordinary level."""
        mel, whisper = torch.stack(windows), self.whisper
        mel = (mel - mel.amax((1, 2), keepdim=True)).clamp(min=-8) + 0.8
        x = functional.gelu(whisper.conv2(functional.gelu(whisper.conv1((mel + 4) / 4)))).transpose(1, 2)
        states = [x + whisper.embed_positions.weight[: x.shape[1]]]
        for layer in whisper.layers[:layers]:
            states.append(layer(states[-1], None))
        return states


def _frames(phrase: Phrase) -> Tensor:
    """The frames that the teacher hears. The call's first stands for any before it."""
    end = round((phrase.end + PAUSE_S) / FRAME_S)
    return torch.arange(end - HEARD_FRAMES, end).clamp(min=0)


def _window(mel: Tensor, phrase: Phrase) -> Tensor:
    frames = _frames(phrase)
    return mel[:, LEAD_FRAMES - 1 + torch.stack([2 * frames, 2 * frames + 1], 1).flatten()]


def _summary(states: list[Tensor]) -> Tensor:
    """How a phrase ended, beside how its speaker sounds."""
    normed = [functional.layer_norm(x.unflatten(1, (-1, 4)).mean(2), x.shape[2:]) for x in states[LAYERS:]]
    return torch.cat([part.mean(1) for x in normed for part in (x[:, -LAST_FRAMES // 4 :], x)], 1).float()


class _Pupil(nn.Module):
    """The encoder with the heads that only its training needs."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        width = len(encoder.position)
        self.encoder = encoder
        self.deep = nn.Linear(width, width)
        # The teacher knows where in its window a frame lies. The pupil is told only here.
        self.placed = nn.Linear(width, 2 * width)
        with torch.no_grad():
            self.deep.weight.copy_(torch.eye(width))
            self.placed.weight.copy_(torch.eye(width).repeat(2, 1))


@torch.no_grad()
def _copy_attention(encoder: Encoder, teacher: Teacher, windows: list[Tensor]) -> None:
    """Starts each head's bias at how much the teacher's attends to each distance."""
    encoder.position.copy_(teacher.whisper.embed_positions.weight[:HEARD_FRAMES].mean(0))
    for index, x in enumerate(teacher.states(windows)[:LAYERS]):
        layer = teacher.whisper.layers[index]
        attention, x = layer.self_attn, layer.self_attn_layer_norm(x)
        q, k = (
            p(x).unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for p in (attention.q_proj, attention.k_proj)
        )
        weights = (q @ k.mT * attention.scaling).softmax(-1).mean(0)
        means = [weights.diagonal(offset, 1, 2).mean(1) for offset in range(1 - WINDOW_FRAMES, CHUNK_FRAMES)]
        encoder.distance_bias[index] = torch.stack(means, 1).log()


def _batch(caller: Caller, rng: random.Random) -> tuple[Tensor, Tensor, list[tuple[int, Phrase]]]:
    """Spectrograms, their labels, and some of the phrases that end in them, each with its row."""
    seconds = CROP_CHUNKS * CHUNK_SAMPLES / RATE
    mels: list[Tensor] = []
    cues: list[Tensor] = []
    ended: list[tuple[int, Phrase]] = []
    while len(mels) < CROPS or not ended:
        audio, episodes = caller.call(seconds, rng)
        ended += [(len(mels), p) for episode in episodes for p in episode.phrases if p.end + PAUSE_S < seconds]
        mels.append(log_mel(audio[: CROP_CHUNKS * CHUNK_SAMPLES]))
        cues.append(labels(episodes, 2 * CROP_CHUNKS))
    return torch.stack(mels), torch.stack(cues), rng.sample(ended, min(len(ended), WINDOWS))


def train(caller: Caller, steps: int, checkpoint: Path) -> Encoder:
    teacher = Teacher()

    def summarise(mel: Tensor, phrases: list[Phrase]) -> Tensor:
        return _summary(teacher.states([_window(mel, phrase) for phrase in phrases]))

    direction, mean = kept(checkpoint.with_name("probe"), lambda: tune.probe(caller, summarise))
    pupil = _Pupil(Encoder(teacher.whisper))
    positions = teacher.whisper.embed_positions.weight[:HEARD_FRAMES].detach()
    positions = positions - positions.mean(0)

    def losses(rng: random.Random) -> dict[str, Tensor]:
        mel, cues, ended = _batch(caller, rng)
        states = teacher.states([_window(mel[row], phrase) for row, phrase in ended])
        frames = pupil.encoder.frames(mel)
        log_odds = pupil.encoder.cues(pupil.encoder.pool(frames))
        rows, heard = torch.tensor([[row] for row, _ in ended]), torch.stack([_frames(phrase) for _, phrase in ended])
        copied, (near, deep) = frames[rows, heard], pupil.placed(positions).chunk(2, -1)
        # Silence is easy to copy, so speech counts for more.
        weight = ((0.3 + cues[rows, heard // 4, VOICE]) * (heard > 0))[..., None]

        def distance(guess: Tensor, target: Tensor) -> Tensor:
            return ((guess - target).abs() * weight).mean() / (target - target.mean((0, 1))).abs().mean()

        # The tune is to stand from when the voice stops until the shortest pause is over.
        after = (torch.arange(2 * CROP_CHUNKS) + 1) * VECTOR_S - torch.tensor([[phrase.end] for _, phrase in ended])
        standing = (after > 0.06) & (after < 0.4) & (cues[rows[:, 0], :, VOICE] == 0)
        miss = log_odds[rows[:, 0], :, TUNE] - ((_summary(states) - mean) * direction).sum(1, keepdim=True)
        wrong = functional.binary_cross_entropy_with_logits(log_odds, cues, reduction="none")
        return {
            "same layer": distance(copied + near, states[LAYERS]),
            "next layer": distance(pupil.deep(copied) + deep, states[LAYERS + 1]),
            "tune": 0.25 * (miss.square() * standing).sum() / standing.sum().clamp(min=1),
            "voice": 0.6 * wrong[..., VOICE].mean(),
            "sound": 1.5 * wrong[..., FIRST_SOUND:].mean(),
        }

    mel, _, ended = _batch(caller, random.Random(0))
    _copy_attention(pupil.encoder, teacher, [_window(mel[row], phrase) for row, phrase in ended])
    rates = {"encoder.distance_bias": 1e-2, "encoder.layers": 3e-4, "encoder.conv": 2e-4, "": 1.5e-3}
    fit(pupil, losses, by_prefix(pupil, rates), steps, checkpoint)
    tune.install(pupil.encoder, *kept(checkpoint.with_name("tune"), lambda: tune.probe_encoder(pupil.encoder, caller)))
    return pupil.encoder

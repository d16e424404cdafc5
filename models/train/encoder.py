"""The streaming encoder: whisper-tiny's first layers made causal, and a few cues read from them.

The decoder hears only the cues. Given whole vectors, it learns how the training corpora end their
sentences, which says little of how callers do.
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .calls import Episode
from .mel import log_mel
from .utterance import Audio

LAYERS = 2
MEL_FLOOR = -8.0
CHUNK_S = 0.16
VECTOR_S = CHUNK_S / 2
CHUNK_FRAMES = 8
WINDOW_FRAMES = 96
"""How far a layer attends, the current chunk included."""
VOICE_HANGOVER_S = 0.06
CUE_DECAYS = [0, 0, 0.5, 0.7, 0.8, 0.87, 0.93, 0.97]
UNITS_PER_DECAY = 16
SOUNDS = [None, "sentence", "feedback", "answer", "filler"]
VOICE, TUNE, FIRST_SOUND = range(3)
CUES = FIRST_SOUND + len(SOUNDS)
"""Whether there is a voice, how finished the last phrase sounded, and which of `SOUNDS` was last heard."""


class Cues(nn.Module):
    """Each hidden unit is a running mean, of no length up to some seconds."""

    decay: Tensor

    def __init__(self, width: int, decay: Tensor) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(width, len(decay)), nn.Linear(len(decay), CUES)
        self.register_buffer("decay", decay.float())

    def forward(self, vectors: Tensor) -> Tensor:
        """Log-odds."""
        means = [torch.zeros(len(vectors), len(self.decay))]
        for fresh in (self.linear1(vectors) * (1 - self.decay)).unbind(1):
            means.append(fresh.addcmul(means[-1], self.decay))
        log_odds: Tensor = self.linear2(torch.stack(means[1:], 1).relu())
        return log_odds.float()


class Encoder(nn.Module):
    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.conv1, self.conv2 = copy.deepcopy(whisper.conv1), copy.deepcopy(whisper.conv2)
        self.conv1.padding = self.conv2.padding = (0,)
        self.layers = copy.deepcopy(whisper.layers[:LAYERS])
        width, heads = whisper.config.d_model, whisper.config.encoder_attention_heads
        # Whisper's absolute positions give way to one vector and a bias for each distance.
        self.position = nn.Parameter(torch.zeros(width))
        self.distance_bias = nn.Parameter(torch.zeros(LAYERS, heads, WINDOW_FRAMES + CHUNK_FRAMES - 1))
        self.layer_norm = nn.LayerNorm(width)
        self.cues = Cues(width, torch.tensor(CUE_DECAYS).repeat_interleave(UNITS_PER_DECAY))

    def frames(self, mel: Tensor) -> Tensor:
        x = functional.gelu(self.conv2(functional.gelu(self.conv1((mel.clamp(min=MEL_FLOOR) + 4) / 4))))
        x = x.transpose(1, 2) + self.position
        column, visible = _distances(x.shape[1])
        for layer, bias in zip(self.layers, self.distance_bias, strict=True):
            x = layer(x, bias[None, :, column].masked_fill(~visible, -torch.inf))
        return x

    def pool(self, frames: Tensor) -> Tensor:
        """Two vectors a chunk."""
        pooled: Tensor = self.layer_norm(frames.unflatten(1, (-1, 4)).mean(2))
        return pooled

    @torch.no_grad()
    def hear(self, audio: Audio) -> Tensor:
        """The log-odds of the cues, twice for each chunk."""
        log_odds: Tensor = self.cues(self.pool(self.frames(log_mel(audio)[None])))
        return log_odds[0].unflatten(0, (-1, 2))


def _distances(frames: int) -> tuple[Tensor, Tensor]:
    """For each query and key, the column of the distance bias, and whether the key is seen."""
    at = torch.arange(frames)
    chunk_end = (at[:, None] // CHUNK_FRAMES + 1) * CHUNK_FRAMES
    visible = (at < chunk_end) & (at >= chunk_end - WINDOW_FRAMES)
    return (at - at[:, None] + WINDOW_FRAMES - 1) * visible, visible


def labels(episodes: list[Episode], vectors: int) -> Tensor:
    """The cues at the end of each vector, but for the tune."""
    now = (np.arange(vectors) + 1) * VECTOR_S
    cues = np.zeros((vectors, CUES), np.float32)
    for episode in episodes:
        for phrase in episode.phrases:
            begun = now >= phrase.start + 0.02
            cues[begun & (now < phrase.end + VOICE_HANGOVER_S), VOICE] = episode.kind is not None
            sound = phrase.kind if phrase.kind in SOUNDS else "sentence"
            cues[begun & (now < phrase.end + 0.5), FIRST_SOUND:] = [kind == sound for kind in SOUNDS]
    return torch.as_tensor(cues)

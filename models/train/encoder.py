"""The streaming encoder: whisper-tiny's first layers, made causal and distilled from the original."""

import copy
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import WhisperModel
from transformers.audio_utils import mel_filter_bank

from .calls import Caller, Episode
from .loop import fit
from .utterance import RATE, Audio

TEACHER = "openai/whisper-tiny"
LAYERS = 2
WIDTH = 384
MELS = 80
MEL_FLOOR = -8.0
CHUNK_S = 0.16
CHUNK_FRAMES = 8
WINDOW_FRAMES = 96
"""How far a layer attends, the current chunk included."""
VOICE_HANGOVER_S = 0.06
CROP_CHUNKS = 50
SILENCE, SPEECH, UNFINISHED, FINISHED, FEEDBACK = range(5)

_FILTERS = torch.tensor(mel_filter_bank(201, MELS, 0, 8000, RATE, "slaney", "slaney").T, dtype=torch.float32)


def log_mel(audio: Audio) -> Tensor:
    """Frames that end on the 10 ms marks, after three of silence for the convolutions to start on."""
    samples = functional.pad(torch.from_numpy(audio[: len(audio) // 2560 * 2560]), (240 + 3 * 160, 0))
    spectrum = torch.stft(samples, 400, 160, window=torch.hann_window(400), center=False, return_complex=True)
    return (_FILTERS @ (spectrum.real.square() + spectrum.imag.square())).clamp(min=1e-10).log10()


class Encoder(nn.Module):
    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.conv1, self.conv2 = copy.deepcopy(whisper.conv1), copy.deepcopy(whisper.conv2)
        self.conv1.padding = self.conv2.padding = (0,)
        self.layers = copy.deepcopy(whisper.layers[:LAYERS])
        width, heads = whisper.config.d_model, whisper.config.encoder_attention_heads
        # Whisper's absolute positions give way to one vector and a bias for each distance.
        self.position = nn.Parameter(whisper.embed_positions.weight[: CROP_CHUNKS * CHUNK_FRAMES].mean(0))
        self.distance_bias = nn.Parameter(torch.zeros(LAYERS, heads, WINDOW_FRAMES + CHUNK_FRAMES - 1))
        self.layer_norm = nn.LayerNorm(width)
        self.voice = nn.Linear(width, 1)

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
    def hear(self, audio: Audio) -> tuple[Tensor, Tensor]:
        """Each chunk's two vectors, and the probability of a voice at its end."""
        vectors = self.pool(self.frames(log_mel(audio)[None]))[0].unflatten(0, (-1, 2))
        return vectors, self.voice(vectors[:, 1])[:, 0].sigmoid()


def _distances(frames: int) -> tuple[Tensor, Tensor]:
    """For each query and key, the column of the distance bias, and whether the key is seen."""
    at = torch.arange(frames)
    chunk_end = (at[:, None] // CHUNK_FRAMES + 1) * CHUNK_FRAMES
    visible = (at < chunk_end) & (at >= chunk_end - WINDOW_FRAMES)
    return (at - at[:, None] + WINDOW_FRAMES - 1) * visible, visible


def _labels(episodes: list[Episode], vectors: int) -> tuple[Tensor, Tensor]:
    """At the end of each vector: whether a voice is heard, and what the sound suggests."""
    now = (np.arange(vectors) + 1) * CHUNK_S / 2
    voice, heard = np.zeros(vectors, np.float32), np.full(vectors, SILENCE)
    for episode in (episode for episode in episodes if episode.kind):
        for phrase in episode.phrases:
            begun, over = now >= phrase.start + 0.02, now >= phrase.end + VOICE_HANGOVER_S
            voice[begun & ~over] = 1
            heard[begun & (now < phrase.end + 1.0)] = FINISHED if phrase.final_tune else UNFINISHED
            heard[begun & ~over] = SPEECH
            if episode.kind == "feedback":
                heard[begun & (now < phrase.end + 1.0)] = FEEDBACK
    return torch.from_numpy(voice), torch.from_numpy(heard)


class _Pupil(nn.Module):
    """The encoder with the heads that only its training needs."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        width = len(encoder.position)
        self.encoder = encoder
        self.heard = nn.Sequential(nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 5))
        self.deep = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        # The teacher knows where in its window a frame lies. The pupil is told only here.
        self.placed = nn.Linear(width, 2 * width)
        with torch.no_grad():
            self.placed.weight.copy_(torch.eye(2 * width, width))


@torch.no_grad()
def _teach(teacher: Any, mel: Tensor) -> tuple[list[Tensor], Tensor]:
    """Each layer's input, then the final output, for audio brought to an ordinary level."""
    mel = (mel[:, :, 2:-1] - mel.amax((1, 2), keepdim=True)).clamp(min=-8) + 0.8
    x = functional.gelu(teacher.conv2(functional.gelu(teacher.conv1((mel + 4) / 4)))).transpose(1, 2)
    inputs = [x + teacher.embed_positions.weight[: x.shape[1]]]
    for layer in teacher.layers:
        inputs.append(layer(inputs[-1], None))
    return inputs, teacher.layer_norm(inputs[-1])


@torch.no_grad()
def _copy_attention(encoder: Encoder, teacher: Any, mel: Tensor) -> None:
    """Starts each head's bias at how much the teacher's attends to each distance."""
    for index, x in enumerate(_teach(teacher, mel)[0][:LAYERS]):
        layer = teacher.layers[index]
        attention, x = layer.self_attn, layer.self_attn_layer_norm(x)
        q, k = (
            p(x).unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for p in (attention.q_proj, attention.k_proj)
        )
        weights = (q @ k.mT * attention.scaling).softmax(-1).mean(0)
        means = [weights.diagonal(offset, 1, 2).mean(1) for offset in range(1 - WINDOW_FRAMES, CHUNK_FRAMES)]
        encoder.distance_bias[index] = torch.stack(means, 1).log()


def train(caller: Caller, steps: int, checkpoint: Path) -> Encoder:
    teacher: Any = WhisperModel.from_pretrained(TEACHER).encoder.eval()
    pupil = _Pupil(Encoder(teacher))
    positions = teacher.embed_positions.weight[: CROP_CHUNKS * CHUNK_FRAMES].detach()
    positions = positions - positions.mean(0)

    def batch(size: int, rng: random.Random) -> list[Tensor]:
        rows = []
        for _ in range(size):
            audio, episodes = caller.call(CROP_CHUNKS * CHUNK_S, rng)
            rows.append((log_mel(audio[: CROP_CHUNKS * 2560]), *_labels(episodes, 2 * CROP_CHUNKS)))
        return [torch.stack(column) for column in zip(*rows, strict=True)]

    def losses(rng: random.Random) -> dict[str, Tensor]:
        mel, voice, heard = batch(4, rng)
        inputs, output = _teach(teacher, mel)
        frames = pupil.encoder.frames(mel)
        vectors = pupil.encoder.pool(frames)
        near, deep = pupil.placed(positions).chunk(2, -1)
        # Silence is easy to copy, so speech counts for more.
        weight = (0.3 + voice).repeat_interleave(4, 1)[..., None]

        def distance(guess: Tensor, target: Tensor) -> Tensor:
            spread = (target - target.mean((0, 1))).abs().mean()
            return ((guess - target).abs() * weight).mean() / spread

        return {
            "same layer": distance(frames + near, inputs[LAYERS]),
            "last layer": 2 * distance(pupil.deep(frames) + deep, output),
            "voice": 0.5 * functional.binary_cross_entropy_with_logits(pupil.encoder.voice(vectors)[..., 0], voice),
            "heard": 0.4 * functional.cross_entropy(pupil.heard(vectors).mT, heard),
        }

    _copy_attention(pupil.encoder, teacher, batch(16, random.Random(0))[0])
    rates = {"encoder.distance_bias": 1e-2, "encoder.layers": 3e-4, "encoder.conv": 2e-4, "": 1e-3}
    groups = [
        {"params": [parameter], "lr": next(rate for prefix, rate in rates.items() if name.startswith(prefix))}
        for name, parameter in pupil.named_parameters()
    ]
    fit(pupil, losses, groups, steps, checkpoint)
    return pupil.encoder

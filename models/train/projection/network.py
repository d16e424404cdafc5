"""Voice activity projection: from both channels' cues, who will be speaking over the next two seconds."""

import json
import random
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional
from transformers import MistralConfig, MistralModel

from ..encoder import CHUNK_FRAMES, CUES, VOICE, Encoder
from ..export import BUILTIN
from ..loop import fit
from ..utterance import RATE, Audio

FORMAT_VERSION = 1
ACTIVITY_HZ = 50
BIN_EDGES = [0, 10, 30, 60, 100]
"""In frames ahead. Speaker `c`'s bin `b` is bit `4c + b` of a class."""
CLASSES = 256
SHAPE: dict[str, Any] = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "sliding_window": 24,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_theta": 100.0, "rope_type": "default"},
}
RUNS, RUN_CHUNKS = 24, 96
SILENT_SIDE = 0.4
"""The share of runs with the second side unheard, as the agent is on a call that has no channel for it."""


@dataclass
class Dialogue:
    cues: Audio
    """Probabilities, `[2, chunks, 2 * CUES]`"""
    active: NDArray[np.bool_]
    """`[2, frames]`"""

    def future(self) -> tuple[Tensor, Tensor]:
        """For each chunk with two seconds after it: its class, and who is speaking as it ends."""
        windows = torch.as_tensor(self.active[:, CHUNK_FRAMES - 1 :]).float().unfold(1, 1 + BIN_EDGES[-1], CHUNK_FRAMES)
        bits = torch.stack([windows[..., 1 + a : 1 + b].mean(2) >= 0.5 for a, b in pairwise(BIN_EDGES)], 1)
        return (bits.flatten(0, 1).T * 2 ** torch.arange(8)).sum(1), windows[..., 0].T


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reader = nn.Linear(4 * CUES, SHAPE["hidden_size"])
        self.model: Any = MistralModel(MistralConfig(vocab_size=3, **SHAPE))
        del self.model.embed_tokens
        self.head = nn.Linear(SHAPE["hidden_size"], CLASSES + 2)

    def forward(self, cues: Tensor) -> Tensor:
        """From `[runs, 2, chunks, 2 * CUES]`, the logits of the classes and then of each side's present activity."""
        x = self.reader(cues.transpose(1, 2).flatten(2))
        logits: Tensor = self.head(self.model(inputs_embeds=x, use_cache=False).last_hidden_state)
        return logits

    @classmethod
    def read(cls, folder: Path) -> "Network":
        network = cls()
        network.load_state_dict(load_file(folder / "model.safetensors"))
        return network

    def write(self, folder: Path, empty: Tensor, dialogues: list[Dialogue]) -> None:
        """All but the encoder's weights, which are the built-in interleaved model's."""
        encoder = json.loads((BUILTIN / "duplexd.json").read_text())["encoder"]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.safetensors").write_bytes(save({k: x.cpu() for k, x in self.state_dict().items()}))
        config = {"format_version": FORMAT_VERSION, "encoder": encoder, "projection": SHAPE}
        for name, cues in {"silence": empty, "speech": _speech(dialogues)}.items():
            config[name] = [round(cue, 5) for cue in cues.tolist()]
        (folder / "projection.json").write_text(json.dumps(config, indent=2) + "\n")


def silence(encoder: Encoder) -> Tensor:
    """The cues of a channel that has long been empty."""
    return encoder.hear(np.zeros(16 * RATE, np.float32))[-1].sigmoid().flatten()


def _speech(dialogues: list[Dialogue]) -> Tensor:
    """The mean cues of a chunk that is voiced throughout."""
    chunks = torch.as_tensor(np.concatenate([side for dialogue in dialogues for side in dialogue.cues]))
    voiced = chunks[(chunks[:, VOICE::CUES] > 0.5).all(1)]
    if not len(voiced):
        raise ValueError("the calls hold no speech")
    return voiced.mean(0)


def train(
    network: Network, dialogues: list[Dialogue], empty: Tensor, steps: int, rate: float, checkpoint: Path
) -> None:
    """`empty` is `silence`. Either side may be the first."""
    both_ways = [Dialogue(one.cues[::way].copy(), one.active[::way].copy()) for one in dialogues for way in (1, -1)]
    futures = [dialogue.future() for dialogue in both_ways]
    classes, speaking = (torch.cat(parts) for parts in zip(*futures, strict=True))
    heard = (torch.as_tensor(one.cues[:, : len(its)]) for one, (its, _) in zip(both_ways, futures, strict=True))
    cues = torch.cat(list(heard), 1)

    def losses(rng: random.Random) -> dict[str, Tensor]:
        at = torch.tensor([[rng.randrange(len(classes))] for _ in range(RUNS)]) + torch.arange(RUN_CHUNKS)
        runs = cues[:, at := at % len(classes)].transpose(0, 1)
        runs[: round(SILENT_SIDE * RUNS), 1] = empty
        future, present = network(runs).float().split([CLASSES, 2], 2)
        return {
            "projection": functional.cross_entropy(future.flatten(0, 1), classes[at].flatten()),
            "activity": functional.binary_cross_entropy_with_logits(present, speaking[at]),
        }

    fit(network, losses, [{"params": network.parameters(), "lr": rate}], steps, checkpoint)

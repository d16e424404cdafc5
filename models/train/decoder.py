"""The projector and a small Qwen3."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Qwen3Config, Qwen3Model

from .encoder import CUES
from .sequences import AUDIO, NO_TARGET, Sequence, Vectors
from .vocabulary import SPECIAL, STATES

SHAPE = {
    "hidden_size": 192,
    "intermediate_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
PROJECTOR_WIDTH = 64

Rows = list[list[Sequence]]


class Projector(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(inputs, inner), nn.Linear(inner, inner)
        self.linear3 = nn.Linear(inner, outputs)
        for layer in (self.linear1, self.linear2):
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, x: Tensor) -> Tensor:
        projected: Tensor = self.linear3(self.linear2(self.linear1(x).relu()).relu())
        return projected


@dataclass
class Pass:
    """The decoder's output beside what it should be, with a row for each token of a batch."""

    ids: Tensor
    hidden: Tensor
    logits: Tensor
    """Of the five states."""
    targets: Tensor
    weights: Tensor
    endings: dict[int, float]
    states: dict[int, Vectors]


def pack(sequences: Iterator[Sequence], tokens: int, row_tokens: int) -> Rows:
    """Draws about this many tokens, and fits them into rows."""
    drawn = []
    while tokens > 0:
        drawn.append(next(sequences))
        tokens -= len(drawn[-1].ids)
    drawn.sort(key=lambda sequence: -len(sequence.ids))
    rows: Rows = []
    room: list[int] = []
    for sequence in drawn:
        at = next((at for at, left in enumerate(room) if left >= len(sequence.ids)), len(rows))
        if at == len(rows):
            rows.append([])
            room.append(max(row_tokens, len(drawn[0].ids)))
        rows[at].append(sequence)
        room[at] -= len(sequence.ids)
    return rows


class Decoder(nn.Module):
    def __init__(self, meanings: Tensor, shape: dict[str, Any]) -> None:
        super().__init__()
        self.config = Qwen3Config(vocab_size=len(SPECIAL), initializer_range=0.035, **shape)
        self.llm = Qwen3Model(self.config)
        # On a CPU, the fused attention is slower to train.
        self.llm.set_attn_implementation("eager")
        nn.init.normal_(self.llm.embed_tokens.weight, std=0.15)
        self.projector = Projector(CUES, PROJECTOR_WIDTH, self.config.hidden_size)
        # Word vectors are a learnt map of `meanings`, so that a rare word is read like its common kin.
        self.meanings = meanings
        self.reader = nn.Linear(meanings.shape[1], self.config.hidden_size, bias=False)
        nn.init.normal_(self.reader.weight, std=0.01)

    def table(self) -> Tensor:
        return torch.cat([self.llm.embed_tokens.weight, self.reader(self.meanings)])

    def _embed(self, ids: Tensor, sequences: list[Sequence]) -> Tensor:
        special, is_word = self.llm.embed_tokens.weight, ids >= len(SPECIAL)
        x = functional.embedding(ids.clamp(0, len(SPECIAL) - 1), special)
        x[is_word] = self.reader(self.meanings[ids[is_word] - len(SPECIAL)]).float()
        if chunks := [chunk for sequence in sequences for chunk in sequence.chunks]:
            flags = np.zeros((len(chunks), len(SPECIAL)), np.float32)
            for row, chunk in zip(flags, chunks, strict=True):
                row[chunk.context] = 1
            audio = self.projector(torch.as_tensor(np.stack([chunk.cues for chunk in chunks])).float().sigmoid())
            x[ids == AUDIO] = (audio + (torch.as_tensor(flags) @ special)[:, None]).flatten(0, 1).float()
        return x

    def forward(self, rows: Rows) -> Pass:
        length = max(sum(len(sequence.ids) for sequence in row) for row in rows)

        def stacked(name: str, padding: float) -> Tensor:
            joined = ([x for sequence in row for x in getattr(sequence, name)] for row in rows)
            return torch.as_tensor(np.array([row + [padding] * (length - len(row)) for row in joined]))

        def placed(name: str) -> dict[int, Any]:
            return {
                index * length + start + at: value
                for index, row in enumerate(rows)
                for sequence, start in zip(row, accumulate([0, *(len(s.ids) for s in row)]), strict=False)
                for at, value in getattr(sequence, name).items()
            }

        ids, positions = stacked("ids", 0), stacked("positions", 0)
        owner = (positions == 0).cumsum(1)
        mask = {"full_attention": torch.where((owner[:, :, None] == owner[:, None]).tril(), 0.0, -1e4)[:, None]}
        x = self._embed(ids, [sequence for row in rows for sequence in row])
        hidden = self.llm(inputs_embeds=x, position_ids=positions, attention_mask=mask, use_cache=False)[0].flatten(
            0, 1
        )
        with torch.autocast(hidden.device.type, enabled=False):
            logits = hidden.float() @ self.llm.embed_tokens.weight[: len(STATES)].T
        targets, weights = stacked("targets", NO_TARGET).flatten(), stacked("weights", 0).flatten().float()
        return Pass(ids.flatten(), hidden, logits, targets, weights, placed("endings"), placed("states"))

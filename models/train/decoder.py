"""The projector and a small Qwen3: first taught on text alone, then on whole calls."""

import random
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import Qwen3Config, Qwen3Model

from .loop import fit
from .sequences import AUDIO, NO_TARGET, Heard, Sampler, Sequence, reworded
from .vocabulary import SPECIAL, STATES, Vocabulary

WIDTH = 128


class Projector(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.linear1, self.linear2, self.linear3 = nn.Linear(inputs, 256), nn.Linear(256, 256), nn.Linear(256, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.dropout(x, 0.15, self.training)
        projected: Tensor = self.linear3(self.linear2(self.linear1(x).relu()).relu())
        return projected


class Decoder(nn.Module):
    def __init__(self, vocabulary: Vocabulary, audio_width: int) -> None:
        super().__init__()
        self.config = Qwen3Config(
            vocab_size=len(SPECIAL),
            hidden_size=WIDTH,
            intermediate_size=384,
            num_hidden_layers=4,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=32,
            initializer_range=0.04,
        )
        self.llm = Qwen3Model(self.config)
        nn.init.normal_(self.llm.embed_tokens.weight, std=0.15)
        self.projector = Projector(audio_width)
        # Word vectors are a learnt map of BERT's, so that a rare word is read like its common kin.
        self.meanings = vocabulary.meanings
        self.reader = nn.Linear(self.meanings.shape[1], WIDTH, bias=False)
        nn.init.normal_(self.reader.weight, std=0.01)

    def table(self) -> Tensor:
        return torch.cat([self.llm.embed_tokens.weight, self.reader(self.meanings)])

    def _embed(self, ids: Tensor, sequences: list[Sequence]) -> Tensor:
        special, is_word = self.llm.embed_tokens.weight, ids >= len(SPECIAL)
        x = functional.embedding(ids.clamp(0, len(SPECIAL) - 1), special)
        x[is_word] = self.reader(self.meanings[ids[is_word] - len(SPECIAL)])
        if chunks := [chunk for sequence in sequences for chunk in sequence.chunks]:
            flags = torch.tensor([[float(token in chunk.context) for token in range(len(SPECIAL))] for chunk in chunks])
            audio = self.projector(torch.stack([chunk.vectors for chunk in chunks]).float())
            x[ids == AUDIO] = (audio + (flags @ special)[:, None]).flatten(0, 1)
        return x

    def forward(self, rows: list[list[Sequence]]) -> tuple[Tensor, Tensor, Tensor]:
        """State logits, targets and weights at each judged token. A row packs several sequences."""

        def stacked(name: str, padding: float) -> Tensor:
            values = [torch.tensor([x for sequence in row for x in getattr(sequence, name)]) for row in rows]
            return pad_sequence([row.float() if name == "weights" else row for row in values], True, padding)

        positions, targets = stacked("positions", 0), stacked("targets", NO_TARGET)
        owner = (positions == 0).cumsum(1)
        visible = (owner[:, :, None] == owner[:, None]).tril()[:, None]
        x = self._embed(stacked("ids", 0), [sequence for row in rows for sequence in row])
        hidden = self.llm(inputs_embeds=x, position_ids=positions, attention_mask={"full_attention": visible}, use_cache=False)
        judged = targets != NO_TARGET
        logits = hidden.last_hidden_state[judged] @ self.llm.embed_tokens.weight[: len(STATES)].T
        return logits, targets[judged], stacked("weights", 0)[judged]

    def loss(self, sequences: Iterator[Sequence], tokens: int, row_tokens: int) -> Tensor:
        """The weighted cross-entropy of about this many tokens."""
        drawn = []
        while tokens > 0:
            drawn.append(next(sequences))
            tokens -= len(drawn[-1].ids)
        drawn.sort(key=lambda sequence: -len(sequence.ids))
        row_tokens = max(row_tokens, len(drawn[0].ids))
        rows: list[list[Sequence]] = []
        for sequence in drawn:
            room = row_tokens - len(sequence.ids)
            if row := next((row for row in rows if sum(len(other.ids) for other in row) <= room), None):
                row.append(sequence)
            else:
                rows.append([sequence])
        logits, targets, weights = self(rows)
        loss: Tensor = (functional.cross_entropy(logits, targets, reduction="none") * weights).sum() / weights.sum()
        return loss


def _texts(sampler: Sampler, rng: random.Random) -> Iterator[Sequence]:
    while True:
        yield sampler.text_only(rng)


def _episodes(sampler: Sampler, calls: list[Heard], rng: random.Random) -> Iterator[Sequence]:
    while True:
        call = rng.choice(calls)
        episode = reworded(rng.choice(call.episodes), rng)
        # A sentence may stop on an unfinished tune, but one that does so this soon was only cut short.
        spoken_s = sum(phrase.end - phrase.start for phrase in episode.phrases)
        if episode.kind != "sentence" or episode.phrases[-1].final_tune or spoken_s > 1.8:
            yield from sampler.episode(call, episode, rng)


def train_on_text(decoder: Decoder, sampler: Sampler, steps: int, checkpoint: Path) -> None:
    def losses(rng: random.Random) -> dict[str, Tensor]:
        return {"text": decoder.loss(_texts(sampler, rng), 2000, 64)}

    fit(decoder, losses, [{"params": decoder.parameters(), "lr": 1.2e-3}], steps, checkpoint)


def train_on_calls(decoder: Decoder, sampler: Sampler, calls: list[Heard], steps: int, checkpoint: Path) -> None:
    def losses(rng: random.Random) -> dict[str, Tensor]:
        return {
            "calls": decoder.loss(_episodes(sampler, calls, rng), 3000, 256),
            "text": decoder.loss(_texts(sampler, rng), 700, 64),
        }

    fit(decoder, losses, [{"params": decoder.parameters(), "lr": 8e-4}], steps, checkpoint)

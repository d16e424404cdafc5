"""What a larger language model makes of each word of a turn, for the decoder to learn from."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from .loop import fast_dtype

TEACHER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = 'She said, "'
# Its tokens are in order of frequency, and these hold nearly all the probability.
COMMON_TOKENS = 12_000
BATCH = 64


@dataclass
class Lesson:
    words: list[str]
    ending: list[float]
    """After each word, the probability that a sentence ends there."""
    states: NDArray[np.float16]
    """After each word, the teacher's last hidden state."""


@torch.no_grad()
def teach(turns: list[list[str]]) -> Iterator[Lesson]:
    tokenizer: Any = AutoTokenizer.from_pretrained(TEACHER)
    model: Any = AutoModelForCausalLM.from_pretrained(TEACHER, dtype=fast_dtype())
    texts = [tokenizer.decode([token]) for token in range(COMMON_TOKENS)]
    stops = [token for token, text in enumerate(texts) if text.startswith(tuple(".?!")) and ".." not in text]

    def pieces(said: list[str]) -> list[list[int]]:
        spelled = [f" {word.capitalize() if word.split(chr(39))[0] == 'i' else word}" for word in said[1:]]
        return list(tokenizer([PROMPT + said[0].capitalize(), *spelled]).input_ids)

    encoded = sorted(((said, pieces(said)) for said in turns), key=lambda turn: sum(map(len, turn[1])))
    for first in range(0, len(encoded), BATCH):
        batch = encoded[first : first + BATCH]
        ids = pad_sequence([torch.tensor([token for word in said for token in word]) for _, said in batch], True)
        hidden = model.model(ids, use_cache=False).last_hidden_state
        states = [
            row[[end - 1 for end in accumulate(map(len, said))]] for row, (_, said) in zip(hidden, batch, strict=True)
        ]
        ending = (torch.cat(states) @ model.lm_head.weight[:COMMON_TOKENS].T).float().softmax(1)[:, stops].sum(1)
        for (said, _), ends, row in zip(batch, ending.split([len(row) for row in states]), states, strict=True):
            yield Lesson(said, ends.tolist(), row.half().cpu().numpy())

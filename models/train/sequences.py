"""The decoder's token sequences, built by the same rules as in `src/engine/interleaved`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .vocabulary import END, IDLE, INCOMPLETE, NONIDLE, PROMPT

MAX_TOKENS = 320
KEPT_CHUNKS = 30
"""When the context passes `MAX_TOKENS`, it is rebuilt from this many chunks."""
AUDIO = -1
NO_TARGET = -100

Vectors = NDArray[np.float16]


@dataclass
class Chunk:
    cues: Vectors
    voiced: bool
    context: list[int]
    text: list[int]
    target: int = NO_TARGET
    weight: float = 1
    ending: float | None = None
    """A teacher's probability that the turn is over."""


@dataclass
class Sequence:
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)
    endings: dict[int, float] = field(default_factory=dict)
    """For some tokens, the probability of `complete` that stands in for the target."""
    states: dict[int, Vectors] = field(default_factory=dict)
    """For some tokens, the language model's state."""

    def add(self, ids: list[int], target: int = NO_TARGET, weight: float = 0, gap: int = 0) -> None:
        """Appends tokens, of which the last is to predict `target`."""
        start = (self.positions[-1] + 1 if self.positions else 0) + gap
        self.ids += ids
        self.positions += range(start, start + len(ids))
        self.targets += [NO_TARGET] * (len(ids) - 1) + [target]
        self.weights += [0] * (len(ids) - 1) + [weight]


def interleave(chunks: list[Chunk]) -> Iterator[Sequence]:
    """`audio audio [text] <end> state` for each chunk.

    The state that is fed back tells only whether a voice is or was heard. A verdict would be
    copied from chunk to chunk, when each is to be judged afresh.
    """
    slots, opened = [], False
    for chunk in chunks:
        opened |= chunk.voiced
        slots.append(NONIDLE if chunk.voiced else INCOMPLETE if opened else IDLE)
    first = fresh = 0
    while fresh < len(chunks):
        sequence = Sequence()
        for at in range(first, len(chunks)):
            if at > fresh and len(sequence.ids) >= MAX_TOKENS:
                break
            chunk = chunks[at]
            lead = PROMPT if at == first else [slots[at - 1]]
            sequence.add([*lead, AUDIO, AUDIO])
            sequence.add([*chunk.text, END], chunk.target, chunk.weight * (at >= fresh))
            sequence.chunks.append(chunk)
            if chunk.ending is not None:
                sequence.endings[len(sequence.ids) - 1] = chunk.ending
        yield sequence
        fresh = first + len(sequence.chunks)
        first = max(fresh - KEPT_CHUNKS, first + 1)

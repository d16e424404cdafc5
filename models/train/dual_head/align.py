"""Finds when each letter of an utterance is said, with wav2vec 2.0."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

from ..loop import fast_dtype
from ..text import words
from ..utterance import RATE, Spelt, Utterance

ALIGNER = "facebook/wav2vec2-base-960h"
FRAME = RATE // 50
MARGIN = RATE // 8
BLANK = 0


@cache
def _aligner() -> tuple[Any, Any]:
    return Wav2Vec2ForCTC.from_pretrained(ALIGNER, dtype=fast_dtype()), Wav2Vec2CTCTokenizer.from_pretrained(ALIGNER)


def _first_frames(scores: NDArray[np.float32], ids: list[int]) -> list[int] | None:
    """Where each symbol starts on the likeliest CTC path through them all. None if they do not fit."""
    states = np.full(2 * len(ids) + 1, BLANK)
    states[1::2] = ids
    may_skip = np.pad(states[2:] != states[:-2], (2, 0))
    best, moves = np.where(np.arange(len(states)) == 0, 0, -np.inf), []
    for frame in scores[:, states]:
        before = np.concatenate([[-np.inf, -np.inf], best])
        options = np.stack([best, before[1:-1], np.where(may_skip, before[:-2], -np.inf)])
        moves.append(options.argmax(0))
        best = options.max(0) + frame
    if np.isinf(best[-2:].max()):
        return None
    state, first = len(states) - 2 + int(best[-2:].argmax()), [0] * len(states)
    for at in reversed(range(len(moves))):
        first[state] = at
        state -= moves[at][state]
    return first[1::2]


@torch.no_grad()
def align(utterances: list[Utterance]) -> Iterator[list[Spelt]]:
    """The words of each utterance. Where its text is unknown, they are the aligner's own."""
    model, tokenizer = _aligner()
    for utterance in tqdm(utterances, desc="align", disable=None):
        start = utterance.spans[0][0] - MARGIN
        # Lengths are rounded up, because each new one costs the convolutions a new kernel.
        length = -(-(utterance.spans[-1][1] + MARGIN - start) // (RATE // 4)) * (RATE // 4)
        audio = np.pad(utterance.audio, (MARGIN, RATE))[start + MARGIN :][:length].astype(np.float32)
        heard = torch.as_tensor((audio - audio.mean()) / audio.std(), dtype=fast_dtype())
        scores = model(heard[None]).logits[0].float().log_softmax(1).cpu()
        said = words(utterance.text or " ".join(utterance.words) or tokenizer.decode(scores.argmax(1)))
        ids = tokenizer.convert_tokens_to_ids(list("|".join(said).upper()))
        frames = _first_frames(scores.numpy(), ids) if said else None
        if frames is None:
            yield []
            continue
        offsets = accumulate((len(word) + 1 for word in said), initial=0)
        yield [
            Spelt(word, [(start + frame * FRAME) / RATE for frame in frames[at : at + len(word)]])
            for word, at in zip(said, offsets, strict=False)
        ]


def spelt(utterances: list[Utterance], aligned: list[list[Spelt]]) -> list[Utterance]:
    """The utterances that could be aligned, with their words."""
    return [replace(one, spelt=tuple(said)) for one, said in zip(utterances, aligned, strict=True) if said]

"""The decoder's loss, after SoulX-Duplug's: a weighted sum of the mean loss of each type of token."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .decoder import Decoder, Pass, pack
from .sequences import Sequence
from .vocabulary import BACKCHANNEL, COMPLETE, END, IDLE, INCOMPLETE, NONIDLE, SPECIAL

# The paper weights `complete` and `incomplete` apart. As one type, their odds stay calibrated.
STATE_WEIGHTS = {
    "idle": ([IDLE], 0.08),
    "nonidle": ([NONIDLE], 0.12),
    "verdict": ([INCOMPLETE, COMPLETE], 0.6),
    "backchannel": ([BACKCHANNEL], 0.04),
}
TEXT_WEIGHT = 0.03
END_WEIGHT = 0.02
PREDICTED_TOKENS = 3000
"""The commonest. One more class stands for the rest."""
TEACHER_STATE_WEIGHT = 0.6
TEACHER_WIDTH = 576


def state_losses(done: Pass) -> dict[str, Tensor]:
    targets = functional.one_hot(done.targets.clamp(min=0), 5).float()
    if at := list(done.endings):
        targets[at, COMPLETE] = torch.tensor(list(done.endings.values()))
        targets[at, INCOMPLETE] = 1 - targets[at, COMPLETE]
    each, terms = functional.cross_entropy(done.logits, targets, reduction="none"), {}
    for name, (states_of_type, weight) in STATE_WEIGHTS.items():
        weights = done.weights * torch.isin(done.targets, torch.tensor(states_of_type))
        if weights.any():
            terms[name] = weight * (each * weights).sum() / weights.sum()
    return terms


class Pupil(nn.Module):
    """The decoder with the heads that only its training needs."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder
        self.next_token = nn.Linear(decoder.config.hidden_size, PREDICTED_TOKENS + 1)
        self.teacher_state = nn.Linear(decoder.config.hidden_size, TEACHER_WIDTH)

    def losses(self, sequences: Iterator[Sequence], tokens: int, row_tokens: int) -> dict[str, Tensor]:
        """The terms for about this many tokens."""
        done = self.decoder(pack(sequences, tokens, row_tokens))
        return state_losses(done) | self._teacher(done) | self._text(done)

    def _teacher(self, done: Pass) -> dict[str, Tensor]:
        if not done.states or not TEACHER_STATE_WEIGHT:
            return {}
        states = torch.as_tensor(np.stack(list(done.states.values()))).float()
        guess = self.teacher_state(done.hidden[list(done.states)])
        return {"teacher": TEACHER_STATE_WEIGHT * functional.mse_loss(guess, (states - states.mean(0)) / states.std(0))}

    def _text(self, done: Pass) -> dict[str, Tensor]:
        following = done.ids.roll(-1)
        types = {"text": (following >= len(SPECIAL), TEXT_WEIGHT), "end": (following == END, END_WEIGHT)}
        return {
            name: weight
            * functional.cross_entropy(self.next_token(done.hidden[at]), following[at].clamp(max=PREDICTED_TOKENS))
            for name, (at, weight) in types.items()
            if weight and at.any()
        }

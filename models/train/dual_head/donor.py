"""whisper-tiny's encoder as a teacher, so that a few hours of speech do not make ours forget what it began with."""

from torch import Tensor

from ..distil import Teacher

DELAY = 6
"""In frames of 20 ms. The teacher hears both ways, so ours copies it this much later."""
SILENCE_WEIGHT = 0.2


class Donor:
    def __init__(self, mel: Tensor) -> None:
        """These spectrograms show what each position adds to a state, and how far states spread."""
        self.teacher = Teacher()
        states = self._states(mel)
        self.mean = states.mean(0)
        self.spread = (states - self.mean).abs().mean((0, 1))

    def _states(self, mel: Tensor) -> Tensor:
        whisper = self.teacher.whisper
        states: Tensor = whisper.layer_norm(self.teacher.states(list(mel), len(whisper.layers))[-1])
        return states.detach().float()

    def distance(self, guess: Tensor, mel: Tensor, voice: Tensor) -> Tensor:
        """`voice` is for each 80 ms."""
        wanted = (self._states(mel) - self.mean) / self.spread
        weight = SILENCE_WEIGHT + (1 - SILENCE_WEIGHT) * voice.repeat_interleave(4, 1)
        return ((guess[:, DELAY:] - wanted[:, :-DELAY]).abs().mean(2) * weight[:, :-DELAY]).mean()

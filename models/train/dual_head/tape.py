"""Calls laid end to end as 80 ms frames, with X2-Turn's onset-anchored labels. They are delayed only when drawn."""

import math
import random
from collections import Counter

import numpy as np
import torch
from numpy.typing import NDArray

from ..calls import Episode, Phrase
from ..encoder import VECTOR_S
from ..mel import LEAD_FRAMES, MELS, log_mel
from ..text import words
from ..utterance import Audio
from .pieces import LETTERS, PAD, Pieces

FRAME_S = VECTOR_S
LETTER_S = FRAME_S / 4
ONSET_LEAD_S = 0.03
"""The aligner hears a word's first letter this long after the word begins."""
CLASSES = 6
IDLE, NOIDLE, SPEAKING, TURN_END, BACKCHANNEL = range(5)

FRAME = np.dtype(
    [
        ("mel", np.float16, (8, MELS)),
        ("letters", np.int8, 4),  # every 20 ms, counted from 1, or 0 outside words
        ("token", np.int16),
        ("state", np.int8),  # TURN_END marks the last word before a pause, which may or may not end the turn
        ("wording", np.float16),  # how much likelier that word is than another to end a turn, in log-odds
        ("voice", np.bool_),
    ]
)
Tape = NDArray[np.void]
ANSWER_LOG_ODDS = 4.0


class Labeller:
    def __init__(self, pieces: Pieces, turns: list[str]) -> None:
        """`turns` tell how often each word ends one."""
        self.pieces = pieces
        said = [words(turn) for turn in turns]
        self.uses, self.ends = Counter(word for turn in said for word in turn), Counter(turn[-1] for turn in said)
        self.usual = self.ends.total() / self.uses.total()

    def _wording(self, word: str) -> float:
        rate = (self.ends[word] + 20 * 2 * self.usual) / (self.uses[word] + 20)
        return math.log(rate / (1 - rate) / (self.usual / (1 - self.usual)))

    def label(self, audio: Audio, episodes: list[Episode]) -> Tape:
        mel = log_mel(audio)[:, LEAD_FRAMES:].T.unflatten(0, (-1, 8))
        tape = np.zeros(len(mel), FRAME)
        tape["mel"], tape["token"] = mel.cpu().numpy(), PAD
        letters, written = np.zeros(4 * len(tape), np.int8), 0
        for episode in episodes:
            for phrase in episode.phrases if episode.kind else []:
                tape["voice"][_frame(phrase.start + 0.02) : round(phrase.end / FRAME_S + 0.25)] = True
                written, last = self._write(tape, letters, phrase, written)
                if episode.kind == "feedback":
                    tape["state"][_frame(phrase.start) : last.stop] = BACKCHANNEL
                elif phrase.kind != "filler":
                    tape["state"][last] = TURN_END
                    wording = self._wording(phrase.spelt[-1].word) if phrase.spelt else 0
                    tape["wording"][last] = ANSWER_LOG_ODDS if episode.kind == "answer" else wording
        tape["letters"] = letters.reshape(-1, 4)
        return tape

    def _write(self, tape: Tape, letters: NDArray[np.int8], phrase: Phrase, written: int) -> tuple[int, slice]:
        """Puts each word at its onset, or after the `written` frames. Returns their new number, and the last word's."""
        start = _frame(phrase.start)
        for word in phrase.spelt:
            start = max(written, round(max(word.letters_s[0] - ONSET_LEAD_S, phrase.start) / FRAME_S))
            ids = self.pieces.encode(word.word)
            tape["token"][start : start + len(ids)] = ids[: max(len(tape) - start, 0)]
            written = start + len(ids)
            for letter, at in zip(word.word, word.letters_s, strict=True):
                letters[max(round(at / LETTER_S), 0) : round(phrase.end / LETTER_S)] = 1 + LETTERS.index(letter)
        end = max(written, round(phrase.end / FRAME_S), start + 1)
        tape["state"][_frame(phrase.start) : end] = SPEAKING
        return written, slice(min(start, end - 1), end)


def _frame(seconds: float) -> int:
    return int(seconds / FRAME_S)


def speech_only(tape: Tape) -> NDArray[np.intp]:
    """The frames in and around words."""
    return np.flatnonzero(np.convolve(tape["state"] != IDLE, np.ones(3), "same"))


def draw(tape: Tape, frames: NDArray[np.intp], count: int, length: int, rng: random.Random) -> dict[str, torch.Tensor]:
    """Each field of `count` runs of these frames."""
    starts = np.array([rng.randrange(len(frames) - length) for _ in range(count)])
    runs = tape[frames[starts[:, None] + np.arange(length)]]
    return {name: torch.as_tensor(runs[name].copy()) for name in FRAME.names or ()}

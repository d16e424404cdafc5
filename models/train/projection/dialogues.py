"""Two-channel dialogues to train on: the timing of real conversations, filled with the speech that is in stock."""

import random

import numpy as np

from .. import channel
from ..calls import Caller, Piece
from ..encoder import Encoder
from ..loop import autocast
from ..utterance import RATE, Audio
from .network import ACTIVITY_HZ, Dialogue
from .timing import Said, Stretch, lay_out

SOURCES = {"learners": 5, "audiobooks": 3, "piper": 2}
TRIES = 8
MISLEADING = 0.15
"""Read sentences end on a far clearer tune than spontaneous ones, so this share of stretches gets the wrong kind."""


def _speak(caller: Caller, speaker: str, stretch: Stretch, rng: random.Random) -> Said:
    """Unbroken speech of about the stretch's length, whose last piece ends as the stretch does."""
    wanted = (stretch.end - stretch.start) * RATE
    if stretch.feedback or (wanted < 0.45 * RATE and stretch.finished):
        kind = "feedback" if stretch.feedback else "answer"
        stock = rng.choice([stock for (its_kind, _), stock in caller.stock.items() if its_kind == kind])
        pieces = caller.pieces(rng.choice(stock), rng)[-1:]
    else:
        final = stretch.finished != (rng.random() < MISLEADING)
        own = caller.by_speaker["sentence", speaker]
        options = [piece for _ in range(TRIES) for piece in caller.pieces(rng.choice(own), rng)]
        fitting = [piece for piece in options if (piece.is_last and piece.utterance.finished) == final] or options
        pieces = [min(rng.sample(fitting, min(3, len(fitting))), key=lambda piece: abs(_samples(piece) - wanted))]
        while sum(map(_samples, pieces)) + _samples(piece := rng.choice(options)) / 2 < wanted:
            pieces.insert(0, piece)
    cuts = [piece.cut(rng) for piece in pieces]
    parts = [audio[: lead + _samples(piece) + 160] for piece, (audio, lead) in zip(pieces[:-1], cuts, strict=False)]
    last = sum(map(len, parts)) + cuts[-1][1] + _samples(pieces[-1])
    return np.concatenate([*parts, cuts[-1][0]]), cuts[0][1], last


def _samples(piece: Piece) -> int:
    return piece.span[1] - piece.span[0]


def synthesise(caller: Caller, encoder: Encoder, excerpt: list[Stretch], rng: random.Random) -> Dialogue:
    sources = rng.choices(list(SOURCES), list(SOURCES.values()), k=2)
    names = sorted({stretch.speaker for stretch in excerpt})
    voices = {name: rng.choice(caller.stock["sentence", its]).speaker for name, its in zip(names, sources, strict=True)}
    both, placed = lay_out(excerpt, lambda stretch: _speak(caller, voices[stretch.speaker], stretch, rng), rng)
    active = np.zeros((2, both.shape[1] * ACTIVITY_HZ // RATE), np.bool_)
    for stretch in placed:
        active[int(stretch.speaker), round(stretch.start * ACTIVITY_HZ) : round(stretch.end * ACTIVITY_HZ)] = True

    def hear(audio: Audio) -> Audio:
        with autocast():
            return encoder.hear(channel.transmit(audio, caller.backgrounds, rng)).sigmoid().flatten(1).cpu().numpy()

    return Dialogue(np.stack([hear(audio) for audio in both]), active)

"""Who spoke when in real conversations: ICSI's meetings, where two people hold them, and PriMock57's consultations."""

import gzip
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..text import BROKEN_OFF, FEEDBACK, MIN_PAUSE_S, UNFINISHED_ACT, spelled, words
from ..utterance import RATE, Audio

CORPORA = ["icsi_mrda", "primock57"]
HELD_OUT = 6
"""One conversation in this many is kept for tests."""
TWO_SHARE = 0.92
"""Of an excerpt's speech, how much its two main speakers must have."""
MIN_TURNS_A_MINUTE = 5
LISTENING = re.compile(r"b$|bh|s\^(bk|ba)")
MARGIN_S = 0.5


@dataclass
class Stretch:
    """One person's speech between pauses."""

    speaker: str
    start: float
    end: float
    text: str
    finished: bool
    feedback: bool


def _stretches(row: dict[str, Any]) -> Iterator[Stretch]:
    said, times = spelled(row["text"]).split(), row.get("words") or []
    if not words(" ".join(said)) or row.get("start") is None:
        return
    act = row.get("act")
    finished = not BROKEN_OFF.search(row["text"]) and not UNFINISHED_ACT.search(act or "")
    feedback = len(said) < 3 and bool(LISTENING.match(act) if act else words(said[0])[:1] in map(words, FEEDBACK))
    if len(times) != len(said) or any(None in span for span in times):
        said, times = [" ".join(said)], [[row["start"], row["end"]]]
    cuts = [0, *(at for at in range(1, len(times)) if times[at][0] - times[at - 1][1] >= MIN_PAUSE_S), len(times)]
    for first, end in pairwise(cuts):
        text, last = " ".join(said[first:end]), end == len(times)
        yield Stretch(row["speaker"], times[first][0], times[end - 1][1], text, finished and last, feedback)


def _joined(stretches: list[Stretch]) -> list[Stretch]:
    joined: list[Stretch] = []
    for one in sorted(stretches, key=lambda stretch: (stretch.speaker, stretch.start)):
        if joined and joined[-1].speaker == one.speaker and one.start - joined[-1].end < MIN_PAUSE_S:
            before = joined.pop()
            text = f"{before.text} {one.text}"
            one = replace(one, start=before.start, text=text, feedback=one.feedback and before.feedback)
        joined.append(one)
    return sorted(joined, key=lambda stretch: stretch.start)


def read_excerpts(folder: Path, seconds: float, held_out: bool) -> Iterator[list[Stretch]]:
    """Parts of about this length in which two people take turns."""
    for corpus in CORPORA:
        conversations: dict[str, list[Stretch]] = defaultdict(list)
        with gzip.open(folder / f"{corpus}.jsonl.gz", "rt") as lines:
            for row in map(json.loads, lines):
                conversations[row["dialog"]] += _stretches(row)
        for index, name in enumerate(sorted(conversations)):
            if (index % HELD_OUT == 0) != held_out:
                continue
            parts: dict[int, list[Stretch]] = defaultdict(list)
            for stretch in _joined(conversations[name]):
                parts[int(stretch.start / seconds)].append(stretch)
            for part in parts.values():
                spoken: Counter[str] = Counter()
                for stretch in part:
                    spoken[stretch.speaker] += round(100 * (stretch.end - stretch.start))
                two = dict(spoken.most_common(2))
                kept = [stretch for stretch in part if stretch.speaker in two]
                turns = sum(a.speaker != b.speaker for a, b in pairwise(one for one in kept if not one.feedback))
                if sum(two.values()) >= TWO_SHARE * spoken.total() and turns >= MIN_TURNS_A_MINUTE * seconds / 60:
                    yield kept


Said = tuple[Audio, int, int]
"""Audio, and the samples at which its speech starts and ends."""


def lay_out(excerpt: list[Stretch], say: Callable[[Stretch], Said], rng: random.Random) -> tuple[Audio, list[Stretch]]:
    """Two channels, and the stretches as they lie there, with speakers "0" and "1".

    A voice takes its own time over the words, so what is kept is each gap or overlap with the speech before.
    """
    channels = rng.sample(sorted({stretch.speaker for stretch in excerpt}), 2)
    placed, sounds, free = [], [], [MARGIN_S, MARGIN_S]
    real_end, made_end = excerpt[0].start, MARGIN_S
    for stretch in excerpt:
        (audio, lead, last), channel = say(stretch), channels.index(stretch.speaker)
        start = max(made_end + stretch.start - real_end, free[channel])
        end = start + (last - lead) / RATE
        free[channel] = end + MIN_PAUSE_S
        if stretch.end > real_end:
            real_end, made_end = stretch.end, end
        placed.append(replace(stretch, speaker=str(channel), start=start, end=end))
        sounds.append((channel, int(start * RATE) - lead, audio))
    both = np.zeros((2, int((max(free) + 3) * RATE)), np.float32)
    for channel, at, audio in sounds:
        both[channel, at : at + len(audio)] += audio
    return both, sorted(placed, key=lambda stretch: stretch.start)

"""Real speech and noise from the data folder."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from tqdm import tqdm

from .transcribe import WINDOW_S, transcribe
from .utterance import RATE, Audio, Kind, Utterance, find_speech


def load(path: Path) -> Audio:
    with path.open("rb") as file:
        audio, rate = soundfile.read(file, dtype="float32", always_2d=True)
    return np.asarray(soxr.resample(audio.mean(axis=1), rate, RATE))


def read(folder: Path) -> Iterator[tuple[dict[str, Any], Audio]]:
    """Each row of the folder's index, with its audio."""
    for line in tqdm((folder / "index.jsonl").read_text().splitlines(), desc=folder.name, disable=None):
        row = json.loads(line)
        yield row, load(folder / row["file"])


def sentences(folder: Path) -> Iterator[Utterance]:
    """Recordings of one whole sentence each."""
    for row, audio in read(folder):
        if spans := find_speech(audio, noisy=True):
            yield Utterance(audio.astype(np.float16), spans, "sentence", folder.name, row["speaker"], text=row["text"])


def single_words(folder: Path) -> Iterator[Utterance]:
    for row, audio in read(folder):
        if spans := find_speech(audio, noisy=folder.name == "words"):
            kind: Kind = "feedback" if row["text"] in ("yes", "right") else "answer"
            whole = [(spans[0][0], spans[-1][1])]
            yield Utterance(audio.astype(np.float16), whole, kind, folder.name, row["speaker"], [row["text"]])


def audiobooks(folder: Path) -> Iterator[Utterance]:
    """Running speech, cut into sentences at the pauses that Whisper punctuates as their ends."""
    clips = [(row, audio) for row, audio in read(folder) if len(audio) < WINDOW_S * RATE]
    for (row, audio), (pieces, times) in zip(clips, transcribe([audio for _, audio in clips]), strict=True):
        spans = find_speech(audio, noisy=True)
        stops = [
            (times[at - 1] * RATE, times[at + 1] * RATE)
            for at in range(1, len(pieces) - 2)
            if set(pieces[at]) & set(".?!") and pieces[at + 1] and pieces[at - 1] not in (" Mr", " Mrs", " Dr")
        ]
        gaps = [(before[1], after[0]) for before, after in pairwise(spans)]
        cuts = {0, len(spans)}
        for early, late in stops:
            if near := [
                at for at, (a, b) in enumerate(gaps) if a < late + 0.2 * RATE and b > early and b - a > RATE / 5
            ]:
                cuts.add(1 + max(near, key=lambda at: gaps[at][1] - gaps[at][0]))
        for start, end in pairwise(sorted(cuts)):
            # Whisper closes nearly every clip with a full stop, but a long clip was cut to length.
            finished = end < len(spans) or len(audio) < 10 * RATE
            if kept := spans[start : end if finished else end - 1]:
                yield Utterance(
                    audio.astype(np.float16), kept, "sentence", folder.name, row["speaker"], finished=finished
                )

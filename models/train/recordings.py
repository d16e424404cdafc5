"""Real speech and noise from the data folder."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from tqdm import tqdm
from transformers import AutoTokenizer, WhisperFeatureExtractor, WhisperForConditionalGeneration

from .loop import autocast
from .utterance import RATE, Audio, Kind, Utterance, find_speech

TRANSCRIBER = "openai/whisper-base"
WINDOW_S = 18


def read(folder: Path) -> Iterator[tuple[dict[str, Any], Audio]]:
    """Each row of the folder's index, with its audio."""
    for line in tqdm((folder / "index.jsonl").read_text().splitlines(), desc=folder.name, disable=None):
        row = json.loads(line)
        audio, rate = soundfile.read(folder / row["file"], dtype="float32", always_2d=True)
        yield row, soxr.resample(audio.mean(axis=1), rate, RATE)


def sentences(folder: Path) -> Iterator[Utterance]:
    """Recordings of one whole sentence each."""
    for row, audio in read(folder):
        if spans := find_speech(audio, noisy=True):
            yield Utterance(audio.astype(np.float16), spans, "sentence", folder.name, row["speaker"])


def single_words(folder: Path) -> Iterator[Utterance]:
    for row, audio in read(folder):
        if spans := find_speech(audio, noisy=folder.name == "words"):
            kind: Kind = "feedback" if row["text"] in ("yes", "right") else "answer"
            whole = [(spans[0][0], spans[-1][1])]
            yield Utterance(audio.astype(np.float16), whole, kind, folder.name, row["speaker"], [row["text"]])


def audiobooks(folder: Path) -> Iterator[Utterance]:
    """Running speech, cut into sentences at the pauses that Whisper punctuates as their ends."""
    tokenizer = AutoTokenizer.from_pretrained(TRANSCRIBER)
    features = WhisperFeatureExtractor(chunk_length=WINDOW_S)
    model: Any = WhisperForConditionalGeneration.from_pretrained(TRANSCRIBER, attn_implementation="eager")
    model.config.max_source_positions = WINDOW_S * 50
    positions = model.model.encoder.embed_positions.weight[: WINDOW_S * 50]
    model.model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions)
    clips = [(row, audio) for row, audio in read(folder) if len(audio) < WINDOW_S * RATE]
    for first in range(0, len(clips), 16):
        batch = clips[first : first + 16]
        mel = features(
            [audio for _, audio in batch], sampling_rate=RATE, return_tensors="pt", return_attention_mask=True
        )
        with autocast():
            heard = model.generate(**mel, language="en", max_new_tokens=80, return_token_timestamps=True)
        for (row, audio), ids, times in zip(batch, heard["sequences"], heard["token_timestamps"], strict=True):
            spans = find_speech(audio, noisy=True)
            pieces = [tokenizer.decode([token], skip_special_tokens=True) for token in ids.tolist()]
            stops = [
                (float(times[at - 1]) * RATE, float(times[at + 1]) * RATE)
                for at in range(1, len(pieces) - 2)
                if set(pieces[at]) & set(".?!") and pieces[at + 1] and pieces[at - 1] not in (" Mr", " Mrs", " Dr")
            ]
            gaps = [(before[1], after[0]) for before, after in pairwise(spans)]
            cuts = {0, len(spans)}
            for early, late in stops:
                near = [
                    at for at, (a, b) in enumerate(gaps) if a < late + 0.2 * RATE and b > early and b - a > RATE / 5
                ]
                if near:
                    cuts.add(1 + max(near, key=lambda at: gaps[at][1] - gaps[at][0]))
            for start, end in zip(sorted(cuts), sorted(cuts)[1:], strict=False):
                # Whisper closes nearly every clip with a full stop, but a long clip was cut to length.
                finished = end < len(spans) or len(audio) < 10 * RATE
                kept = spans[start : end if finished else end - 1]
                if kept:
                    speech = audio.astype(np.float16)
                    yield Utterance(speech, kept, "sentence", folder.name, row["speaker"], finished=finished)

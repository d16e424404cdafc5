"""Copies a labelled set of turns under harder conditions, or writes what a client's ASR would send for it."""

import argparse
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from models.train import channel
from models.train.recordings import load
from models.train.utterance import RATE, Audio

Clip = tuple[dict[str, Any], Audio]
SNR_DB = 15
CALL_S = 600
LAG_S = 0.3


def noisy(clips: list[Clip], noise: Audio) -> Iterator[Clip]:
    rng = np.random.default_rng(0)
    for label, audio in clips:
        speech = np.concatenate([audio[int(start * RATE) : int(end * RATE)] for start, end in label["speech"]])
        part = np.resize(np.roll(noise, rng.integers(len(noise))), len(audio))
        yield label, audio + part * np.float32(channel.rms(speech) / channel.rms(part) * 10 ** (-SNR_DB / 20))


def write(folder: Path, clips: list[Clip], calls_s: int = 0, rate: int = RATE, subtype: str = "PCM_16") -> None:
    """Clips are joined until their file is longer than `calls_s`."""
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, list[Audio]] = {}
    labels, name, offset = [], "", np.inf
    for label, audio in clips:
        if offset > calls_s:
            name, offset = f"{Path(label['file']).stem}.wav", 0
        labels.append(label | {"file": name, "speech": (np.array(label["speech"]) + offset).round(3).tolist()})
        files.setdefault(name, []).append(audio)
        offset += len(audio) / RATE
    for name, parts in files.items():
        soundfile.write(folder / name, soxr.resample(np.concatenate(parts), RATE, rate).clip(-1, 1), rate, subtype)
    (folder / "labels.jsonl").write_text("".join(f"{json.dumps(label)}\n" for label in labels))


def transcripts(folder: Path, clips: list[Clip]) -> None:
    """whisper-small's words, each sent `LAG_S` after it ends. A word cannot end after the speech around it."""
    from models.train.transcribe import WINDOW_S, transcribe

    folder.mkdir(parents=True, exist_ok=True)
    spoken = [audio[: int(min(label["speech"][-1][1] + 0.5, WINDOW_S) * RATE)] for label, audio in clips]
    for (label, _), (pieces, times) in zip(clips, transcribe(spoken, "openai/whisper-small"), strict=True):
        # A token's time is near its start, so a word is taken to last until the next one.
        starts = [at for at, piece in enumerate(pieces) if piece.startswith(" ")]
        sent: dict[int, float] = {}
        for at, following in pairwise([*starts, len(pieces)]):
            _, end = min(label["speech"], key=lambda span: max(span[0] - times[at] - 0.2, times[at] - span[1]))
            sent[following] = max([min([end, *times[following : following + 1]]) + LAG_S, *sent.values()])
        last = max(sent, default=0)
        lines = [
            {
                "audio_ms": round(1000 * time),
                "text": "".join(pieces[:at]),
                "final": at == last,
            }
            for at, time in sent.items()
        ]
        (folder / f"{Path(label['file']).stem}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("condition", choices=["mu-law", "quiet", "noise", "joined", "transcripts"])
    parser.add_argument("set", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--noise", type=Path, help="the recording to mix in")
    parser.add_argument("--source", help="keep only the clips of this row")
    arguments = parser.parse_args()
    labels = map(json.loads, (arguments.set / "labels.jsonl").read_text().splitlines())
    clips = [(x, load(arguments.set / x["file"])) for x in labels if arguments.source in (None, x.get("source"))]
    match arguments.condition:
        case "mu-law":
            write(arguments.out, clips, rate=8000, subtype="ULAW")
        case "quiet":
            write(arguments.out, [(label, audio / np.float32(10)) for label, audio in clips])
        case "noise":
            write(arguments.out, list(noisy(clips, load(arguments.noise))))
        case "joined":
            write(arguments.out, clips, CALL_S)
        case "transcripts":
            transcripts(arguments.out, clips)


if __name__ == "__main__":
    main()

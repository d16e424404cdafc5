"""Trains the projection model further on your own stereo calls. It needs no labels. Run it again to resume."""

import argparse
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from safetensors.torch import save
from tqdm import tqdm

from ..encoder import VOICE, Encoder
from ..export import BUILTIN, Model
from ..loop import kept
from ..utterance import RATE
from .network import Dialogue, Network, silence, train

SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".opus"}
PIECE_S = 30
"""Calls are heard in pieces, since the encoder's memory here grows with the square of their length."""
MIN_S = 4


def _hear(encoder: Encoder, files: list[Path]) -> Iterator[Dialogue]:
    """The encoder's own voice cue says who is speaking."""
    for file in tqdm(files, desc="calls", disable=None):
        with file.open("rb") as opened, soundfile.SoundFile(opened) as sound:
            if sound.channels != 2:
                raise ValueError(f"{file} has {sound.channels} channel(s), and each speaker needs one")
            for block in sound.blocks(PIECE_S * sound.samplerate, dtype="float32"):
                if len(block) >= MIN_S * sound.samplerate:
                    sides = soxr.resample(block, sound.samplerate, RATE).T.copy()
                    cues = torch.stack([encoder.hear(side) for side in sides]).sigmoid().numpy()
                    active = np.repeat(cues[..., VOICE].reshape(2, -1) > 0.5, 4, axis=1)
                    yield Dialogue(cues.reshape(*cues.shape[:2], -1), active)


def adapt(calls: Path, out: Path, steps: int) -> None:
    files = sorted(file for file in calls.rglob("[!.]*") if file.suffix.lower() in SUFFIXES)
    # Progress is kept apart for each set of files, so that a change to it starts afresh.
    stamps = repr([(file, file.stat().st_size, file.stat().st_mtime) for file in files])
    work = out / ".adapt" / hashlib.sha256(stamps.encode()).hexdigest()[:12]
    encoder = Model.read(BUILTIN).encoder
    if not (dialogues := kept(work / "heard", lambda: _hear(encoder, files))):
        raise ValueError(f"{calls} has no recording of {MIN_S} s or more")
    network, empty = Network.read(BUILTIN.with_name("projection")), silence(encoder)
    train(network, dialogues, empty, steps, 5e-4, work / f"adapt-{steps}.pt")
    network.write(out, empty, dialogues)
    tensors = {f"encoder.{name}": x.half().contiguous() for name, x in encoder.state_dict().items()}
    (out / "encoder.safetensors").write_bytes(save(tensors))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.train.projection.adapt", description=__doc__)
    parser.add_argument("calls", type=Path, help="a folder of stereo recordings, with a speaker in each channel")
    parser.add_argument("out", type=Path, help="the model folder to write")
    parser.add_argument("--steps", type=int, default=500, help="of six minutes of calls each (default: %(default)s)")
    given = parser.parse_args()
    try:
        adapt(given.calls, given.out, given.steps)
    except (OSError, ValueError, soundfile.SoundFileError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {given.out}. Choose its constants with `duplexd tune --engine projection --model {given.out}`.")


if __name__ == "__main__":
    main()

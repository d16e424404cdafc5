"""Training the projection model on a user's own stereo calls, with no labels."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "samples/booking.wav"


def adapt(*arguments):
    command = [sys.executable, "-m", "models.train.projection.adapt", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def chunk_in_the_pause(model):
    command = [ROOT / "target/release/duplexd", "run", "--json", "--states", "--engine=projection", "--model", model]
    lines = map(json.loads, subprocess.check_output([*command, SAMPLE]).splitlines())
    return next(line for line in lines if line["audio_ms"] == 2560 and "state" in line)


def test_a_model_learns_that_these_callers_are_answered_at_their_pause(tmp_path):
    audio, rate = soundfile.read(SAMPLE)
    turn = np.pad(audio[: int(2.4 * rate)], (0, int(2.1 * rate)))
    user = np.tile(turn, 8)
    soundfile.write(tmp_path / "call.WAV", np.stack([user, np.roll(user, len(turn) // 2)], 1), rate)
    done = adapt(tmp_path, tmp_path / "model", "--steps=150")
    assert done.returncode == 0, done.stderr
    before, after = chunk_in_the_pause("builtin"), chunk_in_the_pause(tmp_path / "model")
    assert before["end_of_turn"] < 0.5 and after["end_of_turn"] > 0.8
    assert before["voice"] == after["voice"]


def test_a_mono_call_and_an_empty_folder_are_named(tmp_path):
    assert "has no recording" in adapt(tmp_path, tmp_path / "model").stderr
    soundfile.write(tmp_path / "mono.wav", *soundfile.read(SAMPLE))
    assert "mono.wav has 1 channel" in adapt(tmp_path, tmp_path / "model").stderr

"""Training on a user's own calls, from labels to a model that the binary loads."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

ROOT = Path(__file__).parents[2]


def adapt(*arguments):
    command = [sys.executable, "-m", "models.train.adapt", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def evaluate(folder, model):
    command = [ROOT / "target/release/duplexd", "eval", "--json", "--model", model, folder]
    return json.loads(subprocess.check_output(command))["rows"][-1]


def test_a_model_learns_where_these_callers_stop_and_keeps_its_other_skills(tmp_path):
    audio, rate = soundfile.read(ROOT / "samples/booking.wav")
    soundfile.write(
        tmp_path / "call.wav", np.concatenate([audio[: int(2.4 * rate)], np.resize(audio[:4000], 3 * rate)]), rate
    )
    # To the built-in model, "a table for" is no ending.
    (tmp_path / "labels.jsonl").write_text('\ufeff{"file": "call.wav", "speech": [[0.55, 2.22]]}\r\n\r\n')
    out = tmp_path / "model"
    assert adapt(tmp_path, out, "--steps", "60").returncode == 0
    assert evaluate(tmp_path, out)["dead_air_mean_ms"] < 600 < evaluate(tmp_path, "builtin")["dead_air_mean_ms"]
    overlap = evaluate(ROOT / "tests/fixtures/speech/overlap", out)
    assert overlap["recall"] > 0.9 and overlap["false_rate"] < 0.15

    weights = (out / "model.safetensors").read_bytes()
    resumed = adapt(tmp_path, out, "--steps", "60")
    assert "verdict" not in resumed.stdout and (out / "model.safetensors").read_bytes() == weights


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ('{"file": "a.wav"}', "line 1"),
        ('{"file": "gone.wav", "speech": [[0, 1]]}', "gone.wav"),
        ('{"file": "a.wav", "speech": [[0, 9]]}', "runs past the file"),
    ],
)
def test_a_bad_label_is_named(tmp_path, label, cause):
    soundfile.write(tmp_path / "a.wav", np.zeros(16000), 16000)
    (tmp_path / "labels.jsonl").write_text(label)
    failed = adapt(tmp_path, tmp_path / "model")
    assert failed.returncode == 1 and cause in failed.stderr and "Traceback" not in failed.stderr

"""`--asr sherpa` on a real Moonshine. `.ci/run` builds the binary and unpacks the model that these variables name."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

from conftest import BINARY, SAMPLE

SHERPA, MOONSHINE = os.environ["DUPLEXD_SHERPA_BINARY"], Path(os.environ["DUPLEXD_MOONSHINE"])


def run(binary, model):
    command = [binary, "run", "--json", "--asr", "sherpa", "--asr-model", model, SAMPLE]
    return subprocess.run(command, capture_output=True, env={"LD_LIBRARY_PATH": os.environ["SHERPA_ONNX_LIB_DIR"]})


def tokens(packed):
    """Moonshine's makers put each token's length before it, in one byte or two."""
    packed = iter(packed)
    for length in packed:
        length = length if length < 128 else length - 128 + 128 * next(packed)
        yield bytes(next(packed) for _ in range(length)) or b" "


def test_moonshine_transcribes_the_turn(tmp_path):
    shutil.copytree(MOONSHINE, tmp_path, dirs_exist_ok=True)
    listed = enumerate(tokens((MOONSHINE / "tokenizer.bin").read_bytes()))
    (tmp_path / "tokens.txt").write_text("".join(f"{base64.b64encode(token).decode()} {id}\n" for id, token in listed))
    done = run(SHERPA, tmp_path)
    [ended] = [line for line in map(json.loads, done.stdout.splitlines()) if line["event"] == "turn_ended"]
    assert ended["reason"] == "model" and "reserve a table" in ended["transcript"] and "evening" in ended["transcript"]


def test_what_is_missing_is_named(tmp_path):
    assert b"--features sherpa" in run(BINARY, tmp_path).stderr
    assert b"tokens.txt is missing" in run(SHERPA, tmp_path).stderr
    (tmp_path / "tokens.txt").touch()
    assert b"no Zipformer" in run(SHERPA, tmp_path).stderr

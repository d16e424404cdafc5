"""`duplexd eval` on TurnBench's layout, as the hub's own writer makes it."""

import io
import json
import subprocess

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile
import soxr
from conftest import BINARY, SAMPLE

SPEECH = [(0.55, 2.22), (3.01, 4.69)]
SECOND_FROM_S, DURATION_S, RATE = 3, 10.5, 48_000
CUT_IN = "Floor-taking Competitive Interruption"


def conversation(name, labelled=True):
    """The first speaker says the sample, and the second cuts in with it."""
    speech, rate = soundfile.read(SAMPLE)
    row = {"conversation_id": name, "metadata": {"type": "casual"}}
    for speaker, start, kind, first in [(1, 0, "WAV", "Normal Turn"), (2, SECOND_FROM_S, "FLAC", CUT_IN)]:
        audio = np.pad(soxr.resample(speech, rate, RATE), (start * RATE, 8 * RATE))[: int(DURATION_S * RATE)]
        soundfile.write(file := io.BytesIO(), audio, RATE, format=kind)
        row[f"speaker_{speaker}_audio"] = {"bytes": file.getvalue(), "path": None}
        for annotator, off in zip("abc", [0, 0.05, 0.9], strict=True):
            marks = [
                {"start_s": start + a + off, "end_s": start + b, "label": label, "text": ""}
                for (a, b), label in zip(SPEECH, [first, "Normal Turn"], strict=True)
            ]
            row[f"speaker_{speaker}_annotation_{annotator}"] = marks if labelled else []
    return row


def evaluate(folder, tables, *options):
    (folder / "data").mkdir()
    for index, rows in enumerate(tables):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / f"data/dev-{index}.parquet")
    command = [BINARY, "eval", folder, "--json", "--asr=none", "--predictions", folder / "predictions.json", *options]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("engine", ["interleaved", "dual-head", "projection"])
def test_each_speaker_is_scored_and_the_predictions_are_valid(tmp_path, engine):
    done = evaluate(
        tmp_path, [[conversation("10"), conversation("9")], [conversation("11")]], "--engine", engine, "--no-echo"
    )
    counts = [(task["positives"], task["negatives"], task["recall"]) for task in json.loads(done.stdout).values()]
    assert counts == [(6, 6, 1), (3, 0, 1)]

    written = json.loads((tmp_path / "predictions.json").read_text())
    assert list(written) == ["schema_version", "predictions"] and written["schema_version"] == 1
    assert [entry["conversation_id"] for entry in written["predictions"]] == ["9", "10", "11"]
    for entry in written["predictions"]:
        assert list(entry) == ["conversation_id", "speaker_1", "speaker_2"]
        for side, start in [(entry["speaker_1"], 0), (entry["speaker_2"], SECOND_FROM_S)]:
            assert list(side) == ["eot", "interruption"]
            assert side["eot"][-1] > start + SPEECH[-1][1]
            for times in side.values():
                assert times == sorted(set(times)) and all(start + SPEECH[0][0] < time < start + 7.5 for time in times)


def test_a_split_with_no_labels_still_gets_its_predictions(tmp_path):
    done = evaluate(tmp_path, [[conversation("1", labelled=False)]])
    assert json.loads(done.stdout)["eot"]["recall"] is None
    assert json.loads((tmp_path / "predictions.json").read_text())["predictions"][0]["speaker_2"]["eot"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, 'conversation "1" is in the set twice'),
        ({"speaker_2_audio": {"path": "a.wav"}}, "`speaker_2_audio` holds no `bytes`"),
        ({"speaker_1_audio": {"bytes": b"noise"}}, 'cannot play "1"'),
        ({"speaker_1_annotation_b": ["a"]}, "`speaker_1_annotation_b` must be a list of"),
    ],
)
def test_a_bad_conversation_is_named_and_no_predictions_are_written(tmp_path, change, cause):
    done = evaluate(tmp_path, [[conversation("1")], [conversation("1") | change]])
    assert done.returncode == 1 and cause in done.stderr
    assert not (tmp_path / "predictions.json").exists()

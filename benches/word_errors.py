"""The word error rate of an engine's transcripts beside stock whisper-base's, on recordings whose words are known.

FOLDER has an `index.jsonl` of `file` and `text`.
"""

import argparse
import json
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

from transformers import pipeline

from models.train.loop import fast_dtype
from models.train.recordings import load
from models.train.text import spelled, words

BINARY = Path(__file__).parents[1] / "target/release/duplexd"


def errors(said: list[str], heard: list[str]) -> int:
    row = list(range(len(heard) + 1))
    for count, word in enumerate(said, 1):
        above, row = row, [count]
        for at, other in enumerate(heard):
            row.append(min(above[at] + (word != other), above[at + 1] + 1, row[-1] + 1))
    return row[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every so many recordings")
    parser.add_argument("--engine", default="interleaved", help="which uses Whisper, or dual-head")
    arguments = parser.parse_args()
    rows = [json.loads(line) for line in (arguments.folder / "index.jsonl").read_text().splitlines()][
        :: arguments.every
    ]
    said = {str(arguments.folder / row["file"]): words(spelled(row["text"])) for row in rows}

    ours: dict[str, str] = defaultdict(str)
    command = [str(BINARY), "run", "--json", "--eagerness=0", f"--engine={arguments.engine}", *said]
    for line in map(json.loads, subprocess.check_output(command).splitlines()):
        if line["event"] == "turn_ended":
            ours[line["file"]] += f" {line['transcript']}"
    whisper: Any = pipeline("automatic-speech-recognition", "openai/whisper-base", dtype=fast_dtype())
    greedy = {"language": "en", "num_beams": 1, "max_new_tokens": 112}
    stock = {file: whisper(load(Path(file)), generate_kwargs=greedy)["text"] for file in said}
    total = sum(map(len, said.values()))
    for name, heard in {"duplexd": ours, "stock": stock}.items():
        wrong = sum(errors(said[file], words(spelled(heard[file]))) for file in said)
        print(f"{name}: {wrong / total:.1%} of {total} words")


if __name__ == "__main__":
    main()

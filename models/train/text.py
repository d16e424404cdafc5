"""Conversational English from the text corpora, one speaker's turn at a time."""

import gzip
import json
import random
import re
from itertools import pairwise
from pathlib import Path

from num2words import num2words

# How many turns to draw from each corpus. People talking to a machine count most.
CORPORA = {
    "sgd": 50_000,
    "clinc150": 20_000,
    "slurp": 14_000,
    "taskmaster4": 8_000,
    "ccpe": 10_000,
    "osce": 22_000,
    "primock57": 5_000,
    "ami": 25_000,
    "icsi_mrda": 35_000,
    "cabnc": 30_000,
}
MAX_WORDS = 45
FILLERS = {"um", "uh", "er", "erm", "ah"}
DANGLING = FILLERS | {"and", "but", "or", "the", "a", "because", "so"}
# What a listener says, and short things that do take the floor.
FEEDBACK = (
    "mm-hmm|mm-hmm|mm-hmm|mm-hmm|uh-huh|uh-huh|uh-huh|hmm|yeah|yeah|yeah|okay|okay|okay|right|yes|yep|sure|I see|"
    "alright|oh|oh okay|got it|good|great|cool|wow|oh yeah|yeah yeah|oh I see|interesting|that's right|exactly"
).split("|")
ANSWERS = (
    "no|no|nope|stop|wait|wait|hold on|hang on|sorry|what|excuse me|no no|wait a second|cancel|hello|pardon|"
    "not really|no thanks|go back|stop it|one moment|that's wrong|tomorrow|Friday|why|please stop|thank you|goodbye"
).split("|")
DIGITS = "zero one two three four five six seven eight nine oh".split()
DIGIT_GROUPS = [(3, 3, 4), (3, 3, 4), (3, 3, 2, 2), (4, 4, 4, 4), (5, 3, 3), (3, 4, 4)]
MIN_PAUSE_S = 0.2
UNFINISHED_ACT = re.compile(r"%|fh|fg|h$|z")
BROKEN_OFF = re.compile(r"(\{disfmarker\}|--?|\.\.\.|,)\s*$|INAUDIBLE|UNIN|\{gap\}")


def spelled(text: str) -> str:
    """Without a corpus's markup, and with numbers in words."""
    text = re.sub(r"\{[^}]*\}|<[^>]*>", " ", text).replace("o_k", "okay").replace("_", "").replace("’", "'")
    text = re.sub(r"\s+(?=[,.?!]|n't\b|'(s|m|d|re|ve|ll)\b)", "", text)
    text = re.sub(r"\d{1,3}", lambda number: f" {num2words(int(number[0]))} ", text)
    return " ".join(re.sub(r"\bOK\b", "okay", text).split())


def words(text: str) -> list[str]:
    """The words as the engine reads them: lower case, with no punctuation but apostrophes."""
    return re.findall(r"[a-z]+(?:'[a-z]+)*", text.lower())


def read_turns(folder: Path) -> list[str]:
    """Finished turns with their punctuation, in a fixed shuffled order."""
    rng = random.Random(0)
    turns: list[str] = []
    for corpus, count in CORPORA.items():
        kept = []
        with gzip.open(folder / f"{corpus}.jsonl.gz", "rt") as lines:
            for row in map(json.loads, lines):
                if BROKEN_OFF.search(row["text"]) or UNFINISHED_ACT.search(row.get("act") or ""):
                    continue
                text = spelled(row["text"])
                said = words(text)
                if 0 < len(said) <= MAX_WORDS and said[-1] not in DANGLING and (len(said) > 2 or rng.random() < 0.15):
                    kept.append(text)
        turns += rng.sample(kept, min(count, len(kept)))
    rng.shuffle(turns)
    return turns


def read_pauses(folder: Path) -> list[float]:
    """The seconds for which speakers in real meetings paused, in turns that they went on to finish."""
    pauses: list[float] = []
    with gzip.open(folder / "icsi_mrda.jsonl.gz", "rt") as lines:
        for row in map(json.loads, lines):
            times = row.get("words") or []
            if (
                len(times) <= MAX_WORDS
                and not any(None in span for span in times)
                and not UNFINISHED_ACT.search(row["act"])
            ):
                pauses += (after[0] - before[1] for before, after in pairwise(times))
    return [pause for pause in pauses if pause >= MIN_PAUSE_S]


def dictation(rng: random.Random) -> list[str]:
    """A phone or card number, in groups."""
    return [" ".join(rng.choices(DIGITS, k=size)) for size in rng.choice(DIGIT_GROUPS)]

"""Conversational English from the text corpora, one speaker's turn at a time."""

import gzip
import json
import random
import re
from collections import defaultdict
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
BROKEN_OFF = re.compile(r"(\{disfmarker\}|--?|\.\.\.|,)\s*$|INAUDIBLE|UNIN|\{gap\}")


def _clean(text: str) -> str:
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
                if BROKEN_OFF.search(row["text"]) or re.search(r"%|fh|fg|h$|z", row.get("act") or ""):
                    continue
                text = _clean(row["text"])
                said = words(text)
                if 0 < len(said) <= MAX_WORDS and said[-1] not in DANGLING and (len(said) > 2 or rng.random() < 0.15):
                    kept.append(text)
        turns += rng.sample(kept, min(count, len(kept)))
    rng.shuffle(turns)
    return turns


class Script:
    """Lends words to speech whose own words are unknown or too few to learn language from."""

    def __init__(self, turns: list[str]) -> None:
        self.by_length: dict[int, list[tuple[list[str], set[int]]]] = defaultdict(list)
        for turn in turns:
            said: list[str] = []
            clause_ends = set()
            for clause in re.split(r"[,.?!;:]", turn):
                said += words(clause)
                clause_ends.add(len(said))
            self.by_length[len(said)].append((said, clause_ends))

    def draw(self, seconds: list[float], rng: random.Random) -> list[list[str]]:
        """One turn, shared out over phrases of these lengths. Pauses lean toward clause ends."""
        length = min(max(round(sum(seconds) * rng.uniform(1.9, 4.2)), len(seconds)), MAX_WORDS)
        said, clause_ends = rng.choice(self.by_length[length])
        cuts = [0]
        for index in range(1, len(seconds)):
            cut = round(length * sum(seconds[:index]) / sum(seconds))
            near = [end for end in (cut, cut - 1, cut + 1) if end in clause_ends]
            cut = near[0] if near and rng.random() < 0.5 else cut
            cuts.append(min(max(cut, cuts[-1] + 1), length - len(seconds) + index))
        return [said[start:end] for start, end in zip(cuts, [*cuts[1:], length], strict=True)]

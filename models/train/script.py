"""Lends words to speech whose own words are unknown, or too few to learn language from."""

import random
import re
from collections import defaultdict

from .teacher import Lesson
from .text import MAX_WORDS, words

Phrases = list[list[str]]


class Script:
    def __init__(self, turns: list[str], lessons: list[Lesson], paused: list[Phrases]) -> None:
        """`paused` holds turns that are broken where their speakers paused."""
        self.by_length: dict[int, list[tuple[list[str], set[int]]]] = defaultdict(list)
        for turn in turns:
            said: list[str] = []
            clause_ends = set()
            for clause in re.split(r"[,.?!;:]", turn):
                said += words(clause)
                clause_ends.add(len(said))
            self.by_length[len(said)].append((said, clause_ends))
        # Callers stop at the end of any sentence, where the corpora's speakers often go on.
        rng = random.Random(0)
        for lesson in lessons:
            for length, ending in enumerate(lesson.ending[:-1], 1):
                if length > 2 and rng.random() < ending:
                    self.by_length[length].append((lesson.words[:length], set()))
        self.by_phrases: dict[int, list[Phrases]] = defaultdict(list)
        for phrases in paused:
            self.by_phrases[len(phrases)].append(phrases)

    def draw(self, seconds: list[float], rng: random.Random) -> Phrases:
        """One turn, shared out over phrases of these lengths."""
        if len(seconds) > 1 and (real := self.by_phrases[len(seconds)]) and rng.random() < 0.2:

            def misfit(phrases: Phrases) -> float:
                return sum(abs(len(said) - 3 * length) for said, length in zip(phrases, seconds, strict=True))

            return min(rng.choices(real, k=20), key=misfit)
        length = min(max(round(sum(seconds) * rng.uniform(1.9, 4.2)), len(seconds)), MAX_WORDS)
        said, clause_ends = rng.choice(self.by_length[length])
        cuts = [0]
        for index in range(1, len(seconds)):
            cut = round(length * sum(seconds[:index]) / sum(seconds))
            near = [end for end in (cut, cut - 1, cut + 1) if end in clause_ends]
            cut = near[0] if near and rng.random() < 0.5 else cut
            cuts.append(min(max(cut, cuts[-1] + 1), length - len(seconds) + index))
        return [said[start:end] for start, end in zip(cuts, [*cuts[1:], length], strict=True)]

"""Lends words to speech, whose own are too few to learn language from."""

import random
import re
from collections import defaultdict
from itertools import accumulate, pairwise

from .teacher import Lesson
from .text import MAX_WORDS, words


class Script:
    def __init__(self, turns: list[str], lessons: list[Lesson]) -> None:
        """`turns` gives the punctuation of the lessons' words."""
        punctuated = {tuple(words(turn)): turn for turn in turns}
        self.by_length: dict[int, list[tuple[Lesson, list[int]]]] = defaultdict(list)
        rng = random.Random(0)
        for lesson in lessons:
            clauses = re.split(r"[,.?!;:]", punctuated[tuple(lesson.words)])
            clause_ends = list(accumulate(len(words(clause)) for clause in clauses))
            for length, ending in enumerate(lesson.ending, 1):
                # Callers stop at the end of any sentence, where the corpora's speakers often go on.
                if length == len(lesson.words) or (length > 2 and rng.random() < ending):
                    self.by_length[length].append((lesson, clause_ends))

    def draw(self, seconds: list[float], rng: random.Random) -> list[tuple[list[str], float]]:
        """One turn, shared out over phrases of these lengths, each with the teacher's probability of an ending."""
        length = min(max(round(sum(seconds) * rng.uniform(1.9, 4.2)), len(seconds)), MAX_WORDS)
        lesson, clause_ends = rng.choice(self.by_length[length])
        cuts = [0]
        for index in range(1, len(seconds)):
            cut = round(length * sum(seconds[:index]) / sum(seconds))
            near = [end for end in (cut, cut - 1, cut + 1) if end in clause_ends]
            cut = near[0] if near and rng.random() < 0.5 else cut
            cuts.append(min(max(cut, cuts[-1] + 1), length - len(seconds) + index))
        return [(lesson.words[start:end], lesson.ending[end - 1]) for start, end in pairwise([*cuts, length])]

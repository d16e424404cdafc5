"""The vocabulary: X2-Turn's control tokens, then a few hundred pieces of words."""

import base64
import json
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from ..text import words

PAD, WORD = 32, 33
CONTROL_TOKENS = 64
PIECES = 448
"""So few that some hours of speech teach them all, and so many that a word is written as fast as it is said."""
LETTERS = "abcdefghijklmnopqrstuvwxyz'"
LEFT_PAD_FRAMES = 4


class Pieces:
    def __init__(self, turns: list[str]) -> None:
        self.tokenizer = Tokenizer(models.BPE())
        self.tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.BpeTrainer(vocab_size=PIECES, initial_alphabet=list(LETTERS), show_progress=False)
        self.tokenizer.train_from_iterator((" ".join(words(turn)) for turn in turns), trainer)

    def encode(self, word: str) -> list[int]:
        return [WORD, *(CONTROL_TOKENS + piece for piece in self.tokenizer.encode(word).ids)]

    def write(self, path: Path) -> None:
        """In the form of Mistral's `tekken.json`, as far as decoding needs."""
        texts = (self.tokenizer.decode([piece]).replace("▁", " ") for piece in range(PIECES))
        tekken = {
            "config": {"default_num_special_tokens": CONTROL_TOKENS},
            "audio": {"streaming_n_left_pad_tokens": LEFT_PAD_FRAMES},
            "vocab": [{"token_bytes": base64.b64encode(text.encode()).decode()} for text in texts],
        }
        path.write_text(json.dumps(tekken) + "\n")

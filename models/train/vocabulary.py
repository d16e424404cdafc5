"""The decoder's tokens: the state and context tokens, then the commoner word pieces of BERT."""

from collections import Counter
from functools import lru_cache

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from .text import words

DONOR = "google-bert/bert-base-uncased"
COMMON_PIECES = 14_000

STATES = [f"<|user_{state}|>" for state in ("idle", "nonidle", "incomplete", "complete", "backchannel")]
SPECIAL = [
    *STATES,
    "<|end_of_sentence|>",
    "<|task_duplex_predict|>",
    "<|punctuation_off|>",
    # Context tokens are added to the audio vectors, so they cost no position and can change mid-turn.
    "<|agent_speaking|>",
    "<|text_none|>",
    "<|text_client|>",
    "<|text_builtin|>",
    "<|expect_yes_no|>",
    "<|expect_digits|>",
    "<|expect_spelling|>",
    "[UNK]",
]
IDLE, NONIDLE, INCOMPLETE, COMPLETE, BACKCHANNEL, END = range(6)
PROMPT = [6, 7]
AGENT_SPEAKING, TEXT_NONE, TEXT_CLIENT, TEXT_BUILTIN, EXPECT_YES_NO, EXPECT_DIGITS, EXPECT_SPELLING = range(8, 15)


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, meanings: torch.Tensor) -> None:
        """`meanings` has a vector for each token after the special ones."""
        self.tokenizer, self.meanings = tokenizer, meanings
        pieces = map(tokenizer.id_to_token, range(len(SPECIAL), tokenizer.get_vocab_size()))
        self.words = [piece for piece in pieces if piece and piece.isalpha()]
        self.encode = lru_cache(None)(lambda word: tokenizer.encode(word).ids)


def borrow(turns: list[str]) -> Vocabulary:
    """The donor's pieces that are common, or that these turns need, with its vectors for them."""
    donor = Tokenizer.from_pretrained(DONOR)
    common = [word for word, _ in Counter(word for turn in turns for word in words(turn)).most_common(8000)]
    used = {piece for word in common for piece in donor.encode(word, add_special_tokens=False).ids}
    pieces = {
        piece: index
        for piece, index in sorted(donor.get_vocab().items(), key=lambda item: item[1])
        if words(piece) == [piece.removeprefix("##")] or piece == "'"
        if index < COMMON_PIECES or index in used or len(piece.removeprefix("##")) == 1
    }
    with safe_open(hf_hub_download(DONOR, "model.safetensors"), "pt") as weights:
        table = weights.get_tensor("bert.embeddings.word_embeddings.weight")[list(pieces.values())]
    ids = {token: index for index, token in enumerate([*SPECIAL, *pieces])}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    meanings = torch.nn.functional.layer_norm(table - table.mean(0), table.shape[1:])
    return Vocabulary(tokenizer, meanings.to(torch.get_default_device()))

"""Whisper's words for short clips."""

from collections.abc import Iterator
from typing import Any

import torch
from tqdm import trange
from transformers import AutoTokenizer, WhisperFeatureExtractor, WhisperForConditionalGeneration

from .loop import autocast
from .utterance import RATE, Audio

WINDOW_S = 18
BATCH = 16


def transcribe(clips: list[Audio], name: str = "openai/whisper-base") -> Iterator[tuple[list[str], list[float]]]:
    """For each clip of up to `WINDOW_S`, the text of each token and its time in seconds."""
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    features = WhisperFeatureExtractor(chunk_length=WINDOW_S)
    model: Any = WhisperForConditionalGeneration.from_pretrained(name, attn_implementation="eager")
    model.config.max_source_positions = WINDOW_S * 50
    positions = model.model.encoder.embed_positions.weight[: WINDOW_S * 50]
    model.model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions)
    for first in trange(0, len(clips), BATCH, desc="transcribing", disable=None):
        batch = clips[first : first + BATCH]
        mel = features(
            batch, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True, device=model.device.type
        )
        with autocast():
            heard = model.generate(
                **mel.to(model.device), language="en", max_new_tokens=80, return_token_timestamps=True
            )
        for ids, times in zip(heard["sequences"].tolist(), heard["token_timestamps"].tolist(), strict=True):
            yield [tokenizer.decode([token], skip_special_tokens=True) for token in ids], times

"""Synthesised speech: sentences, short answers, listener feedback, fillers and dictation."""

import json
import random
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice, SynthesisConfig
from piper.patch_voice_with_alignment import add_alignment_output
from tqdm import trange

from .text import ANSWERS, FEEDBACK, words
from .utterance import RATE, Audio, Kind, Span, Utterance, find_speech

# Piper's `cori` and Kokoro's British voices are kept out, for tests.
PIPER_VOICES = ["ljspeech", "john", "bryce", "kristin", "norman"]
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"

# espeak spells these sounds out, so they are given as phonemes.
SOUNDS = {
    "mm-hmm": ["mˈmhˈm", "ˈʌmhˈʌm", "mːhˈmː", "əmhˈʌm"],
    "uh-huh": ["ˈʌhˈʌ", "ʌhˈʌ"],
    "hmm": ["hˈmː", "hˈʌmm"],
    "um": ["ˈʌːmm", "ˈʌːːm", "ˈɜːm"],
    "uh": ["ˈʌːː", "ˈɜːː"],
}
DIGITS = "zero one two three four five six seven eight nine oh".split()
GROUPS = [(3, 3, 4), (3, 3, 4), (3, 3, 2, 2), (4, 4, 4, 4), (5, 3, 3), (3, 4, 4)]


def _session(model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


class Piper:
    def __init__(self, name: str) -> None:
        language, speaker, quality = name.split("-")
        stem = f"en/{language}/{speaker}/{quality}/{name}.onnx"
        model = onnx.load(hf_hub_download("rhasspy/piper-voices", stem))
        add_alignment_output(model)
        config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{stem}.json")).read_text())
        self.name = speaker
        self.voice = PiperVoice(session=_session(model.SerializeToString()), config=PiperConfig.from_dict(config))

    def phonemes(self, text: str, rng: random.Random) -> str:
        if (sound := text.rstrip(".?!,")) in SOUNDS:
            return rng.choice(SOUNDS[sound]) + text[len(sound) :]
        return " ".join("".join(sentence) for sentence in self.voice.phonemize(text))

    def say(self, phonemes: str, slowness: float) -> tuple[Audio, list[int]]:
        """The audio, and the samples at which one word gives way to the next."""
        ids = self.voice.phonemes_to_ids(list(phonemes))
        audio, samples = self.voice.phoneme_ids_to_audio(ids, SynthesisConfig(length_scale=slowness), True)
        assert samples is not None, "the model was loaded with its alignment output"
        rate = self.voice.config.sample_rate
        ends = np.cumsum(samples)[np.array(ids) == self.voice.config.phoneme_id_map[" "][0]]
        return soxr.resample(audio, rate, RATE), [int(end * RATE / rate) for end in ends]


class Kokoro:
    def __init__(self) -> None:
        self.session = _session(hf_hub_download(KOKORO, "onnx/model.onnx"))
        self.vocabulary = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text())["model"]["vocab"]

    def say(self, phonemes: str, slowness: float, voice: Path) -> Audio:
        ids = [self.vocabulary[phoneme] for phoneme in phonemes if phoneme in self.vocabulary]
        style = np.fromfile(voice, np.float32).reshape(-1, 1, 256)[len(ids)]
        inputs = {"input_ids": [[0, *ids, 0]], "style": style, "speed": np.array([1 / slowness], np.float32)}
        return np.asarray(soxr.resample(self.session.run(None, inputs)[0].ravel(), 24_000, RATE))


def _prompt(kind: Kind, sentences: list[str], rng: random.Random) -> str:
    match kind:
        case "sentence":
            text = rng.choice(sentences)
            return text if text[-1] in ".?!" else f"{text}."
        case "feedback":
            return rng.choice(FEEDBACK) + rng.choice("...!?")
        case "answer":
            return rng.choice(ANSWERS) + rng.choice("..!?")
        case "filler":
            return rng.choice(["um", "uh"]) + ","
        case "digits":
            return ", ".join(" ".join(rng.choices(DIGITS, k=size)) for size in rng.choice(GROUPS)) + "."
        case "spelling":
            word = max(words(rng.choice(sentences)), key=len)
            return ", ".join(word.upper().replace("'", "")) + "."


def _split(spans: list[Span], boundaries: list[int]) -> list[Span]:
    margin = RATE // 10
    split: list[Span] = []
    for start, end in spans:
        edges = [start, *(at for at in boundaries if start + margin < at < end - margin), end]
        split += pairwise(edges)
    return split


def _utterance(text: str, audio: Audio, boundaries: list[int], kind: Kind, source: str, speaker: str) -> Utterance:
    spans = find_speech(audio, noisy=False)
    said = []
    if kind == "sentence":
        spans = _split(spans, boundaries)
    elif kind in ("digits", "spelling"):
        # A span for each group, from the first to the last sound between its boundaries.
        said = [" ".join(words(group)) for group in text.split(", ")]
        ends = np.cumsum([len(group.split()) for group in said])[:-1]
        edges = [0, *(boundaries[end - 1] for end in ends if end <= len(boundaries)), len(audio)]
        spans = _split(spans, edges)
        groups = [[s for s in spans if a <= sum(s) / 2 < b] for a, b in pairwise(edges)]
        spans = [(group[0][0], group[-1][1]) for group in groups if group]
    else:
        spans, said = [(spans[0][0], spans[-1][1])] if spans else [], [" ".join(words(text))]
    return Utterance(audio.astype(np.float16), spans, kind, source, speaker, said, finished=kind != "filler")


def synthesise(turns: list[str], kokoro_voices: Path, seed: int) -> Iterator[Utterance]:
    """About 20 minutes of speech for each seed."""
    rng = random.Random(seed)
    sentences = [turn for turn in turns if 3 <= len(turn.split()) <= 16]
    pipers = [Piper(f"en_US-{name}-medium") for name in PIPER_VOICES]
    kokoro, voices = Kokoro(), sorted(kokoro_voices.glob("a*.bin"))
    plan: list[tuple[str, Kind, int]] = [
        ("piper", "sentence", 280),
        ("piper", "feedback", 70),
        ("piper", "answer", 60),
        ("piper", "filler", 15),
        ("piper", "digits", 20),
        ("piper", "spelling", 12),
        ("kokoro", "sentence", 40),
        ("kokoro", "feedback", 50),
        ("kokoro", "answer", 30),
        ("kokoro", "filler", 10),
    ]
    for source, kind, count in plan:
        for _ in trange(count, desc=f"{source} {kind}", disable=None):
            text, piper = _prompt(kind, sentences, rng), rng.choice(pipers)
            phonemes = piper.phonemes(text, rng)
            slowness = rng.uniform(1.2, 1.9) if kind == "filler" else rng.uniform(0.85, 1.25)
            if source == "piper":
                utterance = _utterance(text, *piper.say(phonemes, slowness), kind, source, piper.name)
            else:
                voice = rng.choice(voices)
                utterance = _utterance(text, kokoro.say(phonemes, slowness, voice), [], kind, source, voice.stem)
            if utterance.spans and len(utterance.words) in (0, len(utterance.spans)):
                yield utterance

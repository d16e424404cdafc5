"""The speech synthesisers."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice

from .utterance import RATE, Audio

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


def _session(model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


class Piper:
    def __init__(self, name: str) -> None:
        language, speaker, quality = name.split("-")
        stem = f"en/{language}/{speaker}/{quality}/{name}.onnx"
        model = onnx.load(hf_hub_download("rhasspy/piper-voices", stem))
        _expose_durations(model.graph)
        config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{stem}.json")).read_text())
        self.name = speaker
        self.voice = PiperVoice(session=_session(model.SerializeToString()), config=PiperConfig.from_dict(config))

    def phonemes(self, text: str, rng: random.Random) -> str:
        if (sound := text.rstrip(".?!,")) in SOUNDS:
            return rng.choice(SOUNDS[sound]) + text[len(sound) :]
        spoken = " ".join("".join(sentence) for sentence in self.voice.phonemize(text))
        return "".join(phoneme for phoneme in spoken.strip() if phoneme in self.voice.config.phoneme_id_map)

    def say(self, phonemes: str, slowness: float | list[float]) -> tuple[Audio, list[int]]:
        """The audio, and the sample at which each phoneme ends. Each may have a slowness of its own."""
        ids, config = self.voice.phonemes_to_ids(list(phonemes)), self.voice.config
        # The ids are a start mark and the phonemes, each followed by a blank, and then an end mark.
        stretch = np.pad(np.broadcast_to(slowness, len(phonemes)).repeat(2), (2, 1), constant_values=1)
        inputs = {
            "input": [ids],
            "input_lengths": [len(ids)],
            "scales": np.array([config.noise_scale, 1, config.noise_w_scale], np.float32),
            "stretch": stretch.astype(np.float32),
        }
        audio, frames = self.voice.session.run(None, inputs)
        ends = np.cumsum(frames)[2:-1:2] * config.hop_length * RATE // config.sample_rate
        return soxr.resample(audio.ravel(), config.sample_rate, RATE), [int(end) for end in ends]


def _expose_durations(graph: onnx.GraphProto) -> None:
    """Gives a Piper model an input that stretches each phoneme, and an output of their lengths in frames."""
    at, ceil = next((at, node) for at, node in enumerate(graph.node) if node.op_type == "Ceil")
    multiply = onnx.helper.make_node("Mul", [ceil.input[0], "stretch"], ["stretched"])
    ceil.input[0] = "stretched"
    graph.output.add().name = ceil.output[0]
    graph.input.append(onnx.helper.make_tensor_value_info("stretch", onnx.TensorProto.FLOAT, ["phonemes"]))
    graph.node.insert(at, multiply)


class Kokoro:
    def __init__(self) -> None:
        self.session = _session(hf_hub_download(KOKORO, "onnx/model.onnx"))
        self.vocabulary = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text())["model"]["vocab"]

    def say(self, phonemes: str, slowness: float, voice: Path) -> Audio:
        ids = [self.vocabulary[phoneme] for phoneme in phonemes if phoneme in self.vocabulary]
        style = np.fromfile(voice, np.float32).reshape(-1, 1, 256)[len(ids)]
        inputs = {"input_ids": [[0, *ids, 0]], "style": style, "speed": np.array([1 / slowness], np.float32)}
        return np.asarray(soxr.resample(self.session.run(None, inputs)[0].ravel(), 24_000, RATE))

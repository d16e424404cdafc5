"""Writes a folder that `duplexd --model` loads, and the fixture that holds the engine to this code."""

import json
from pathlib import Path

import soundfile
import torch
from safetensors.torch import save_file

from . import encoder as audio
from . import sequences, vocabulary
from .decoder import Decoder
from .encoder import Encoder
from .vocabulary import Vocabulary

FORMAT_VERSION = 1


@torch.no_grad()
def write_model(encoder: Encoder, decoder: Decoder, tokens: Vocabulary, folder: Path) -> None:
    parts = {"encoder": encoder, "audio_projector": decoder.projector, "llm": decoder.llm}
    tensors = {f"{part}.{name}": x for part, module in parts.items() for name, x in module.state_dict().items()}
    tensors["llm.embed_tokens.weight"] = decoder.table()
    llm = decoder.config.to_dict()
    shape = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim".split()
    config = {
        "format_version": FORMAT_VERSION,
        "languages": ["en"],
        "encoder": {
            "num_mel_bins": audio.MELS,
            "d_model": len(encoder.position),
            "encoder_attention_heads": encoder.distance_bias.shape[1],
            "encoder_ffn_dim": len(tensors["encoder.layers.0.fc1.bias"]),
            "encoder_layers": audio.LAYERS,
            "window_frames": audio.WINDOW_FRAMES,
            "mel_floor": audio.MEL_FLOOR,
        },
        "decoder": {key: llm[key] for key in [*shape, "rms_norm_eps"]}
        | {"rope_theta": llm["rope_parameters"]["rope_theta"], "vocab_size": len(tensors["llm.embed_tokens.weight"])},
        "context": {"max_tokens": sequences.MAX_TOKENS, "kept_chunks": sequences.KEPT_CHUNKS},
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.half().contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    tokens.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "duplexd.json").write_text(json.dumps(config, indent=2) + "\n")


@torch.no_grad()
def write_expected(encoder: Encoder, decoder: Decoder, tokens: Vocabulary, recording: Path, path: Path) -> None:
    """The trainer's answers for the 16 kHz `recording`, played twice as one turn so that the context is rebuilt."""
    for parameter in [*encoder.parameters(), *decoder.projector.parameters(), *decoder.llm.parameters()]:
        parameter.copy_(parameter.half())
    samples = torch.from_numpy(soundfile.read(recording, dtype="float32")[0]).repeat(2)
    vectors, voice = encoder.hear(samples.numpy())
    said = {9: "i'd like", 12: "to book", 13: "a table", 30: "for four people", 70: "unpronounceable", 90: "thanks"}
    chunks = [
        sequences.Chunk(
            vectors[at],
            bool(voice[at] > 0.5),
            [vocabulary.TEXT_CLIENT] + [vocabulary.AGENT_SPEAKING] * (at < 12) + [vocabulary.EXPECT_DIGITS] * (at > 80),
            tokens.encode(said.get(at, "")),
            vocabulary.IDLE,
        )
        for at in range(len(voice))
    ]
    outputs = [decoder([[sequence]]) for sequence in sequences.interleave(chunks)]
    states = torch.cat([logits[weights > 0] for logits, _, weights in outputs]).softmax(1)
    with path.open("w") as lines:
        for at, chunk in enumerate(chunks):
            line = {
                "words": said.get(at, ""),
                "agent_speaking": vocabulary.AGENT_SPEAKING in chunk.context,
                "expect_digits": vocabulary.EXPECT_DIGITS in chunk.context,
                "voice": round(float(voice[at]), 4),
                "states": [round(probability, 4) for probability in states[at].tolist()],
            }
            print(json.dumps(line), file=lines)

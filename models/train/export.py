"""The folder that `duplexd --model` loads, and the fixture that holds the engine to this code."""

import json
from dataclasses import dataclass
from pathlib import Path

import soundfile
import torch
from safetensors.torch import load_file, save
from tokenizers import Tokenizer
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from . import encoder as audio
from . import sequences, vocabulary
from .decoder import SHAPE, Decoder
from .encoder import Cues, Encoder
from .mel import MELS
from .vocabulary import SPECIAL, Vocabulary

FORMAT_VERSION = 1
BUILTIN = Path(__file__).parents[1] / "interleaved"


@dataclass
class Model:
    encoder: Encoder
    decoder: Decoder
    vocabulary: Vocabulary

    def _parts(self) -> dict[str, torch.nn.Module]:
        return {"encoder": self.encoder, "audio_projector": self.decoder.projector, "llm": self.decoder.llm}

    @classmethod
    def read(cls, folder: Path) -> "Model":
        config = json.loads((folder / "duplexd.json").read_text())
        if config["format_version"] != FORMAT_VERSION:
            raise ValueError(f"{folder} is a model of format {config['format_version']}, not {FORMAT_VERSION}")
        tensors = load_file(folder / "model.safetensors", str(torch.get_default_device()))
        special, meanings = tensors["llm.embed_tokens.weight"].float().tensor_split([len(SPECIAL)])
        tensors["llm.embed_tokens.weight"] = special
        shape = {key: config["decoder"][key] for key in SHAPE}
        model = cls(
            Encoder(WhisperEncoder(WhisperConfig(**config["encoder"] | {"attn_implementation": "sdpa"}))).eval(),
            Decoder(meanings, shape).eval(),
            Vocabulary(Tokenizer.from_file(str(folder / "tokenizer.json")), meanings),
        )
        model.encoder.cues = Cues(config["encoder"]["d_model"], tensors["encoder.cues.decay"])
        torch.nn.init.eye_(model.decoder.reader.weight)
        for part, module in model._parts().items():
            module.load_state_dict({name: tensors[f"{part}.{name}"] for name in module.state_dict()})
        return model

    @torch.no_grad()
    def write(self, folder: Path) -> None:
        encoder, llm = self.encoder, self.decoder.config.to_dict()
        tensors = {f"{part}.{k}": x for part, module in self._parts().items() for k, x in module.state_dict().items()}
        tensors["llm.embed_tokens.weight"] = self.decoder.table()
        config = {
            "format_version": FORMAT_VERSION,
            "languages": ["en"],
            "encoder": {
                "num_mel_bins": MELS,
                "d_model": len(encoder.position),
                "encoder_attention_heads": encoder.distance_bias.shape[1],
                "encoder_ffn_dim": len(tensors["encoder.layers.0.fc1.bias"]),
                "encoder_layers": audio.LAYERS,
                "window_frames": audio.WINDOW_FRAMES,
                "mel_floor": audio.MEL_FLOOR,
            },
            "decoder": {key: llm[key] for key in [*SHAPE, "rms_norm_eps"]}
            | {
                "rope_theta": llm["rope_parameters"]["rope_theta"],
                "vocab_size": len(tensors["llm.embed_tokens.weight"]),
            },
            "context": {"max_tokens": sequences.MAX_TOKENS, "kept_chunks": sequences.KEPT_CHUNKS},
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.safetensors").write_bytes(save({k: x.half().cpu().contiguous() for k, x in tensors.items()}))
        self.vocabulary.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        (folder / "duplexd.json").write_text(json.dumps(config, indent=2) + "\n")


@torch.no_grad()
def write_expected(model: Model, recording: Path, path: Path) -> None:
    """The trainer's answers for the 16 kHz `recording`, played twice as one turn so that the context is rebuilt."""
    samples = torch.from_numpy(soundfile.read(recording, dtype="float32")[0]).repeat(2)
    cues = model.encoder.hear(samples.numpy())
    voice = cues[:, 1, audio.VOICE].sigmoid()
    said = {9: "i'd like", 12: "to book", 13: "a table", 30: "for four people", 70: "unpronounceable", 90: "thanks"}
    chunks = [
        sequences.Chunk(
            cues[at].numpy(),
            bool(voice[at] > 0.5),
            [vocabulary.TEXT_CLIENT] + [vocabulary.AGENT_SPEAKING] * (at < 12) + [vocabulary.EXPECT_DIGITS] * (at > 80),
            model.vocabulary.encode(said.get(at, "")),
            vocabulary.IDLE,
        )
        for at in range(len(voice))
    ]
    outputs = [model.decoder([[sequence]]) for sequence in sequences.interleave(chunks)]
    states = torch.cat([done.logits[done.weights > 0] for done in outputs]).softmax(1)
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

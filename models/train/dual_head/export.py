"""The folder that `duplexd --model` loads, which is X2-Turn's layout, and the fixture that holds the engine to it."""

import json
from pathlib import Path

import soundfile
import torch
from safetensors.torch import save
from torch.nn import functional

from ..encoder import MEL_FLOOR
from ..mel import CHUNK_SAMPLES, LEAD_FRAMES, log_mel
from .network import DECODER, DEFAULT_DELAY, ENCODER, Network
from .pieces import LEFT_PAD_FRAMES, PAD, Pieces
from .stages import DELAYS
from .tape import CLASSES

FORMAT_VERSION = 1
FIRST_CLASS_ID = 35


@torch.no_grad()
def write(network: Network, pieces: Pieces, folder: Path) -> None:
    tensors = {f"base_model.model.{name}": x for name, x in network.model.state_dict().items()}
    rows = (FIRST_CLASS_ID, network.model.config.text_config.vocab_size - FIRST_CLASS_ID - CLASSES)
    tensors["vad_lm_head.weight"] = functional.pad(network.turn_head.weight, (0, 0, *rows))
    config = {
        "model_type": "voxtral_realtime",
        "default_num_delay_tokens": DEFAULT_DELAY,
        "audio_config": ENCODER,
        "text_config": DECODER,
        "duplexd": {
            "format_version": FORMAT_VERSION,
            "languages": ["en"],
            "delay_frames": {"start": min(DELAYS), "end": max(DELAYS)},
            "mel_floor": MEL_FLOOR,
            "gap_frames": 0,
            "transcribes": False,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.safetensors").write_bytes(save({k: x.half().cpu().contiguous() for k, x in tensors.items()}))
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    pieces.write(folder / "tekken.json")


@torch.no_grad()
def write_expected(network: Network, recording: Path, path: Path) -> None:
    """Each frame's token and classes for the 16 kHz `recording`, with the weights rounded as they are written."""
    network.half().float()
    samples = torch.from_numpy(soundfile.read(recording, dtype="float32")[0])
    mel = log_mel(functional.pad(samples, (LEFT_PAD_FRAMES * CHUNK_SAMPLES // 2, 0)).numpy())[None, :, LEAD_FRAMES:]
    tokens = [PAD] * (LEFT_PAD_FRAMES + DEFAULT_DELAY + 1)
    with path.open("w") as lines:
        while 8 * len(tokens) <= mel.shape[2]:
            heard = mel[..., : 8 * len(tokens)]
            asr, turn, *_ = network(heard, torch.tensor([tokens]), torch.tensor([float(DEFAULT_DELAY)]))
            tokens.append(int(asr[0, -1].argmax()))
            classes = [round(probability, 4) for probability in turn[0, -1].softmax(0).tolist()]
            print(json.dumps({"asr_token": tokens[-1], "turn_probs": classes}), file=lines)

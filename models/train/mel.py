"""The spectrogram that the encoder reads."""

import torch
from torch import Tensor
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

from .utterance import RATE, Audio

MELS = 80
CHUNK_SAMPLES = 2560
LEAD_FRAMES = 3

_FILTERS = torch.tensor(mel_filter_bank(201, MELS, 0, 8000, RATE, "slaney", "slaney").T, dtype=torch.float32)


def log_mel(audio: Audio) -> Tensor:
    """Frames that end on the 10 ms marks, after a few of silence for the convolutions to start on."""
    whole = torch.as_tensor(audio[: len(audio) // CHUNK_SAMPLES * CHUNK_SAMPLES])
    samples = functional.pad(whole, (240 + LEAD_FRAMES * 160, 0))
    spectrum = torch.stft(samples, 400, 160, window=torch.hann_window(400), center=False, return_complex=True)
    with torch.autocast(samples.device.type, enabled=False):
        power = _FILTERS.to(samples.device) @ (spectrum.real.square() + spectrum.imag.square())
    return power.clamp(min=1e-10).log10()

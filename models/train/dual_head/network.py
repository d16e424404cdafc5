"""Voxtral's streaming network in a small size, with a turn head, started from whisper-tiny's encoder."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import VoxtralRealtimeConfig, WhisperModel
from transformers.models.voxtral_realtime.modeling_voxtral_realtime import VoxtralRealtimeModel

from ..distil import TEACHER
from ..encoder import MEL_FLOOR
from ..mel import MELS
from ..tune import DECAYS
from .pieces import CONTROL_TOKENS, LETTERS, PAD, PIECES
from .tape import CLASSES

DEFAULT_DELAY = 3
ROPE = {"rope_theta": 1e6, "rope_type": "default"}
ENCODER = {
    "num_mel_bins": MELS,
    "hidden_size": 384,
    "intermediate_size": 1024,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 6,
    "head_dim": 64,
    "sliding_window": 48,
    "rms_norm_eps": 1e-5,
    "rope_parameters": ROPE,
}
DECODER = {
    "vocab_size": CONTROL_TOKENS + PIECES,
    "bos_token_id": PAD,
    "hidden_size": 256,
    "intermediate_size": 640,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "head_dim": 32,
    "sliding_window": 32,
    "rms_norm_eps": 1e-5,
    "rope_parameters": ROPE | {"rope_theta": 1e3},
}
FAST_PAIRS = 11
"""Of a head's pairs of dimensions, those that the rotary embedding turns far within the encoder's window."""
GELU_AS_SILU = 1.702
EMBEDDING_SIZE = 0.3


class Outputs(NamedTuple):
    """For each frame. The letters' logits, and the guess at the donor's states, come four times a frame."""

    asr: Tensor
    turn: Tensor
    letters: Tensor
    donors: Tensor
    tune_parts: Tensor
    tune: Tensor


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config: Any = VoxtralRealtimeConfig(audio_config=dict(ENCODER), text_config=dict(DECODER))
        model: Any = VoxtralRealtimeModel(config)
        model.set_attn_implementation("eager")
        self.model = model
        # Voxtral has none of these biases. Whisper's layers cannot be carried over without them.
        for layer in self.model.audio_tower.layers:
            for linear in (layer.self_attn.k_proj, layer.mlp.gate_proj, layer.mlp.up_proj):
                linear.bias = nn.Parameter(torch.zeros(linear.out_features))
        self.turn_head = nn.Linear(config.text_config.hidden_size, CLASSES, bias=False)
        # The audio embeddings grow as they learn, and would drown tokens of the usual size.
        nn.init.normal_(self.model.language_model.embed_tokens.weight, std=EMBEDDING_SIZE)
        nn.init.constant_(self.model.language_model.norm.weight, 0.1 / EMBEDDING_SIZE)
        # Only training uses these.
        self.speller = nn.Linear(config.audio_config.hidden_size, 1 + len(LETTERS))
        self.donors = nn.Linear(config.audio_config.hidden_size, config.audio_config.hidden_size)
        self.tune_parts = nn.Linear(4 * config.audio_config.hidden_size, len(DECAYS))
        self.tune = nn.Linear(config.text_config.hidden_size, 1)

    def forward(self, mel: Tensor, tokens: Tensor, delay: Tensor) -> Outputs:
        model = self.model
        frames = model.audio_tower((mel.clamp(min=MEL_FLOOR) + 4) / 4, use_cache=False).last_hidden_state
        joined, embeddings = frames.unflatten(1, (-1, 4)).flatten(2), model.language_model.embed_tokens
        x = model.multi_modal_projector(joined) + embeddings(tokens)
        hidden = model.language_model(inputs_embeds=x, t_cond=model.time_embedding(delay)[None], use_cache=False)[0]
        asr, turn = functional.linear(hidden, embeddings.weight), self.turn_head(hidden).float()
        taught = self.speller(frames), self.donors(frames), self.tune_parts(joined), self.tune(hidden)[..., 0]
        return Outputs(asr, turn, *taught)

    @torch.no_grad()
    def borrow(self, mel: Tensor) -> None:
        """Makes the encoder as like the donor's as it can be, on these spectrograms."""
        whisper: Any = WhisperModel.from_pretrained(TEACHER).encoder
        tower = self.model.audio_tower
        tower.embedder.conv1.load_state_dict(whisper.conv1.state_dict())
        tower.embedder.conv2.load_state_dict(whisper.conv2.state_dict())
        x = tower.embedder((mel.clamp(min=MEL_FLOOR) + 4) / 4)
        positions = whisper.embed_positions.weight[: x.shape[1]]
        spare = int(x.std((0, 1)).argmin())
        x = x + positions
        for ours, theirs in zip(tower.layers, whisper.layers, strict=True):
            _borrow_attention(ours.self_attn, theirs, x, tower.rotary_emb.inv_freq[:FAST_PAIRS])
            x = x + theirs.self_attn(theirs.self_attn_layer_norm(x))[0]
            active = functional.gelu(theirs.fc1(theirs.final_layer_norm(x)))
            _borrow_mlp(ours.mlp, theirs, active.flatten(0, 1))
            x = x + theirs.fc2(active)
        _stand_in_for(positions, spare, tower)
        nn.init.eye_(self.donors.weight).mul_(0.3)


def _stand_in_for(positions: Tensor, spare: int, tower: Any) -> None:
    """Most of what the donor's norms divide by is its positions. Here a constant in a `spare` channel is as large."""
    mean, whole = positions.mean(0), positions.norm(dim=1).mean()
    tower.embedder.conv2.weight[spare], tower.embedder.conv2.bias[spare] = 0, whole
    first = tower.layers[0].self_attn
    for linear in (first.q_proj, first.k_proj, first.v_proj):
        linear.bias += linear.weight @ mean * len(mean) ** 0.5 / whole
    first.o_proj.bias += mean
    first.o_proj.bias[spare] += (positions - mean).norm(dim=1).mean() - whole - mean[spare]
    for layer in tower.layers:
        attention, mlp = layer.self_attn, layer.mlp
        for linear in (attention.q_proj, attention.k_proj, attention.v_proj, mlp.gate_proj):
            linear.weight[:, spare] = 0


def _unnormed(linear: nn.Linear, norm: nn.LayerNorm) -> Tensor:
    """Weights, with the bias as a last column, that need only a plain RMS norm before them."""
    weight = linear.weight * norm.weight
    return torch.column_stack([weight - weight.mean(1, keepdim=True), linear(norm.bias)])


def _set(linear: nn.Linear, weights: Tensor) -> None:
    linear.load_state_dict({"weight": weights[:, :-1], "bias": weights[:, -1]})


def _borrow_mlp(mlp: Any, donor: Any, active: Tensor) -> None:
    """The donor's busiest units, as gates over a constant."""
    order = (active.std(0) * donor.fc2.weight.norm(dim=0)).argsort(descending=True)
    kept, dropped = order.tensor_split([mlp.intermediate_size])
    _set(mlp.gate_proj, GELU_AS_SILU * _unnormed(donor.fc1, donor.final_layer_norm)[kept])
    mlp.up_proj.weight.zero_()
    mlp.up_proj.bias.fill_(1 / GELU_AS_SILU)
    bias = donor.fc2.bias + donor.fc2.weight[:, dropped] @ active[:, dropped].mean(0)
    _set(mlp.down_proj, torch.column_stack([donor.fc2.weight[:, kept], bias]))


def _borrow_attention(attention: Any, donor: Any, x: Tensor, rates: Tensor) -> None:
    """A head's slow pairs match on content as the donor's does. Its fast ones favour the distances that it does."""
    theirs, norm, dim = donor.self_attn, donor.self_attn_layer_norm, attention.head_dim
    _set(attention.v_proj, _unnormed(theirs.v_proj, norm))
    attention.o_proj.load_state_dict(theirs.out_proj.state_dict())
    projections = (theirs.q_proj, theirs.k_proj)
    q, k = (project(norm(x)).unflatten(2, (-1, dim)).permute(2, 0, 1, 3) for project in projections)
    distances = torch.arange(attention.config.sliding_window)
    attended = (q @ k.mT / dim**0.5).softmax(-1).mean(1)
    liking = torch.stack([attended.diagonal(-int(far), 1, 2).mean(1) for far in distances]).log()
    waves = torch.cat([(distances[:, None] * rates).cos(), -(distances[:, None] * rates).sin()], 1)
    waves = waves - waves.mean(0)
    mix = torch.linalg.solve(waves.T @ waves + torch.eye(waves.shape[1]), waves.T @ liking * dim**0.5).T

    # What is the same at one position of every recording is position, not content.
    q, k = (q - q.mean(1, keepdim=True) + q.mean((1, 2), keepdim=True), k - k.mean(1, keepdim=True))
    roots = [
        torch.linalg.cholesky(y.mT @ y / y.shape[1] + 1e-3 * torch.eye(dim)) for y in (q.flatten(1, 2), k.flatten(1, 2))
    ]
    left, sizes, right = torch.linalg.svd(roots[0].mT @ roots[1])
    pairs = torch.arange(dim).view(2, -1)
    fast, slow = pairs[:, :FAST_PAIRS].flatten(), pairs[:, FAST_PAIRS:].T.flip(0).flatten()
    length = 2.0
    constants = (mix / length, (fast < FAST_PAIRS) * length)
    for ours, project, root, axes, constant in zip(
        (attention.q_proj, attention.k_proj), projections, roots, (left.mT, right), constants, strict=True
    ):
        content = (sizes.sqrt()[..., None] * axes) @ root.inverse() @ _unnormed(project, norm).unflatten(0, (-1, dim))
        weights = 0.002 * torch.randn_like(content)
        weights[:, slow], weights[:, fast, -1] = content[:, : len(slow)], constant
        _set(ours, weights.flatten(0, 1))

"""Times one chunk of SoulX-Duplug-0.6B's shape, on random weights, in PyTorch or llama.cpp.

A chunk is the authors' least: the encoder over one window, a pass of 3 tokens, and a pass of 1.
llama.cpp has no such encoder, so it is timed on the decoder alone.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

DECODER, ENCODER = json.loads((Path(__file__).parents[1] / "src/engine/interleaved/released_shape.json").read_text())
FRAMES = 60


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(23):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return round(statistics.mean(times[3:]), 1)


def pytorch(threads: int, context: int) -> dict[str, float]:
    import torch
    from transformers import Qwen3Config, Qwen3ForCausalLM, WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    torch.set_num_threads(threads)
    torch.set_default_dtype(torch.bfloat16)
    torch.set_grad_enabled(False)
    cut = {"encoder_layers": ENCODER["quantize_position"], "max_source_positions": FRAMES}
    encoder = WhisperEncoder(WhisperConfig(**ENCODER | cut | {"attn_implementation": "sdpa"})).eval()
    decoder: Any = Qwen3ForCausalLM(Qwen3Config(**DECODER, tie_word_embeddings=True)).eval()
    mel = torch.randn(1, ENCODER["num_mel_bins"], 2 * FRAMES)
    cache = decoder(torch.ones(1, context, dtype=torch.long), logits_to_keep=1).past_key_values

    def read(tokens: int) -> None:
        decoder(torch.ones(1, tokens, dtype=torch.long), past_key_values=cache, logits_to_keep=1)
        cache.crop(-tokens)

    return {
        "encoder_ms": milliseconds(lambda: encoder(mel)),
        "three_tokens_ms": milliseconds(lambda: read(3)),
        "one_token_ms": milliseconds(lambda: read(1)),
    }


def write_gguf(path: Path) -> None:
    import gguf

    width, inner, head = DECODER["hidden_size"], DECODER["intermediate_size"], DECODER["head_dim"]
    queries, keys = DECODER["num_attention_heads"] * head, DECODER["num_key_value_heads"] * head
    writer = gguf.GGUFWriter(path, "qwen3")
    writer.add_context_length(4096)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(DECODER["num_hidden_layers"])
    writer.add_head_count(queries // head)
    writer.add_head_count_kv(keys // head)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(DECODER["rms_norm_eps"])
    writer.add_vocab_size(DECODER["vocab_size"])
    writer.add_tokenizer_model("none")
    layer: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(["attn_norm", "ffn_norm"], (width,)),
        **dict.fromkeys(["attn_q_norm", "attn_k_norm"], (head,)),
        **dict.fromkeys(["attn_k", "attn_v"], (keys, width)),
        **dict.fromkeys(["ffn_gate", "ffn_up"], (inner, width)),
        "attn_q": (queries, width),
        "attn_output": (width, queries),
        "ffn_down": (width, inner),
    }
    shapes = {f"blk.{n}.{name}": shape for n in range(DECODER["num_hidden_layers"]) for name, shape in layer.items()}
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, shape in (shapes | {"token_embd": (DECODER["vocab_size"], width), "output_norm": (width,)}).items():
        values = (np.random.default_rng(0).random(shape, np.float32) - 0.5) / 10
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", values)
        else:
            writer.add_tensor(f"{name}.weight", gguf.quantize(values, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama(threads: int, context: int) -> dict[str, float]:
    import llama_cpp as lib

    with tempfile.TemporaryDirectory() as folder:
        write_gguf(path := Path(folder) / "random.gguf")
        model = lib.llama_model_load_from_file(bytes(path), lib.llama_model_default_params())
        settings = lib.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = 2048, threads, threads
        state = lib.llama_init_from_model(model, settings)

        def read(tokens: int) -> None:
            ids = (lib.llama_token * tokens)(*[1] * tokens)
            if lib.llama_decode(state, lib.llama_batch_get_one(ids, tokens)):
                raise RuntimeError("llama.cpp could not decode")
            lib.llama_memory_seq_rm(lib.llama_get_memory(state), 0, context, -1)

        read(context)
        return {"three_tokens_ms": milliseconds(lambda: read(3)), "one_token_ms": milliseconds(lambda: read(1))}


if __name__ == "__main__":
    peers = {"pytorch": pytorch, "llama.cpp": llama}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--context", type=int, default=300)
    arguments = parser.parse_args()
    print(json.dumps(peers[arguments.peer](arguments.threads, arguments.context)))

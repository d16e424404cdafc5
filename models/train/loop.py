"""What every stage shares: results that are kept, and an optimiser loop that resumes."""

import pickle
import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from tqdm import tqdm

SAVE_EVERY = 100


T = TypeVar("T")


def kept(name: Path, make: Callable[[], Iterable[T]]) -> list[T]:
    """What `make` gave the first time that it was asked."""
    path, partial = name.with_suffix(".pickle"), name.with_suffix(".partial")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(pickle.dumps(list(make())))
        partial.replace(path)
    return list(pickle.loads(path.read_bytes()))


def fast_dtype() -> torch.dtype:
    """bfloat16, where the hardware has it."""
    fast = torch.get_default_device().type != "cpu" or torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if fast else torch.float32


def autocast() -> torch.autocast:
    return torch.autocast(torch.get_default_device().type, torch.bfloat16, fast_dtype() == torch.bfloat16)


def by_prefix(model: nn.Module, rates: dict[str, float]) -> list[dict[str, Any]]:
    """Groups for `fit`, in which a parameter has the rate of the first prefix that its name starts with."""
    return [
        {"params": [parameter], "lr": next(rate for prefix, rate in rates.items() if name.startswith(prefix))}
        for name, parameter in model.named_parameters()
    ]


def fit(
    model: nn.Module,
    losses: Callable[[random.Random], dict[str, Tensor]],
    groups: list[dict[str, Any]],
    steps: int,
    checkpoint: Path,
) -> None:
    """Minimises the sum of `losses`, whose generator depends only on the stage and the step."""
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    peaks = [group["lr"] for group in optimiser.param_groups]
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, torch.get_default_device())
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["step"]
    recent = defaultdict(list)
    model.train()
    for step in tqdm(range(done + 1, steps + 1), checkpoint.stem, steps, initial=done, disable=None):
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = peak * min(step / 50, 1, 0.02 + 1.6 * (1 - step / steps))
        with autocast():
            terms = losses(random.Random(f"{checkpoint.stem} {step}"))
        optimiser.zero_grad()
        torch.autograd.backward(torch.stack(list(terms.values())).sum())
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        for name, term in terms.items():
            recent[name].append(term.item())
        if step % SAVE_EVERY == 0 or step == steps:
            partial = checkpoint.with_suffix(".partial")
            torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": step}, partial)
            partial.replace(checkpoint)
            tqdm.write(f"{checkpoint.stem} {step}: " + ", ".join(f"{k} {mean(v):.4f}" for k, v in recent.items()))
            recent.clear()
    model.eval()

"""The optimiser loop that every stage shares. It resumes from its last checkpoint."""

import random
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

SAVE_EVERY = 100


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
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["step"]
    recent = defaultdict(list)
    model.train()
    for step in tqdm(range(done + 1, steps + 1), checkpoint.stem, steps, initial=done, disable=None):
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = peak * min(step / 50, 1, 0.02 + 1.6 * (1 - step / steps))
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

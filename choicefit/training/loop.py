"""The training loop: fresh simulations feed a pool, and batches are drawn from the pool."""

import math
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from choicefit.errors import InputError
from choicefit.networks.network import CellNetwork
from choicefit.training.objectives import Truth
from choicefit.training.recipes import Stage

_CHECKPOINT_EVERY = 500
_REFILL_EVERY = 10
# A CPU takes a batch in pieces whose activations stay in its cache.
_CPU_PIECE = 1024


class _Pool:
    """The latest examples, kept on the training device."""

    def __init__(self, objective: Truth, size: int, rng: np.random.Generator, device: str) -> None:
        self._objective, self._rng, self._device, self._next = objective, rng, device, 0
        self.columns = self._simulate(size)

    def _simulate(self, count: int) -> list[Tensor]:
        columns = self._objective.examples(count, self._rng)
        return [torch.from_numpy(column).to(self._device) for column in columns]

    def refill(self, count: int) -> None:
        fresh = self._simulate(count)
        rows = (self._next + torch.arange(len(fresh[0]), device=self._device)) % len(
            self.columns[0]
        )
        for column, part in zip(self.columns, fresh, strict=True):
            column[rows] = part
        self._next += len(rows)

    def batch(self, size: int) -> list[Tensor]:
        rows = torch.from_numpy(self._rng.integers(len(self.columns[0]), size=size))
        return [column.index_select(0, rows.to(self._device)) for column in self.columns]


def _optimisers(network: CellNetwork, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, Adam for the biases and the output layers."""
    hidden = [p for p in (*network.entry.parameters(), *network.blocks.parameters()) if p.ndim == 2]
    rest = [p for p in network.parameters() if all(p is not q for q in hidden)]
    return [
        torch.optim.Muon(hidden, rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, rate, betas=(0.9, 0.99), weight_decay=0.01, fused=True),
    ]


def _has_fast_bfloat16(device: str) -> bool:
    return (
        torch.cuda.is_bf16_supported()
        if device == "cuda"
        else torch.cpu._is_avx512_bf16_supported()
    )


def run(
    objective: Truth, stage: Stage, seed: int, checkpoint: Path, title: str | None
) -> tuple[float, list[list[float]]]:
    """Train the objective's network, continuing from ``checkpoint`` if that exists.

    Returns the seconds that the stage took in all, and its loss at each checkpoint's step. With a
    ``title``, it shows a progress bar.
    """
    network = objective.estimator.net
    device = network.target_sd.device.type
    settings = {
        "family": objective.family.name,
        "seed": seed,
        **asdict(network.sizes),
        **asdict(stage),
    }
    optimisers = _optimisers(network, stage.learning_rate)
    parts: list[torch.nn.Module | torch.optim.Optimizer] = [network, *optimisers]
    first, began, curve = 0, time.monotonic(), []
    if checkpoint.exists():
        saved = torch.load(checkpoint, device, weights_only=True)
        if saved["settings"] != settings:
            raise InputError(
                f"{checkpoint} is from another recipe or seed. Delete it to start again."
            )
        for part, state in zip(parts, saved["states"], strict=True):
            part.load_state_dict(state)
        first, began, curve = saved["step"], began - saved["seconds"], saved["curve"]
    if first == stage.steps:
        return time.monotonic() - began, curve

    pool = _Pool(objective, stage.pool, np.random.default_rng([seed, stage.steps, first]), device)
    piece = min(stage.batch, _CPU_PIECE) if device == "cpu" else stage.batch
    bar = tqdm(range(first, stage.steps), title, stage.steps, initial=first, disable=not title)
    losses = []
    for step in bar:
        # Warm up over the first 2% of the steps, then fall linearly to zero.
        rate = stage.learning_rate * min(50 * (step + 1), stage.steps - step) / stage.steps
        if step % _REFILL_EVERY == 0:
            pool.refill(_REFILL_EVERY * stage.batch // stage.reuse)
        network.zero_grad()
        for _ in range(stage.batch // piece):
            with torch.autocast(device, torch.bfloat16, enabled=_has_fast_bfloat16(device)):
                loss = objective.loss(pool.batch(piece)).mean()
            (loss * piece / stage.batch).backward()
            losses.append(loss.detach())
        # One freak example can overflow. Its step is skipped, or it would ruin every weight.
        if torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0).isfinite():
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = rate
                optimiser.step()
        if (step + 1) % _CHECKPOINT_EVERY == 0 or step + 1 == stage.steps:
            mean, losses = torch.stack(losses).nanmedian().item(), []
            if not math.isfinite(mean):
                raise FloatingPointError(f"Training diverged before step {step + 1}.")
            bar.set_postfix(loss=f"{mean:.3f}")
            curve.append([step + 1, round(mean, 4)])
            done = {
                "curve": curve,
                "step": step + 1,
                "seconds": time.monotonic() - began,
                "settings": settings,
            }
            partial = checkpoint.with_suffix(".partial")
            torch.save({"states": [part.state_dict() for part in parts], **done}, partial)
            partial.replace(checkpoint)
    return time.monotonic() - began, curve

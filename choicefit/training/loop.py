"""The training loop: fresh simulations feed a pool, and batches are drawn from the pool."""

import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.networks import features
from choicefit.networks.estimator import CellEstimator
from choicefit.networks.network import CellNetwork, Shape
from choicefit.training.recipes import Recipe
from choicefit.training.stream import simulate_cells

_CHECKPOINT_EVERY = 500
_REFILL_EVERY = 10
# A CPU takes a batch in pieces whose activations stay in its cache.
_CPU_PIECE = 1024


class _Pool:
    """The latest simulated cells, kept on the training device."""

    def __init__(self, family: Family, size: int, rng: np.random.Generator, device: str) -> None:
        self._family, self._rng, self._device, self._next = family, rng, device, 0
        self.features, self.targets = self._simulate(size)

    def _simulate(self, count: int) -> list[Tensor]:
        cells = simulate_cells(self._family, count, self._rng)
        return [torch.from_numpy(part).to(self._device) for part in cells]

    def refill(self, count: int) -> None:
        inputs, targets = self._simulate(count)
        rows = (self._next + torch.arange(len(inputs), device=self._device)) % len(self.features)
        self.features[rows], self.targets[rows] = inputs, targets
        self._next += len(inputs)

    def batch(self, size: int) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(self._rng.integers(len(self.features), size=size)).to(self._device)
        return self.targets.index_select(0, rows), self.features.index_select(0, rows)


def _optimisers(network: CellNetwork, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, Adam for the biases and the output layers."""
    hidden = [p for p in (*network.entry.parameters(), *network.blocks.parameters()) if p.ndim == 2]
    rest = [p for p in network.parameters() if all(p is not q for q in hidden)]
    return [
        torch.optim.Muon(hidden, rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, rate, betas=(0.9, 0.99), weight_decay=0.01),
    ]


def _has_fast_bfloat16(device: str) -> bool:
    return (
        torch.cuda.is_bf16_supported()
        if device == "cuda"
        else torch.cpu._is_avx512_bf16_supported()
    )


def run(
    family: Family, recipe: Recipe, seed: int, device: str, checkpoint: Path, progress: bool
) -> tuple[CellNetwork, float]:
    """A trained network and the seconds it took, continuing from ``checkpoint`` if that exists."""
    settings = {"family": family.name, "seed": seed, **asdict(recipe)}
    saved = torch.load(checkpoint, device, weights_only=True) if checkpoint.exists() else None
    if saved and saved["settings"] != settings:
        raise InputError(f"{checkpoint} is from another recipe or seed. Delete it to start again.")
    first = saved["step"] if saved else 0
    began = time.monotonic() - (saved["seconds"] if saved else 0)
    pool = _Pool(family, recipe.pool, np.random.default_rng([seed, first]), device)
    shape = Shape(features.SIZE, len(family.axes), recipe.width, recipe.blocks, recipe.components)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = CellNetwork(shape).to(device)
    network.standardise(pool.features, pool.targets)
    estimator, optimisers = CellEstimator(network), _optimisers(network, recipe.learning_rate)
    parts: list[torch.nn.Module | torch.optim.Optimizer] = [network, *optimisers]
    if saved:
        for part, state in zip(parts, saved["states"], strict=True):
            part.load_state_dict(state)

    bar = tqdm(range(first, recipe.steps), "Training", unit="step", disable=not progress)
    total = torch.zeros((), device=device)
    piece = min(recipe.batch, _CPU_PIECE) if device == "cpu" else recipe.batch
    for step in bar:
        # Warm up over the first 2% of the steps, then fall linearly to zero.
        rate = recipe.learning_rate * min(50 * (step + 1), recipe.steps - step) / recipe.steps
        if step % _REFILL_EVERY == 0:
            pool.refill(_REFILL_EVERY * recipe.batch // recipe.reuse)
        network.zero_grad()
        for _ in range(recipe.batch // piece):
            with torch.autocast(device, torch.bfloat16, enabled=_has_fast_bfloat16(device)):
                loss = estimator.loss(*pool.batch(piece)).sum() / recipe.batch
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        if (step + 1) % _CHECKPOINT_EVERY == 0:
            if not total.isfinite():
                raise FloatingPointError(f"Training diverged before step {step + 1}.")
            bar.set_postfix(loss=f"{total.item() / _CHECKPOINT_EVERY:.3f}")
            total.zero_()
            states = [part.state_dict() for part in parts]
            partial = checkpoint.with_suffix(".partial")
            done = {"step": step + 1, "seconds": time.monotonic() - began}
            torch.save({"settings": settings, "states": states, **done}, partial)
            partial.replace(checkpoint)
    return network.cpu().eval(), time.monotonic() - began

"""``choicefit.train``: train a network, measure it, and save it with its card."""

import os
import platform
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from choicefit.errors import InputError, unknown, whole_number
from choicefit.families import get_family
from choicefit.families.family import Family
from choicefit.networks import storage
from choicefit.networks.estimator import CellEstimator
from choicefit.networks.network import CellNetwork, Sizes
from choicefit.networks.views import view_of
from choicefit.training import loop, stream
from choicefit.training.assessment import assess
from choicefit.training.objectives import Shape, Truth
from choicefit.training.recipes import RECIPES, Recipe


def _hardware(device: str) -> str:
    if device == "cuda":
        return str(torch.cuda.get_device_name())
    return f"{platform.machine()} CPU, {torch.get_num_threads()} thread(s)"


def _untrained(family: Family, recipe: Recipe, seed: int, device: str) -> CellEstimator:
    features, axes = storage.shape_for(family)
    couplings = recipe.couplings if axes > 1 else 0
    sizes = Sizes(features, axes, recipe.width, recipe.blocks, recipe.components, couplings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = CellNetwork(sizes)
    sample = stream.simulate_cells(
        family, min(recipe.truth.pool, 50_000), np.random.default_rng(seed)
    )
    network.standardise(*map(torch.from_numpy, sample))
    return CellEstimator(network.to(device))


def train(
    family: str | Family,
    out: str | os.PathLike[str],
    *,
    responses: int | None = None,
    recipe: str | Recipe | None = None,
    device: str | None = None,
    seed: int = 0,
    designs: int = 96,
    overwrite: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Train a cell network for ``family``, and return its card.

    An interrupted run continues from its checkpoint when it is started again.

    Args:
        out: The ``.safetensors`` file to write, for ``fit(..., network=out)``.
        responses: How many responses the network is for. By default 2, or 6 for RTCON.
        recipe: ``"quick"`` (the default on a CPU), ``"long"`` or ``"full"``.
        device: ``"cpu"`` or ``"cuda"``. By default, CUDA if it is there.
        designs: How many simulated designs the finished network is measured on.
        overwrite: Replace ``out`` and its card if they exist.
    """
    family, path, seed = get_family(family), Path(out), whole_number("seed", seed, 0)
    if responses is not None:
        family = family.sized(whole_number("responses", responses, 2, family.most_responses))
    devices = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    if (device := device or devices[0]) not in devices:
        raise unknown("device", device, devices)
    if not isinstance(recipe, Recipe):
        name = recipe or ("full" if device == "cuda" else "quick")
        if name not in RECIPES:
            raise unknown("recipe", name, RECIPES)
        recipe = RECIPES[name]
    whole_number("designs", designs, 1)
    if path.suffix != ".safetensors":
        raise InputError(f"The network's file name must end in .safetensors, unlike {path}.")
    for target in (path, path.with_suffix(".json")):
        if target.exists() and not overwrite:
            raise InputError(
                f"{target} exists. Choose another name, or overwrite it (--overwrite)."
            )
    path.parent.mkdir(parents=True, exist_ok=True)

    taught = family.taught
    estimator, seconds, losses = _untrained(taught, recipe, seed, device), 0.0, {}
    stages = {"truth": (Truth, recipe.truth), "shape": (Shape, recipe.shape)}
    checkpoints = {name: path.with_suffix(f".{name}.checkpoint") for name in stages}
    for name, (objective, stage) in stages.items():
        title = None if quiet else f"Training ({name})"
        taken, losses[name] = loop.run(
            objective(taught, estimator), stage, seed, checkpoints[name], title
        )
        seconds += taken
    network = estimator.net.cpu()
    axes = {taught.slots[slot].name: axis for slot, axis in taught.axes}
    card = {
        "family": taught.name,
        "prior": {n: {"axis": c.name, "mean": c.mean, "sd": c.sd} for n, c in axes.items()},
        "trials": view_of(family).trials,
        **({"windows": stream.WINDOWS} if family.timed else {}),
        "recipe": asdict(recipe),
        "losses": {name: curve for name, curve in losses.items() if curve},
        "seed": seed,
        "hardware": _hardware(device),
        "minutes": round(seconds / 60, 1),
        "versions": {name: metadata.version(name) for name in ("choicefit", "torch", "sbi")},
    }
    storage.save(storage.Trained(network, card), path)
    # Measured as saved, in half precision.
    saved = storage.load(path, family)
    typical = family if taught is family else get_family(taught.name)
    card = {**saved.card, "accuracy": assess(saved, typical, designs, seed)}
    storage.save(replace(saved, card=card), path)
    for checkpoint in checkpoints.values():
        checkpoint.unlink()
    return card

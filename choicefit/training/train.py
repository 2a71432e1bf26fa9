"""``choicefit.train``: train a family's networks, measure them, and save them with their card."""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from choicefit import files
from choicefit.data.reading import inputs_of
from choicefit.errors import InputError, unknown, whole_number
from choicefit.families import get_family
from choicefit.families.family import Family
from choicefit.inference.budget import Budget
from choicefit.networks import storage
from choicefit.networks.likelihood import LikelihoodNetwork, LikelihoodSizes
from choicefit.networks.posterior import PosteriorNetwork, Sizes
from choicefit.networks.views import view_of
from choicefit.training import devices, loop, stream
from choicefit.training.assessment import assess
from choicefit.training.objectives import BinomialLoss, NLELoss, NPELoss, Objective
from choicefit.training.recipes import RECIPES, Recipe

# The shares of a time budget by which each stage ends. The rest is for measuring.
_DEADLINES = {"posterior": 0.25, "decisions": 0.9}
_SAMPLE = 8192
_HISTORY = ("recipe", "losses", "seed", "hardware", "minutes")
# The factor on learning rates for a network that is trained already.
_GENTLER = 0.4


def _objectives(
    family: Family, recipe: Recipe, seed: int, earlier: storage.Trained | None
) -> tuple[NPELoss, NLELoss | None]:
    """Each with its network: the earlier one, or else a new one."""
    kind = NPELoss if family.timed else BinomialLoss
    if earlier:
        further = NLELoss(family, earlier.decisions) if earlier.decisions else None
        return kind(family, earlier.network), further
    features, axes = storage.shape_for(family)
    couplings = recipe.couplings if axes > 1 else 0
    sizes = Sizes(features, axes, recipe.width, recipe.blocks, recipe.components, couplings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        first = kind(family, PosteriorNetwork(sizes))
        sample = min(_SAMPLE, recipe.posterior.pool)
        first.network.standardise(*first.examples(sample, np.random.default_rng(seed), "cpu")[:2])
        if not family.timed:
            return first, None
        inputs = family.decision_prior.shape[1]
        width = 16 * max(round(inputs * 2 / 3), 3)  # about ten units an input, in whole vectors
        second = LikelihoodNetwork(LikelihoodSizes(inputs, family.responses, width))
    second.input_mean[:], second.input_sd[:] = torch.tensor(family.decision_prior)
    return first, NLELoss(family, second)


def _recipe(recipe: str | Recipe | None, device: str) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if (name := recipe or ("full" if device == "cuda" else "quick")) not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return RECIPES[name]


def _free_path(out: str | os.PathLike[str], overwrite: bool, inputs: Sequence[Path]) -> Path:
    if (path := Path(out).expanduser()).suffix != ".safetensors":
        raise InputError(f"The network's file name must end in .safetensors, unlike {path}.")
    files.reserve([path, path.with_suffix(".json")], overwrite, inputs)
    return path


def _about(family: Family) -> dict[str, Any]:
    """What a network of this family is trained on."""
    axes = {family.slots[slot].name: axis for slot, axis in family.axes}
    return {
        "family": family.name,
        "prior": {n: {"axis": c.name, "mean": c.mean, "sd": c.sd} for n, c in axes.items()},
        "trials": list(view_of(family).trials),
        **({"windows": stream.WINDOWS} if family.timed else {}),
        **({"declaration": family.declaration} if family.declaration else {}),
    }


def train(
    family: str | Family,
    out: str | os.PathLike[str],
    *,
    responses: int | None = None,
    recipe: str | Recipe | None = None,
    minutes: float | None = None,
    start: str | os.PathLike[str] | None = None,
    device: str | None = None,
    seed: int = 0,
    designs: int = 96,
    overwrite: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Train the networks of a family on simulations, measure them, and save them.

    An interrupted run continues from its checkpoint when it is started again.

    Args:
        family: A family's name, or a family from `define_family`.
        out: The `.safetensors` file to write, for `fit(..., network=out)`. A readable copy of the
            card is written beside it.
        responses: How many responses the network is for. By default, the family's usual number.
        recipe: `"quick"` (the default on a CPU), `"long"` or `"full"` (the default on a GPU).
        minutes: A time budget, to which the recipe and the measuring are shortened.
        start: A network's file, to train further at lower learning rates. It keeps its sizes.
        device: `"cpu"` or `"cuda"`. By default, CUDA if it is there.
        seed: The seed of the simulations and of the first weights.
        designs: How many simulated designs the finished network is measured on.
        overwrite: Replace `out` and its card if they exist, unless that is `start`.
        quiet: Show no progress bars.

    Returns:
        The card, which has the training prior, recipe, losses, hardware and measured accuracy.

    Raises:
        InputError: If `out` exists, a checkpoint or `start` does not belong to this training, or
            the family's simulator fails.

    Examples:
        A useful network needs minutes. This one gets a tenth of a second.

        >>> import choicefit as cf
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     out = f"{folder}/sdt.safetensors"
        ...     card = cf.train("sdt", out, recipe="quick", minutes=0.002, designs=1, quiet=True)
        >>> card["family"], "median_efficiency" in card["accuracy"]
        ('sdt', True)
    """
    family, seed = get_family(family), whole_number("seed", seed, 0)
    if responses is not None:
        counts = family.response_counts
        family = family.sized(whole_number("responses", responses, counts[0], counts[-1]))
    Budget.of(minutes)
    whole_number("designs", designs, 1)
    recipe = _recipe(recipe, device := devices.choose(device))
    path = _free_path(out, overwrite, inputs_of(start))
    training_family, budget = family.training_family, 60 * (minutes or math.inf)

    if training_family.timed:
        stream.check(training_family)
    if device != "cpu" and training_family.timed:
        devices.check(training_family, device)
    about, earlier = _about(training_family), None if start is None else storage.load(start, family)
    if earlier and earlier.card["prior"] != about["prior"]:
        raise InputError(f"{start} has another training prior. Train without start.")
    first, second = _objectives(training_family, recipe, seed, earlier)
    objectives: dict[str, Objective] = {"posterior": first}
    objectives |= {"decisions": second} if second else {}
    checkpoints = {name: path.with_suffix(f".{name}.checkpoint") for name in objectives}
    done: dict[str, loop.Progress] = {}
    for name, objective in objectives.items():
        left = budget * (_DEADLINES[name] if second else 0.9) - _seconds(done)
        stage, title = getattr(recipe, name), None if quiet else f"Training ({name})"
        stage = replace(stage, learning_rate=stage.learning_rate * (_GENTLER if earlier else 1))
        objective.network.to(device).requires_grad_(True)
        with devices.sharing_cores():
            where = checkpoints[name], about, title
            done[name] = loop.run(objective, stage, seed, max(left, 0.1), *where)
        objective.network.cpu()
    card = about | {
        "recipe": asdict(recipe),
        "losses": {name: progress.curve for name, progress in done.items() if progress.steps},
        "seed": seed,
        "hardware": devices.hardware(device),
        "minutes": round(_seconds(done) / 60, 1),
        "versions": {name: metadata.version(name) for name in ("choicefit", "torch", "sbi")},
    }
    if earlier:
        card["earlier"] = {x: earlier.card.get(x) for x in (*_HISTORY, "earlier")}
    decisions = second.network if second else None
    trained = storage.as_saved(storage.Trained(first.network, card, decisions))
    typical = family if training_family is family else get_family(training_family.name)
    accuracy = assess(trained, typical, designs, seed, budget / 10, quiet)
    card = storage.save(replace(trained, card=card | {"accuracy": accuracy}), path)
    for checkpoint in checkpoints.values():
        checkpoint.unlink(missing_ok=True)
    return card


def _seconds(done: dict[str, loop.Progress]) -> float:
    return sum(progress.seconds for progress in done.values())

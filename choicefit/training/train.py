"""``choicefit.train``: train networks, measure them, and save them with their card."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from choicefit import files
from choicefit.data.options import Options
from choicefit.data.reading import inputs_of
from choicefit.errors import InputError, unknown, whole_number
from choicefit.families import get_family
from choicefit.families.family import Family
from choicefit.files import File
from choicefit.inference.budget import Budget
from choicefit.model.model import Model
from choicefit.networks import storage
from choicefit.networks.designs import is_same_model
from choicefit.networks.likelihood import LikelihoodNetwork, LikelihoodSizes
from choicefit.networks.posterior import PosteriorNetwork, Sizes
from choicefit.networks.views import view_of
from choicefit.training import devices, loop, stream
from choicefit.training.assessment import assess
from choicefit.training.designs import Experiment
from choicefit.training.objectives import BinomialLoss, DesignLoss, NLELoss, NPELoss, Objective
from choicefit.training.recipes import DESIGN_RECIPES, RECIPES, Recipe

# The shares of a time budget by which each stage ends. The rest is for measuring.
_DEADLINES = {"posterior": 0.25, "decisions": 0.9}
_SAMPLE = 8192
_HISTORY = ("recipe", "losses", "seed", "hardware", "minutes")
# The factor on learning rates for a network that is trained already.
_GENTLER = 0.4


def _untrained(objective: Callable[[Any], NPELoss], recipe: Recipe, seed: int) -> NPELoss:
    """The objective with a new posterior network, in the units of a sample of its examples."""
    count = min(_SAMPLE, recipe.posterior.pool)
    features, targets = objective(None).examples(count, np.random.default_rng(seed), "cpu")[:2]
    shape = features.shape[1], targets.shape[1], recipe.width, recipe.blocks, recipe.components
    couplings = recipe.couplings if targets.shape[1] > 1 else 0
    network = PosteriorNetwork(Sizes(*shape, couplings, recipe.coupling_width))
    network.standardise(features, targets)
    return objective(network)


class _ForFamily:
    """What is particular to training a family's networks."""

    recipes = RECIPES

    def __init__(self, family: Family) -> None:
        self.family, self._simulated = family, family.training_family
        if family.timed:
            stream.check(family)
        axes = {self._simulated.slots[slot].name: axis for slot, axis in self._simulated.axes}
        self.about: dict[str, Any] = {
            "family": self._simulated.name,
            "prior": {n: {"axis": c.name, "mean": c.mean, "sd": c.sd} for n, c in axes.items()},
            "trials": list(view_of(family).trials),
            **({"windows": stream.WINDOWS} if family.timed else {}),
        }
        """What the networks are trained on."""

    def objectives(
        self, recipe: Recipe, seed: int, earlier: storage.Trained | None
    ) -> dict[str, Objective]:
        """Each stage's objective with its network: the earlier one, or else a new one."""
        family = self._simulated
        first = partial(NPELoss if family.timed else BinomialLoss, family)
        posterior = first(earlier.network) if earlier else _untrained(first, recipe, seed)
        if not family.timed:
            return {"posterior": posterior}
        if not (second := earlier and earlier.decisions):
            inputs = family.decision_prior.shape[1]
            width = 16 * max(round(inputs * 2 / 3), 3)  # about ten units an input, in whole vectors
            second = LikelihoodNetwork(LikelihoodSizes(inputs, family.responses, width))
            second.input_mean[:], second.input_sd[:] = torch.tensor(family.decision_prior)
        return {"posterior": posterior, "decisions": NLELoss(family, second)}

    def assess(
        self, trained: storage.Trained, how: tuple[int, int, float], quiet: bool
    ) -> dict[str, Any]:
        typical = self.family if self.family.timed else get_family(self._simulated.name)
        return assess(trained, typical, *how, quiet)


class _ForDesign:
    """The same for the network of a design."""

    recipes = DESIGN_RECIPES

    def __init__(self, experiment: Experiment) -> None:
        experiment.check()
        self.family, self._experiment = experiment.layout.design.family, experiment
        design = experiment.layout.card(experiment.model, experiment.window)
        self.about: dict[str, Any] = {"family": self.family.name, "design": design}

    def objectives(
        self, recipe: Recipe, seed: int, earlier: storage.Trained | None
    ) -> dict[str, Objective]:
        loss = partial(DesignLoss, self.family, experiment=self._experiment)
        return {"posterior": loss(earlier.network) if earlier else _untrained(loss, recipe, seed)}

    def assess(
        self, trained: storage.Trained, how: tuple[int, int, float], quiet: bool
    ) -> dict[str, Any]:
        return self._experiment.assess(trained, *how)


def _task(
    subject: str | Family | Model, responses: int | None, design: Any, trials: Any, options: Options
) -> _ForFamily | _ForDesign:
    family = subject.family if isinstance(subject, Model) else get_family(subject)
    if responses is not None:
        counts = family.response_counts
        responses = whole_number("responses", responses, counts[0], counts[-1])
    if isinstance(subject, Model):
        return _ForDesign(Experiment.of(subject, design, trials, options, responses))
    if design is not None or trials is not None or options != Options():
        raise InputError(
            "A family's networks serve every design. To train one for this design, give a model, "
            "such as Model('ddm', 'v ~ stimulus'), in place of the family."
        )
    return _ForFamily(family.sized(responses or family.responses))


def _recipe(
    recipe: str | Recipe | None, recipes: dict[str, Recipe], device: str, minutes: float | None
) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if (name := recipe or ("full" if device == "cuda" else "quick")) not in recipes:
        raise unknown("recipe", name, recipes)
    if recipe is None and minutes and recipes is DESIGN_RECIPES:  # it goes on gaining
        return replace(recipes[name], posterior=replace(recipes[name].posterior, steps=10**9))
    return recipes[name]


def _earlier(start: File | None, task: _ForFamily | _ForDesign) -> storage.Trained | None:
    if start is None:
        return None
    earlier = storage.load(start, task.family)
    if earlier.card.get("prior") != task.about.get("prior"):
        raise InputError(f"{start} has another training prior. Train without start.")
    if earlier.design and not is_same_model(earlier.design, task.about["design"]):
        raise InputError(f"{start} is for another model or design. Train without start.")
    return earlier


def _free_path(out: File, overwrite: bool, inputs: Sequence[Path]) -> Path:
    if (path := Path(out).expanduser()).suffix != ".safetensors":
        raise InputError(f"The network's file name must end in .safetensors, unlike {path}.")
    files.reserve([path, path.with_suffix(".json")], overwrite, inputs)
    return path


def train(
    family: str | Family | Model,
    out: File,
    *,
    design: Any = None,
    trials: int | tuple[int, int] | None = None,
    participant: str | Sequence[str] | None = None,
    stimulus: str | None = None,
    where: str | None = None,
    accuracy_coded: bool = False,
    rt_range: tuple[float | None, float | None] | None = None,
    deadline: float | None = None,
    responses: int | None = None,
    recipe: str | Recipe | None = None,
    minutes: float | None = None,
    start: File | None = None,
    device: str | None = None,
    seed: int = 0,
    designs: int = 96,
    overwrite: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Train the networks of a family, or one network for a model and design, and save them.

    A family's networks serve every design. A design's network serves that design alone, but fits
    thousands of people in seconds. An interrupted run continues when it is started again.

    Args:
        family: A family's name, or a family from `define_family`. Or a `Model`, to train one
            network for all of its free values, under its priors.
        out: The `.safetensors` file to write, for `fit(..., network=out)`. A readable copy of the
            card is written beside it.
        design: For a model: each factor's levels, such as `{"stimulus": ["new", "old"]}`, or a
            data frame or file with a row for each trial.
        trials: For a model: the fewest and most trials that a person may have in a cell. By
            default, from four fifths of the design's fewest to its most.
        participant: The design's column of participants.
        stimulus: The stimulus column. Drift or strength varies by it, unless a formula differs.
        where: A filter for the design's rows, as in `fit`.
        accuracy_coded: The response is wrong or right, so there is no bias.
        rt_range: The `rt_range` that fits will usually have. The network also learns others.
        deadline: The `deadline` that fits will usually have.
        responses: How many responses the network is for. By default, the family's usual number.
        recipe: `"quick"` (the default on a CPU), `"long"` or `"full"` (the default on a GPU).
        minutes: A time budget, to which the recipe and the measuring are shortened. Without a
            recipe, a design's network trains for all of that time.
        start: A network's file, to train further at lower learning rates. It keeps its sizes.
        device: `"cpu"` or `"cuda"`. By default, CUDA if it is there.
        seed: The seed of the simulations and of the first weights.
        designs: How many simulated designs or people the finished network is measured on.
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
    options, seed = Options.of(locals()), whole_number("seed", seed, 0)
    Budget.of(minutes)
    whole_number("designs", designs, 1)
    device, path = devices.choose(device), _free_path(out, overwrite, inputs_of(start, design))
    task, budget = _task(family, responses, design, trials, options), 60 * (minutes or math.inf)
    recipe, earlier = _recipe(recipe, task.recipes, device, minutes), _earlier(start, task)
    if device != "cpu" and task.family.timed:
        devices.check(task.family, device)
    declaration = task.family.declaration
    about = task.about | ({"declaration": declaration} if declaration else {})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        objectives = task.objectives(recipe, seed, earlier)
    checkpoints = {name: path.with_suffix(f".{name}.checkpoint") for name in objectives}
    done: dict[str, loop.Progress] = {}
    for name, objective in objectives.items():
        left = budget * (_DEADLINES[name] if len(objectives) > 1 else 0.9) - _seconds(done)
        stage, title = getattr(recipe, name), None if quiet else f"Training ({name})"
        stage = replace(stage, learning_rate=stage.learning_rate * (_GENTLER if earlier else 1))
        objective.network.to(device).requires_grad_(True)
        with devices.sharing_cores():
            how = checkpoints[name], about, title
            done[name] = loop.run(objective, stage, seed, max(left, 0.1), *how)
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
    posterior, *rest = (objective.network for objective in objectives.values())
    trained = storage.as_saved(storage.Trained(posterior, card, *rest))  # type: ignore[arg-type]
    accuracy = task.assess(trained, (designs, seed, budget / 10), quiet)
    card = storage.save(replace(trained, card=card | {"accuracy": accuracy}), path)
    for checkpoint in checkpoints.values():
        checkpoint.unlink(missing_ok=True)
    return card


def _seconds(done: dict[str, loop.Progress]) -> float:
    return sum(progress.seconds for progress in done.values())

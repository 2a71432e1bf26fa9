"""Checking the network's posterior, raw and corrected, against that of DE-MCMC."""

import time
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from sbi.utils.metrics import c2st
from tqdm.auto import tqdm

from choicefit.compiled import Array
from choicefit.data.options import Options
from choicefit.errors import InputError, unknown, whole_number
from choicefit.estimation import fit_trials
from choicefit.families import get_family
from choicefit.families.family import Family
from choicefit.inference.person import PersonFit
from choicefit.inference.settings import Settings
from choicefit.model.model import Model
from choicefit.model.plans import plan
from choicefit.model.trials import prepare
from choicefit.model.true_values import draw_truth
from choicefit.samplers.weights import largest_shift
from choicefit.simulators.streams import key_from

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REFERENCE, METHODS = "demcmc", ("npe", "auto")
_RATINGS = 6


@dataclass(frozen=True, repr=False)
class Validation:
    """The result of `validate`.

    Examples:
        >>> from choicefit import demo
        >>> demo.validation().table.method.tolist()
        ['demcmc', 'npe', 'auto']
    """

    table: pd.DataFrame
    """A row for each participant and method, with its speed and its distance from DE-MCMC."""
    fits: dict[Any, dict[str, PersonFit]]

    def summary(self) -> pd.DataFrame:
        """Summarise `table` over participants.

        Returns:
            A row for each `method`, with each column's median, the number of fits that were `ok`,
                and the `worst_shift` and `worst_c2st`.

        Examples:
            >>> from choicefit import demo
            >>> demo.validation().summary().query("method == 'auto'").worst_shift.item() < 0.5
            True
        """
        groups = self.table.drop(columns="participant").groupby("method", sort=False)
        worst = groups[["shift", "c2st"]].max().add_prefix("worst_")
        return groups.median().assign(ok=groups["ok"].sum()).join(worst).reset_index()

    def plot(self, participant: Any = None) -> "Figure":
        """Plot one participant's posteriors under each method, overlaid.

        Args:
            participant: By default, the one for whom the network is furthest off.

        Returns:
            A matplotlib figure, with a panel for each value.

        Examples:
            >>> from choicefit import demo
            >>> len(demo.validation().plot().axes)
            2
        """
        from choicefit.analysis.plots import diagnostics

        if participant is None:
            participant = self.table["participant"][self.table["shift"].idxmax()]
        if participant not in self.fits:
            raise unknown("participant", participant, self.fits)
        fits = self.fits[participant]
        draws = {method: fit.values for method, fit in fits.items()}
        title = f"Posteriors of participant {participant}"
        return diagnostics.overlaid_posteriors(draws, fits[REFERENCE].labels, title)


def compare_draws(draws: Array, reference: Array) -> dict[str, float]:
    """The largest shift of a mean in reference SDs, the range of SD ratios, and the joint C2ST.

    That is the accuracy of a classifier two-sample test (Lopez-Paz & Oquab 2017): 0.5 if the
    samples cannot be told apart.
    """
    ratios = draws.std(axis=0) / reference.std(axis=0)
    samples = (torch.tensor(x, dtype=torch.float32) for x in (reference, draws))
    return {
        "shift": largest_shift(draws.mean(axis=0), reference),
        "sd_ratio_low": ratios.min(),
        "sd_ratio_high": ratios.max(),
        "c2st": c2st(*samples, n_folds=3).item(),
    }


def simulated_study(
    family: str | Family, people: int, seed: int, trials: int = 200
) -> tuple[Model, pd.DataFrame]:
    """Two stimuli by two tasks, with true values from the middle of the default priors."""
    family, rng = get_family(family), np.random.default_rng(seed)
    formulas = [f"{p.name} ~ stimulus * task" for p in family.parameters if p.by_stimulus]
    formulas += [f"{p.name} ~ task" for p in family.parameters if p.order or p.name == "t0"]
    responses = list(range(_RATINGS if family.ordinal else family.responses))
    model = Model(family, *formulas, responses=responses)
    cells = pd.DataFrame(list(product("AB", "XY")), columns=["stimulus", "task"])
    design = plan([model], cells, Options(stimulus="stimulus"))[0].design(0)
    frames: list[pd.DataFrame] = []
    rows = np.arange(len(cells)).repeat(trials)
    while len(frames) < people:
        truth = draw_truth(design, rng, 0.6)
        response, rt = family.simulator.trials(
            truth, design.cell[rows], len(responses), key_from(rng)
        )
        lure, target = response.reshape(2, -1).mean(axis=1)
        if target > lure or not family.ordinal:
            frames.append(cells.iloc[rows].assign(id=len(frames) + 1, response=response, rt=rt))
    return model, pd.concat(frames, ignore_index=True)


def validate(
    model: Model | Family | str,
    data: Any = None,
    *,
    people: int = 3,
    network: Any = None,
    draws: int = 2000,
    seed: int = 0,
    quiet: bool = False,
    **options: Any,
) -> Validation:
    """Fit a few people by `"npe"`, `"auto"` and `"demcmc"` on one core, and compare the results.

    Args:
        model: A model, with its `data`. Or just a family, to use a simulated experiment.
        data: Trials, as for `fit`.
        people: How many participants to fit, from the first.
        network: A file from `train`, to use instead of the shipped network.
        draws: Posterior draws for each fit. Fewer are quicker, and make the distances noisier.
        seed: One seed gives one result, but for the timings.
        quiet: Print neither notes on the data nor a progress bar.
        **options: Any of `fit`'s arguments about the data, such as `participant`.

    Returns:
        Each method's speed, and the distance of its posterior from DE-MCMC's.

    Examples:
        >>> import choicefit as cf
        >>> from choicefit import demo
        >>> data = demo.detection_trials().query("participant == 1")
        >>> result = cf.validate(cf.Model("sdt", "mu ~ stimulus"), data, draws=100, quiet=True)
        >>> result.table.query("method == 'auto'")["shift"].item() < 0.5
        True
    """
    people, seed = whole_number("people", people, 1), whole_number("seed", seed, 0)
    if isinstance(model, Model) == (data is None) or (data is None and options):
        raise InputError("Give a model with its data, or just a family to simulate from.")
    if not isinstance(model, Model):
        model, data = simulated_study(model, people, seed)
        options = {"participant": "id", "stimulus": "stimulus"}
    trials = prepare(model, data, Options(**options))
    if not quiet:
        print(*trials.notes, sep="\n", flush=True)

    def run(person: int, method: str, draws: int) -> tuple[PersonFit, float]:
        settings = Settings.checked(method, False, network, draws, seed, jobs=1, quiet=True)
        start, alone = time.process_time(), trials.only(person)
        people = fit_trials(model, alone, settings)[0]
        return people[0], time.process_time() - start

    chosen = [i for i, person in enumerate(trials.people) if person.rt.size][:people]
    run(chosen[0], "auto", 10)  # compiling and loading are not timed
    rows: list[dict[str, Any]] = []
    fits: dict[Any, dict[str, PersonFit]] = {}
    for person in tqdm(chosen, "Validating", unit="person", disable=quiet, leave=False):
        for method in (REFERENCE, *METHODS):
            fit, seconds = run(person, method, draws)
            if fit.method != method:  # no network applies, so there is no raw posterior
                continue
            by_method = fits.setdefault(fit.participant, {})
            by_method[method] = fit
            rows.append({"participant": fit.participant, "method": method, "ok": fit.ok})
            rows[-1] |= {"seconds": seconds, "ess_per_second": fit.made / seconds}
            if method != REFERENCE:
                rows[-1] |= {"efficiency": fit.efficiency}
                rows[-1] |= compare_draws(fit.values, by_method[REFERENCE].values)
    return Validation(pd.DataFrame(rows), fits)

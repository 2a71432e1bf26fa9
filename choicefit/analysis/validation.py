"""The network's posterior, raw and corrected, beside DE-MCMC's."""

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
from choicefit.inference.methods import largest_shift
from choicefit.inference.person import PersonFit
from choicefit.inference.settings import Settings
from choicefit.model.model import Model
from choicefit.model.plans import plan
from choicefit.model.trials import prepare
from choicefit.model.true_values import draw_truth
from choicefit.simulators.streams import key_from

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REFERENCE, METHODS = "demcmc", ("npe", "auto")
_RATINGS, _DRAWS = 6, 2000
# Okabe and Ito's colours; the dashes tell the methods apart without them.
_STYLES = {"npe": ("#D55E00", "--"), "auto": ("#0072B2", "-")}


@dataclass(frozen=True, repr=False)
class Validation:
    """``table`` has a row for each participant and method."""

    table: pd.DataFrame
    fits: dict[Any, dict[str, PersonFit]]

    def summary(self) -> pd.DataFrame:
        """For each method, the median over participants, and the worst shift and C2ST."""
        groups = self.table.drop(columns="participant").groupby("method", sort=False)
        worst = groups[["shift", "c2st"]].max().add_prefix("worst_")
        return groups.median().assign(ok=groups["ok"].sum()).join(worst).reset_index()

    def plot(self, participant: Any = None) -> "Figure":
        """One participant's posteriors, overlaid: by default, where the network is furthest off."""
        from matplotlib.figure import Figure

        if participant is None:
            participant = self.table["participant"][self.table["shift"].idxmax()]
        if participant not in self.fits:
            raise unknown("participant", participant, self.fits)
        fits = self.fits[participant]
        labels, columns = fits[REFERENCE].labels, min(4, len(fits[REFERENCE].labels))
        rows = -(-len(labels) // columns)
        figure = Figure((max(3 * columns, 5), 2 * rows + 0.8), layout="constrained")
        for i, label in enumerate(labels):
            axes = figure.add_subplot(rows, columns, i + 1, yticks=[])
            pooled = np.concatenate([fit.values[:, i] for fit in fits.values()])
            low, high = np.quantile(pooled, [0.001, 0.999])
            bins = np.linspace(low, high, 30).tolist()
            axes.hist(fits[REFERENCE].values[:, i], bins, color="0.8", label=REFERENCE)
            for method in (method for method in METHODS if method in fits):
                x, (colour, dashes) = fits[method].values[:, i], _STYLES[method]
                axes.hist(x, bins, histtype="step", color=colour, linestyle=dashes, label=method)
            axes.set_xlabel(str(label).replace(", ", ",\n"), fontsize=9, parse_math=False)
            axes.spines[["top", "left", "right"]].set_visible(False)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.suptitle(f"Posteriors of participant {participant}", parse_math=False)
        return figure


def compare_draws(draws: Array, reference: Array) -> dict[str, float]:
    """The largest shift of a mean in reference SDs, the range of SD ratios, and the joint C2ST."""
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
    seed: int = 0,
    quiet: bool = False,
    **options: Any,
) -> Validation:
    """Fit the first few ``people`` by ``"npe"``, ``"auto"`` and ``"demcmc"``, on one core.

    Give a model and its data, with any of ``fit``'s arguments about the data. Or give just a
    family, to use a simulated experiment.
    """
    people, seed = whole_number("people", people, 1), whole_number("seed", seed, 0)
    if isinstance(model, Model) == (data is None) or (data is None and options):
        raise InputError("Give a model with its data, or just a family to simulate from.")
    if not isinstance(model, Model):
        (model, data), options = (
            simulated_study(model, people, seed),
            {"participant": "id", "stimulus": "stimulus"},
        )
    trials = prepare(model, data, Options(**options))
    if not quiet:
        print(*trials.notes, sep="\n", flush=True)

    def run(person: int, method: str, draws: int) -> tuple[PersonFit, float]:
        start, alone = time.process_time(), trials.only(person)
        people = fit_trials(model, alone, Settings(method, None, network, draws, seed))[0]
        return people[0], time.process_time() - start

    chosen = [i for i, person in enumerate(trials.people) if person.rt.size][:people]
    run(chosen[0], "auto", 10)  # compiling and loading are not timed
    rows: list[dict[str, Any]] = []
    fits: dict[Any, dict[str, PersonFit]] = {}
    for person in tqdm(chosen, "Validating", unit="person", disable=quiet, leave=False):
        for method in (REFERENCE, *METHODS):
            fit, seconds = run(person, method, _DRAWS)
            if fit.method != method:  # no network applies, so there is no raw posterior
                continue
            own = fits.setdefault(fit.participant, {})
            own[method] = fit
            rows.append({"participant": fit.participant, "method": method, "ok": fit.ok})
            rows[-1] |= {"seconds": seconds, "ess_per_second": fit.made / seconds}
            if method != REFERENCE:
                rows[-1] |= {"efficiency": fit.efficiency}
                rows[-1] |= compare_draws(fit.values, own[REFERENCE].values)
    return Validation(pd.DataFrame(rows), fits)

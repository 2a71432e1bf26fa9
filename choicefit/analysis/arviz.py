"""A fit for ArviZ, with each trial's log-likelihood and predictions at each draw."""

import contextlib
import math
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from choicefit.analysis import predictive
from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.results import archive
from choicefit.results.estimates import Estimates

if TYPE_CHECKING:
    import xarray

# Draws times trials, up to which the groups are made unasked. They then take under a gigabyte.
_MAX_VALUES = 50_000_000
# For each of those: two doubles and a short integer.
_GIGABYTES = 18e-9


def _with_equal_chains(fit: Estimates) -> Estimates:
    """Without the last draw of each chain that has one more than the others."""
    count, chains = fit._draw_count, archive.shared_chains(fit)
    if count < chains or not count % chains:
        return fit
    starts = np.searchsorted(np.arange(count) * chains // count, np.arange(chains))
    kept, people = (starts[:, None] + np.arange(count // chains)).ravel(), list(fit.people)
    for i in fit._fitted:
        best = int(np.abs(kept - people[i].best).argmin())
        people[i] = replace(people[i], values=people[i].values[kept], best=best)
    if group := fit.group:
        correlations = None if group.correlations is None else group.correlations[kept]
        group = replace(group, values=group.values[kept], correlations=correlations)
    return replace(fit, people=people, group=group)


def _log_likelihood(fit: Estimates, draws: int, columns: list[slice]) -> dict[str, Array]:
    """That of the response and RT together, named after the variable that ArviZ pairs it with."""
    values = np.empty((draws, columns[-1].stop))
    for person, part in zip(fit._fitted, columns, strict=True):
        for trials, logliks, point in predictive.pointwise_log_likelihoods(fit, person, draws):
            values[:, part.start + trials] = logliks[:, point]
    return {"rt" if fit.model.family.timed else "response": values}


def _posterior_predictive(fit: Estimates, draws: int, columns: list[slice]) -> dict[str, Array]:
    shape = draws, columns[-1].stop
    response, rt = np.empty(shape, np.int16), np.empty(shape)
    for person, part in zip(fit._fitted, columns, strict=True):
        response[:, part], rt[:, part] = predictive.replicate(fit, person, draws)
    return {"response": response} | ({"rt": rt} if fit.model.family.timed else {})


def to_arviz(fit: Estimates, pointwise: bool | None) -> "xarray.DataTree":
    """See `Fit.to_arviz`."""
    import xarray

    fit = _with_equal_chains(fit)
    tree, people = archive.to_tree(fit), [fit.trials.people[i] for i in fit._fitted]
    if pointwise is False or people[0].table:
        return tree
    axes = xarray.Dataset(coords={x: tree["posterior"][x] for x in ("chain", "draw")})
    shape, edges = (*axes.sizes.values(),), np.cumsum([0, *(x.rt.size for x in people)])
    draws, columns = math.prod(shape), list(map(slice, edges[:-1], edges[1:]))
    if pointwise is None and draws * edges[-1] > _MAX_VALUES:
        warnings.warn(
            f"log_likelihood and posterior_predictive are left out, since they would take "
            f"{_GIGABYTES * draws * edges[-1]:.1f} GB. For them, pass pointwise=True.",
            stacklevel=3,
        )
        return tree
    groups = {"log_likelihood": _log_likelihood, "posterior_predictive": _posterior_predictive}
    for group, make in groups.items():
        with contextlib.suppress(InputError):  # a custom family has no likelihood, or no code here
            made = {name: x.reshape(*shape, -1) for name, x in make(fit, draws, columns).items()}
            tree[group] = axes.assign({k: (("chain", "draw", "trial"), x) for k, x in made.items()})
    # ArviZ sets each observed variable beside its predictions, so both must have the same people,
    # and whatever is not predicted must be a coordinate.
    observed = tree["observed_data"].to_dataset()
    observed = observed.isel(trial=observed["participant"].isin(fit._fitted))
    predicted = ("response", "rt")[: 1 + fit.model.family.timed]
    tree["observed_data"] = observed.set_coords([x for x in observed if x not in predicted])
    return tree

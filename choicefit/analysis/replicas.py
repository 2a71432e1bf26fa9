"""A fit's own trials, simulated again from its posterior."""

from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError, whole_number
from choicefit.model.design import CORRECT
from choicefit.model.true_values import draw_trials
from choicefit.results.estimates import Estimates

# The rows that ``predict`` makes unless it is told how many draws to use.
_PREDICTED_ROWS, _PREDICTED_DRAWS = 2_000_000, 100


def as_columns(labels: list[Any], response: Array, rt: Array, timed: bool) -> dict[str, Any]:
    """The columns of responses and RTs. Both are empty where a deadline passed."""
    given = pd.Series(labels).reindex(response.ravel()).to_numpy()
    return {"response": given} | ({"rt": rt.ravel()} if timed else {})


def replicate(fit: Estimates, person: int, draws: int) -> tuple[Array, Array]:
    """A person's responses and RTs again (draws, trials), from that many posterior draws."""
    if fit.trials.people[person].table:
        raise InputError(
            "A table of quantiles has no trials to predict. Use simulate with the fit."
        )
    design, rng = fit.posterior(person).design, np.random.default_rng([fit.seed, person])
    values = fit.parameters(person, design, fit.spread(draws))
    window = fit.trials.people[person].within(fit.trials.window)
    return draw_trials(design.family, values, design.cell, window, rng)


def predict(fit: Estimates, draws: int | None) -> pd.DataFrame:
    people = [fit.trials.people[i] for i in fit.fitted]
    if draws is None:
        draws = int(np.clip(_PREDICTED_ROWS // sum(p.rt.size for p in people), 1, _PREDICTED_DRAWS))
    draws, frames = whole_number("draws", draws, 1), []
    for i, person in zip(fit.fitted, people, strict=True):
        factors = person.factors.drop(columns=CORRECT, errors="ignore")
        rows = factors.iloc[np.tile(np.arange(len(factors)), draws)].reset_index(drop=True)
        keys = {"participant": person.identifier, "draw": np.arange(draws).repeat(len(factors))}
        answers = as_columns(
            fit.trials.responses, *replicate(fit, i, draws), fit.model.family.timed
        )
        frames.append(pd.concat([pd.DataFrame(keys), rows.assign(**answers)], axis=1))
    return pd.concat(frames, ignore_index=True)

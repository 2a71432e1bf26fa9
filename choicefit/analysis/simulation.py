"""Tidy tables of simulated trials: from given values, from the priors, or from a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from choicefit.analysis.replicas import as_columns
from choicefit.analysis.sources import Truths
from choicefit.data.labels import key
from choicefit.data.options import Options
from choicefit.errors import InputError
from choicefit.inference.settings import seed_from
from choicefit.model.model import Model, check_model
from choicefit.model.plans import plan
from choicefit.model.true_values import draw_trials


def simulate(
    model: Model,
    parameters: Any,
    design: Any = None,
    *,
    trials: int | None = None,
    people: int | None = None,
    participant: str | Sequence[str] | None = None,
    stimulus: str | None = None,
    where: str | None = None,
    accuracy_coded: bool = False,
    rt_range: tuple[float | None, float | None] | None = None,
    deadline: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """The design's rows, with a ``response`` and an ``rt`` in seconds, as ``fit`` reads them.

    Args:
        parameters: A dict such as ``{"v[stimulus=old]": 1.2, "a": 1.4}``; a table with a row for
            each person, or like a fit's summary; a fit, for its means; or ``"prior"``.
        design: A data frame or file with a row for each trial, or each factor's levels, such as
            ``{"stimulus": ["new", "old"]}``.
        trials: How many each cell gets. By default, the design's own, or 100.
        people: How many people get the design. By default, one for each set of ``parameters``.
        participant: The design's column of participants, if each has their own trials.

    The other arguments are those of ``fit``.
    """
    check_model(model)
    truths, rng = Truths.of(parameters), np.random.default_rng(seed_from(seed))
    options = Options(
        participant=participant,
        stimulus=stimulus,
        where=where,
        accuracy_coded=accuracy_coded,
        rt_range=rt_range,
        deadline=deadline,
    )
    (planned,) = plan(
        [model], design, options, trials, truths.response_count(model), truths.origins
    )
    if participant and people is not None:
        raise InputError("The design has its own participants, so leave people out.")
    own_people = [person.identifier for person in planned.trials.people]
    sets = truths.matched(own_people) if participant else truths.in_turn(people)
    frames, labels, window = [], planned.trials.responses, planned.trials.window
    for place, (who, i) in enumerate(sets.items()):
        if participant or not place:
            own, rows = planned.design(place), planned.rows[place]
            rows = rows.drop(columns=[x for x in rows if key(x) in ("response", "rt")])
        values = own.family.clip(own.wiring.values(truths.coefficients(i, own, labels, rng)))
        answers = as_columns(
            labels, *draw_trials(own.family, values, own.cell, window, rng), own.family.timed
        )
        frames.append(rows.assign(**answers))
        if not participant and (people is not None or len(sets) > 1):
            frames[-1] = frames[-1].drop(columns="participant", errors="ignore")
            frames[-1].insert(0, "participant", who)
    return pd.concat(frames, ignore_index=True)

"""Tidy tables of simulated trials: from given values, from the priors, or from a fit."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from choicefit.analysis import archive
from choicefit.compiled import Array
from choicefit.errors import InputError, whole_number
from choicefit.inference.result import Estimates
from choicefit.inference.settings import seed_from
from choicefit.model import columns, givens, reading
from choicefit.model.design import CORRECT, Design
from choicefit.model.labels import find_column, key, text
from choicefit.model.model import Model, check_model
from choicefit.model.options import Options, as_list
from choicefit.model.outputs import Label
from choicefit.model.plans import plan
from choicefit.model.truths import draw_scores, draw_trials

# The rows that ``predict`` makes unless it is told how many draws to use.
_PREDICTED_ROWS, _PREDICTED_DRAWS = 2_000_000, 100


@dataclass(frozen=True)
class Truths:
    """Sets of values, each with its owner if it has one. With none, the priors give them."""

    sets: list[tuple[Any, Mapping[Any, Any]]]
    typed: bool = False
    """Whether someone typed them, so that a surplus value is probably a mistake."""

    @classmethod
    def of(cls, source: Any) -> "Truths":
        if source is None or (isinstance(source, str) and source == "prior"):
            return cls([])
        if isinstance(source, Mapping):
            return cls([(None, source)], True)
        if isinstance(source, str | os.PathLike) and Path(source).suffix == ".nc":
            source = archive.load(Path(source), Estimates)
        if isinstance(source, Estimates):
            source = source.summary()
        return cls._of_table(reading.read(source, []))

    @classmethod
    def _of_table(cls, table: pd.DataFrame) -> "Truths":
        """A summary, with a row for each value; or a row for each set, as in ``draws``."""
        names = {key(name): name for name in table.columns}
        owners = [None] * len(table)
        if "participant" in names:
            owners = columns.identifiers(table[names["participant"]])[0].tolist()
        if "parameter" not in names:
            own = [name for name in table if key(name) not in ("participant", "draw", "")]
            values = pd.DataFrame({x: columns.numbers(table[x], x).to_numpy() for x in own})
            rows = (row.dropna().to_dict() for _, row in values.iterrows())
            return cls(list(zip(owners, rows, strict=True)), "participant" not in names)
        name = next((names[x] for x in ("value", "truth") if x in names), "mean")
        values = columns.numbers(table[find_column(table.columns, name)], name)
        conditions = (
            table[names["condition"]].fillna("") if "condition" in names else [""] * len(table)
        )
        sets: dict[Any, dict[str, float]] = {}
        for who, *label, x in zip(
            owners, table[names["parameter"]], conditions, values, strict=True
        ):
            sets.setdefault(who, {})[str(Label(*label))] = x
        return cls(list(sets.items()))

    def response_count(self, model: Model) -> int | None:
        return givens.response_count(model.family, self.sets[0][1]) if self.sets else None

    def coefficients(
        self, i: int, design: Design, responses: list[Any], rng: np.random.Generator
    ) -> Array:
        """Set ``i``, counting round and round, as valid coefficients (dimension, 1)."""
        if not self.sets:
            return design.scoring.coefficients(draw_scores(design, rng))
        values = givens.flatten(design.family, responses, self.sets[i % len(self.sets)][1])
        coefficients = givens.coefficients_for(design, values, self.typed)
        design.family.check(design.wiring.values(coefficients))
        return coefficients


def _answers(labels: list[Any], response: Array, rt: Array, timed: bool) -> dict[str, Any]:
    """The columns of responses and RTs. Both are empty where a deadline passed."""
    given = pd.Series(labels).reindex(response.ravel()).to_numpy()
    return {"response": given} | ({"rt": rt.ravel()} if timed else {})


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
    (planned,) = plan([model], design, options, trials, truths.response_count(model))
    owners = [who for who, _ in truths.sets]
    if participant and people is not None:
        raise InputError("The design has its own participants, so leave people out.")
    if participant:
        everyone = [person.identifier for person in planned.trials.people]
        order = _sets_for(everyone, owners)
    else:
        order = list(
            range(max(len(owners), 1) if people is None else whole_number("people", people, 1))
        )
        named = None not in owners and len(order) == len(set(owners))
        everyone = owners if named else [i + 1 for i in order]
    frames, labels, window = [], planned.trials.responses, planned.trials.window
    for place, (who, i) in enumerate(zip(everyone, order, strict=True)):
        if participant or not place:
            own, rows = planned.design(place), planned.rows[place]
            rows = rows.drop(columns=[x for x in rows if key(x) in ("response", "rt")])
        values = own.family.clip(own.wiring.values(truths.coefficients(i, own, labels, rng)))
        answers = _answers(
            labels, *draw_trials(own.family, values, own.cell, window, rng), own.family.timed
        )
        frames.append(rows.assign(**answers))
        if not as_list(participant) and (people is not None or len(order) > 1):
            frames[-1] = frames[-1].drop(columns="participant", errors="ignore")
            frames[-1].insert(0, "participant", who)
    return pd.concat(frames, ignore_index=True)


def _sets_for(everyone: list[Any], owners: list[Any]) -> list[int]:
    """Which set of values each of the design's participants gets."""
    if None in owners or not owners:
        if len(owners) not in (0, 1, len(everyone)):
            raise InputError(f"There are {len(owners)} sets of values for {len(everyone)} people.")
        return list(range(len(everyone)))
    places = {text(who): i for i, who in reversed(list(enumerate(owners)))}
    if lacking := [who for who in everyone if text(who) not in places]:
        raise InputError(f"No values are given for participant {lacking[0]}.")
    return [places[text(who)] for who in everyone]


def replicate(fit: Estimates, person: int, draws: int) -> tuple[Array, Array]:
    """A person's responses and RTs again (draws, trials), from that many posterior draws."""
    if fit.trials.people[person].table:
        raise InputError(
            "A table of quantiles has no trials to predict. Use simulate with the fit."
        )
    design, rng = fit.posterior(person).design, np.random.default_rng([fit.seed, person])
    values = fit.parameters(person, design, fit.spread(draws))
    return draw_trials(design.family, values, design.cell, fit.trials.window, rng)


def predict(fit: Estimates, draws: int | None) -> pd.DataFrame:
    people = [fit.trials.people[i] for i in fit.fitted]
    if draws is None:
        draws = int(np.clip(_PREDICTED_ROWS // sum(p.rt.size for p in people), 1, _PREDICTED_DRAWS))
    draws, frames = whole_number("draws", draws, 1), []
    for i, person in zip(fit.fitted, people, strict=True):
        factors = person.factors.drop(columns=CORRECT, errors="ignore")
        rows = factors.iloc[np.tile(np.arange(len(factors)), draws)].reset_index(drop=True)
        keys = {"participant": person.identifier, "draw": np.arange(draws).repeat(len(factors))}
        answers = _answers(fit.trials.responses, *replicate(fit, i, draws), fit.model.family.timed)
        frames.append(pd.concat([pd.DataFrame(keys), rows.assign(**answers)], axis=1))
    return pd.concat(frames, ignore_index=True)

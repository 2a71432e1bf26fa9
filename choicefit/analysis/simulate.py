"""Tables of simulated trials, and the true values that they come from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data import columns, reading
from choicefit.data.delimited import Layout
from choicefit.data.labels import find_column, key, text
from choicefit.data.options import Options
from choicefit.errors import InputError, whole_number
from choicefit.inference.settings import seed_from
from choicefit.model import true_values
from choicefit.model.design import Design
from choicefit.model.model import Model, check_model
from choicefit.model.outputs import Label
from choicefit.model.plans import plan
from choicefit.model.trials import Trials
from choicefit.model.true_values import draw_scores, draw_trials
from choicefit.results import archive
from choicefit.results.estimates import Estimates


def response_columns(model: Model, trials: Trials, response: Array, rt: Array) -> dict[str, Any]:
    """Simulated responses and RTs as a table's columns. Both are empty where a deadline passed.

    In a go/no-go task, such a trial has the withheld response instead, and no RT.
    """
    labelled = pd.Series(trials.responses).reindex(trials.window.outcomes(response.ravel()))
    return {"response": labelled.to_numpy()} | ({"rt": rt.ravel()} if model.family.timed else {})


@dataclass(frozen=True)
class TrueValues:
    """Sets of parameter values to simulate from. Without any, they are drawn from the priors."""

    sets: list[tuple[Any, Mapping[Any, Any]]]
    """Each set's participant, or None, and its values by name."""
    typed: bool = False
    """Whether someone typed them, so that a surplus value is probably a mistake."""
    origins: dict[str, float] | None = None
    """For a fit's values: where its covariates are measured from, if not from zero."""

    @classmethod
    def of(cls, source: Any) -> "TrueValues":
        """From a dict, a table, a fit, the file of a table or fit, or `"prior"`."""
        if source is None or (isinstance(source, str) and source == "prior"):
            return cls([])
        if isinstance(source, Mapping):
            return cls([(None, source)], True)
        if isinstance(source, str | os.PathLike) and Path(source).suffix == ".nc":
            source = archive.load(source, Estimates)
        if isinstance(source, Estimates):
            origins = dict(pair for rule in source.trials.rules for pair in rule.origins)
            return replace(cls.of(source.summary()), origins=origins)
        return cls._of_table(reading.read(source, Layout([])))

    @classmethod
    def _of_table(cls, table: pd.DataFrame) -> "TrueValues":
        """A summary, with a row for each value; or a row for each set, as in `draws`."""
        names = {key(name): name for name in table.columns}
        participants = [None] * len(table)
        if "participant" in names:
            participants = columns.identifiers(table[names["participant"]], "participant").tolist()
        if "parameter" not in names:
            parameters = [x for x in table if key(x) not in ("participant", "draw", "")]
            values = pd.DataFrame({x: columns.numbers(table[x], x).to_numpy() for x in parameters})
            rows = (row.dropna().to_dict() for _, row in values.iterrows())
            return cls(list(zip(participants, rows, strict=True)), "participant" not in names)
        name = next((names[x] for x in ("value", "truth") if x in names), "mean")
        values = columns.numbers(table[find_column(table.columns, name)], name)
        conditions = (
            table[names["condition"]].fillna("") if "condition" in names else [""] * len(table)
        )
        sets: dict[Any, dict[str, float]] = {}
        for who, *label, x in zip(
            participants, table[names["parameter"]], conditions, values, strict=True
        ):
            sets.setdefault(who, {})[str(Label(*label))] = x
        return cls(list(sets.items()))

    def matched(self, people: list[Any]) -> dict[Any, int]:
        """The set of each of these people: by name if the sets have names, or else in order."""
        participants = [who for who, _ in self.sets]
        if None in participants or not participants:
            if len(participants) not in (0, 1, len(people)):
                raise InputError(
                    f"There are {len(participants)} sets of values for {len(people)} people."
                )
            return {who: i for i, who in enumerate(people)}
        indices = {text(who): i for i, who in reversed(list(enumerate(participants)))}
        if lacking := [who for who in people if text(who) not in indices]:
            raise InputError(f"No values are given for participant {lacking[0]}.")
        return {who: indices[text(who)] for who in people}

    def in_turn(self, people: int | None) -> dict[Any, int]:
        """So many people, or one for each set. They take the sets' names if each set has one."""
        participants = [who for who, _ in self.sets]
        count = max(len(participants), 1) if people is None else whole_number("people", people, 1)
        named = None not in participants and count == len(set(participants)) == len(participants)
        return {participants[i] if named else i + 1: i for i in range(count)}

    def response_count(self, model: Model) -> int | None:
        """The number of responses that a list of criteria or drifts implies."""
        return true_values.response_count(model.family, self.sets[0][1]) if self.sets else None

    def coefficients(
        self, i: int, design: Design, responses: list[Any], rng: np.random.Generator
    ) -> Array:
        """Set `i`, starting again after the last, as valid coefficients (dimension, 1)."""
        if not self.sets:
            return design.scoring.coefficients(draw_scores(design, rng))
        values = true_values.flatten(design.family, responses, self.sets[i % len(self.sets)][1])
        coefficients = true_values.coefficients_for(design, values, self.typed)
        design.family.check(design.parameter_map.values(coefficients))
        return coefficients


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
    withheld: Any = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Simulate trials from a model, in a table that `fit` can read.

    Args:
        model: The family and formulas.
        parameters: A dict such as `{"v[stimulus=old]": 1.2, "a": 1.4}`; a table with a row for
            each person, or like a fit's summary; a fit, for its means; or `"prior"`.
        design: A data frame or file with a row for each trial, or each factor's levels, such as
            `{"stimulus": ["new", "old"]}`.
        trials: How many each cell gets. By default, as many as the design has, or 100.
        people: How many people get the design. By default, one for each set of `parameters`.
        participant: The design's column of participants, if they have different trials.
        stimulus: The stimulus column. Drift or strength varies by it, unless a formula differs.
        where: A filter for the design's rows, as in `fit`.
        accuracy_coded: The response is wrong or right, so there is no bias.
        rt_range: `(low, high)` in seconds. A trial outside it is drawn again.
        deadline: A time in seconds. A trial that takes longer has neither response nor RT.
        withheld: For a go/no-go task: the response that is given by not responding. It needs a
            `deadline`. Trials without a response get this label, and no RT.
        seed: One seed gives one table.

    Returns:
        The design's rows with a `response`, an `rt` in seconds if the family has one, and a
            `participant` if there are several.

    Examples:
        >>> import choicefit as cf
        >>> model = cf.Model("ddm", "v ~ stimulus", responses=["new", "old"])
        >>> values = {"v[stimulus=new]": -1.5, "v[stimulus=old]": 1.2, "a": 1.3, "t0": 0.35}
        >>> table = cf.simulate(model, values, {"stimulus": ["new", "old"]}, people=3, seed=1)
        >>> table.columns.tolist(), len(table)
        (['participant', 'stimulus', 'response', 'rt'], 600)
    """
    check_model(model)
    options, rng = Options.of(locals()), np.random.default_rng(seed_from(seed))
    truths = TrueValues.of(parameters)
    responses = truths.response_count(model)
    (planned,) = plan([model], design, options, trials, responses, truths.origins)
    if participant and people is not None:
        raise InputError("The design has participants already, so leave people out.")
    identifiers = [person.identifier for person in planned.trials.people]
    sets = truths.matched(identifiers) if participant else truths.in_turn(people)
    frames, labels, window = [], planned.trials.responses, planned.trials.window
    for person, (who, i) in enumerate(sets.items()):
        if participant or not person:  # otherwise everyone has the first person's trials
            bound, rows = planned.design(person), planned.rows[person]
            rows = rows.drop(columns=[x for x in rows if key(x) in ("response", "rt")])
        values = bound.family.clip(
            bound.parameter_map.values(truths.coefficients(i, bound, labels, rng))
        )
        response, rt = draw_trials(bound.family, values, bound.cell, window, rng)
        frame = rows.assign(**response_columns(model, planned.trials, response, rt))
        if not participant and (people is not None or len(sets) > 1):
            frame = frame.drop(columns="participant", errors="ignore")
            frame.insert(0, "participant", who)
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)

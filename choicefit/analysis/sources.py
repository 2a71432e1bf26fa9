"""Where true values come from: a dict, a table, a fit or the priors."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data import columns, reading
from choicefit.data.delimited import Layout
from choicefit.data.labels import find_column, key, text
from choicefit.errors import InputError, whole_number
from choicefit.model import true_values
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.outputs import Label
from choicefit.model.true_values import draw_scores
from choicefit.results import archive
from choicefit.results.estimates import Estimates


@dataclass(frozen=True)
class Truths:
    """Sets of values, each with its owner if it has one. With none, the priors give them."""

    sets: list[tuple[Any, Mapping[Any, Any]]]
    typed: bool = False
    """Whether someone typed them, so that a surplus value is probably a mistake."""
    origins: dict[str, float] | None = None
    """For a fit's values: where its covariates are measured from, if not from zero."""

    @classmethod
    def of(cls, source: Any) -> "Truths":
        if source is None or (isinstance(source, str) and source == "prior"):
            return cls([])
        if isinstance(source, Mapping):
            return cls([(None, source)], True)
        if isinstance(source, str | os.PathLike) and Path(source).suffix == ".nc":
            source = archive.load(Path(source), Estimates)
        if isinstance(source, Estimates):
            origins = dict(pair for rule in source.trials.rules for pair in rule.origins)
            return replace(cls.of(source.summary()), origins=origins)
        return cls._of_table(reading.read(source, Layout([])))

    @classmethod
    def _of_table(cls, table: pd.DataFrame) -> "Truths":
        """A summary, with a row for each value; or a row for each set, as in ``draws``."""
        names = {key(name): name for name in table.columns}
        owners = [None] * len(table)
        if "participant" in names:
            owners = columns.identifiers(table[names["participant"]], "participant").tolist()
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

    def matched(self, people: list[Any]) -> dict[Any, int]:
        """The set of each of these people: by name if the sets have owners, or else in order."""
        owners = [who for who, _ in self.sets]
        if None in owners or not owners:
            if len(owners) not in (0, 1, len(people)):
                raise InputError(
                    f"There are {len(owners)} sets of values for {len(people)} people."
                )
            return {who: i for i, who in enumerate(people)}
        places = {text(who): i for i, who in reversed(list(enumerate(owners)))}
        if lacking := [who for who in people if text(who) not in places]:
            raise InputError(f"No values are given for participant {lacking[0]}.")
        return {who: places[text(who)] for who in people}

    def in_turn(self, people: int | None) -> dict[Any, int]:
        """So many people, or one for each set. They keep the owners' names if each has one."""
        owners = [who for who, _ in self.sets]
        count = max(len(owners), 1) if people is None else whole_number("people", people, 1)
        named = None not in owners and count == len(set(owners)) == len(owners)
        return {owners[i] if named else i + 1: i for i in range(count)}

    def response_count(self, model: Model) -> int | None:
        return true_values.response_count(model.family, self.sets[0][1]) if self.sets else None

    def coefficients(
        self, i: int, design: Design, responses: list[Any], rng: np.random.Generator
    ) -> Array:
        """Set ``i``, counting round and round, as valid coefficients (dimension, 1)."""
        if not self.sets:
            return design.scoring.coefficients(draw_scores(design, rng))
        values = true_values.flatten(design.family, responses, self.sets[i % len(self.sets)][1])
        coefficients = true_values.coefficients_for(design, values, self.typed)
        design.family.check(design.wiring.values(coefficients))
        return coefficients

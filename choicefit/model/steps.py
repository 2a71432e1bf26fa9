"""One formula bound to the rows that it governs: a step in computing a design's values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.model.coding import Coding, conditions, group
from choicefit.model.formulas import Formula
from choicefit.model.priors import Link

# A value computed from a covariate differs in every trial, and listing those helps nobody.
_MOST_REPORTED = 64

Reported = tuple[list[list[str]], Array]
"""Conditions, and the values (conditions, draws) that they name."""


@dataclass(frozen=True)
class Free:
    """Values made from the coefficients at ``place``."""

    rule: Formula
    rows: Array
    varies_by: list[str]
    coding: Coding
    link: Link
    place: slice = field(default_factory=lambda: slice(0))

    def compute(self, coefficients: Array, values: dict[str, Array]) -> Array:
        distinct = self.link.inverse(self.coding.matrix @ coefficients[self.place])
        return distinct if len(distinct) == 1 else distinct[self.coding.index]

    def report(
        self, coefficients: Array, values: dict[str, Array], table: pd.DataFrame
    ) -> Reported:
        labels, parts = [], []
        for block in self.coding.blocks:
            linked = block.matrix @ coefficients[self.place]
            labels += block.conditions
            parts.append(linked if block.is_slope else self.link.inverse(linked))
        return labels, np.concatenate(parts)


@dataclass(frozen=True)
class Defined:
    """Values computed by an expression. An input is a column, or a parameter and rows of it."""

    rule: Formula
    rows: Array
    varies_by: list[str]
    inputs: list[tuple[str | None, Array]]

    def compute(self, coefficients: Array, values: dict[str, Array]) -> Any:
        assert self.rule.expression
        return self.rule.expression.evaluate(
            [source if name is None else values[name][source] for name, source in self.inputs]
        )

    def report(
        self, coefficients: Array, values: dict[str, Array], table: pd.DataFrame
    ) -> Reported:
        chosen = self.rows[group(table.iloc[self.rows], self.varies_by)[1]]
        if chosen.size > _MOST_REPORTED:
            chosen = chosen[:0]
        return conditions(table, self.varies_by, chosen), values[self.rule.name][chosen]

"""One formula bound to the rows that it governs: a step in computing a design's values."""

from dataclasses import dataclass, field
from typing import Any

from choicefit.compiled import Array
from choicefit.model.coding import Coding
from choicefit.model.formulas import Formula
from choicefit.model.priors import Link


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


Step = Free | Defined

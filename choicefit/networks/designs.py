"""What a design's network was trained for, and whether a model and its data are that.

Such a network maps the features of all of a person's cells to the scores of all free values. Its
card has the model in words, and a fingerprint of the map from scores to the cells' parameters. The
fingerprint decides, so that one model may be spelled in several ways. The words say what differs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data.labels import key, pairs_of, text
from choicefit.errors import InputError, listing
from choicefit.likelihoods.likelihood import Window
from choicefit.model.coding import group
from choicefit.model.design import CORRECT, Design
from choicefit.model.formulas import Formula
from choicefit.model.model import Model
from choicefit.model.true_values import label_from
from choicefit.simulators.streams import uniforms

MOST_CELLS = 64

# The fingerprint is taken at so many points, whose scores lie within this many prior SDs.
_PROBES, _REACH = 6, 3.0
_ROUNDING = 1e-4


def _cell_names(factors: pd.DataFrame) -> list[str]:
    """For a row of each cell. The order of the columns plays no part."""
    factors = factors.rename(columns={CORRECT: "the correct response"})
    columns = sorted(factors, key=key)
    rows = factors[columns].to_numpy(object)
    pairs = ([f"{c}={text(x)}" for c, x in zip(columns, row, strict=True)] for row in rows)
    return [" & ".join(cell) or "all" for cell in pairs]


def _fingerprint(design: Design, cells: Array, axes: Array) -> Array:
    """(slots, probes): a weighted mean of each parameter over the cells, at fixed scores."""
    # Files rely on these staying the same, which numpy does not promise of its random numbers.
    scores = _REACH * (2 * uniforms(np.uint64(1), _PROBES * axes.size).reshape(_PROBES, -1) - 1)
    values = np.arcsinh(np.nan_to_num(design.values(scores[:, axes])[:, cells]))
    return np.average(values, axis=1, weights=uniforms(np.uint64(2), cells.size))


def _in_words(model: Model, design: Design) -> dict[str, Any]:
    return {
        "formulas": [step.rule.source for step in design.steps],
        "priors": {s.rule.name: str(model.priors[s.rule.name]) for s in design.free_steps},
        "free": [str(label) for label in design.free],
    }


@dataclass(frozen=True)
class Layout:
    """A model bound to some cells, and the place of each cell and free value in its network."""

    design: Design
    names: list[str]
    """The name of each of the network's cells."""
    cells: Array
    """The design's number for each of those."""
    axes: Array
    """The network's axis for each of the design's scores."""
    trials: Array
    """(cells, 2): the fewest and most trials that each of the network's cells was trained for."""

    @classmethod
    def of(
        cls,
        model: Model,
        rules: list[Formula],
        factors: pd.DataFrame,
        responses: list[Any],
        trials: Array,
    ) -> "Layout":
        """For a row of `factors` and of `trials` for each cell, in the network's order."""
        # A slope's prior is centred and scaled by the cells' numbers of trials.
        sizes = trials.sum(axis=1) // 2
        design = Design(model, rules, factors.iloc[np.arange(len(sizes)).repeat(sizes)], responses)
        cells, axes = design.cell[sizes.cumsum() - 1], np.arange(design.dimension)
        return cls(design, _cell_names(factors), cells, axes, trials)

    def card(self, model: Model, window: Window) -> dict[str, Any]:
        """The part of a network's card that says what it is for."""
        fingerprint = _fingerprint(self.design, self.cells, self.axes)
        return {
            **_in_words(model, self.design),
            "responses": self.design.family.responses,
            "trials": dict(zip(self.names, self.trials.tolist(), strict=True)),
            "window": {name: x for name, x in window._asdict().items() if 0 < x < np.inf},
            "fingerprint": fingerprint.round(6).tolist(),
        }

    def outside(self, sizes: Array) -> Array:
        """Which trial counts (..., the network's cells) it was not trained for."""
        return np.asarray((sizes < self.trials[:, 0]) | (sizes > self.trials[:, 1]))


def is_same_model(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two cards have the same cells, free values and priors, in the same order."""
    same_shape = [*first["trials"]] == [*second["trials"]] and first["free"] == second["free"]
    return same_shape and np.allclose(first["fingerprint"], second["fingerprint"], 0, _ROUNDING)


def _spelled_alike(name: str) -> str:
    """A value's name, whatever the case and the order of its conditions."""
    parameter, condition = label_from(name)
    return repr([parameter, sorted((key(c), key(x)) for c, x in pairs_of(condition).items())])


def _both_ways(kind: str, trained: list[str], given: list[str]) -> list[str]:
    """What each side has, and the other lacks."""
    sides = ("the network", trained, given), ("this fit", given, trained)
    lists = ((who, [x for x in a if key(x) not in map(key, b)]) for who, a, b in sides)
    return [f"only {who} has the {kind} {listing(map(repr, x), 4)}" for who, x in lists if x]


def _differences(card: dict[str, Any], given: dict[str, Any]) -> list[str]:
    priors = [
        f"the network's prior for {name} is {prior}, and this fit's is {given['priors'][name]}"
        for name, prior in card["priors"].items()
        if given["priors"].get(name, prior) != prior
    ]
    found = priors + _both_ways("formula", card["formulas"], given["formulas"])
    return found or _both_ways("free value", card["free"], given["free"])


def match(
    card: dict[str, Any],
    model: Model,
    rules: list[Formula],
    factors: pd.DataFrame,
    responses: list[Any],
) -> tuple[Layout, Array]:
    """The layout of a network with this `card`, and the network's cell for each row of `factors`.

    Raises:
        InputError: The network is for another model, prior or design.
    """

    def refusal(kind: str, reasons: list[str]) -> InputError:
        return InputError(
            f"This network was trained for another {kind}: {'; '.join(reasons)}. Train one for "
            "this model and design, or leave network out."
        )

    cell, first = group(factors, list(factors.columns))
    names, known = _cell_names(factors.iloc[first[: MOST_CELLS + 1]]), [*card["trials"]]
    if sorted(map(key, names)) != sorted(map(key, known)):
        reasons = _both_ways("cell", known, names)
        raise refusal("design", reasons or [f"it has {len(known)} cells, and not {first.size}"])
    order = np.array([[*map(key, names)].index(key(name)) for name in known])
    ranges = np.array([*card["trials"].values()])
    layout = Layout.of(model, rules, factors.iloc[first[order]], responses, ranges)
    given = _in_words(model, layout.design)
    trained, free = ([*map(_spelled_alike, x["free"])] for x in (card, given))
    if sorted(free) == sorted(trained):  # the same values, perhaps in another order
        layout.axes[np.argsort(free, stable=True)] = np.argsort(trained, stable=True)
    found = _fingerprint(layout.design, layout.cells, layout.axes)
    same = np.isclose(found, card["fingerprint"], _ROUNDING, _ROUNDING).all(axis=1)
    if len(free) != len(trained) or not same.all():
        slots = dict.fromkeys(layout.design.family.slots[i].name for i in np.flatnonzero(~same))
        fallback = f"the cells get other values of {listing(slots)}"
        raise refusal("model", _differences(card, given) or [fallback])
    return layout, order.argsort()[cell]

"""The priors of Osth, Bora, Dennis and Heathcote (2017, Appendix A) for population parameters.

Each centre is normal, cut to its parameter's range. Each SD has the paper's Γ(1, rate).
"""

from typing import Any

import numpy as np
from scipy import stats

from choicefit.errors import InputError
from choicefit.families.parameter import ACCUMULATOR, CRITERION
from choicefit.model.design import Design
from choicefit.model.labels import key, pairs_of
from choicefit.model.outputs import Label

# (mean, SD, rate), by family and name. The paper gives the LBA no prior for t0 or st of its own.
_SHARED = {"t0": (0.5, 0.5, 3), "st": (0.25, 0.25, 3), "tau": (1, 1, 1)}
_FAMILIES: dict[str, dict[str, tuple[float, float, float]]] = {
    "ddm": {"z": (0.5, 0.5, 3), "sz": (0.5, 0.5, 3), "a": (2, 2, 1), "sv": (1, 1, 1)}
    | {"v": (2, 2, 1), "v lure": (-2, 2, 1)},
    "lba": {"A": (0.5, 0.5, 3), "B": (0.5, 0.5, 3), "sv": (0.5, 0.5, 1)}
    | {"v": (0.75, 0.75, 3), "v lure": (0.25, 0.75, 3)},
    "sdt": {"sd": (1, 1, 1), "sc": (0.5, 1.5, 1), "c": (0.5, 1, 1)}
    | {"mu": (1.5, 1.5, 1), "mu lure": (0, 1, 1)},
}
_LURES = ("lure", "new")


def _is_lure(design: Design, label: Label, responses: list[Any]) -> bool:
    lures = {*_LURES, key(responses[0])} if len(responses) == 2 else {*_LURES}
    columns = [c for c in design.table if c not in design.family.element_names]
    if not any(key(x) in lures for c in columns for x in design.table[c].unique()):
        raise InputError(
            "The preset has different priors for lures and targets. Label the lures 'lure' or "
            "'new', or as response 0, in a column that the formulas use."
        )
    return any(key(x) in lures for c, x in pairs_of(label.condition).items() if c != ACCUMULATOR)


def _criterion_mean(design: Design, label: Label) -> float:
    """From 0 to 1 over a scale's criteria, and from 1 to 0 as the share of targets rises."""
    parts, count = pairs_of(label.condition), design.family.responses - 1
    if count > 1 and CRITERION in parts:
        return (int(parts[CRITERION]) - 1) / (count - 1)
    for column in (c for c in parts if c != CRITERION and design.table[c].dtype.kind == "f"):
        levels = np.unique(design.table[column])
        return float(np.interp(float(parts[column]), levels, np.linspace(1, 0, levels.size)))
    return 0.5


def appendix_a(design: Design, label: Label, responses: list[Any]) -> tuple[Any, Any] | None:
    """The priors of a value's centre and SD, if the paper has any. ``sv_lure`` counts as ``sv``."""
    if design.family.name not in _FAMILIES:
        raise InputError("The preset osth2017 has priors for the families ddm, lba and sdt only.")
    known, name = _SHARED | _FAMILIES[design.family.name], label.parameter.partition("_")[0]
    if f"{name} lure" in known and _is_lure(design, label, responses):
        name += " lure"
    if name not in known:
        return None
    mean, sd, rate = known[name]
    mean = _criterion_mean(design, label) if name == "c" else mean
    return stats.norm(mean, sd), stats.expon(scale=1 / rate)

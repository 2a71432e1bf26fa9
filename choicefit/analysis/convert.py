"""Parameters in the conventions of other tools."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from choicefit.analysis.predictive import factor_table
from choicefit.compiled import Array
from choicefit.errors import InputError, unknown
from choicefit.families import get_family
from choicefit.families.parameter import ACCUMULATOR
from choicefit.results.estimates import Estimates

Values = dict[str, Array]
OURS, NOISE = "choicefit", "s"
_DRAWS = 500


class Entry(NamedTuple):
    """Their value is ours times ``scale`` plus ``offset``. Both read earlier entries' values."""

    ours: str
    theirs: str
    scale: Callable[[Values], Any] = lambda p: 1.0
    offset: Callable[[Values], Any] = lambda p: 0.0


def _scaled_by_noise(ours: str, theirs: str) -> Entry:
    """A value that scales with the diffusion coefficient, which is 1 here."""
    return Entry(ours, theirs, lambda p: p[NOISE])


def _absolute(ours: str, theirs: str) -> Entry:
    """A value that is a fraction of the boundary separation here, and a distance there."""
    return Entry(ours, theirs, lambda p: p["a"] * p[NOISE])


# These tools' t0 is the shortest non-decision time, where ours is the mean.
_LOWER_EDGE = [Entry("st", "st0"), Entry("t0", "t0", offset=lambda p: -p["st"] / 2)]
_AS_HDDM = [*(Entry(x, x) for x in ("v", "z", "sv", "sz", "st")), Entry("t0", "t")]
_AS_PYDDM = [
    _scaled_by_noise("v", "drift"),
    Entry("a", "bound", lambda p: 0.5 * p[NOISE]),
    Entry("z", "starting_position", lambda p: 2.0, lambda p: -1.0),
    Entry("t0", "nondecision"),
]
# The SD of a uniform non-decision time stands for that of a normal one.
_SD_OF_RANGE = 1 / math.sqrt(12)
_TOOLS: dict[str, dict[str, list[Entry]]] = {
    "ratcliff": {
        "ddm": [
            *map(_scaled_by_noise, ("v", "a", "sv"), ("v", "a", "eta")),
            *map(_absolute, ("z", "sz"), ("z", "sz")),
            *map(Entry, ("t0", "st"), ("Ter", "st")),
        ]
    },
    "rtdists": {
        "ddm": [
            *(_scaled_by_noise(x, x) for x in ("v", "a", "sv")),
            *(_absolute(x, x) for x in ("z", "sz")),
            *_LOWER_EDGE,
        ],
        "lba": [
            *map(Entry, ("v", "sv", "A"), ("mean_v", "sd_v", "A")),
            Entry("B", "b", offset=lambda p: p["A"]),
            *_LOWER_EDGE,
        ],
    },
    "hddm": {"ddm": [Entry("a", "a"), *_AS_HDDM]},
    "hssm": {"ddm": [Entry("a", "a", lambda p: 0.5), *_AS_HDDM]},
    "emc2": {
        "ddm": [
            *(_scaled_by_noise(x, x) for x in ("v", "a", "sv")),
            Entry("z", "Z"),
            Entry("sz", "SZ", lambda p: 0.5 / np.minimum(p["z"], 1 - p["z"])),
            *_LOWER_EDGE,
        ],
        "lba": [Entry(x, x) for x in ("v", "sv", "A", "B", "t0")],
        "race": [*(_scaled_by_noise(x, x) for x in ("v", "A", "B")), Entry("t0", "t0")],
    },
    "pyddm": {
        "ddm": _AS_PYDDM,
        "gddm": [*_AS_PYDDM, Entry("collapse", "tau"), Entry("leak", "leak")],
        "angle": [*_AS_PYDDM, _scaled_by_noise("collapse", "t")],
    },
    "dmcfun": {
        "dmc": [  # in milliseconds, so the noise is that of one millisecond
            Entry("v", "drc", lambda p: p[NOISE] / math.sqrt(1000)),
            Entry("a", "bnds", lambda p: 0.5 * p[NOISE] * math.sqrt(1000)),
            Entry("amplitude", "amp", lambda p: p[NOISE] * math.sqrt(1000)),
            Entry("tau", "tau", lambda p: 1000.0),
            *map(Entry, ("shape", "start_shape"), ("aaShape", "spShape")),
            Entry("t0", "resMean", lambda p: 1000.0),
            Entry("st", "resSD", lambda p: 1000 * _SD_OF_RANGE),
        ]
    },
}
_NOISES = {"ratcliff": 0.1, "dmcfun": 4.0}
_NOISE_NAMES = {"pyddm": "noise", "dmcfun": "sigm"}
# These say what kind of trial it is, and are no part of another tool's values.
_LEFT_OUT = {"lapse", "congruency"}
# What a set of values may leave out. A start point left out is midway.
_DEFAULTS = {"z": 0.5, "sv": 0.0, "sz": 0.0, "st": 0.0, "A": 0.0, "shape": 1.0}


def _entries(tool: str, family: str) -> list[Entry]:
    if tool not in _TOOLS:
        raise unknown("convention", tool, [OURS, *_TOOLS])
    if family not in _TOOLS[tool]:
        raise unknown(f"{tool} convention for the family", family, _TOOLS[tool])
    return _TOOLS[tool][family]


def _to_ours(given: Values, tool: str, family: str) -> Values:
    entries, noise = _entries(tool, family), _NOISE_NAMES.get(tool, NOISE)
    names = [entry.theirs for entry in entries] + [noise] * (tool not in ("hddm", "hssm"))
    for name in given.keys() - {*names}:
        raise unknown(f"{tool} parameter", name, names)
    known: dict[str, Any] = _DEFAULTS | {NOISE: given.get(noise, _NOISES.get(tool, 1.0))}
    for entry in (entry for entry in entries if entry.theirs in given):
        known[entry.ours] = (given[entry.theirs] - entry.offset(known)) / entry.scale(known)
    return {entry.ours: known[entry.ours] for entry in entries if entry.theirs in given}


def _from_ours(given: Values, tool: str, family: str) -> Values:
    entries = _entries(tool, family)
    for name in given.keys() - {entry.ours for entry in entries} - _LEFT_OUT:
        if name not in _DEFAULTS or np.any(given[name] != _DEFAULTS[name]):
            raise InputError(f"The {family} of {tool} has no counterpart of {name}.")
    known: dict[str, Any] = _DEFAULTS | given | {NOISE: _NOISES.get(tool, 1.0)}
    return {
        e.theirs: given[e.ours] * e.scale(known) + e.offset(known)
        for e in entries
        if e.ours in given
    }


def _converted(values: Values, source: str, target: str, family: str) -> Values:
    try:
        values = values if source == OURS else _to_ours(values, source, family)
        return values if target == OURS else _from_ours(values, target, family)
    except KeyError as error:
        raise InputError(f"Converting these values needs {error} too.") from None


def _of_fit(fit: Estimates, target: str) -> pd.DataFrame:
    """Each draw is converted before the mean is taken."""
    tables = []
    for i in fit._fitted:
        design, factors = fit._design(i), factor_table(fit.trials, [i])
        named = design.family.named(fit._cell_parameters(i, design, fit._thinned(_DRAWS)))
        values = _converted(named, OURS, target, design.family.name)
        cells, size = factors.iloc[np.unique(design.cell, True)[1]], max(map(len, named.values()))
        for element in range(size):
            keys = {ACCUMULATOR: fit.trials.responses[element]} if size > 1 else {}
            means = {name: x[element % len(x)].mean(axis=1) for name, x in values.items()}
            tables.append(cells.assign(**keys, **means))
            tables[-1].insert(0, "participant", fit.people[i].participant, allow_duplicates=True)
    return pd.concat(tables, ignore_index=True)


def convert(values: Any, to: str = OURS, *, source: str = OURS, family: str = "ddm") -> Any:
    """Translate parameters from one tool's convention into another's.

    Args:
        values: A dict of numbers or arrays, a data frame with a column for each parameter, or a
            fit.
        to: `"choicefit"`, `"ratcliff"`, `"rtdists"`, `"hddm"`, `"hssm"`, `"emc2"`, `"pyddm"` or
            `"dmcfun"`.
        source: The convention that `values` are in, from the same list.
        family: The family that they belong to. A fit knows its family.

    Returns:
        A dict for a dict, and a data frame for a data frame. A fit gives a data frame with the
            posterior mean for each participant and cell.

    Examples:
        >>> import choicefit as cf
        >>> cf.convert({"a": 2.0, "z": 0.25, "t0": 0.5, "st": 0.25}, "rtdists")
        {'a': 2.0, 'z': 0.5, 'st0': 0.25, 't0': 0.375}
    """
    source, to = str(source).lower(), str(to).lower()
    if isinstance(values, Estimates):
        return _of_fit(values, to)
    if not isinstance(values, Mapping | pd.DataFrame):
        raise InputError(
            f"values must be a dict, a data frame or a fit, not {type(values).__name__}."
        )
    try:
        given = {str(name): np.asarray(values[name], dtype=float) for name in values}
    except (TypeError, ValueError) as error:
        raise InputError(f"Give only the parameters, as numbers: {error}") from None
    result = _converted(given, source, to, get_family(family).name)
    if isinstance(values, pd.DataFrame):
        return pd.DataFrame(result, values.index)
    return {name: np.asarray(x).tolist() if np.ndim(x) == 0 else x for name, x in result.items()}

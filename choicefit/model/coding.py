"""The terms of a `~` formula as a matrix from free coefficients to link-scale values."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import linalg

from choicefit.compiled import Array
from choicefit.data.labels import text
from choicefit.data.limits import MOST_VALUES
from choicefit.errors import InputError
from choicefit.families.parameter import CRITERION
from choicefit.model.formulas import Term, covariates_in, factors_in

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Block:
    """The values that a formula reports for its intercepts, or for one of its slopes."""

    columns: list[str]
    conditions: list[list[str]]
    matrix: Array
    """(conditions, coefficients), on the link scale."""
    is_slope: bool


@dataclass(frozen=True)
class Coding:
    """The link-scale value in each row is `(matrix @ coefficients)[index]`."""

    matrix: Array
    index: Array
    names: list[list[str]]
    """What each coefficient is."""
    is_effect: list[bool]
    """Whether a coefficient's prior is a normal around zero, and not the parameter's prior."""
    blocks: list[Block]

    def zero_at(self, rows: Array) -> "Coding":
        """The coding in which these rows of `matrix` are zero. Each uses up one coefficient."""
        basis, kept = np.eye(len(self.names)), list(range(len(self.names)))
        for row in self.matrix[rows]:
            left = row @ basis
            if (used := np.flatnonzero(np.abs(left) > _ROUNDING)).size:
                pivot = used[0]
                basis = np.delete(basis - np.outer(basis[:, pivot], left / left[pivot]), pivot, 1)
                del kept[pivot]

        def rest(matrix: Array) -> Array:
            return np.where(np.abs(product := matrix @ basis) > _ROUNDING, product, 0.0)

        names, is_effect = [self.names[i] for i in kept], [self.is_effect[i] for i in kept]
        blocks = [replace(block, matrix=rest(block.matrix)) for block in self.blocks]
        return Coding(rest(self.matrix), self.index, names, is_effect, blocks)

    def criterion_sets(self) -> list[list[int]]:
        """The coefficients that are values of successive criteria, for each set of criteria."""
        sets: dict[tuple[str, ...], list[int]] = {}
        for i, name in enumerate(self.names):
            others = tuple(part for part in name if not part.startswith(f"{CRITERION}="))
            if not self.is_effect[i] and len(others) < len(name):
                sets.setdefault(others, []).append(i)
        return list(sets.values())


def group(rows: pd.DataFrame, columns: list[str]) -> tuple[Array, Array]:
    """Each row's combination of `columns`, numbered in sorted order, and each one's first row."""
    index, size = np.zeros(len(rows), dtype=np.int64), 1
    for column in columns:
        codes, levels = pd.factorize(rows[column], sort=True)
        if size > len(rows):  # numbering afresh keeps the index from overflowing
            index, size = np.unique(index, return_inverse=True)[1], len(rows)
        index, size = index * len(levels) + codes, size * len(levels)
    index = pd.factorize(index, sort=True)[0]
    first = np.full(index.max(initial=-1) + 1, len(rows))
    np.minimum.at(first, index, np.arange(len(rows)))
    return index, first


def conditions(rows: pd.DataFrame, columns: list[str], chosen: Array) -> list[list[str]]:
    """The `column=label` pairs of each chosen row."""
    labels = {column: rows[column].to_numpy()[chosen] for column in columns}
    return [[f"{c}={text(labels[c][i])}" for c in columns] for i in range(len(chosen))]


def _indicators(rows: pd.DataFrame, columns: list[str]) -> tuple[Array, Array]:
    index, first = group(rows, columns)
    if first.size > MOST_VALUES:
        raise InputError(
            f"{' * '.join(columns)} has {first.size} levels for one person, and the limit is "
            f"{MOST_VALUES} free values. For a number, use linear(...)."
        )
    return np.eye(first.size)[index], first


def _factor_columns(
    rows: pd.DataFrame, terms: list[list[str]]
) -> tuple[Array, list[list[str]], list[bool]]:
    """Columns, names and effect flags for a sum of interactions of factors.

    One interaction gets a value for each of its cells. A sum gets a grand value, or one for each
    criterion, and orthonormal contrasts, so that the prior treats all levels alike.
    """
    if len(terms) == 1:
        matrix, first = _indicators(rows, terms[0])
        return matrix, conditions(rows, terms[0], first), [False] * first.size
    base = [CRITERION] if any(CRITERION in term for term in terms) else []
    matrix, first = _indicators(rows, base)
    parts, names = [matrix], [name or ["overall"] for name in conditions(rows, base, first)]
    grand = len(names)
    for i, term in enumerate(terms):
        matrix, first = _indicators(rows, term)
        shared = [[column for column in term if column in other] for other in (base, *terms[:i])]
        covered = np.hstack([_indicators(rows.iloc[first], columns)[0] for columns in shared])
        parts.append(matrix @ linalg.null_space(covered.T))
        names += [[f"effect of {':'.join(term)}"]] * parts[-1].shape[1]
    return np.hstack(parts), names, [i >= grand for i in range(len(names))]


def _by_slope(terms: tuple[Term, ...]) -> dict[tuple[str, ...], list[list[str]]]:
    """For the intercept () and each product of slopes, the largest interactions of factors."""
    groups: dict[tuple[str, ...], list[list[str]]] = {}
    for term in sorted(terms, key=len, reverse=True):
        found = groups.setdefault(tuple(sorted(covariates_in(term))), [])
        factors = factors_in(term)
        if not any(set(factors) <= set(other) for other in found):
            found.append(factors)
    return dict(sorted(groups.items(), key=lambda item: len(item[0])))


def code(terms: tuple[Term, ...], rows: pd.DataFrame, weights: Array) -> Coding:
    """Code `terms` over `rows`, which stand for `weights` trials each."""
    groups = _by_slope(terms)
    index, first = group(rows, list(dict.fromkeys(v.name for term in terms for v in term)))
    rows, weights = rows.iloc[first], np.bincount(index, weights)
    intercepts = groups.get((), [])
    factors, scaled, centres, sds = [], [], [], []
    names: list[list[str]] = []
    is_effect: list[bool] = []
    for slopes, interactions in groups.items():
        matrix, labels, effects = _factor_columns(rows, interactions)
        x = rows[list(slopes)].to_numpy(float).prod(axis=1)
        mean = np.average(x, weights=weights)
        sd = np.sqrt(np.average((x - mean) ** 2, weights=weights)) if np.ptp(x) else 1.0
        # Centring puts the prior on the value at the covariate's mean. It leaves the model as it
        # is only where the intercepts can absorb it.
        absorbed = all(any(set(i) <= set(j) for j in intercepts) for i in interactions)
        centre = mean if slopes and absorbed else 0.0
        factors.append(matrix)
        scaled.append(matrix * ((x - centre) / sd)[:, None])
        centres.append(centre)
        sds.append(sd)
        names += [[*label, *(f"linear({s})" for s in slopes)] for label in labels]
        is_effect += [effect or bool(slopes) for effect in effects]

    blocks = []
    for g, (slopes, interactions) in enumerate(groups.items()):
        columns = list(dict.fromkeys(column for term in interactions for column in term))
        chosen = group(rows, columns)[1]
        # A slope is reported per unit of its column, and an intercept where the columns are zero.
        shares = [(h == g) - (not slopes) * centres[h] for h in range(len(groups))]
        matrix = np.hstack(
            [f[chosen] * s / sd for f, s, sd in zip(factors, shares, sds, strict=True)]
        )
        suffix = [f"linear({s})" for s in slopes]
        labels = [label + suffix for label in conditions(rows, columns, chosen)]
        blocks.append(Block(columns, labels, matrix, bool(slopes)))
    return Coding(np.hstack(scaled), index, names, is_effect, blocks)

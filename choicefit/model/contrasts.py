"""A formula's coefficients as a person's level plus their effects, as in analysis of variance."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import linalg

from choicefit.compiled import Array
from choicefit.model.coding import Block
from choicefit.model.steps import Free

_ROUNDING = 1e-9


class Contrasts(NamedTuple):
    """The level of a parameter, or one of its main effects, interactions or slopes."""

    name: str
    basis: Array
    """(the step's coefficients, contrasts). The contrasts are orthogonal over the conditions, and
    so scaled that an SD of 1 for each gives the average condition a variance of 1."""


def _slopes(parts: list[str]) -> list[str]:
    return [part for part in parts if part.startswith("linear(")]


def _factor_sets(step: Free, block: Block) -> list[tuple[str, ...]]:
    """Every set of factors that interact in the block, from the empty one up."""
    found: set[tuple[str, ...]] = {()}
    for term in step.rule.terms:
        slopes = sorted(f"linear({v.name})" for v in term if v.kind == "linear")
        if slopes == sorted(_slopes(block.conditions[0])):
            factors = sorted({v.name for v in term if v.kind != "linear"})
            found |= {x for size in range(len(factors)) for x in combinations(factors, size + 1)}
    return sorted(found)


def _of_block(step: Free, block: Block) -> list[Contrasts]:
    """Each term takes the directions that simpler terms have left, whatever the levels' order."""
    names, slopes = step.coding.names, _slopes(block.conditions[0])
    own = np.array([_slopes(name) == slopes for name in names])
    free = np.abs(block.matrix[:, own]).max(axis=1, initial=0) > 0  # a reference cell is not
    if not free.any():
        return []
    matrix, conditions = block.matrix[free][:, own], np.array(block.conditions, dtype=str)[free]
    matrix = matrix / np.abs(matrix).max() if block.is_slope else matrix  # per SD of the column

    def indicators(factors: tuple[str, ...]) -> Array:
        levels = conditions[:, [block.columns.index(name) for name in factors]].tolist()
        return np.array(
            [[x == y for y in dict.fromkeys(map(tuple, levels))] for x in map(tuple, levels)]
        )

    terms = {factors: indicators(factors) for factors in _factor_sets(step, block)}
    left, result = linalg.orth(matrix), []
    # A nested factor has more levels than the one that it is nested in, and so comes after it.
    for factors in sorted(terms, key=lambda x: (len(x), terms[x].shape[1])):
        if not left.size:
            break
        axes, sizes, _ = np.linalg.svd(left.T @ terms[factors])
        taken, left = np.hsplit(left @ axes, [int((sizes > _ROUNDING).sum())])
        if count := taken.shape[1]:
            basis = np.zeros((len(names), count))
            basis[own] = np.linalg.lstsq(matrix, taken * np.sqrt(len(matrix) / count))[0]
            term = ":".join([*factors, *slopes])
            result.append(Contrasts(f"effect of {term}" if term else "level", basis))
    return result


def level_and_effects(step: Free) -> list[Contrasts]:
    """Contrasts that together span the step's coefficients."""
    return [found for block in step.coding.blocks for found in _of_block(step, block)]

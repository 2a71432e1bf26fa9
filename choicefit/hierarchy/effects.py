"""A person's level and effects, and the effects of columns that differ only between people."""

import math
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.model.coding import Block, code, group
from choicefit.model.design import Design
from choicefit.model.formulas import Formula, Term, covariates_in, factors_in
from choicefit.model.parameter_map import Free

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
        slopes = sorted(f"linear({name})" for name in covariates_in(term))
        if slopes == sorted(_slopes(block.conditions[0])):
            factors = sorted(factors_in(term))
            found |= {x for size in range(len(factors)) for x in combinations(factors, size + 1)}
    return sorted(found)


def _of_block(step: Free, block: Block) -> list[Contrasts]:
    """Each term takes the directions that simpler terms have left, whatever the levels' order."""
    names, slopes = step.coding.names, _slopes(block.conditions[0])
    in_block = np.array([_slopes(name) == slopes for name in names])
    free = np.abs(block.matrix[:, in_block]).max(axis=1, initial=0) > 0  # a reference cell is not
    if not free.any():
        return []
    matrix, conditions = block.matrix[free][:, in_block], np.array(block.conditions, str)[free]
    matrix = matrix / np.abs(matrix).max() if block.is_slope else matrix  # per SD of the column

    def indicators(factors: tuple[str, ...]) -> Array:
        levels = [*map(tuple, conditions[:, [block.columns.index(name) for name in factors]])]
        return np.array([[x == y for y in dict.fromkeys(levels)] for x in levels])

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
            basis[in_block] = np.linalg.lstsq(matrix, taken * np.sqrt(len(matrix) / count))[0]
            term = ":".join([*factors, *slopes])
            result.append(Contrasts(f"effect of {term}" if term else "level", basis))
    return result


def level_and_effects(step: Free) -> list[Contrasts]:
    """Contrasts that together span the step's coefficients."""
    return [found for block in step.coding.blocks for found in _of_block(step, block)]


def traits_of(rules: list[Formula], factors: pd.DataFrame, person: Array) -> pd.DataFrame:
    """A row for each person, with the formulas' columns that are constant within everyone."""
    variables = [v for rule in rules for v in rule.variables if v.name in factors]
    people = factors[list(dict.fromkeys(v.name for v in variables))].groupby(person)
    traits = people.first().loc[:, people.nunique().max() == 1]
    traits = traits.loc[:, traits.nunique() > 1]
    for v in variables:
        if v.name in traits and v.kind != "linear" and traits[v.name].is_unique:
            raise InputError(
                f"Each participant has a different {v.name}, so it forms no groups. Leave it out "
                "of the formulas: every participant has their own values anyway."
            )
    return traits


def _split(term: Term, traits: pd.DataFrame) -> tuple[Term, Term]:
    """The variables that differ between people, in a fixed order, and the others."""
    between = sorted((v for v in term if v.name in traits), key=lambda v: v.name)
    return tuple(between), tuple(v for v in term if v.name not in traits)


def within(rule: Formula, traits: pd.DataFrame) -> Formula:
    """The rule for one person: without the `traits`."""
    return replace(rule, terms=tuple(dict.fromkeys(_split(t, traits)[1] for t in rule.terms)))


@dataclass(frozen=True)
class Effect:
    """How an interaction of traits moves the expected coefficients of one step."""

    step: Free
    term: Term
    known: list[Term]
    """Simpler interactions, from the intercept on, that already have effects."""
    contrasts: Array
    """From the columns of `known` and `term` to those that `term` adds."""
    directions: Array
    """(directions, the step's coefficients)."""

    @property
    def size(self) -> int:
        return self.contrasts.shape[1] * len(self.directions)

    def loadings(self, traits: pd.DataFrame, shifted: tuple[str, ...] | None = None) -> Array:
        """(size, people). With `shifted`, covariates are at their means, or one unit above."""
        raw = np.hstack([_columns(term, traits, shifted) for term in (*self.known, self.term)])
        return (raw @ self.contrasts).T.repeat(len(self.directions), axis=0)


def _columns(term: Term, traits: pd.DataFrame, shifted: tuple[str, ...] | None = None) -> Array:
    """The design matrix (people, levels) of one interaction of traits."""
    index, first = group(traits, factors_in(term))
    columns = np.eye(first.size)[index]
    for name in covariates_in(term):
        x = traits[name].to_numpy(float)
        columns *= (x - x.mean() if shifted is None else 0 * x + (name in shifted))[:, None]
    return columns


def _directions(step: Free, terms: list[Term], table: pd.DataFrame) -> Array:
    """A basis of the changes in a step's coefficients that these within-person terms can make."""
    wanted = code(tuple(terms), table.iloc[step.rows], np.ones(step.rows.size))
    matrix = step.coding.matrix[step.coding.index]
    basis = linalg.orth(np.linalg.lstsq(matrix, wanted.matrix[wanted.index])[0], _ROUNDING)
    basis[np.abs(basis) < _ROUNDING] = 0
    return basis.T / np.linalg.norm(basis, axis=1).max(initial=_ROUNDING)


def effects_on(step: Free, rule: Formula, design: Design, traits: pd.DataFrame) -> list[Effect]:
    """The effects that `rule` gives the traits. `step` is the rule within a person."""
    parts: dict[Term, list[Term]] = {}
    for between, rest in (_split(term, traits) for term in rule.terms):
        parts.setdefault(between, []).append(rest)
    effects: list[Effect] = []
    for term in sorted(filter(None, parts), key=len):
        if not (directions := _directions(step, parts[term], design.table)).size:
            continue
        known = [()] + [
            e.term
            for e in effects
            if set(e.term) < set(term)
            and np.linalg.matrix_rank(np.vstack([e.directions, directions])) == len(e.directions)
        ]
        simpler, new = np.hstack([_columns(t, traits) for t in known]), _columns(term, traits)
        explained = np.linalg.lstsq(simpler, new)[0]
        _, sizes, axes = np.linalg.svd(new - simpler @ explained, full_matrices=False)
        kept = sizes > _ROUNDING * np.abs(new).max()
        # As within a person: orthonormal contrasts of a factor, and a slope for each SD.
        scaled = axes[kept].T / sizes[kept] * math.sqrt(len(traits) / new.shape[1])
        effects.append(Effect(step, term, known, np.r_[-explained @ scaled, scaled], directions))
    return effects


def slope(effect: Effect, traits: pd.DataFrame, covariates: tuple[str, ...]) -> Array:
    """The change in an effect's loadings for each unit of the product of `covariates`."""
    subsets = (s for n in range(len(covariates) + 1) for s in combinations(covariates, n))
    signed = [(-1) ** (len(covariates) - len(s)) * effect.loadings(traits, s) for s in subsets]
    return np.asarray(np.sum(signed, axis=0))

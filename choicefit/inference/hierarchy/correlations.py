"""The population's correlations between the values that a fit reports."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations

import numpy as np
from numpy.polynomial import hermite_e, polynomial
from scipy import linalg, special

from choicefit.compiled import Array
from choicefit.inference.hierarchy.moments import LINK_MEAN, LINK_SD, NODES, SD, WEIGHTS
from choicefit.inference.hierarchy.result import GroupFit, draws_of, effects_behind
from choicefit.inference.person import PersonFit
from choicefit.model.outputs import Label
from choicefit.model.pooling import Pooling

# Enough terms of Mehler's series for a lognormal value whose log has an SD of 3.
_DEGREE = 24
_HERMITE = (hermite_e.hermevander(NODES, _DEGREE) / np.sqrt(special.factorial(range(_DEGREE + 1))))[
    :, 1:
]


def _series(pooling: Pooling, group: GroupFit, label: Label) -> Array:
    """A free value as Hermite polynomials (degree, draws) of its normal score, scaled to SD 1.

    Where there are groups, it is taken at the average of their means.
    """
    link = pooling.design.outputs.each[pooling.design.labels.index(label)].link
    traits = pooling.traits.columns
    mean, sd = (
        group.values[
            :, [x.statistic == statistic and x.is_of(label, traits) for x in group.names]
        ].mean(axis=1)
        for statistic in (LINK_MEAN, LINK_SD)
    )
    with np.errstate(over="ignore"):
        terms = (link.inverse(mean[:, None] + sd[:, None] * NODES) * WEIGHTS) @ _HERMITE
    return np.asarray(terms.T / np.linalg.norm(terms, axis=1))


def _of_sample(first: Array, second: Array, freedom: int, rng: np.random.Generator) -> Array:
    """For each draw of people's residuals (people, draws), one draw of their correlation.

    This is Fisher's (1930) fiducial distribution, whose intervals are exact for a normal sample.
    """
    r = (first * second).sum(axis=0) / np.sqrt((first**2).sum(axis=0) * (second**2).sum(axis=0))
    spread, (own, other) = (
        np.sqrt(np.maximum(1 - r * r, 0)),
        np.sqrt(rng.chisquare([[freedom - 1], [freedom]], (2, r.size))),
    )
    slope = r * own + spread * rng.standard_normal(r.size)
    return np.asarray(slope / np.hypot(slope, spread * other))


def correlations(
    pooling: Pooling, people: list[PersonFit], group: GroupFit, link: bool, seed: int
) -> Iterator[tuple[Label, Label, Array]]:
    """Each pair of values in which people differ, with the draws of its correlation."""
    assert group.correlations is not None
    column = {frozenset(pair): j for j, pair in enumerate(combinations(group.correlated, 2))}
    labels = dict.fromkeys(label for person in people for label in person.labels)
    has = {label: np.array([label in person.labels for person in people]) for label in labels}
    series = cache(lambda label: _series(pooling, group, label))

    def residuals(*own: Label) -> tuple[list[Array], int]:
        """What groups and covariates leave of these values, and the degrees of freedom."""
        members = np.flatnonzero(np.all([has[label] for label in own], axis=0))
        if not members.size:
            return [], 0
        effects = effects_behind(pooling, {label.parameter for label in own})
        traits = np.vstack([np.ones(len(people)), *(x.loadings(pooling.traits) for x in effects)])
        basis = linalg.orth(traits[:, members].T)
        values = (draws_of(people, label, members) for label in own)
        return [x - basis @ (basis.T @ x) for x in values], members.size - basis.shape[1]

    def differs(label: Label) -> bool:
        """Whether it has an SD, which a value that follows from shared ones does not."""
        return any(
            x.statistic == SD and x.is_of(label, pooling.traits.columns) for x in group.names
        )

    for pair in combinations(filter(differs, labels), 2):
        if (j := column.get(frozenset(pair))) is not None:
            linked = group.correlations[:, j].astype(float)
            if not link:
                terms = series(pair[0]) * series(pair[1])
                linked = (linked * polynomial.polyval(linked, terms, tensor=False)).clip(-1, 1)
            yield *pair, linked
        elif (found := residuals(*pair))[1] > 1:
            rng = np.random.default_rng([seed, *f"{pair[0]} {pair[1]}".encode()])
            yield *pair, _of_sample(found[0][0], found[0][1], found[1], rng)

"""A smooth map onto the positions that keep to the family's linear constraints.

Many people can press against constraints at once, as when a rating is so rare that two criteria
nearly meet. A trajectory of them all would then seldom end with everyone inside. So a coordinate
that has a limit is moved until its distance from that limit is

    softness × softplus(u / softness),

where u is the distance that it had, of either sign. Well inside the limit, that changes nothing.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, routine
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.linalg import dot

_PROBES, _STEP, _DECIMALS = 300, 1e-3, 6


def _planes(hierarchy: HierarchicalDesign) -> list[tuple[int, Array]]:
    """Each limited coordinate, with a row (normal, offset) whose product with (x, 1) is positive.

    Besides the order of criteria, these are the constraints that are linear in the logs, or are so
    in pieces. A linear piece shows itself by giving many probes the same tangent plane.
    """
    design, size = hierarchy.design, hierarchy.design.dimension
    axes = np.eye(size, size + 1)
    found = [
        (int(j), sign * (axes[[j]] - axes[[i]]))
        for sign, members in design.scoring.ordered
        for i, j in pairwise(members)
    ]
    probes = hierarchy.place(np.random.default_rng(0).normal(size=(_PROBES, size)))
    points = probes[:, None] + _STEP * np.eye(size + 1, size, -1)
    named = design.family.named(design.parameter_map.values(points.reshape(-1, size).T))
    for rule in design.family.constraints:
        if rule.sign != "<=":
            continue
        ratios = np.log(rule.limit(named) / named[rule.parameter]).reshape(-1, _PROBES, size + 1)
        normals = (ratios[..., 1:] - ratios[..., :1]) / _STEP
        tangents = np.dstack([normals, ratios[..., 0] - np.vecdot(normals, probes)])
        own = np.array([label.parameter == rule.parameter for label in design.free])
        for each, slacks in zip(tangents.round(_DECIMALS) + 0.0, ratios[..., 0], strict=True):
            rows, counts = np.unique(each, axis=0, return_counts=True)
            for row in rows[(counts > 2) & np.isfinite(rows).all(axis=1)]:
                places, holds = (
                    np.flatnonzero(own * row[:-1]),
                    probes @ row[:-1] + row[-1] > slacks - 1e-4,
                )
                if places.size == 1 and row[places[0]] == -1 and holds.all():
                    found.append((int(places[0]), row[None]))
    return found


class Limits(NamedTuple):
    """A limit is the nearest of some planes, each with a normal of ±1 along its coordinate."""

    coordinates: Array
    """That of each limit, in rising order."""
    edges: Array
    """Where each limit's planes start, and the last one's end."""
    normals: Array
    offsets: Array

    @classmethod
    def of(cls, hierarchy: HierarchicalDesign) -> "Limits":
        """A shared value stays as it is, since it may not move for one person alone."""
        with np.errstate(all="ignore"):
            planes = [(j, row) for j, row in _planes(hierarchy) if not hierarchy.shared[j]]
        limited = np.array([j for j, _ in planes], int)
        # The map is triangular only if a limit depends on no limited coordinate after its own.
        rows = [[j, *row] for j, (row,) in planes if not row[limited[limited > j]].any()]
        table = np.unique(np.reshape(rows, (-1, hierarchy.design.dimension + 2)), axis=0)
        coordinates, firsts = np.unique(table[:, 0].astype(int), return_index=True)
        return cls(
            coordinates, np.r_[firsts, len(table)], table[:, 1:-1].copy(), table[:, -1].copy()
        )

    def slacks(self, positions: Array) -> Array:
        """(..., limits): how far inside each limit the positions are."""
        return np.minimum.reduceat(positions @ self.normals.T + self.offsets, self.edges[:-1], -1)

    def freed(self, positions: Array, softness: Array) -> Array:
        """The inverse of `soften`, for (chains, people, dimension)."""
        moves = softness * np.log(-np.expm1(-np.maximum(self.slacks(positions) / softness, 1e-12)))
        free = positions.copy()
        free[..., self.coordinates] += self.normals[self.edges[:-1], self.coordinates] * moves
        return free


@routine
def soften(limits: Limits, softness: Array, x: Array, slacks: Array, nearest: Array) -> None:
    """Move x inside its limits. Write each u / softness, and the plane that gave it.

    The log of the map's Jacobian is the sum of the log sigmoids of those `slacks`.
    """
    for k, j in enumerate(limits.coordinates):
        slacks[k], nearest[k] = math.inf, limits.edges[k]
        for plane in range(limits.edges[k], limits.edges[k + 1]):
            slack = (dot(limits.normals[plane], x, x.size) + limits.offsets[plane]) / softness[k]
            if slack < slacks[k]:
                slacks[k], nearest[k] = slack, plane
        move = max(-slacks[k], 0.0) + math.log1p(math.exp(-abs(slacks[k])))
        x[j] += limits.normals[nearest[k], j] * softness[k] * move


@routine
def pull_back(
    limits: Limits, softness: Array, gradient: Array, slacks: Array, nearest: Array
) -> None:
    """Turn a log density's `gradient` after `soften` into that before it, Jacobian included."""
    for k in range(slacks.size - 1, -1, -1):
        plane, j = nearest[k], limits.coordinates[k]
        by_slack = (1 / softness[k] - limits.normals[plane, j] * gradient[j]) / (
            1 + math.exp(slacks[k])
        )
        for i in range(gradient.size):
            gradient[i] += by_slack * limits.normals[plane, i]

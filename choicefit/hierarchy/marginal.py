"""A long move of all group parameters at once, proposed with the people integrated out.

With normal sites for likelihoods, the group parameters' posterior has a closed form, on which Gibbs
steps are cheap. Their end point is the proposal. Everyone keeps their latent noise and so moves
along, and the exact likelihood accepts or refuses (a surrogate transition; Liu 2001, section 9.4).

The sites' errors add up over people. So each person first gets a noisy observation of their own
position, as an auxiliary variable. It is most precise in the directions in which their site is
worst, and so shortens the move just there (compare Titsias & Papaspiliopoulos 2018).
"""

import math
from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array, kernel
from choicefit.hierarchy import gibbs
from choicefit.hierarchy.linalg import cholesky, solve_lower
from choicefit.hierarchy.moves import Chains, Target
from choicefit.hierarchy.population import Density, Group
from choicefit.hierarchy.reparameterisation import Auxiliary, Frame, Sites

Generator = np.random.Generator

# Gibbs sweeps in a move, for each root of the slowness; and their limits.
_SWEEPS, _FEWEST_SWEEPS, _MOST_SWEEPS = 0.7, 2, 10
# Along an axis on which a person's trials say this many times what the population does, centred
# steps mix well enough.
_WELL_MEASURED = 10.0
# A contrast lies on a ridge if following that makes it so many times less precise.
_TRADE_OFF = 1.5


def information(group: Group, precision: Array) -> Array:
    """The precision that people's sites give the centres and effects, if everyone moves along."""
    loadings, directions = group.model.loadings, group.model.directions
    return np.asarray(
        np.einsum("ki,li,ikl->kl", loadings, loadings, directions @ precision @ directions.T)
    )


@kernel
def _log_integrals(own: Array, precisions: Array, gradients: Array) -> Array:
    """For each chain, the sum of log ∫ exp(gradient · x - x' (own + precision) x / 2)."""
    (chains, people, size), totals = gradients.shape, np.zeros(len(gradients))
    root = np.empty((size, size))
    for chain, i in np.ndindex(chains, people):
        for j in range(size):
            for k in range(j + 1):
                root[j, k] = own[i, j, k] + precisions[chain, j, k]
        cholesky(root)
        solve_lower(root, gradients[chain, i])
        for j in range(size):
            totals[chain] += 0.5 * gradients[chain, i, j] ** 2 - math.log(root[j, j])
    return totals


def _axes(group: Group, precision: Array, covariance: Array) -> tuple[Array, Array]:
    """``axes`` and ``ridged`` of ``gibbs.Likelihoods``, for a usual precision of the contrasts."""
    root = np.linalg.solve(group.model.basis, np.linalg.cholesky(covariance))
    strengths, turns = np.linalg.eigh(root.T @ precision @ root)
    axes = root @ turns
    # A ridge is the regression of a person's other contrasts on one, under site and population.
    posterior = axes / (1 + strengths.clip(0)) @ axes.T
    ridges, variances = posterior / np.diag(posterior)[:, None], np.vecdot(root, root)
    poorly = np.diag(posterior) * (1 + _WELL_MEASURED) > variances
    easier = np.diag(precision) > _TRADE_OFF * np.vecdot(ridges @ precision, ridges)
    ridged = np.flatnonzero(poorly & easier & (group.priors.sizes[group.model.term] == 1))
    return np.vstack([axes[:, strengths < _WELL_MEASURED].T, ridges[ridged]]).copy(), ridged


class Surrogate(NamedTuple):
    """What the move has learnt from the chains."""

    normal: Sites
    """Sites without a warp."""
    errors: Array
    """For each person, a root of the covariance of the gradient of their site's error."""
    covariance: Array
    """A typical one of the population."""
    slowness: float


class Marginal:
    """The auxiliary variables' precisions grow with the square of ``shortening``."""

    def __init__(self, target: Target, sites: Sites, learnt: Surrogate, shortening: float) -> None:
        normal, errors, covariance = learnt.normal, shortening * learnt.errors, learnt.covariance
        self._target, self._sites, self._errors = target, sites, errors
        self._extra = errors @ errors.mT
        plain = np.linalg.inv(normal.precision + np.linalg.inv(covariance))
        self.strength = float(np.median(np.einsum("pjk,pjk->p", self._extra, plain))) / len(
            covariance
        )
        """The usual person's auxiliary precision, relative to that of their posterior."""
        sweeps = _SWEEPS * learnt.slowness**0.5 / (1 + self.strength)
        self._sweeps = int(np.clip(sweeps, _FEWEST_SWEEPS, _MOST_SWEEPS))
        self._precision, basis = normal.precision + self._extra, target.group.model.basis
        own = basis.T @ self._precision @ basis
        axes, ridged = _axes(target.group, np.median(own, axis=0), covariance)
        along = np.ascontiguousarray((own @ axes.T).transpose(2, 0, 1))
        joint = information(target.group, self._precision)
        self._data = gibbs.Likelihoods(own, joint, axes, along, ridged)
        self._at_zero = (
            normal.pull
            + np.matvec(normal.precision, normal.centre)
            + np.matvec(self._extra, sites.centre)
        )

    def _log_marginal(self, density: Density, pull: Array) -> Array:
        """Of the normal sites, whose gradient at zero is ``pull``, in each chain."""
        means, precisions = density.normals
        gradients = pull - np.matvec(self._precision, means)
        at_means = 0.5 * np.vecdot(pull + gradients, means).sum(axis=1)
        return np.asarray(
            at_means
            + _log_integrals(self._precision, precisions, gradients)
            + means.shape[1] * density.log_det
        )

    def _observed(self, positions: Array, extra: Auxiliary) -> Array:
        x = positions - self._sites.centre
        return np.asarray(np.vecdot(extra.pull - 0.5 * np.matvec(extra.precision, x), x))

    def move(self, chains: Chains, rng: Generator) -> float:
        """Returns the mean chance of acceptance."""
        group, x = self._target.group, chains.positions - self._sites.centre
        noise = np.matvec(self._errors, rng.standard_normal(x.shape))
        extra = Auxiliary(self._extra, np.matvec(self._extra, x) + noise)
        parameters, pull = chains.group.copy(), self._at_zero + extra.pull
        pulls = pull @ group.model.basis
        gibbs.update_marginally(group.priors, self._data, parameters, pulls, self._sweeps, rng)

        before, after = group.density(chains.group), group.density(parameters)
        old, new = (Frame.at(self._sites, x.normals, extra) for x in (before, after))
        latent, old_volumes = old.pull(chains.positions)
        positions, volumes = new.push(latent)
        gains = after(positions) + self._observed(positions, extra) + volumes
        gains -= before(chains.positions) + self._observed(chains.positions, extra) + old_volumes
        proposed = Chains(parameters, positions, self._target.experiment(positions))
        log_ratio = (gains + proposed.logliks - chains.logliks).sum(axis=1)
        log_ratio += self._log_marginal(before, pull) - self._log_marginal(after, pull)
        chains.accept(proposed, log_ratio, rng)
        return float(np.exp(np.minimum(np.nan_to_num(log_ratio, nan=-np.inf), 0)).mean())

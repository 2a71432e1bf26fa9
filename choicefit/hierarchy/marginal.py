"""A long move of all group parameters at once, proposed with the people integrated out.

With Gaussian likelihoods, the group parameters' posterior has a closed form, on which Gibbs steps
are cheap. Their end point is the proposal. Everyone keeps their latent noise and so moves along,
and the exact likelihood accepts or rejects (a surrogate transition; Liu 2001, section 9.4).

The approximations' errors add up over people. So each person first gets a noisy observation of
their position, as an auxiliary variable. It is most precise in the directions in which their
approximation is worst, and so shortens the move just there (compare Titsias & Papaspiliopoulos
2018).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from choicefit.compiled import Array, kernel
from choicefit.hierarchy import gibbs
from choicefit.hierarchy.linalg import cholesky, solve_lower
from choicefit.hierarchy.population import Density, Group
from choicefit.hierarchy.reparameterisation import Approximations, Auxiliary, Reparameterisation
from choicefit.hierarchy.target import Chains, Target
from choicefit.hierarchy.tuning import TUNING


def information(group: Group, precision: Array) -> Array:
    """The precision of the centres and effects if everyone, with this `precision`, moves along."""
    loadings, directions = group.model.loadings, group.model.directions
    each = directions @ precision @ directions.T
    return np.asarray(np.einsum("ki,li,ikl->kl", loadings, loadings, each))


@kernel
def _log_integrals(of_people: Array, of_chains: Array, gradients: Array) -> Array:
    """For each chain, the sum over people of log ∫ exp(gradient · x - x' P x / 2), plus a constant.

    P is the sum of the person's precision and the chain's.
    """
    (chains, people, size), totals = gradients.shape, np.zeros(len(gradients))
    root = np.empty((size, size))
    for chain, i in np.ndindex(chains, people):
        for j in range(size):
            for k in range(j + 1):
                root[j, k] = of_people[i, j, k] + of_chains[chain, j, k]
        cholesky(root)
        solve_lower(root, gradients[chain, i])
        for j in range(size):
            totals[chain] += 0.5 * gradients[chain, i, j] ** 2 - math.log(root[j, j])
    return totals


def _axes(group: Group, precision: Array, covariance: Array) -> tuple[Array, Array]:
    """`axes` and `ridged` of `gibbs.Likelihoods`, for a typical `precision` of the contrasts."""
    root = np.linalg.solve(group.model.basis, np.linalg.cholesky(covariance))
    eigenvalues, rotation = np.linalg.eigh(root.T @ precision @ root)
    axes = root @ rotation
    # A ridge is the regression of a person's other contrasts on one, in their posterior.
    posterior = axes / (1 + eigenvalues.clip(0)) @ axes.T
    ridges = posterior / np.diag(posterior)[:, None]
    uncertain = np.diag(posterior) * (1 + TUNING.well_measured) > np.vecdot(root, root)
    trades_off = np.diag(precision) > TUNING.trade_off * np.vecdot(ridges @ precision, ridges)
    ridged = np.flatnonzero(uncertain & trades_off & (group.priors.sizes[group.model.term] == 1))
    return np.vstack([axes[:, eigenvalues < TUNING.well_measured].T, ridges[ridged]]).copy(), ridged


class Surrogate(NamedTuple):
    """What the marginal move has learnt from the chains."""

    gaussians: Approximations
    """Approximations without a warp."""
    errors: Array
    """For each person, a root of the covariance of the gradient of their approximation's error."""
    covariance: Array
    """A typical covariance of the population."""
    variance_ratio: float
    """That of `JointProposal`, which says how slowly centred steps mix."""


class MarginalMove:
    """The surrogate transition.

    Args:
        target: The posterior.
        approximations: Those that define everyone's latent noise.
        surrogate: The Gaussian likelihoods on which the Gibbs steps run.
        scale: The auxiliary variables' precisions grow with its square, which shortens the move.
    """

    def __init__(
        self, target: Target, approximations: Approximations, surrogate: Surrogate, scale: float
    ) -> None:
        gaussians, errors, covariance, variance_ratio = surrogate
        self._target, self._approximations, self._errors = target, approximations, scale * errors
        self._extra = extra = self._errors @ self._errors.mT
        posterior = np.linalg.inv(gaussians.precision + np.linalg.inv(covariance))
        traces = np.einsum("pjk,pjk->p", extra, posterior)
        self.damping = float(np.median(traces)) / len(covariance)
        """The median person's auxiliary precision, relative to that of their posterior."""
        sweeps = TUNING.gibbs_sweeps_factor * variance_ratio**0.5 / (1 + self.damping)
        self._sweeps = int(np.clip(sweeps, *TUNING.gibbs_sweeps))
        self._precision, basis = gaussians.precision + extra, target.group.model.basis
        of_contrasts = basis.T @ self._precision @ basis
        axes, ridged = _axes(target.group, np.median(of_contrasts, axis=0), covariance)
        along = np.ascontiguousarray((of_contrasts @ axes.T).transpose(2, 0, 1))
        of_means = information(target.group, self._precision)
        self._data = gibbs.Likelihoods(of_contrasts, of_means, axes, along, ridged)
        self._at_zero = gaussians.gradient + np.matvec(gaussians.precision, gaussians.centre)
        self._at_zero += np.matvec(extra, approximations.centre)

    def _log_marginal(self, density: Density, at_zero: Array) -> Array:
        """The surrogate's marginal likelihood in each chain, given its gradients `at_zero`."""
        means, precisions = density.normals
        gradients = at_zero - np.matvec(self._precision, means)
        at_means = 0.5 * np.vecdot(at_zero + gradients, means).sum(axis=1)
        integrals = _log_integrals(self._precision, precisions, gradients)
        return np.asarray(at_means + integrals + means.shape[1] * density.log_det)

    def __call__(self, chains: Chains, rng: Generator) -> float:
        """Move the `chains` in place. Returns their mean probability of acceptance."""
        (likelihood, group), centre = self._target, self._approximations.centre
        x = chains.positions - centre
        noise = np.matvec(self._errors, rng.standard_normal(x.shape))
        auxiliary = Auxiliary(self._extra, np.matvec(self._extra, x) + noise)
        parameters, at_zero = chains.group.copy(), self._at_zero + auxiliary.gradient
        gradients = at_zero @ group.model.basis
        gibbs.update_marginally(group.priors, self._data, parameters, gradients, self._sweeps, rng)

        before, after = group.density(chains.group), group.density(parameters)
        old = Reparameterisation.at(self._approximations, before.normals, auxiliary)
        new = Reparameterisation.at(self._approximations, after.normals, auxiliary)
        latent, old_jacobians = old.inverse(chains.positions)
        positions, new_jacobians = new.forward(latent)
        logliks = likelihood(positions)
        gains = logliks + after(positions) + auxiliary(positions - centre) + new_jacobians
        gains -= chains.logliks + before(chains.positions) + auxiliary(x) + old_jacobians
        # The proposal is reversible for the surrogate posterior, so the priors cancel.
        hastings = self._log_marginal(before, at_zero) - self._log_marginal(after, at_zero)
        log_ratio = gains.sum(axis=1) + hastings
        chains.metropolis(Chains(parameters, positions, logliks), log_ratio, rng)
        return float(np.exp(np.minimum(np.nan_to_num(log_ratio, nan=-np.inf), 0)).mean())

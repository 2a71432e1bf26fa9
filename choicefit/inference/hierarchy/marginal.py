"""A long move of all group parameters at once, proposed with the people integrated out.

With normal sites for likelihoods, the group parameters' posterior has a closed form, on which Gibbs
steps are cheap. Their end point is the proposal. Everyone keeps their latent noise and so moves
along, and the exact likelihood accepts or refuses (a surrogate transition; Liu 2001, section 9.4).

The sites' errors add up over people. So each person first gets a noisy observation of their own
position, as an auxiliary variable. It is most precise in the directions in which their site is
worst, and so shortens the move just there (compare Titsias & Papaspiliopoulos 2018).
"""

from typing import NamedTuple

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.hierarchy import gibbs
from choicefit.inference.hierarchy.frames import Auxiliary, Frame, Sites
from choicefit.inference.hierarchy.group import Density, Group
from choicefit.inference.hierarchy.moves import Chains, Target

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
        self._target, self._sites, self._normal, self._errors = target, sites, normal, errors
        sweeps = _SWEEPS * learnt.slowness**0.5 / max(shortening, 1.0)
        self._sweeps = int(np.clip(sweeps, _FEWEST_SWEEPS, _MOST_SWEEPS))
        self._extra = errors @ errors.mT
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

    def _frame(self, density: Density, extra: Auxiliary) -> tuple[Frame, Array]:
        """Everyone's coordinates, and the log marginal likelihood of the normal sites."""
        frame = Frame.at(self._sites, density.normals, extra)
        moved = extra.pull - np.matvec(extra.precision, self._normal.centre - self._sites.centre)
        masses = Frame.at(self._normal, density.normals, extra._replace(pull=moved), 1).log_masses
        return frame, masses.sum(axis=1) + frame.log_masses.shape[1] * density.log_det

    def _observed(self, positions: Array, extra: Auxiliary) -> Array:
        x = positions - self._sites.centre
        return np.asarray(np.vecdot(extra.pull - 0.5 * np.matvec(extra.precision, x), x))

    def move(self, chains: Chains, rng: Generator) -> float:
        """Returns the share accepted."""
        group, x = self._target.group, chains.positions - self._sites.centre
        noise = np.matvec(self._errors, rng.standard_normal(x.shape))
        extra = Auxiliary(self._extra, np.matvec(self._extra, x) + noise)
        parameters, pulls = chains.group.copy(), (self._at_zero + extra.pull) @ group.model.basis
        gibbs.update_marginally(group.priors, self._data, parameters, pulls, self._sweeps, rng)

        before, after = group.density(chains.group), group.density(parameters)
        (old, old_mass), (new, new_mass) = self._frame(before, extra), self._frame(after, extra)
        latent, old_volumes = old.pull(chains.positions)
        positions, volumes = new.push(latent)
        gains = after(positions) + self._observed(positions, extra) + volumes
        gains -= before(chains.positions) + self._observed(chains.positions, extra) + old_volumes
        proposed = Chains(parameters, positions, self._target.experiment(positions))
        log_ratio = (gains + proposed.logliks - chains.logliks).sum(axis=1) + old_mass - new_mass
        return float(chains.accept(proposed, log_ratio, rng).mean())

"""``choicefit.to_sbi``: a model and a design as sbi's prior, simulator and posterior."""

import copy
import math
import os
import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sbi.inference.posteriors.base_posterior import NeuralPosterior
from sbi.inference.posteriors.direct_posterior import DirectPosterior
from torch import Tensor
from torch.distributions import Distribution, Normal, biject_to, constraints

from choicefit.compiled import Array
from choicefit.data.options import Options
from choicefit.errors import FailedChecks, InputError
from choicefit.families.family import Family
from choicefit.inference import methods
from choicefit.inference.neural import distribution_of, neural
from choicefit.inference.parallel import design_network, network_for
from choicefit.inference.posterior import Posterior
from choicefit.inference.settings import Settings
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.plans import plan
from choicefit.model.true_values import draw_trials
from choicefit.networks.designs import Layout, match
from choicefit.networks.estimator import CellEstimator
from choicefit.networks.posterior import PosteriorNetwork
from choicefit.networks.views import view_of
from choicefit.samplers import smc
from choicefit.samplers.weights import log_mean

_SAMPLE = 20_000


def _generator() -> np.random.Generator:
    """Seeded by torch, as everything in sbi is."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def _rows(theta: Any, design: Design) -> Array:
    scores = torch.as_tensor(theta).detach().cpu().double().numpy()
    if scores.shape[-1:] != (design.dimension,):
        raise InputError(f"theta must end in {design.dimension} values, not be {scores.shape}.")
    return scores.reshape(-1, design.dimension)


def _checked(x: Array, responses: int) -> tuple[Array, Array]:
    """The responses and the RTs in ``x`` (..., trials, 1 or 2). Without RTs, those are zero."""
    response, rt = x[..., 0], x[..., 1:]
    if not np.isin(response, range(responses)).all() or not np.all((rt > 0) & (rt < np.inf)):
        raise InputError("x must have responses that count from 0, then any positive RTs.")
    return response.astype(int), rt.sum(axis=-1)


@dataclass(frozen=True, slots=True, eq=False)
class _Held:
    """When it loads or moves a posterior, sbi searches every ``__dict__`` in reach for tensors.

    That search fails inside numba's kernels, so a design is kept in a slot.
    """

    design: Design


class _Conditioned:
    """The neural posterior given one set of trials. All of this module's inference is here."""

    def __init__(self, design: Design, settings: Settings, cells: Cells) -> None:
        with network_for(design.family, settings) as trained:
            self._posterior = Posterior(design, cells, distribution_of(design.family, trained))
            if not (network := neural(trained, self._posterior, np.random.default_rng(0))):
                raise InputError("No network applies to this model and design.")
        self._network, self.log_density = network, network.posterior.density()

    def sample(self, count: int) -> Array:
        draws = methods.npe(self._posterior, self._network, count, _generator()).draws
        if draws.failure:
            warnings.warn(f"Checks failed: {draws.failure}.", FailedChecks, stacklevel=3)
        return draws.points

    @cached_property
    def log_normaliser(self) -> float:
        """The log of the integral of the unnormalised density, by importance sampling."""
        f, rng = self.log_density, np.random.default_rng(0)
        proposal = self._network.adapted(rng)[0]
        log_weights = smc.weigh(f, proposal, _SAMPLE, rng).log_weights
        return log_mean(log_weights) + math.log(log_weights.size / _SAMPLE)


@lru_cache(maxsize=4)
def _conditioned(held: _Held, network: Path | None, x: bytes) -> _Conditioned:
    """sbi passes the same trials with every call, so the networks see them only once.

    The result is kept here and not in the posterior, which sbi copies and pickles.
    """
    cell, responses = held.design.cell, held.design.family.responses
    trials = cell, *_checked(np.frombuffer(x).reshape(cell.size, -1), responses), responses
    settings = Settings(method="npe", network=network)
    return _Conditioned(held.design, settings, Cells.from_trials(*trials, Window()))


class _Valid(constraints.independent):
    """The scores that keep to the constraints. sbi transforms them as it does any reals."""

    def __init__(self, held: _Held) -> None:
        super().__init__(constraints.real, 1)
        self._held = held

    def check(self, value: Tensor) -> Tensor:
        design = self._held.design
        valid = design.family.nearest(design.values(_rows(value, design)))[1].all(axis=0)
        return torch.from_numpy(valid).reshape(value.shape[:-1])


biject_to.register(_Valid, lambda valid: biject_to(constraints.real_vector))


class ScorePrior(Distribution):
    """Independent standard normals, cut to the family's constraints."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, design: Design) -> None:
        super().__init__(event_shape=torch.Size([design.dimension]), validate_args=False)
        self._held, size = _Held(design), (_SAMPLE, design.dimension)
        tried = torch.randn(size, generator=torch.Generator().manual_seed(0))
        self._some = tried[self.support.check(tried)]
        if len(self._some) < 100:
            raise InputError("The priors hardly ever keep to the family's constraints.")

    @property
    def support(self) -> constraints.Constraint:
        return _Valid(self._held)

    @property
    def mean(self) -> Tensor:
        return self._some.mean(0)

    @property
    def variance(self) -> Tensor:
        return self._some.var(0)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        theta = torch.randn(math.prod(sample_shape), *self.event_shape)
        again = torch.arange(len(theta))
        while len(again := again[~self.support.check(theta[again])]):
            theta[again] = torch.randn(len(again), *self.event_shape)
        return theta.reshape(*sample_shape, *self.event_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        density = Normal(0, 1).log_prob(value).sum(-1) - math.log(len(self._some) / _SAMPLE)
        return density.where(self.support.check(value), -math.inf)


class NetworkPosterior(NeuralPosterior):
    """The posterior of `method="npe"`. It warns when its checks fail."""

    def __init__(self, design: Design, network: Path | None) -> None:
        self._held, self._network = _Held(design), network
        super().__init__(self._potential)
        self.prior = ScorePrior(design)

    def _given(self, x: Tensor) -> _Conditioned:
        design, x = self._held.design, torch.as_tensor(x).cpu().double()
        shape = design.cell.size, 1 + design.family.timed
        if x.shape[-2:] != shape or x.numel() != math.prod(shape):
            raise InputError(f"x must be one set of trials, of shape {shape}, not {(*x.shape,)}.")
        return _conditioned(self._held, self._network, x.numpy().tobytes())

    def _potential(self, theta: Tensor, x_o: Tensor) -> Tensor:
        return torch.from_numpy(self._given(x_o).log_density(_rows(theta, self._held.design)))

    def sample(self, sample_shape: Any = (), x: Any = None, *_: Any, **__: Any) -> Tensor:
        """Draws (*sample_shape, values), given one set of trials `x` or else the default one."""
        points = self._given(self._x_else_default_x(x)).sample(math.prod(sample_shape))
        return torch.from_numpy(points).float().reshape(*sample_shape, -1)

    def sample_batched(self, sample_shape: Any, x: Tensor, *_: Any, **__: Any) -> Tensor:
        """Draws (*sample_shape, batch, values), given a batch of sets of trials."""
        return torch.stack([self.sample(sample_shape, one) for one in x], dim=-2)

    def log_prob(self, theta: Tensor, x: Any = None, **_: Any) -> Tensor:
        """The log density at each row of `theta`, normalised by importance sampling."""
        x = self._x_else_default_x(x)
        return (self._potential(theta, x) - self._given(x).log_normaliser).float()


class DesignEstimator(CellEstimator):
    """A design's network as an sbi estimator, from sets of trials to scores."""

    def __init__(self, network: PosteriorNetwork, layout: Layout, cell: Array) -> None:
        super().__init__(network)
        self._held, self._cell = _Held(layout.design), torch.from_numpy(cell)
        self._axes = torch.from_numpy(layout.axes)
        self._condition_shape = torch.Size([cell.size, 1 + layout.design.family.timed])

    def _features(self, x: Tensor) -> Tensor:
        family, x = self._held.design.family, x.detach().reshape(-1, *self.condition_shape)
        response, rt = _checked(x.double().numpy(), family.responses)
        windows = np.tile(Window().times, (len(x), 1))
        cells = ((self._cell == cell).numpy() for cell in self._cell.unique())
        each = ((response[:, at].copy(), rt[:, at].copy()) for at in cells)
        return torch.cat([view_of(family).whole(*x, windows, family.responses) for x in each], 1)

    def log_prob(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:
        """log q for scores (samples, batch, values), with gradients with respect to them."""
        features = self._features(condition).expand(input.shape[1], -1)
        return super().log_prob(input[..., self._axes.argsort()], features)

    def sample(self, sample_shape: torch.Size, condition: Tensor, **kwargs: Any) -> Tensor:
        """Scores (*sample_shape, batch, values)."""
        return super().sample(sample_shape, self._features(condition))[..., self._axes]


class Bridge:
    """A model and a design, as the pieces that sbi expects. `to_sbi` returns one.

    `theta` has the normal score of each free value under its prior. `x` is (trials, 2): each
    response from 0, and its RT. Without RTs, it is (trials, 1).

    Attributes:
        prior: A torch distribution over `theta`.
        posterior: The networks' posterior, as an sbi `NeuralPosterior`. With the network of a
            design, it is a `DirectPosterior`, whose `log_prob` has gradients.
        names: The name of each value in `theta`.
        trials: The conditions of each trial, in the order of `x`.
    """

    def __init__(self, design: Design, trials: pd.DataFrame, posterior: NeuralPosterior) -> None:
        self._design, self.trials = design, trials
        self.names = [str(label) for label in design.free]
        self.posterior, self.prior = posterior, posterior.prior

    def simulator(self, theta: Tensor) -> Tensor:
        """Simulate a set of trials for each row of `theta`, with torch's seed.

        Args:
            theta: Scores (batch, values). Values past a constraint are moved onto it.

        Returns:
            The trials, as (batch, trials, 2), or (batch, trials, 1) without RTs.

        Examples:
            >>> import choicefit as cf
            >>> bridge = cf.to_sbi("ddm", trials=50)
            >>> bridge.simulator(bridge.prior.sample((3,))).shape
            torch.Size([3, 50, 2])
        """
        design, family = self._design, self._design.family
        values = family.clip(design.values(_rows(theta, design)))
        made = draw_trials(family, values, design.cell, Window(), _generator())[: 1 + family.timed]
        x = torch.from_numpy(np.stack(made, axis=-1)).float()
        return x.reshape(*theta.shape[:-1], *x.shape[1:])

    def values(self, theta: Tensor) -> pd.DataFrame:
        """Convert scores to the parameters' natural scale.

        Args:
            theta: Scores (batch, values).

        Returns:
            A row for each row of `theta`, with columns named as in `Fit.draws`.

        Examples:
            Scores of zero are the medians of the priors.

            >>> import choicefit as cf
            >>> import torch
            >>> bridge = cf.to_sbi("ddm", trials=50)
            >>> bridge.values(torch.zeros(1, 7))[["a", "z", "t0"]].round(2)
                 a    z   t0
            0  1.5  0.5  0.3
        """
        table = self._design.report(_rows(theta, self._design))
        return pd.DataFrame(table, columns=[str(label) for label in self._design.labels])


def to_sbi(
    model: Model | Family | str,
    design: Any = None,
    *,
    trials: int | None = None,
    stimulus: str | None = None,
    network: str | os.PathLike[str] | None = None,
) -> Bridge:
    """Turn a model and a design into a prior, a simulator and a posterior for the sbi package.

    Args:
        model: A `Model`, or a family with its default formulas.
        design: The conditions, as in `simulate`. By default there is one cell.
        trials: The number of trials in each condition, as in `simulate`.
        stimulus: The column of `design` that names the stimulus.
        network: A file from `train`, for the family or this design. By default, the shipped one.

    Returns:
        An object with `prior`, `simulator`, `posterior`, `values`, `names` and `trials`.

    Examples:
        >>> import choicefit as cf
        >>> model = cf.Model("ddm", "v ~ stimulus")
        >>> bridge = cf.to_sbi(model, {"stimulus": ["new", "old"]}, trials=50)
        >>> x = bridge.simulator(bridge.prior.mean)
        >>> bridge.posterior.sample((100,), x=x).shape
        torch.Size([100, 8])
    """
    if not isinstance(model, Model):
        family = Model(model).family
        model = Model(family, responses=range(family.responses))
    (made,) = plan([model], design, Options(stimulus=stimulus), trials)
    path = Path(network).expanduser().absolute() if network else None  # for loading elsewhere
    bound, given = made.design(0), made.trials
    trained = design_network(bound.family, Settings(network=path))
    if not trained or not trained.design:
        return Bridge(bound, made.rows[0], NetworkPosterior(bound, path))
    layout, cell = match(trained.design, model, given.rules, given.factors, given.responses)
    if layout.outside(np.bincount(cell)).any():
        raise InputError(f"The network is for these numbers of trials: {trained.design['trials']}.")
    bound = copy.copy(layout.design)
    bound.cell = layout.cells[cell]
    estimator = DesignEstimator(copy.deepcopy(trained.network), layout, cell)
    return Bridge(bound, made.rows[0], DirectPosterior(estimator, ScorePrior(bound)))

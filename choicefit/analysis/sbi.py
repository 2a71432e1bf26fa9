"""``choicefit.to_sbi``: a model and a design as sbi's prior, simulator and posterior."""

import math
import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sbi.inference.posteriors.base_posterior import NeuralPosterior
from torch import Tensor
from torch.distributions import Distribution, Normal, constraints

from choicefit.compiled import Array
from choicefit.data.options import Options
from choicefit.errors import FailedChecks, InputError
from choicefit.families.family import Family
from choicefit.inference import methods
from choicefit.inference.neural import Neural, neural
from choicefit.inference.parallel import network_for
from choicefit.inference.posterior import Posterior
from choicefit.inference.settings import Settings
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.plans import plan
from choicefit.model.true_values import draw_trials
from choicefit.samplers import importance

_SAMPLE = 20_000


def _generator() -> np.random.Generator:
    """Seeded by torch, as everything in sbi is."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def _rows(theta: Any, design: Design) -> Array:
    scores = torch.as_tensor(theta).detach().cpu().double().numpy()
    if scores.shape[-1:] != (design.dimension,):
        raise InputError(f"theta must end in {design.dimension} values, not be {scores.shape}.")
    return scores.reshape(-1, design.dimension)


@dataclass(frozen=True, slots=True)
class _Held:
    """When it loads or moves a posterior, sbi searches every ``__dict__`` in reach for tensors.

    That search fails inside numba's kernels, so a design is kept in a slot.
    """

    design: Design


class ScorePrior(Distribution):
    """Independent standard normals, cut to the family's constraints."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, design: Design) -> None:
        super().__init__(event_shape=torch.Size([design.dimension]), validate_args=False)
        self._held, size = _Held(design), (_SAMPLE, design.dimension)
        tried = torch.randn(size, generator=torch.Generator().manual_seed(0))
        self._some = tried[self._valid(tried)]
        if len(self._some) < 100:
            raise InputError("The priors hardly ever keep to the family's constraints.")

    @property
    def mean(self) -> Tensor:
        return self._some.mean(0)

    @property
    def variance(self) -> Tensor:
        return self._some.var(0)

    def _valid(self, theta: Tensor) -> Tensor:
        design = self._held.design
        valid = design.family.nearest(design.values(_rows(theta, design)))[1].all(axis=0)
        return torch.from_numpy(valid).reshape(theta.shape[:-1])

    def sample(self, sample_shape: Any = ()) -> Tensor:
        theta = torch.randn(math.prod(sample_shape), *self.event_shape)
        again = torch.arange(len(theta))
        while len(again := again[~self._valid(theta[again])]):
            theta[again] = torch.randn(len(again), *self.event_shape)
        return theta.reshape(*sample_shape, *self.event_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        density = Normal(0, 1).log_prob(value).sum(-1) - math.log(len(self._some) / _SAMPLE)
        return density.where(self._valid(value), -math.inf)


class NetworkPosterior(NeuralPosterior):
    """The posterior of ``method="npe"``. It warns when its checks fail."""

    def __init__(self, design: Design, settings: Settings) -> None:
        self._held, self._settings = _Held(design), settings
        super().__init__(self._potential)
        self.prior = ScorePrior(design)

    @property
    def _design(self) -> Design:
        return self._held.design

    def _given(self, x: Tensor) -> tuple[Posterior, Neural]:
        family, cell = self._design.family, self._design.cell
        shape, x = (cell.size, 1 + family.timed), torch.as_tensor(x).cpu().double()
        if x.shape[-2:] != shape or x.numel() != math.prod(shape):
            raise InputError(f"x must be one set of trials, of shape {shape}, not {(*x.shape,)}.")
        response, *rt = x.reshape(shape).numpy().T
        if not np.isin(response, range(family.responses)).all() or not np.all(np.array(rt) > 0):
            raise InputError("x must have responses that count from 0, then any positive RTs.")
        trials = cell, response.astype(int), rt[0] if rt else 0.0 * cell, family.responses
        posterior = Posterior(self._design, Cells.from_trials(*trials, Window()))
        with network_for(family, self._settings) as trained:
            if not (network := neural(trained, posterior, np.random.default_rng(0))):
                raise InputError("No network applies to this model and design.")
        return posterior, network

    def _potential(self, theta: Tensor, x_o: Tensor) -> Tensor:
        posterior, network = self._given(x_o)
        return torch.from_numpy(posterior.density(network.likelihood)(_rows(theta, self._design)))

    def sample(self, sample_shape: Any = (), x: Any = None, *_: Any, **__: Any) -> Tensor:
        method = methods.npe if self._design.family.likelihood else methods.uncorrected
        given = self._given(self._x_else_default_x(x))
        draws = method(*given, math.prod(sample_shape), _generator()).draws
        if draws.trouble:
            warnings.warn(f"Checks failed: {draws.trouble}.", FailedChecks, stacklevel=2)
        return torch.from_numpy(draws.points).float().reshape(*sample_shape, -1)

    def sample_batched(self, sample_shape: Any, x: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.stack([self.sample(sample_shape, one) for one in x], dim=-2)

    def log_prob(self, theta: Tensor, x: Any = None, **_: Any) -> Tensor:
        """Its normaliser is estimated by importance sampling."""
        (posterior, network), rng = self._given(self._x_else_default_x(x)), np.random.default_rng(0)
        f = posterior.density(network.likelihood)
        proposal = importance.adapt_each(f, [network.peak(posterior, rng)], rng)
        points, log_q = proposal.sample(_SAMPLE, rng)
        log_z = importance.log_mean(f(points) - log_q) + math.log(len(points) / _SAMPLE)
        return torch.from_numpy(f(_rows(theta, self._design)) - log_z).float()


class Bridge:
    """``theta`` has the normal score of each free value under its prior. ``values`` converts it.

    ``x`` is (trials, 2): each response from 0 and its RT, in the order of ``trials``. Without RTs,
    it is (trials, 1).
    """

    def __init__(self, design: Design, trials: pd.DataFrame, settings: Settings) -> None:
        self._design, self.trials = design, trials
        self.names = [str(label) for label in design.free]
        self.posterior = NetworkPosterior(design, settings)
        self.prior = self.posterior.prior

    def simulator(self, theta: Tensor) -> Tensor:
        """A set of trials for each row of ``theta``. Values past a constraint are moved onto it."""
        design, family = self._design, self._design.family
        values = family.clip(design.values(_rows(theta, design)))
        made = draw_trials(family, values, design.cell, Window(), _generator())[: 1 + family.timed]
        x = torch.from_numpy(np.stack(made, axis=-1)).float()
        return x.reshape(*theta.shape[:-1], *x.shape[1:])

    def values(self, theta: Tensor) -> pd.DataFrame:
        """The parameters on their natural scale, named as in ``Fit.draws``."""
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
    """A model, or a family with its defaults, as sbi's ``prior``, ``simulator`` and ``posterior``.

    ``design``, ``trials`` and ``stimulus`` are as in ``simulate``. By default there is one cell.
    """
    if not isinstance(model, Model):
        family = Model(model).family
        model = Model(family, responses=range(family.responses))
    (made,) = plan([model], design, Options(stimulus=stimulus), trials)
    network = network and Path(network).expanduser().absolute()  # for loading in another folder
    return Bridge(made.design(0), made.rows[0], replace(Settings(), method="npe", network=network))

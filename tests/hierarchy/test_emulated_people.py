"""The sampler for a costly likelihood. `test_moves.py` shows that its trajectories are exact."""

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit.data.options import Options
from choicefit.hierarchy import emulated
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.limits import Limits
from choicefit.hierarchy.population import Group
from choicefit.hierarchy.target import PooledLikelihood, Target
from choicefit.hierarchy.tuning import Tuning
from choicefit.inference.budget import Budget
from choicefit.model.trials import prepare

from helpers import EXPERIMENT_1, timed

MEANS = 0.5, 1.8


def target_of(*formulas, **population):
    shared = EXPERIMENT_1 | {"c": [0.2, 0.9], "d": [2.4] * 3}
    items = [[({"stimulus": "new"}, 0), ({"stimulus": "old"}, mu)] for mu in MEANS]
    people = [timed([(x, cf.RTCON(mu, 0.8, **shared)) for x, mu in each], 150) for each in items]
    data = pd.concat(people, keys=range(2), names=["id"]).reset_index(0)
    model = cf.Model("rtcon", *formulas, responses=[0, 1, 2])
    trials = prepare(model, data, Options(participant="id", stimulus="stimulus"))
    hierarchy = HierarchicalDesign(model, trials, cf.Population(**population))
    return Target(PooledLikelihood(hierarchy, trials.window), Group(hierarchy.group))


def test_the_limits_are_the_linear_constraints():
    likelihood = target_of("sigma = 0.5").likelihood
    hierarchy, size = likelihood.hierarchy, likelihood.dimension
    limits = Limits.of(hierarchy)
    limited = [hierarchy.design.free[j].parameter for j in limits.coordinates]
    assert limited == ["c", "d_range", "st"] and np.diff(limits.edges).tolist() == [1, 3, 1]
    rng = np.random.default_rng(0)
    positions = hierarchy.place(np.zeros((1, size))) + rng.normal(0, 0.6, (300, 2, size))
    allowed = likelihood.allows(positions)
    assert ((limits.slacks(positions) > 0).all(axis=2) == allowed).all() and not allowed.all()


def test_the_chains_find_each_person_and_keep_the_exact_likelihood(monkeypatch):
    windows = (0, 0.5), (15, 0.7), (5, 1.0)
    tuning = Tuning(emulated_windows=windows, learning_window=15, emulator_steps=100)
    monkeypatch.setattr(emulated, "TUNING", tuning)
    fixed = [f"{name} = {EXPERIMENT_1[name]}" for name in ("d_range", "sigma", "k", "st")]
    target = target_of(*fixed, "sd = 0.8", "d = 2.4", "lapse = 0.02", shared=["t0"])
    rng = np.random.default_rng(0)
    # The time is up at the start, so the first step must train the emulators.
    state = emulated.Sampler.start(target, None, Budget(0), rng)
    sampler, draws = emulated.Sampler(target, state, Budget(), rng), []
    while len(draws) < 15:
        sampler.step()
        draws += [sampler.chains.positions.copy()] * (sampler.warmed == 1)
    mu, *_, t0 = np.concatenate(draws).T
    assert (np.abs(mu.mean(axis=1) - MEANS) < 3.5 * mu.std(axis=1)).all() and mu.std(1).max() < 0.3
    assert t0[0] == pytest.approx(t0[1], abs=1e-5) and t0.std() > 1e-3
    assert sampler.chains.logliks == pytest.approx(target.likelihood(sampler.chains.positions))

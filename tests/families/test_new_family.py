"""A new built-in family needs a simulator, a density, a declaration and a line in the registry."""

import math
import pickle

import pytest
from scipy import stats

import choicefit as cf
from choicefit.compiled import inline, routine
from choicefit.families import FAMILIES
from choicefit.families.family import Family
from choicefit.families.observation import timed_family
from choicefit.families.parameter import POSITIVE, REAL, Parameter
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.likelihoods.smooth import smooth
from choicefit.simulators.streams import normals
from choicefit.simulators.trials import Simulator

from helpers import estimates


@inline
def decide(state, p):
    """The faster of two lognormal times, whose logs have the means ±lead and the SD noise."""
    lead, noise = p
    state, first, second = normals(state)
    first, second = lead + noise * first, -lead + noise * second
    return state, int(second < first), math.exp(min(first, second))


@routine
def log_density(p, response, t, n, out, scratch):
    lead, noise = p
    mean = -lead if response else lead
    for i in range(n):
        winner, loser = (math.log(t[i]) - mean) / noise, (math.log(t[i]) + mean) / noise
        survivor = 0.5 * math.erfc(loser / math.sqrt(2))
        out[i] = math.log(survivor / (t[i] * noise * math.sqrt(2 * math.pi))) - 0.5 * winner**2


FAMILY = timed_family(
    Family,
    name="lnr",
    title="lognormal race",
    convention="Response 1 is the faster when lead is positive.",
    parameters=(
        Parameter("lead", "advantage of response 1", "", REAL, stats.norm(0, 1), by_stimulus=True),
        Parameter("noise", "SD of a log time", "", POSITIVE, stats.lognorm(0.5), closed=False),
    ),
    simulator=Simulator(decide, cache=False),
    likelihood=Likelihood(smooth(log_density), cache=False),
)


def test_it_is_simulated_and_fitted_with_all_that_the_observation_layer_adds(monkeypatch):
    monkeypatch.setitem(FAMILIES, FAMILY.name, FAMILY)
    model = cf.Model("lnr", "lead ~ stimulus")
    truth = {"lead[stimulus=a]": -0.4, "lead[stimulus=b]": 0.6, "noise": 0.7}
    truth |= {"t0": 0.3, "st": 0.1, "lapse": 0.02}
    data = cf.simulate(model, truth, {"stimulus": ["a", "b"]}, trials=300, seed=1)
    fit = cf.fit(model, data, deadline=1.2, draws=300, seed=1)
    found = estimates(fit)
    assert fit.ok and found["sd"].max() < 0.1
    for name, value in truth.items():
        assert found["mean"][name] == pytest.approx(value, abs=3 * found["sd"][name])
    assert pickle.loads(pickle.dumps(model.family)) is FAMILY

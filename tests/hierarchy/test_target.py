"""An RT range, a deadline and misses in hierarchical fits."""

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit.data.options import Options
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.target import PooledLikelihood
from choicefit.model.trials import prepare

FIXED = {"v": 1.0, "z": 0.5, "t0": 0.3, "sv": 0, "st": 0, "lapse": 0}
MODEL = cf.Model("ddm", *(f"{name} = {x}" for name, x in FIXED.items()))
SEPARATIONS = [1.4, 1.7, 2.0]
LOW, HIGH = 0.55, 1.2
CASES = {
    "rt_range": {"rt_range": (LOW, HIGH)},
    "deadline": {"deadline": HIGH},
    "both": {"rt_range": (LOW, None), "deadline": HIGH},
    "misses": {},
}


@pytest.fixture(scope="module")
def data():
    """Responses after `HIGH` were not recorded."""
    samples = [cf.DDM(a=a, **FIXED).sample(400, seed=i) for i, a in enumerate(SEPARATIONS)]
    people = [pd.DataFrame({"response": x.response, "rt": x.rt}) for x in samples]
    return pd.concat(x.mask(x.rt > HIGH, axis=0).assign(id=i) for i, x in enumerate(people))


def by_hand(case, trials, a):
    cell, low = cf.DDM(a=a, **FIXED), LOW if "rt_range" in CASES[case] else 0
    seen, high = trials[trials.rt > low], HIGH if case == "rt_range" else np.inf
    if case == "misses":  # the slowest trial only marks the end of the window
        high = seen.rt.max()
        seen = seen[seen.rt < high]
    censored = trials.rt.isna().sum() if "deadline" in CASES[case] else 0
    before = [cell.cdf([0, 1], t).sum() for t in (low, high, HIGH)]
    total = cell.logpdf(seen.response.astype(int), seen.rt).sum() + censored * np.log1p(-before[2])
    return total - (len(seen) + censored) * np.log(before[1] - before[0])


@pytest.mark.parametrize("case", CASES)
def test_the_pooled_likelihood_is_truncated_and_censored(data, case):
    data = data.dropna() if case == "rt_range" else data
    trials = prepare(MODEL, data, Options(participant="id", **CASES[case]))
    likelihood = PooledLikelihood(HierarchicalDesign(MODEL, trials, cf.Population()), trials.window)
    a = np.array([SEPARATIONS, [1.9, 1.2, 1.5]])
    expected = np.array([[by_hand(case, data[data.id == i], x[i]) for i in range(3)] for x in a])
    positions, some = np.log(a)[..., None], np.array([0, 2])
    np.testing.assert_allclose(likelihood(positions), expected, atol=0.02)
    np.testing.assert_allclose(
        likelihood.only(some)(positions[:, some]), expected[:, some], atol=0.02
    )


def test_a_fit_allows_for_its_window(data):
    how = {"participant": "id", "hierarchical": True, "seed": 1, "quiet": True, "draws": 400}
    found = cf.fit(MODEL, data, **how, **CASES["both"]).summary()
    assert (np.abs(found["mean"] - SEPARATIONS) < 3 * found["sd"]).all()
    assert found["sd"].max() < 0.1

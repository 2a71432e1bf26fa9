"""The contract that every family keeps."""

import numba
import numpy as np
import pytest
from scipy import integrate, stats

import choicefit as cf
from choicefit.families import FAMILIES

from helpers import RANDOM, total_cdf

each_family = pytest.mark.parametrize("family", FAMILIES)


@each_family
def test_simulator_matches_the_cdf_across_the_parameter_range(family):
    p_values = []
    for seed in range(40):
        distribution = RANDOM[family](seed)
        sample, responses = distribution.sample(50_000, seed), distribution.family.responses
        edges = np.r_[0, np.quantile(sample.rt, [0.002, *np.arange(1, 20) / 20, 0.998]), np.inf]
        expected = 50_000 * np.diff(distribution.cdf(np.arange(responses)[:, None], edges))
        observed = [
            np.histogram(sample.rt[sample.response == r], edges)[0] for r in range(responses)
        ]
        common = expected > 10
        terms = (np.array(observed) - expected)[common] ** 2 / expected[common]
        p_values.append(stats.chi2.sf(terms.sum(), common.sum() - 1))
    assert min(p_values) > 0.01 / len(p_values)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@each_family
@pytest.mark.parametrize("seed", range(12))
def test_density_integrates_to_the_cdf_and_to_one(family, seed):
    distribution = RANDOM[family](seed)
    rt = np.linspace(*np.quantile(distribution.sample(1000, 0).rt, [0.05, 0.9]), 20_001)
    for response in range(distribution.family.responses):
        area = integrate.simpson(np.exp(distribution.logpdf(response, rt)), x=rt)
        assert area == pytest.approx(np.diff(distribution.cdf(response, rt[[0, -1]]))[0], abs=1e-5)
    assert total_cdf(distribution, np.inf) == pytest.approx(1, abs=1e-6)


@each_family
def test_a_seed_gives_one_result_at_any_thread_count(family):
    distribution, threads = RANDOM[family](4), numba.get_num_threads()
    many = distribution.sample(100_000, seed=5)
    numba.set_num_threads(1)
    try:
        one = distribution.sample(100_000, seed=5)
    finally:
        numba.set_num_threads(threads)
    assert np.array_equal(one.rt, many.rt) and np.array_equal(one.response, many.response)
    assert not np.isin(distribution.sample(1000, seed=6).rt, one.rt).any()


DIFFUSION = [{"v": 500}, {"v": -1e-12}, {"a": 1e-3}, {"a": 200}, {"z": 1e-6}, {"sz": 1}]
DIFFUSION += [{"v": 40, "a": 20, "sz": 0.9}]
RACING = [{"v": [300, 1]}, {"v": [-50, -40], "sv": 1}, {"v": 1e-6}, {"A": 0}, {"A": 1e-9}]
RACING += [{"A": 100}, {"B": 1e-6}, {"B": 200}, {"sv": 0.01}, {"v": list(range(1, 13))}]
SHARED = [{"sv": 100}, {"st": 1e-9}, {"st": 0}, {"st": 0.6}]
EXTREMES = [(cf.DDM, {"v": 1, "a": 1, **x}) for x in DIFFUSION + SHARED]
EXTREMES += [
    (kind, {"v": 2, "A": 0.5, "B": 0.5, **x}) for kind in (cf.LBA, cf.Race) for x in RACING + SHARED
]


@pytest.mark.parametrize(
    ("kind", "extreme"), EXTREMES, ids=lambda x: getattr(x, "__name__", str(x))
)
def test_extreme_parameters_give_finite_answers(kind, extreme):
    distribution = kind(**{"t0": 0.3, "st": 0.1, **extreme})
    sample = distribution.sample(2000, seed=0)
    assert np.isfinite(distribution.logpdf(sample.response, sample.rt)).all()
    assert total_cdf(distribution, np.inf) == pytest.approx(1, abs=1e-5)
    assert total_cdf(distribution, np.median(sample.rt)) == pytest.approx(0.5, abs=0.04)

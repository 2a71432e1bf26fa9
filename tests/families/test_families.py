"""The contract that every family keeps."""

import re

import numba
import numpy as np
import pytest
from scipy import integrate, stats

import choicefit as cf
from choicefit.families import FAMILIES
from choicefit.simulators import accumulators, ddm, diffusions, lca, levy, rtcon, rtcon2
from choicefit.simulators.trials import decision_part, observation_part

from helpers import DIFFUSIONS, EXACT, EXPERIMENT_1, RANDOM, TIMED, total_cdf

each_exact_family = pytest.mark.parametrize("family", EXACT)


def observed_and_expected(distribution, n, seed):
    """Counts by response, and by RT bin if there are RTs."""
    sample, each = distribution.sample(n, seed), np.arange(distribution.family.responses)
    if not distribution.family.timed:
        observed = np.bincount(sample.response, minlength=each.size)
        return observed, n * np.diff(distribution.cdf(each), prepend=0)
    edges = np.r_[0, np.quantile(sample.rt, [0.002, *np.arange(1, 20) / 20, 0.998]), np.inf]
    observed = [np.histogram(sample.rt[sample.response == r], edges)[0] for r in each]
    return np.array(observed), n * np.diff(distribution.cdf(each[:, None], edges))


def total(distribution):
    if distribution.family.timed:
        return total_cdf(distribution, np.inf)
    return np.exp(distribution.logpdf(range(distribution.family.responses))).sum()


@each_exact_family
def test_simulator_matches_the_cdf_across_the_parameter_range(family):
    p_values = []
    for seed in range(40):
        observed, expected = observed_and_expected(RANDOM[family](seed), 50_000, seed)
        common = expected > 10
        terms = (observed - expected)[common] ** 2 / expected[common]
        p_values.append(stats.chi2.sf(terms.sum(), max(common.sum() - 1, 1)))
    assert min(p_values) > 0.01 / len(p_values)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@each_exact_family
@pytest.mark.parametrize("seed", range(12))
def test_density_integrates_to_the_cdf_and_to_one(family, seed):
    distribution = RANDOM[family](seed)
    assert total(distribution) == pytest.approx(1, abs=1e-6)
    if family in TIMED:
        rt = np.geomspace(*np.quantile(distribution.sample(1000, 0).rt, [0.05, 0.9]), 200_001)
        for r in range(distribution.family.responses):
            area = integrate.simpson(np.exp(distribution.logpdf(r, rt)), x=rt)
            assert area == pytest.approx(np.diff(distribution.cdf(r, rt[[0, -1]]))[0], abs=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_seed_gives_one_result_at_any_thread_count(family, monkeypatch):
    distribution = RANDOM[family](4)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    many = distribution.sample(500_000, seed=5)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    one = distribution.sample(500_000, seed=5)
    np.testing.assert_equal(vars(one), vars(many))
    other = distribution.sample(1000, seed=6)
    assert not np.array_equal(other.response, one.response[:1000])
    assert not distribution.family.timed or not np.isin(other.rt, one.rt).any()


def unpack_accumulators(p):
    each = [accumulators.accumulator(p, i) for i in range(accumulators.accumulators(p))]
    return dict(zip(("v", "A", "B", "sv"), np.transpose(each), strict=True))


def unpack_lca(p):
    v, thresholds = lca.inputs_and_thresholds(p)
    return {"v": v, "B": thresholds, "leak": p[lca.LEAK], "inhibition": p[lca.INHIBITION]}


def unpack_diffusion(*places):
    """A place is named after its parameter, perhaps with a prefix."""
    names = {
        x: re.sub("^(GDDM|ANGLE|DMC|SSP|BOUND|PULSE)_", "", x) for x in ("V", "A", "Z", *places)
    }
    return lambda p: {name.lower(): p[getattr(diffusions, x)] for x, name in names.items()}


@pytest.mark.parametrize(
    ("name", "unpack"),
    [
        ("ddm", lambda p: {x.lower(): p[getattr(ddm, x)] for x in ("V", "A", "Z", "SV", "SZ")}),
        ("rtcon", lambda p: rtcon.unpack(p)._asdict()),
        ("lba", unpack_accumulators),
        ("race", unpack_accumulators),
        ("rtcon2", lambda p: {k: x for k, x in rtcon2.unpack(p)._asdict().items() if k != "k"}),
        ("lca", unpack_lca),
        ("levy", lambda p: {x.lower(): p[getattr(levy, x)] for x in ("V", "A", "Z", "ALPHA")}),
        ("gddm", unpack_diffusion("COLLAPSE", "BOUND_SHAPE", "LEAK", "GDDM_SV")),
        ("angle", unpack_diffusion("COLLAPSE", "ANGLE_SV")),
        (
            "dmc",
            unpack_diffusion("AMPLITUDE", "TAU", "PULSE_SHAPE", "START_SHAPE", "DMC_CONGRUENCY"),
        ),
        ("ssp", unpack_diffusion("WIDTH", "SHRINK", "SSP_CONGRUENCY")),
    ],
    ids=["ddm", "rtcon", "lba", "race", "rtcon2", "lca", "levy", *DIFFUSIONS],
)
def test_kernels_find_each_parameter_where_it_is_declared(name, unpack):
    family = RANDOM[name](3).family
    values = np.arange(len(family.slots), dtype=float)
    found = unpack(decision_part(values)) | observation_part(values)._asdict()
    np.testing.assert_equal({k: np.ravel(x) for k, x in found.items()}, family.named(values))


DIFFUSION = [{"v": 500}, {"v": -1e-12}, {"a": 1e-3}, {"a": 200}, {"z": 1e-6}, {"sz": 1}]
DIFFUSION += [{"v": 40, "a": 20, "sz": 0.9}]
RACING = [{"v": [300, 1]}, {"v": [-50, -40], "sv": 1}, {"v": 1e-6}, {"A": 0}, {"A": 1e-9}]
RACING += [{"A": 100}, {"B": 1e-6}, {"B": 200}, {"sv": 0.01}, {"v": list(range(1, 13))}]
SHARED = [{"sv": 100}, {"st": 1e-9}, {"st": 0}, {"st": 0.6}]
EXTREMES = [(cf.DDM, {"v": 1, "a": 1, **x}) for x in DIFFUSION + SHARED]
EXTREMES += [
    (kind, {"v": 2, "A": 0.5, "B": 0.5, **x}) for kind in (cf.LBA, cf.Race) for x in RACING + SHARED
]
EXTREMES = [(kind, {"t0": 0.3, "st": 0.1, **x}) for kind, x in EXTREMES]
MOVING = [{"v": 500}, {"a": 1e-3}, {"a": 30}, {"z": 1e-6}, {"collapse": 100}, {"sv": 100}]
COLLAPSING = {"v": 1, "a": 2, "collapse": 1, "t0": 0.3, "st": 0.1}
EXTREMES += [(kind, COLLAPSING | x) for kind in (cf.GDDM, cf.Angle) for x in MOVING]
LEAKY = [{"leak": 50}, {"leak": -50}, {"shape": 0.5}, {"shape": 20}, {"leak": 1, "sv": 3}]
EXTREMES += [(cf.GDDM, COLLAPSING | x) for x in LEAKY]
CONFLICT = {"v": 4, "a": 1, "congruency": -1, "t0": 0.3, "st": 0.1}
PULSES = [{"start_shape": 1}, {"start_shape": 1e7}, {"shape": 1.6}, {"tau": 1e-3}, {"amplitude": 3}]
EXTREMES += [(cf.DMC, CONFLICT | {"amplitude": 0.15, "tau": 0.05} | x) for x in PULSES]
EXTREMES += [(cf.SSP, CONFLICT | {"width": 1.5} | x) for x in ({"shrink": 1e3}, {"v": 30})]
RATING = [{"mu": 500}, {"sd": 0}, {"sd": 30}, {"c": [0] * 5}, {"d": 1e-6, "d_range": 0}, {"st": 0}]
RATING += [{"d": 100, "k": 0}, {"d": 60}, {"k": 50}, {"sigma": 100}, {"d": 2, "d_range": 4}]
EXTREMES += [(cf.RTCON, {"mu": 1, "sd": 1, **EXPERIMENT_1, **x}) for x in RATING]
EVIDENCE = [{"mu": 500}, {"mu": -500}, {"sd": 1e-8}, {"sc": 1e6}, {"c": [1, 1, 1]}]
RIVALS = {cf.SDT: {}, cf.DualProcess: {"R": 1}, cf.MixtureSDT: {"attention": 0}}
EXTREMES += [
    (k, {"mu": 1, "c": [-1, 0, 2], **extra, **x}) for k, extra in RIVALS.items() for x in EVIDENCE
]
EXTREMES += [(cf.TwoHighThreshold, {"D": x, "g": [1, 1, 0], "spill": x}) for x in (0, 1)]


@pytest.mark.parametrize(
    ("kind", "extreme"), EXTREMES, ids=lambda x: getattr(x, "__name__", str(x))
)
def test_extreme_parameters_give_finite_answers(kind, extreme):
    distribution = kind(**extreme)
    sample = distribution.sample(2000, seed=0)
    assert np.isfinite(distribution.logpdf(**vars(sample))).all()
    assert total(distribution) == pytest.approx(1, abs=1e-5)
    if distribution.family.timed:
        assert total_cdf(distribution, np.median(sample.rt)) == pytest.approx(0.5, abs=0.04)

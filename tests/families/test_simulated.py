"""The families that have only a simulator, against exact results and slower simulators."""

import euler
import numpy as np
import pytest
from scipy import special, stats
from simulators import BAR, RTCON2, distance, finely

import choicefit as cf

from helpers import RANDOM, SIMULATED

TEST_SET = cf.RTCON2(
    mu=-0.6796,
    sd=0.5358,
    c=[-2.19, -1.2471, -0.5155, 0.4569, 2.2746],
    d=[2.775, 4.579, 1.591, 2.461, 4.407, 5.440],
    d_range=1.803,
    scale=0.1454,
)
# The CDFs stored with EMC2's network for that set, for the first five ratings.
TIMES = [0.15, 0.3, 0.6, 1.2]
CDFS = [
    [0.0007, 0.0085, 0.0302, 0.0380],
    [0, 0.0002, 0.0162, 0.0425],
    [0.0755, 0.2395, 0.4602, 0.5193],
    [0.0097, 0.1102, 0.3276, 0.3732],
    [0, 0.0026, 0.0225, 0.0260],
]
CELLS = [
    cf.RTCON2(1, 0.8, [-0.5, 0.3, 1.2], [1.2, 1.5, 1.6, 1.1], 0.5, scale=0.06),
    cf.LCA([4, 6], [0.9, 1.1], leak=5, inhibition=1),
    cf.LCA([5, 6, 3], 0.9, leak=1, inhibition=6),
    cf.Levy(3, 1, 0.4, alpha=1.1),
    cf.Levy(-1.5, 0.7, 0.6, alpha=1.7),
]


def chances(trials, response, times):
    return (trials.rt[trials.response == response][:, None] < times).sum(0) / trials.rt.size


def test_rtcon2_matches_the_reference_cdfs():
    trials = TEST_SET.sample(100_000, seed=1)
    for rating, expected in enumerate(CDFS):
        assert chances(trials, rating, TIMES) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("cell", CELLS[::2], ids=lambda cell: cell.family.name)
def test_a_much_finer_step_gives_the_same_cdfs(cell):
    assert distance(cell.sample(400_000, seed=1), finely(cell, 200_000, seed=2)) < BAR


@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: cell.family.name)
def test_the_plain_definition_gives_the_same_cdfs(cell):
    """Chance alone takes a sample of 20,000 this far from its CDF once in a hundred times."""
    assert distance(cell.sample(200_000, seed=1), euler.sample(cell, 20_000, 2, dt=0.001)) < 0.012


@pytest.mark.parametrize(("v", "a", "z"), [(0, 1, 0.5), (1.5, 2, 0.3), (-6, 1.5, 0.9)])
def test_a_levy_flight_with_alpha_2_is_the_ddm(v, a, z):
    trials = cf.Levy(v, a, z, alpha=2).sample(300_000, seed=1)
    times = np.r_[np.quantile(trials.rt, np.arange(0.01, 1, 0.07)), np.inf]
    for r in (0, 1):
        assert chances(trials, r, times) == pytest.approx(cf.DDM(v, a, z).cdf(r, times), abs=0.003)


@pytest.mark.parametrize(("alpha", "z"), [(1, 0.5), (1, 0.02), (1.4, 0.2), (1.8, 0.7)])
def test_a_levy_flight_without_drift_has_the_known_choices_and_mean_time(alpha, z):
    """These are the results of Widom (1961) and Getoor (1961), with noise over √2."""
    trials = cf.Levy(0, 1.5, z, alpha).sample(300_000, seed=1)
    mean = (2 * 1.5**2 * z * (1 - z)) ** (alpha / 2) / special.gamma(1 + alpha)
    assert trials.response.mean() == pytest.approx(stats.beta.cdf(z, *[alpha / 2] * 2), abs=0.003)
    assert trials.rt.mean() == pytest.approx(mean, rel=0.015)


def test_an_lca_of_noise_alone_is_a_race_of_reflected_brownian_motions():
    """Each finishes when a DDM does that starts midway between boundaries 2 B apart."""
    thresholds, times = [0.8, 1.1], np.geomspace(0.05, 2, 20)
    trials = cf.LCA(0, thresholds).sample(300_000, seed=1)
    running = np.prod([1 - 2 * cf.DDM(0, 2 * x).cdf(0, times) for x in thresholds], axis=0)
    assert (trials.rt[:, None] > times).mean(0) == pytest.approx(running, abs=0.003)


@pytest.mark.parametrize("cell", [RTCON2, cf.LCA([8, 9], 2, 1, 1), CELLS[-1]], ids=str)
def test_decision_times_show_no_grid(cell):
    """Over narrow bins, a smooth density differs from its neighbours' mean only by chance."""
    rt = cell.sample(200_000, seed=1).rt
    counts = np.histogram(rt, np.linspace(*np.quantile(rt, [0.1, 0.7]), 1501))[0]
    left, middle, right = counts.reshape(-1, 3).T
    scores = (left - 2 * middle + right) / np.sqrt(left + 4 * middle + right)
    assert stats.chi2.sf((scores**2).sum(), scores.size) > 0.001
    coarse = counts.reshape(-1, 25).sum(1)
    assert (np.abs(np.diff(coarse, 2)) < 4.5 * np.sqrt(6 * coarse[1:-1])).all()


RATING = [{"mu": 500}, {"sd": 0}, {"c": [0] * 9}, {"d": 1e-6}, {"d": 1e6}, {"d_range": 4}]
RATING += [{"sigma": 1e-8}, {"sigma": 100}, {"scale": 1e-8}, {"scale": 1e4}]
RACING = [{"v": 1e6}, {"v": -1e6}, {"v": list(range(32))}, {"B": 1e-6}, {"B": [1e-6, 1e4]}]
RACING += [{"B": 1e4}, {"leak": 1e6}, {"inhibition": 1e6}]
FLYING = [{"v": 1e6}, {"v": 0}, {"a": 1e-6}, {"a": 1e4}, {"z": 1e-9}, {"z": 1 - 1e-9, "v": -50}]
EXTREMES = [(cf.RTCON2, {"mu": 1, "sd": 1, "c": 0, "d": 2, "scale": 0.04} | x) for x in RATING]
EXTREMES += [(cf.LCA, {"v": 2, "B": 1} | x) for x in RACING]
EXTREMES += [(cf.Levy, {"v": 1, "a": 1, "alpha": k} | x) for x in FLYING for k in (1, 1.5, 2)]


def test_every_trial_ends_at_extreme_parameters():
    for kind, extreme in EXTREMES:
        cell = kind(**extreme)
        trials = cell.sample(20, seed=0)
        assert np.isin(trials.response, range(cell.family.responses)).all(), cell
        assert (np.isfinite(trials.rt) & (trials.rt > 0)).all(), cell


@pytest.mark.parametrize("name", SIMULATED)
def test_there_is_no_density_or_cdf(name):
    cell = RANDOM[name](0)
    for method in (cell.logpdf, cell.cdf):
        with pytest.raises(cf.InputError, match=f"likelihood, and the {cell.family.title} has"):
            method(0, 0.5)


@pytest.mark.parametrize("name", SIMULATED)
@pytest.mark.parametrize("seed", range(3))
def test_coordinates_lose_nothing_that_data_could_show(name, seed):
    cell = RANDOM[name](seed)
    family = cell.family
    again = family.from_coordinates(family.to_coordinates(cell.values))
    assert family.normalise(again) == pytest.approx(family.normalise(cell.values))


@pytest.mark.parametrize(
    "cell",
    [
        *(RTCON2, TEST_SET, cf.Levy(5, 3, 0.3, 1), cf.Levy(0, 0.5, 0.5, 2)),
        *(cf.LCA([12, 10], 2, 8, 3), cf.LCA([12, 12], 0.5, 3, 8), cf.LCA([0, 1], 0.5)),
    ],
    ids=lambda cell: cell.family.name,
)
def test_published_values_lie_well_inside_the_training_prior(cell):
    mean, sd = cell.family.decision_prior
    assert (np.abs(cell.family.decision_coordinates(cell.values) - mean) < 3 * sd).all()


@pytest.mark.parametrize("name", ["rtcon2", "lca"])
def test_reversing_the_responses_only_reorders_and_mirrors_the_axes(name):
    cell = RANDOM[name](1)
    family, reversed_values = cell.family, cell.values.copy()
    for key, x in family.named(reversed_values).items():
        x[:] = x[::-1] * (-1 if key in ("mu", "c") else 1)
    signs = [-1 if axis.mirrored else 1 for _, axis in family.axes]
    expected = signs * family.to_coordinates(cell.values)[family.swapped_axes]
    assert family.to_coordinates(reversed_values) == pytest.approx(expected)

"""The correlated population, against an independent sampler and on people that it did not make."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import choicefit as cf
from choicefit.data.options import Options
from choicefit.errors import FailedChecks
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.model.trials import prepare
from choicefit.results import hypotheses

import outside

HOW = outside.COUNTS | {"hierarchical": True, "seed": 1, "quiet": True}
FIRST, SECOND = (f"mu[stimulus=old, session={i}]" for i in (1, 2))
PAIRED = cf.Model("sdt", "mu ~ stimulus * session", "mu[stimulus=new] = 0", "c = 0.5")


def few_people(gain=0.25, trials=30):
    rng = np.random.default_rng(3)
    d_prime = 1 + 0.5 * outside.correlated(rng, 10, 0.7) + [0, gain]
    return outside.detections("session", d_prime, 0.5, trials, rng)


def independent_sampler(data, steps=2500, chains=24):
    """Random-walk Metropolis on the documented priors, with people integrated out by quadrature.

    Its coordinates are both means, the log SDs of the level and the effect, and their correlation.
    """
    rng, nodes = np.random.default_rng(0), (np.linspace(-4, 4, 33), np.linspace(-3.5, 3.5, 9))
    x, y = (axis.ravel() for axis in np.meshgrid(*nodes))
    hits, misses = (data[name].to_numpy().reshape(-1, 2) for name in ("hit", "miss"))

    def log_prob(points):
        first, second, level, effect, r = points.T[..., None]
        with np.errstate(invalid="ignore"):
            own, more = np.exp(level) * x, np.exp(effect) * (r * x + np.sqrt(1 - r * r) * y)
        z = np.stack([first + own - more, second + own + more], axis=-1) - 0.5
        each = special.log_ndtr(z) @ hits.T + special.log_ndtr(-z) @ misses.T
        total = special.logsumexp(each - 0.5 * (x * x + y * y)[:, None], axis=1).sum(axis=1)
        total += stats.norm.logpdf(points[:, :2], 0, 2).sum(axis=1)
        total += (stats.t.logpdf(np.exp(points[:, 2:4]), 3, 0, 1.4) + points[:, 2:4]).sum(axis=1)
        return np.nan_to_num(total, nan=-np.inf)

    points = rng.normal([1, 1.2, -0.8, -1.8, 0], 0.1, (chains, 5))
    now, kept = log_prob(points), []
    for _ in range(steps):
        common = rng.normal(0, 0.1, (chains, 1)) * [1, 1, 0, 0, 0]
        proposed = points + common + rng.normal(0, [0.07, 0.07, 0.2, 0.7, 0.35], points.shape)
        accepted = (new := log_prob(proposed)) - now > -rng.standard_exponential(chains)
        points, now = np.where(accepted[:, None], proposed, points), np.where(accepted, new, now)
        kept.append(points)
    first, second, level, effect, r = np.concatenate(kept[steps // 5 :]).T
    level, effect = np.exp(level), np.exp(effect)
    sds = [np.sqrt(level**2 + effect**2 + 2 * sign * r * level * effect) for sign in (-1, 1)]
    return pd.DataFrame(
        [first, sds[0], second, sds[1], (level**2 - effect**2) / (sds[0] * sds[1])]
    ).T


@pytest.fixture(scope="module")
def reference():
    return independent_sampler(few_people())


@pytest.mark.parametrize("method", ["auto", "demcmc"])
def test_means_sds_and_correlations_agree_with_an_independent_sampler(reference, method):
    fit = cf.fit(PAIRED, few_people(), **HOW, method=method, draws=4000)
    found = pd.concat([fit.group_summary(), fit.correlations()], ignore_index=True)
    shifts = (found["mean"] - reference.mean()).abs() / reference.std()
    assert fit.ok and shifts.max() < 0.15
    assert found["sd"].tolist() == pytest.approx(reference.std().tolist(), rel=0.15)

    gain, test = reference[2] - reference[0], fit.hypothesis(f"{SECOND} > {FIRST}").iloc[0]
    factor = stats.norm.pdf(0, 0, 8**0.5) / ((gain.abs() < 0.02).mean() / 0.04)
    assert test.probability == pytest.approx((gain > 0).mean(), abs=0.025)
    assert test.bayes_factor == pytest.approx(factor, rel=0.3)


@pytest.mark.parametrize("shift", [0.0, 1.5, 3.0, 5.0])
@pytest.mark.parametrize("shape", [stats.t(19), stats.skewnorm(-2)], ids=["t", "skewed"])
def test_the_density_at_zero_is_found_also_in_a_tail(shape, shift):
    draws = shape.rvs(2000, random_state=0) + shift * shape.std()
    found = hypotheses.log_density_at_zero(draws, 2000, 19)
    assert found == pytest.approx(shape.logpdf(-shift * shape.std()), abs=0.1 + 0.04 * shift**2)


@pytest.mark.parametrize("formula", ["x", "x * y", "x + y", "x * linear(w)", "x / y"])
def test_the_prior_does_not_depend_on_the_order_of_levels(formula):
    """Nor on how contrasts are turned: the cells' covariance at unit scales is the same."""
    cells = pd.MultiIndex.from_product(
        [[1, 2], [0, 1, 2], [0, 1], [0.0, 1, 5]], names=["id", "x", "y", "w"]
    )
    data = cells.to_frame(index=False).assign(response=lambda t: t.id - 1, rt=0.5)
    if formula == "x / y":  # nested, with a cell missing
        formula, data = "x * y", data.assign(y=2 * data.x + data.y).query("y < 5")
    parts = []
    for letters in ("abcdef", "cbafde"):
        named = data.assign(**{c: np.array([*letters])[data[c]] for c in "xy"})
        model = cf.Model("ddm", f"v ~ {formula}")
        hierarchy = HierarchicalDesign(
            model, prepare(model, named, Options(participant="id")), cf.Population()
        )
        drifts = hierarchy.design.parameter_map.named(hierarchy.group.basis)["v"][
            hierarchy.design.cell
        ]
        terms = [drifts[:, hierarchy.group.term == t] for t in np.unique(hierarchy.group.term)]
        parts.append([x @ x.T for x in terms if x.any()])
    assert np.allclose(*parts) and len(parts[0]) > 1
    assert np.allclose(parts[0][0], 1)  # the first term is the level


def test_equal_variance_rocs_give_a_ratio_near_one():
    fits = [
        cf.fit(outside.ROC, outside.binary_roc(np.random.default_rng(i)), **HOW) for i in range(4)
    ]
    found = pd.concat(
        x.group_summary().query("parameter == 'sd' and statistic == 'mean'") for x in fits
    )
    assert found["mean"].mean() < 1.2 and (found.lower < 1).sum() >= 3
    assert not any("mean(sd[stimulus=old])" in fit.decided_by_priors for fit in fits)


def test_a_ratio_without_an_roc_is_named_as_the_priors_doing():
    fit = cf.fit(outside.ROC, outside.binary_roc(np.random.default_rng(0), 0.02, people=10), **HOW)
    fit = fit.derive("ratio = sd[stimulus=new] / sd[stimulus=old]")
    assert {"mean(sd[stimulus=old])", "mean(ratio)"} <= {*fit.decided_by_priors}
    assert not any(name.startswith("mean(c[") for name in fit.decided_by_priors)
    assert "mean(sd[stimulus=old])" in fit.verdict and "mean(sd[" in fit.checks.note[0]
    with pytest.warns(FailedChecks, match="the priors decide"):
        fit.hypothesis("sd > 1")


@pytest.fixture(scope="module")
def retest():
    data = outside.retest(np.random.default_rng(0))
    return cf.fit(outside.TWO_SESSIONS, data, **HOW).derive("twice = 2 * mu[stimulus=old]")


def test_a_retest_correlation_is_not_attenuated(retest):
    more = (outside.retest(np.random.default_rng(i)) for i in (1, 2, 3))
    fits = [retest, *(cf.fit(outside.TWO_SESSIONS, data, **HOW) for data in more)]
    found = pd.concat(fit.correlations()[:1] for fit in fits)
    assert found["mean"].mean() > 0.75 and ((found.lower < 0.85) & (found.upper > 0.85)).sum() >= 3


def test_correlations_follow_the_draws_and_include_derived_values(retest):
    table = retest.correlations().set_index(["first", "second"])
    own, derived = table.loc[FIRST, SECOND], table.loc["twice[session=1]", "twice[session=2]"]
    assert derived["mean"] == pytest.approx(own["mean"], abs=0.03)
    assert table.loc[(FIRST, "twice[session=1]"), "lower"] == pytest.approx(1)
    names = list(retest.draws().columns[2:])
    assert table.index.tolist() == [(a, b) for i, a in enumerate(names) for b in names[i + 1 :]]


def test_correlations_are_on_the_natural_scale():
    rng = np.random.default_rng(0)
    chances = special.expit(-1 + 1.5 * outside.correlated(rng, 30, -0.8))
    data = outside.detections("session", special.ndtri(0.5 + chances / 2), 0, 200, rng)
    model = cf.Model("2ht", "D ~ stimulus * session", "D[stimulus=new] = 0", "g = 0.5")
    fit = cf.fit(model, data, **HOW)
    (mean, sd), linked = (
        fit.group_summary(link=True)["mean"].to_numpy().reshape(2, 2).T,
        fit.correlations(link=True)["mean"][0],
    )
    people = special.expit(mean + sd * outside.correlated(rng, 100_000, linked))
    assert fit.correlations()["mean"][0] == pytest.approx(np.corrcoef(people.T)[0, 1], abs=0.015)
    assert fit.correlations()["mean"][0] > linked + 0.04


def test_many_cells_do_not_count_as_many_people():
    rng = np.random.default_rng(1)
    level = rng.normal(0.7, 0.3, (20, 1))
    data = outside.detections("bias", 1.4, level + np.linspace(-0.3, 0.3, 7), 300, rng)
    data["group"] = np.where(data.id > 10, "y", "x")
    fit = cf.fit(cf.Model("sdt", "mu ~ stimulus", "c ~ C(bias) + group"), data, **HOW)
    gap = fit.hypothesis("c[group=x] > c[group=y]").iloc[0]
    test = stats.ttest_ind(level[:10, 0], level[10:, 0]).confidence_interval()
    assert [gap.lower, gap.upper] == pytest.approx(list(test), abs=0.05) and gap.bayes_factor < 1


@pytest.mark.parametrize(
    ("method", "truncated"), [("auto", False), ("auto", True), ("demcmc", False)]
)
def test_a_shared_value_is_exact(method, truncated):
    """The criterion alone explains the false alarms, and no hit says anything about it."""
    data = few_people().assign(session=1).groupby(["id", "session"], as_index=False).sum()
    model = cf.Model(
        "sdt", "mu[stimulus=old] = c + gap", "mu[stimulus=new] = 0", priors={"gap": "norm(0, 2)"}
    )
    population = cf.Population(shared=["c"], truncated=truncated)
    fit = cf.fit(model, data, **HOW | {"hierarchical": population, "method": method})
    grid = np.linspace(0, 1, 2001)
    weights = stats.binom.pmf(data.fa.sum(), 600, special.ndtr(-grid)) * stats.norm.pdf(grid, 0, 2)
    mean, sd = np.average(grid, weights=weights), np.cov(grid, aweights=weights) ** 0.5
    (found,) = fit.group_summary().query("parameter == 'c'").itertuples()
    assert fit.ok and abs(found.mean - mean) < 0.15 * sd and found.sd == pytest.approx(sd, rel=0.12)
    assert (fit.draws().groupby("draw")["c"].nunique() == 1).all()
    assert "the same for everyone" in fit.assumptions and not fit.decided_by_priors
    if truncated:
        with pytest.raises(cf.InputError, match="independent"):
            fit.correlations()
    else:
        assert fit.correlations()[["first", "second"]].to_numpy().tolist() == [
            ["mu[stimulus=old]", "gap"]
        ]

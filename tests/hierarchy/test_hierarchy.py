import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import choicefit as cf
from choicefit.data.options import Options
from choicefit.errors import FailedChecks
from choicefit.families import FAMILIES
from choicefit.hierarchy import sampler
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.tuning import Tuning
from choicefit.model.trials import prepare

from helpers import EXPERIMENT_1

ITEMS = {"stimulus": ["new", "old"]}
HOW = {"participant": "participant", "hierarchical": True, "seed": 1, "quiet": True}


def figures(fit, link=False):
    names = fit.group_draws(link).columns[1:]
    return fit.group_summary(link).set_axis(names)


def detectors(people, trials, mu, seed=0, **more):
    rng, model = np.random.default_rng(seed), cf.Model("sdt", "mu ~ stimulus", responses=[0, 1])
    truths = pd.DataFrame({"mu": mu(rng), "c": rng.normal(0.6, 0.2, people)})
    return cf.simulate(model, truths, ITEMS | more, trials=trials, seed=seed)


def by_quadrature(hits, trials, centres, sds, priors, values, rate):
    """The posterior of a population of one value for each person, on a grid."""
    likelihoods = stats.binom.pmf(hits[:, None], trials, rate)
    edges = np.r_[values - (values[1] - values[0]) / 2, values[-1] + (values[1] - values[0]) / 2]
    masses = np.diff(special.ndtr((edges - centres[:, None, None]) / sds[:, None]))
    masses /= masses.sum(axis=2, keepdims=True)
    posterior = (masses @ likelihoods.T).prod(axis=2) * np.outer(
        *(p.pdf(x) for p, x in zip(priors, (centres, sds), strict=True))
    )
    margins = posterior.sum(axis=1), posterior.sum(axis=0)
    means = [np.average(x, weights=w) for x, w in zip((centres, sds), margins, strict=True)]
    spreads = [
        np.cov(x, aweights=w, ddof=0) ** 0.5 for x, w in zip((centres, sds), margins, strict=True)
    ]
    return means, spreads


@pytest.mark.parametrize(
    ("sd", "method", "truncated"),
    [(0.0, "auto", False), (0.6, "auto", False), (0.6, "demcmc", False), (0.3, "auto", True)],
)
def test_the_posterior_is_exact(sd, method, truncated):
    rng, grid = np.random.default_rng(1), (np.arange(500) + 0.5) / 500
    sds, spread = grid[1::3] * 2.5, stats.halfnorm(scale=0.6)
    if truncated:  # each person's chance of detection, with much of the normal cut off
        name, formulas = "D[stimulus=old]", ["2ht", "D[stimulus=new] = 0", "g = 0.2"]
        hits = rng.binomial(25, 0.2 + 0.8 * np.abs(rng.normal(0.1, sd, 12)))
        exact = by_quadrature(
            hits, 25, grid[1::3], sds, (stats.uniform(), spread), grid, 0.2 + 0.8 * grid
        )
    else:
        name, formulas, values = "mu[stimulus=old]", ["sdt", "c = 0.5"], 16 * grid - 7
        hits = rng.binomial(25, special.ndtr(rng.normal(0.5, sd, 12)))
        priors, rate = (stats.norm(0, 2), spread), special.ndtr(values - 0.5)
        exact = by_quadrature(hits, 25, 3 * grid[1::3] - 0.5, sds, priors, values, rate)
    data = pd.DataFrame(
        {"participant": range(12), "cr": 8, "fa": 2, "miss": 25 - hits, "hit": hits}
    )
    population = cf.Population({name.partition("[")[0]: spread}, truncated)
    how = HOW | {"hierarchical": population, "method": method, "draws": 4000}
    fit = cf.fit(
        cf.Model(*formulas), data, count={"new": ["cr", "fa"], "old": ["miss", "hit"]}, **how
    )
    found = figures(fit, link=True).loc[[f"link_mean({name})", f"link_sd({name})"]]
    assert fit.ok
    assert (np.abs(found["mean"] - exact[0]) < 0.12 * found["sd"]).all()
    assert found["sd"].tolist() == pytest.approx(exact[1], rel=0.1)


@pytest.fixture(scope="module")
def drifters():
    rng, model = (
        np.random.default_rng(0),
        cf.Model("ddm", "v ~ stimulus", "sv = 0.5", "st = 0.1", "lapse = 0.02"),
    )
    truths = {
        "v[stimulus=new]": rng.normal(-1.5, 0.6, 8),
        "v[stimulus=old]": rng.normal(1.2, 0.6, 8),
    }
    truths |= {
        "a": rng.lognormal(0.3, 0.25, 8),
        "t0": rng.lognormal(-1, 0.2, 8),
        "z": rng.beta(12, 12, 8),
    }
    data = cf.simulate(model, pd.DataFrame(truths), ITEMS, trials=120, seed=0)
    return model, data, cf.fit(model, data, **HOW)


def test_the_ddm_agrees_with_demcmc(drifters):
    model, data, fit = drifters
    reference = cf.fit(model, data, **HOW, method="demcmc")
    assert fit.ok and reference.ok
    assert fit.group_summary().rhat.max() < 1.01 and fit.group_summary().ess.min() >= 400
    for table in (cf.Fit.summary, cf.Fit.group_summary):
        own, other = table(fit), table(reference)
        assert ((own["mean"] - other["mean"]).abs() / other["sd"]).max() < 0.25


def test_a_seed_gives_one_result_at_any_thread_count(drifters, monkeypatch):
    model, data, _ = drifters
    monkeypatch.setattr("choicefit.hierarchy.target._TASK", 300)
    data = data.query("participant < 5")
    one, two = (cf.fit(model, data, **HOW, jobs=jobs, draws=50).draws() for jobs in (1, 2))
    pd.testing.assert_frame_equal(one, two)
    assert len(one) == 4 * 50


def test_means_are_means_on_the_natural_scale(drifters):
    fit = drifters[2]
    linked, natural = fit.group_draws(link=True), fit.group_draws()
    people = stats.lognorm(linked["link_sd(a)"], scale=np.exp(linked["link_mean(a)"]))
    assert natural["mean(a)"].tolist() == pytest.approx(people.mean().tolist())
    assert natural["sd(a)"].tolist() == pytest.approx(people.std().tolist())


RACING = ["v ~ match", "A = 0.5", "t0 = 0.3", "lapse = 0.02"], {"v[match=False]": 1, "B": 1}
OTHERS = {
    "lba": (*RACING, "v[match=True]", 3.0),
    "race": (*RACING, "v[match=True]", 3.0),
    "dpsd": (["R = 0.3"], {"c": [-0.5, 0.5, 1.5]}, "mu[stimulus=old]", 1.5),
    "mixture-sdt": (["attention = 0.7", "residual = 0"], {"c": [0, 1.5]}, "mu[stimulus=old]", 1.5),
    "2ht": ([], {"D": 0.4, "spill": 0.3, "g": [0.8, 0.5, 0.2]}, "D[stimulus=old]", 0.6),
    "rtcon": (
        [f"{name} = {x}" for name, x in EXPERIMENT_1.items() if name not in ("c", "d")]
        + ["sd = 0.8", "d = 2.4", "lapse = 0.02"],
        {"c": [-0.3, 0.5, 1.3]},
        "mu[stimulus=old]",
        1.2,
    ),
    "rtcon2": (
        [
            "sd = 0.8",
            "d = 2",
            "d_range = 0.7",
            "scale = 0.05",
            "t0 = 0.4",
            "st = 0.1",
            "lapse = 0.02",
        ],
        {"c": [-0.3, 0.5, 1.3]},
        "mu[stimulus=old]",
        1.2,
    ),
    "lca": (
        ["v ~ match", "leak = 2", "inhibition = 2", "t0 = 0.3", "st = 0.1", "lapse = 0.02"],
        {"v[match=False]": 1.5, "B": 1},
        "v[match=True]",
        4.0,
    ),
    "angle": (
        ["z = 0.5", "collapse = 0.5", "t0 = 0.3", "st = 0", "lapse = 0.02"],
        {"v[stimulus=new]": -1.5, "a": 2.0},
        "v[stimulus=old]",
        2.0,
    ),
    "levy": (
        ["z = 0.5", "alpha = 1.6", "t0 = 0.3", "st = 0.1", "lapse = 0.02"],
        {"v[stimulus=new]": -1.5, "a": 1.5},
        "v[stimulus=old]",
        2.0,
    ),
}


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"ddm", "sdt", "gddm", "dmc", "ssp"}))
def test_every_other_family_recovers_its_people(family):
    """The angle model stands for the diffusions that share its solver."""
    formulas, values, name, typical = OTHERS[family]
    model, truths = cf.Model(family, *formulas), typical * np.linspace(0.6, 1.4, 4)
    people = [
        cf.simulate(model, values | {name: x}, ITEMS, stimulus="stimulus", trials=150, seed=i)
        for i, x in enumerate(truths)
    ]
    data = pd.concat(people, keys=range(4), names=["participant"]).reset_index(0)
    fit = cf.fit(model, data, stimulus="stimulus", **HOW)
    found = fit.draws().groupby("participant")[name].agg(["mean", "std"])
    assert fit.ok and (np.abs(found["mean"] - truths) < 3.5 * found["std"]).all()
    assert found["std"].max() < 0.25 * typical


def test_groups_covariates_and_missing_cells():
    age, expert = np.linspace(20, 70, 40), np.arange(40) % 2
    data = detectors(
        40, 300, lambda rng: rng.normal(0.3 + 0.8 * expert + 0.02 * age, 0.15), task=["a", "b"]
    )
    data = data.assign(
        age=age[data.participant - 1],
        level=np.where(expert, "expert", "novice")[data.participant - 1],
    )
    data = data.query("participant > 4 or task == 'a'")
    model = cf.Model("sdt", "mu ~ stimulus * task + level + linear(age)", "mu[stimulus=new] = 0")
    fit = cf.fit(model, data, **HOW).derive("gap = mu[level=expert] - mu[level=novice]")
    found = figures(fit)
    truths = {
        "mean(mu[stimulus=old, task=b, level=novice])": 1.2,
        "mean(gap[stimulus=old, task=a])": 0.8,
    }
    for name, truth in (truths | {"slope(mu[stimulus=old, task=a, linear(age)])": 0.02}).items():
        assert abs(found["mean"][name] - truth) < 3 * found["sd"][name] < 0.4 * truth
    assert found["mean"]["sd(mu[stimulus=old, task=a, level=novice])"] < 0.25
    lacking = fit.draws().groupby("participant")["mu[stimulus=old, task=b]"].count()
    assert fit.ok and (lacking == 0).tolist() == [True] * 4 + [False] * 36


def test_a_contrast_is_paired():
    rng, model = (
        np.random.default_rng(0),
        cf.Model("sdt", "mu ~ stimulus * task", "mu[stimulus=new] = 0", responses=[0, 1]),
    )
    own = rng.normal(1.5, 0.6, 20)
    truths = pd.DataFrame({"mu[task=a]": own + 0.3, "mu[task=b]": own, "c": 0.7})
    fit = cf.fit(
        model, cf.simulate(model, truths, ITEMS | {"task": ["a", "b"]}, trials=800, seed=0), **HOW
    )
    fit = fit.derive("gain = mu[stimulus=old, task=a] - mu[stimulus=old, task=b]")
    draws, gain = fit.draws(), figures(fit).loc["mean(gain)"]
    assert np.allclose(
        draws["gain"], draws["mu[stimulus=old, task=a]"] - draws["mu[stimulus=old, task=b]"]
    )
    assert gain.lower < 0.3 < gain.upper and gain.sd < 0.25 * 0.6 * np.sqrt(2 / 20)


def test_a_selector_reads_a_cell_that_its_person_lacks():
    model = cf.Model(
        "ddm", "a ~ task", "sz = width * a[task=x] / a", priors={"width": "beta(1, 4)"}
    )
    data = pd.DataFrame(
        {"id": [1, 1, 2], "task": ["x", "y", "y"], "response": [0, 1, 0], "rt": 0.5}
    )
    hierarchy = HierarchicalDesign(
        model, prepare(model, data, Options(participant="id")), cf.Population()
    )
    scores = np.random.default_rng(0).normal(size=(3, hierarchy.design.dimension))
    assert np.allclose(
        hierarchy.person_designs[1].values(scores), hierarchy.design.values(scores)[:, 1:]
    )
    names = list(map(str, hierarchy.person_designs[1].labels))
    assert "a[task=x]" in names and "sz[task=x]" not in names


def test_the_preset_has_the_papers_priors():
    data = pd.DataFrame(
        {"id": [1, 1, 2, 2], "item": ["lure", "target"] * 2, "response": [0, 1] * 2, "rt": 0.5}
    )
    model = cf.Model(
        "ddm",
        "v ~ item",
        "sv = sv_lure * tau",
        "tau[item=lure] = 1",
        priors={"sv_lure": "expon()", "tau": "expon()"},
    )
    hierarchy = HierarchicalDesign(
        model, prepare(model, data, Options(participant="id")), cf.Population.of("osth2017")
    )
    medians = dict(
        zip(
            map(str, hierarchy.design.free),
            hierarchy.group.tables[:, 448].reshape(2, -1).T,
            strict=True,
        )
    )
    assert medians["v[item=lure]"] == pytest.approx([-2, np.log(2)])
    assert medians["v[item=target]"][0] == pytest.approx(2)
    assert (
        medians["tau"][0]
        == medians["sv_lure"][0]
        == pytest.approx(stats.truncnorm(-1, np.inf, 1, 1).median())
    )
    assert medians["z"] == pytest.approx([0.5, np.log(2) / 3])


def test_chains_that_have_not_converged_fail_everyone(monkeypatch):
    monkeypatch.setattr(sampler, "TUNING", Tuning(rhat_limit=1 + 1e-9, most_sweeps=1))
    with pytest.warns(FailedChecks, match="population"):
        fit = cf.fit(cf.Model("sdt", "mu ~ stimulus"), detectors(4, 50, lambda rng: 1.0), **HOW)
    assert not fit.checks.ok.any()


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("c ~ 1", {"participant": None}, "looks like the participants"),
        ("c ~ 1", {"participant": False}, "two or more participants"),
        ("c ~ 1", {"method": "ml"}, "'auto' or 'demcmc'"),
        ("c ~ 1", {"hierarchical": "osth"}, "Did you mean 'osth2017'"),
        ("c ~ 1", {"hierarchical": cf.Population({"cc": "expon()"})}, "no free parameter 'cc'"),
        ("c ~ C(participant)", {}, "forms no groups"),
    ],
)
def test_mistakes_are_explained(formula, change, message):
    with pytest.raises(cf.InputError, match=message):
        cf.fit(
            cf.Model("sdt", "mu ~ stimulus", formula),
            detectors(3, 20, lambda rng: 1.0),
            **HOW | change,
        )

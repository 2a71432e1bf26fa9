import numpy as np
import pytest
from scipy import stats

import choicefit as cf

from helpers import posterior, two_stimuli


def prior_draws(name, *formulas, **priors):
    design = posterior(cf.Model("ddm", *formulas, priors=priors), two_stimuli(5)).design
    values = design.report(np.random.default_rng(0).normal(size=(20_000, design.dimension)))
    return values[:, [str(label) for label in design.labels].index(name)]


@pytest.mark.parametrize(
    ("name", "prior"),
    [
        ("v", stats.cauchy(1, 2)),
        ("v", stats.uniform(-1, 3)),
        ("a", stats.gamma(3, scale=0.5)),
        ("z", stats.beta(0.5, 2)),
        ("t0", stats.truncnorm(-1, 2, loc=0.3, scale=0.1)),
    ],
)
def test_a_users_prior_is_the_prior(name, prior):
    assert stats.kstest(prior_draws(name, **{name: prior}), prior.cdf).pvalue > 0.01


def test_a_prior_is_cut_to_the_parameters_range():
    cut = stats.truncnorm(-1, np.inf, loc=1)
    assert stats.kstest(prior_draws("a", a=stats.norm(1, 1)), cut.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("prior", "link"),
    [
        (stats.norm(), "identity"),
        (stats.expon(2), "log"),
        (stats.uniform(1, 4), "logit"),
        (stats.weibull_max(2), "log"),
    ],
)
def test_a_new_names_support_sets_its_link(prior, link):
    assert cf.Model("ddm", "v = x", priors={"x": prior}).priors["x"].link.name == link
    assert stats.kstest(prior_draws("x", "v = x", x=prior), prior.cdf).pvalue > 0.01


def test_the_default_lapse_rate_is_near_one_or_two_percent():
    assert 0.01 < np.median(prior_draws("lapse")) < 0.02


def test_values_outside_a_constraint_have_zero_density():
    target = posterior(cf.Model("ddm", "sz ~ 1"), two_stimuli(5))
    scores = np.random.default_rng(0).normal(size=(500, target.dimension))
    _, _, z, _, sz, t0, st, _ = target.design.values(scores)[:, 0]
    allowed = (st <= 2 * t0) & (sz <= 2 * np.minimum(z, 1 - z))
    assert 0 < allowed.mean() < 1
    assert np.array_equal(np.isfinite(target.density()(scores)), allowed)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"v": stats.norm}, "arguments filled in"),
        ({"v": stats.poisson(2)}, "continuous"),
        ({"v": stats.norm(0, -1)}, "invalid"),
        ({"a": stats.uniform(-2, 1)}, "outside"),
        ({"sz": stats.beta(1, 3)}, "sz ~ 1"),
        ({"tau": stats.norm()}, "no parameter 'tau'"),
    ],
)
def test_unusable_priors_are_explained(priors, message):
    with pytest.raises(cf.InputError, match=message):
        cf.Model("ddm", priors=priors)


def test_printing_a_model_shows_what_it_assumes():
    shown = str(
        cf.Model("ddm", "v ~ stimulus", responses=["new", "old"], priors={"a": stats.gamma(4)})
    )
    for part in (
        "0 = new, 1 = old",
        "v ~ stimulus",
        "sz = 0",
        "log link; prior gamma(4)",
        "st <= 2 t0",
        "noise is 1",
    ):
        assert part in shown

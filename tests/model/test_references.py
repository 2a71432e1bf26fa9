"""Which values are held to set a scale, and which stimuli are lures."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit.errors import FailedChecks

from helpers import estimates, posterior, rated

DATA = rated(
    [
        ({"stimulus": s, "task": t, "frequency": f}, cf.SDT(float(s == "old"), 1, [0, 0.5, 1]))
        for s, t, f in product(["new", "old"], "AB", ["high", "low"])
    ],
    60,
)


def design(family, *formulas, data=DATA, **options):
    return posterior(cf.Model(family, *formulas), data, **options).design


def held(*formulas, **options):
    return [str(label) for label in design("sdt", *formulas, **options).references]


@pytest.mark.parametrize(
    ("formulas", "expected"),
    [
        (["mu ~ stimulus", "c ~ task"], ["mu[stimulus=new]"]),
        (["mu ~ stimulus * task"], ["mu[stimulus=new, task=A]"]),
        (["mu ~ stimulus * task", "c ~ task"], [f"mu[stimulus=new, task={t}]" for t in "AB"]),
        (["mu ~ stimulus", "sd ~ stimulus"], ["mu[stimulus=new]", "sd[stimulus=new]"]),
        (["mu ~ stimulus", "mu[stimulus=old] = 0", "sd ~ stimulus"], ["sd[stimulus=old]"]),
        (["mu ~ stimulus", "sd ~ stimulus", "sd[stimulus=old] = 1"], ["mu[stimulus=old]"]),
        (["mu ~ stimulus", "mu[stimulus=new] = -mu[stimulus=old]"], []),
    ],
)
def test_each_scale_has_one_reference_cell(formulas, expected):
    assert held(*formulas) == expected


def test_criteria_that_share_a_mean_share_its_reference():
    data = DATA.assign(item=np.where(DATA.stimulus == "new", "lure", DATA.task))
    assert held("mu ~ item", "c ~ task", data=data) == ["mu[item=A]"]


def test_an_additive_formula_stays_additive():
    found = design("sdt", "mu ~ stimulus + task")
    mu = found.values(np.random.default_rng(0).normal(size=(5, found.dimension)))[0]
    assert not mu[0].any() and mu[1:].all() and mu[3] == pytest.approx(mu[1] + mu[2])


def test_one_free_sd_is_that_of_the_targets():
    found = design("sdt", "mu ~ stimulus", "sd ~ 1")
    sd = found.values(np.ones((1, found.dimension)))[1, :, 0]
    assert sd[0] == 1 != sd[1]


def test_a_person_without_the_reference_cell_is_flagged():
    lacking = DATA.query("stimulus == 'old' or task == 'B'")
    data = pd.concat(
        [DATA.assign(id=1), lacking.assign(id=2), DATA.query("task == 'A'").assign(id=3)]
    )
    with pytest.warns(FailedChecks):
        checks = cf.fit(cf.Model("sdt", "mu ~ stimulus * task"), data, participant="id").checks
    assert checks.ok.tolist() == [True, False, True] and "task=B] sets the scale" in checks.note[1]


def test_lures_are_never_recollected():
    found = design("dpsd", "mu ~ stimulus * frequency", "R ~ frequency", stimulus="stimulus")
    recollected = found.values(np.ones((1, found.dimension)))[3, :, 0]
    assert (recollected > 0).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("family", "formula"),
    [("dpsd", "R[stimulus=y] = 0"), ("2ht", "target[stimulus=y] = 0")],
)
def test_lures_that_sort_last_must_be_named(family, formula):
    data, options = DATA.replace({"new": "y", "old": "x"}), {"stimulus": "stimulus", "method": "ml"}
    with pytest.raises(cf.InputError, match="x was taken as the lure"):
        cf.fit(cf.Model(family), data, **options)
    named = cf.fit(cf.Model(family, formula), data, **options, seed=1)
    usual = cf.fit(cf.Model(family), DATA, **options, seed=1)
    assert named.checks.loglik[0] == pytest.approx(usual.checks.loglik[0], abs=0.01)
    assert estimates(named).index[0].endswith("[stimulus=x]")
    known = cf.fit(cf.Model(family), DATA.replace({"new": "unseen"}), **options, seed=1)
    assert known.checks.loglik[0] == pytest.approx(usual.checks.loglik[0], abs=0.01)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (("sdt", "mu ~ stimulus", "c[criterion=4] = 0"), "criterion"),
        (("sdt", "mu ~ criterion"), "the same for every criterion"),
        (("sdt", "mu ~ stimulus", "c ~ stimulus"), "not identified"),
        (("dpsd", "mu ~ stimulus * task"), "stimulus="),
        (("mixture-sdt", "mu ~ stimulus", "sd ~ stimulus"), "not identified"),
    ],
)
def test_senseless_models_are_refused(model, message):
    with pytest.raises(cf.InputError, match=message):
        design(*model)


def test_unequal_variance_needs_more_than_one_criterion():
    with pytest.raises(cf.InputError, match="not identified"):
        design(
            "sdt", "mu ~ stimulus", "sd ~ stimulus", data=DATA.assign(response=DATA.response > 2)
        )


def test_a_column_named_like_an_element_is_refused():
    with pytest.raises(cf.InputError, match="Rename the column"):
        design("sdt", "c ~ criterion", data=DATA.rename(columns={"task": "criterion"}))

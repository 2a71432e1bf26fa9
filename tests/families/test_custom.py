"""A custom family, with and without a likelihood."""

import math
import pickle
from dataclasses import replace
from pathlib import Path

import cloudpickle
import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicefit as cf
from choicefit.cli import main
from choicefit.errors import FailedChecks
from choicefit.families import custom
from choicefit.training.recipes import Recipe, Stage

import collapsing_ddm
from helpers import estimates

SMALL = Recipe(48, 2, 2, 2, Stage(250, 256, 6, 8000, 1e-2), Stage(1200, 512, 2, 8000, 2e-2))
PARAMETERS = [
    cf.parameter("lean", stats.norm(0, 1), by_stimulus=True),
    cf.parameter("pace", "lognorm(0.4, scale=0.4)", "median decision time", "s"),
    cf.parameter("spread", "uniform(0.2, 0.5)"),
]
TRUTH = {"lean[stimulus=a]": -1, "lean[stimulus=b]": 0.7, "pace": 0.4, "spread": 0.4, "t0": 0.3}
TRUTH |= {"st": 0.1, "lapse": 0.02}
DESIGN = {"stimulus": ["a", "b"]}


def decide(rng, p):
    lean, pace, spread = p
    response = int(cf.uniform(rng) < 1 / (1 + math.exp(-lean)))
    return response, pace * math.exp(spread * cf.normal(rng) - 0.2 * response)


@numba.njit
def log_density(response, time, p):
    lean, pace, spread = p
    z = (math.log(time / pace) + 0.2 * response) / spread
    choice = -math.log1p(math.exp(-lean if response else lean))
    return choice - 0.5 * z * z - math.log(time * spread * math.sqrt(2 * math.pi))


@pytest.fixture(scope="module")
def model():
    return cf.Model(cf.define_family("toy", decide, PARAMETERS), "lean ~ stimulus")


@pytest.fixture(scope="module")
def with_likelihood():
    family = cf.define_family("toy", decide, PARAMETERS, log_density=log_density)
    return cf.Model(family, "lean ~ stimulus")


@pytest.fixture(scope="module")
def network(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "toy.safetensors"
    card = cf.train(model.family, path, recipe=SMALL, designs=8, quiet=True)
    assert card["accuracy"]["coverage_of_95%_intervals"] > 0.85
    return path


@pytest.fixture(scope="module")
def data(model):
    return cf.simulate(model, TRUTH, DESIGN, trials=200, seed=1)


@pytest.fixture(scope="module")
def fit(model, data, network):
    return cf.fit(model, data, network=network, seed=1)


def test_the_uncorrected_fit_says_so_and_is_near_the_exact_one(
    model, with_likelihood, data, network
):
    fit = cf.fit(model, data, network=network, method="npe", seed=1)
    (checks,) = fit.checks.itertuples()
    assert checks.ok and checks.method == "npe" and "uncorrected" in checks.note
    exact = cf.fit(with_likelihood, data, network=network, seed=1)
    assert exact.ok and exact.checks.efficiency[0] > 0.3 and exact.goodness_of_fit().g2[0] < 40
    raw, exact = estimates(fit), estimates(exact)
    assert (abs(raw["mean"] - exact["mean"]) / exact["sd"]).max() < 0.5
    assert (abs(exact["mean"] - pd.Series(TRUTH)) / exact["sd"]).max() < 3.5


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "neural"])
@pytest.mark.parametrize("limit", ["rt_range", "deadline"])
def test_a_fit_allows_for_trials_that_were_too_slow(model, with_likelihood, network, exact, limit):
    """The limit cuts off 30% of the trials. A fit that ignored it would find too small a pace."""
    family = (with_likelihood if exact else model).family
    fixed = cf.Model(family, "lean ~ stimulus", "t0 = 0.3", "st = 0.1", "lapse = 0.02")
    trials = cf.simulate(model, TRUTH, DESIGN, trials=600, seed=2)
    how = {limit: (0.1, 0.75) if limit == "rt_range" else 0.75}
    fit = cf.fit(fixed, trials, network=network, draws=300, seed=1, **how)
    found = estimates(fit).loc[["pace", "spread"]]
    assert fit.ok and (abs(found["mean"] - [0.4, 0.4]) < 3 * found["sd"]).all()
    assert found["sd"].max() < 0.04


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        (lambda x: x.rt + 0.25 * (x.stimulus == "b"), "cells conflict"),
        (lambda x: x.rt + 0.9 * (x.index % 2), "data unlike anything in training"),
        (lambda x: x.rt * 12, r"values unlike anything in training \(pace"),
    ],
)
def test_strange_data_are_flagged(model, data, network, change, finding):
    with pytest.warns(FailedChecks):
        fit = cf.fit(
            model, data.assign(rt=change(data)), network=network, rt_unit="s", method="npe", seed=1
        )
    assert fit.checks.note.str.contains(finding).all()


def test_a_covariate_needs_no_cells(model, data, network):
    sloped = cf.Model(model.family, "lean ~ stimulus", "pace ~ linear(trial)")
    trials = data.iloc[::4].assign(trial=np.linspace(0, 1, 100))
    fit = cf.fit(sloped, trials, network=network, draws=200, seed=1)
    slope = estimates(fit).loc["pace[linear(trial)]"]
    assert fit.ok and abs(slope["mean"]) < 3 * slope["sd"] < 1


def test_recovery_is_calibrated(model, network):
    study = cf.recover(
        model, DESIGN, n=24, trials=100, network=network, method="npe", draws=200, seed=1
    )
    assert study.summary()["coverage"].mean() > 0.88 and study.checks["ok"].mean() > 0.9
    # The prior's intervals would cover as well, but its means would not follow the truth.
    assert study.summary().query("parameter == 'lean'")["correlation"].min() > 0.9


def test_the_corrected_fit_is_the_exact_one(fit, with_likelihood, data):
    exact = cf.fit(with_likelihood, data, seed=1)
    found, truth = estimates(fit), estimates(exact)
    assert fit.ok and (abs(found["mean"] - truth["mean"]) / truth["sd"]).max() < 0.25
    assert cf.compare({"neural": fit, "exact": exact}).waic_diff.max() < 1.5


def test_values_that_no_correction_can_reach_are_flagged(model, data, network):
    slow = cf.Model(model.family, "lean ~ stimulus", priors={"pace": "lognorm(1, scale=5)"})
    with pytest.warns(FailedChecks):
        fit = cf.fit(slow, data[::4].assign(rt=20 * data.rt), network=network, rt_unit="s", seed=1)
    assert "beyond the network's range (pace" in fit.checks.note[0]


def test_a_fit_without_a_network_says_so(model, data):
    for how in ({}, {"method": "demcmc"}):
        with pytest.raises(cf.InputError, match="needs the family's networks"):
            cf.fit(model, data, **how)


def test_a_saved_fit_opens_with_or_without_its_code(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "fit.nc")
    again = cf.load(tmp_path / "fit.nc")
    assert again.predict(2).equals(fit.predict(2))
    assert "no exact likelihood" in again.report(tmp_path / "fit.html").read_text("utf-8")
    monkeypatch.setattr(custom, "DEFINED", {})
    bare = cf.load(tmp_path / "fit.nc")
    assert bare.summary().equals(fit.summary()) and bare.report(tmp_path / "bare.html").exists()
    bare.save(tmp_path / "again.nc")
    with pytest.raises(cf.InputError, match="needs the code of toy"):
        cf.load(tmp_path / "again.nc").predict()
    with pytest.raises(cf.InputError, match="needs the code of toy"):
        bare.goodness_of_fit()


def test_a_family_reaches_other_processes_by_its_recipe(model):
    assert pickle.loads(cloudpickle.dumps(model)).family is model.family


def test_a_network_of_another_simulator_is_refused(data, network):
    def slower(rng, p):
        return int(cf.uniform(rng) < 0.5), p[1] * math.exp(p[2] * cf.normal(rng))

    with pytest.raises(cf.InputError, match="the simulator has changed"):
        cf.fit(cf.Model(cf.define_family("toy", slower, PARAMETERS)), data, network=network)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decide": lambda rng, p: (2, 0.5)}, "a response from 0 to 1"),
        ({"decide": lambda rng, p: (0, np.random.random())}, "normal"),  # noqa: NPY002
        ({"decide": lambda rng, p: pd.Series(p)}, "cannot be used"),
        ({"log_density": lambda response, time, p: -time}, "not the density of decide"),
        ({"parameters": [cf.parameter("t0", "norm(0, 1)")]}, "t0 is there twice"),
        ({"name": "DDM"}, "other than ddm"),
    ],
)
def test_mistakes_in_a_declaration_are_explained(changes, message):
    with pytest.raises(cf.InputError, match=message):
        cf.define_family(**{"name": "toy", "decide": decide, "parameters": PARAMETERS} | changes)


def test_the_example_without_collapse_is_the_ddm(tmp_path):
    values = {"v": 1.2, "a": 1.5, "z": 0.4, "t0": 0.3}
    words = [f"--set={name}={x}" for name, x in (values | {"collapse": 0}).items()]
    words += ["--trials", "20000", "--seed", "1", "--out", str(tmp_path / "trials.csv")]
    assert main(["simulate", "--family", str(Path(collapsing_ddm.__file__)), *words]) == 0
    trials, exact = pd.read_csv(tmp_path / "trials.csv"), cf.DDM(**values)
    for response, rt in np.ndindex(2, 5):
        seen = ((trials.response == response) & (trials.rt < 0.4 + 0.3 * rt)).mean()
        assert seen == pytest.approx(exact.cdf(response, 0.4 + 0.3 * rt), abs=0.012)
    assert collapsing_ddm.decide(np.random.default_rng(0), [50, 1, 0.5, 0])[0] == 1


def test_a_design_has_a_network_without_a_likelihood(model, with_likelihood, tmp_path):
    path, recipe = tmp_path / "design.safetensors", replace(SMALL, coupling_width=16)
    recipe = replace(recipe, posterior=Stage(400, 256, 6, 20_000, 1e-2))
    card = cf.train(model, path, design=DESIGN, trials=(30, 40), recipe=recipe, quiet=True)
    assert 0.9 < card["accuracy"]["coverage_of_95%_intervals"] < 0.99
    data = cf.simulate(model, TRUTH, DESIGN, trials=40, people=4, seed=1)
    strange = data.participant == 2
    data.loc[strange, "rt"] = 0.3 + 2.0 * (data.rt[strange] > 0.65) + data.rt[strange] / 20
    how = {"participant": "participant", "seed": 1, "quiet": True}
    with pytest.warns(FailedChecks):
        fit = cf.fit(model, data[:-20], network=path, **how)
    assert fit.checks.ok.tolist() == [True, False, True, False]
    assert "unlike anything" in fit.checks.note[1] and "outside the range" in fit.checks.note[3]
    ours, exact = (
        x.summary().query("participant == 1 and parameter == 'lean'")
        for x in (fit, cf.fit(with_likelihood, data[:80], **how))
    )
    assert ((ours["mean"] - exact["mean"]) / exact["sd"]).abs().max() < 0.7

"""Fits on a neural likelihood. The DDM's likelihood is hidden, so its exact fit is the truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit import estimation
from choicefit.errors import FailedChecks
from choicefit.families import get_family
from choicefit.hierarchy import sampler
from choicefit.hierarchy.correction import PooledCorrector
from choicefit.likelihoods.likelihood import Window
from choicefit.networks import correction, storage
from choicefit.networks.neural_likelihood import MEDIAN, SHARE, SLOPES, NeuralLikelihood
from choicefit.samplers.tuning import Tuning

from helpers import two_stimuli

DDM = get_family("ddm")
HIDDEN = replace(DDM, likelihood=None)
NETWORK = NeuralLikelihood(DDM, storage.shipped(DDM).decisions.weights)
DATA = two_stimuli(100)


def fit(family, data=DATA, *formulas, **how):
    model = cf.Model(family, "v ~ stimulus", "sv = 0.8", *formulas)
    return cf.fit(model, data, **{"draws": 1000, "seed": 1, "quiet": True} | how)


def shift(found, truth):
    return (abs(found["mean"] - truth["mean"]) / truth["sd"]).max()


@pytest.fixture(scope="module")
def exact():
    return fit(DDM, deadline=1.0)


@pytest.fixture(scope="module")
def neural():
    return fit(HIDDEN, deadline=1.0)


@pytest.fixture
def spoiled(monkeypatch):
    """A network whose decisions are 10% too slow, and lean to one response."""
    head = NETWORK.weights.head.copy()
    head[:, MEDIAN, -1] += 0.1
    head[0, SHARE, -1] += 0.4
    decisions = storage.shipped(HIDDEN).decisions
    monkeypatch.setattr(decisions, "weights", NETWORK.weights._replace(head=head))


def test_each_trials_term_and_each_tail_are_near_the_exact_ones():
    ddm, window = cf.DDM(1, 1.4, 0.45, 0.3, 0.5, st=0.1, lapse=0.02), Window(0.35, 3, 1.2)
    trials, values = ddm.sample(300, 0), np.tile(ddm.values[:, None, None], (2, 3))
    values[0] += np.arange(6).reshape(2, 3) / 10
    kept = trials.rt > window.low
    cell, rt = np.arange(kept.sum()) % 2, trials.rt[kept]
    data = cell, np.where(rt > window.deadline, -1, trials.response[kept]), rt, 2, window
    (ours, points), (theirs, same) = (x.pointwise(values, *data) for x in (NETWORK, DDM.exact))
    assert (data[1] < 0).any() and np.abs(ours[:, points] - theirs[:, same]).max() < 0.1
    at = np.arange(2).repeat(6), np.arange(12) % 2, np.tile([np.inf, 0, 0.9, 0.4, 0, 2], 2), 2
    ours, theirs = (x.later_than(values, *at) for x in (NETWORK, DDM.exact))
    assert ours == pytest.approx(theirs, abs=0.005)


def test_the_gradient_of_the_counts_is_that_of_their_likelihood():
    rng, values = np.random.default_rng(0), cf.DDM(0.5, 1.4, 0.5, 0.3).values[:, None].repeat(3, 1)
    features, counts = correction.simulate(NETWORK, values, 500, rng)
    out = (NETWORK.weights.head @ features.T).astype(float)
    gradient = correction.log_likelihood(out, counts)[1]
    for outputs in (slice(SLOPES), slice(SLOPES, None)):
        step = np.zeros(out.shape)
        step[:, outputs] = 1e-5 * rng.standard_normal(step[:, outputs].shape)
        higher, lower = (correction.log_likelihood(out + x, counts)[0] for x in (step, -step))
        assert (higher - lower) / 2 == pytest.approx(np.vdot(gradient, step), rel=1e-3)


def test_a_corrected_fit_is_the_exact_one_and_says_that_it_is_neural(exact, neural):
    assert neural.ok and shift(neural.summary(), exact.summary()) < 0.25
    assert (neural.summary()["sd"] / exact.summary()["sd"]).between(0.85, 1.15).all()
    assert neural.checks.moved[0] < 0.2 and "moved" not in exact.checks
    assert "neural" in neural.verdict and "neural" not in exact.verdict
    assert neural.goodness_of_fit().g2[0] == pytest.approx(exact.goodness_of_fit().g2[0], abs=3)
    table = cf.compare({"exact": exact, "neural": neural}).set_index("model")
    assert table.waic_diff.max() < 1.5 and np.ptp(table.log_marginal) < 0.7
    assert table.likelihood.to_dict() == {"exact": "exact", "neural": "neural"}


@pytest.mark.filterwarnings("ignore::choicefit.errors.FailedChecks")
@pytest.mark.parametrize("method", ["auto", "npe"])
def test_a_density_with_a_sharp_end_is_fitted_trial_by_trial(method):
    """Decisions take about 40 ms here, so the RTs end as abruptly as the non-decision range."""
    data = two_stimuli(500, a=0.4, t0=0.5, st=0.5, lapse=0.03)
    truth, found = fit(DDM, data, "z = 0.5"), fit(HIDDEN, data, "z = 0.5", method=method)
    times = truth.summary().parameter.isin(["t0", "st"])
    assert shift(found.summary()[times], truth.summary()[times]) < 0.3


@pytest.mark.filterwarnings("ignore::choicefit.errors.FailedChecks")
def test_the_simulator_repairs_a_wrong_network(exact, spoiled):
    assert shift(fit(HIDDEN, deadline=1.0, method="npe").summary(), exact.summary()) > 1
    corrected = fit(HIDDEN, deadline=1.0)
    assert corrected.ok and shift(corrected.summary(), exact.summary()) < 0.3


def test_a_fit_fails_if_its_simulations_are_too_few(spoiled, monkeypatch):
    monkeypatch.setattr(Tuning, "decisions", lambda self, trials: 200)
    monkeypatch.setattr(Tuning, "simulated_rows", lambda self, people: 200)
    with pytest.warns(FailedChecks):
        assert "uncertain" in fit(HIDDEN).checks.note[0]


def test_a_fit_fails_if_it_still_moves(monkeypatch):
    """The simulator grows ever slower, so no round can agree with those before it."""
    honest, made = DDM.simulator.trials, [0]

    def drifting(*arguments):
        response, time = honest(*arguments)
        made[0] += time.size
        return response, time * (1 + made[0] / 2e6)

    monkeypatch.setattr(DDM.simulator, "trials", drifting)
    with pytest.warns(FailedChecks):
        (checks,) = fit(HIDDEN).checks.itertuples()
    assert "still moves" in checks.note and checks.moved > 0.3


@pytest.mark.parametrize("method", ["ml", "g2", "demcmc"])
def test_every_method_runs_on_the_corrected_network(method, spoiled):
    fixed = "st = 0.12", "lapse = 0.02", "z = 0.5"
    truth, found = (fit(x, DATA, *fixed, method=method) for x in (DDM, HIDDEN))
    sds = fit(DDM, DATA, *fixed).summary()["sd"]
    assert found.ok and shift(found.summary(), truth.summary().assign(sd=sds)) < 0.35
    assert found.checks.method[0] == method and "neural" in found.checks.note[0]


def test_a_maximum_far_from_the_simulations_is_flagged():
    """The posterior keeps to this narrow prior, and the maximum does not."""
    model = cf.Model(HIDDEN, "v ~ stimulus", priors={"a": "norm(2, 0.002)"})
    with pytest.warns(FailedChecks):
        note = cf.fit(model, DATA, method="ml", seed=1).checks.note[0]
    assert "where the network was not corrected" in note


def test_a_table_of_quantiles_is_fitted():
    groups = DATA.groupby(["stimulus", "response"]).rt
    table = groups.quantile([0.1, 0.5, 0.9]).unstack().set_axis(["q10", "q50", "q90"], axis=1)
    how = {"count": "n", "quantiles": [*table], "method": "g2"}
    table = table.assign(n=groups.size()).reset_index()
    truth, found = (fit(x, table, "st = 0.12", "lapse = 0.02", **how) for x in (DDM, HIDDEN))
    assert found.ok
    assert found.summary()["mean"].tolist() == pytest.approx(truth.summary()["mean"], abs=0.05)


def test_a_hierarchical_fit_is_the_exact_one(spoiled, tmp_path):
    data = pd.concat(two_stimuli(40, i, a=1 + 0.1 * i).assign(id=i) for i in range(6))
    fixed, how = ("st = 0.12", "lapse = 0.02", "z = 0.5"), {"participant": "id"}
    truth, found = (fit(x, data, *fixed, hierarchical=True, **how) for x in (DDM, HIDDEN))
    assert found.ok and shift(found.group_summary(), truth.group_summary()) < 0.25
    assert "corrected with" in found.verdict and found.checks.moved.max() < 0.3
    found.save(tmp_path / "fit.nc")
    table = cf.compare({"exact": truth, "found": found, "saved": tmp_path / "fit.nc"})
    waic = table.set_index("model").waic
    assert abs(waic["found"] - waic["exact"]) < 3 and waic["saved"] == waic["found"]
    assert (
        "Metropolis-Hastings moves on the neural" in found.report(tmp_path / "r.html").read_text()
    )


def test_a_second_run_of_the_chains_is_resumed_too(tmp_path, monkeypatch):
    check, steps = PooledCorrector.check, []
    monkeypatch.setattr(PooledCorrector, "check", lambda *x: check(*x)._replace(improvable=True))
    data = pd.concat(two_stimuli(30, i).assign(id=i) for i in range(4))
    fixed = "st = 0.12", "lapse = 0.02", "z = 0.5", "t0 = 0.25"
    how = {"participant": "id", "hierarchical": True, "progress": tmp_path / "progress.sqlite"}
    first = fit(HIDDEN, data, *fixed, **how)
    monkeypatch.setattr(sampler.Sampler, "step", steps.append)
    assert fit(HIDDEN, data, *fixed, **how).group_summary().equals(first.group_summary())
    assert not steps


def test_each_persons_network_survives_an_interruption_and_saving(tmp_path, monkeypatch):
    data = pd.concat(two_stimuli(30, i).assign(id=i) for i in range(2))
    how = {"participant": "id", "draws": 100, "progress": tmp_path / "progress.sqlite"}
    first = fit(HIDDEN, data, **how)
    monkeypatch.setattr(estimation, "fit_person", None)
    fit(HIDDEN, data, **how).save(tmp_path / "fit.nc")
    again = cf.load(tmp_path / "fit.nc")
    assert again.checks.equals(first.checks)
    assert again.goodness_of_fit().equals(first.goodness_of_fit())
    assert not cf.compare({"first": first, "again": again}).waic_diff.any()

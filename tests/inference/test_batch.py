"""Fits by the network of a design. The saved one is for 40 to 60 trials in each of two cells."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sbi.inference import DirectPosterior

import choicefit as cf
from choicefit import estimation
from choicefit.errors import FailedChecks
from choicefit.hierarchy import starts
from choicefit.inference import batch
from choicefit.networks import sampling, storage
from choicefit.networks.posterior import PosteriorNetwork, Sizes

from helpers import two_stimuli

NETWORK = Path(__file__).parents[1] / "saved" / "design-3.safetensors"
MODEL = cf.Model("ddm", "v ~ stimulus", "sv = 0")
DESIGN = {"stimulus": ["new", "old"]}


def people(count, trials=50):
    values = np.random.default_rng(0).uniform([0.9, 0.25], [1.8, 0.45], (count, 2))
    each = (two_stimuli(trials, i, a=a, t0=t0, sv=0) for i, (a, t0) in enumerate(values))
    return pd.concat([x.assign(id=i) for i, x in enumerate(each)], ignore_index=True)


def fit(data, model=MODEL, network=NETWORK, **options):
    how = {"participant": "id", "draws": 500, "seed": 1, "quiet": True} | options
    return cf.fit(model, data, network=network, **how)


def general(fit):
    return fit.checks.participant[fit.checks.note.str.contains("general route")].tolist()


def assert_same_posteriors(fit, reference):
    ours, theirs = fit.summary(), reference.summary()
    assert ours[["participant", "parameter", "condition"]].equals(theirs.iloc[:, :3])
    shifts, ratios = (ours["mean"] - theirs["mean"]) / theirs["sd"], ours["sd"] / theirs["sd"]
    assert shifts.abs().max() < 0.25 and (shifts**2).mean() < 0.08**2
    assert ratios.median() == pytest.approx(1, abs=0.03)
    assert fit.checks.loglik.to_numpy() == pytest.approx(reference.checks.loglik, abs=1)


@pytest.fixture(scope="module")
def data():
    return people(6)


@pytest.fixture(scope="module")
def auto(data):
    return fit(data)


@pytest.mark.parametrize("couplings", [0, 4])
@pytest.mark.parametrize("widening", [0, 0.3])
def test_compiled_draws_have_the_networks_density(couplings, widening):
    torch.manual_seed(0)
    network = PosteriorNetwork(Sizes(3, 4, 8, 1, 3, couplings)).requires_grad_(False)
    for weights in (network.couplings.last, network.head.weight):
        weights.mul_(6)
    network.target_mean[:], network.target_sd[:] = 1, 2
    features = torch.randn(2, 3)
    mixtures = sampling.Mixtures.of(network, features.numpy(), np.arange(2, dtype=np.uint64))
    draws, log_q = sampling.draw(network, mixtures, 0, 30_000, widening)
    theirs = network.log_prob(torch.tensor(draws).float().transpose(0, 1), features).T.numpy()
    weights = np.exp(theirs - log_q)
    assert weights.mean(axis=1) == pytest.approx(1, abs=0.01) and weights.max() < 1.01 / (
        1 - widening
    )
    expected = network.sample(30_000, features).sin().mean(0).numpy()
    assert (weights[..., None] * np.sin(draws)).mean(axis=1) == pytest.approx(expected, abs=0.025)


def test_auto_gives_the_general_routes_posteriors_without_taking_it(data, auto):
    assert auto.ok and not general(auto) and auto.summary().ess.min() > 300
    assert_same_posteriors(auto, fit(data, network=None, draws=2000))


@pytest.mark.parametrize("options", [{"deadline": 1.0}, {"rt_range": (0.4, 2)}, {"missing": "NA"}])
def test_windows_and_misses_are_allowed_for(options):
    data = people(3, 56)
    if "missing" in options:
        data.loc[data.rt > 1 + 0.1 * data.id, ["response", "rt"]] = np.nan
    if "deadline" in options:
        data.loc[data.rt > 1, ["response", "rt"]] = np.nan
    ours = fit(data, draws=1000, **options)
    assert len(general(ours)) <= 1 and ("rt_range" in options or data.rt.isna().sum() > 10)
    assert_same_posteriors(ours, fit(data, network=None, draws=2000, **options))


def test_npe_is_near_with_few_exact_evaluations(data, auto, monkeypatch):
    exact, counts = MODEL.family.exact, []
    of_cells = exact.of_cells
    monkeypatch.setattr(
        exact, "of_cells", lambda x, y: counts.append(x[0].size / 2) or of_cells(x, y)
    )
    raw = fit(data, method="npe")
    assert raw.ok and {*raw.checks.method} == {"npe"} and 32 <= sum(counts) / 6 < 100
    assert (raw.draws().st <= 2 * raw.draws().t0).all() and raw.draws().a.is_unique
    shifts = (raw.summary()["mean"] - auto.summary()["mean"]) / auto.summary()["sd"]
    assert shifts.abs().max() < 0.8


def test_a_wrong_network_is_flagged_by_npe_and_replaced_by_auto(data, auto, monkeypatch):
    honest = sampling.Mixtures.of
    monkeypatch.setattr(sampling.Mixtures, "of", lambda x, y, keys: honest(x, 0.8 * y, keys))
    with pytest.warns(FailedChecks):
        assert fit(data, method="npe").checks.note.str.contains("spot check").all()
    repaired = fit(data[data.id < 2])
    assert repaired.ok and repaired.checks.note.str.contains(batch.TOO_FAR_OFF).all()


def test_a_person_outside_the_range_takes_the_general_route(data):
    few, one_cell = people(1, 20).assign(id=6), people(1)[:50].assign(id=7)
    mixed = fit(pd.concat([data, few, one_cell, people(1, 61).assign(id=8)]), method="npe")
    assert general(mixed) == [6, 7, 8] and batch.OUT_OF_RANGE in mixed.checks.note[6]


def test_a_result_depends_neither_on_the_others_nor_on_jobs(data, auto, monkeypatch):
    alone = fit(data[data.id == 3]).people[0].values
    assert alone == pytest.approx(auto.people[3].values, abs=1e-3)
    monkeypatch.setattr(batch, "_DRAWS", 1000)
    assert fit(data, jobs=1).draws().equals(fit(data, jobs=2).draws())
    twins = fit(pd.concat([data[:100], data[:100].assign(id=1)]), method="npe").people
    assert abs(np.corrcoef(twins[0].values[:, 0], twins[1].values[:, 0])[0, 1]) < 0.2


def test_another_spelling_or_order_is_the_same_model(data, auto):
    model = cf.Model("ddm", "sv=0.0", "v ~ C(stimulus)", "a ~ 1", responses=[0, 1])
    assert_same_posteriors(fit(data[::-1], model), auto)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (cf.Model("ddm", "v ~ stimulus"), {}, "only the network has the formula 'sv = 0'"),
        (
            cf.Model("ddm", "v ~ stimulus", "sv = 0.5"),
            {},
            "only this fit has the formula 'sv = 0.5'",
        ),
        (
            cf.Model("ddm", "v ~ stimulus", "sv = 0", priors={"v": "norm(0, 2.9)"}),
            {},
            r"prior for v is norm\(0, 3\), and this fit's is norm\(0.0, 2.9\)",
        ),
        (MODEL, {"new": "lure"}, "only this fit has the cell 'stimulus=lure'"),
        (cf.Model("lba", "v ~ stimulus"), {}, "trained for ddm"),
    ],
)
def test_another_model_prior_or_design_is_refused(data, model, change, message):
    with pytest.raises(cf.InputError, match=message):
        fit(data.replace(change), model)


def test_the_fit_is_saved_and_analysed_like_any(auto, tmp_path):
    auto.save(tmp_path / "fit.nc")
    loaded = cf.load(tmp_path / "fit.nc")
    assert loaded.summary().equals(auto.summary()) and loaded.checks.equals(auto.checks)
    assert loaded.goodness_of_fit().eval("g2 / df").max() < 3


def test_recovery_uses_it_and_is_calibrated(monkeypatch):
    monkeypatch.setattr(estimation, "fit_person", None)
    study = cf.recover(MODEL, DESIGN, n=60, trials=50, network=NETWORK, seed=1, jobs=1, quiet=True)
    assert study.checks.note.str.contains("general route").mean() < 0.2
    estimates = study.estimates
    assert 0.92 < estimates.eval("lower < truth < upper").mean() < 0.98
    assert study.summary().set_index("parameter").correlation[["a", "t0"]].min() > 0.9


def test_a_hierarchical_fit_starts_from_it(data, monkeypatch):
    """Its model may have groups of people, of which the network knows nothing."""
    found = []

    def stop(posterior, proposal, *rest):
        found.append(proposal)
        raise KeyboardInterrupt

    monkeypatch.setattr(starts, "valid_scores", stop)
    model = cf.Model("ddm", "v ~ stimulus", "a ~ group", "sv = 0")
    for network in (None, NETWORK):
        with pytest.raises(KeyboardInterrupt):
            fit(data.assign(group=data.id % 2), model, network, hierarchical=True, jobs=1)
        monkeypatch.setattr(starts, "first_proposal", None)
    assert np.abs((found[0].mean - found[1].mean) / found[1].sd).max() < 1.5


def test_it_is_an_sbi_posterior_with_gradients():
    torch.manual_seed(0)
    bridge = cf.to_sbi(MODEL, DESIGN, trials=50, network=NETWORK)
    theta = 0.3 * bridge.prior.sample((1,))
    x = bridge.simulator(theta)
    posterior = pickle.loads(pickle.dumps(bridge.posterior.set_default_x(x)))
    assert isinstance(posterior, DirectPosterior)
    draws = posterior.sample((1000,), show_progress_bars=False)
    table = bridge.trials.assign(id=1, response=x[0, :, 0].numpy(), rt=x[0, :, 1].numpy())
    with warnings.catch_warnings(action="ignore", category=FailedChecks):
        ours = fit(table, method="npe", draws=1000).draws()[bridge.names]
    assert ((bridge.values(draws).mean() - ours.mean()) / ours.std()).abs().max() < 0.2
    start = draws.mean(0, keepdim=True).requires_grad_()
    (slopes,) = torch.autograd.grad(posterior.log_prob(start, track_gradients=True).sum(), start)
    step = 1e-3 * torch.eye(len(bridge.names))
    up, down = (posterior.log_prob(start.detach() + h) for h in (step, -step))
    assert slopes[0].numpy() == pytest.approx(((up - down) / 2e-3).numpy(), rel=0.05, abs=0.05)
    with pytest.raises(cf.InputError, match="numbers of trials"):
        cf.to_sbi(MODEL, DESIGN, trials=100, network=NETWORK)


def test_its_card_says_what_it_is_for():
    design = storage.load(NETWORK, MODEL.family).design
    assert design["trials"] == {"stimulus=new": [40, 60], "stimulus=old": [40, 60]}
    assert "sv = 0" in json.dumps(design["formulas"])

import pickle

import numpy as np
import pytest
import torch
from sbi.diagnostics import run_sbc
from sbi.inference import NPE, simulate_for_sbi
from sbi.inference.posteriors.base_posterior import NeuralPosterior
from sbi.utils.user_input_checks import check_sbi_inputs, process_prior, process_simulator
from scipy import stats

import choicefit as cf
from choicefit.analysis import sbi
from choicefit.families import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_a_prior_and_a_simulator(family):
    bridge = cf.to_sbi(family, trials=30) if FAMILIES[family].timed else ratings(family)
    prior, size, is_numpy = process_prior(bridge.prior)
    simulator = process_simulator(bridge.simulator, prior, is_numpy)
    check_sbi_inputs(simulator, prior)
    (theta, x), (_, again) = (
        simulate_for_sbi(simulator, prior, 8, seed=1, show_progress_bar=False) for _ in range(2)
    )
    assert x.shape == (8, len(bridge.trials), 1 + FAMILIES[family].timed) and x.equal(again)
    assert prior.log_prob(theta).isfinite().all() and size == len(bridge.names)
    assert len(bridge.values(theta)) == 8


def ratings(family):
    model = cf.Model(family, responses=range(4))
    return cf.to_sbi(model, {"item": ["new", "old"]}, stimulus="item", trials=60)


def test_sbi_can_train_its_own_posterior(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    bridge = cf.to_sbi("ddm", trials=5)
    theta = bridge.prior.sample((200,))
    x = bridge.simulator(theta).flatten(1)
    trainer = NPE(bridge.prior, show_progress_bars=False).append_simulations(theta, x)
    trainer.train(max_num_epochs=1)
    posterior = pickle.loads(pickle.dumps(trainer.build_posterior()))
    assert posterior.sample((5,), x[0], show_progress_bars=False).shape == (5, 7)


def test_a_pickled_posterior_gives_the_same_draws():
    torch.manual_seed(0)
    bridge = cf.to_sbi(cf.Model("ddm", "v ~ stimulus"), {"stimulus": ["a", "b"]}, trials=30)
    posterior = bridge.posterior.set_default_x(bridge.simulator(bridge.prior.mean[None]))
    draws = []
    for each in (posterior, pickle.loads(pickle.dumps(posterior))):
        torch.manual_seed(1)
        draws.append(each.sample((20,)))
    assert draws[0].equal(draws[1])


def test_a_shipped_network_is_a_calibrated_sbi_posterior():
    torch.manual_seed(0)
    bridge = cf.to_sbi("ddm", trials=100)
    theta = bridge.prior.sample((20,))
    x = bridge.simulator(theta)
    ranks, draws = run_sbc(theta, x, bridge.posterior, 100, show_progress_bar=False)
    assert isinstance(bridge.posterior, NeuralPosterior)
    assert stats.kstest(ranks.flatten() / 100, "uniform").pvalue > 0.01
    # The prior is calibrated too. Its draws would miss the truth by a median of 0.95.
    misses = dict(zip(bridge.names, (draws - theta).abs().median(0).values, strict=True))
    assert max(misses[name] for name in ("v", "a", "t0")) < 0.5


def test_the_networks_see_a_set_of_trials_once(monkeypatch):
    seen, from_trials = [], sbi.Cells.from_trials
    monkeypatch.setattr(sbi.Cells, "from_trials", lambda *x: seen.append(x) or from_trials(*x))
    torch.manual_seed(0)
    bridge = cf.to_sbi("sdt", trials=50)
    theta = torch.tensor([[-0.5], [0.5]])
    one, other = bridge.simulator(theta)
    first, again, second = (bridge.posterior.log_prob(theta, x) for x in (one, one.clone(), other))
    assert first.equal(again) and first.argmax() == 0 and second.argmax() == 1 and len(seen) == 2


def test_the_posteriors_density_is_that_of_its_draws():
    torch.manual_seed(0)
    bridge = cf.to_sbi("sdt", trials=50)
    x, grid = bridge.simulator(torch.tensor([0.2])), torch.linspace(-2, 2, 401)[:, None]
    posterior = bridge.posterior.set_default_x(x[None])
    mass = posterior.log_prob(grid).exp() * 0.01
    assert mass.sum() == pytest.approx(1, abs=0.02)
    assert abs(posterior.sample((2000,)).mean() - mass @ grid[:, 0]) < 0.01
    assert np.ptp((posterior.potential(grid) - mass.log())[mass > 1e-9].numpy()) < 1e-3
    with pytest.raises(cf.InputError, match="one set of trials"):
        posterior.sample((5,), x[:10])

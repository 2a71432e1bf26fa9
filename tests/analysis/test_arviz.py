"""``Fit.to_arviz``, judged by ArviZ itself."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import choicefit as cf
from choicefit import demo
from choicefit.samplers.mcmc import Chains

from helpers import two_stimuli

DATA = pd.concat(two_stimuli(40, i).assign(id=i) for i in range(3))
SDT = cf.Model("sdt", "mu ~ stimulus")
HOW = {"participant": "id", "seed": 1, "quiet": True, "draws": 400}


@pytest.fixture(scope="module")
def fit():
    return cf.fit(cf.Model("ddm", "v ~ stimulus", "lapse = 0"), DATA, deadline=1.0, **HOW)


@pytest.mark.filterwarnings("ignore:.*Pareto")
def test_loo_and_compare_agree_with_ours(fit):
    fits = {"drift": fit, "none": cf.fit(cf.Model("ddm", "lapse = 0"), DATA, deadline=1.0, **HOW)}
    ours, trees = cf.compare(fits), {name: x.to_arviz() for name, x in fits.items()}
    theirs = [-2 * az.loo(tree).elpd for tree in trees.values()]
    assert theirs == pytest.approx(ours.looic.tolist(), abs=0.5)
    assert az.compare(trees).index.tolist() == ours.model.tolist() == ["drift", "none"]


def test_predictions_lie_beside_their_own_trials(fit):
    tree = fit.to_arviz()
    assert tree["posterior"].sizes["chain"] == 1
    predicted = tree["posterior_predictive"]
    assert np.array_equal(np.ravel(predicted["rt"][0, :, :80]), fit.predict(400).rt[:32000], True)
    seen, share = tree["observed_data"]["response"], (predicted["response"] == 1).mean("draw")[0]
    assert np.corrcoef(seen == 1, share)[0, 1] > 0.5
    figure = az.plot_ppc_dist(tree, num_samples=3, kind="ecdf").viz["figure"].item()
    assert [axes.has_data() for axes in figure.axes] == [True, True]
    pyplot.close(figure)


def test_large_groups_are_made_only_when_asked_for(fit, monkeypatch):
    monkeypatch.setattr("choicefit.analysis.arviz._MAX_VALUES", 1000)
    with pytest.warns(UserWarning, match="pointwise=True"):
        assert "log_likelihood" not in fit.to_arviz().children
    assert "log_likelihood" in fit.to_arviz(pointwise=True).children


def test_a_saved_hierarchical_fit_keeps_its_draws_in_their_chains(tmp_path):
    fit = demo.hierarchical_fit()
    fit.save(tmp_path / "fit.nc")
    loaded = cf.load(tmp_path / "fit.nc")
    for table in (cf.Fit.draws, cf.Fit.group_draws, cf.Fit.correlations):
        pd.testing.assert_frame_equal(table(loaded), table(fit), check_exact=True)
    rhat = az.rhat(loaded.to_arviz(), var_names="group_mean_c")
    ours = fit.group_summary().query("parameter == 'c' and statistic == 'mean'").rhat
    assert rhat["group_mean_c"].item() == pytest.approx(ours.item(), abs=1e-9)


def test_demcmc_has_its_own_chains_whatever_the_number_of_draws(tmp_path):
    fit = cf.fit(SDT, DATA[DATA.id == 0], method="demcmc", **HOW)
    sizes = fit.to_arviz()["posterior"].sizes
    assert "12 chains" in fit.checks.note[0] and (sizes["chain"], sizes["draw"]) == (12, 33)
    fit.save(tmp_path / "fit.nc")
    assert cf.load(tmp_path / "fit.nc").draws().equals(fit.draws())

    # Each point of this history holds the number of its chain.
    history = np.broadcast_to(np.arange(12.0)[:, None], (50, 12, 2))
    fit.people[0].values[:] = Chains(history, 1, 1, 50, True).by_chain(400)
    assert (np.arange(12) == fit.to_arviz(False)["posterior"]["c"].squeeze().T).all()

import numpy as np
import pandas as pd
import pytest
import torch
from sbi.utils.metrics import c2st
from scipy import cluster, stats

import choicefit as cf
from choicefit.inference import methods
from choicefit.networks.neural_likelihood import NeuralLikelihood
from choicefit.samplers import smc
from choicefit.samplers.mixture import Mixture
from choicefit.samplers.triangular import TriangularMap

from helpers import TYPICAL, estimates, posterior, simulate, two_stimuli

MODEL = cf.Model("ddm", "v ~ stimulus")
DATA = two_stimuli()


def fit(data=DATA, model=MODEL, **options):
    return cf.fit(model, data, **{"seed": 1, "quiet": True, **options})


def assert_same_posterior(one, other):
    a, b = estimates(one), estimates(other)
    assert one.checks.ok.all() and other.checks.ok.all()
    assert (abs(a["mean"] - b["mean"]) / b["sd"]).max() < 0.2
    assert ((a.upper - a.lower) / (b.upper - b.lower)).to_numpy() == pytest.approx(1, abs=0.15)


def assert_recovers(result, truth):
    table = estimates(result).loc[list(truth)]
    assert result.checks.ok.all()
    assert (abs(table["mean"] - list(truth.values())) / table["sd"]).max() < 3.5


@pytest.fixture(scope="module")
def reference():
    return fit(method="demcmc")


def test_auto_matches_demcmc(reference):
    result = fit()
    assert_same_posterior(result, reference)
    pair = (torch.tensor(x.draws().iloc[:, 2:].to_numpy("float32")) for x in (result, reference))
    assert c2st(*pair, n_folds=2) <= 0.55
    assert result.checks.efficiency[0] > 0.3


def test_the_network_alone_is_close_on_simulated_data(reference):
    result, exact = fit(method="npe"), estimates(reference)
    assert result.checks.ok[0] and result.checks.method[0] == "npe"
    assert (abs(estimates(result)["mean"] - exact["mean"]) / exact["sd"]).max() < 0.5


@pytest.mark.parametrize("error", [0.15, 1.5])
def test_a_wrong_network_is_flagged_by_npe_and_repaired_by_auto(reference, monkeypatch, error):
    original = NeuralLikelihood._run
    offset = np.array([0, error, 0, 0, 0, error / 5, 0, 0])[:, None, None]
    monkeypatch.setattr(
        NeuralLikelihood, "_run", lambda self, u, *x, **y: original(self, u + offset, *x, **y)
    )
    with pytest.warns(UserWarning, match="FAILED"):
        assert "spot check" in fit(method="npe").checks.note[0]
    result = fit()
    assert_same_posterior(result, reference)
    assert result.checks.efficiency[0] < 0.1


@pytest.mark.parametrize(
    ("data", "model"),
    [
        (simulate([({}, {})], 300, v=0.15, a=9, t0=3, sv=0.1, st=1, lapse=0), cf.Model("ddm")),
        (simulate([({}, {})], 100, v=9, sv=0, lapse=0), cf.Model("ddm", responses=[0, 1])),
        (two_stimuli(4), MODEL),
        (DATA.iloc[:153], MODEL),
        (two_stimuli(sz=0.4, lapse=0), cf.Model("ddm", "v ~ stimulus", "sz ~ 1", "lapse = 0")),
    ],
    ids=["far from training", "one response", "tiny", "one tiny cell", "sz without lapses"],
)
def test_auto_matches_demcmc_on_awkward_data(data, model):
    assert_same_posterior(fit(data, model), fit(data, model, method="demcmc"))


@pytest.mark.parametrize(("guesses", "time"), [(60, 0.28), (110, 0.22), (150, 0.15)])
def test_a_cluster_of_fast_guesses_does_not_leave_auto_on_a_lower_mode(guesses, time):
    data, rng = two_stimuli(200, guesses, t0=0.5), np.random.default_rng(guesses)
    rows = rng.permutation(400)[:guesses]
    data.loc[rows, "rt"] = np.abs(rng.normal(time, 0.035, guesses))
    data.loc[rows, "response"] = rng.integers(2, size=guesses)
    # DE-MCMC misses modes here too. So the reference finds them by annealing from the prior, and
    # weighs them by importance sampling, with a component for each cluster of particles.
    target, prior = posterior(MODEL, data), TriangularMap.around(np.zeros(8), np.eye(8))
    f = target.density()
    points = smc.anneal(f, prior, smc.weigh(f, prior, 3000, rng), 3000, rng).state.points
    label = cluster.vq.kmeans2(points, 6, minit="++", seed=0)[1]
    parts = [points[label == k] for k in range(6) if (label == k).sum() > 30]
    proposal = Mixture.of([TriangularMap.around(x.mean(0), 1.5 * np.cov(x.T)) for x in parts])
    proposal = proposal.fit(*smc.weigh(f, proposal, 10_000, rng), rng)
    draws = smc.weigh(f, proposal, 20_000, rng).resampled(4000, rng)
    assert draws.ess > 500
    exact = target.design.report(draws.points)
    for seed in range(3):
        assert methods.largest_shift(estimates(fit(data, seed=seed))["mean"], exact) < 0.2


def test_intervals_are_calibrated():
    rng, ranks = np.random.default_rng(0), []
    model = cf.Model("ddm", "st = 0.05", "lapse = 0.02", priors={"t0": stats.uniform(0.2, 0.4)})
    names = ["v", "a", "z", "sv", "t0"]
    truths = [{n: model.priors[n].quantiles([rng.random()])[0] for n in names} for _ in range(80)]
    data = simulate([({"id": i}, truth) for i, truth in enumerate(truths)], 60, st=0.05)
    result = fit(data, model, participant="id", rt_unit="s")
    for i, draws in result.draws().groupby("participant"):
        ranks.append([(draws[n] < truths[i][n]).mean() for n in names])
    assert result.checks.ok.all()
    assert 0.92 < np.mean(abs(np.array(ranks) - 0.5) < 0.475) < 0.98
    assert min(stats.kstest(r, "uniform").pvalue for r in np.transpose(ranks)) > 0.002


def test_truncation_is_recovered_where_plain_deletion_is_not():
    data, truth = simulate([({}, {})], 8000), {k: TYPICAL[k] for k in ("v", "a", "t0")}
    model = cf.Model("ddm", "sv = 0.8")
    assert_recovers(fit(data, model, rt_range=(0.4, 0.9)), truth)
    with pytest.raises(AssertionError):
        assert_recovers(fit(data[data.rt.between(0.4, 0.9)], model), truth)


def test_censoring_is_recovered_and_says_more_than_truncation():
    data, truth = simulate([({}, {})], 4000), {k: TYPICAL[k] for k in ("v", "a", "t0", "sv")}
    data.loc[data.rt > 0.7, ["response", "rt"]] = np.nan
    model = cf.Model("ddm", "z = 0.5")
    censored, truncated = (
        fit(data, model, **x) for x in ({"deadline": 0.7}, {"rt_range": (0, 0.7)})
    )
    assert_recovers(censored, truth)
    assert censored.checks.trials[0] == 4000 > truncated.checks.trials[0]
    assert estimates(censored).sd["a"] < estimates(truncated).sd["a"]


def test_a_covariate_starts_from_laplace_and_says_so():
    data = simulate([({"x": x}, {"v": 0.5 + 2 * x}) for x in np.linspace(-1, 1, 250)], 1, st=0)
    result = fit(data, cf.Model("ddm", "v ~ linear(x)", "st = 0"), draws=500)
    assert_recovers(result, {"v": 0.5, "v[linear(x)]": 2, "a": 1.3})
    assert "Laplace" in result.checks.note[0] and np.isnan(result.checks.efficiency[0])


def test_a_few_fast_guesses_do_not_wreck_the_fit():
    data = simulate([({}, {})], 8000, lapse=0)
    data.loc[:9, "rt"] = np.linspace(0.02, 0.2, 10)
    assert_recovers(fit(data, cf.Model("ddm")), {k: TYPICAL[k] for k in ("v", "a", "t0", "st")})


def test_the_checks_name_what_the_prior_decides():
    data = simulate([({}, {})], 10)
    assert (
        "the prior decides" in fit(data, cf.Model("ddm", "sz ~ 1", responses=[0, 1])).checks.note[0]
    )


def test_maximum_likelihood_reports_the_maximum():
    result = fit(method="ml")
    best = estimates(result)["mean"]

    def loglik(p):
        shared = p.drop(["v[stimulus=new]", "v[stimulus=old]"])
        cells = DATA.groupby("stimulus")
        return sum(
            cf.DDM(p[f"v[stimulus={s}]"], **shared).logpdf(d.response, d.rt).sum() for s, d in cells
        )

    assert result.checks.loglik[0] == pytest.approx(loglik(best), abs=0.01)
    nearby = best.to_numpy() * np.random.default_rng(0).normal(1, 0.003, (30, len(best)))
    assert max(loglik(pd.Series(x, best.index)) for x in nearby) < loglik(best) + 0.001
    assert result.summary().sd.isna().all() and len(result.draws()) == 1


def test_the_exact_methods_never_touch_a_network():
    assert fit(method="ml", network="no such file").checks.ok.all()
    with pytest.raises(cf.InputError, match="not a usable ddm network"):
        fit(network="no such file")


@pytest.fixture(scope="module")
def people():
    times = {"007": 0.25, "7": 0.45, "Ann": 0.65}
    frames = [two_stimuli(60, i, t0=t0).assign(id=who) for i, (who, t0) in enumerate(times.items())]
    return pd.concat(frames).sample(frac=1, random_state=0), times


def test_results_keep_their_participants(people):
    data, times = people
    result = fit(data, participant="id", draws=300)
    summary, draws = result.summary(), result.draws()
    assert list(summary) == [
        "participant",
        "parameter",
        "condition",
        "mean",
        "sd",
        "lower",
        "upper",
        "ess",
    ]
    assert list(result.checks) == [
        "participant",
        "trials",
        "method",
        "ok",
        "efficiency",
        "loglik",
        "note",
    ]
    assert list(draws)[:3] == ["participant", "draw", "v[stimulus=new]"] and len(draws) == 900
    found = summary[summary.parameter == "t0"].set_index("participant")["mean"].to_dict()
    assert found == pytest.approx(times, abs=0.05)
    assert found == pytest.approx(draws.groupby("participant").t0.mean().to_dict())


def test_a_seed_gives_one_result_whatever_the_jobs_order_or_company(people):
    data = people[0]
    together = fit(data, participant="id", jobs=2, draws=100).draws()
    pd.testing.assert_frame_equal(
        together, fit(data[::-1], participant="id", jobs=1, draws=100).draws(), check_exact=True
    )
    alone = fit(data[data.id == "Ann"], participant="id", draws=100).draws()
    assert np.array_equal(alone.t0, together.t0[200:])
    unseeded = fit(seed=None, draws=100)
    assert unseeded.draws().equals(fit(seed=unseeded.seed, draws=100).draws())


def test_a_person_may_lack_cells(people):
    data = people[0].query("id != 'Ann' or stimulus == 'old'")
    draws = fit(data, participant="id", draws=100).draws()
    assert draws["v[stimulus=new]"].isna().equals(draws.participant == "Ann")


def test_one_persons_failure_keeps_the_others(people, monkeypatch):
    def crash_for_ann(posterior, *arguments):
        if np.median(posterior.cells.rt) > 0.8:
            raise FloatingPointError("overflow")
        return methods.auto(posterior, *arguments)

    monkeypatch.setitem(methods.METHODS, "auto", crash_for_ann)
    data = pd.concat([people[0], pd.DataFrame({"id": ["Bo"], "stimulus": "old"})])
    with pytest.warns(UserWarning, match="2 of 4 participants: Ann, Bo"):
        result = fit(data, participant="id", draws=100)
    assert result.checks.ok.tolist() == [True, True, False, False]
    assert "overflow" in result.checks.note[2] and "No trials" in result.checks.note[3]
    assert set(result.summary().participant) == {"007", "7"}


def test_the_response_order_and_unit_are_printed(capsys):
    fit(DATA.assign(response=DATA.response * 2 - 1, rt=DATA.rt * 1000), quiet=False, draws=100)
    printed = capsys.readouterr().out
    assert "0 = -1, 1 = 1" in printed and "milliseconds" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mcmc"}, "demcmc"),
        ({"draws": 0}, "draws"),
        ({"seed": -1}, "seed"),
        ({"model": "ddm"}, "must be a Model"),
        ({"data": [1, 2]}, "data frame"),
        ({"data": "nowhere.csv"}, "no file"),
        ({"model": cf.Model("ddm", "t0 = 0.1", "st = 0.3")}, "st <= 2 t0"),
        ({"model": cf.Model("ddm", "t0 = 0.6", "st = 0", "lapse = 0")}, "lapse free"),
    ],
)
def test_bad_arguments_are_explained(options, message):
    with pytest.raises(cf.InputError, match=message):
        fit(**options)

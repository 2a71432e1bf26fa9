import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import choicefit as cf
from choicefit.analysis import criteria, predictive

from helpers import TYPICAL, two_stimuli

ITEMS = {"stimulus": ["new", "old"]}
HOW = {"seed": 1, "quiet": True}


def detection(unequal):
    return cf.Model("sdt", "mu ~ stimulus", *["sd ~ stimulus"] * unequal, responses=[1, 2, 3, 4])


@pytest.mark.parametrize("hierarchical", [False, True])
@pytest.mark.parametrize("sd", [1.0, 1.6])
def test_the_generating_model_wins_or_ties(sd, hierarchical):
    values = {"mu": 1.5, "sd": sd, "c": [-0.3, 0.7, 1.6]}
    data = cf.simulate(detection(True), values, ITEMS, people=6, trials=300, seed=2)
    how = HOW | {"participant": "participant", "hierarchical": hierarchical}
    table = cf.compare(
        {name: cf.fit(detection(name == "unequal"), data, **how) for name in ("equal", "unequal")}
    )
    equal = table.set_index("model").loc["equal"]
    assert (
        (equal.waic_diff > 2 * equal.waic_diff_se)
        == (equal.looic_diff > 2 * equal.looic_diff_se)
        == (sd > 1)
    )
    for name in ("waic", "looic"):
        assert table[f"{name}_diff"].tolist() == pytest.approx([*table[name] - table[name].min()])
    assert table.log_marginal.isna().all() == hierarchical
    assert table.by_participant.groupby("model").waic.sum()["equal"] == pytest.approx(equal.waic)
    if not hierarchical:
        assert (table.model[table.log_marginal.idxmax()] == "unequal") == (sd > 1)


def test_waic_and_loo_follow_their_definitions(monkeypatch):
    monkeypatch.setattr(predictive, "_CHUNK", 70)
    data, window = (
        two_stimuli(90).sample(frac=1, random_state=0),
        {"rt_range": (0.35, None), "deadline": 1.0},
    )
    fit = cf.fit(cf.Model("ddm", "v ~ stimulus"), data, **window, draws=200, **HOW)
    data, logliks = data[data.rt >= 0.35], []
    for _, draw in fit.draws().iterrows():
        own = np.empty(len(data))
        for stimulus in ("new", "old"):
            cell = cf.DDM(
                **{name: draw.get(name, draw[f"v[stimulus={stimulus}]"]) for name in TYPICAL}
            )
            rows, (kept, late) = (
                data[data.stimulus == stimulus],
                (1 - cell.cdf([0, 1], t).sum() for t in (0.35, 1)),
            )
            logs = np.where(rows.rt > 1, np.log(late), cell.logpdf(rows.response, rows.rt))
            own[data.stimulus == stimulus] = logs - np.log(kept)
        logliks.append(own)
    logliks, row = np.array(logliks).T, cf.compare({"a": fit, "b": fit}).iloc[0]
    lpd = special.logsumexp(logliks, axis=1) - np.log(200)
    loo = special.logsumexp(array_stats.psislw(logliks)[0] + logliks, axis=1)
    assert (data.rt > 1).any() and criteria.pointwise_criteria(fit, 0)[0] == pytest.approx(
        lpd, abs=1e-3
    )
    assert row.waic == pytest.approx(-2 * (lpd - logliks.var(axis=1, ddof=1)).sum(), abs=0.01)
    monkeypatch.setattr(criteria, "_EVEN_WEIGHTS", 0)  # every trial's weights are smoothed
    assert criteria.pointwise_criteria(fit, 0)[2] == pytest.approx(loo, abs=1e-3)
    assert row.looic == pytest.approx(-2 * loo.sum(), abs=0.002 * len(data))


def test_the_marginal_likelihood_is_the_priors_mean_likelihood():
    """Criteria are ordered, and a constraint cuts part of the prior away."""
    rng, counts = np.random.default_rng(0), np.array([[9, 4, 2], [3, 5, 8]])
    table = pd.DataFrame(counts, columns=["a", "b", "c"]).assign(stimulus=["new", "old"])
    formulas = ["mu ~ stimulus", "c[criterion=1] ~ 1", "c[criterion=2] ~ 1"]
    fits = {
        n: cf.fit(cf.Model("sdt", *formulas[:n]), table, count=["a", "b", "c"], **HOW)
        for n in (1, 3)
    }
    mu, c = rng.normal(0, 2, 400_000), np.sort(rng.normal(0, 2, (400_000, 2)))
    rates = special.ndtr(c[:, None] - np.c_[0 * mu, mu][..., None])
    expected = np.log((np.diff(rates, prepend=0, append=1) ** counts).prod(axis=(1, 2)).mean())
    found = cf.compare(fits)
    assert found.log_marginal.tolist() == pytest.approx([expected] * 2, abs=0.08)
    assert found.log_marginal_se.between(1e-4, 0.03).all()


def test_fits_of_different_data_are_refused():
    data, model = two_stimuli(40), cf.Model("ddm", "v ~ stimulus", priors={"v": stats.norm(0, 2)})
    fit = cf.fit(model, data, draws=50, **HOW)
    others = {
        "response times": cf.fit(cf.Model("sdt", "mu ~ stimulus"), data, **HOW),
        "80 trials and 79": cf.fit(model, data[1:], draws=50, **HOW),
        "rt_range": cf.fit(model, data, rt_range=(0.1, 9), draws=50, **HOW),
        "responses or RTs": cf.fit(model, data.assign(rt=data.rt + 0.01), draws=50, **HOW),
        "point estimates": cf.fit(model, data, method="ml", **HOW),
        "must be a fit": data,
    }
    for message, other in others.items():
        with pytest.raises(cf.InputError, match=message):
            cf.compare({"first": fit, "second": other})
    mirrored = cf.fit(cf.Model("ddm", "v ~ stimulus", responses=[1, 0]), data, draws=50, **HOW)
    assert cf.compare({"first": fit, "second": mirrored}).waic_diff.max() < 4


def test_derived_values_use_fixed_ones_and_keep_other_factors():
    model = cf.Model(
        "sdt", "mu ~ stimulus", "sd ~ task", "sd[stimulus=new] = 1", responses=[1, 2, 3]
    )
    data = cf.simulate(
        model, {"mu": 1, "sd": 1.4, "c": [0, 1]}, ITEMS | {"task": ["a", "b"]}, people=2, seed=1
    )
    fit = cf.fit(
        model, data.query("participant == 1 or task == 'a'"), participant="participant", **HOW
    )
    draws = fit.derive(
        "ratio = sd[stimulus=new] / sd[stimulus=old]", "gap = sd[stimulus=old, task=b] - 1"
    ).draws()
    assert np.allclose(draws["ratio[task=a]"], 1 / draws["sd[task=a]"])
    assert draws.groupby("participant").gap.count().tolist() == [2000, 0]
    mistakes = {
        "mu = 2 * sd": "taken",
        "x = muu": "Did you mean 'mu'",
        "x = sd[task=c]": "no task 'c'",
    }
    for formula, message in (
        mistakes | {"x ~ task": "name = expression", "x = 2": "constant"}
    ).items():
        with pytest.raises(cf.InputError, match=message):
            fit.derive(formula)


def test_one_persons_gain_is_not_everyones():
    """Only the first of eight people has unequal variance."""
    people = [
        cf.simulate(
            detection(True), {"mu": 1.5, "sd": sd, "c": [-0.3, 0.7, 1.6]}, ITEMS, trials=600, seed=i
        )
        for i, sd in enumerate([2.5] + [1.0] * 7)
    ]
    data = pd.concat(people, keys=range(8), names=["id"]).reset_index(0)

    def compared(data):
        return cf.compare(
            {str(x): cf.fit(detection(x), data, participant="id", **HOW) for x in (False, True)}
        )

    table = compared(data)
    for name in ("waic", "looic"):
        gaps = table.by_participant.pivot(index="participant", columns="model", values=name).diff(
            axis=1
        )["True"]
        assert table[f"{name}_diff_se_people"].tolist() == pytest.approx([0, gaps.sem() * 8])
    assert table.waic_diff[1] > 4 * table.waic_diff_se[1]
    assert "False is within 2.36 standard errors over 8 people" in table.verdict
    alone = compared(data.query("id == 0"))
    assert (
        alone.waic_diff_se_people.isna().all()
        and "clearly" in alone.verdict
        and "over trials" in alone.verdict
    )

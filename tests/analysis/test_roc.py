import numpy as np
import pandas as pd
import pytest
from scipy import special

import choicefit as cf

ITEMS = {"stimulus": ["new", "old"]}
COUNTS = pd.DataFrame(
    [["new", 50, 30, 20, 0], ["old", 10, 10, 30, 50]], columns=["stimulus", *"abcd"]
)


def test_points_are_cumulative_rates_and_zero_is_moved_in():
    roc = cf.roc(COUNTS, count=[*"abcd"])
    points, (line,) = roc.points, roc.summary().itertuples()
    assert points.point.tolist() == ["d", "c", "b"] and points.corrected.tolist() == [
        True,
        False,
        False,
    ]
    assert points[["false_alarms", "hits"]].values.tolist() == [
        [0.005, 0.5],
        [0.2, 0.8],
        [0.5, 0.9],
    ]
    expected = np.polyfit(special.ndtri(points.false_alarms), special.ndtri(points.hits), 1)
    assert [line.slope, line.intercept] == pytest.approx(expected)
    assert line.lower < line.slope < line.upper
    slopes = [np.polyfit(*special.ndtri(rates).T, 1)[0] for rates in roc.curves[0].rates[1:]]
    assert [line.lower, line.upper] == pytest.approx(np.quantile(slopes, [0.025, 0.975]))
    assert line.area == pytest.approx(np.trapezoid([0, 0.5, 0.8, 0.9, 1], [0, 0.005, 0.2, 0.5, 1]))


def test_two_stages_make_one_scale():
    model = cf.Model("sdt", "mu ~ stimulus", "sd ~ stimulus")
    data = cf.simulate(
        model, {"mu": 1.2, "sd": 1.5, "c": [-0.4, 0.5, 1.3]}, ITEMS, trials=3000, seed=1
    )
    staged = data.assign(
        response=np.where(data.response > 2, "old", "new"), sure=data.response.isin([1, 4]) + 1
    )
    joined = cf.roc(staged, confidence="sure").points
    assert joined.point.tolist() == ["old 2", "old 1", "new 1"]
    assert joined.hits.equals(cf.roc(data).points.hits)
    fit = cf.fit(model, staged, confidence="sure", seed=1)
    assert fit.summary()["mean"].equals(cf.fit(model, data, seed=1).summary()["mean"])
    slopes = cf.roc(fit).summary().set_index("source").slope
    assert slopes["model"] == pytest.approx(1 / fit.summary()["mean"][1], rel=0.01)
    assert slopes["data"] == pytest.approx(1 / 1.5, abs=0.06)


def test_a_binary_roc_from_a_model_of_rts():
    model = cf.Model("ddm", "v ~ stimulus", "z ~ C(rate)", responses=["new", "old"])
    values = {"v[stimulus=new]": -1, "v[stimulus=old]": 1, "a": 1.2, "t0": 0.3}
    values |= {f"z[rate={rate}]": rate / 100 for rate in (30, 50, 70)}
    data = cf.simulate(model, values, ITEMS | {"rate": [30, 50, 70]}, trials=500, seed=1)
    points = cf.roc(cf.fit(model, data, seed=1), bias="rate").points.set_index(["source", "point"])
    assert (
        points.hits["data"].tolist()
        == (data.response == "old")[data.stimulus == "old"].groupby(data.rate).mean().tolist()
    )
    expected = [cf.DDM(1, 1.2, z, 0.3).cdf(1, np.inf) for z in (0.3, 0.5, 0.7)]
    assert points.hits["model"].tolist() == pytest.approx(expected, abs=0.04)


def test_a_factor_of_targets_alone_shares_the_lures():
    table = pd.concat([COUNTS, COUNTS[1:]]).assign(strength=["none", "weak", "strong"])
    points = cf.roc(table, count=[*"abcd"], by="strength").points
    assert points.groupby("condition").false_alarms.agg(list).tolist() == [[0.005, 0.2, 0.5]] * 2


def test_unknown_or_reversed_lures_are_refused():
    renamed = COUNTS.assign(stimulus=["x", "y"])
    with pytest.raises(cf.InputError, match="lure="):
        cf.roc(renamed, count=[*"abcd"])
    assert cf.roc(renamed, count=[*"abcd"], lure="x").points.hits[0] == 0.5
    with pytest.raises(cf.InputError, match="get the higher responses"):
        cf.roc(COUNTS, count=[*"dcba"])

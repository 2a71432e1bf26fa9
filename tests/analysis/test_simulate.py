import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicefit as cf

from helpers import total_cdf

ITEMS = {"stimulus": ["new", "old"]}
MODEL = cf.Model("ddm", "v ~ stimulus", responses=["new", "old"])
VALUES = {"v": -1.0, "v[stimulus=old]": 2.0, "a": 1.3, "t0": 0.3}


def test_trials_follow_the_given_values_and_fit_reads_them_back():
    table = cf.simulate(MODEL, VALUES, ITEMS, trials=600, seed=1)
    assert table.columns.tolist() == ["stimulus", "response", "rt"]
    assert table.equals(cf.simulate(MODEL, VALUES, ITEMS, trials=600, seed=1))
    for stimulus, v in (("new", -1), ("old", 2)):
        own, cell = table[table.stimulus == stimulus], cf.DDM(v, 1.3, 0.5, 0.3)
        assert stats.kstest([total_cdf(cell, t) for t in own.rt], "uniform").pvalue > 0.01
        assert (own.response == "old").mean() == pytest.approx(cell.cdf(1, np.inf), abs=0.05)
    assert cf.fit(MODEL, table, seed=1).summary()["mean"][2] == pytest.approx(1.3, abs=0.1)


def test_a_design_keeps_its_rows_and_people_get_their_own_values():
    design = pd.DataFrame(
        {"id": ["007", "7"] * 200, "stimulus": ["new", "new", "old", "old"] * 100, "rt": 99}
    )
    values = pd.DataFrame(VALUES | {"participant": ["7", "007"], "t0": [0.9, 0.2]})
    table = cf.simulate(MODEL, values, design.assign(word=range(400)), participant="id", seed=1)
    assert sorted(table.word) == list(range(400))
    assert table.groupby("id").rt.min().round(1).to_dict() == pytest.approx(
        {"007": 0.2, "7": 0.9}, abs=0.11
    )
    fit = cf.fit(MODEL, table, participant="id", seed=1)
    for source in (fit, fit.summary(), fit.draws().query("draw == 0")):
        again = cf.simulate(MODEL, source, ITEMS, seed=1).groupby("participant").rt.median()
        assert again["7"] - again["007"] == pytest.approx(0.7, abs=0.15)
    predicted = fit.predict(3)
    assert predicted.columns.tolist() == ["participant", "draw", "stimulus", "response", "rt"]
    assert len(predicted) == 1200


def test_windows_lists_slopes_and_ratings():
    table = cf.simulate(MODEL, VALUES, ITEMS, rt_range=(0.45, None), deadline=0.8, seed=1)
    assert len(table) == 200 and 0.45 <= table.rt.min() < table.rt.max() <= 0.8
    assert table.rt.isna().equals(table.response.isna()) and table.rt.isna().any()
    race = cf.simulate(cf.Model("lba"), {"v": [1, 1, 6], "B": 1, "t0": 0.2}, seed=1)
    assert race.response.mode()[0] == 2
    slope = {"v": 0, "v[linear(x)]": 4, "a": 2, "t0": 0.2}
    sloped = cf.simulate(cf.Model("ddm", "v ~ linear(x)"), slope, {"x": [-1, 0, 1]}, seed=1)
    assert sloped.groupby("x").response.mean().tolist() == pytest.approx([0, 0.5, 1], abs=0.12)
    rated = cf.simulate(
        cf.Model("sdt", "mu ~ stimulus"), {"mu": 1, "c": [0, 0.5, 1]}, ITEMS, seed=1
    )
    assert set(rated.response) == {1, 2, 3, 4} and "rt" not in rated


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": None}, "No value is given for a"),
        ({"v": None}, r"No value is given for v\[stimulus=new\]"),
        ({"tO": 0.3}, "no parameter 'tO'"),
        ({"sz": 0.2}, "sz = 0.2 is no value of this model"),
        ({"v[stimulus=odl]": 1}, "odl.* is no value of this model"),
        ({"a[stimulus=old]": 2}, "no value of this model"),
        ({"a": -1}, "outside its range"),
        ({"a": "wide"}, "must be a number"),
        ({"st": 0.9}, "st <= 2 t0"),
    ],
)
def test_mistaken_values_are_explained(change, message):
    values = {name: x for name, x in (VALUES | change).items() if x is not None}
    with pytest.raises(cf.InputError, match=message):
        cf.simulate(MODEL, values, ITEMS)

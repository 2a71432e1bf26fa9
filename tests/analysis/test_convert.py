import numpy as np
import pandas as pd
import pytest

import choicefit as cf

from helpers import two_stimuli

OURS = {"v": 2.0, "a": 1.6, "z": 0.25, "sv": 1.0, "sz": 0.2, "t0": 0.4, "st": 0.1}
THEIRS = {
    "Ratcliff": {"v": 0.2, "a": 0.16, "z": 0.04, "eta": 0.1, "sz": 0.032, "Ter": 0.4, "st": 0.1},
    "rtdists": {"v": 2, "a": 1.6, "z": 0.4, "sv": 1, "sz": 0.32, "t0": 0.35, "st0": 0.1},
    "HDDM": {"v": 2, "a": 1.6, "z": 0.25, "sv": 1, "sz": 0.2, "t": 0.4, "st": 0.1},
    "HSSM": {"v": 2, "a": 0.8, "z": 0.25, "sv": 1, "sz": 0.2, "t": 0.4, "st": 0.1},
    "EMC2": {"v": 2, "a": 1.6, "Z": 0.25, "sv": 1, "SZ": 0.4, "t0": 0.35, "st0": 0.1},
}


@pytest.mark.parametrize("tool", THEIRS)
def test_the_ddm_converts_both_ways(tool):
    assert cf.convert(OURS, tool) == pytest.approx(THEIRS[tool])
    assert cf.convert(THEIRS[tool], source=tool) == pytest.approx(OURS)
    table = cf.convert(pd.DataFrame(THEIRS[tool], ["x", "y"]), "hssm", source=tool)
    assert table.loc["y"].to_dict() == pytest.approx(THEIRS["HSSM"])


def test_noise_and_accumulators():
    found = cf.convert({"a": 0.16, "z": 0.04, "v": 0.2, "s": 0.1}, source="rtdists")
    assert found == pytest.approx({"a": 1.6, "z": 0.25, "v": 2})
    lba = cf.convert({"v": [1, 3], "A": 0.5, "B": [1, 2], "t0": 0.3}, "rtdists", family="lba")
    assert lba["b"].tolist() == [1.5, 2.5] and lba["mean_v"].tolist() == [1, 3]


def test_a_fit_gives_a_row_for_each_cell():
    fit = cf.fit(cf.Model("ddm", "v ~ stimulus"), two_stimuli(50), draws=500, seed=1)
    table, draws = cf.convert(fit, "ratcliff"), fit.draws()
    assert table.stimulus.tolist() == ["new", "old"]
    assert np.allclose(table.z, (draws.z * draws.a).mean() / 10)


@pytest.mark.parametrize(
    ("values", "how", "message"),
    [
        ({"z": 0.4}, {"to": "rtdists"}, "needs 'a'"),
        ({"t0": 0.4}, {"source": "hddm"}, "no hddm parameter 't0'"),
        ({"st": 0.1}, {"to": "emc2", "family": "lba"}, "no counterpart of st"),
        ({"a": 1}, {"to": "hdm"}, "Did you mean 'hddm'"),
    ],
)
def test_mistakes_are_explained(values, how, message):
    with pytest.raises(cf.InputError, match=message):
        cf.convert(values, **how)


def test_moving_bounds_and_conflict():
    theirs = {"drift": 1.0, "bound": 2.0, "starting_position": -0.5, "tau": 2, "noise": 2}
    ours = cf.convert(theirs, source="pyddm", family="gddm")
    assert ours == {"v": 0.5, "a": 2, "z": 0.25, "collapse": 2}
    assert cf.convert(ours | {"shape": 1}, "pyddm", family="gddm")["bound"] == 1
    with pytest.raises(cf.InputError, match="no counterpart of shape"):
        cf.convert(ours | {"shape": 2}, "pyddm", family="gddm")
    theirs = {"drc": 0.5, "bnds": 75, "amp": 20, "tau": 30, "resMean": 300, "resSD": 30}
    ours = {"v": 3.953, "a": 1.186, "amplitude": 0.1581, "tau": 0.03, "t0": 0.3, "st": 0.1039}
    assert cf.convert(theirs, source="dmcfun", family="dmc") == pytest.approx(ours, rel=1e-3)
    trial = ours | {"z": 0.5, "congruency": -1}
    assert cf.convert(trial, "dmcfun", family="dmc") == pytest.approx(theirs, rel=1e-3)

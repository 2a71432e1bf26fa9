"""Delta functions and conditional accuracy functions, against the same figures from pandas."""

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit import demo

from helpers import simulate

DRIFTS = {"agree": 2.6, "neutral": 2.0, "clash": 1.0}
CELLS = [
    ({"stimulus": side, "flankers": flankers}, {"v": sign * drift})
    for side, sign in ((0, -1), (1, 1))
    for flankers, drift in DRIFTS.items()
]
DATA = pd.concat(simulate(CELLS, 75, i, sv=0, st=0, a=1 + i / 2).assign(id=i) for i in range(2))
DATA = DATA.assign(correct=DATA.response == DATA.stimulus).reset_index(drop=True)
SEEN = DATA[DATA.rt < 1.2]
MODEL = cf.Model("ddm", "v ~ stimulus:flankers", "sv = 0", "st = 0")


@pytest.fixture(scope="module")
def fit():
    return cf.fit(MODEL, DATA, participant="id", deadline=1.2, draws=200, seed=1, quiet=True)


def test_the_delta_function_is_the_mean_difference_of_correct_deciles(fit):
    deciles = SEEN[SEEN.correct].groupby(["flankers", "id"]).rt.quantile(np.arange(1, 10) / 10)
    deciles = deciles.groupby(level=[0, 2]).mean()
    table = fit.delta_function()
    assert table.contrast[0] == "flankers: clash minus agree"
    assert table.observed.tolist() == pytest.approx((deciles["clash"] - deciles["agree"]).tolist())
    assert table.observed_rt.tolist() == pytest.approx([*(deciles["clash"] + deciles["agree"]) / 2])
    assert table.z.abs().max() < 3 and table.predicted.iloc[-1] > 3 * table.predicted[0] > 0
    other = fit.delta_function("Flankers", ["neutral", "agree"])
    assert other.observed.tolist() == pytest.approx([*deciles["agree"] - deciles["neutral"]])


def test_conditional_accuracy_is_that_of_each_fifth_of_the_rts(fit):
    one = SEEN[SEEN.id == 1]
    groups = one.groupby("flankers").rt
    fifth = (groups.rank() - 1) * 5 // groups.transform("size")
    expected = one.groupby(["flankers", fifth.rename("bin")])[["correct", "rt"]].mean()
    table = fit.conditional_accuracy(participant=1).sort_values(["condition", "bin"])
    assert table[["observed", "observed_rt"]].to_numpy() == pytest.approx(expected.to_numpy())
    assert (table.lower <= table.observed).mean() > 0.85 and table.z.abs().max() < 3.5
    assert len(fit.conditional_accuracy(3, by=[])) == 3


def test_the_plots_show_the_tables(fit):
    for kind, table in ("delta", fit.delta_function()), ("caf", fit.conditional_accuracy()):
        lines = fit.plot(kind).axes[0].lines
        shown = [x.get_ydata() for x in lines if x.get_label().startswith("Data")]
        assert np.concatenate(shown).tolist() == table.observed.tolist()


def test_a_saved_fit_remembers_that_it_was_accuracy_coded(tmp_path):
    demo.conflict_fit().save(tmp_path / "fit.nc")
    assert (
        cf.load(tmp_path / "fit.nc").delta_function().equals(demo.conflict_fit().delta_function())
    )


def test_what_cannot_be_computed_is_named(fit):
    with pytest.raises(cf.InputError, match="no response times"):
        demo.fit().delta_function()
    with pytest.raises(cf.InputError, match="Did you mean 'agree'"):
        fit.delta_function(levels=["agre", "clash"])
    with pytest.raises(cf.InputError, match="needs two levels"):
        fit.delta_function(levels="agree")
    unknown = cf.Model("ddm", "v ~ flankers", "a ~ id", "sv = 0", "st = 0")
    how = {"participant": False, "method": "ml", "quiet": True}
    with pytest.raises(cf.InputError, match="which responses are correct"):
        cf.fit(unknown, DATA, **how).conditional_accuracy()
    with pytest.raises(cf.InputError, match="contrast="):
        cf.fit(unknown, DATA, response="correct", accuracy_coded=True, **how).delta_function()

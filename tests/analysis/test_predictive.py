"""Posterior predictions, and the intervals in tables and plots."""

import numpy as np
import pytest

import choicefit as cf
from choicefit import demo
from choicefit.analysis.plots import style
from choicefit.analysis.time_course import TimeCourse

from helpers import two_stimuli

MODEL = cf.Model("ddm", "v ~ stimulus", "sv = 0")
HOW = {"seed": 1, "quiet": True, "method": "ml"}


def test_predictions_keep_to_the_rt_range():
    fit = cf.fit(MODEL, two_stimuli(100), rt_range=(0.45, 0.9), **HOW)
    rt = fit.predict(20).rt
    assert rt.between(0.45, 0.9).all() and rt.min() < 0.46 and rt.max() > 0.89
    assert fit.misfits().z.abs().max() < 3


def test_predictions_miss_the_deadline_as_often_as_the_data():
    data = two_stimuli(100)
    predicted = cf.fit(MODEL, data, deadline=0.75, **HOW).predict(50)
    assert predicted.rt.max() <= 0.75 and predicted.rt.isna().equals(predicted.response.isna())
    assert predicted.rt.isna().mean() == pytest.approx((data.rt >= 0.75).mean(), abs=0.05)


def test_predictions_end_at_the_slowest_rt_where_misses_were_dropped():
    data = two_stimuli(100)
    kept = data.rt < 0.8
    data = data.assign(rt=data.rt.where(kept), response=data.response.where(kept, -999))
    predicted = cf.fit(MODEL, data, missing=-999, **HOW).predict(20)
    assert predicted.rt.notna().all() and predicted.rt.max() <= data.rt.max()


def test_a_summarys_interval_is_the_central_95_percent():
    fit = demo.fit()
    row = fit.summary().query("participant == 1 and parameter == 'c'").iloc[0]
    draws = fit.draws().query("participant == 1").c
    expected = [draws.mean(), draws.std(), *draws.quantile([0.025, 0.975])]
    assert row[["mean", "sd", "lower", "upper"]].tolist() == pytest.approx(expected)


def test_a_predictive_interval_is_the_central_95_percent():
    """A check of so few trials has 200 replications, which `predict` repeats."""
    fit = demo.fit()
    row = fit.misfits(1).query("condition == 'stimulus=old' and response == 'old'").iloc[0]
    trials = fit.predict(200).query("participant == 1 and stimulus == 'old'")
    hits = (trials.response == "old").groupby(trials.draw).mean()
    expected = [hits.mean(), *hits.quantile([0.025, 0.975])]
    assert row[["predicted", "lower", "upper"]].tolist() == pytest.approx(expected)
    assert style.interval(np.arange(1001.0)).tolist() == pytest.approx([25, 500, 975])


def test_delta_plots_and_accuracy_functions_show_the_data_and_follow_a_true_model():
    data = two_stimuli(200)
    fit = cf.fit(MODEL, data, **HOW)
    course, old = TimeCourse.of(fit), data.query("stimulus == 'old'").sort_values("rt")
    new = data.query("stimulus == 'new' and response == 1")
    assert course.accuracies[0, 1] == pytest.approx(old.response.to_numpy().reshape(5, -1).mean(1))
    assert abs(course.accuracies[1:].mean(axis=0) - course.accuracies[0]).max() < 0.2
    points = next(x for x in fit.plot("delta").axes[0].lines if x.get_label().startswith("Data"))
    difference = old.query("response == 1").rt.median() - new.rt.median()
    assert points.get_ydata()[4] == pytest.approx(difference)
    assert len(fit.plot("caf").axes[0].lines) == 4
    with pytest.raises(cf.InputError, match="two conditions"):
        fit.plot("delta", by=[])

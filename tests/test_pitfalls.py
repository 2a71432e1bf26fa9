"""What users of other tools have run into, and that no other file tests."""

import socket
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit.networks import storage

from helpers import two_stimuli


def test_milliseconds_and_signed_responses_give_the_same_fit(capsys):
    data, model = two_stimuli(60), cf.Model("ddm")
    coded = data.assign(rt=1000 * data.rt, response=2 * data.response - 1)
    usual, other = (
        cf.fit(model, x, stimulus="stimulus", seed=1, draws=20_000).summary() for x in (data, coded)
    )
    assert other["mean"].tolist() == pytest.approx(usual["mean"].tolist(), abs=0.02)
    assert "read as milliseconds" in capsys.readouterr().out
    assert usual["mean"][0] < -0.5 < 0.5 < usual["mean"][1]  # the stimuli were not pooled
    with pytest.raises(cf.InputError, match="rt_unit"):
        cf.fit(model, data.assign(rt=100 * data.rt))


def test_values_outside_the_training_range_are_fitted_right():
    model = cf.Model("ddm", "sv = 0", "st = 0", priors={"t0": "uniform(0, 9)", "a": "lognorm(1.5)"})
    truth = {"v": 0.2, "a": 6.0, "z": 0.5, "t0": 4.0}
    table = cf.fit(model, cf.simulate(model, truth, trials=300, seed=1), seed=1).summary()[:4]
    assert (np.abs(table["mean"] - list(truth.values())) < 3 * table["sd"]).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0, "fast"])
def test_unusable_rts_end_at_once(value):
    with pytest.raises(cf.InputError):
        cf.fit(cf.Model("ddm"), two_stimuli(10).assign(rt=value))


def test_pointwise_likelihoods_and_predictions_are_taken_in_chunks():
    model, size = cf.Model("ddm", "st = 0", "sv = 0"), 12_000
    data = cf.simulate(model, {"v": 1, "a": 1.3, "t0": 0.3, "lapse": 0.02}, trials=size, seed=1)
    fit = cf.fit(model, data, seed=1)
    cf.compare({"a": (small := cf.fit(model, data[:50], seed=1)), "b": small})  # compiles
    tracemalloc.start()
    cf.compare({"a": fit, "b": fit}), fit.misfits()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * size * 2000


def test_the_weights_load_without_a_network(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    storage._loaded.cache_clear()
    fit = cf.fit(cf.Model("ddm", "v ~ stimulus"), two_stimuli(40), seed=1)
    assert pd.notna(fit.checks.efficiency[0])

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import choicefit as cf

REFERENCE = pd.read_csv(Path(__file__).parents[1] / "reference" / "ddm_density.csv")


def test_density_and_cdf_match_the_reference():
    for row in REFERENCE.itertuples():
        ddm = cf.DDM(row.v, row.a, row.z, row.t0, row.sv, row.sz, row.st)
        expected = np.log(row.pdf) if row.pdf > 0 else -np.inf
        assert ddm.logpdf(row.response, row.rt) == pytest.approx(expected, abs=1e-5), row
        assert ddm.cdf(row.response, row.rt) == pytest.approx(row.cdf, abs=1e-7), row


def test_simulator_matches_the_closed_form_accuracy_and_mean_time():
    v, a, z, n = 1.0, 2.0, 0.3, 4_000_000
    sample = cf.DDM(v, a, z, t0=0).sample(n, seed=1)
    upper = np.expm1(-2 * v * a * z) / np.expm1(-2 * v * a)
    assert abs(sample.response.mean() - upper) < 4 * np.sqrt(upper * (1 - upper) / n)
    assert abs(sample.rt.mean() - a * (upper - z) / v) < 4 * sample.rt.std() / np.sqrt(n)


def test_far_tails_keep_their_relative_accuracy():
    v, a, z, t0, st = 1.0, 1.0, 0.4, 0.3, 0.1
    plain = cf.DDM(v, a, z, t0=0)
    for rt in (t0 - st / 2 + 1e-4, 400.0):
        times = np.linspace(max(rt - t0 - st / 2, 1e-9), rt - t0 + st / 2, 200_001)
        logs = plain.logpdf(1, times)
        expected = logs.max() + np.log(integrate.simpson(np.exp(logs - logs.max()), x=times) / st)
        assert expected < -1000
        assert cf.DDM(v, a, z, t0, st=st).logpdf(1, rt) == pytest.approx(expected, abs=1e-4)


def test_guesses_are_half_t():
    ddm, rt = cf.DDM(1, 1, 0.5, 0.3, lapse=1), np.array([0.01, 0.5, 30])
    assert ddm.logpdf(0, rt) == pytest.approx(stats.t(3).logpdf(rt))
    assert ddm.cdf(1, rt) == pytest.approx(stats.t(3).cdf(rt) - 0.5)


def test_arguments_broadcast():
    ddm = cf.DDM(1, 1, 0.5, 0.3, st=0.1, lapse=0.01)
    assert ddm.logpdf([[0], [1]], [0.4, 0.5, 0.6]).shape == (2, 3)
    assert ddm.logpdf(1, [-1, np.inf]).tolist() == [-np.inf, -np.inf]
    assert ddm.cdf(1, [-np.inf, 0]).tolist() == [0, 0]
    assert ddm.sample(0).rt.size == ddm.logpdf([], []).size == 0


@pytest.mark.parametrize(
    "wrong",
    [
        {"a": 0},
        {"z": 1},
        {"sv": -1},
        {"v": np.nan},
        {"st": 0.7},
        {"sz": 0.9},
        {"lapse": 2},
        {"v": "1"},
    ],
    ids=str,
)
def test_impossible_parameters_are_named(wrong):
    with pytest.raises(cf.InputError, match=rf"^{next(iter(wrong))} "):
        cf.DDM(**{"v": 1, "a": 1, "z": 0.3, "t0": 0.3, **wrong})


@pytest.mark.parametrize(("response", "rt"), [(-1, 0.5), (0.5, 0.5), ("old", 0.5), (1, np.nan)])
def test_impossible_trials_are_refused(response, rt):
    with pytest.raises(cf.InputError):
        cf.DDM(1, 1, 0.5, 0.3).logpdf(response, rt)

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sbi.diagnostics.sbc import check_uniformity_frequentist

import choicefit as cf
from choicefit.analysis import recovery

ITEMS = {"stimulus": ["new", "old"]}
SDT = cf.Model("sdt", "mu ~ stimulus", "sd ~ stimulus", responses=[1, 2, 3])
HOW = {"seed": 1, "quiet": True, "jobs": 1}


def test_the_default_method_is_calibrated():
    study = cf.recover(SDT, ITEMS, n=120, **HOW)
    table, own = study.summary(), study.estimates.query("parameter == 'mu'")
    assert 0.92 <= table.coverage.mean() <= 0.98 and study.verdict.startswith("Calibration passed")
    # The prior is calibrated too, so the posteriors must also follow the data.
    assert table.correlation[0] > 0.9 and table.contraction[0] > 0.8
    assert table.correlation.min() > 0.4 and table.contraction.min() > 0.2
    assert table.bias[0] == pytest.approx((own["mean"] - own.truth).mean())
    assert table.rmse[0] == pytest.approx(np.sqrt(((own["mean"] - own.truth) ** 2).mean()))
    ranks = torch.tensor(
        study.estimates.pivot_table("rank", "participant", ["parameter", "condition"]).values
    )
    assert check_uniformity_frequentist(500 * ranks.float(), 500).min() > 0.005


@pytest.mark.parametrize(("shift", "width"), [(0.7, 1.0), (0.0, 0.5), (0.0, 2.0)])
def test_a_biased_or_overconfident_estimator_fails(monkeypatch, shift, width):
    honest = recovery.fit_person

    def spoilt(*arguments):
        x = (fit := honest(*arguments)).values
        return replace(fit, values=x.mean(0) + width * (x - x.mean(0)) + shift * x.std(0))

    monkeypatch.setattr(recovery, "fit_person", spoilt)
    study = cf.recover(SDT, ITEMS, n=70, method="npe", **HOW)
    assert study.verdict.startswith("Calibration FAILED")


def test_a_sweep_says_what_needs_how_many_trials():
    rng = np.random.default_rng(0)
    truths = pd.DataFrame({"mu": rng.normal(1, 0.4, 25), "sd": rng.lognormal(0.2, 0.02, 25)})
    truths = truths.assign(**{"c[criterion=1]": 0, "c[criterion=2]": 1})
    study = cf.recover(SDT, ITEMS, n=25, truths=truths, trials=[1000, 10], **HOW)
    needed = study.trials_needed().set_index("parameter").trials
    assert 10 < needed["mu"] < 1000 and np.isnan(needed["sd"])
    assert "With 1000 trials a cell, this design cannot recover sd[stimulus=old]." in study.verdict
    assert study.truths["mu[stimulus=old]"].tolist() == pytest.approx(truths.mu.tolist())
    assert study.summary().calibration.isna().all()


def test_one_family_is_fitted_with_another():
    design = pd.DataFrame({"stimulus": ["new", "old"] * 150})
    truths = pd.DataFrame(
        {"v[stimulus=new]": -1, "v[stimulus=old]": np.linspace(0, 3, 8), "a": 1.2, "t0": 0.3}
    )
    ddm, sdt = cf.Model("ddm", "v ~ stimulus"), cf.Model("sdt", "mu ~ stimulus")
    study = cf.recover(sdt, design, n=8, generator=ddm, truths=truths, **HOW)
    assert study.cross().loc["v[stimulus=old]", "mu[stimulus=old]"] > 0.85
    assert "recovers every value" not in study.verdict
    with pytest.raises(cf.InputError, match="no response times"):
        cf.recover(ddm, design, generator=sdt)


def test_trade_offs_are_named():
    model, values = cf.Model("lba", "lapse = 0.01"), {"v": [1, 3], "A": 0.5, "B": 1, "t0": 0.3}
    study = cf.recover(model, n=3, truths=values, trials=300, **HOW)
    pair = study.trade_offs().query("first == 'B[accumulator=1]' and second == 't0'")
    assert pair.correlation.item() < -0.7 and "trade off" in study.verdict


def test_an_interrupted_study_goes_on_and_processes_change_nothing(tmp_path, monkeypatch):
    honest, calls, how = recovery.fit_person, [], {"n": 24, "method": "ml", "quiet": True}

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 15:
            raise KeyboardInterrupt
        return honest(*arguments)

    monkeypatch.setattr(recovery, "fit_person", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cf.recover(SDT, ITEMS, jobs=1, progress=tmp_path / "kept", **how)
    study = cf.recover(SDT, ITEMS, jobs=1, progress=tmp_path / "kept", **how)
    assert len(calls) == 15 + 14
    monkeypatch.setattr(recovery, "_FOR_PROCESSES", 1)
    pd.testing.assert_frame_equal(
        study.estimates, cf.recover(SDT, ITEMS, seed=study.seed, jobs=2, **how).estimates
    )

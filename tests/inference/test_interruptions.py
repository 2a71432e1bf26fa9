"""Time budgets, progress, and hierarchical fits that go on after an interruption."""

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit.cli import main
from choicefit.errors import FailedChecks
from choicefit.hierarchy import checkpoint, demcmc, sampler
from choicefit.inference.budget import Budget

import outside
from helpers import fit_of_counts

DATA = outside.retest(np.random.default_rng(0), people=5)
MODEL = cf.Model("sdt", "mu ~ stimulus")
HOW = outside.COUNTS | {"hierarchical": True, "quiet": True, "draws": 200}


@pytest.mark.parametrize(("method", "stop"), [("auto", 70), ("auto", 400), ("demcmc", 700)])
def test_an_interrupted_fit_ends_as_it_would_have(method, stop, tmp_path, monkeypatch):
    kind, steps = {"auto": sampler, "demcmc": demcmc}[method].Sampler, []
    honest, save = kind.step, checkpoint.ChainCheckpoint.save

    def step(self):
        steps.append(1)
        if len(steps) == stop:
            raise KeyboardInterrupt
        honest(self)

    monkeypatch.setattr(kind, "step", step)
    monkeypatch.setattr(
        checkpoint.ChainCheckpoint, "save", lambda *x: len(steps) % 30 or save(*x[:2], True)
    )
    with pytest.raises(KeyboardInterrupt):
        cf.fit(MODEL, DATA, **HOW, method=method, progress=tmp_path / "kept")
    resumed, both = (
        cf.fit(MODEL, DATA, **HOW, method=method, progress=tmp_path / "kept"),
        len(steps),
    )
    whole = cf.fit(MODEL, DATA, **HOW, method=method, seed=resumed.seed)
    pd.testing.assert_frame_equal(resumed.draws(), whole.draws(), check_exact=True)
    assert both - (len(steps) - both) <= 30


def test_progress_is_not_reused_for_another_population(tmp_path):
    how = HOW | {"seed": 1, "progress": tmp_path / "kept"}
    cf.fit(MODEL, DATA, **how)
    shared = cf.fit(MODEL, DATA, **how | {"hierarchical": cf.Population(shared=["c"])})
    assert shared.summary().query("parameter == 'c'")["mean"].nunique() == 1


@pytest.mark.parametrize("method", ["auto", "demcmc"])
@pytest.mark.parametrize("looks", [0, 8, 100, 330])
def test_too_little_time_fails_the_checks_and_still_gives_a_fit(
    method, looks, monkeypatch, tmp_path
):
    clock = iter(range(10**9))
    monkeypatch.setattr(Budget, "spent", property(lambda self: next(clock) >= looks))
    with pytest.warns(FailedChecks, match="time ran out"):
        fit = cf.fit(MODEL, DATA, **HOW, method=method, minutes=1, seed=1, jobs=1)
    assert not fit.checks.ok.any() and len(fit.draws()) == 5 * 200
    assert np.isfinite(fit.group_summary()["mean"]).all() and len(fit.correlations()) == 1
    fit.save(tmp_path / "fit.nc")
    assert cf.load(tmp_path / "fit.nc").verdict == fit.verdict


def test_the_command_goes_on_with_more_time(tmp_path, capsys):
    words, out = fit_of_counts(DATA, tmp_path)
    words += ["--hierarchical"]
    assert main([*words, "--minutes", "1e-9"]) == 0 and (out / "progress.sqlite").exists()
    assert "time ran out" in capsys.readouterr().out
    assert main([*words, "--overwrite"]) == 0 and not (out / "progress.sqlite").exists()
    shown = capsys.readouterr()
    assert "Going on" in shown.out and "All checks passed" in shown.out
    assert "Converging" in shown.err and "R-hat" in shown.err


def test_separate_fits_stop_when_the_time_is_up():
    with pytest.warns(FailedChecks):
        fit = cf.fit(MODEL, DATA, **outside.COUNTS, minutes=1e-9, quiet=True)
    assert fit.checks.ok.tolist() == [True] + [False] * 4 and "time ran out" in fit.checks.note[1]


@pytest.mark.parametrize("minutes", [0, -1, "5", np.nan, True])
def test_a_budget_must_be_a_positive_number(minutes):
    with pytest.raises(cf.InputError, match="minutes"):
        cf.fit(MODEL, DATA, **HOW, minutes=minutes)

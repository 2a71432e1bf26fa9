"""Saved fits and networks, and runs that are interrupted."""

import json
import os
import pickle
from pathlib import Path

import arviz_base
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicefit as cf
from choicefit import estimation
from choicefit.cli import main
from choicefit.results import archive

from helpers import two_stimuli

SAVED = Path(__file__).parents[1] / "saved"
MODEL = cf.Model("ddm", "v ~ stimulus")


def tables(fit):
    group = [fit.group_summary(), fit.group_summary(link=True)] if fit.group else []
    return [fit.summary(), fit.draws(), fit.checks, fit.excluded, fit.goodness_of_fit(), *group]


@pytest.fixture(scope="module")
def fit():
    """Own priors, a deadline, dropped trials, a person who lacks a cell and one who has none."""
    data = pd.concat(two_stimuli(40, i).assign(id=who) for i, who in enumerate(["007", "7", "é/"]))
    data = data[(data.id != "7") | (data.stimulus == "old")]
    data = pd.concat([data, data[:1].assign(id="late", rt=0.01)])
    priors = {"gain": stats.lognorm(0.3), "a": stats.gamma(4, scale=0.4)}
    model = cf.Model("ddm", "v ~ stimulus", "sv = gain / 2", priors=priors)
    with pytest.warns(UserWarning, match="late"):
        result = cf.fit(
            model, data, participant="id", rt_range=(0.2, None), deadline=1.0, draws=40, seed=1
        )
    return result.derive("twice = 2 * a")


def test_a_saved_fit_is_restored_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    again = cf.load(tmp_path / "fit.nc")
    for own, other in zip(
        [*tables(fit), fit.predict(2)], [*tables(again), again.predict(2)], strict=True
    ):
        pd.testing.assert_frame_equal(own, other, check_exact=True)
    assert (again.assumptions, again.verdict) == (fit.assumptions, fit.verdict)
    assert again.plot().axes[0].has_data()


def test_point_estimates_of_a_table_are_restored(tmp_path):
    table = pd.DataFrame(
        {
            "response": [0, 1],
            "n": [60, 240],
            "q10": [0.4, 0.38],
            "q50": [0.55, 0.52],
            "q90": [0.9, 0.85],
        }
    )
    model = cf.Model("ddm", "sv = 0", "st = 0", "lapse = 0")
    fit = cf.fit(model, table, count="n", quantiles=["q10", "q50", "q90"], method="g2", seed=1)
    fit.save(tmp_path / "fit.nc")
    for own, other in zip(tables(fit), tables(again := cf.load(tmp_path / "fit.nc")), strict=True):
        pd.testing.assert_frame_equal(own, other)
    assert "minimising G²" in again.report(tmp_path / "fit.html").read_text("utf-8")


def test_arviz_opens_it(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    drawn = arviz_base.extract(arviz_base.convert_to_datatree(str(tmp_path / "fit.nc")))
    own = drawn["v"].sel(participant="007", v_condition="stimulus=old")
    assert own.to_numpy().tolist() == fit.draws()["v[stimulus=old]"][:40].tolist()


def test_nothing_is_replaced_unasked_or_left_half_written(fit, tmp_path, monkeypatch):
    (path := tmp_path / "fit.nc").write_text("earlier")
    with pytest.raises(cf.InputError, match="exists"):
        fit.save(path)

    def interrupted(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit.save(path, overwrite=True)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["earlier"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_strangers_files_run_no_code(fit, tmp_path):
    mark, path = tmp_path / "ran", tmp_path / "file.nc"
    code = f"__import__('pathlib').Path({str(mark)!r}).touch()"
    path.write_bytes(pickle.dumps(Trap(mark)))
    with pytest.raises(cf.InputError, match="not a whole fit"):
        cf.load(path)
    with pytest.raises(cf.InputError, match="not a usable"):
        cf.fit(MODEL, two_stimuli(10), network=path)
    fit.save(path, overwrite=True)
    with h5py.File(path, "r+") as file:
        file.attrs["choicefit"] = file.attrs["choicefit"].replace("gain / 2", code)
    with pytest.raises(cf.InputError):
        cf.load(path)
    for entry in (f'formulas = ["v = {code}"]', f'priors = {{v = "norm({code})"}}'):
        path.write_text(f'family = "ddm"\n{entry}')
        with pytest.raises(cf.InputError):
            cf.Model.from_file(path)
    assert not mark.exists()


def test_damaged_and_newer_files_are_explained(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "FORMAT", 99)
    fit.save(path := tmp_path / "fit.nc")
    monkeypatch.undo()
    with pytest.raises(cf.InputError, match="or later"):
        cf.load(path)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(cf.InputError, match="not a whole fit"):
        cf.load(path)


def test_a_fit_of_format_1_opens():
    """The files in ``saved`` must open in every later release. Never write them again."""
    fit, expected = cf.load(SAVED / "fit-1.nc"), json.loads((SAVED / "expected.json").read_text())
    assert fit.ok and fit.draws()["ratio"].mean() == pytest.approx(expected["ratio"])
    assert fit.group_summary()["mean"].tolist() == pytest.approx(expected["group"])
    assert fit.goodness_of_fit().g2.tolist() == pytest.approx(expected["g2"], rel=1e-3)
    assert cf.compare({"a": fit, "b": fit}).waic[0] == pytest.approx(expected["waic"], abs=0.05)
    assert "gamma(4.0, scale=0.4)" in fit.assumptions and fit.plot().axes[0].has_data()


def test_a_fit_of_format_2_opens():
    fit, expected = cf.load(SAVED / "fit-2.nc"), json.loads((SAVED / "fit-2.json").read_text())
    assert fit.ok and fit.group_summary()["mean"].tolist() == pytest.approx(expected["group"])
    assert fit.correlations(link=True)["mean"][0] == pytest.approx(expected["correlation"])
    ((_, kept),) = fit.hypotheses().iterrows()
    assert kept.bayes_factor == pytest.approx(expected["bayes_factor"])
    assert fit.hypothesis(kept.hypothesis).bayes_factor[0] == pytest.approx(kept.bayes_factor, 0.2)
    assert "c: the same for everyone" in fit.assumptions.replace(", level", "")


def test_a_fit_of_format_3_opens_with_its_corrected_network():
    fit = cf.load(SAVED / "fit-3.nc")
    assert fit.ok and fit.goodness_of_fit().g2[0] == pytest.approx(6.720, abs=0.005)
    assert cf.compare({"a": fit, "b": fit}).waic[0] == pytest.approx(30.544, abs=0.005)


def test_a_population_with_one_value_has_no_correlations_to_save(tmp_path):
    data = pd.concat(two_stimuli(30, i).assign(id=i) for i in range(3))
    model = cf.Model("sdt", "mu ~ stimulus", "c = 0.5")
    cf.fit(model, data, participant="id", hierarchical=True, seed=1).save(tmp_path / "fit.nc")
    assert cf.load(tmp_path / "fit.nc").correlations().empty


def test_a_network_of_format_2_opens():
    fit = cf.fit(cf.Model("ddm"), SAVED / "trials.csv", network=SAVED / "ddm-2.safetensors", seed=1)
    assert fit.ok and fit.checks.efficiency[0] > 0.5


def test_the_same_command_goes_on_after_ctrl_c(tmp_path, monkeypatch, capsys):
    pd.concat(two_stimuli(30, i).assign(id=i) for i in range(4)).to_csv(tmp_path / "t.csv")
    honest, fitted = estimation.fit_person, []

    def interrupted(model, trials, *rest):
        fitted.append(trials.people[0].identifier)
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return honest(model, trials, *rest)

    monkeypatch.setattr(estimation, "fit_person", interrupted)
    words = [
        "fit",
        str(tmp_path / "t.csv"),
        "--family",
        "sdt",
        "--stimulus",
        "stimulus",
        "--participant",
        "id",
    ]
    words += ["--jobs", "1", "--out", str(out := tmp_path / "out")]
    assert main(words) == 130 and main(words) == 0
    assert fitted == [0, 1, 2, 2, 3] and "finished 2 of 4" in capsys.readouterr().out
    assert not (out / "progress.sqlite").exists()
    resumed, how = cf.load(out / "fit.nc"), {"stimulus": "stimulus", "participant": "id", "jobs": 1}
    whole = cf.fit(cf.Model("sdt"), tmp_path / "t.csv", seed=resumed.seed, **how)
    pd.testing.assert_frame_equal(resumed.draws(), whole.draws())


def test_progress_is_not_reused_for_other_data(tmp_path):
    model, how = cf.Model("sdt"), {"stimulus": "stimulus", "seed": 1, "progress": tmp_path / "kept"}
    means = [cf.fit(model, two_stimuli(30, seed), **how).summary()["mean"] for seed in (0, 1, 0)]
    assert means[0].equals(means[2]) and not np.allclose(means[0], means[1])

"""Go/no-go tasks, in which one response is given by not responding."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicefit as cf
from choicefit.cli import main
from choicefit.families import get_family
from choicefit.likelihoods.likelihood import Cells, Window
from choicefit.model.true_values import draw_trials
from choicefit.networks import storage
from choicefit.networks.neural_likelihood import NeuralLikelihood

from helpers import RANDOM, TIMED, estimates, read_trials, total_cdf

PLAIN = "v ~ stimulus", "sv = 0", "st = 0"
MODEL = cf.Model("ddm", *PLAIN)
TASK = {"deadline": 1.5, "withheld": "nogo"}
TRUTH = {"v[stimulus=go]": 1.8, "v[stimulus=nogo]": -1.2, "a": 1.4, "z": 0.6, "t0": 0.3}
WINDOWS = [Window(0, np.inf, 0.9, 0), Window(0.45, np.inf, 0.9, 1), Window(0.45, 0.7, 0.9, 0)]


def walked(trials, seed):
    """A random walk in steps of 0.2 ms, which shares no code with the package."""
    rng, step, go = np.random.default_rng(seed), 2e-4, np.arange(trials) % 3 > 0
    x, rt = np.full(trials, TRUTH["a"] * TRUTH["z"]), np.full(trials, np.nan)
    drift = np.where(go, TRUTH["v[stimulus=go]"], TRUTH["v[stimulus=nogo]"])
    for time in np.arange(TRUTH["t0"], TASK["deadline"], step):
        x += np.where((x > 0) & (x < TRUTH["a"]), rng.normal(drift * step, step**0.5), 0)
        rt[np.isnan(rt) & (x >= TRUTH["a"])] = time
    response = np.where(np.isnan(rt), "nogo", "go")
    return pd.DataFrame({"stimulus": np.where(go, "go", "nogo"), "response": response, "rt": rt})


DATA = walked(600, 0)
SILENT = DATA.rt.isna()


@pytest.fixture(scope="module")
def fit():
    return cf.fit(MODEL, DATA, **TASK, seed=1, quiet=True)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("name", TIMED)
def test_no_press_has_the_chance_that_presses_leave(name, window):
    cell = RANDOM[name](1)
    family, values = cell.family, cell.values[:, None, None]

    def pressed_by(rt):
        return total_cdf(cell, rt) - cell.cdf(window.withheld, rt)

    silent = 1 - pressed_by(window.deadline)
    kept = silent + pressed_by(min(window.high, window.deadline)) - pressed_by(window.low)
    trials = np.zeros(2, int), np.array([1 - window.withheld, -1]), np.array([0.6, np.nan])
    each, point = family.likelihood.pointwise(values, *trials, family.responses, window)
    expected = np.r_[cell.logpdf(1 - window.withheld, 0.6), np.log(silent)] - np.log(kept)
    assert each[0, point] == pytest.approx(expected, abs=5e-3)
    response = draw_trials(family, values, np.zeros(20_000, int), window, np.random.default_rng(0))
    assert (response[0] < 0).mean() == pytest.approx(silent / kept, abs=0.012)
    assert window.withheld not in response[0]


def test_a_rare_failure_to_press_keeps_its_digits():
    cell = cf.DDM(9, 2, 0.5, 0.3)
    cells = Cells.from_trials(
        np.zeros(1, int), np.array([-1]), np.zeros(1), 2, Window(0, np.inf, 3, 0)
    )
    found = cell.family.likelihood.of_cells(cell.values[:, None, None], cells)
    assert found.item() == pytest.approx(-9 * 2, abs=0.01)  # the log odds of the lower boundary


@pytest.mark.parametrize("window", WINDOWS)
def test_a_network_gives_the_same_terms(window):
    family, cell = get_family("ddm"), cf.DDM(0.5, 1.4, 0.45, 0.3, 0.5, st=0.1, lapse=0.05)
    network = NeuralLikelihood(family, storage.shipped(family).decisions.weights)
    trials = np.zeros(2, int), np.array([1 - window.withheld, -1]), np.array([0.6, np.nan]), 2
    ours, theirs = (
        x.pointwise(cell.values[:, None, None], *trials, window)[0] for x in (network, family.exact)
    )
    assert ours == pytest.approx(theirs, abs=0.02)


def test_a_fit_finds_the_values_of_a_random_walk(fit):
    table = estimates(fit).loc[[*TRUTH]]
    assert fit.ok and fit.trials.responses == ["nogo", "go"]
    assert (abs(table["mean"] - pd.Series(TRUTH)) < 3 * table["sd"]).all()
    assert (table["sd"] < [0.4, 0.5, 0.3, 0.1, 0.03]).all()
    assert stats.chi2.sf(*fit.goodness_of_fit().loc[0, ["g2", "df"]]) > 0.01
    assert fit.misfits().z.abs().max() < 3.5


def test_a_neural_fit_is_the_exact_one(fit):
    hidden = cf.Model(replace(get_family("ddm"), likelihood=None), *PLAIN)
    found, truth = cf.fit(hidden, DATA, **TASK, seed=1, quiet=True).summary(), fit.summary()
    assert (abs(found["mean"] - truth["mean"]) / truth["sd"]).max() < 0.3


@pytest.mark.parametrize(
    ("response", "rt", "options"),
    [
        (np.nan, np.nan, {}),
        ("None", np.nan, {}),
        ("NoGo", 0.0, {}),
        ("nogo", 1.499, {}),
        ("timeout", 1.5, {}),
        ("-999", -999.0, {"missing": -999}),
        ("go", -1.0, {"missing": -1}),
    ],
)
def test_every_way_of_writing_no_press_gives_the_same_trials(response, rt, options):
    data = DATA.assign(response=DATA.response.mask(SILENT, response), rt=DATA.rt.fillna(rt))
    found, clean = read_trials(MODEL, data, **TASK, **options), read_trials(MODEL, DATA, **TASK)
    assert found.window == clean.window == Window(0, np.inf, 1.5, 0)
    assert np.array_equal(found.people[0].response, np.where(SILENT, -1, 1))
    assert np.array_equal(found.people[0].rt, clean.people[0].rt, equal_nan=True)


def test_a_stimulus_that_never_gets_a_press_is_still_a_trial():
    data = DATA[SILENT | (DATA.stimulus == "go")].replace({"stimulus": {"go": "O", "nogo": "X"}})
    data = data.assign(response=data.response.replace("nogo", None)).rename(
        columns={"stimulus": "trial_type"}
    )
    trials = read_trials(cf.Model("ddm", "v ~ trial_type"), data, **TASK)
    assert trials.people[0].trials == len(data)


def test_trimming_keeps_the_trials_without_a_press():
    (person,) = read_trials(MODEL, DATA, **TASK, rt_range=(0.4, 1.0)).people
    assert (person.response < 0).sum() == SILENT.sum()
    assert person.trials == (SILENT | DATA.rt.between(0.4, 1.0)).sum()


def test_a_model_without_rts_counts_no_press_as_the_withheld_response():
    data = DATA.assign(response=DATA.response.mask(SILENT))
    for options in ({"withheld": "nogo"}, TASK):
        (person,) = read_trials(cf.Model("sdt", "mu ~ stimulus"), data, **options).people
        assert np.array_equal(person.response, ~SILENT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deadline": 1.5}, "withheld='nogo'"),
        ({"withheld": "nogo"}, "deadline="),
        (TASK | {"withheld": "go"}, "apart from 'go', which is withheld"),
        (TASK | {"withheld": "no-go"}, "name it with withheld="),
        (TASK | {"withheld": ["nogo", "go"]}, "one response"),
        (TASK | {"accuracy_coded": True}, "as they were given"),
        (TASK | {"where": "rt > 0.2"}, "rt_range"),
        (TASK | {"where": "response == 'go'"}, "keep their rows"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(cf.InputError, match=message):
        read_trials(MODEL, DATA, **options)


def test_the_withheld_response_must_be_one_of_the_models():
    with pytest.raises(cf.InputError, match="but the responses are stop, go"):
        cf.simulate(cf.Model("ddm", responses=["stop", "go"]), "prior", **TASK)


def test_predictions_and_saved_fits_keep_the_task(fit, tmp_path):
    predicted = fit.predict(20)
    assert (predicted.rt.isna() == (predicted.response == "nogo")).all()
    assert predicted.rt.isna().mean() == pytest.approx(SILENT.mean(), abs=0.02)
    shares = fit.misfits().query("statistic == 'proportion'").groupby("condition")["observed"].sum()
    assert shares.tolist() == pytest.approx([1, 1])
    points = cf.roc(fit, lure="nogo").points
    assert points.hits.tolist() == pytest.approx(
        [1 - SILENT[DATA.stimulus == "go"].mean()] * 2, abs=0.03
    )
    assert [x.get_title().split() for x in fit.plot("quantiles").axes] == [["Response", "go"]]
    fit.save(tmp_path / "fit.nc")
    assert cf.load(tmp_path / "fit.nc").goodness_of_fit().equals(fit.goodness_of_fit())
    assert "nogo was withheld" in fit.report(tmp_path / "fit.html").read_text()


def test_a_table_of_quantiles_gives_about_the_fit_of_its_trials(fit):
    groups = DATA.groupby(["stimulus", "response"]).rt
    table = groups.quantile([0.1, 0.3, 0.5, 0.7, 0.9]).unstack().rename(columns=str)
    how = {"count": "n", "quantiles": [*table], "method": "g2", "quiet": True}
    table = table.assign(n=groups.size()).reset_index()
    found = cf.fit(cf.Model("ddm", *PLAIN, "lapse = 0"), table, **TASK, **how)
    gaps = (estimates(found)["mean"] - estimates(fit)["mean"]) / estimates(fit)["sd"]
    assert gaps.abs().max() < 2


def test_a_hierarchical_fit_finds_the_values_that_people_share():
    data = pd.concat(walked(90, i).assign(id=i) for i in range(5))
    model = cf.Model("ddm", *PLAIN, "z = 0.6", "t0 = 0.3", "lapse = 0.01")
    found = cf.fit(model, data, participant="id", hierarchical=True, **TASK, seed=1, quiet=True)
    means = found.group_summary().query("statistic == 'mean'")
    assert found.ok and means["mean"].tolist() == pytest.approx([1.8, -1.2, 1.4], abs=0.45)


def test_intervals_are_calibrated():
    model = cf.Model("ddm", *PLAIN, responses=["nogo", "go"])
    study = cf.recover(model, {"stimulus": ["nogo", "go"]}, n=40, **TASK, seed=1, quiet=True)
    assert study.summary()["coverage"].mean() > 0.9


def test_the_commands_take_it(tmp_path, capsys):
    model = ["-f", "v ~ stimulus", "-f", "sv = 0", "-f", "st = 0", "--responses", "nogo,go"]
    task, path = ["--withheld", "nogo", "--deadline", "3"], tmp_path / "trials.csv"
    main(
        [
            "simulate",
            *model,
            *task,
            "--factor",
            "stimulus=nogo,go",
            "--seed",
            "1",
            "--out",
            str(path),
        ]
    )
    table = pd.read_csv(path)
    assert (table.rt.isna() == (table.response == "nogo")).all() and table.rt.isna().any()
    main(["fit", str(Path(__file__).parent / "cases" / "gonogo_empty_rt.csv"), *model, *task])
    assert "Trials read as 'nogo', with no response by 3 s: 1" in capsys.readouterr().out

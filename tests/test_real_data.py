"""Published fits and whole experiments. These skip where the data are absent."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import choicefit as cf
from choicefit.cli import main

from helpers import estimates, read_trials


def test_ml_reproduces_fddms_fit_of_med_dec(shared):
    fixed = "z = 0.5", "sv = 0", "st = 0", "lapse = 0"
    model = cf.Model(
        "ddm", "v ~ classification * difficulty", *fixed, responses=["blast", "non-blast"]
    )
    where = "id == 2 and group == 'experienced'"
    found = estimates(cf.fit(model, shared / "data/med_dec.csv.gz", where=where, method="ml"))[
        "mean"
    ]
    assert found[["a", "t0"]].tolist() == pytest.approx([2.064, 0.3938], abs=1e-3)
    # The cells are blast easy, blast hard, non-blast easy and non-blast hard.
    coding = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]) / 4
    assert coding @ found[:4] == pytest.approx([-0.5924, -2.6447, 0.2890, -1.4987], abs=3e-3)


def fit_rr98(shared, model):
    data = pd.read_csv(shared / "data/rr98.csv.gz")
    data["level"] = np.digitize(data.strength, [11, 14, 17, 20])
    return cf.fit(
        model, data, participant=["id", "instruction"], where="not outlier", method="ml", seed=1
    )


def test_ml_reproduces_rtdists_fits_of_rr98(shared):
    fit = fit_rr98(shared, cf.Model("ddm", "v ~ C(level)", "sz ~ 1", "st = 0", "lapse = 0"))
    found, checks = fit.draws().set_index("participant"), fit.checks.set_index("participant")
    assert checks.ok.all()
    for row in pd.read_csv(shared / "reference/rr98_rtdists_ddm.csv").itertuples():
        who = f"{row.id}/{row.instruction}"
        assert -checks.loglik[who] == pytest.approx(row.objective, abs=1)
        assert found.a[who] == pytest.approx(row.a, rel=0.03)
        assert found.t0[who] == pytest.approx(row.t0, abs=0.003)
        assert found["v[level=4]"][who] == pytest.approx(row.v_5, rel=0.05)


def test_the_command_fits_all_of_speed_acc(shared, tmp_path, capsys):
    words = ["fit", str(shared / "data/speed_acc.csv.gz"), "--participant", "id", "--seed", "1"]
    words += ["-f", "v ~ stim_cat * frequency * condition", "-f", "sv ~ stim_cat"]
    words += [f"--formula={name} ~ condition" for name in ("a", "z", "t0", "st")]
    words += ["--rt-range", "0.18,3", "--out", str(tmp_path)]
    assert main(words) == 2
    message = capsys.readouterr().err
    assert "'error' in 6 trials" in message and "response != 'error'" in message

    assert main([*words, "--where", "response != 'error'"]) == 0
    checks, summary = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("checks", "summary"))
    assert checks.participant.tolist() == list(range(1, 18)) and checks.ok.all()
    a = summary[summary.parameter == "a"].pivot_table("mean", "participant", "condition")
    assert (a["condition=accuracy"] > a["condition=speed"]).mean() > 0.9


def test_ml_reaches_rtdists_lba_objectives_on_rr98(shared):
    threshold = "B = b + max(A[accumulator=dark], A[accumulator=light]) - A"
    formulas = "v ~ C(level)", "A ~ accumulator", threshold, "lapse = 0"
    model = cf.Model("lba", *formulas, drift_sum=1, priors={"b": stats.lognorm(1, scale=0.3)})
    checks = fit_rr98(shared, model).checks.set_index("participant")
    assert checks.ok.all()
    for row in pd.read_csv(shared / "reference/rr98_rtdists_lba.csv").itertuples():
        assert -checks.loglik[f"{row.id}/{row.instruction}"] < row.objective + 0.1


@pytest.mark.parametrize("family", ["lba", "race"])
def test_three_accumulators_find_the_stroop_effect(shared, family):
    data = pd.read_csv(shared / "data/pratte2010_stroop3.csv.gz").query("resp != 4")
    data = data[data["sub"].isin(data["sub"].unique()[:2])]
    model = cf.Model(family, "v ~ match * C(cond)")
    options = {"response": "resp", "stimulus": "color", "participant": "sub", "rt_range": (0.2, 3)}
    fit = cf.fit(model, data, **options, draws=500, seed=1)
    assert fit.checks.ok.all() and not fit.checks.note.str.contains("Laplace").any()
    means = fit.draws().mean()
    assert (
        means["v[match=True, cond=1]"]
        > means["v[match=True, cond=0]"]
        > means["v[match=False, cond=0]"]
    )


@pytest.mark.parametrize(
    ("model", "published"),
    [
        (("sdt", "sd ~ stimulus"), 1820.57),
        pytest.param(("dpsd",), 2074.19, marks=pytest.mark.slow),
        pytest.param(("mixture-sdt",), 1345.60, marks=pytest.mark.slow),
    ],
    ids=["sdt", "dpsd", "mixture-sdt"],
)
def test_ml_reaches_mptinrs_fits_of_roc6(shared, model, published):
    data = pd.read_csv(shared / "data/roc6.csv.gz")
    count = {"new": data.columns[6:12], "old": data.columns[:6]}
    with pytest.warns(match="FAILED"):
        fit = cf.fit(cf.Model(*model), data, count=count, participant="id", method="ml", seed=1)
    failed = fit.checks[~fit.checks.ok]
    # The criterion beside an outer rating that was never used lies at infinity.
    unused = (data.iloc[:, [0, 5]].to_numpy() + data.iloc[:, [6, 11]].to_numpy() == 0).any(axis=1)
    assert failed.note.str.contains("infinity").all() and {*data.id[unused]} <= {
        *failed.participant
    }
    assert model[0] != "sdt" or data.set_index("id").loc[failed.participant].eq(0).any(axis=1).all()
    assert 0.99 * published < fit.goodness_of_fit().g2.sum() < published + 1


@pytest.mark.parametrize(
    ("name", "who", "family", "options"),
    [
        (
            "schwartz2005",
            "subject",
            "dpsd",
            {"response": "confidence", "stimulus": "category", "missing": 0},
        ),
        ("hedge2018_flanker", "id", "ddm", {"response": "correct", "accuracy_coded": True}),
        ("kantner2012_e2", "Subj_idx", "sdt", {"confidence": "Confidence", "stimulus": "Stimulus"}),
    ],
)
def test_no_real_person_is_refused_as_a_faulty_file(shared, name, who, family, options):
    model = cf.Model(family)
    for _, own in pd.read_csv(shared / f"data/{name}.csv.gz").groupby(who):
        trials = read_trials(model, own, **options)
        assert trials.people[0].trials + trials.excluded.trials.sum() == len(own)


def test_the_command_fits_a_binary_roc_from_wide_counts(shared, tmp_path):
    words = ["fit", str(shared / "data/broeder2009.csv.gz"), "--family", "sdt", "--seed", "1"]
    words += ["--count", "new=cr,fa", "--count", "old=miss,hit", "--participant", "subject"]
    words += ["-f", "c ~ C(base_rate_level)", "-f", "sd ~ stimulus", "--out", str(tmp_path)]
    assert main(words) == 0
    assert pd.read_csv(tmp_path / "checks.csv").ok.sum() == 40
    criteria = pd.read_csv(tmp_path / "summary.csv").query("parameter == 'c'")
    assert criteria.groupby("condition")["mean"].mean().is_monotonic_decreasing

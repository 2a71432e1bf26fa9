"""Ordinary files that invite a wrong fit. Each is read right, or refused with advice that works.

The files in ``cases`` are simulated. Their DDM has v 1, a 1.6, z 0.5 and t0 0.3, unless a test says
otherwise.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import choicefit as cf

from helpers import advised, read_trials

CASES = Path(__file__).parents[1] / "cases"
PLAIN = "sv = 0", "st = 0", "lapse = 0"
D = cf.Model("ddm", *PLAIN)
S = cf.Model("sdt", "mu ~ stimulus", "sd ~ stimulus")
T = {"accuracy_coded": True, "deadline": 1.2}
PSYCHOPY = {"rt": "key_resp.rt", "response": "key_resp.keys"}


def read(name, model=D, **options):
    return read_trials(model, CASES / name, **options)


def sizes(name, model=D, **options):
    return {person.identifier: person.trials for person in read(name, model, **options).people}


def fit(name, model=D, **options):
    return cf.fit(model, CASES / name, seed=1, quiet=True, **options)


def means(result):
    return result.summary().groupby("parameter")["mean"].last()


def refusal(name, match, model=D, **options):
    with pytest.raises(cf.InputError, match=match) as error:
        read(name, model, **options)
    return str(error.value)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("timeouts_psychopy.csv", {"response": "key_resp.corr", "rt": "key_resp.rt", **T}),
        ("timeouts_psychopy.csv", {**PSYCHOPY, "deadline": 1.2}),
        ("timeouts_eprime.txt", {"response": "Stim.ACC", "rt": "Stim.RT", **T}),
        ("timeouts_eprime.txt", {"response": "Stim.ACC", "rt": "Stim.RT", "missing": 0, **T}),
        ("timeouts_eprime.txt", {"response": "Stim.RESP", "rt": "Stim.RT", "deadline": 1.2}),
        ("timeouts_jspsych.csv", {"deadline": 1.2}),
        ("timeouts_jspsych.csv", {"response": "correct", **T}),
    ],
)
def test_every_program_s_timeouts_are_censored(name, options):
    (person,), (expected,) = (
        x.people for x in (read(name, **options), read("timeouts_jspsych.csv", deadline=1.2))
    )
    assert np.bincount(person.response + 1)[0] == 90 and person.trials == 600
    assert (person.response == expected.response).all()
    np.testing.assert_allclose(person.rt, expected.rt)


def test_censored_timeouts_give_the_truth():
    found = means(fit("timeouts_jspsych.csv", response="correct", **T))
    assert found[["v", "a"]].tolist() == pytest.approx([1.09, 1.65], abs=0.02)


def test_misses_without_a_deadline_leave_the_truth_in_the_intervals(tmp_path):
    result = fit("late_misses.csv", cf.Model("ddm"))
    table = result.summary().set_index("parameter")
    assert (
        table.lower["a"] < 2.2 < table.upper["a"] and table.lower["t0"] < 0.35 < table.upper["t0"]
    )
    slowest = result.trials.people[0].rt.max()
    assert result.ok and 0.99 * slowest < result.predict().rt.max() <= slowest
    result.save(tmp_path / "fit.nc")
    assert cf.load(tmp_path / "fit.nc").trials.people[0].slowest == slowest


def test_another_routine_s_rows_are_not_trials():
    trials = read("psychopy_other_rows.csv", **PSYCHOPY, deadline=5)
    assert (trials.people[0].response >= 0).sum() == trials.people[0].trials == 100
    assert trials.excluded.to_numpy().tolist() == [["all", "without a trial", 30]]


def test_go_no_go_data_are_refused_by_models_of_rts():
    for responses in (None, ["nogo", "go"]):
        model = cf.Model("ddm", "v ~ stimulus", responses=responses)
        for options in ({}, {"deadline": 3}, {"deadline": 3, "missing": "nogo"}):
            refusal("gonogo_empty_rt.csv", "go/no-go", model, **options)
    assert sizes("gonogo_empty_rt.csv", cf.Model("sdt", "mu ~ stimulus")) == {"all": 300}


def test_signed_rts_are_read_without_their_sign():
    result = fit("signed_rt.csv", accuracy_coded=True, rt_range=(0.15, 9))
    assert result.checks.trials[0] == 300 and means(result)["v"] == pytest.approx(1.08, abs=0.02)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("stray_quotes.csv", {}, "quotation mark.* line 12 that closes in line 92"),
        ("short_rows.txt", {}, "fewer fields.* line 2, "),
        ("copied_file", {"participant": "id"}, "same trials"),
        ("copied_file", {}, "same trials"),
        ("levels.csv", {"where": "phase != 'practise' and rt > 0.35"}, "Did you mean 'practice'"),
        ("long_ids.csv", {"participant": "id", "where": "id != 20240115093004"}, "no id"),
        ("mixed_units.csv", {}, "mixed units"),
        ("mixed_units.csv", {"rt_unit": "ms", "rt_range": (0.2, 5)}, "mixed units"),
        ("headerless.txt", {}, "it has no header"),
        ("headerless.txt", {"columns": ["response", "rt"]}, "3 columns"),
        ("eprime_log.txt", {}, "E-DataAid"),
    ],
)
def test_rows_are_never_lost_shifted_or_doubled(name, options, message):
    refusal(name, message, **options)


def test_labels_that_are_one_number_or_a_typo_are_refused():
    refusal("levels.csv", "both 1.1 and 1.10", cf.Model("ddm", "a ~ C(list)"))
    refusal("levels.csv", "Did you mean", cf.Model("ddm", "t0 = 0.2 + 0.1 * (phase == 'practise')"))
    kept = [sizes("levels.csv", where=f"list == {x}")["all"] for x in ("'1.1'", "'1.10'")]
    refusal("levels.csv", "put quotes", where="list == 1.1")
    assert kept == [60, 60] and sizes("levels.csv", where="list > 1") == {"all": 120}


FILES = {f"p{i}.csv": 40 for i in (1, 2, 3)}


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("three_people.zip", {"participant": "id"}, {1: 40, 2: 40, 3: 40}),
        ("three_people.zip", {}, FILES),
        ("own_file_column", {}, FILES),
        ("own_file_column/p1.csv", {"deadline": 5}, {"all": 40}),
        (
            "long_ids.csv",
            {"participant": "id", "where": "id != 20240115093002"},
            {20240115093001: 40, 20240115093003: 40},
        ),
        ("subj_idx.csv", {"participant": False}, {"all": 90}),
        ("subj_idx.csv", {"where": "subj_idx == 2"}, {"all": 30}),
        ("bids", {"rt": "response_time"}, {"01": 60, "02": 60}),
        ("bids/**/*_events.tsv", {"rt": "response_time"}, {"01": 60, "02": 60}),
        (
            "bids",
            {"rt": "response_time", "participant": "sub", "where": "run == 2"},
            {"01": 30, "02": 30},
        ),
        ("sheet_per_person.xlsx", {}, {"P1": 30, "P2": 30, "P3": 30}),
        ("unused_case_twins", {}, {"p1.tsv": 30, "p2.tsv": 30}),
        ("inquisit_folder", {"participant": "subject"}, {1: 30, 2: 30}),
        ("aborted_session", {"participant": "id", "deadline": 5}, {1: 30, 2: 30, 3: 0}),
        ("aborted_session", {}, {"p1.csv": 30, "p2.csv": 30, "p3.csv": 0}),
    ],
)
def test_everyone_gets_their_own_trials(name, options, expected):
    assert sizes(name, **options) == expected


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("psychopy_lists.csv", PSYCHOPY),
        ("headerless.txt", {"columns": ["id", "response", "rt"]}),
        ("headerless.txt", {"response": 2, "rt": 3}),
        *((f"trials.{suffix}", {}) for suffix in ("sav", "rds", "mat")),
    ],
)
def test_other_formats_give_the_same_trials(name, options):
    (person,), (expected,) = read(name, **options).people, read("own_file_column/p1.csv").people
    assert person.rt.mean() == pytest.approx(0.955, abs=5e-4)
    assert (person.rt == expected.rt).all() and (person.response == expected.response).all()


def test_accents_survive():
    (person,) = read("windows_1252.csv", cf.Model("ddm", "v ~ item")).people
    assert person.trials == 60 and {*person.factors["item"]} >= {"déjà vu", "été"}


def test_brackets_and_a_tilde_in_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    shutil.copytree(CASES / "own_file_column", tmp_path / "Exp [2024]")
    for name in ("~/Exp [2024]", "~/Exp [2024]/*.csv", "~/Exp [2024]/p[123].csv"):
        assert len(read_trials(D, name).people) == 3
    shutil.copy(Path(cf.__file__).parent / "pretrained" / "ddm.safetensors", tmp_path)
    assert fit("trials.sav", network="~/ddm.safetensors").ok


@pytest.mark.parametrize(
    ("name", "message", "expected"),
    [
        ("subj_idx.csv", "looks like the participants'", {1: 30, 2: 30, 3: 30}),
        ("copied_file", "same trials", {"s1.csv": 60}),
        ("headerless.txt", "no header", {"all": 40}),
    ],
)
def test_the_advice_gives_everyone_their_trials(name, message, expected):
    assert sizes(name, **advised(refusal(name, message))) == expected


def test_a_code_is_no_rating():
    advice = advised(refusal("rating_code_9.csv", "9 is apart", S))
    assert means(fit("rating_code_9.csv", S, **advice))["sd"] == pytest.approx(1.55, abs=0.03)


@pytest.mark.parametrize("code", [0, 7])
def test_a_code_next_to_the_scale_is_no_rating_either(code):
    data = pd.read_csv(CASES / "rating_code_9.csv").replace({"response": {9: code}})
    data = pd.concat([data, data[data.response == code]])
    with pytest.raises(cf.InputError, match=f"{code} is given to all stimuli alike") as error:
        read_trials(S, data)
    assert read_trials(S, data, **advised(error.value)).responses == [1, 2, 3, 4, 5, 6]


def test_lures_are_known_by_their_label_or_their_spread():
    model = cf.Model("dpsd", "mu ~ stimulus")
    refusal("studied_unstudied.csv", "unstudied was taken as the lure.* responses=", model)
    ordered = cf.Model("dpsd", "mu ~ stimulus", responses=[6, 5, 4, 3, 2, 1])
    assert means(fit("studied_unstudied.csv", ordered))["R"] == pytest.approx(0.25, abs=0.02)
    data = pd.read_csv(CASES / "studied_unstudied.csv")
    with pytest.raises(cf.InputError, match="a was taken as the lure since it comes first"):
        read_trials(model, data.replace({"studied": "a", "unstudied": "b"}))


def test_confidence_must_rise_with_accuracy():
    options = {"confidence": "confidence"}
    advice = advised(refusal("one_is_surest.csv", "less accurate", S, **options))
    found = means(fit("one_is_surest.csv", S, **options, **advice))
    assert found[["mu", "sd"]].tolist() == pytest.approx([1.44, 1.52], abs=0.03)


def test_a_column_of_errors_is_not_one_of_accuracy():
    options = {"response": "Error", "accuracy_coded": True}
    advice = advised(refusal("error_column.csv", "98% of the responses are wrong", **options))
    model = cf.Model("ddm", *PLAIN, **advice)
    assert read("error_column.csv", model, **options).people[0].response.mean() == 0.98


def test_twelve_ratings():
    result = fit("six_confidence_levels.csv", S, confidence="confidence")
    assert result.ok and result.checks.trials[0] == 300 and len(result.trials.responses) == 12


@pytest.mark.parametrize("formula", ["z ~ linear(year)", "a ~ linear(year)"])
def test_a_covariate_far_from_zero(formula, tmp_path):
    model, data = cf.Model("ddm", *PLAIN, formula), pd.read_csv(CASES / "year.csv")
    far, near = (
        cf.fit(model, x, seed=1, quiet=True) for x in (data, data.assign(year=data.year - 2022))
    )
    far.save(tmp_path / "fit.nc")
    far = cf.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(far.summary(), near.summary())
    assert "Intercepts are reported at year = 2022." in far.trials.notes
    assert cf.compare({"far": far, "near": near}, jobs=1).waic_diff.max() < 1e-6
    assert (far.predict(2).rt == near.predict(2).rt).all()
    later = (
        cf.simulate(model, x, {"year": y}, seed=1) for x, y in ((far, [2024, 2025]), (near, [2, 3]))
    )
    np.testing.assert_allclose(*(table.rt for table in later))


@pytest.mark.parametrize("method", ["ml", "g2"])
def test_a_maximum_at_infinity_is_not_ok(method):
    count, model = {"new": ["cr", "fa"], "old": ["miss", "hit"]}, cf.Model("sdt")
    with pytest.warns(match="FAILED"):
        result = fit("no_false_alarms.csv", model, count=count, method=method)
    assert "infinity" in result.checks.note[0]
    table = pd.read_csv(CASES / "no_false_alarms.csv").assign(fa=1)
    assert cf.fit(model, table, count=count, method=method, seed=1, quiet=True).ok


def test_one_rt_for_every_trial_is_refused():
    with pytest.raises(cf.InputError, match=r"same RT, 0\.5 s"):
        read_trials(D, pd.DataFrame({"response": [0, 1, 1] * 100, "rt": 0.5}))

"""What each kind of formula means, read off the cells' parameters."""

from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import choicefit as cf

from helpers import posterior

LEVELS = {"stimulus": ["lure", "old"], "emphasis": ["accuracy", "speed"], "rate": [20, 50, 80]}
DATA = pd.DataFrame(list(product(*LEVELS.values())), columns=list(LEVELS)).assign(
    response=lambda d: np.where(d.stimulus == "old", "old", "lure"),
    rt=0.5,
    half=lambda d: (d.rate > 20).astype(int),
    item=lambda d: d.stimulus + d.rate.astype(str),
)
WIDE = stats.lognorm(0.3)


def drawn(*formulas, data=DATA, family="ddm", priors=None, drift_sum=None, **options):
    """The data with each trial's parameters at one random draw, and that draw's reported values."""
    design = posterior(
        cf.Model(family, *formulas, priors=priors, drift_sum=drift_sum), data, **options
    ).design
    scores = np.random.default_rng(1).normal(size=(1, design.dimension))
    values = design.values(scores)[:, design.cell, 0]
    names = pd.Series([p.name for p in design.family.slots])
    names += names.groupby(names).cumcount().astype(str).where(names.duplicated(keep=False), "")
    reported = dict(zip(map(str, design.labels), design.report(scores)[0], strict=True))
    return data.assign(**dict(zip(names, values, strict=True))), reported


def test_defaults_are_one_value_each_and_no_sz():
    table, reported = drawn()
    assert list(reported) == ["v", "a", "z", "sv", "t0", "st", "lapse"]
    assert (table.sz == 0).all()


def test_crossing_gives_a_value_to_each_cell_that_occurs():
    table, reported = drawn("v ~ stimulus * emphasis", data=DATA.iloc[3:])
    assert [name for name in reported if name[0] == "v"] == [
        "v[stimulus=lure, emphasis=speed]",
        "v[stimulus=old, emphasis=accuracy]",
        "v[stimulus=old, emphasis=speed]",
    ]
    for row in table.itertuples():
        assert row.v == reported[f"v[stimulus={row.stimulus}, emphasis={row.emphasis}]"]


def test_sums_are_additive_on_the_link_scale():
    table, reported = drawn("a ~ stimulus + C(rate)")
    cells = np.log(table.pivot_table("a", "stimulus", "rate").to_numpy())
    assert np.ptp(cells[0] - cells[1]) < 1e-12 < np.ptp(cells[0])
    assert np.log(reported["a[stimulus=old, rate=50]"]) == pytest.approx(cells[1, 1])


def test_a_sum_treats_all_levels_alike():
    design = posterior(cf.Model("ddm", "v ~ stimulus + C(rate)"), DATA).design
    v = design.values(np.random.default_rng(0).normal(size=(40_000, design.dimension)))[0]
    assert v.std(axis=1) == pytest.approx(v.std(), rel=0.02)


@pytest.mark.parametrize(
    "terms", ["stimulus*emphasis + emphasis*C(rate)", "(stimulus + C(rate)) * emphasis"]
)
def test_overlapping_interactions_are_not_counted_twice(terms):
    assert posterior(cf.Model("ddm", f"v ~ {terms}"), DATA).dimension == 6 + 8


def test_slopes_are_reported_per_unit_with_the_intercept_at_zero():
    table, r = drawn("v ~ stimulus * linear(rate)", "a ~ linear(rate)")
    old = table[table.stimulus == "old"]
    line = r["v[stimulus=old]"] + r["v[stimulus=old, linear(rate)]"] * old.rate
    assert old.v.to_numpy() == pytest.approx(line.to_numpy())
    assert table.a.to_numpy() == pytest.approx(r["a"] * np.exp(r["a[linear(rate)]"] * table.rate))


def test_a_common_intercept_and_none_are_at_zero():
    table, r = drawn("v ~ stimulus:linear(rate)")
    slopes = np.array([r[f"v[stimulus={s}, linear(rate)]"] for s in table.stimulus])
    assert table.v.to_numpy() == pytest.approx(r["v"] + slopes * table.rate)
    table, r = drawn("v ~ 0 + linear(rate)")
    assert table.v.to_numpy() == pytest.approx(r["v[linear(rate)]"] * table.rate)


def test_a_slope_prior_follows_the_columns_units():
    percent, shifted = (
        drawn("v ~ linear(rate)", data=DATA.assign(rate=x))[0]
        for x in (DATA.rate, DATA.rate / 100 + 7)
    )
    assert percent.v.to_numpy() == pytest.approx(shifted.v.to_numpy())


def test_a_bare_number_is_a_factor_only_with_two_values():
    assert "z[half=1]" in drawn("z ~ half")[1]
    with pytest.raises(cf.InputError, match=r"C\(rate\).*linear\(rate\)"):
        drawn("z ~ rate")


def test_freeing_and_fixing():
    table, reported = drawn("sz ~ 1", "st = 0", "z = 1 / 4")
    assert "sz" in reported and not {"st", "z"} & set(reported)
    assert (table.st == 0).all() and (table.z == 0.25).all()


def test_narrower_selectors_override_wider_ones_in_any_order():
    formulas = ["v[stimulus=lure, rate=20] = 0", "v[stimulus=lure] ~ emphasis", "v ~ C(rate)"]
    for order in (formulas, formulas[::-1]):
        table, reported = drawn(*order)
        assert (table.v == 0).equals((table.stimulus == "lure") & (table.rate == 20))
        assert {"v[stimulus=lure, emphasis=speed]", "v[rate=20]"} < set(reported)


def test_new_names_are_parameters():
    formulas = "sv = sv_lure * tau", "tau ~ emphasis", "tau[stimulus=lure] = 1"
    table, r = drawn(*formulas, priors={"sv_lure": WIDE, "tau": WIDE})
    tau = [
        1 if x.stimulus == "lure" else r[f"tau[emphasis={x.emphasis}]"] for x in table.itertuples()
    ]
    assert table.sv.to_numpy() == pytest.approx(r["sv_lure"] * np.array(tau))
    assert r["sv[emphasis=speed, stimulus=old]"] == table.sv.iloc[-1]


def test_a_selector_on_the_right_keeps_the_other_factors():
    formulas = "a ~ emphasis * stimulus", "sz = width * a[emphasis=speed] / a"
    table, r = drawn(*formulas, priors={"width": stats.beta(2, 9)})
    speed = np.array([r[f"a[emphasis=speed, stimulus={s}]"] for s in table.stimulus])
    assert (table.sz * table.a).to_numpy() == pytest.approx(r["width"] * speed)


def test_part_of_a_parameter_may_mirror_another_part():
    table, _ = drawn("v ~ C(rate)", "v[stimulus=lure] = -v[stimulus=old]")
    cells = table.pivot_table("v", "stimulus", "rate").to_numpy()
    assert (cells[0] == -cells[1]).all() and np.ptp(cells[0]) > 0


def test_expressions_take_columns_comparisons_and_functions():
    formula = "v = gain * (2 * (stimulus == 'old') - 1) * min(log(rate), exp(1.4), 9) + max(0, -1)"
    table, r = drawn(formula, priors={"gain": WIDE})
    expected = np.where(table.stimulus == "old", 1, -1) * np.minimum(
        np.log(table.rate), np.exp(1.4)
    )
    assert table.v.to_numpy() == pytest.approx(r["gain"] * expected)


def test_stimulus_and_accuracy_coding_set_defaults():
    assert "v[stimulus=old]" in drawn(stimulus="stimulus")[1]
    assert "v" in drawn("v ~ 1", stimulus="stimulus")[1]
    coded = DATA.assign(response=DATA.half)
    assert (drawn(data=coded, accuracy_coded=True)[0].z == 0.5).all()
    with pytest.raises(cf.InputError, match="contradicts"):
        drawn("z ~ emphasis", data=coded, accuracy_coded=True)


class TestAccumulators:
    def test_elements_are_crossed_by_default(self):
        table, r = drawn("v ~ emphasis", family="lba")
        assert table.v1.iloc[-1] == r["v[emphasis=speed, accumulator=old]"] != table.v0.iloc[-1]

    def test_match_is_whether_the_response_is_correct(self):
        table, r = drawn("v ~ match", family="lba", stimulus="stimulus")
        old = table.stimulus == "old"
        assert {*table.v1[old], *table.v0[~old]} == {r["v[match=True]"]}
        with pytest.raises(cf.InputError, match="stimulus="):
            drawn("v ~ match", family="lba")

    def test_selectors_and_expressions_reach_elements(self):
        formula = "v = base + shift * (2 * (accumulator == 'old') - 1)"
        table, r = drawn(formula, family="lba", priors={"base": WIDE, "shift": WIDE})
        assert (table.v1 - table.v0).to_numpy() == pytest.approx(2 * r["shift"])
        assert (drawn("v[accumulator=lure] = 2", family="lba")[0].v0 == 2).all()

    def test_defaults(self):
        for family, sv in (("lba", 1), ("race", 0)):
            table, r = drawn(family=family)
            by_accumulator = [f"{n}[accumulator={x}]" for n in "vB" for x in ("lure", "old")]
            assert set(r) == {*by_accumulator, "A", "t0", "lapse"}
            assert (table.sv0 == sv).all() and (table.st == 0).all()

    def test_accuracy_coding_leaves_one_threshold(self):
        _, r = drawn(family="lba", data=DATA.assign(response=DATA.half), accuracy_coded=True)
        assert {"B", "v[accumulator=0]", "v[accumulator=1]"} < set(r)

    def test_one_level_of_sv_sets_the_scale_unless_a_selector_does(self):
        table, r = drawn("v ~ match", "sv ~ match", family="lba", stimulus="stimulus")
        assert (table.sv0[table.stimulus == "old"] == 1).all() and "sv[match=True]" in r
        _, r = drawn("sv ~ emphasis", family="lba")
        assert [name for name in r if name.startswith("sv")] == ["sv[emphasis=speed]"]
        _, r = drawn("sv ~ emphasis", "sv[emphasis=speed] = 1", family="lba")
        assert [name for name in r if name.startswith("sv")] == ["sv[emphasis=accuracy]"]

    def test_the_lba_needs_its_scale_fixed_and_the_race_does_not(self):
        with pytest.raises(cf.InputError, match=r"not identified.* sv"):
            drawn("sv ~ 1", family="lba")
        assert "sv" in drawn("sv ~ 1", "A = 1", family="lba")[1]
        assert "sv" in drawn("sv ~ 1", family="race")[1]

    def test_drift_sum(self):
        table, r = drawn("v ~ stimulus", "v[rate=20] = 0.25", family="lba", drift_sum=1)
        assert (table.v0 + table.v1).to_numpy() == pytest.approx(1) and "sv" in r
        assert table.v1.iloc[-1] == r["v[accumulator=old, stimulus=old]"]
        assert (table.v1[table.rate == 20] == 0.25).all()
        table, r = drawn("v ~ stimulus", family="race", drift_sum="free")
        assert (table.v0 + table.v1).to_numpy() == pytest.approx(r["drift_sum"])
        for family, total, message in (("lba", "free", "not identified"), ("ddm", 1, "not apply")):
            with pytest.raises(cf.InputError, match=message):
                drawn("v ~ stimulus", family=family, drift_sum=total)

    def test_each_frequent_label_gets_an_accumulator(self):
        data = pd.DataFrame({"response": ["a", "b", "c"] * 40, "rt": np.linspace(0.4, 1, 120)})
        assert "v2" in drawn(family="race", data=data)[0]
        with pytest.raises(cf.InputError, match="'x' in 1 trial"):
            drawn(family="race", data=pd.concat([data, data[:1].assign(response="x")]))

    def test_shared_parameters_cannot_differ(self):
        with pytest.raises(cf.InputError, match="t0 is the same for every accumulator"):
            drawn("t0 ~ accumulator", family="lba")


@pytest.mark.parametrize(
    ("formulas", "priors", "named", "innocent"),
    [
        (["sv = base * tau", "tau ~ emphasis"], ["base", "tau"], "tau[emphasis=speed]", "t0"),
        (["v ~ stimulus + item"], [], "v[effect of stimulus]", "overall"),
        (["v ~ C(rate) + linear(rate)"], [], "v[linear(rate)]", "lapse"),
        (["a = 1 + 0 * idle"], ["idle"], "idle", "t0"),
    ],
)
def test_unidentified_models_are_refused_with_the_values_that_trade_off(
    formulas, priors, named, innocent
):
    with pytest.raises(cf.InputError, match="not identified") as caught:
        drawn(*formulas, priors=dict.fromkeys(priors, WIDE))
    assert named in str(caught.value) and innocent not in str(caught.value)


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        (["v ~ stimulsu"], "Did you mean 'stimulus'"),
        (["t_0 ~ stimulus"], "Did you mean 't0'"),
        (["v ~ stimulus *"], "its end"),
        (["st ~ 0"], "use ="),
        (["v stimulus"], "Cannot read"),
        (["v ~ stimulus", "v ~ emphasis"], "same values"),
        (["v[stimulus=olde] = 0"], "Did you mean 'old'"),
        (["v[stimulus=old] = 0", "v[emphasis=speed] = 1"], "both apply"),
        (["v = a", "a = v"], "by itself"),
        (["sv = 2 * tau"], "entry in priors"),
        (["sv = tau", "tau ~ emphasis"], "needs a prior"),
        (["a = -1"], "0 < a"),
        (["v = 2 * stimulus"], "is text"),
        (["v ~ linear(stimulus)"], "needs numbers"),
        (["v = __import__('os').getcwd()"], "only arithmetic"),
        (["v = (lambda: 1)()"], "Cannot read|only arithmetic"),
    ],
)
def test_mistakes_are_explained(formulas, message):
    with pytest.raises(cf.InputError, match=message):
        drawn(*formulas)


def test_trial_numbers_as_a_factor_are_refused():
    data = pd.DataFrame({"trial": range(5000), "response": [0, 1] * 2500, "rt": 0.5})
    with pytest.raises(cf.InputError, match="5000 levels"):
        drawn("v ~ C(trial)", data=data)


WORDS = [
    *"~=+*:()[],-/01'<. ",
    "v",
    "a",
    "stimulus",
    "rate",
    "old",
    "C(",
    "linear(",
    "min(",
    "==",
    " in ",
]


@given(st.sampled_from(["", "v ~ ", "v = ", "v["]), st.lists(st.sampled_from(WORDS), max_size=8))
def test_any_text_is_a_model_or_an_input_error(start, words):
    with suppress(cf.InputError):
        table, _ = drawn(start + "".join(words))
        assert table.v.dtype == float

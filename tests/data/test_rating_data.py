"""Ratings as trials, as long counts and as wide counts."""

import numpy as np
import pandas as pd
import pytest

import choicefit as cf

from helpers import posterior, rated

C = [0, 0.5, 1]
DATA = rated([({"stimulus": "new"}, cf.SDT(0, 1, C)), ({"stimulus": "old"}, cf.SDT(1, 1, C))], 80)
WIDE = pd.crosstab(DATA.stimulus, DATA.response)


def counts(data, responses=None, **options):
    model = cf.Model("sdt", "mu ~ stimulus", responses=responses)
    return posterior(model, data, **options).cells.counts.tolist()


def test_every_layout_gives_the_same_counts(tmp_path):
    one_row = pd.DataFrame([WIDE.to_numpy().ravel()], columns=list("abcdefgh"))
    layouts = [
        (DATA, {}),
        (DATA.value_counts().reset_index(), {"count": "count"}),
        (WIDE.add_prefix("r").reset_index(), {"count": ["r1", "r2", "r3", "r4"]}),
        (one_row, {"count": {"old": list("efgh"), "new": list("abcd")}}),
    ]
    for table, options in layouts:
        table.to_csv(tmp_path / "table.csv", sep=";", index=False)
        assert counts(table, **options) == WIDE.to_numpy().tolist()
        assert counts(tmp_path / "table.csv", **options) == WIDE.to_numpy().tolist()


@pytest.mark.parametrize("labels", [[-2, -1, 1, 2], ["r8", "r9", "r10", "r11"], [0, 25, 50, 100]])
def test_ratings_are_ordered_by_their_numbers(labels):
    data = DATA.assign(response=np.array(labels)[DATA.response - 1])
    assert counts(data) == WIDE.to_numpy().tolist()


def test_ratings_in_words_need_their_order():
    labels = ["sure new", "maybe new", "maybe old", "sure old"]
    data = DATA.assign(response=np.array(labels)[DATA.response - 1])
    with pytest.raises(cf.InputError, match="Cannot tell the order"):
        counts(data)
    assert counts(data, labels) == WIDE.to_numpy().tolist()


def test_a_rare_rating_counts_but_a_stray_code_does_not():
    def with_one(code):
        return pd.concat([DATA, pd.DataFrame({"stimulus": ["old"], "response": [code]})])

    assert counts(with_one(5))[1][4] == 1
    with pytest.raises(cf.InputError, match="unevenly spaced"):
        counts(with_one(99))
    assert counts(with_one(99), missing=99) == WIDE.to_numpy().tolist()


def test_keys_that_do_not_sort_in_their_order_are_refused():
    with pytest.raises(cf.InputError, match="rating 0 goes with other stimuli"):
        counts(pd.concat([DATA] * 3).replace({"response": {4: 0}}))


def test_a_pivot_table_s_margins_and_empty_cells_add_nothing():
    names = ["none", "low", "high", "sure"]
    table = (
        pd.crosstab(DATA.stimulus, DATA.response, margins=True).iloc[:, :4].set_axis(names, axis=1)
    )
    assert counts(table, count=names) == WIDE.to_numpy().tolist()
    table = table[:2].astype(float)
    table.iloc[0, 3] = np.nan
    assert counts(table, count=names)[0] == [*WIDE.iloc[0, :3], 0]


def test_an_rt_range_only_selects_trials():
    data = DATA.assign(rt=np.linspace(100, 1000, len(DATA)))
    assert counts(data, rt_range=(0.2, 0.9)) == counts(data.query("200 < rt < 900"))


@pytest.mark.parametrize(
    ("count", "message"),
    [
        ({"new": ["r1", "r2"], "old": ["r3"]}, "one column for each response"),
        (["r1", "r1"], "twice"),
        ({"new": ["r1", "r2"], "old": ["r3", "r4"]}, "already have"),
    ],
)
def test_wrong_count_columns_are_explained(count, message):
    with pytest.raises(cf.InputError, match=message):
        counts(WIDE.add_prefix("r").reset_index(), count=count)

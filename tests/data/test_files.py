"""Files in every format, as labs and their software write them."""

import gzip
import io
import json
from contextlib import suppress

import numpy as np
import pandas as pd
import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st

import choicefit as cf
from choicefit.data import formats, limits
from choicefit.data.options import Options
from choicefit.model.trials import prepare

MODEL = cf.Model("ddm", "v ~ stimulus")
TABLE = pd.DataFrame(
    {
        "id": ["007", "007", "7", "7", "7"],
        "stimulus": ["new", "old", "new", "old", "old"],
        "response": ["new", "old", "old", "old", None],
        "rt": [0.512, 0.734, 1.25, 0.4, None],
    }
)


def read(data, **options):
    trials = prepare(MODEL, data, Options(**{"participant": "id", **options}))
    people = [(p.identifier, [*p.factors.stimulus], [*p.response], [*p.rt]) for p in trials.people]
    return people, trials.excluded.trials.sum()


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["response and rt are on the next sheet"]}).to_excel(
            book, sheet_name="a"
        )
        TABLE.rename(columns=str.upper).to_excel(
            book, sheet_name="b", index=False, startrow=2, startcol=1
        )
        book.sheets["b"]["A1"] = "Experiment 1,\nsecond try"


def records(path):
    rows = json.loads(TABLE.to_json(orient="records"))
    path.write_text(json.dumps([row | {"keys": [1, 2]} for row in rows], indent=1), "utf-16")


WRITERS = {
    "t.xlsx": workbook,
    "t.parquet": TABLE.to_parquet,
    "t.json": records,
    "t.jsonl.gz": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "T.TSV": lambda path: TABLE.to_csv(path, sep="\t"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_trials_or_a_clear_error(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    assert read(path) == read(TABLE) and read(TABLE)[0][0][0] == "007"
    with pytest.raises(cf.InputError, match="Did you mean"):
        read(path, response="respnse")
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(cf.InputError):
        read(path)


def test_polars_frames():
    assert read(polars.from_pandas(TABLE)) == read(polars.from_pandas(TABLE).lazy()) == read(TABLE)


def test_a_folder_has_a_file_for_each_person(tmp_path):
    TABLE[:2].to_csv(tmp_path / "a.csv")
    TABLE[2:].to_excel(tmp_path / "b.xlsx")
    for name in ("a.log", ".hidden.csv", "~$b.xlsx"):
        (tmp_path / name).write_text("not data")
    assert read(tmp_path) == read(TABLE)
    assert [who for who, *_ in read(tmp_path, participant=None)[0]] == ["a.csv", "b.xlsx"]
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(TABLE.to_csv().encode()))
    with pytest.raises(cf.InputError, match="b is there in two formats"):
        read(tmp_path)


def test_the_same_trials_on_two_sheets_are_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name in ("raw", "clean"):
            TABLE.to_excel(book, sheet_name=name)
    with pytest.raises(cf.InputError, match="clean and raw have the same trials"):
        read(tmp_path / "t.xlsx")


def test_none_is_no_response_only_without_an_rt():
    assert read(TABLE.fillna({"response": "None"})) == read(TABLE)
    assert read(TABLE.replace({"response": {"new": "None"}})) == read(TABLE)


RAW = {
    "fastdm_1.dat": ({"rt": "TIME"}, 200),
    "psychopy_2013_stroop.csv": (
        {"rt": "KeypressTime.rt", "response": "KeypressTime.corr", "accuracy_coded": True},
        24,
    ),
    "psychopy_2021_rdk.csv": (
        {"rt": "dots_keyboard_response.rt", "response": "dots_keyboard_response.keys"}
        | {"stimulus": "direction"},
        159,
    ),
    "semicolon_stroop.csv": (
        {"response": "accuracy", "accuracy_coded": True, "participant": "ID", "where": "ID < 3"},
        288,
    ),
}


@pytest.mark.parametrize("name", RAW)
def test_raw_files_fit_as_they_are(name, shared):
    checks = cf.fit(cf.Model("ddm"), shared / "data" / "raw" / name, seed=1, **RAW[name][0]).checks
    assert checks.ok.all() and checks.trials.sum() == RAW[name][1]


def test_sizes_past_the_limits_are_refused_before_anyone_is_fitted(tmp_path, monkeypatch):
    rng, size = np.random.default_rng(0), 150_000
    data = pd.DataFrame({"response": rng.integers(2, size=size), "rt": 0.5, "x": rng.random(size)})
    data = data.assign(row=range(size), id=np.arange(size) // 200, trial=np.arange(size) % 200)
    cases = {
        "200 levels for one person": ("v ~ C(trial)", "id"),
        "150,000 participants": ("v ~ 1", "row"),
        "150,000 different cells": ("v ~ linear(x)", None),
    }
    for message, (formula, participant) in cases.items():
        with pytest.raises(cf.InputError, match=message):
            prepare(cf.Model("ddm", formula), data, Options(participant=participant))
    monkeypatch.setattr(limits, "MOST_ROWS", 1000)
    monkeypatch.setattr(formats, "MOST_BYTES", 100_000)
    (tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(bytes(10**6)))
    for source, message in ((data, "1,000 rows"), (tmp_path / "bomb.csv.gz", "over the limit")):
        with pytest.raises(cf.InputError, match=message):
            read(source)


SPELLINGS = st.sampled_from([str, str.upper, str.title, " {} ".format])


@given(
    rts=st.lists(st.integers(1, 5000), min_size=2, max_size=6),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    title=st.sampled_from(["", "Results: rt, by response\n", "\n\n"]),
    spell=SPELLINGS,
)
def test_any_usual_way_of_saving_gives_the_same_trials(
    tmp_path_factory, rts, separator, decimal, encoding, ending, title, spell
):
    labels = np.resize(["née", "old"], len(rts))
    table = pd.DataFrame(
        {"id": "007", "stimulus": labels, "response": labels, "rt": np.array(rts) / 1000}
    )
    table.rename(columns=spell).to_csv(
        text := io.StringIO(), sep=separator, decimal=decimal, index=False
    )
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    path.write_bytes((title + text.getvalue()).replace("\n", ending).encode(encoding))
    assert read(path) == read(table)


@given(
    st.lists(st.sampled_from([*',;\t\n" 01.-', "rt", "response", "old", "\0", "é"]), max_size=25)
)
def test_any_text_is_trials_or_an_input_error(tmp_path_factory, words):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(
        "response,rt\n" + "".join(words), "utf-8"
    )
    with suppress(cf.InputError):
        (person,) = prepare(cf.Model("ddm"), path, Options()).people
        assert (person.rt > 0).all() and set(person.response) <= {0, 1}

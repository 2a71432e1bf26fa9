import gzip

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit.data.options import Options
from choicefit.model.trials import prepare

CLEAN = """id,stimulus,block,response,rt
007,new,0,new,0.512
007,old,1,old,0.734
007,old,1,new,1.25
7,new,1,new,0.4
7,old,2,old,0.66
7,old,2,,
"""
MODEL = cf.Model("ddm", "v ~ stimulus")


@pytest.fixture
def read(tmp_path):
    def read(content, name="trials.csv", model=MODEL, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return prepare(model, tmp_path / name, Options(**{"participant": "id", **options}))

    return read


def plain(trials):
    return [
        (p.identifier, p.factors["stimulus"].tolist(), p.response.tolist(), p.rt.round(9).tolist())
        for p in trials.people
    ]


def test_a_clean_file(read):
    trials = read(CLEAN)
    assert plain(trials) == [
        ("007", ["new", "old", "old"], [0, 1, 0], [0.512, 0.734, 1.25]),
        ("7", ["new", "old"], [0, 1], [0.4, 0.66]),
    ]
    assert "Responses: 0 = new, 1 = old." in trials.notes
    assert trials.excluded.to_numpy().tolist() == [["7", "with no response", 1]]


VARIANTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "# " + CLEAN.replace(",,", ",NA,NA").replace(",", " \t "),
    "Windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "title": "Expérience 1: response and rt,,,,\n\n".encode("cp1252") + CLEAN.encode(),
    "empty rows": CLEAN.replace("\n7,new", "\n\n,,,,\n7,new") + "\n\n",
    "a row of totals": CLEAN + "Total,,5,,3.556\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "case and spaces": CLEAN.replace("id,stimulus", "ID, Stimulus ")
    .replace("rt", "RT")
    .replace("1,old", "1, OLD ")
    .replace("2,,", "2,,\n7,old,2,old,"),
    "milliseconds": CLEAN.replace("0.512", "512")
    .replace("0.734", "734")
    .replace("1.25", "1250")
    .replace("0.4", "400")
    .replace("0.66", "660"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them_give_the_clean_result(read, name):
    assert plain(read(VARIANTS[name])) == plain(read(CLEAN))


def test_gzip_frames_and_globs(read, tmp_path):
    expected = plain(read(CLEAN))
    assert plain(read(gzip.compress(CLEAN.encode()), "trials.csv.gz")) == expected
    frame = pd.read_csv(tmp_path / "trials.csv", dtype={"id": str, "stimulus": "category"})
    before = frame.copy()
    assert plain(prepare(MODEL, frame.set_axis([5] * 6), Options(participant="id"))) == expected
    pd.testing.assert_frame_equal(frame, before)
    for who, own in frame.groupby("id"):
        own.to_csv(tmp_path / f"p{who}.csv", index=False)
    assert plain(prepare(MODEL, tmp_path / "p*.csv", Options(participant="id"))) == expected
    by_file = prepare(MODEL, tmp_path / "p*.csv", Options()).people
    assert [p.identifier for p in by_file] == ["p007.csv", "p7.csv"]


def test_two_columns_can_identify_a_person(read):
    people = read(CLEAN, participant=["id", "block"]).people
    assert [p.identifier for p in people] == ["007/0", "007/1", "7/1", "7/2"]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("block > 0", 4),
        ("block > 0 and stimulus != 'NEW'", 3),
        ("block == 0 | stimulus == 'old' & rt < 1", 3),
        ("not (0 < block <= 1) or `stimulus` in ['new']", 3),
        ("stimulus == response", 4),
    ],
)
def test_where(read, where, kept):
    assert sum(p.rt.size for p in read(CLEAN, where=where).people) == kept


def test_missing_codes_are_dropped_or_censored(read):
    coded = CLEAN.replace("2,,", "2,-99,0")
    assert plain(read(coded, missing=-99)) == plain(read(CLEAN))
    censored = read(coded, missing=[-99], deadline=1)
    assert [p.response.tolist() for p in censored.people] == [[0, 1, -1], [0, 1, -1]]
    assert censored.excluded.empty


def test_without_other_columns_a_row_of_empty_cells_is_a_missed_trial(read):
    content, bare = "response,rt\na,0.5\n,\n\nNA,NA\nb,0.6\n\n", cf.Model("ddm")
    trials = read(content, model=bare, participant=None, deadline=1)
    assert trials.people[0].response.tolist() == [0, -1, -1, 1]


def test_a_range_that_ends_before_the_deadline_drops_the_missing(read):
    trials = read(CLEAN, rt_range=(0.5, 1), deadline=2)
    assert [p.rt.tolist() for p in trials.people] == [[0.512, 0.734], [0.66]]
    assert trials.excluded.trials.sum() == 3
    assert read(CLEAN, rt_range=(0.5, 2), deadline=2).window.times == (0.5, np.inf, 2)


def test_counts_repeat_rows(read):
    assert read(CLEAN, count="block").people[1].rt.tolist() == [0.4, 0.66, 0.66]
    wide = read("id,stimulus,rt,no,yes\n1,old,0.5,1,2\n", count=["no", "yes"])
    assert wide.people[0].response.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([1, -1], {}, [1, 0]),
        ([10, 9], {}, [1, 0]),
        (["correct", "error"], {"accuracy_coded": True}, [1, 0]),
        ([True, False], {"accuracy_coded": True}, [1, 0]),
    ],
)
def test_responses_are_put_in_order(labels, options, expected):
    data = pd.DataFrame({"response": labels, "rt": 0.5})
    assert (
        prepare(cf.Model("ddm"), data, Options(**options)).people[0].response.tolist() == expected
    )


def test_a_surplus_response_is_named_with_its_rows_and_the_way_out(read):
    with pytest.raises(cf.InputError, match=r"'error' in 1 trial \(row 8\).*response != 'error'"):
        read(CLEAN + "7,old,2,error,0.5\n")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("id,stimulus,response,rt\n", {}, "no rows"),
        (CLEAN, {"rt": "rts"}, "Did you mean 'rt'"),
        (CLEAN, {"participant": "idd"}, "Did you mean 'id'"),
        (CLEAN.replace("block", "rt"), {}, "2 columns named"),
        (CLEAN.replace("0.4", "fast"), {}, "'fast' in row 5"),
        (CLEAN.replace("0.4", "-0.4"), {}, "negative.* row 5"),
        (CLEAN.replace("0.4", "0,4"), {}, "line 5"),
        (CLEAN.replace("7,new,1", "7,,1"), {}, "no 'stimulus' in row 5"),
        (CLEAN.replace("7,new,1", ",new,1"), {}, "no participant in row 5"),
        (CLEAN.replace("0.", "50."), {}, "rt_unit"),
        (CLEAN.replace("0.4", "400").replace("0.66", "660"), {}, "mixed units"),
        ('id,response,rt\n1,a,853\n1,b,"1,204"\n', {}, "thousands"),
        (CLEAN, {"rt_range": (200, 3000)}, "in seconds"),
        (CLEAN, {"deadline": 3000}, "in seconds"),
        (CLEAN, {"rt_range": (3, 1)}, "low < high"),
        (CLEAN, {"rt_range": (5, 9)}, "No trials are left"),
        (CLEAN, {"where": "stimulus == old"}, "quotes"),
        (CLEAN, {"where": "block = 1"}, "=="),
        (CLEAN, {"where": "block + 1"}, "true or false"),
        (CLEAN, {"where": "response == 'old'"}, "responses="),
        (CLEAN, {"accuracy_coded": True}, "which of"),
        (CLEAN, {"count": "rt"}, "whole number"),
    ],
)
def test_bad_input_is_explained(read, content, options, message):
    with pytest.raises(cf.InputError, match=message):
        read(content, **options)

"""Trials from several files, other programs' formats, and tables that hold more than trials."""

import shutil
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from scipy import io

import choicefit as cf

from helpers import advised, read_trials

MODEL = cf.Model("ddm", "v ~ stimulus")
_SAMPLE = cf.DDM(0.5, 1.6, t0=0.3).sample(120, np.random.default_rng(1))
TABLE = pd.DataFrame(
    {
        "id": np.repeat([1, 2, 3], 40),
        "stimulus": np.resize(["new", "old", "old"], 120),
        "response": np.take(["new", "old"], _SAMPLE.response),
        "rt": _SAMPLE.rt.round(3),
    }
)
TEXT = TABLE.to_csv(index=False, lineterminator="\n")
LINES = TEXT.splitlines(keepends=True)


def read(data, **options):
    people = read_trials(MODEL, data, **{"participant": "id", **options}).people
    return [(p.identifier, [*p.factors.stimulus], [*p.response], [*p.rt]) for p in people]


def each_person(folder):
    folder.mkdir(exist_ok=True, parents=True)
    for who, own in TABLE.groupby("id"):
        own.to_csv(folder / f"p{who}.csv", index=False)
    return folder


def labelled(path):
    codes = TABLE.assign(
        response=(TABLE.response == "old") + 1.0, stimulus=TABLE.stimulus.astype(object)
    )
    labels = {"response": {1: "new", 2: "old"}, "rt": {-9: "missing"}}
    pyreadstat.write_sav(codes, path, variable_value_labels=labels)


def archive(path):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("README.txt", 'Our "data.')
        file.writestr("__MACOSX/data/._p1.csv", "\0")
        for who, own in TABLE.groupby("id"):
            file.writestr(f"data/group{who % 2}/p{who}.csv", own.to_csv())


FRAME = TABLE.astype({"id": "int32", "stimulus": object, "response": object})
COLUMNS = {name: TABLE[name].to_numpy() for name in TABLE}
WRITERS = {
    "labels.sav": labelled,
    "t.dta": lambda path: TABLE.to_stata(path, write_index=False),
    "factors.rds": lambda path: rdata.write_rds(path, FRAME.astype({"response": "category"})),
    "t.RData": lambda path: rdata.write_rda(path, {"trials": FRAME, "n": np.arange(3.0)}),
    "vectors.mat": lambda path: io.savemat(path, COLUMNS | {"screen": [800, 600], "lab": "x"}),
    "structure.mat": lambda path: io.savemat(path, {"data": COLUMNS, "rate": 60}),
    "structures.mat": lambda path: io.savemat(path, {"data": TABLE.to_records(index=False)}),
    "blocks.mat": lambda path: io.savemat(
        path, {name: x.reshape(3, 40) for name, x in COLUMNS.items()} | {"lab": "x"}
    ),
    "t.zip": archive,
    "wrapped.json": lambda path: path.write_text(
        f'{{\n"trials": {TABLE.to_json(orient="records")}}}', "utf-8"
    ),
    "jatos.json": lambda path: path.write_text(
        "\n".join(own.to_json(orient="records") for _, own in TABLE.groupby("id")), "utf-8"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_programs_files_give_the_same_trials_or_a_clear_error(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    assert read(path) == read(TABLE)
    with pytest.raises(cf.InputError, match="Did you mean"):
        read(path, response="respnse")
    whole = path.read_bytes()
    for size in (0, 20, len(whole) // 2):
        path.write_bytes(whole[:size])
        with pytest.raises(cf.InputError):
            read(path)


def test_a_matrix_needs_its_columns_named(tmp_path):
    numbers = TABLE.assign(stimulus=1, response=TABLE.response == "old").to_numpy(float)
    io.savemat(tmp_path / "t.mat", {"results": numbers})
    with pytest.raises(cf.InputError, match="no header"):
        read(tmp_path / "t.mat")
    assert [x[2:] for x in read(tmp_path / "t.mat", columns=[*TABLE])] == [
        x[2:] for x in read(TABLE)
    ]


TEXTS = {
    "files joined end to end": "".join([*LINES[:41], LINES[0], *LINES[41:]]),
    "remarks": "".join([*LINES[:41], "# a break\n", *LINES[41:], "Exported by the lab\n```\n"]),
    "means": TEXT + "Mean,,,0.9\nTotal,,,108\n",
    "R's row names": TABLE.to_csv(sep=" ", index_label=False),
    "a cell of several lines": TABLE.assign(text="Press f,\nor j.").to_csv(index=False),
    "quotation marks inside cells": TABLE.assign(size='5" wide').to_csv(sep="\t", quoting=3),
    "empty fields left out at the end": "".join(
        [LINES[0].replace("\n", ",remark\n"), LINES[1].replace("\n", ",tired\n"), *LINES[2:]]
    ),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_that_is_no_trial_changes_nothing(name, tmp_path):
    (tmp_path / "t.txt").write_text(TEXTS[name], "utf-8")
    assert read(tmp_path / "t.txt", deadline=9) == read(TABLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace("\n1,old", '\n1,"old', 1), "line 3 that never closes"),
        (TEXT.replace("\n1,old", '\n1,"old', 2), "line 3 that closes in line 4"),
        (
            TABLE.assign(block=3).to_csv(index=False).replace(f",{TABLE.rt[4]},", ","),
            "fewer fields",
        ),
        (TABLE.assign(text="a\nb").to_csv().replace(f"{TABLE.rt[4]}", "x"), "'x' in row 10"),
        (TEXT.replace(f"{TABLE.rt[4]}", "\uff17\uff12"), "plain numbers"),
        (TEXT.replace("\n3,", "\n2.02401E+13,"), "spreadsheet has rounded"),
        ("".join(LINES + LINES[1:41]), "there again from row 122"),
        ("".join([*LINES[:41], "id,stimulus,rt,response\n", *LINES[41:]]), "another header"),
        ("".join(LINES[:1] + sorted(LINES[1:] * 3)), "there 3 times"),
    ],
)
def test_text_that_would_be_misread_is_refused(content, message, tmp_path):
    (tmp_path / "t.csv").write_text(content, "utf-8")
    with pytest.raises(cf.InputError, match=message):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize("participant", [None, "id"])
@pytest.mark.parametrize("copy", ["all", "cleaned", "autosaved"])
def test_trials_that_another_file_has_too_are_refused(copy, participant, tmp_path):
    rows = {"all": TABLE, "cleaned": TABLE[:40].query("rt < 2"), "autosaved": TABLE[40:60]}[copy]
    rows.assign(more=1).to_excel(each_person(tmp_path) / f"{copy}.xlsx")
    with pytest.raises(cf.InputError, match="have the same trials") as error:
        read(tmp_path, participant=participant)
    assert f"{copy}.xlsx" in str(error.value)
    kept = read(tmp_path, participant=participant, where=f"file != '{copy}.xlsx'")
    assert [x[1:] for x in kept] == [x[1:] for x in read(TABLE)]


def test_a_sorted_or_filtered_sheet_is_a_copy(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        TABLE.to_excel(book, sheet_name="raw")
        TABLE.query("stimulus == response").sort_values("rt").to_excel(book, sheet_name="correct")
    with pytest.raises(cf.InputError, match="correct and raw have the same trials") as error:
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", **advised(error.value)) == read(TABLE)


def test_an_index_can_name_the_participants():
    assert read(TABLE.set_index("id")) == read(TABLE)
    with pytest.raises(cf.InputError, match="'id' looks like"):
        cf.recover(MODEL, TABLE.set_index("id"))


def test_copies_of_ratings_are_refused_too(tmp_path):
    TABLE.drop(columns=["id", "rt"]).to_csv(tmp_path / "a.csv")
    shutil.copy(tmp_path / "a.csv", tmp_path / "a (1).csv")
    with pytest.raises(cf.InputError, match="same trials"):
        read_trials(cf.Model("sdt"), tmp_path)


def test_a_person_s_sessions_are_not_several_people(tmp_path):
    for i, own in TABLE.groupby(TABLE.index // 20):
        own.rename(columns={"id": "Subject"}).to_csv(tmp_path / f"{i}.csv")
    with pytest.raises(cf.InputError, match="'Subject' looks like") as error:
        read(tmp_path, participant=None)
    assert read(tmp_path, **advised(error.value)) == read(TABLE)
    assert [len(read(tmp_path, **advised(error.value, i))) for i in (1, 2)] == [6, 1]


def test_other_files_in_a_folder_are_named(tmp_path):
    (each_person(tmp_path) / "notes.txt").write_text("The second person was late.\n", "utf-8")
    (tmp_path / "p4.csv").touch()
    each_person(tmp_path / "backup")
    assert read(tmp_path) == read(TABLE)
    notes = " ".join(read_trials(MODEL, tmp_path).notes)
    assert all(name in notes for name in ("notes.txt", "p4.csv", "backup"))
    TABLE[:40].rename(columns={"rt": "latency"}).to_csv(tmp_path / "p4.csv")
    with pytest.raises(cf.InputError, match=r"p4\.csv: There is no column 'rt'"):
        read(tmp_path)


def test_several_tasks_are_not_pooled_unasked(tmp_path):
    for (who, task), own in TABLE.groupby(["id", TABLE.index % 2]):
        own.to_csv(tmp_path / f"sub-0{who}_task-{'ab'[task]}_beh.tsv", sep="\t")
    with pytest.raises(cf.InputError, match="the tasks a, b") as error:
        read(tmp_path)
    assert read(tmp_path, **advised(error.value)) == read(TABLE[::2])


@pytest.mark.parametrize(
    ("names", "dropped"),
    [
        (["007", "7", "07"], "'7'"),
        (["007", "7", "07"], "7"),
        (["a", "A", "b"], "'A'"),
        ([2**60, 2**60 + 1, 2**60 + 2], 2**60 + 1),
        (["1.1", "1.10", "1.2"], "1.10"),
    ],
)
@pytest.mark.parametrize("saved", [False, True])
def test_identifiers_are_exact(names, dropped, saved, tmp_path):
    data = TABLE.assign(id=np.repeat(names, 40))
    data.to_csv(tmp_path / "t.csv")
    kept = read(tmp_path / "t.csv" if saved else data, where=f"id != {dropped}")
    assert {str(who) for who, *_ in kept} == {str(names[0]), str(names[2])}

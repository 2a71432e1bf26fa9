"""Checks that no trial counts twice, and that several people do not count as one."""

import re
from itertools import permutations

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from choicefit.compiled import Array
from choicefit.data import columns, reading
from choicefit.data.labels import key
from choicefit.data.options import Options, as_list
from choicefit.data.sheet import Sheet
from choicefit.errors import InputError, listing

# Names that software and labs give the column of participants, without their punctuation.
_PARTICIPANT = re.compile(
    r"(script)?(participants?|subjects?|subj|sub|sbj|ppt?|pptid|ppn|vpn?|observer|worker|prolificp?"
    r"|respondent|person|pseudonym|(s|p|u|user|part|run|sona|mturk|jatosstudyresult)(?=id))"
    r"(id|idx|nr|no|num|number|code|name|label|privateid|publicid)?|id"
)
# So many successive trials do not recur by chance, even with RTs in whole screen refreshes.
_RUN = 6
# Nor do this many within a long file, and nor are this many all there an even number of times.
_DIFFERENT = 30
# Workbooks with more sheets than this have one for each person.
_MOST_SHEETS = 20
# A person has at least this many trials. A column with fewer for each value numbers something else.
_FEWEST_TRIALS = 5


def check_people(sheet: Sheet, options: Options, used: list[str]) -> None:
    """Refuse a column that looks like the participants', if it would give other people."""
    if options.participant is not None:
        return
    person, several = pd.factorize(sheet.data["person"])[0], reading.has_sources(sheet.table)
    for place, name in enumerate(sheet.table.columns):
        letters = re.sub(r"[\W_]", "", key(name))
        if key(name) in map(key, used) or not _PARTICIPANT.fullmatch(letters):
            continue
        codes, levels = pd.factorize(columns.identifiers(sheet.table.iloc[:, place], name))
        given = codes >= 0
        if len(levels) < 2 or np.median(np.bincount(codes[given])) < _FEWEST_TRIALS:
            continue
        pairs = np.unique(person[given] * len(levels) + codes[given]).size
        if pairs > min(len(levels), np.unique(person[given]).size):
            other = f" If each {sheet.owner} is one, pass participant={sheet.owner!r}." * several
            raise InputError(
                f"Column {name!r} looks like the participants': it has {listing(levels, 5)}. If "
                f"it is, pass participant={name!r} (--participant).{other} To fit everyone's "
                "trials as those of one person, pass participant=False (--pool)."
            )


def check_tasks(sheet: Sheet, options: Options, used: list[str]) -> None:
    """Refuse the several tasks of a BIDS folder, unless the model or the people tell them apart."""
    named = map(key, [*used, *as_list(options.participant or None)])
    if {"sub", "task"} <= {*sheet.from_names} and "task" not in named:
        tasks = columns.levels_of(sheet.column("task"))
        if len(tasks) > 1:
            raise InputError(
                f"The files have the tasks {listing(tasks)}. Choose one, as with "
                f'where="task == {tasks[0]!r}" (--where), or let a formula vary by task.'
            )


def _source(sheet: Sheet, row: int) -> tuple[str, str]:
    """The column that names a row's file or sheet, and that name."""
    file, tab, _ = sheet.table.index[row]
    return (reading.SHEET, tab) if tab else (reading.FILE, file)


def _refuse_copy(sheet: Sheet, row: int, original: int) -> None:
    (kind, name), (_, other) = _source(sheet, row), _source(sheet, original)
    raise InputError(
        f"{name} and {other} have the same trials, which would count twice. Remove one of them, or "
        f'leave it out, as with where="{kind} != {name!r}" (--where).'
    )


def _hashes(sheet: Sheet, rows: Array) -> Array:
    """A hash of each row, without the columns that only say where it stands."""
    table = sheet.table.iloc[rows]
    stored = [name not in ("", *sheet.from_names) for name in table.columns]
    codes = {i: pd.factorize(table.iloc[:, i])[0] for i in np.flatnonzero(stored)}
    return hash_pandas_object(pd.DataFrame(codes, range(len(table))), index=False).to_numpy()


def _runs(sheet: Sheet, each: Array, source: Array, length: int) -> pd.DataFrame:
    """Hashes of `each` row with those that follow, unless the RTs are sorted and may recur."""
    rt, size = sheet.data["rt"].to_numpy(), max(len(each) - length + 1, 0)
    runs, rises, falls = each[:size].copy(), np.zeros(size, bool), np.zeros(size, bool)
    for i in range(1, length):
        runs = runs * np.uint64(0x9E3779B97F4A7C15) + each[i : size + i]
        before, now = rt[i - 1 : size + i - 1], rt[i : size + i]
        rises, falls = rises | (now > before), falls | (now < before)
    rows = np.flatnonzero(rises & falls & (source[:size] == source[length - 1 :]))
    return pd.DataFrame({"run": runs[rows], "source": source[rows], "row": rows})


def _check_runs(sheet: Sheet, source: Array, by_person: bool) -> None:
    """Find a cleaned or merged copy of a file, and a block that one file has twice."""
    data = sheet.data
    parts = {"rt": data["rt"].to_numpy().round(3), "response": data["response"].to_numpy()}
    parts |= {"person": pd.factorize(data["person"])[0]} if by_person else {}
    each = hash_pandas_object(pd.DataFrame(parts), index=False).to_numpy()
    if not (found := _runs(sheet, each, source, _RUN))["run"].duplicated().any():
        return
    once = found.drop_duplicates(["run", "source"])
    shares = once.duplicated("run", keep=False).groupby(once["source"]).agg(["mean", "size"])
    if len(copies := shares[(shares["mean"] > 0.5) & (shares["size"] >= _RUN)]):
        in_copy = once["source"] == copies["size"].idxmin()
        others = once[~in_copy & once["run"].isin(once["run"][in_copy])]
        _refuse_copy(sheet, once["row"][in_copy].iloc[0], others["row"].iloc[0])
    found = _runs(sheet, _hashes(sheet, np.arange(len(source))), source, _DIFFERENT)
    again = found[found.duplicated(["run", "source"])]
    if again["run"].nunique() >= _RUN:
        raise InputError(
            f"Earlier trials are there again from {columns.rows_of(data.iloc[again['row'][:1]])} "
            "on, which would count them twice. Remove the copies."
        )


def _check_sheets(sheet: Sheet, places: list[Array]) -> None:
    """Find a sheet that is a sorted or filtered copy of another in its workbook."""
    places = [rows for rows in places if sheet.table.index[rows[0]][1]][:_MOST_SHEETS]
    if not places or sheet.data["rt"].isna().all():
        return
    each = _hashes(sheet, np.arange(len(sheet.table)))
    for copy, other in permutations(places, 2):
        many = np.unique(each[copy]).size >= _DIFFERENT and copy.size <= other.size
        if many and np.isin(each[copy], each[other]).all():
            _refuse_copy(sheet, copy[0], other[0])


def _check_files(sheet: Sheet, places: list[Array]) -> None:
    """Find files that are the same throughout, which ratings without RTs can show too."""
    first: dict[bytes, Array] = {}
    for rows in (rows for rows in places if rows.size >= _FEWEST_TRIALS):
        other = first.setdefault(sheet.data["response"].to_numpy()[rows].tobytes(), rows)
        if other is not rows and np.equal(*np.split(_hashes(sheet, np.r_[rows, other]), 2)).all():
            _refuse_copy(sheet, rows[0], other[0])


def _check_rows(sheet: Sheet) -> None:
    """Find a person all of whose rows are there twice, as after appending or a faulty merge."""
    rt, response = sheet.data["rt"].to_numpy(), sheet.data["response"].to_numpy()
    person, people = pd.factorize(sheet.data["person"])
    # The number of copies divides every sum over a person's rows, which clears nearly everyone.
    milliseconds = (1e3 * np.nan_to_num(rt, posinf=0).clip(0, 1e3)).astype(int)
    terms = np.ones(rt.size), response + 1, *np.divmod(milliseconds, 7)
    sums = np.array([np.bincount(person + 1, x)[1:] for x in terms], int)
    suspects = np.flatnonzero(np.gcd.reduce(sums) > 1)
    places = sheet.people() if suspects.size else {}
    for who in people[suspects]:
        if np.gcd.reduce(np.unique(rt[places[who]], return_counts=True)[1]) > 1:
            counts = np.unique(_hashes(sheet, places[who]), return_counts=True)[1]
            if counts.size >= _DIFFERENT and (times := np.gcd.reduce(counts)) > 1:
                raise InputError(
                    f"Every row of participant {who} is there {times} times, which would count "
                    f"each trial {times} times. Remove the copies."
                )


def check_trials(sheet: Sheet, options: Options) -> None:
    """Refuse trials that are there twice. `sheet` has their responses and RTs."""
    if options.count is not None:
        return
    _check_runs(sheet, source := reading.sources(sheet.table), bool(options.participant))
    if source.any():
        places = [*pd.Series(source).groupby(source).indices.values()]
        _check_files(sheet, places)
        _check_sheets(sheet, places)
    _check_rows(sheet)

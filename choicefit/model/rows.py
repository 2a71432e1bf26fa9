"""What each row is: a response, a miss, or not a trial. Nothing else decides that.

Experiment software marks a miss in the response column, in the RT column, or in both. Where a row
could be either a miss or something else, and that would change the fit, the data are refused.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.likelihoods.likelihood import Window
from choicefit.model import columns, reading, times
from choicefit.model.expressions import quoted
from choicefit.model.labels import key, matches, text
from choicefit.model.model import Model
from choicefit.model.options import Options, as_list
from choicefit.model.responses import WRONG
from choicefit.model.sheet import Sheet

# Labels for no response, without their spaces and punctuation.
_NO_RESPONSE = re.compile(
    r"|none|null|undefined|nan?|nr|no(resp|response|answer|key)|timed?out|miss(ed|ing)?|omission"
    r"|(too)?late|tooslow"
)
# Columns that a response fills, and a miss may leave empty.
_OF_A_RESPONSE = re.compile(
    r"(?<![a-z])(rt|acc)|key|resp|corr|conf|rating|duration|latency|time|button|click|choice|chosen"
    r"|feedback|reward|outcome|points|score|stopped|error|answer|press"
)
# Columns in which jsPsych, lab.js, Inquisit, E-Prime and Gorilla say what kind of row it is.
_OF_A_KIND = re.compile(
    r"(trial|test|zone|screen|event).?(type|part|code|name)|task|sender|procedure"
)
# A label that this many rows have is no accident, and a column with more is no factor.
_SEVERAL, _MOST_LEVELS = 5, 20
# Shares of the trials that are too many to pass as accidents, and as lapses in a go/no-go task.
_MANY, _WITHHELD = 0.02, 0.1
# A timeout that is logged with its time is logged at least this near to the deadline.
_NEAR = 0.9

_COUNT_THEM = "If they are trials without a response, pass missing='NA' (--missing NA)."


def first_key(column: pd.Series) -> pd.Series:
    """PsychoPy may store all of a trial's keys as a list. The first is its response.

    >>> first_key(pd.Series(["['f', 'j']", "[0.6, 0.9]", "[]", "old"], dtype=object)).tolist()
    ['f', '0.6', nan, 'old']
    """
    if column.dtype != object:
        return column
    lists = {
        level: found[1].strip("'\"") or np.nan
        for level in column.dropna().unique()
        if (found := re.fullmatch(r"\[\s*u?('[^']*'|\"[^\"]*\"|[^,\s]*)(,.*)?\s*\]", str(level)))
    }
    return column.map(lambda cell: lists.get(cell, cell)).astype(object) if lists else column


def means_no_response(column: pd.Series, responses: list[Any] | None = None) -> Array:
    """Which cells have a usual word for no response, unless it is among ``responses``."""
    words = [
        level
        for level in column.dropna().unique()
        if isinstance(level, str)
        and _NO_RESPONSE.fullmatch(re.sub(r"[\s_./-]", "", level.casefold()))
        and key(level) not in map(key, responses or ())
    ]
    return column.isin(words).to_numpy()


def _many(rows: Any, share: float = _MANY) -> bool:
    return bool(np.sum(rows) >= max(_SEVERAL, share * len(rows)))


def _kinds(labels: pd.Series) -> int:
    return len({key(label) for label in labels.dropna().unique()})


def _read_times(sheet: Sheet, options: Options) -> tuple[Array, pd.Series]:
    """Each row's RT as a number, and the cells that have text in place of one."""
    column = sheet.column(options.rt)
    rt, unread = columns.parse(column, options.rt)
    words = pd.Series(np.nan, column.index, dtype=object)
    if unread.any():
        rest = first_key(column[unread])
        rt[unread], is_text = columns.parse(rest, options.rt)
        words.iloc[np.flatnonzero(unread)] = rest.where(is_text).to_numpy()
    return rt, words


def _declared(sheet: Sheet, model: Model, options: Options) -> Array:
    """The rows with a ``missing`` code. A code that is also a real response or RT stays one."""
    label, rt, codes = sheet.data["label"], sheet.data["rt"].to_numpy(), as_list(options.missing)
    result = matches(sheet.data["words"].to_numpy(), codes)
    sure = sheet.column(options.confidence).to_numpy() if options.confidence else np.array([])
    for code in codes:
        in_label = matches(label.to_numpy(), [code])
        in_rt = rt == (float(key(code)) if columns.NUMBER.fullmatch(key(code)) else np.nan)
        needed = key(code) in map(key, model.responses or ()) or _kinds(label[~in_label]) < 2
        elsewhere = matches(sure, [code]).any() or (
            in_rt.any() and (rt[in_label & ~in_rt] > 0).any()
        )
        if needed and elsewhere:
            in_label[:] = False
        elif in_label.any() and in_rt.any() and 0 < rt[in_rt][0] < np.nanmax(rt):
            in_rt[:] = False
        result |= in_label | in_rt
    return result


def _by_columns(sheet: Sheet, silent: Array, options: Options) -> tuple[Array, Array]:
    """Which ``silent`` rows fill other columns than trials do, and which only lack some."""
    own = [key(x) for x in (options.rt, options.response, options.confidence) if x]
    names = [key(name) for name in sheet.table.columns]
    filled = sheet.table.notna().to_numpy() & ~np.isin(names, own)
    general = np.array([not _OF_A_RESPONSE.search(name) for name in names])
    counters = np.array([bool(re.search(r"\.thisn$", name)) for name in names])
    usual = pd.DataFrame(filled[~silent]).drop_duplicates().to_numpy()
    other, unclear = np.zeros((2, len(filled)), bool)
    patterns, which = np.unique(filled[silent], axis=0, return_inverse=True)
    for i, pattern in enumerate(patterns):
        lacks = usual & ~pattern & general
        if lacks.any(axis=1).all():
            foreign = (pattern & ~usual.any(axis=0)).any() or (lacks & counters).any(axis=1).all()
            (other if foreign else unclear)[np.flatnonzero(silent)[which == i]] = True
    return other, unclear


def _by_labels(sheet: Sheet, silent: Array, strict: bool) -> Array:
    """Which ``silent`` rows are of a kind, such as "fixation", that no response is."""
    other, doubtful = np.zeros(len(silent), bool), []
    for place, name in enumerate(sheet.table.columns):
        column = sheet.table.iloc[:, place]
        if column.dtype != object or not len(seen := column[~silent].dropna().unique()) > 0:
            continue
        unseen = silent & (column.notna() & ~column.isin(seen)).to_numpy()
        if _OF_A_KIND.fullmatch(key(name)):
            other |= unseen
        elif len(seen) <= _MOST_LEVELS and not _OF_A_RESPONSE.search(key(name)):
            doubtful.append((name, column, unseen & ~means_no_response(column)))
    for name, column, unseen in doubtful if strict else ():
        counts = column[unseen & ~other].value_counts()
        label = counts.index[0] if len(counts) and counts.iloc[0] >= _SEVERAL else "0"
        if not columns.NUMBER.fullmatch(key(label)):  # a number or truth value may flag timeouts
            sheet.refuse(
                unseen & (column == label).to_numpy(),
                f"No row whose {name} is {label!r} has a response, as",
                f'If these are not trials, pass where="{quoted(name)} != {text(label)!r}" '
                f"(--where). {_COUNT_THEM}",
            )
    return other


def _drop_other_rows(sheet: Sheet, model: Model, options: Options, censoring: bool) -> None:
    """Instructions, fixations and other routines have rows too, which must not count as misses."""
    data = sheet.data
    answered = ~data["silent"].to_numpy()
    if not answered.any():
        raise InputError(f"Column {options.response!r} has no responses.")
    source = reading.sources(sheet.table)
    sheet.drop(~np.isin(source, source[answered]), "in a file without responses", "row")
    silent = (sheet.data["silent"] & ~sheet.data["miss"]).to_numpy()
    if not silent.any():
        return
    other, unclear = _by_columns(sheet, silent, options)
    other |= silent & sheet.data["words"].notna().to_numpy()
    other |= silent & sheet.data["person"].isna().to_numpy()
    for name in model.columns(model.rules(options.stimulus)):
        if key(name) in map(key, sheet.table.columns):  # such a row cannot be fitted anyway
            unclear &= sheet.column(name).notna().to_numpy()
    strict = censoring and not options.empty_is_missing
    other[~other] = _by_labels(sheet.part(~other), silent[~other], strict)
    if strict and (unclear := unclear & ~other).any():
        lacking = sheet.table[unclear].isna().all() & sheet.table[~silent].notna().any()
        names = [x for x in lacking.index[lacking] if x and not _OF_A_RESPONSE.search(key(x))]
        keep = " or ".join(f"{quoted(x)} != ''" for x in names[:_SEVERAL] or [options.response])
        sheet.refuse(
            unclear,
            f"There is no response, and {names[0] if names else 'a usual column'} is empty,",
            f'If these are not trials, pass where="{keep}" (--where). {_COUNT_THEM}',
        )
    sheet.drop(other, "without a trial", "row")


def _refuse_label(sheet: Sheet, label: Any, why: str) -> None:
    sheet.refuse(
        matches(sheet.data["label"].to_numpy(), [label]) & ~sheet.data["miss"].to_numpy(),
        f"The response {text(label)!r} {why}, as",
        f"If it means no response, pass missing={text(label)!r} (--missing). If it is a response, "
        "list them all with responses=[...] (--responses).",
    )


def _labels_for_misses(sheet: Sheet, model: Model, censoring: bool) -> None:
    """A label that never has an RT is no response, and one such as "timeout" is likely none."""
    data = sheet.data
    label = data["label"].mask(data["miss"])
    timed = {key(x) for x in label[data["rt"] > 0].dropna().unique()}
    if _kinds(label[~(word := means_no_response(label, model.responses))]) >= 2 and word.any():
        _refuse_label(sheet, label[word].iloc[0], "looks like a mark for no response")
    for level, count in label.value_counts().items() if len(timed) >= 2 else ():
        if key(level) not in {*timed, *map(key, model.responses or ())}:
            if not (censoring and count > 1):
                _refuse_label(sheet, level, "never has an RT")
            data.loc[(label == level).to_numpy(), "miss"] = True


def _refuse_withheld(sheet: Sheet, options: Options) -> None:
    data = sheet.data
    timed = ((data["rt"] > 0) & ~data["miss"]).to_numpy()
    if (
        not options.accuracy_coded
        and _kinds(data["label"][timed]) == 1
        and _many(~timed, _WITHHELD)
    ):
        raise InputError(
            f"Only the response {text(data['label'][timed].iloc[0])!r} has RTs, and "
            f"{(~timed).sum()} trials have none. That looks like a go/no-go task, where a response "
            "is withheld. A model of RTs cannot fit that yet, but a model such as 'sdt' can."
        )


def _responses_without_rt(sheet: Sheet, model: Model, options: Options, censoring: bool) -> None:
    """An accuracy column scores a miss as wrong. Any other response without an RT has lost it."""
    data, rt = sheet.data, sheet.data["rt"].to_numpy()
    lost = ~data["miss"].to_numpy() & (np.isnan(rt) | times.is_code(rt))
    errors = model.responses[:1] if options.accuracy_coded and model.responses else [*WRONG]
    wrong = lost & matches(data["label"].to_numpy(), errors)
    if 2 * wrong.sum() > lost.sum() if options.accuracy_coded else wrong.sum() == lost.sum():
        data["miss"] |= wrong
        lost &= ~wrong
    if options.empty_is_missing:
        data["miss"] |= np.isnan(rt)
        lost &= ~np.isnan(rt)
    keep = f'where="{quoted(options.rt)} > 0" (--where)'
    if _many(coded := lost & ~np.isnan(rt)) and (censoring or options.rt_range is None):
        code = text(data["written"][coded].iloc[0])
        sheet.refuse(
            coded,
            f"A response has the RT {code}",
            f"If that means no response, pass missing={code} (--missing). If not, pass {keep}.",
        )
    empty = lost & np.isnan(rt)
    if _many(empty, _MANY if censoring or options.accuracy_coded else _WITHHELD):
        sheet.refuse(
            empty,
            "A response has no RT",
            f"{_COUNT_THEM} If their RTs were lost, pass {keep}. Responses that are withheld, as "
            "in a go/no-go task, cannot be fitted with RTs yet.",
        )
    if _many(lost):
        sheet.cut_short.update(data["person"][lost])
    sheet.drop(empty, "with a response but no RT")


def _by_time(sheet: Sheet, options: Options) -> Window:
    """Put RTs in seconds. A row at or after the deadline is a miss, whatever its response is."""
    data = sheet.data
    answered = ~(data["silent"] | data["miss"]).to_numpy()
    if (unread := answered & data["words"].notna().to_numpy()).any():
        advice = " If it means no response, name it with missing= (--missing)."
        columns.numbers(data["words"][unread], options.rt, advice)
    data["written"] = data["rt"]
    rt = times.unsigned(sheet, answered, options.rt)
    if not (timed := answered & (rt > 0)).any():
        raise InputError(f"Column {options.rt!r} has no positive response times.")
    per_second, note = times.unit(rt[timed], data["person"].to_numpy()[timed], options.rt_unit)
    sheet.notes.append(note)
    data["rt"] = rt = rt / per_second
    window = options.window(float(np.median(rt[timed])))
    early = data["silent"].to_numpy() & ~data["miss"].to_numpy() & (rt > 0)
    data["miss"] |= data["silent"] | (np.isfinite(rt) & (rt >= window.deadline * (1 - 1e-9)))
    if window.deadline < np.inf:
        sheet.drop(early & (rt < _NEAR * window.deadline), "with an RT but no response")
    return window


def slower_or_missed(sheet: Sheet, dropped: Array, options: Options) -> list[Any]:
    """The people who lose a miss, or their slowest RT, with the ``dropped`` rows."""
    if key(options.rt) not in map(key, sheet.table.columns):
        return []
    rt = _read_times(sheet, options)[0]
    rt, person = pd.Series(np.where(rt > 0, rt, np.inf)), sheet.data["person"].to_numpy()
    lost, kept = (rt.where(x).groupby(person).max() for x in (dropped, ~dropped & np.isfinite(rt)))
    return list(lost.index[lost > kept])


def classify(sheet: Sheet, model: Model, options: Options, given: pd.Series) -> Window | None:
    """Drop the rows that are not trials, and give the others a ``label``, an ``rt`` and ``miss``.

    ``given`` has each row's response. The result is the RT window, if RTs play a part.
    """
    timed = (model.family.timed or options.selects_by_rt) and not options.quantiles
    label, censoring = first_key(given), options.deadline is not None and model.family.timed
    rt, words = np.full(len(label), np.nan), pd.Series(np.nan, label.index, dtype=object)
    if timed:
        rt, words = _read_times(sheet, options)
    elif sum(key(name) == key(options.rt) for name in sheet.table.columns) == 1:
        rt = pd.to_numeric(sheet.column(options.rt), errors="coerce").to_numpy(
            float, na_value=np.nan
        )
    word = means_no_response(label, model.responses) & ~(rt > 0)
    word &= (rt > 0).any() or _kinds(label[~word]) >= 2
    sheet.data = sheet.data.assign(
        label=label.to_numpy(),
        rt=rt,
        words=words.mask(means_no_response(words)).to_numpy(),
        silent=label.isna().to_numpy() | word,
    )
    sheet.data["miss"] = _declared(sheet, model, options)
    _drop_other_rows(sheet, model, options, censoring)
    if not timed:
        sheet.data["miss"] |= sheet.data["silent"]
        _labels_for_misses(sheet, model, False)
        return None
    window = _by_time(sheet, options)
    _refuse_withheld(sheet, options)
    _labels_for_misses(sheet, model, censoring)
    _responses_without_rt(sheet, model, options, censoring)
    if options.count is None:
        times.check_piles(sheet, window)
    return window

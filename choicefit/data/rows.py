"""What each row is: a response, a miss, or not a trial. Nothing else decides that.

Experiment software marks a miss in the response column, in the RT column, or in both. Where a row
could be either a miss or something else, and that would change the fit, the data are refused.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from choicefit.compiled import Array
from choicefit.data import columns, non_trials, reading, times
from choicefit.data.expressions import quoted
from choicefit.data.labels import key, matches, text
from choicefit.data.options import Expected, Options, as_list
from choicefit.data.responses import (
    SEVERAL,
    WRONG,
    as_written,
    first_key,
    means_no_response,
    stray_code,
)
from choicefit.data.sheet import Sheet
from choicefit.errors import InputError
from choicefit.likelihoods.likelihood import Window

# Shares of the trials that are too many to pass as accidents, and as lapses in a go/no-go task.
_MANY, _WITHHELD = 0.02, 0.1
# A timeout that is logged with its time is logged at least this near to the deadline.
_NEAR = 0.9

_COUNT_THEM = "If they are trials without a response, pass missing='NA' (--missing NA)."


def _many(rows: Any, share: float = _MANY) -> bool:
    return bool(np.sum(rows) >= max(SEVERAL, share * len(rows)))


def _kinds(labels: pd.Series) -> int:
    """How many different labels there are."""
    return len({key(label) for label in columns.distinct(labels)})


def _read_times(sheet: Sheet, options: Options, needed: bool) -> tuple[Array, pd.Series]:
    """Each row's RT as a number, and the cells that have text in place of one."""
    words = pd.Series(np.nan, sheet.table.index)
    if not sheet.has(options.rt):
        return np.full(len(words), np.nan), words
    column = sheet.column(options.rt)
    rt, unread = columns.parse(column, options.rt if needed else "")
    if unread.any():
        rest = first_key(column[unread])
        rt[unread], is_text = columns.parse(rest)
        words = words.astype(object)
        words.iloc[np.flatnonzero(unread)] = rest.where(is_text).to_numpy()
    return rt, words


def _declared(sheet: Sheet, responses: list[Any] | None, options: Options) -> Array:
    """The rows with a `missing` code. A code that is also a real response or RT stays one."""
    label, rt, codes = sheet.data["label"], sheet.data["rt"].to_numpy(), as_list(options.missing)
    if not codes:
        return np.zeros(rt.size, bool)
    result = matches(sheet.data["words"].to_numpy(), codes)
    others = ~matches(label.to_numpy(), codes) & ~sheet.data["silent"].to_numpy()
    too_few = _kinds(label[others]) < 2
    sure = sheet.column(options.confidence).to_numpy() if options.confidence else np.array([])
    for code in codes:
        in_label = matches(label.to_numpy(), [code])
        in_rt = rt == (float(key(code)) if columns.NUMBER.fullmatch(key(code)) else np.nan)
        ordinary = in_rt.any() and 0 < rt[in_rt][0] < np.nanmax(rt)
        needed = key(code) in map(key, responses) if responses else too_few
        their_rts = rt[in_label & ~in_rt]
        if needed:
            real = (their_rts > 0).any() or matches(sure, [code]).any()
        else:  # it was meant for the RTs, if it is among those and has none of them itself
            real = in_rt.any() and not ordinary and 2 * (their_rts > 0).sum() > in_label.sum() > 0
        result |= (in_label & (not real)) | (in_rt & (not (ordinary and in_label.any())))
    return result


def mark(
    sheet: Sheet,
    responses: list[Any] | None,
    options: Options,
    given: pd.Series,
    timed: bool = False,
) -> None:
    """Give each row its `label` and `rt` as written, and say what they show by themselves.

    A row is `silent` if it has no response, and a `miss` if the user has declared it one.
    Unless the fit is `timed`, RTs only help with that, and so may be faulty.
    """
    label, (rt, words) = first_key(given), _read_times(sheet, options, timed)
    word = means_no_response(label, responses) & ~(rt > 0)
    word &= (rt > 0).any() or _kinds(label[~word]) >= 2
    sheet.data = sheet.data.assign(
        label=label.to_numpy(),
        rt=rt,
        words=words.mask(means_no_response(words)).to_numpy(),
        silent=label.isna().to_numpy() | word,
    )
    sheet.data["miss"] = _declared(sheet, responses, options)
    if options.withheld is not None:
        sheet.data["miss"] |= matches(label.to_numpy(), [options.withheld])


def not_trials(
    sheet: Sheet, options: Options, factors: Sequence[str] = ()
) -> tuple[Array, list[non_trials.Unclear]]:
    """Which marked rows are surely not trials, and which may not be.

    In a go/no-go task, it is no sign of that if a level of the ``factors`` never has a response.
    """
    table = sheet.table
    if options.withheld is not None:
        table = table.loc[:, [key(name) not in map(key, factors) for name in table.columns]]
    silent = (sheet.data["silent"] & ~sheet.data["miss"]).to_numpy()
    other, unclear = non_trials.find(table, silent, options)
    for case in unclear:  # such as a row of units
        other |= case.rows & sheet.data["words"].notna().to_numpy()
    return other | (silent & sheet.data["person"].isna().to_numpy()), unclear


def _drop_other_rows(sheet: Sheet, model: Expected, options: Options, censoring: bool) -> None:
    if not (answered := ~sheet.data["silent"].to_numpy()).any():
        raise InputError(f"Column {options.response!r} has no responses.")
    source = reading.sources(sheet.table)
    sheet.drop(~np.isin(source, source[answered]), "in a file without responses", "row")
    other, unclear = not_trials(sheet, options, model.factors)
    for case in unclear if censoring and not options.empty_is_missing else ():
        rows = case.rows & ~other
        for name in filter(sheet.has, model.factors):
            rows &= sheet.column(name).notna().to_numpy()  # the others cannot be fitted anyway
        sheet.refuse(
            rows,
            f"There is no response, and {case.reason},",
            f'If these are not trials, pass where="{case.keep}" (--where). {_COUNT_THEM}',
        )
    sheet.drop(other, "without a trial", "row")


def _refuse_blank_keys(sheet: Sheet, options: Options) -> None:
    """An empty response with an ordinary RT may be the space bar, which jsPsych writes as " "."""
    rt, silent = sheet.data["rt"].to_numpy(), sheet.data["silent"].to_numpy()
    if (usual := rt[~silent & (rt > 0)]).size and not options.empty_is_missing:
        early = (rt > 0) & (rt < np.quantile(usual, 0.75, method="lower"))
        early &= silent & ~sheet.data["miss"].to_numpy()
        sheet.refuse(
            early & _many(early, 2 * _MANY),
            "There is an ordinary RT but no response",
            "If that is the space bar, write it as 'space'. If these are not trials, pass "
            f"where=\"{quoted(options.response)} != ''\" (--where). {_COUNT_THEM}",
        )


def _withheld_responses(sheet: Sheet, responses: list[Any] | None) -> None:
    """Without RTs, the second of two responses may be given by doing nothing."""
    label, silent = sheet.data["label"], sheet.data["silent"].to_numpy()
    absent = [x for x in responses or () if not matches(label[~silent].to_numpy(), [x]).any()]
    if len(responses or ()) == 2 and len(absent) == 1 and _many(silent, _WITHHELD):
        sheet.data = sheet.data.assign(label=np.where(silent, absent[0], label), silent=False)
        sheet.notes.append(f"A trial without a response is read as {text(absent[0])!r}.")


def _refuse_label(sheet: Sheet, label: Any, why: str) -> None:
    rows = matches(sheet.data["label"].to_numpy(), [label]) & ~sheet.data["miss"].to_numpy()
    raise stray_code(text(label), f"{why}, as in {columns.rows_of(sheet.data[rows])}")


def _labels_for_misses(sheet: Sheet, responses: list[Any] | None, censoring: bool) -> None:
    """A label that never has an RT is no response, and one such as "timeout" is likely none."""
    data = sheet.data
    label = data["label"].mask(data["miss"])
    timed = {key(x) for x in columns.distinct(label[data["rt"] > 0])}
    if _kinds(label[~(word := means_no_response(label, responses))]) >= 2 and word.any():
        _refuse_label(sheet, label[word].iloc[0], "looks like a mark for no response")
    for level, count in label.value_counts().items() if len(timed) >= 2 else ():
        if key(level) not in {*timed, *map(key, responses or ())}:
            if not (censoring and count > 1):
                _refuse_label(sheet, level, "never has an RT")
            data.loc[(label == level).to_numpy(), "miss"] = True


def _refuse_withheld(sheet: Sheet, options: Options) -> None:
    data = sheet.data
    timed = ((data["rt"] > 0) & ~data["miss"]).to_numpy()
    one_response = not options.accuracy_coded and _kinds(data["label"][timed]) == 1
    if one_response and _many(~timed, _WITHHELD):
        raise InputError(
            f"Only the response {text(data['label'][timed].iloc[0])!r} has RTs, and "
            f"{(~timed).sum()} trials have none. That looks like a go/no-go task, where a response "
            "is withheld. If so, name it and the deadline, as in withheld='nogo', deadline=1.5 "
            "(--withheld, --deadline)."
        )


def _responses_without_rt(sheet: Sheet, model: Expected, options: Options, censoring: bool) -> None:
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
            f"{_COUNT_THEM} If their RTs were lost, pass {keep}. If this response is given by "
            "doing nothing, as in a go/no-go task, name it with withheld= (--withheld).",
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
        others = f" apart from {options.withheld!r}, which is withheld" * (
            options.withheld is not None
        )
        raise InputError(f"Column {options.rt!r} has no positive response times{others}.")
    per_second, note = times.unit(rt[timed], data["person"].to_numpy()[timed], options.rt_unit)
    sheet.notes.append(note)
    data["rt"] = rt = rt / per_second
    window = options.window(float(np.median(rt[timed])))
    early = data["silent"].to_numpy() & ~data["miss"].to_numpy() & (rt > 0)
    data["miss"] |= data["silent"] | (np.isfinite(rt) & (rt >= window.deadline * (1 - 1e-9)))
    if window.deadline < np.inf:
        sheet.drop(early & (rt < _NEAR * window.deadline), "with an RT but no response")
    return window


def filtered_out(
    sheet: Sheet, conditions: list[tuple[list[str], Any]], options: Options
) -> list[Any]:
    """The people from whom one of a filter's `conditions` takes their misses or slowest RT.

    A condition on something else, such as one that drops practice, does not count.
    """
    if options.count is not None or not (sheet.has(options.rt) and sheet.has(options.response)):
        return []
    mark(whole := copy.copy(sheet), None, options, sheet.column(options.response))
    rt, person = whole.data["rt"].to_numpy(), sheet.data["person"].to_numpy()
    other, unclear = not_trials(whole, options)
    trial = ~np.any([other, *(case.rows for case in unclear)], axis=0)
    missed = trial & (~(rt > 0) | (whole.data["silent"] | whole.data["miss"]).to_numpy())
    fails = np.array([np.broadcast_to(np.equal(keep, 0), rt.shape) for _, keep in conditions])
    kept = pd.Series(np.where(fails.any(axis=0) | missed, np.nan, rt))
    slower = ~missed & (rt > kept.groupby(person).transform("max").to_numpy())
    lost = np.zeros(rt.size, bool)
    for (names, _), alone in zip(conditions, fails & (fails.sum(axis=0) == 1) & trial, strict=True):
        if {key(options.rt), key(options.response)} & {*map(key, names)}:
            lost |= alone & (missed | slower)
            continue
        timeouts = alone & slower
        tied = timeouts.sum() >= SEVERAL and times.are_tied(rt[timeouts])
        taken = (alone & missed) | (timeouts & tied)
        lost |= taken & (2 * taken.sum() > alone.sum())
    return list(pd.unique(person[lost]))


def classify(sheet: Sheet, model: Expected, options: Options) -> Window | None:
    """Drop the rows that are not trials, and give the others a `label`, an `rt` and `miss`.

    Returns the RT window, if RTs play a part.
    """
    given, responses = as_written(sheet, model, options)
    timed = (model.family.timed or options.selects_by_rt) and not options.quantiles
    censoring = options.deadline is not None and model.family.timed
    if timed:
        sheet.column(options.rt)
    mark(sheet, responses, options, given, timed)
    _drop_other_rows(sheet, model, options, censoring)
    _refuse_blank_keys(sheet, options)
    if not timed:
        if options.withheld is None:
            _withheld_responses(sheet, responses)
        sheet.data["miss"] |= sheet.data["silent"]
        _labels_for_misses(sheet, responses, False)
        return None
    window = _by_time(sheet, options)
    if options.withheld is None:
        _refuse_withheld(sheet, options)
    _labels_for_misses(sheet, responses, censoring)
    _responses_without_rt(sheet, model, options, censoring)
    if options.count is None:
        times.check_piles(sheet, window, options.rt)
    return window

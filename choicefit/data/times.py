"""Response times: their unit, values that are no RTs, and the window in which they were seen."""

import math

import numpy as np
import pandas as pd
from scipy import special

from choicefit.compiled import Array
from choicefit.data import non_trials
from choicefit.data.expressions import quoted
from choicefit.data.labels import text
from choicefit.data.options import Options
from choicefit.data.responses import SEVERAL
from choicefit.data.sheet import Sheet
from choicefit.errors import InputError, unknown
from choicefit.likelihoods.likelihood import Window
from choicefit.simulators.trials import NO_RESPONSE

_PER_SECOND = {"s": 1.0, "ms": 1000.0}
# A median RT up to the first is in seconds, and from the second in milliseconds.
_SECONDS, _MILLISECONDS = 20, 100
# Two sets of RTs are of one kind if their medians are within this factor.
_ALIKE = 3.0
# No signed RT is so many times the median.
_ONSETS = 30
# Timeouts that are logged with their time differ by up to this share, as screens refresh.
_JITTER = 0.02
# A tie is a pile if it is so many times as large as any of this many ties on either side.
_HIGHER, _NEIGHBOURS = 6, 10
# A pile with this share of the trials counts among fast RTs too. A range is one at this p-value.
_LARGE, _CHANCE = 0.05, 1e-6
# Misses of this share, and at least so many, are hard to believe long after the slowest response.
_MANY_MISSES = 0.03, 10
# A tail that dies away has only a few RTs beyond this share of its slowest, and never so many.
_EDGE = 0.9, 15
# RTs that are cut off this many times earlier than others had a different deadline.
_EARLIER = 1.2


def _alike(first: Array, second: Array) -> bool:
    """Whether `first` has several different values, of the size of those in `second`."""
    if np.unique(first).size < SEVERAL or not second.size:
        return False
    return bool(1 / _ALIKE < np.median(first) / np.median(second) < _ALIKE)


def unit(rt: Array, person: Array, given: str | None) -> tuple[float, str]:
    """How many of these positive RTs' units make a second, and a sentence that says so."""
    if given is not None and given not in _PER_SECOND:
        raise unknown("rt_unit", given, _PER_SECOND)
    short, long = rt[rt <= _SECONDS], rt[rt >= _MILLISECONDS]
    # RTs of 1 or 2 ms come from a key that was held down, and those of minutes from a break.
    rarer = min(short.size, long.size)
    if rarer > 0.005 * rt.size and _alike(1000 * short, long) and _alike(long, 1000 * short):
        raise InputError(
            f"RTs are in mixed units: {short.size} are near {np.median(short):g}, and {long.size} "
            f"near {np.median(long):g}. Convert them all to seconds or to milliseconds."
        )
    if given is not None:
        return _PER_SECOND[given], f"RTs are read in {given}, as asked."
    median, medians = np.median(rt), pd.Series(rt).groupby(person).median()
    if medians.min() <= _SECONDS / 4 and medians.max() >= _MILLISECONDS:
        raise InputError(
            f"RTs seem to be in mixed units: participant {medians.idxmin()} has a median of "
            f"{medians.min():g} and participant {medians.idxmax()} of {medians.max():g}. Convert "
            "them to one unit, or leave a participant out with where (--where)."
        )
    if _SECONDS < median < _MILLISECONDS:
        raise InputError(
            f"The median RT is {median:g}, which could be seconds or milliseconds. Say which with "
            "rt_unit='s' or rt_unit='ms' (--rt-unit on the command line)."
        )
    name, word = ("s", "seconds") if median <= _SECONDS else ("ms", "milliseconds")
    return _PER_SECOND[name], f"RTs are read as {word} (median {median:g} {name})."


def is_code(rt: Array) -> Array:
    """Which values stand for no time at all.

    These are zero, a negative value that most negative RTs have, and zero less a stimulus's onset.
    """
    values, counts = np.unique(rt[rt < 0], return_counts=True)
    far = -_ONSETS * np.median(rt[rt > 0]) if values.size and (rt > 0).any() else -np.inf
    usual = values[(counts > 1) & (2 * counts > counts.sum())]
    return np.asarray((rt == 0) | (rt < far) | np.isin(rt, usual))


def are_tied(rt: Array) -> bool:
    """Whether these RTs are as alike as those of timeouts."""
    low, high = np.quantile(rt, [0.1, 0.9], method="nearest")
    return bool(low >= high * (1 - _JITTER))


def unsigned(sheet: Sheet, answered: Array, name: str) -> Array:
    """The RTs, without the minus sign that some programs give to those of one response."""
    rt, label = sheet.data["rt"].to_numpy(), sheet.data["label"]
    negative, positive = answered & (rt < 0) & ~is_code(rt), answered & (rt > 0)
    if not negative.any() or not positive.any():
        return np.asarray(rt)
    signed = label[negative].unique()
    two_labels = len(signed) == 1 == label[positive].nunique()
    by_response = two_labels and not (label[positive] == signed[0]).any()
    if by_response and np.median(-rt[negative]) > np.median(rt[positive]) / _ALIKE:
        sheet.notes.append(f"The RTs of response {text(signed[0])} are read without their sign.")
        return np.where(negative, -rt, rt)
    if _alike(-rt[negative], rt[positive]) and negative.mean() > 0.01:
        sheet.refuse(
            negative,
            f"Column {name!r} seems to have signed RTs, which are negative",
            "The sign does not follow the response. Take the absolute values, and put what the "
            "sign says in the response column.",
        )
    return np.asarray(rt)


def _pile(rt: Array) -> tuple[float, float] | None:
    """The ends of a range that has far more RTs than a distribution would put there."""
    values, counts = np.unique(rt, return_counts=True)
    if values.size <= SEVERAL:
        return None
    slow = (values >= np.median(rt)) & (counts >= 3)
    for i in np.flatnonzero(slow | (counts >= max(_LARGE * rt.size, 2 * _NEIGHBOURS))):
        most = np.r_[counts[max(i - _NEIGHBOURS, 0) : i], counts[i + 1 :][:_NEIGHBOURS]].max()
        high = counts[i] >= max(_HIGHER * most, min(0.01 * rt.size, 20 * most))
        if high and counts[i + 1 :].sum() >= _LARGE * rt.size:
            # A keyboard that is polled seldom makes many high ties in the middle.
            high = (_HIGHER * counts >= counts[i]).sum() <= 2
        if (high and values.size > 2 * _NEIGHBOURS) or (slow[i] and values[i] > 2 * values[i - 1]):
            return values[i], values[i]
    # With a few real outliers, the timeouts are not quite the slowest.
    top = rt[rt <= np.quantile(rt, 0.997, method="lower") * (1 + _JITTER)].max()
    start = top * (1 - _JITTER)
    near = rt[(rt > start) & (rt <= top)]
    expected = (np.sum((rt <= start) & (rt > start - 5 * _JITTER * top)) + 2) / 5
    piled = near.size > 3 * expected and special.pdtrc(near.size - 1, expected) < _CHANCE
    if piled and np.ptp(near) and values.size > 2 * _NEIGHBOURS:
        return near[near >= np.median(near) * (1 - _JITTER / 2)].min(), top
    return None


def check_piles(sheet: Sheet, window: Window, name: str) -> None:
    """Refuse timeouts that were logged as responses, unless `rt_range` drops them anyway."""
    data = sheet.data
    rt = data["rt"].to_numpy()
    timed = ~data["miss"].to_numpy() & (rt > window.low) & (rt < math.inf)
    if not timed.any() or not (pile := _pile(rt[timed])):
        return
    low, high = pile
    piled = timed & (rt >= low) & (rt <= high)
    if low > window.high:
        sheet.cut_short.update(data["person"][piled])
        return
    written, slower = text(data["written"][piled].abs().min()), (rt[timed] > high).mean()
    advice = f"If it means no response, pass missing={written} (--missing)."
    if slower > _LARGE:
        unclear = non_trials.singled_out(sheet.table, piled)
        keep = unclear.keep if unclear else f"{quoted(name)} != {written}"
        advice = f'If these are not trials, pass where="{keep}" (--where). {advice}'
    elif low < high or (slower <= 0.003 and low < 1.5 * rt[timed & (rt < low)].max()):
        deadline = math.floor(low * 1e3 + 1e-6) / 1e3
        advice = f"If that was the deadline, pass deadline={deadline:g} (--deadline)."
    about = "about " * bool(low < high)
    sheet.refuse(
        piled, f"Far more trials than chance allows have an RT of {about}{written},", advice
    )


def check_spread(sheet: Sheet, name: str) -> None:
    """Refuse a person whose RTs are nearly all one number. No model of RTs has a fit for them."""
    data = sheet.data[sheet.data["rt"].notna().to_numpy()]
    person, people = pd.factorize(data["person"])
    rt = pd.Series(data["rt"].to_numpy())
    middle = rt.groupby(person).median().to_numpy()
    tied, total = np.bincount(person, rt == middle[person]), np.bincount(person)
    for i in np.flatnonzero((total >= 4 * SEVERAL) & (tied > 0.8 * total)):
        raise InputError(
            f"{tied[i]:.0f} of the {total[i]} trials of participant {people[i]} have the same RT, "
            f"{middle[i]:g} s. Is {name!r} the column of RTs? If not, name that with rt= (--rt)."
        )


def _is_cut_off(rt: pd.Series) -> bool:
    """Whether these RTs end abruptly, where a distribution would tail off."""
    return bool((rt > _EDGE[0] * rt.max()).sum() >= _EDGE[1])


def check_deadline(sheet: Sheet, window: Window, factors: list[str]) -> None:
    """Refuse misses that were cut off well before the end that the likelihood would give them."""
    missed = (sheet.data["response"] == NO_RESPONSE).to_numpy()
    rt, (share, count) = sheet.data["rt"].mask(missed).reset_index(drop=True), _MANY_MISSES
    if window.censors and not missed.any() and _is_cut_off(rt):
        sheet.cut_short.update(sheet.data["person"])  # the misses have been deleted
    if missed.sum() < count:
        return
    groups: dict[str, Array] = {}
    if window.censors:
        groups[""] = np.arange(len(rt))
        groups |= {f" of participant {who}": rows for who, rows in sheet.people().items()}
    for name in filter(sheet.has, factors):
        levels = rt.groupby(sheet.column(name).to_numpy(), sort=False).indices
        groups |= {f" where {name} is {text(x)}": rows for x, rows in levels.items()}
    # A few RTs beyond a deadline that all trials shared are no sign of a later one.
    deadline = window.deadline if window.deadline < math.inf else rt.quantile(0.995, "lower")
    end = min(window.high, deadline)
    for which, rows in groups.items():
        if (misses := missed[rows].sum()) < max(count, share * rows.size):
            continue
        slowest = rt.iloc[rows].max()
        cut_off = slowest < end / _EARLIER and _is_cut_off(rt.iloc[rows])
        if cut_off or (not which and slowest < end / 2 and not window.go_no_go):
            advice = (
                "Trials with different deadlines must be fitted apart, with where and deadline."
                if which
                else "Correct the deadline, or drop the misses with "
                f"rt_range=({window.low:g}, {math.ceil(slowest * 1e3) / 1e3:g}) (--rt-range)."
            )
            raise InputError(
                f"{misses} trials{which} have no response, but their slowest response took "
                f"{slowest:g} s, far less than {end:g} s. {advice}"
            )


def select(sheet: Sheet, window: Window, options: Options) -> None:
    """Drop the trials outside the window, and the misses that no deadline explains."""
    missed = (sheet.data["response"] == NO_RESPONSE).to_numpy()
    sheet.data.loc[missed, "rt"] = np.nan
    if window.deadline == math.inf:
        sheet.cut_short.update(sheet.data["person"][missed])
    if not window.censors:
        sheet.drop(missed, "with no response")
    sheet.drop(sheet.data["rt"] > window.high, "slower than rt_range")
    if options.rt_range is not None:
        too_fast = (sheet.data["rt"] < window.low) | (sheet.data["rt"] <= 0)
        sheet.drop(too_fast, "faster than rt_range")
    sheet.refuse(
        (sheet.data["rt"] <= 0) | (sheet.data["rt"] == math.inf),
        "A response has an RT that is zero, negative or infinite",
        "If that means no response, name the value with missing= (--missing). Otherwise leave "
        "such trials out with rt_range, such as (0.15, 5) (--rt-range 0.15,5).",
    )

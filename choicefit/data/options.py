"""The arguments that say how to read a table of trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, NamedTuple

from choicefit.data.labels import EMPTY, key
from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Window

# A deadline or upper limit this long was surely meant as milliseconds, unless RTs come near it.
_SUSPICIOUS = 100.0


def as_list(value: Any) -> list[Any]:
    """Nothing, one item or several, as a list."""
    if value is None:
        return []
    return [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)


class Expected(NamedTuple):
    """What a model expects of a table."""

    family: Family
    responses: list[Any] | None
    """Their labels in order, if the user has named them."""
    factors: list[str]
    """The columns that its formulas use."""


@dataclass(frozen=True)
class Options:
    """See `choicefit.fit` for each field."""

    rt: str = "rt"
    response: str = "response"
    confidence: str | None = None
    confidence_levels: Sequence[Any] | None = None
    columns: Sequence[str] | None = None
    participant: str | Sequence[str] | Literal[False] | None = None
    stimulus: str | None = None
    count: str | Sequence[str] | Mapping[Any, Sequence[str]] | None = None
    quantiles: Sequence[str] | None = None
    where: str | None = None
    missing: Any = None
    accuracy_coded: bool = False
    rt_unit: str | None = None
    rt_range: tuple[float | None, float | None] | None = None
    deadline: float | None = None

    def __post_init__(self) -> None:
        # Columns that are given by their numbers have those as their names.
        for name in ("rt", "response", "confidence", "participant", "stimulus"):
            if type(value := getattr(self, name)) is int:
                object.__setattr__(self, name, str(value))
                object.__setattr__(self, "columns", self.columns or [])
        if self.participant is True:
            raise InputError("participant must name a column, or be False to pool everyone.")

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Options":
        """Those of a public function's arguments (its `locals()`) that are about the data."""
        return cls(**{x.name: arguments[x.name] for x in fields(cls) if x.name in arguments})

    @property
    def empty_is_missing(self) -> bool:
        """Whether the user has said that every empty response or RT is a miss."""
        return any(code is None or str(code).strip() in EMPTY for code in as_list(self.missing))

    @property
    def selects_by_rt(self) -> bool:
        return self.rt_range is not None or self.deadline is not None

    def window(self, median_rt: float) -> Window:
        """The range and deadline, checked against the typical RT in seconds."""
        ends = [None, None] if self.rt_range is None else as_list(self.rt_range)
        if len(ends) != 2 or not all(end is None or isinstance(end, Real) for end in ends):
            raise InputError(f"rt_range must be (low, high) in seconds, not {self.rt_range!r}.")
        low, high = float(ends[0] or 0), math.inf if ends[1] is None else float(ends[1])
        if not 0 <= low < high:
            raise InputError(f"rt_range must have 0 <= low < high, not {self.rt_range!r}.")
        deadline = math.inf if self.deadline is None else self.deadline
        if not isinstance(deadline, Real) or not low < float(deadline):
            raise InputError(f"deadline must be a time in seconds after {low:g}, not {deadline!r}.")
        window = Window(low, high, float(deadline))
        for name, limit in zip(("rt_range", "rt_range", "deadline"), window, strict=True):
            if max(_SUSPICIOUS, 50 * median_rt) <= limit < math.inf:
                raise InputError(
                    f"{name} is in seconds, but has {limit:g} where the median RT is "
                    f"{median_rt:.3g} s. Divide it by 1000, or use inf for no limit."
                )
        # No trial is seen after the deadline, so a range that reaches it cuts nothing off there.
        return window._replace(high=math.inf) if high >= window.deadline else window


def count_columns(options: Options) -> list[list[str]]:
    """The columns of counts: one list, or one for each stimulus. Empty if rows are trials."""
    count = options.count
    lists = [as_list(x) for x in (count.values() if isinstance(count, Mapping) else [count])]
    if isinstance(count, Mapping) and (len({len(x) for x in lists}) != 1 or len(lists[0]) < 2):
        raise InputError("count must give every stimulus one column for each response.")
    names = [key(name) for names in lists for name in names]
    if len(set(names)) < len(names):
        raise InputError("count names a column twice.")
    return lists if names else []

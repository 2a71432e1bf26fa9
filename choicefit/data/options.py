"""The arguments that say how to read a table of trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, NamedTuple

from choicefit.data.labels import EMPTY, key, text
from choicefit.errors import InputError, listing
from choicefit.families.family import Family
from choicefit.likelihoods.likelihood import Window
from choicefit.simulators.trials import NO_RESPONSE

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
    withheld: Any = None

    def __post_init__(self) -> None:
        # Columns that are given by their numbers have those as their names.
        for name in ("rt", "response", "confidence", "participant", "stimulus"):
            if type(value := getattr(self, name)) is int:
                object.__setattr__(self, name, str(value))
                object.__setattr__(self, "columns", self.columns or [])
        if self.participant is True:
            raise InputError("participant must name a column, or be False to pool everyone.")
        if self.withheld is not None and (self.accuracy_coded or self.confidence):
            raise InputError(
                "withheld needs the responses as they were given, such as go and nogo. Leave out "
                "accuracy_coded and confidence."
            )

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

    def check_withheld(self, family: Family) -> None:
        if self.withheld is None:
            return
        if len(as_list(self.withheld)) != 1 or isinstance(self.withheld, list | tuple):
            raise InputError(f"withheld must be the label of one response, not {self.withheld!r}.")
        if family.timed and self.deadline in (None, math.inf):
            raise InputError(
                "withheld needs the time in seconds for which a response could be given. Pass it "
                "as deadline= (--deadline)."
            )

    def withheld_among(self, responses: list[Any]) -> int:
        """The number of the withheld response, or ``NO_RESPONSE`` if there is none."""
        if self.withheld is None:
            return NO_RESPONSE
        if key(self.withheld) not in (keys := [*map(key, responses)]):
            raise InputError(
                f"withheld is {self.withheld!r}, but the responses are "
                f"{listing(map(text, responses))}. Name them with responses=[...] (--responses)."
            )
        return keys.index(key(self.withheld))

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
        for name, limit in zip(("rt_range", "rt_range", "deadline"), window.times, strict=True):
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

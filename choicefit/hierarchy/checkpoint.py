"""A sampler's whole state in a checkpoint, so that an interrupted run ends as it would have."""

import time
from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.checkpoint import Checkpoint

# The least seconds between two checkpoints, and the least multiple of what the last one took.
_INTERVAL, _COST_FACTOR = 3.0, 30.0


class ChainCheckpoint:
    """Keeps arrays, plain values, lists, dicts and records of these `kinds`, without pickle."""

    def __init__(self, file: Checkpoint | None, kinds: Iterable[type]) -> None:
        self._file, self._kinds = file, {kind.__name__: kind for kind in kinds}
        self._due = 0.0

    def _encode(self, value: Any, arrays: list[Array]) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": len(arrays), "dtype": value.dtype.str}
        if type(value) in self._kinds.values():
            fields = vars(value).values() if is_dataclass(value) else value
            return {"kind": type(value).__name__, "fields": self._encode(list(fields), arrays)}
        if isinstance(value, list):
            return [self._encode(x, arrays) for x in value]
        if isinstance(value, dict):
            return {"items": self._encode([*map(list, value.items())], arrays)}
        return {"plain": value}

    def _decode(self, value: Any, items: dict[int, tuple[Any, Array]]) -> Any:
        if isinstance(value, list):
            return [self._decode(x, items) for x in value]
        if "array" in value:
            return items[value["array"]][1].astype(value["dtype"])
        if "kind" in value:
            return self._kinds[value["kind"]](*self._decode(value["fields"], items))
        return dict(self._decode(value["items"], items)) if "items" in value else value["plain"]

    def load(self) -> Any:
        """What was last saved, or None."""
        if not self._file or not (items := self._file.finished()):
            return None
        try:
            return self._decode(items[0][0], items)
        except KeyError:  # one of its arrays is gone
            raise self._file.damaged() from None

    def save(self, state: Any, now: bool = False) -> None:
        """Does nothing soon after the last time, unless `now`."""
        if self._file and (now or time.monotonic() >= self._due):
            start, arrays = time.monotonic(), list[Array]()
            record = self._encode(state, arrays)
            self._file.replace([(record, np.empty(0)), *((None, x) for x in arrays)])
            self._due = time.monotonic() + max(_INTERVAL, _COST_FACTOR * (time.monotonic() - start))

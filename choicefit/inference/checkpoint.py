"""Finished work, kept in a file so that an interrupted run can go on from there."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.files import plain
from choicefit.inference.settings import seed_from

_CREATE = "CREATE TABLE IF NOT EXISTS results (task, seed, item, record, numbers, checksum)"
_INSERT = "INSERT INTO results VALUES (?, ?, ?, ?, ?, ?)"
_SELECT = "SELECT task, seed, item, record, numbers, checksum FROM results"
# SQLite's errors that are about the disk or another process, and not the file's contents.
_OUTSIDE = tuple(f"SQLITE_{x}" for x in ("BUSY", "CANTOPEN", "FULL", "IOERR", "PERM", "READONLY"))


def _checksum(*fields: Any) -> int:
    """SQLite checks the structure of its file, but not the values in it."""
    total = 0
    for field in fields:
        total = zlib.crc32(field if isinstance(field, bytes) else repr(field).encode(), total)
    return total


class Checkpoint:
    """Numbered results of one ``task`` and seed. Those of other tasks in the file are left alone.

    Without a seed, it takes that of the task's earlier run.
    """

    def __init__(self, path: str | os.PathLike[str], task: str, seed: int | None) -> None:
        self._path = Path(path).expanduser()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._run(_CREATE)
        if self._run("PRAGMA integrity_check") != [("ok",)]:
            raise self.damaged()
        earlier = [row[1] for row in self._rows() if row[0] == task]
        self.seed = int(earlier[0]) if earlier and seed is None else seed_from(seed)
        self._key = task, str(self.seed)

    def part(self, name: str) -> "Checkpoint":
        """That of a further task, which belongs to this one and has its seed."""
        return Checkpoint(self._path, f"{self._key[0]}, {name}", self.seed)

    def damaged(self) -> InputError:
        return InputError(
            f"{self._path} is damaged, or is not a progress file. To start again, keep the "
            "progress in another file, or delete the damaged one."
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as connection, connection:
                yield connection
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_OUTSIDE):
                raise InputError(f"Cannot keep progress in {self._path}: {error}.") from None
            raise self.damaged() from None

    def _run(self, statement: str, *values: Any) -> list[Any]:
        with self._transaction() as connection:
            return connection.execute(statement, values).fetchall()

    def _rows(self) -> Iterator[list[Any]]:
        """Those of every task, since damage could have changed whose a row is."""
        with self._transaction() as connection:
            for *row, checksum in connection.execute(_SELECT):
                if checksum != _checksum(*row):
                    raise self.damaged()
                yield row

    def _row(self, item: int, record: Any, numbers: Array) -> tuple[Any, ...]:
        text = json.dumps([record, numbers.shape], default=plain)
        row = *self._key, int(item), text, numbers.astype(float, copy=False).tobytes()
        return *row, _checksum(*row)

    def add(self, item: int, record: Any, numbers: Array) -> None:
        self._run(_INSERT, *self._row(item, record, numbers))

    def replace(self, items: Iterable[tuple[Any, Array]]) -> None:
        """Keep these, numbered from 0, in place of all earlier ones: wholly or not at all."""
        with self._transaction() as connection:
            connection.execute("DELETE FROM results WHERE (task, seed) = (?, ?)", self._key)
            connection.executemany(_INSERT, (self._row(i, *x) for i, x in enumerate(items)))

    def finished(self) -> dict[int, tuple[Any, Array]]:
        rows = (row[2:] for row in self._rows() if (*row[:2],) == self._key)
        parsed = ((item, *json.loads(text), numbers) for item, text, numbers in rows)
        return {
            item: (record, np.frombuffer(x).reshape(shape)) for item, record, shape, x in parsed
        }

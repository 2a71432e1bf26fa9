"""How large a problem may be. Each limit is far above real use, and catches an accident early."""

from choicefit.errors import InputError

MOST_BYTES = 2_000_000_000
"""In one file, once it is decompressed."""

MOST_ROWS = 20_000_000
"""Trials in all, also where counts stand for them."""

MOST_PEOPLE = 100_000

MOST_CELLS = 100_000
"""For one person. A covariate can make every trial a cell."""

MOST_VALUES = 300
"""Free values for one person."""

LONGEST = 2000
"""Characters in a formula or filter."""


def check_rows(rows: int, where: str) -> None:
    if rows > MOST_ROWS:
        raise InputError(f"{where} has more than {MOST_ROWS:,} rows. Fit its people in parts.")

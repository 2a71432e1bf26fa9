"""Writing files so that each appears whole or not at all, and replaces nothing by accident."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from choicefit.errors import InputError


def reserve(folder: Path, files: tuple[str, ...], overwrite: bool) -> None:
    """Make the folder, or refuse it, before any time is spent on fitting."""
    taken = [name for name in files if (folder / name).exists()]
    if taken and not overwrite:
        raise InputError(f"{folder} already has {taken[0]}. Choose another folder, or --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def whole(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """A place to write to, which becomes ``path`` only if the writing ends without an error."""
    path = path.expanduser()
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists. Choose another name, or pass overwrite=True (--overwrite)."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

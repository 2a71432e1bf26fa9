"""Writing files so that each appears whole or not at all, and replaces nothing by accident."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from choicefit.errors import InputError

type File = str | os.PathLike[str]


def reserve(outputs: Sequence[Path], overwrite: bool, inputs: Sequence[Path]) -> None:
    """Make the outputs' folders, or refuse the outputs. Long work does this before it starts.

    An output that is one of the inputs, under whatever name or link, is always refused.
    """
    for output in outputs:
        if output.exists() and any(x.exists() and x.samefile(output) for x in inputs):
            raise InputError(
                f"{output} is an input, so it is never replaced. Write the results elsewhere."
            )
    for output in outputs:
        if output.exists() and not overwrite:
            raise InputError(
                f"{output} exists. Write elsewhere, or pass overwrite=True (--overwrite)."
            )
        output.parent.mkdir(parents=True, exist_ok=True)


def write(
    path: Path, content: bytes | memoryview, overwrite: bool = True, inputs: Sequence[Path] = ()
) -> None:
    """Write under another name, and rename once all is on the disk.

    It takes bytes so that no library writes to the disk itself. HDF5 crashes when that fails.
    """
    reserve([path := path.expanduser()], overwrite, inputs)
    partial = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def plain(value: Any) -> Any:
    """What ``json.dumps`` should write for a numpy value, or for a label of any other kind."""
    return value.tolist() if hasattr(value, "tolist") else str(value)

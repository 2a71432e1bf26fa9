"""Which files on the disk some arguments stand for, so that no output replaces one."""

import contextlib
import os
import zipfile
from pathlib import Path
from typing import Any

from choicefit.errors import InputError
from choicefit.model.formats import File
from choicefit.model.reading import files_of


def inputs_of(*arguments: Any) -> tuple[Path, ...]:
    """The files that reading these would open. Anything but a file, folder or glob has none."""
    found: list[File] = []
    for given in arguments:
        if isinstance(given, str | os.PathLike):
            with contextlib.suppress(InputError):  # whatever reads it says what is wrong
                found += files_of(given, [])
    on_disk = (str(x.root.filename) if isinstance(x, zipfile.Path) else x for x in found)
    return tuple(Path(x).absolute() for x in dict.fromkeys(on_disk))

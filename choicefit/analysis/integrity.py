"""Telling a damaged netCDF file from a whole one."""

import os
import subprocess
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray

# The clock starts after the imports, which are slow on a network drive, and again for each item.
# Numbers are not read, since no value of theirs can harm HDF5, so an item takes milliseconds.
_READ_STRUCTURE = """
import faulthandler, sys, h5py

def read(name, item):
    faulthandler.dump_traceback_later(5, exit=True)
    dict(item.attrs)
    if isinstance(item, h5py.Dataset) and item.dtype.hasobject:
        item[()]

with h5py.File(sys.argv[1], "r", locking=False) as file:
    read("/", file)
    file.visititems(read)
"""


def check_structure(path: Path) -> None:
    """HDF5 can crash, or loop for ever, on a damaged file. So another process reads it first."""
    command = [sys.executable, "-P", "-c", _READ_STRUCTURE, str(path)]
    same_packages = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    if subprocess.run(command, input=b"", capture_output=True, env=same_packages).returncode:
        raise ValueError("it is damaged, cut short, or another kind of file")


def checksum(record: str, groups: Iterable["xarray.DataTree"]) -> str:
    """That of the contents and not of the bytes, so it survives being saved again by xarray."""
    total = zlib.crc32(record.encode())
    for group in groups:
        for name in sorted(group.variables, key=str):
            values = group[str(name)].to_numpy()
            total = zlib.crc32(f"{name}{values.shape}".encode(), total)
            if values.dtype.kind in "biuf":  # NaNs have many bit patterns
                content = np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes()
            else:
                content = "\n".join(map(str, values.flat)).encode()
            total = zlib.crc32(content, total)
    return f"{total:08x}"

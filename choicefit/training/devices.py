"""Where training runs, and the check that a GPU simulates as the CPU does."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import torch

from choicefit.errors import InputError, unknown
from choicefit.families.family import Family
from choicefit.training import stream

_CELLS = 512
# Rounding can turn one trial, and with it the rest of a cell, so not every cell need agree.
_AGREEING = 0.9


def choose(device: str | None) -> str:
    devices = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    if (device := device or devices[0]) not in devices:
        raise unknown("device", device, devices)
    if device == "cuda" and not find_spec("numba_cuda"):
        raise InputError(
            "To train on this GPU, run pip install 'choicefit[gpu]'. Or choose --device cpu."
        )
    return device


def check(family: Family, device: str) -> None:
    """One seed gives one stream of random numbers anywhere, so both must make the same cells."""
    here, there = (
        torch.cat(stream.described_cells(family, _CELLS, np.random.default_rng(0), x), 1).cpu()
        for x in ("cpu", device)
    )
    # Cells that were given up are missing, so each is matched with its nearest.
    nearest = torch.cdist(here, there, p=torch.inf).amin(1) if len(there) else torch.ones(1)
    if not (nearest < 1e-3).float().mean() >= _AGREEING:
        raise InputError(f"{hardware(device)} does not simulate as the CPU does. Use --device cpu.")


def has_bfloat16(device: str) -> bool:
    """Whether torch multiplies in bfloat16 by the device's instructions, and not by emulation."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # A user can hold torch, or its matrix library, to older instructions than the processor has.
    allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"
    in_library = allowed and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return bool(in_library and torch.cpu._is_avx512_bf16_supported())


def hardware(device: str) -> str:
    return torch.cuda.get_device_name() if device == "cuda" else f"{platform.machine()} CPU"


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Leave half of torch's cores to the simulations, which run beside it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // 2, 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)

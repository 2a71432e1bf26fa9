"""With the gpu extra, the kernels must compile for a GPU. With a GPU too, they must agree."""

from types import SimpleNamespace

import numpy as np
import pytest
from numba import typeof

from choicefit.families import FAMILIES
from choicefit.networks.features import describe_cells

from collapsing_ddm import FAMILY

pytest.importorskip("numba_cuda")

TIMED = [FAMILY, *(family for family in FAMILIES.values() if family.timed)]
REAL, WHOLE = np.zeros((1, 1)), np.zeros((1, 1), np.int64)


def machine_code(kernel, monkeypatch, *arguments):
    from numba import cuda

    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    return cuda.compile_ptx(kernel.on_gpu.py_func, (typeof(arguments),), cc=(9, 0))[0]


@pytest.mark.parametrize("family", TIMED, ids=str)
def test_a_simulator_compiles_for_a_gpu(family, monkeypatch):
    arguments = REAL, REAL, 2, np.uint64(0), WHOLE, REAL
    assert "sm_90" in machine_code(family.simulator.fill_cells, monkeypatch, *arguments)


def test_the_features_compile_for_a_gpu(monkeypatch):
    filled = REAL, REAL[None], REAL.astype(np.float32), REAL
    assert "sm_90" in machine_code(
        describe_cells, monkeypatch, WHOLE, REAL, REAL, REAL, True, *filled
    )


@pytest.mark.parametrize("family", TIMED, ids=str)
def test_a_gpu_simulates_and_trains_as_the_cpu_does(family, tmp_path):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no GPU")
    from choicefit import train

    # Training begins by comparing the two devices' cells.
    card = train(family, tmp_path / "net.safetensors", minutes=0.5, designs=8, device="cuda")
    assert card["losses"]["decisions"][-1][2] < card["losses"]["decisions"][0][2]

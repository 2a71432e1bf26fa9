"""The GPU's code: always under numba's simulator, compiled with the gpu extra, and run on a GPU."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numba import typeof

from choicefit.families import FAMILIES
from choicefit.networks.features import describe_cells

from collapsing_ddm import FAMILY

needs_extra = pytest.mark.skipif(not find_spec("numba_cuda"), reason="the gpu extra is missing")

TIMED = [FAMILY, *(family for family in FAMILIES.values() if family.timed)]
REAL, WHOLE = np.zeros((1, 1)), np.zeros((1, 1), np.int64)


def test_simulated_launches_make_the_same_examples_as_the_cpu():
    words = [
        sys.executable,
        "-Wignore::RuntimeWarning",
        Path(__file__).with_name("simulated_gpu.py"),
    ]
    run = subprocess.run(words, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True)
    assert b"13 kinds of example agree" in run.stdout, run.stderr.decode()


def machine_code(kernel, monkeypatch, *arguments):
    from numba import cuda

    from choicefit import gpu

    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    return cuda.compile_ptx(gpu.kernel(kernel.body).py_func, (typeof(arguments),), cc=(9, 0))[0]


@needs_extra
@pytest.mark.parametrize("family", TIMED, ids=str)
def test_a_simulator_compiles_for_a_gpu(family, monkeypatch):
    arguments = REAL, REAL, 2, np.uint64(0), WHOLE, REAL
    assert "sm_90" in machine_code(family.simulator.fill_cells, monkeypatch, *arguments)


@needs_extra
def test_the_features_compile_for_a_gpu(monkeypatch):
    filled = REAL, REAL[None], REAL.astype(np.float32), REAL
    assert "sm_90" in machine_code(
        describe_cells, monkeypatch, WHOLE, REAL, REAL, REAL, True, *filled
    )


@needs_extra
@pytest.mark.parametrize("family", TIMED, ids=str)
def test_a_gpu_simulates_and_trains_as_the_cpu_does(family, tmp_path):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no GPU")
    from choicefit import train

    # Training begins by comparing the two devices' cells.
    card = train(family, tmp_path / "net.safetensors", minutes=0.5, designs=8, device="cuda")
    assert card["losses"]["decisions"][-1][2] < card["losses"]["decisions"][0][2]


@needs_extra
def test_a_gpu_trains_the_network_of_a_design(tmp_path):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no GPU")
    from choicefit import Model, train

    model, design = Model("ddm", "v ~ stimulus"), {"stimulus": ["new", "old"]}
    card = train(model, tmp_path / "net.safetensors", design=design, minutes=0.5, device="cuda")
    assert card["accuracy"]["median_efficiency"] > 0.1

"""Run the GPU's path through the training stream under numba's CUDA simulator.

The simulator must be chosen before numba is imported, so test_cuda.py runs this as a script. Each
thread runs as plain Python, where an index past the end of an array is an error.
"""

import numpy as np
import torch
from numba import cuda

import choicefit as cf
from choicefit import gpu
from choicefit.data.options import Options
from choicefit.families import FAMILIES
from choicefit.likelihoods import vector_math
from choicefit.simulators import lca, rtcon, rtcon2
from choicefit.training import stream
from choicefit.training.designs import Experiment

# More cells than a block has threads, and not a whole number of blocks.
CELLS, TRIALS, BLOCK = 11, 12, 4


class OnDevice(torch.Tensor):
    """Like a tensor on a GPU, it must be copied back before numpy can read it."""

    is_cuda = True

    def cpu(self):
        return self.as_subclass(torch.Tensor).clone()

    def numpy(self):
        raise TypeError("This tensor is on the device.")

    __array__ = numpy


def pretend_to_have_a_gpu():
    """Returns a list that gains an entry for each array that a launch is given."""
    to, shared = torch.Tensor.to, []

    def as_cuda_array(tensor):
        assert isinstance(tensor, OnDevice), "A kernel was given a tensor in the host's memory."
        shared.append(tensor.as_subclass(torch.Tensor).numpy())
        return shared[-1]

    def reinterpret(x):
        return np.float64(x).view(np.int64) if isinstance(x, float) else np.int64(x).view(float)

    torch.Tensor.to = lambda x, where: (
        x.clone().as_subclass(OnDevice) if where == "cuda" else to(x, where)
    )
    cuda.as_cuda_array, gpu._BLOCK = as_cuda_array, BLOCK
    # These two exist only as machine code.
    vector_math._reinterpret = reinterpret
    for module in (lca, rtcon, rtcon2):
        module.stack_memory = lambda size, like: np.zeros(size, type(like))
    return shared


def examples(device):
    """What each kind of network is trained on."""
    made = {}
    for name in (name for name, family in FAMILIES.items() if family.timed):
        family = FAMILIES[name].sized(2)
        made[name] = stream.described_cells(family, CELLS, np.random.default_rng(1), device)
    made["decisions"] = stream.decisions(FAMILIES["ddm"], CELLS, np.random.default_rng(1), device)
    model = cf.Model("ddm", "v ~ stimulus")
    experiment = Experiment.of(model, {"stimulus": ["a", "b"]}, TRIALS, Options(), None)
    made["design"] = experiment.described(CELLS, np.random.default_rng(1), device)
    return made


if __name__ == "__main__":
    stream.draw_sizes = lambda family, rng: TRIALS
    expected, shared = examples("cpu"), pretend_to_have_a_gpu()
    for name, columns in examples("cuda").items():
        for there, here in zip(columns, expected[name], strict=True):
            assert isinstance(there, OnDevice) and len(here) > BLOCK, name
            np.testing.assert_allclose(there.cpu(), here, 1e-4, 1e-4, err_msg=name)
    print(f"{len(expected)} kinds of example agree, from {len(shared)} arrays on the device.")

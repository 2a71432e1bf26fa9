"""What matters on a cluster: the user's thread limit, and folders that cannot be written."""

import os
import subprocess
import sys

PROGRAM = """
import errno, os, sys

def refuse_to_write(event, arguments):
    opens = event == "open" and isinstance(arguments[0], str) and arguments[0] != os.devnull
    if (opens and arguments[2] & (os.O_WRONLY | os.O_RDWR)) or event == "os.mkdir":
        raise OSError(errno.EROFS, "Read-only file system")

sys.addaudithook(refuse_to_write)

import numpy as np, torch
import choicefit as cf
from choicefit.inference.parallel import share_out

print(torch.get_num_threads())
model, design = cf.Model("sdt", "mu ~ stimulus", responses=[0, 1]), {"stimulus": ["new", "old"]}
cf.SDT(mu=1, sd=1, c=0.5).sample(10**6, seed=1)
data = cf.simulate(model, {"mu": 1, "c": 0.5}, design, seed=1)
print(cf.fit(model, data, seed=1, draws=100, quiet=True).ok, torch.get_num_threads())

print(dict(share_out(abs, [(0, (-1,))], 2, processes=True)))
"""


def test_a_fit_needs_no_writable_folder_and_keeps_to_torchs_thread_limit():
    limits = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "3"}
    command = [sys.executable, "-c", PROGRAM]
    printed = subprocess.check_output(command, env=os.environ | limits, encoding="utf-8")
    assert printed.splitlines() == ["1", "True 1", "{0: 1}"]

import numpy as np
import pandas as pd
import pytest

import choicefit as cf
from choicefit.analysis.validate import compare_draws
from choicefit.cli import main

from helpers import DIFFUSIONS, EXACT, two_stimuli

SLOW = ("rtcon", *DIFFUSIONS)


# Ratings go first, while another process compiles the kernels of the families with RTs.
@pytest.mark.parametrize("family", ["levy", *(name for name in EXACT if name not in SLOW)][::-1])
def test_auto_matches_demcmc_for_every_family(family):
    """But for RTCON, whose chains take minutes: test_rtcon.py has a smaller model of it. So
    has test_diffusions.py, of the diffusions with a solver.

    Lévy flights stand for the families without a likelihood.
    """
    table = cf.validate(family, people=1, quiet=True).table.set_index("method")
    assert table.ok["auto"] and table.ok["demcmc"]
    assert table["shift"]["auto"] < 0.2 and table.c2st["auto"] <= 0.55


def test_the_comparison_sees_a_shift_and_a_wrong_spread():
    reference, other = np.random.default_rng(0).normal(size=(2, 600, 2))
    found = compare_draws(other * [1, 0.5] + [1, 0], reference)
    assert found["shift"] == pytest.approx(1, abs=0.15) and found["c2st"] > 0.6
    assert found["sd_ratio_low"] == pytest.approx(0.5, abs=0.05)


def test_the_command_validates_a_users_model(tmp_path):
    two_stimuli(60).replace({"old": r"$\oops$"}).to_csv(tmp_path / "trials.csv", index=False)
    words = ["validate", str(tmp_path / "trials.csv"), "-f", "v ~ stimulus", "-f", "st = 0.1"]
    assert main([*words, "--draws", "200", "--out", str(tmp_path)]) == 0
    assert pd.read_csv(tmp_path / "validation.csv").method.tolist() == ["demcmc", "npe", "auto"]
    assert (tmp_path / "posteriors.png").read_bytes().startswith(b"\x89PNG")
    assert main(["validate", "-f", "v ~ stimulus"]) == 2

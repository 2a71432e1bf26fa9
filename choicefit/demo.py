"""Small simulated experiments and their results, for trying choicefit without data.

`choicefit demo` fits `recognition_trials`. The examples in the API reference use the results
below, each of which is computed once and then kept.
"""

from functools import cache
from typing import TYPE_CHECKING

import pandas as pd

import choicefit as cf

if TYPE_CHECKING:
    from choicefit.analysis.compare import Comparison
    from choicefit.analysis.recovery_results import Recovery
    from choicefit.analysis.validate import Validation

STIMULI = {"stimulus": ["new", "old"]}
DDM_FORMULAS = ("v ~ stimulus", "a ~ emphasis")
DDM_MODEL = cf.Model("ddm", *DDM_FORMULAS, responses=["new", "old"])
DDM_TRUTH = {"v[stimulus=new]": -1.8, "v[stimulus=old]": 1.4, "z": 0.52, "sv": 1.0, "t0": 0.42}
DDM_TRUTH |= {"a[emphasis=accuracy]": 1.8, "a[emphasis=speed]": 1.1, "st": 0.15, "lapse": 0.02}
TRIALS = 200  # in each cell
SDT_MODEL = cf.Model("sdt", "mu ~ stimulus", responses=["new", "old"])


def recognition_trials(seed: int = 1) -> pd.DataFrame:
    """One person's old and new judgements with RTs, under speed and accuracy instructions."""
    design = STIMULI | {"emphasis": ["speed", "accuracy"]}
    return cf.simulate(DDM_MODEL, DDM_TRUTH, design, trials=TRIALS, seed=seed)


def detection_trials() -> pd.DataFrame:
    """Eight people's old and new judgements without RTs, from signal detection."""
    truths = {"mu": [0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.0, 2.2], "c": [0.5, 1.0] * 4}
    return cf.simulate(SDT_MODEL, pd.DataFrame(truths), STIMULI, seed=1)


def rating_counts() -> pd.DataFrame:
    """How often one person gave each of four ratings, from surest new to surest old."""
    return pd.DataFrame(STIMULI | {"r1": [50, 10], "r2": [30, 10], "r3": [15, 30], "r4": [5, 50]})


@cache
def fit(model: cf.Model = SDT_MODEL, hierarchical: bool = False) -> cf.Fit:
    """A fit of `detection_trials`."""
    data = detection_trials()
    return cf.fit(
        model, data, participant="participant", hierarchical=hierarchical, seed=1, quiet=True
    )


@cache
def conflict_fit() -> cf.Fit:
    """A DDM of one person's accuracy and RTs, with congruent and with incongruent flankers."""
    model = cf.Model("ddm", "v ~ flankers", "sv = 0", "st = 0")
    truth = {"v[flankers=congruent]": 3.5, "v[flankers=incongruent]": 2, "a": 1.2, "t0": 0.3}
    design = {"flankers": ["congruent", "incongruent"]}
    data = cf.simulate(model, truth, design, accuracy_coded=True, trials=TRIALS, seed=1)
    return cf.fit(model, data, accuracy_coded=True, seed=1, quiet=True)


def hierarchical_fit() -> cf.Fit:
    """A hierarchical fit of `detection_trials`."""
    return fit(hierarchical=True)


@cache
def comparison() -> "Comparison":
    """`fit()` against a model in which people cannot tell old from new."""
    guessing = cf.Model("sdt", "mu = 0", responses=["new", "old"])
    return cf.compare({"detection": fit(), "guessing": fit(guessing)})


@cache
def recovery() -> "Recovery":
    """A recovery study of signal detection, with 10 and with 200 trials a cell."""
    return cf.recover(SDT_MODEL, STIMULI, n=10, trials=[10, 200], seed=1, jobs=1, quiet=True)


@cache
def validation() -> "Validation":
    """The three methods compared, on the first person in `detection_trials`."""
    data = detection_trials().query("participant == 1")
    return cf.validate(SDT_MODEL, data, draws=100, quiet=True)

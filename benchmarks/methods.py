"""One person through ``cf.fit``, by each method and in each family, beside DE-MCMC."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import choicefit as cf
from choicefit.families import FAMILIES

import studies
from clock import Row, once


def costs(study: studies.Study, method: str) -> float:
    """The median over the study's people."""
    fit = partial(cf.fit, study.model, method=method, seed=1, quiet=True, jobs=1, **study.options)
    return float(np.median([once(partial(fit, own)) for _, own in study.data.groupby("id")]))


def rows(folder: Path | None) -> Iterator[Row]:
    exact = {name: family for name, family in FAMILIES.items() if family.likelihood}
    cases = {"ddm, 8 cells, 1,500 trials": studies.simulated(3)}
    for name, family in exact.items():
        for trials in (50, 500):
            people = 1 if family.timed else 3
            cases[f"{name}, {4 * trials:,} trials"] = studies.from_prior(name, people, trials)
    for family in exact:  # compiling and loading are not timed
        costs(studies.from_prior(family, 1, 20), "ml" if family == "rtcon" else "auto")
    for name, study in cases.items():
        # RTCON's DE-MCMC takes many minutes; accuracy.py runs it.
        beside = () if study.family == "rtcon" else ("demcmc", costs(study, "demcmc"))
        for method in ("auto", "npe", "ml"):
            yield Row(f"{name}, by {method}", costs(study, method), *beside)

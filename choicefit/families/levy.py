"""Lévy flights: the diffusion model with heavy-tailed noise (Voss et al. 2019)."""

import numpy as np
from scipy import stats

from choicefit.families import ddm
from choicefit.families.family import Family
from choicefit.families.observation import from_root, timed_family
from choicefit.families.parameter import Coordinate, Parameter
from choicefit.simulators.levy import decide
from choicefit.simulators.trials import Simulator

FAMILY = timed_family(
    Family,
    name="levy",
    title="Lévy flight model",
    source="Voss, Lerche, Mertens & Voss, 2019",
    convention=(
        "The noise is a standard stable process over √2, so alpha = 2 is the DDM with noise 1. "
        "Response 0 is the lower boundary, response 1 the upper."
    ),
    parameters=(
        *(p for p in ddm.FAMILY.parameters if p.name in ("v", "a", "z")),
        Parameter(
            "alpha",
            "stability of the noise (2 is normal, and 1 is Cauchy)",
            "",
            (1.0, 2.0),
            stats.uniform(1, 1),
            # Jumps come at a rate that grows as 2 - alpha. The root evens out a small rate's error.
            Coordinate(
                "sqrt(2 - alpha)", 0.55, 0.27, lambda x: np.sqrt(2 - x), lambda u: 2 - from_root(u)
            ),
        ),
    ),
    simulator=Simulator(decide),
    likelihood=None,
)

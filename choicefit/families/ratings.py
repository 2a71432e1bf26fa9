"""Models of ratings without response times: signal detection and its rivals."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special, stats

from choicefit.compiled import Array
from choicefit.families.family import Family
from choicefit.families.parameter import (
    CRITERION,
    FRACTION,
    POSITIVE,
    REAL,
    Coordinate,
    Parameter,
    in_order,
)
from choicefit.likelihoods import ratings
from choicefit.likelihoods.ratings import Rates, RatingLikelihood
from choicefit.simulators.trials import RatingSimulator

# Two choices, each with a confidence from 0 to 10.
_MOST_RATINGS = 22
# A rating that cannot occur has these log odds, which are still inside the training prior.
_LONGEST_ODDS = 13.0


@dataclass(frozen=True, repr=False, eq=False)
class RatingFamily(Family):
    """A cell is just its probabilities: for each rating, the odds of it against all higher ones.

    The multinomial is then a product of binomials, so one network serves every scale and family.
    """

    timed: ClassVar[bool] = False
    likelihood: RatingLikelihood

    @property
    def training_family(self) -> Family:
        return STEP

    def normalise(self, values: Array) -> Array:
        return self.likelihood.rates(values, 1)

    def to_coordinates(self, values: Array) -> Array:
        chances = np.maximum(self.likelihood.probabilities(values), 1e-300)
        higher = np.cumsum(chances[:0:-1], axis=0)[::-1]
        return np.log(chances[:-1] / higher).clip(-_LONGEST_ODDS, _LONGEST_ODDS)


def _family(
    name: str, title: str, convention: str, rates: Rates, *parameters: Parameter, **more: Any
) -> Family:
    likelihood = RatingLikelihood(rates, tuple(p.name for p in parameters))
    return RatingFamily(
        name=name,
        title=title,
        convention=convention,
        parameters=parameters,
        constraints=tuple(in_order(p) for p in parameters if p.order),
        simulator=RatingSimulator(likelihood.probabilities),
        likelihood=likelihood,
        most_responses=_MOST_RATINGS,
        **more,
    )


def _share(name: str, meaning: str, prior: Any = None, **more: Any) -> Parameter:
    return Parameter(name, meaning, "", FRACTION, prior or stats.uniform(0, 1), **more)


MEAN = Parameter(
    "mu", "mean of the evidence", "", REAL, stats.norm(0, 2), reference=0.0, by_stimulus=True
)
CRITERIA = Parameter(
    "c", "criteria, in order", "", REAL, stats.norm(0, 2), elements=CRITERION, crossed=True, order=1
)
_EVIDENCE = (
    MEAN,
    Parameter(
        "sd",
        "SD of the evidence",
        "",
        POSITIVE,
        stats.lognorm(0.5),
        closed=False,
        fixed=1.0,
        reference=1.0,
    ),
    Parameter(
        "sc", "SD of all but the middle criterion", "", POSITIVE, stats.halfnorm(scale=1), fixed=0.0
    ),
)
_RISING = "Higher responses mean more evidence. Criterion k lies between responses k - 1 and k."

SDT = _family(
    "sdt",
    "signal detection model",
    _RISING,
    ratings.detection,
    *_EVIDENCE,
    CRITERIA,
    source="Green & Swets, 1966",
)

DUAL_PROCESS = _family(
    "dpsd",
    "dual-process signal detection model",
    f"{_RISING} Recollection gives the highest response.",
    ratings.dual_process,
    *_EVIDENCE,
    _share("R", "chance of recollection", by_stimulus=True, for_lures=0.0),
    CRITERIA,
    source="Yonelinas, 1994",
)

MIXTURE = _family(
    "mixture-sdt",
    "mixture signal detection model",
    f"{_RISING} An unattended item has the mean residual * mu.",
    ratings.mixture,
    *_EVIDENCE,
    _share("attention", "chance that an item was attended", by_stimulus=True, for_lures=1.0),
    _share("residual", "share of mu that an unattended item has", stats.beta(1, 3), for_lures=1.0),
    CRITERIA,
    source="DeCarlo, 2002",
    initial_guesses=lambda rt: [
        {"attention": 0.25, "residual": 0.3},
        {"attention": 0.9, "residual": 0.05},
    ],
)

TWO_HIGH_THRESHOLD = _family(
    "2ht",
    "two-high-threshold model",
    "Detected lures get low responses, and detected targets high ones.",
    ratings.two_high_threshold,
    _share("D", "chance of detection", by_stimulus=True),
    _share("spill", "chance of each less sure detection, relative to the last", fewest_responses=4),
    _share("target", "1 for a target and 0 for a lure", fixed=1.0, for_lures=0.0),
    _share(
        "g",
        "chance that a guess is above each criterion",
        elements=CRITERION,
        crossed=True,
        order=-1,
    ),
    source="Snodgrass & Corwin, 1988",
)

_LOG_ODDS = Coordinate("logit(p)", 0.0, 3.5, special.logit, special.expit, mirrored=True)
_UNUSED: Any = None

STEP = RatingFamily(
    name=SDT.name,
    title="step of a rating scale",
    convention="Response 0 stops at this rating, and response 1 goes higher.",
    parameters=(_share("p", "chance of stopping", coordinate=_LOG_ODDS),),
    constraints=(),
    simulator=_UNUSED,
    likelihood=_UNUSED,
)
"""The binomial on which the network of all these families is trained. Training draws its counts."""

"""A family with a user's own code: its checks, and how files know it again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NoReturn, SupportsIndex

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.families.parameter import Parameter
from choicefit.families.timing import TIMING_CEILING
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.simulators.streams import key_from

DEFINED: dict[str, "CustomFamily"] = {}
"""Every such family of this process, oldest first."""

# Parameter sets at which the functions are tried, and the trials for each.
_PROBES, _TRIALS = 8, 4000
# The largest gap between the density's CDF and the simulator's. Chance gives up to 0.03.
_GAP = 0.05
_DECLARED = ("name", "meaning", "unit", "support", "closed", "fixed", "unnamed", "by_stimulus")


@dataclass(frozen=True, repr=False, eq=False)
class CustomFamily(Family):
    symmetric: ClassVar[bool] = False
    recipe: tuple[Any, ...] = ()
    """A function and its arguments, which build the family in another process."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return self.recipe or super().__reduce_ex__(protocol)

    @property
    def response_counts(self) -> range:
        return range(self.responses, self.responses + 1)

    @cached_property
    def _probes(self) -> Array:
        """Parameters (probes, slots) from the training prior, for decisions alone."""
        mean, sd = self.training_prior
        values = self.from_coordinates(
            np.random.default_rng(0).normal(mean, sd, (_PROBES, sd.size)).T
        )
        values[-3:] = 0.0
        return values.T.copy()

    def _decisions(self, probes: Array) -> tuple[Array, Array]:
        rows = np.arange(len(probes)).repeat(_TRIALS)
        response, time = self.simulator.trials(probes, rows, self.responses, key_from(0))
        return response.reshape(-1, _TRIALS), time.reshape(-1, _TRIALS)

    def _signature(self, probes: Array) -> Array:
        """One seed gives one result, so these means change with any change to the simulator."""
        return np.mean(self._decisions(probes), axis=2).T

    def check_functions(self) -> None:
        response, time = self._decisions(self._probes)
        if not np.array_equal((response, time), self._decisions(self._probes)):
            raise InputError("Take all random numbers from normal(rng) and uniform(rng).")
        if not isinstance(self.likelihood, Likelihood):
            return
        for p, chosen, times in zip(self._probes, response, time, strict=True):
            marks = np.r_[np.quantile(times, [0.1, 0.3, 0.5, 0.7, 0.9]), np.inf]
            for r in range(self.responses):
                seen = ((chosen == r) & (times <= marks[:, None])).mean(axis=1)
                said = self.likelihood.of_trials("cdf", p, r, self.responses, marks)
                if not np.abs(seen - said).max() < _GAP:
                    raise InputError(
                        f"log_density is not the density of decide: at p = {p[:-3].round(3)}, the "
                        f"CDF of response {r} is {said.round(2)}, and simulated {seen.round(2)}."
                    )

    @cached_property
    def declaration(self) -> dict[str, Any]:
        return {
            "parameters": [{x: getattr(p, x) for x in _DECLARED} for p in self.parameters],
            "axes": [axis.name for _, axis in self.axes],
            "responses": self.responses,
            "probes": self._probes.tolist(),
            "signature": self._signature(self._probes).tolist(),
        }

    def mismatch(self, declaration: dict[str, Any] | None) -> str:
        if not declaration or declaration["axes"] != self.declaration["axes"]:
            return "it has other parameters, or other ranges for them"
        if declaration["responses"] != self.responses:
            return "it has another number of responses"
        now = self._signature(np.array(declaration["probes"]))
        # Another processor's rounding may turn a trial.
        same = np.isclose(now, declaration["signature"], 1e-6).all(axis=1)
        return "" if same.sum() >= _PROBES - 1 else "the simulator has changed since"


class _Absent:
    """Stands for the code of a saved fit's family, which is never kept in the file."""

    def __init__(self, name: str) -> None:
        self._name = name

    def trials(self, *arguments: Any) -> NoReturn:
        raise InputError(
            f"This needs the code of {self._name}. Define it, then load the fit again."
        )


@dataclass(frozen=True, repr=False, eq=False)
class _Recorded(CustomFamily):
    @property
    def exact(self) -> Any:
        return _Absent(self.name).trials()


def recorded(name: str, declaration: dict[str, Any], priors: dict[str, Any]) -> Family:
    """A saved fit's family: the one defined here if it is the same, or else its names alone."""
    for family in reversed(DEFINED.values()):
        if family.name == name and not family.mismatch(declaration):
            return family
    own = [x | {"support": tuple(x["support"])} for x in declaration["parameters"]]
    parameters, count = (
        tuple(Parameter(**x, prior=priors[x["name"]]) for x in own),
        declaration["responses"],
    )
    absent: Any = _Absent(name)
    family = _Recorded(
        name, f"{name} model", "", parameters, (TIMING_CEILING,), absent, None, responses=count
    )
    vars(family)["declaration"] = declaration
    return family

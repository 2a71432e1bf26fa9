"""A family with a user's own code: its checks, and how files know it again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NoReturn, SupportsIndex

import numpy as np

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.families import probes
from choicefit.families.family import Family
from choicefit.families.parameter import Parameter
from choicefit.families.timing import TIMING_CEILING
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.simulators.custom import UNDECLARED, CustomSimulator
from choicefit.simulators.streams import key_from

DEFINED: dict[str, "CustomFamily"] = {}
"""Every such family of this process, oldest first."""

# A few parameter sets with many trials show a distribution. Many sets with a few trials each cover
# the prior, and their results are averaged in groups to keep files small.
_PROBES, _TRIALS = 8, 4000
_COVERING_TRIALS, _GROUPS = 8, 16
# No decision in these experiments typically takes a minute, and none is as quick as 60 ms.
_MOST_SECONDS = 60.0
# The largest gap between the density's CDF and the simulator's. Chance gives up to 0.03.
_GAP = 0.05
# Processors differ by far less than this share, and one changed trial moves a mean by far more.
_ROUNDING = 1e-8
_CHANGED = "the simulator has changed since, so train it again"
_DECLARED = (
    "name",
    "meaning",
    "unit",
    "support",
    "closed",
    "fixed",
    "unnamed",
    "by_stimulus",
    "inset",
)


@dataclass(frozen=True, repr=False, eq=False)
class CustomFamily(Family):
    symmetric: ClassVar[bool] = False
    simulator: CustomSimulator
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
        return probes.within(values, self.simulator.ranges)

    def _decisions(self, values: Array, trials: int = _TRIALS) -> Array:
        """Responses and times (2, probes, trials)."""
        rows = np.arange(len(values)).repeat(trials)
        made = self.simulator.trials(values, rows, self.responses, key_from(0))
        return np.reshape(made, (2, -1, trials))

    def _signature(self, values: Array) -> Array:
        """One seed gives one result, so these means change when the simulator does there."""
        return self._decisions(values).mean(axis=2).T

    def _signature_over(self, prior: Array, ranges: Array) -> Array:
        """The same for a whole prior. The log keeps slow trials from hiding the others."""
        made = self._decisions(probes.covering(self, prior, ranges), _COVERING_TRIALS)
        return np.log1p(made).reshape(2, _GROUPS, -1).mean(axis=2).T

    def check_functions(self) -> None:
        """Raise an error for any mistake in them that trying them over the prior can show."""
        self._check_simulator()
        if isinstance(self.likelihood, Likelihood):
            self._check_density(self.likelihood)

    def _check_simulator(self) -> None:
        values = probes.covering(self, self.training_prior, self.simulator.ranges)
        made = self._decisions(given := values.copy(), _COVERING_TRIALS)
        if not np.array_equal(given, values):
            raise InputError("decide changes p, which later trials share. Change a copy.")
        if not np.array_equal(made, self._decisions(values, _COVERING_TRIALS)):
            raise InputError("Take all random numbers from normal(rng) and uniform(rng).")
        # The functions that decide calls have no bounds checks, so other values are put after p.
        padded = np.insert(values, [values.shape[1] - 3] * 3, 0.7, axis=1)
        if not np.array_equal(made, self._decisions(padded, _COVERING_TRIALS)):
            raise InputError(f"decide reads past the end of p: {UNDECLARED}.")
        if (median := np.median(made[1])) > _MOST_SECONDS:
            raise InputError(
                f"Times must be in seconds, but over the priors the median of decide's times is "
                f"{median:.0f}. If they are in milliseconds, divide them by 1000."
            )

    def _check_density(self, likelihood: Likelihood) -> None:
        response, time = self._decisions(self._probes)
        for p, chosen, times in zip(self._probes, response, time, strict=True):
            marks = np.r_[np.quantile(times, [0.1, 0.3, 0.5, 0.7, 0.9]), np.inf]
            for r in range(self.responses):
                seen = ((chosen == r) & (times <= marks[:, None])).mean(axis=1)
                try:
                    said = likelihood.of_trials("cdf", p, r, self.responses, marks)
                except (IndexError, ValueError) as error:
                    raise self.simulator.failure("log_density", error, p) from None
                if not np.abs(seen - said).max() < _GAP:
                    raise InputError(
                        f"log_density is not the density of decide: at {self.simulator.at(p)}, "
                        f"response {r} has the CDF {said.round(2)}, and simulated {seen.round(2)}."
                    )

    @cached_property
    def declaration(self) -> dict[str, Any]:
        prior, ranges = self.training_prior, self.simulator.ranges
        return {
            "parameters": [{x: getattr(p, x) for x in _DECLARED} for p in self.parameters],
            "axes": [axis.name for _, axis in self.axes],
            "responses": self.responses,
            "probes": self._probes.tolist(),
            "signature": self._signature(self._probes).tolist(),
            "covering": {
                "prior": prior.tolist(),
                "ranges": ranges.tolist(),
                "signature": self._signature_over(prior, ranges).tolist(),
            },
        }

    def mismatch(self, declaration: dict[str, Any] | None) -> str:
        if not declaration or _parameters(declaration) != _parameters(self.declaration):
            return "it has other parameters, or other ranges for them"
        if declaration["responses"] != self.responses:
            return "it has another number of responses"
        try:
            pairs = [(self._signature(np.array(declaration["probes"])), declaration["signature"])]
            if saved := declaration.get("covering"):  # the first release did not write it
                now = self._signature_over(np.array(saved["prior"]), np.array(saved["ranges"]))
                pairs.append((now, saved["signature"]))
        except InputError:
            return _CHANGED
        return "" if all(np.allclose(*pair, _ROUNDING, 0) for pair in pairs) else _CHANGED


def _parameters(declaration: dict[str, Any]) -> list[Any]:
    """What a network cannot be used without: the same axes, over the same supports."""
    return [declaration["axes"], [list(x["support"]) for x in declaration["parameters"]]]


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

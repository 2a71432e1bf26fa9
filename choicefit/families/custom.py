"""A custom family: the checks of a user's functions, and how saved files know the family again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, ClassVar, NoReturn, SupportsIndex

import numpy as np
from scipy import special

from choicefit.compiled import Array
from choicefit.errors import InputError
from choicefit.families.family import Family
from choicefit.families.observation import NO_NEGATIVE_TIMES
from choicefit.families.parameter import Parameter
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.simulators import streams
from choicefit.simulators.custom import UNDECLARED, CustomSimulator
from choicefit.simulators.streams import key_from
from choicefit.simulators.trials import decision_part

# The range that must work leaves out this much of each tail of a prior, and ends at this many SDs
# of the training prior if that is nearer.
_TAIL, _REACH = 1e-5, 4.0
_COVERING = 4096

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
# The fields of a parameter that a file keeps.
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


def usual_ranges(parameters: Sequence[Parameter]) -> Array:
    """The lowest and highest value (2, parameters) that the priors give in practice."""
    ends = []
    for p in parameters:
        assert p.coordinate
        trained = p.coordinate.inverse(p.coordinate.mean + p.coordinate.sd * np.r_[-_REACH, _REACH])
        values = [*np.clip(p.prior.ppf([_TAIL, 1 - _TAIL]), *np.sort(trained))]
        values += [] if p.fixed is None else [p.fixed]
        ends.append((min(values), max(values)))
    return np.array(ends).T


def _within(family: Family, coordinates: Array, limits: Array) -> Array:
    """Values (probes, slots) within ``limits``, with no non-decision time or lapses."""
    rows = family.decisions_only(family.from_coordinates(coordinates.T)).T.copy()
    decisions = decision_part(rows.T).T
    decisions[...] = decisions.clip(*limits)
    return rows


def _covering(family: Family, prior: Array, limits: Array) -> Array:
    """Values (probes, slots) within ``limits``, from the normal ``prior`` (means and SDs) of axes.

    In every second probe, one axis is uniform over its whole range, so that tails are tried too.
    Files rely on these staying the same, which numpy does not promise of its random numbers.
    """
    (mean, sd), size = prior, len(decision_part(prior.T))
    u = streams.uniforms(np.uint64(0), _COVERING * mean.size).reshape(_COVERING, -1)
    scores, rows = special.ndtri(u), np.arange(0, _COVERING, 2)
    tails = rows, rows // 2 % size
    scores[tails] = _REACH * (2 * u[tails] - 1)
    return _within(family, mean + sd * scores, limits)


@dataclass(frozen=True, repr=False, eq=False)
class CustomFamily(Family):
    """A family that `define_family` has made from a user's functions."""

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
        coordinates = np.random.default_rng(0).normal(mean, sd, (_PROBES, sd.size))
        return _within(self, coordinates, self.simulator.ranges)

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
        made = self._decisions(_covering(self, prior, ranges), _COVERING_TRIALS)
        return np.log1p(made).reshape(2, _GROUPS, -1).mean(axis=2).T

    def check_functions(self) -> None:
        """Raise an error for any mistake in them that trying them over the prior can show."""
        self._check_simulator()
        if isinstance(self.likelihood, Likelihood):
            self._check_density(self.likelihood)

    def _check_simulator(self) -> None:
        values = _covering(self, self.training_prior, self.simulator.ranges)
        made = self._decisions(given := values.copy(), _COVERING_TRIALS)
        if not np.array_equal(given, values):
            raise InputError("decide changes p, which later trials share. Change a copy.")
        if not np.array_equal(made, self._decisions(values, _COVERING_TRIALS)):
            raise InputError("Take all random numbers from normal(rng) and uniform(rng).")
        # The functions that decide calls have no bounds checks, so other values are put after p.
        padded = np.insert(values, [len(decision_part(values.T))] * 3, 0.7, axis=1)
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


@dataclass(frozen=True, repr=False, eq=False)
class _Recorded(CustomFamily):
    """A saved fit's family, without its code, which is never kept in the file."""

    @property
    def exact(self) -> NoReturn:
        _absent(self.name)

    def to_coordinates(self, values: Array) -> NoReturn:
        _absent(self.name)


def _absent(name: str, *arguments: Any) -> NoReturn:
    raise InputError(f"This needs the code of {name}. Define it, then load the fit again.")


def recorded(name: str, declaration: dict[str, Any], priors: dict[str, Any]) -> Family:
    """A saved fit's family: the one defined here if it is the same, or else its names alone."""
    for family in reversed(DEFINED.values()):
        if family.name == name and not family.mismatch(declaration):
            return family
    saved = [x | {"support": tuple(x["support"])} for x in declaration["parameters"]]
    parameters = tuple(Parameter(**x, prior=priors[x["name"]]) for x in saved)
    simulator: Any = SimpleNamespace(trials=partial(_absent, name))
    fields = name, f"{name} model", "", parameters, (NO_NEGATIVE_TIMES,), simulator, None
    family = _Recorded(*fields, responses=declaration["responses"])
    vars(family)["declaration"] = declaration
    return family

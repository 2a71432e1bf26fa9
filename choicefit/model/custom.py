"""``choicefit.define_family``: a family from a user's parameters and simulator."""

import keyword
import math
import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.errors import NumbaError

from choicefit.compiled import Array, routine
from choicefit.errors import InputError, listing, whole_number
from choicefit.families import FAMILIES
from choicefit.families.custom import DEFINED, CustomFamily, usual_ranges
from choicefit.families.family import Family
from choicefit.families.observation import OBSERVATION, timed_family
from choicefit.families.parameter import OPEN_END, Coordinate, Parameter
from choicefit.likelihoods.likelihood import Likelihood
from choicefit.likelihoods.smooth import smooth
from choicefit.model.priors import Prior, distribution_of
from choicefit.simulators.custom import CustomSimulator

_MOST_PARAMETERS, _MOST_RESPONSES = 30, 32
# Training reaches a little beyond the prior, so that its edges are learnt too.
_WIDER = 1.1


def parameter(
    name: str,
    prior: Any,
    meaning: str = "",
    unit: str = "",
    *,
    by_stimulus: bool = False,
    fixed: float | None = None,
) -> Parameter:
    """Declare one parameter of a custom family, for `define_family`.

    Args:
        name: Its name in formulas and results. It must be one word.
        prior: A frozen `scipy.stats` distribution, or text such as `"norm(0, 2)"`. It sets the
            parameter's range and link, and where networks are trained.
        meaning: A few words for help and reports.
        unit: Its unit, such as `"s"`, for the axes of plots.
        by_stimulus: Whether it varies by the stimulus column unless a formula says otherwise.
        fixed: Its value unless a formula says otherwise.

    Returns:
        The declaration.

    Raises:
        InputError: If the name is not one word, the prior cannot be read, or `fixed` lies outside
            the prior's range.

    Examples:
        >>> import choicefit as cf
        >>> pace = cf.parameter("pace", "lognorm(0.5, scale=0.4)", "median decision time", "s")
        >>> pace.support
        (0.0, inf)
    """
    if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
        raise InputError(f"A parameter's name must be one word, unlike {name!r}.")
    scored = Prior.of(name, distribution := distribution_of(prior), None)
    link, (low, middle, high) = scored.link, scored.quantiles([0.16, 0.5, 0.84])
    ends = [x for x in (link.low, link.high) if math.isfinite(x)]
    # An end that values really reach, as zero is for a variability, must be inside the axis.
    closed = any(x == fixed or distribution.pdf(x) > 0 for x in ends)
    axis = Coordinate(name, float(middle), float(_WIDER * (high - low) / 2))
    if ends and not closed:
        centre, title = float(link.forward(middle)), f"{link.name}({name}) on {tuple(ends)}"
        axis = Coordinate(title, centre, _WIDER * scored.spread, link.forward, link.inverse)
    support = float(link.low), float(link.high)
    made = Parameter(name, meaning or name, unit, support, distribution, axis, closed or not ends)
    # A fixed margin would cut into the prior of a parameter that is itself tiny.
    made = replace(made, inset=OPEN_END * float(min([1, *(abs(middle - x) for x in ends)])))
    if fixed is not None:
        made.check(fixed)
    return replace(made, by_stimulus=by_stimulus, fixed=fixed)


def compiled(function: Any) -> Any:
    """With bounds checks, also if the user has compiled it, or ``p`` would run on into ``t0``."""
    plain = getattr(function, "py_func", function)
    return numba.njit(plain, error_model="numpy", boundscheck=True)


def _likelihood(function: Callable[[int, float, Array], float]) -> Likelihood:
    @routine
    def log_density(p: Array, response: int, t: Array, n: int, out: Array, scratch: Array) -> None:
        for i in range(n):
            out[i] = function(response, t[i], p)

    return Likelihood(smooth(log_density), cache=False)


class Kernels(NamedTuple):
    """What a user's functions become: ``decide(rng, p)``, any likelihood, and their convention."""

    decide: Callable[..., tuple[int, float]]
    likelihood: Likelihood | None
    convention: str = "Decisions are those of the user's simulator."


def _kernels(decide: Any, log_density: Any) -> Kernels:
    return Kernels(decide, log_density and _likelihood(compiled(log_density)))


def _built(token: str, *arguments: Any) -> CustomFamily:
    """A process compiles a family only once, however often it is sent there."""
    name, parameters, responses, kernels_of, functions = arguments
    if token not in DEFINED:
        names, ranges = [p.name for p in parameters], usual_ranges(parameters)
        decide, likelihood, convention = kernels_of(*functions)
        DEFINED[token] = timed_family(
            CustomFamily,
            name=name,
            title=f"{name} model",
            convention=convention,
            parameters=parameters,
            simulator=CustomSimulator(compiled(decide), responses, names, ranges),
            likelihood=likelihood,
            responses=responses,
            most_responses=responses,
            recipe=(_built, (token, *arguments)),
        )
    return DEFINED[token]


def check_declaration(name: str, parameters: Sequence[Parameter]) -> None:
    """Raise an error unless a custom family can have this name and these parameters."""
    if not re.fullmatch(r"\w[\w-]*", str(name)) or name.lower() in FAMILIES:
        raise InputError(f"A family's name must be one word, other than {listing(FAMILIES, 30)}.")
    if not all(isinstance(p, Parameter) for p in parameters):
        raise InputError("parameters must be a list, such as [parameter('v', 'norm(0, 2)')].")
    whole_number("The number of parameters", len(parameters), 1, _MOST_PARAMETERS)
    names, counts = np.unique([p.name for p in (*parameters, *OBSERVATION)], return_counts=True)
    if counts.max() > 1:
        twice = names[counts.argmax()]
        raise InputError(f"{twice} is there twice. Every family has t0, st and lapse already.")


def defined(
    name: str,
    parameters: Sequence[Parameter],
    responses: int,
    kernels_of: Callable[..., Kernels],
    functions: tuple[Any, ...],
) -> Family:
    """The family with the kernels ``kernels_of(*functions)``, once they have passed its checks."""
    token = uuid.uuid4().hex
    family = _built(token, name, (*parameters,), responses, kernels_of, functions)
    try:
        family.check_functions()
    except (InputError, NumbaError, ValueError) as error:
        del DEFINED[token]
        raise InputError(f"The functions of {name} cannot be used: {error}") from None
    return family


def define_family(
    name: str,
    decide: Callable[..., tuple[int, float]],
    parameters: Sequence[Parameter],
    *,
    responses: int = 2,
    log_density: Callable[..., float] | None = None,
) -> Family:
    """Make a custom family from a function that simulates one decision.

    The family gains the non-decision time `t0`, its range `st` and `lapse`, and allows for RT
    ranges and deadlines. The functions are compiled and tried at once, at values from all over the
    priors.

    Args:
        name: One word, by which saved fits and networks know the family.
        decide: `decide(rng, p)` returns one trial's response, counted from 0, and its decision time
            in seconds. `p` has the `parameters` in order. Random numbers must come from
            `normal(rng)` and `uniform(rng)`. Numba compiles it.
        parameters: The declarations, each from `parameter`.
        responses: How many responses there are.
        log_density: `log_density(response, time, p)` returns the log density of such a decision.
            Without it, a fit needs a network from `train`, which `decide` then corrects.

    Returns:
        The family, for `Model`, `train` and `to_sbi`.

    Raises:
        InputError: If a function does not compile, gives an impossible result, never ends or cannot
            be repeated, or if `log_density` is not the density of `decide`.

    Examples:
        >>> import choicefit as cf
        >>> def decide(rng, p):
        ...     evidence, mean = p
        ...     return int(evidence + cf.normal(rng) > 0), 2 * mean * cf.uniform(rng)
        >>> declared = [cf.parameter("evidence", "norm(0, 1)"), cf.parameter("mean", "gamma(2)")]
        >>> family = cf.define_family("coin", decide, declared)
        >>> [p.name for p in family.parameters]
        ['evidence', 'mean', 't0', 'st', 'lapse']
    """
    if not callable(decide) or not (log_density is None or callable(log_density)):
        raise InputError("decide and log_density must be functions.")
    check_declaration(name, parameters)
    responses = whole_number("responses", responses, 2, _MOST_RESPONSES)
    return defined(name, parameters, responses, _kernels, (decide, log_density))

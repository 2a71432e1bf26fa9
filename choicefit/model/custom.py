"""``choicefit.define_family``: a family from a user's parameters and simulator."""

import keyword
import math
import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from choicefit.errors import InputError, listing, whole_number
from choicefit.families import FAMILIES, probes
from choicefit.families.custom import DEFINED, CustomFamily
from choicefit.families.family import Family
from choicefit.families.parameter import OPEN_END, Coordinate, Parameter
from choicefit.families.timing import TIMING, TIMING_CEILING, timing_readings
from choicefit.likelihoods.custom import as_likelihood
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
    """One parameter for ``define_family``.

    Args:
        prior: A frozen ``scipy.stats`` distribution, or text such as ``"norm(0, 2)"``. It sets the
            parameter's range and link, and where networks are trained.
        by_stimulus: Whether it varies by the stimulus column unless a formula says otherwise.
        fixed: Its value unless a formula says otherwise.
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


def _compiled(function: Any) -> Any:
    """With bounds checks, also if the user has compiled it, or ``p`` would run on into ``t0``."""
    plain = getattr(function, "py_func", function)
    return numba.njit(plain, error_model="numpy", boundscheck=True)


def _built(token: str, *arguments: Any) -> CustomFamily:
    """A process compiles a family only once, however often it is sent there."""
    name, decide, parameters, responses, log_density = arguments
    if token not in DEFINED:
        names, ranges = [p.name for p in parameters], probes.ranges(parameters)
        DEFINED[token] = CustomFamily(
            name=name,
            title=f"{name} model",
            convention="Decisions are those of its own simulator.",
            parameters=(*parameters, *TIMING),
            constraints=(TIMING_CEILING,),
            simulator=CustomSimulator(_compiled(decide), responses, names, ranges),
            likelihood=log_density and as_likelihood(_compiled(log_density)),
            readings=timing_readings,
            responses=responses,
            most_responses=responses,
            recipe=(_built, (token, *arguments)),
        )
    return DEFINED[token]


def define_family(
    name: str,
    decide: Callable[..., tuple[int, float]],
    parameters: Sequence[Parameter],
    *,
    responses: int = 2,
    log_density: Callable[..., float] | None = None,
) -> Family:
    """A family of your own, for ``Model`` and ``train``. It gains ``t0``, ``st`` and ``lapse``.

    Args:
        decide: ``decide(rng, p)`` gives one trial's response, from 0, and decision time in seconds.
            ``p`` has the ``parameters`` in order. Random numbers are ``normal(rng)`` and
            ``uniform(rng)``. Numba compiles it.
        parameters: Each from ``parameter``.
        log_density: ``log_density(response, time, p)`` of those decisions, if it is known.
    """
    if not re.fullmatch(r"\w[\w-]*", str(name)) or name.lower() in FAMILIES:
        raise InputError(f"A family's name must be one word, other than {listing(FAMILIES)}.")
    if not callable(decide) or not (log_density is None or callable(log_density)):
        raise InputError("decide and log_density must be functions.")
    if not all(isinstance(p, Parameter) for p in parameters):
        raise InputError("parameters must be a list, such as [parameter('v', 'norm(0, 2)')].")
    whole_number("The number of parameters", len(parameters), 1, _MOST_PARAMETERS)
    names, counts = np.unique([p.name for p in (*parameters, *TIMING)], return_counts=True)
    if counts.max() > 1:
        twice = names[counts.argmax()]
        raise InputError(f"{twice} is there twice. Every family has t0, st and lapse already.")
    responses = whole_number("responses", responses, 2, _MOST_RESPONSES)
    family = _built(token := uuid.uuid4().hex, name, decide, (*parameters,), responses, log_density)
    try:
        family.check_functions()
    except (InputError, NumbaError, ValueError) as error:
        del DEFINED[token]
        raise InputError(f"The functions of {name} cannot be used: {error}") from None
    return family

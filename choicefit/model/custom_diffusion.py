"""``choicefit.define_diffusion``: a family from a user's functions of time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from choicefit.compiled import Array, inline
from choicefit.errors import InputError
from choicefit.families.custom import usual_ranges
from choicefit.families.diffusions import CONVENTION
from choicefit.families.family import Family
from choicefit.families.parameter import Parameter
from choicefit.likelihoods.diffusions import DiffusionLikelihood
from choicefit.model.custom import Kernels, check_declaration, compiled, defined
from choicefit.simulators.custom import UNDECLARED
from choicefit.simulators.diffusions import FIXED_START, Constants, Diffusion
from choicefit.simulators.moving_bounds import decider

OfTime = Callable[[float, Array], float]
OfParameters = Callable[[Array], float]

# The bound's slope is a central difference over this share of the time, which is good to 1e-8.
_SPACING = 1e-4
# The functions are tried at these times, for so many sets of parameters.
_TIMES, _TRIED = np.geomspace(1e-6, 10, 15), 64


def _midway(p: Array) -> float:
    return 0.5


def _fixed_start(p: Array) -> float:
    return FIXED_START


def _no_leak(p: Array) -> float:
    return 0.0


def _kernels(*functions: Any) -> Kernels:
    drift, bound, start, start_shape, leak = map(compiled, functions)

    @inline
    def constants(p: Array) -> Constants:
        return Constants(float(start(p)), float(start_shape(p)), float(leak(p)), 0.0, 0.0)

    @inline
    def drift_at(p: Array, t: float) -> float:
        return float(drift(t, p))

    @inline
    def separation(p: Array, t: float) -> tuple[float, float]:
        change = bound(t * (1 + _SPACING), p) - bound(t * (1 - _SPACING), p)
        return 2.0 * bound(t, p), change / (_SPACING * t) if t > 0 else 0.0

    diffusion = Diffusion(constants, drift_at, separation)
    one_trial = decider(diffusion)

    def decide(rng: Any, p: Array) -> tuple[int, float]:
        state, response, time = one_trial(rng[0], p)
        rng[0] = state
        return response, time

    return Kernels(decide, DiffusionLikelihood(diffusion, cache=False), CONVENTION)


def _try(name: str, function: Any, rule: str, keeps: Callable[[float], bool], *given: Any) -> None:
    """Raise an error unless ``function`` keeps to the ``rule`` at ``given``, which ends in p."""
    *time, (names, p) = given
    at = ", ".join(
        f"{n} = {x:.3g}" for n, x in zip(["t"] * len(time) + names, [*time, *p], strict=True)
    )
    try:
        value = function(*time, p)
    except (NumbaError, TypeError) as error:
        form = f"{name}({'t, ' * len(time)}p)"
        raise InputError(f"{form} must be a function that numba can compile: {error}") from None
    except (IndexError, ValueError) as error:
        raise InputError(f"{name} raised {error!r} at {at}. Note that {UNDECLARED}.") from None
    if not (isinstance(value, int | float) and math.isfinite(value) and keeps(value)):
        raise InputError(f"{name} must return {rule}, but gives {value!r} at {at}.")


def _check(functions: Sequence[Any], parameters: Sequence[Parameter]) -> None:
    drift, bound, start, start_shape, leak = map(compiled, functions)
    names, (low, high) = [p.name for p in parameters], usual_ranges(parameters)
    for p in np.random.default_rng(0).uniform(low, high, (_TRIED, len(names))):
        values = names, p
        _try("start", start, "a number between 0 and 1", lambda x: 0 < x < 1, values)
        _try("start_shape", start_shape, "a number of 1 or more", lambda x: x >= 1, values)
        _try("leak", leak, "a number", math.isfinite, values)
        _try("bound", bound, "a positive number at first", lambda x: x > 0, 0.0, values)
        for t in _TIMES:
            _try("drift", drift, "a number", math.isfinite, t, values)
            _try("bound", bound, "a number", math.isfinite, t, values)


def define_diffusion(
    name: str,
    parameters: Sequence[Parameter],
    *,
    drift: OfTime,
    bound: OfTime,
    start: OfParameters | None = None,
    start_shape: OfParameters | None = None,
    leak: OfParameters | None = None,
) -> Family:
    """Make a family from a diffusion's drift and bounds, as functions of the time within a trial.

    The evidence x has noise 1 and the drift `drift(t, p) - leak(p) * x`. It gives response 1 at
    `bound(t, p)`, and response 0 at minus that. `p` has the `parameters` in order, and numba
    compiles the functions. The family has a simulator and an exact likelihood, so it needs no
    training. It gains `t0`, `st` and `lapse`.

    Args:
        name: One word, by which saved fits know the family.
        parameters: The declarations, each from `parameter`.
        drift: `drift(t, p)` is the drift toward response 1, `t` seconds into the decision.
        bound: `bound(t, p)` is the height of the upper bound, which is half the separation. It may
            not jump. The bounds have met where it reaches 0.
        start: `start(p)` is the start point, as a fraction of the first separation. By default it
            is 0.5.
        start_shape: With `start_shape(p)`, the start varies as it does in `DMC`.
        leak: `leak(p)` is the rate at which evidence decays toward the midpoint, or else 0.

    Returns:
        The family, for `Model`, `train` and `to_sbi`.

    Raises:
        InputError: If a function does not compile or gives an impossible value, or if the density
            cannot be computed over the priors.

    Examples:
        >>> import choicefit as cf
        >>> declared = [cf.parameter("gain", "norm(0, 5)"), cf.parameter("b", "lognorm(0.3)")]
        >>> family = cf.define_diffusion(
        ...     "ramp", declared, drift=lambda t, p: p[0] * t, bound=lambda t, p: p[1]
        ... )
        >>> [p.name for p in family.parameters]
        ['gain', 'b', 't0', 'st', 'lapse']
    """
    functions = drift, bound, start or _midway, start_shape or _fixed_start, leak or _no_leak
    if not all(map(callable, functions)):
        raise InputError("drift and bound must be functions, as must start, start_shape and leak.")
    check_declaration(name, parameters)
    _check(functions, parameters)
    return defined(name, parameters, 2, _kernels, functions)

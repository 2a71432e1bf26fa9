"""The exact likelihood of diffusions whose drift or bounds change within a trial.

A cell needs one solution from ``passage``, unless it has both a leak and a drift that varies across
trials. The log density is smooth in that drift, so it is then solved for a few drifts, interpolated
between them, and averaged.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import float64, int64, typeof, void

from choicefit.compiled import Array, inline, routine
from choicefit.errors import InputError
from choicefit.likelihoods import smooth
from choicefit.likelihoods.definition import compile_routines, constants, with_addresses
from choicefit.likelihoods.driftless import START
from choicefit.likelihoods.fokker_planck import SOLUTION, allowed_error
from choicefit.likelihoods.likelihood import NO_TERMS, SAMPLING, Cells, Likelihood
from choicefit.likelihoods.linking import MATRIX, VECTOR, link, separate
from choicefit.likelihoods.observation import Decisions
from choicefit.likelihoods.passage import SUMMARY, Passage, log_density, solve
from choicefit.likelihoods.quadrature import lagrange
from choicefit.likelihoods.smooth import BLOCK, Pair
from choicefit.likelihoods.vector_math import exp, log
from choicefit.simulators.diffusions import Diffusion

_UNSOLVED = (
    "The density cannot be computed accurately for these values, since the drift or the bounds "
    "change too abruptly, or the values are too extreme."
)

# The drifts are Chebyshev points, whose number is doubled while their last term is too large.
_FEWEST_DRIFTS, _MOST_DRIFTS = 7, 49
# They reach this many SDs, and further where the drifts at their ends still matter.
_REACH, _FURTHEST = 6.5, 60.0
_MOST_POINTS = 2000
# Their mean is not renormalised as one solution is, so its tolerance is at most this.
_TOLERANCE = 1e-4
# Samplers do not refine a density that is this many nats deep.
_NO_TRIALS = 12.0

_DRIFTS = np.dtype(
    [
        *((name, float) for name in ("v", "sv", "reach", "tolerance")),
        *((name, np.int64) for name in ("count", "failed")),
    ]
)


class Work(NamedTuple):
    """Memory for a cell. ``checks`` is for the solver, while ``panels`` is in use."""

    panels: smooth.Work
    checks: smooth.Work
    drifts: Array
    log_densities: Array
    solutions: Array
    starts: Array
    summaries: Array


@routine
def _workspace() -> Work:
    return Work(
        smooth.workspace(),
        smooth.workspace(),
        np.empty(1, _DRIFTS),
        np.empty((_MOST_DRIFTS, BLOCK)),
        np.empty(_MOST_DRIFTS, SOLUTION),
        np.empty(_MOST_DRIFTS, START),
        np.empty(_MOST_DRIFTS, SUMMARY),
    )


_WORK, _PAIR = typeof(_workspace()), typeof((0.0, 0.0))


@routine
def _span(cell: tuple[Array, Work], response: int) -> tuple[float, float, float]:
    work, earliest, latest, step = cell[1], math.inf, 0.0, math.inf
    for k in range(work.drifts[0].count):
        summary = work.summaries[k]
        earliest, step = (
            min(earliest, summary.earliest[response]),
            min(step, summary.step[response]),
        )
        latest = max(latest, summary.latest)
    return earliest, latest, step


@routine
def _scores(count: int, reach: float) -> Array:
    """Chebyshev points, in SDs from the mean drift."""
    scores = np.empty(count)
    for k in range(count):
        scores[k] = -reach * math.cos(math.pi * k / (count - 1))
    return scores


@routine
def _average(
    drifts: Any, log_densities: Array, t: Array, n: int, out: Array, scratch: Array
) -> tuple[float, bool]:
    """Write the log of the mean density over normal drifts, by the trapezoid rule.

    Returns the error as a multiple of that allowed, and whether the drifts must range wider.
    """
    count, reach, latest = drifts.count, drifts.reach, 0.0
    value, total, ends = scratch[0], scratch[1], scratch[2]
    for i in range(n):
        out[i], total[i], ends[i], latest = -math.inf, 0.0, -math.inf, max(latest, t[i])
    # The points are closer than the SD of the drift, given the slowest decision.
    points = int(min(2 * reach * math.sqrt(1 + drifts.sv**2 * latest) + 2, _MOST_POINTS))
    scores = np.empty(points)
    for j in range(points):
        scores[j] = reach * (2 * j / (points - 1) - 1)
    weights = lagrange(_scores(count, reach), scores, count)
    for j in range(points):
        for i in range(n):
            value[i] = -0.5 * scores[j] ** 2
        for k in range(count):
            weight, known = weights[j, k], log_densities[k]
            for i in range(n):
                value[i] += weight * known[i]
        for i in range(n):
            peak = max(out[i], value[i])
            out[i], total[i] = peak, total[i] * exp(out[i] - peak) + exp(value[i] - peak)
            ends[i] = max(ends[i], value[i]) if j == 0 or j == points - 1 else ends[i]
    error, wider = 0.0, False
    for i in range(n):
        last_term = 0.0
        for k in range(count):
            sign = -1.0 if k % 2 else 1.0
            last_term += sign * log_densities[k, i] * (1.0 if 0 < k < count - 1 else 0.5)
        if not abs(last_term) < math.inf:  # the bounds have met
            out[i] = -math.inf
            continue
        allowed = allowed_error(min(drifts.tolerance, _TOLERANCE), -out[i])
        if out[i] > -_NO_TRIALS or drifts.tolerance < SAMPLING:
            error = max(error, abs(last_term) / ((count - 1) * allowed))
        wider |= ends[i] - out[i] > math.log(allowed)
        out[i] += log(total[i] * (scores[1] - scores[0]) / math.sqrt(2 * math.pi))
    return error, wider


@routine
def _solve_all(p: Array, work: Work) -> None:
    drifts = work.drifts[0]
    count, drifts.failed = drifts.count, False
    for k in range(count):
        v, sv, tolerance = drifts.v, drifts.sv, drifts.tolerance
        if count > 1:
            v, sv = v + sv * _scores(count, drifts.reach)[k], 0.0
            tolerance = min(tolerance, _TOLERANCE)
        passage = Passage(p, work.solutions[k], work.starts[k], work.summaries[k])
        solve(passage, v, sv, tolerance, work.checks)
        drifts.failed |= work.summaries[k].failed


@separate(void, VECTOR, _WORK, int64, VECTOR, int64, VECTOR, MATRIX)
def _log_mean_density(
    p: Array, work: Work, response: int, t: Array, n: int, out: Array, scratch: Array
) -> None:
    """Samplers take a tail that cannot be solved as zero, since next to no trial lies there."""
    drifts = work.drifts[0]
    while not drifts.failed:
        for k in range(drifts.count):
            passage = Passage(p, work.solutions[k], work.starts[k], work.summaries[k])
            row = work.log_densities[k] if drifts.count > 1 else out
            log_density(passage, response, t, n, row, scratch)
            drifts.failed |= work.summaries[k].cut_short and drifts.tolerance < SAMPLING
        if drifts.count == 1:
            return
        error, wider = _average(drifts, work.log_densities, t, n, out, scratch)
        if wider and 1.5 * drifts.reach < _FURTHEST:
            drifts.reach *= 1.5
        elif error > 1 and drifts.count < _MOST_DRIFTS:
            drifts.count = 2 * drifts.count - 1
        else:
            drifts.failed |= error > SAMPLING / min(drifts.tolerance, _TOLERANCE)
            return
        _solve_all(p, work)


@inline
def _failed(work: Work) -> bool:
    """Whether there is no density. Samplers then avoid these values, and others get an error."""
    drifts = work.drifts[0]
    if drifts.failed and drifts.tolerance < SAMPLING:
        raise InputError(_UNSOLVED)
    return bool(drifts.failed)


@routine
def _prepare(p: Array, latest: float, tolerance: float, work: Work) -> None:
    drifts = work.drifts[0]
    _, _, leak, drifts.v, drifts.sv = constants(p)
    drifts.count = _FEWEST_DRIFTS if leak and drifts.sv else 1
    drifts.reach, drifts.tolerance = _REACH, tolerance
    _solve_all(p, work)


@routine
def _of_cell(cell: Any, response: int, t: Array, n: int, out: Array, scratch: Array) -> None:
    _log_mean_density(cell[0], cell[1], response, t, n, out, scratch)


_PANELS: Any = smooth.smooth(_of_cell, _span)
_panel_masses, _panel_integral = _PANELS.masses, _PANELS.log_integral


@separate(int64, VECTOR, int64, VECTOR, VECTOR, float64, _WORK)
def _cell_masses(p: Array, r: int, first: Array, last: Array, tolerance: float, work: Work) -> int:
    return int(_panel_masses((p, work), r, first, last, tolerance, work.panels))


@separate(float64, VECTOR, int64, _PAIR, _PAIR, float64, _WORK)
def _cell_integral(
    p: Array, response: int, limits: Pair, line: Pair, negligible: float, work: Work
) -> float:
    """An integral to infinity includes the trials that outlast the solution."""
    summary, later = work.summaries[0], 0.0
    if limits[1] == math.inf and limits[0] < summary.latest and work.drifts[0].count == 1:
        later = summary.later[response]
        limits = (limits[0], summary.latest) if later else limits
    result = _panel_integral((p, work), response, limits, line, negligible, work.panels)
    return math.log(math.exp(result) + later) if later else result


@routine
def _density(p: Array, response: int, t: Array, n: int, out: Array, work: Work) -> None:
    _log_mean_density(p, work, response, t, n, out, work.panels.scratch)
    for i in range(n if _failed(work) else 0):
        out[i] = math.nan


@routine
def _masses(p: Array, r: int, first: Array, last: Array, tolerance: float, work: Work) -> bool:
    if _failed(work):
        return False
    return bool(_cell_masses(p, r, first, last, tolerance, work)) and not _failed(work)


@routine
def _integral(p: Array, r: int, limits: Pair, line: Pair, negligible: float, work: Work) -> float:
    result = math.nan if _failed(work) else _cell_integral(p, r, limits, line, negligible, work)
    return math.nan if _failed(work) else result


_SHARED = Likelihood(Decisions(_workspace, _prepare, _density, _masses, _integral))


class DiffusionLikelihood(Likelihood):
    """The likelihood of one diffusion, with the kernels that all of them share.

    Args:
        diffusion: Its routines.
        cache: Whether to keep those on disk once they are compiled.
    """

    def __init__(self, diffusion: Diffusion, cache: bool = True) -> None:
        vars(self).update(vars(_SHARED))
        self._diffusion, self._cache = diffusion, cache

    @cached_property
    def _routines(self) -> list[Any]:
        link()
        return compile_routines(self._diffusion, self._cache)

    def later_than(
        self, values: Array, cell: Array, response: Array, rt: Array, responses: int
    ) -> Array:
        values = with_addresses(self._routines, values)
        return super().later_than(values, cell, response, rt, responses)

    def of_trials(self, kind: str, p: Array, response: int, responses: int, rt: Array) -> Array:
        return super().of_trials(kind, with_addresses(self._routines, p), response, responses, rt)

    def of_cells(self, values: Array, cells: Cells, each: Array = NO_TERMS) -> Array:
        return super().of_cells(with_addresses(self._routines, values), cells, each)

"""The hierarchical sampler for a costly likelihood with curved ridges, which no normal follows.

Each person gets an `Emulator` of their likelihood. One sweep has these steps:

1. A Gibbs step draws the group parameters given the people.
2. Each person follows a Hamiltonian trajectory under their emulator. Their exact likelihood accepts
   or rejects its end.
3. Everyone follows some trajectories together with the population, under the emulators. The exact
   likelihood accepts or rejects them as a whole (a surrogate transition; Liu 2001, section 9.4).

The warm-up runs in windows, after each of which the emulators learn from its proposals. The first
windows run on the emulators alone, tempered so that they also meet the tails.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from choicefit.compiled import Array
from choicefit.hierarchy import runs, starts
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.limits import Limits
from choicefit.hierarchy.target import Chains, PooledLikelihood, Target
from choicefit.hierarchy.trajectories import Metric, Trajectories
from choicefit.hierarchy.tuning import TUNING
from choicefit.inference import modes
from choicefit.inference.budget import Budget
from choicefit.inference.search import search_for
from choicefit.samplers.emulated import Costly, explored
from choicefit.samplers.emulator import Emulator, Evaluations
from choicefit.samplers.optimise import Normal

RECORDS = Emulator, Evaluations, Metric
"""The kinds of record in a `State`, besides its chains."""


def suits(hierarchy: HierarchicalDesign) -> bool:
    """Whether a fit is one for this sampler."""
    design = hierarchy.design
    ridged = search_for(design.family).costly and design.dimension >= TUNING.emulated_dimension
    return hierarchy.group.correlated and ridged


class _Units:
    """The emulators' coordinates, in which a separate fit's prior is about standard normal."""

    def __init__(self, likelihood: PooledLikelihood) -> None:
        self._likelihood, size = likelihood, likelihood.dimension
        scores = np.random.default_rng(0).normal(size=(100 * size, size))
        self._mean, covariance = Normal.of(likelihood.hierarchy.place(scores))
        self._root = np.linalg.cholesky(covariance)
        self.whitener = np.linalg.inv(self._root)

    def points(self, positions: Array) -> Array:
        return np.asarray((positions - self._mean) @ self.whitener.T)

    def positions(self, points: Array) -> Array:
        return np.asarray(self._mean + points @ self._root.T)

    def costly(self, person: int) -> Costly:
        posterior = self._likelihood.posterior(person)
        values = posterior.design.parameter_map.values
        return posterior.costly(lambda points: values(self.positions(points).T))


@dataclass
class State:
    """The chains, and all that the sampler has learnt. A checkpoint keeps exactly this."""

    chains: Chains
    emulators: Emulator
    known: list[list[Evaluations]]
    """Each person's latest batches of evaluations."""
    step_sizes: Array
    """Those of each person's trajectories."""
    misfits: Array
    """A running mean of the squared errors of each person's emulator."""
    joint_step_size: float = 0.1
    metric: Metric | None = None
    stage: int = 0
    sweeps: int = 0
    """Those since the warm-up."""
    window: list[Chains] = field(default_factory=list)
    """The draws of the present `stage` of the warm-up."""
    proposals: list[Array] = field(default_factory=list)
    """The latest positions that were proposed. Those rejected show where an emulator is wrong."""


def _stacked(each: Iterable[Emulator]) -> Emulator:
    return Emulator(*map(np.array, zip(*each, strict=True)))


def _adapted(step_size: Array | float, log_ratios: Array, gain: float) -> Array:
    """A Robbins-Monro step on the log of a step size, from the chains' acceptance ratios."""
    chances = np.exp(np.minimum(np.nan_to_num(log_ratios, nan=-np.inf), 0)).mean(axis=0)
    factor = np.exp(gain * (chances - TUNING.trajectory_acceptance))
    return np.asarray(np.clip(step_size * factor, 1e-3, 2))


def _started(target: Target, budget: Budget, rng: Generator, earlier: State | None = None) -> State:
    """Chains in each person's separate posterior, or around the priors' if the time is up.

    People whose posterior was explored for an `earlier` start keep what that found.
    """
    likelihood, units = target.likelihood, _Units(target.likelihood)

    def begin(person: int, rng: Generator) -> tuple[Emulator, list[Evaluations], Array]:
        if earlier and (known := earlier.known[person]):
            emulator = Emulator(*(x[person] for x in earlier.emulators))
            return emulator, known, earlier.chains.positions[:, person]
        scores = modes.random_starts(likelihood.posterior(person), TUNING.chains, rng)
        points = units.points(likelihood.hierarchy.place(scores))
        emulator, known = Emulator.untrained(likelihood.dimension, rng), []
        if not budget.spent:
            found = explored(units.costly(person), points[0], TUNING.first_power, rng)
            emulator, known = found.emulator, found.known[-TUNING.emulator_memory :]
            points = known[-1].points[np.argsort(-known[-1].logliks)]
        return emulator, known, units.positions(np.resize(points, (TUNING.chains, len(points.T))))

    each = likelihood.for_each(begin, likelihood.chosen, rng)
    emulators, known, positions = zip(*each, strict=True)
    chains = starts.chains_at(target, np.stack(positions, axis=1), rng)
    ones = np.ones(likelihood.people)
    return State(chains, _stacked(emulators), [*known], 0.3 * ones, 0 * ones)


class Sampler:
    """Advances a `State` by one sweep at each step. See `runs.Sampler`."""

    def __init__(self, target: Target, state: State, budget: Budget, rng: Generator) -> None:
        self._target, self.state, self._budget, self._rng = target, state, budget, rng
        self._units, limits = _Units(target.likelihood), Limits.of(target.likelihood.hierarchy)
        self._trajectories = Trajectories(target.group, limits, self._gradient)
        self.limits = runs.Limits(TUNING.rhat_limit, 0, TUNING.most_sweeps)

    @staticmethod
    def start(
        target: Target, first: starts.FirstProposals, budget: Budget, rng: Generator
    ) -> State:
        return _started(target, budget, rng)

    @property
    def chains(self) -> Chains:
        return self.state.chains

    @property
    def warmed(self) -> float:
        lengths = [length + 1 for length, _ in TUNING.emulated_windows]
        return (sum(lengths[: self.state.stage]) + len(self.state.window)) / sum(lengths)

    @property
    def _power(self) -> float:
        """That of the emulated likelihoods."""
        windows, stage = TUNING.emulated_windows, self.state.stage
        return windows[stage][1] if stage < len(windows) else 1.0

    def _gradient(self, positions: Array) -> Array:
        by_point = self.state.emulators.gradient(self._units.points(positions).swapaxes(0, 1))
        return np.asarray(by_point.swapaxes(0, 1) @ (self._power * self._units.whitener))

    def _emulated(self, positions: Array) -> Array:
        logliks = self.state.emulators(self._units.points(positions).swapaxes(0, 1)).T
        return np.where(self._target.likelihood.allows(positions), self._power * logliks, -np.inf)

    def _likelihood(self, positions: Array) -> Array:
        """The exact one, unless the power is under 1. The emulators may learn from these points."""
        proposals = self.state.proposals
        proposals[:] = [*proposals[1 - TUNING.remembered_proposals :], positions.copy()]
        return self._emulated(positions) if self._power < 1 else self._target.likelihood(positions)

    def _move_people(self, gain: float) -> None:
        state, chains, rng = self.state, self.chains, self._rng
        assert state.metric
        # Where an emulator is far too low, only a short step has a chance of being accepted.
        short = rng.random(chains.logliks.shape) < TUNING.short_trajectories * (not gain)
        sizes = state.step_sizes * np.exp(short * rng.uniform(-4, 0, short.shape))
        positions, ratios = self._trajectories.of_people(chains, state.metric, sizes, rng)
        if gain:
            gains = self._emulated(positions) - self._emulated(chains.positions)
            state.step_sizes = _adapted(state.step_sizes, ratios + gains, gain)
        logliks, everyone = self._likelihood(positions), self._target.likelihood.chosen
        ratios += logliks - chains.logliks
        chains.metropolis_by_person(everyone, positions, logliks, ratios, rng)

    def _move_all(self, trajectories: int, gain: float) -> None:
        state, chains, rng = self.state, self.chains, self._rng
        assert state.metric
        moved = Chains(
            chains.group.copy(), chains.positions.copy(), self._emulated(chains.positions)
        )
        errors = chains.logliks - moved.logliks
        for _ in range(trajectories):
            how = state.metric, state.joint_step_size, rng
            group, positions, ratios = self._trajectories.of_all(moved, *how)
            logliks = self._emulated(positions)
            ratios += (logliks - moved.logliks).sum(axis=1)
            moved.metropolis(Chains(group, positions, logliks), ratios, rng)
            state.joint_step_size = float(_adapted(state.joint_step_size, ratios, gain))
        logliks = self._likelihood(moved.positions)
        changes = logliks - moved.logliks - errors
        chains.metropolis(moved._replace(logliks=logliks), changes.sum(axis=1), rng)
        misfits = np.fmin(changes**2 + errors.clip(0) ** 2, TUNING.gross_misfit).mean(axis=0)
        state.misfits += (misfits - state.misfits) / TUNING.learning_window

    def _sweep(self, trajectories: int, gain: float) -> None:
        """Every move, after which its step size adapts by `gain`."""
        self._target.group.update(self.chains.group, self.chains.positions, self._rng)
        self._move_people(gain)
        self._move_all(trajectories, gain)

    @np.errstate(all="ignore")
    def step(self) -> None:
        state, windows = self.state, TUNING.emulated_windows
        if not all(state.known):  # an earlier run's time was up before everyone had an emulator
            vars(state).update(vars(_started(self._target, self._budget, self._rng, state)))
        elif state.stage == len(windows):
            if state.sweeps in TUNING.later_learning:
                self._learn(np.concatenate(state.proposals))
            self._sweep(TUNING.joint_trajectories, 0.0)
            state.sweeps += 1
        elif len(state.window) < windows[state.stage][0]:
            self._sweep(1, 0.8 / (1 + len(state.window)) ** 0.5)
            state.window.append(Chains(*(x.copy() for x in self.chains)))
        else:
            draws = Chains(*map(np.concatenate, zip(*state.window or [self.chains], strict=True)))
            if len(state.window) >= TUNING.learning_window:
                self._learn(np.concatenate(state.proposals[-2 * len(state.window) :]))
            if state.stage < len(windows) - 1:
                state.metric = self._trajectories.metric(draws)
            state.stage, state.window = state.stage + 1, []
            self.chains.logliks[:] = self._likelihood(self.chains.positions)

    def _learn(self, positions: Array) -> None:
        """Train further every emulator that is not accurate at these `positions`."""
        state, likelihood = self.state, self._target.likelihood

        def of_person(i: int, rng: Generator) -> tuple[Emulator, list[Evaluations]]:
            self._budget.check()
            costly, old = self._units.costly(i), Emulator(*(x[i] for x in state.emulators))
            points = self._units.points(np.unique(positions[:, i], axis=0))
            accurate = self._power == 1 and state.misfits[i] < TUNING.small_misfit
            if accurate or not (allowed := costly.allows(points)).any():
                return old, state.known[i]
            new = costly.evaluate(points[allowed])
            known = [*state.known[i], new][-TUNING.emulator_memory :]
            return old.fit(known, costly.counts, self._power, TUNING.emulator_steps, rng), known

        each = likelihood.for_each(of_person, likelihood.chosen, self._rng)
        emulators, known = zip(*each, strict=True)
        state.emulators, state.known = _stacked(emulators), [*known]
        state.misfits[:] = 0.0

    def adapt(self, run: runs.Run, thorough: bool) -> None:
        """Fit the metric again, to more draws than the warm-up had."""
        self.state.metric = self._trajectories.metric(run.draws)

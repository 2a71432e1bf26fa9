"""The default hierarchical sampler: its warm-up, and the order of its moves."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from choicefit.compiled import Array
from choicefit.inference.hierarchy import runs, starts
from choicefit.inference.hierarchy.experiment import Experiment
from choicefit.inference.hierarchy.jumps import Jumps
from choicefit.inference.hierarchy.moments import Moments
from choicefit.inference.hierarchy.moves import Slow, State
from choicefit.inference.hierarchy.refine import Refiner, first_sites, vetted
from choicefit.inference.proposal import Proposal

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

Generator = np.random.Generator

CHAINS, RHAT_LIMIT = 4, 1.01
# Each warm-up window's sweeps, and how much wider than its draws the next joint moves reach.
_WINDOWS = [(25, 1.5), (40, 1.5), (70, 1.3), (120, 1.2), (160, 1.1)]
_EFFORTS = (1, 2)
_PEAKS_AFTER, _TUNING = 2, 50
_JOINT_MOVES, _ACCEPTANCE = 2, 0.28
# A sweep should renew this share of the usual person's slowest coordinate, in up to so many moves.
_SPEED, _MOST_OWN_MOVES = 0.3, 4
# A person this much slower than the usual one gets extra moves, whose call costs like five people.
_STRAGGLING, _MOST_EXTRA, _CALL = 0.4, 8, 5
# One whose effective size is this share of the usual one's, after so many sweeps, gets jumps.
_BEHIND, _PATIENCE = 0.1, 1000
_MOST_SWEEPS = 30_000


class _Sampler:
    def __init__(
        self, experiment: Experiment, trained: "Trained | None", rng: Generator, tick: Callable
    ) -> None:
        self._experiment, self._rng, self._tick = experiment, rng, tick
        self._model, self._refiner = experiment.pooling.group, Refiner(experiment)

        def begin(person: int, rng: Generator) -> tuple[Proposal, Array]:
            posterior = experiment.posterior(person)
            proposal = starts.first_proposal(posterior, trained, rng)
            return proposal, starts.valid_scores(posterior, proposal, CHAINS, rng)

        proposals, scores = zip(*self._for_each(begin, range(experiment.people)), strict=True)
        positions = np.stack([experiment.pooling.place(own) for own in scores], axis=1)
        self._state = State(experiment, positions, first_sites(experiment.pooling, proposals), rng)
        self._scales, self._joint_scale, self._own_moves = np.full(experiment.people, 0.5), 0.5, 1
        self._slow: Slow | None = None
        self._stragglers: Experiment | None = None
        self._jumps: dict[int, Jumps] = {}
        for _ in range(2):
            self._refine(self._state.group, 1)

    def _for_each(self, work: Callable[[int, Generator], Any], people: Iterable[int]) -> list[Any]:
        seeds = self._rng.spawn(self._experiment.people)
        return list(self._experiment.each(lambda i: work(i, seeds[i]), people))

    def sweep(self, gain: float = 0.0) -> tuple[Array, Array]:
        """Every move, after which the step sizes adapt by ``gain``."""
        state, people = self._state, self._experiment.people
        for jumps in self._jumps.values():
            jumps.move(state)
        state.move_group_alone()
        for _ in range(self._own_moves):
            surplus = state.move_people(self._scales) - _ACCEPTANCE
            self._scales = (self._scales * np.exp(gain * surplus)).clip(1e-3, 3)
        if few := self._stragglers:
            moves = min(2 * people // (few.people + _CALL) + 1, _MOST_EXTRA)
            state.move_some(few, self._scales, moves)
        if self._slow and self._slow.from_latent.size:
            for _ in range(_JOINT_MOVES):
                more = state.move_together(self._slow, self._joint_scale) - _ACCEPTANCE
                self._joint_scale = float(np.clip(self._joint_scale * np.exp(gain * more), 1e-3, 3))
        self._tick()
        return state.group, state.positions

    def window(self, sweeps: int) -> tuple[Array, Array]:
        """Sweeps that tune the step sizes. Returns their group parameters and positions."""
        draws = [[x.copy() for x in self.sweep(0.8 / (1 + i) ** 0.5)] for i in range(sweeps)]
        groups, positions = map(np.concatenate, zip(*draws[sweeps // 10 :], strict=True))
        return groups, positions

    def _prior(self, groups: Array) -> tuple[Array, Array]:
        """Each person's prior mean, and the SDs, over these group parameters."""
        model, size = self._model, self._experiment.dimension
        variances = groups[:, :size].var(axis=0) + (model.sds(groups) ** 2).mean(axis=0)
        return model.means(groups.mean(axis=0, keepdims=True))[0], np.sqrt(variances)

    def _refine(self, groups: Array, effort: int) -> None:
        state, (means, sds) = self._state, self._prior(groups)
        state.sites = self._refiner(state.sites, means, sds, state.positions[0], effort, self._rng)

    def learn(self, groups: Array, positions: Array, widen: float, thorough: bool) -> None:
        options = [self._state.sites]
        for effort in _EFFORTS if thorough else [1]:
            self._refine(groups, effort)
            options.append(self._state.sites)
        if thorough:
            self._state.sites = vetted(options, self._model, groups, positions, self._prior(groups))
        self._slow = Slow.fit(self._model, groups, widen)

    def search(self, groups: Array, positions: Array, doubtful: Array | None = None) -> None:
        """Give jumps to the ``doubtful`` people, or else to all who have a second peak."""
        means, sds = self._prior(groups)
        people = range(len(means)) if doubtful is None else doubtful.tolist()

        def of_person(i: int, rng: Generator) -> Jumps | None:
            known = (means[i], sds), positions[:, i], doubtful is not None
            return Jumps.search(self._experiment, i, *known, rng)

        found = zip(people, self._for_each(of_person, people), strict=True)
        self._jumps |= {i: jumps for i, jumps in found if jumps}

    def share_moves(self) -> None:
        """Decide how many moves everyone gets in a sweep, and who gets more."""
        self._own_moves, self._stragglers = 1, None
        positions = self.window(_TUNING)[1]
        steps = positions[CHAINS:] - positions[:-CHAINS]
        speeds = ((steps**2).mean(axis=0) / (2 * positions.var(axis=0) + 1e-300)).min(axis=1)
        usual = np.median(speeds) + 1e-9
        self._own_moves = min(int(_SPEED / usual) + 1, _MOST_OWN_MOVES)
        if (slow := np.flatnonzero(speeds < _STRAGGLING * usual)).size:
            self._stragglers = self._experiment.only(slow)

    def adapt(self, run: runs.Run) -> None:
        """Learn from a run that is far from converged."""
        self.learn(run.group, run.positions, 1.0, thorough=True)
        behind = run.person_ess < min(runs.PERSON_ESS, _BEHIND * np.median(run.person_ess))
        if behind.any() and run.steps > _PATIENCE:
            self.search(run.group, run.positions, np.flatnonzero(behind))
        self.share_moves()


def sample(
    experiment: Experiment,
    moments: Moments,
    trained: "Trained | None",
    count: int,
    rng: Generator,
    tick: Callable[[], object],
) -> runs.Run:
    """Warm up, then run until the chains converge. Each sweep ``tick``s."""
    sampler = _Sampler(experiment, trained, rng, tick)
    for i, (sweeps, widen) in enumerate(_WINDOWS):
        groups, positions = sampler.window(sweeps)
        sampler.learn(groups, positions, widen, thorough=i == len(_WINDOWS) - 1)
        if i == _PEAKS_AFTER:
            sampler.search(groups, positions)
    sampler.share_moves()
    limits = runs.Limits(RHAT_LIMIT, 0, _MOST_SWEEPS)
    return runs.run(sampler.sweep, moments, count, limits, sampler.adapt)

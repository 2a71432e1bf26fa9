"""The default hierarchical sampler: its warm-up, and the order of its moves."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from choicefit.compiled import Array
from choicefit.hierarchy import runs, starts
from choicefit.hierarchy.approximations import Predictive, Refiner, moment_matched, site_of, stacked
from choicefit.hierarchy.marginal import Marginal, Surrogate, information
from choicefit.hierarchy.moves import Chains, NonCentred, Slow, Target
from choicefit.hierarchy.reparameterisation import Sites
from choicefit.hierarchy.starts import follow, rival_site
from choicefit.inference.budget import Budget
from choicefit.samplers.optimise import Normal

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

Generator = np.random.Generator

CHAINS, RHAT_LIMIT = 4, 1.01
_MOST_SWEEPS = 30_000
# The sweeps of each window of the warm-up. The sampler learns after each, from its draws, and after
# the second it searches for other modes. The last window only shares out the moves.
_WINDOWS, _SEARCH_AFTER = (0, 20, 30, 60, 100, 30), 1
# How much wider than a window's draws the next joint moves reach, per root of its sweeps.
_WIDENING = 2.2
# The acceptance rate at which step sizes aim, and the draws at which sites' errors are measured.
_ACCEPTANCE, _GRADIENTS = 0.3, 16
# The marginal move aims lower, since shortening it costs the slowest SDs the most.
_MARGINAL_ACCEPTANCE, _SHORTENINGS = 0.17, (0.2, 100.0)
# A sweep should renew this share of the usual person's slowest coordinate, in up to so many rounds.
_SPEED, _MOST_ROUNDS, _MOST_JOINT_MOVES = 0.2, 4, 6
# There is a joint move for each factor of this size by which the slowest figure lags the usual one.
_LAGGING = 3.0
# A person this much slower than the usual one gets extra moves. A call for them has an overhead
# that is as large as the work for five people.
_STRAGGLING, _MOST_EXTRA, _CALL = 0.4, 6, 5
# One whose effective size is this share of the usual one's is searched again, after so many sweeps.
_BEHIND, _PATIENCE = 0.1, 1000


def _nobody() -> Array:
    return np.empty(0, int)


@dataclass
class State:
    """The chains, and all that the sampler has learnt."""

    chains: Chains
    sites: Sites
    steps: Array
    """The step size of each person's own moves."""
    rounds: int = 1
    """How often a sweep moves the population by itself, and then each person."""
    stragglers: Array = field(default_factory=_nobody)
    rivals: dict[int, Sites] = field(default_factory=dict)
    """The site of each second mode that a person has."""
    slow: Slow | None = None
    joint_step: float = 0.5
    joint_moves: int = 1
    surrogate: Surrogate | None = None
    shortening: float = 1.0
    """How much the marginal move's auxiliary variables shorten it."""
    stage: int = 0
    window: list[Chains] = field(default_factory=list)
    """The draws of the present ``stage`` of the warm-up."""


def _joined(window: list[Chains]) -> Chains:
    """The draws of a window's last nine tenths, sweep after sweep."""
    return Chains(*map(np.concatenate, zip(*window[len(window) // 10 :], strict=True)))


class Sampler:
    """A sweep moves the population with everyone in tow, then alone, and then each person."""

    def __init__(self, target: Target, state: State, budget: Budget, rng: Generator) -> None:
        self._target, self.state, self._budget, self._rng = target, state, budget, rng
        self._refiner = Refiner(target.experiment, budget)
        self.limits = runs.Limits(RHAT_LIMIT, 0, _MOST_SWEEPS)
        self._prepare()

    @staticmethod
    def start(target: Target, trained: "Trained | None", budget: Budget, rng: Generator) -> State:
        """Chains around each person's own mode, or around the priors' if the time is up."""
        experiment, place = target.experiment, target.experiment.pooling.place
        prior = Normal(np.zeros(experiment.dimension), np.eye(experiment.dimension))

        def begin(person: int, rng: Generator) -> tuple[Sites, Array]:
            posterior = experiment.posterior(person)
            proposal = prior if budget.spent else starts.first_proposal(posterior, trained, rng)
            scores = starts.valid_scores(posterior, proposal, CHAINS, rng)
            return site_of(proposal, place), place(scores)

        sites, positions = zip(*experiment.for_each(begin, experiment.chosen, rng), strict=True)
        chains = starts.chains_at(target, np.stack(positions, axis=1), rng)
        return State(chains, stacked(sites), np.full(experiment.people, 0.5))

    @property
    def chains(self) -> Chains:
        return self.state.chains

    @property
    def warmed(self) -> float:
        done = sum(_WINDOWS[: self.state.stage]) + self.state.stage + len(self.state.window)
        return done / (sum(_WINDOWS) + len(_WINDOWS))

    def _prepare(self) -> None:
        """Build what follows from the state."""
        state, jumpers = self.state, np.array(sorted(self.state.rivals), dtype=int)
        self._few, self._jumpers = (
            self._target.experiment.only(x) if x.size else None for x in (state.stragglers, jumpers)
        )
        self._prepare_marginal()

    def _prepare_marginal(self) -> None:
        state = self.state
        self._marginal = (
            Marginal(self._target, state.sites, state.surrogate, state.shortening)
            if state.surrogate
            else None
        )

    def _sweep(self, gain: float) -> None:
        """Every move, after which the step sizes adapt by ``gain``."""
        state, (experiment, group), rng = self.state, self._target, self._rng

        def adapted(size: Array | float, accepted: Array | float) -> Array:
            return np.asarray(np.clip(size * np.exp(gain * (accepted - _ACCEPTANCE)), 1e-2, 3))

        if self._marginal:
            lacking = 1 - self._marginal.move(state.chains, rng) / _MARGINAL_ACCEPTANCE
            if gain:
                state.shortening *= float(np.exp(gain * _ACCEPTANCE * max(lacking, -2)))
                state.shortening = float(np.clip(state.shortening, *_SHORTENINGS))
                self._prepare_marginal()
        for _ in range(state.rounds):
            group.update(state.chains.group, state.chains.positions, rng)
            moves = NonCentred(self._target, state.chains, state.sites, rng)
            state.steps = adapted(state.steps, moves.move_people(experiment, state.steps, 1))
        if few := self._few:
            extra = min(2 * experiment.people // (few.people + _CALL) + 1, _MOST_EXTRA)
            moves.move_people(few, state.steps, extra)
        if state.slow and state.slow.needs.size:
            for _ in range(state.joint_moves + (not self._marginal)):
                accepted = moves.move_together(state.slow, state.joint_step)
                state.joint_step = float(adapted(state.joint_step, accepted))
        if self._jumpers:
            moves.jump(self._jumpers, stacked(state.rivals[i] for i in sorted(state.rivals)))

    def _tune(self, window: list[Chains]) -> None:
        self._sweep(0.8 / (1 + len(window)) ** 0.5)
        window.append(Chains(*(x.copy() for x in self.chains)))

    def step(self) -> None:
        state = self.state
        if state.stage == len(_WINDOWS):
            self._sweep(0.0)
        elif len(state.window) < _WINDOWS[state.stage]:
            self._tune(state.window)
        else:
            self._end_window(_joined(state.window or [state.chains]))
            state.stage, state.window = state.stage + 1, []
            self._prepare()

    def _end_window(self, seen: Chains) -> None:
        state = self.state
        if state.stage == 0:
            for _ in range(2):
                state.sites = self._refiner(state.sites, self._predictive(seen), seen, self._rng)
        elif state.stage == len(_WINDOWS) - 1:
            self._share_moves(seen.positions)
        else:
            if state.stage == _SEARCH_AFTER:
                self._search(seen)
            self._learn(seen, 1 + _WIDENING / len(state.window) ** 0.5)

    def _least_covariance(self) -> Array:
        """Of the centres and effects. Shared values have not moved at first, and so show none."""
        group, means = self._target.group, len(self._target.group.model.loadings)
        known = information(group, self.state.sites.precision)
        return np.linalg.inv(known + np.diag(group.priors.weights[:means]))

    def _predictive(self, seen: Chains) -> Predictive:
        model, size = self._target.group.model, self._target.experiment.dimension
        spread = np.cov(seen.group[:, :size], rowvar=False) + self._least_covariance()[:size, :size]
        covariance = model.covariances(seen.group).mean(axis=0) + spread
        return Predictive(model.means(seen.group.mean(axis=0, keepdims=True))[0], covariance)

    def _learn(self, seen: Chains, widen: float) -> None:
        """Fit the sites again, and the moves that rest on them."""
        state, group, prior, rng = self.state, self._target.group, self._predictive(seen), self._rng
        sites, rivals, on_first = follow(state.sites, state.rivals, prior, seen)
        sites = self._refiner(sites, prior, on_first, rng)
        slow = Slow.fit(group, seen.group, self._least_covariance() * (state.slow is None), widen)
        if group.model.correlated:
            count = _GRADIENTS if state.stage >= len(_WINDOWS) - 2 else _GRADIENTS // 4
            some = seen.positions[np.linspace(0, len(seen.group) - 1, count).astype(int)]
            state.surrogate = Surrogate(
                moment_matched(sites, prior, rng),
                self._refiner.error_gradients(sites, prior, some, rng),
                group.model.covariances(seen.group).mean(axis=0),
                slow.slowness,
            )
        state.sites, state.rivals, state.slow = sites, rivals, slow

    def _search(self, seen: Chains, doubtful: Array | None = None) -> None:
        """Look for a second mode of the ``doubtful`` people, or else of everyone."""
        experiment, prior = self._target.experiment, self._predictive(seen)
        people = experiment.chosen if doubtful is None else doubtful

        def of_person(i: int, rng: Generator) -> Sites | None:
            self._budget.check()
            return rival_site(experiment, i, prior, seen.positions[:, i], doubtful is not None, rng)

        found = zip(people.tolist(), experiment.for_each(of_person, people, self._rng), strict=True)
        self.state.rivals |= {i: site for i, site in found if site}

    def _share_moves(self, positions: Array) -> None:
        """Decide how many rounds a sweep has and who gets extra moves, from sweeps of one round."""
        state, own = self.state, positions[..., ~self._target.experiment.pooling.shared]
        steps = own[CHAINS:] - own[:-CHAINS]
        speeds = ((steps**2).mean(axis=0) / (2 * own.var(axis=0) + 1e-300)).min(axis=1)
        usual = np.median(speeds) + 1e-9
        # The shorter the marginal move, the more the centred ones must do.
        rounds = max(_SPEED / usual, 1 + self._marginal.strength if self._marginal else 1)
        state.rounds = int(np.clip(round(rounds), 1, _MOST_ROUNDS))
        state.stragglers = np.flatnonzero(speeds < _STRAGGLING * usual)

    def _focus(self, run: runs.Run) -> None:
        """Spend the joint moves on the directions that have mixed worst, and more of them."""
        if (slow := self.state.slow) and slow.needs.size:
            ess = runs.diagnose(slow.latent(run.draws.group), CHAINS)[0]
            self.state.slow = replace(slow, needs=np.sqrt(ess.min() / ess))
            behind = np.median(run.ess) / run.ess.min()
            self.state.joint_moves = int(np.clip(behind / _LAGGING, 1, _MOST_JOINT_MOVES))

    def adapt(self, run: runs.Run, thorough: bool) -> None:
        """Learn from a run that has not converged. If ``thorough``, fit the sites again too."""
        if not thorough:
            self._focus(run)
            return
        behind = run.person_ess < min(runs.OTHER_ESS, _BEHIND * np.median(run.person_ess))
        if behind.any() and run.steps > _PATIENCE:
            self._search(run.draws, np.flatnonzero(behind))
        self._learn(run.draws, 1.0)
        self._focus(run)
        self.state.rounds, self.state.stragglers, window = 1, _nobody(), list[Chains]()
        self._prepare()
        while len(window) < _WINDOWS[-1]:
            self._budget.check()
            self._tune(window)
        self._share_moves(_joined(window).positions)
        self._prepare()

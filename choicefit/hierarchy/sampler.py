"""The default hierarchical sampler: its warm-up, and the order of its moves.

It is Metropolis-within-Gibbs. One sweep has these steps:

1. The marginal move proposes all group parameters at once, and everyone moves along.
2. A Gibbs step draws the group parameters given the people.
3. Each person's latent noise takes a Crank-Nicolson step. Steps 2 and 3 may be repeated.
4. The joint move changes the slowest means and scales, and everyone moves along.
5. People with two modes may jump between them.

The warm-up runs in windows. Within one, step sizes adapt by stochastic approximation (Andrieu &
Thoms 2008). After each, the approximations and proposals are fitted to its draws.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from choicefit.compiled import Array
from choicefit.hierarchy import runs, starts
from choicefit.hierarchy.approximations import Fitter, Predictive, from_proposal, moment_matched
from choicefit.hierarchy.marginal import MarginalMove, Surrogate, information
from choicefit.hierarchy.moves import JointProposal, NonCentredMoves
from choicefit.hierarchy.reparameterisation import Approximations
from choicefit.hierarchy.target import Chains, Target
from choicefit.hierarchy.tuning import TUNING
from choicefit.inference.budget import Budget
from choicefit.samplers.optimise import Normal


@dataclass
class State:
    """The chains, and all that the sampler has learnt. A checkpoint keeps exactly this."""

    chains: Chains
    approximations: Approximations
    step_sizes: Array
    """Those of each person's moves."""
    rounds: int = 1
    """How often a sweep moves the population by itself, and then each person."""
    slow_people: list[int] = field(default_factory=list)
    """Those who get extra moves."""
    second_modes: dict[int, Approximations] = field(default_factory=dict)
    joint: JointProposal | None = None
    joint_step_size: float = 0.5
    joint_moves: int = 1
    surrogate: Surrogate | None = None
    auxiliary_scale: float = 1.0
    """How much the marginal move's auxiliary variables shorten it."""
    stage: int = 0
    window: list[Chains] = field(default_factory=list)
    """The draws of the present `stage` of the warm-up."""


def _joined(window: list[Chains]) -> Chains:
    """The draws of a window's last nine tenths, sweep after sweep."""
    return Chains(*map(np.concatenate, zip(*window[len(window) // 10 :], strict=True)))


def _adapted(step_size: Array | float, acceptance: Array | float, gain: float) -> Array:
    """A Robbins-Monro step on the log of a step size, toward the target acceptance rate."""
    return np.asarray(np.clip(step_size * np.exp(gain * (acceptance - TUNING.acceptance)), 1e-2, 3))


class Sampler:
    """Advances a `State` by one sweep at each step. See `runs.Sampler`."""

    def __init__(self, target: Target, state: State, budget: Budget, rng: Generator) -> None:
        self._target, self.state, self._budget, self._rng = target, state, budget, rng
        self._fitter = Fitter(target.likelihood, budget)
        self.limits = runs.Limits(TUNING.rhat_limit, 0, TUNING.most_sweeps)
        self._prepare()

    @staticmethod
    def start(
        target: Target, first: starts.FirstProposals, budget: Budget, rng: Generator
    ) -> State:
        """Chains around each person's separate mode, or around the priors' if the time is up."""
        likelihood, place = target.likelihood, target.likelihood.hierarchy.place
        prior = Normal(np.zeros(likelihood.dimension), np.eye(likelihood.dimension))

        def begin(person: int, rng: Generator) -> tuple[Approximations, Array]:
            posterior = likelihood.posterior(person)
            proposal = prior if budget.spent else first(person, posterior, rng)
            scores = starts.valid_scores(posterior, proposal, TUNING.chains, rng)
            return from_proposal(proposal, place), place(scores)

        each, positions = zip(*likelihood.for_each(begin, likelihood.chosen, rng), strict=True)
        chains = starts.chains_at(target, np.stack(positions, axis=1), rng)
        return State(chains, Approximations.stack(each), np.full(likelihood.people, 0.5))

    @property
    def chains(self) -> Chains:
        return self.state.chains

    @property
    def warmed(self) -> float:
        done = sum(TUNING.windows[: self.state.stage]) + self.state.stage + len(self.state.window)
        return done / (sum(TUNING.windows) + len(TUNING.windows))

    def _prepare(self) -> None:
        """Build what follows from the state: some people's likelihoods, and the marginal move."""
        subsets = self.state.slow_people, sorted(self.state.second_modes)
        only = self._target.likelihood.only
        self._slow, self._bimodal = (only(np.array(x)) if x else None for x in subsets)
        self._prepare_marginal()

    def _prepare_marginal(self) -> None:
        state, self._marginal = self.state, None
        if state.surrogate:
            parts = state.approximations, state.surrogate, state.auxiliary_scale
            self._marginal = MarginalMove(self._target, *parts)

    def _sweep(self, gain: float) -> None:
        """Every move, after which its step size adapts by `gain`."""
        state, (likelihood, group), rng = self.state, self._target, self._rng
        if self._marginal:
            lacking = 1 - self._marginal(state.chains, rng) / TUNING.marginal_acceptance
            if gain:
                scale = state.auxiliary_scale * np.exp(gain * TUNING.acceptance * max(lacking, -2))
                state.auxiliary_scale = float(np.clip(scale, *TUNING.auxiliary_scales))
                self._prepare_marginal()
        for _ in range(state.rounds):
            group.update(state.chains.group, state.chains.positions, rng)
            moves = NonCentredMoves(self._target, state.chains, state.approximations, rng)
            acceptance = moves.move_people(likelihood, state.step_sizes)
            state.step_sizes = _adapted(state.step_sizes, acceptance, gain)
        if slow := self._slow:  # they get about the time that two moves of everyone take
            extra = 2 * likelihood.people // (slow.people + TUNING.call_overhead) + 1
            moves.move_people(slow, state.step_sizes, min(extra, TUNING.most_extra_moves))
        if state.joint and state.joint.relative_steps.size:
            for _ in range(state.joint_moves + (not self._marginal)):
                rate = moves.move_jointly(state.joint, state.joint_step_size)
                state.joint_step_size = float(_adapted(state.joint_step_size, rate, gain))
        if self._bimodal:
            second = Approximations.stack(x for _, x in sorted(state.second_modes.items()))
            moves.jump_between_modes(self._bimodal, second)

    def _adaptive_sweep(self, window: list[Chains]) -> None:
        self._sweep(0.8 / (1 + len(window)) ** 0.5)
        window.append(Chains(*(x.copy() for x in self.chains)))

    def step(self) -> None:
        state = self.state
        if state.stage == len(TUNING.windows):
            self._sweep(0.0)
        elif len(state.window) < TUNING.windows[state.stage]:
            self._adaptive_sweep(state.window)
        else:
            self._end_window(_joined(state.window or [state.chains]))
            state.stage, state.window = state.stage + 1, []
            self._prepare()

    def _end_window(self, draws: Chains) -> None:
        state = self.state
        if state.stage == 0:
            for _ in range(2):
                old, prior = state.approximations, self._predictive(draws)
                state.approximations = self._fitter.refit(old, prior, draws, self._rng)
        elif state.stage == len(TUNING.windows) - 1:
            self._allot_people_moves(draws.positions)
        else:
            if state.stage == TUNING.search_after_window:
                self._search(draws, self._target.likelihood.chosen, thorough=False)
            self._refit(draws, 1 + TUNING.widening / len(state.window) ** 0.5)

    def _least_covariance(self) -> Array:
        """That of the centres and effects. At first, draws of a shared value do not show it yet."""
        group, means = self._target.group, len(self._target.group.model.loadings)
        known = information(group, self.state.approximations.precision)
        return np.linalg.inv(known + np.diag(group.priors.precisions[:means]))

    def _predictive(self, draws: Chains) -> Predictive:
        model, size = self._target.group.model, self._target.likelihood.dimension
        spread = np.cov(draws.group[:, :size].T) + self._least_covariance()[:size, :size]
        covariance = model.covariances(draws.group).mean(axis=0) + spread
        return Predictive(model.means(draws.group.mean(axis=0, keepdims=True))[0], covariance)

    def _refit(self, draws: Chains, widen: float) -> None:
        """Fit the approximations again, and the moves that rest on them."""
        state, group, rng = self.state, self._target.group, self._rng
        prior, unseen = self._predictive(draws), self._least_covariance() * (state.joint is None)
        main, second = state.approximations, state.second_modes
        main, second, on_main = starts.assign_modes(main, second, prior, draws)
        main = self._fitter.refit(main, prior, on_main, rng)
        joint = JointProposal.fit(group, draws.group, unseen, widen)
        if group.model.correlated:
            # The early windows' results are soon replaced, so they get less work.
            count = TUNING.gradient_draws // (1 if state.stage >= len(TUNING.windows) - 2 else 4)
            some = draws.positions[np.linspace(0, len(draws.group) - 1, count).astype(int)]
            gaussians = moment_matched(main, prior, rng)
            errors = self._fitter.error_gradients(main, prior, some, rng)
            covariance = group.model.covariances(draws.group).mean(axis=0)
            state.surrogate = Surrogate(gaussians, errors, covariance, joint.variance_ratio)
        # Only now, so that running out of time leaves the state as it was.
        state.approximations, state.second_modes, state.joint = main, second, joint

    def _search(self, draws: Chains, people: Array, thorough: bool) -> None:
        """Look for a second mode of each of these people."""
        likelihood, prior = self._target.likelihood, self._predictive(draws)

        def of_person(i: int, rng: Generator) -> Approximations | None:
            self._budget.check()
            return starts.second_mode(likelihood, i, prior, draws.positions[:, i], thorough, rng)

        found = zip(people.tolist(), likelihood.for_each(of_person, people, self._rng), strict=True)
        self.state.second_modes |= {i: mode for i, mode in found if mode}

    def _allot_people_moves(self, positions: Array) -> None:
        """Decide how many rounds a sweep has and who gets extra moves, from sweeps of one round."""
        state, x = self.state, positions[..., ~self._target.likelihood.hierarchy.shared]
        steps = x[TUNING.chains :] - x[: -TUNING.chains]
        jumps = ((steps**2).mean(axis=0) / (2 * x.var(axis=0) + 1e-300)).min(axis=1)
        median = np.median(jumps) + 1e-9
        # The shorter the marginal move, the more the centred ones must do.
        least = 1 + self._marginal.damping if self._marginal else 1
        state.rounds = min(round(max(TUNING.jump_distance / median, least)), TUNING.most_rounds)
        state.slow_people = np.flatnonzero(jumps < TUNING.slow_person * median).tolist()

    def _allot_joint_moves(self, run: runs.Run) -> None:
        """Spend the joint moves on the directions that have mixed worst, and make more of them."""
        if (joint := self.state.joint) and joint.relative_steps.size:
            ess = runs.diagnose(joint.latent(run.draws.group), TUNING.chains)[0]
            self.state.joint = joint._replace(relative_steps=np.sqrt(ess.min() / ess))
            count = np.median(run.ess) / run.ess.min() / TUNING.lag_per_joint_move
            self.state.joint_moves = int(np.clip(count, 1, TUNING.most_joint_moves))

    def adapt(self, run: runs.Run, thorough: bool) -> None:
        """Learn from a run that has not converged. If `thorough`, repeat the end of the warm-up."""
        if not thorough:
            self._allot_joint_moves(run)
            return
        least = min(runs.OTHER_ESS, TUNING.stuck_person * np.median(run.person_ess))
        if (stuck := run.person_ess < least).any() and run.steps > TUNING.sweeps_before_search:
            self._search(run.draws, np.flatnonzero(stuck), thorough=True)
        self._refit(run.draws, 1.0)
        self._allot_joint_moves(run)
        self.state.rounds, self.state.slow_people, window = 1, [], list[Chains]()
        self._prepare()
        while len(window) < TUNING.windows[-1]:
            self._budget.check()
            self._adaptive_sweep(window)
        self._allot_people_moves(_joined(window).positions)
        self._prepare()

"""The constants that tune the sampling of one posterior, and the reason for each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """These change how long a fit takes and how strict its checks are, but not its target."""

    # Importance sampling
    budgets: tuple[float, ...] = (3, 4, 6, 9, 12, 16)
    """For each try, the further batches beyond which it is cheaper to fit the proposal again."""
    repeats: float = 0.025
    """Sampling goes on until resampling would repeat no more than this share of the draws."""
    fewest_draws: int = 500
    """Fewer would say too little about the tail of the weights."""
    least_chance: float = 0.03
    """Every proposal passes a surrogate this often, or mass that it misses would never be seen."""
    surrogate_saving: float = 2.5
    """A surrogate makes proposals cheaper by about this factor, and so stretches the budget."""
    efficient: float = 0.3
    """A proposal that was fitted to weights with this efficiency needs no further round."""

    # Tempering
    kept_share: float = 0.4
    """The effective share of the particles that one rise in temperature leaves."""
    stages: int = 60
    """The most stages of weighting, fitting and moving."""
    moves: int = 12
    """The most moves in a stage, before the proposal is fitted again."""
    moves_per_crossover: int = 4
    """A crossover after so many moves frees particles from where the proposal fits badly."""
    most_moves: int = 1500
    """The most moves at the target itself, after which the particles have failed to mix."""
    acceptance: float = 0.35
    """The share of accepted moves to which the step size is tuned."""
    rough_correlation: float = 0.5
    """A stage on the way ends when the particles correlate less than this with their start."""
    correlation: float = 0.15
    """The same, for a stage at the target. At 0.3, long tails came out too short."""
    long_stage: int = 50
    """Once stages may be this long, tails have had time to fill, and twice that will do."""
    drift: float = 3.3
    """In standard errors, the change of a mean or spread that shows that particles still drift."""

    steady_stages: int = 3
    """Stages in a row that must show no drift."""

    # The search for modes
    climbs: int = 4
    """Climbs from random starts, where no network shows the way."""
    same_mode: float = 3.0
    """A climb has joined a known mode once it is within this many SDs of it on every axis."""
    negligible: float = 10.0
    """A mode this many nats lower could not matter, even if it were much wider."""
    rugged: float = 25.0
    """A second mode within this many nats of the first suggests that there are more."""
    survey_climbs: int = 6
    """Climbs from particles that were annealed from the prior."""
    survey_work: float = 1e7
    """Those particles × trials × dimension, within limits on the particles."""
    survey_trials: int = 6000
    """More trials than this are thinned for the search, which leaves the modes where they are."""

    # The networks
    probes: int = 160
    """Draws at which ``"auto"`` compares a network with the exact likelihood."""
    trusted: float = 0.4
    """Over this efficiency, a network may serve as the surrogate of the exact likelihood."""
    useful_error: float = 2.0
    """If the SD of its errors is over this many nats, a Laplace start is the better one."""
    usual_error: float = 0.1
    """That SD grows with the root of the trials. Over this many times the root, the data are unlike
    any in training, as when they have a second mode."""
    spot_draws: int = 400
    """The most draws at which ``"npe"`` compares a network with the exact likelihood."""
    spot_shift: float = 0.5
    """That check fails if exact weights shift a mean by more than this many posterior SDs."""
    spot_checks: tuple[tuple[int, float, float], ...] = (
        (64, 0.7, 0.3),
        (spot_draws, 0.2, spot_shift),
    )
    """Its draws, least efficiency and largest shift. Whoever fails the first gets the second."""

    # Correcting a neural likelihood by simulation
    widening: float = 3.0
    """The factor on a posterior's SDs within which cells are simulated."""
    most_widening: float = 0.3
    """The most that this adds in any direction, in SDs of the training prior."""
    grouping_error: float = 0.1
    """In nats, the largest root mean square error from grouping trials. No mean then moves by more
    than as many posterior SDs."""
    rounds: int = 5
    """The most rounds. Each after the first doubles the simulations."""
    settled_move: float = 0.2
    settled_error: float = 0.1
    """Rounds go on while the last moved a mean by more, or the simulations leave a larger standard
    error in one. Both are in posterior SDs."""
    most_move: float = 0.3
    most_error: float = 0.15
    """Over either of these, the fit fails. The worst of many means is off by about two errors."""

    # An emulator of a costly likelihood
    prior_moves: int = 40
    """Steps that spread copies of one valid point over the prior."""
    power_growth: float = 2.5
    """The factor by which the power of the likelihood grows from one round to the next."""
    emulator_error: float = 3.5
    """It grows only after a round whose tempered errors had a robust SD under so many nats."""
    exploring_power: float = 0.6
    """The last of those rounds has this power, at which an arm of little mass still gets points."""
    proposal_power: float = 0.9
    """That of the proposal, whose tails should be a little longer than the posterior's."""
    connected_power: float = 0.1
    """Under this power the arms are still joined, so few particles and moves will do."""
    early_steps: int = 130
    late_steps: int = 480
    """The training steps in a round, before and from ``exploring_power``."""
    leapfrog_steps: int = 10
    """Those of a trajectory in annealing. The trajectories between draws are twice as long."""
    hamiltonian_acceptance: float = 0.75
    """Over the optimum for a normal, since chains must also enter the narrow arms."""
    trajectories: int = 7
    """Between two draws of a chain, whose slowest value then correlates at about 0.3."""
    emulated_draws: int = 1000
    """At least so many are made, or too few would test the emulator in the tails."""
    effective_share: float = 0.3
    """Sampling goes on until every mean's effective size is this share of the draws."""
    emulator_budgets: tuple[float, ...] = (2, 2.5, 3, 3.5, 4, 5, 6, 8, 11, 15, 25)
    """In place of ``budgets``. One round of training costs about as much as the draws asked for."""

    def decisions(self, trials: float) -> float:
        """Those of a first round. A mean's error goes as the root of the trials over these."""
        return min(1000 * max(trials, 200), 2e7)

    def simulated_rows(self, people: int) -> int:
        """The sets of parameters among which a round's decisions are shared."""
        return min(1000 + 200 * people, 10_000)

    def chains(self, dimension: int) -> int:
        """Those that run under an emulator, and so the evaluations in one of its later rounds."""
        return 300 + 20 * dimension

    def batch(self, dimension: int) -> int:
        """Enough points to fit a proposal's dimension² coefficients."""
        return 600 + 110 * dimension


TUNING = Tuning()

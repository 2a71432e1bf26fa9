"""The tuning constants of the hierarchical samplers, each with its reason.

None of them changes the posterior that is sampled, only how quickly. The numerical safeguards of
compiled kernels stay beside those kernels, since numba's cache would miss a change made here.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Grouped by the step that uses them."""

    # The run

    chains: int = 4
    rhat_limit: float = 1.01
    """Both as Vehtari et al. (2021) recommend."""
    most_sweeps: int = 30_000
    windows: tuple[int, ...] = (0, 20, 30, 60, 100, 30)
    """The sweeps in each window of the warm-up. They grow as the approximations improve. The last
    window only measures how quickly each person mixes."""
    search_after_window: int = 1
    """The search for second modes needs a rough population, and later windows need its results."""
    refit_shortfall: float = 3.0
    """A run that must become this many times as long is worth fitting the approximations again."""
    extension_for_people: int = 4
    effective_share: float = 0.2
    """Once the population has converged, the run grows by at most the first factor: for the sake of
    single people, or until this share of the requested draws are effective."""

    # Step sizes, and the number of each move in a sweep

    acceptance: float = 0.3
    """The target rate, between the optima of a random walk in many dimensions and in one."""
    marginal_acceptance: float = 0.17
    """The marginal move aims lower, since shortening it costs the slowest SDs the most."""
    auxiliary_scales: tuple[float, float] = (0.2, 100.0)
    """The range within which the marginal move's auxiliary variables adapt."""
    jump_distance: float = 0.2
    most_rounds: int = 4
    """A sweep repeats the people's move, up to so many times, until the median person's slowest
    coordinate has this mean squared jump, relative to that of independent draws."""
    slow_person: float = 0.4
    """A person whose jumps are under this share of the median person's gets extra moves."""
    most_extra_moves: int = 6
    call_overhead: int = 5
    """One call of the likelihood has a fixed cost, as large as the work for this many people."""
    stuck_person: float = 0.1
    sweeps_before_search: int = 1000
    """A person with under this share of the median effective size may have another mode. They are
    searched again, once the run is long enough for effective sizes to be reliable."""
    lag_per_joint_move: float = 3.0
    most_joint_moves: int = 6
    """There is one joint move for each such factor between the least and median effective size."""

    # Proposals for latent noise

    walk_distances: tuple[float, float] = (1.5, 4.0)
    walk_chances: tuple[float, float] = (0.05, 0.85)
    """The chance of a random walk rises between these distances, in SDs of the squared norm. A walk
    frees a chain from a heavy tail, where every Crank-Nicolson proposal would be rejected."""
    radial_share: float = 0.6
    radial_sd: float = 0.25
    """This share of walks only changes the norm, with this SD of its log. Far out, a curved ridge
    runs nearly along the radius, where an undirected walk would take hundreds of steps."""

    # The joint move and the marginal move

    variance_ratios: tuple[float, float, float] = (1.7, 30.0, 1e4)
    """A direction's posterior variance over its variance given the people. Under the first, Gibbs
    steps suffice. From the second, the joint move takes full steps. The third is a cap."""
    widening: float = 2.2
    """A window of n sweeps understates the posterior's width, so 1 + widening / √n scales it."""
    first_stage_limit: float = 2.5
    """The bound on delayed acceptance's first log ratio, so that a poor approximation cannot hold a
    chain still (Banterle et al. 2019)."""
    gibbs_sweeps_factor: float = 0.7
    gibbs_sweeps: tuple[int, int] = (2, 10)
    """The marginal move's Gibbs sweeps for each root of the variance ratio, and their range."""
    well_measured: float = 10.0
    """Where a person's trials have this many times the population's precision, centred steps mix
    well enough, and non-centred ones are left out."""
    trade_off: float = 1.5
    """A contrast lies on a ridge if following that ridge makes it so many times less precise."""

    # Fitting the Gaussian approximations

    huber_scales: tuple[float, float] = (1.0, 4.0)
    """Beyond these errors, in nats, the loss grows only linearly, so that a cliff does not ruin the
    fit. They are for too high and too low an approximation; the latter traps a chain."""
    least_precision: float = 0.3
    longest_step: float = 3.0
    """The trust region of one Gauss-Newton step, in units of the present normal."""
    rate_sd: float = 0.1
    most_rate: float = 0.6
    """The prior SD of a change in a warp's rate, and the strongest warp, both per posterior SD."""
    constraint_penalty: float = 2.5
    """A position past a constraint counts as this many nats under the approximation. That bends it
    away from there, and leaves its other side, which is often a plateau, as it is."""
    least_valid: float = 0.05
    """An approximation with less of its mass inside the constraints is matched to that part."""
    importance_rounds: int = 6
    importance_draws: int = 3000
    """The effort spent on that match. Its draws are cheap, since they need no likelihood."""
    moment_draws: int = 400
    """Antithetic pairs for an approximation's moments, which are exact where it has no warp."""
    variance_floor: float = 0.02
    """The share of a variance that is added to it, where few draws could leave it singular."""
    gradient_draws: int = 16
    difference_step: float = 0.3
    steepest_slope: float = 5.0
    """The draws at which an approximation's error is differentiated, the step for that, and the
    slope that a constraint counts as. The last two are in units of the latent noise."""
    lost_distance: float = 4.0
    """A mean square of the latent noise, which should be near 1, that shows another mode."""

    # Trajectories under emulators

    emulated_dimension: int = 12
    """With fewer free values, most that trade off are fixed, and Gaussian approximations serve."""
    first_power: float = 0.3
    """Each emulator first learns the person's separate posterior, tempered to this power."""
    emulated_windows: tuple[tuple[int, float], ...] = (
        (0, 0.4),
        (10, 0.4),
        (50, 0.5),
        (80, 0.7),
        (100, 1.0),
        (20, 1.0),
    )
    """The sweeps in each window of the warm-up, and the power of the likelihood."""
    learning_window: int = 50
    """The emulators learn after windows this long. It is also the memory of their misfits."""
    later_learning: tuple[int, ...] = (90, 200, 330, 500, 750, 1100, 1600, 2400, 4000, 7000)
    """The sweeps after the warm-up at which they learn, as the chains reach further tails."""
    small_misfit: float = 0.15
    gross_misfit: float = 9.0
    """In squared nats: under the first an emulator learns no more, and the second caps an error."""
    remembered_proposals: int = 220
    emulator_memory: int = 8
    emulator_steps: int = 600
    """An emulator learns from so many moves at a time, keeps so many such batches, and trains so
    long."""
    leapfrog_steps: tuple[int, int] = (14, 50)
    """Those of one person's trajectory, and of one of everyone."""
    joint_trajectories: int = 2
    """With so many, a sweep spends about as long on the emulators as on the exact likelihood."""
    trajectory_acceptance: float = 0.72
    """The target rate under the emulators, a little over the optimum for a normal."""
    short_trajectories: float = 0.25
    """This share of people's trajectories is shortened, by up to 50 times."""
    tether: float = 0.2
    """The SD of an auxiliary scale's log. It is about that of a column's norm in the deviations."""
    softness: float = 0.5
    """That of a limit, in SDs of the person's distance from it."""
    curvature_draws: int = 64
    """The draws over which the curvature is averaged for the metric."""

    # DE-MCMC

    short_steps: float = 0.3
    """This share of steps is shortened, by up to a hundred times. Otherwise a chain whose SD nears
    zero rejects every proposal, since the other chains' differences are far too wide for it."""
    shared_noise: float = 0.5
    """The step of a person's tiny deviation from a shared value, in its conditional SDs."""


TUNING = Tuning()

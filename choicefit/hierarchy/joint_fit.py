"""From a hierarchical sampler's run to everyone's estimates and checks."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm

from choicefit.compiled import Array
from choicefit.errors import InputError, clauses, listing
from choicefit.hierarchy import demcmc, emulated, identification, runs, sampler
from choicefit.hierarchy.checkpoint import ChainCheckpoint
from choicefit.hierarchy.correction import Check, PooledCorrector
from choicefit.hierarchy.design import HierarchicalDesign
from choicefit.hierarchy.marginal import Surrogate
from choicefit.hierarchy.moments import Moments
from choicefit.hierarchy.moves import JointProposal
from choicefit.hierarchy.population import Group
from choicefit.hierarchy.reparameterisation import Approximations
from choicefit.hierarchy.runs import GROUP_ESS, OTHER_ESS, Progress, Run
from choicefit.hierarchy.starts import FirstProposals
from choicefit.hierarchy.summary import GroupFit, over_people
from choicefit.hierarchy.target import Chains, PooledLikelihood, Target
from choicefit.inference.checkpoint import Checkpoint
from choicefit.inference.neural import distribution_of
from choicefit.inference.person import FAR_OUT, LOGLIK_DRAWS, NO_TRIALS, PersonFit, unfitted
from choicefit.inference.settings import Settings
from choicefit.model.model import Model
from choicefit.model.population import Population
from choicefit.model.priors import Scoring
from choicefit.model.trials import Trials
from choicefit.samplers.mcmc import BurnIn, History

if TYPE_CHECKING:
    from choicefit.networks.storage import Trained

# The kinds of record that a checkpoint may hold, besides a sampler's state.
_RECORDS = Approximations, BurnIn, Chains, History, JointProposal, Progress, Surrogate


def _show(bar: tqdm, chains: runs.Sampler, progress: Progress) -> None:
    """The bar fills once in the warm-up, and then toward the steps that convergence should take."""
    if chains.warmed < 1:
        bar.set_description("Warming up", refresh=False)
        bar.update(100 * chains.warmed - bar.n)
        return
    goal = f"needs R-hat under {chains.limits.rhat} and effective size {GROUP_ESS}"
    bar.set_description("Converging", refresh=False)
    bar.set_postfix_str(clauses(progress.figures, goal), refresh=False)
    expected = max(progress.check, progress.expected)
    bar.update(min(100 * progress.history.steps / expected, 99) - bar.n)


def _sample(
    likelihood: PooledLikelihood,
    moments: Moments,
    first: FirstProposals,
    settings: Settings,
    progress_file: Checkpoint | None,
    rng: np.random.Generator,
) -> Run:
    """Run the chains, from the last checkpoint if there is one."""
    target = Target(likelihood, Group(likelihood.hierarchy.group))
    default = emulated if emulated.suits(likelihood.hierarchy) else sampler
    module: Any = demcmc if settings.method == "demcmc" else default
    checkpoint = ChainCheckpoint(progress_file, [*_RECORDS, *emulated.RECORDS, module.State])
    budget = settings.budget
    fresh = None, None, rng.bit_generator.state
    state, progress, rng.bit_generator.state = checkpoint.load() or fresh
    if state and not settings.quiet:
        print("Going on from an earlier run's last checkpoint.", flush=True)
    form = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(
        desc="Starting", total=100, bar_format=form, miniters=0, disable=settings.quiet, leave=False
    ) as bar:
        state = state or module.Sampler.start(target, first, budget, rng)
        chains = module.Sampler(target, state, budget, rng)
        progress = progress or Progress.at_start(chains, settings.draws)

        def tick(last: bool = False) -> None:
            checkpoint.save([state, progress, rng.bit_generator.state], last)
            _show(bar, chains, progress)

        run = runs.run(chains, progress, moments, settings.draws, budget, tick)
        tick(last=True)
    return run


def _corrected(
    likelihood: PooledLikelihood,
    moments: Moments,
    first: FirstProposals,
    settings: Settings,
    progress_file: Checkpoint | None,
    rng: np.random.Generator,
) -> tuple[Run, Check]:
    """Run the chains on a corrected network, and once more if it proves too rough.

    The simulations have their own random numbers, so a resumed fit arrives at the same network.
    """
    corrector = PooledCorrector(likelihood, rng.spawn(1)[0])
    first = corrector.prepare(first)
    run = _sample(corrector.likelihood, moments, first, settings, progress_file, rng)
    check = corrector.check(run)
    if check.improvable and run.converged and not settings.budget.spent:
        again = progress_file and progress_file.part("second run")
        run = _sample(corrector.likelihood, moments, first, settings, again, rng)
        check = corrector.check(run)
    return run, check


def _note(hierarchy: HierarchicalDesign, run: Run, out_of_time: bool) -> str:
    """The run's diagnostics in words, with any values that lie far outside their priors."""
    size, tables = hierarchy.design.dimension, hierarchy.group.tables
    notes = [f"{run.chains} chains of {run.steps} steps; {run.figures}"]
    if run.correlation_ess < OTHER_ESS:
        notes[0] += f", and {run.correlation_ess:.0f} for the correlations"
    scores = Scoring(tables).scores(run.draws.group[:, : len(tables)].T).mean(axis=0)
    wide = scores[len(hierarchy.group.loadings) :][hierarchy.group.term] > FAR_OUT
    far_out = (np.abs(scores[:size]) > FAR_OUT) | (hierarchy.group.basis[:, wide] != 0).any(axis=1)
    if names := listing(dict.fromkeys(hierarchy.design.free[j] for j in np.flatnonzero(far_out))):
        notes.append(f"far outside the prior, so check the data or widen it: {names}")
    failure = "the chains had not converged"
    if out_of_time:
        failure = "the time ran out before the chains converged"
    return "; ".join(notes if run.converged else [failure, *notes])


def _people(hierarchy: HierarchicalDesign, run: Run, kept: Array, method: str) -> list[PersonFit]:
    """Each person's part of the `kept` draws."""
    group, positions, logliks = (x[kept] for x in run.draws)
    if hierarchy.shared.any():
        positions[..., hierarchy.shared] = hierarchy.group.means(group)[..., hierarchy.shared]
    people, some = [], np.linspace(0, kept.size - 1, LOGLIK_DRAWS).astype(int)
    for i, (person, design) in enumerate(
        zip(hierarchy.people, hierarchy.person_designs, strict=True)
    ):
        ess = min(float(run.person_ess[i]), kept.size)
        failure = "" if run.converged else "the population's chains had not converged"
        if run.person_ess[i] < OTHER_ESS:
            failure = f"this person's chains had not converged (effective size {ess:.0f})"
        people.append(
            PersonFit(
                person.identifier,
                person.trials,
                method,
                not failure,
                failure,
                loglik=float(logliks[some, i].mean()),
                ess=ess,
                labels=design.labels,
                values=design.outputs.values(hierarchy.coefficients(positions[:, i].T)),
                best=int(some[logliks[some, i].argmax()]),
                chains=run.chains,
            )
        )
    return people


def fit_together(
    model: Model,
    trials: Trials,
    trained: "Trained | None",
    settings: Settings,
    progress_file: Checkpoint | None,
) -> tuple[list[PersonFit], GroupFit]:
    """Everyone's fit, in the order of `trials`, and the population's."""
    population = settings.population
    assert population
    hierarchy = HierarchicalDesign(model, trials, population)
    moments, count, rng = Moments(hierarchy), settings.draws, np.random.default_rng(settings.seed)
    first = FirstProposals.of(hierarchy, model, trials, trained, settings)
    distribution, check = distribution_of(hierarchy.design.family, trained), None
    with ThreadPoolExecutor(settings.jobs) as pool:
        mapper = pool.map if settings.jobs > 1 else map
        likelihood = PooledLikelihood(hierarchy, trials.window, mapper, None, distribution)
        if model.family.likelihood:
            run = _sample(likelihood, moments, first, settings, progress_file, rng)
        else:
            run, check = _corrected(likelihood, moments, first, settings, progress_file, rng)

    kept = np.arange(count) * len(run.draws.group) // count
    people = _people(hierarchy, run, kept, settings.method)
    note, ok = _note(hierarchy, run, settings.budget.spent), run.converged
    if check:
        people, ok = check.applied(people), ok and not check.failure
        note = clauses(check.failure, note, check.note)
    group = GroupFit(
        moments.names,
        run.moments[kept],
        np.minimum(run.ess, count),
        run.rhat,
        ok,
        note,
        hierarchy.assumptions,
        [output.label for output in moments.varying],
        run.correlations[kept] if hierarchy.group.correlated else None,
        Population(truncated=population.is_truncated, shared=population.shared),
        hierarchy.group.tables,
    )
    group = group.extended(over_people(hierarchy, people, hierarchy.design.outputs.computed, rng))
    if run.converged:  # chains that have not spread out yet are narrow for another reason
        labels = hierarchy.design.labels
        found = identification.by_curvature(hierarchy, trials.window, people, group, labels)
        found += identification.by_contraction(moments, group, rng)
        group = replace(group, undetermined=list(dict.fromkeys(found)))
    fitted = iter(people)
    everyone = [
        next(fitted) if person.rt.size else unfitted(person, settings.method, InputError(NO_TRIALS))
        for person in trials.people
    ]
    return everyone, group

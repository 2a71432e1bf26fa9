"""The methods paragraphs, with their citations."""

from collections.abc import Collection

from choicefit.data.labels import text
from choicefit.errors import listing
from choicefit.model.model import Model
from choicefit.model.trials import Trials
from choicefit.results.estimates import Estimates

METHODS = {
    "auto": "Posteriors were proposed by neural networks, where those applied, and "
    "corrected with the exact likelihood by importance sampling (Vehtari, Simpson, Gelman, Yao & "
    "Gabry, 2024) or sequential Monte Carlo (Del Moral, Doucet & Jasra, 2006).",
    "npe": "Posteriors are those of neural networks trained on simulations, without correction.",
    "demcmc": "Posteriors were sampled by differential-evolution MCMC on the {kind} likelihood "
    "(Turner, Sederberg, Brown & Steyvers, 2013).",
    "ml": "Parameters were estimated by maximum likelihood.",
    "chi2": "Parameters were estimated by minimising Pearson's chi-square over quantile bins.",
    "g2": "Parameters were estimated by minimising G² over quantile bins.",
}
_HIERARCHICAL = (
    "The posterior was sampled by Metropolis-Hastings moves on the {kind} likelihood, in partially "
    "non-centred coordinates (Papaspiliopoulos, Roberts & Sköld, 2007)."
)
_CORRECTED = (
    "The model has no exact likelihood, so a neural network that was trained on simulations gave "
    "one. That network was trained further on simulations around the posterior, in rounds, and the "
    "last round checked how far the estimates still moved (Papamakarios, Sterratt & Murray, 2019)."
)
_SAMPLED = (
    "Posteriors were sampled by importance sampling or sequential Monte Carlo (Del Moral, Doucet & "
    "Jasra, 2006)."
)
_CORRELATED = (
    "Each parameter was written as a participant's level plus their effects, on its link scale. "
    "These were jointly normal in the population, with separate priors for their SDs and their "
    "correlations, each of which was uniform (Barnard, McCulloch & Meng, 2000)."
)
_INDEPENDENT = "Each of a participant's values was independent of their others in the population."
_BAYES_FACTORS = "Bayes factors are Savage-Dickey density ratios (Dickey & Lientz, 1970)."
_SPOT_CHECKED = "They were spot-checked against the exact likelihood."
_UNCHECKED = "With no likelihood, they were checked for unusual data, values and cells only."
_CONVERGENCE = "Convergence was judged as in Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021)"


def describe_model(model: Model, trials: Trials) -> str:
    """The family, formulas, responses and priors."""
    family, free = model.family, {rule.name for rule in trials.rules if not rule.expression}
    rules = "; ".join(rule.source for rule in trials.rules)
    priors = "; ".join(f"{name}: {prior}" for name, prior in model.priors.items() if name in free)
    order = listing(f"{i} = {text(label)}" for i, label in enumerate(trials.responses))
    return (
        f"The model is the {family.title} ({family.source}), with {rules}. {family.convention} The "
        f"responses are {order}. The priors, in scipy.stats' notation and cut to each parameter's "
        f"range, are {priors}."
    )


def describe_methods(used: Collection[str], neural: bool, hierarchical: bool = False) -> list[str]:
    """A sentence on each of these methods, after any on the correction of a neural likelihood."""
    kind = "neural" if neural else "exact"
    said = METHODS | ({"auto": _SAMPLED} if neural else {})
    said |= {"auto": _HIERARCHICAL} if hierarchical else {}
    first = [_CORRECTED] if neural and {*used} - {"npe"} else []
    return first + [said[name].format(kind=kind) for name in used]


def describe_fit(fit: Estimates) -> list[str]:
    """Sentences on the data, the truncation and censoring, and how the estimates were made."""
    people, window = fit._fitted_people, fit.trials.window
    used = dict.fromkeys(person.method for person in people)
    how = "Participants were fitted " + ("hierarchically." if fit.group else "separately.")
    size = (
        f"There are {len(people)}, with {sum(person.trials for person in people):,} trials in all."
    )
    words = [how, size] if len(people) > 1 else [f"There are {people[0].trials:,} trials."]
    if window.low or window.high < float("inf"):
        words.append(
            f"The likelihood was renormalised to RTs from {window.low:g} to {window.high:g} s."
        )
    if count := sum(person.slowest < float("inf") for person in fit.trials.people):
        words.append(
            f"For {count} participant{'s' * (count > 1)} whose misses or slowest trials were "
            "dropped, the likelihood was conditioned on their slowest remaining RT."
        )
    if window.go_no_go:
        words.append(
            f"The response {text(fit.trials.responses[window.withheld])} was withheld: its "
            f"probability was that of no other response by {window.deadline:g} s."
        )
    elif window.censors:
        words.append(f"Trials without a response by {window.deadline:g} s were censored.")
    neural = fit._neural or not fit.model.family.likelihood
    words += describe_methods(used, neural, bool(fit.group))
    if "npe" in used:
        words.append(_UNCHECKED if neural else _SPOT_CHECKED)
    if fit.group:
        words.append(_INDEPENDENT if fit.group.correlations is None else _CORRELATED)
        words.append(f"The population's priors are listed below. {_CONVERGENCE}: {fit.group.note}.")
        words += [_BAYES_FACTORS] * bool(fit.group.hypotheses)
    if fit._draw_count > 1:
        words.append(f"Estimates are means and central 95% intervals of {fit._draw_count:,} draws.")
    return words

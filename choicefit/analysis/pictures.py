"""Which pictures a fit has, by name."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from choicefit.analysis import rocs, tracing
from choicefit.analysis.patterns import Patterns, shown_factors
from choicefit.data.labels import key
from choicefit.errors import InputError, unknown
from choicefit.results.estimates import Estimates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PREDICTIONS = ("distributions", "quantiles", "rates", "ratings")
_POSTERIORS = {"estimates": "by_condition", "people": "by_person", "pairs": "pairs"}
KINDS = (*PREDICTIONS, "roc", "zroc", *_POSTERIORS)
_MOST_BIASES = 12


def predictions_of(fit: Estimates) -> list[str]:
    """The kinds that suit its data, the most telling first."""
    shares = "rates" if len(fit.trials.responses) == 2 else "ratings"
    return [shares, *["distributions", "quantiles"] * fit.model.family.timed]


def likely_roc(fit: Estimates, **options: Any) -> rocs.ROC:
    """Its ROC. For two responses, the factor with the most levels is taken to be the bias."""
    if len(fit.trials.responses) == 2 and "bias" not in options:
        stimulus = options.get("stimulus") or tracing.stimulus_of(fit)
        factors = shown_factors(fit.trials, fit.fitted)
        levels = factors[[x for x in factors if key(x) != key(stimulus)]].nunique()
        if len(levels := levels[levels <= _MOST_BIASES]):
            options["bias"] = levels.idxmax()
    return tracing.roc(fit, **options)


def picture(fit: Estimates, kind: str | None, participant: Any, **options: Any) -> "Figure":
    from choicefit.analysis.plots import estimates, predictions  # matplotlib takes half a second

    if (kind := kind or predictions_of(fit)[0]) not in KINDS:
        raise unknown("plot", kind, KINDS)
    if kind in _POSTERIORS:
        draw: Callable[..., Figure] = getattr(estimates, _POSTERIORS[kind])
        return draw(fit, participant, **options)
    if kind not in PREDICTIONS:
        return likely_roc(fit, **options).plot(kind, participant)
    if kind not in (*predictions_of(fit), "ratings"):
        raise InputError(f"{kind!r} does not suit these data. Try {predictions_of(fit)[0]!r}.")
    return getattr(predictions, kind)(Patterns.of(fit, participant, **options))


def plot_training(network: str | os.PathLike[str] | dict[str, Any]) -> "Figure":
    """The loss in each stage of training, from a network's file or the card from ``train``."""
    from choicefit.analysis.plots import studies

    if not isinstance(network, dict):
        try:
            network = json.loads(Path(network).with_suffix(".json").read_text("utf-8"))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the card beside {network}: {error}") from None
    return studies.training(dict(network))

"""Fast, checked Bayesian fits of models of choice, confidence and response time."""

from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from choicefit.analysis.comparison import compare
    from choicefit.analysis.convert import convert
    from choicefit.analysis.pictures import plot_training
    from choicefit.analysis.recovery import recover
    from choicefit.analysis.sbi import to_sbi
    from choicefit.analysis.simulation import simulate
    from choicefit.analysis.tracing import roc
    from choicefit.analysis.validation import validate
    from choicefit.data.history import add_previous
    from choicefit.errors import InputError
    from choicefit.families.distributions import (
        DDM,
        LBA,
        RTCON,
        SDT,
        DualProcess,
        MixtureSDT,
        Race,
        TwoHighThreshold,
    )
    from choicefit.fitting import Fit, fit, load
    from choicefit.model.custom import define_family, parameter
    from choicefit.model.model import Model
    from choicefit.model.population import Population
    from choicefit.simulators.custom import normal, uniform
    from choicefit.training.train import train

__all__ = [
    "DDM",
    "LBA",
    "RTCON",
    "SDT",
    "DualProcess",
    "Fit",
    "InputError",
    "MixtureSDT",
    "Model",
    "Population",
    "Race",
    "TwoHighThreshold",
    "add_previous",
    "compare",
    "convert",
    "define_family",
    "fit",
    "load",
    "normal",
    "parameter",
    "plot_training",
    "recover",
    "roc",
    "simulate",
    "to_sbi",
    "train",
    "uniform",
    "validate",
]

# Each name is imported when it is first used, so that ``choicefit --help`` answers at once.
_HOMES = {
    **dict.fromkeys(
        ("DDM", "LBA", "Race", "RTCON", "SDT", "DualProcess", "MixtureSDT", "TwoHighThreshold"),
        "families.distributions",
    ),
    **dict.fromkeys(("Fit", "fit", "load"), "fitting"),
    **dict.fromkeys(("define_family", "parameter"), "model.custom"),
    **dict.fromkeys(("normal", "uniform"), "simulators.custom"),
    "to_sbi": "analysis.sbi",
    "InputError": "errors",
    "Model": "model.model",
    "Population": "model.population",
    "add_previous": "data.history",
    "compare": "analysis.comparison",
    "convert": "analysis.convert",
    "plot_training": "analysis.pictures",
    "roc": "analysis.tracing",
    "recover": "analysis.recovery",
    "simulate": "analysis.simulation",
    "train": "training.train",
    "validate": "analysis.validation",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return metadata.version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

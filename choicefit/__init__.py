"""Fast, checked Bayesian fits of models of choice, confidence and response time."""

from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for type checkers, editors and the API reference, which do not run __getattr__
    from choicefit.analysis.compare import compare as compare
    from choicefit.analysis.convert import convert as convert
    from choicefit.analysis.plots.diagnostics import plot_training as plot_training
    from choicefit.analysis.recovery import recover as recover
    from choicefit.analysis.roc import roc as roc
    from choicefit.analysis.sbi import to_sbi as to_sbi
    from choicefit.analysis.simulate import simulate as simulate
    from choicefit.analysis.validate import validate as validate
    from choicefit.data.history import add_previous as add_previous
    from choicefit.errors import InputError as InputError
    from choicefit.families.distributions import DDM as DDM
    from choicefit.families.distributions import LBA as LBA
    from choicefit.families.distributions import RTCON as RTCON
    from choicefit.families.distributions import SDT as SDT
    from choicefit.families.distributions import DualProcess as DualProcess
    from choicefit.families.distributions import MixtureSDT as MixtureSDT
    from choicefit.families.distributions import Race as Race
    from choicefit.families.distributions import TwoHighThreshold as TwoHighThreshold
    from choicefit.families.simulated import LCA as LCA
    from choicefit.families.simulated import RTCON2 as RTCON2
    from choicefit.families.simulated import Levy as Levy
    from choicefit.families.time_varying import DMC as DMC
    from choicefit.families.time_varying import GDDM as GDDM
    from choicefit.families.time_varying import SSP as SSP
    from choicefit.families.time_varying import Angle as Angle
    from choicefit.fitting import Fit as Fit
    from choicefit.fitting import fit as fit
    from choicefit.fitting import load as load
    from choicefit.model.custom import define_family as define_family
    from choicefit.model.custom import parameter as parameter
    from choicefit.model.custom_diffusion import define_diffusion as define_diffusion
    from choicefit.model.model import Model as Model
    from choicefit.model.population import Population as Population
    from choicefit.simulators.custom import normal as normal
    from choicefit.simulators.custom import uniform as uniform
    from choicefit.training.train import train as train

# Each name is imported when it is first used, so that `choicefit --help` answers at once.
_MODULE_OF = {
    **dict.fromkeys(
        ("DDM", "LBA", "Race", "RTCON", "SDT", "DualProcess", "MixtureSDT", "TwoHighThreshold"),
        "families.distributions",
    ),
    **dict.fromkeys(("RTCON2", "LCA", "Levy"), "families.simulated"),
    **dict.fromkeys(("GDDM", "Angle", "DMC", "SSP"), "families.time_varying"),
    **dict.fromkeys(("Fit", "fit", "load"), "fitting"),
    **dict.fromkeys(("define_family", "parameter"), "model.custom"),
    **dict.fromkeys(("normal", "uniform"), "simulators.custom"),
    "InputError": "errors",
    "Model": "model.model",
    "Population": "model.population",
    "add_previous": "data.history",
    "compare": "analysis.compare",
    "convert": "analysis.convert",
    "define_diffusion": "model.custom_diffusion",
    "plot_training": "analysis.plots.diagnostics",
    "recover": "analysis.recovery",
    "roc": "analysis.roc",
    "simulate": "analysis.simulate",
    "to_sbi": "analysis.sbi",
    "train": "training.train",
    "validate": "analysis.validate",
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return metadata.version(__name__)
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

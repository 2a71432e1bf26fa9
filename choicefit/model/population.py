"""How people vary, in a hierarchical fit: the choices, before they have met any data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from scipy import stats

from choicefit.errors import InputError, unknown
from choicefit.families.parameter import POSITIVE
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.options import as_list
from choicefit.model.osth import appendix_a
from choicefit.model.outputs import Label
from choicefit.model.priors import Prior

PRESETS = ("osth2017",)
# The scale of the default prior on an SD, as a share of the spread of that parameter's prior.
_SD_SHARE = 0.7
# The degrees of freedom of that prior, where it has a heavy tail.
_SD_FREEDOM = 3


@dataclass(frozen=True)
class Population:
    """Pass one as ``hierarchical=`` to change how people vary.

    By default, each parameter is a person's level plus their effects, on the link scale, and all
    of these are jointly normal with a full covariance.

    Args:
        sds: Priors for the SDs between people, by parameter name, as frozen ``scipy.stats``
            distributions on the scale on which people are normal. Each serves for the parameter's
            level and for each of its effects.
        truncated: Each of a person's values is independent of their others, and normal on the
            natural scale, cut to its range. Formulas with effects or slopes keep their link.
        preset: ``"osth2017"``: truncated, with the priors of Osth et al. (2017, Appendix A).
        shared: The names of parameters that have one value for everyone, in each condition.
    """

    sds: Mapping[str, Any] = field(default_factory=dict)
    truncated: bool = False
    preset: str | None = None
    shared: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "shared", tuple(as_list(self.shared)))
        if self.preset not in (None, *PRESETS):
            raise unknown("preset", self.preset, PRESETS)
        if not isinstance(self.sds, Mapping):
            raise InputError("sds must be a dict, such as {'a': scipy.stats.halfnorm(scale=0.3)}.")
        for name in self.shared:
            if not isinstance(name, str):
                raise InputError(f"shared takes parameters' names, such as ['sv'], not {name!r}.")
            if name in self.sds:
                raise InputError(f"{name} is shared, so it has no SD. Leave it out of sds.")

    @classmethod
    def of(cls, hierarchical: Any) -> "Population | None":
        """What ``fit``'s argument asks for."""
        if isinstance(hierarchical, str):
            return cls(preset=hierarchical)
        if isinstance(hierarchical, cls):
            return hierarchical
        if hierarchical not in (True, False, None):
            raise InputError("hierarchical must be True, False, a preset's name or a Population.")
        return cls() if hierarchical else None

    @property
    def is_truncated(self) -> bool:
        return self.truncated or self.preset is not None

    @property
    def identity(self) -> list[Any]:
        """Equal for equal choices, also in another process."""
        sds = {
            name: str(Prior.of(f"the SD of {name}", x, POSITIVE)) for name, x in self.sds.items()
        }
        return [sorted(sds.items()), self.truncated, self.preset, sorted(self.shared)]

    def priors(
        self, model: Model, design: Design, label: Label, natural: bool, responses: list[Any]
    ) -> tuple[Any, Any]:
        """The priors of a coefficient's centre (None for its own) and of its SD."""
        prior = model.priors[label.parameter]
        low, high = prior.quantiles([0.1587, 0.8413])
        spread = (high - low) / 2 if natural else prior.spread
        scale = float(f"{_SD_SHARE * spread:.3g}")
        # An effect can vary far more than the level does, which a heavy tail allows. Under a log
        # link, such a tail would make the posterior mean of the population's mean infinite.
        light = self.is_truncated or prior.link.name == "log"
        centre = None
        sd = stats.halfnorm(scale=scale) if light else stats.t(_SD_FREEDOM, scale=scale)
        if self.preset and natural:
            centre, sd = appendix_a(design, label, responses) or (centre, sd)
        return centre, self.sds.get(label.parameter, sd)

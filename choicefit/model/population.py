"""How people vary, in a hierarchical fit: the choices, before they have met any data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from scipy import stats

from choicefit.errors import InputError, unknown
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.osth import appendix_a
from choicefit.model.outputs import Label

PRESETS = ("osth2017",)
# The scale of the default prior on an SD, as a share of the spread of that parameter's prior.
_SD_SHARE = 0.7


@dataclass(frozen=True)
class Population:
    """Pass one as ``hierarchical=`` to change how people vary.

    Args:
        sds: Priors for the SDs between people, by parameter name, as frozen ``scipy.stats``
            distributions on the scale on which people are normal.
        truncated: People are normal on the natural scale, cut to each parameter's range, and not
            on the link scale. Formulas with effects or slopes within a person keep their link.
        preset: ``"osth2017"``: truncated, with the priors of Osth et al. (2017, Appendix A).
    """

    sds: Mapping[str, Any] = field(default_factory=dict)
    truncated: bool = False
    preset: str | None = None

    def __post_init__(self) -> None:
        if self.preset not in (None, *PRESETS):
            raise unknown("preset", self.preset, PRESETS)
        if not isinstance(self.sds, Mapping):
            raise InputError("sds must be a dict, such as {'a': scipy.stats.halfnorm(scale=0.3)}.")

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

    def priors(
        self, model: Model, design: Design, label: Label, natural: bool, responses: list[Any]
    ) -> tuple[Any, Any]:
        """The priors of a coefficient's centre (None for its own) and of its SD."""
        prior = model.priors[label.parameter]
        low, high = prior.quantiles([0.1587, 0.8413])
        spread = (high - low) / 2 if natural else prior.spread
        centre, sd = None, stats.halfnorm(scale=float(f"{_SD_SHARE * spread:.3g}"))
        if self.preset and natural:
            centre, sd = appendix_a(design, label, responses) or (centre, sd)
        return centre, self.sds.get(label.parameter, sd)

"""How people vary in a hierarchical fit, and the priors of Osth et al. (2017, Appendix A)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from choicefit.data.labels import key, pairs_of
from choicefit.data.options import as_list
from choicefit.errors import InputError, unknown
from choicefit.families.parameter import ACCUMULATOR, CRITERION, POSITIVE
from choicefit.model.design import Design
from choicefit.model.model import Model
from choicefit.model.outputs import Label
from choicefit.model.priors import Prior

# (mean, SD, rate), by family and name. The paper gives the LBA no separate t0 or st prior.
_SHARED = {"t0": (0.5, 0.5, 3), "st": (0.25, 0.25, 3), "tau": (1, 1, 1)}
_FAMILIES: dict[str, dict[str, tuple[float, float, float]]] = {
    "ddm": {"z": (0.5, 0.5, 3), "sz": (0.5, 0.5, 3), "a": (2, 2, 1), "sv": (1, 1, 1)}
    | {"v": (2, 2, 1), "v lure": (-2, 2, 1)},
    "lba": {"A": (0.5, 0.5, 3), "B": (0.5, 0.5, 3), "sv": (0.5, 0.5, 1)}
    | {"v": (0.75, 0.75, 3), "v lure": (0.25, 0.75, 3)},
    "sdt": {"sd": (1, 1, 1), "sc": (0.5, 1.5, 1), "c": (0.5, 1, 1)}
    | {"mu": (1.5, 1.5, 1), "mu lure": (0, 1, 1)},
}
_LURES = ("lure", "new")

PRESETS = ("osth2017",)
# The scale of the default prior on an SD, as a share of the spread of that parameter's prior.
_SD_SHARE = 0.7
# The degrees of freedom of that prior, where it has a heavy tail.
_SD_FREEDOM = 3


def _is_lure(design: Design, label: Label, responses: list[Any]) -> bool:
    lures = {*_LURES, key(responses[0])} if len(responses) == 2 else {*_LURES}
    columns = [c for c in design.table if c not in design.family.element_names]
    if not any(key(x) in lures for c in columns for x in design.table[c].unique()):
        raise InputError(
            "The preset has different priors for lures and targets. Label the lures 'lure' or "
            "'new', or as response 0, in a column that the formulas use."
        )
    return any(key(x) in lures for c, x in pairs_of(label.condition).items() if c != ACCUMULATOR)


def _criterion_mean(design: Design, label: Label) -> float:
    """From 0 to 1 over a scale's criteria, and from 1 to 0 as the share of targets rises."""
    parts, count = pairs_of(label.condition), design.family.responses - 1
    if count > 1 and CRITERION in parts:
        return (int(parts[CRITERION]) - 1) / (count - 1)
    for column in (c for c in parts if c != CRITERION and design.table[c].dtype.kind == "f"):
        levels = np.unique(design.table[column])
        return float(np.interp(float(parts[column]), levels, np.linspace(1, 0, levels.size)))
    return 0.5


def appendix_a(design: Design, label: Label, responses: list[Any]) -> tuple[Any, Any] | None:
    """The priors of a value's centre and SD, if the paper has any. `sv_lure` counts as `sv`."""
    if design.family.name not in _FAMILIES:
        raise InputError("The preset osth2017 has priors for the families ddm, lba and sdt only.")
    known, name = _SHARED | _FAMILIES[design.family.name], label.parameter.partition("_")[0]
    if f"{name} lure" in known and _is_lure(design, label, responses):
        name += " lure"
    if name not in known:
        return None
    mean, sd, rate = known[name]
    mean = _criterion_mean(design, label) if name == "c" else mean
    return stats.norm(mean, sd), stats.expon(scale=1 / rate)


@dataclass(frozen=True)
class Population:
    """Pass one as `hierarchical=` to change how people vary.

    By default, each parameter is a person's level plus their effects, on the link scale, and all
    of these are jointly normal with a full covariance.

    Args:
        sds: Priors for the SDs between people, by parameter name, as frozen `scipy.stats`
            distributions on the scale on which people are normal. Each serves for the parameter's
            level and for each of its effects.
        truncated: Each of a person's values is independent of their others, and normal on the
            natural scale, cut to its range. Formulas with effects or slopes keep their link.
        preset: `"osth2017"`: truncated, with the priors of Osth et al. (2017, Appendix A).
        shared: The names of parameters that have one value for everyone, in each condition.

    Raises:
        InputError: If the preset is unknown, or a parameter is both shared and given an SD.

    Examples:
        >>> import choicefit as cf
        >>> population = cf.Population(sds={"a": "expon(0, 0.2)"}, shared=["sv"])
        >>> population.shared
        ('sv',)

        `cf.fit(model, data, participant="id", hierarchical=population)` then uses it.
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
        """The population that `fit`'s argument asks for.

        Args:
            hierarchical: True, False, None, a preset's name or a population.

        Returns:
            The population, or None if people are to be fitted separately.

        Examples:
            >>> import choicefit as cf
            >>> cf.Population.of("osth2017").preset, cf.Population.of(False)
            ('osth2017', None)
        """
        if isinstance(hierarchical, str):
            return cls(preset=hierarchical)
        if isinstance(hierarchical, cls):
            return hierarchical
        if hierarchical not in (True, False, None):
            raise InputError("hierarchical must be True, False, a preset's name or a Population.")
        return cls() if hierarchical else None

    @property
    def is_truncated(self) -> bool:
        """Whether a person's values are independent truncated normals, as a preset implies too.

        Examples:
            >>> import choicefit as cf
            >>> cf.Population(preset="osth2017").is_truncated
            True
        """
        return self.truncated or self.preset is not None

    @property
    def identity(self) -> list[Any]:
        """The choices as plain values, by which a checkpoint is matched to its fit.

        Examples:
            >>> import choicefit as cf
            >>> cf.Population(shared=["z", "sv"]).identity
            [[], False, None, ['sv', 'z']]
        """
        sds = {
            name: str(Prior.of(f"the SD of {name}", x, POSITIVE)) for name, x in self.sds.items()
        }
        return [sorted(sds.items()), self.truncated, self.preset, sorted(self.shared)]


def group_priors(
    population: Population,
    model: Model,
    design: Design,
    label: Label,
    natural: bool,
    responses: list[Any],
) -> tuple[Any, Any]:
    """The priors of a coefficient's centre (None for the model's) and of its SD.

    `natural` says that people are normal on the natural scale, and not on that of the link.
    """
    prior = model.priors[label.parameter]
    low, high = prior.quantiles([0.1587, 0.8413])
    spread = (high - low) / 2 if natural else prior.spread
    scale = float(f"{_SD_SHARE * spread:.3g}")
    # An effect can vary far more than the level does, which a heavy tail allows. Under a log
    # link, such a tail would make the posterior mean of the population's mean infinite.
    light = population.is_truncated or prior.link.name == "log"
    centre = None
    sd = stats.halfnorm(scale=scale) if light else stats.t(_SD_FREEDOM, scale=scale)
    if population.preset and natural:
        centre, sd = appendix_a(design, label, responses) or (centre, sd)
    return centre, population.sds.get(label.parameter, sd)

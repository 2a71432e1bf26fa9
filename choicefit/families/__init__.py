"""One short declaration for each family, and the registry of them all."""

from choicefit.errors import unknown
from choicefit.families import accumulators, ddm, diffusions, lca, levy, ratings, rtcon, rtcon2
from choicefit.families.family import FAMILIES, Family

_BUILT_IN = (
    ddm.FAMILY,
    diffusions.GDDM,
    diffusions.ANGLE,
    diffusions.DMC,
    diffusions.SSP,
    accumulators.LBA,
    accumulators.RACE,
    rtcon.FAMILY,
    rtcon2.FAMILY,
    lca.FAMILY,
    levy.FAMILY,
    ratings.SDT,
    ratings.DUAL_PROCESS,
    ratings.MIXTURE,
    ratings.TWO_HIGH_THRESHOLD,
)
FAMILIES.update({family.name: family for family in _BUILT_IN})


def get_family(family: str | Family) -> Family:
    """The family with this name, or the family itself."""
    if isinstance(family, Family):
        return family
    name = str(family).strip().lower()
    if name not in FAMILIES:
        raise unknown("family", family, FAMILIES)
    return FAMILIES[name]

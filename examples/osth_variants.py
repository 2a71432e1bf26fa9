"""The model variants in Tables 2 and 6 of Osth, Bora, Dennis and Heathcote (2017), as formulas.

Usage: python examples/osth_variants.py, which prints them.

Columns: ``item`` is lure or target; for Table 6, ``strength`` is lure, weak or strong. ``emphasis``
is speed or accuracy, ``frequency`` high or low, and ``rate`` the percentage of targets. Unlike the
paper's, the models with RTs estimate ``lapse``; add "lapse = 0" to leave it out.
"""

from itertools import product

from scipy import stats

import choicefit as cf

RESPONSES = ["new", "old"]
PRIORS = {
    "sv_lure": stats.halfnorm(scale=1.5),
    "tau": stats.lognorm(0.5),
    "sz_base": stats.beta(1, 2),
    "B_base": stats.gamma(2, scale=0.3),
    "B_shift": stats.halfnorm(scale=0.2),
}


def model(family: str, formulas: list[str], tau: str | None) -> cf.Model:
    """``tau`` is what the targets' SD, relative to the lures', varies by. None makes them equal."""
    if tau and family == "sdt":
        formulas = [*formulas, f"sd ~ {tau}", "sd[item=lure] = 1"]
    elif tau:
        formulas = [*formulas, "sv = sv_lure * tau", f"tau ~ {tau}", "tau[item=lure] = 1"]
    return cf.Model(
        family,
        *formulas,
        responses=RESPONSES,
        priors={name: prior for name, prior in PRIORS.items() if name in " ".join(formulas)},
        drift_sum=1 if family == "lba" else None,
    )


def table_2() -> dict[str, cf.Model]:
    """Experiment 1. Fit SDT with ``confidence=``, for the second stage of each response."""
    cells = "item * emphasis * frequency"
    sdt = [f"mu ~ {cells}", "mu[item=lure, frequency=high] = 0", "c ~ emphasis"]
    ddm = [f"v ~ {cells}", *(f"{name} ~ emphasis" for name in ("z", "a", "t0", "st"))]
    lba = [f"v ~ {cells}", "B ~ emphasis", "t0 ~ emphasis"]
    bases = {
        "SDT FC": sdt,
        "SDT CV": [*sdt, "sc ~ emphasis"],
        "DDM FSP": ddm,
        "DDM SPV": [*ddm, "sz = sz_base * a[emphasis=speed] / a"],
        "LBA FSP": [*lba, "A = 0"],
        "LBA SPV": [*lba, "A ~ emphasis"],
    }
    taus = {"EV": None, "UEV": "1", "tau~E": "emphasis", "tau~F": "frequency"}
    taus["tau~E,F"] = "emphasis * frequency"
    return {
        f"{base} {name}": model(base[:3].lower(), bases[base], taus[name])
        for base, name in product(bases, taus)
    }


def table_6(strength: str = "strength") -> dict[str, cf.Model]:
    """Binary ROCs. Where all targets are alike, pass ``"item"``."""
    ddm, lba = [f"v ~ {strength}", "z ~ C(rate)"], [f"v ~ {strength}"]
    # Equations 2 and 3: the thresholds move apart, and keep their mean.
    side = "((rate < 50) - (rate > 50)) * (2 * (accumulator == 'old') - 1)"
    shifts = [f"B = B_base + B_shift * {side}", "B_base ~ accumulator"]
    shifts += ["B_shift ~ C(rate)", "B_shift[rate=50] = 0"]
    bases = {
        "SDT": [f"mu ~ {strength}", f"mu[{strength}=lure] = 0", "c ~ C(rate)"],
        "DDM FSP-FB": ddm,
        "DDM SPV-FB": [*ddm, "sz ~ 1"],
        "DDM FSP-VB": [*ddm, "a ~ C(rate)"],
        "DDM SPV-VB": [*ddm, "a ~ C(rate)", "sz = sz_base * a[rate=50] / a"],
        "LBA FSP-FB": [*lba, *shifts, "A = 0"],
        "LBA SPV-FB": [*lba, *shifts],
        "LBA FSP-VB": [*lba, "B ~ C(rate)", "A = 0"],
        "LBA SPV-VB": [*lba, "B ~ C(rate)"],
    }
    taus = {"EV": None, "UEV": "1"} | ({"tau~S": strength} if strength != "item" else {})
    return {
        f"{base} {name}": model(base[:3].lower(), bases[base], taus[name])
        for base, name in product(bases, taus)
    }


if __name__ == "__main__":
    for title, variants in (("Table 2", table_2()), ("Table 6", table_6())):
        for name, variant in variants.items():
            print(f"{title}, {name}:", "; ".join(formula.source for formula in variant.formulas))

"""What drift variability does to RT quantiles, as in Figure 3 of Osth et al. (2017).

Usage: python examples/osth_figure_3.py [FILE.png]

The parameters are those of the figure's caption. The ranges of sv are ours.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import choicefit as cf

LEVELS, TRIALS = [0.1, 0.5, 0.9], 400_000
MODELS = {
    "DDM": ((0.5, 1.5, 3.0), 3.0, lambda v, sv: cf.DDM(v, 1.5, 0.5, 0.4, sv, sz=0.1, st=0.1)),
    "LBA": ((0.6, 0.7, 0.8), 0.6, lambda v, sv: cf.LBA([1 - v, v], 0.2, 0.4, 0.4, sv)),
    "Race": ((0.5, 1.5, 3.0), 3.0, lambda v, sv: cf.Race([3.5 - v, v], 0.15, 1.35, 0.4, sv)),
}


def quantiles(name: str, v: float) -> tuple[np.ndarray, np.ndarray]:
    """The values of sv, and RT quantiles (sv, response, level). Response 1 is the correct one."""
    _, most, make = MODELS[name]
    spreads, found = np.linspace(most / 6, most, 8), []
    for sv in spreads:
        sample = make(v, sv).sample(TRIALS, seed=1)
        own = [sample.rt[sample.response == response] for response in (0, 1)]
        found.append([np.quantile(x, LEVELS) if x.size > 200 else [np.nan] * 3 for x in own])
    return spreads, np.array(found)


def figure() -> Figure:
    result = Figure((8, 9), layout="constrained")
    for row, (name, (drifts, _, _)) in zip(
        result.subplots(3, 2, sharey="row"), MODELS.items(), strict=True
    ):
        for v, style in zip(drifts, ("o-", "s--", "^:"), strict=True):
            spreads, found = quantiles(name, v)
            for axes, response in zip(row, (1, 0), strict=True):
                lines = axes.plot(spreads, found[:, response], style, color="k", markersize=4)
                lines[0].set_label(f"v = {v}")
                axes.set(title=f"{name}, {('errors', 'correct')[response]}", xlabel="sv (1/s)")
        row[0].set_ylabel("RT (s): .1, .5 and .9 quantiles")
        row[0].legend()
    return result


if __name__ == "__main__":
    figure().savefig(sys.argv[1] if sys.argv[1:] else "figure_3.png", dpi=100)

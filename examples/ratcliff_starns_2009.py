"""Ratcliff and Starns (2009), reproduced from the values in their Tables 1, 2 and 5.

Usage: python examples/ratcliff_starns_2009.py [--people N] [--out FOLDER]

Each result is printed beside the paper's. docs/rtcon.md says where they differ.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special, stats

import choicefit as cf

RATINGS, LEVELS = np.arange(6), {"q10": 0.1, "q30": 0.3, "q50": 0.5, "q70": 0.7, "q90": 0.9}
ONE = {"t0": 0.543, "st": 0.248, "sigma": 0.186, "k": 0.29, "scale": 0.1, "d_range": 1.13}
ONE |= {"c": [-1.01, -0.19, 0.44, 1.41, 2.30], "d": [2.44, 2.32, 2.35, 2.77, 2.25, 2.34]}
ITEMS = {
    "HF new": (0, 0.62),
    "HF old": (1.08, 0.95),
    "LF new": (-0.47, 0.44),
    "LF old": (1.7, 1.13),
}
TWO = {"t0": 0.569, "st": 0.252, "sigma": 0.194, "k": 0.17, "scale": 0.061, "d_range": 0.11}
TWO |= {"c": [-1.12, -0.16, 0.66, 1.54, 2.70]}
EMPHASES = {
    "speed": [2.86, 1.95, 2.24, 2.66, 2.01, 2.65],
    "accuracy": [4.32, 3.31, 3.59, 4.14, 3.74, 3.88],
}
AFTER_OLD_MINUS_AFTER_NEW = np.array([0.116, 0.004, 0.108, -0.110, -0.072, -0.198])
MODEL = cf.Model("rtcon", "mu ~ item", "sd ~ item", "lapse = 0", responses=list(RATINGS))


def show(title: str, rows: list[dict]) -> None:
    print(f"\n{title}\n{pd.DataFrame(rows).round(3).to_string(index=False)}", flush=True)


def proportions(match: tuple[float, float], values: dict) -> np.ndarray:
    return cf.RTCON(*match, **values).cdf(RATINGS, np.inf)


def z_roc(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The z scores of the false-alarm and hit rates."""
    return special.ndtri(1 - np.cumsum([new, old], axis=1)[:, :-1])


def line(new: np.ndarray, old: np.ndarray) -> dict[str, float]:
    return dict(zip(("slope", "intercept"), np.polyfit(*z_roc(new, old), 1), strict=True))


def figure_4(out: Path) -> None:
    """The paper's text gives these patterns but not their values, so we chose values to match."""
    flat, rising = [2.4] * 6, np.linspace(2.05, 2.75, 6)
    panels = {
        "A: equal criteria": (1.3, 0.6, flat),
        "B: rising criteria": (1.3, 0.6, rising),
        "C: rising, stronger old": (2.0, 0.6, rising),
        "D: old SD doubled": (1.3, 1.2, flat),
        "E: high middle criteria": (1.3, 0.6, [2.1, 2.4, 2.6, 2.6, 2.4, 2.1]),
        "F: low middle criteria": (1.3, 0.6, [3.2, 2.4, 1.7, 1.7, 2.4, 3.2]),
    }
    papers = ["slope 1", "slope 0.84", "slope 0.59", "slope over the SD ratio", "inverted U", "U"]
    figure, rows = Figure((9, 6), layout="constrained"), []
    grid = figure.subplots(2, 3, sharex=True, sharey=True).flat
    for axes, paper, (name, (mu, sd, d)) in zip(grid, papers, panels.items(), strict=True):
        values = ONE | {"c": np.linspace(-1, 2.3, 5), "d": d}
        pair = proportions((0, 0.6), values), proportions((mu, sd), values)
        found, (x, y) = line(*pair), z_roc(*pair)
        rows.append({"panel": name, **found, "curvature": np.polyfit(x, y, 2)[0], "paper": paper})
        axes.plot(x, found["intercept"] + found["slope"] * x, color="0.7")
        axes.plot(x, y, "o-", color="#0072B2")
        axes.set_title(f"{name}\nslope {found['slope']:.2f}", fontsize=10)
    figure.supxlabel("z(false-alarm rate)")
    figure.supylabel("z(hit rate)")
    figure.savefig(out / "figure_4.png", dpi=90)
    show("Figure 4: decision criteria alone change the zROC", rows)


def slopes() -> None:
    rows = []
    for words, paper in (("HF", 0.92), ("LF", 0.86)):
        new, old = ITEMS[f"{words} new"], ITEMS[f"{words} old"]
        slope = line(proportions(new, ONE), proportions(old, ONE))["slope"]
        rows.append({"words": words, "SD ratio": new[1] / old[1], "slope": slope, "paper": paper})
    show("Experiment 1: the slope is not the ratio of the SDs", rows)


def speed_and_accuracy() -> None:
    rows = []
    for (emphasis, d), paper in zip(EMPHASES.items(), (0.622, 0.773), strict=True):
        matches, values = [(0, 0.84), (2.11, 1.12)], TWO | {"d": d}
        rt = np.mean([cf.RTCON(*x, **values).sample(200_000, 1).rt for x in matches])
        found = line(*(proportions(x, values) for x in matches))
        rows.append({"emphasis": emphasis, **found, "mean RT": rt, "paper's mean RT": paper})
    show("Experiment 2 (the paper's data: slopes average 0.87, intercepts differ by 30%)", rows)


def sequential_effect() -> None:
    rows = []
    for previous, sign, paper in (("old", 0.5, 0.92), ("new", -0.5, 0.83)):
        values = ONE | {"d": ONE["d"] + sign * AFTER_OLD_MINUS_AFTER_NEW}
        each = np.reshape([proportions(x, values) for x in ITEMS.values()], (2, 2, 6))
        rows.append({"previous": previous, "slope": line(*each.mean(0))["slope"], "paper": paper})
    show("The slope follows the previous response", rows)


def table_of(cells: dict[str, list[cf.RTCON]], trials: int) -> pd.DataFrame:
    """Proportions and RT quantiles, with each item's trials shared among its distributions."""
    rng, frames = np.random.default_rng(1), []
    for item, parts in cells.items():
        samples = [part.sample(trials // len(parts), rng) for part in parts]
        columns = {k: np.concatenate([vars(s)[k] for s in samples]) for k in ("response", "rt")}
        frames.append(pd.DataFrame({"item": item, **columns}))
    rt = pd.concat(frames).groupby(["item", "response"])["rt"]
    quantiles = {name: rt.quantile(level) for name, level in LEVELS.items()}
    return pd.DataFrame({"proportion": rt.size() / trials, **quantiles})


def mimicry() -> None:
    """Other shapes of variability across trials, with the same SDs, fitted by the usual model."""
    uniforms, bell = stats.qmc.Sobol(8, rng=1).random(4096), stats.truncnorm(-2.5, 2.5)
    ranges = bell.ppf(uniforms[:, 1:]) / bell.std() / np.sqrt(12) * np.r_[ONE["st"], [1.13] * 6]
    timing = [
        {"t0": ONE["t0"] + x[0], "st": 0, "d": ONE["d"] + x[1:], "d_range": 0} for x in ranges
    ]
    other = {}
    for item, (mu, sd) in ITEMS.items():
        matches = stats.laplace(mu, sd / np.sqrt(2)).ppf(uniforms[:, 0])
        other[item] = [cf.RTCON(m, 0, **ONE | x) for m, x in zip(matches, timing, strict=True)]
    data = table_of(other, 2**19)
    options = {"count": "proportion", "quantiles": list(LEVELS), "method": "chi2"}
    fit = cf.fit(MODEL, data.reset_index(), **options, seed=1, quiet=True)
    found = fit.draws().drop(columns="participant").iloc[0]
    shared = {
        name: found.filter(regex=rf"^{name}(\[|$)").squeeze() for name in ONE.keys() - {"scale"}
    }
    fitted = {
        item: [cf.RTCON(found.get(f"mu[item={item}]", 0), found[f"sd[item={item}]"], **shared)]
        for item in ITEMS
    }
    misses = (table_of(fitted, 2**19) - data).abs()
    shares, times = 100 * misses.pop("proportion").to_numpy(), 1000 * misses.to_numpy()
    rows = [
        {"miss": "proportion, %", "largest": shares.max(), "mean": shares.mean(), "paper": "2, <1"},
        {"miss": "quantile, ms", "largest": times.max(), "mean": times.mean(), "paper": "27, 6"},
    ]
    show("Mimicry of truncated-normal times and criteria, and a double-exponential match", rows)


def recovery(people: int) -> None:
    rng, frames = np.random.default_rng(1), []
    for person in range(people):
        for item, match in ITEMS.items():
            sample = cf.RTCON(*match, **ONE).sample(900, rng)
            frames.append(pd.DataFrame({"id": person, "item": item, **vars(sample)}))
    fit = cf.fit(MODEL, pd.concat(frames), participant="id", draws=1000, seed=1)
    truths = {(name, ""): value for name, value in ONE.items()}
    truths |= {("c", f"criterion={i}"): x for i, x in enumerate(ONE["c"], 1)}
    truths |= {("d", f"accumulator={i}"): x for i, x in enumerate(ONE["d"])}
    for item, (mu, sd) in ITEMS.items():
        truths |= {("mu", f"item={item}"): mu, ("sd", f"item={item}"): sd}
    table = fit.summary().set_index(["parameter", "condition"])
    table["truth"] = [truths[label] for label in table.index]
    table["covered"] = table["truth"].between(table["lower"], table["upper"])
    groups = table.groupby(level=[0, 1], sort=False)
    means = groups[["truth", "mean", "sd", "covered"]].mean().assign(scatter=groups["mean"].std())
    show("Recovery from 4 × 900 trials a person", means.reset_index().to_dict("records"))
    print(f"95% intervals cover {table['covered'].mean():.1%} of the true values. {fit.verdict}")
    print(f"Mean chi-square {fit.goodness_of_fit()['chi2'].mean():.1f}; the paper's is 120.5.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=50, help="in the recovery study")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for figure_4.png")
    given = parser.parse_args()
    figure_4(given.out)
    slopes()
    speed_and_accuracy()
    sequential_effect()
    mimicry()
    recovery(given.people)

"""RTCON for every person in a recognition experiment with six ratings and a 3 s deadline.

Usage: python examples/schwartz_2005.py FILE [--people N] [--out FOLDER]

The data (CC BY 4.0) are from the repository pennmem/CMR-IA, and probably those of Schwartz, Howard,
Jing and Kahana (2005). FILE needs the columns subject, category, confidence and rt (ms).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

import choicefit as cf

DEADLINE, LEVELS, FEWEST = 3.0, [0.1, 0.5, 0.9], 10
CELL = ["subject", "category", "confidence"]
SHARED = ["c", "d", "d_range", "sigma", "k", "t0", "st", "lapse"]


def predicted_trials(fit: cf.Fit) -> pd.DataFrame:
    """Trials simulated from 40 of each person's draws, without those that miss the deadline."""
    rng, frames = np.random.default_rng(1), []
    for _, draw in fit.draws().query("draw < 40").iterrows():
        shared = {name: draw.filter(regex=rf"^{name}(\[|$)").squeeze() for name in SHARED}
        for category in ("_NEW_", "_OLD_"):
            mu, sd = (draw.get(f"{name}[category={category}]", 0.0) for name in ("mu", "sd"))
            sample = cf.RTCON(mu, sd, **shared).sample(400, rng)
            cell = draw["participant"], category, sample.response + 1
            frames.append(pd.DataFrame(dict(zip(CELL, cell, strict=True)) | {"rt": sample.rt}))
    return pd.concat(frames).query(f"rt <= {DEADLINE}")


def summarised(trials: pd.DataFrame) -> pd.DataFrame:
    """Each rating's proportion, and its RT quantiles where it has enough trials."""
    rt = trials.groupby(CELL)["rt"]
    counts = rt.size().unstack(fill_value=0)
    shares = counts.div(counts.sum(axis=1), axis=0).stack().rename("proportion")
    return shares.to_frame().join(rt.quantile(LEVELS).unstack()[rt.size() >= FEWEST])


def overlay(seen: pd.DataFrame, predicted: pd.DataFrame, title: str) -> Figure:
    figure = Figure((7, 5.5), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey="row")
    for (top, bottom), category in zip(grid.T, ("_NEW_", "_OLD_"), strict=True):
        for table, style in ((seen, "ok"), (predicted, "-xC0")):
            means = table.xs(category, level="category").groupby("confidence").mean()
            top.plot(means["proportion"], style, label="data" if table is seen else "RTCON")
            bottom.plot(means[LEVELS], style)
        top.set_title(f"{category.strip('_').capitalize()} items")
        bottom.set_xlabel("Rating, from sure new to sure old")
    grid[0, 0].set(ylabel="Proportion", ylim=0)
    grid[1, 0].set_ylabel("RT (s): .1, .5 and .9 quantiles")
    grid[0, 0].legend()
    figure.suptitle(title)
    return figure


def main(file: Path, people: int | None, out: Path) -> None:
    data = pd.read_csv(file)
    data = data[data["subject"].isin(data["subject"].unique()[:people])]
    model = cf.Model("rtcon", "mu ~ category", "sd ~ category", responses=[1, 2, 3, 4, 5, 6])
    options = {"response": "confidence", "participant": "subject", "missing": 0}
    fit = cf.fit(model, data, **options, deadline=DEADLINE, seed=1)
    fit.summary().to_csv(out / "summary.csv", index=False)
    fit.checks.merge(fit.goodness_of_fit()).to_csv(out / "checks.csv", index=False)
    sds = fit.draws().set_index("participant").filter(like="sd[").set_axis(["new", "old"], axis=1)
    ratio = (sds["new"] / sds["old"]).groupby("participant")
    sds = sds.groupby("participant").mean().assign(ratio=ratio.mean(), upper=ratio.quantile(0.975))
    print(sds.round(2).to_string(), sds.describe().round(2), fit.verdict, sep="\n\n")
    print(f"Old items surely vary more (95% interval) for {(sds['upper'] < 1).sum()} people.")

    seen = summarised(
        data.assign(rt=data["rt"] / 1000).query(f"confidence > 0 and rt <= {DEADLINE}")
    )
    predicted = summarised(predicted_trials(fit)).reindex_like(seen).where(seen.notna())
    overlay(seen, predicted, f"Mean of {len(sds)} people").savefig(out / "mean.png", dpi=90)
    with PdfPages(out / "people.pdf") as pages:
        for who in sds.index:
            pages.savefig(overlay(seen.loc[[who]], predicted.loc[[who]], f"Subject {who}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--people", type=int, help="how many, from the first; default: all")
    parser.add_argument("--out", type=Path, default=Path(), help="a folder for tables and plots")
    main(**vars(parser.parse_args()))

"""Osth et al.'s (2017) binary-ROC model table, for Experiment 1 of Malejka and Bröder (2019).

Usage: python examples/osth_binary_roc.py FILE [--only TEXT ...] [--out FOLDER]

These are not the paper's data, so these are not its numbers. All targets are alike here, which
leaves 18 of the 27 variants. Fits are saved in the folder, and a second run goes on from there.
"""

import argparse
from pathlib import Path

import pandas as pd

import choicefit as cf

from osth_variants import table_6


def main(file: Path, only: list[str], out: Path) -> None:
    data = pd.read_csv(file).rename(columns={"BaseRate": "rate"})
    data["item"] = data["Stimulus"].map({"new": "lure", "old": "target"})
    fits: dict[bool, dict[str, Path]] = {False: {}, True: {}}
    for name, model in table_6("item").items():
        if all(text in name for text in only):
            path = fits[model.family.timed][name] = out / f"{name}.nc"
            if not path.exists():
                how = {"participant": "Subject", "rt_range": (0.25, 3), "seed": 1, "quiet": True}
                progress = path.with_suffix(".progress")
                cf.fit(model, data, hierarchical=True, progress=progress, **how).save(path)
                progress.unlink()
            print(name, cf.load(path).verdict, flush=True)
    # SDT sees no RTs, so it has a table of its own.
    for table in (cf.compare(own) for own in fits.values() if len(own) > 1):
        columns = ["model", "waic_diff", "waic_diff_se_people", "p_waic", "ok"]
        print("", table[columns].round(1).to_string(index=False), table.verdict, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", nargs="+", default=[], help="variants whose names have all this")
    parser.add_argument("--out", type=Path, default=Path("binary_roc"))
    main(**vars(parser.parse_args()))

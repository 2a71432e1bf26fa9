"""The lure-to-target SD ratio by SDT, the DDM and the LBA, in two-stage recognition.

Usage: python examples/osth_sd_ratio.py FILE

This is the question of Osth et al. (2017), asked of other data: PEERS (Kahana et al.; OpenNeuro
ds004395, CC0). FILE needs subject, stimulus, recog_resp, recog_conf and rt_resp (ms).
"""

import sys

import pandas as pd

import choicefit as cf

from osth_variants import model

FORMULAS = {"sdt": ["mu ~ item", "mu[item=lure] = 0", "sc ~ 1"], "ddm": ["v ~ item"]}
FORMULAS["lba"] = FORMULAS["ddm"]


def main(file: str) -> None:
    data = pd.read_csv(file).query("recog_resp in (0, 1) and 1 <= recog_conf <= 5")
    data = data.assign(item=data["stimulus"], response=data["recog_resp"].map({0: "new", 1: "old"}))
    how = {
        "participant": "subject",
        "rt": "rt_resp",
        "rt_range": (0.3, 8),
        "seed": 1,
        "quiet": True,
    }
    for family, formulas in FORMULAS.items():
        second_stage, spread = ("recog_conf", "sd") if family == "sdt" else (None, "sv")
        fit = cf.fit(
            model(family, formulas, "1"), data, confidence=second_stage, hierarchical=True, **how
        )
        fit = fit.derive(f"ratio = {spread}[item=lure] / {spread}[item=target]")
        ratio = fit.group_summary().query("parameter == 'ratio' and statistic == 'mean'").iloc[0]
        print(
            f"{family}: {ratio['mean']:.2f} ({ratio.lower:.2f} to {ratio.upper:.2f}).", fit.verdict
        )


if __name__ == "__main__":
    main(sys.argv[1])

"""Which model recovers a known ratio of SDs? After the numerosity check of Osth et al. (2017).

Usage: python examples/osth_numerosity.py [PEOPLE]

The paper used Starns's (2014) participants. Here they are simulated, by a DDM whose drift follows
the number of dots, so the DDM has the advantage. These are not the paper's numbers.
"""

import sys

import numpy as np
import pandas as pd

import choicefit as cf

TRIALS = 450
MEANS = {"low": 40, "weak": 55, "strong": 62}
EXPERIMENTS = {"equal": (8, 8, 8), "unequal": (8, 8, 14)}
"""The SD of the number of dots, for each of ``MEANS``."""


def experiment(sds: tuple[float, ...], people: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    gain = rng.lognormal(np.log(0.14), 0.2, people)
    truths = {
        "a": rng.lognormal(0.35, 0.15, people),
        "t0": rng.lognormal(-1, 0.1, people),
        "st": 0.1,
    }
    for (name, mean), sd in zip(MEANS.items(), sds, strict=True):
        truths |= {f"v[dots={name}]": gain * (mean - 50), f"sv[dots={name}]": gain * sd}
    model = cf.Model("ddm", "v ~ dots", "sv ~ dots", responses=["few", "many"])
    return cf.simulate(model, pd.DataFrame(truths), {"dots": list(MEANS)}, trials=TRIALS, seed=1)


def main(people: int = 20) -> None:
    for name, sds in EXPERIMENTS.items():
        data, rows = experiment(sds, people), []
        for family, drift_sum in (("ddm", None), ("lba", 1)):
            model = cf.Model(family, "v ~ dots", "sv ~ dots", "lapse = 0.001", drift_sum=drift_sum)
            fit = cf.fit(
                model, data, participant="participant", hierarchical=True, seed=1, quiet=True
            )
            table = fit.derive("ratio = sv[dots=low] / sv").group_summary()
            rows.append(
                table.query("parameter == 'ratio' and statistic == 'mean'").assign(
                    model=family, ok=fit.ok
                )
            )
        table = pd.concat(rows)[["model", "condition", "mean", "lower", "upper", "ok"]]
        truth = {f"dots={x}": sds[0] / sd for x, sd in zip(MEANS, sds, strict=True)}
        table.insert(2, "truth", table["condition"].map(truth))
        print(f"\n{name.capitalize()} variance", table.round(2).to_string(index=False), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""A model of your own: a diffusion whose boundaries collapse, and which has no likelihood here.

Usage: python examples/collapsing_ddm.py FOLDER [--minutes M] [--people N]

It trains the family's networks, unless FOLDER has them, then fits one simulated person and runs a
recovery study. The command can use the same file: choicefit fit ... --family collapsing_ddm.py
"""

import argparse
import math
from pathlib import Path

import choicefit as cf

STEP = 0.005


def decide(rng, p):
    v, a, z, collapse = p
    x, bound, time = a * (z - 0.5), a / 2, 0.0
    shrink = math.exp(-collapse * STEP)
    while True:
        moved, nearer = x + v * STEP + math.sqrt(STEP) * cf.normal(rng), bound * shrink
        # A path may touch a boundary and come back within one step: the Brownian bridge's chance.
        for response, side in ((1, 1.0), (0, -1.0)):
            room = (bound - side * x) * (nearer - side * moved) * (2 / STEP)
            if room < 12 and cf.uniform(rng) < math.exp(-room):
                return response, time + STEP * cf.uniform(rng)
        x, bound, time = moved, nearer, time + STEP


FAMILY = cf.define_family(
    "collapsing-ddm",
    decide,
    [
        cf.parameter("v", "norm(0, 2)", "drift toward response 1", "1/s", by_stimulus=True),
        cf.parameter("a", "lognorm(0.3, scale=2)", "boundary separation at the start"),
        cf.parameter("z", "beta(8, 8)", "start point, as a fraction of a"),
        cf.parameter("collapse", "halfnorm(scale=1)", "rate at which the boundaries close", "1/s"),
    ],
)

MODEL = cf.Model(FAMILY, "v ~ stimulus", "a ~ emphasis", responses=["new", "old"])
DESIGN = {"stimulus": ["new", "old"], "emphasis": ["speed", "accuracy"]}
TRUTH = {"v[stimulus=new]": -1.2, "v[stimulus=old]": 0.9, "z": 0.5, "collapse": 0.8, "t0": 0.35}
TRUTH |= {"a[emphasis=speed]": 1.5, "a[emphasis=accuracy]": 2.4, "st": 0.1, "lapse": 0.02}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--people", type=int, default=1000)
    given = parser.parse_args()
    network = given.folder / "collapsing-ddm.safetensors"
    if not network.exists():
        card = cf.train(FAMILY, network, minutes=given.minutes)
        print(f"Trained in {card['minutes']} minutes: {card['accuracy']}")

    data = cf.simulate(MODEL, TRUTH, DESIGN, trials=200, seed=1)
    fit = cf.fit(MODEL, data, network=network, seed=1)
    print(fit.summary().round(3).to_string(), fit.checks.note[0], sep="\n")
    fit.report(given.folder / "fit.html", overwrite=True)

    how = {"network": network, "method": "npe", "seed": 1}
    study = cf.recover(MODEL, DESIGN, n=given.people, trials=200, **how)
    print(study.summary().round(3).to_string(), study.verdict, sep="\n")
    study.report(given.folder / "recovery.html", overwrite=True)


if __name__ == "__main__":
    main()

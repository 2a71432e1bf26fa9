"""The data sets and models that the fitting benchmarks share."""

from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import choicefit as cf
from choicefit.analysis.validate import simulated_study

BY_EMPHASIS = ("a", "z", "t0", "st")
_RACE = {"d_range": 1.13, "sigma": 0.186, "k": 0.29, "t0": 0.543, "st": 0.248}
_RACE |= {"c": [-1.01, -0.19, 0.44, 1.41, 2.30], "d": [2.44, 2.32, 2.35, 2.77, 2.25, 2.34]}
_MATCHES = {
    "HF new": (0, 0.62),
    "HF old": (1.08, 0.95),
    "LF new": (-0.47, 0.44),
    "LF old": (1.7, 1.13),
}
EXPERIMENT_1 = {item: cf.RTCON(*match, **_RACE) for item, match in _MATCHES.items()}


class Study(NamedTuple):
    formulas: list[str]
    responses: list[Any]
    data: pd.DataFrame
    options: dict[str, Any]
    family: str = "ddm"

    @property
    def model(self) -> cf.Model:
        return cf.Model(self.family, *self.formulas, responses=self.responses)


def simulated(people: int, trials: int = 1500, seed: int = 0) -> Study:
    """Recognition in 8 cells with 19 parameters, and different true values for each person."""
    rng, frames = np.random.default_rng(seed), []
    for person in range(1, people + 1):
        sv = {"new": rng.uniform(0.5, 1.2), "old": rng.uniform(0.8, 1.8)}
        for emphasis, a in (("speed", 1.0), ("accuracy", 1.6)):
            ranges = [(0.8 * a, 1.25 * a), (0.42, 0.58), (0.3, 0.55), (0.05, 0.25)]
            shared = {n: rng.uniform(*r) for n, r in zip(BY_EMPHASIS, ranges, strict=True)}
            for stimulus, frequency in product(sv, ("high", "low")):
                v = rng.uniform(0.8, 3) * (1 if stimulus == "old" else -1)
                sample = cf.DDM(v, sv=sv[stimulus], lapse=0.02, **shared).sample(
                    -(-trials // 8), rng
                )
                cell = {
                    "id": person,
                    "stimulus": stimulus,
                    "emphasis": emphasis,
                    "frequency": frequency,
                }
                response = np.take(list(sv), sample.response)
                frames.append(pd.DataFrame({**cell, "response": response, "rt": sample.rt}))
    formulas = ["v ~ stimulus * frequency * emphasis", "sv ~ stimulus"]
    formulas += [f"{name} ~ emphasis" for name in BY_EMPHASIS]
    return Study(formulas, ["new", "old"], pd.concat(frames, ignore_index=True), {})


def speed_acc(folder: Path, family: str = "ddm") -> Study:
    """Lexical decision (Wagenmakers, Ratcliff, Gomez & McKoon 2008): 12 cells."""
    formulas = ["v ~ stim_cat * frequency * condition"]
    if family == "ddm":
        formulas += ["sv ~ stim_cat", *(f"{name} ~ condition" for name in BY_EMPHASIS)]
    else:
        formulas = ["v ~ stim_cat * frequency", "B ~ condition", "t0 ~ condition"]
    options = {"rt_range": (0.18, 3)}
    data = pd.read_csv(folder / "speed_acc.csv.gz").query("response != 'error'")
    return Study(formulas, ["nonword", "word"], data, options, family)


def _threshold(family: str) -> str:
    return "a" if family == "ddm" else "B"


def rr98(folder: Path, family: str) -> Study:
    """Brightness (Ratcliff & Rouder 1998), in five bands: 10 cells and 8,000 trials."""
    data = pd.read_csv(folder / "rr98.csv.gz")
    data["band"] = pd.cut(data["strength"], [-1, 10, 14, 17, 21, 32], labels=[*"abcde"])
    formulas = ["v ~ band", f"{_threshold(family)} ~ instruction"]
    return Study(formulas, ["dark", "light"], data, {"rt_range": (0.2, 2.5)}, family)


def med_dec(folder: Path, family: str) -> Study:
    """Classifying blood cells (Trueblood et al. 2018): 4 cells and 200 trials."""
    data = pd.read_csv(folder / "med_dec.csv.gz").query("rt > 0")
    data["id"] = 10 * data["id"] + data.groupby("group").ngroup()
    return Study(["v ~ classification * difficulty"], ["non-blast", "blast"], data, {}, family)


def kim(folder: Path, family: str) -> Study:
    """Recognition after 0 to 4 exposures (Kim, Potter, Craigmile, Peruggia & Van Zandt 2017)."""
    data = pd.read_csv(folder / "kim2017.csv.gz").query("block > 0 and exposures >= 0")
    data["id"] = 10 * data["subject"] + data.groupby("study").ngroup()
    return Study(["v ~ C(exposures)"], ["m", "z"], data, {"rt_range": (0.15, 10)}, family)


def forstmann(folder: Path, family: str = "ddm") -> Study:
    """Random dots (Forstmann et al. 2008): 6 cells, with the threshold set by the emphasis."""
    data = pd.read_csv(folder / "forstmann2008.csv.gz").rename(columns={"subjects": "id"})
    formulas = ["v ~ S", "a ~ E"] if family == "ddm" else ["v ~ match", "B ~ E"]
    return Study(formulas, ["left", "right"], data, {"response": "R", "stimulus": "S"}, family)


def forstmann_accuracy(folder: Path, family: str) -> Study:
    """Its trials under accuracy instructions, whose thresholds are clear of zero."""
    study = forstmann(folder, family)
    return study._replace(formulas=study.formulas[:1], data=study.data.query("E == 'accuracy'"))


def from_prior(family: str, people: int, trials: int = 200) -> Study:
    """What ``choicefit validate`` simulates when it is given no file."""
    model, data = simulated_study(family, people, 0, trials)
    formulas = [formula.source for formula in model.formulas]
    return Study(formulas, model.responses, data, {"stimulus": "stimulus"}, family)


def malejka(folder: Path, family: str) -> Study:
    """A binary ROC (Malejka & Bröder 2019, Experiment 1): 14 cells, a bias for each base rate."""
    data = pd.read_csv(folder / "malejka2019_exp1.csv.gz").rename(columns={"Subject": "id"})
    formulas = {
        "ddm": ["z ~ C(BaseRate)", "sv ~ Stimulus"],
        "sdt": ["c ~ C(BaseRate)", "sd ~ Stimulus"],
        "2ht": ["g ~ C(BaseRate)"],
    }.get(family, ["B ~ C(BaseRate)"])
    return Study(
        formulas, ["new", "old"], data, {"stimulus": "Stimulus", "rt_range": (0.2, 5)}, family
    )


def roc6(folder: Path, family: str) -> Study:
    """Six-point ratings (Klauer & Kellen 2015), with people from all twelve data sets in turn."""
    data = pd.read_csv(folder / "roc6.csv.gz")
    data["id"] = 100 * data.groupby("exp").cumcount() + data.groupby("exp").ngroup()
    count = {"new": data.columns[6:12], "old": data.columns[:6]}
    return Study(
        ["sd ~ stimulus"] * (family == "sdt"), [*range(1, 7)], data, {"count": count}, family
    )


def broeder(folder: Path, family: str) -> Study:
    """A binary ROC from counts at five base rates (Bröder & Schütz 2009)."""
    data = pd.read_csv(folder / "broeder2009.csv.gz").rename(columns={"subject": "id"})
    formulas = [f"{'g' if family == '2ht' else 'c'} ~ C(base_rate_level)"]
    formulas += ["sd ~ stimulus"] * (family == "sdt")
    count = {"new": ["cr", "fa"], "old": ["miss", "hit"]}
    return Study(formulas, ["new", "old"], data, {"count": count}, family)


def ratcliff_starns(people: int) -> Study:
    """Experiment 1 of Ratcliff and Starns (2009), simulated: 4 × 900 trials and 24 parameters."""
    rng = np.random.default_rng(0)
    frames = [
        pd.DataFrame({"id": person, "item": item, **vars(cell.sample(900, rng))})
        for person, (item, cell) in product(range(1, people + 1), EXPERIMENT_1.items())
    ]
    return Study([], [*range(6)], pd.concat(frames), {"stimulus": "item"}, "rtcon")


def schwartz(folder: Path, family: str = "rtcon") -> Study:
    """Six-point recognition with a 3 s deadline (Schwartz, Howard, Jing & Kahana 2005)."""
    data = pd.read_csv(folder / "schwartz2005.csv.gz").rename(columns={"subject": "id"})
    options = {"response": "confidence", "stimulus": "category", "missing": 0, "deadline": 3}
    return Study([], [*range(1, 7)], data, options, family)


def kantner(folder: Path, family: str = "rtcon") -> Study:
    """Slow six-point recognition with 192 trials (Kantner & Lindsay 2012, Experiment 2)."""
    data = pd.read_csv(folder / "kantner2012_e2.csv.gz").rename(columns={"Subj_idx": "id"})
    options = {"response": "Raw_Response", "stimulus": "Stimulus", "rt": "RT_decConf"}
    return Study([], [*range(1, 7)], data[["id", *options.values()]], options, family)

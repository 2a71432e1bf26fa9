"""Each method's accuracy and speed on one core, against DE-MCMC in the same run.

Usage: python benchmarks/accuracy.py STUDY [--family NAME] [--data FOLDER] [--people N]

This is ``choicefit validate`` on the studies in ``studies.py``, plus "laplace": the correction of
"auto" started without a network.
"""

import argparse
import time
from pathlib import Path
from unittest import mock

import pandas as pd

import choicefit as cf
from choicefit.analysis.validate import Validation
from choicefit.samplers.weights import largest_shift

import studies


def without_network(study: studies.Study, who: object, result: Validation) -> dict[str, object]:
    data, start = study.data[study.data["id"] == who], time.process_time()
    with mock.patch("choicefit.networks.storage.shipped", return_value=None):
        fit = cf.fit(study.model, data, participant="id", seed=0, quiet=True, **study.options)
    seconds, (person,) = time.process_time() - start, fit.people
    shift = largest_shift(person.values.mean(axis=0), result.fits[who]["demcmc"].values)
    row = {"participant": who, "method": "laplace", "ok": person.ok, "shift": shift}
    return row | {"seconds": seconds, "ess_per_second": person.made / seconds}


STUDIES = {
    "simulated": lambda x: studies.simulated(x.people),
    "prior": lambda x: studies.from_prior(x.family, x.people),
    "ratcliff_starns": lambda x: studies.ratcliff_starns(x.people),
    "speed_acc": lambda x: studies.speed_acc(x.data, x.family),
    "forstmann": lambda x: studies.forstmann(x.data, x.family),
    "malejka": lambda x: studies.malejka(x.data, x.family),
    "roc6": lambda x: studies.roc6(x.data, x.family),
    "broeder": lambda x: studies.broeder(x.data, x.family),
    "schwartz": lambda x: studies.schwartz(x.data),
    "kantner": lambda x: studies.kantner(x.data),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--family", default="ddm", help="where the study suits several")
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    parser.add_argument("--people", type=int, default=4)
    given = parser.parse_args()
    study = STUDIES[given.study](given)
    options = {"participant": "id", "people": given.people, "quiet": True, **study.options}
    result = cf.validate(study.model, study.data, **options)
    extra = pd.DataFrame([without_network(study, who, result) for who in result.fits])
    table = pd.concat([result.table, extra], ignore_index=True)
    reference = table[table["method"] == "demcmc"].set_index("participant")["ess_per_second"]
    table["× demcmc"] = table["ess_per_second"] / table["participant"].map(reference)
    print(table.round(3).to_string(index=False), end="\n\n")
    print(Validation(table, result.fits).summary().round(3).to_string(index=False))


if __name__ == "__main__":
    main()

"""Wall time and peak memory of the installed command, on all cores. Unix only.

Usage: python benchmarks/command.py [--data FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import studies

COMMAND = str(Path(sys.executable).with_name("choicefit"))


def measure(title: str, words: list[str], **environment: str) -> None:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(words, stdout=output, stderr=output, env=os.environ | environment)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        last = output.read().strip().rpartition("\n")[2]
    if status:
        sys.exit(f"{title} failed: {last}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    verdict = last if "hecks" in last else ""
    print(
        f"{title:44}{time.perf_counter() - start:7.2f} s{megabytes:6.0f} MB  {verdict}", flush=True
    )


def fit(title: str, study: studies.Study, *extra: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        study.data.to_csv(path := f"{folder}/trials.csv", index=False)
        words = [
            COMMAND,
            "fit",
            path,
            "--participant=id",
            f"--family={study.family}",
            "--seed=1",
            f"--out={folder}/results",
        ]
        words += [
            f"--responses={','.join(study.responses)}",
            *(f"--formula={f}" for f in study.formulas),
        ]
        for name, value in study.options.items():
            text = ",".join(map(str, value)) if isinstance(value, tuple) else value
            words.append(f"--{name.replace('_', '-')}={text}")
        measure(title, [*words, *extra])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the real data sets")
    folder = parser.parse_args().data
    measure("baseline: import torch and sbi", [sys.executable, "-c", "import torch, sbi.inference"])
    measure("--help", [COMMAND, "--help"])
    with tempfile.TemporaryDirectory() as cache:
        for title in ("demo, first run", "demo, second run"):
            measure(title, [COMMAND, "demo"], NUMBA_CACHE_DIR=cache)
    subprocess.run([COMMAND, "demo"], check=True, capture_output=True)
    one = studies.simulated(1)
    for method in ("auto", "npe", "ml", "demcmc"):
        fit(f"1 person, 1,500 trials, {method}", one, f"--method={method}")
    for trials in (15_000, 150_000):
        fit(f"1 person, {trials:,} trials, auto", studies.simulated(1, trials))
    for people in (30, 300):
        fit(f"{people} people, 400 trials each, auto", studies.simulated(people, 400))
    if folder:
        fit("speed_acc, 17 people, auto", studies.speed_acc(folder))
        fit("forstmann2008, 19 people, auto", studies.forstmann(folder))


if __name__ == "__main__":
    main()

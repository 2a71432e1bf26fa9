"""Wall time and peak memory of the installed command, on all cores. Unix only."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import studies
from clock import Row

COMMAND = str(Path(sys.executable).with_name("choicefit"))


def measure(title: str, words: list[str], **environment: str) -> Row:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(words, stdout=output, stderr=output, env=os.environ | environment)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        last = output.read().strip().rpartition("\n")[2]
    if status:
        sys.exit(f"{title} failed: {last}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    failed = "; checks failed" * ("FAILED" in last)
    return Row(f"{title} ({megabytes:.0f} MB{failed})", time.perf_counter() - start)


def fit(title: str, study: studies.Study, *extra: str, out: bool = True) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        study.data.to_csv(path := f"{folder}/trials.csv", index=False)
        flags = {"participant": "id", "family": study.family, "seed": 1, **study.options}
        flags |= {"responses": tuple(study.responses)} | ({"out": f"{folder}/out"} if out else {})
        words = [COMMAND, "fit", path, *(f"--formula={formula}" for formula in study.formulas)]
        for name, value in flags.items():
            text = ",".join(map(str, value)) if isinstance(value, tuple) else value
            words.append(f"--{name.replace('_', '-')}={text}")
        return measure(title + ", with --out" * out, [*words, *extra])


def rows(folder: Path | None) -> Iterator[Row]:
    imports = measure("", [sys.executable, "-c", "import torch, sbi.inference"]).seconds
    beside = {"baseline": "importing torch and sbi", "theirs": imports}
    yield measure("--help", [COMMAND, "--help"])._replace(work="--help", **beside)
    with tempfile.TemporaryDirectory() as cache:
        for title in ("demo, first run, which compiles", "demo, second run"):
            yield measure(title, [COMMAND, "demo"], NUMBA_CACHE_DIR=cache)
    fit("compiles what is not cached yet", one := studies.simulated(1))
    yield fit("1,500 trials by npe", one, "--method=npe", out=False)._replace(**beside)
    for trials in (1500, 15_000, 150_000):
        yield fit(f"{trials:,} trials", studies.simulated(1, trials))
    yield fit("100 people of 400 trials", studies.simulated(100, 400))
    if folder:
        yield fit("speed_acc, 17 people", studies.speed_acc(folder))

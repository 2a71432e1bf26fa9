"""Full disks, outputs that are inputs, and damaged files."""

import errno
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import choicefit as cf
from choicefit.cli import main
from choicefit.families import get_family
from choicefit.hierarchy.checkpoint import ChainCheckpoint
from choicefit.inference.checkpoint import Checkpoint
from choicefit.networks import storage
from choicefit.training import checkpoints

from helpers import two_stimuli

SAVED = Path(__file__).parents[1] / "saved"
MODEL = cf.Model("sdt", "mu ~ stimulus")
DATA = pd.concat(two_stimuli(30, i).assign(id=i) for i in range(2))
HOW = {"participant": "id", "seed": 1, "quiet": True, "draws": 100}
FLAGS = ["--family", "sdt", "--stimulus", "stimulus"]


@pytest.fixture(scope="module")
def fit():
    return cf.fit(MODEL, DATA, **HOW)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("trials.csv", index=False)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


FULL_DISK = """
import os, resource, sys
import choicefit as cf
from choicefit import commands
from choicefit.cli import main

before, write = resource.getrlimit(resource.RLIMIT_FSIZE), commands._write_fit

def on_a_full_disk(fit, folder):
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, before[1]))
    try:
        write(fit, folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        fit.save("elsewhere.nc")

commands._write_fit = on_a_full_disk
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows has no limit on a file's size")
def test_a_full_disk_costs_neither_the_fit_nor_its_progress(folder, capsys):
    words = ["fit", "trials.csv", *FLAGS, "--participant", "id", "--draws", "100", "--out", "out"]
    words += ["--method", "ml"]
    command = [sys.executable, "-c", FULL_DISK, *words]
    run = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert run.returncode == 2 and os.strerror(errno.EFBIG) in run.stderr and "fit.nc" in run.stderr
    assert os.listdir("out") == ["progress.sqlite"]
    assert main(words) == 0 and "finished 2 of 2" in capsys.readouterr().out
    assert cf.load("out/fit.nc").draws().equals(cf.load("elsewhere.nc").draws())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("summary.csv", ["fit", "out/summary.csv", *FLAGS]),
        ("group.csv", ["fit", "out", *FLAGS]),
        ("draws.csv", ["fit", "o*/*.csv", *FLAGS]),
        ("model.txt", ["fit", "trials.csv", "--model", "out/model.txt"]),
        ("truths.csv", ["recover", "trials.csv", *FLAGS, "--truths", "out/truths.csv"]),
        ("checks.csv", ["recover", "out/../out/checks.csv", *FLAGS]),
        ("validation.csv", ["validate", "out/validation.csv", *FLAGS]),
        ("comparison.csv", ["compare", "a=out/comparison.csv", "b=out/comparison.csv"]),
        ("design.csv", ["simulate", "out/design.csv", *FLAGS]),
        ("net.safetensors", ["train", "sdt", "--start", "out/net.safetensors"]),
    ],
)
def test_no_command_replaces_its_input(name, words, folder, capsys):
    (folder / "out").mkdir()
    shutil.copy("trials.csv", file := folder / "out" / name)
    if "--model" in words:
        file.write_text('family = "sdt"', "utf-8")
    before, out = contents(folder), file if words[0] in ("simulate", "train") else "out"
    assert main([*words, "--out", str(out), "--overwrite"]) == 2
    assert "is an input" in capsys.readouterr().err and contents(folder) == before


def test_an_archive_is_an_input_and_a_familys_name_is_none(folder, capsys):
    DATA.to_csv("design.zip", index=False, compression={"method": "zip", "archive_name": "a.csv"})
    assert main(["simulate", "design.zip", *FLAGS, "--out", "design.zip", "--overwrite"]) == 2
    assert "is an input" in capsys.readouterr().err
    (folder / "sdt").mkdir()
    shutil.copy("trials.csv", earlier := folder / "sdt" / "earlier.csv")
    words = ["--set", "mu=1", "--set", "c=0", "--out", str(earlier), "--overwrite"]
    assert main(["simulate", "trials.csv", *FLAGS, *words]) == 0


def test_no_result_replaces_what_it_was_made_from(folder):
    fit = cf.fit(MODEL, "trials.csv", **HOW).derive("twice = 2 * c")
    study = cf.recover(MODEL, "trials.csv", participant="id", n=2, draws=10, seed=1, quiet=True)
    fit.save("fit.nc")
    loaded, before = cf.load("fit.nc"), contents(folder)
    for write, name in (
        (fit.save, "trials.csv"),
        (fit.report, "trials.csv"),
        (study.report, "trials.csv"),
        (cf.compare({"a": loaded, "b": fit}).report, "fit.nc"),
    ):
        with pytest.raises(cf.InputError, match="is an input"):
            write(name, overwrite=True)
    assert contents(folder) == before
    loaded.derive("half = c / 2").save("fit.nc", overwrite=True)
    assert "half" in cf.load("fit.nc").draws()


def damaged(content, count):
    """Copies that are cut short, or have one bit flipped."""
    rng = np.random.default_rng(0)
    for place in rng.integers(2, len(content), count).tolist():
        flipped = content[place] ^ (1 << int(rng.integers(8)))
        yield content[:place]
        yield content[:place] + bytes([flipped]) + content[place + 1 :]


def refusals(path, read, count):
    """How many damaged copies are refused. The others must give what the whole file gives."""
    whole, refused = read(), 0
    for content in damaged(path.read_bytes(), count):
        path.write_bytes(content)
        try:
            assert read() == whole
        except cf.InputError:
            refused += 1
    return refused


def test_a_changed_number_in_a_fit_is_noticed(fit, tmp_path):
    fit.save(path := tmp_path / "fit.nc")
    assert refusals(path, lambda: cf.load(path).draws().to_csv(), 2) >= 2
    fit.save(path, overwrite=True)
    with h5py.File(path, "r+") as file:
        file["posterior/c"][0, 0, 0] += 1e-9
    with pytest.raises(cf.InputError, match="checksum"):
        cf.load(path)


def test_a_fit_on_which_hdf5_loops_for_ever_is_refused(tmp_path):
    content = bytearray((SAVED / "fit-1.nc").read_bytes())
    heap = re.search(b"GCOL", content).end() + 12
    content[heap : heap + 512] = bytes(512)
    (tmp_path / "fit.nc").write_bytes(content)
    with pytest.raises(cf.InputError, match="damaged"):
        cf.load(tmp_path / "fit.nc")


def test_a_damaged_network_is_refused(tmp_path):
    family, path = get_family("ddm"), tmp_path / "net.safetensors"
    storage.save(storage.load(SAVED / "ddm-2.safetensors", family), path)
    assert refusals(path, lambda: storage.load(path, family).card, 30) == 60


def test_a_damaged_training_checkpoint_is_refused(tmp_path):
    checkpoints.save(path := tmp_path / "checkpoint", {}, {"weights": torch.arange(999.0)})
    assert refusals(path, lambda: checkpoints.load(path, {})["weights"].tolist(), 30) == 60


def test_damaged_progress_is_refused(tmp_path):
    path, arrays = tmp_path / "progress", [np.arange(2000.0), np.arange(3000.0)]
    ChainCheckpoint(Checkpoint(path, "task", 1), []).save(arrays)
    whole = path.read_bytes()

    def read():
        checkpoint = Checkpoint(path, "task", None)
        return checkpoint.seed, np.concatenate(ChainCheckpoint(checkpoint, []).load()).tolist()

    assert refusals(path, read, 40) > 60
    path.write_bytes(whole)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM results WHERE item = 2")
    with pytest.raises(cf.InputError, match="damaged"):
        read()

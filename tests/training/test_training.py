import json
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

import choicefit as cf
from choicefit.cli import main
from choicefit.errors import FailedChecks
from choicefit.families import get_family
from choicefit.networks import storage
from choicefit.training import devices, shipped, stream
from choicefit.training.objectives import NLELoss, NPELoss
from choicefit.training.recipes import RECIPES, Recipe, Stage

from helpers import estimates, two_stimuli

TINY = Recipe(32, 1, 2, 2, Stage(100, 256, 8, 4000, 1e-2), Stage(300, 256, 4, 4000, 2e-2))


def test_training_resumes_and_its_network_fits(tmp_path, monkeypatch):
    path, batches, original = tmp_path / "tiny.safetensors", [], NLELoss.loss

    def interrupt_once(self, batch):
        batches.extend([None] * torch.is_grad_enabled())
        if len(batches) == 160:
            raise KeyboardInterrupt
        return original(self, batch)

    monkeypatch.setitem(RECIPES, "quick", TINY)
    monkeypatch.setattr(NLELoss, "loss", interrupt_once)
    words = ["train", "ddm", "--out", str(path), "--designs", "2", "--device", "cpu"]
    assert main(words) == 130
    assert main([*words, "--seed", "1"]) == 2
    assert main(words) == 0
    assert len(batches) == 160 + 150
    assert main(words) == 2
    assert sorted(p.name for p in tmp_path.iterdir()) == ["tiny.json", "tiny.safetensors"]

    losses = json.loads(path.with_suffix(".json").read_text())["losses"]
    assert [curve[-1][0] for curve in losses.values()] == [100, 300]
    assert all(curve[-1][2] < curve[0][2] - 0.1 for curve in losses.values())
    assert cf.plot_training(path).axes[1].lines[1].get_ydata()[-1] == losses["decisions"][-1][2]
    model, data = cf.Model("ddm", "v ~ stimulus"), two_stimuli()
    tiny, usual = (estimates(cf.fit(model, data, network=x, seed=1)) for x in (path, None))
    assert (abs(tiny["mean"] - usual["mean"]) / usual["sd"]).max() < 0.2
    # "auto" repairs any network, so the saved networks are also tested as they are.
    with warnings.catch_warnings(action="ignore", category=FailedChecks):
        raw = estimates(cf.fit(model, data, network=path, method="npe", draws=400, seed=1))
    assert (abs(raw["mean"] - usual["mean"]) / usual["sd"]).max() < 1.5
    assert (raw["sd"] / usual["sd"]).max() < 1.6
    objective = NPELoss(get_family("ddm"), storage.load(path, get_family("ddm")).network)
    inputs, targets = objective.examples(500, np.random.default_rng(1), "cpu")
    matched, shuffled = (objective.loss([inputs, x]).median() for x in (targets, targets.flip(0)))
    assert matched < shuffled - 3


def test_a_network_is_trained_further_from_where_it_was(tmp_path):
    start, recipe = (
        storage.PRETRAINED / "ddm.safetensors",
        replace(TINY, posterior=Stage(0, 1, 1, 1, 0)),
    )
    recipe = replace(recipe, decisions=Stage(5, 256, 1, 1000, 1e-5))
    card = cf.train("ddm", tmp_path / "more.safetensors", recipe=recipe, start=start, designs=2)
    assert card["accuracy"]["median_efficiency"] > 0.7 and card["earlier"]["minutes"] > 0


def test_a_time_budget_shortens_the_recipe(tmp_path, capsys):
    words = [str(tmp_path), "sdt", "--recipe", "long", "--minutes", "0.03"]
    shipped.main(words)
    card = storage.load(tmp_path / "sdt.safetensors", get_family("sdt")).card
    assert card["losses"]["posterior"][-1][0] < RECIPES["long"].posterior.steps
    assert "median efficiency" in capsys.readouterr().out
    shipped.main(words)
    assert not capsys.readouterr().out


def test_a_damaged_checkpoint_and_bad_arguments_are_explained(tmp_path):
    (tmp_path / "net.posterior.checkpoint").write_bytes(b"PK cut short")
    with pytest.raises(cf.InputError, match="Delete it to start again"):
        cf.train("sdt", tmp_path / "net.safetensors", recipe=TINY)
    for bad in ({"minutes": 0}, {"device": "tpu"}, {"recipe": "fast"}, {"responses": 3}):
        with pytest.raises(cf.InputError, match=next(iter(bad))):
            cf.train("ddm", tmp_path / "other.safetensors", **bad)


def test_a_device_that_simulates_otherwise_is_refused(monkeypatch):
    family, keys = get_family("ddm"), iter(np.arange(2, dtype=np.uint64))
    devices.check(family, "cpu")
    monkeypatch.setattr(stream, "key_from", lambda rng: next(keys))
    with pytest.raises(cf.InputError, match="does not simulate as the CPU does"):
        devices.check(family, "cpu")


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in storage.PRETRAINED.glob("*.*")) < 25e6


def test_help_loads_nothing_heavy():
    code = "import sys, choicefit.cli; print(sorted({'numpy', 'torch'} & {*sys.modules}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"

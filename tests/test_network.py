import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sbi.neural_nets.estimators import ConditionalDensityEstimator
from torch.distributions import MultivariateNormal

import choicefit as cf
from choicefit.cli import main
from choicefit.families import get_family
from choicefit.networks import features, storage
from choicefit.networks.estimator import CellEstimator
from choicefit.training import loop
from choicefit.training.assessment import assess
from choicefit.training.recipes import RECIPES, Recipe, Stage
from choicefit.training.stream import simulate_cells

from helpers import estimates, two_stimuli

FAMILY = get_family("ddm")
TINY = Recipe(32, 1, 2, Stage(300, 256, 8, 4000, 1e-2), Stage(20, 128, 8, 500, 1e-3))
SHIPPED = [get_family(path.stem) for path in sorted(storage.PRETRAINED.glob("*.safetensors"))]


@pytest.fixture(scope="module")
def cells():
    return [torch.from_numpy(x) for x in simulate_cells(FAMILY, 2000, np.random.default_rng(9))]


@pytest.fixture(scope="module")
def estimator():
    return CellEstimator(storage.shipped(FAMILY).network)


def test_the_shipped_network_meets_its_bar_on_fresh_designs():
    assert assess(storage.shipped(FAMILY), FAMILY, 32, seed=123)["median_efficiency"] >= 0.4


@pytest.mark.parametrize("family", SHIPPED, ids=str)
def test_a_shipped_card_describes_its_familys_training_prior(family):
    card = storage.shipped(family).card
    for slot, axis in family.axes:
        expected = {"axis": axis.name, "mean": axis.mean, "sd": axis.sd}
        assert card["prior"][family.slots[slot].name] == expected
    assert {"recipe", "seed", "hardware", "accuracy"} < card.keys()
    assert json.loads((storage.PRETRAINED / f"{family.name}.json").read_text()) == card


def test_the_estimators_density_is_its_mixture(estimator, cells):
    inputs, targets = (x[:50] for x in cells)
    log_weights, means, factors = (x.double() for x in estimator.net.mixture(inputs))
    components = MultivariateNormal(means, precision_matrix=factors.mT @ factors)
    expected = (log_weights + components.log_prob(targets[:, None].double())).logsumexp(1)
    assert (-estimator.loss(targets, inputs)).tolist() == pytest.approx(expected.tolist(), abs=0.01)
    assert isinstance(estimator, ConditionalDensityEstimator)
    assert estimator.log_prob(targets[None], inputs)[0].tolist() == pytest.approx(
        expected.tolist(), abs=0.01
    )


def test_the_estimators_intervals_are_calibrated_or_a_little_wide(estimator, cells):
    torch.manual_seed(0)
    inputs, targets = cells
    ranks = (estimator.sample(torch.Size([200]), inputs) < targets).float().mean(0)
    coverage = ((ranks - 0.5).abs() < 0.4).float().mean(0)
    assert coverage.min() > 0.77 and coverage.max() < 0.87


def test_swapping_responses_changes_only_the_signs_of_drift_and_bias():
    trials, window = cf.DDM(1, 1.5, 0.5, 0.3).sample(100, 0), np.array([[0, np.inf, np.inf]])
    one, other = (
        features.describe(FAMILY, r[None], trials.rt[None], window)
        for r in (trials.response, 1 - trials.response)
    )
    assert np.array_equal(one.features, other.features)
    assert (one.gain / other.gain)[0].tolist() == [-1, 1, -1, 1, 1, 1, 1, 1]


def test_training_resumes_and_its_network_fits(tmp_path, monkeypatch, cells):
    path, batches = tmp_path / "tiny.safetensors", []
    original = CellEstimator.loss

    def interrupt_once(self, *batch):
        batches.append(None)
        if len(batches) == 150:
            raise KeyboardInterrupt
        return original(self, *batch)

    monkeypatch.setitem(RECIPES, "quick", TINY)
    monkeypatch.setattr(loop, "_CHECKPOINT_EVERY", 100)
    monkeypatch.setattr(CellEstimator, "loss", interrupt_once)
    words = ["train", "ddm", "--out", str(path), "--designs", "2", "--device", "cpu"]
    assert main(words) == 130
    assert main([*words, "--seed", "1"]) == 2
    assert main(words) == 0
    assert len(batches) == 150 + 200
    assert main(words) == 2
    assert sorted(p.name for p in tmp_path.iterdir()) == ["tiny.json", "tiny.safetensors"]

    inputs, targets = cells
    ignorant = torch.distributions.Normal(targets.mean(0), targets.std(0)).log_prob(targets).sum(1)
    assert storage.load(path, FAMILY).network.log_prob(targets, inputs).mean() > ignorant.mean() + 3
    model, data = cf.Model("ddm", "v ~ stimulus"), two_stimuli()
    own, shipped = (estimates(cf.fit(model, data, network=x, seed=1)) for x in (path, None))
    assert (abs(own["mean"] - shipped["mean"]) / shipped["sd"]).max() < 0.2


def test_damaged_and_mismatched_files_are_explained(tmp_path):
    path, shipped = tmp_path / "net.safetensors", storage.shipped(FAMILY)
    for change, message in (({"family": "lba"}, "trained for lba"), ({"format": 99}, "newer")):
        storage.save(replace(shipped, card=shipped.card | change), path)
        with pytest.raises(cf.InputError, match=message):
            storage.load(path, FAMILY)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(cf.InputError, match="not a usable"):
        storage.load(path, FAMILY)
